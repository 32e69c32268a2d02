"""The tables that `stress.py` writes to, each read by somebody else's reader."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

Rows = list[tuple[int, str]]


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


class Delta(Table):
    def __init__(self, mergesink: str, url: str, store: dict[str, str], flags: list[str], pid_file: str | None) -> None:
        options = [word for name, value in store.items() for word in ("-o", f"{name}={value}")]
        super().__init__(mergesink, ["--to", url, *options], flags, pid_file)
        self.url, self.store = url, store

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

    def rows(self) -> Rows:
        query = QueryBuilder().register("t", DeltaTable(self.url, storage_options=self.store))
        return sorted((row["id"], row["v"]) for row in pa.table(query.execute("SELECT id, v FROM t")).to_pylist())


class Postgres(Table):
    def __init__(self, mergesink: str, url: str, name: str, pid_file: str | None) -> None:
        super().__init__(mergesink, ["--to", url, "--table", name], [], pid_file)
        self.url, self.name = url, name

    def rows(self) -> Rows:
        lines = subprocess.check_output(["psql", "-XAt", self.url, "-c", f"SELECT id, v FROM {self.name}"], text=True)
        return sorted((int(line.split("|")[0]), line.split("|")[1]) for line in lines.splitlines())
