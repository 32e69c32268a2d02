"""Kills and races the command on Delta tables, in a folder and on S3, and has delta-rs check every row.

Usage: python tests/stress.py MERGESINK KILLS ROUNDS SEED
"""

import contextlib
import os
import random
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from deltalake.exceptions import CommitFailedError

WRITERS = 8
VARIANTS = {
    "plain": ["-o", "delta.checkpointInterval=4"],
    "vectors": ["-o", "delta.enableDeletionVectors=true", "-o", "delta.enableChangeDataFeed=true"],
}
CDC = ["--mode", "cdc", "--upsert", "--key", "id", "--op-column", "op"]

Rows = list[tuple[int, str]]


class Table:
    def __init__(self, mergesink: str, url: str, store: dict[str, str], flags: list[str]) -> None:
        self.mergesink, self.url, self.store, self.flags = mergesink, url, store, flags
        self.store_flags = [word for name, value in store.items() for word in ("-o", f"{name}={value}")]

    def start(
        self, csv: str, *flags: str, stdout: int = subprocess.DEVNULL, stderr: int | None = None
    ) -> subprocess.Popen[bytes]:
        command = [self.mergesink, "write", "-", "--format", "csv", "--to", self.url, *self.store_flags, *self.flags]
        with tempfile.TemporaryFile() as feed:
            feed.write(csv.encode())
            feed.seek(0)
            return subprocess.Popen([*command, *flags], stdin=feed, stdout=stdout, stderr=stderr)

    def write(self, csv: str, *flags: str) -> None:
        check(self.start(csv, *flags).wait() == 0, "a write failed")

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

    def kill_after(self, seconds: float, csv: str, *flags: str) -> int:
        writer = self.start(csv, *flags)
        time.sleep(seconds)
        writer.kill()
        return writer.wait()

    def version(self) -> int:
        return DeltaTable(self.url, storage_options=self.store).version()

    def rows(self) -> Rows:
        query = QueryBuilder().register("t", DeltaTable(self.url, storage_options=self.store))
        return sorted((row["id"], row["v"]) for row in pa.table(query.execute("SELECT id, v FROM t")).to_pylist())


def check(holds: bool, otherwise: str) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {otherwise}")


def merged(rows: Rows, events: dict[int, str | None]) -> Rows:
    kept = [(id, v) for id, v in rows if id not in events]
    return sorted(kept + [(id, v) for id, v in events.items() if v is not None])


def as_feed(events: dict[int, str | None]) -> str:
    return "op,id,v\n" + "".join(f"{'u' if v else 'd'},{id},{v or ''}\n" for id, v in events.items())


def kill(table: Table, kills: int, rng: random.Random) -> str:
    """After each kill the table is the old one or the new one, and the retry gives the new one."""
    rows: Rows = [(id, "first") for id in range(200)]
    table.write(as_feed(dict(rows)), *CDC)
    seconds, number, outcomes = 0.05, 0, Counter[str]()
    while outcomes.total() < kills:
        number += 1
        if rng.random() < 0.3:
            # A second append would show, where a second upsert would not.
            csv, flags, after = f"id,v\n{-number},new\n", ["--mode", "append"], sorted([*rows, (-number, "new")])
        else:
            events = {rng.randrange(300): rng.choice([None, f"n{number}", f"m{number}"]) for _ in range(20)}
            csv, flags, after = as_feed(events), CDC, merged(rows, events)
        flags = [*flags, "--batch-id", "stress", "--batch-number", str(number)]
        version, is_placed = table.version(), number % 3 == 0
        if is_placed:
            was_killed = table.kill_after_commit(csv, *flags) < 0
        else:
            was_killed = table.kill_after(rng.uniform(0, seconds), csv, *flags) < 0
            # The delays follow the time that a write takes, so that they cover all of it.
            seconds *= 1.04 if was_killed else 0.8
        has_committed = table.version() > version
        check(has_committed or was_killed and not is_placed, f"batch {number} has lost its commit")
        check(table.rows() == (after if has_committed else rows), f"batch {number} left neither table, old or new")
        outcomes["after" if has_committed else "before"] += was_killed
        table.write(csv, *flags)
        check(table.rows() == (rows := after), f"the retry of batch {number} lost or doubled rows")
    check(kills < 3 or min(outcomes["before"], outcomes["after"]) > 0, "the kills all fell on one side of the commit")
    return f"{outcomes.total()} kills, {outcomes['after']} of them after the commit"


def race(table: Table, rounds: int, rng: random.Random) -> str:
    """Each writer has keys of its own, and all share some, which must end up as one writer's last batch left them."""
    shared = range(-5, 0)

    def ours(writer: int, rng: random.Random) -> Rows:
        rows: Rows = []
        for number in range(rounds):
            events = {writer + WRITERS * rng.randrange(20): rng.choice([None, f"n{number}"]) for _ in range(8)}
            table.write(as_feed(events | dict.fromkeys(shared, f"w{writer} n{number}")), *CDC)
            rows = merged(rows, events)
        return rows

    def theirs() -> Rows:
        rows: Rows = []
        while len(rows) < rounds:
            if not DeltaTable.is_deltatable(table.url, table.store):
                time.sleep(0.05)
                continue
            row = pa.table({"id": [1000 + len(rows)], "v": ["delta-rs"]})
            try:
                write_deltalake(table.url, row, mode="append", storage_options=table.store)
            except CommitFailedError:
                continue
            rows.append((1000 + len(rows), "delta-rs"))
            compact = [table.mergesink, "compact", "--to", table.url, "--vacuum", *table.store_flags]
            check(subprocess.run(compact, stdout=subprocess.DEVNULL).returncode == 0, "a compaction failed")
        return rows

    with ThreadPoolExecutor(WRITERS + 1) as pool:
        writers = [pool.submit(ours, writer, random.Random(rng.random())) for writer in range(WRITERS)]
        expected = sorted(row for writer in [*writers, pool.submit(theirs)] for row in writer.result())
    found = table.rows()
    last = found[0][1]
    check(found == [(id, last) for id in shared] + expected, "the race lost or doubled rows")
    check(last.endswith(f" n{rounds - 1}"), "an earlier batch overwrote a later one")
    return f"{WRITERS} writers of {rounds} merges each, beside delta-rs's appends and compactions"


def main(mergesink: str, kills: str, rounds: str, seed: str) -> None:
    rng = random.Random(int(seed))
    with tempfile.TemporaryDirectory() as folder:
        places: dict[str, tuple[str, dict[str, str]]] = {"folder (real)": (folder, {})}
        if server := os.environ.get("MERGESINK_TEST_S3"):
            url = urlsplit(server)
            store = {
                "aws_endpoint": f"{url.scheme}://{url.netloc.rpartition('@')[2]}",
                "aws_access_key_id": url.username or "",
                "aws_secret_access_key": url.password or "",
                "aws_region": "us-east-1",
                "aws_allow_http": "true",
            }
            places["S3 (real server)"] = (f"s3:/{url.path}/stress-{uuid.uuid4().hex}", store)
        else:
            print("S3: not run, since MERGESINK_TEST_S3 is not set")
        for place, (root, store) in places.items():
            for name, flags in VARIANTS.items():
                for test, count in [(kill, -(-int(kills) // len(VARIANTS) // len(places))), (race, int(rounds))]:
                    table = Table(mergesink, f"{root}/{name}-{test.__name__}", store, flags)
                    print(f"{place}, {name}: passed {test(table, count, rng)}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
