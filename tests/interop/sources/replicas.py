"""A schema of real PostgreSQL that is replicated to a lake."""

import contextlib
import os
import signal
import subprocess

from delta_tables import with_delta_rs
from lakes import refusal, rows, succeeds

LARGE = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 500) n)"


class Replica:
    def __init__(self, postgres, lake):
        self.postgres, self.sql, self.lake, self.slot = postgres, postgres.sql, lake, postgres.name

    def words(self, *flags, tables="t"):
        return ["replicate", self.postgres.url, "--to", self.lake, "--tables", tables, "--slot", self.slot, *flags]

    def catch_up(self, *flags, **how):
        return succeeds(*self.words("--until-idle", *flags, **how))

    def refusal(self, *flags, **how):
        return refusal(*self.words("--until-idle", *flags, **how))

    @contextlib.contextmanager
    def running(self, *flags, **how):
        words = [os.environ["MERGESINK"], *self.words("--flush-interval", "100ms", *flags, **how)]
        process = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        try:
            yield process
            process.send_signal(signal.SIGTERM)
            _, errors = process.communicate(timeout=30)
            assert process.returncode == 0, errors
        finally:
            process.kill()

    def rows(self, columns=None, table="t"):
        return rows(self.lake / table, columns) if (self.lake / table / f"_delta_log/{0:020}.json").exists() else None

    def is_level(self, table="t"):
        """Whether delta-rs finds what psql prints, for a table of whole numbers and texts."""
        of_table = f"attrelid = '{table}'::regclass AND attnum > 0 AND NOT attisdropped"
        names = self.sql(f"SELECT attname FROM pg_attribute WHERE {of_table} ORDER BY attnum")
        found = self.rows(",".join(names), table) or []
        assert not found or len(self.rows(table=table)[0]) == len(names)
        spelt = ["|".join("NULL" if cell is None else str(cell) for cell in row) for row in found]
        return sorted(spelt) == sorted(self.sql(f"SELECT * FROM {table}"))

    def history(self):
        return sorted(with_delta_rs(self.lake / "t").to_pylist(), key=lambda row: (row["id"], row["valid_from"]))

    def of_slot(self, expression):
        return self.sql(f"SELECT {expression} FROM pg_replication_slots WHERE slot_name = '{self.slot}'")

    def has_left_nothing(self):
        return not self.of_slot("1") and not self.sql(f"SELECT 1 FROM pg_publication WHERE pubname = '{self.slot}'")
