"""Reads a table as an Arrow stream."""

from __future__ import annotations

import json
from collections.abc import Mapping

from mergesink import _native
from mergesink._calls import Location, encode, place
from mergesink._forks import native
from mergesink.errors import UsageError, from_details


class Rows:
    """A table's rows, for anything that takes Arrow's `__arrow_c_stream__`. Each consumer reads the table anew."""

    def __init__(self, request: str, limit: int | None) -> None:
        self._request, self._limit = request, limit
        # A missing table should be an exception of ours, and not one of the consumer's.
        self._open(0)

    def _open(self, limit: int | None) -> _native.Reader:
        reader: _native.Reader = native().Reader(self._request, limit)
        if details := reader.take_error():
            raise from_details(json.loads(details))
        return reader

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._open(self._limit).take_stream()


def read(
    source: Location,
    table: str | None = None,
    *,
    version: int | None = None,
    limit: int | None = None,
    options: Mapping[str, object] | None = None,
) -> Rows:
    """All rows of a table, or the first `limit`, in no particular order. Delta and Iceberg keep earlier `version`s."""
    if limit is not None and limit < 0:
        raise UsageError("`limit` is negative; give a number of rows")
    return Rows(encode(place(source, table, {"version": version, **(options or {})})), limit)
