"""What the vendor's Python client knows of the protocol: each endpoint's schemas, options and allowed values."""

import functools
import inspect
import json
import re
from types import SimpleNamespace
from typing import Any

import gpudb

_client = SimpleNamespace()
gpudb.GPUdb.load_gpudb_schemas(_client)
SCHEMAS: dict[str, Any] = _client.gpudb_schemas
# The client's own schema of the envelope leaves its data unread, and so cannot encode it.
_envelope = [
    (field["name"], field["type"]) for field in json.loads(SCHEMAS["gpudb_response"]["RSP_SCHEMA_STR"])["fields"]
]
SCHEMAS["gpudb_response"]["RSP_SCHEMA"] = gpudb.protocol.Schema("record", _envelope)
METHODS = {
    "/show/tablemonitors": "show_table_monitors",
    "/insert/records/fromfiles": "insert_records_from_files",
    "/insert/records/fromquery": "insert_records_from_query",
}


class Refusal(Exception):
    """The server's answer is an error with this message."""


def decode(endpoint: str, body: bytes) -> dict[str, Any]:
    """The client's decoder passes over trailing bytes, so the request must also encode to its own length."""
    schema = SCHEMAS[endpoint]["REQ_SCHEMA"]
    request: dict[str, Any] = schema.decode(body)
    if len(schema.encode(request)) != len(body):
        raise Refusal(f"the request to {endpoint} has stray bytes")
    for field in ("options", "create_table_options"):
        for name, value in request.get(field, {}).items():
            known = options(endpoint, field)
            if name not in known:
                raise Refusal(f"Invalid option '{name}' for {endpoint}")
            if known[name].values and value not in known[name].values:
                raise Refusal(f"Invalid value '{value}' for option '{name}'")
    return request


def encode(endpoint: str, reply: dict[str, Any]) -> bytes:
    """Fields that the reply leaves out are empty."""
    schema = SCHEMAS[endpoint]["RSP_SCHEMA"]
    empty = {"string": "", "bytes": b"", "array": [], "map": {}, "boolean": False, "int": 0, "long": 0}
    return bytes(schema.encode({field.name: empty[field.data_type] for field in schema.fields} | reply))


@functools.cache
def options(endpoint: str, field: str = "options") -> dict[str, SimpleNamespace]:
    """Each option's allowed `values` and its `default`, from the client's documentation."""
    method = getattr(gpudb.GPUdb, METHODS.get(endpoint, endpoint[1:].replace("/", "_")))
    section = re.split(r"\n    \w|\nReturns", (inspect.getdoc(method) or "").split(f"\n    {field} (dict")[1])[0]
    found = {}
    for text in section.split("\n        * ")[1:]:
        default = re.search(r"default value is '(.*?)'\.( |$)", " ".join(text.split()))
        found[text.split()[0].strip("*")] = SimpleNamespace(
            values=re.findall(r"\n          \* \**(\w+)", text),
            default=default[1].replace("\\\\", "\\") if default else "",
        )
    return found
