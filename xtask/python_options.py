"""Prints the Python package's `options.py`, from the options that the library declares."""

import json
import subprocess
import sys
import textwrap
from typing import Any

from mergesink import _native

HEAD = '''"""The keyword arguments of each call, as `xtask/python_options.py` generates them."""

from __future__ import annotations

import datetime
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict
'''
CLASSES = [
    ("WriteOptions", "write"),
    ("RunOptions", "run"),
    ("ReplicateOptions", "replicate"),
    ("VerifyOptions", "verify"),
    ("EraseOptions", "erase"),
]
TYPES = {
    "Flag": "bool",
    "Text": "str",
    "Number": "float",
    "Columns": "str | Sequence[str]",
    "Texts": "str | Sequence[str] | Mapping[str, str]",
    "Lookups": "Mapping[str, Mapping[str, Any]]",
    "Pairs": "Mapping[str, object]",
    "TableDef": "str | os.PathLike[str] | Mapping[str, Any]",
}
TEXT_TYPES = {"FILE": "str | os.PathLike[str]", "TIME": "str | int | datetime.date | datetime.timedelta"}


def type_of(option: dict[str, Any]) -> str:
    if option["kind"] == "Choice":
        # Editors offer the names, and their other spellings pass too.
        return f"Literal{json.dumps(option['choices'])} | str"
    plain = TYPES[option["kind"]]
    return TEXT_TYPES.get(option["value"], plain) if option["kind"] == "Text" else plain


def source() -> str:
    text = HEAD
    for name, task in CLASSES:
        text += f'\n\nclass {name}(TypedDict, total=False):\n    """The options of `{task}`."""\n\n'
        for option in json.loads(_native.declarations()):
            if task == "write" or task in option["tasks"]:
                text += f"    {option['name']}: {type_of(option)} | None\n"
                if task == "write":
                    help_text = '"""' + option["help"].replace("\\", "\\\\") + '"""'
                    text += textwrap.fill(help_text, 120, initial_indent="    ", subsequent_indent="    ") + "\n"
    return text


if __name__ == "__main__":
    formatter = [sys.executable, "-m", "ruff", "format", "--line-length=120", "-"]
    subprocess.run(formatter, input=source(), text=True, check=True)
