"""The work on one table that writes no batch to it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, cast

from mergesink._calls import Location, as_text, call, given, place
from mergesink._forks import native
from mergesink.errors import UsageError
from mergesink.reports import Altered, Compacted, Erased, PastWrite, Report, TableStatus, Verification
from mergesink.writing import Table, run_tables

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from mergesink.options import EraseOptions, VerifyOptions, WriteOptions

_Options = Mapping[str, object] | None


def history(
    to: Location, table: str | None = None, *, limit: int | None = None, options: _Options = None
) -> list[PastWrite]:
    """The writes that a table has had, the last one first."""
    return cast("list[PastWrite]", call("history", {"place": place(to, table, options), "limit": limit})[0])


def status(
    to: Location, table: str | None = None, *, source: str | None = None, options: _Options = None
) -> TableStatus:
    """A table's kind, its last write, its streams' positions, and the upkeep that is due.

    With the URL of a replicated table's `source`, it also has the lag and the log that is held back.
    """
    found = call("status", {"place": place(to, table, options), "source": source})[0]
    return cast("TableStatus", {"replication": None, **found})


def undo(
    to: Location,
    table: str | None = None,
    *,
    batch_id: str,
    batch_number: int | None = None,
    dry_run: bool = False,
    options: _Options = None,
) -> Report:
    """Takes one batch back, and keeps the later ones."""
    batch = {"batch_id": as_text(batch_id), "batch_number": batch_number, "dry_run": dry_run}
    return Report._of(*call("undo", {"place": place(to, table, options), **batch}))


def verify(
    data: object,
    to: Location,
    table: str | None = None,
    *,
    options: _Options = None,
    memory_limit: int | str | None = None,
    **verify_options: Unpack[VerifyOptions],
) -> Verification:
    """Compares rows with a table, and changes nothing."""
    [found], _ = run_tables("verify", [_table("verify", data, table, verify_options)], to, options, memory_limit)
    is_equal = not any(found[name]["count"] for name in ("missing", "extra", "different"))
    return cast("Verification", {"is_equal": is_equal, **found})


def erase(
    keys: object,
    to: Location,
    table: str | None = None,
    *,
    options: _Options = None,
    **erase_options: Unpack[EraseOptions],
) -> Erased:
    """Removes keys from a table for good, with all of their versions. That ends time travel and earlier undos."""
    [erased], _ = run_tables("erase", [_table("erase", keys, table, erase_options)], to, options)
    return cast("Erased", erased)


def infer(data: object, **write_options: Unpack[WriteOptions]) -> dict[str, Any]:
    """The table that a write of these rows would create, as `table_def` takes it."""
    write_options.setdefault("mode", "append")
    return cast("dict[str, Any]", run_tables("infer", [Table(data, "", **write_options)], ".")[0])


def alter(
    to: Location,
    table: str | None = None,
    *,
    rename: Mapping[str, str] | None = None,
    drop: Iterable[str] | str = (),
    retype: Mapping[str, str] | None = None,
    dry_run: bool = False,
    options: _Options = None,
) -> Altered:
    """Renames, drops and retypes a table's columns, if no value changes."""
    changes = {
        "rename": rename,
        "drop": [drop] if isinstance(drop, str) else drop,
        "retype": retype,
        "dry_run": dry_run,
    }
    return cast("Altered", call("alter", {"place": place(to, table, options), "alteration": given(changes)})[0])


def compact(
    to: Location,
    table: str | None = None,
    *,
    vacuum: bool = False,
    retain_hours: int | None = None,
    force: bool = False,
    forget_before: object = None,
    dry_run: bool = False,
    options: _Options = None,
) -> Compacted:
    """Joins a Delta or an Iceberg table's small files and may vacuum it, or has any table forget old events."""
    upkeep: dict[str, object] = {"vacuum": vacuum, "retain_hours": retain_hours, "force": force, "dry_run": dry_run}
    if forget_before is not None:
        upkeep["forget_before"] = as_text(forget_before)
    return cast("Compacted", call("compact", {"place": place(to, table, options), "upkeep": upkeep})[0])


def _table(task: str, data: object, name: str | None, options: Mapping[str, object]) -> Table:
    """The table of a task, which has no mode of its own and takes only some of a write's options."""
    known = [option["name"] for option in json.loads(native().declarations()) if task in option["tasks"]]
    if unknown := [name for name in options if name not in known]:
        raise UsageError(f"{task} has no option `{unknown[0]}`; leave it out")
    table = Table(data, name or "", mode="cdc")
    table.entry.update(given(options))
    return table
