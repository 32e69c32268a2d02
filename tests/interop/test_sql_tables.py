"""Tables that people already have, and the ways in which drivers lose data silently. Real servers."""

import json

import pytest

UPSERT = ["--mode", "upsert", "--key", "id"]
CDC = ["--mode", "cdc", "--key", "id", "--op-column", "op"]
HISTORY = ["--mode", "type-2", "--key", "id"]


def counts(report):
    return report["inserted"], report["updated"], report["deleted"]


def read(db):
    output, errors = db.command("read", "--from", db.url, "--table", "t", "--format", "jsonl").communicate()
    assert not errors
    return [json.loads(line) for line in output.splitlines()]


def run_feeds(db, **feeds):
    """One write of a change feed to each table."""
    job = f"to = '{db.url}'\n"
    for table, feed in feeds.items():
        (db.folder / f"{table}.csv").write_text(feed)
        job += f"[[tables]]\ntable = '{table}'\ninput = '{table}.csv'\nmode = 'cdc'\nkey = 'id'\nop_column = 'op'\n"
    (db.folder / "job.toml").write_text(job)
    return db.command("run", db.folder / "job.toml", "--json").communicate()


def test_defaults_generated_columns_and_triggers(db):
    db.sql(
        """CREATE TABLE t (id int PRIMARY KEY, n int, s varchar(9) DEFAULT 'new',
        twice int GENERATED ALWAYS AS (n * 2) STORED)"""
    )
    db.sql("CREATE TABLE log (id int); INSERT INTO t (id, n, s) VALUES (1, 1, 'old')")
    trigger = "CREATE TRIGGER logged AFTER UPDATE ON t FOR EACH ROW"
    function = "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS "
    log = "INSERT INTO log VALUES (new.id)"
    function += f"$$BEGIN {log}; RETURN new; END$$"
    db.sql(
        db.pick(
            postgres=f"{function}; {trigger} EXECUTE FUNCTION f()",
            mariadb=f"{trigger} {log}",
            sqlite=f"{trigger} BEGIN {log}; END",
        )
    )
    assert counts(db.write("id,n\n1,5\n2,7\n", *UPSERT)) == (1, 1, 0)
    assert db.sql("SELECT * FROM t ORDER BY id; SELECT * FROM log") == ["1|5|old|10", "2|7|new|14", "1"]
    assert "computes `twice`" in db.refusal("id,twice\n1,5\n", *UPSERT)


@pytest.mark.parametrize("more", ["", ", j json"], ids=["compared by the server", "read and compared"])
def test_unchanged_rows_are_not_written(postgres, more):
    columns = f"id int, s varchar(9), n numeric(5,2), x float8, u uuid, seen timestamptz{more}"
    same, row = "0a000000-0000-0000-0000-00000000000b", "2024-01-01 00:00:00+00"
    postgres.sql(f"CREATE TABLE t ({columns}); CREATE TABLE was (id int, place tid)")
    stored = [(1, "'a'"), (2, "NULL"), (3, "'a'"), (4, "'a'"), (5, "'a'"), (5, "'b'"), (6, "'a'"), (6, "'a'")]
    values = ", ".join(f"({key}, {text}, 1.50, 'NaN', '{same}', '{row}')" for key, text in stored)
    postgres.sql(f"INSERT INTO t (id, s, n, x, u, seen) VALUES {values}; INSERT INTO was SELECT id, ctid FROM t")

    def write(feed):
        rest = f"1.5,NaN,{same.upper()},2024-01-01T01:00:00+01:00{',' if more else ''}"
        csv = f"id,s,n,x,u,seen{',j' if more else ''}\n" + "".join(f"{key},{text},{rest}\n" for key, text in feed)
        report = postgres.write(csv, *UPSERT, "--skip-unchanged")
        return *counts(report), report["unchanged_keys"]

    assert write([(1, "a"), (2, ""), (3, "A"), (4, ""), (6, "a"), (7, "a")]) == (1, 2, 0, 3)
    # All rows of a key are written if one of them differs.
    assert write([(5, "a")]) == (0, 2, 0, 0)
    assert postgres.sql("SELECT t.id FROM t JOIN was ON t.ctid = was.place ORDER BY 1") == ["1", "2", "6", "6"]
    written = postgres.sql("SELECT id, s FROM t WHERE id IN (3, 4, 5, 7) ORDER BY 1")
    assert written == ["3|A", "4|NULL", "5|a", "5|a", "7|a"]


def test_the_database_numbers_rows_past_those_that_bring_an_identity(db):
    identity = db.pick(postgres="int GENERATED ALWAYS AS IDENTITY", mariadb="int AUTO_INCREMENT", sqlite="INTEGER")
    db.sql(f"CREATE TABLE t (id {identity} PRIMARY KEY, v varchar(9)); INSERT INTO t (v) VALUES ('a')")
    report = db.write("id,v\n1,b\n,c\n7,d\n,e\n0,zero\n", "--mode", "type-1-identity", "--identity", "id")
    assert counts(report) == (4, 1, 0)
    assert db.sql("SELECT * FROM t ORDER BY id") == ["0|zero", "1|b", "7|d", "8|c", "9|e"]


def test_another_unique_index_is_never_taken_for_the_key(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, mail varchar(9) UNIQUE); INSERT INTO t VALUES (1, 'm')")
    message = db.refusal("id,mail\n3,x\n2,m\n", *UPSERT)
    assert message.startswith("bad_row") and "mail" in message
    assert db.sql("SELECT * FROM t") == ["1|m"]
    assert counts(db.write("op,id,mail\ni,2,m\nd,1,\n", *CDC)) == (1, 0, 1)


def test_a_case_insensitive_key_follows_the_database_or_is_refused(db):
    if db.kind == "postgres":
        db.sql("CREATE COLLATION folded (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    collation = db.pick(postgres="folded", mariadb="utf8mb4_general_ci", sqlite="NOCASE")
    db.sql(f"CREATE TABLE t (id varchar(9) COLLATE {collation}, v varchar(9) COLLATE {collation})")
    db.sql("INSERT INTO t VALUES ('Key', 'red')")
    assert counts(db.write("id,v\nKEY,blue\n", *UPSERT)) == (0, 1, 0)
    message = db.refusal("id,v\nnew,1\nNEW,2\n", *UPSERT)
    assert message.startswith("duplicate_key") and '"new"' in message and '"NEW"' in message
    assert counts(db.write("id,v\nkey,BLUE\n", *HISTORY)) == (1, 1, 0)
    assert db.sql("SELECT v FROM t WHERE is_current; SELECT count(*) FROM t") == ["BLUE", "2"]


def test_tables_are_ordered_so_that_foreign_keys_hold(db):
    db.sql("""CREATE TABLE parent (id int PRIMARY KEY);
        CREATE TABLE child (id int PRIMARY KEY, parent int, FOREIGN KEY (parent) REFERENCES parent (id));
        INSERT INTO parent VALUES (1), (2), (4); INSERT INTO child VALUES (10, 1), (20, 2)""")
    output, errors = run_feeds(
        db, child="op,id,parent\nu,10,3\nd,20,\ni,30,3\n", parent="op,id\nd,1\nd,2\ni,3\nd,4\ni,4\n"
    )
    assert [counts(table) for table in json.loads(output).get("tables", [])] == [(1, 1, 1), (2, 0, 3)], errors
    assert db.sql("SELECT * FROM parent ORDER BY id; SELECT * FROM child ORDER BY id") == ["3", "4", "10|3", "30|3"]


def test_a_table_is_found_in_its_schema_in_any_case(server):
    server.sql("CREATE TABLE orders (id int)")
    server.write("id\n1\n", *UPSERT, "--batch-id", "b", table=f"{server.name}.ORDERS", url=server.parts.geturl())
    assert server.sql("SELECT * FROM orders; SELECT table_name FROM mergesink_batches ORDER BY 1") == [
        "1",
        "mergesink_batches",
        "orders",
    ]


def test_uuid_json_enum_array_and_domain_columns(postgres):
    postgres.sql("""CREATE TYPE mood AS ENUM ('ok', 'sad'); CREATE DOMAIN positive AS int NOT NULL CHECK (VALUE > 0);
        CREATE TABLE t (id uuid, doc jsonb, mood mood, tags text[], n positive, amount numeric, code char(3))""")
    key = "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"
    row = f'id,doc,mood,tags,n,amount,code\n{key},"{{""b"":1,""a"":[]}}",ok,"[""x,\\""y"",null]",1,1e2,ab\n'
    assert counts(postgres.write(row, *HISTORY)) == (1, 0, 0)
    assert counts(postgres.write(row, *HISTORY)) == (0, 0, 0)
    assert postgres.sql("SELECT doc->'b', mood, tags[1], tags[2], amount, code FROM t") == ['1|ok|x,"y|NULL|100|ab ']
    assert read(postgres)[0]["tags"] == ['x,"y', None]
    assert "mood" in postgres.refusal(f"id,mood\n{key},glad\n", *HISTORY)
    assert "twice" in postgres.refusal(f"id,n\n{key},1\n{key.lower()},2\n", *UPSERT, "--redefine")
    assert counts(postgres.write(f"op,id\nd,{key}\n", *CDC, "--redefine")) == (0, 0, 1)


def test_uuid_json_enum_and_bit_columns(mariadb):
    mariadb.sql("CREATE TABLE t (id uuid PRIMARY KEY, doc json, mood enum('ok', 'sad'), flag bit(1), f float)")
    key = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    mariadb.write(f'id,doc,mood,flag,f\n{key},"[1]",sad,true,1.0000001\n', *UPSERT)
    assert read(mariadb) == [{"id": key, "doc": "[1]", "mood": "sad", "flag": True, "f": 1.0000001}]
    assert "bad_row" in mariadb.refusal(f"id,mood\n{key},glad\n", *UPSERT)


@pytest.mark.parametrize(
    ("column", "value"),
    [("decimal(5,2)", "1.005"), ("varchar(3)", '"abc  "'), ("varchar(9)", "a\0b"), ("date", "+10000-01-01")],
)
def test_what_the_database_would_change_is_refused(db, column, value):
    db.sql(f"CREATE TABLE t (id int, v {column})")
    assert db.refusal(f"id,v\n1,\n2,{value}\n", "--mode", "append").startswith("bad_row")
    assert db.sql("SELECT * FROM t") == []


def test_fractions_of_a_second_are_never_rounded(server):
    server.sql(f"CREATE TABLE t (id int, v {server.pick(postgres='timestamp(3)', mariadb='datetime(3)')})")
    assert server.refusal("id,v\n1,2024-01-01 10:00:00.0005\n", *UPSERT).startswith("bad_row")


def test_postgres_keeps_array_items_and_infinities_whole(postgres):
    postgres.sql(
        "CREATE TABLE t (id int, codes varchar(3)[], at timestamptz); INSERT INTO t VALUES (1, NULL, 'infinity')"
    )
    assert "too long" in postgres.refusal('id,codes\n2,"[""abcd""]"\n', *UPSERT)
    assert (
        "1,,infinity"
        in postgres.command("read", "--from", postgres.url, "--table", "t", "--format", "csv").communicate()[0]
    )
    assert "too long" in postgres.refusal(f"{'x' * 64}\n1\n", "--mode", "append", table="u")


def test_mariadb_refuses_what_its_lax_defaults_would_store(mariadb):
    mariadb.sql("CREATE TABLE t (id int, at timestamp NULL, word text CHARACTER SET latin1, small mediumint)")
    for column, value in [("at", "2040-01-01"), ("word", "😀"), ("small", "9000000")]:
        assert mariadb.refusal(f"id,{column}\n1,\n2,{value}\n", *UPSERT).startswith("bad_row")
    assert mariadb.sql("SELECT * FROM t") == []
    mariadb.sql("CREATE TABLE u (id int) ENGINE=MyISAM")
    assert "MyISAM" in mariadb.refusal("id\n1\n", *UPSERT, table="u")


def test_sqlite_keeps_digits_that_it_would_turn_into_a_double(sqlite):
    sqlite.sql("CREATE TABLE t (id int, wide decimal(30,2), f real, v text)")
    sqlite.sql("INSERT INTO t VALUES (1, 1.5, 0.1 + 0.2, 'a' || char(0) || 'b')")
    assert sqlite.refusal("id,wide\n2,12345678901234567.89\n", *UPSERT).startswith("bad_row")
    assert sqlite.refusal("id,f\n2,NaN\n", *UPSERT).startswith("bad_row")
    assert read(sqlite) == [{"id": 1, "wide": 1.5, "f": 0.30000000000000004, "v": "a\0b"}]


def test_a_batch_larger_than_one_statement(db):
    rows = "".join(f"{id},{'x' * 700}\n" for id in range(30_000))
    assert counts(db.write("id,v\n" + rows, *UPSERT, "-o", "batch_size=1000000")) == (30_000, 0, 0)
    assert db.sql("SELECT count(*), sum(length(v)) FROM t") == ["30000|21000000"]
    assert len(read(db)) == 30_000


def test_a_cascade_never_swallows_an_update(db):
    db.sql("""CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent VALUES (1), (3);
        CREATE TABLE child (id int PRIMARY KEY, up int, FOREIGN KEY (up) REFERENCES parent (id) ON DELETE CASCADE);
        INSERT INTO child VALUES (10, 1)""")
    assert "would also delete" in run_feeds(db, child="op,id,up\nu,10,1\n", parent="op,id\nd,1\ni,1\n")[1]
    assert db.sql("SELECT * FROM child") == ["10|1"]
    assert not run_feeds(db, child="op,id,up\nu,10,3\n", parent="op,id\nd,1\ni,1\n")[1]
    assert db.sql("SELECT * FROM child") == ["10|3"]


def test_an_upsert_reaches_a_key_that_another_program_adds_meanwhile(postgres):
    postgres.sql("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')")
    other = postgres.open_transaction("UPDATE t SET v = 'theirs'; INSERT INTO t VALUES (2, 'theirs')")
    writer = postgres.start("id,v\n1,ours\n2,ours\n", *UPSERT)
    waiting = f"SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE '%{postgres.name}%'"
    while not postgres.sql(waiting):
        assert writer.poll() is None
    other.communicate("COMMIT;\n")
    assert counts(json.loads(writer.communicate()[0])["tables"][0]) == (0, 2, 0)
    assert postgres.sql("SELECT v FROM t") == ["ours", "ours"]


def test_types_that_rewrite_their_values(db):
    column, good, bad = db.pick(
        postgres=("money", "1.50", "1.505"), mariadb=("year", "2024", "24"), sqlite=("STRING", "7", "007")
    )
    db.sql(f"CREATE TABLE t (id int, v {column})")
    assert ".csv line 2: the " in (message := db.refusal(f"id,v\n1,{bad}\n", *UPSERT)) and "`v`" in message
    assert counts(db.write(f"id,v\n1,{good}\n", *UPSERT)) == (1, 0, 0)


def test_sqlite_never_doubles_a_key_that_has_no_type(sqlite):
    sqlite.sql("CREATE TABLE t (id PRIMARY KEY, v); INSERT INTO t VALUES ('a', 1)")
    assert counts(sqlite.write("id,v\na,2\n", *UPSERT)) == (0, 1, 0)
    sqlite.sql("INSERT INTO t VALUES (1, 1)")
    assert counts(sqlite.write("id,v\n1,2\n", *UPSERT)) == (0, 1, 0)
    sqlite.sql("INSERT INTO t VALUES ('1', 1)")
    assert "no declared type" in sqlite.refusal("id,v\n1,2\n", *UPSERT)


def test_a_widened_column_keeps_its_default_and_its_rules(server):
    collation = server.pick(postgres='"C"', mariadb="utf8mb4_bin")
    server.sql(f"CREATE TABLE t (id smallint PRIMARY KEY, v varchar(2) COLLATE {collation} NOT NULL DEFAULT 'x')")
    report = server.write("id,v\n70000,longer\n", "--mode", "upsert", "--key", "id", "--schema", "evolve")
    assert report["widened_columns"] == ["id", "v"]
    server.sql("INSERT INTO t (id) VALUES (1)")
    assert server.sql("SELECT id, v FROM t ORDER BY id") == ["1|x", "70000|longer"]
    of_column = f"information_schema.columns WHERE table_schema = '{server.name}' AND column_name = 'v'"
    assert server.sql(f"SELECT is_nullable, collation_name FROM {of_column}") == ["NO|" + collation.strip('"')]


def test_a_dry_run_creates_neither_a_table_nor_a_ledger(db):
    flags = ["--mode", "upsert", "--key", "id", "--batch-id", "day", "--dry-run"]
    assert db.write("id,v\n1,a\n", *flags)["inserted"] == 1 and not (db.folder / "db").exists()
    db.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, 'old')")
    report = db.write("id,v\n1,a\n2,b\n", *flags)
    assert (report["status"], report["inserted"], report["updated"]) == ("dry_run", 1, 1)
    listed = f"SELECT table_name FROM information_schema.tables WHERE table_schema = '{db.name}'"
    assert db.sql(db.pick(sqlite="SELECT name FROM sqlite_master", postgres=listed, mariadb=listed)) == ["t"]
    assert db.sql("SELECT * FROM t") == ["1|old"]


def test_rejects_go_to_their_table_once(db):
    db.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER)")
    flags = ["--mode", "upsert", "--key", "id", "--batch-id", "day", "--on-error", "skip", "--rejects-table", "bad"]
    for _ in range(2):
        db.write("id,n\n1,1\n2,'); --\n3\n", *flags)
    assert db.sql("SELECT * FROM t") == ["1|1"]
    assert db.sql("SELECT line_number, line_rejected FROM bad ORDER BY 1") == ["3|2,'); --", "4|3"]


def test_what_no_database_holds_can_be_set_aside(db):
    db.sql("CREATE TABLE t (id INTEGER, v TEXT, d DATE)")
    feed = "id,v,d\n1,a,0001-01-01\n2,\0,\n3,c,0000-12-31\n4,d,9999-12-31\n"
    assert db.write(feed, "--mode", "append", "--on-error", "skip", "--rejects-table", "bad")["rejected"] == 2
    assert db.sql("SELECT id FROM t ORDER BY 1") == ["1", "4"]


def test_text_is_cut_by_characters(server):
    server.sql("CREATE TABLE t (id INTEGER, v VARCHAR(3))")
    assert server.write("id,v\n1,éé\n2,ééééé\n", "--mode", "append", "--truncate-strings")["truncated"] == 1
    assert server.sql("SELECT v FROM t ORDER BY id") == ["éé", "ééé"]


def test_postgres_takes_the_infinities_and_objects_for_its_own_types(postgres):
    postgres.sql("CREATE TABLE t (id int, day date, at timestamptz(3), until time, place point)")
    postgres.write('id,day,at,until,place\n1,-infinity,infinity,24:00:00,"{""x"":1.5,""y"":2}"\n', *UPSERT)
    assert postgres.sql("SELECT * FROM t") == ["1|-infinity|infinity|24:00:00|(1.5,2)"]
    postgres.sql("CREATE TABLE h (id int, v text, valid_from timestamp, valid_to timestamp NOT NULL)")
    for day, value in [("2026-01-01", "a"), ("2026-01-02", "b")]:
        history = ["--mode", "type-2", "--key", "id", "--open-end", "infinity", "--as-of", day]
        postgres.write(f"id,v\n1,{value}\n", *history, table="h")
    assert postgres.sql("SELECT valid_to FROM h ORDER BY v") == ["2026-01-02 00:00:00", "infinity"]


def test_mysql_takes_times_outside_a_day(mysql_like):
    mysql_like.sql("CREATE TABLE t (id int PRIMARY KEY, took time(1))")
    mysql_like.write("id,took\n1,-838:59:58.5\n2,25:00:00\n", *UPSERT)
    assert mysql_like.sql("SELECT took FROM t ORDER BY id") == ["-838:59:58.5", "25:00:00.0"]
    assert mysql_like.refusal("id,took\n3,900:00:00\n", *UPSERT).startswith("bad_row")
    read = mysql_like.command("read", "--from", mysql_like.url, "--table", "t", "--format", "csv")
    assert "1,-838:59:58.500000" in read.communicate()[0]
