"""Seeds and drops the conformance suite's tables with pyiceberg, and reads them with that or another engine.

It answers each line of JSON.
"""

import functools
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pyarrow as pa
import requests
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
    # pyiceberg writes booleans as RLE, which Spark reads only row by row. Other tables keep its default reader.
    by_row = {"read.parquet.vectorization.enabled": "false"} if pa.bool_() in rows.schema.types else {}
    table = catalog.create_table(name, rows.schema, properties=TINY | by_row)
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


def in_single_file(uri):
    """The URL of a proxy that passes one request at a time. SeaweedFS 4.18 accepts several commits on one base."""

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = requests.request(self.command, uri + self.path, data=body, timeout=60)
            self.send_response_only(reply.status_code)
            self.end_headers()
            self.wfile.write(reply.content)

        do_GET = do_POST = do_DELETE = forward

    class Server(HTTPServer):
        request_queue_size = 128

    server = Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def proxy(catalog, name, request):
    return in_single_file(request["catalog"]["uri"])


for line in sys.stdin:
    request = json.loads(line)
    try:
        catalog = open_catalog(json.dumps(request["catalog"]))
        action = {"seed": seed, "read": read, "drop": drop, "proxy": proxy}[request["action"]]
        answer = {"rows": action(catalog, (request["place"], request["table"]), request)}
    except Exception as error:
        answer = {"error": repr(error)}
    print(json.dumps(answer), flush=True)
