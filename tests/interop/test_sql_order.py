"""Random feeds that a database accepts one statement at a time must give the same tables as batches. Real servers.

MERGESINK_FEEDS sets how many seeds each test takes.
"""

import os
import random

import pytest

SEEDS = range(int(os.environ.get("MERGESINK_FEEDS", 6)))
COLUMNS = ["id", "slot", "ref", "n"]
KEYS = range(1, 9)


def definition(dice, parent):
    """A table `{0}NAME` with random constraints. `{1}` is what a foreign key does on a delete."""
    rules = [
        dice.choice(["UNIQUE (slot)", "UNIQUE (slot)", "UNIQUE (slot, n)", None]),
        dice.choice(["CHECK (n <> 3)", None]),
        parent and f"FOREIGN KEY (ref) REFERENCES {{0}}{parent} (id) ON DELETE {{1}}",
    ]
    slot = dice.choice(["int", "int NOT NULL"])
    return f"(id int PRIMARY KEY, slot {slot}, ref int, n int, own int, {', '.join(filter(None, rules))})".replace(
        ", )", ")"
    )


def event(dice, table, may_move):
    """The lines of a feed, and the statements that do the same to the table."""
    row = [dice.choice(KEYS), dice.choice([*range(10), "NULL"]), dice.choice([*KEYS, *["NULL"] * 4]), dice.randrange(4)]
    key, line = row[0], ",".join(map(str, row)).replace("NULL", "")
    values = ", ".join(f"{name} = {value}" for name, value in zip(COLUMNS, row, strict=True))

    def lacks(key):
        return f"NOT EXISTS (SELECT 1 FROM (SELECT DISTINCT id FROM {table}) ids WHERE ids.id = {key})"

    insert = f"INSERT INTO {table} ({', '.join(COLUMNS)}) SELECT {', '.join(map(str, row))} WHERE {lacks(key)}"
    kind, old = dice.random(), dice.choice([other for other in KEYS if other != key])
    if kind < 0.2:
        return [f"d,{key},,,"], f"DELETE FROM {table} WHERE id = {key}"
    if kind < 0.3 and may_move:
        # Where the old key is gone, the new row is only an upsert.
        upsert = f"UPDATE {table} SET {values} WHERE id = {key} AND {lacks(old)}; {insert} AND {lacks(old)}"
        return [f"-U,{old},,,", f"+U,{line}"], f"{upsert}; UPDATE {table} SET {values} WHERE id = {old}"
    return [f"u,{line}"], f"UPDATE {table} SET {values} WHERE id = {key}; {insert}"


def compare(db, dice, tables, actions, may_move):
    """The oracle's foreign keys have the first of the `actions`, and the written tables' the second."""
    for prefix, action in zip(["oracle_", ""], actions, strict=True):
        for name, columns in tables.items():
            db.sql(f"CREATE TABLE {prefix}{name} {columns.format(prefix, action)}")
    for _ in range(3):
        names = dice.choices(list(tables), k=40)
        events = [event(dice, f"oracle_{name}", may_move) for name in names]
        refused = db.refused_lines([statements for _, statements in events])
        job = f'to = "{db.url}"\n'
        for name in dice.sample(list(tables), len(tables)):
            own = [lines for nth, (lines, _) in enumerate(events) if names[nth] == name and nth not in refused]
            (db.folder / f"{name}.csv").write_text(
                "\n".join(["op," + ",".join(COLUMNS), *(line for lines in own for line in lines), ""])
            )
            job += f'[[tables]]\ntable = "{name}"\ninput = "{name}.csv"\nmode = "cdc"\nkey = ["id"]\nop_column = "op"\n'
        (db.folder / "job.toml").write_text(job)
        run = db.command("run", db.folder / "job.toml")
        errors = run.communicate()[1]
        assert run.returncode == 0, errors
        for name in tables:
            assert db.sql(f"SELECT * FROM {name} ORDER BY id") == db.sql(f"SELECT * FROM oracle_{name} ORDER BY id")
        # A column that no feed brings shows whether a row is still the same one.
        db.sql("; ".join(f"UPDATE {prefix}{name} SET own = id" for prefix in ["oracle_", ""] for name in tables))


@pytest.mark.parametrize("seed", SEEDS)
def test_one_table(any_db, seed):
    dice = random.Random(seed)
    action = dice.choice(["RESTRICT", "CASCADE", "SET NULL"])
    compare(any_db, dice, {"t": definition(dice, dice.choice(["t", "t", None]))}, [action] * 2, may_move=seed % 2)


@pytest.mark.parametrize("seed", SEEDS)
def test_parents_and_children_in_one_job(any_db, seed):
    """As in a database's own change feed, each child that goes has an event. So no cascade may reach any."""
    dice = random.Random(seed)
    tables = {"parent": definition(dice, None), "child": definition(dice, "parent")}
    if seed % 3 == 0:
        tables["grandchild"] = definition(dice, "child")
    compare(any_db, dice, tables, ["RESTRICT", dice.choice(["RESTRICT", "CASCADE"])], may_move=False)
