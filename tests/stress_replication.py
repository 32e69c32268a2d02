"""Kills `replicate` and restarts PostgreSQL under pgbench. The lake must end equal to the source, also for delta-rs.

Usage: python tests/stress_replication.py MERGESINK KILLS SEED
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

from deltalake import DeltaTable

# The history has no key, so that a change which came twice would show as two rows.
COLUMNS = {
    "pgbench_accounts": ["aid", "abalance"],
    "pgbench_branches": ["bid", "bbalance"],
    "pgbench_tellers": ["tid", "tbalance"],
    "pgbench_history": ["tid", "aid", "delta", "mtime"],
}
KILLS_BETWEEN_RESTARTS = 10


def sql(url: str, text: str) -> list[str]:
    """It waits for a server that is starting."""
    deadline = time.monotonic() + 120
    while (done := subprocess.run(["psql", "-XqAt", url, "-c", text], capture_output=True, text=True)).returncode:
        assert done.returncode == 2 and time.monotonic() < deadline, done.stderr
        time.sleep(0.1)
    return done.stdout.splitlines()


def keep_busy(url: str, stop: threading.Event) -> None:
    while not stop.is_set():
        subprocess.run(["pgbench", "-n", "-c4", "-T2", "-R400", url], capture_output=True)


def restart_server(url: str, how: signal.Signals) -> None:
    """The xtask starts it again."""
    pid = int(Path(os.environ["MERGESINK_TEST_POSTGRES_PID_FILE"]).read_text().split()[0])
    os.kill(pid, how)
    deadline = time.monotonic() + 60
    while Path(f"/proc/{pid}").exists():
        assert time.monotonic() < deadline, "the server cannot shut down"
        time.sleep(0.05)
    sql(url, "SELECT 1")


def kill_often(replicate: list[str], url: str, lake: Path, kills: int, chance: random.Random) -> Counter[str]:
    moments: Counter[str] = Counter()
    for kill in range(kills):
        process = subprocess.Popen([*replicate, "--flush-interval", "100ms"], stderr=subprocess.PIPE, text=True)
        # The first kills come ever later, so that they meet each step of the first copy.
        time.sleep(chance.uniform(0, min(2.0, 0.05 * (kill + 1))))
        if kill % KILLS_BETWEEN_RESTARTS == KILLS_BETWEEN_RESTARTS - 1:
            how = chance.choice([signal.SIGINT, signal.SIGQUIT])
            restart_server(url, how)
            moments["fast shutdowns" if how == signal.SIGINT else "crashes of the server"] += 1
            time.sleep(chance.uniform(0, 3))
        process.kill()
        errors = process.communicate()[1]
        # Only a run that has not connected yet gives up by itself.
        assert process.returncode == -signal.SIGKILL or "source" in errors and "copy-again" not in errors, errors
        assert "copied again" not in errors, errors
        is_copied = len(list(lake.glob(f"*/_delta_log/{0:020}.json"))) == len(COLUMNS)
        moments["kills while streaming" if is_copied else "kills during the first copy"] += 1
    return moments


def check_equal(mergesink: str, url: str, lake: Path) -> int:
    """Returns the number of transactions."""
    for table, columns in COLUMNS.items():
        key = ["--key", ",".join(columns)] * (table == "pgbench_history")
        subprocess.run([mergesink, "verify", url, "--source", table, "--to", lake / table, *key], check=True)
        rows = DeltaTable(lake / table).to_pyarrow_table(engine="datafusion").select(columns).to_pylist()
        spelt = [
            "|".join(f"{cell:%F %T.%f}" if name == "mtime" else str(cell) for name, cell in row.items()) for row in rows
        ]
        selected = ", ".join(columns).replace("mtime", "to_char(mtime, 'YYYY-MM-DD HH24:MI:SS.US')")
        assert sorted(spelt) == sorted(sql(url, f"SELECT {selected} FROM {table}")), table
    return len(rows)


def main(mergesink: str, kills: str, seed: str) -> None:
    server, name = os.environ["MERGESINK_TEST_POSTGRES"], f"stress_{uuid.uuid4().hex[:8]}"
    url, stop = urlsplit(server)._replace(path=f"/{name}").geturl(), threading.Event()
    sql(server, f"CREATE DATABASE {name}")
    subprocess.run(["pgbench", "-i", "-s2", url], check=True, capture_output=True)
    sql(url, "ALTER TABLE pgbench_history REPLICA IDENTITY FULL")
    with tempfile.TemporaryDirectory() as lake:
        replicate = [mergesink, "replicate", url, "--to", lake, "--tables", ",".join(COLUMNS)]
        load = threading.Thread(target=keep_busy, args=[url, stop])
        load.start()
        try:
            moments = kill_often(replicate, url, Path(lake), int(kills), random.Random(int(seed)))
            stop.set()
            load.join()
            subprocess.run([*replicate, "--until-idle"], check=True)
            transactions = check_equal(mergesink, url, Path(lake))
        finally:
            stop.set()
            load.join()
            subprocess.run([*replicate, "--drop"], check=True)
            sql(server, f"DROP DATABASE {name}")
    print(f"passed: real PostgreSQL, {transactions} transactions, {dict(moments)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
