"""`check --write` on each kind of destination: it passes, fails where it should, and leaves nothing."""

import json
import os
import signal
import subprocess
import time

import pytest
from delta_tables import run
from snowflake_mock import refusal

# Some cases of each way in which the suite seeds, drops and reads tables. `--full` runs them all.
cases = pytest.mark.parametrize("cases", ["once::", pytest.param("", marks=pytest.mark.slow)], ids=["some", "all"])


def passes(output):
    report = json.loads(output)
    assert "error" not in report and not [case for case in report["cases"] if case["outcome"] == "failed"], report
    assert report["counts"]["passed"] > 10 and not report["left_behind"]


def check(url, cases, *flags):
    command = [os.environ["MERGESINK"], "check", url, "--write", "--cases", cases, "--json", *flags]
    passes(subprocess.run(command, stdout=subprocess.PIPE).stdout)


@cases
def test_in_a_folder(tmp_path, cases):
    (tmp_path / "own.txt").write_text("x")
    check(tmp_path, cases)
    assert os.listdir(tmp_path) == ["own.txt"]


def test_in_a_bucket(s3):
    check(s3.url, "once::", *s3.flags)
    assert s3.objects() == []


@cases
def test_in_a_database(db, cases):
    def objects():
        # PostgreSQL makes a schema for the temporary tables of each slot of a connection, and keeps it.
        schemas = "SELECT schema_name FROM information_schema.schemata WHERE schema_name NOT LIKE 'pg%temp%' ORDER BY 1"
        tables = f"SELECT table_name FROM information_schema.tables WHERE table_schema = '{db.name}'"
        return os.listdir(db.folder) if db.kind == "sqlite" else db.sql(schemas) + db.sql(tables)

    db.sql("CREATE TABLE target (id INT); INSERT INTO target VALUES (7)")
    before = objects()
    check(db.url, cases)
    assert objects() == before and db.sql("SELECT id FROM target") == ["7"]


@cases
def test_on_kinetica(kinetica, cases):
    check(kinetica.url, cases)
    assert not kinetica.state.tables.tables


def test_a_known_gap_is_not_run(kinetica, tmp_path):
    for url, case in [
        (kinetica.url, "makes_again_starts_afresh"),
        (f"sqlite:{tmp_path}/a.db", "integer_that_overflows"),
    ]:
        report = json.loads(run("check", url, "--write", "--cases", case, "--json").stdout)
        assert [case["outcome"] for case in report["cases"]] == ["not run"]


def test_a_fault_of_the_service_is_reported_without_a_secret(snow):
    def outcome():
        process = snow.command("check", snow.url, "--write", "--cases", "modes::append")
        return process.communicate(timeout=300)[0], process.returncode

    report, code = outcome()
    assert code == 0 and " 0 failed" in report, report
    snow.on("COPY", refusal("000603", "internal error"), times=-1)
    report, code = outcome()
    assert code == 1 and "failed: modes::append" in report and "internal error" in report
    assert "secret" not in report and "loader" not in report and snow.address not in report
    assert len(snow.statements("CREATE TRANSIENT SCHEMA")) == len(snow.statements("DROP SCHEMA")) > 2


def test_ctrl_c_leaves_nothing(tmp_path):
    process = subprocess.Popen(
        [os.environ["MERGESINK"], "check", tmp_path, "--write", "--json"], stdout=subprocess.PIPE
    )
    while not os.listdir(tmp_path) and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    counts = json.loads(process.communicate(timeout=120)[0])["counts"]
    assert process.returncode == 130 and counts["not_run"] > 100 and not counts["failed"] and not os.listdir(tmp_path)


def test_a_table_s_own_folder_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("id\n1\n")
    run("write", tmp_path / "a.csv", "--to", tmp_path / "t", "--mode", "append")
    assert "give the folder above it" in run("check", tmp_path / "t", "--write", succeeds=False).stderr
