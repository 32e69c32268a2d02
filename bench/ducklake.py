"""Applies a feed to DuckLake, and prints the seconds that took, the number of rows and their total tax.

Usage: python bench/ducklake.py BASE_FOLDER FEED KEY,... LAKE_FOLDER

It runs in an environment of its own, with the DuckDB that the extension is built for. The table is loaded once, and
each run works on a copy of its catalog. DuckLake's MERGE takes one kind of change, so this deletes and inserts.
"""

import os
import shutil
import sys
import time
from pathlib import Path

import duckdb


def attach(catalog: Path) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.load_extension(str(next(Path(sys.prefix).rglob("ducklake.duckdb_extension"))))
    return connection.execute(f"ATTACH 'ducklake:{catalog}' AS lake (DATA_PATH '{catalog.parent}/files/')")


def load(base: Path, catalog: Path) -> None:
    catalog.parent.mkdir(exist_ok=True)
    with attach(catalog) as connection:
        connection.execute(f"CREATE TABLE lake.t AS FROM '{base}/*.parquet' LIMIT 0")
        for file in sorted(base.glob("*.parquet")):
            connection.execute(f"INSERT INTO lake.t FROM '{file}'")


def main(base: str, feed: str, key: str, lake: str) -> None:
    loaded, copy = Path(lake, "loaded.db"), Path(lake, "copy.db")
    if not loaded.exists():
        load(Path(base), loaded)
    files = set(Path(lake).rglob("*.parquet"))
    shutil.copy(loaded, copy)
    os.sync()
    with attach(copy) as connection:
        matches = " AND ".join(f"t.{name} = s.{name}" for name in key.split(","))
        delete = f"DELETE FROM lake.t t USING '{feed}' s WHERE {matches}"
        start = time.perf_counter()
        connection.execute(
            f"BEGIN; {delete}; INSERT INTO lake.t SELECT * EXCLUDE op FROM '{feed}' WHERE op <> 'd'; END"
        )
        print(time.perf_counter() - start, *connection.sql("SELECT count(*), sum(l_tax) FROM lake.t").fetchall()[0])
    for added in set(Path(lake).rglob("*.parquet")) - files:
        added.unlink()


if __name__ == "__main__":
    main(*sys.argv[1:])
