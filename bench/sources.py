"""Times PostgreSQL as a source: a full copy beside ConnectorX with delta-rs, and a backlog beside pg_recvlogical.

Usage: cargo xtask with-servers python bench/sources.py MERGESINK DATA_FOLDER [RUNS]
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import duckdb
import workload
from databases import DEFINITIONS, KEY
from measure import Run, measure

PEER = """
import sys, time, connectorx, deltalake, pyarrow
start = time.perf_counter()
split = {"partition_on": "l_orderkey", "partition_num": int(sys.argv[3])} if sys.argv[3] != "1" else {}
rows = connectorx.read_sql(sys.argv[1], "SELECT * FROM lineitem", return_type="arrow", **split)
deltalake.write_deltalake(sys.argv[2], rows)
print(time.perf_counter() - start)
"""
PGBENCH_TABLES = "pgbench_accounts,pgbench_branches,pgbench_tellers,pgbench_history"
SLOT = "bench"


@dataclass
class Bench:
    mergesink: str
    url: str
    lake: Path
    runs: int

    def sql(self, text: str) -> str:
        shell = ["psql", "-XqAt", "-vON_ERROR_STOP=1", self.url]
        return subprocess.run(shell, input=text + "\n", text=True, check=True, stdout=subprocess.PIPE).stdout.strip()

    def replicate(self, tables: str, *flags: str) -> Run:
        place = [self.url, "--to", str(self.lake), "--slot", SLOT]
        return measure([self.mergesink, "replicate", *place, "--tables", tables, "--until-idle", *flags])

    def start_afresh(self) -> None:
        shutil.rmtree(self.lake, ignore_errors=True)
        if self.sql(f"SELECT 1 FROM pg_replication_slots WHERE slot_name = '{SLOT}'"):
            self.replicate("none", "--drop")
        os.sync()

    def verify(self, tables: str) -> None:
        for table in tables.split(","):
            measure([self.mergesink, "verify", self.url, "--source", table, "--to", self.lake / table])

    def pgbench(self, *flags: str) -> None:
        quick = os.environ | {"PGOPTIONS": "-c synchronous_commit=off"}
        subprocess.run(["pgbench", *flags, self.url], check=True, capture_output=True, env=quick)

    def peer(self, table: Path, partitions: int) -> Run:
        run = measure([sys.executable, "-c", PEER, self.url, table, str(partitions)])
        return Run(float(run.output), run.megabytes, "")

    def full_copy(self) -> None:
        table = self.lake / "lineitem"
        write = [self.mergesink, "write", self.url, "--source", "lineitem", "--to", str(table)]
        ways: dict[str, Callable[[], Run]] = {
            "`write --mode overwrite`": lambda: measure([*write, "--mode", "overwrite"]),
            "`replicate`": lambda: self.replicate("lineitem"),
            "ConnectorX and delta-rs": lambda: self.peer(table, 1),
            "The same, in two partitions": lambda: self.peer(table, 2),
        }
        runs: dict[str, list[Run]] = {name: [] for name in ways}
        for name in [*ways] * self.runs:
            self.start_afresh()
            runs[name].append(ways[name]())
            total = "SELECT count(*) || '|' || sum(l_extendedprice)::decimal(20,2) FROM {}"
            found = duckdb.execute(total.format(f"'{table}/*.parquet'")).fetchall()
            assert found == [(self.sql(total.format("lineitem")),)]
        print("| Full copy | s | MB |")
        for name, own in runs.items():
            print(f"| {name} | {summary(own)} |", flush=True)

    def backlog(self, name: str, tables: str, change: Callable[[], object]) -> None:
        self.start_afresh()
        self.replicate(tables)
        ours, theirs = [], []
        for _ in range(self.runs):
            self.sql("CHECKPOINT; SELECT pg_create_logical_replication_slot('peer', 'pgoutput')")
            self.replicate(tables)
            change()
            end = self.sql("CHECKPOINT; SELECT pg_current_wal_flush_lsn()")
            plugin = ["-o", "proto_version=1", "-o", f"publication_names={SLOT}"]
            receive = ["pg_recvlogical", "-d", self.url, "-S", "peer", "--start", "--no-loop", "-E", end, *plugin]
            theirs.append(measure([*receive, "-f", self.lake / "changes"]))
            (self.lake / "changes").unlink()
            ours.append(self.replicate(tables))
            self.sql("SELECT pg_drop_replication_slot('peer')")
        self.verify(tables)
        rate = seconds(theirs) / seconds(ours)
        print(f"| {name} | {seconds(theirs):.1f} | {summary(ours)} | {rate:.2f} |", flush=True)

    def update_lineitem(self, orders: int, in_each_transaction: int) -> None:
        update = "UPDATE lineitem SET l_tax = l_tax + 0.01 WHERE l_orderkey > {} AND l_orderkey <= {};"
        steps = range(0, orders, in_each_transaction)
        self.sql(
            "SET synchronous_commit = off;" + "\n".join(update.format(low, low + in_each_transaction) for low in steps)
        )


def seconds(runs: Sequence[Run]) -> float:
    return median(run.seconds for run in runs)


def summary(runs: Sequence[Run]) -> str:
    return f"{seconds(runs):.1f} | {median(run.megabytes for run in runs):,.0f}"


def load(bench: Bench, folder: Path) -> None:
    if bench.sql("SELECT to_regclass('lineitem')"):
        return
    workload.build(folder)
    duckdb.sql(
        f"COPY (FROM '{folder}/base/*.parquet' ORDER BY {', '.join(KEY)}) TO '{folder}/lineitem.csv' (HEADER false)"
    )
    bench.sql(f"CREATE TABLE lineitem ({DEFINITIONS});\n\\copy lineitem FROM '{folder}/lineitem.csv' CSV")
    bench.sql(f"ALTER TABLE lineitem ADD PRIMARY KEY ({', '.join(KEY)}); VACUUM ANALYZE lineitem; CHECKPOINT")
    (folder / "lineitem.csv").unlink()


def main(mergesink: str, data: str, runs: str = "3", parts: str = "copy,pgbench,lineitem") -> None:
    folder = Path(data).resolve()
    bench = Bench(mergesink, os.environ["MERGESINK_TEST_POSTGRES"], folder / "replica", int(runs))
    load(bench, folder)
    if "copy" in parts:
        bench.full_copy()
    print("| Backlog | pg_recvlogical, s | mergesink, s | mergesink, MB | Share of its rate |")
    if "pgbench" in parts:
        bench.start_afresh()
        bench.pgbench("-i", "-s", "10")
        bench.sql("ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY")
        bench.backlog(
            "pgbench, 400,000 changes", PGBENCH_TABLES, lambda: bench.pgbench("-n", "-Mprepared", "-c4", "-t25000")
        )
    if "lineitem" in parts:
        bench.backlog("600,000 updates", "lineitem", lambda: bench.update_lineitem(600_000, 1000))
        bench.runs = 1
        bench.backlog("6 million updates", "lineitem", lambda: bench.update_lineitem(6_000_000, 1000))
        bench.backlog("The same, in one transaction", "lineitem", lambda: bench.update_lineitem(6_000_000, 6_000_000))
    bench.start_afresh()


if __name__ == "__main__":
    main(*sys.argv[1:])
