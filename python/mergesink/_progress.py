"""Shows how far long work has got, in a terminal or a notebook."""

from __future__ import annotations

import sys
import time

_QUIET_SECONDS = 1.0
_SECONDS_BETWEEN_LINES = 0.25


class Progress:
    """One line on standard error, which rewrites itself and is cleared at the end."""

    def __init__(self, is_wanted: bool | None) -> None:
        self._is_shown = _is_watched() if is_wanted is None else is_wanted
        self._started = time.monotonic()
        self._due = self._started + _QUIET_SECONDS
        self._width = 0

    def update(self, found_bytes: int, read_bytes: int, rows: int) -> None:
        """Takes the counts so far."""
        now = time.monotonic()
        if not self._is_shown or now < self._due:
            return
        self._due = now + _SECONDS_BETWEEN_LINES
        facts = [f"{rows:,} rows read"] if rows else []
        facts += [f"{min(read_bytes / found_bytes, 1):.0%} of {found_bytes / 1e6:,.1f} MB read"] if found_bytes else []
        self._show("mergesink: " + ", ".join([*facts, f"{now - self._started:.0f} s"]))

    def clear(self) -> None:
        """Takes the line away, if there is one."""
        if self._width:
            self._show("")

    def _show(self, line: str) -> None:
        sys.stderr.write(f"\r{line:<{self._width}}" + ("" if line else "\r"))
        sys.stderr.flush()
        self._width = len(line)


def _is_watched() -> bool:
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return is_notebook or bool(getattr(sys.stderr, "isatty", bool)())
