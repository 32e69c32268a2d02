"""Measures the peak resident size of writes whose rows are four times their memory limit or more.

Usage: cargo xtask with-servers python bench/memory.py MERGESINK DATA_FOLDER [RUNS [PATTERN]]
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import duckdb
from cases import query
from delta import fresh_copy
from deltalake import write_deltalake
from measure import measure

LIMIT_MEGABYTES = 128
PROMISE = 1.25
ROWS = 1_000_000
NARROW_ROWS = 12_000_000
# About 550 bytes of text that does not repeat.
WIDE = ", ".join(f"repeat(md5(id || '{nth}'), 2) AS c{nth}" for nth in range(8))
SHUFFLED = f"FROM range({ROWS}) t(id) ORDER BY hash(id)"
FILES = {
    "wide.parquet": f"SELECT id, 0 AS v, {WIDE} {SHUFFLED}",
    "changed.csv": f"SELECT id, 1 AS v, {WIDE} {SHUFFLED}",
    "narrow.parquet": f"SELECT id, 1 AS v {SHUFFLED}",
    "few.parquet": f"SELECT id, 1 AS v FROM range(0, {ROWS}, 10) t(id)",
    "keys.parquet": f"SELECT 'customer-' || md5(id::TEXT) AS id, 0 AS v FROM range({NARROW_ROWS}) t(id)",
    "one-key.csv": "SELECT 'customer-' || md5('0') AS id, 0 AS v",
    "numbers.parquet": f"SELECT id, 0 AS v FROM range({NARROW_ROWS}) t(id)",
    "bad.csv": f"SELECT id, if(id % 2 = 0, '1', 'x') AS v, {WIDE} {SHUFFLED}",
    "events.jsonl": f"""SELECT 'u' AS op, {{'connector': 'postgresql', 'table': 't', 'lsn': 1 + id}} AS source,
        own AS after FROM (SELECT id, 1 AS v, {WIDE} {SHUFFLED}) own""",
}
UPSERT = "--mode upsert --key id"
SNAPSHOT = f"{UPSERT} --delete-missing --max-delete-percent 100"


@dataclass(frozen=True)
class Case:
    name: str
    # The file whose rows the table starts with, or "history" for the wide rows as versions.
    table: str
    feed: str
    flags: str
    expected: dict[str, int]


CASES = [
    Case("Whole rows from CSV", "wide.parquet", "changed.csv", UPSERT, {"updated": ROWS}),
    Case("Rows of two numbers", "numbers.parquet", "numbers.parquet", UPSERT, {"updated": NARROW_ROWS}),
    Case("Avro rows of 1 MB", "", "large.avro", UPSERT, {"inserted": 512}),
    Case("A narrow batch on a wide table", "wide.parquet", "narrow.parquet", UPSERT, {"updated": ROWS}),
    Case("The same as type 2", "history", "narrow.parquet", "--mode type-2 --key id", {"inserted": ROWS}),
    Case("A tenth of it as type 2", "history", "few.parquet", "--mode type-2 --key id", {"inserted": ROWS // 10}),
    Case("--skip-unchanged", "wide.parquet", "wide.parquet", f"{UPSERT} --skip-unchanged", {"unchanged_keys": ROWS}),
    Case("A snapshot of one key", "keys.parquet", "one-key.csv", SNAPSHOT, {"deleted": NARROW_ROWS - 1}),
    Case("Debezium's events", "wide.parquet", "events.jsonl", "--format debezium --key id", {"updated": ROWS}),
    Case(
        "Half the rows bad",
        "wide.parquet",
        "bad.csv",
        f"{UPSERT} --on-error skip --max-rejects {ROWS}",
        {"rejected": ROWS // 2},
    ),
]


def avro_blocks() -> Iterator[bytes]:
    def long(number: int) -> bytes:
        rest, spelt = number << 1, b""
        while rest > 127:
            rest, spelt = rest >> 7, spelt + bytes([rest & 127 | 128])
        return spelt + bytes([rest])

    def sized(contents: bytes) -> bytes:
        return long(len(contents)) + contents

    fields, marker = [{"name": "id", "type": "long"}, {"name": "v", "type": "string"}], b"0123456789abcdef"
    schema = json.dumps({"type": "record", "name": "row", "fields": fields}).encode()
    yield b"Obj\x01" + long(1) + sized(b"avro.schema") + sized(schema) + long(0) + marker
    for key in range(512):
        yield long(1) + sized(long(key) + sized(os.urandom(1 << 19).hex().encode())) + marker


def build(mergesink: str, folder: Path) -> None:
    """The feeds, and the Delta tables. delta-rs writes all but the history."""
    if (folder / "large.avro").exists():
        return
    folder.mkdir(exist_ok=True)
    for name, rows in FILES.items():
        duckdb.execute(f"COPY ({rows}) TO '{folder / name}'")
    for name in ["wide.parquet", "keys.parquet", "numbers.parquet"]:
        write_deltalake(folder / f"{name}.delta", query(f"FROM '{folder / name}'"), mode="overwrite")
    first = ["--to", str(folder / "history.delta"), "--mode", "type-2", "--key", "id"]
    subprocess.run([mergesink, "write", folder / "wide.parquet", *first], check=True, stdout=subprocess.DEVNULL)
    with (folder / "large.avro").open("wb") as file:
        file.writelines(avro_blocks())


def on_delta(_: str, case: Case, folder: Path) -> list[str]:
    shutil.rmtree(folder / "copy", ignore_errors=True)
    if case.table:
        fresh_copy(folder / f"{case.table}.delta", folder / "copy")
    return ["--to", str(folder / "copy")]


def on_iceberg(mergesink: str, case: Case, folder: Path) -> list[str]:
    shutil.rmtree(folder / "copy", ignore_errors=True)
    place = ["--to", f"iceberg+sqlite:{folder}/copy/catalog.db?warehouse={folder}/copy", "--table", "db.t"]
    first = [mergesink, "write", str(folder / case.table), *place, "--mode", "append"]
    subprocess.run(first, check=True, stdout=subprocess.DEVNULL)
    return place


def on_postgres(mergesink: str, case: Case, folder: Path) -> list[str]:
    url = os.environ["MERGESINK_TEST_POSTGRES"]
    subprocess.run(["psql", "-Xq", url, "-c", "DROP TABLE IF EXISTS t"], check=True, stderr=subprocess.DEVNULL)
    place = ["--to", url, "--table", "t"]
    first = [mergesink, "write", str(folder / "wide.parquet"), *place, *case.flags.split()]
    subprocess.run(first, check=True, stdout=subprocess.DEVNULL)
    return place


def main(mergesink: str, data: str, _runs: str = "1", pattern: str = "") -> None:
    folder = Path(data).resolve() / "memory"
    build(mergesink, folder)
    print(f"| Write under {LIMIT_MEGABYTES} MB | Seconds | Peak MB |\n|---|---|---|")
    runs: list[tuple[str, Case, Callable[[str, Case, Path], list[str]]]] = [
        (case.name, case, on_delta) for case in CASES
    ]
    on_both = ["changed.csv", "numbers.parquet", "one-key.csv"]
    runs += [(f"{case.name}, on Iceberg", case, on_iceberg) for case in CASES if case.feed in on_both]
    runs += [(f"{case.name}, on PostgreSQL", case, on_postgres) for case in CASES if case.feed == "few.parquet"]
    over = []
    for name, case, prepare in runs:
        if pattern not in name:
            continue
        place = prepare(mergesink, case, folder)
        flags = [*case.flags.split(), "--memory-limit", f"{LIMIT_MEGABYTES}MB", "--json"]
        flags += ["--rejects", str(folder / "rejects.csv")] if "rejected" in case.expected else []
        (folder / "rejects.csv").unlink(missing_ok=True)
        run = measure([mergesink, "write", folder / case.feed, *place, *flags])
        [report] = json.loads(run.output)["tables"]
        if any(report[count] != expected for count, expected in case.expected.items()):
            sys.exit(f"{name}: the counts are {report}")
        over += [name] if run.megabytes > PROMISE * LIMIT_MEGABYTES else []
        print(f"| {name} | {run.seconds:.1f} | {run.megabytes:.0f} |", flush=True)
    if over:
        sys.exit(f"over {PROMISE} times the limit: {', '.join(over)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
