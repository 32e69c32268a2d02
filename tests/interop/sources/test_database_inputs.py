"""Tables, queries and cursors of real PostgreSQL, MariaDB, MySQL and SQLite, into Delta tables that delta-rs reads."""

import datetime as dt
import os
import subprocess
from decimal import Decimal
from urllib.parse import quote

import pytest
from delta_tables import query
from lakes import command, commit, refusal, rows, succeeds
from postgres_types import fill_with_all_types

import mergesink

UTC = dt.UTC


def take(db, table, *flags, source=("--source", "t"), how=succeeds):
    answer = how("write", db.url, *source, "--to", table, *flags)
    return answer["tables"][0] if how is succeeds else answer


def appended(db, table, cursor, *flags):
    return take(db, table, "--mode", "append", "--cursor", cursor, *flags)["inserted"]


@pytest.mark.parametrize("source", [("--source", "t"), ("--query", "SELECT * FROM t; ")])
def test_the_types_of_postgres_arrive_exactly(postgres, tmp_path, source):
    expected = fill_with_all_types(postgres)
    postgres.sql("INSERT INTO t VALUES (2)")
    take(postgres, tmp_path / "t", "--mode", "append", source=source)
    assert rows(tmp_path / "t") == [(1, *expected), (2, *[None] * len(expected))]


@pytest.mark.parametrize("source", [("--source", "t"), ("--query", "SELECT * FROM t -- all")])
def test_the_types_of_mysql_arrive_exactly(mysql_like, tmp_path, source):
    values = {
        "BIGINT UNSIGNED PRIMARY KEY": ("18446744073709551615", Decimal(2**64 - 1)),
        "INT UNSIGNED": ("4294967295", 2**32 - 1),
        "TINYINT(1)": ("5", 5),
        "DOUBLE": ("0.30000000000000004", 0.1 + 0.2),
        "DECIMAL(10,2)": ("-1.5", Decimal("-1.50")),
        "DECIMAL(65,0)": ("1" + "0" * 60, "1" + "0" * 60),
        "TEXT": ("'007😀'", "007😀"),
        "VARBINARY(4)": ("x'00ff'", b"\0\xff"),
        "DATE": ("'2026-01-31'", dt.date(2026, 1, 31)),
        "TIME": ("'-30:00:00'", "-30:00:00"),
        "DATETIME(6)": ("'2026-01-31 10:00:00.000001'", dt.datetime(2026, 1, 31, 10, 0, 0, 1)),
        "TIMESTAMP(6) NULL": ("FROM_UNIXTIME(1769853600.5)", dt.datetime(2026, 1, 31, 10, 0, 0, 500000, tzinfo=UTC)),
        "ENUM('a','b')": ("'b'", "b"),
        "BIT(8)": ("5", Decimal(5)),
        "BIT(1)": ("1", True),
    }
    mysql_like.sql(f"CREATE TABLE t ({', '.join(f'c{number} {kind}' for number, kind in enumerate(values))})")
    mysql_like.sql(f"INSERT INTO t VALUES ({', '.join(spelt for spelt, _ in values.values())})")
    take(mysql_like, tmp_path / "t", "--mode", "append", source=source)
    assert rows(tmp_path / "t") == [tuple(value for _, value in values.values())]


def test_sqlite_gives_the_types_of_its_values(sqlite, tmp_path):
    sqlite.sql("CREATE TABLE t (n, at DATETIME, epoch DATETIME, mixed INT, x REAL, b BLOB)")
    sqlite.sql("INSERT INTO t VALUES (1, '2026-01-31T10:00:00', 17, '', 0.1 + 0.2, x'00'), (2, NULL, 18, 7, 1, NULL)")
    take(sqlite, tmp_path / "t", "--mode", "append")
    first = (1, dt.datetime(2026, 1, 31, 10), 17, "", 0.1 + 0.2, b"\0")
    assert rows(tmp_path / "t") == [first, (2, None, 18, "7", 1.0, None)]
    take(sqlite, tmp_path / "q", "--mode", "append", source=("--query", "SELECT count(*) n, avg(n) m, '07' c FROM t"))
    assert rows(tmp_path / "q") == [(2, 1.5, "07")]


def test_sqlite_keeps_numbers_that_their_declared_type_would_round(sqlite, tmp_path):
    sqlite.sql("CREATE TABLE t (n NUMERIC, price DECIMAL(10,2), exact DECIMAL(10,2))")
    sqlite.sql("INSERT INTO t VALUES (9007199254740993, 0.1 + 0.2, 0.1), (0.5, 1, 1)")
    take(sqlite, tmp_path / "t", "--mode", "append")
    assert rows(tmp_path / "t") == [("0.5", 1.0, Decimal(1)), ("9007199254740993", 0.1 + 0.2, Decimal("0.1"))]
    sqlite.sql("ALTER TABLE t ADD note TEXT DEFAULT 'a'; INSERT INTO t (note) VALUES (x'ff')")
    assert "note" in take(sqlite, tmp_path / "u", "--mode", "append", how=refusal)


def test_a_cursor_that_has_had_no_row_takes_any_type(sqlite, tmp_path):
    sqlite.sql("CREATE TABLE t (at DATETIME)")
    mergesink.write([{"at": 1}], tmp_path / "t", mode="append")
    assert appended(sqlite, tmp_path / "t", "at") == 0
    sqlite.sql("INSERT INTO t VALUES (17)")
    assert appended(sqlite, tmp_path / "t", "at") == 1


def test_a_cursor_keeps_its_overlap_on_a_foreign_table(postgres, tmp_path):
    table = tmp_path / "t"
    postgres.sql("CREATE EXTENSION IF NOT EXISTS file_fdw SCHEMA public")
    postgres.sql(f"CREATE SERVER {postgres.name} FOREIGN DATA WRAPPER file_fdw")
    postgres.sql(f"CREATE FOREIGN TABLE f (id int) SERVER {postgres.name} OPTIONS (program 'seq 2 4')")
    postgres.sql("CREATE VIEW t AS SELECT * FROM f")
    assert appended(postgres, table, "id") == 3
    postgres.sql("ALTER FOREIGN TABLE f OPTIONS (SET program 'seq 1 4')")
    assert appended(postgres, table, "id") == 1


@pytest.mark.parametrize("value", ["'NaN'::numeric(5,2)", "'infinity'::date", "'0044-03-15 BC'::timestamp"])
def test_a_value_that_the_table_cannot_hold_is_a_bad_row(postgres, tmp_path, value):
    postgres.sql(f"CREATE TABLE t AS SELECT 1 AS id, {value} AS v; INSERT INTO t VALUES (2)")
    assert "row 1" in take(postgres, tmp_path / "t", "--mode", "append", how=refusal)
    take(postgres, tmp_path / "t", "--mode", "append", "--on-error", "skip", "--rejects", tmp_path / "bad.csv")
    assert rows(tmp_path / "t") == [(2, None)]


def test_a_snapshot_follows_its_table_and_verifies(any_db, tmp_path):
    any_db.sql(
        "CREATE TABLE t (id INT PRIMARY KEY, v TEXT, secret TEXT); INSERT INTO t VALUES (1,'a','x'), (2,'b','x')"
    )
    shaping, table = ["--skip-columns", "secret", "--rename", "v=value"], tmp_path / "t"
    snapshot = ["--mode", "upsert", "--key", "id", "--delete-missing", *shaping]
    take(any_db, table, *snapshot)
    any_db.sql("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3, 'c', 'x')")
    assert command("verify", any_db.url, "--source", "t", "--to", table, *shaping)[0] == 3
    take(any_db, table, *snapshot)
    assert query(table) == [{"id": 2, "value": "b"}, {"id": 3, "value": "c"}]
    assert succeeds("verify", any_db.url, "--source", "t", "--to", table, *shaping)["equal"]


def test_a_query_keeps_its_order_and_cannot_write(any_db, tmp_path):
    any_db.sql("CREATE TABLE t (n INT PRIMARY KEY, id INT); INSERT INTO t VALUES (1, 7), (2, 7), (3, 7)")
    in_order = ["--mode", "upsert", "--key", "id", "--duplicates", "allow"]
    take(any_db, tmp_path / "t", *in_order, source=("--query", "SELECT * FROM t ORDER BY n DESC"))
    assert rows(tmp_path / "t") == [(1, 7)]
    for sql in ["DELETE FROM t RETURNING *", "SELECT 1 AS n; COMMIT; DELETE FROM t"]:
        take(any_db, tmp_path / "t", "--mode", "append", source=("--query", sql), how=refusal)
    assert any_db.sql("SELECT count(*) FROM t") == ["3"]


def test_a_query_works_in_the_zone_of_its_server(any_server, tmp_path):
    instant = any_server.pick(postgres="to_timestamp(1769900000)", mariadb="FROM_UNIXTIME(1769900000)")
    take(any_server, tmp_path / "t", "--mode", "append", source=("--query", f"SELECT CAST({instant} AS DATE) AS day"))
    assert [str(day) for (day,) in rows(tmp_path / "t")] == any_server.sql(f"SELECT CAST({instant} AS DATE)")


def test_a_cursor_neither_loses_nor_doubles_rows_at_its_boundary_or_without_a_value(db, tmp_path):
    table, at = tmp_path / "t", "'2026-01-31 10:00:00'"
    db.sql(f"CREATE TABLE t (v INT, at {db.pick(postgres='timestamptz', mariadb='DATETIME', sqlite='TEXT')})")
    assert appended(db, table, "at") == 0
    db.sql(f"INSERT INTO t VALUES (1, '2026-01-01 00:00:00'), (2, {at}), (3, NULL), (4, '2999-01-01 00:00:00')")
    assert [appended(db, table, "at") for _ in range(2)] == [4, 0]
    db.sql(f"INSERT INTO t VALUES (2, {at}), (3, NULL), (5, '2026-02-02 00:00:00')")
    assert appended(db, table, "at") == 3
    db.sql("ALTER TABLE t ADD w INT DEFAULT 7; INSERT INTO t VALUES (6, '2026-02-03 00:00:00', 8)")
    assert [appended(db, table, "at", "--schema", "evolve") for _ in range(2)] == [1, 0]
    assert [v for (v,) in rows(table, "v")] == [1, 2, 2, 3, 3, 4, 5, 6]
    assert appended(db, table, "at", "--truncate") == 8 and appended(db, table, "at") == 0


def test_a_cursor_finds_a_transaction_that_commits_late(any_server, tmp_path):
    table = tmp_path / "t"
    any_server.sql("CREATE TABLE t (id BIGINT PRIMARY KEY); INSERT INTO t VALUES (1)")
    # On PostgreSQL, no overlap would reach so far back.
    later = any_server.pick(postgres=10**9, mariadb=1000)
    slow = any_server.open_transaction("INSERT INTO t VALUES (2)")
    any_server.sql(f"INSERT INTO t VALUES ({later})")
    assert appended(any_server, table, "id") == 2
    commit(slow)
    assert [appended(any_server, table, "id") for _ in range(2)] == [1, 0]
    assert rows(table) == sorted([(1,), (2,), (later,)], key=repr)
    place = succeeds("status", "--to", table)["streams"][0]["place"]
    assert place == f"id from {later - 10_000}"
    # An application may have made a value before its transaction began.
    any_server.sql(f"INSERT INTO t VALUES ({later - 1})")
    assert [appended(any_server, table, "id") for _ in range(2)] == [1, 0]


def test_a_cursor_under_another_name_does_not_double_the_rows(sqlite, tmp_path):
    table = tmp_path / "t"
    sqlite.sql("CREATE TABLE t (id INT); INSERT INTO t VALUES (1)")
    appended(sqlite, table, "id")
    (tmp_path / "db").rename(tmp_path / "moved")
    sqlite.url = f"sqlite:{tmp_path}/moved"
    name = take(sqlite, table, "--mode", "append", "--cursor", "id", how=refusal).split("`")[1]
    assert appended(sqlite, table, "id", "--source-name", name) == 0


@pytest.mark.slow
def test_a_cursor_reaches_every_destination(sqlite, anywhere):
    sqlite.url = sqlite.url.replace("/db", "/source")
    sqlite.shell[-1] = sqlite.folder / "source"
    sqlite.sql("CREATE TABLE t (id INT); INSERT INTO t VALUES (1), (NULL)")
    write = ["write", sqlite.url, "--source", "t", "--mode", "append", "--cursor", "id"]
    assert anywhere.do(*write)["inserted"] == 2
    sqlite.sql("INSERT INTO t VALUES (1)")
    assert [anywhere.do(*write)["inserted"] for _ in range(2)] == [1, 0]


@pytest.mark.slow
def test_many_rows_with_one_value_are_remembered(any_db, tmp_path):
    any_db.sql("CREATE TABLE d (n INT PRIMARY KEY); INSERT INTO d VALUES " + ",".join(f"({n})" for n in range(300)))
    any_db.sql("CREATE TABLE t (id INT PRIMARY KEY, day DATE)")
    any_db.sql("INSERT INTO t SELECT a.n * 300 + b.n, '2026-01-31' FROM d a, d b")
    assert appended(any_db, tmp_path / "t", "day") == 90_000
    any_db.sql("INSERT INTO t VALUES (-1, '2026-01-31')")
    assert appended(any_db, tmp_path / "t", "day") == 1


@pytest.mark.slow
def test_a_large_table_is_read_in_ranges_of_one_snapshot(postgres, tmp_path):
    postgres.sql("CREATE TABLE t WITH (fillfactor = 10) AS SELECT n AS id, 0 AS v FROM generate_series(1, 300000) n")
    moves = "UPDATE t SET v = v + CASE WHEN id <= 1000 THEN 1 ELSE -1 END WHERE id <= 1000 OR id > 299000;\n"
    writer = subprocess.Popen(postgres.shell, stdin=subprocess.PIPE, text=True, env=postgres.environment)
    writer.stdin.write(moves * 60)
    writer.stdin.close()
    _, _, trace = command("write", postgres.url, "--source", "t", "--to", tmp_path / "t", "--mode", "append", "-vv")
    assert writer.wait() == 0 and "SET TRANSACTION SNAPSHOT" in trace
    found = rows(tmp_path / "t")
    assert (len(found), len(dict(found)), sum(v for _, v in found)) == (300_000, 300_000, 0)


def test_any_odbc_source_is_read(postgres, tmp_path):
    postgres.sql("CREATE TABLE t AS SELECT 1 AS id, 1.5::numeric(4,2) AS n, '2026-01-31 10:00'::timestamp AS at")
    parts = postgres.parts
    url = f"odbc:Driver=psqlodbcw.so;Server={parts.hostname};Port={parts.port}"
    url += f";Database={parts.path[1:]};Uid={parts.username}"
    for dialect in ["portable", "postgresql"]:
        for kind, source in [("source", f"{postgres.name}.t"), ("query", f"SELECT * FROM {postgres.name}.t")]:
            table = tmp_path / f"{dialect}_{kind}"
            write = ["write", url, f"--{kind}", source, "--input-option", f"dialect={dialect}", "--to", table]
            for _ in range(2):
                succeeds(*write, "--mode", "append", "--cursor", "at", MERGESINK_SOURCE_PASSWORD=postgres.password)
            assert [(id, Decimal(n), at) for id, n, at in rows(table)] == [(1, 1.5, dt.datetime(2026, 1, 31, 10))]


def test_a_missing_sqlite_file_is_not_created(tmp_path):
    assert "no file" in refusal(
        "write", f"sqlite:{tmp_path}/db", "--source", "t", "--to", tmp_path / "t", "--mode", "append"
    )
    assert not list(tmp_path.iterdir())


def test_logins_and_tls_work_and_show_no_password(postgres, tmp_path):
    user, secret, parts = f"u_{postgres.name}", "p@ss:hunter2", postgres.parts
    postgres.sql(f"SET password_encryption = 'scram-sha-256'; CREATE ROLE {user} LOGIN PASSWORD '{secret}'")
    write = [
        "--query",
        "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()",
        "--to",
        tmp_path / "t",
        "--mode",
        "overwrite",
        "-vv",
    ]
    url = f"postgresql://{user}@{parts.hostname}:{parts.port}{parts.path}"
    try:
        checked = f"?sslmode=verify-full&sslrootcert={postgres.own_file('_CERTIFICATE')}"
        for parameters in ["", checked, f"{checked}&channel_binding=require"]:
            code, _, trace = command("write", url + parameters, *write, MERGESINK_SOURCE_PASSWORD=secret)
            assert code == 0 and "hunter2" not in trace and rows(tmp_path / "t") == [(True,)]
        assert "TLS" in refusal("write", f"{url}?sslmode=verify-full", *write, MERGESINK_SOURCE_PASSWORD=secret)
        assert "TLS" in refusal("write", url.replace(parts.hostname, "localhost") + checked, *write)
        errors = refusal("write", url.replace("@", f":{quote('wrong hunter2')}@"), *write)
        assert "MERGESINK_SOURCE_PASSWORD" in errors and "hunter2" not in errors
        # That of a destination is not sent to the source.
        into_database = ["--query", "SELECT 1 AS n", "--to", postgres.url, "--table", "t", "--mode", "append"]
        assert "asks for a password" in refusal("write", url, *into_database, MERGESINK_PASSWORD=secret)
    finally:
        postgres.sql(f"DROP ROLE {user}")


def test_a_job_file_and_python_read_databases(sqlite, tmp_path):
    sqlite.sql("CREATE TABLE t (id INT); INSERT INTO t VALUES (1), (2)")
    job = 'to = "lake"\ninput = "sqlite:db"\n[defaults]\nmode = "upsert"\nkey = "id"\ncursor = "id"\n'
    job += (
        '[[tables]]\ntable = "all"\nsource = "t"\n[[tables]]\ntable = "some"\nquery = "SELECT * FROM t WHERE id > 1"\n'
    )
    (tmp_path / "job.toml").write_text(job)
    assert [table["inserted"] for table in succeeds("run", tmp_path / "job.toml")["tables"]] == [2, 1]
    assert succeeds("run", tmp_path / "job.toml", "--verify")["equal"]
    sqlite.sql("INSERT INTO t VALUES (3)")
    mergesink.write(
        sqlite.url, tmp_path / "lake", "some", query="SELECT * FROM t WHERE id > 1", cursor="id", mode="insert"
    )
    assert rows(tmp_path / "lake/some") == [(2,), (3,)]


def test_a_pooler_is_read_through_and_refused_for_replication(postgres, tmp_path):
    pooler = os.environ.get("MERGESINK_TEST_PGBOUNCER") or pytest.skip("not run: MERGESINK_TEST_PGBOUNCER is not set")
    postgres.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    name = f"{postgres.name}.t"
    succeeds("write", pooler, "--source", name, "--cursor", "id", "--to", tmp_path / "t", "--mode", "append")
    assert rows(tmp_path / "t") == [(1,)]
    assert "pooler" in refusal("replicate", pooler, "--tables", name, "--to", tmp_path / "lake")
