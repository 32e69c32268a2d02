"""Runs the command on Delta tables, and looks at them through delta-rs, Polars and their log."""

import json
import os
import subprocess

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, QueryBuilder

VECTORS = {"delta.enableDeletionVectors": "true"}
UPSERT = ["--mode", "upsert", "--key", "id"]
CDC = ["--mode", "cdc", "--key", "id", "--op-column", "op"]
both_kinds = pytest.mark.parametrize("configuration", [{}, VECTORS], ids=["plain", "vectors"])


def run(*arguments, succeeds=True, under=()):
    done = subprocess.run([*under, os.environ["MERGESINK"], *arguments], capture_output=True, text=True)
    assert (done.returncode == 0) == succeeds and "panicked" not in done.stderr, done.stderr
    return done


def as_file(path, rows):
    pq.write_table(rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows), path)
    return path


def write(table, rows, *flags, **how):
    return run("write", as_file(table.with_suffix(".parquet"), rows), "--to", table, "--json", "-v", *flags, **how)


def refusal(table, rows, *flags, **how):
    """The message of a write that fails, and leaves every file as it was."""
    before = files(table)
    message = json.loads(write(table, rows, *flags, succeeds=False, **how).stdout)["error"]["message"]
    assert files(table) == before
    return message


def options(configuration):
    return [word for name, value in configuration.items() for word in ("-o", f"{name}={value}")]


def with_delta_rs(table, where="true", **how):
    builder = QueryBuilder().register("t", DeltaTable(table, **how))
    return pa.table(builder.execute(f"SELECT * FROM t WHERE {where}"))


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


def query(table, where="true", **how):
    return by_id(with_delta_rs(table, where, **how).to_pylist())


def read(table):
    rows = query(table)
    assert pl.read_delta(str(table)).sort("id").to_dicts() == rows
    return rows


def own_reading(table, *flags):
    return by_id(map(json.loads, run("read", "--from", table, "--format", "jsonl", *flags).stdout.splitlines()))


def files(table):
    return sorted(path for path in table.rglob("*") if path.is_file())


def commits(table):
    return sorted(table.glob("_delta_log/" + "[0-9]" * 20 + ".json"))


def actions(table, kind, version=-1):
    entry = map(json.loads, commits(table)[version].read_text().splitlines())
    return [action[kind] for action in entry if kind in action]


def commit(table, *entry):
    """For the features that no engine here can write."""
    path = table / "_delta_log" / f"{len(commits(table)):020}.json"
    path.write_text("".join(json.dumps(action) + "\n" for action in entry))
