"""Kills, starves and races the command, and restarts its servers. After each, the rows and the record must agree.

Usage: python tests/stress.py MERGESINK KILLS ROUNDS SEED
"""

import os
import random
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import urlsplit

import pyarrow as pa
from stress_tables import Delta, Iceberg, LakeTable, Postgres, Rows, Table, check

WRITERS = 8
VARIANTS = {
    "plain": ["-o", "delta.checkpointInterval=4"],
    "vectors": ["-o", "delta.enableDeletionVectors=true", "-o", "delta.enableChangeDataFeed=true"],
}
ON_READ = ["-o", "write.merge.mode=merge-on-read"]
ICEBERG_STYLES = {"rewriting": [], "positions": ON_READ, "vectors": [*ON_READ, "-o", "format-version=3"]}
CDC = ["--mode", "cdc", "--upsert", "--key", "id", "--op-column", "op"]


def merged(rows: Rows, events: dict[int, str | None]) -> Rows:
    kept = [(id, v) for id, v in rows if id not in events]
    return sorted(kept + [(id, v) for id, v in events.items() if v is not None])


def as_feed(events: dict[int, str | None]) -> str:
    return "op,id,v\n" + "".join(f"{'u' if v else 'd'},{id},{v or ''}\n" for id, v in events.items())


def without_room(rng: random.Random) -> list[str]:
    """The start of a command whose files stop growing at some size, or whose syncs or links fail from some call on.

    strace cannot do the first: it would also fail the writes with which threads wake each other.
    """
    if rng.random() < 0.5:
        return ["env", "--ignore-signal=XFSZ", "prlimit", f"--fsize={int(2 ** rng.uniform(6, 13))}"]
    fault = f"inject={rng.choice(['fsync', 'linkat'])}:error=ENOSPC:when={rng.randint(1, 6)}+"
    return ["strace", "-f", "-o", "/dev/null", "-e", fault]


def disturb(table: Table, accident: str, count: int, rng: random.Random) -> str:
    """After each accident the table is the old one or the new one, as its record says. The retry gives the new one."""
    rows: Rows = [(id, "first") for id in range(200)]
    table.write(as_feed(dict(rows)), *CDC)
    seconds, number, outcomes = 0.05, 0, Counter[bool]()
    while outcomes.total() < count:
        number += 1
        if rng.random() < 0.3:
            # A second append would show, where a second upsert would not.
            csv, flags, after = f"id,v\n{-number},new\n", ["--mode", "append"], sorted([*rows, (-number, "new")])
        else:
            events = {rng.randrange(300): rng.choice([None, f"n{number}", f"m{number}"]) for _ in range(20)}
            csv, flags, after = as_feed(events), CDC, merged(rows, events)
        flags = [*flags, "--batch-id", "stress", "--batch-number", str(number)]
        if accident == "full disks":
            code = table.start(csv, *flags, under=without_room(rng), stderr=subprocess.DEVNULL).wait()
        elif accident == "kills" and isinstance(table, LakeTable) and number % 3 == 0:
            code = table.kill_after_commit(csv, *flags)
        else:
            writer = table.start(csv, *flags, stderr=subprocess.DEVNULL)
            time.sleep(rng.uniform(0, seconds))
            is_under_way = writer.poll() is None
            (writer.kill if accident == "kills" else table.restart_server)()
            code = writer.wait()
            # The delays follow the time that a write takes, so that they cover all of it.
            seconds *= 1.04 if is_under_way else 0.8
        has_committed, found = settled(table, number)
        check(has_committed or code != 0, f"batch {number} has lost its commit")
        check(found == (after if has_committed else rows), f"the rows and the record disagree about batch {number}")
        outcomes[has_committed] += code != 0 or accident == "restarts"
        table.write(csv, *flags)
        check(table.rows() == (rows := after), f"the retry of batch {number} lost or doubled rows")
    numbers = table.history(number + 2) or []
    check(sorted(own or 0 for own in numbers) == list(range(number + 1)), "the history lacks or repeats a batch")
    is_spread = min(outcomes[True], outcomes[False]) > 0
    check(
        is_spread or count < 3 or accident != "kills" or isinstance(table, Postgres), "the kills all fell on one side"
    )
    return f"{outcomes.total()} {accident}, {outcomes[True]} of them with the batch in"


def settled(table: Table, number: int) -> tuple[bool, Rows]:
    """Whether the record has the batch, and the rows. A server may still be starting, or finishing a commit."""
    deadline = time.monotonic() + 120
    while (last := table.history(1)) is None or (found := table.rows(), table.history(1))[1] != last:
        check(time.monotonic() < deadline, "the table cannot be read")
        time.sleep(0.1)
    return last == [number], found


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
        while isinstance(table, LakeTable) and table.peer and len(rows) < rounds:
            if not table.try_to_append(pa.table({"id": [1000 + len(rows)], "v": [table.peer]})):
                time.sleep(0.05)
                continue
            rows.append((1000 + len(rows), table.peer))
            compact = [table.mergesink, "compact", *table.place, "--vacuum"]
            check(subprocess.run(compact, stdout=subprocess.DEVNULL).returncode == 0, "a compaction failed")
        return rows

    with ThreadPoolExecutor(WRITERS + 1) as pool:
        writers = [pool.submit(ours, writer, random.Random(rng.random())) for writer in range(WRITERS)]
        expected = sorted(row for writer in [*writers, pool.submit(theirs)] for row in writer.result())
    found = table.rows()
    last = found[0][1]
    check(found == [(id, last) for id in shared] + expected, "the race lost or doubled rows")
    check(last.endswith(f" n{rounds - 1}"), "an earlier batch overwrote a later one")
    check(len(table.history(WRITERS * rounds + 1) or []) == WRITERS * rounds, "the history lacks or repeats a write")
    beside = f", beside {table.peer}'s appends and compactions" if isinstance(table, LakeTable) and table.peer else ""
    return f"{WRITERS} writers of {rounds} merges each{beside}"


def places(mergesink: str, folder: str) -> Iterator[tuple[str, Callable[[str], Table], list[str]]]:
    """Each one's name, how to make a table there, and its accidents beside kills."""
    run = f"stress_{uuid.uuid4().hex[:12]}"
    stores: list[tuple[str, str, dict[str, str], str | None]] = [("a folder (real)", folder, {}, None)]
    if server := os.environ.get("MERGESINK_TEST_S3"):
        url = urlsplit(server)
        store = {
            "aws_endpoint": f"{url.scheme}://{url.netloc.rpartition('@')[2]}",
            "aws_access_key_id": url.username or "",
            "aws_secret_access_key": url.password or "",
            "aws_region": "us-east-1",
            "aws_allow_http": "true",
        }
        stores.append(
            ("S3 (real server)", f"s3:/{url.path}/{run}", store, os.environ.get("MERGESINK_TEST_S3_PID_FILE"))
        )
    if text := os.environ.get("MERGESINK_TEST_AZURE"):
        parts = dict(part.split("=", 1) for part in text.split(";"))
        store = {"account_name": parts["AccountName"], "account_key": parts["AccountKey"], "allow_http": "true"}
        stores.append(
            ("Azure (emulator)", f"az://conformance/{run}", store | {"endpoint": parts["BlobEndpoint"]}, None)
        )

    def delta(root: str, store: dict[str, str], flags: list[str], pid_file: str | None, name: str) -> Table:
        return Delta(mergesink, f"{root}/{name}", store, flags, pid_file)

    for place, root, store, pid_file in stores:
        for variant, flags in VARIANTS.items():
            accidents = ["restarts"] * bool(pid_file) + ["full disks"] * (root == folder)
            yield (
                f"Delta, {variant}, in {place}",
                partial(delta, f"{root}/{variant}", store, flags, pid_file),
                accidents,
            )
    for style, flags in ICEBERG_STYLES.items():
        table = partial(Iceberg, mergesink, f"{folder}/iceberg-{style}", flags)
        yield f"Iceberg, {style}, in a folder (real)", table, ["full disks"]
    if postgres := os.environ.get("MERGESINK_TEST_POSTGRES"):
        own = os.environ.get("MERGESINK_TEST_POSTGRES_PID_FILE")
        yield (
            "PostgreSQL (real server)",
            lambda name: Postgres(mergesink, postgres, f"{run}_{name}", own),
            ["restarts"] * bool(own),
        )


def main(mergesink: str, kills: str, rounds: str, seed: str) -> None:
    rng = random.Random(int(seed))
    for name in ["S3", "AZURE", "POSTGRES"]:
        if f"MERGESINK_TEST_{name}" not in os.environ:
            print(f"not run: MERGESINK_TEST_{name} is not set")
    with tempfile.TemporaryDirectory() as folder:
        all_places = list(places(mergesink, folder))
        share = -(-int(kills) // len(all_places))
        for place, table, accidents in all_places:
            for accident in ["kills", *accidents]:
                count = -(-share // {"kills": 1, "full disks": 4, "restarts": 15}[accident])
                print(f"{place}: passed {disturb(table(accident.split()[0]), accident, count, rng)}", flush=True)
            print(f"{place}: passed {race(table('race'), int(rounds), rng)}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
