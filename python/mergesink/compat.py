"""Two calls of other tools, with their own arguments: a Spark `delta_merge` function, and a Snowflake `MergeCfg`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any, TypeVar

from mergesink._calls import Location, given
from mergesink.errors import UsageError
from mergesink.writing import Table, run_tables

_Frame = TypeVar("_Frame")

SqlCommonValidateException = UsageError
"""What `MergeCfg.validate` raises, under the name that its callers catch."""


def delta_merge(
    spark: object,
    dataframe: _Frame,
    partition_by: Sequence[str] | None,
    merge_type: str | None,
    merge_predicate: Sequence[str] | None,
    type_2_keys: Sequence[str] | None,
    delta_file_path: Location,
    delta_db: str | None,
    dest_table: str | None,
    table_def: Any = None,
    identity_col: str | None = None,
    type_1_column_exclusions: Sequence[str] | None = (),
    truncate_dest: bool = False,
    **kwargs: Any,
) -> _Frame:
    """Merges a frame into the Delta table at `delta_file_path`, and returns the frame.

    `spark` is not used. Callers must pass every argument, so those that the merge type has no use for are passed
    over. `kwargs` are options of `mergesink.write`.
    """
    mode = (merge_type or "overwrite").lower()
    is_keyed, is_updating = mode not in ("overwrite", "append"), mode.startswith("type-")
    entry = {
        "merge_type": mode,
        "delta_file_path": delta_file_path,
        "delta_db": delta_db if dest_table else None,
        "dest_table": dest_table,
        "partition_by": partition_by,
        "merge_predicate": merge_predicate if is_keyed else None,
        "type_2_keys": type_2_keys if mode == "type-2" else None,
        "table_def": table_def.jsonValue() if hasattr(table_def, "jsonValue") else table_def,
        "identity_col": identity_col if is_keyed else None,
        "type_1_column_exclusions": type_1_column_exclusions if is_updating else None,
        "truncate_dest": truncate_dest and mode != "overwrite",
    }
    options, memory_limit, progress = (kwargs.pop(name, None) for name in ("options", "memory_limit", "progress"))
    table = Table(dataframe, "")
    is_empty = {name for name, value in entry.items() if isinstance(value, Sized) and len(value) == 0}
    table.entry = given({name: value for name, value in entry.items() if name not in is_empty} | kwargs)
    run_tables("write", [table], None, options, memory_limit, progress=progress)
    return dataframe


@dataclass(frozen=True)
class MergeCfg(Mapping[str, Any]):
    """How rows with `i`, `u` and `d` markers meet a table. It unpacks into the options of a write:

    mergesink.write(frame, url, "orders", **MergeCfg(on=["order_id"], op_column="op"))
    """

    on: Sequence[str]
    op_column: str

    def validate(self) -> None:
        """Checks that `on` names a key, and that `op_column` is none of them."""
        if not self._keys():
            raise UsageError("`on` names no column; give at least one key")
        if _stored_name(self.op_column) in map(_stored_name, self._keys()):
            raise UsageError(f"`op_column` is {self.op_column}, which is also a key; take it out of `on`")

    def _keys(self) -> list[str]:
        return [self.on] if isinstance(self.on, str) else list(self.on)

    def _entry(self) -> dict[str, Any]:
        self.validate()
        return {"if_table_exists": "merge", "on": self._keys(), "op_column": self.op_column}

    def __getitem__(self, name: str) -> Any:
        return self._entry()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entry())

    def __len__(self) -> int:
        return len(self._entry())


def _stored_name(name: str) -> str:
    """A name as Snowflake stores it."""
    is_quoted = len(name) > 1 and name[0] == name[-1] == '"'
    return name[1:-1].replace('""', '"') if is_quoted else name.upper()
