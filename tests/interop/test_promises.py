"""What a released version stored or accepted must keep working.

`format-1` has a job, the report of its run as batch 7 of 2026-01-01, and what that run left in each destination.
The table `events` there has also taken the folder `inbox` as a stream, and the first row of `orders.csv` from a pipe.
`format-2` has a Delta table that has taken `orders.csv` as a batch, its first row from a pipe, and the folder `inbox`,
whose file was last modified at 1,700,000,000. Its Iceberg table has taken two batches, of which the second retyped
`n`, and a pipe. Iceberg's paths are absolute, so they lead through `/proc/self/cwd`.
The release that introduced each format made all of it.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from delta_tables import run, with_delta_rs
from deltalake import DeltaTable
from iceberg_tables import Lake

PROMISES = Path(__file__).parents[1] / "promises"
FORMAT_1 = PROMISES / "format-1"
HISTORY = ["1|Oslo|1", "2|Lima|2", "1|Bergen|3"]


@pytest.fixture
def job(tmp_path, monkeypatch):
    folder = shutil.copytree(FORMAT_1, tmp_path / "job")

    def run_job(url, number, day="2026-01-01", **how):
        monkeypatch.setenv("TO", str(url))
        monkeypatch.setenv("DAY", day)
        return json.loads(run("run", folder / "job.toml", "--batch-number", str(number), "--json", **how).stdout)

    run_job.folder = folder
    return run_job


def go_on(job, url):
    """Batch 7 is known, and batch 8 continues the history."""
    (job.folder / "customers.csv").write_text("id,city\n1,Bergen\n2,Lima\n")
    assert [table["status"] for table in job(url, 7)["tables"]] == ["already_applied"] * 2
    customers = job(url, 8, "2026-02-01")["tables"][1]
    assert (customers["inserted"], customers["updated"], customers["added_columns"]) == (1, 1, [])


def stream_on(folder, url):
    """The rows that the two streams add, once the folder has a second file and the pipe all of its rows."""
    (folder / "inbox/2.csv").write_text("op,id,status\ni,4,new\n")
    to = ["--to", url, "--table", "events", "--mode", "append", "--json"]
    piped = [os.environ["MERGESINK"], "write", "-", "--format", "csv", "--stream", "--batch-id", "pipe", *to]
    reports = [
        run("write", folder / "inbox", "--until-idle", *to).stdout,
        subprocess.check_output(piped, input=(folder / "orders.csv").read_bytes()),
    ]
    return [json.loads(report)["tables"][0]["inserted"] for report in reports]


def test_the_job_file_gives_the_report_with_every_member_that_it_had(job, tmp_path):
    promised = json.loads((FORMAT_1 / "report.json").read_text())["tables"]
    for table, own in zip(job(tmp_path / "new", 7)["tables"], promised, strict=True):
        assert {name: table[name] for name in own} == own


def test_delta_tables_keep_their_batch_ids_positions_and_history(job):
    go_on(job, job.folder / "lake")
    versions = sorted(with_delta_rs(job.folder / "lake/customers").to_pylist(), key=lambda row: row["version_id"])
    assert ["{id}|{city}|{version_id}".format(**row) for row in versions] == HISTORY
    assert versions[0]["valid_to"] == versions[2]["valid_from"] and not versions[0]["is_current"]
    assert stream_on(job.folder, job.folder / "lake") == [1, 2]


def test_a_file_of_format_1_is_known_beside_a_namesake_in_another_folder(job):
    (job.folder / "other").mkdir()
    (job.folder / "other/1.csv").write_text("op,id,status\ni,8,new\n")
    run("write", job.folder / "other", "--until-idle", "--to", job.folder / "lake/events", "--mode", "append")
    assert stream_on(job.folder, job.folder / "lake") == [1, 2]


def test_a_restore_takes_back_the_positions_of_format_1(job):
    DeltaTable(job.folder / "lake/events").restore(0)
    assert stream_on(job.folder, job.folder / "lake") == [1, 3]


def test_a_ledger_and_history_in_a_database_go_on(job, db):
    db.sql((FORMAT_1 / f"{db.kind}.sql").read_text())
    go_on(job, db.url)
    assert db.sql("SELECT id, city, version_id FROM customers ORDER BY version_id") == HISTORY
    assert db.sql("SELECT city FROM customers WHERE NOT is_current") == ["Oslo"]
    assert stream_on(job.folder, db.url) == [1, 2]
    assert db.sql("SELECT batch_number FROM mergesink_batches WHERE batch_id = 'format'") == ["2"]


@pytest.mark.slow
def test_a_database_whose_migration_is_killed_loses_nothing(job, db, monkeypatch):
    db.sql((FORMAT_1 / f"{db.kind}.sql").read_text())
    migrate_under_kills(job, db.url, monkeypatch)


@pytest.mark.slow
def test_delta_tables_whose_migration_is_killed_lose_nothing(job, monkeypatch):
    migrate_under_kills(job, job.folder / "lake", monkeypatch)


def migrate_under_kills(job, url, monkeypatch):
    """Kills the first write ever later, until one gets through."""
    assert job(url, 7)["tables"][0]["status"] == "already_applied"
    (job.folder / "customers.csv").write_text("id,city\n1,Bergen\n2,Lima\n")
    monkeypatch.setenv("DAY", "2026-02-01")
    for milliseconds in range(10, 5000, 6):
        command = [os.environ["MERGESINK"], "run", job.folder / "job.toml", "--batch-number", "8"]
        write = subprocess.Popen(command, stdout=subprocess.PIPE)
        with contextlib.suppress(subprocess.TimeoutExpired):
            write.communicate(timeout=milliseconds / 1000)
            break
        write.kill()
        write.communicate()
    assert write.returncode == 0 and milliseconds > 10
    assert [table["status"] for number in [7, 8] for table in job(url, number)["tables"]] == ["already_applied"] * 4
    versions = run("read", "--from", url, "--table", "customers", "--format", "jsonl").stdout.splitlines()
    assert sorted("{id}|{city}|{version_id}".format(**json.loads(row)) for row in versions) == sorted(HISTORY)
    assert len(json.loads(run("history", "--to", url, "--table", "customers", "--json").stdout)["writes"]) == 1
    assert stream_on(job.folder, url) == [1, 2]


def test_a_record_of_format_2_knows_its_batch_its_pipe_and_its_file(tmp_path):
    folder = shutil.copytree(PROMISES / "format-2", tmp_path / "job")
    to = ["--to", folder / "events", "--mode", "append", "--json"]
    assert "already_applied" in run("write", FORMAT_1 / "orders.csv", *to, "--batch-id", "orders").stdout
    assert "other rows" in run("write", FORMAT_1 / "inbox/1.csv", *to, "--batch-id", "orders", succeeds=False).stderr
    os.utime(shutil.copytree(FORMAT_1 / "inbox", folder / "renamed") / "1.csv", (1_700_000_000,) * 2)
    assert json.loads(run("write", folder / "renamed", "--until-idle", *to).stdout)["tables"][0]["inserted"] == 0
    piped = [os.environ["MERGESINK"], "write", "-", "--format", "csv", "--stream", "--batch-id", "pipe", *to]
    assert subprocess.run(piped, input=b"op,id,status\ni,9,new\n", capture_output=True).returncode == 1
    report = subprocess.check_output(piped, input=(FORMAT_1 / "orders.csv").read_bytes())
    assert json.loads(report)["tables"][0]["inserted"] == 2


def test_a_record_of_format_2_remembers_its_deletes(tmp_path):
    table = shutil.copytree(PROMISES / "format-2/states", tmp_path / "states")
    (late := tmp_path / "late.csv").write_text("op,id,v,s\ni,2,b,8\ni,3,b,4\ni,4,b,4\n")
    run("write", late, "--to", table, "--mode", "cdc", "--op-column", "op")
    assert sorted(with_delta_rs(table)["id"].to_pylist()) == [1, 4]


@pytest.fixture
def stored_iceberg(tmp_path, monkeypatch):
    folder = shutil.copytree(PROMISES / "format-2/iceberg", tmp_path / "iceberg")
    monkeypatch.chdir(folder)
    return Lake(folder)


def test_an_iceberg_table_of_format_2_knows_its_batches_its_deletes_and_its_pipe(stored_iceberg):
    lake, cdc = stored_iceberg, ["--mode", "cdc", "--op-column", "op"]
    assert lake.write("op,id,n,s\ni,1,10,1\ni,2,20,1\n", *cdc, "--batch-id", "first")["status"] == "already_applied"
    assert lake.write("op,id,n,s\ni,2,21,8\ni,3,30,4\ni,5,50,4\n", *cdc)["stale"] == 2
    piped = [os.environ["MERGESINK"], "write", "-", "--format", "csv", "--stream", "--batch-id", "pipe", "--json", *cdc]
    rows = b"op,id,n,s\ni,4,40,1\ni,6,60,1\n"
    report = subprocess.check_output([*piped, "--to", lake.url, "--table", "db.t"], input=rows)
    assert json.loads(report)["tables"][0]["replayed"] == 1
    assert lake.rows("id", "n") == [(1, 1.5), (4, 40), (5, 50), (6, 60)]


def test_an_iceberg_table_of_format_2_knows_its_retyped_column_after_a_rollback(stored_iceberg):
    table = stored_iceberg.table
    table.manage_snapshots().rollback_to_snapshot(table.history()[0].snapshot_id).commit()
    assert stored_iceberg.read() == [(1, 10, 1), (2, 20, 1)]


def test_a_ledger_and_history_on_the_snowflake_emulator_go_on(job, snow):
    snow.sql(*(FORMAT_1 / "snowflake.sql").read_text().splitlines())
    go_on(job, snow.url)
    assert [
        "{}|{}|{}".format(*row) for row in snow.sql("SELECT id, city, version_id FROM customers ORDER BY 3")
    ] == HISTORY


def test_a_ledger_of_a_later_format_is_refused(job, db):
    job(db.url, 7)
    assert db.sql("SELECT batch_number FROM mergesink_batches WHERE batch_id = 'format'") == ["2"]
    db.sql("UPDATE mergesink_batches SET batch_number = 3 WHERE batch_id = 'format'")
    assert "is of format 3" in job(db.url, 8, succeeds=False)["error"]["message"]
    assert db.sql("SELECT batch_number FROM mergesink_batches WHERE batch_id = 'nightly'") == ["7", "7"]


def test_a_ledger_of_a_later_format_is_refused_on_the_snowflake_emulator(job, snow):
    job(snow.url, 7)
    snow.sql("""UPDATE "mergesink_batches" SET "batch_number" = 3 WHERE "batch_id" = 'format'""")
    assert "is of format 3" in job(snow.url, 8, succeeds=False)["error"]["message"]


def help_pages(*command):
    page = run(*command, "--help").stdout
    yield f"$ mergesink {' '.join([*command, '--help'])}\n" + "".join(
        f"{line.rstrip()}\n" for line in page.splitlines()
    )
    listed = page.partition("Commands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^  (\S+)", listed, re.M):
        yield from help_pages(*command, name) if name != "help" else []


def flags(pages):
    each = (page.partition(" --help\n") for page in pages.split("$ ")[1:])
    return {
        (command, flag) for command, _, page in each for flag in re.findall(r"^ {2,6}((?:-\w, )?--[-\w]+)", page, re.M)
    }


def test_the_help_is_as_promised(monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    now, snapshot = "\n".join(help_pages()), PROMISES / "help.txt"
    assert flags(snapshot.read_text()) <= flags(now), "a released flag is gone"
    if os.environ.get("MERGESINK_UPDATE"):
        snapshot.write_text(now)
    assert now == snapshot.read_text(), "if the change is meant, run this test with MERGESINK_UPDATE=1"
