"""Batch ids, streams and altered columns of Iceberg tables whose snapshots pyiceberg expires and rolls back."""

import os
import subprocess
import time

import pyarrow as pa
import pytest
from iceberg_tables import UPSERT, pairs


def load(iceberg, id):
    return iceberg.write(f"id,v\n{id},a\n", "--mode", "append", "--batch-id", f"load-{id}")["status"]


def current(iceberg):
    return iceberg.table.current_snapshot().snapshot_id


def move_to(iceberg, snapshot):
    iceberg.table.manage_snapshots().set_current_snapshot(snapshot).commit()


def expire_all_others(iceberg):
    others = [own.snapshot_id for own in iceberg.table.snapshots() if own.snapshot_id != current(iceberg)]
    iceberg.table.maintenance.expire_snapshots().by_ids(others).commit()


def test_a_batch_id_outlives_its_snapshot(iceberg):
    iceberg.write("id,v\n1,a\n", "--mode", "append", "--batch-id", "load")
    first = iceberg.table.current_snapshot().snapshot_id
    iceberg.table.append(pairs((2, "b")))
    iceberg.table.maintenance.expire_snapshots().by_id(first).commit()
    iceberg.do("compact", "--vacuum", "--retain-hours", "0", "--force")
    assert iceberg.write("id,v\n1,a\n", "--mode", "append", "--batch-id", "load")["status"] == "already_applied"
    assert iceberg.rows() == [(1, "a"), (2, "b")]


@pytest.mark.parametrize("is_vacuumed", [False, True])
def test_a_rollback_takes_batch_ids_back_with_their_rows(iceberg, is_vacuumed):
    def load(number):
        flags = ["--mode", "append", "--batch-id", "load", "--batch-number", str(number)]
        return iceberg.write(f"id,v\n{number},a\n", *flags)["status"]

    load(1)
    first = iceberg.table.current_snapshot().snapshot_id
    assert [load(2), load(3)] == ["applied"] * 2
    iceberg.table.manage_snapshots().rollback_to_snapshot(first).commit()
    iceberg.table.append(pairs((9, "b")))
    if is_vacuumed:
        iceberg.do("compact", "--vacuum", "--retain-hours", "0", "--force")
    assert [load(1), load(2), load(2)] == ["already_applied", "applied", "already_applied"]
    assert iceberg.rows("id") == [(1,), (2,), (9,)]


@pytest.mark.parametrize("is_rolled_back", [False, True])
def test_the_metadata_s_log_tells_whether_an_expired_commit_was_rolled_back(iceberg, is_rolled_back):
    load(iceberg, 1)
    first = current(iceberg)
    load(iceberg, 2)
    if is_rolled_back:
        move_to(iceberg, first)
    for id in [7, 8, 9]:
        iceberg.table.append(pairs((id, "b")))
        expire_all_others(iceberg)
    assert [load(iceberg, 1), load(iceberg, 2)] == [
        "already_applied",
        "applied" if is_rolled_back else "already_applied",
    ]
    assert iceberg.rows("id") == [(1,), (2,), (7,), (8,), (9,)]


def lose_the_past(iceberg):
    iceberg.table.append(pairs((9, "b")))
    expire_all_others(iceberg)
    for name, path in iceberg.files().items():
        if name.endswith(".metadata.json") and not iceberg.table.metadata_location.endswith(path.name):
            path.unlink()


def test_a_commit_s_files_show_that_it_stands_when_nothing_else_does(iceberg):
    load(iceberg, 1)
    lose_the_past(iceberg)
    assert [load(iceberg, 1), load(iceberg, 2)] == ["already_applied", "applied"]


@pytest.mark.parametrize("is_rolled_back", [False, True])
def test_a_write_is_refused_if_nothing_shows_whether_a_batch_was_rolled_back(iceberg, is_rolled_back):
    load(iceberg, 1)
    first = current(iceberg)
    load(iceberg, 2)
    move_to(iceberg, first) if is_rolled_back else iceberg.table.overwrite(pairs((1, "a"), (2, "a")))
    lose_the_past(iceberg)
    refusal = iceberg.refused_write("id,v\n2,a\n", "--mode", "append", "--batch-id", "load-2")
    assert "mergesink.assume-no-rollback" in refusal and "unset mergesink.record" in refusal
    with iceberg.table.transaction() as change:
        if is_rolled_back:
            change.remove_properties("mergesink.record", "mergesink.batch.load-2")
        else:
            change.set_properties({"mergesink.assume-no-rollback": "true"})
    assert load(iceberg, 1) == "already_applied"
    assert load(iceberg, 2) == ("applied" if is_rolled_back else "already_applied")
    assert iceberg.rows("id") == [(1,), (2,), (9,)]


def test_a_table_without_batch_ids_needs_no_past(iceberg):
    iceberg.write("id,v\n1,a\n", *UPSERT)
    iceberg.table.overwrite(pairs((1, "b")))
    lose_the_past(iceberg)
    iceberg.write("id,v\n9,c\n", *UPSERT)
    assert iceberg.rows() == [(1, "b"), (9, "c")]


def test_a_rollback_that_is_taken_back_brings_its_batch_ids_again(iceberg):
    load(iceberg, 1)
    first = current(iceberg)
    load(iceberg, 2)
    second = current(iceberg)
    move_to(iceberg, first)
    load(iceberg, 3)
    iceberg.do("compact", "--vacuum")
    move_to(iceberg, second)
    assert [load(iceberg, id) for id in [1, 2, 3, 3]] == ["already_applied"] * 2 + ["applied", "already_applied"]
    assert iceberg.rows("id") == [(1,), (2,), (3,)]


def test_the_ids_that_outlive_a_record_outlive_a_rollback_too(iceberg):
    load(iceberg, 1)
    for name, path in iceberg.files().items():
        if "_mergesink" in name:
            path.unlink()
    load(iceberg, 2)
    second = current(iceberg)
    iceberg.write("id,v\n3,a\n", "--mode", "append", "--batch-id", "load-1", "--batch-number", "1")
    move_to(iceberg, second)
    assert [load(iceberg, 1), load(iceberg, 2)] == ["already_applied"] * 2


@pytest.mark.parametrize("is_in_order", [True, False])
def test_a_cherry_pick_brings_its_batch_id_or_stops_the_next_write(iceberg, is_in_order):
    load(iceberg, 1)
    first = current(iceberg)
    iceberg.table.append(pairs((9, "bad"))) if is_in_order else load(iceberg, 9)
    load(iceberg, 2)
    source = current(iceberg)
    move_to(iceberg, first)
    iceberg.table.append(pairs((2, "a")), snapshot_properties={"source-snapshot-id": str(source)})
    if not is_in_order:
        assert "cherry-picked" in iceberg.refused_write("id,v\n3,a\n", "--mode", "append")
        move_to(iceberg, first)
    assert load(iceberg, 2) == ("already_applied" if is_in_order else "applied")
    assert iceberg.rows("id") == [(1,), (2,)]


def test_a_stream_stops_when_its_rows_are_rolled_back(iceberg):
    iceberg.write("id,v\n0,a\n", *UPSERT)
    first, flags = current(iceberg), [*UPSERT, "--stream", "--batch-id", "s", "--flush-interval", "50ms"]
    words = [os.environ["MERGESINK"], "write", "-", "--format", "csv", "--to", iceberg.url, "--table", "db.t", *flags]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as stream:
        print("id,v\n1,a", file=stream.stdin, flush=True)
        while current(iceberg) == first and stream.poll() is None:
            time.sleep(0.05)
        move_to(iceberg, first)
        assert "has lost rows" in stream.communicate("2,a\n")[1]
    subprocess.run(words, input="id,v\n1,a\n2,a\n", text=True, check=True)
    assert iceberg.rows("id") == [(0,), (1,), (2,)]


def data_files(iceberg):
    return {task.file.file_path for task in iceberg.table.scan().plan_files()}


def test_a_retyped_column_keeps_its_values_through_a_rollback(iceberg):
    iceberg.write("id,n\n1,10\n2,20\n", *UPSERT)
    first = current(iceberg)
    iceberg.write("id,n\n3,1.5\n", *UPSERT, "--schema", "evolve")
    second = current(iceberg)
    move_to(iceberg, first)
    assert iceberg.read() == [(1, 10), (2, 20)]
    files = data_files(iceberg)
    iceberg.write("id,n\n4,40\n", "--mode", "append")
    assert iceberg.rows() == [(1, 10), (2, 20), (4, 40)] and files < data_files(iceberg)
    move_to(iceberg, second)
    iceberg.write("id,n\n5,2.5\n", "--mode", "append")
    assert iceberg.rows() == [(1, 10), (2, 20), (3, 1.5), (5, 2.5)]


def test_a_retyped_column_is_cast_where_another_engine_has_added_to_a_rollback(iceberg):
    iceberg.write("id,n\n1,10\n", *UPSERT)
    first = current(iceberg)
    iceberg.write("id,n\n3,1.5\n", *UPSERT, "--schema", "evolve")
    move_to(iceberg, first)
    iceberg.table.append(pa.Table.from_pylist([{"id": 2, "n": None}], iceberg.table.schema().as_arrow()))
    iceberg.write("id,n\n4,2.5\n", "--mode", "append")
    assert iceberg.rows() == [(1, 10), (2, None), (4, 2.5)]
    files = data_files(iceberg)
    iceberg.write("id,n\n5,3\n", "--mode", "append")
    assert files < data_files(iceberg)


@pytest.mark.parametrize("wants_values", [True, False])
def test_nothing_builds_on_rows_that_another_engine_has_rewritten_without_a_retyped_column(iceberg, wants_values):
    iceberg.write("id,n\n1,10\n2,20\n", *UPSERT)
    first = current(iceberg)
    iceberg.write("id,n\n3,1.5\n", *UPSERT, "--schema", "evolve")
    move_to(iceberg, first)
    iceberg.table.delete("id = 2")
    refusal = iceberg.refused_write("id,n\n4,40\n", *UPSERT)
    assert f"back to snapshot {first}" in refusal and "mergesink.retyped-at.3 to 4" in refusal
    assert f"back to snapshot {first}" in iceberg.refusal("compact", "--vacuum", "--retain-hours", "0", "--force")
    if wants_values:
        move_to(iceberg, first)
    else:
        iceberg.table.transaction().set_properties({"mergesink.retyped-at.3": "4"}).commit_transaction()
    iceberg.write("id,n\n4,40\n", *UPSERT)
    assert iceberg.rows() == ([(1, 10), (2, 20), (4, 40)] if wants_values else [(1, None), (4, 40)])


def test_another_engine_may_rewrite_rows_after_a_column_was_retyped(iceberg):
    iceberg.write("id,n\n1,10\n2,20\n", *UPSERT)
    iceberg.write("id,n\n3,1.5\n", *UPSERT, "--schema", "evolve")
    iceberg.table.delete("id = 2")
    iceberg.write("id,n\n4,40\n", *UPSERT)
    assert iceberg.rows() == [(1, 10), (3, 1.5), (4, 40)]


def test_a_replaced_column_has_its_old_type_and_values_after_a_rollback(iceberg):
    iceberg.write("id,v\n1,007\n2,abc\n", *UPSERT)
    first = current(iceberg)
    iceberg.write("id,v\n9,9\n", "--mode", "overwrite", "--schema", "replace")
    move_to(iceberg, first)
    assert iceberg.read() == [(1, "007"), (2, "abc")]
    iceberg.write("id,v\n2,b\n", *UPSERT)
    assert iceberg.rows() == [(1, "007"), (2, "b")]


@pytest.mark.parametrize("text", ["007", "abc"])
def test_old_text_is_not_read_as_a_number_where_another_engine_has_added_to_a_rollback(iceberg, text):
    iceberg.write(f"id,v\n1,{text}\n", *UPSERT)
    first = current(iceberg)
    iceberg.write("id,v\n9,9\n", "--mode", "overwrite", "--schema", "replace")
    move_to(iceberg, first)
    iceberg.table.append(pa.Table.from_pylist([{"id": 2, "v": 2}], iceberg.table.schema().as_arrow()))
    assert "roll the table back" in iceberg.refused_write("id,v\n3,3\n", *UPSERT)
    move_to(iceberg, first)
    iceberg.write("id,v\n3,3\n", *UPSERT)
    assert iceberg.rows() == [(1, text), (3, "3")]


@pytest.mark.parametrize("is_rolled_back", [False, True])
def test_a_rename_that_the_record_has_missed_costs_no_column_its_role(iceberg, is_rolled_back):
    iceberg.write("id,v,seq\n1,new,5\n", *UPSERT, "--sequence", "seq")
    first = current(iceberg)
    if is_rolled_back:
        iceberg.do("alter", "--rename", "seq=at")
        move_to(iceberg, first)
    else:
        iceberg.table.update_schema().rename_column("seq", "at").commit()
    late = "id,v,at\n1,old,2\n"
    assert "`mergesink alter --rename seq=at`" in iceberg.refused_write(late, *UPSERT)
    assert "--rename seq=at" in iceberg.refusal("alter", "--rename", "at=when")
    iceberg.do("alter", "--rename", "seq=at")
    iceberg.write(late, *UPSERT)
    assert iceberg.rows() == [(1, "new", 5)]


def test_another_engine_may_rename_a_column_that_has_no_role(iceberg):
    iceberg.write("id,v,seq\n1,a,1\n", *UPSERT, "--sequence", "seq")
    iceberg.table.update_schema().rename_column("v", "w").commit()
    iceberg.write("id,w,seq\n1,b,2\n", *UPSERT)
    assert iceberg.rows() == [(1, "b", 2)]


def test_no_column_is_retyped_under_a_branch(iceberg):
    iceberg.write("id,n\n1,10\n", *UPSERT)
    iceberg.table.manage_snapshots().create_branch(current(iceberg), "audit").commit()
    assert "the branch `audit`" in iceberg.refused_write("id,n\n3,1.5\n", *UPSERT, "--schema", "evolve")
