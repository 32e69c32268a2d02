"""The dlt destination, with real dlt, on real Delta tables and PostgreSQL."""

import os

import duckdb
import pytest
from frames import stored

os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
import dlt
from dlt.pipeline.exceptions import PipelineStepFailed

import mergesink
import mergesink.dlt


@pytest.fixture
def pipeline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DLT_DATA_DIR", str(tmp_path / "dlt"))
    # Each load then has several files for a table.
    monkeypatch.setenv("DATA_WRITER__FILE_MAX_ITEMS", "2")

    def make(to="lake", dataset_name="shop", folder="work"):
        destination = mergesink.dlt.destination(to)
        return dlt.pipeline("shop", str(tmp_path / folder), destination=destination, dataset_name=dataset_name)

    return make


def rows(*ids, v="a"):
    return [{"id": key, "v": v} for key in ids]


def test_append_takes_new_columns_and_replace_takes_all_files(pipeline):
    load = pipeline().run
    load(rows(1), table_name="t")
    load([*rows(2, 3), {"id": 4, "tags": ["x"]}], table_name="t")
    assert stored("lake/shop/t", "id", "tags") == [(1, None), (2, None), (3, None), (4, '["x"]')]
    load(rows(5, 6, 7), table_name="t", write_disposition="replace")
    assert stored("lake/shop/t", "id") == [(5,), (6,), (7,)]
    load([], table_name="t", write_disposition="replace")
    assert stored("lake/shop/t") == []


def test_merge_with_hard_deletes_on_postgres(pipeline, postgres):
    columns = {"gone": {"hard_delete": True, "data_type": "bool"}, "n": {"dedup_sort": "desc", "data_type": "bigint"}}
    hints = {"table_name": "t", "write_disposition": "merge", "primary_key": "id", "columns": columns}
    load = pipeline(postgres.url, postgres.name).run
    load(rows(1, 2, 3), **hints)
    changes = [{"id": 1, "v": "new", "n": 2}, {"id": 2, "gone": True}, {"id": 1, "v": "old", "n": 1}, {"id": 3}]
    load([*changes, {"id": 4, "gone": True}], **hints)
    assert postgres.sql("SELECT id, v FROM t ORDER BY id") == ["1|new", "3|NULL"]


def test_a_merge_key_replaces_the_rows_of_its_values(pipeline):
    load = pipeline().run
    for batch in [rows(1, 2) + rows(3, v="b"), rows(4)]:
        load(dlt.resource(batch, name="t", write_disposition="merge", merge_key="v"))
    assert stored("lake/shop/t", "id") == [(3,), (4,)]


@pytest.mark.parametrize("merge_key", [None, "id"])
def test_scd2_gives_the_history_of_dlts_own_destination(merge_key, pipeline, tmp_path):
    theirs = dlt.pipeline("theirs", str(tmp_path / "work"), destination=dlt.destinations.duckdb("theirs.duckdb"))
    ours = pipeline()
    days = [rows(1, 2, 3), rows(1) + rows(2, v="b") + [{"id": 4, "v": "a", "w": 1}], rows(1, 2, 3)]
    for day, batch in enumerate(days, 1):
        disposition = {"disposition": "merge", "strategy": "scd2", "boundary_timestamp": f"2026-01-0{day}"}
        for own in (theirs, ours):
            own.run(dlt.resource(batch, name="t", write_disposition=disposition, merge_key=merge_key))
    names = ["id", "v", "w", "_dlt_valid_from", "_dlt_valid_to"]
    expected = duckdb.connect("theirs.duckdb").table("theirs_dataset.t").pl().select(names).rows()
    assert stored("lake/shop/t", *names) == sorted(expected, key=repr) and len(expected) > 5


def test_a_load_that_is_repeated_after_its_commit_counts_once(pipeline, monkeypatch):
    write_all = mergesink.write_all

    def die_after_commit(*args, **kwargs):
        write_all(*args, **kwargs)
        raise ConnectionResetError

    own = pipeline()
    monkeypatch.setattr(mergesink, "write_all", die_after_commit)
    with pytest.raises(PipelineStepFailed):
        own.run(rows(1, 2, 3), table_name="t")
    monkeypatch.setattr(mergesink, "write_all", write_all)
    assert own.has_pending_data
    own.run()
    assert not own.has_pending_data and stored("lake/shop/t", "id") == [(1,), (2,), (3,)]


def test_another_machine_goes_on_from_the_stored_cursor(pipeline):
    def source(*ids):
        return dlt.resource(rows(*ids), name="t", incremental=dlt.sources.incremental("id"))

    pipeline().run(source(1, 2))
    pipeline(folder="other").run(source(1, 2, 3))
    assert stored("lake/shop/t", "id") == [(1,), (2,), (3,)]


@pytest.mark.parametrize(
    ("hints", "refresh", "message"),
    [
        ({"write_disposition": "merge", "primary_key": "id", "merge_key": "v"}, None, "keep one of them"),
        ({}, "drop_data", "drops no table"),
    ],
)
def test_what_cannot_be_followed_is_refused(hints, refresh, message, pipeline):
    own = pipeline()
    own.run(dlt.resource(rows(1), name="t"))
    with pytest.raises(PipelineStepFailed, match=message):
        own.run(dlt.resource(rows(2), name="t", **hints), refresh=refresh)
    assert stored("lake/shop/t", "id") == [(1,)]


def test_another_machine_knows_the_columns_of_earlier_loads(pipeline):
    hints = {"table_name": "t", "write_disposition": "merge", "primary_key": "id"}
    pipeline().run([{"id": 1, "n": 1, "note": "old"}], **hints)
    pipeline(folder="other").run([{"id": 1, "n": "x", "note": None}], **hints)
    assert stored("lake/shop/t", "id", "n", "n__v_text", "note") == [(1, None, "x", None)]
    pipeline(folder="third").run(dlt.resource([], name="t", write_disposition="replace"))
    assert stored("lake/shop/t") == []


def test_a_replace_empties_a_nested_table_that_it_has_no_rows_for(pipeline):
    load = pipeline().run
    for row in [{"id": 1, "items": [1, 2]}, {"id": 2}]:
        load(dlt.resource([row], name="t", write_disposition="replace", max_table_nesting=2))
    assert stored("lake/shop/t__items") == []


def test_a_row_version_of_the_users_decides_what_is_a_change(pipeline):
    disposition = {"disposition": "merge", "strategy": "scd2", "row_version_column_name": "h"}
    load = pipeline().run
    for v in "ab":
        batch = [row | {"h": 1} for row in rows(1, 2, v=v)]
        load(dlt.resource(batch, name="t", write_disposition=disposition, primary_key="id"))
    assert stored("lake/shop/t", "id", "v", "_dlt_valid_to") == [(1, "a", None), (2, "a", None)]
    with pytest.raises(PipelineStepFailed, match="in the batch twice"):
        load(dlt.resource(batch, name="keyless", write_disposition=disposition))


def test_insert_only_takes_the_row_that_sorts_first(pipeline):
    hints = {"primary_key": "id", "columns": {"n": {"dedup_sort": "desc"}}}
    batch = [{"id": 1, "n": n} for n in (1, 3, 2)]
    pipeline().run(
        batch, table_name="t", write_disposition={"disposition": "merge", "strategy": "insert-only"}, **hints
    )
    assert stored("lake/shop/t", "n") == [(3,)]
