"""The keyword arguments of each call, as `xtask/python_options.py` generates them."""

from __future__ import annotations

import datetime
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict


class WriteOptions(TypedDict, total=False):
    """The options of `write`."""

    mode: (
        Literal[
            "append",
            "overwrite",
            "overwrite-by-key",
            "insert",
            "insert-missing",
            "type-1",
            "type-1-identity",
            "type-2",
            "cdc",
            "merge",
        ]
        | str
        | None
    )
    """How incoming rows meet the table's."""
    truncate: bool | None
    """Empty the table first, in the same commit."""
    redefine: bool | None
    """Have the table forget its key and its other special columns, and take this write's."""
    forget_guesses: bool | None
    """Have the table forget what earlier batches showed of its columns, such as that they hold no codes like 007."""
    key: str | Sequence[str] | None
    """The columns that rows are matched by."""
    op_column: str | None
    """The column of i, u and d markers."""
    op_map: Mapping[str, object] | None
    """Translate the feed's own markers into i, u, d, before, after, truncate or skip, as in c=i,t=truncate; =u maps an
    empty one."""
    upsert: bool | None
    """In mode merge, let both i and u add or update, as they do in cdc."""
    null_keys: Literal["refuse", "match"] | str | None
    """What a NULL in a key means: refuse, or match another NULL."""
    duplicates: Literal["refuse", "allow"] | str | None
    """What a repeated key without markers means: refuse, or allow and apply in order."""
    identity: str | None
    """The column that numbers new rows, or new versions in type 2."""
    table_def: str | os.PathLike[str] | Mapping[str, Any] | None
    """The columns of a new table, as a Spark JSON schema."""
    set: Mapping[str, object] | None
    """Add a constant column to the batch."""
    exclude: str | Sequence[str] | None
    """Columns that are inserted but never updated."""
    schema: Literal["strict", "ignore", "evolve", "replace"] | str | None
    """For an incoming column that the table lacks: strict refuses it, ignore drops it, evolve adds it and widens types;
    replace gives an overwritten table the batch's columns."""
    partition_by: str | Sequence[str] | None
    """The partition columns of a new table."""
    unchanged_value: str | None
    """The text of a cell that keeps the value it had."""
    ignore_null_updates: bool | None
    """Let a NULL in an update keep the value that the cell had."""
    skip_unchanged: bool | None
    """Do not write a row that equals the stored one."""
    names: Literal["as-given", "snake"] | str | None
    """Respell the input's names first: snake makes order_id of Order ID."""
    derive: str | Sequence[str] | Mapping[str, str] | None
    """Add or replace a column of the input, as in "total=price * qty"."""
    transformations: str | None
    """Kinetica's form of that: an expression for each of the table's columns, or nothing, with commas between them."""
    filter: str | Sequence[str] | Mapping[str, str] | None
    """Write only the rows of which this is true, as in "qty > 0"."""
    check: str | Sequence[str] | Mapping[str, str] | None
    """Make a bad row of each row of which this is false."""
    delete_when: str | None
    """Take a row of which this is true for the delete of its key."""
    update_when: str | None
    """Update a row only if this is true, as in "source.version > target.version"."""
    lookup: Mapping[str, Mapping[str, Any]] | None
    """Fill a column from another table, as in 'customer_sk={table="customers",column="sk",on={customer="id"}}'."""
    sequence: str | Sequence[str] | None
    """The columns that order the rows, within the batch and among batches."""
    prefer: Literal["higher", "lower"] | str | None
    """Which end of the sequence wins: higher or lower."""
    in_order: bool | None
    """The feed is never late, so the table need not remember deletes, repeats and snapshots."""
    soft_delete: str | None
    """A boolean column that a delete sets, instead of removing the row."""
    delete_missing: bool | None
    """Take the batch for a full snapshot: delete the keys that it lacks, or close their versions."""
    scope: str | Sequence[str] | None
    """Limit a snapshot to the values that the batch has in these columns."""
    where: Mapping[str, object] | None
    """Limit an overwrite or a snapshot to the rows with this value."""
    allow_empty: bool | None
    """Accept a snapshot, or an overwrite from files, with no rows."""
    max_delete_percent: float | None
    """Fail if the snapshot lacks more than this share of the stored rows."""
    track: str | Sequence[str] | None
    """The columns whose change opens a version."""
    as_of: str | int | datetime.date | datetime.timedelta | None
    """The time of the changes."""
    open_end: str | int | datetime.date | datetime.timedelta | None
    """The end of a current version."""
    end_gap: str | int | datetime.date | datetime.timedelta | None
    """How long before its successor starts a version ends, such as 1d where an end is the last day that counts."""
    valid_from: str | None
    """Another name for the valid_from column."""
    valid_to: str | None
    """Another name for the valid_to column."""
    is_current: str | None
    """Another name for the is_current column."""
    current_flags: str | Sequence[str] | None
    """What that column holds in a current version and in a closed one, such as Y,N."""
    batch_id: str | None
    """A name stored with the data, so that repeating the write changes nothing."""
    batch_number: float | None
    """The batch's number under that name; each number is applied once."""
    reapply: bool | None
    """Apply the batch even though its id is stored."""
    trust_batch_id: bool | None
    """Take a stored id for the same batch, without comparing the rows."""
    watermark_column: str | None
    """A column that inserted and updated rows get the batch id in."""
    redo: bool | None
    """Replace the batch of this id with this input, and keep the later batches."""
    before: str | None
    """With --redo: put the batch in before the one of this id."""
    keep_undo: str | int | datetime.date | datetime.timedelta | None
    """Keep for this long what undo and --redo need, such as 30d."""
    on_error: Literal["abort", "skip", "permissive"] | str | None
    """What a bad row does: abort the write, skip into the rejects, or permissive, which makes a bad cell NULL if it
    can."""
    rejects_table: str | None
    """A table of the same destination that rejected rows go to."""
    max_rejects: float | None
    """Fail if more rows than this are rejected."""
    mended: bool | None
    """The input is the mended rejects of a write with these same options: add its rows, and delete no others."""
    round: bool | None
    """Round numbers and cut times that have more digits than their column."""
    truncate_strings: bool | None
    """Cut text that is longer than its column."""
    decimal_mark: Literal["point", "comma"] | str | None
    """What stands before a number's fraction, where the values leave it open: point or comma."""
    date_format: str | None
    """The form of dates, in the codes of strptime, such as %d/%m/%Y."""
    time_format: str | None
    """The form of times of day."""
    timestamp_format: str | None
    """The form of timestamps."""
    time_zone: str | None
    """The zone of times that have none, where the column has one, and the other way round."""
    bytes: Literal["hex", "base64", "text"] | str | None
    """How text spells the values of binary columns: hex, base64 or text."""
    column_format: Mapping[str, object] | None
    """The form of one column's dates or times."""
    dry_run: bool | None
    """Report what the write would do, and change nothing."""
    rejects: str | os.PathLike[str] | None
    """The file that rejected rows are added to."""
    skip_other_sources: bool | None
    """Pass over a feed's events of other tables, instead of refusing them."""
    stream: bool | None
    """Read standard input or watch a folder without end, and commit as the rows come."""
    batch_size: float | None
    """Commit after this many rows."""
    flush_interval: str | int | datetime.date | datetime.timedelta | None
    """Commit when a row has waited this long, such as 500ms or 2m."""
    until_idle: bool | None
    """Stream the folder's new files or the database's changes until now, and then end."""
    replicate: bool | None
    """Copy the tables from PostgreSQL, and then follow their changes."""
    slot: str | None
    """The name of the slot and of its publication."""
    copy_again: str | Sequence[str] | None
    """Copy these tables, or all, from their source again."""
    drop: bool | None
    """Remove the slot and its publication from the source, and leave the tables as they are."""
    format: (
        Literal[
            "parquet",
            "csv",
            "jsonl",
            "arrow",
            "avro",
            "xlsx",
            "debezium",
            "maxwell",
            "canal",
            "wal2json",
            "dms",
            "delta",
        ]
        | str
        | None
    )
    """The input's format, where its name does not tell: parquet, csv, jsonl, arrow, avro, xlsx, debezium, maxwell,
    canal, wal2json, dms or delta."""
    encoding: str | None
    """The encoding of text without a byte-order mark, such as windows-1252."""
    columns: str | Sequence[str] | None
    """The columns to load, by name, position from 1 or range, as in id,4,7..9."""
    skip_columns: str | Sequence[str] | None
    """The columns to leave out."""
    by_position: bool | None
    """Match the input's columns to the table's by position, whatever their names."""
    rename: Mapping[str, object] | None
    """Give a column, by name or position, another name."""
    flatten: bool | None
    """Make a column PARENT_MEMBER of each member of a struct or a JSON object."""
    omitted_is_null: bool | None
    """Take a member that a JSON object leaves out for NULL, if other objects of the write have it."""
    file_order: Literal["name", "arrival"] | str | None
    """What orders a folder's files: name, or arrival if their names mean nothing."""
    limit: float | None
    """Read at most this many rows."""
    input_options: Mapping[str, object] | None
    """An option of the input's cloud store, database or Delta table."""
    source: str | None
    """The table to read from a database, or whose events to take from a feed, as TABLE or SCHEMA.TABLE."""
    source_schema: str | os.PathLike[str] | None
    """The types of events that lack their schema: one event that has it, or a table definition."""
    query: str | None
    """Read the rows of this query."""
    cursor: str | None
    """Read on from last time by this column, such as updated_at or a serial number."""
    cursor_lag: str | None
    """How far back a cursor looks for rows that were committed late, as a time or a number."""
    source_name: str | None
    """The name under which the table stores its cursor."""
    changes: bool | None
    """Read a Delta table's changes since the version that was last taken, and the first time its rows."""
    delimiter: str | None
    """The character between cells, or `tab`."""
    quote: str | None
    """The character around a cell, or '' for none."""
    escape: str | None
    """The character that makes the next one plain, or with n, r or t a control character."""
    comment: str | None
    """Pass over lines that start with this."""
    null_string: str | None
    """The text of NULL; an empty cell is then empty text."""
    trim: bool | None
    """Remove the spaces around cells that are not in quotes."""
    sheet: str | None
    """The sheet of a workbook that has several with data."""
    no_header: bool | None
    """The first row is data; without column names, columns match by position."""
    column_names: str | Sequence[str] | None
    """Names for the file's columns, in place of its header's."""
    skip_lines: float | None
    """Pass over this many lines first, instead of looking for a title; the next is the header."""
    skip_footer: float | None
    """Pass over this many rows at the end, instead of looking for totals."""


class RunOptions(TypedDict, total=False):
    """The options of `run`."""

    redefine: bool | None
    forget_guesses: bool | None
    batch_id: str | None
    batch_number: float | None
    reapply: bool | None
    trust_batch_id: bool | None
    redo: bool | None
    before: str | None
    keep_undo: str | int | datetime.date | datetime.timedelta | None
    dry_run: bool | None
    stream: bool | None
    batch_size: float | None
    flush_interval: str | int | datetime.date | datetime.timedelta | None
    until_idle: bool | None
    slot: str | None
    copy_again: str | Sequence[str] | None
    drop: bool | None


class ReplicateOptions(TypedDict, total=False):
    """The options of `replicate`."""

    mode: (
        Literal[
            "append",
            "overwrite",
            "overwrite-by-key",
            "insert",
            "insert-missing",
            "type-1",
            "type-1-identity",
            "type-2",
            "cdc",
            "merge",
        ]
        | str
        | None
    )
    key: str | Sequence[str] | None
    schema: Literal["strict", "ignore", "evolve", "replace"] | str | None
    names: Literal["as-given", "snake"] | str | None
    soft_delete: str | None
    open_end: str | int | datetime.date | datetime.timedelta | None
    valid_from: str | None
    valid_to: str | None
    is_current: str | None
    on_error: Literal["abort", "skip", "permissive"] | str | None
    rejects_table: str | None
    max_rejects: float | None
    round: bool | None
    truncate_strings: bool | None
    rejects: str | os.PathLike[str] | None
    batch_size: float | None
    flush_interval: str | int | datetime.date | datetime.timedelta | None
    until_idle: bool | None
    slot: str | None
    copy_again: str | Sequence[str] | None
    drop: bool | None
    skip_columns: str | Sequence[str] | None
    input_options: Mapping[str, object] | None


class VerifyOptions(TypedDict, total=False):
    """The options of `verify`."""

    key: str | Sequence[str] | None
    op_column: str | None
    op_map: Mapping[str, object] | None
    null_keys: Literal["refuse", "match"] | str | None
    duplicates: Literal["refuse", "allow"] | str | None
    set: Mapping[str, object] | None
    exclude: str | Sequence[str] | None
    schema: Literal["strict", "ignore", "evolve", "replace"] | str | None
    unchanged_value: str | None
    names: Literal["as-given", "snake"] | str | None
    derive: str | Sequence[str] | Mapping[str, str] | None
    transformations: str | None
    filter: str | Sequence[str] | Mapping[str, str] | None
    check: str | Sequence[str] | Mapping[str, str] | None
    delete_when: str | None
    lookup: Mapping[str, Mapping[str, Any]] | None
    sequence: str | Sequence[str] | None
    prefer: Literal["higher", "lower"] | str | None
    where: Mapping[str, object] | None
    on_error: Literal["abort", "skip", "permissive"] | str | None
    max_rejects: float | None
    round: bool | None
    truncate_strings: bool | None
    decimal_mark: Literal["point", "comma"] | str | None
    date_format: str | None
    time_format: str | None
    timestamp_format: str | None
    time_zone: str | None
    bytes: Literal["hex", "base64", "text"] | str | None
    column_format: Mapping[str, object] | None
    format: (
        Literal[
            "parquet",
            "csv",
            "jsonl",
            "arrow",
            "avro",
            "xlsx",
            "debezium",
            "maxwell",
            "canal",
            "wal2json",
            "dms",
            "delta",
        ]
        | str
        | None
    )
    encoding: str | None
    columns: str | Sequence[str] | None
    skip_columns: str | Sequence[str] | None
    by_position: bool | None
    rename: Mapping[str, object] | None
    flatten: bool | None
    omitted_is_null: bool | None
    file_order: Literal["name", "arrival"] | str | None
    limit: float | None
    input_options: Mapping[str, object] | None
    source: str | None
    source_schema: str | os.PathLike[str] | None
    query: str | None
    cursor: str | None
    cursor_lag: str | None
    source_name: str | None
    changes: bool | None
    delimiter: str | None
    quote: str | None
    escape: str | None
    comment: str | None
    null_string: str | None
    trim: bool | None
    sheet: str | None
    no_header: bool | None
    column_names: str | Sequence[str] | None
    skip_lines: float | None
    skip_footer: float | None


class EraseOptions(TypedDict, total=False):
    """The options of `erase`."""

    key: str | Sequence[str] | None
    names: Literal["as-given", "snake"] | str | None
    derive: str | Sequence[str] | Mapping[str, str] | None
    filter: str | Sequence[str] | Mapping[str, str] | None
    rejects_table: str | None
    decimal_mark: Literal["point", "comma"] | str | None
    date_format: str | None
    time_format: str | None
    timestamp_format: str | None
    time_zone: str | None
    bytes: Literal["hex", "base64", "text"] | str | None
    column_format: Mapping[str, object] | None
    dry_run: bool | None
    format: (
        Literal[
            "parquet",
            "csv",
            "jsonl",
            "arrow",
            "avro",
            "xlsx",
            "debezium",
            "maxwell",
            "canal",
            "wal2json",
            "dms",
            "delta",
        ]
        | str
        | None
    )
    encoding: str | None
    columns: str | Sequence[str] | None
    skip_columns: str | Sequence[str] | None
    by_position: bool | None
    rename: Mapping[str, object] | None
    flatten: bool | None
    omitted_is_null: bool | None
    file_order: Literal["name", "arrival"] | str | None
    limit: float | None
    input_options: Mapping[str, object] | None
    source: str | None
    source_schema: str | os.PathLike[str] | None
    query: str | None
    cursor: str | None
    cursor_lag: str | None
    source_name: str | None
    changes: bool | None
    delimiter: str | None
    quote: str | None
    escape: str | None
    comment: str | None
    null_string: str | None
    trim: bool | None
    sheet: str | None
    no_header: bool | None
    column_names: str | Sequence[str] | None
    skip_lines: float | None
    skip_footer: float | None
