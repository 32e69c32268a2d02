"""Serves fakesnow on a loopback port, brought closer to Snowflake's documented behaviour.

Each patch says what the real service does that the emulator does not.
"""

import importlib
import logging
import re
import sys
import threading
import time
import warnings
from collections import defaultdict
from string import Template
from typing import Any

import duckdb
import pyarrow
import uvicorn
from fakesnow import arrow, info_schema, transforms
from fakesnow import cursor as cursors
from fakesnow.conn import FakeSnowflakeConnection
from fakesnow.cursor import FakeSnowflakeCursor
from fakesnow.transforms import transforms as rewrites
from fakesnow.transforms.merge import operations
from snowflake.connector.errors import ProgrammingError
from sqlglot import exp

# The package has a function of the same name.
server: Any = importlib.import_module("fakesnow.server")

LOCK_TIMEOUT_SECONDS = 120
NAME = r'(?:"(?:[^"]|"")*"|\w+)'
LOCKING = re.compile(rf"\s*(?:UPDATE|DELETE FROM|MERGE INTO)\s+({NAME}(?:\.{NAME})*)", re.IGNORECASE)

# DuckDB's catalog changes conflict where Snowflake's wait, so statements run one at a time.
engine = threading.RLock()
table_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
creation_times: dict[tuple[str, str], int] = {}


class Transaction:
    """UPDATE, DELETE and MERGE lock their table until the transaction ends."""

    def __init__(self) -> None:
        self.is_open = False
        self.held: set[str] = set()

    def lock(self, table: str) -> None:
        if table not in self.held and not table_locks[table].acquire(timeout=LOCK_TIMEOUT_SECONDS):
            raise ProgrammingError(msg=f"Statement has locked table {table}", errno=625, sqlstate="57014")
        self.held.add(table)

    def end(self) -> None:
        self.is_open = False
        while self.held:
            table_locks[self.held.pop()].release()


def transaction_of(connection: FakeSnowflakeConnection) -> Transaction:
    transaction: Transaction = vars(connection).setdefault("transaction", Transaction())
    return transaction


class Sessions(dict[str, FakeSnowflakeConnection]):
    """A session that ends rolls back, and drops its temporary tables."""

    def __delitem__(self, token: str) -> None:
        connection = self.pop(token)
        with engine:
            connection._duck_conn.close()
        transaction_of(connection).end()


def with_snowflake_code(error: Exception) -> Exception:
    text = str(getattr(error, "raw_msg", None) or error)
    codes = [
        (r"NOT NULL constraint failed", 100072, "22000"),
        (r"Column with name .* already exists", 1430, "42601"),
        (r"already exists", 2002, "42710"),
    ]
    for pattern, number, state in codes:
        if re.search(pattern, text):
            return ProgrammingError(msg=text, errno=number, sqlstate=state)
    return ProgrammingError(msg=text, errno=603, sqlstate="XX000") if isinstance(error, duckdb.Error) else error


def without_governance(command: str) -> str:
    """The emulator has no policies, Iceberg tables or Time Travel, so it answers as an account without any does."""
    if "INFORMATION_SCHEMA.POLICY_REFERENCES" in command:
        return "SELECT '' AS policy_kind, '' AS policy_name, '' AS ref_column_name WHERE FALSE"
    if command.startswith("EXPLAIN "):
        return "SELECT 'TableScan' AS \"operation\", '' AS \"objects\""
    command = re.sub(r"CREATE TRANSIENT (SCHEMA \S+) DATA_RETENTION.*", r"CREATE \1", command)
    return command.replace("SELECT IS_ICEBERG ", "SELECT 'NO' ")


def execute(cursor: FakeSnowflakeCursor, command: str, *arguments: Any, **options: Any) -> FakeSnowflakeCursor:
    transaction = transaction_of(cursor._conn)
    verb = command.split(maxsplit=1)[0].upper()
    try:
        if target := LOCKING.match(command):
            transaction.lock(target[1])
        with engine:
            # Any DDL commits the open transaction.
            if verb in ("CREATE", "ALTER", "DROP"):
                cursor._duck_conn.commit()
            return plain_execute(cursor, without_governance(command), *arguments, **options)
    except Exception as error:
        raise with_snowflake_code(error) from error
    finally:
        ends = verb in ("COMMIT", "ROLLBACK", "CREATE", "ALTER", "DROP")
        transaction.is_open = verb == "BEGIN" or (transaction.is_open and not ends)
        if not transaction.is_open:
            transaction.end()


def temporary_tables(connection: FakeSnowflakeConnection) -> set[str]:
    names: set[str] = vars(connection).setdefault("temporary_tables", set())
    return names


def with_creation_times(cursor: FakeSnowflakeCursor, statement: exp.Expr, parameters: Any) -> exp.Expr:
    """INFORMATION_SCHEMA.TABLES has the time of each table's creation, which a rename keeps."""
    if isinstance(statement, exp.Select) and "CREATED" in (
        column.name.upper() for column in statement.find_all(exp.Column)
    ):
        schema, *names = parameters
        sql = "SELECT table_name FROM duckdb_tables() WHERE schema_name = ?"
        tables = [name for (name,) in cursor._duck_conn.execute(sql, [schema]).fetchall() if name in names or not names]
        rows = [(name, str(creation_times.get((schema, name), 1))) for name in tables]
        return exp.select("*").from_(exp.values(rows or [("", "")], "t", ["name", "created"])).where(str(bool(rows)))
    return statement


def note_creation(cursor: FakeSnowflakeCursor, statement: exp.Expr) -> None:
    if isinstance(statement, exp.Create | exp.Alter) and (table := statement.find(exp.Table)):
        schema = table.db or cursor._conn.schema
        if renamed := statement.find(exp.AlterRename):
            creation_times[schema, renamed.this.name] = creation_times.pop((schema, table.name), 1)
        elif isinstance(statement, exp.Create):
            creation_times[schema, table.name] = time.time_ns() // 1_000_000


def run_statement(cursor: FakeSnowflakeCursor, statement: exp.Expr, parameters: Any = None) -> None:
    # A temporary table has a qualified name like any other.
    temporary = temporary_tables(cursor._conn)
    if isinstance(statement, exp.Create) and statement.find(exp.TemporaryProperty):
        temporary.add(statement.find(exp.Table).name)
    for table in statement.find_all(exp.Table):
        if table.name in temporary:
            table.set("db", None)
            table.set("catalog", None)
    # An empty collation is none. Any other is taken as one that ignores case.
    for collation in list(statement.find_all(exp.CollateColumnConstraint)):
        if collation.name:
            collation.set("this", exp.to_identifier("nocase"))
        else:
            collation.parent.pop()
    # BINARY takes a length.
    for data_type in statement.find_all(exp.DataType):
        if data_type.is_type("binary"):
            data_type.set("expressions", None)
    # A MERGE is one statement of its transaction, with a count for each kind of clause.
    if isinstance(statement, exp.Merge):
        merge = f"{statement.sql('duckdb')} RETURNING merge_action"
        actions = cursor._duck_conn.execute(merge, parameters).to_arrow_table()[0].value_counts().to_pylist()
        counts = {action["values"][:5].lower(): action["counts"] for action in actions}
        kinds = [kind for kind, clauses in operations(statement).items() if clauses]
        columns = [exp.Literal.number(counts.get(kind[:5], 0)).as_(f"number of rows {kind}", True) for kind in kinds]
        statement, parameters = exp.select(*columns), None
    answered = with_creation_times(cursor, statement, parameters)
    plain_run(cursor, answered, parameters if answered is statement else None)
    note_creation(cursor, statement)


def widest_number(node: exp.Expr) -> exp.Expr:
    """Every integer type has 38 digits, not 64 bits."""
    is_integer = isinstance(node, exp.DataType) and node.is_type("tinyint", "smallint", "int", "bigint")
    return exp.DataType.build("DECIMAL(38,0)") if is_integer else node


def timestamp_struct(timestamps: pyarrow.ChunkedArray) -> pyarrow.Array:
    """A NULL timestamp is NULL, not 1970."""
    members = plain_struct(timestamps.fill_null(0))
    nulls = timestamps.combine_chunks().is_null()
    return pyarrow.StructArray.from_arrays(members.flatten(), fields=list(members.type), mask=nulls)


# A name may hold a single quote, where fakesnow puts it into statements of its own.
def doubled(name: str) -> str:
    return name.replace("'", "''")


def record_lengths(catalog: str, schema: str, table: str, lengths: list[tuple[str, int]]) -> Any:
    return plain_lengths(catalog, schema, doubled(table), [(doubled(name), length) for name, length in lengths])


class Escaping(Template):
    def substitute(self, *_: Any, **names: Any) -> str:
        return super().substitute({key: doubled(name) for key, name in names.items()})


for module, name in [(rewrites, "SQL_DESCRIBE_TABLE"), (cursors, "SQL_CREATED_TABLE"), (cursors, "SQL_DROPPED")]:
    setattr(module, name, Escaping(getattr(module, name).template))
plain_lengths, info_schema.insert_text_lengths_sql = info_schema.insert_text_lengths_sql, record_lengths
plain_struct, arrow.timestamp_to_sf_struct = arrow.timestamp_to_sf_struct, timestamp_struct
plain_execute, FakeSnowflakeCursor.execute = FakeSnowflakeCursor.execute, execute
plain_run, FakeSnowflakeCursor._execute = FakeSnowflakeCursor._execute, run_statement
transforms.merge = lambda statement: [statement]
transforms.integer_precision = widest_number
server.sessions = Sessions()

if __name__ == "__main__":
    server.logger.setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", "Arrow output on a DB-API result")
    uvicorn.run(server.app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
