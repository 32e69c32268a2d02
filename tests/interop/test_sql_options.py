"""The connector's options and URLs. Real servers."""

import json

import pytest

UPSERT = ["--mode", "upsert", "--key", "id"]
TABLE = "CREATE TABLE t (id int PRIMARY KEY, v varchar(9) CHECK (v <> 'bad')); INSERT INTO t VALUES (1, 'a')"


def options(**given):
    return [word for name, value in given.items() for word in ("-o", f"{name}={value}")]


def run_job(db, text):
    (db.folder / "job.toml").write_text(text)
    output, errors = db.command("run", db.folder / "job.toml", "--json").communicate()
    return json.loads(output)


def test_a_jdbc_sink_entry_gets_its_defaults(db):
    db.sql(TABLE)
    driver = db.pick(postgres="org.postgresql.Driver", mariadb="com.mysql.cj.jdbc.Driver", sqlite="org.sqlite.JDBC")
    entry = (
        f"[[tables]]\nurl = '{db.url}'\ndriver = '{driver}'\ninput = 'a.csv'\ntable = 't'\ngenerate_sink_sql = true\n"
    )
    (db.folder / "a.csv").write_text("id,v\n1,b\n2,x\n2,c\n")
    assert "tables" in run_job(db, entry + "primary_keys = ['id']\nbatch_size = 1")
    assert run_job(db, entry + "primary_keys = ['id']\nenable_upsert = false")["error"]["kind"] == "duplicate_key"
    (db.folder / "a.csv").write_text("op,id,v\nu,3,d\nd,1,\n")
    assert "tables" in run_job(db, entry + "primary_keys = ['id']\nop_column = 'op'")
    (db.folder / "a.csv").write_text("id,v\n4,e\n")
    assert "tables" in run_job(db, entry)
    db.write("id,v\n4,f\n", *options(table="t", primary_keys="id"), table=None)
    assert db.sql("SELECT * FROM t ORDER BY id") == ["2|c", "3|d", "4|f"]


@pytest.mark.parametrize("option", ["support_upsert_by_query_primary_key_exist=true", "dialect=portable"])
def test_portable_statements_give_the_same_table(db, option):
    if option == "dialect=portable" and db.kind == "mariadb":
        db.url = f"odbc:Driver=libmaodbc.so;SERVER={db.parts.hostname};PORT={db.parts.port};DATABASE={db.name};OPTION=2"
        db.url += ";INITSTMT=SET sql_mode = 'ANSI_QUOTES'"
        login = options(user=db.parts.username, password=db.password)
    else:
        login = []
    db.sql(TABLE + ", (2, 'b')")
    feed = "op,id,v\nu,1,x\nd,2,\ni,3,c\ni,1,no\n"
    report = db.write(
        feed, "--mode", "merge", "--key", "id", "--op-column", "op", "--batch-id", "b", "-o", option, *login
    )
    assert (report["inserted"], report["updated"], report["deleted"]) == (1, 1, 1)
    assert db.sql("SELECT * FROM t ORDER BY id") == ["1|x", "3|c"]


def test_portable_statements_pass_over_the_tables_of_other_schemas(postgres):
    other = f"{postgres.name}_other"
    postgres.sql(f"CREATE SCHEMA {other}")
    try:
        flags = ["--mode", "upsert", "--key", "id", "--batch-id"]
        postgres.write("id,w\n9,other\n", *flags, "a", table=f"{other}.t")
        assert postgres.write("id,v\n1,a\n", *flags, "a", "-o", "dialect=portable")["created"]
        assert postgres.write("id,v\n1,b\n", *flags, "b", "-o", "dialect=portable")["updated"] == 1
        assert postgres.sql("SELECT * FROM t") + postgres.sql(f"SELECT * FROM {other}.t") == ["1|b", "9|other"]
    finally:
        postgres.sql(f"DROP SCHEMA {other} CASCADE")


def test_a_query_runs_once_and_in_one_transaction(db):
    db.sql(TABLE)
    by_name = options(query="INSERT INTO t (v, id) VALUES (:v, :ID)", batch_size=1)
    assert db.refusal("id,v\n2,b\n3,bad\n", *by_name, "--batch-id", "b", table=None).startswith("bad_row")
    report = db.write("id,v\n2,it's\n3,\n", *by_name, "--batch-id", "b", table=None)
    assert (report["inserted"], report["created"]) == (2, False)
    again = ["--batch-id", "b", "--trust-batch-id"]
    assert db.write("id,v\n2,b\n", *by_name, *again, table=None)["status"] == "already_applied"
    db.write("v,id\n1.10,1\n", *options(query="UPDATE t SET v = ? WHERE id = ?"), "--batch-id", "b", table=None)
    assert db.sql("SELECT * FROM t ORDER BY id") == ["1|1.10", "2|it's", "3|NULL"]
    assert db.refusal("id,v\n4,d\n", *by_name).startswith("usage")


def test_a_query_that_fails_in_the_middle_of_a_batch_stores_nothing(db):
    db.sql(TABLE)
    query = options(query="INSERT INTO t VALUES (?, ?)")
    assert db.refusal("id,v\n2,b\n3,bad\n4,d\n", *query, table=None).startswith("bad_row")
    assert db.sql("SELECT * FROM t") == ["1|a"]


def test_mariadb_reports_the_errors_that_its_driver_takes_for_warnings(mariadb):
    mariadb.sql("CREATE TABLE t (id int, v enum('a', 'b')); INSERT INTO t VALUES (1, 'a'), (2, 'a'), (3, 'a')")
    for query in ["INSERT INTO t VALUES (:id, :v)", "UPDATE t SET v = :v WHERE id = :id"]:
        assert mariadb.refusal("id,v\n1,b\n2,c\n3,b\n", *options(query=query), table=None).startswith("bad_row")
    assert mariadb.sql("SELECT v FROM t") == ["a"] * 3


def test_usual_url_parameters_connect(server):
    usual = server.pick(
        postgres=[
            "",
            "&ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory",
            "&connectTimeout=5&ApplicationName=a+b",
        ],
        mariadb=["", "useSSL=true&verifyServerCertificate=false", "sslMode=PREFERRED&characterEncoding=utf8"],
    )
    server.own_file("_CERTIFICATE")
    plain = server.url.replace("sslmode=disable&", "").replace("sslMode=disabled", "")
    for number, parameters in enumerate(usual):
        assert server.write(f"id\n{number}\n", *UPSERT, url=f"jdbc:{plain}{parameters}")["inserted"] == 1


def test_mariadb_is_reached_over_tls_unless_the_url_says_otherwise(mariadb):
    mariadb.own_file("_CERTIFICATE")
    cipher = "SELECT variable_value FROM information_schema.session_status WHERE variable_name = 'Ssl_cipher'"
    mariadb.sql(f"""CREATE TABLE t (id int PRIMARY KEY, v int, cipher text);
        CREATE TRIGGER note BEFORE INSERT ON t FOR EACH ROW SET new.cipher = ({cipher})""")
    plain, parts = mariadb.url.partition("?")[0], mariadb.parts
    odbc = f"odbc:Driver=libmaodbc.so;SERVER={parts.hostname};PORT={parts.port};DATABASE={mariadb.name}"
    flags = [*UPSERT, *options(user=parts.username, password=mariadb.password)]
    for number, url in enumerate([plain, plain.replace("mariadb:", "mysql:"), odbc, f"{plain}?useSSL=false"]):
        mariadb.write(f"id,v\n{number},1\n", *flags, url=url)
    assert mariadb.sql("SELECT id FROM t WHERE cipher = ''") == ["3"]
    # Behind odbc: too, an update to equal values counts.
    assert mariadb.write("id,v\n2,1\n", *flags, url=odbc)["updated"] == 1


def test_a_url_parameter_that_names_a_place_is_obeyed(postgres):
    postgres.sql(TABLE)
    assert "absent" in postgres.refusal("id\n2\n", "--mode", "overwrite", url=f"{postgres.url}&dbname=absent")
    for parameters in ["&service=staging", "&dbname=", "&user=test;password=hunter2"]:
        message = postgres.refusal("id\n2\n", "--mode", "overwrite", url=postgres.url + parameters)
        assert message.startswith("usage") and "hunter2" not in message
    assert postgres.refusal("id\n2\n", "--mode", "overwrite", "-o", "database=").startswith("usage")
    assert postgres.sql("SELECT id FROM t") == ["1"]


def test_sqlite_keeps_to_the_mode_of_its_url(sqlite):
    assert "does not exist" in sqlite.refusal("id\n1\n", *UPSERT, url=f"{sqlite.url}?mode=rw")
    sqlite.write("id\n1\n", *UPSERT, url=f"{sqlite.url}?journal_mode=wal")
    assert "mode=ro" in sqlite.refusal("id\n2\n", *UPSERT, url=f"{sqlite.url}?mode=ro")
    read = sqlite.command("read", "--from", f"{sqlite.url}?mode=ro", "--table", "t", "--format", "csv")
    assert read.communicate()[0] == "id\n1\n" and sqlite.sql("PRAGMA journal_mode") == ["wal"]


def test_auto_commit_says_how_far_it_got(db):
    db.sql(TABLE)
    flags = [*UPSERT, "--batch-id", "b", *options(auto_commit="true", batch_size=2)]
    assert "committed 3 inserts, 1 updates" in db.refusal("id,v\n1,x\n2,b\n3,c\n4,d\n5,bad\n", *flags)
    assert db.sql("SELECT count(*) FROM t") == ["4"]
    assert db.write("id,v\n1,x\n2,b\n3,c\n4,d\n5,e\n", *flags)["inserted"] == 1


def stages(server):
    return server.sql(f"""SELECT table_name FROM information_schema.tables
        WHERE table_schema = '{server.name}' AND table_name LIKE 'mergesink_stage%'""")


def test_parallel_connections_fill_one_atomic_write(server):
    server.sql(TABLE)
    flags = [*UPSERT, *options(partition_column="id", parallelism=3, batch_size=100)]
    rows = "id,v\n" + "".join(f"{id},b\n" for id in range(1, 2001))
    assert server.refusal(rows + "0,bad\n", *flags).startswith("bad_row")
    assert (server.sql("SELECT count(*) FROM t"), stages(server)) == (["1"], [])

    holder = server.open_transaction("UPDATE t SET v = 'held'")
    killed = server.start(rows, *flags)
    while not stages(server):
        assert killed.poll() is None, killed.communicate()
    killed.kill()
    holder.communicate()
    assert len(stages(server)) == 1
    assert server.write(rows, *flags)["inserted"] == 1999
    assert stages(server) == []


def test_a_write_without_a_batch_id_needs_no_right_to_create(server):
    server.own_file("_PID_FILE")
    server.sql(TABLE)
    user = server.name
    account = server.pick(postgres=user, mariadb=f"{user}@'127.0.0.1'")
    server.sql(f"CREATE USER {account} {server.pick(postgres='PASSWORD', mariadb='IDENTIFIED BY')} 'pw_1'")
    right = server.pick(postgres=f"USAGE ON SCHEMA {user}", mariadb=f"CREATE TEMPORARY TABLES ON {user}.*")
    server.sql(f"GRANT {right} TO {account}; GRANT SELECT, INSERT, UPDATE ON t TO {account}")
    (server.folder / "password").write_text("pw_1\n")
    login = options(user=user, password_file=server.folder / "password")
    assert server.write("id,v\n1,b\n2,c\n", *UPSERT, *login)["updated"] == 1
    assert "denied" in server.refusal("id,v\n1,b\n", *UPSERT, *login, "--batch-id", "b")


def test_tls_is_verified_when_asked(server):
    certificate = server.own_file("_CERTIFICATE")
    mode, authority = server.pick(postgres=("sslmode", "sslrootcert"), mariadb=("sslMode", "serverSslCert"))
    verify = [*UPSERT, "-o", f"properties.{mode}=verify-full"]
    assert server.refusal("id\n1\n", *verify).startswith("connection")
    assert server.write("id\n1\n", *verify, "-o", f"properties.{authority}={certificate}")["inserted"] == 1
    assert "cannot be obeyed" in server.refusal("id\n1\n", *UPSERT, "-o", "properties.trustStore=a.jks")


def test_a_missing_driver_names_its_package(db):
    package = db.pick(postgres="odbc-postgresql", mariadb="odbc-mariadb", sqlite="libsqliteodbc")
    assert package in db.refusal("id\n1\n", *UPSERT, "-o", "driver=absent.so")


def test_reading_a_missing_sqlite_file_does_not_create_it(sqlite):
    assert "no such table" in sqlite.command("read", "--from", sqlite.url, "--table", "t").communicate()[1]
    assert not (sqlite.folder / "db").exists()


def test_check_logs_in_and_names_no_table_of_its_own(server, tmp_path):
    def check(*arguments):
        return "".join(server.command("check", *arguments).communicate())

    assert "atomicity: whole write" in check(server.url)
    assert check(server.url, "-o", "password=wrong").startswith("error: the database says")
    assert "There is no file" in check(f"sqlite:{tmp_path}/new.db")
    assert "error: the folder of" in check(f"sqlite:{tmp_path}/absent/new.db")
