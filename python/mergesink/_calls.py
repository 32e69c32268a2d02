"""Sends a request to the native module, and turns its answer into a result or an exception."""

from __future__ import annotations

import contextvars
import datetime
import decimal
import json
import logging
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mergesink._forks import native
from mergesink._inputs import Input
from mergesink._progress import Progress
from mergesink.errors import UsageError, from_details

Location = str | os.PathLike[str]
"""A folder, or a URL."""

_MOST_WARNINGS = 100

cancelled: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar("cancelled", default=None)
"""Set once the asyncio task that waits for this thread's call is cancelled."""


def call(
    task: str,
    arguments: Mapping[str, object],
    inputs: Sequence[Input] = (),
    progress: bool | None = None,
    stop: threading.Event | None = None,
) -> tuple[Any, list[str]]:
    """The task's result, and its distinct warnings."""
    line, stops = Progress(progress), [event for event in (stop, cancelled.get()) if event]
    warnings: list[str] = []

    def tick(new_warnings: list[str], found_bytes: int, read_bytes: int, rows: int) -> bool:
        for warning in new_warnings:
            line.clear()
            logging.getLogger("mergesink").warning("%s", warning)
            if len(warnings) < _MOST_WARNINGS and warning not in warnings:
                warnings.append(warning)
        line.update(found_bytes, read_bytes, rows)
        return any(event.is_set() for event in stops)

    pieces = [None if own.pieces is None else (own.pieces, own.are_records, own.is_one_frame) for own in inputs]
    try:
        answer = json.loads(native().call(encode({task: arguments}), pieces, tick))
    finally:
        line.clear()
    if "error" in answer:
        raise from_details(answer["error"])
    return answer["result"], warnings


def place(to: Location, table: str | None, options: Mapping[str, object] | None) -> dict[str, object]:
    """A table of a destination, with the destination's own options."""
    return {"to": to, "table": table or "", "options": as_texts(options)}


def given(options: Mapping[str, object]) -> dict[str, object]:
    """The options that are not None."""
    return {name: value for name, value in options.items() if value is not None}


def as_texts(options: Mapping[str, object] | None) -> dict[str, str]:
    """Options whose values are text to the library."""
    return {name: as_text(value) for name, value in given(options or {}).items()}


def as_text(value: object) -> str:
    """A value as a flag would give it."""
    plain = json.loads(encode(value))
    if isinstance(plain, list):
        return ",".join(map(as_text, plain))
    return plain if isinstance(plain, str) else json.dumps(plain)


def encode(request: object) -> str:
    """The request as JSON."""
    try:
        return json.dumps(request, default=_plain, allow_nan=False)
    except UsageError:
        raise
    except (TypeError, ValueError) as error:
        raise UsageError(f"an option cannot be passed on ({error}); give it as text") from None


def _plain(value: Any) -> object:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        seconds, rest = divmod(value, datetime.timedelta(seconds=1))
        return f"{seconds * 10**6 + rest.microseconds}us" if rest else f"{seconds}s"
    if isinstance(value, decimal.Decimal):
        return format(value, "f")
    if isinstance(value, Mapping):
        return dict(value)
    if type(value).__module__ == "numpy" and value.dtype.kind in "biuf":
        return value.tolist()
    if type(value).__module__ == "uuid":
        return str(value)
    # The order of a key's or a sequence's columns counts, and a set has none.
    if isinstance(value, Iterable) and not isinstance(value, set | frozenset | bytes):
        return list(value)
    raise UsageError(f"an option has a value of the type {type(value).__name__}; give text, a number or a list")
