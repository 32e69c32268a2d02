"""Writes that are cut off, refused or left in doubt, on the Kinetica test double."""

import itertools
import re
import ssl
import subprocess
import threading
import time

import pytest
from double.server import TOKEN, error

QUICK = ["-o", "takeover_sec=0", "-o", "max_retries=0"]
ONCE = [*QUICK, "--batch-id", "b"]
PLAIN = [["a", "long"], ["b", "string"], ["v", "string", "nullable"]]
KEYED = [["a", "long", "primary_key"], ["b", "string", "primary_key"], PLAIN[2]]
BEFORE = [(1, "x", "old"), (2, "x", "old"), (3, "x", "old")]
FEED = "op,a,b,v\nu,1,x,new\nd,2,x,\nd,3,x,\ni,3,x,back\nu,4,x,lost\ni,4,x,first\n"
CDC = ["--mode", "cdc", "--key", "a,b", "--op-column", "op"]
AFTER_FEED = [(1, "x", "new"), (3, "x", "back"), (4, "x", "first")]
TWO = "a,b,v\n8,x,p\n9,x,q\n"
ADDED = [(8, "x", "p"), (9, "x", "q")]


def cut_off(kinetica, nth, takes_effect):
    """Loses the nth request or its answer, and every request after it."""
    count = itertools.count()

    def intercept(_, answer):
        number = next(count)
        reply = answer() if number < nth + takes_effect else None
        return reply if number < nth else None

    kinetica.double.intercept = intercept


def restore(kinetica):
    kinetica.double.intercept = lambda _, answer: answer()


@pytest.mark.parametrize("takes_effect", [False, True])
@pytest.mark.parametrize(
    "columns, csv, flags, after",
    [
        (KEYED, FEED, CDC, AFTER_FEED),
        (PLAIN, FEED, CDC, AFTER_FEED),
        (PLAIN, TWO, ["--mode", "overwrite"], ADDED),
        (KEYED, TWO, ["--mode", "append"], BEFORE + ADDED),
        (PLAIN, TWO, ["--mode", "append"], BEFORE + ADDED),
        (None, TWO, ["--mode", "upsert", "--key", "a"], ADDED),
        (
            [*PLAIN, ["n", "long", "nullable"]],
            "a,b,v\n1,x,new\n4,x,first\n",
            ["--mode", "type-2", "--key", "a", "--as-of", "2026-01-01", "--identity", "n"],
            None,
        ),
    ],
    ids=["cdc", "cdc_without_key", "overwrite", "append", "append_without_key", "new_table", "history"],
)
@pytest.mark.slow
def test_a_write_cut_off_at_any_request_ends_right_when_run_again(kinetica, columns, csv, flags, after, takes_effect):
    def seed(table):
        if columns:
            kinetica.client.seed(table, columns, [[*row, None][: len(columns)] for row in BEFORE])

    if after is None:
        # A version with no start has no key to be matched by.
        columns = [*columns, ["valid_from", "string", "date"], ["valid_to", "string", "date", "nullable"]]
        columns += [["is_current", "int", "boolean"]]

        def seed(table):
            kinetica.client.seed(table, columns, [[1, "x", "old", 1, "2025-01-01", None, 1]])

        after = [(1, "x", "new", 2, "2026-01-01", None, 1), (1, "x", "old", 1, "2025-01-01", "2026-01-01", 0)]
        after += [(4, "x", "first", 3, "2026-01-01", None, 1)]
    for nth in itertools.count():
        table = f"s{nth}.t"
        seed(table)
        cut_off(kinetica, nth, takes_effect)
        first = kinetica.write(csv, *flags, *ONCE, table=table)
        restore(kinetica)
        assert isinstance(kinetica.write(csv, *flags, *ONCE, table=table), dict), f"cut at request {nth}"
        assert kinetica.rows(table) == after, f"cut at request {nth}: {first}"
        if isinstance(first, dict):
            break
    assert nth > 20
    # A stage that was never sealed expires. At most one cut falls between making it last and sealing it.
    assert sum(stage.ttl == "-1" for stage in kinetica.stages()) <= 1


@pytest.mark.parametrize("columns", [PLAIN, KEYED])
def test_a_statement_that_breaks_off_is_finished_before_a_newer_batch(kinetica, columns):
    kinetica.client.seed("t", columns, [list(row) for row in BEFORE])
    kinetica.state.breaks_off = 'INSERT INTO "t"'
    assert re.match("commit_unknown: .*in doubt.*partly applied.*Out of memory", kinetica.write(FEED, *CDC, *ONCE))
    assert kinetica.rows() != AFTER_FEED
    kinetica.write("a,b,v\n4,x,newer\n", "--mode", "upsert", "--key", "a,b", *QUICK)
    assert kinetica.rows() == [*AFTER_FEED[:2], (4, "x", "newer")] and not kinetica.stages()
    assert kinetica.write(FEED, *CDC, *ONCE)["status"] == "already_applied"


def test_a_keyless_append_that_breaks_off_stays_in_doubt_until_it_is_abandoned(kinetica):
    kinetica.client.seed("t", PLAIN, [])
    kinetica.state.breaks_off = 'INSERT INTO "t"'
    kinetica.write(TWO, "--mode", "append", *ONCE)
    for doubt in (kinetica.write(TWO, "--mode", "append", *ONCE), kinetica.kinetica("finish", "t", *QUICK)):
        assert re.search("in doubt: it appends 2 rows to the 0 .* now has 1; delete .*abandon", doubt)
    assert kinetica.kinetica("abandon", "t", *QUICK)["status"] == "abandoned" and len(kinetica.rows()) == 1
    assert kinetica.write(TWO, "--mode", "overwrite", *ONCE)["status"] == "applied" and kinetica.rows() == ADDED


def lose_answer_to_insert_job(kinetica):
    def intercept(endpoint, answer):
        reply = answer()
        if endpoint == "/create/job" and b'INSERT INTO "t"' in kinetica.state.jobs[-1].body:
            restore(kinetica)
            return None
        return reply

    kinetica.double.intercept = intercept


@pytest.mark.parametrize("retries", [0, 1])
def test_a_job_whose_id_was_lost_is_waited_for_and_not_repeated(kinetica, retries):
    kinetica.client.seed("t", PLAIN, [])
    kinetica.state.job_seconds = 0.4
    lose_answer_to_insert_job(kinetica)
    flags = ["--mode", "append", "--batch-id", "b", "-o", "takeover_sec=0", "-o", f"max_retries={retries}"]
    assert isinstance(kinetica.write(TWO, *flags), dict) == bool(retries)
    assert kinetica.write(TWO, *flags)["status"] == "already_applied"
    time.sleep(0.5)
    assert kinetica.rows() == ADDED


def test_an_append_with_no_batch_id_is_not_added_twice(kinetica):
    kinetica.client.seed("t", PLAIN, [])
    lose_answer_to_insert_job(kinetica)
    assert "mergesink kinetica finish" in kinetica.write(TWO, "--mode", "append", *QUICK)
    assert "it may be the same one" in kinetica.write(TWO, "--mode", "append", *QUICK) and kinetica.rows() == ADDED


def test_a_stage_with_a_doubtful_answer_is_built_anew(kinetica):
    def intercept(endpoint, answer):
        reply = answer()
        return restore(kinetica) if endpoint == "/insert/records" else reply

    kinetica.double.intercept = intercept
    assert kinetica.write(TWO, "--mode", "append")["inserted"] == 2 and kinetica.rows() == ADDED
    loaded = {request["table_name"] for request in kinetica.requests("/insert/records")}
    assert sum("stage" in name for name in loaded) == 2


def test_a_lost_stage_is_not_applied(kinetica):
    kinetica.client.seed("t", PLAIN, [list(row) for row in BEFORE])
    kinetica.state.breaks_off = 'INSERT INTO "t"'
    kinetica.write(FEED, *CDC, *ONCE)
    kinetica.client.drop_table(kinetica.stages()[0].name)
    assert re.search("in doubt: its stage .* has 0 of", kinetica.write(FEED, *CDC, *ONCE))


def test_a_writer_that_was_taken_for_dead_stops(kinetica):
    """It sleeps between its steps while another finishes its batch and writes a newer one."""
    kinetica.client.seed("t", PLAIN, [list(row) for row in BEFORE])
    asleep, woken = threading.Event(), threading.Event()

    def intercept(endpoint, answer):
        if endpoint == "/insert/records" and any(b"DELETE" in job.body for job in kinetica.state.jobs):
            restore(kinetica)
            asleep.set()
            woken.wait(60)
        return answer()

    kinetica.double.intercept = intercept
    (kinetica.folder / "slow.csv").write_text(FEED)
    slow = kinetica.start("write", "slow.csv", "--to", kinetica.url, "--table", "t", *CDC)
    assert asleep.wait(60)
    kinetica.write("a,b,v\n4,x,newer\n", "--mode", "upsert", "--key", "a,b", *QUICK)
    woken.set()
    assert slow.wait(60) == 0 and kinetica.rows() == [*AFTER_FEED[:2], (4, "x", "newer")]


@pytest.mark.slow
def test_the_journal_is_pruned(kinetica):
    for number in range(140):
        kinetica.write("a\n1\n", "--mode", "append", "--batch-id", "b", "--batch-number", str(number))
    entries = [entry for _, entry, _ in kinetica.rows("mergesink_journal")]
    assert max(entries) == 420 and len(entries) < 400 and len(kinetica.rows()) == 140


def test_bad_logins_and_servers_are_named(kinetica):
    def write(*flags, url=None):
        return kinetica.write(TWO, "--mode", "append", *flags, url=url)

    bare = f"kinetica://{kinetica.address}"
    assert re.match("connection: .*refused the credentials", write("-o", "password=wrong-secret"))
    assert write("-o", f"token={TOKEN}", url=bare)["inserted"] == 2
    for status, words in [(400, "Kinetica is offline"), (503, "busy")]:
        kinetica.double.intercept = lambda *_, refusal=(status, words): error(*refusal)
        assert re.match(f"connection: .*not available: {words}", write(*QUICK))
    kinetica.double.intercept = lambda *_: (404, b"<html>")
    assert "not as Kinetica does" in write()
    kinetica.double.intercept = lambda *_: time.sleep(2)
    assert "timed out" in write(*QUICK, "-o", "timeout_sec=1")
    restore(kinetica)
    assert kinetica.rows() == ADDED


def test_tls_is_verified(kinetica):
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -out certificate.pem -keyout key.pem"
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    subprocess.run(f"openssl {request} {extensions}".split(), cwd=kinetica.folder, capture_output=True, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(kinetica.folder / "certificate.pem", kinetica.folder / "key.pem")
    kinetica.double.socket = context.wrap_socket(kinetica.double.socket, server_side=True)
    url = kinetica.url.replace("kinetica:", "kineticas:")
    assert "certificate" in kinetica.write(TWO, "--mode", "append", *QUICK, url=url)
    kinetica.environment["SSL_CERT_FILE"] = "certificate.pem"
    assert kinetica.write(TWO, "--mode", "append", url=url)["inserted"] == 2


def test_a_rejected_record_changes_nothing(kinetica):
    kinetica.client.seed("t", KEYED, [list(row) for row in BEFORE])
    rejection = error(400, "Invalid record 1: bad WKT")
    kinetica.double.intercept = lambda endpoint, answer: rejection if endpoint == "/insert/records" else answer()
    assert re.match("bad_row: .*bad WKT", kinetica.write(TWO, "--mode", "overwrite"))
    restore(kinetica)
    assert kinetica.rows() == BEFORE and not kinetica.stages()


@pytest.mark.parametrize("name", ["", '""', ".", " ", "ki_home"])
def test_an_empty_name_or_a_schemas_drops_nothing(kinetica, name):
    kinetica.client.seed("t", PLAIN, [list(row) for row in BEFORE])
    assert re.match("usage|unsupported", kinetica.write(TWO, "--mode", "overwrite", table=name))
    assert re.match("usage|unsupported", kinetica.kinetica("drop", name))
    assert kinetica.rows() == BEFORE and not kinetica.requests("/clear/table")
