"""Makes the writes of the conformance suite's cases through the Python package. It answers each line of JSON."""

import json
import logging
import re
import sys
import tempfile
from pathlib import Path

import pyarrow as pa

sys.path.insert(0, str(Path(__file__).parents[3] / "python"))
import mergesink


def report_of(request, rejects):
    write = request["write"]
    if request["undo"]:
        batch = {name: write[name] for name in ("batch_id", "batch_number", "dry_run")}
        return mergesink.undo(request["to"], write["table"], **batch)
    # The cases are the library's, which takes an input without rows for intended.
    write["allow_empty"] |= (write["mode"] == "overwrite" or write["truncate"]) and not write["delete_missing"]
    write["rejects"] = rejects if write["on_error"] != "abort" else None
    return mergesink.write(pa.ipc.open_stream(bytes.fromhex(request["rows"])), request["to"], **write)


def with_flags(message):
    """The message as the cases expect it."""

    def flag(name, value):
        return f"--{name.replace('_', '-')}" + (f" {value}" if value else "")

    known = "|".join(option["name"] for option in json.loads(mergesink._native.declarations()))
    respelt = re.sub(rf'`({known})(?:=True|="([\w-]+)")?`', lambda found: flag(*found.groups()), message)
    return f"{message}\n{respelt}"


logging.getLogger("mergesink").disabled = True
with tempfile.TemporaryDirectory() as folder:
    for number, line in enumerate(sys.stdin):
        try:
            answer = {"table": report_of(json.loads(line), f"{folder}/{number}.csv").to_dict()["tables"][0]}
        except mergesink.Error as error:
            answer = {"error": [error.kind, with_flags(str(error))]}
        print(json.dumps(answer), flush=True)
