"""A destination for dlt. Each load package becomes one write, under the load's id.

pipeline = dlt.pipeline("shop", destination=mergesink.dlt.destination("lake"), dataset_name="shop")
"""

from __future__ import annotations

import dataclasses
import datetime
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow
from dlt.common import json
from dlt.common.configuration import configspec
from dlt.common.configuration.container import Container
from dlt.common.destination import Destination, DestinationCapabilitiesContext
from dlt.common.destination.client import (
    DestinationClientDwhConfiguration,
    JobClientBase,
    LoadJob,
    StateInfo,
    StorageSchemaInfo,
    WithStateSync,
)
from dlt.common.destination.exceptions import DestinationTerminalException, DestinationTransientException
from dlt.common.schema.utils import get_nested_tables, has_table_seen_data
from dlt.common.storages.load_package import LoadPackageStateInjectableContext, ParsedLoadJobFileName
from dlt.common.typing import TSecretStrValue
from dlt.destinations.job_impl import FinalizedLoadJob

import mergesink
from mergesink import _dlt_hints


@configspec
class Configuration(DestinationClientDwhConfiguration):
    """The destination's settings, which dlt also finds under `destination.mergesink`."""

    destination_type: str = dataclasses.field(default="mergesink", init=False, repr=False, compare=False)
    dataset_name: str | None = dataclasses.field(default=None, init=False, repr=False, compare=False)  # type: ignore[assignment]
    to: TSecretStrValue = dataclasses.field(default=None, repr=False)  # type: ignore[assignment]
    options: dict[str, Any] | None = dataclasses.field(default=None, repr=False)
    tables: dict[str, Any] | None = None

    def __str__(self) -> str:
        return "mergesink"


class Client(JobClientBase, WithStateSync):
    """Lets dlt's jobs pass, and writes all of their files when the load completes."""

    config: Configuration

    def complete_load(self, load_id: str) -> None:
        package = Container()[LoadPackageStateInjectableContext]
        files: dict[str, list[str]] = defaultdict(list)
        folder = package.storage.storage.make_full_path(
            package.storage.get_job_state_folder_path(load_id, "completed_jobs")
        )
        for entry in sorted(os.scandir(folder), key=lambda entry: (entry.stat().st_mtime_ns, entry.name)):
            files[ParsedLoadJobFileName.parse(entry.name).table_name].append(entry.path)
        # A replace also empties the nested tables that have no rows in this load.
        for root in [name for name in files if self.should_truncate_table_before_load(name)]:
            for nested in get_nested_tables(self.schema.tables, root):
                if has_table_seen_data(nested):
                    files.setdefault(str(nested["name"]), [])
        # The pipeline's state goes last, so that it never runs ahead of its rows.
        names = sorted(files, key=lambda name: name == self.schema.state_table_name)
        tables = [self._table(name, files[name], package.state["created_at"]) for name in names]
        if self.get_stored_schema_by_hash(self.schema.stored_version_hash) is None:
            tables.insert(0, self._schema_version())
        try:
            if tables:
                mergesink.write_all(tables, self.config.to, options=self.config.options, batch_id=f"dlt:{load_id}")
        except mergesink.Error as error:
            failure = DestinationTransientException if error.is_transient else DestinationTerminalException
            raise failure(f'{error} (a table takes options as `tables={{"NAME": {{...}}}}`)') from error

    def _table(self, name: str, paths: list[str], created_at: object) -> mergesink.Table:
        hints = self.prepare_load_table(name)
        options = _dlt_hints.write_options(hints, created_at) | (self.config.tables or {}).get(name, {})
        return mergesink.Table(_dlt_hints.batches(hints, paths, self.capabilities), self._name(name), **options)

    def _schema_version(self) -> mergesink.Table:
        """The row from which another machine restores dlt's schema."""
        schema, now = self.schema, datetime.datetime.now(datetime.timezone.utc)
        text = json.dumps(schema.to_dict())
        row = StorageSchemaInfo(
            schema.stored_version_hash, schema.name, schema.version, schema.ENGINE_VERSION, now, text
        )
        return mergesink.Table([row], self._name(schema.version_table_name), mode="append", trust_batch_id=True)

    def _stored(self, table: str) -> list[dict[str, Any]]:
        """The rows of one of dlt's own tables."""
        try:
            rows = mergesink.read(self.config.to, self._name(table), options=self.config.options)
        except mergesink.NotFoundError:
            return []
        return [{name.lower(): value for name, value in row.items()} for row in pyarrow.table(rows).to_pylist()]

    def _latest_schema(self, column: str, value: str | None) -> StorageSchemaInfo | None:
        rows = [row for row in self._stored(self.schema.version_table_name) if value in (None, row[column])]
        return StorageSchemaInfo(**max(rows, key=lambda row: row["inserted_at"])) if rows else None

    def _name(self, table: str) -> str:
        parts = [self.config.normalize_dataset_name(self.schema), table]
        return ".".join(part for part in parts if part)

    def verify_schema(self, only_tables: Iterable[str] | None = None, new_jobs: Any = None) -> Any:
        tables = super().verify_schema(only_tables, new_jobs)  # type: ignore[arg-type]
        state = Container().get(LoadPackageStateInjectableContext)
        for hints in tables:
            _dlt_hints.write_options(hints, None)
        if state and (state.state.get("dropped_tables") or state.state.get("truncated_tables")):
            raise DestinationTerminalException(_NO_DROPS)
        return tables

    def create_load_job(self, table: Any, file_path: str, load_id: str, restore: bool = False) -> LoadJob:
        return FinalizedLoadJob(file_path)

    def get_stored_state(self, pipeline_name: str) -> StateInfo | None:
        own = [state for state in self._stored(self.schema.state_table_name) if state["pipeline_name"] == pipeline_name]
        latest = max(own, key=lambda state: state["_dlt_load_id"], default=None)
        return None if latest is None else StateInfo.from_normalized_mapping(latest, self.schema.naming)

    def get_stored_schema(self, schema_name: str | None = None) -> StorageSchemaInfo | None:
        return self._latest_schema("schema_name", schema_name)

    def get_stored_schema_by_hash(self, version_hash: str) -> Any:
        return self._latest_schema("version_hash", version_hash)

    def initialize_storage(self, truncate_tables: Iterable[str] | None = None) -> None:
        """A write creates its tables, and a replace empties them in its own commit."""

    def is_storage_initialized(self) -> bool:
        return True

    def drop_storage(self) -> None:
        raise DestinationTerminalException(_NO_DROPS)

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        """No connection outlives a write."""


_NO_DROPS = (
    "mergesink drops no table; call the pipeline's abort_packages(), and then drop the table yourself"
    ' or load it with write_disposition="replace"'
)


class destination(Destination[Configuration, Client]):
    """Loads into any destination of mergesink.

    Args:
        to: A folder of Delta tables, or a connector's URL.
        options: The destination's own options.
        tables: For a table's name, options of its write that win over those of dlt's hints.
    """

    spec = Configuration

    def __init__(
        self,
        to: str | os.PathLike[str] | None = None,
        options: Mapping[str, object] | None = None,
        tables: Mapping[str, Mapping[str, object]] | None = None,
        destination_name: str = "mergesink",
        **kwargs: Any,
    ) -> None:
        location = None if to is None else os.fspath(to)
        super().__init__(to=location, options=options, tables=tables, destination_name=destination_name, **kwargs)

    def _raw_capabilities(self) -> DestinationCapabilitiesContext:
        capabilities = DestinationCapabilitiesContext.generic_capabilities("parquet")
        capabilities.supported_loader_file_formats = ["parquet"]
        capabilities.supported_merge_strategies = ["delete-insert", "upsert", "scd2", "insert-only"]
        capabilities.supported_replace_strategies = ["truncate-and-insert", "insert-from-staging", "staging-optimized"]
        capabilities.max_identifier_length = capabilities.max_column_identifier_length = 63
        # A list stays in its row as JSON, so that a merge or a delete takes it along.
        capabilities.max_table_nesting = 0
        return capabilities

    @property
    def client_class(self) -> type[Client]:
        return Client
