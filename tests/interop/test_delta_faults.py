"""Power cuts, full disks and a failing network, on a real file system and a real S3 server."""

import random
import re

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


def noise(count):
    rng = random.Random(1)
    return pa.table({"id": range(count), "v": [rng.randbytes(1000) for _ in range(count)]})


@pytest.mark.slow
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


def load(s3, key, **how):
    """Loads an object through the proxy, and returns the table's rows, or else the error."""
    flags = [word.replace("-o", "--input-option") if word == "-o" else word for word in s3.flags]
    table = s3.folder / "loaded"
    done = run("write", f"s3://{s3.bucket.name}/{key}", "--to", table, "--mode", "overwrite", *flags, **how)
    return done.stderr if done.returncode else with_delta_rs(table)


@pytest.mark.slow
def test_a_burst_of_503s_is_waited_out(s3):
    s3.write(rows([1], "a"), "--mode", "append")
    # Each request would need eight retries for a chance.
    refusals = iter(["be busy"] * 8)
    s3.meddle = lambda method, path: method == "PUT" and path.endswith(".parquet") and next(refusals, None)
    s3.write(rows([2], "a"), "--mode", "append")
    assert next(refusals, None) is None and query(s3.url, **s3.direct) == rows([1, 2], "a")


def test_a_large_input_comes_in_ranges_and_goes_on_where_one_breaks_off(s3):
    s3.bucket.put("in.parquet", as_file(s3.folder / "in.parquet", noise(20_000)).read_bytes())
    faults = iter(["break off"] * 3)
    s3.meddle = lambda method, path: method == "GET" and path.endswith("in.parquet") and next(faults, None)
    assert sorted(load(s3, "in.parquet").to_pylist(), key=lambda row: row["id"]) == noise(20_000).to_pylist()
    sizes = [size for method, path, size in s3.requests if method == "GET" and path.endswith("in.parquet")]
    assert len(sizes) == 6 and max(sizes) == 8 << 20


@pytest.mark.slow
def test_an_input_may_take_longer_than_half_a_minute(s3):
    s3.bucket.put("in.parquet", as_file(s3.folder / "in.parquet", noise(2_500)).read_bytes())
    s3.pause, s3.meddle = 1, lambda method, path: path.endswith("in.parquet") and "trickle"
    assert load(s3, "in.parquet").num_rows == 2_500


def test_one_object_is_read_without_the_right_to_list(s3):
    s3.bucket.put("in/a.csv", b"id\n1\n")
    s3.meddle = lambda method, path: "list-type" in path and "forbid"
    assert load(s3, "in/a.csv").to_pylist() == [{"id": 1}]
    assert "403" in load(s3, "in", succeeds=False)


def test_an_endpoint_that_never_answers_is_given_up(s3):
    s3.server.shutdown()
    s3.server.server_close()
    assert "check the endpoint" in s3.write(rows([1], "a"), "--mode", "append", succeeds=False)["error"]["message"]
