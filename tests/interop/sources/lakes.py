"""Runs the command on a source, and reads its Delta tables back with delta-rs."""

import json
import os
import subprocess
import time

from delta_tables import with_delta_rs


def command(*arguments, **environment):
    """The exit code, the answer, and the warnings and errors."""
    words = [os.environ["MERGESINK"], *map(str, arguments), "--json"]
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | environment, timeout=120)
    assert "panicked" not in done.stderr and done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout), done.stderr


def succeeds(*arguments, **environment):
    code, answer, errors = command(*arguments, **environment)
    assert code == 0, errors
    return answer


def refusal(*arguments, **environment):
    code, answer, errors = command(*arguments, **environment)
    assert code in (1, 2), answer
    return errors


def rows(table, columns=None):
    """The rows as sorted tuples."""
    found = with_delta_rs(table)
    found = found.select(columns.split(",")) if columns else found
    return sorted((tuple(row.values()) for row in found.to_pylist()), key=repr)


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.1)


def commit(shell):
    """Ends a transaction that `open_transaction` has begun."""
    shell.communicate("COMMIT;\n")
    assert shell.returncode == 0
