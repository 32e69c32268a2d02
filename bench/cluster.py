"""Times a merge that mergesink hands to Sail beside the same MERGE typed into that server, and compares the rows.

Usage: python bench/cluster.py MERGESINK DATA_FOLDER [RUNS]
"""

import sys
from pathlib import Path
from statistics import median

from cases import CASES
from delta import checksum, fresh_copy, read_with_delta_rs
from measure import measure
from peers import by_hand, in_session, sail_server


def main(mergesink: str, data: str, runs: str = "3") -> None:
    folder = Path(data).resolve()
    print("| Table: feed | Through mergesink, s | By hand, s | Ratio | mergesink, MB |\n|---|---|---|---|---|")
    with sail_server() as (address, spark):
        for case in (case for case in CASES if case.feed == "scattered"):
            (table, feed), ours, typed = case.prepare(folder), [], []
            merge = by_hand(case.kind, list(case.key), str(feed), "")
            for _ in range(int(runs)):
                own, other = (fresh_copy(table, folder / f"copy-{writer}") for writer in ["mergesink", "Sail"])
                ours.append(measure([mergesink, "write", feed, "--to", own, *case.flags(), "-o", f"engine={address}"]))
                typed.append(in_session(spark, merge, str(other), str(feed)))
            if checksum(read_with_delta_rs(own)) != checksum(read_with_delta_rs(other)):
                sys.exit(f"{case.name}: the tables differ")
            seconds, peak = median(run.seconds for run in ours), median(run.megabytes for run in ours)
            print(f"| {case.name} | {seconds:.2f} | {median(typed):.2f} | {seconds / median(typed):.2f} | {peak:.0f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
