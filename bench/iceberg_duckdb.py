"""Upserts a feed into an Iceberg table with DuckDB's MERGE, and prints the seconds that took.

Usage: python bench/iceberg_duckdb.py CATALOG_OPTIONS TABLE FEED KEY,...

It runs in an environment of its own, with the DuckDB that the extension is built for.
"""

import json
import sys
import time
from pathlib import Path

import duckdb


def attach(options: dict[str, str]) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    for name in ["avro", "httpfs", "iceberg"]:
        connection.load_extension(str(next(Path(sys.prefix).rglob(f"{name}.duckdb_extension"))))
    keys = f"KEY_ID '{options['s3.access-key-id']}', SECRET '{options['s3.secret-access-key']}'"
    server = f"ENDPOINT '{options['s3.endpoint'].removeprefix('http://')}', REGION '{options['s3.region']}'"
    connection.execute(f"CREATE SECRET (TYPE s3, {keys}, {server}, URL_STYLE 'path', USE_SSL false)")
    access = "AUTHORIZATION_TYPE 'none', ACCESS_DELEGATION_MODE 'none', DISABLE_MULTI_TABLE_COMMIT true"
    return connection.execute(
        f"ATTACH '{options['prefix']}' AS lake (TYPE iceberg, ENDPOINT '{options['uri']}', {access})"
    )


def main(options: str, table: str, feed: str, key: str) -> None:
    connection = attach(json.loads(options))
    columns = connection.read_parquet(feed).columns
    matches = " AND ".join(f"t.{name} = s.{name}" for name in key.split(","))
    start = time.perf_counter()
    connection.execute(f"""
        MERGE INTO lake.{table} t USING '{feed}' s ON {matches}
        WHEN MATCHED THEN UPDATE SET {", ".join(f"{name} = s.{name}" for name in columns)}
        WHEN NOT MATCHED THEN INSERT VALUES ({", ".join(f"s.{name}" for name in columns)})""")
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
