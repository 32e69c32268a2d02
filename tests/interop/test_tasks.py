"""verify, alter and erase."""

import base64
import json
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from delta_tables import VECTORS, files, options, query, run, write
from deltalake import DeltaTable, write_deltalake

UPSERT = "--mode upsert --key id"
FEED = "--mode cdc --upsert --key id --op-column op --sequence seq"
MAPPED = {"delta.columnMapping.mode": "name"}


def verify(place, csv, *flags):
    code, answer = place.run("verify", place.file(csv), "--table", "t", *flags)
    (found,) = answer["tables"]
    counts = [found[kind]["count"] for kind in ("missing", "extra", "different")]
    assert code == (3 if any(counts) else 0)
    return [found["equal"], *counts], found


def test_verify_tells_what_is_missing_extra_and_different(anywhere):
    anywhere.write("id,v,day\n1,a,2026-01-02\n2,b,\n3,c,2026-01-03\n", UPSERT)
    assert verify(anywhere, "day,id,v\n02.01.2026,1,a\n,2,b\n03.01.2026,3,c\n", "--date-format", "%d.%m.%Y")[0] == [
        3,
        0,
        0,
        0,
    ]
    counts, found = verify(anywhere, "id,v,day\n1,A,2026-01-02\n2,b,\n4,d,\n")
    assert counts == [1, 1, 1, 1] and "4" in found["missing"]["samples"][0] and "3" in found["extra"]["samples"][0]
    (column,) = found["columns"]
    assert (column["column"].lower(), column["samples"][0]["input"], column["samples"][0]["table"]) == (
        "v",
        '"A"',
        '"a"',
    )


def test_verify_goes_by_the_current_rows_and_changes_nothing(lake):
    lake.write(
        "op,id,v,seq\ni,1,a,1\nu,1,b,2\ni,2,a,1\nd,2,,2\n", "--mode type-2 --key id --op-column op --sequence seq"
    )
    before = files(lake.folder / "lake")
    assert verify(lake, "id,v\n1,b\n")[0] == [1, 0, 0, 0]
    assert verify(lake, "id,v\n1,a\n2,a\n")[0] == [0, 1, 0, 1]
    assert files(lake.folder / "lake") == before


def test_verify_counts_a_repeated_key_of_the_table_as_extra(lake):
    lake.write("id,v\n" + "".join(f"{n},{n}\n" for n in [*range(5000), 7]), "--mode append")
    csv = "id,v\n" + "".join(f"{n},{n + (n % 100 == 0)}\n" for n in range(3, 5002))
    assert verify(lake, csv, "--key", "id")[0] == [4948, 2, 4, 49]


def test_verify_keeps_to_a_slice(lake):
    lake.write("id,day\n1,1\n2,2\n", UPSERT)
    assert verify(lake, "id\n2\n", "--where", "day=2")[0] == [1, 0, 0, 0]


def test_alter_keeps_the_rows_and_the_record(anywhere):
    first = "op,id,town,fax,seq\ni,1,Oslo,x,5\ni,2,Rome,y,5\nd,3,,,9\n"
    anywhere.write(first, f"{FEED} --batch-id a")
    # Kinetica cannot rename a key.
    key = "id" if anywhere.kind == "kinetica" else "no"
    changes = [
        "--rename",
        "town=city",
        "--rename",
        "seq=version",
        "--drop",
        "fax",
        *["--rename", "id=no"] * (key == "no"),
    ]
    anywhere.do("alter", *changes, "--dry-run")
    assert anywhere.rows()[0] == "id,town,fax,seq"
    anywhere.do("alter", *changes)
    assert anywhere.rows() == [f"{key},city,version", "1,Oslo,5", "2,Rome,5"]
    assert anywhere.write(first, f"{FEED} --batch-id a")["status"] == "already_applied"
    late = f"op,{key},city,version,fax\nu,1,late,4,\nu,2,Pisa,6,\ni,3,late,8,\n"
    anywhere.write(late, "--mode cdc --upsert --op-column op --schema evolve")
    assert anywhere.rows() == [f"{key},city,version,fax", "1,Oslo,5,", "2,Pisa,6,"]
    assert "alter" in anywhere.refusal("undo", "--batch-id", "a")


def test_a_history_goes_on_under_new_names(transactional):
    place = transactional
    place.write("id,v,n,seq\n1,a,1,1\n1,b,1,3\n", "--mode type-2 --key id --sequence seq --track v")
    place.do("alter", "--rename", "valid_from=since", "--rename", "v=w")
    place.write("id,w,n,seq\n1,b,2,4\n1,c,1,2\n", "--mode type-2")
    assert place.rows("w,n,since,valid_to") == ["a,1,1,2", "b,2,3,", "c,1,2,3"]


def test_a_column_is_retyped_unless_a_value_would_change(retyping):
    retyping.write("id,n,code\n1,300,007\n2,,12\n", UPSERT)
    assert "300" in retyping.refusal("alter", "--rename", "code=c", "--retype", "n=decimal(2,0)")
    assert retyping.refusal("alter", "--retype", "code=long")
    assert retyping.rows() == ["id,n,code", "1,300,007", "2,,12"]
    retyping.do("alter", "--rename", "n=m", "--retype", "n=decimal(6,2)", "--retype", "id=integer")
    retyping.write("id,m\n2,0.25\n", "--mode upsert")
    assert retyping.rows() == ["id,m,code", "1,300.00,007", "2,0.25,12"]


def test_a_conversion_of_the_databases_own_is_taken_back(on_postgres):
    on_postgres.sql("CREATE TABLE t (x float8); INSERT INTO t VALUES (0.1234567890123456)")
    assert "own conversion" in on_postgres.refusal("alter", "--retype", "x=decimal(20,18)")
    assert on_postgres.sql("SELECT x FROM t") == ["0.1234567890123456"]


@pytest.mark.parametrize(
    ("flags", "why"),
    [("--drop id", "its key"), ("--rename a=B", "taken"), ("--drop c", "no column"), ("--retype a=x", "not a type")],
)
def test_a_wrong_alteration_is_refused(lake, flags, why):
    lake.write("id,a,b\n1,2,3\n", UPSERT)
    assert why in lake.refusal("alter", *flags.split())


def test_a_rename_that_was_made_without_the_record_is_finished(on_postgres):
    on_postgres.write("op,id,seq\ni,1,1\nd,2,9\n", FEED)
    on_postgres.sql("ALTER TABLE t RENAME id TO no")
    on_postgres.do("alter", "--rename", "id=no")
    on_postgres.write("op,no,seq\ni,2,8\ni,3,8\n", "--mode cdc --op-column op")
    assert on_postgres.rows("no") == ["1", "3"]


@pytest.mark.parametrize("configuration", [{}, VECTORS, MAPPED, {"delta.enableChangeDataFeed": "true"}], ids=str)
def test_delta_rs_reads_an_altered_table(tmp_path, configuration):
    table = tmp_path / "t"
    write(
        table,
        [{"id": n, "a": n, "b": "old", "s": {"x": n}} for n in range(4)],
        *UPSERT.split(),
        *options(configuration),
    )
    write(table, [{"id": 1, "a": 9}], "--mode", "upsert")
    run("alter", "--to", table, "--rename", "a=c", "--rename", "s=r", "--drop", "b")
    write(table, [{"id": 4, "b": "new", "r": {"x": 4, "y": "z"}}], "--mode", "upsert", "--schema", "evolve")
    rows = query(table)
    assert [(row["c"], row["b"], row["r"]["y"]) for row in rows] == [
        (0, None, None),
        (9, None, None),
        (2, None, None),
        (3, None, None),
        (None, "new", "z"),
    ]
    assert [row["r"]["x"] for row in rows] == [0, 1, 2, 3, 4] and query(table, "c = 9") == rows[1:2]


def test_members_are_added_at_any_depth_without_a_rewrite(tmp_path):
    table = tmp_path / "t"
    write(table, [{"id": 1, "s": {"l": [{"a": 1}]}}], "--mode", "append")
    first = DeltaTable(table).file_uris()
    write(table, [{"id": 2, "s": {"l": [{"a": 2, "b": 3}]}}], "--mode", "append", "--schema", "evolve")
    (tmp_path / "a.jsonl").write_text('{"id": 3, "s": {"t": "x"}}\n')
    run("write", tmp_path / "a.jsonl", "--to", table, "--mode", "append", "--schema", "evolve")
    assert [row["s"] for row in query(table)] == [
        {"l": [{"a": 1, "b": None}], "t": None},
        {"l": [{"a": 2, "b": 3}], "t": None},
        {"l": None, "t": "x"},
    ]
    assert set(first) < set(DeltaTable(table).file_uris())


def test_an_overwrite_may_replace_the_columns(transactional):
    place = transactional
    place.write("id,a,b\n1,2,3\n", "--mode append")
    report = place.write("id,b,c\n5,text,2026-01-01\n", "--mode overwrite --schema replace")
    assert place.rows() == ["id,b,c", "5,text,2026-01-01"] and report["removed_columns"] == ["a", "b"]
    place.refused_write("x\n1\n2\n", "--mode overwrite --schema replace", "--check", "x < 2")
    place.write("x\n1\n", "--mode overwrite --schema replace")
    assert place.rows() == ["x", "1"]


def test_erase_removes_versions_events_and_rejects(anywhere):
    history = "--mode type-2 --key id --op-column op --sequence seq --on-error skip --rejects-table bad"
    anywhere.write(
        "op,id,n,seq\ni,7,1,1\nu,7,2,2\nu,7,2,3\nu,7,2,4\ni,8,7,1\n", f"{history} --batch-id a --keep-undo 1d"
    )
    anywhere.write("op,id,n,seq\nu,7,x,4\nu,8,7,x\n", history)
    keys = anywhere.file("id,reason\n7,asked\n7,again\n99,unknown\n")
    tried = anywhere.do("erase", keys, "--key", "id", "--dry-run")
    assert len(anywhere.rows("id")) == 3 and any("undo" in cost for cost in tried["costs"])
    erased = anywhere.do("erase", keys, "--key", "id")
    for report in (tried, erased):
        assert (report["keys"], report["rows"], report["rejects"]) == (2, 2, 1) and report["events"] > 0
    assert anywhere.rows("id") == ["8"] and anywhere.rows("line_number", "bad") == ["3"]
    again = anywhere.do("erase", keys)
    assert (again["rows"], again["events"], again["rejects"]) == (0, 0, 0)
    assert "erase" in anywhere.refusal("undo", "--batch-id", "a")


def test_erasing_no_keys_costs_nothing(lake):
    lake.write("id,n\n1,1\n", "--mode upsert --key id --batch-id a")
    lake.write("id,n\n1,2\n", "--mode upsert --batch-id b")
    assert lake.do("erase", lake.file("id\n"))["costs"] == []
    lake.do("undo", "--batch-id", "b")
    assert lake.rows("n") == ["1"]


def test_erasing_by_another_column_takes_all_versions(lake):
    lake.write("id,mail,seq\n1,old,1\n1,new,2\n2,other,1\n", "--mode type-2 --key id --sequence seq")
    assert lake.do("erase", lake.file("mail\nnew\n"), "--key", "mail")["rows"] == 2
    assert lake.rows("id") == ["2"]


def contents(path):
    """All that a file says, with Parquet and the record's pages unpacked."""
    raw = path.read_bytes()
    if path.suffix == ".parquet":
        return raw + repr(pq.read_table(path, partitioning=None).to_pylist()).encode()
    for word in raw.replace(b"\\", b'"').split(b'"'):
        try:
            page = base64.b64decode(word, validate=True)
            raw += pa.decompress(page[4:], int.from_bytes(page[:4], "little") % 2**24, "lz4_raw").to_pybytes()
        except (ValueError, OSError):
            pass
    return raw


def traces(folder, secret):
    return [
        str(path)
        for path in folder.rglob("*")
        if secret in path.name or path.is_file() and secret.encode() in contents(path)
    ]


@pytest.mark.parametrize("partition_by", [None, ["id"]])
@pytest.mark.parametrize("configuration", [{}, VECTORS], ids=["plain", "vectors"])
def test_erased_values_leave_a_delta_folder(tmp_path, configuration, partition_by):
    table, ids = tmp_path / "lake/t", ["a", "b", "c", "d", "zSECRET"]
    configuration = configuration | {"delta.enableChangeDataFeed": "true"}
    rows = pa.table({"id": ids, "v": ids, "seq": [0] * 5})
    write_deltalake(table, rows, partition_by=partition_by, configuration={"delta.enableChangeDataFeed": "true"})
    DeltaTable(table).update({"seq": "1"}, predicate="id = 'zSECRET'")
    for seq in range(2, 14):
        event = {"op": "ud"[seq % 5 == 0], "id": "zSECRET", "v": f"SECRET{seq}", "seq": seq}
        (tmp_path / "in.jsonl").write_text(json.dumps(event))
        flags = [*FEED.split(), "--batch-id", f"b{seq}", *options(configuration)]
        run("write", tmp_path / "in.jsonl", "--to", table, *flags)
    assert any("_mergesink" in path for path in traces(table, "SECRET"))
    # What killed writers leave: our draft of a commit, and those of Spark and delta-rs.
    for draft in (f".{uuid4()}.tmp", f".{20:020}.json.{uuid4()}.tmp", f"_commit_{uuid4()}.json.tmp"):
        (table / "_delta_log" / draft).write_text('{"add": {"stats": "zSECRET"}}')
    (tmp_path / "keys.csv").write_text("id\nzSECRET\n")
    printed = run("erase", tmp_path / "keys.csv", "--to", table, "--key", "id").stdout
    assert printed.startswith("An erasure ends time travel") and "backups" in printed
    assert traces(table, "SECRET") == []
    assert [row["id"] for row in query(table)] == ids[:4]
    with pytest.raises(Exception, match="(?i)not found|no such file"):
        query(table, version=1)
    write(table, [{"id": "e", "v": "e", "seq": 1}], "--mode", "upsert", "--batch-id", "after")
    run("undo", "--to", table, "--batch-id", "after")
    assert len(query(table)) == 4


def test_erased_values_leave_a_sqlite_file(sqlite, tmp_path):
    sqlite.write("id,v\n1,SECRET\n2,b\n", *UPSERT.split())
    (tmp_path / "keys.txt").write_text("id\n1\n")
    run("erase", tmp_path / "keys.txt", "--format", "csv", "--to", sqlite.url, "--table", "t")
    assert b"SECRET" not in (tmp_path / "db").read_bytes() and sqlite.sql("SELECT id FROM t") == ["2"]
