"""Times the Python package beside the command, deltalake and pandas, and checks that they leave the same rows.

Usage: cargo xtask bench python
"""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy
import workload
from databases import CHECKSUM, COLUMNS, KEY, databases
from delta import checksum, fresh_copy, read_with_delta_rs
from deltalake import DeltaTable

import mergesink

FLAGS = ["--mode", "cdc", "--key", ",".join(KEY), "--op-column", "op"]
ON = " AND ".join(f"t.{name} = s.{name}" for name in KEY)


def compare(
    title: str,
    writers: dict[str, Callable[[], object]],
    reset: Callable[[], object],
    rows: Callable[[], object],
    runs: int,
) -> None:
    """Prints each writer's median time, and its ratio to the first one's."""
    seconds: dict[str, list[float]] = {name: [] for name in writers}
    results = set()
    for run in range(runs):
        for name, write in writers.items():
            reset()
            start = time.perf_counter()
            write()
            seconds[name].append(time.perf_counter() - start)
            results |= {str(rows())} if run == 0 else set()
    if len(results) > 1:
        sys.exit(f"{title}: the writers leave different rows: {results}")
    ours = median(next(iter(seconds.values())))
    cells = [f"{name} {median(own):.3f} s ({median(own) / ours:.2f})" for name, own in seconds.items()]
    print(f"{title}: {', '.join(cells)}", flush=True)


def with_deltalake(table: Path, feed: pa.Table) -> None:
    values = {name: f"s.{name}" for name in COLUMNS}
    merge = DeltaTable(table).merge(feed, ON, source_alias="s", target_alias="t").when_matched_delete("s.op = 'd'")
    merge.when_matched_update(values).when_not_matched_insert(values, "s.op <> 'd'").execute()


def on_delta(command: str, folder: Path, table: str, feed_name: str, runs: int) -> None:
    path, copy = folder / f"{feed_name}.parquet", folder / "copy-frames"
    feed = pq.read_table(path)
    writers: dict[str, Callable[[], object]] = {
        "package": lambda: mergesink.write(feed, copy, mode="cdc", key=KEY, op_column="op"),
        "command": lambda: subprocess.run(
            [command, "write", path, "--to", copy, *FLAGS], check=True, capture_output=True
        ),
        "deltalake": lambda: with_deltalake(copy, feed),
    }
    title = f"{table}, {feed_name}"
    compare(title, writers, lambda: fresh_copy(folder / table, copy), lambda: checksum(read_with_delta_rs(copy)), runs)


def on_postgres(folder: Path, runs: int) -> None:
    database, rows = databases(folder)[0], folder / "frames-base.csv"
    duckdb.sql(f"COPY (FROM '{folder}/base/lineitem.6.parquet') TO '{rows}' (HEADER false)")
    frame = pq.read_table(folder / "recent.parquet").to_pandas()
    engine = sqlalchemy.create_engine(database.url.removeprefix("jdbc:").replace("postgres://", "postgresql://"))
    types = {name: sqlalchemy.Numeric(15, 2) for name, kind in COLUMNS.items() if kind.startswith("decimal")}
    merge = f"""MERGE INTO t USING s ON {ON} WHEN MATCHED AND s.op = 'd' THEN DELETE
        WHEN MATCHED THEN UPDATE SET {", ".join(f"{name} = s.{name}" for name in COLUMNS if name not in KEY)}
        WHEN NOT MATCHED AND s.op <> 'd' THEN INSERT VALUES ({", ".join(f"s.{name}" for name in COLUMNS)})"""

    def with_pandas() -> None:
        with engine.begin() as connection:
            frame.to_sql("s", connection, index=False, dtype=types)
            connection.exec_driver_sql(f"{merge}; DROP TABLE s")

    writers: dict[str, Callable[[], object]] = {
        "package": lambda: mergesink.write(frame, database.url, "t", mode="cdc", key=KEY, op_column="op"),
        "to_sql and MERGE": with_pandas,
    }
    compare("PostgreSQL, recent", writers, lambda: database.reset(rows), lambda: database.sql(CHECKSUM), runs)


def main(command: str, data: str, runs: str = "3") -> None:
    folder = Path(data)
    workload.build(folder)

    def importing(name: str) -> Callable[[], object]:
        return lambda: subprocess.run([sys.executable, "-c", f"import {name}"], check=True)

    compare("import", {name: importing(name) for name in ("mergesink", "deltalake", "sys")}, bool, bool, 7 * int(runs))
    for table, feed in [
        ("delta_dv", "trickle"),
        ("delta_dv", "scattered"),
        ("delta_dv", "bulk"),
        ("delta", "scattered"),
    ]:
        on_delta(command, folder, table, feed, int(runs))
    on_postgres(folder, int(runs))


if __name__ == "__main__":
    main(*sys.argv[1:])
