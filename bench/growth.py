"""Times the same upsert at one size and at ten times that, in each direction in which work can grow.

Usage: python bench/growth.py MERGESINK DATA_FOLDER [RUNS]
"""

import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median

import pyarrow.parquet as pq
from cases import query
from deltalake import convert_to_deltalake, write_deltalake
from measure import measure

UPSERT = ["--mode", "upsert", "--key", "id"]
# Makes a table and a feed of some size in a folder, and returns the arguments to time.
Setup = Callable[[str, Path, int], list[str]]


def numbers(rows: int, columns: int, seed: int) -> str:
    cells = ", ".join(f"(hash(id, {seed}, {nth}) % 1000000000)::BIGINT AS c{nth}" for nth in range(columns))
    return f"SELECT id, {cells} FROM range({rows}) t(id) ORDER BY hash(id, {seed})"


def write(folder: Path, feed: str, *flags: str) -> list[str]:
    pq.write_table(query(feed), folder / "feed.parquet")
    return ["write", str(folder / "feed.parquet"), "--to", str(folder / "table"), *flags]


def of_rows(_: str, folder: Path, rows: int) -> list[str]:
    write_deltalake(folder / "table", query(numbers(rows, 8, 0)))
    return write(folder, numbers(rows, 8, 1), *UPSERT)


def of_spilled_versions(mergesink: str, folder: Path, rows: int) -> list[str]:
    history = ["--mode", "type-2", "--key", "id"]
    subprocess.run([mergesink, *write(folder, numbers(rows, 8, 0), *history)], check=True, stdout=subprocess.DEVNULL)
    return write(folder, numbers(rows, 8, 1), *history, "--memory-limit", "128MB")


def of_columns(_: str, folder: Path, columns: int) -> list[str]:
    write_deltalake(folder / "table", query(numbers(20_000, columns, 0)))
    return write(folder, numbers(10_000, columns, 1), *UPSERT)


def of_files(_: str, folder: Path, files: int) -> list[str]:
    rows = query(numbers(100 * files, 4, 0)).sort_by("id")
    (folder / "table").mkdir()
    for nth in range(files):
        pq.write_table(rows.slice(100 * nth, 100), folder / f"table/{nth}.parquet")
    convert_to_deltalake(folder / "table")
    return write(folder, f"FROM ({numbers(100 * files, 4, 1)}) WHERE id % 50 = 0", *UPSERT)


def of_commits(_: str, folder: Path, commits: int) -> list[str]:
    rows = query(numbers(commits, 4, 0))
    for nth in range(commits):
        write_deltalake(folder / "table", rows.slice(nth, 1), mode="append")
    return write(folder, numbers(commits, 4, 1), *UPSERT)


def of_tables(scheme: str) -> Setup:
    def setup(mergesink: str, folder: Path, tables: int) -> list[str]:
        (folder / "feed.csv").write_text("id,v\n1,a\n2,b\n")
        entry = "[[tables]]\ntable = 't{}'\ninput = 'feed.csv'\nmode = 'upsert'\nkey = ['id']\n"
        (folder / "job.toml").write_text(f"to = '{scheme}{folder}/table'\n" + "".join(map(entry.format, range(tables))))
        subprocess.run([mergesink, "run", folder / "job.toml"], check=True, stdout=subprocess.DEVNULL)
        return ["run", str(folder / "job.toml")]

    return setup


DIRECTIONS: list[tuple[str, Setup, int]] = [
    ("Rows", of_rows, 500_000),
    ("Rows of a type 2 under 128 MB", of_spilled_versions, 500_000),
    ("Columns", of_columns, 100),
    ("Files", of_files, 500),
    ("Commits", of_commits, 100),
    ("Delta tables of a job", of_tables(""), 50),
    ("SQLite tables of a job", of_tables("sqlite:"), 50),
]


def seconds(mergesink: str, folder: Path, setup: Setup, size: int, runs: int) -> float:
    own, saved = folder / "growth", folder / "growth-saved"
    for old in [own, saved]:
        shutil.rmtree(old, ignore_errors=True)
    own.mkdir(parents=True)
    arguments, times = setup(mergesink, own, size), []
    own.rename(saved)
    for _ in range(runs):
        shutil.rmtree(own, ignore_errors=True)
        shutil.copytree(saved, own)
        subprocess.run(["sync"], check=True)
        times.append(measure([mergesink, *arguments]).seconds)
    return median(times)


def main(mergesink: str, data: str, runs: str = "3") -> None:
    print("| What grows | From | Seconds | At ten times that | Ratio |\n|---|---|---|---|---|")
    for name, setup, size in DIRECTIONS:
        small, large = (seconds(mergesink, Path(data).resolve(), setup, size * times, int(runs)) for times in [1, 10])
        print(f"| {name} | {size:,} | {small:.2f} | {large:.2f} | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
