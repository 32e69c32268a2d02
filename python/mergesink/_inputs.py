"""Tells what kind of input a caller has given, and cuts it into the pieces that the native module takes."""

from __future__ import annotations

import copy
import io
import itertools
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any, NamedTuple

from mergesink import _frames
from mergesink.errors import UsageError

_SECONDS_BETWEEN_PAUSES = 0.05
_KINDS = "give a data frame, an iterator of them, a list of dictionaries, or paths"


class Input(NamedTuple):
    """Files, or else pieces: capsules with a stream, lists of records, or dictionaries of columns."""

    paths: list[str] | None = None
    pieces: Iterator[object] | None = None
    are_records: bool = False
    is_one_frame: bool = False


def of(data: Any, is_stream: bool) -> Input:
    """The input for what a caller has given."""
    if _is_path(data):
        return Input(paths=[os.fsdecode(data)])
    if _frames.is_frame(data):
        return Input(pieces=_frames.pieces(data), is_one_frame=True)
    if isinstance(data, Mapping):
        if not all(_is_column(values) for values in data.values()):
            raise UsageError("the input is a dictionary, but not one of columns; put a single row in a list")
        return Input(pieces=iter([{name: _frames.column(values) for name, values in data.items()}]))
    if isinstance(data, io.IOBase | bytes) or not isinstance(data, Iterable):
        raise UsageError(f"the input is of the type {type(data).__name__}; {_KINDS}")
    rest = iter(data) if isinstance(data, list | tuple) else map(_kept, data)
    head = list(itertools.islice(rest, 1))
    items = itertools.chain(head, rest)
    if head and _is_path(head[0]):
        return Input(paths=[os.fsdecode(path) for path in items])
    if head and _frames.is_frame(head[0]):
        return Input(pieces=itertools.chain.from_iterable(map(_frames.pieces, items)))
    pages = map(_page, items)
    # Any record may bring another column, so one write takes all of them at once.
    return Input(pieces=pages if is_stream else _joined(pages), are_records=True)


def _is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def _is_column(values: object) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping | set)


def _kept(item: Any) -> Any:
    """An iterator's item as it is now. A generator may change it, and yield it again."""
    if isinstance(item, list):
        return [_kept(row) for row in item]
    if isinstance(item, Mapping):
        return {name: _kept(value) if isinstance(value, list | dict) else value for name, value in item.items()}
    return copy.copy(item) if is_dataclass(item) else _frames.kept(item)


def _page(item: Any) -> list[object]:
    """The records of an item, which is one of them or a list."""
    rows = item if isinstance(item, list) else [item]
    return [row._asdict() if hasattr(row, "_asdict") else row for row in rows]


def _joined(pages: Iterator[list[object]]) -> Iterator[object]:
    records: list[object] = []
    last_pause = time.monotonic()
    for page in pages:
        records += page
        if time.monotonic() > last_pause + _SECONDS_BETWEEN_PAUSES:
            yield None
            last_pause = time.monotonic()
    if records:
        yield records
