"""Columns that are filled from other tables."""

import json
import random
import shutil
import tomllib
from pathlib import Path

import jsonschema
import pytest
from delta_tables import run
from deltalake import DeltaTable
from places import Place

STAR = Path(__file__).parents[2] / "examples/star"
HISTORY = "--mode type-2 --key id --sequence changed --identity sk"
JOB = """
[[tables]]
table = "sales"
input = "sales.csv"
mode = "append"
lookup.customer_sk = {{ table = "customers", column = "sk", on = {{ customer = "id" }}, at = "sold" {more} }}

[[tables]]
table = "customers"
input = "customers.csv"
mode = "type-2"
key = "id"
sequence = "changed"
identity = "sk"
"""


def job(place, customers, sales, more=""):
    (place.folder / "customers.csv").write_text("id,city,changed\n" + customers)
    (place.folder / "sales.csv").write_text("n,customer,sold\n" + sales)
    return "run", place.file(JOB.format(more=more), ".toml")


def lookup(more="", column="sk", on='customer="id"'):
    return "--lookup", f'customer_sk={{table="customers",column="{column}",on={{{on}}}{more}}}'


def test_facts_see_what_their_own_job_writes_to_the_dimension(anywhere):
    anywhere.do(*job(anywhere, "1,Oslo,2026-01-01\n", "1,1,2026-01-05\n2,,2026-01-05\n"), table=None)
    second = job(anywhere, "1,Rome,2026-02-01\n", "3,1,2026-01-31\n4,1,2026-02-01\n")
    assert anywhere.run(*second, "--dry-run")[1]["tables"][0]["inserted"] == 2
    anywhere.do(*second, table=None)
    assert anywhere.rows("n,customer_sk", "sales") == ["1,1", "2,", "3,1", "4,2"]


def test_a_fact_that_finds_nothing_stops_the_whole_job(anywhere):
    message = anywhere.refusal(*job(anywhere, "1,Oslo,2026-01-01\n", "1,1,2026-01-05\n2,9,2026-01-05\n"), table=None)
    assert "sales.csv line 3" in message and 'id = "9"' in message.lower() and "committed" not in message
    assert anywhere.rows(table="customers") is None


def test_a_default_stands_for_what_is_not_found(lake):
    sales = "1,9,2026-01-05\n2,1,2025-12-31\n3,x,2026-01-05\n"
    lake.do(*job(lake, "1,Oslo,2026-01-01\n", sales, ", default = -1"), table=None)
    assert lake.rows("n,customer_sk", "sales") == ["1,-1", "2,-1", "3,-1"]


def test_a_placeholder_is_filled_by_the_real_row(anywhere):
    first = job(anywhere, "1,Oslo,2026-01-01\n", "1,9,2026-01-05\n2,9,2026-01-06\n", ", placeholder = true")
    assert anywhere.run(*first)[1]["tables"][0]["placeholders"] == 1
    assert anywhere.rows("id,city,sk", "customers") == ["1,Oslo,1", "9,,2"]
    later = job(anywhere, "9,Bodø,2026-01-20\n9,Rome,2026-02-01\n", "3,9,2026-02-02\n", ", placeholder = true")
    anywhere.do(*later, table=None)
    assert anywhere.rows("id,city,sk", "customers") == ["1,Oslo,1", "9,Bodø,2", "9,Rome,3"]
    assert anywhere.rows("n,customer_sk", "sales") == ["1,2", "2,2", "3,3"]


def test_a_snapshot_does_not_close_a_placeholder(lake):
    snapshot = "--mode type-2 --key id --identity sk --delete-missing --as-of"
    lake.write("id,city\n1,Oslo\n", f"{snapshot} 2026-01-01", table="customers")
    lake.write("customer,sold\n9,2026-01-01\n", "--mode append", *lookup(',at="sold",placeholder=true'))
    lake.write("id,city\n1,Oslo\n", f"{snapshot} 2026-01-02", table="customers")
    lake.write("id,city\n1,Oslo\n9,Rome\n", f"{snapshot} 2026-01-03", table="customers")
    assert lake.rows("id,city,sk,is_current", "customers") == ["1,Oslo,1,true", "9,Rome,2,true"]


def test_the_database_may_number_the_dimension(on_postgres):
    place = on_postgres
    place.sql("CREATE TABLE customers (sk serial PRIMARY KEY, id int UNIQUE, city text)")
    place.sql("CREATE TABLE sales (n int, customer_sk int NOT NULL REFERENCES customers)")
    place.sql("SELECT setval('customers_sk_seq', 100)")
    text = JOB.format(more=", placeholder = true").replace(', at = "sold"', "").split('mode = "type-2"')[0]
    (place.folder / "customers.csv").write_text("id,city\n1,Oslo\n")
    (place.folder / "sales.csv").write_text("n,customer\n1,1\n2,9\n")
    place.do("run", place.file(text + 'mode = "upsert"\nkey = "id"\n', ".toml"), table=None)
    place.write("id,city\n9,Rome\n", "--mode upsert", table="customers")
    assert place.sql("SELECT n, city FROM sales JOIN customers ON sk = customer_sk ORDER BY n") == ["1|Oslo", "2|Rome"]


def test_without_a_time_the_current_row_counts(lake):
    rows = "op,id,city,changed\ni,1,Oslo,1\nu,1,Rome,2\ni,2,Rome,1\nd,2,,2\ni,3,Rome,1\n"
    lake.write(rows, f"{HISTORY} --op-column op", table="customers")
    lake.write("customer\n1\n", "--mode append", *lookup(column="city"))
    assert lake.rows("customer_sk") == ["Rome"]
    assert "has no row" in lake.refused_write("customer\n2\n", "--mode append", *lookup(column="city"))
    assert "several rows" in lake.refused_write("c\nRome\n", "--mode append", *lookup(on='c="city"'), table="u")


def test_each_fact_finds_the_version_of_its_time(lake_or_postgres):
    place, chance = lake_or_postgres, random.Random(5)
    events = {(chance.randrange(50), chance.randrange(1, 28)): chance.choice("uuud") for _ in range(400)}
    rows = "".join(f"{op},{key},{key}-{day},2026-01-{day:02}\n" for (key, day), op in events.items())
    place.write("op,id,city,changed\n" + rows, f"{HISTORY} --op-column op --upsert", table="customers")
    facts = [(chance.randrange(55), chance.randrange(1, 29)) for _ in range(20_000)]

    def city(key, day):
        since = max((own for other, own in events if other == key and own <= day), default=None)
        return f"{key}-{since}" if since and events[key, since] == "u" else "none"

    expected = {fact: city(*fact) for fact in set(facts)}
    csv = "".join(f"{n},{key},2026-01-{day:02} 23:59:59\n" for n, (key, day) in enumerate(facts))
    flags = lookup(',at="sold",default="none"', column="city")
    place.write("n,customer,sold\n" + csv, "--mode append", *flags)
    assert place.rows("n,customer_sk") == sorted(f"{n},{expected[fact]}" for n, fact in enumerate(facts))


def test_versions_that_overlap_count_only_where_they_agree(lake):
    versions = "1,1,10,30\n1,2,20,\n2,3,10,90\n2,3,20,30\n3,4,20,30\n3,5,10,15\n"
    lake.write("id,sk,valid_from,valid_to\n" + versions, "--mode append", table="customers")
    sales = "n,customer,sold\n1,1,19\n2,1,20\n3,1,30\n4,2,25\n5,2,40\n6,2,90\n7,3,14\n8,3,15\n9,3,20\n"
    flags = "--mode append --on-error skip --rejects bad.csv"
    assert lake.write(sales, flags, *lookup(',at="sold",default=0'))["rejected"] == 1
    assert lake.rows("n,customer_sk") == ["1,1", "3,2", "4,3", "5,3", "6,0", "7,5", "8,0", "9,4"]


def test_a_history_of_another_tool_is_read_in_its_spelling(on_postgres):
    place = on_postgres
    place.sql("CREATE TABLE customers (sk int, id int, valid_from date, valid_to date, current_flag char(1))")
    place.sql(
        "INSERT INTO customers VALUES (1, 1, '2026-01-01', '2026-01-31', 'N'), (2, 1, '2026-02-01', '9999-12-31', 'Y')"
    )
    place.write("customer,sold\n1,2026-01-31 12:00:00\n1,2026-02-01 00:00:00\n", "--mode append", *lookup(',at="sold"'))
    assert place.sql("SELECT customer_sk FROM t ORDER BY sold") == ["1", "2"]


def test_the_example_gives_the_same_star_on_delta_and_postgres(on_postgres, tmp_path, monkeypatch):
    shutil.copytree(STAR, tmp_path / "star")
    for place in (on_postgres, Place("delta", "lake", tmp_path)):
        for day in ("2026-03-01", "2026-03-03", "2026-03-02", "2026-03-03"):
            monkeypatch.setenv("DAY", day)
            place.do("run", "star/star.toml", "--batch-id", day, table=None)
        monkeypatch.setenv("DAY", "corrected")
        place.do("run", "star/star.toml", "--batch-id", "2026-03-03", "--redo", "--tables", "sales", table=None)
    for name in ("products", "customers", "sales"):
        rows = DeltaTable(tmp_path / "lake" / name).to_pyarrow_table().to_pylist()
        spelt = {"None": "NULL", "True": "t", "False": "f"}
        lines = ["|".join(spelt.get(str(cell), str(cell)).removesuffix(".0") for cell in row.values()) for row in rows]
        assert sorted(lines) == sorted(on_postgres.sql(f"SELECT * FROM {name}"))
    report = "SELECT s.id, city, name, total FROM sales s JOIN customers c ON c.sk = customer_sk"
    assert on_postgres.sql(f"{report} JOIN products p ON p.sk = product_sk ORDER BY 1") == [
        "1|Oslo|Copper kettle|39",
        "2|Bodø|Teapot|12.25",
        "4|Tromsø|Teapot|12.25",
        "5|Tromsø|Mug|19",
    ]


def test_the_json_schema_takes_the_example_and_finds_a_wrong_key():
    schema = json.loads(run("job-schema").stdout)
    job = tomllib.loads((STAR / "star.toml").read_text())
    jsonschema.validate(job, schema)
    job["tables"][2]["lookup"]["product_sk"]["colum"] = "sk"
    with pytest.raises(jsonschema.ValidationError, match="colum"):
        jsonschema.validate(job, schema)
