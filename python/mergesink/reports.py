"""What writes and tasks return. Each turns into a plain dictionary, and can be pickled."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypedDict

from mergesink._forks import native
from mergesink.errors import UsageError


class Reject(NamedTuple):
    """A bad row that was set aside."""

    table: str
    file_name: str | None
    line_number: int
    """Its line, or its row's number from 1."""
    line_rejected: str
    """The row as its file spells it, or else as a JSON object."""
    error_message: str


@dataclass(frozen=True)
class Rejects:
    """Bad rows, as an Arrow table that can also be looped over."""

    rows: list[Reject] = field(default_factory=list)

    def __iter__(self) -> Iterator[Reject]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return native().export_rejects(self.rows)


@dataclass(frozen=True)
class TableReport:
    """What a write did to one table. The fields are those of the command's `--json`."""

    table: str
    status: Literal["applied", "already_applied", "dry_run"]
    received: int
    inserted: int
    updated: int
    deleted: int
    unknown_marker: int
    stale: int
    filtered: int
    unmet_updates: int
    placeholders: int
    rejected: int
    unchanged_keys: int
    created: bool
    dropped_columns: list[str]
    added_columns: list[str]
    removed_columns: list[str]
    widened_columns: list[str]
    unstored_sequence: list[str]
    replayed: int
    nulled: int
    rounded: int
    truncated: int
    new_types: list[list[Any]]
    version: int | None
    seconds: dict[str, float]
    blank_rows: int = 0
    reject_file: str | None = None


@dataclass(frozen=True, repr=False)
class Report:
    """What a write did, table by table. Its counts are the sums of all tables."""

    tables: list[TableReport]
    warnings: list[str]
    loads: list[Any] = field(default_factory=list)
    """What each entry of a job file's `[[loads]]` did."""
    _lines: list[str] = field(default_factory=list)
    _rejects: Rejects = field(default_factory=Rejects)

    @classmethod
    def _of(cls, result: Mapping[str, Any], warnings: list[str]) -> Report:
        tables = [TableReport(**table) for table in result["tables"]]
        rejects = Rejects([Reject(*row) for row in result.get("rejects", [])])
        return cls(tables, warnings, result.get("loads", []), result.get("lines", []), rejects)

    @property
    def received(self) -> int:
        return sum(table.received for table in self.tables)

    @property
    def inserted(self) -> int:
        return sum(table.inserted for table in self.tables)

    @property
    def updated(self) -> int:
        return sum(table.updated for table in self.tables)

    @property
    def deleted(self) -> int:
        return sum(table.deleted for table in self.tables)

    @property
    def rejected(self) -> int:
        return sum(table.rejected for table in self.tables)

    @property
    def rejects(self) -> Rejects:
        """The rows that `on_error="skip"` has set aside."""
        if len(self._rejects) < self.rejected:
            raise UsageError("a stream does not hold on to its rejects; read them from its reject file or table")
        return self._rejects

    def to_dict(self) -> dict[str, Any]:
        """The report as the command's `--json` prints it."""
        loads = {"loads": self.loads} if self.loads else {}
        return {**loads, "tables": [dataclasses.asdict(table) for table in self.tables], "warnings": self.warnings}

    def __repr__(self) -> str:
        lines = self._lines or [
            f"{own.table}: {own.inserted:,} inserted, {own.updated:,} updated, {own.deleted:,} deleted"
            for own in self.tables
        ]
        return "\n".join("".join(own if own.isprintable() else ascii(own)[1:-1] for own in line) for line in lines)


class _Write(TypedDict):
    time: str
    batch_id: str | None
    batch_number: int | None
    mode: str | None
    inputs: list[str]
    input_count: int
    received: int
    inserted: int
    updated: int
    deleted: int
    rejected: int
    version: int | None
    repair: str | None


class PastWrite(_Write, total=False):
    """One write that a table has had. It has a `task` if it brought no batch."""

    task: str


class TableStatus(TypedDict):
    """A table's kind, its last write, its streams and the upkeep that is due."""

    table: str
    kind: dict[str, Any]
    last_write: PastWrite | None
    streams: list[dict[str, Any]]
    files_taken: int
    remembered_events: int
    forgotten_before: str | None
    upkeep: list[str]
    replication: dict[str, Any] | None
    """What the `source` says: `slot`, `state`, `lag_bytes` and `held_bytes`."""


class KeyDifferences(TypedDict):
    """A number of keys, with up to five of them."""

    count: int
    samples: list[str]


class Verification(TypedDict):
    """How an input differs from its table."""

    table: str
    is_equal: bool
    equal: int
    missing: KeyDifferences
    extra: KeyDifferences
    different: KeyDifferences
    columns: list[dict[str, Any]]
    rejected: int


class Erased(TypedDict):
    """What an erasure has removed."""

    table: str
    keys: int
    rows: int
    events: int
    rejects: int
    costs: list[str]
    out_of_reach: list[str]


class Altered(TypedDict):
    """The columns that an alteration has changed."""

    table: str
    renamed: list[list[str]]
    dropped: list[str]
    retyped: list[str]


class Compacted(TypedDict, total=False):
    """What a compaction did: to a Delta or an Iceberg table's files, and to the events that a table remembers."""

    dry_run: bool
    compaction: dict[str, int]
    vacuum: dict[str, Any] | None
    memory: dict[str, int]
