"""Wrong passwords, locks, kills and lost connections. Real servers; the proxy is a test double of a bad network."""

import contextlib
import json
import os
import random
import signal
import socket
import threading
import time

import pytest

UPSERT = ["--mode", "upsert", "--key", "id"]
TABLE = "CREATE TABLE t (id int PRIMARY KEY, v varchar(9)); INSERT INTO t VALUES (1, 'a')"
ROWS = 5000


def test_a_wrong_password_is_named_and_never_shown(server):
    output, errors = server.start("id\n1\n", *UPSERT, "-o", "password=hunter;2}", "-vv").communicate()
    assert json.loads(output)["error"]["kind"] == "connection"
    assert server.pick(postgres="password authentication failed", mariadb="Access denied") in errors
    assert "hunter" not in output + errors


@pytest.mark.parametrize("limit", ["lock_timeout_sec", "transaction_timeout_sec"])
def test_waiting_for_a_lock_times_out(db, limit):
    db.sql(TABLE)
    db.write("id,v\n1,a\n", *UPSERT)
    holder = db.open_transaction("UPDATE t SET v = 'held'")
    message = db.refusal("id,v\n2,b\n1,b\n", *UPSERT, "-o", f"{limit}=1")
    holder.communicate()
    assert "timeout_sec" in message and "the database says" in message
    assert db.sql("SELECT * FROM t") == ["1|a"]


@contextlib.contextmanager
def cutting_proxy(server, trigger, delivers):
    """The server's URL through a proxy that cuts the first connection to send `trigger`, which it `delivers` or not."""
    listener = socket.create_server(("127.0.0.1", 0))
    cut = threading.Event()

    def pump(source, sink, is_request, muted):
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 16)) and not muted.is_set():
                if is_request and trigger in data and not cut.is_set():
                    cut.set()
                    muted.set()
                    if delivers:
                        sink.sendall(data)
                        return
                    break
                sink.sendall(data)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                client, muted = listener.accept()[0], threading.Event()
                upstream = socket.create_connection((server.parts.hostname, server.parts.port))
                for ends in [(client, upstream, True), (upstream, client, False)]:
                    threading.Thread(target=pump, args=(*ends, muted), daemon=True).start()

    server.own_file("_PID_FILE")
    threading.Thread(target=accept, daemon=True).start()
    with listener:
        yield server.url.replace(f":{server.parts.port}/", f":{listener.getsockname()[1]}/")
    assert cut.is_set()


# With the NUL or the command byte beside it, the word is not found in READ COMMITTED.
def commit_of(server):
    return server.pick(postgres=b"COMMIT\0", mariadb=b"\x03COMMIT")


@pytest.mark.parametrize("delivers", [True, False], ids=["answer lost", "commit lost"])
def test_the_ledger_settles_an_unanswered_commit(server, delivers):
    server.sql("CREATE TABLE t (id int)")
    with cutting_proxy(server, commit_of(server), delivers) as url:
        report = server.write("id\n1\n", "--mode", "append", "--batch-id", "b", url=url)
    assert (report["status"], report["inserted"], server.sql("SELECT * FROM t")) == ("applied", 1, ["1"])


def test_without_a_batch_id_an_unanswered_commit_is_never_redone(server):
    server.sql("CREATE TABLE t (id int)")
    with cutting_proxy(server, commit_of(server), delivers=True) as url:
        message = server.refusal("id\n1\n", "--mode", "append", "-o", "max_retries=3", url=url)
    assert message.startswith("commit_unknown") and server.sql("SELECT * FROM t") == ["1"]


def test_an_unanswered_batch_of_auto_commit_is_never_redone(server):
    server.sql("CREATE TABLE t (id int)")
    with cutting_proxy(
        server, server.pick(postgres=b"COMMIT AND CHAIN\0", mariadb=commit_of(server)), delivers=True
    ) as url:
        flags = ["--mode", "append", "--batch-id", "b", "-o", "auto_commit=true", "-o", "max_retries=3"]
        assert server.refusal("id\n1\n", *flags, url=url).startswith("commit_unknown")
    assert server.sql("SELECT * FROM t") == ["1"]


def test_a_lost_connection_changes_nothing_and_is_redone_if_asked(server):
    server.sql(TABLE)
    with cutting_proxy(server, b"NOT EXISTS", delivers=True) as url:
        assert server.refusal("id,v\n1,b\n2,b\n", *UPSERT, url=url).startswith("connection")
    assert server.sql("SELECT * FROM t") == ["1|a"]
    with cutting_proxy(server, b"NOT EXISTS", delivers=True) as url:
        assert server.write("id,v\n1,b\n2,b\n", *UPSERT, "-o", "max_retries=1", url=url)["inserted"] == 1


def kill_at_random(db, rounds, kill):
    """Appends, since those would show a doubled row. Returns how many first tries were cut short."""
    db.sql("CREATE TABLE t (id int, batch int)")
    rng, interrupted = random.Random(1), 0
    feed = "id\n" + "".join(f"{id}\n" for id in range(ROWS))
    started = time.monotonic()
    db.write(feed, "--mode", "append", "--batch-id", "0", "--set", "batch=0")
    duration = time.monotonic() - started
    for batch in range(1, rounds + 1):
        flags = ["--mode", "append", "--batch-id", str(batch), "--set", f"batch={batch}"]
        writer = db.start(feed, *flags)
        time.sleep(rng.uniform(0.1, 1.1) * duration)
        kill(writer)
        assert "panicked" not in writer.communicate()[1]
        interrupted += writer.returncode != 0
        db.wait_until_up()
        stored = db.sql(f"SELECT count(*) FROM t WHERE batch = {batch}")
        assert stored == [str(ROWS)] or stored == ["0"] and writer.returncode != 0
        db.write(feed, *flags)
    assert db.sql("SELECT count(*), count(DISTINCT id) FROM t GROUP BY batch") == [f"{ROWS}|{ROWS}"] * (rounds + 1)
    return interrupted


def test_killing_the_client_never_loses_or_doubles_a_row(db):
    assert kill_at_random(db, int(os.environ.get("MERGESINK_KILLS", 20)), lambda writer: writer.kill()) > 0


@pytest.mark.slow
def test_killing_the_server_never_loses_or_doubles_a_row(server):
    pid_file = server.own_file("_PID_FILE")

    def crash(_):
        pid = int(pid_file.read_text().split()[0])
        # SIGQUIT makes PostgreSQL kill all of its processes at once, and recover from its log on restart.
        os.kill(pid, server.pick(postgres=signal.SIGQUIT, mariadb=signal.SIGKILL))
        with contextlib.suppress(ProcessLookupError):
            while True:
                os.kill(pid, 0)
                time.sleep(0.02)

    assert kill_at_random(server, int(os.environ.get("MERGESINK_KILLS", 8)), crash) > 0


def test_eight_processes_at_once_all_succeed(db):
    flags = ["--mode", "type-1-identity", "--identity", "n", "--key", "id"]
    writers = [db.start(f"id,v\n0,x\n{number},y\n", *flags, "--batch-id", str(number)) for number in range(1, 9)]
    assert [writer.communicate()[1] for writer in writers] == [""] * 8
    assert db.sql("SELECT count(*), count(DISTINCT n), max(n) FROM t") == ["9|9|9"]
