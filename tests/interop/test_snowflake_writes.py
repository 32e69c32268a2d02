"""Whole writes through the command, on the Snowflake emulator."""

import json
import re
from decimal import Decimal
from pathlib import Path

import pytest
from snowflake_mock import refusal

UPSERT = ["--mode", "upsert", "--key", "id"]
JOB = """
to = "${URL}"
batch_id = "day-1"
watermark_column = "loaded_by"

[[tables]]
table = "orders"
input = "orders.csv"
if_table_exists = "merge"
on = ["order_id", "customer_id"]
op_column = "op"

[[tables]]
table = "customers"
input = "customers.csv"
mode = "type-2"
key = ["id"]
as_of = "2026-02-01"
"""


def run_job(snow):
    (snow.folder / "job.toml").write_text(JOB)
    (snow.folder / "orders.csv").write_text(
        "op,order_id,customer_id,total\nU,1,7,10.50\nd,2,7,\ni,3,8,3\nd,4,8,\ni,4,8,4\ni,5,8,1\nu,5,8,5\nu,6,8,0\ni,6,8,6\n"
    )
    (snow.folder / "customers.csv").write_text("id,city\n7,Oslo\n8,Lima\n")
    snow.environment["URL"] = snow.url
    return snow.outcome(snow.command("run", snow.folder / "job.toml", "--json"))


@pytest.fixture
def shop(snow):
    snow.sql(
        "CREATE TABLE orders (order_id INT, customer_id INT, total NUMBER(9,2), note VARCHAR)",
        "INSERT INTO orders VALUES (1, 7, 1, 'kept'), (2, 7, 2, 'gone'), (4, 8, 0, 'reset')",
        "CREATE TABLE customers (id INT, city VARCHAR, valid_from DATE, valid_to DATE, is_current BOOLEAN)",
        "INSERT INTO customers VALUES (7, 'Bern', '2026-01-01', NULL, TRUE)",
    )
    return snow


def test_a_job_commits_both_tables_or_neither_and_once(shop):
    def state():
        orders = shop.sql("SELECT order_id, total, note FROM orders ORDER BY 1")
        return orders, shop.sql("SELECT id, city, is_current FROM customers ORDER BY 1, valid_from")

    before = state()
    shop.on('MERGE INTO .*"ORDERS"', refusal("100078", "String 'x' is too long and would be truncated", "22000"))
    assert re.match(r"bad_row: table orders: .*too long.*query 01b-query", run_job(shop))
    assert len(shop.statements("MERGE")) == 2 and state() == before

    counts = [[table[count] for count in ("inserted", "updated", "deleted")] for table in run_job(shop)]
    assert counts == [[4, 1, 2], [2, 1, 0]]
    after = (
        [(1, Decimal("10.5"), "kept"), (3, 3, None), (4, 4, None), (5, 5, None), (6, 6, None)],
        [(7, "Bern", False), (7, "Oslo", True), (8, "Lima", True)],
    )
    assert state() == after
    assert shop.sql("SELECT loaded_by FROM orders UNION SELECT loaded_by FROM customers") == [("day-1",)]
    assert [table["status"] for table in run_job(shop)] == ["already_applied"] * 2 and state() == after


def test_the_statements_of_a_job_are_those_that_were_reviewed(shop):
    run_job(shop)
    sent = ";\n".join(request.sql for request in shop.statements()).replace(shop.schema, "SHOP")
    sent = re.sub("[0-9A-F]{32}", "ID", sent).replace(" WHEN ", "\n  WHEN ") + ";\n"
    snapshot = Path(__file__).with_name("snowflake_job.sql")
    assert sent == snapshot.read_text(), f"if this is right, save it as {snapshot.name}:\n{sent}"
    assert {request.json["parameters"]["QUERY_TAG"] for request in shop.statements()} == {"mergesink"}


def test_statements_do_not_grow_with_the_rows_but_for_puts(snow):
    snow.sql("CREATE TABLE t (id INT, v VARCHAR)")
    snow.write("id,v\n0,a\n", *UPSERT)
    sent = []
    for rows in (1, 60_000):
        snow.requests.clear()
        csv = "id,v\n" + "".join(f"{row},{hash(str(row))}{hash(f'x{row}')}\n" for row in range(1, rows + 1))
        snow.write(csv, *UPSERT, "-o", "file_size_mb=1")
        sent.append((len(snow.statements("(?!PUT)")), len(snow.statements("PUT"))))
    assert sent[0][0] == sent[1][0] and sent[0][1] == 1 < sent[1][1]
    assert snow.sql("SELECT COUNT(DISTINCT id), COUNT(*) FROM t") == [(60_001, 60_001)]


def test_unquoted_names_fold_and_quoted_ones_do_not(snow):
    snow.write("OrderId,total\n1,2\n", "--mode", "upsert", "--key", '"OrderId"', table="orders")
    snow.write("id\n1\n", *UPSERT, table='"Mixed"')
    columns = f"SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = '{snow.schema}'"
    found = {column for column in snow.sql(columns) if not column[0].startswith("mergesink_")}
    assert found == {("ORDERS", "OrderId"), ("ORDERS", "TOTAL"), ("Mixed", "ID")}


def test_json_is_parsed_and_checked(snow):
    snow.sql("CREATE TABLE t (id INT, v VARIANT)")
    snow.write('id,v\n1,"{""a"": [1, 2]}"\n', *UPSERT)
    assert snow.sql("SELECT v:a[1]::INT FROM t") == [(2,)]
    assert re.match("bad_row: .*column `V`.*is not JSON", snow.refusal("id,v\n1,plain\n", *UPSERT))


def test_a_value_that_is_too_long_names_its_line(snow):
    snow.sql("CREATE TABLE t (id INT, v VARCHAR(3))")
    assert re.match("bad_row: .*`V`.*line 3.*over 3 characters", snow.refusal("id,v\n1,abc\n2,abcd\n", *UPSERT))
    assert snow.sql("SELECT * FROM t") == []


@pytest.mark.parametrize("option", ["support_upsert_by_query_primary_key_exist=true", "auto_commit=true"])
def test_separate_statements_leave_what_a_merge_does(snow, option):
    snow.sql("CREATE TABLE t (id INT, v VARCHAR)", "INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    feed = "op,id,v\nu,1,x\nd,2,\nd,3,\ni,3,y\ni,4,z\nu,5,\ni,5,w\n"
    report = snow.write(feed, "--mode", "cdc", "--key", "id", "--op-column", "op", "-o", option, "-o", "batch_size=1")
    assert (report["inserted"], report["updated"], report["deleted"]) == (3, 1, 2) and not snow.statements("MERGE")
    assert snow.sql("SELECT * FROM t ORDER BY 1") == [(1, "x"), (3, "y"), (4, "z"), (5, "w")]


def test_auto_commit_says_how_far_it_got(snow):
    snow.sql("CREATE TABLE t (id INT)")
    snow.on("INSERT.*s.n >= 2", refusal("100072", "NULL result in a non-nullable column", "22000"))
    error = snow.refusal("id\n1\n2\n3\n", "--mode", "append", "-o", "auto_commit=true", "-o", "batch_size=2")
    assert "already committed 2 inserts" in error and snow.sql("SELECT * FROM t ORDER BY 1") == [(1,), (2,)]


@pytest.mark.parametrize(
    "query, requests, rows",
    [
        ("insert into t(name,age) values(?,?)", 1, [("a", 0), ("a", 1), ("it's", None)]),
        ("UPDATE t SET age = :age WHERE name = :name", 2, [("a", 1)]),
    ],
)
def test_a_query_runs_once_for_a_batch_id(snow, query, requests, rows):
    snow.sql("CREATE TABLE t (name VARCHAR, age INT)", "INSERT INTO t VALUES ('a', 0)")
    flags = ["-o", f"query={query}", "-o", "driver=net.snowflake.client.jdbc.SnowflakeDriver", "--batch-id", "b"]
    for status in ("applied", "already_applied"):
        assert snow.write("name,age\na,1\nit's,\n", *flags, url=f"jdbc:{snow.url}", table=None)["status"] == status
    assert snow.sql("SELECT * FROM t ORDER BY 1, 2") == rows and len(snow.statements(query[:8])) == requests


def test_a_table_that_the_role_cannot_see_keeps_its_batch_ids(snow):
    snow.write("id\n1\n", "--mode", "append", "--batch-id", "b")
    snow.on('DESCRIBE TABLE .*"T"', refusal("002003", "does not exist or not authorized", "42S02"), times=-1)

    def without_the_table(request):
        request.body = request.body.replace(b'"value":"T"', b'"value":"-"')
        return snow.forward(request)

    snow.on("SELECT TABLE_NAME", without_the_table, times=-1)
    assert "the role may not see it" in snow.refusal("id\n1\n", "--mode", "append", "--batch-id", "b")
    snow.rules.clear()
    assert snow.write("id\n1\n", "--mode", "append", "--batch-id", "b")["status"] == "already_applied"


def test_without_the_right_to_create_the_ledger_only_a_plain_append_goes_on(snow):
    snow.sql("CREATE TABLE t (id INT)")
    snow.on("CREATE TABLE", refusal("003001", "Insufficient privileges to operate on schema", "42501"), times=-1)
    assert "the missing grant is CREATE TABLE" in snow.refusal("id\n1\n", *UPSERT, "--batch-id", "b")
    assert "-o sole_writer=true" in snow.refusal("id\n1\n", *UPSERT)
    assert snow.write("id\n1\n", *UPSERT, "-o", "sole_writer=true")["inserted"] == 1
    assert snow.write("id\n2\n", "--mode", "append")["inserted"] == 1


def result(names, *rows):
    return {"success": True, "data": {"rowtype": [{"name": name} for name in names], "rowset": rows}}


def describe_as(snow, *columns):
    names = [{"name": name} for name in ("name", "type", "kind", "null?", "default", "policy name")]
    columns = [(column + [None])[:6] for column in columns]
    snow.on('DESCRIBE TABLE .*"T"', {"success": True, "data": {"rowtype": names, "rowset": columns}}, times=-1)


def test_identity_and_virtual_columns_are_left_to_snowflake(snow):
    snow.sql("CREATE TABLE t (n INT DEFAULT 77, id INT, twice INT)")
    describe_as(
        snow,
        ["N", "NUMBER(38,0)", "COLUMN", "N", "IDENTITY START 1 INCREMENT 1 NOORDER"],
        ["ID", "NUMBER(38,0)", "COLUMN", "Y", None],
        ["TWICE", "NUMBER(38,0)", "VIRTUAL", "Y", None],
    )
    snow.write("id\n1\n", "--mode", "type-1-identity", "--key", "id", "--identity", "n")
    assert snow.sql("SELECT n, id FROM t") == [(77, 1)]
    # The next row would get 77 too, as it would from a sequence that stored rows have overtaken.
    assert "a number that a stored one has" in snow.refusal(
        "id\n2\n", "--mode", "type-1-identity", "--key", "id", "--identity", "n"
    )
    assert snow.sql("SELECT n, id FROM t") == [(77, 1)]
    assert "computes `twice` itself" in snow.refusal("id,twice\n1,2\n", *UPSERT)


def test_a_history_does_not_inherit_masked_values(snow):
    snow.sql("CREATE TABLE t (id INT, mail VARCHAR)")
    describe_as(snow, ["ID", "NUMBER(38,0)", "COLUMN", "Y", None], ["MAIL", "VARCHAR(9)", "COLUMN", "Y", None, "HIDE"])
    assert "the policy HIDE may mask" in snow.refusal("id\n1\n", "--mode", "type-2", "--key", "id")


def test_a_key_that_a_tag_masks_is_refused_unless_the_role_is_exempt(snow):
    snow.sql("CREATE TABLE t (id INT, v VARCHAR)")
    references = result(["POLICY_KIND", "POLICY_NAME", "REF_COLUMN_NAME"], ["MASKING_POLICY", "BY_TAG", "ID"])
    snow.on("SELECT POLICY_KIND", references, times=-1)
    assert re.search("`ID`.*the policy BY_TAG may mask", snow.refusal("id,v\n1,a\n", *UPSERT))
    snow.write("id,v\n1,a\n", "--mode", "append")
    assert snow.write("id,v\n1,b\n", *UPSERT, "-o", "policy_exempt=true")["updated"] == 1


def test_rows_that_a_policy_may_hide_are_not_taken_for_absent(snow):
    snow.sql("CREATE TABLE t (id INT)")
    plan = result(["operation", "objects"], ["Result", None], ["DynamicSecureView", '"T (+ RowAccessPolicy)"'])
    snow.on("EXPLAIN", plan, times=-1)
    for mode in (UPSERT, ["--mode", "overwrite"]):
        assert "row access policy" in snow.refusal("id\n1\n", *mode)
    assert snow.sql("SELECT * FROM t") == []


def test_a_cap_on_results_is_lifted(snow):
    snow.write("id\n1\n", *UPSERT)
    assert snow.requests[0].json["data"]["SESSION_PARAMETERS"]["ROWS_PER_RESULTSET"] == 0


def test_a_widened_column_keeps_its_collation(snow):
    snow.sql("CREATE TABLE t (id INT, v VARCHAR)")
    describe_as(
        snow, ["ID", "NUMBER(38,0)", "COLUMN", "Y", None], ["V", "VARCHAR(2) COLLATE 'en-ci'", "COLUMN", "Y", None]
    )
    snow.on("ALTER TABLE .* SET DATA TYPE VARCHAR.4. COLLATE 'en-ci'$", result(["status"], ["done"]))
    snow.on("ALTER", refusal("040053", "cannot change column V because they have incompatible collations", "22000"))
    assert snow.write("id,v\n1,abc\n", *UPSERT, "--schema", "evolve")["inserted"] == 1


def test_an_iceberg_table_is_altered_as_one(snow):
    def as_plain_table(request):
        request.body = request.body.replace(b"ICEBERG ", b"")
        return snow.forward(request)

    snow.sql("CREATE TABLE t (id INT)")
    snow.on("SELECT IS_ICEBERG", result(["IS_ICEBERG"], ["YES"]))
    snow.on("ALTER ICEBERG TABLE .* VARCHAR$", as_plain_table)
    snow.on("ALTER", refusal("091367", "The table T is an Iceberg table", "42601"))
    snow.write("id,v\n1,a\n", *UPSERT, "--schema", "evolve")
    assert snow.sql("SELECT * FROM t") == [(1, "a")]


def test_keys_that_a_collation_makes_one_are_refused(snow):
    snow.sql("CREATE TABLE t (id VARCHAR COLLATE 'en-ci')")
    describe_as(snow, ["ID", "VARCHAR(9) COLLATE 'en-ci'", "COLUMN", "Y", None])
    assert re.match(r'duplicate_key: .*\("a"\) and \("A"\)', snow.refusal("id\na\nA\n", *UPSERT))


def test_rows_are_read_back_exactly(snow):
    snow.sql(
        "CREATE TABLE t (n NUMBER(38,0), seen TIMESTAMP_TZ)",
        f"INSERT INTO t VALUES ({'9' * 38}, '2024-01-01 10:00:00+02:00')",
    )
    output, _ = snow.command("read", "--from", snow.url, "--table", "t", "--format", "jsonl").communicate()
    assert json.loads(output) == {"N": int("9" * 38), "SEEN": "2024-01-01T08:00:00Z"}


def test_a_number_that_outgrows_its_digits_is_refused(snow):
    snow.sql("CREATE TABLE t (id NUMBER(4,0), v VARCHAR)", "INSERT INTO t VALUES (9999, 'a')")
    assert re.match("bad_row: .*line 3.*10000", snow.refusal("id\n9998\n10000\n", *UPSERT))
    assert "run out of numbers" in snow.refusal("v\nb\n", "--mode", "type-1-identity", "--identity", "id")
