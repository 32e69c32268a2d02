"""Streams that are killed at random, read back by delta-rs and by psql."""

import os
import random
import subprocess
import time

import pytest
from deltalake import DeltaTable

EVENTS = 30_000
KILLS = 50


def feed(path):
    """For a merge's strict markers, so that an event that is applied twice or skipped changes the result."""
    chance, table, lines = random.Random(7), {}, ["op,id,n"]
    for n in range(EVENTS):
        op, key = chance.choice("iiud"), chance.randrange(EVENTS // 4)
        lines.append(f"{op},{key},{n}")
        if op == "d":
            table.pop(key, None)
        elif (key in table) == (op == "u"):
            table[key] = n
    path.write_text("\n".join(lines) + "\n")
    return sorted(table.items())


def job(folder, url, source):
    cdc = "table = 'state'\nmode = 'merge'\nkey = 'id'\nop_column = 'op'"
    log = "table = 'log'\nmode = 'append'"
    top = f"to = '{url}'\ninput = '{source}'\nformat = 'csv'\nbatch_id = 'feed'\nuntil_idle = true"
    (folder / "job.toml").write_text(f"{top}\n[[tables]]\n{cdc}\n[[tables]]\n{log}\n")
    return [os.environ["MERGESINK"], "run", folder / "job.toml"]


def kill_and_finish(folder, url, source):
    """Each run is killed a random time after its first commit has begun, and cuts its batches elsewhere."""
    (folder / "in").mkdir()
    expected, chance = feed(folder / "in/feed.csv"), random.Random(11)
    command = job(folder, url, source)
    for _ in range(KILLS):
        with open(folder / "in/feed.csv") as events:
            flags = ["-v", "--batch-size", str(chance.randrange(20, 120))]
            run = subprocess.Popen([*command, *flags], stdin=events, stderr=subprocess.PIPE, text=True)
        assert any("apply" in line for line in run.stderr), "the stream ended before it was killed"
        time.sleep(chance.uniform(0, 0.12))
        assert run.poll() is None
        run.kill()
        run.communicate()
    with open(folder / "in/feed.csv") as events:
        last = subprocess.run(command, stdin=events, capture_output=True, text=True, check=True)
    assert "has had this part of the stream" in last.stdout
    return expected


@pytest.mark.parametrize("source", ["-", pytest.param("in", marks=pytest.mark.slow)])
def test_a_killed_stream_on_delta_loses_and_repeats_nothing(tmp_path, source):
    expected = kill_and_finish(tmp_path, "lake", source)
    state = DeltaTable(tmp_path / "lake/state").to_pyarrow_table(engine="datafusion").to_pylist()
    assert sorted((row["id"], row["n"]) for row in state) == expected
    assert sorted(DeltaTable(tmp_path / "lake/log").to_pyarrow_table(engine="datafusion")["n"].to_pylist()) == list(
        range(EVENTS)
    )


def test_a_killed_stream_on_postgres_loses_and_repeats_nothing(tmp_path, postgres):
    expected = kill_and_finish(tmp_path, postgres.url, "-")
    assert postgres.sql("SELECT id, n FROM state ORDER BY id") == [f"{key}|{n}" for key, n in expected]
    assert postgres.sql("SELECT count(*), count(DISTINCT n) FROM log") == [f"{EVENTS}|{EVENTS}"]


def test_a_stream_runs_a_query_once_for_each_row(tmp_path, postgres):
    postgres.sql("CREATE TABLE t (id int)")
    query = ["-o", "query=INSERT INTO t VALUES (:id)", "--stream", "--batch-id", "feed", "--format", "csv"]
    for rows in ["id\n1\n", "id\n1\n2\n"]:
        command = [os.environ["MERGESINK"], "write", "-", "--to", postgres.url, *query]
        subprocess.run(command, input=rows, text=True, check=True)
    assert postgres.sql("SELECT id FROM t ORDER BY id") == ["1", "2"]
