"""Times a write and an idle stream after 200 files or batches and after 20,000, and measures the log and the record.

Usage: python bench/record.py MERGESINK DATA_FOLDER [RUNS]
"""

import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median

from measure import measure

SIZES = [200, 20_000]


def megabytes(folder: Path) -> str:
    return f"{sum(file.stat().st_size for file in folder.iterdir()) / (1 << 20):.1f}"


def main(mergesink: str, data: str, runs: str = "5") -> None:
    folder = Path(data) / "record"
    shutil.rmtree(folder, ignore_errors=True)
    inbox, table, batch = folder / "inbox", folder / "table", folder / "batch.csv"
    inbox.mkdir(parents=True)
    batch.write_text("id,v\n0,a\n")
    to = ["--to", str(table), "--mode", "append"]
    watch = [mergesink, "write", str(inbox), "--until-idle", *to]

    def milliseconds(commands: list[list[str]]) -> str:
        return f"{1000 * median(measure([*command]).seconds for command in commands):.0f}"

    print("| Files taken | A write, ms | Idle with the files there, ms | Idle without, ms | Log, MB | Record, MB |")
    print("|---" * 6 + "|")
    for taken, size in zip([0, *SIZES], SIZES, strict=False):
        for number in range(taken, size):
            (inbox / f"{number:05}.csv").write_text(f"id,v\n{number},a\n")
        subprocess.run(watch, check=True, stdout=subprocess.DEVNULL)
        writes = [[mergesink, "write", str(batch), *to, "--batch-id", f"{size}-{run}"] for run in range(int(runs))]
        figures = [milliseconds(writes), milliseconds([watch] * int(runs))]
        kept = inbox.rename(folder / "kept")
        inbox.mkdir()
        figures += [milliseconds([watch] * int(runs)), megabytes(table / "_delta_log"), megabytes(table / "_mergesink")]
        kept.replace(inbox)
        print(f"| {size:,} |", " | ".join(figures), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
