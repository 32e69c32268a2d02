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
CONSTRAINTS = f", UNIQUE (l_partkey, {', '.join(KEY)}), FOREIGN KEY (l_suppkey) REFERENCES suppliers (id)"
SUPPLIERS = "DROP TABLE IF EXISTS t; DROP TABLE IF EXISTS suppliers; CREATE TABLE suppliers (id bigint PRIMARY KEY);"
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

    def reset(self, rows: Path, constraints: str = "") -> None:
        create = f"DROP TABLE IF EXISTS t; CREATE TABLE t ({DEFINITIONS}, PRIMARY KEY ({', '.join(KEY)}){constraints});"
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
            ["sqlite3", "-bail", "-cmd", "PRAGMA foreign_keys = ON", f"{folder}/bench.db"],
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
    duckdb.execute(f"COPY (SELECT DISTINCT l_suppkey FROM {base}) TO '{folder}/suppliers.csv' (HEADER false)")
    for name, rows, events in [("feed", 1_200_000, 200_000), ("few", 120_000, 1_000)]:
        picked = f"(FROM (FROM {base} LIMIT {rows}) ORDER BY {workload.KEY_HASH} LIMIT {events})"
        lot = "hash(l_linenumber, l_orderkey, 7) % 10"
        feed = f"""SELECT * REPLACE ({workload.THREE_COLUMNS}, l_orderkey + if({lot} > 7, 9000000, 0) AS l_orderkey),
            CASE WHEN {lot} < 7 THEN 'u' WHEN {lot} = 7 THEN 'd' ELSE 'i' END AS op FROM {picked}"""
        duckdb.execute(f"COPY ({feed}) TO '{folder}/{name}.parquet'")
        duckdb.execute(f"COPY ({feed}) TO '{folder}/{name}.csv' (HEADER false)")


def compare_unchanged(postgres: Database, write: list[str], folder: Path, runs: int) -> str:
    """The same for 200,000 updates of which nine in ten change nothing, with --skip-unchanged."""
    rows = f"(FROM '{folder}/base/*.parquet' ORDER BY {', '.join(KEY)} LIMIT 1200000)"
    tax = "if(hash(l_linenumber, l_orderkey, 7) % 10 = 0, l_tax + 1, l_tax)::decimal(15,2) AS l_tax"
    feed = f"SELECT * REPLACE ({tax}), 'u' AS op FROM (FROM {rows} ORDER BY {workload.KEY_HASH} LIMIT 200000)"
    duckdb.execute(f"COPY ({feed}) TO '{folder}/same.parquet'; COPY ({feed}) TO '{folder}/same.csv' (HEADER false)")
    return compare(postgres, [*write, "--skip-unchanged"], folder, runs, feed="same")


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def compare(
    database: Database, write: list[str], folder: Path, runs: int, constraints: str = "", feed: str = "feed"
) -> str:
    """The seconds of mergesink and by hand, their ratio, and mergesink's megabytes."""
    ours, theirs = [], []
    for _ in range(runs):
        database.reset(folder / "large.csv", constraints)
        ours.append(measure([*write, folder / f"{feed}.parquet"]))
        our_rows = database.sql(CHECKSUM + ";")
        database.reset(folder / "large.csv", constraints)
        theirs.append(seconds(database.by_hand, folder / f"{feed}.csv"))
        if our_rows != database.sql(CHECKSUM + ";"):
            sys.exit(f"{database.name}: the tables differ")
    our_time, their_time = median(run.seconds for run in ours), median(theirs)
    return f"{our_time:.2f} | {their_time:.2f} | {our_time / their_time:.2f} | {max(run.megabytes for run in ours):.0f}"


def main(mergesink: str, data: str, runs: str = "3") -> None:
    folder = Path(data).resolve()
    write_data(folder)
    print("| Database | mergesink, s | By hand, s | Ratio | mergesink, MB |")
    for database in databases(folder):
        table = [database.url, "--table", "t"]
        write = [mergesink, "write", "--to", *table, "--mode", "cdc", "--op-column", "op", "--key", ",".join(KEY)]
        database.sql(SUPPLIERS + "\n" + database.load.format(table="suppliers", file=folder / "suppliers.csv"))
        for name, constraints in [("", ""), (", with a unique index and a foreign key", CONSTRAINTS)]:
            print(f"| {database.name}{name} | {compare(database, write, folder, int(runs), constraints)} |", flush=True)
        if database.name == "PostgreSQL":
            print(
                f"| PostgreSQL, mostly unchanged | {compare_unchanged(database, write, folder, int(runs))} |",
                flush=True,
            )
        for size in ["small", "large"]:
            database.reset(folder / f"{size}.csv")
            few = measure([*write, folder / "few.parquet"]).seconds
            read = measure([mergesink, "read", "--from", *table, "--format", "arrow"])
            print(
                f"{database.name}, {size} table: 1,000 events take {few:.2f} s;",
                f"a read takes {read.seconds:.1f} s and {read.megabytes:.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
