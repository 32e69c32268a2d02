"""Takes the rows out of each library's frames, with the meaning that the library gives them.

A library's own conversion to Arrow is used only for the columns in which it changes no value.
"""

from __future__ import annotations

import datetime
import decimal
import sys
from collections.abc import Iterator
from typing import Any

from mergesink.errors import InputError

_DIGITS = 38
# DuckDB exports these as its own bytes, or without their offset.
_DUCKDB_AS_TEXT = {"BIT", "BIGNUM", "VARINT", "TIME WITH TIME ZONE", "UHUGEINT"}


def is_frame(data: object) -> bool:
    """Whether `pieces` takes it."""
    # The class is asked, since a frame may take any attribute for a column.
    has_rows = any(hasattr(type(data), name) for name in ("__arrow_c_stream__", "toArrow", "toPandas"))
    return has_rows or _is_of(data, "polars", "LazyFrame") or _is_of(data, "pyarrow.dataset", "Dataset", "Scanner")


def pieces(frame: Any) -> Iterator[object]:
    """Capsules with a stream of the frame's rows, or dictionaries of its columns."""
    if _is_of(frame, "pandas", "DataFrame", "Series"):
        yield _of_pandas(frame.to_frame() if frame.ndim == 1 else frame)
    elif _is_of(frame, "polars", "DataFrame"):
        yield _of_polars(frame)
    elif _is_of(frame, "polars", "Series"):
        yield _of_polars(frame.to_frame())
    elif _is_of(frame, "polars", "LazyFrame"):
        # A result without rows has no batch to show its columns.
        yield _of_polars(sys.modules["polars"].DataFrame(schema=frame.collect_schema()))
        yield from map(_of_polars, frame.collect_batches() if hasattr(frame, "collect_batches") else [frame.collect()])
    elif _is_of(frame, "duckdb", "DuckDBPyRelation"):
        yield _of_duckdb(frame)
    elif _is_of(frame, "pyarrow.dataset", "Dataset", "Scanner"):
        yield (frame.scanner() if hasattr(frame, "scanner") else frame).to_reader().__arrow_c_stream__()
    elif _is_of(frame, "pyarrow", "ChunkedArray"):
        raise InputError("the input is one column, and no table of columns; put it in a pyarrow.table")
    elif hasattr(type(frame), "__arrow_c_stream__"):
        yield frame.__arrow_c_stream__()
    elif is_frame(frame):
        yield from pieces(frame.toArrow() if hasattr(type(frame), "toArrow") else frame.toPandas())
    else:
        raise InputError(f"the input has a {type(frame).__name__} among its frames; give all batches as frames")


def kept(frame: Any) -> Any:
    """A copy, if it is a frame whose values can be changed in place."""
    return frame.copy() if _is_of(frame, "pandas", "DataFrame", "Series") else frame


def column(values: Any) -> object:
    """One column of a dictionary, as plain values."""
    if _is_of(values, "pandas", "Series", "Index"):
        return _plain_values(values)
    return values.to_pylist() if _is_of(values, "pyarrow", "Array", "ChunkedArray") else values


def _is_of(data: object, module: str, *classes: str) -> bool:
    """Whether it is of one of these classes. Their module is never imported for that."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(data, tuple(getattr(loaded, name) for name in classes))


def _of_duckdb(relation: Any) -> object:
    names = [name for name, kind in zip(relation.columns, relation.types, strict=True) if str(kind) in _DUCKDB_AS_TEXT]
    quoted = ['"' + name.replace('"', '""') + '"' for name in names]
    if quoted:
        relation = relation.project(f"* REPLACE ({', '.join(f'{name}::VARCHAR AS {name}' for name in quoted)})")
    return relation.__arrow_c_stream__()


def _of_polars(frame: Any) -> object:
    polars = sys.modules["polars"]
    types = {name: _standard_type(kind, polars) for name, kind in frame.schema.items()}
    if any(kind != frame.schema[name] for name, kind in types.items()):
        frame = polars.DataFrame([values.cast(types[values.name]) for values in frame])
    if polars.Object not in types.values():
        return frame.__arrow_c_stream__()
    # Arrow would get the objects' addresses.
    return {
        own.name: own.to_list() if own.dtype == polars.Object else own.to_frame().__arrow_c_stream__() for own in frame
    }


def _standard_type(kind: Any, polars: Any) -> Any:
    """The type without the parts that Polars exports in a form of its own."""
    if kind == polars.Null:
        return polars.String
    if str(kind) in ("Int128", "UInt128"):
        return polars.Decimal(_DIGITS, 0)
    if isinstance(kind, polars.List):
        return polars.List(_standard_type(kind.inner, polars))
    if isinstance(kind, polars.Array):
        return polars.Array(_standard_type(kind.inner, polars), kind.size)
    if isinstance(kind, polars.Struct):
        return polars.Struct({field.name: _standard_type(field.dtype, polars) for field in kind.fields})
    return kind


def _of_pandas(frame: Any) -> object:
    """A named index is data, and an unnamed one is not. pandas' marks for no value become NULL."""
    if frame.columns.nlevels > 1:
        raise InputError("the frame's columns have several levels; give each column one name")
    index = frame.index
    levels = [(name, index.get_level_values(level)) for level, name in enumerate(index.names) if name is not None]
    columns: dict[str, Any] = {}
    for name, values in [*levels, *frame.items()]:
        known = columns.setdefault(str(name), values)
        # `set_index(drop=False)` leaves the same values in both.
        if known is not values and not (name in index.names and known.array.equals(values.array)):
            raise InputError(f"the frame has two columns named `{name}`, counting its index; rename or drop one")
    try:
        import pyarrow
    except ImportError:
        return {name: _plain_values(values) for name, values in columns.items()}
    arrays = {name: _exact_array(values, pyarrow) for name, values in columns.items()}
    if all(array is not None for array in arrays.values()):
        return pyarrow.table(arrays).__arrow_c_stream__()
    return {
        name: _plain_values(columns[name]) if array is None else pyarrow.table({name: array}).__arrow_c_stream__()
        for name, array in arrays.items()
    }


def _exact_array(values: Any, pyarrow: Any) -> Any:
    """The column in Arrow, unless pyarrow would have to guess. Among objects, it cuts each to the type of the first."""
    if values.dtype.name == "category" and values.dtype.categories.dtype.kind == "O":
        values = values.astype(object)
    if values.dtype == object:
        classes = set(map(type, values.dropna().to_numpy()))
        if len(classes) > 1 or not classes <= {str, bytes, bool, datetime.date, decimal.Decimal}:
            return None
    try:
        array = pyarrow.array(values, from_pandas=True)
        # The digits that these values happen to have would be too few for a new table.
        is_narrow = values.dtype == object and pyarrow.types.is_decimal(array.type)
        return array.cast(pyarrow.decimal128(_DIGITS, array.type.scale)) if is_narrow else array
    except (pyarrow.ArrowException, TypeError, UnicodeError):
        return None


def _plain_values(values: Any) -> list[object]:
    # A list of Python's floats would give a float32 digits that it never had.
    plain = values.array if str(values.dtype).lower() == "float32" else values.tolist()
    return [None if is_missing else value for value, is_missing in zip(plain, values.isna().tolist(), strict=True)]
