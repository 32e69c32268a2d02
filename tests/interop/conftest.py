"""Real databases for the tests, each seen through its own shell."""

import json
import os
import re
import subprocess
import time
import uuid
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from places import Place


class Database:
    """An empty schema, database or file of its own."""

    def __init__(self, kind, folder):
        self.kind = "mariadb" if kind == "mysql" else kind
        self.folder, self.name = folder, f"test_{uuid.uuid4().hex[:12]}"
        self.variable = f"MERGESINK_TEST_{kind.upper()}"
        self.environment = dict(os.environ)
        if kind == "sqlite":
            self.url = f"jdbc:sqlite:{folder}/db"
            self.shell = ["sqlite3", "-bail", "-tabs", "-nullvalue", "NULL", "-cmd", ".timeout 60000", folder / "db"]
            return
        server = os.environ.get(self.variable) or pytest.skip(f"not run: {self.variable} is not set")
        self.parts = urlsplit(server.removeprefix("jdbc:"))
        self.password = unquote(self.parts.password or "")
        if kind == "postgres":
            self.url = f"{server}{'&' if '?' in server else '?'}currentSchema={self.name}"
            self.shell = ["psql", "-XqAt", "-F\t", "-Pnull=NULL", "-vON_ERROR_STOP=1", self.parts.geturl()]
            self.environment["PGOPTIONS"] = f"-c search_path={self.name} -c client_min_messages=error"
            self.sql(f"CREATE SCHEMA {self.name}")
        else:
            self.url = self.parts._replace(path=f"/{self.name}").geturl()
            login = [f"-h{self.parts.hostname}", f"-P{self.parts.port or 3306}", f"-u{self.parts.username}"]
            self.shell = ["mariadb", "--no-defaults", "-BNn", "--default-character-set=utf8mb4", *login]
            self.environment["MYSQL_PWD"] = self.password
            self.sql(f"CREATE DATABASE {self.name} CHARACTER SET utf8mb4")
            self.shell.append(self.name)

    def pick(self, **by_kind):
        return by_kind[self.kind]

    def sql(self, text):
        """The rows printed, with `|` between their cells."""
        done = subprocess.run(self.shell, input=text + ";", capture_output=True, text=True, env=self.environment)
        assert done.returncode == 0, done.stderr
        return done.stdout.replace("\t", "|").splitlines()

    def refused_lines(self, lines):
        """Runs each line by itself, and returns the positions of those that the database refuses."""
        shell = [word for word in self.shell if word not in ("-bail", "-vON_ERROR_STOP=1")]
        shell[1:1] = self.pick(postgres=["-f-"], mariadb=[], sqlite=["-cmd", "PRAGMA foreign_keys = ON"])
        shell += ["--force"] * (self.kind == "mariadb")
        # The test servers are lax, and would store 0 for a NULL.
        script = "SET sql_mode = 'STRICT_ALL_TABLES'; " * (self.kind == "mariadb")
        script += "".join(f"{line};\n" for line in lines)
        errors = subprocess.run(shell, input=script, capture_output=True, text=True, env=self.environment).stderr
        assert "syntax" not in errors, errors
        return {int(number) - 1 for number in re.findall(r"(?:<stdin>:|at line |near line )(\d+)", errors)}

    def open_transaction(self, text):
        """A shell that has run the statements, and keeps its transaction open until its input is closed."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        shell = subprocess.Popen(self.shell, text=True, env=self.environment, **pipes)
        shell.stdin.write(f"BEGIN; {text}; SELECT 'held';\n")
        shell.stdin.flush()
        assert shell.stdout.readline().strip() == "held"
        return shell

    def start(self, csv, *flags, url=None, table="t"):
        feed = self.folder / f"{uuid.uuid4().hex}.csv"
        feed.write_text(csv)
        named = ["--table", table] if table else []
        return self.command("write", feed, "--to", url or self.url, *named, "--json", *flags)

    def command(self, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([os.environ["MERGESINK"], *arguments], text=True, **pipes)

    def write(self, csv, *flags, **where):
        """The table's report."""
        output, errors = self.start(csv, *flags, **where).communicate()
        assert "tables" in json.loads(output), errors
        return json.loads(output)["tables"][0]

    def refusal(self, csv, *flags, **where):
        """The error's kind and message."""
        output, errors = self.start(csv, *flags, **where).communicate()
        assert "error" in json.loads(output) and "panicked" not in errors, output + errors
        return "{kind}: {message}".format(**json.loads(output)["error"])

    def own_file(self, suffix):
        return Path(os.environ.get(self.variable + suffix) or pytest.skip("not run: the server is not the xtask's own"))

    def wait_until_up(self):
        deadline = time.monotonic() + 120
        while subprocess.run(self.shell, input=b"SELECT 1;", capture_output=True, env=self.environment).returncode:
            assert time.monotonic() < deadline, "the server did not come back"
            time.sleep(0.1)


def fixture(*kinds):
    @pytest.fixture(params=kinds)
    def database(request, tmp_path):
        database = Database(request.param, tmp_path)
        yield database
        if database.kind != "sqlite":
            database.sql(f"DROP SCHEMA {database.name}" + (" CASCADE" if database.kind == "postgres" else ""))

    return database


db = fixture("postgres", "mariadb", "sqlite")
server = fixture("postgres", "mariadb")
postgres = fixture("postgres")
mariadb = fixture("mariadb")
any_db = fixture("postgres", "mariadb", "mysql", "sqlite")
any_server = fixture("postgres", "mariadb", "mysql")
mysql_like = fixture("mariadb", "mysql")
sqlite = fixture("sqlite")


@pytest.fixture
def snow(tmp_path):
    from snowflake_mock import Mock

    mock = Mock(tmp_path)
    yield mock
    mock.close()


@pytest.fixture
def kinetica(tmp_path):
    from kinetica_server import Server

    server = Server(tmp_path)
    yield server
    server.close()


@pytest.fixture
def iceberg(tmp_path):
    from iceberg_tables import Lake

    return Lake(tmp_path)


class Bucket:
    """An empty bucket on a real S3 server."""

    def __init__(self):
        import boto3
        from botocore.config import Config

        url = urlsplit(os.environ.get("MERGESINK_TEST_S3") or pytest.skip("not run: MERGESINK_TEST_S3 is not set"))
        self.name, self.server = f"test-{uuid.uuid4().hex[:12]}", f"http://{url.hostname}:{url.port}"
        self.keys = {"aws_access_key_id": url.username, "aws_secret_access_key": url.password}
        patient = Config(retries={"max_attempts": 8})
        self.client = boto3.client("s3", "us-east-1", endpoint_url=self.server, config=patient, **self.keys)
        self.client.create_bucket(Bucket=self.name)

    def put(self, key, body):
        self.client.put_object(Bucket=self.name, Key=key, Body=body)


@pytest.fixture
def bucket():
    return Bucket()


@pytest.fixture(scope="session")
def sail():
    """A session of a real Sail server on loopback."""
    from pysail.spark import SparkConnectServer
    from pyspark.sql import SparkSession

    server = SparkConnectServer(ip="127.0.0.1")
    server.start()
    session = SparkSession.builder.remote(f"sc://127.0.0.1:{server.listening_address[1]}").getOrCreate()
    session.conf.set("spark.sql.session.timeZone", "UTC")
    yield session
    session.stop()
    server.stop()


@pytest.fixture
def s3(bucket, tmp_path):
    from s3_proxy import Proxy

    proxy = Proxy(bucket, tmp_path)
    yield proxy
    proxy.server.shutdown()


def places(*kinds):
    @pytest.fixture(params=kinds)
    def place(request, tmp_path):
        kind = request.param
        if kind == "delta":
            yield Place(kind, str(tmp_path / "lake"), tmp_path)
        elif kind == "iceberg":
            yield Place(kind, f"iceberg+sqlite:{tmp_path}/catalog.db?warehouse={tmp_path}/lake&namespace=db", tmp_path)
        elif kind in ("snow", "kinetica"):
            server = request.getfixturevalue(kind)
            yield Place(kind, server.url, tmp_path, server.environment)
        else:
            database = Database(kind, tmp_path)
            own = Place(kind, database.url, tmp_path)
            own.sql = database.sql
            yield own
            if kind != "sqlite":
                database.sql(f"DROP SCHEMA {database.name}" + (" CASCADE" if kind == "postgres" else ""))

    return place


anywhere = places("delta", "iceberg", "postgres", "mariadb", "sqlite", "snow", "kinetica")
lake = places("delta")
lake_or_postgres = places("delta", "postgres")
on_postgres = places("postgres")
transactional = places("delta", "iceberg", "postgres", "sqlite")
retyping = places("delta", "iceberg", "postgres", "mariadb")
