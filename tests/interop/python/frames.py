"""Reads what the Python package has written, with other makers' readers."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import polars as pl

ROOT = Path(__file__).parents[3]


def stored(path, *columns):
    """A Delta table's rows as sorted tuples, read by Polars."""
    frame = pl.read_delta(str(path))
    return sorted(frame.select(columns or frame.columns).rows(), key=repr)


def start(script, folder, **environment):
    """Another interpreter that runs the script, with the package on its path."""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")} | environment
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, "-c", textwrap.dedent(script)]
    return subprocess.Popen(command, cwd=folder, env=environment, text=True, start_new_session=True, **pipes)


def finish(process):
    """What it has printed. A process that hangs is ended, with its children."""
    try:
        output, errors = process.communicate(timeout=90)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    assert process.returncode == 0, output + errors
    return output
