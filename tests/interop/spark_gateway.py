"""Stands between the command and a real Sail server, to watch the calls and to put faults in their way."""

import contextlib
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from pyspark.sql.connect.proto import base_pb2 as proto

SERVICE = "/spark.connect.SparkConnectService/"


class Gateway(grpc.GenericRpcHandler):
    """`edit` may change a statement or hold it up. With `claims_batch_ids`, it answers as Delta on Spark would."""

    def __init__(self, engine, credentials=None):
        self.channel = grpc.insecure_channel(engine.removeprefix("sc://"))
        self.edit, self.after_merge, self.claims_batch_ids = lambda sql: sql, lambda: None, False
        self.calls, self.headers, self.settings, self.statements = [], [], {}, []
        # Whether a MERGE's stream ends without a result, and the token with it.
        self.interrupted, self.expires = threading.Event(), False
        self.server = grpc.server(ThreadPoolExecutor(8), [self])
        if credentials:
            self.port = self.server.add_secure_port("127.0.0.1:0", credentials)
        else:
            self.port = self.server.add_insecure_port("127.0.0.1:0")
        self.flags = ["-o", f"engine=sc://127.0.0.1:{self.port}"]
        self.server.start()

    def service(self, call):
        method = call.method.removeprefix(SERVICE)
        self.calls.append(method)
        self.headers.append(dict(call.invocation_metadata))
        if method == "Interrupt":
            self.interrupted.set()
        # On the wire, one answer is a stream of one.
        return grpc.unary_stream_rpc_method_handler(lambda request, context: self.forward(method, request, context))

    def forward(self, method, request, context):
        is_merge = False
        if method == "ReattachExecute" and self.expires:
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "the token has expired")
        if method == "Config":
            operation = proto.ConfigRequest.FromString(request).operation
            self.settings |= {pair.key: pair.value for pair in operation.set.pairs}
            if self.claims_batch_ids and operation.is_modifiable.keys:
                yield proto.ConfigResponse(pairs=[{"key": "any", "value": "true"}]).SerializeToString()
                return
        if method == "ExecutePlan":
            message = proto.ExecutePlanRequest.FromString(request)
            sql = message.plan.root.sql
            self.statements.append(sql.query)
            sql.query = self.edit(sql.query)
            request, is_merge = message.SerializeToString(), sql.query.startswith("MERGE")
            if is_merge and self.expires:
                return
        try:
            answers = list(self.channel.unary_stream(SERVICE + method)(request))
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())
        if is_merge:
            self.after_merge()
        yield from answers


class Cable:
    """Relays bytes, and breaks the connection in place of the engine's first answer to a MERGE."""

    def __init__(self, engine):
        host, port = engine.removeprefix("sc://").split(":")
        self.engine, self.has_seen_merge, self.cuts = (host, int(port)), False, 0
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.flags = ["-o", f"engine=sc://127.0.0.1:{self.listener.getsockname()[1]}"]
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, far = self.listener.accept()[0], socket.create_connection(self.engine)
                for ends in [(near, far, False), (far, near, True)]:
                    threading.Thread(target=self.relay, args=ends, daemon=True).start()

    def relay(self, source, target, is_answer):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                self.has_seen_merge |= b"MERGE INTO" in data
                # Unlike the protocol's own frames, an answer holds the session's id.
                if is_answer and self.has_seen_merge and not self.cuts and re.search(rb"-[0-9a-f]{12}", data):
                    self.cuts += 1
                    break
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)
            source.shutdown(socket.SHUT_RDWR)
