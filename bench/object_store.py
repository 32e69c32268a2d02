"""Times merges into a real MinIO server behind 30 ms of latency, beside delta-rs, and counts their requests and bytes.

Usage: cargo xtask with-servers python bench/object_store.py MERGESINK DATA_FOLDER [RUNS]
"""

import asyncio
import os
import re
import sys
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any
from urllib.parse import urlsplit

import boto3
import pyarrow as pa
from cases import AS_OF, CASES, Case
from delta import MEGABYTE, checksum
from deltalake import DeltaTable, QueryBuilder
from measure import measure

LATENCY = 0.030
REQUEST = re.compile(rb"(?:GET|HEAD|PUT|POST|DELETE) /\S* HTTP/1\.1\r\n")
NAMES = ["vectors: trickle", "vectors: scattered", "plain: trickle", "plain: scattered"]


@dataclass
class Relay:
    """Passes bytes on to a server, those of a request only after the latency. It does not limit their rate."""

    server_port: int
    requests: list[bytes] = field(default_factory=list)
    byte_count: int = 0

    def start(self) -> int:
        """Returns its own port."""
        loop = asyncio.new_event_loop()
        listener = loop.run_until_complete(asyncio.start_server(self.connect, "127.0.0.1", 0, limit=MEGABYTE))
        threading.Thread(target=loop.run_forever, daemon=True).start()
        return int(listener.sockets[0].getsockname()[1])

    async def connect(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self.server_port, limit=MEGABYTE)
        await asyncio.gather(
            self.copy(from_client, to_server), self.copy(from_server, to_client), return_exceptions=True
        )

    async def copy(self, source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
        try:
            while data := await source.read(MEGABYTE):
                self.byte_count += len(data)
                if request := REQUEST.match(data):
                    self.requests.append(request.group())
                    await asyncio.sleep(LATENCY)
                target.write(data)
                await target.drain()
        finally:
            target.close()


@dataclass
class Store:
    client: Any
    bucket: str
    relay: Relay

    def upload(self, table: Path) -> str:
        self.clear()
        for path in filter(Path.is_file, table.rglob("*")):
            self.client.upload_file(str(path), self.bucket, f"t/{path.relative_to(table)}")
        os.sync()
        self.relay.requests, self.relay.byte_count = [], 0
        return f"s3://{self.bucket}/t"

    def clear(self) -> None:
        for found in self.client.list_objects(Bucket=self.bucket).get("Contents", []):
            self.client.delete_object(Bucket=self.bucket, Key=found["Key"])


def compare(mergesink: str, case: Case, folder: Path, store: Store, count: int) -> str:
    table, feed = case.prepare(folder)
    peer = [sys.executable, str(Path(__file__).with_name("peers.py")), "delta-rs", case.kind, ",".join(case.key)]
    writers: list[Callable[[str], float]] = [
        lambda url: measure([mergesink, "write", feed, "--to", url, *case.flags()]).seconds,
        lambda url: float(measure([*peer, url, feed, AS_OF]).output),
    ]
    seconds: list[list[float]] = [[], []]
    traffic, sums = {}, set()
    for turn in range(count):
        for nth, write in enumerate(writers):
            url = store.upload(table)
            seconds[nth].append(write(url))
            traffic[nth] = len(store.relay.requests), store.relay.byte_count / MEGABYTE
            if turn == 0:
                rows = QueryBuilder().register("t", DeltaTable(url)).execute("SELECT * FROM t")
                sums.add(tuple(checksum(pa.RecordBatchReader.from_stream(rows))))
    if len(sums) > 1:
        sys.exit(f"{case.name}: the tables differ")
    ours, theirs = map(median, seconds)
    pairs = [" / ".join(f"{own[figure]:,.0f}" for own in traffic.values()) for figure in range(2)]
    return f"| {case.name} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.1f} | {' | '.join(pairs)} |"


def open_store() -> Store:
    """A new bucket. The environment then leads every writer to it through the relay."""
    url = urlsplit(os.environ["MERGESINK_TEST_S3"])
    relay = Relay(url.port or 80)
    os.environ |= {
        "AWS_ACCESS_KEY_ID": url.username or "",
        "AWS_SECRET_ACCESS_KEY": url.password or "",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{relay.start()}",
        "AWS_REGION": "us-east-1",
        "AWS_ALLOW_HTTP": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    store = Store(boto3.client("s3", endpoint_url=f"http://127.0.0.1:{url.port}"), f"bench-{uuid.uuid4().hex}", relay)
    store.client.create_bucket(Bucket=store.bucket)
    return store


def main(mergesink: str, data: str, runs: str = "3") -> None:
    store = open_store()
    print("| Table: feed | mergesink, s | delta-rs, s | Times faster | Requests | MB |\n" + "|---" * 6 + "|")
    for case in (case for case in CASES if case.name in NAMES):
        print(compare(mergesink, case, Path(data).resolve(), store, int(runs)), flush=True)
    store.clear()


if __name__ == "__main__":
    main(*sys.argv[1:])
