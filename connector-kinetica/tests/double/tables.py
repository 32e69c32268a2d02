"""Tables in SQLite, with Kinetica's types and its way of running SQL: no transactions, and few complaints."""

import datetime
import json
import re
import sqlite3
import uuid
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from gpudb.protocol import Record, RecordType

from .vendor import Refusal

HINT = "/* KI_HINT_UPDATE_ON_EXISTING_PK */"
SQL_TYPES = {
    "BOOLEAN": ("int", "boolean"),
    "TINYINT": ("int", "int8"),
    "SMALLINT": ("int", "int16"),
    "INTEGER": ("int", "data"),
    "BIGINT": ("long", "data"),
    "UNSIGNED BIGINT": ("string", "ulong"),
    "REAL": ("float", "data"),
    "DOUBLE": ("double", "data"),
    "VARCHAR": ("string", "data"),
    "BLOB": ("bytes", "data"),
    "TIMESTAMP": ("long", "timestamp"),
}


def identifier(name: str) -> str:
    """Letter case counts in Kinetica, and not in SQLite."""
    return "x" + name.encode().hex()


@dataclass
class Column:
    name: str
    base: str
    properties: list[str]

    @classmethod
    def of_sql(cls, name: str, sql_type: str) -> "Column":
        if sql_type.endswith("[]"):
            base, refined = SQL_TYPES[sql_type[:-2]]
            return cls(name, "string", [f"array({base if refined == 'data' else refined})", "nullable"])
        other = re.sub(r"varchar\((\d+)\)", r"char\1", sql_type.lower())
        base, refined = SQL_TYPES.get(sql_type, ("string", other))
        return cls(name, base, [refined, "nullable"])

    def argument(self, name: str) -> str | None:
        """What a property has in parentheses, or nothing if the column lacks it."""
        return next((own[len(name) + 1 : -1] for own in self.properties if own.split("(")[0] == name), None)

    def has(self, name: str) -> bool:
        return self.argument(name) is not None

    def check(self) -> None:
        if not re.fullmatch(r"\w[\w{}\[\]:.]{0,199}", self.name, re.ASCII):
            raise Refusal(f"Invalid column name '{self.name}'")
        if self.has("primary_key") and any(map(self.has, ["nullable", "json", "array", "vector", "wkt"])):
            raise Refusal(f"Column '{self.name}' cannot be a primary key")
        precision, scale = map(int, (self.argument("decimal") or "19,4").split(","))
        if precision > 27 or scale > 18:
            raise Refusal(f"Invalid decimal type of column '{self.name}'")

    def definition(self) -> str:
        """A required column that an INSERT leaves out silently becomes 0 or empty."""
        default = "NULL" if self.has("nullable") else "''" if self.base == "string" else "0"
        order = " COLLATE number" if self.has("decimal") or self.has("ulong") else ""
        return f"{identifier(self.name)} DEFAULT ({self.argument('default') or default}){order}"

    def stored(self, value: Any) -> Any:
        """The client's decoder checks none of these."""
        if value is None:
            return None
        if self.has("decimal"):
            precision, scale = map(int, (self.argument("decimal") or "19,4").split(","))
            if abs(Decimal(value)) >= 10 ** (precision - scale):
                raise ValueError(f"{value} is out of range")
            return f"{Decimal(value):.{scale}f}"
        if self.has("date") or self.has("datetime") or self.has("timestamp"):
            epoch = datetime.datetime(1970, 1, 1)
            moment = epoch + datetime.timedelta(milliseconds=value) if self.base == "long" else None
            if (moment or datetime.datetime.fromisoformat(value)).year not in [*range(1000, 2901), 9999]:
                raise ValueError(f"{value} is out of range")
        if (self.has("time") or self.has("datetime")) and not re.search(r"(^| )\d\d:\d\d:\d\d\.\d{3}$", value):
            raise ValueError(f"{value} is no time")
        if self.has("json") or self.has("array"):
            return json.dumps(json.loads(value), separators=(",", ":"))
        return str(uuid.UUID(value)) if self.has("uuid") else str(int(value)) if self.has("ulong") else value


@dataclass
class Table:
    name: str
    columns: list[Column]
    descriptions: list[str] = field(default_factory=list)
    ttl: str = "-1"

    @property
    def schema(self) -> str:
        fields = [{"name": c.name, "type": [c.base, "null"] if c.has("nullable") else c.base} for c in self.columns]
        return json.dumps({"type": "record", "name": "type_name", "fields": fields})

    @property
    def properties(self) -> dict[str, list[str]]:
        return {column.name: column.properties for column in self.columns}

    @property
    def record_type(self) -> RecordType:
        # The client's own check of dates ends with the year 2900, so those go as the text that they are.
        known = {
            name: [p for p in own if p not in ("date", "datetime", "timestamp")]
            for name, own in self.properties.items()
        }
        return RecordType.from_type_schema("", self.schema, known)

    @property
    def primary_key(self) -> str:
        return ", ".join(identifier(column.name) for column in self.columns if column.has("primary_key"))


class Tables:
    def __init__(self) -> None:
        self.tables: dict[str, Table] = {}
        self.engine = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
        # Each stream's table. Views and procedures are only rows of the catalog here.
        self.monitors: dict[str, str] = {}
        self.engine.executescript(
            """ATTACH ':memory:' AS ki_catalog;
            CREATE TABLE ki_catalog.ki_objects (oid, schema_name, object_name);
            CREATE TABLE ki_catalog.ki_depend (src_obj_oid, dep_obj_oid, dep_obj_kind);"""
        )
        self.engine.create_collation("number", lambda left, right: int(Decimal(left).compare(Decimal(right))))

    @staticmethod
    def full(name: str) -> str:
        return name if "." in name else f"ki_home.{name}"

    def find(self, name: str) -> Table | None:
        return self.tables.get(self.full(name))

    def get(self, name: str) -> Table:
        if table := self.find(name):
            return table
        raise Refusal(f"Table '{name}' does not exist")

    def create(self, name: str, columns: list[Column]) -> Table:
        table = Table(self.full(name), list(columns))
        if self.find(name) or not re.fullmatch(r"\w[\w #{}\[\]():-]*\.\w[\w #{}\[\]():-]*", table.name, re.ASCII):
            raise Refusal(f"Table '{name}' already exists, or its name is invalid")
        if table.primary_key and any(c.has("shard_key") and not c.has("primary_key") for c in columns):
            raise Refusal("The shard key must be a subset of the primary key")
        items = [column.definition() for column in columns] + [f"UNIQUE ({table.primary_key})"] * bool(
            table.primary_key
        )
        self.engine.execute(f"CREATE TABLE {identifier(table.name)} ({', '.join(items)})")
        return self.tables.setdefault(table.name, table)

    def add_dependent(self, table: str, name: str, kind: str) -> None:
        for full in map(self.full, (table, name)):
            self.engine.execute("INSERT INTO ki_catalog.ki_objects VALUES (?, ?, ?)", [full, *full.split(".")])
        self.engine.execute("INSERT INTO ki_catalog.ki_depend VALUES (?, ?, ?)", [*map(self.full, (table, name)), kind])

    def drop(self, name: str) -> None:
        self.engine.execute(f"DROP TABLE {identifier(self.tables.pop(self.full(name)).name)}")

    def insert(self, table: Table, rows: list[list[Any]], on_conflict: str) -> int:
        try:
            stored = [[column.stored(value) for column, value in zip(table.columns, row, strict=True)] for row in rows]
        except (ValueError, ArithmeticError) as error:
            raise Refusal(f"Invalid record: {error}") from error
        marks = ", ".join("?" * len(table.columns))
        return self.engine.executemany(
            f"INSERT OR {on_conflict} INTO {identifier(table.name)} VALUES ({marks})", stored
        ).rowcount

    def condition(self, table: Table, expression: str) -> str:
        def translated(token: re.Match[str]) -> str:
            return identifier(token[0]) if token[0] in table.properties else token[0]

        return re.sub(r"'[^']*'|\w+", translated, expression or "1")

    def records(self, table: Table, options: dict[str, str]) -> list[bytes]:
        order = (
            f"{identifier(options['sort_by'])} {'DESC' * (options.get('sort_order') == 'descending')}"
            if "sort_by" in options
            else "rowid"
        )
        select = f"SELECT * FROM {identifier(table.name)} WHERE {self.condition(table, options.get('expression', ''))}"
        record_type = table.record_type
        return [Record(record_type, list(row)).encode() for row in self.engine.execute(f"{select} ORDER BY {order}")]

    def execute(self, statement: str, only_one_row: bool = False) -> tuple[int, list[tuple[Any, ...]]]:
        """The rows affected and selected. With `only_one_row`, an INSERT breaks off after its first."""
        name = r'"[^"]+"(?:\."[^"]+")?'
        if added := re.fullmatch(rf'ALTER TABLE ({name}) ADD "([^"]+)" (.+)', statement):
            table, column = self.get(added[1].replace('"', "")), Column.of_sql(added[2], added[3])
            column.check()
            self.engine.execute(f"ALTER TABLE {identifier(table.name)} ADD {column.definition()}")
            table.columns.append(column)
            return 0, []
        if altered := re.fullmatch(rf'ALTER TABLE ({name}) ALTER COLUMN "([^"]+)" (.+?)( NOT NULL)?', statement):
            table, column = self.get(altered[1].replace('"', "")), Column.of_sql(altered[2], altered[3])
            column.check()
            position = [own.name for own in table.columns].index(column.name)
            if table.columns[position].has("primary_key") or table.columns[position].has("shard_key"):
                raise Refusal(f"Cannot alter key column '{column.name}'")
            if altered[4]:
                column.properties.remove("nullable")
            table.columns[position] = column
            # Without a word, it drops what is built on the table.
            self.engine.execute("DELETE FROM ki_catalog.ki_depend WHERE src_obj_oid = ?", [table.name])
            self.monitors = {id: own for id, own in self.monitors.items() if own != table.name}
            return 0, []
        if changed := re.fullmatch(
            rf'ALTER TABLE ({name}) (DROP|RENAME) COLUMN "([^"]+)"(?: TO "([^"]+)")?', statement
        ):
            table = self.get(changed[1].replace('"', ""))
            column = next(own for own in table.columns if own.name == changed[3])
            if column.has("primary_key") or column.has("shard_key"):
                raise Refusal(f"Cannot alter key column '{column.name}'")
            names = " TO ".join(identifier(own) for own in changed.groups()[2:] if own)
            self.engine.execute(f"ALTER TABLE {identifier(table.name)} {changed[2]} COLUMN {names}")
            if changed[4]:
                column.name = changed[4]
            else:
                table.columns.remove(column)
            return 0, []
        if re.search(r"\b(BEGIN|COMMIT|ROLLBACK|MERGE|EXISTS|OR|ON CONFLICT)\b", re.sub(name, "", statement)):
            raise Refusal("Not supported")

        def translated(token: re.Match[str]) -> str:
            plain = token[2].replace('"', "")
            return (token[1] or "") + identifier(self.get(plain).name if token[1] else plain)

        sql = re.sub(rf"((?:INTO|FROM|TABLE| t,) )?({name})", translated, statement)
        sql = re.sub(r"^DELETE FROM (\w+) t ", r"DELETE FROM \1 AS t ", sql.replace("TRUNCATE TABLE", "DELETE FROM"))
        if inserted := re.match(rf"INSERT INTO ({name})", statement):
            # The hint does nothing without a primary key, and without the hint a collision is passed over.
            upserts = HINT in sql and self.get(inserted[1].replace('"', "")).primary_key
            sql = (
                sql.replace("INSERT", "INSERT OR REPLACE" if upserts else "INSERT OR IGNORE", 1)
                + " LIMIT 1" * only_one_row
            )
        cursor = self.engine.execute(sql)
        return max(cursor.rowcount, 0), cursor.fetchall()
