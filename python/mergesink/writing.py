"""Writes: to one table, to several at once, by a job file, or from a database's log."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from mergesink import _inputs
from mergesink._calls import Location, as_text, as_texts, call, given
from mergesink.errors import UsageError
from mergesink.reports import Report

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from mergesink.options import ReplicateOptions, RunOptions, WriteOptions


class Table:
    """One table of `write_all`, with its input and its options."""

    def __init__(self, data: object, table: str, **options: Unpack[WriteOptions]) -> None:
        self.data = data
        self.entry: dict[str, object] = {"table": table, **given(options)}


def write(
    data: object,
    to: Location,
    table: str | None = None,
    *,
    options: Mapping[str, object] | None = None,
    memory_limit: int | str | None = None,
    progress: bool | None = None,
    stop: threading.Event | None = None,
    **write_options: Unpack[WriteOptions],
) -> Report:
    """Writes rows to one table.

    Args:
        data: A data frame, an iterator of them, a list of dictionaries, paths, or a database's URL.
        to: A Delta table's folder or cloud URL, or a connector's URL.
        table: The table's name, unless `to` is the table itself.
        options: The destination's own options.
        memory_limit: About how much memory the write may use, in bytes or as in "2GB".
        progress: Whether long work shows a line. By default it does in a terminal and a notebook.
        stop: Once it is set, a stream commits what it has and ends. Another write is given up.
        write_options: The command's flags with underscores, such as `mode`, `key` and `batch_id`.
    """
    tables = [Table(data, table or "", **write_options)]
    return write_all(tables, to, options=options, memory_limit=memory_limit, progress=progress, stop=stop)


def write_all(
    tables: Iterable[Table],
    to: Location,
    *,
    options: Mapping[str, object] | None = None,
    memory_limit: int | str | None = None,
    progress: bool | None = None,
    stop: threading.Event | None = None,
    **shared: Unpack[WriteOptions],
) -> Report:
    """Writes several tables of one destination in one write. None is committed until all are ready.

    A table gets each of the `shared` options that it lacks, and that its mode has a use for.
    """
    return Report._of(*run_tables("write", list(tables), to, options, memory_limit, given(shared), progress, stop))


def run(
    job: Location,
    *,
    to: Location | None = None,
    tables: Iterable[str] | str = (),
    options: Mapping[str, object] | None = None,
    memory_limit: int | str | None = None,
    progress: bool | None = None,
    stop: threading.Event | None = None,
    **run_options: Unpack[RunOptions],
) -> Report:
    """Runs a job file, or only some of its `tables`. The arguments win over the file's."""
    names = [tables] if isinstance(tables, str) else list(tables)
    overrides = {"flags": given(run_options), "to": to, "options": as_texts(options), "tables": names}
    request = {"file": job, "overrides": overrides, "memory_limit": _size(memory_limit)}
    return Report._of(*call("write", request, progress=progress, stop=stop))


def replicate(
    source: str,
    to: Location,
    tables: Iterable[str] | str = (),
    *,
    options: Mapping[str, object] | None = None,
    memory_limit: int | str | None = None,
    progress: bool | None = None,
    stop: threading.Event | None = None,
    **replicate_options: Unpack[ReplicateOptions],
) -> Report:
    """Copies PostgreSQL's `tables` from the URL `source`, and then follows their changes until `stop` is set.

    With `until_idle`, it ends once it has the changes until now. `SCHEMA.TABLE=NAME` gives a table another name.
    """
    request = {
        "replication": [source, [tables] if isinstance(tables, str) else list(tables)],
        "shared": given(replicate_options),
        "overrides": {"to": to, "options": as_texts(options)},
        "memory_limit": _size(memory_limit),
    }
    return Report._of(*call("write", request, progress=progress, stop=stop))


def run_tables(
    task: str,
    tables: list[Table],
    to: Location | None,
    options: Mapping[str, object] | None = None,
    memory_limit: int | str | None = None,
    shared: Mapping[str, object] | None = None,
    progress: bool | None = None,
    stop: threading.Event | None = None,
) -> tuple[Any, list[str]]:
    """Does a task that reads an input for each table. Returns its result and its warnings."""
    if not tables:
        raise UsageError("there is no table to write; give at least one")
    entries = [shared or {}, *(table.entry for table in tables)]
    if any("input" in entry for entry in entries):
        raise UsageError("`input` is no option; give the rows or their paths as the first argument")
    is_stream = any(entry.get("stream") or entry.get("until_idle") for entry in entries)
    _check_read_once(tables)
    inputs = [_inputs.of(table.data, is_stream) for table in tables]
    request = {
        "tables": [given({**table.entry, "input": own.paths}) for table, own in zip(tables, inputs, strict=True)],
        "shared": shared or {},
        "overrides": {"to": to, "options": as_texts(options)},
        "memory_limit": _size(memory_limit),
    }
    return call(task, request, inputs, progress, stop)


def _check_read_once(tables: list[Table]) -> None:
    """Two tables would each get a part of one iterator."""
    used_up = [
        id(table.data)
        for table in tables
        if hasattr(type(table.data), "__next__") or hasattr(type(table.data), "read_next_batch")
    ]
    if len(set(used_up)) < len(used_up):
        raise UsageError("two tables have the same iterator, which can be read once; give each a frame or a list")


def _size(limit: int | str | None) -> str | None:
    return None if limit is None else as_text(limit)
