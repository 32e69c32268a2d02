"""Runs what the manual shows. Its servers stand for the real PostgreSQL, MinIO and Sail, the Snowflake emulator and the
Kinetica test double."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from delta_tables import run

ROOT = Path(__file__).parents[2]
PAGES = {page.name: page.read_text() for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
COMMANDS = re.compile(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.M | re.S)
SCRIPTS = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.M | re.S)
SHELL_BLOCKS = re.compile(r"^```shell\n(.*?)^```", re.M | re.S)
TABLES = re.compile(r"^`(--mode [^`]*)`.*\n\n(\| Before: .*\n(?:\|.*\n)+)", re.M)
CHOICE_OF_POSTGRES = "export TO=postgres://app@localhost/shop\n"


def with_test_servers(script, request):
    def variable(name):
        return os.environ.get(name) or pytest.skip(f"not run: {name} is not set")

    def snowflake():
        mock = request.getfixturevalue("snow")
        return mock.url

    def kinetica():
        server = request.getfixturevalue("kinetica")
        server.client.create_schema("shop")
        return server.url

    def s3():
        bucket = request.getfixturevalue("bucket")
        options = "".join(f" -o {name}={value}" for name, value in bucket.keys.items())
        return f"s3://{bucket.name}/orders -o aws_endpoint={bucket.server}{options}"

    servers = {
        r"postgres://app@localhost/shop|jdbc:postgresql://localhost/shop\?user=app": lambda: (
            request.getfixturevalue("own_postgres").url
        ),
        r"postgresql://app@localhost/shop": lambda: request.getfixturevalue("empty_database"),
        r"snowflake://acme-main/shop/public\?warehouse=loading": snowflake,
        r"kinetica://loader@db:9191": kinetica,
        r"s3://lake/orders": s3,
        r"sc://spark:15002": lambda: variable("MERGESINK_TEST_SAIL"),
    }
    for shown, server in servers.items():
        if re.search(shown, script):
            script = re.sub(shown, server(), script)
    assert all("127.0.0.1" in url or "s3:" in url for url in re.findall(r"\w+://\S+", script)), script
    return script.replace("cargo run -q --", "mergesink")


@pytest.fixture
def own_postgres(tmp_path):
    from conftest import Database

    database = Database("postgres", tmp_path)
    yield database
    database.sql(f"DROP SCHEMA {database.name} CASCADE")


@pytest.fixture
def empty_database(own_postgres):
    own_postgres.sql(f"CREATE DATABASE {own_postgres.name}")
    yield own_postgres.parts._replace(path=f"/{own_postgres.name}").geturl()
    own_postgres.sql(f"DROP DATABASE {own_postgres.name}")


def follow(page, folder, request):
    shutil.copytree(ROOT / "examples", folder / "examples", ignore=shutil.ignore_patterns("file-connector"))
    blocks = COMMANDS.findall(page)
    script = with_test_servers("".join(f"{commands}echo '<end>'\n" for commands, _ in blocks), request)
    environment = os.environ | {"PATH": f"{Path(os.environ['MERGESINK']).parent}:{os.environ['PATH']}"}
    shell = ["bash", "-euo", "pipefail", "-c", script]
    done = subprocess.run(shell, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for (_, shown), printed in zip(blocks, done.stdout.split("<end>\n"), strict=False):
        # A table's rows have no order.
        assert not shown or sorted(printed.splitlines()) == sorted(shown.splitlines())


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if COMMANDS.search(page)])
def test_the_commands_of_a_page_work(name, tmp_path, request):
    follow(PAGES[name], tmp_path, request)


@pytest.mark.parametrize("name", ["first-jobs.md", "warehouse.md"])
def test_a_walk_through_works_on_delta_too(name, tmp_path, request):
    assert CHOICE_OF_POSTGRES in PAGES[name]
    follow(PAGES[name].replace(CHOICE_OF_POSTGRES, ""), tmp_path, request)
    assert (tmp_path / "lake/products/_delta_log").exists()


def run_python(script, folder, interpreter=sys.executable, **more):
    shutil.copytree(ROOT / "examples", folder / "examples", ignore=shutil.ignore_patterns("file-connector"))
    (folder / "page.py").write_text(script)
    own = {"PYTHONPATH": ROOT / "python", "RUNTIME__DLTHUB_TELEMETRY": "false", "DLT_DATA_DIR": folder / "dlt"}
    done = subprocess.run(
        [interpreter, "page.py"], cwd=folder, env=os.environ | own | more, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if SCRIPTS.search(page)])
def test_the_python_of_a_page_works(name, tmp_path, request):
    blocks = SCRIPTS.findall(PAGES[name])
    script = with_test_servers("".join(code for code, _ in blocks), request)
    printed = run_python(f"frame = [{{'id': 1}}]\n{script}", tmp_path)
    assert printed == "".join(shown for _, shown in blocks)


# How each orchestrator's example is run, and the table that it then has written.
ORCHESTRATORS = {
    "airflow": ("from airflow.utils.db import initdb; initdb(); shop().test()", "orders"),
    "dagster": ("dagster.materialize([customers], partition_key='2026-01-01')", "customers"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ORCHESTRATORS)
def test_an_orchestrator_runs_its_example(name, tmp_path):
    start, table = ORCHESTRATORS[name]
    environment = Path(os.environ["MERGESINK"]).parents[1] / f"python-{name}"
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    subprocess.run([environment / "bin/pip", "install", "-qr", ROOT / f"tests/requirements-{name}.txt"], check=True)
    [script] = re.findall(rf"^```python {name}\n(.*?)^```", PAGES["orchestrators.md"], re.M | re.S)
    settings = {
        "AIRFLOW_HOME": tmp_path,
        "AIRFLOW__CORE__DAGS_FOLDER": tmp_path,
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "SCARF_ANALYTICS": "false",
        "DAGSTER_DISABLE_TELEMETRY": "1",
    }
    run_python(f"{script}if __name__ == '__main__':\n    {start}\n", tmp_path, environment / "bin/python", **settings)
    assert "batch" in run("history", "--to", tmp_path / "lake" / table).stdout


def test_the_manual_shows_the_example_job_as_it_is():
    assert (ROOT / "examples/star/star.toml").read_text() in PAGES["warehouse.md"]


@pytest.mark.parametrize(
    ("flags", "table"), TABLES.findall(PAGES["README.md"] + PAGES["modes.md"]), ids=lambda text: text[:30]
)
def test_a_table_of_before_and_after_is_true(flags, table, tmp_path):
    head, _, *body = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    before, batch, after = (
        [re.sub(r", *", ",", line) for line in [title.split(": ")[1], *filter(None, cells)]]
        for title, *cells in zip(head, *body, strict=True)
    )
    for lines, mode in [(before, "--mode append"), (batch, flags)]:
        (tmp_path / "rows.csv").write_text("\n".join(lines))
        run("write", tmp_path / "rows.csv", "--to", tmp_path / "t", *mode.split())
    assert sorted(run("read", "--from", tmp_path / "t", "--format", "csv").stdout.splitlines()) == sorted(after)


# What a `shell` block may hold that cannot run here, and why.
NOT_RUN = {
    r"cargo xtask test": "this is that command",
    r"bench": "a benchmark needs a release build and a quiet machine",
    r"sudo ": "it installs system packages",
    r"AWS_PROFILE|mergesink check": "it needs the reader's own account; other tests do the same on stand-ins",
    r"datasource_name": "the Kinetica test double has no data sources",
}


def shell_blocks():
    """Each block's lines that can run as one script, and each of its other lines with the reason why not."""
    for name, page in PAGES.items():
        for block in SHELL_BLOCKS.findall(page):
            script = ""
            for line in block.splitlines(keepends=True):
                if why := next((why for words, why in NOT_RUN.items() if re.search(words, line)), None):
                    yield pytest.param(line, id=line.strip()[:60], marks=pytest.mark.skip(f"not run: {why}"))
                else:
                    script += line
            if script:
                yield pytest.param(script, id=name)


@pytest.mark.slow
@pytest.mark.parametrize("script", list(shell_blocks()))
def test_a_shell_block_works(script, tmp_path):
    """Builds are unoptimised, and the test servers stand for the reader's own."""
    stand_ins = {
        r"(MERGESINK_TEST_\w+=\S+ )+(cargo xtask conformance .*)": r"\2 --case modes::",
        r"cargo install (.*)": rf"cargo install --debug --force --root {tmp_path} \1",
        r"--git URL": f"--git {ROOT.as_uri()}",
        r"maturin build --release": "maturin build",
        r"\bdist\b": f"{tmp_path}/dist",
    }
    for shown, own in stand_ins.items():
        script = re.sub(shown, own, script)
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MERGESINK")}
    environment["PATH"] = f"{tmp_path}/venv/bin:{os.environ['PATH']}"
    # Another build in the tests' own target folder would replace the binary that they run.
    if "install" in script:
        environment["CARGO_TARGET_DIR"] = str(Path(os.environ["MERGESINK"]).parents[1] / "manual")
    done = subprocess.run(["bash", "-euo", "pipefail", "-c", script], cwd=ROOT, env=environment, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()[-3000:]
