"""Translates what dlt knows of a table into the options and the rows of a write."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow
import pyarrow.parquet
from dlt.common.destination.exceptions import DestinationTerminalException
from dlt.common.libs.pyarrow import get_py_arrow_datatype
from dlt.common.schema.utils import get_active_record_timestamp

Hints = Mapping[str, Any]


def write_options(table: Hints, created_at: object) -> dict[str, Any]:
    """The options for one load of a table. `created_at` is the time of its package."""
    # A retry may find a package's files in another order.
    options: dict[str, Any] = {"schema": "evolve", "trust_batch_id": True}
    if partitions := _having(table, "partition"):
        options["partition_by"] = partitions
    if table["write_disposition"] == "replace":
        return options | {"mode": "overwrite", "allow_empty": True, "redefine": True}
    if table["write_disposition"] != "merge":
        return options | {"mode": "append"}
    if table.get("parent"):
        raise _refusal(table, "is nested in a table that is merged", "leave `max_table_nesting` at 0")
    if conditions := [name for name in table if name.startswith("x-merge-") and name != "x-merge-strategy"]:
        raise _refusal(table, f"has the hint {conditions[0]}", "leave it out, and give `filter` or `where` in `tables`")
    strategy = table.get("x-merge-strategy")
    return options | (_of_history(table, created_at) if strategy == "scd2" else _of_merge(table, strategy))


def _of_merge(table: Hints, strategy: str | None) -> dict[str, Any]:
    key, merge_key, markers = (_having(table, hint) for hint in ("primary_key", "merge_key", "hard_delete"))
    if merge_key and strategy in (None, "delete-insert") and merge_key != key:
        if key or markers:
            raise _refusal(table, "has a `merge_key` beside a `primary_key` or a hard delete", "keep one of them")
        return {"mode": "overwrite-by-key", "key": merge_key}
    if not key:
        if markers:
            raise _refusal(table, "has a hard delete and no key", "give it a `primary_key`")
        return {"mode": "append"}
    options: dict[str, Any] = {"mode": "upsert", "key": key, "duplicates": "allow"}
    for marker in markers[:1]:
        test = "IS TRUE" if table["columns"][marker]["data_type"] == "bool" else "IS NOT NULL"
        options["delete_when"] = f"{_quoted(marker)} {test}"
    if strategy == "insert-only":
        condition = options.pop("delete_when", None)
        return options | {"mode": "insert-missing", "filter": condition and f"NOT ({condition})"}
    return options


def _of_history(table: Hints, created_at: object) -> dict[str, Any]:
    """dlt knows a version by its row's hash, and closes those that a load lacks."""
    valid_from, valid_to = _having(table, "x-valid-from")[0], _having(table, "x-valid-to")[0]
    key = _having(table, "x-row-version")[:1]
    # Rows that differ may share a hash that the user has given.
    is_hash_of_row = key == _having(table, "row_key")
    key += [] if is_hash_of_row else [name for name in _having(table, "primary_key") if name not in key]
    return {
        "mode": "type-2",
        "key": key,
        "duplicates": "allow" if is_hash_of_row else "refuse",
        "delete_missing": True,
        "allow_empty": True,
        "max_delete_percent": 100,
        "scope": _having(table, "merge_key") or None,
        "valid_from": valid_from,
        "valid_to": valid_to,
        "exclude": [name for name in table["columns"] if name not in (*key, valid_from, valid_to)] or None,
        "as_of": table.get("x-boundary-timestamp") or created_at,
        "open_end": get_active_record_timestamp(table),  # type: ignore[arg-type]
    }


def batches(table: Hints, paths: list[str], capabilities: Any) -> Iterator[pyarrow.Table]:
    """The rows of a table's files. Each has all of the table's columns, since dlt's loads stand for whole rows."""
    validity = _having(table, "x-valid-from") + _having(table, "x-valid-to")
    columns = {name: column for name, column in table["columns"].items() if name not in validity}
    types = {name: get_py_arrow_datatype(column, capabilities, "UTC") for name, column in columns.items()}

    def whole(rows: pyarrow.RecordBatch) -> pyarrow.Table:
        names = rows.schema.names
        return pyarrow.table(
            {name: rows[name] if name in names else pyarrow.nulls(len(rows), types[name]) for name in types}
        )

    parts = (whole(rows) for path in paths for rows in pyarrow.parquet.ParquetFile(path).iter_batches())
    order = next(((name, column["dedup_sort"]) for name, column in columns.items() if column.get("dedup_sort")), None)
    first = next(parts, None)
    if first is None:
        yield pyarrow.schema(types).empty_table()
    elif order and table["write_disposition"] == "merge":
        # The order holds within one load only, unlike a sequence.
        # The last row of a key wins, or in insert-only the first.
        rows = pyarrow.concat_tables([first, *parts], promote_options="permissive")
        direction = "ascending" if order[1] == "desc" else "descending"
        with_value = rows.filter(rows[order[0]].is_valid()).sort_by([(order[0], direction)])
        rows = pyarrow.concat_tables([rows.filter(rows[order[0]].is_null()), with_value])
        yield rows[::-1] if table.get("x-merge-strategy") == "insert-only" else rows
    else:
        yield first
        yield from parts


def _having(table: Hints, hint: str) -> list[str]:
    return [name for name, column in table["columns"].items() if column.get(hint)]


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _refusal(table: Hints, cause: str, remedy: str) -> Exception:
    return DestinationTerminalException(f"table {table['name']} {cause}, which mergesink cannot follow; {remedy}")
