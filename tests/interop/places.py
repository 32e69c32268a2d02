"""Every destination behind one interface. Snowflake is an emulator, and Kinetica a test double."""

import json
import os
import subprocess
import uuid


class Place:
    def __init__(self, kind, url, folder, environment=None):
        self.kind, self.url, self.folder, self.environment = kind, url, folder, environment

    def file(self, text, suffix=".csv"):
        path = self.folder / f"{uuid.uuid4().hex[:8]}{suffix}"
        path.write_text(text)
        return path

    def run(self, *arguments):
        """The exit code, and what `--json` has printed."""
        command = [os.environ["MERGESINK"], *arguments, "--to", self.url, "--json"]
        done = subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True)
        assert done.stdout and "panicked" not in done.stderr, done.stderr
        return done.returncode, json.loads(done.stdout)

    def do(self, *arguments, table="t"):
        code, answer = self.run(*arguments, *(["--table", table] if table else []))
        assert code == 0, answer
        return answer["tables"][-1]

    def refusal(self, *arguments, table="t"):
        code, answer = self.run(*arguments, *(["--table", table] if table else []))
        assert code in (1, 2), answer
        return answer["error"]["message"]

    def write(self, csv, flags, *more, table="t"):
        return self.do("write", self.file(csv), *flags.split(), *more, table=table)

    def refused_write(self, csv, flags, *more, table="t"):
        return self.refusal("write", self.file(csv), *flags.split(), *more, table=table)

    def rows(self, columns=None, table="t"):
        """The sorted rows, or `None` if there is no such table. Without `columns`, they follow a header."""
        command = [os.environ["MERGESINK"], "read", "--from", self.url, "--table", table, "--format", "csv"]
        done = subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True)
        if "no such table" in done.stderr:
            return None
        assert done.returncode == 0, done.stderr
        header, *rows = (line.split(",") for line in done.stdout.splitlines())
        names = [name.lower() for name in header]
        picks = [names.index(name) for name in columns.split(",")] if columns else range(len(names))
        return [",".join(names)] * (not columns) + sorted(",".join(row[pick] for pick in picks) for row in rows)
