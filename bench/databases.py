"""Times mergesink beside each database's own bulk load and statements, and checks that they leave the same rows.

Usage: cargo xtask with-servers python bench/databases.py MERGESINK DATA_FOLDER [RUNS]
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from urllib.parse import unquote, urlsplit

import duckdb
import workload
from measure import measure

KEY = ["l_orderkey", "l_linenumber"]
COLUMNS = {
    **dict.fromkeys(["l_orderkey", "l_partkey", "l_suppkey"], "bigint"),
    "l_linenumber": "int",
    **dict.fromkeys(["l_quantity", "l_extendedprice", "l_discount", "l_tax"], "decimal(15,2)"),
    **dict.fromkeys(["l_returnflag", "l_linestatus"], "varchar(1)"),
    **dict.fromkeys(["l_shipdate", "l_commitdate", "l_receiptdate"], "date"),
    **dict.fromkeys(["l_shipinstruct", "l_shipmode", "l_comment"], "varchar(44)"),
}
DEFINITIONS = ", ".join(f"{name} {kind}" for name, kind in COLUMNS.items())
NAMES = ", ".join(COLUMNS)
ON = " AND ".join(f"t.{name} = s.{name}" for name in KEY)
SET = ", ".join(f"{name} = s.{name}" for name in COLUMNS if name not in KEY)
INSERT = f"INSERT INTO t SELECT {NAMES} FROM s WHERE op = 'i' AND NOT EXISTS (SELECT 1 FROM t WHERE {ON})"
CHECKSUM = (
    "SELECT count(*), sum(l_orderkey), round(sum(l_tax)), sum(length(l_comment)), count(DISTINCT l_linestatus) FROM t"
)


@dataclass
class Database:
    name: str
    url: str
    shell: list[str]
    # Templates that take {table} and {file}.
    load: str
    settle: str
    merge: str

    def sql(self, text: str) -> str:
        return subprocess.run(self.shell, input=text + "\n", text=True, check=True, stdout=subprocess.PIPE).stdout

    def reset(self, rows: Path) -> None:
        create = f"DROP TABLE IF EXISTS t; CREATE TABLE t ({DEFINITIONS}, PRIMARY KEY ({', '.join(KEY)}));"
        self.sql("\n".join([create, self.load.format(table="t", file=rows), self.settle]))
        os.sync()

    def by_hand(self, feed: Path) -> None:
        stage = f"BEGIN; CREATE TEMPORARY TABLE s ({DEFINITIONS}, op varchar(1));"
        self.sql("\n".join([stage, self.load.format(table="s", file=feed), self.merge, "COMMIT;"]))


def databases(folder: Path) -> list[Database]:
    postgres, mariadb = os.environ["MERGESINK_TEST_POSTGRES"], urlsplit(os.environ["MERGESINK_TEST_MARIADB"])
    os.environ["MYSQL_PWD"] = unquote(mariadb.password or "")
    login = [
        "mariadb",
        "--no-defaults",
        "--skip-ssl",
        f"-h{mariadb.hostname}",
        f"-P{mariadb.port}",
        f"-u{mariadb.username}",
    ]
    subprocess.run([*login, "-e", "CREATE DATABASE IF NOT EXISTS bench"], check=True)
    return [
        Database(
            "PostgreSQL",
            postgres,
            ["psql", "-XqAt", "-vON_ERROR_STOP=1", postgres],
            "\\copy {table} FROM '{file}' (FORMAT csv)",
            "VACUUM ANALYZE t; CHECKPOINT;",
            f"""ANALYZE s; MERGE INTO t USING s ON {ON} WHEN MATCHED AND op = 'd' THEN DELETE
            WHEN MATCHED AND op = 'u' THEN UPDATE SET {SET}
            WHEN NOT MATCHED AND op = 'i' THEN INSERT VALUES ({", ".join(f"s.{name}" for name in COLUMNS)});""",
        ),
        Database(
            "MariaDB",
            mariadb._replace(path="/bench").geturl(),
            [*login, "-BN", "--local-infile", "bench"],
            "LOAD DATA LOCAL INFILE '{file}' INTO TABLE {table} FIELDS TERMINATED BY ',' OPTIONALLY ENCLOSED BY '\"';",
            "ANALYZE TABLE t; FLUSH TABLES t FOR EXPORT; UNLOCK TABLES;",
            f"""DELETE t FROM s JOIN t ON {ON} WHERE op = 'd';
            UPDATE s JOIN t ON {ON} SET t.{SET.replace(", ", ", t.")} WHERE op = 'u'; {INSERT};""",
        ),
        Database(
            "SQLite",
            f"sqlite:{folder}/bench.db",
            ["sqlite3", "-bail", f"{folder}/bench.db"],
            ".import --csv '{file}' {table}",
            "",
            f"""DELETE FROM t WHERE ({", ".join(KEY)}) IN (SELECT {", ".join(KEY)} FROM s WHERE op = 'd');
            UPDATE t SET {SET} FROM s WHERE {ON} AND op = 'u'; {INSERT};""",
        ),
    ]


def write_data(folder: Path) -> None:
    """1.2 million rows and a tenth of them, a feed of 200,000 events, and one of 1,000 that fits both tables."""
    workload.build(folder)
    base = f"(FROM '{folder}/base/*.parquet' ORDER BY {', '.join(KEY)})"
    for name, rows in [("large", 1_200_000), ("small", 120_000)]:
        duckdb.execute(f"COPY (FROM {base} LIMIT {rows}) TO '{folder}/{name}.csv' (HEADER false)")
    for name, rows, events in [("feed", 1_200_000, 200_000), ("few", 120_000, 1_000)]:
        picked = f"(FROM (FROM {base} LIMIT {rows}) ORDER BY {workload.KEY_HASH} LIMIT {events})"
        lot = "hash(l_linenumber, l_orderkey, 7) % 10"
        feed = f"""SELECT * REPLACE ({workload.THREE_COLUMNS}, l_orderkey + if({lot} > 7, 9000000, 0) AS l_orderkey),
            CASE WHEN {lot} < 7 THEN 'u' WHEN {lot} = 7 THEN 'd' ELSE 'i' END AS op FROM {picked}"""
        duckdb.execute(f"COPY ({feed}) TO '{folder}/{name}.parquet'")
        duckdb.execute(f"COPY ({feed}) TO '{folder}/{name}.csv' (HEADER false)")


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def main(mergesink: str, data: str, runs: str = "3") -> None:
    folder = Path(data).resolve()
    write_data(folder)
    print("| Database | mergesink, s | By hand, s | Ratio | mergesink, MB | 1,000 events: small table, s | large, s |")
    for database in databases(folder):
        write = [mergesink, "write", "--to", database.url, "--table", "t", "--mode", "cdc", "--op-column", "op"]
        write += ["--key", ",".join(KEY)]
        ours, theirs, few = [], [], []
        for _ in range(int(runs)):
            database.reset(folder / "large.csv")
            ours.append(measure([*write, folder / "feed.parquet"]))
            our_rows = database.sql(CHECKSUM + ";")
            database.reset(folder / "large.csv")
            theirs.append(seconds(database.by_hand, folder / "feed.csv"))
            if our_rows != database.sql(CHECKSUM + ";"):
                sys.exit(f"{database.name}: the tables differ")
        for table in ["small.csv", "large.csv"]:
            database.reset(folder / table)
            few.append(measure([*write, folder / "few.parquet"]).seconds)
        our_time, their_time, peak = (
            median(run.seconds for run in ours),
            median(theirs),
            max(run.megabytes for run in ours),
        )
        figures = f"{our_time:.2f} | {their_time:.2f} | {our_time / their_time:.2f} | {peak:.0f}"
        figures += f" | {few[0]:.2f} | {few[1]:.2f}"
        print(f"| {database.name} | {figures} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
