"""Power cuts, full disks and a failing network, on a real file system and a real S3 server."""

import http.client
import json
import random
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pytest
from delta_tables import UPSERT, as_file, both_kinds, files, options, query, read, refusal, run, with_delta_rs, write


def rows(ids, v):
    return [{"id": id, "p": f"p{id % 2}", "v": v} for id in ids]


@both_kinds
def test_files_and_folders_are_synced_before_the_commit_and_the_log_after_it(tmp_path, configuration):
    table, trace = tmp_path / "new" / "t", tmp_path / "trace"
    strace = ["strace", "-f", "-y", "-e", "trace=fsync,link,linkat", "-o", trace]
    for feed in [rows(range(10), "a"), rows([1, 2], "b")]:
        before = files(table)
        flags = [*UPSERT, "--partition-by", "p", *options(configuration)]
        run("write", as_file(tmp_path / "feed.parquet", feed), "--to", table, *flags, under=strace)
        earlier, draft, later = re.split(r'link(?:at)?\([^"]*"([^"]+)"', trace.read_text())
        new = [path for path in files(table) if path not in before and path.suffix != ".json"]
        needed = {draft, *new, *(path.parent for path in new), *([] if before else [table, table.parent, tmp_path])}
        assert len(new) >= 2 and set(map(str, needed)) <= set(re.findall(r"fsync\(\d+<([^>]+)>", earlier))
        assert f"<{table}/_delta_log>" in later


@pytest.mark.parametrize("call", ["fsync", "linkat"])
def test_a_full_disk_is_named_and_nothing_stays(tmp_path, call):
    table = tmp_path / "t"
    write(table, rows(range(10), "a"), *UPSERT)
    strace = ["strace", "-f", "-o", "/dev/null", "-e", f"inject={call}:error=ENOSPC"]
    assert "free some space" in refusal(table, rows([1], "b"), *UPSERT, under=strace)
    assert read(table) == rows(range(10), "a")


def test_a_file_that_is_cut_short_is_removed(tmp_path):
    table = tmp_path / "t"
    write(table, rows(range(20_000), "a"), *UPSERT)
    limited = ["sh", "-c", 'trap "" XFSZ; ulimit -f 16; exec "$@"', "sh"]
    assert "too large" in refusal(table, rows([1], "b"), *UPSERT, under=limited)


class Proxy:
    """Stands before the S3 server. `meddle` sees each request, and may return what to do instead of passing it on."""

    def __init__(self, bucket, folder):
        self.bucket, self.folder, self.requests, self.meddle = bucket, folder, [], lambda method, path: None
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            def relay(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                fault = proxy.meddle(self.command, self.path)
                if fault == "refuse":
                    return self.send_error(400)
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
                self.wfile.write(content)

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


@pytest.fixture
def s3(bucket, tmp_path):
    proxy = Proxy(bucket, tmp_path)
    yield proxy
    proxy.server.shutdown()


def noise(count):
    rng = random.Random(1)
    return pa.table({"id": range(count), "v": [rng.randbytes(1000) for _ in range(count)]})


def test_a_commit_whose_reply_is_lost_counts_once(s3):
    s3.write(rows([1], "a"), "--mode", "append")
    s3.meddle = lambda method, path: method == "PUT" and path.endswith("01.json") and "lose the reply"
    assert s3.write(rows([2], "a"), "--mode", "append")["tables"][0]["inserted"] == 1
    assert query(s3.url, **s3.direct) == rows([1, 2], "a")


def test_a_store_that_ignores_the_condition_is_refused(s3):
    s3.meddle = lambda method, path: "accept anyway"
    assert "conditional puts" in s3.write(rows([1], "a"), "--mode", "append", succeeds=False)["error"]["message"]
    assert s3.objects() == []


def test_a_failed_upload_is_named_and_removed(s3):
    s3.write(noise(1), "--mode", "append")
    before = s3.objects()
    s3.meddle = lambda method, path: "partNumber=2" in path and "refuse"
    message = s3.write(noise(20_000), "--mode", "append", succeeds=False)["error"]["message"]
    assert "cannot" in message and ".parquet" in message and s3.bucket.keys["aws_secret_access_key"] not in message
    assert s3.objects() == before
    assert "Uploads" not in s3.bucket.client.list_multipart_uploads(Bucket=s3.bucket.name)


def test_large_files_go_up_in_parts_and_only_their_keys_come_down(s3):
    s3.write(noise(20_000), *UPSERT, "-o", "delta.enableDeletionVectors=true")
    assert sum("partNumber" in path for _, path, _ in s3.requests) == 3
    s3.requests.clear()
    s3.write([{"id": 5, "v": b"new"}], *UPSERT)
    assert sum(size for _, _, size in s3.requests) < 1 << 20
    run("compact", "--to", s3.url, "--vacuum", "--retain-hours", "0", "--force", *s3.flags)
    assert sum("_delta_log" not in name and "_mergesink" not in name for name in s3.objects()) == 1
    assert with_delta_rs(s3.url, **s3.direct).num_rows == 20_000
    assert query(s3.url, "id = 5", **s3.direct) == [{"id": 5, "v": b"new"}]
