"""Turns the Python values that the native module does not know into ones that it does."""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import sys
import uuid
from collections.abc import Mapping
from typing import Any


def classify(value: Any) -> tuple[str, object]:
    """The value's kind, with its text, or with a plain value of the same meaning."""
    pandas, numpy = sys.modules.get("pandas"), sys.modules.get("numpy")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return "plain", None
    if isinstance(value, datetime.datetime):
        if value.utcoffset() is None:
            return "timestamp", value.isoformat()
        return "instant", value.astimezone(datetime.timezone.utc).isoformat()
    if isinstance(value, datetime.date):
        return "date", value.isoformat()
    if isinstance(value, datetime.time):
        return "time" if value.tzinfo is None else "plain", value.isoformat()
    if isinstance(value, decimal.Decimal):
        return ("decimal", format(value, "f")) if value.is_finite() else ("plain", float(value))
    if isinstance(value, int):
        return "decimal", str(int(value))
    if isinstance(value, enum.Enum):
        return "plain", value.value
    if isinstance(value, uuid.UUID) or (pandas and isinstance(value, pandas.Period)):
        return "plain", str(value)
    if isinstance(value, bytearray | memoryview):
        return "plain", bytes(value)
    if isinstance(value, Mapping):
        return "plain", dict(value)
    if dataclasses.is_dataclass(value):
        return "plain", {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(type(value), "model_dump"):
        return "plain", value.model_dump()
    if type(value).__module__ == "sqlite3" and hasattr(value, "keys"):
        return "plain", dict(value)
    if numpy and isinstance(value, numpy.ndarray):
        return "plain", list(value)
    if numpy and isinstance(value, numpy.generic):
        return _of_numpy(value, numpy)
    return "unknown", type(value).__name__


def _of_numpy(value: Any, numpy: Any) -> tuple[str, object]:
    if isinstance(value, numpy.datetime64):
        if numpy.isnat(value):
            return "plain", None
        # Its `item()` is a bare number where it has nanoseconds.
        return ("timestamp", str(value)) if isinstance(value.item(), int) else ("plain", value.item())
    if isinstance(value, numpy.timedelta64):
        return "unknown", "timedelta64"
    # A float32 means the digits that it prints.
    return "plain", float(str(value)) if isinstance(value, numpy.floating) else value.item()
