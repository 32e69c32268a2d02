"""Tables that delta-rs writes and mergesink changes, read back by delta-rs and by Polars."""

import datetime as dt
import decimal
import json
import random

import pyarrow as pa
from delta_tables import both_kinds, query, read, write
from deltalake import DeltaTable, WriterProperties, write_deltalake


@both_kinds
def test_random_feeds_across_files_row_groups_pages_and_checkpoints(tmp_path, configuration):
    table, rng = tmp_path / "t", random.Random(1)
    expected = {id: {"id": id, "v": f"v{id}", "own": id % 7} for id in range(6000)}
    small = WriterProperties(max_row_group_size=500, data_page_row_count_limit=64, write_batch_size=64)
    for start in range(0, 6000, 2000):
        rows = pa.Table.from_pylist([expected[id] for id in range(start, start + 2000)])
        write_deltalake(table, rows, mode="append", configuration=configuration, writer_properties=small)
    for number in range(12):
        first = rng.randrange(6000)
        ids = [rng.randrange(first, first + rng.choice([50, 700, 6000])) for _ in range(rng.choice([1, 20, 400]))]
        feed = [{"op": rng.choice("iuud"), "id": id, "v": f"{number}.{n}"} for n, id in enumerate(ids)]
        for event in feed:
            if event["op"] == "d":
                expected.pop(event["id"], None)
            elif event["id"] in expected:
                expected[event["id"]]["v"] = event["v"]
            else:
                expected[event["id"]] = {"id": event["id"], "v": event["v"], "own": None}
        flags = ["--mode", "cdc", "--upsert", "--key", "id", "--op-column", "op"]
        write(table, feed, *flags, "--batch-id", "feed", "--batch-number", str(number))
        assert read(table) == [expected[id] for id in sorted(expected)]
    assert list(table.glob("_delta_log/*10.checkpoint.parquet"))
    assert DeltaTable(table).transaction_version("feed") == 11
    assert next(iter(DeltaTable(table).history(1)))["operation"] == "MERGE"
    assert bool(list(table.glob("deletion_vector_*.bin"))) == bool(configuration)


@both_kinds
def test_one_key_opens_one_file_and_leaves_the_others(tmp_path, configuration):
    table = tmp_path / "t"
    for start in range(0, 800, 100):
        rows = pa.table({"id": range(start, start + 100), "v": ["a"] * 100})
        write_deltalake(table, rows, mode="append", configuration=configuration)
    done = write(table, [{"id": 5, "v": "b"}, {"id": 795, "v": "b"}], "--mode", "upsert", "--key", "id")
    assert "files=8 opened=2 hit=2" in done.stderr
    entry = (table / "_delta_log" / f"{8:020}.json").read_text().splitlines()
    assert sum("remove" in json.loads(line) for line in entry) == 2
    assert [row["id"] for row in read(table) if row["v"] == "b"] == [5, 795]


def test_statistics_let_other_engines_find_every_value(tmp_path):
    table = tmp_path / "t"
    rows = [
        {"id": 1, "s": "a" * 99, "d": decimal.Decimal("-1.05"), "at": dt.datetime(2024, 1, 1, 0, 0, 0, 1), "f": 1.5},
        {"id": 2, "s": "z" * 99, "d": decimal.Decimal("9.95"), "at": dt.datetime(2024, 1, 2, 0, 0, 0, 999), "f": -2.0},
    ]
    write(table, rows, "--mode", "append")
    assert read(table) == rows
    for where in [f"s = '{'z' * 99}'", "d = 9.95", "at = '2024-01-02T00:00:00.000999'", "f < 0"]:
        assert query(table, where) == rows[1:], where
    added = pa.table(DeltaTable(table).get_add_actions(flatten=True)).to_pylist()[0]
    assert (added["num_records"], added["min.id"], added["max.id"], added["null_count.s"]) == (2, 1, 2, 0)


@both_kinds
def test_awkward_partition_values(tmp_path, configuration):
    table = tmp_path / "t"
    values = ["a$", "a/b", "a&b", "10:00", "5%", "a b", "é", None]
    rows = [{"id": id, "p": values[id % 8], "v": "a"} for id in range(16)]
    write_deltalake(table, pa.Table.from_pylist(rows), partition_by=["p"], configuration=configuration)
    moved = [{"id": id, "p": values[(id + 1) % 8], "v": "b"} for id in range(8)]
    write(table, moved, "--mode", "upsert", "--key", "id")
    assert read(table) == moved + rows[8:]


def test_delta_rs_can_go_on_writing(tmp_path):
    table = tmp_path / "t"
    write(table, [{"id": 1, "tags": ["a"]}, {"id": 2, "tags": None}], "--mode", "append")
    write_deltalake(table, pa.Table.from_pylist([{"id": 3, "tags": ["c"]}]), mode="append")
    DeltaTable(table).delete("id = 2")
    DeltaTable(table).optimize.compact()
    write(table, [{"id": 1, "tags": ["b", None]}], "--mode", "upsert", "--key", "id")
    assert read(table) == [{"id": 1, "tags": ["b", None]}, {"id": 3, "tags": ["c"]}]
    assert (DeltaTable(table).protocol().min_reader_version, DeltaTable(table).protocol().min_writer_version) == (1, 2)
