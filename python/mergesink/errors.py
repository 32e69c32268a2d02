"""The exceptions, one for each kind of failure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any


class Error(Exception):
    """Any failure of mergesink. Its message has the cause and a remedy, and never a secret."""

    kind: str = "error"
    """The kind, as the command's JSON names it."""
    table: str | None = None
    column: str | None = None
    committed: Sequence[str] = ()
    """The tables of the write that were committed all the same."""
    is_retry_safe: bool = True
    """Whether the same call can be repeated without applying a row twice."""
    is_transient: bool = False
    """Whether the same call may succeed later."""


class UsageError(Error, ValueError):
    """The options are unknown, incomplete or contradict each other."""

    kind = "usage"


class UnsupportedError(Error):
    """The destination or the table cannot do what was asked."""

    kind = "unsupported"


class NotFoundError(Error):
    """The table does not exist."""

    kind = "not_found"


class DataError(Error):
    """The input is at fault."""


class InputError(DataError):
    """The input cannot be read, or looks like an accident."""

    kind = "input"


class SchemaError(DataError):
    """The input's columns do not fit the table's."""

    kind = "schema"


class BadRowError(DataError):
    """A value does not fit its column, or breaks a constraint."""

    kind = "bad_row"


class DuplicateKeyError(DataError):
    """A key appears twice where it may appear once."""

    kind = "duplicate_key"


class DestinationError(Error):
    """The destination has failed."""

    kind = "destination"


class ConnectionFailedError(DestinationError):
    """The destination cannot be reached, or the connection broke before the commit."""

    kind = "connection"


class ConflictError(DestinationError):
    """Other writers kept getting in the way."""

    kind = "conflict"


class CommitUnknownError(DestinationError):
    """The commit may or may not have happened. Only a batch id makes a retry safe."""

    kind = "commit_unknown"


class InternalError(Error):
    """A fault of mergesink itself."""

    kind = "internal"


_BY_KIND = {own.kind: own for own in list(globals().values()) if isinstance(own, type) and issubclass(own, Error)}


def from_details(details: Mapping[str, Any]) -> Error:
    """The exception for an error of the native module."""
    error = _BY_KIND.get(details["kind"], Error)(details["message"])
    vars(error).update({name: value for name, value in details.items() if name != "message"})
    return error
