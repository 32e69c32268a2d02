"""Tells what kind of input a caller has given, and cuts it into the pieces that the native module takes."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from mergesink.errors import InputError, UsageError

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
    if _is_frame(data):
        return Input(pieces=_pieces(data), is_one_frame=True)
    if isinstance(data, Mapping):
        if not all(_is_column(values) for values in data.values()):
            raise UsageError("the input is a dictionary, but not one of columns; put a single row in a list")
        return Input(pieces=iter([dict(data)]))
    if hasattr(data, "read") or not isinstance(data, Iterable):
        raise UsageError(f"the input is of the type {type(data).__name__}; {_KINDS}")
    rest = iter(data)
    head = list(itertools.islice(rest, 1))
    items = itertools.chain(head, rest)
    if head and _is_path(head[0]):
        return Input(paths=[os.fsdecode(path) for path in items])
    if head and _is_frame(head[0]):
        return Input(pieces=itertools.chain.from_iterable(map(_pieces, items)))
    pages = map(_page, items)
    # Any record may bring another column, so one write takes all of them at once.
    return Input(pieces=pages if is_stream else _joined(pages), are_records=True)


def _is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def _is_column(values: object) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping | set)


def _is_of(data: object, module: str, *classes: str) -> bool:
    """Whether it is of one of these classes. Their module is never imported for that."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(data, tuple(getattr(loaded, name) for name in classes))


def _is_frame(data: object) -> bool:
    # The class is asked, since a frame may take any attribute for a column.
    has_rows = any(hasattr(type(data), name) for name in ("__arrow_c_stream__", "toArrow", "toPandas"))
    return has_rows or _is_of(data, "polars", "LazyFrame") or _is_of(data, "pyarrow.dataset", "Dataset", "Scanner")


def _page(item: Any) -> list[object]:
    """The records of an item, which is one of them or a list."""
    rows = item if isinstance(item, list) else [item]
    return [row._asdict() if hasattr(row, "_asdict") else row for row in rows]


def _joined(pages: Iterator[list[object]]) -> Iterator[object]:
    if records := list(itertools.chain.from_iterable(pages)):
        yield records


def _pieces(frame: Any) -> Iterator[object]:
    if _is_of(frame, "pandas", "DataFrame", "Series"):
        yield _of_pandas(frame)
    elif _is_of(frame, "polars", "LazyFrame"):
        yield from _of_lazy_frame(frame)
    elif _is_of(frame, "polars", "Series"):
        yield from _pieces(frame.to_frame())
    elif hasattr(type(frame), "__arrow_c_stream__"):
        yield frame.__arrow_c_stream__()
    elif _is_of(frame, "pyarrow.dataset", "Dataset", "Scanner"):
        yield from _pieces((frame.scanner() if hasattr(frame, "scanner") else frame).to_reader())
    elif _is_frame(frame):
        yield from _pieces(frame.toArrow() if hasattr(type(frame), "toArrow") else frame.toPandas())
    else:
        raise InputError(f"the input has a {type(frame).__name__} among its frames; give all batches as frames")


def _of_lazy_frame(frame: Any) -> Iterator[object]:
    if not hasattr(frame, "collect_batches"):
        yield frame.collect().__arrow_c_stream__()
        return
    # A result without rows has no batch to show its columns.
    yield sys.modules["polars"].DataFrame(schema=frame.collect_schema()).__arrow_c_stream__()
    for batch in frame.collect_batches():
        yield batch.__arrow_c_stream__()


def _of_pandas(frame: Any) -> object:
    """A named index is data, and an unnamed one is not. pandas' marks for no value become NULL."""
    frame = frame.to_frame() if frame.ndim == 1 else frame
    if frame.columns.nlevels > 1:
        raise InputError("the frame's columns have several levels; give each column one name")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(level=levels) if levels else frame
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"the frame has two columns named `{twice}`; rename or drop one of them")
    columns = [frame.iloc[:, position] for position in range(len(names))]
    try:
        import pyarrow
    except ImportError:
        return dict(zip(names, map(_plain_values, columns), strict=True))
    try:
        arrays = [pyarrow.array(values, from_pandas=True) for values in columns]
    except (pyarrow.ArrowException, OverflowError):
        # A column of objects may mix types, and its table decides which of them fit.
        return dict(zip(names, map(_plain_values, columns), strict=True))
    return pyarrow.table(arrays, names=names).__arrow_c_stream__()


def _plain_values(column: Any) -> list[object]:
    # A list of Python's floats would give a float32 digits that it never had.
    values = column.array if str(column.dtype).lower() == "float32" else column.tolist()
    return [None if is_missing else value for value, is_missing in zip(values, column.isna().tolist(), strict=True)]
