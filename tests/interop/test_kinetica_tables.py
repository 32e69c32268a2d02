"""Keys, types and statements of merges, on the Kinetica test double."""

import json
import re
import struct

import pytest

UPSERT = ["--mode", "upsert", "--key", "id"]
ID = ["id", "long", "primary_key"]


def with_property(kinetica, table, name):
    return sorted(column for column, own in kinetica.client.describe(table).items() if name in own)


def test_a_new_table_gets_its_keys_and_text_search(kinetica):
    flags = ["-o", "primary_keys=id,region", "-o", "shard_keys=region", "-o", "text_search_columns=*"]
    kinetica.write("id,region,note\n1,eu,a\n", "--mode", "append", *flags)
    found = [with_property(kinetica, "t", name) for name in ("primary_key", "shard_key", "text_search")]
    assert found == [["id", "region"], ["region"], ["note", "region"]]
    stage = kinetica.requests("/create/type")[-1]["properties"]
    assert [name for name, own in stage.items() if "shard_key" in own] == ["region"]
    assert "no part of the primary key" in kinetica.write("id,v\n1,a\n", *UPSERT, "-o", "shard_keys=v", table="u")


def test_a_job_gives_each_table_its_own_keys(kinetica):
    (kinetica.folder / "a.csv").write_text("id,v\n1,a\n")
    entries = [
        'table = "s.h"\nmode = "type-2"\nkey = ["id"]\nshard_keys = ["id"]\ntext_search_columns = "v"',
        'table = "s.a"\nmode = "append"\nprimary_keys = ["v"]',
    ]
    job = 'to = "${URL}"\n' + "".join(f'[[tables]]\ninput = "a.csv"\n{entry}\n' for entry in entries)
    (kinetica.folder / "job.toml").write_text(job)
    assert len(kinetica.run("run", "job.toml")["tables"]) == 2
    assert with_property(kinetica, "s.h", "primary_key") == ["id", "valid_from"]
    assert with_property(kinetica, "s.h", "shard_key") == ["id"] and with_property(kinetica, "s.a", "shard_key") == []
    assert with_property(kinetica, "s.a", "primary_key") == ["v"] == with_property(kinetica, "s.h", "text_search")


def test_a_primary_key_never_swallows_or_doubles_a_row(kinetica):
    kinetica.client.seed("t", [ID, ["v", "string"]], [[1, "a"]])
    assert "the primary key is (id), but" in kinetica.write("id,v\n2,a\n", "--mode", "upsert", "--key", "v")
    assert "already has the primary key (1)" in kinetica.write("id,v\n1,b\n", "--mode", "append")
    assert "repeats the key (2)" in kinetica.write("id,v\n2,b\n2,c\n", "--mode", "overwrite")
    assert kinetica.rows() == [(1, "a")]


def test_a_soft_primary_key_is_none(kinetica):
    kinetica.client.seed("t", [["id", "long", "soft_primary_key"], ["v", "string"]], [[1, "a"]])
    kinetica.write("id,v\n1,b\n", *UPSERT)
    assert kinetica.rows() == [(1, "b")]


def test_a_column_that_is_left_out_takes_its_default_and_never_a_silent_zero(kinetica):
    kinetica.client.seed("t", [ID, ["n", "long", "default(7)"]], [])
    kinetica.client.seed("u", [ID, ["n", "long"]], [[1, 5]])
    kinetica.write("id\n1\n", *UPSERT)
    assert kinetica.write("id\n1\n", *UPSERT, table="u")["updated"] == 1
    assert re.match("bad_row: .*`n`.*required", kinetica.write("id\n2\n", *UPSERT, table="u"))
    assert (kinetica.rows(), kinetica.rows("u")) == ([(1, 7)], [(1, 5)])


@pytest.mark.parametrize(
    "column, fits, stored, misfit, why",
    [
        (["string", "char4"], "éé", "éé", "ééa", "more bytes"),
        (["string", "decimal(27,0)"], "9" * 27, "9" * 27, "1" + "0" * 27, "does not fit"),
        (
            ["string", "datetime"],
            "1969-12-31 23:59:59.001",
            "1969-12-31 23:59:59.001",
            "2024-01-01 00:00:00.000001",
            "digits",
        ),
        (["long", "timestamp"], "1970-01-01T01:00:00+01:00", 0, "0999-12-31", "years"),
        (["string", "ipv4"], "10.0.0.1", "10.0.0.1", "10.0.0.256", "no IPv4"),
        (["string", "uuid"], "A" * 8 + "-AAAA" * 4 + "A" * 8, "a" * 8 + "-aaaa" * 4 + "a" * 8, "a-b", "no UUID"),
        (["string", "json"], "[1]", "[1]", "[1", "not JSON"),
        (["string", "array(int,2)"], '"[1,2,3]"', "[1,2,3]", "[1.5]", ""),
        (["bytes", "vector(2)"], '"[1,0.5]"', struct.pack("<2f", 1, 0.5), "[1]", "length"),
    ],
)
def test_a_value_that_kinetica_would_change_is_a_bad_row(kinetica, column, fits, stored, misfit, why):
    kinetica.client.seed("t", [ID, ["v", *column], ["note", "string", "nullable"]], [])
    assert re.match(f"bad_row: .*`v`.*line 3.*{why}", kinetica.write(f"id,v\n1,{fits}\n2,{misfit}\n", *UPSERT))
    kinetica.write(f"id,v\n1,{fits}\n", *UPSERT)
    # This update reads the value, and writes it back.
    kinetica.write("id,note\n1,a\n", *UPSERT)
    assert kinetica.rows() == [(1, stored, "a")]


def test_a_uuid_key_matches_in_any_case(kinetica):
    upper = "A" * 8 + "-AAAA" * 4 + "A" * 8
    kinetica.client.seed("t", [["id", "string", "uuid"], ["v", "string"]], [[upper, "a"]])
    assert kinetica.write(f"id,v\n{upper},b\n", *UPSERT)["updated"] == 1
    assert "is in the batch twice" in kinetica.write(f"id,v\n{upper},c\n{upper.lower()},d\n", *UPSERT)
    assert kinetica.rows() == [(upper.lower(), "b")]


def test_rows_go_in_batches_of_the_size_given(kinetica):
    kinetica.write("id\n" + "\n".join(map(str, range(25))), "--mode", "append", "-o", "batch_size=10")
    staged = [request for request in kinetica.requests("/insert/records") if "stage" in request["table_name"]]
    assert sorted(len(request["list"]) for request in staged) == [5, 10, 10]
    output, _ = kinetica.start("read", "--from", kinetica.url, "--table", "t", "--format", "jsonl").communicate()
    assert sorted(json.loads(line)["id"] for line in output.splitlines()) == list(range(25))


@pytest.mark.parametrize(
    "key, expected",
    [
        (
            ["primary_key"],
            [
                'DELETE FROM "t" t WHERE "a" = (SELECT MAX(s."a") FROM STAGE s WHERE PART = 0 AND SAME)',
                'INSERT INTO "t" /* KI_HINT_UPDATE_ON_EXISTING_PK */ ("a", "b") '
                'SELECT s."a", s."b" FROM STAGE s WHERE PART = 1',
            ],
        ),
        (
            [],
            [
                'DELETE FROM "t" t WHERE "a" = (SELECT MAX(s."a") FROM STAGE s WHERE PART >= 0 AND SAME)',
                'INSERT INTO "t" ("a", "b") SELECT s."a", s."b" FROM STAGE s WHERE PART = 1',
            ],
        ),
    ],
)
def test_the_statements_are_those_that_were_reviewed(kinetica, key, expected):
    kinetica.client.seed("t", [["a", "long", *key], ["b", "long", *key]], [[1, 1]])
    kinetica.write("op,a,b\nd,1,1\ni,1,2\n", "--mode", "cdc", "--key", "a,b", "--op-column", "op")
    sent = [
        re.sub(r'"mergesink_stage_\w+"', "STAGE", request["statement"]) for request in kinetica.requests("/execute/sql")
    ]
    short = [
        sql.replace('s."mergesink_part"', "PART").replace('s."a" = t."a" AND s."b" = t."b"', "SAME") for sql in sent
    ]
    assert short[-2:] == expected


def test_a_column_is_not_widened_while_that_would_drop_a_view_or_a_stream(kinetica):
    def evolve(csv):
        return kinetica.write(csv, *UPSERT, "--schema", "evolve")

    tables = kinetica.state.tables
    kinetica.client.seed("t", [ID, ["v", "string", "char2", "nullable"]], [[1, "a"]])
    tables.monitors["watch"] = "ki_home.t"
    assert re.match("unsupported: .*`v`.*drop the stream watch", evolve("id,v\n2,abc\n"))
    tables.add_dependent("t", "report", "V")
    assert "drop ki_home.report" in evolve("id,v\n2,abc\n")
    assert evolve("id,w\n1,b\n")["updated"] == 1
    tables.add_dependent("t", "totals", "M")
    assert "drop ki_home.totals" in evolve("id,x\n1,b\n")
    assert tables.monitors and kinetica.rows() == [(1, "a", "b")]
