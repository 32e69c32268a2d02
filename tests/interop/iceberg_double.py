"""A test double of a REST catalog. It commits one request at a time, through pyiceberg's own SQL catalog."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from pyiceberg import exceptions
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import CommitTableRequest, Table
from pyiceberg.table.metadata import new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER

CREDENTIAL = "client:double-secret"
PREFIX = "/api/v1/tenants/7/namespaces"
STATUSES = {
    exceptions.NoSuchTableError: 404,
    exceptions.NoSuchNamespaceError: 404,
    exceptions.CommitFailedException: 409,
    exceptions.TableAlreadyExistsError: 409,
    exceptions.NamespaceAlreadyExistsError: 409,
    ValueError: 400,
}


def plain(model):
    return json.loads(model.model_dump_json())


class Double:
    """`meddle` is asked before each commit, and may name a fault. Listings have one item on a page."""

    def __init__(self, catalog):
        self.catalog, self.lock, self.tokens, self.commits = catalog, threading.Lock(), {"given-token"}, 0
        self.meddle, self.vended, double = lambda: None, {}, self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                body, url = self.rfile.read(int(self.headers.get("Content-Length", 0))), urlsplit(self.path)
                is_commit = self.command == "POST" and "/tables/" in url.path
                double.commits += is_commit
                fault = double.meddle() if is_commit else None
                status, reply = 503, {}
                if fault != "fail before":
                    with double.lock:
                        status, reply = double.serve(self.command, url, self.headers, body)
                if fault == "lose the reply":
                    return
                status = {"fail after": 504, "conflict after": 409}.get(fault, status)
                content = json.dumps(reply).encode()
                self.send_response_only(status)
                self.send_header("Content-Length", len(content))
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_POST = do_DELETE = answer

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        self.url = f"iceberg+http://127.0.0.1:{self.server.server_port}/api?warehouse=main"

    def serve(self, method, url, headers, body):
        query = dict(parse_qsl(url.query))
        if url.path == "/api/v1/oauth/tokens":
            form = dict(parse_qsl(body.decode()))
            if "{client_id}:{client_secret}".format(**form) != CREDENTIAL:
                return 401, {"error": "invalid_client", "error_description": f"{form['client_secret']} is wrong"}
            self.tokens.add(token := uuid.uuid4().hex)
            return 200, {"access_token": token, "token_type": "bearer", "expires_in": 3600}
        if (token := headers.get("Authorization", "").removeprefix("Bearer ")) not in self.tokens:
            return 401, {"error": {"message": f"the token {token} is unknown"}}
        if url.path == "/api/v1/config" and query == {"warehouse": "main"}:
            return 200, {"defaults": {}, "overrides": {"prefix": "tenants/7"}}
        if not url.path.startswith(PREFIX):
            return 404, {}
        parts = [unquote(part) for part in url.path.removeprefix(PREFIX).split("/")[1:]]
        try:
            return 200, self.route(method, parts, query, json.loads(body or "null"))
        except tuple(STATUSES) as error:
            status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
            return status, {"error": {"message": str(error)}}

    def route(self, method, parts, query, body):
        catalog = self.catalog
        namespace = tuple(filter(None, (parts[0] if parts else query.get("parent", "")).split("\x1f")))

        def page(name, items):
            nth = int(query.get("pageToken", 0))
            return {name: items[nth : nth + 1], "next-page-token": str(nth + 1) if nth + 1 < len(items) else None}

        match method, parts[1:] if parts else None:
            case "GET", None:
                return page("namespaces", sorted(catalog.list_namespaces(namespace)))
            case "POST", None:
                return catalog.create_namespace(tuple(body["namespace"]))
            case "GET", []:
                return {"properties": catalog.load_namespace_properties(namespace)}
            case "DELETE", []:
                return catalog.drop_namespace(namespace)
            case "GET", ["tables"]:
                names = sorted(name[-1] for name in catalog.list_tables(namespace))
                return page("identifiers", [{"namespace": namespace, "name": name} for name in names])
            case "POST", ["tables"]:
                assert body["stage-create"]
                schema, spec = Schema(**body["schema"]), PartitionSpec(**body["partition-spec"])
                location = f"{catalog.properties['warehouse']}/db/{uuid.uuid4().hex}"
                staged = new_table_metadata(schema, spec, UNSORTED_SORT_ORDER, location, body["properties"])
                return {"metadata": plain(staged)} | self.vended
            case "GET", ["tables", name]:
                table = catalog.load_table((*namespace, name))
                return {"metadata-location": table.metadata_location, "metadata": plain(table.metadata)} | self.vended
            case "POST", ["tables", name]:
                request, named = CommitTableRequest(**body), Table((*namespace, name), None, "", None, catalog)
                return plain(catalog.commit_table(named, request.requirements, request.updates))
            case "DELETE", ["tables", name]:
                return catalog.drop_table((*namespace, name))
