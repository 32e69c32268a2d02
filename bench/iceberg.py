"""Times merges into Iceberg tables that pyiceberg made, beside our own on Delta, pyiceberg's upsert and DuckDB's MERGE.

Usage: python bench/iceberg.py MERGESINK DATA_FOLDER [RUNS]
"""

import json
import os
import shutil
import sys
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from statistics import median

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import requests
import workload
from cases import FLAGS, KEY
from delta import checksum, fresh_copy, read_with_delta_rs
from measure import Run, measure
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import Table

ON_KEY = ["--key", ",".join(KEY)]
CDC = [*FLAGS["cdc"], *ON_KEY]
UPSERT = ["--mode", "upsert", *ON_KEY]
ON_READ = ["-o", "write.merge.mode=merge-on-read"]
# Each style's flags, and the Delta table that is written in the same way.
STYLES = {
    "rewriting": ([], "delta"),
    "position deletes": (ON_READ, "delta_dv"),
    "vectors": ([*ON_READ, "-o", "format-version=3"], "delta_dv"),
}
# delta-rs writes the first, and pyiceberg the second unless it is told otherwise.
CODECS = ["snappy", "zstd"]
# pyiceberg builds a filter of one term for each key, so it gets only the start of a feed.
UPSERTED_ROWS = [1000, 3000]


def load(catalog: Catalog, name: str, base: Path, codec: str, location: str | None = None) -> Table:
    files = sorted(base.glob("*.parquet"))
    catalog.create_namespace_if_not_exists("db")
    schema = duckdb.read_parquet(str(files[0])).to_arrow_reader().schema
    table = catalog.create_table(name, schema, location, properties={"write.parquet.compression-codec": codec})
    for file in files:
        table.append(duckdb.read_parquet(str(file)).to_arrow_table())
    return table


class LocalTable:
    """Lineitem in a folder. A copy of the catalog is a copy of the table, since no writer changes a file."""

    def __init__(self, folder: Path, codec: str) -> None:
        self.root = folder / f"iceberg-{codec}"
        self.loaded, self.copy = self.root / "loaded.db", self.root / "copy.db"
        if not self.loaded.exists():
            shutil.rmtree(self.root, ignore_errors=True)
            self.root.mkdir()
            load(self.catalog(), "db.t", folder / "base", codec)
            shutil.copy(self.copy, self.loaded)
        self.first_write = self.loaded.stat().st_mtime

    def catalog(self) -> Catalog:
        return SqlCatalog("default", uri=f"sqlite:///{self.copy}", warehouse=f"file://{self.root}/lake")

    def reset(self) -> list[str]:
        """The flags that name it."""
        for path in (self.root / "lake").rglob("*"):
            if path.is_file() and path.stat().st_mtime > self.first_write:
                path.unlink()
        shutil.copy(self.loaded, self.copy)
        os.sync()
        return ["--to", f"iceberg+sqlite:{self.copy}", "--table", "db.t"]

    def rows(self) -> pa.RecordBatchReader:
        return self.catalog().load_table("db.t").scan().to_arrow_batch_reader()


def in_turn(writers: dict[str, Callable[[], Run]], runs: int) -> dict[str, Run]:
    """Each one's median time and peak."""
    rounds = [{name: write() for name, write in writers.items()} for _ in range(runs)]
    return {
        name: Run(median(own[name].seconds for own in rounds), median(own[name].megabytes for own in rounds), "")
        for name in writers
    }


def show(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def show_head(*cells: str) -> None:
    print()
    show(*cells)
    print("|---" * len(cells) + "|")


def beside_delta(mergesink: str, folder: Path, style: str, feed: str, runs: int) -> None:
    (flags, delta), tables = STYLES[style], {codec: LocalTable(folder, codec) for codec in CODECS}
    write, copy = [mergesink, "write", str(folder / f"{feed}.parquet"), *CDC], folder / "copy-mergesink"

    def into(table: LocalTable) -> Callable[[], Run]:
        return lambda: measure([*write, *table.reset(), *flags])

    writers = {"Delta": lambda: measure([*write, "--to", fresh_copy(folder / delta, copy)])}
    done = in_turn(writers | {codec: into(table) for codec, table in tables.items()}, runs)
    if checksum(tables["zstd"].rows()) != checksum(read_with_delta_rs(copy)):
        sys.exit(f"{style}: {feed}: the tables differ")
    times = (f"{done[codec].seconds:.3f} ({done[codec].seconds / done['Delta'].seconds:.2f})" for codec in CODECS)
    show(f"{style}: {feed}", f"{done['Delta'].seconds:.3f}", *times, f"{done['zstd'].megabytes:.0f}")


def without_deletes(folder: Path, feed: str) -> pa.Table:
    """pyiceberg's upsert takes none, and nor does a MERGE of DuckDB's that also updates."""
    return pa.table(duckdb.sql(f"SELECT * EXCLUDE op FROM '{folder}/{feed}.parquet' WHERE op <> 'd'"))


def beside_pyiceberg(mergesink: str, folder: Path, rows: pa.Table, runs: int) -> None:
    """It runs once."""
    table, feed = LocalTable(folder, "zstd"), folder / "upserts.parquet"
    pq.write_table(rows, feed)
    write = [mergesink, "write", str(feed), *UPSERT]
    ours = median(measure([*write, *table.reset()]).seconds for _ in range(runs))
    expected = checksum(table.rows())
    table.reset()
    theirs, start = table.catalog().load_table("db.t"), time.perf_counter()
    theirs.upsert(rows, join_cols=list(KEY))
    seconds = time.perf_counter() - start
    if checksum(table.rows()) != expected:
        sys.exit("pyiceberg's table differs")
    show(f"{rows.num_rows:,} rows", f"{ours:.2f}", f"{seconds:.1f}", f"{seconds / ours:.0f}")


def beside_duckdb(mergesink: str, folder: Path, server: str, runs: int) -> None:
    """DuckDB writes only through a REST catalog, and only position deletes. Each run gets a table of the same files."""
    options = json.loads(server)
    catalog = RestCatalog("rest", **options)
    modes = {f"write.{kind}.mode": "merge-on-read" for kind in ["merge", "update", "delete"]}
    # The catalog's own bucket refuses the names of DuckDB's files.
    bucket = f"plain-{uuid.uuid4().hex}"
    requests.put(f"{options['s3.endpoint']}/{bucket}", timeout=60).raise_for_status()
    loaded = load(catalog, f"db.t{uuid.uuid4().hex}", folder / "base", "zstd", f"s3://{bucket}/loaded")
    files = [task.file for task in loaded.scan().plan_files()]
    flags = [word for name, value in options.items() if name != "uri" for word in ("-o", f"{name}={value}")]
    python = Path(sys.prefix).with_name("python-duckdb") / "bin/python"
    tables: dict[str, str] = {}

    def fresh_table(writer: str) -> str:
        tables[writer] = f"db.t{uuid.uuid4().hex}"
        table = catalog.create_table(
            tables[writer], loaded.schema(), f"s3://{bucket}/{tables[writer]}", properties=modes
        )
        with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
            for file in files:
                append.append_data_file(file)
        return tables[writer]

    def compare(name: str) -> None:
        feed = folder / "upserts.parquet"
        pq.write_table(without_deletes(folder, name), feed)

        def ours() -> Run:
            place = ["--to", f"iceberg+{options['uri']}", "--table", fresh_table("ours"), *flags]
            return measure([mergesink, "write", feed, *place, *UPSERT])

        def theirs() -> Run:
            script = Path(__file__).with_name("iceberg_duckdb.py")
            done = measure([python, script, server, fresh_table("DuckDB"), feed, ",".join(KEY)])
            return Run(float(done.output), done.megabytes, "")

        done = in_turn({"ours": ours, "DuckDB": theirs}, runs)
        sums = [checksum(catalog.load_table(own).scan().to_arrow_batch_reader()) for own in tables.values()]
        if sums[0] != sums[1]:
            sys.exit(f"{name}: DuckDB's table differs")
        times, peaks = [own.seconds for own in done.values()], [f"{own.megabytes:,.0f}" for own in done.values()]
        show(name, f"{times[0]:.2f}", f"{times[1]:.2f}", f"{times[1] / times[0]:.1f}", " / ".join(peaks))

    show_head("Feed, through a REST catalog", "mergesink, s", "DuckDB, s", "Times faster", "Peak MB")
    for feed in workload.FEEDS:
        compare(feed)


def main(mergesink: str, data: str, runs: str = "3") -> None:
    folder = Path(data).resolve()
    workload.build(folder)
    show_head("Style: feed", "Delta, s", *(f"Iceberg, {codec}, s (times Delta's)" for codec in CODECS), "Peak MB")
    for style in STYLES:
        for feed in workload.FEEDS:
            beside_delta(mergesink, folder, style, feed, int(runs))
    show_head("Upsert, rewriting", "mergesink, s", "pyiceberg, s", "Times faster")
    for count in UPSERTED_ROWS:
        beside_pyiceberg(mergesink, folder, without_deletes(folder, "scattered").slice(0, count), int(runs))
    if server := os.environ.get("MERGESINK_TEST_ICEBERG_REST"):
        beside_duckdb(mergesink, folder, server, int(runs))
    else:
        print("\nDuckDB: not run, since MERGESINK_TEST_ICEBERG_REST is not set")


if __name__ == "__main__":
    main(*sys.argv[1:])
