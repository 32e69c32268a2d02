"""Merges through a real Sail server, read back by delta-rs and Polars. The gateway before it is a test double."""

import datetime as dt
import json
import os
import re
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pyarrow as pa
import pytest
from delta_tables import (
    CDC,
    UPSERT,
    as_file,
    both_kinds,
    commits,
    files,
    query,
    read,
    refusal,
    run,
    write,
)
from deltalake import write_deltalake
from spark_gateway import Cable, Gateway

HISTORY = ["--mode", "type-2", "--key", "id"]


def rows(*pairs):
    return [{"id": id, "v": v} for id, v in pairs]


@pytest.fixture
def engine():
    return os.environ.get("MERGESINK_TEST_SAIL") or pytest.skip("not run: MERGESINK_TEST_SAIL is not set")


@pytest.fixture
def gateway(engine):
    gateway = Gateway(engine)
    yield gateway
    gateway.server.stop(0)


@pytest.fixture
def table(tmp_path):
    write_deltalake(tmp_path / "t", pa.Table.from_pylist(rows((1, "a"), (2, "b"))))
    yield tmp_path / "t"
    assert not list(tmp_path.glob("t/_mergesink?*"))


def is_by_sail(commit):
    lines = map(json.loads, commit.read_text().splitlines())
    return any("sail" in action.get("commitInfo", {}).get("engineInfo", "") for action in lines)


def before_first_merge(gateway, action):
    def edit(sql):
        if sql.startswith("MERGE"):
            gateway.edit = lambda sql: sql
            action()
        return sql

    gateway.edit = edit


@both_kinds
def test_the_cluster_and_our_engine_write_in_turn(engine, tmp_path, configuration):
    table, expected = tmp_path / "t", dict.fromkeys(range(40), "first")
    write_deltalake(table, pa.Table.from_pylist(rows(*expected.items())), configuration=configuration)
    for turn in range(12):
        events = [("u", 20 + turn), ("u", 39), ("d", turn), ("i", 100 + turn)]
        feed = [{"op": op, "id": id, "v": f"turn {turn}"} for op, id in events]
        report = json.loads(write(table, feed, *CDC, *(["-o", f"engine={engine}"] * (turn % 2))).stdout)["tables"][0]
        assert [report[count] for count in ("inserted", "updated", "deleted")] == [1, 2, 1]
        expected |= {id: f"turn {turn}" for _, id in events}
        del expected[turn]
        assert read(table) == rows(*sorted(expected.items()))
        # The record follows the cluster's commit in one of our own.
        assert not turn % 2 or is_by_sail(commits(table)[-2])


def test_a_history_of_awkward_names_and_nested_values(engine, tmp_path):
    names = ["a`b", "x.y", "it's", "${env:HOME}", "shape", "c0", "s", "t", "u", "weight", "名前"]
    kinds = {"tags": pa.map_(pa.string(), pa.int64()), "items": pa.list_(pa.struct({"n": pa.int32()}))}
    schema = pa.schema({"id": pa.int64()} | dict.fromkeys(names, pa.string()) | kinds)

    def row(id, text):
        return {"id": id} | dict.fromkeys(names, text) | {"tags": [(text, 1)], "items": [{"n": id}]}

    for table, flags in [("own", []), ("cluster", ["-o", f"engine={engine}"])]:
        for day, feed in enumerate([[row(1, "a"), row(2, "b")], [row(1, "a"), row(2, "c"), row(3, "d")]], 1):
            write(tmp_path / table, pa.Table.from_pylist(feed, schema), *HISTORY, "--as-of", f"2026-01-0{day}", *flags)
    own, cluster = (sorted(query(tmp_path / table), key=str) for table in ["own", "cluster"])
    assert cluster == own and len(own) == 4


def test_a_rival_between_the_read_and_the_merge_makes_the_write_start_again(gateway, tmp_path):
    table = tmp_path / "t"
    write(table, rows((1, "a")), *HISTORY)
    before_first_merge(gateway, lambda: write(table, rows((1, "rival"), (2, "rival")), *HISTORY))
    write(table, rows((1, "ours"), (2, "ours")), *HISTORY, *gateway.flags)
    versions = sorted(query(table), key=lambda row: (row["id"], row["valid_from"]))
    assert [(row["v"], row["is_current"]) for row in versions] == [
        *[("a", False), ("rival", False), ("ours", True)],
        *[("rival", False), ("ours", True)],
    ]
    assert sum(sql.startswith("MERGE") for sql in gateway.statements) == 2


def test_a_merge_is_taken_back_if_a_rival_has_had_a_later_delete(gateway, tmp_path):
    table, ordered = tmp_path / "t", [*CDC, "--sequence", "n"]
    write(table, [{"op": "i", "id": 1, "n": 1}], *ordered)
    before_first_merge(gateway, lambda: write(table, [{"op": "d", "id": 7, "n": 5}], *ordered))
    write(table, [{"op": "i", "id": 7, "n": 3}], *ordered, *gateway.flags)
    assert any(sql.startswith("MERGE") for sql in gateway.statements)
    assert read(table) == [{"id": 1, "n": 1}]


@pytest.mark.parametrize("mode", ["insert-missing", "upsert"])
def test_racing_merges_add_a_key_once(engine, table, mode):
    def add(nth):
        feed = as_file(table.with_name(f"{nth}.parquet"), rows((10 + nth // 4, "new")))
        run("write", feed, "--to", table, "--mode", mode, "--key", "id", "-o", f"engine={engine}")

    with ThreadPoolExecutor(4) as writers:
        list(writers.map(add, range(16)))
    assert [row["id"] for row in read(table)] == [1, 2, 10, 11, 12, 13]


def test_a_new_column_is_added_before_the_merge(engine, table):
    write(table, [{"id": 1, "w": 5}], *UPSERT, "--schema", "evolve", "-o", f"engine={engine}")
    assert read(table) == [{"id": 1, "v": "a", "w": 5}, {"id": 2, "v": "b", "w": None}]


def test_no_table_is_created_where_the_engine_cannot_open_it(engine, tmp_path):
    message = refusal(tmp_path / "a b", rows((1, "x")), *UPSERT, "-o", f"engine={engine}")
    assert "cannot open a path with ' '" in message and "without the option `engine`" in message


def test_a_batch_id_is_refused_by_an_engine_that_cannot_commit_it(engine, table):
    assert "batch ids" in refusal(table, rows((1, "x")), *UPSERT, "--batch-id", "b", "-o", f"engine={engine}")


def test_a_batch_id_goes_to_an_engine_that_commits_it_and_is_checked_there(gateway, table):
    def add_batch_id():
        name, number = (gateway.settings[f"spark.databricks.delta.write.txn{part}"] for part in ["AppId", "Version"])
        entry = commits(table)[-1]
        entry.write_text(f"{entry.read_text().strip()}\n{json.dumps({'txn': {'appId': name, 'version': int(number)}})}")

    gateway.claims_batch_ids, gateway.after_merge = True, add_batch_id
    flags = [*UPSERT, "--batch-id", "b", "--batch-number", "3"]
    write(table, rows((1, "x")), *flags, *gateway.flags)
    for route in [[], gateway.flags]:
        assert "already_applied" in write(table, rows((1, "x")), *flags, *route).stdout
    assert read(table) == rows((1, "x"), (2, "b"))

    gateway.after_merge = lambda: None
    done = write(table, rows((1, "z")), *UPSERT, "--batch-id", "c", *gateway.flags, succeeds=False)
    assert "without their batch id" in done.stderr


def test_a_late_event_between_the_merge_and_its_record_does_not_bring_a_row_back(gateway, tmp_path):
    table, ordered = tmp_path / "t", [*CDC, "--sequence", "seq"]

    def events(*own):
        return [{"op": op, "id": id, "seq": seq} for op, id, seq in own]

    def rival():
        gateway.after_merge = lambda: None
        write(table, events(("i", 1, 3), ("d", 2, 5)), *ordered)

    write(table, events(("i", 1, 1), ("i", 2, 1), ("i", 3, 1)), *ordered)
    gateway.claims_batch_ids, gateway.after_merge = True, rival
    write(table, events(("d", 1, 5)), *ordered, "--batch-id", "b", *gateway.flags)
    assert "already_applied" in write(table, events(("d", 1, 5)), *ordered, "--batch-id", "b").stdout
    write(table, events(("i", 1, 4), ("i", 2, 4)), *ordered)
    assert read(table) == [{"id": 3, "seq": 1}]


def test_a_dropped_connection_is_reattached_and_the_merge_runs_once(engine, table):
    cable = Cable(engine)
    done = write(table, [{"op": "i", "id": 3, "v": "c"}], *CDC, *cable.flags)
    cable.listener.close()
    assert cable.cuts == 1 and "reattaching" in done.stderr and json.loads(done.stdout)["tables"][0]["inserted"] == 1
    assert read(table) == rows((1, "a"), (2, "b"), (3, "c"))
    assert [is_by_sail(commit) for commit in commits(table)] == [False, True, False]


def test_a_token_that_expires_during_the_merge_leaves_its_outcome_unknown(gateway, table):
    gateway.expires = True
    message = refusal(table, rows((1, "x")), *UPSERT, *gateway.flags)
    assert "may still be running" in message and "expired" in message


def test_a_partition_time_zone_is_refused(engine, tmp_path):
    table, feed = tmp_path / "t", [{"id": 1, "at": dt.datetime(2024, 7, 1, tzinfo=dt.UTC)}]
    write(table, feed, *UPSERT, "--partition-by", "at")
    flags = ["-o", "partition_time_zone=Europe/Paris", "-o", f"engine={engine}"]
    assert "partition_time_zone" in refusal(table, feed, *UPSERT, *flags)


def test_a_nan_that_sail_would_replace_is_refused(engine, tmp_path):
    for name, values in [
        ("lone", [1.5, float("nan"), None]),
        ("zero", [0, float("nan"), 0]),
        ("safe", [1, float("nan"), 2]),
    ]:
        table = tmp_path / name
        write_deltalake(table, pa.table({"id": [1, 2, 3], "x": pa.array(values, pa.float64()), "v": ["a"] * 3}))
        if name == "safe":
            write(table, rows((1, "b")), *UPSERT, "-o", f"engine={engine}")
        else:
            assert "stored NaN" in refusal(table, rows((1, "b")), *UPSERT, "-o", f"engine={engine}")
        assert str(query(table)[1]["x"]) == "nan"


def test_the_mark_of_a_merge_survives_an_optimiser(gateway, table):
    # Spark logs a condition without the parts that are always true.
    gateway.edit = lambda sql: re.sub(r"'[^']*' IS NOT NULL", "true", sql)
    write(table, rows((1, "x")), *UPSERT, *gateway.flags)
    assert read(table) == rows((1, "x"), (2, "b"))


def test_delta_db_registers_a_new_or_an_existing_table(gateway, tmp_path):
    (tmp_path / "a.csv").write_text("id,v\n1,a\n")
    entry = 'input = "a.csv"\nmerge_type = "type-1"\nmerge_predicate = ["id"]\ndelta_file_path = "t"\n'
    options = f'[options]\nengine = "sc://127.0.0.1:{gateway.port}"\n'
    (tmp_path / "job.toml").write_text(f'{options}[[tables]]\n{entry}delta_db = "sales"\ndest_table = "orders"\n')
    for _ in range(2):
        gateway.statements.clear()
        assert "failed" not in run("run", tmp_path / "job.toml").stderr
        assert f"CREATE TABLE IF NOT EXISTS `sales`.`orders` USING DELTA LOCATION '{tmp_path}/t'" in gateway.statements

    def taken(sql):
        return "SELECT 'Location', 'file:/elsewhere'" if sql.startswith("DESCRIBE") else sql

    gateway.edit = taken
    assert "already, at elsewhere" in run("run", tmp_path / "job.toml", succeeds=False).stderr


def test_ctrl_c_interrupts_the_job_and_removes_the_stage(gateway, table):
    is_running, before = threading.Event(), files(table)

    def hold(sql):
        if not sql.startswith("MERGE"):
            return sql
        is_running.set()
        gateway.interrupted.wait(60)
        return "SELECT 1"

    gateway.edit = hold
    feed = as_file(table.with_suffix(".parquet"), rows((1, "x")))
    command = subprocess.Popen([os.environ["MERGESINK"], "write", feed, "--to", table, *UPSERT, *gateway.flags])
    assert is_running.wait(60) and files(table) != before
    command.send_signal(signal.SIGINT)
    assert command.wait(60) == 130 and gateway.calls[-2:] == ["Interrupt", "ReleaseSession"] and files(table) == before


@pytest.mark.parametrize(
    ("wrong", "instead", "cause"),
    [
        ("_mergesink_stage_", "elsewhere", "cannot read the stage"),
        ("delta.`", "absent.`", "needs the package delta-spark"),
        ("THEN UPDATE", "THEN UPDAET", "UPDAET"),
    ],
)
def test_a_failure_of_the_engine_is_explained(gateway, table, wrong, instead, cause):
    gateway.edit = lambda sql: sql.replace(wrong, instead)
    assert cause in refusal(table, rows((1, "x")), *UPSERT, *gateway.flags)


def test_an_unreachable_engine_is_named_without_its_token(table):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        message = refusal(table, rows((1, "x")), *UPSERT, "-o", f"engine=sc://{address}/;token=hush")
    assert f"cannot reach the engine at {address}" in message and "hush" not in message


def test_the_token_and_headers_travel_under_tls(engine, table, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    more = ["-addext", "basicConstraints=CA:FALSE", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *more], check=True, capture_output=True)
    gateway = Gateway(engine, grpc.ssl_server_credentials([(key.read_bytes(), certificate.read_bytes())]))
    flags = [*UPSERT, "-o", f"engine=sc://127.0.0.1:{gateway.port}/;use_ssl=true;token=hush;x-cluster-id=7"]
    assert "certificate" in refusal(table, rows((1, "x")), *flags) and not gateway.calls
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert "hush" not in write(table, rows((1, "x")), *flags).stderr
    gateway.server.stop(0)
    assert {(sent["authorization"], sent["x-cluster-id"]) for sent in gateway.headers} == {("Bearer hush", "7")}
    assert read(table) == rows((1, "x"), (2, "b"))
