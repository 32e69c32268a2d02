"""Replicates real PostgreSQL, and compares what delta-rs reads with what psql prints."""

import os
import signal
import subprocess
import threading
from datetime import time

import pytest
from delta_tables import commits
from deltalake import DeltaTable
from lakes import commit, refusal, rows, succeeds, wait_until
from postgres_types import fill_with_all_types
from replicas import LARGE, Replica

import mergesink

TABLE = "CREATE TABLE t (id int PRIMARY KEY, n int, v text); INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'b')"
PARTITIONED = """CREATE TABLE t (id int PRIMARY KEY, n int, v text) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
    CREATE TABLE high (v text, n int, id int NOT NULL);
    ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
    INSERT INTO t VALUES (1, 1, 'a'), (11, 2, 'b')"""
ENUM = "CREATE TYPE e AS ENUM ('a', 'b'); " + TABLE.replace("text", "e")
NEW_PART = "CREATE TABLE p PARTITION OF t DEFAULT; INSERT INTO t VALUES (21)"


@pytest.fixture
def replica(postgres, tmp_path):
    replica = Replica(postgres, tmp_path / "lake")
    yield replica
    succeeds(*replica.words("--drop"))
    assert replica.has_left_nothing()


def test_each_type_arrives_by_the_log_as_by_the_copy(replica):
    expected = fill_with_all_types(replica.postgres)
    replica.catch_up()
    replica.sql("UPDATE t SET id = 2")
    replica.catch_up()
    assert replica.rows() == [(2, *expected)]


def test_each_type_reaches_iceberg_by_the_copy_and_by_the_log(replica, iceberg):
    # Unlike Delta, Iceberg has a type for the time of day.
    expected = [
        time.fromisoformat(own) if own == "23:59:59.999999" else own for own in fill_with_all_types(replica.postgres)
    ]
    replica.lake = f"{iceberg.url}&namespace=db"
    replica.catch_up()
    assert iceberg.rows() == [(1, *expected)]
    replica.sql("UPDATE t SET id = 2")
    replica.catch_up()
    assert iceberg.rows() == [(2, *expected)]


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_changes_that_the_log_tells_need_no_copy(replica, identity):
    replica.sql(f"{TABLE}; ALTER TABLE t REPLICA IDENTITY {identity}; UPDATE t SET v = {LARGE}")
    replica.catch_up()
    steps = [
        f"UPDATE t SET n = 5; INSERT INTO t VALUES (3, 3, {LARGE} || '3'); UPDATE t SET n = NULL WHERE id = 3",
        "UPDATE t SET id = 4 WHERE id = 3; UPDATE t SET id = id - 1; DELETE FROM t WHERE id = 1",
        "UPDATE t SET id = -1 WHERE id = 0; UPDATE t SET id = 0 WHERE id = 3; UPDATE t SET id = 3 WHERE id = -1",
        "ALTER TABLE t ADD w text; UPDATE t SET w = 'w' WHERE id = 0; BEGIN; DELETE FROM t; ROLLBACK",
        "VACUUM FULL t",
        "INSERT INTO t VALUES (7); TRUNCATE t; INSERT INTO t VALUES (8)",
        "TRUNCATE t",
    ]
    for step in steps:
        replica.sql(step)
        assert not replica.catch_up()["warnings"] and replica.is_level(), step


def test_transactions_that_overlap_apply_in_the_order_of_their_commits(replica):
    replica.sql(TABLE)
    replica.catch_up()
    slow = replica.postgres.open_transaction("UPDATE t SET v = 'slow' WHERE id = 1")
    replica.sql("UPDATE t SET v = 'quick' WHERE id = 2")
    replica.catch_up()
    commit(slow)
    replica.catch_up()
    assert replica.rows("id,v") == [(1, "slow"), (2, "quick")]


def test_no_commit_holds_part_of_a_transaction(replica):
    replica.sql(TABLE)
    replica.catch_up()
    replica.sql("; ".join(f"INSERT INTO t SELECT generate_series({start}, {start + 9})" for start in (10, 20, 30)))
    replica.catch_up("--batch-size", "3")
    table = replica.lake / "t"
    assert [DeltaTable(table, version=own).to_pyarrow_table(engine="datafusion").num_rows for own in range(4)] == [
        2,
        12,
        22,
        32,
    ]


@pytest.mark.parametrize(
    ("table", "change"),
    [
        (TABLE, "ALTER TABLE t ADD w int DEFAULT 7"),
        (TABLE, "ALTER TABLE t ADD w serial"),
        (TABLE, "ALTER TABLE t ALTER n TYPE int USING n * 100"),
        (TABLE, "ALTER TABLE t ADD w int; UPDATE t SET w = 1; ALTER TABLE t RENAME w TO x"),
        (TABLE, "ALTER TABLE t ADD w int; UPDATE t SET w = 1; ALTER TABLE t DROP w; ALTER TABLE t ADD w int"),
        (
            TABLE,
            "ALTER TABLE t ADD w int, ADD x int; UPDATE t SET w = 1;"
            "ALTER TABLE t RENAME w TO y; ALTER TABLE t RENAME x TO w; ALTER TABLE t RENAME y TO x",
        ),
        (ENUM, "ALTER TYPE e RENAME VALUE 'a' TO 'z'"),
        (ENUM, "ALTER TYPE e ADD VALUE 'c'; UPDATE t SET v = 'c'; ALTER TYPE e RENAME VALUE 'c' TO 'z'"),
        (
            f"CREATE TYPE c AS (a int); {TABLE}; ALTER TABLE t ADD w c DEFAULT '(1)'",
            "ALTER TYPE c ADD ATTRIBUTE b int",
        ),
        (PARTITIONED, f"{NEW_PART}; DROP TABLE p"),
        (PARTITIONED, f"{NEW_PART}; TRUNCATE p"),
        (
            PARTITIONED,
            "ALTER TABLE t DETACH PARTITION low; UPDATE low SET n = 7;"
            "ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (10)",
        ),
        (PARTITIONED, "TRUNCATE low"),
        (PARTITIONED, "ALTER TABLE t DETACH PARTITION low"),
        (PARTITIONED, "CREATE TABLE p (LIKE t); INSERT INTO p VALUES (21); ALTER TABLE t ATTACH PARTITION p DEFAULT"),
        (TABLE.replace("PRIMARY KEY", "") + "; ALTER TABLE t REPLICA IDENTITY FULL", "DELETE FROM t WHERE id = 1"),
    ],
)
def test_rows_that_change_unseen_are_copied_again(replica, table, change):
    replica.sql(table)
    replica.catch_up()
    replica.sql(change)
    assert "copied again" in replica.catch_up()["warnings"][0] and replica.is_level()
    replica.sql("INSERT INTO t VALUES (15, 15)")
    assert not replica.catch_up()["warnings"] and replica.is_level()


def test_a_new_label_needs_no_copy(replica):
    replica.sql(ENUM)
    replica.catch_up()
    replica.sql("ALTER TYPE e ADD VALUE 'c'; UPDATE t SET v = 'c'")
    assert not replica.catch_up()["warnings"] and replica.is_level()


@pytest.mark.parametrize("end", ["DELETE FROM t WHERE v = 'b'", "UPDATE t SET id = 5 WHERE v = 'new'"])
def test_a_key_that_may_repeat_does_not_go_with_one_of_its_rows(replica, end):
    replica.sql(TABLE.replace("KEY", "KEY DEFERRABLE INITIALLY DEFERRED") + "; ALTER TABLE t REPLICA IDENTITY FULL")
    replica.catch_up("--key", "id")
    replica.sql("UPDATE t SET n = 7")
    assert not replica.catch_up("--key", "id")["warnings"]
    replica.sql(f"BEGIN; INSERT INTO t VALUES (2, 0, 'new'); {end}; END")
    assert "unique index" in replica.catch_up("--key", "id")["warnings"][0] and replica.is_level()


@pytest.mark.parametrize("option", ['delete_when = "n = 1"', 'filter = "n > 1"'])
def test_a_row_that_was_left_out_does_not_come_without_its_large_value(replica, tmp_path, option):
    replica.sql(f"{TABLE}; UPDATE t SET v = {LARGE}")
    top = f'to = "lake"\nreplicate = true\ninput = "${{SOURCE}}"\nslot = "{replica.slot}"'
    (tmp_path / "job.toml").write_text(f'{top}\n[[tables]]\nsource = "t"\n{option}')
    words, source = ["run", tmp_path / "job.toml", "--until-idle"], replica.postgres.url
    succeeds(*words, SOURCE=source)
    replica.sql("UPDATE t SET n = 6")
    assert "REPLICA IDENTITY FULL" in refusal(*words, SOURCE=source)
    replica.sql("ALTER TABLE t REPLICA IDENTITY FULL")
    succeeds(*words, "--copy-again", "t", SOURCE=source)
    replica.sql("UPDATE t SET n = 1; UPDATE t SET n = 8")
    succeeds(*words, SOURCE=source)
    assert replica.is_level()


def test_a_bad_value_in_the_log_names_the_way_past_it(replica):
    replica.sql(f"{TABLE}; ALTER TABLE t ADD day date")
    replica.catch_up()
    replica.sql("UPDATE t SET day = 'infinity'; UPDATE t SET day = NULL; ALTER TABLE t ADD w int")
    assert "--copy-again t" in replica.refusal()
    assert "`w`" in replica.refusal("--copy-again", "t", "--schema", "strict")
    replica.catch_up("--copy-again", "t")
    assert replica.is_level()


def test_a_source_is_never_its_own_destination(replica):
    replica.sql(TABLE)
    url = replica.postgres.url
    words = ["replicate", url, "--to", url.replace("127.0.0.1", "localhost"), "--slot", replica.slot, "--until-idle"]
    for more in [[], ["--copy-again", "all", "--skip-columns", "v"]]:
        assert "a source too" in refusal(*words, "--tables", f"t={replica.slot}.t", *more)
    assert replica.sql("SELECT v FROM t ORDER BY id") == ["a", "b"]


def test_a_retyped_key_does_not_cost_a_database_its_primary_key(replica):
    replica.sql(TABLE)
    url = replica.postgres.url
    words = ["replicate", url, "--to", url, "--tables", "t=copy", "--slot", replica.slot, "--until-idle"]
    succeeds(*words)
    replica.sql("ALTER TABLE t ALTER id TYPE bigint")
    assert "primary key" in refusal(*words, "--copy-again", "all")
    replica.sql("ALTER TABLE copy ALTER id TYPE bigint")
    succeeds(*words, "--copy-again", "all")
    assert replica.sql("SELECT contype FROM pg_constraint WHERE conrelid = 'copy'::regclass") == ["p"]


def test_a_partitioned_table_is_one_table(replica):
    replica.sql(PARTITIONED)
    replica.catch_up()
    replica.sql(f"CREATE TABLE p PARTITION OF t DEFAULT; UPDATE t SET v = {LARGE} WHERE id = 1")
    assert not replica.catch_up()["warnings"]
    replica.sql("UPDATE t SET id = id + 12; UPDATE t SET n = 9")
    assert not replica.catch_up()["warnings"] and replica.is_level()
    assert "same rows" in replica.refusal(tables="t,low")


@pytest.mark.parametrize(
    "accident",
    [
        "ALTER TABLE t ALTER n TYPE text",
        "ALTER TABLE t DROP n",
        "ALTER TABLE t RENAME n TO m",
        "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (n)",
        f"DROP TABLE t; {TABLE}",
        "SELECT pg_drop_replication_slot('SLOT')",
        "UPDATE t SET n = n + 5; SELECT pg_replication_slot_advance('SLOT', pg_current_wal_lsn())",
        "ALTER PUBLICATION SLOT DROP TABLE t; UPDATE t SET n = n + 5; ALTER PUBLICATION SLOT ADD TABLE t",
        "DROP PUBLICATION SLOT; UPDATE t SET n = n + 5",
    ],
)
def test_what_cannot_be_followed_stops_until_it_is_copied_again(replica, accident):
    replica.sql(TABLE)
    replica.catch_up()
    replica.sql(accident.replace("SLOT", replica.slot) + "; UPDATE t SET v = 'later'")
    assert "--copy-again t" in replica.refusal() and len(commits(replica.lake / "t")) == 1
    replica.catch_up("--copy-again", "t")
    replica.sql("UPDATE t SET v = 'last' WHERE id = 1")
    replica.catch_up()
    assert replica.is_level()


def test_a_table_is_added_later_and_none_is_left_behind(replica):
    replica.sql(f"{TABLE}; CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)")
    replica.catch_up()
    replica.sql("UPDATE t SET n = 0; INSERT INTO u VALUES (2)")
    replica.catch_up(tables="t,u")
    replica.sql("DELETE FROM u WHERE id = 1")
    assert "also follows" in replica.refusal()
    replica.catch_up(tables="u,t")
    assert replica.is_level("t") and replica.is_level("u")


def test_a_history_goes_by_commit_time(replica):
    replica.sql(TABLE)
    history = ["--mode", "type-2"]
    replica.catch_up(*history)
    replica.sql("UPDATE t SET v = 'x' WHERE id = 1")
    between = float(replica.sql("SELECT extract(epoch FROM now())")[0])
    replica.sql("BEGIN; UPDATE t SET v = 'unseen' WHERE id = 1; UPDATE t SET v = 'y' WHERE id = 1; END")
    replica.sql("UPDATE t SET id = 3 WHERE id = 2; ALTER TABLE t ADD w int DEFAULT 7")
    replica.catch_up(*history)
    replica.sql("TRUNCATE t")
    replica.catch_up(*history)
    found = replica.history()
    expected = [
        (1, "a", None),
        (1, "x", None),
        (1, "y", None),
        (1, "y", 7),
        (2, "b", None),
        (3, "b", None),
        (3, "b", 7),
    ]
    assert [(row["id"], row["v"], row["w"]) for row in found] == expected
    assert found[1]["valid_from"].timestamp() < between < found[1]["valid_to"].timestamp()
    assert not any(row["is_current"] for row in found)


def test_a_history_does_not_lose_a_large_value_with_its_key(replica):
    replica.sql(f"{TABLE}; UPDATE t SET v = {LARGE}")
    replica.catch_up("--mode", "type-2")
    replica.sql("UPDATE t SET n = 0; UPDATE t SET id = 3 WHERE id = 2")
    assert "REPLICA IDENTITY FULL" in replica.refusal("--mode", "type-2")
    replica.catch_up("--mode", "type-2", "--copy-again", "t")
    assert all(len(row["v"]) == 16_000 for row in replica.history())


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("CREATE TABLE t (id int)", "no replica identity"),
        ("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE)", "no replica identity"),
        (f"{TABLE}; ALTER TABLE t REPLICA IDENTITY NOTHING", "no replica identity"),
        ("CREATE UNLOGGED TABLE t (id int PRIMARY KEY)", "unlogged"),
        ("CREATE VIEW t AS SELECT 1 AS id", "view"),
        ("CREATE TABLE t (id int PRIMARY KEY, n numeric(3)); INSERT INTO t VALUES (1, 'NaN')", "NaN"),
    ],
)
def test_a_first_run_that_fails_leaves_nothing_in_the_source(replica, table, words):
    replica.sql(table)
    assert words in replica.refusal() and replica.has_left_nothing()


def test_a_generated_column_has_to_be_left_out(replica):
    replica.sql(f"{TABLE}; CREATE TABLE u (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (2 * id) STORED, n int)")
    assert "--skip-columns u.twice" in replica.refusal(tables="t,u")
    for change in ["INSERT INTO u VALUES (1, DEFAULT, 5)", "UPDATE u SET n = 6"]:
        replica.sql(change)
        replica.catch_up("--skip-columns", "u.twice", tables="t,u")
    assert replica.rows(table="u") == [(1, 6)] and replica.is_level()


def test_a_table_with_other_rows_is_not_replaced(replica):
    replica.sql(TABLE)
    mergesink.write([{"id": 9}], replica.lake / "t", mode="append")
    assert "rows from elsewhere" in replica.refusal() and replica.has_left_nothing()


def test_missing_privileges_are_named_one_by_one(replica):
    user, parts = f"u_{replica.slot}", replica.postgres.parts
    replica.sql(f"{TABLE}; CREATE ROLE {user} LOGIN PASSWORD 'pw'; GRANT USAGE ON SCHEMA {replica.slot} TO {user}")
    words = replica.words("--until-idle")
    words[1] = replica.postgres.url.replace(parts.netloc.rsplit("@", 1)[0], f"{user}:pw")
    try:
        for start in ["ALTER ROLE", "GRANT SELECT", "CREATE PUBLICATION"]:
            replica.sql(start + refusal(*words).split(f"run {start}")[1].split(", ")[0])
        succeeds(*words)
        assert replica.is_level()
    finally:
        replica.sql(f"DROP OWNED BY {user}; DROP ROLE {user}")


def test_the_slot_advances_while_our_tables_are_idle(replica):
    replica.sql(f"{TABLE}; CREATE TABLE other (n int)")
    with replica.running():
        wait_until(replica.is_level)
        [end] = replica.sql("INSERT INTO other SELECT generate_series(1, 20000); SELECT pg_current_wal_lsn()")
        wait_until(lambda: replica.of_slot(f"confirmed_flush_lsn >= '{end}'") == ["t"])
        status = succeeds("status", "--to", replica.lake, "--table", "t", "--from", replica.postgres.url)
        assert status["replication"]["state"] == "streaming" and status["replication"]["held_bytes"] > 0
    [end] = replica.sql("INSERT INTO other VALUES (1); SELECT pg_current_wal_lsn()")
    assert mergesink.status(replica.lake, "t", source=replica.postgres.url)["replication"]["lag_bytes"] > 0
    replica.catch_up()
    assert replica.of_slot(f"confirmed_flush_lsn >= '{end}'") == ["t"]


def test_a_job_file_has_options_for_each_table(replica, tmp_path):
    replica.sql(
        f'{TABLE}; CREATE TABLE "Order Lines" ("Line No" int PRIMARY KEY); INSERT INTO "Order Lines" VALUES (1)'
    )
    (tmp_path / "job.toml").write_text(f"""
        to = "lake"
        replicate = true
        input = "${{SOURCE}}"
        slot = "{replica.slot}"
        [[tables]]
        source = "t"
        skip_columns = ["v"]
        rename = {{ id = "key" }}
        soft_delete = "gone"
        [[tables]]
        source = "Order Lines"
        table = "lines"
        names = "snake"
        mode = "type-2"
    """)
    for change in ["SELECT 1", 'DELETE FROM t WHERE id = 1; UPDATE "Order Lines" SET "Line No" = 2']:
        replica.sql(change)
        succeeds("run", tmp_path / "job.toml", "--until-idle", SOURCE=replica.postgres.url)
    assert replica.rows("key,n,gone") == [(1, 1, True), (2, 2, False)]
    assert replica.rows("line_no,is_current", "lines") == [(1, False), (2, True)]
    assert succeeds("run", tmp_path / "job.toml", "--verify", SOURCE=replica.postgres.url)["equal"]


def test_python_replicates_until_it_is_stopped_and_drops_its_own_slot(postgres, tmp_path):
    postgres.sql(TABLE)
    slots, stop = "SELECT slot_name FROM pg_replication_slots", threading.Event()
    before = postgres.sql(slots)
    assert mergesink.replicate(postgres.url, tmp_path, "t", until_idle=True).tables[0].inserted == 2
    how = {"flush_interval": "50ms", "stop": stop}
    running = threading.Thread(target=mergesink.replicate, args=[postgres.url, tmp_path, ["t"]], kwargs=how)
    running.start()
    try:
        postgres.sql("DELETE FROM t WHERE id = 1")
        wait_until(lambda: rows(tmp_path / "t", "id") == [(2,)])
    finally:
        stop.set()
        running.join()
        mergesink.replicate(postgres.url, tmp_path, drop=True)
    assert postgres.sql(slots) == before


@pytest.mark.slow
def test_every_destination_is_replicated_to(replica, anywhere):
    replica.sql(TABLE)
    words = ["replicate", replica.postgres.url, "--tables", "t=copy", "--slot", replica.slot, "--until-idle"]
    for change in [
        "SELECT 1",
        "UPDATE t SET id = 3 WHERE id = 1; UPDATE t SET v = 'x'",
        "TRUNCATE t; INSERT INTO t VALUES (5, 5, 'e')",
    ]:
        replica.sql(change)
        anywhere.do(*words, table=None)
        assert anywhere.rows("id,n,v", "copy") == sorted(
            row.replace("|", ",") for row in replica.sql("SELECT * FROM t")
        )


@pytest.mark.slow
def test_a_second_run_is_refused_and_the_server_can_shut_down(replica):
    replica.sql(f"{TABLE}; CREATE TABLE other (n int)")
    pid_file = replica.postgres.own_file("_PID_FILE")
    with replica.running():
        wait_until(replica.is_level)
        assert "in use" in replica.refusal()
        replica.sql("INSERT INTO other VALUES (1)")
        server = pid_file.read_text().split()[0]
        os.kill(int(server), signal.SIGINT)
        wait_until(lambda: subprocess.run(["kill", "-0", server], capture_output=True).returncode != 0, 10)
        replica.postgres.wait_until_up()
        replica.sql("UPDATE t SET v = 'after'")
        wait_until(replica.is_level)


@pytest.mark.slow
def test_a_long_run_keeps_its_files_few(replica):
    replica.sql(f"{TABLE}; CREATE TABLE log (n int); ALTER TABLE log REPLICA IDENTITY FULL")
    replica.catch_up(tables="t,log")
    replica.sql(
        "; ".join(f"BEGIN; INSERT INTO t VALUES ({n}); INSERT INTO log VALUES ({n}); END" for n in range(3, 100))
    )
    replica.catch_up("--batch-size", "1", tables="t,log")
    for table in ["t", "log"]:
        assert replica.is_level(table) and len(DeltaTable(replica.lake / table).file_uris()) < 20
