"""A failing network in front of a real S3 server."""

import http.client
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from delta_tables import as_file, options, run


class Proxy:
    """Stands before the S3 server. `meddle` sees each request, and may return what to do instead of passing it on."""

    def __init__(self, bucket, folder):
        self.bucket, self.folder, self.requests, self.meddle = bucket, folder, [], lambda method, path: None
        # The seconds between the pieces of a reply that trickles.
        self.pause, proxy = 0.0, self

        class Handler(BaseHTTPRequestHandler):
            def relay(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                fault = proxy.meddle(self.command, self.path)
                if fault in ("refuse", "forbid", "be busy"):
                    return self.send_error({"refuse": 400, "forbid": 403, "be busy": 503}[fault])
                server = http.client.HTTPConnection(bucket.server.removeprefix("http://"))
                server.request(self.command, self.path, body, dict(self.headers))
                reply = server.getresponse()
                status, content = reply.status, reply.read()
                proxy.requests.append((self.command, self.path, len(content)))
                if fault == "lose the reply":
                    return
                if fault == "accept anyway" and status == 412:
                    status = 200
                self.send_response_only(status)
                headers = {"ETag": "e", "Content-Length": len(content)} | dict(reply.getheaders())
                for name, value in {name.lower(): value for name, value in headers.items()}.items():
                    if name != "transfer-encoding":
                        self.send_header(name, value)
                self.end_headers()
                if fault == "trickle":
                    for start in range(0, len(content), 1 << 16):
                        self.wfile.write(content[start : start + (1 << 16)])
                        time.sleep(proxy.pause)
                else:
                    self.wfile.write(content[: len(content) // 2] if fault == "break off" else content)

            do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        self.url = f"s3://{bucket.name}/a b/t"
        self.flags = options(bucket.keys | {"aws_endpoint": f"http://127.0.0.1:{self.server.server_port}"})
        direct = {"aws_endpoint": bucket.server, "aws_region": "us-east-1", "aws_allow_http": "true"}
        self.direct = {"storage_options": bucket.keys | direct}

    def write(self, feed, *flags, **how):
        feed = as_file(self.folder / "feed.parquet", feed)
        return json.loads(run("write", feed, "--to", self.url, "--json", *self.flags, *flags, **how).stdout)

    def objects(self):
        return [found["Key"] for found in self.bucket.client.list_objects(Bucket=self.bucket.name).get("Contents", [])]
