"""What a write owes to the database's other users: their zone, their policies, their pooler. Real servers."""

import contextlib
import json
import os
import socket
import subprocess
import threading
from urllib.parse import urlsplit

import pytest

UPSERT = ["--mode", "upsert", "--key", "id"]
CDC = ["--mode", "cdc", "--key", "id", "--op-column", "op"]


def test_times_without_a_zone_and_defaults_are_in_the_databases_zone(any_server):
    db = any_server
    zoned, naive = db.pick(postgres=("timestamptz", "timestamp"), mariadb=("timestamp NULL", "datetime"))
    db.sql(f"CREATE TABLE t (id int PRIMARY KEY, at {zoned}, added {naive} DEFAULT now())")
    db.sql("INSERT INTO t (id, at) VALUES (0, '2026-01-01 10:00:00')")
    (utc,) = db.sql(
        db.pick(postgres="SELECT extract(epoch FROM at)::int FROM t", mariadb="SELECT unix_timestamp(at) FROM t")
    )
    assert int(utc) != 1767261600, "the server's zone should not be UTC"
    db.write("id,at\n1,2026-01-01 10:00:00\n2,2026-01-01T10:00:00Z\n", *UPSERT)
    db.write("id,at\n3,2026-01-01 19:00:00\n", *UPSERT, "--time-zone", "Asia/Tokyo")
    assert db.sql("SELECT count(*) FROM t GROUP BY at ORDER BY at") == ["2", "2"]
    assert db.sql("SELECT id FROM t WHERE at = '2026-01-01 10:00:00' ORDER BY id") == ["0", "1"]
    assert db.sql("SELECT count(*) FROM t WHERE added > now() - INTERVAL '9' MINUTE AND added <= now()") == ["4"]
    output = db.command("read", "--from", db.url, "--table", "t", "--format", "csv").communicate()[0]
    assert "2,2026-01-01T10:00:00Z" in output


def test_a_policy_that_hides_a_row_fails_the_write(postgres):
    role = postgres.name
    postgres.sql(f"""CREATE ROLE {role} LOGIN PASSWORD 'x'; GRANT ALL ON SCHEMA {role} TO {role};
        CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'mine'), (2, 'theirs');
        GRANT ALL ON t TO {role}; ALTER TABLE t ENABLE ROW LEVEL SECURITY;
        CREATE POLICY seen ON t FOR SELECT USING (true); CREATE POLICY owned ON t USING (id <> 2)""")
    login = ["-o", f"user={role}", "-o", "password=x"]
    for feed, flags in [
        ("op,id,v\nu,1,a\nu,2,b\n", CDC),
        ("op,id,v\nd,2,\n", CDC),
        ("id\n3\n", ["--mode", "overwrite"]),
    ]:
        assert "row-level security" in postgres.refusal(feed, *flags, *login)
    assert postgres.write("id,v\n1,a\n3,c\n", *UPSERT, *login)["updated"] == 1
    assert postgres.sql("SELECT * FROM t ORDER BY id") == ["1|a", "2|theirs", "3|c"]


def test_postgres_takes_its_own_csv_back(postgres):
    postgres.sql("""CREATE TYPE pair AS (a int, b text); CREATE TYPE mood AS ENUM ('ok');
        CREATE TABLE source AS SELECT 1 AS id, '{a,"b \\"c\\"",NULL,""}'::text[] AS tags,
        '{{1,2},{3,4}}'::int[][] AS grid, ARRAY['{"a": 1}'::jsonb] AS docs, ARRAY[now()] AS times,
        '-1234.5'::money AS price, ARRAY['1234'::money] AS prices, '\\x00ff'::bytea AS bytes,
        ARRAY['\\x01'::bytea] AS blobs, true AS flag, interval '1 mon 2 days 3.5 sec' AS span,
        (1, 'a b')::pair AS pair, '{ok}'::mood[] AS moods, tstzrange(now(), NULL) AS during,
        '10.0.0.1'::inet AS host, B'101' AS bits, '(1,2),(3,4)'::box AS box, 1e-30::float8 AS tiny,
        1e40::numeric AS huge, 'a b'::tsvector AS words, ''::text AS empty, now() AS at;
        CREATE TABLE t (LIKE source); ALTER TABLE t ALTER grid TYPE int[][]""")
    csv = subprocess.run(
        [*postgres.shell, "-c", "COPY source TO STDOUT CSV HEADER"],
        env=postgres.environment,
        capture_output=True,
        text=True,
    ).stdout
    postgres.write(csv, "--mode", "append")
    assert postgres.sql("SELECT * FROM t") == postgres.sql("SELECT * FROM source")
    reports = [postgres.write(csv, "--mode", "type-2", "--key", "id") for _ in range(2)]
    assert [report["inserted"] for report in reports] == [0, 0]


def test_an_amount_is_read_as_a_number_is(postgres):
    postgres.sql("CREATE TABLE t (id int, v money)")
    postgres.write("id;v\n1;12,50\n", "--mode", "append")
    assert postgres.sql("SELECT v::numeric FROM t") == ["12.50"]


def test_a_refused_row_reaches_the_rejects_once_with_its_place(any_db):
    any_db.sql("CREATE TABLE t (id int PRIMARY KEY, v int, CONSTRAINT small CHECK (v < 9))")
    flags = [
        *UPSERT,
        "--on-error",
        "skip",
        "--batch-id",
        "b",
        "--rejects-table",
        "bad",
        "--rejects",
        any_db.folder / "bad.csv",
    ]
    for _ in range(2):
        any_db.write("id,v\n1,1\n2,99\n3,x\n4,4\n", *flags)
    assert any_db.sql("SELECT id FROM t ORDER BY id; SELECT line_number, line_rejected FROM bad ORDER BY 1") == [
        "1",
        "4",
        "3|2,99",
        "4|3,x",
    ]
    lines = (any_db.folder / "bad.csv").read_text().splitlines()
    assert len(lines) == 3 and "small" in lines[1] and ".csv line 3" in lines[1]


@pytest.mark.parametrize("key", ["PRIMARY KEY (a, id)", "UNIQUE (id)"])
def test_a_table_of_many_pages_is_read_whole(any_db, key):
    hidden = "SET sql_require_primary_key = OFF; " if any_db.variable.endswith("MYSQL") else ""
    any_db.sql(f"{hidden}CREATE TABLE t (id int, a varchar(9), {key})")
    rows = [f"{id},{'aB'[id % 2]}{id % 3}" for id in range(3 * 8192)]
    any_db.sql("INSERT INTO t VALUES " + ", ".join("({}, '{}')".format(*row.split(",")) for row in rows))
    output, errors = any_db.command("read", "--from", any_db.url, "--table", "t", "--format", "csv").communicate()
    assert sorted(output.splitlines()[1:]) == sorted(rows) and not errors


@pytest.mark.parametrize(
    "options",
    [[], ["-o", "auto_commit=true", "-o", "batch_size=1"], ["-o", "transaction_timeout_sec=60"]],
    ids=["whole", "auto_commit", "timed"],
)
def test_nothing_leaks_to_the_next_client_of_a_pooler(postgres, options):
    pooler = os.environ.get("MERGESINK_TEST_PGBOUNCER") or pytest.skip("not run: MERGESINK_TEST_PGBOUNCER is not set")
    postgres.sql("CREATE TABLE t (id int PRIMARY KEY, v inet CHECK (v <> '::2'))")
    where = {"url": pooler, "table": f"{postgres.name}.t"}
    assert postgres.write("id,v\n1,::1\n2,::1\n", *UPSERT, *options, **where)["inserted"] == 2
    assert "check" in postgres.refusal("id,v\n3,::1\n4,::2\n", *UPSERT, *options, **where)
    left = """SELECT name FROM pg_settings WHERE source = 'session'
        AND name NOT IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone', 'standard_conforming_strings')
        UNION ALL SELECT relname FROM pg_class WHERE relnamespace = pg_my_temp_schema()
        UNION ALL SELECT name FROM pg_prepared_statements
        UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"""
    assert (
        subprocess.run(["psql", "-XqAt", pooler, "-c", left], capture_output=True, text=True, check=True).stdout == ""
    )


@contextlib.contextmanager
def breaking_proxy(url, request):
    """The URL through a proxy that resets a connection in place of passing on the request of this number."""
    parts, listener, count = urlsplit(url), socket.create_server(("127.0.0.1", 0)), [0]

    def pump(source, sink, is_request):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                count[0] += is_request
                if is_request and count[0] == request:
                    break
                sink.sendall(data)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                client, upstream = listener.accept()[0], socket.create_connection((parts.hostname, parts.port))
                for end in (client, upstream):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for ends in [(client, upstream, True), (upstream, client, False)]:
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    with listener:
        yield url.replace(f":{parts.port}/", f":{listener.getsockname()[1]}/"), count


@pytest.mark.slow
@pytest.mark.parametrize("tls", ["plain", "tls"])
def test_a_connection_that_breaks_at_any_point_is_redone(any_server, tls):
    db = any_server
    db.own_file("_PID_FILE")
    db.sql("CREATE TABLE t (id int, batch int, PRIMARY KEY (batch, id))")
    url = db.url if tls == "plain" else db.url.replace("=disabled", "=required").replace("=disable", "=require")
    for request in range(1, 1000):
        with breaking_proxy(url, request) as (through, count):
            flags = ["--mode", "append", "--batch-id", str(request), "--set", f"batch={request}", "-o", "max_retries=1"]
            output, errors = db.start("id\n1\n2\n", *flags, url=through).communicate()
        assert "tables" in json.loads(output), f"request {request}: {errors}"
        if count[0] < request:
            break
    assert db.sql("SELECT count(*), count(DISTINCT batch) FROM t") == [f"{2 * request}|{request}"] and request > 20
