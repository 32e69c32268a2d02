"""The `mergesink` command, which the native module holds."""

import signal
import sys

from mergesink._forks import native


def main() -> int:
    """Runs the command on the process's arguments, and returns its exit code."""
    # The command handles Ctrl-C itself, and Python would raise it a second time.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return int(native().command(["mergesink", *sys.argv[1:]]))


if __name__ == "__main__":
    sys.exit(main())
