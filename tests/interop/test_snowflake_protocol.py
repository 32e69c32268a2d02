"""Slow, failing and refusing servers, scripted in front of the Snowflake emulator."""

import gzip
import io
import re
import signal
import threading
import time
from dataclasses import replace

import pyarrow
import pytest
from snowflake_mock import HANG_UP, refusal

UPSERT = ["--mode", "upsert", "--key", "id"]
APPEND_ONCE = ["--mode", "append", "--batch-id", "b"]
RUNNING = {"success": True, "code": "333333", "data": {"getResultUrl": "/queries/01b/result"}}


@pytest.fixture(autouse=True)
def table(snow):
    snow.sql("CREATE TABLE t (id INT, v VARCHAR)", "INSERT INTO t VALUES (1, 'a')")


def rows(snow):
    return snow.sql("SELECT * FROM t ORDER BY 1")


def paths(snow):
    return [request.path for request in snow.requests]


def test_a_long_query_is_polled(snow):
    snow.on("MERGE", RUNNING)
    snow.on("/queries/01b/result", {**RUNNING, "code": "333334"}, times=2)
    snow.on("/queries/01b/result", lambda _: snow.forward(snow.statements("MERGE")[0]))
    assert snow.write("id,v\n1,b\n", *UPSERT)["updated"] == 1 and rows(snow) == [(1, "b")]
    assert paths(snow).count("/queries/01b/result") == 3


def test_a_request_is_repeated_under_its_id(snow):
    for fault in [(429, {"Retry-After": "0"}, b""), (503, {}, b"<html>"), HANG_UP]:
        snow.on("MERGE", fault)
    snow.write("id,v\n1,b\n", *UPSERT)
    queries = [request.query for request in snow.statements("MERGE")]
    assert len({query["requestId"] for query in queries}) == 1 and rows(snow) == [(1, "b")]
    assert [query.get("retry") for query in queries] == [None, "true", "true", "true"]


def test_an_expired_token_is_renewed(snow):
    def log_in(request):
        reply = snow.forward(request)
        tokens.append(reply["data"]["token"])
        reply["data"].update(token="old-secret", masterToken="master-secret")
        return reply

    def renew(request):
        assert request.headers["authorization"] == 'Snowflake Token="master-secret"'
        assert request.json == {"oldSessionToken": "old-secret", "requestType": "RENEW"}
        return {"success": True, "data": {"sessionToken": tokens[0], "masterToken": "new-secret"}}

    tokens = []
    snow.on("/session/v1/login", log_in)
    snow.on("DESCRIBE", refusal("390112", "Your session has expired."))
    snow.on("/session/token-request", renew)
    snow.write("id,v\n1,b\n", *UPSERT)
    assert paths(snow).count("/session/v1/login-request") == 1 and rows(snow) == [(1, "b")]


@pytest.mark.parametrize(
    "fault, flags",
    [
        (refusal("390114", "Authentication token has expired."), []),
        (refusal("090089", "Statement was aborted because a deadlock was detected"), ["-o", "max_retries=1"]),
    ],
)
def test_a_write_starts_again_in_a_new_session(snow, fault, flags):
    snow.on("MERGE", fault)
    snow.write("id,v\n2,b\n", *UPSERT, *flags)
    assert paths(snow).count("/session/v1/login-request") == 2 and rows(snow) == [(1, "a"), (2, "b")]


def arrow_chunk(ids, texts):
    sink, table = io.BytesIO(), pyarrow.table({"a": ids, "b": texts})
    with pyarrow.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


@pytest.mark.parametrize("total", [3, 4])
@pytest.mark.parametrize("form", ["json", "arrow"])
def test_every_chunk_of_a_result_is_fetched(snow, form, total):
    def chunk(body, headers):
        key = "x-amz-server-side-encryption-customer-key"
        return lambda request: (200, headers, body) if request.headers.get(key) == "secret" else (403, {}, b"")

    bodies = [arrow_chunk(["1", "2"], ["a", None]), arrow_chunk(["3"], ["c"])]
    first, second = [b'["1","a"],\n["2",null]', b'["3","c"]'] if form == "json" else bodies
    chunks = [{"url": f"http://{snow.address}/chunk{number}"} for number in (0, 1)]
    data = {"rowtype": [{"name": "ID"}, {"name": "V"}], "queryResultFormat": form, "total": total, "chunks": chunks}
    snow.on("SELECT t", {"success": True, "data": {**data, "rowset": [], "rowsetBase64": "", "qrmk": "secret"}})
    snow.on("/chunk0", (500, {}, b""))
    snow.on("/chunk0", chunk(gzip.compress(first), {"Content-Encoding": "gzip"}))
    snow.on("/chunk1", chunk(gzip.compress(second) if total == 3 else second, {}))
    output, errors = snow.command("read", "--from", snow.url, "--table", "t", "--format", "csv").communicate()
    assert output.split() == ["ID,V", "1,a", "2,", "3,c"] if total == 3 else "3 of a result's 4 rows came" in errors


def test_a_copy_that_loads_too_few_rows_fails_the_write(snow):
    nothing = {"rowtype": [{"name": "status"}], "rowset": [["Copy executed with 0 files processed."]]}
    snow.on("COPY", {"success": True, "data": nothing})
    assert "1 rows were uploaded, but COPY loaded 0" in snow.refusal("id,v\n2,b\n", "--mode", "overwrite")
    assert rows(snow) == [(1, "a")]


@pytest.mark.parametrize("flags", [APPEND_ONCE, UPSERT])
@pytest.mark.parametrize("lands", [True, False])
def test_the_ledger_settles_a_lost_commit(snow, lands, flags):
    snow.on("COMMIT", lambda request: (lands and snow.forward(request), HANG_UP)[1])
    assert snow.write("id,v\n2,b\n", *flags)["inserted"] == 1 and rows(snow) == [(1, "a"), (2, "b")]
    sessions = [request.headers["authorization"] for request in snow.statements("COMMIT")]
    assert len(snow.statements("COMMIT")) == (1 if lands else 2) and len(set(sessions)) == len(sessions)
    # One session waits for the old transaction, and a later one reads what it left.
    assert paths(snow).count("/session/v1/login-request") == (3 if lands else 4)


def test_a_transaction_that_snowflake_ended_is_noticed_before_the_merge(snow):
    def abort_first(request):
        snow.forward(replace(request, body=b'{"sqlText": "ROLLBACK"}'))
        return snow.forward(request)

    snow.on("PUT", abort_first)
    assert "ended the transaction" in snow.refusal("id,v\n1,b\n", "--mode", "type-2", "--key", "id")
    assert not snow.statements("MERGE")


@pytest.mark.parametrize("flags, expected", [(APPEND_ONCE, "applied"), (UPSERT, "commit_unknown")])
def test_after_other_commits_only_a_batch_id_settles_a_lost_one(snow, flags, expected):
    def commit_and_be_overtaken(request):
        snow.forward(request)
        snow.sql("""UPDATE "mergesink_batches" SET "batch_number" = 9, "write_id" = 'x' WHERE "batch_id" = ''""")
        return HANG_UP

    snow.on("COMMIT", commit_and_be_overtaken)
    assert expected in str(snow.outcome(snow.start("id,v\n2,b\n", *flags))) and rows(snow) == [(1, "a"), (2, "b")]


def test_a_lost_commit_of_a_plain_append_is_found_out_and_not_repeated(snow):
    snow.on("COMMIT", lambda request: (snow.forward(request), HANG_UP)[1])
    assert snow.write("id,v\n2,b\n", "--mode", "append")["inserted"] == 1 and len(rows(snow)) == 2


def test_a_lost_commit_of_an_append_without_a_record_is_unknown_and_not_repeated(snow):
    snow.on("CREATE TABLE", refusal("003001", "Insufficient privileges to operate on schema", "42501"), times=-1)
    snow.on("COMMIT", lambda request: (snow.forward(request), HANG_UP)[1])
    assert snow.refusal("id,v\n2,b\n", "--mode", "append").startswith("commit_unknown") and len(rows(snow)) == 2


def test_max_commit_attempts_is_kept(snow):
    snow.on("COMMIT", HANG_UP, times=-1)
    assert "did not land" in snow.refusal("id,v\n2,b\n", *APPEND_ONCE, "-o", "max_commit_attempts=2")
    assert len(snow.statements("COMMIT")) == 2 and rows(snow) == [(1, "a")]


@pytest.mark.parametrize("ending", ["interrupt", "timeout"])
def test_a_write_that_is_given_up_cancels_its_query(snow, ending):
    polled = threading.Event()
    snow.on("MERGE", RUNNING)
    snow.on("/queries/01b/result", lambda _: polled.set() or RUNNING, times=-1)
    process = snow.start("id,v\n1,b\n", *UPSERT, *(["-o", "transaction_timeout_sec=3"] * (ending == "timeout")))
    assert polled.wait(60)
    if ending == "interrupt":
        process.send_signal(signal.SIGINT)
    assert ("interrupted" if ending == "interrupt" else "ran out of time") in process.communicate(timeout=60)[1]
    abort, close = [request for request in snow.requests if request.method == "POST"][-2:]
    assert abort.path.endswith("abort-request") and close.query["delete"] == "true"
    assert abort.json["requestId"] == snow.statements("MERGE")[0].query["requestId"] and rows(snow) == [(1, "a")]


@pytest.mark.parametrize(
    "on, fault, expected",
    [
        ("/session/v1", refusal("390100", "Incorrect username or password"), "connection: .*refused the login.*390100"),
        ("/session/v1", refusal("390303", "Invalid token hunter2-secret"), r"Invalid token \*\*\*"),
        ("/session/v1", (404, {}, b"<html>"), "connection: .*404.*check the account"),
        ("/session/v1", (307, {"Location": "http://localhost:9/"}, b""), "connection: .*307"),
        ("COPY", refusal("000606", "No active warehouse selected", "57P03"), "query 01b-query.*-o warehouse=NAME"),
        ("MERGE", refusal("003001", "Insufficient privileges on table 'T'", "42501"), "query 01b-query.*-o role=NAME"),
        ("UPDATE", refusal("000625", "Statement has locked table", "57014"), "lock_timeout_sec"),
    ],
)
def test_a_refusal_names_its_cause_and_remedy(snow, on, fault, expected):
    snow.on(on, fault)
    assert re.search(expected, snow.refusal("id,v\n1,b\n", *UPSERT)) and rows(snow) == [(1, "a")]


def test_a_server_that_is_gone_or_silent_is_named(snow):
    snow.on("/session/v1", lambda _: time.sleep(3) or HANG_UP)
    assert "did not answer the login" in snow.refusal("id\n1\n", *UPSERT, "-o", "connection_check_timeout_sec=1")
    snow.server.shutdown()
    snow.server.server_close()
    assert re.match("connection: .*cannot reach 127.0.0.1: Connection refused", snow.refusal("id\n1\n", *UPSERT))
