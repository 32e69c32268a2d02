"""Iceberg's REST protocol, against a test double of a catalog."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from iceberg_double import CREDENTIAL, Double
from iceberg_tables import ON_READ, UPSERT
from pyiceberg.catalog.sql import SqlCatalog

APPEND = ["--mode", "append"]


@pytest.fixture
def double(iceberg):
    double = Double(iceberg.catalog)
    iceberg.url, iceberg.environment["MERGESINK_ICEBERG_CREDENTIAL"] = double.url, CREDENTIAL
    yield double
    double.server.shutdown()


def once(*steps):
    """Meddles with one commit after another, and then stops."""
    left = list(steps)
    return lambda: left.pop(0)() if left else None


def test_a_table_is_created_with_its_rows_and_then_evolves(iceberg, double):
    assert "bad_row" in iceberg.refused_write("id,v\n,a\n", *UPSERT)
    assert not iceberg.catalog.table_exists("db.t")
    iceberg.write([{"id": 1, "s": {"x": [1]}, "v": "a"}], *UPSERT, *ON_READ, "-o", "partition-spec=bucket(4, id)")
    assert double.commits == 1
    iceberg.write("id,v,w\n1,b,2\n", *UPSERT, "--schema", "evolve")
    iceberg.do("alter", "--drop", "w")
    iceberg.do("compact", "--vacuum", "--retain-hours", "0", "--force")
    assert (iceberg.rows(), len(iceberg.table.snapshots())) == ([(1, {"x": [1]}, "b")], 1)


def test_a_name_is_found_in_another_letter_case_on_any_page(iceberg, double):
    for name in ["a.a", "b.c.a", "b.c.b", "b.c.c +/%?"]:
        iceberg.write("id\n1\n", *APPEND, table=name)
    assert not iceberg.write("id\n2\n", *APPEND, table="B.C.C +/%?")["created"]
    assert iceberg.catalog.load_table("b.c.c +/%?").scan().to_arrow().num_rows == 2


def test_a_token_is_given_or_fetched_and_renewed_and_no_secret_shows(iceberg, double):
    double.meddle = once(double.tokens.clear)
    assert iceberg.write("id\n1\n", *APPEND)["inserted"] == 1
    double.tokens.add("given-token")
    assert iceberg.write("id\n2\n", *APPEND, "-o", "token=given-token")["inserted"] == 1
    for option in ["token=hunter2", "credential=client:hunter2"]:
        refusal = iceberg.refused_write("id\n3\n", *APPEND, "-o", option, "-vvv")
        assert "401" in refusal and "hunter2" not in refusal + iceberg.errors
    assert iceberg.rows() == [(1,), (2,)]


def test_a_token_in_a_header_does_not_show(iceberg, double):
    iceberg.environment.pop("MERGESINK_ICEBERG_CREDENTIAL")
    refusal = iceberg.refused_write("id\n1\n", *APPEND, "-o", "header.Authorization=Bearer hunter2")
    assert "401" in refusal and "hunter2" not in refusal + iceberg.errors


@pytest.mark.parametrize("fault", ["lose the reply", "fail after", "conflict after"])
@pytest.mark.parametrize("exists", [False, True])
def test_a_commit_without_a_clear_reply_is_looked_up_and_not_repeated(iceberg, double, fault, exists):
    if exists:
        iceberg.create(pa.schema([("id", pa.int64())]))
    double.meddle = once(lambda: fault)
    assert iceberg.write("id\n1\n", *APPEND)["inserted"] == 1
    assert (iceberg.rows(), double.commits) == ([(1,)], 1)


def test_a_commit_that_may_still_land_keeps_its_files(iceberg, double):
    iceberg.write("id\n1\n", *APPEND)
    before, double.meddle = set(iceberg.files()), once(lambda: "fail before")
    assert iceberg.refused_write("id\n2\n", *APPEND).startswith("commit_unknown")
    assert double.commits == 2 and any("part-" in name for name in set(iceberg.files()) - before)
    assert iceberg.rows() == [(1,)]


def test_a_lost_race_is_judged_by_the_rival_s_rows(iceberg, double):
    iceberg.write("id,v\n1,a\n2,a\n", *UPSERT)

    def rival():
        iceberg.table.upsert(pa.table({"id": [2, 3], "v": ["theirs"] * 2}, iceberg.table.schema().as_arrow()), ["id"])
        return "fail before"

    def to_a_branch():
        iceberg.table.manage_snapshots().create_branch(iceberg.table.current_snapshot().snapshot_id, "dev").commit()
        iceberg.table.append(pa.table({"id": [9], "v": ["dev"]}, iceberg.table.schema().as_arrow()), branch="dev")

    double.meddle = once(rival, to_a_branch)
    report = iceberg.write("id,v\n1,ours\n3,ours\n", *UPSERT)
    assert (report["inserted"], report["updated"]) == (0, 2)
    assert iceberg.rows() == [(1, "ours"), (2, "theirs"), (3, "ours")]


def test_a_write_starts_again_after_a_vacuum_has_taken_its_files(iceberg, double):
    iceberg.write("id\n1\n", *APPEND)

    def vacuum():
        assert any(
            "part-" in name
            for name in iceberg.do("compact", "--vacuum", "--retain-hours", "0", "--force")["vacuum"]["files"]
        )

    double.meddle = once(vacuum)
    iceberg.write("id\n2\n", *APPEND)
    assert iceberg.rows() == [(1,), (2,)]


def test_eight_writers_lose_and_double_nothing(iceberg, double):
    def writer(number):
        iceberg.write(f"id,v\n0,w{number}\n{number},own\n", *UPSERT, *ON_READ)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(writer, range(1, 9)))
    assert iceberg.rows("id") == [(id,) for id in range(9)]


def test_files_are_reached_with_the_credentials_that_the_catalog_hands_out(iceberg, double, bucket):
    store = {"s3.endpoint": bucket.server, "client.region": "us-east-1"}
    keys = dict(zip(["s3.access-key-id", "s3.secret-access-key"], bucket.keys.values(), strict=True))
    own = {"uri": iceberg.catalog.properties["uri"], "warehouse": f"s3://{bucket.name}"}
    double.catalog = iceberg.catalog = SqlCatalog("default", **own, **store, **keys)
    wrong = {"prefix": "s3://", "config": dict.fromkeys(keys, "wrong")}
    double.vended = {
        "config": store,
        "storage-credentials": [wrong, {"prefix": f"s3://{bucket.name}/db", "config": keys}],
    }
    iceberg.write("id,v\n1,a\n", *UPSERT)
    iceberg.write("id,v\n1,b\n", *UPSERT, "-vvv")
    assert iceberg.rows() == [(1, "b")] and keys["s3.secret-access-key"] not in iceberg.errors


@pytest.mark.slow
def test_check_runs_the_suite_in_a_namespace_of_its_own(iceberg, double):
    command = [iceberg.environment["MERGESINK"], "check", iceberg.url, "--write"]
    subprocess.run(command, env=iceberg.environment, check=True)
    assert iceberg.catalog.list_namespaces() == []
