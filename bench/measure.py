"""Runs a command, and reports its time and peak memory."""

import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Run:
    seconds: float
    megabytes: float
    output: str


def measure(command: Sequence[str | Path]) -> Run:
    """Uses GNU time, because a child of this process would start out with this process's peak."""
    with tempfile.NamedTemporaryFile("r") as peak:
        start = time.perf_counter()
        done = subprocess.run(["time", "-f", "%M", "-o", peak.name, *command], check=True, stdout=subprocess.PIPE)
        return Run(time.perf_counter() - start, int(peak.read()) / 1024, done.stdout.decode(errors="replace"))
