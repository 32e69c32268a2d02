"""Times expressions and a look-up, and measures the memory of `verify`.

Usage: python bench/shaping.py MERGESINK DATA_FOLDER [RUNS]
"""

import os
import shutil
import sys
from pathlib import Path
from statistics import median

import duckdb
import workload
from measure import Run, measure

KEY = ["--key", "l_orderkey,l_linenumber"]
# Every row passes, so that both writes store as many.
FILTER = ["--filter", "l_quantity > 0"]
DERIVED = {"net": "l_extendedprice * (1 - l_discount)", "is_late": "l_receiptdate > l_commitdate"}
CUSTOMERS, VERSIONS, FACTS = 250_000, 4, 1_000_000
LOOKUP = 'customer_sk={table="customers",column="sk",on={customer="id"},at="sold"}'
# It prints its own time, without the interpreter's start.
ASOF_JOIN = """
import sys, time, duckdb
facts, history, result = sys.argv[1:]
start = time.perf_counter()
duckdb.sql(f'''COPY (
    SELECT facts.*, history.sk AS customer_sk FROM '{facts}' facts
    ASOF JOIN '{history}/*.parquet' history ON facts.customer = history.id AND facts.sold >= history.valid_from
) TO '{result}' ''')
print(time.perf_counter() - start)
"""


def into_new_table(command: list[str | Path], table: Path) -> Run:
    shutil.rmtree(table, ignore_errors=True)
    os.sync()
    return measure(command)


def same_rows(first: str, second: str) -> None:
    differing = f"(({first}) EXCEPT ALL ({second})) UNION ALL (({second}) EXCEPT ALL ({first})) LIMIT 1"
    if duckdb.execute(differing).fetchall():
        sys.exit(f"the rows of {first} and {second} differ")


def print_row(name: str, ours: list[float], other: list[float]) -> None:
    print(f"| {name} | {median(ours):.2f} | {median(other):.2f} | {median(ours) / median(other):.2f} |", flush=True)


def expressions(mergesink: str, folder: Path, runs: int, extension: str) -> None:
    """The plain load is timed twice: without the derived columns, and from a file that has them already."""
    work, rows = folder / "shaping", f"'{folder}/base/lineitem.[12].parquet'"
    plain, whole = work / f"plain.{extension}", work / f"whole.{extension}"
    computed = ", ".join(f"{expression} AS {name}" for name, expression in DERIVED.items())
    duckdb.sql(f"COPY (FROM {rows}) TO '{plain}'; COPY (SELECT *, {computed} FROM {rows}) TO '{whole}'")
    derive = [f"--derive={name}={expression}" for name, expression in DERIVED.items()]
    inputs: dict[str, list[str | Path]] = {"shaped": [plain, *FILTER, *derive], "plain": [plain], "whole": [whole]}
    seconds: dict[str, list[float]] = {name: [] for name in inputs}
    for name in [*inputs] * runs:
        command = [mergesink, "write", *inputs[name], "--to", work / name, "--mode", "append"]
        seconds[name].append(into_new_table(command, work / name).seconds)
    same_rows(*(f"SELECT l_orderkey, net, is_late FROM '{work / name}/*.parquet'" for name in ["shaped", "whole"]))
    print_row(f"Expressions on {extension}, beside the load without", seconds["shaped"], seconds["plain"])
    print_row("The same, beside a file that has the columns", seconds["shaped"], seconds["whole"])


def lookup(mergesink: str, folder: Path, runs: int) -> None:
    work = folder / "shaping"
    changes, facts, joined = (work / f"{name}.parquet" for name in ["changes", "facts", "joined"])
    start = "TIMESTAMP '2026-01-01'"
    duckdb.sql(f"""
        COPY (SELECT id, 'town ' || hash(id, version) AS town, {start} + to_days(version * 90) AS changed
              FROM range({CUSTOMERS}) ids(id), range({VERSIONS}) versions(version) ORDER BY hash(id, version))
        TO '{changes}';
        COPY (SELECT id, (hash(id) % {CUSTOMERS})::BIGINT AS customer,
                     (hash(id, 1) % 10000 / 100)::DECIMAL(9,2) AS total,
                     {start} + to_seconds((hash(id, 2) % 31536000)::BIGINT) AS sold FROM range({FACTS}) ids(id))
        TO '{facts}'""")
    history, sales = work / "customers", work / "sales"
    type_2 = ["--mode", "type-2", "--key", "id", "--sequence", "changed", "--identity", "sk"]
    into_new_table([mergesink, "write", changes, "--to", history, *type_2], history)
    command: list[str | Path] = [mergesink, "write", facts, "--to", work, "--table", "sales", "--mode", "append"]
    ours, duckdbs = [], []
    for _ in range(runs):
        ours.append(into_new_table([*command, "--lookup", LOOKUP], sales).seconds)
        duckdbs.append(float(measure([sys.executable, "-c", ASOF_JOIN, facts, history, joined]).output))
    same_rows(*(f"SELECT id, customer_sk FROM '{files}'" for files in [sales / "*.parquet", joined]))
    print_row("A look-up, beside DuckDB's ASOF join", ours, duckdbs)


def verify(mergesink: str, folder: Path) -> None:
    print("\n| `--memory-limit` | Seconds | Peak MB |\n|---|---|---|")
    for limit in ["8GB", "512MB"]:
        rows, table = folder / "base/*.parquet", folder / "delta"
        run = measure([mergesink, "verify", rows, "--to", table, *KEY, "--memory-limit", limit])
        print(f"| {limit} | {run.seconds:.1f} | {run.megabytes:.0f} |", flush=True)


def main(mergesink: str, data: str, runs: str = "3") -> None:
    folder = Path(data).resolve()
    workload.build(folder)
    (folder / "shaping").mkdir(exist_ok=True)
    print("| Work | mergesink, s | Beside, s | Ratio |\n|---|---|---|---|")
    for extension in ["csv", "parquet"]:
        expressions(mergesink, folder, int(runs), extension)
    lookup(mergesink, folder, int(runs))
    verify(mergesink, folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
