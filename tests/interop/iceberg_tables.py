"""Iceberg tables for the tests: written by the command, and made and read by pyiceberg."""

import json
import os
import subprocess
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog

UPSERT = ["--mode", "upsert", "--key", "id"]
CDC = ["--mode", "cdc", "--upsert", "--key", "id", "--op-column", "op"]
ON_READ = ["-o", "write.merge.mode=merge-on-read"]
STYLES = {"rewriting": [], "positions": ON_READ, "vectors": [*ON_READ, "-o", "format-version=3"]}
each_style = pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)
PAIRS = pa.schema([("id", pa.int64()), ("v", pa.string())])


def pairs(*rows):
    return pa.Table.from_pylist([dict(zip(PAIRS.names, row, strict=True)) for row in rows], PAIRS)


class Lake:
    """A SQLite catalog in a folder, with the table `db.t` in mind."""

    def __init__(self, folder):
        self.folder, self.environment = folder, dict(os.environ)
        self.url = f"iceberg+sqlite:{folder}/catalog.db?warehouse={folder}/lake"
        self.catalog = SqlCatalog("default", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}/lake")

    def create(self, schema, **more):
        self.catalog.create_namespace_if_not_exists("db")
        return self.catalog.create_table("db.t", schema, **more)

    @property
    def table(self):
        return self.catalog.load_table("db.t")

    def rows(self, *columns, **scan):
        rows = self.table.scan(selected_fields=columns or ("*",), **scan).to_arrow()
        return sorted((tuple(row.values()) for row in rows.to_pylist()), key=repr)

    def files(self):
        """The paths below the table's folder."""
        root = Path(self.table.location().removeprefix("file://"))
        return {str(path.relative_to(root)): path for path in root.rglob("*") if path.is_file()}

    def file(self, rows):
        """A CSV file of a text, or a Parquet file of rows."""
        path = self.folder / f"{uuid.uuid4().hex[:8]}.{'csv' if isinstance(rows, str) else 'parquet'}"
        if isinstance(rows, str):
            path.write_text(rows)
        else:
            pq.write_table(pa.Table.from_pylist(rows) if isinstance(rows, list) else rows, path)
        return path

    def start(self, *arguments, table="db.t"):
        side = "--from" if arguments[0] == "read" else "--to"
        command = [os.environ["MERGESINK"], *arguments, side, self.url, "--table", table]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, text=True, cwd=self.folder, env=self.environment, **pipes)

    def run(self, *arguments, **where):
        """What `--json` prints."""
        output, self.errors = self.start(*arguments, "--json", **where).communicate()
        assert output and "panicked" not in self.errors, self.errors
        return json.loads(output)

    def do(self, *arguments, **where):
        answer = self.run(*arguments, **where)
        assert "error" not in answer, answer
        return answer["tables"][0] if "tables" in answer else answer

    def write(self, rows, *flags, **where):
        return self.do("write", self.file(rows), *flags, **where)

    def refusal(self, *arguments, **where):
        """The error's kind and message."""
        return "{kind}: {message}".format(**self.run(*arguments, **where)["error"])

    def refused_write(self, rows, *flags, **where):
        return self.refusal("write", self.file(rows), *flags, **where)

    def read(self, *flags):
        """The rows as the command reads them."""
        output, errors = self.start("read", "--format", "jsonl", *flags).communicate()
        assert not errors, errors
        return sorted((tuple(json.loads(line).values()) for line in output.splitlines()), key=repr)

    def edit_metadata(self, change):
        """Changes the latest metadata in place, as no writer would."""
        path = Path(self.table.metadata_location.removeprefix("file://"))
        metadata = json.loads(path.read_text())
        change(metadata)
        path.write_text(json.dumps(metadata))
