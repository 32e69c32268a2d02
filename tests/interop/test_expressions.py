"""Filters, derived columns and conditions."""

import json
import random

import pytest

UPSERT = "--mode upsert --key id"


def test_an_input_is_named_derived_filtered_and_checked(anywhere):
    csv = "Order ID,Unit Price,Qty\n1,10,2\n2,5,0\n3,-1,1\n4,3,3\n"
    shaping = ["--derive", "total=unit_price * qty", "--filter", "qty > 0", "--check", "total >= 0"]
    message = anywhere.refused_write(csv, "--mode upsert --key order_id --names snake", *shaping)
    assert "line 4" in message and "total >= 0" in message and anywhere.rows() is None
    report = anywhere.write(csv, "--mode upsert --key order_id --names snake --on-error skip", *shaping)
    assert (report["received"], report["filtered"], report["rejected"], report["inserted"]) == (4, 1, 1, 2)
    assert anywhere.rows() == ["order_id,unit_price,qty,total", "1,10,2,20", "4,3,3,9"]


def test_conditions_delete_and_update(anywhere):
    anywhere.write("id,v,version\n1,a,5\n2,a,5\n3,a,5\n", UPSERT)
    conditions = ["--delete-when", "gone = 'y'", "--update-when", "source.version > target.version"]
    csv = "id,v,version,gone\n1,old,4,\n2,new,7,\n2,between,6,\n3,,,y\n4,first,1,\n4,same,1,\n"
    report = anywhere.write(csv, f"{UPSERT} --duplicates allow", *conditions)
    assert anywhere.rows("id,v,version") == ["1,a,5", "2,new,7", "4,first,1"]
    assert (report["unmet_updates"], report["inserted"], report["updated"], report["deleted"]) == (3, 1, 1, 1)


def test_a_condition_gives_what_one_event_at_a_time_would(lake):
    chance, table = random.Random(3), {}
    for _ in range(3):
        events = [(chance.choice("iuuud"), chance.randrange(40), chance.randrange(20)) for _ in range(300)]
        for op, key, n in events:
            if op == "d":
                table.pop(key, None)
            elif key not in table or n > table[key]:
                table[key] = n
        csv = "op,id,n\n" + "".join(f"{op},{key},{n}\n" for op, key, n in events)
        flags = "--mode cdc --upsert --key id --op-column op"
        lake.write(csv, flags, "--update-when", "source.n > target.n")
        assert lake.rows("id,n") == sorted(f"{key},{n}" for key, n in table.items())


VALUES = [
    ("a + b * 2", "11"),
    ("a / b", "3.5"),
    ("a // b", "3"),
    ("a % b", "1"),
    ("price * a", "0.7"),
    ("price + 0.2", "0.3"),
    ("round(a / 3.0, 2)", "2.33"),
    ("code", "007"),
    ("code || '-' || a", "007-7"),
    ("upper(substr(name, 1, 2))", "ÅS"),
    ("length(name)", "3"),
    ("coalesce(nothing, a)", "7"),
    ("nothing IS NULL", "true"),
    ("a > 10", "false"),
    ("a IN (1, 7)", "true"),
    ("a NOT IN (1, NULL)", ""),
    ("name LIKE 'Å%'", "true"),
    ("CASE WHEN b = 2 THEN 'two' ELSE a / 0 || '' END", "two"),
    ("b = 2 OR a / 0 > 1", "true"),
    ("day + INTERVAL '1 month'", "2026-02-28"),
    ("year(day)", "2026"),
    ("day < '2026-02-01'", "true"),
    ("to_char(day, '%Y%m')", "202601"),
    ("CAST(at AS date)", "2026-01-31"),
    ("TRY_CAST(name AS int)", ""),
    ("greatest(a, b, 10)", "10"),
    ("regexp_replace(name, 's.', '')", "Å"),
    ("$1", "7"),
]


def test_expressions_have_their_values(lake):
    csv = "a,b,price,code,name,nothing,day,at\n7,2,0.1,007,Åse,,2026-01-31,2026-01-31 23:30:00\n"
    derived = [word for nth, (sql, _) in enumerate(VALUES) for word in ("--derive", f"c{nth}={sql}")]
    lake.write(csv, "--mode append", *derived)
    (row,) = lake.rows(",".join(f"c{nth}" for nth in range(len(VALUES))))
    assert list(zip((sql for sql, _ in VALUES), row.split(","), strict=True)) == VALUES


@pytest.mark.parametrize(
    ("sql", "why"),
    [
        ("a / b", "zero"),
        ("a % b", "zero"),
        ("CAST(a AS bigint) * 9223372036854775807", "too large"),
        ("CAST(a / 2 AS int)", "3.5"),
        ("CAST(a * 100 AS tinyint)", "700"),
        ("ln(b)", "finite"),
    ],
)
def test_a_row_without_a_value_is_bad(lake, sql, why):
    message = lake.refused_write("a,b\n0,1\n7,0\n", "--mode append", "--derive", f"c={sql}")
    assert "line 3" in message and why in message.lower(), message


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        (["--filter", "qtty > 0"], "qty"),
        (["--filter", "qty >"], "no SQL expression"),
        (["--filter", "qty + 1"], "no condition"),
        (["--filter", "(" * 500 + "qty > 0" + ")" * 500], "deeply"),
        (["--derive", "x=sum(qty)"], "sum"),
        (["--derive", "x=(SELECT 1)"], "not supported"),
        (["--derive", "qty * 2"], "COLUMN=EXPRESSION"),
        (["--update-when", "qty > 1"], "source.qty"),
        (["--update-when", "source.qty > 1", "--sequence", "qty"], "--in-order"),
        (["--names", "snake"], "a_b"),
    ],
)
def test_a_wrong_expression_is_refused_with_its_cause(lake, flags, why):
    assert why in lake.refused_write("id,qty,a b,A-B\n1,2,3,4\n", UPSERT, *flags)
    assert lake.rows() is None


def test_a_result_passes_through_the_exact_casts(lake_or_postgres):
    place = lake_or_postgres
    place.write("id,n\n1,1\n", UPSERT)
    assert "1.5" in place.refused_write("id,m\n2,3\n", UPSERT, "--derive", "n=m / 2")
    place.write("id,m\n2,4\n", UPSERT, "--derive", "n=m / 2")
    assert place.rows() == ["id,n", "1,1", "2,2"]


def test_a_reject_is_the_line_as_it_came(lake):
    csv = "id,qty\n1,0\n2,0\n3,x\n4,2\n"
    lake.write(csv, f"{UPSERT} --on-error skip --rejects-table bad", "--filter", "qty > 0")
    assert lake.rows("id") == ["4"] and lake.rows("line_number", table="bad") == ["4"]


def test_a_filter_keeps_the_deletes_that_it_cannot_judge(lake):
    flags = ["--mode cdc --key id --op-column op", "--filter", "country = 'NO'"]
    lake.write("op,id,country\ni,1,NO\ni,2,SE\ni,3,NO\n", *flags)
    lake.write("op,id,country\nd,1,\n", *flags)
    assert lake.rows("id") == ["3"]


def test_a_partial_row_leaves_what_is_derived_from_it(lake):
    derive = ["--mode", "upsert", "--key", "id", "--derive", "total=price * qty"]
    lake.do("write", lake.file('{"id":1,"price":2,"qty":3,"note":"a"}\n', ".jsonl"), *derive)
    lake.do("write", lake.file('{"id":1,"note":"b"}\n', ".jsonl"), *derive)
    assert lake.rows("id,total,note") == ["1,6,b"]
    assert "`price`" in lake.refusal("write", lake.file('{"id":1,"qty":5}\n', ".jsonl"), *derive)


def test_a_batch_id_knows_its_expressions(lake):
    flags = "--mode append --batch-id a"
    lake.write("id\n1\n2\n", flags, "--filter", "id > 1")
    assert lake.write("id\n1\n2\n", flags, "--filter", "id > 1")["status"] == "already_applied"
    assert "--reapply" in lake.refused_write("id\n1\n2\n", flags, "--filter", "id > 0")


def test_a_batch_with_conditional_deletes_is_undone(lake):
    lake.write("id,n\n1,1\n2,2\n", f"{UPSERT} --batch-id a")
    lake.write("id,n\n1,-1\n3,3\n", f"{UPSERT} --batch-id b", "--delete-when", "n < 0")
    lake.write("id,n\n2,-1\n4,4\n", f"{UPSERT} --batch-id c", "--delete-when", "n < 0")
    lake.do("undo", "--batch-id", "b")
    assert lake.rows("id,n") == ["1,1", "4,4"]


def test_transformations_fill_the_tables_columns_by_position(anywhere):
    fields = [{"name": "id", "type": "long"}, {"name": "twice", "type": "long"}, {"name": "v", "type": "string"}]
    definition = anywhere.file(json.dumps({"type": "struct", "fields": fields}), ".json")
    anywhere.write("id,v\n2,a\n", f"--mode append --table-def {definition}", "--transformations", ", $1 * 2, upper(v)")
    assert anywhere.rows() == ["id,twice,v", "2,4,A"]


def test_a_constant_may_be_the_marker(lake):
    lake.write("id,v\n1,a\n2,b\n", UPSERT)
    lake.write("id\n1\n", "--mode cdc --set op=d --op-column op")
    assert lake.rows("id") == ["2"]


def test_a_stream_is_shaped_too(lake):
    (lake.folder / "in").mkdir()
    (lake.folder / "in/a.csv").write_text("Order ID,Qty\n1,0\n2,1\n3,0\n")
    stream = ["write", "in", "--mode", "upsert", "--key", "order_id", "--until-idle", "--batch-size", "1"]
    for _ in range(2):
        lake.do(*stream, "--batch-id", "s", "--names", "snake", "--filter", "qty > 0")
    assert lake.rows() == ["order_id,qty", "2,1"]


def test_a_file_with_a_header_must_have_what_an_expression_reads(lake):
    lake.write("id,qty\n1,1\n", "--mode append")
    assert "`qty`" in lake.refused_write("id\n2\n", "--mode append", "--filter", "qty > 0")
