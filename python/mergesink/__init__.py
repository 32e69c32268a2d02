"""Merges data frames, files and change feeds into Delta Lake, Iceberg, SQL databases, Snowflake and Kinetica.

import mergesink
report = mergesink.write(frame, "lake/orders", mode="upsert", key="id")
"""

from mergesink._native import VERSION as __version__
from mergesink.aio import run_async, write_all_async, write_async
from mergesink.errors import (
    BadRowError,
    CommitUnknownError,
    ConflictError,
    ConnectionFailedError,
    DataError,
    DestinationError,
    DuplicateKeyError,
    Error,
    InputError,
    InternalError,
    NotFoundError,
    SchemaError,
    UnsupportedError,
    UsageError,
)
from mergesink.reading import Rows, read
from mergesink.reports import Reject, Rejects, Report, TableReport
from mergesink.tasks import alter, compact, erase, history, infer, status, undo, verify
from mergesink.writing import Table, replicate, run, write, write_all

__all__ = [
    "BadRowError",
    "CommitUnknownError",
    "ConflictError",
    "ConnectionFailedError",
    "DataError",
    "DestinationError",
    "DuplicateKeyError",
    "Error",
    "InputError",
    "InternalError",
    "NotFoundError",
    "Reject",
    "Rejects",
    "Report",
    "Rows",
    "SchemaError",
    "Table",
    "TableReport",
    "UnsupportedError",
    "UsageError",
    "__version__",
    "alter",
    "compact",
    "erase",
    "history",
    "infer",
    "read",
    "replicate",
    "run",
    "run_async",
    "status",
    "undo",
    "verify",
    "write",
    "write_all",
    "write_all_async",
    "write_async",
]
