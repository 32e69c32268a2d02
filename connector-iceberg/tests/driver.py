"""Seeds and drops the conformance suite's tables with pyiceberg, and reads them with that or another engine.

It answers each line of JSON.
"""

import functools
import json
import sys

import pyarrow as pa
from engines import Engine
from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import NoSuchTableError

# Tiny files and row groups give the pruning something to get wrong.
TINY = {"write.parquet.row-group-limit": "2", "write.target-file-size-bytes": "128"}


@functools.lru_cache(maxsize=32)
def open_catalog(properties):
    return load_catalog("default", **json.loads(properties))


engine = functools.cache(Engine)


def seed(catalog, name, request):
    rows = pa.ipc.open_stream(bytes.fromhex(request["rows"])).read_all()
    catalog.create_namespace_if_not_exists(name[:1])
    table = catalog.create_table(name, rows.schema, properties=TINY)
    if rows.num_rows:
        table.append(rows)


def read(catalog, name, request):
    try:
        table = catalog.load_table(name)
    except NoSuchTableError:
        return None
    if request["reader"] == "pyiceberg":
        rows = table.scan().to_arrow()
    else:
        rows = engine(request["reader"]).ask(query="SELECT * FROM t", metadata=table.metadata_location)
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, rows.schema) as writer:
        writer.write_table(rows)
    return stream.getvalue().to_pybytes().hex()


def drop(catalog, name, request):
    catalog.drop_table(name)


for line in sys.stdin:
    request = json.loads(line)
    try:
        catalog = open_catalog(json.dumps(request["catalog"]))
        action = {"seed": seed, "read": read, "drop": drop}[request["action"]]
        answer = {"rows": action(catalog, (request["place"], request["table"]), request)}
    except Exception as error:
        answer = {"error": repr(error)}
    print(json.dumps(answer), flush=True)
