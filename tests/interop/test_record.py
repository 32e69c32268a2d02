"""A table's record beside what other programs do to the table, and under kills. Real servers and tables."""

import json
import random
import subprocess
import time
import uuid
from datetime import UTC, datetime

import pytest
from delta_tables import query, run, write
from deltalake import DeltaTable, write_deltalake

ONCE = ["--mode", "append", "--batch-id", "b"]


def history(url, table="t"):
    return json.loads(run("history", "--to", url, "--table", table, "--json").stdout)["writes"]


def test_a_renamed_table_keeps_its_record_and_its_successor_starts_afresh(db):
    db.write("id\n1\n", *ONCE)
    db.sql("ALTER TABLE t RENAME TO old; CREATE TABLE t (id int)")
    assert db.write("id\n1\n", *ONCE, table="old")["status"] == "already_applied"
    assert db.write("id\n2\n", *ONCE)["inserted"] == 1
    assert db.write("id\n3\n", *ONCE, "--batch-number", "1", table="old")["inserted"] == 1
    assert "other rows" in db.refusal("id\n2\n", *ONCE, table="old")
    db.sql("ALTER TABLE t RENAME TO other; ALTER TABLE old RENAME TO t")
    assert [len(history(db.url, name)) for name in ["t", "other"]] == [2, 1]
    assert db.write("id\n4\n", "--mode", "append")["inserted"] == 1
    assert db.write("id\n2\n", *ONCE, table="other")["status"] == "already_applied"


def test_a_renamed_table_keeps_its_record_on_the_snowflake_emulator(snow, tmp_path):
    (feed := tmp_path / "feed.csv").write_text("id\n1\n")

    def status(table):
        return json.loads(run("write", feed, "--to", snow.url, "--table", table, *ONCE, "--json").stdout)["tables"][0][
            "status"
        ]

    assert status("t") == "applied"
    snow.sql("ALTER TABLE t RENAME TO old")
    assert [status(table) for table in ["t", "old", "t"]] == ["applied", "already_applied", "already_applied"]


def test_a_table_that_is_altered_emptied_or_commented_keeps_its_record(db):
    db.sql("CREATE TABLE t (id int, v varchar(9))" + db.pick(postgres="", sqlite="", mariadb=r" COMMENT 'it''s \\ ?'"))
    db.write("id,v\n1,a\n", *ONCE)
    if db.kind == "mariadb":
        select = (
            "SELECT TABLE_COMMENT FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = 't'"
        )
        assert db.sql(select)[0].startswith(r"it's \\ ? mergesink:")
    db.sql(
        "ALTER TABLE t DROP COLUMN v;"
        + db.pick(postgres="VACUUM FULL t", sqlite="VACUUM", mariadb="ALTER TABLE t COMMENT 'new', FORCE")
    )
    db.write("id\n2\n", "--mode", "append")
    db.sql(db.pick(postgres="TRUNCATE t", mariadb="TRUNCATE t", sqlite="DELETE FROM t"))
    assert db.write("id,v\n1,a\n", *ONCE)["status"] == "already_applied"


def test_a_record_comes_back_from_a_dump(postgres):
    postgres.write("id\n1\n", *ONCE)
    dump = subprocess.check_output(["pg_dump", "-n", postgres.name, postgres.parts.geturl()], text=True)
    postgres.sql(f"DROP SCHEMA {postgres.name} CASCADE; {dump} SELECT 1")
    assert postgres.write("id\n1\n", *ONCE)["status"] == "already_applied"


def test_a_user_who_may_not_create_the_record_is_told_the_grant(server):
    user = f"u{uuid.uuid4().hex[:12]}"
    server.sql("CREATE TABLE t (id int PRIMARY KEY)")
    password = server.pick(postgres="PASSWORD", mariadb="IDENTIFIED BY")
    right = server.pick(postgres=f"USAGE ON SCHEMA {server.name}", mariadb="CREATE TEMPORARY TABLES ON *")
    server.sql(f"CREATE USER {user} {password} 'p'; GRANT {right} TO {user}; GRANT ALL ON t TO {user}")
    login = ["-o", f"user={user}", "-o", "password=p"]
    for number in [1, 2]:
        assert "the missing grant is" in server.refusal("id\n9\n", *ONCE, *login)
        report = json.loads(server.start(f"id\n{number}\n", "--mode", "append", *login).communicate()[0])
        assert report["tables"][0]["inserted"] == 1 and "the missing grant is" in report["warnings"][0]
        # Then the tables exist, and are another user's.
        server.write("id\n", "--mode", "append")
    assert server.sql("SELECT * FROM t ORDER BY 1") == ["1", "2"]
    server.sql(server.pick(postgres=f"DROP OWNED BY {user}; DROP USER {user}", mariadb=f"DROP USER {user}"))


@pytest.mark.parametrize("by_time", [False, True])
def test_a_restore_takes_the_record_back(tmp_path, by_time):
    table = tmp_path / "t"

    def status(number):
        report = write(table, [{"id": number}], *ONCE, "--batch-number", str(number))
        return json.loads(report.stdout)["tables"][0]["status"]

    status(1)
    time.sleep(0.05)
    before = datetime.now(UTC)
    time.sleep(0.05)
    assert [status(2), status(3)] == ["applied"] * 2
    DeltaTable(table).restore(before if by_time else 0)
    write_deltalake(table, DeltaTable(table).to_pyarrow_table().slice(0, 0), mode="append")
    assert [status(number) for number in [1, 2, 2, 3]] == ["already_applied", "applied", "already_applied", "applied"]
    assert [row["id"] for row in query(table)] == [1, 2, 3]
    assert [past["batch_number"] for past in history(tmp_path)] == [3, 2, 1]


@pytest.mark.slow
def test_a_long_record_outlives_checkpoints_and_the_vacuums_of_both_engines(tmp_path):
    table, inbox = tmp_path / "t", tmp_path / "in"
    inbox.mkdir()
    for number in range(60):
        (inbox / f"{number:02}.csv").write_text(f"id\n{number}\n")
    watch = ["--until-idle", "--to", table, "--mode", "append"]
    run("write", inbox, *watch)
    DeltaTable(table).create_checkpoint()
    DeltaTable(table).vacuum(0, enforce_retention_duration=False, dry_run=False, full=True)
    assert len(list(table.glob("_mergesink/*.head"))) == 60
    run("compact", "--to", table, "--vacuum", "--retain-hours", "0", "--force")
    assert len(list(table.glob("_mergesink/*.head"))) == 1 and 1 <= len(list(table.glob("_mergesink/*.run"))) <= 3
    assert "missing" not in run("write", inbox.rename(tmp_path / "moved"), *watch).stderr
    assert [row["id"] for row in query(table)] == list(range(60))
    assert [past["version"] for past in history(tmp_path)] == list(reversed(range(60)))
    assert DeltaTable(table).protocol()[:2] == (1, 2)


def kill_and_retry(db, url):
    """Streams files with bad rows, kills the stream again and again, and counts rows, rejects and writes."""
    inbox, rng = db.folder / "in", random.Random(0)
    inbox.mkdir()
    for file in range(4):
        (inbox / f"{file}.csv").write_text("id,v\n" + "".join(f"{file * 100 + row},a\n,bad\n" for row in range(25)))
    flags = ["--until-idle", "--to", url, "--table", "t", "--mode", "upsert", "--key", "id", "--on-error", "skip"]
    for _ in range(200):
        stream = db.command("write", inbox, *flags, "--rejects-table", "bad", "--batch-size", str(rng.randint(2, 9)))
        try:
            errors = stream.communicate(timeout=rng.uniform(1.3, 2))[1]
            assert stream.returncode == 0, errors
            break
        except subprocess.TimeoutExpired:
            stream.kill()
            stream.communicate()
    rows = [
        run("read", "--from", url, "--table", name, "--format", "jsonl").stdout.count("\n") for name in ["t", "bad"]
    ]
    assert rows == [100, 100]
    assert [sum(past["inserted"] for past in history(url, name)) for name in ["t", "bad"]] == [100, 100]


@pytest.mark.slow
def test_kills_lose_and_double_nothing_in_a_database(db):
    kill_and_retry(db, db.url)


@pytest.mark.slow
def test_kills_lose_and_double_nothing_on_delta(sqlite):
    kill_and_retry(sqlite, str(sqlite.folder / "lake"))
