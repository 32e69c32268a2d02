"""The Python package beside its host's threads, signals, forks and event loop."""

import asyncio
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from frames import finish, start, stored

import mergesink


def test_importing_starts_no_thread_and_loads_no_frame_library(tmp_path):
    script = """
        import os, sys, mergesink, mergesink.compat
        heavy = {"pyarrow", "pandas", "polars", "numpy", "asyncio"}
        print(len(os.listdir("/proc/self/task")), heavy & set(sys.modules))
    """
    assert finish(start(script, tmp_path)) == "1 set()\n"


FORKS = """
    import os, mergesink
    def merge(name):
        for value in "ab":
            rows = {{"id": range(3000), "v": [value] * 3000}}
            report = mergesink.write(rows, {to!r}, name, mode="upsert", key="id", options={options!r})
        print(name, report.updated, mergesink.verify(rows, {to!r}, name, options={options!r})["equal"], flush=True)
    for name in ["parent", "child", "grandchild"]:
        merge(name)
        unread = mergesink.read({to!r}, name, options={options!r})
        if child := os.fork():
            os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@pytest.mark.parametrize("kind", ["folder", "bucket", "postgres"])
def test_a_child_that_is_forked_after_a_write_can_write(kind, postgres, tmp_path, request):
    to, options = "lake", {}
    if kind == "bucket":
        bucket = request.getfixturevalue("bucket")
        to, options = f"s3://{bucket.name}/lake", bucket.keys | {"aws_endpoint": bucket.server}
    elif kind == "postgres":
        to = postgres.url
    printed = finish(start(FORKS.format(to=to, options=options), tmp_path))
    assert printed.splitlines() == [f"{name} 3000 3000" for name in ["parent", "child", "grandchild"]]


def test_a_pool_of_forks_returns_reports_and_errors(tmp_path):
    script = """
        import multiprocessing, mergesink
        def write(row):
            return mergesink.write([row], "t", mode="upsert", key="id")
        write({"id": 0})
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print([report.inserted for report in pool.map(write, [{"id": 1}, {"id": 2}])])
            try:
                pool.apply(write, [{"id": None}])
            except mergesink.BadRowError as error:
                print(error.column)
    """
    assert finish(start(script, tmp_path)) == "[1, 1]\nid\n"


def test_ctrl_c_ends_a_write_that_waits_for_a_lock(postgres, tmp_path):
    postgres.sql("CREATE TABLE t (id int PRIMARY KEY)")
    holder = postgres.open_transaction("LOCK TABLE t")
    script = f"""
        import mergesink
        try:
            mergesink.write([{{"id": 1}}], {postgres.url!r}, "t", mode="upsert", key="id")
        except KeyboardInterrupt:
            print("interrupted")
    """
    writer = start(script, tmp_path)
    while postgres.sql("SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass AND NOT granted") == ["0"]:
        assert writer.poll() is None
        time.sleep(0.05)
    writer.send_signal(signal.SIGINT)
    assert finish(writer) == "interrupted\n"
    holder.communicate()
    assert postgres.sql("SELECT count(*) FROM t") == ["0"]


@pytest.mark.parametrize("is_stream", [False, True])
def test_ctrl_c_in_a_generator_leaves_nothing_half_done(is_stream, tmp_path):
    def batches():
        yield pa.table({"id": [1]})
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(60)

    with pytest.raises(KeyboardInterrupt):
        mergesink.write(batches(), tmp_path / "t", mode="append", stream=is_stream)
    assert stored(tmp_path / "t") == [(1,)] if is_stream else not list(tmp_path.rglob("*.*"))


def test_threads_write_to_one_table_at_once(tmp_path):
    mergesink.write([{"id": 0}], tmp_path / "t", mode="upsert", key="id")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: mergesink.write([{"id": key}], tmp_path / "t", mode="upsert"), range(1, 5)))
    assert stored(tmp_path / "t") == [(key,) for key in range(5)]


def test_a_coroutine_that_is_cancelled_ends_its_write(postgres):
    postgres.sql("CREATE TABLE t (id int PRIMARY KEY)")

    async def main():
        holder = postgres.open_transaction("LOCK TABLE t")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(mergesink.write_async([{"id": 1}], postgres.url, "t", mode="append"), 0.5)
        holder.communicate()
        return await mergesink.write_async([{"id": 2}], postgres.url, "t", mode="append")

    assert asyncio.run(main()).inserted == 1
    assert postgres.sql("SELECT id FROM t") == ["2"]


@pytest.mark.parametrize("progress", [True, None])
def test_long_work_shows_a_line_unless_nobody_watches(progress, tmp_path, capsys):
    def batches():
        yield pa.table({"id": [1]})
        time.sleep(1.1)
        yield pa.table({"id": [2]})

    mergesink.write(batches(), tmp_path / "t", mode="append", progress=progress)
    shown = capsys.readouterr().err
    assert "row" in shown and shown.endswith(" \r") if progress else shown == ""
