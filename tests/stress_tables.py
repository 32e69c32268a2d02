"""The tables that `stress.py` writes to, each read by somebody else's reader."""

import contextlib
import json
import logging
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from deltalake.exceptions import CommitFailedError
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import CommitFailedException, NoSuchTableError

Rows = list[tuple[int, str]]
# It warns of each race that it loses.
logging.getLogger("pyiceberg").setLevel(logging.ERROR)


def check(holds: bool, otherwise: str) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {otherwise}")


class Table:
    """`place` has the flags that name it, and `flags` those of each write. `pid_file` is that of its server."""

    def __init__(self, mergesink: str, place: list[str], flags: list[str], pid_file: str | None) -> None:
        self.mergesink, self.place, self.flags, self.pid_file = mergesink, place, flags, pid_file

    def start(
        self,
        csv: str,
        *flags: str,
        stdout: int = subprocess.DEVNULL,
        stderr: int | None = None,
        under: Sequence[str] = (),
    ) -> subprocess.Popen[bytes]:
        command = [*under, self.mergesink, "write", "-", "--format", "csv", *self.place, *self.flags]
        with tempfile.TemporaryFile() as feed:
            feed.write(csv.encode())
            feed.seek(0)
            return subprocess.Popen([*command, *flags], stdin=feed, stdout=stdout, stderr=stderr)

    def write(self, csv: str, *flags: str) -> None:
        check(self.start(csv, *flags).wait() == 0, "a write failed")

    def history(self, limit: int) -> list[int | None] | None:
        """The batch numbers of the latest writes in its record, or nothing while its server is away."""
        command = [self.mergesink, "history", *self.place, "--json", "--limit", str(limit)]
        answer = json.loads(subprocess.run(command, capture_output=True).stdout)
        return [write["batch_number"] for write in answer["writes"]] if "writes" in answer else None

    def restart_server(self) -> None:
        """Ends it without warning. Whoever started it starts it again."""
        lines = Path(self.pid_file or "").read_text().split()
        # SIGQUIT makes PostgreSQL kill all of its processes at once.
        os.kill(int(lines[0]), signal.SIGQUIT if len(lines) > 1 else signal.SIGKILL)
        with contextlib.suppress(ProcessLookupError):
            while True:
                os.kill(int(lines[0]), 0)
                time.sleep(0.02)

    def rows(self) -> Rows:
        raise NotImplementedError


class LakeTable(Table):
    """A table of files. `peer` names the other library that can append to it."""

    peer: str | None = None

    def kill_after_commit(self, csv: str, *flags: str) -> int:
        """Kills a write once it has traced its commit. Its report goes to a full pipe, so it cannot end first."""
        unread, full = os.pipe()
        os.set_blocking(full, False)
        with contextlib.suppress(BlockingIOError):
            while True:
                os.write(full, bytes(4096))
        os.set_blocking(full, True)
        with self.start(csv, *flags, "-v", stdout=full, stderr=subprocess.PIPE) as writer:
            has_committed = any(b" committed version=" in line for line in writer.stderr or [])
            writer.kill()
        os.close(unread)
        os.close(full)
        check(has_committed, "a write did not commit")
        return writer.returncode

    def try_to_append(self, rows: pa.Table) -> bool:
        """Whether the other library committed them. It does not when it loses a race, or finds no table yet."""
        raise NotImplementedError


class Delta(LakeTable):
    def __init__(self, mergesink: str, url: str, store: dict[str, str], flags: list[str], pid_file: str | None) -> None:
        options = [word for name, value in store.items() for word in ("-o", f"{name}={value}")]
        super().__init__(mergesink, ["--to", url, *options], flags, pid_file)
        self.url, self.store = url, store
        # Azurite lists from the start whatever the offset, so delta-rs fails there on the first race that it loses.
        self.peer = None if url.startswith("az:") else "delta-rs"

    def rows(self) -> Rows:
        query = QueryBuilder().register("t", DeltaTable(self.url, storage_options=self.store))
        return sorted((row["id"], row["v"]) for row in pa.table(query.execute("SELECT id, v FROM t")).to_pylist())

    def try_to_append(self, rows: pa.Table) -> bool:
        if not DeltaTable.is_deltatable(self.url, self.store):
            return False
        try:
            write_deltalake(self.url, rows, mode="append", storage_options=self.store)
        except CommitFailedError:
            return False
        return True


class Iceberg(LakeTable):
    def __init__(self, mergesink: str, folder: str, flags: list[str], name: str) -> None:
        Path(folder).mkdir(exist_ok=True)
        place = ["--to", f"iceberg+sqlite:{folder}/catalog.db?warehouse={folder}", "--table", f"db.{name}"]
        super().__init__(mergesink, place, flags, None)
        self.catalog, self.name = SqlCatalog("default", uri=f"sqlite:///{folder}/catalog.db"), f"db.{name}"
        self.peer = None if "format-version=3" in flags else "pyiceberg"

    def rows(self) -> Rows:
        return sorted((row["id"], row["v"]) for row in self.catalog.load_table(self.name).scan().to_arrow().to_pylist())

    def try_to_append(self, rows: pa.Table) -> bool:
        try:
            self.catalog.load_table(self.name).append(rows)
        except (NoSuchTableError, CommitFailedException):
            return False
        return True


class Postgres(Table):
    def __init__(self, mergesink: str, url: str, name: str, pid_file: str | None) -> None:
        super().__init__(mergesink, ["--to", url, "--table", name], [], pid_file)
        self.url, self.name = url, name

    def rows(self) -> Rows:
        lines = subprocess.check_output(["psql", "-XAt", self.url, "-c", f"SELECT id, v FROM {self.name}"], text=True)
        return sorted((int(line.split("|")[0]), line.split("|")[1]) for line in lines.splitlines())
