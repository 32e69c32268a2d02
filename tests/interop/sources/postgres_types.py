"""A value of each of PostgreSQL's types, as SQL spells it and as it must arrive."""

import datetime as dt
import math
import uuid
from decimal import Decimal

UTC = dt.UTC
POSTGRES_VALUES = {
    "smallint": ("-32768", -32768),
    "bigint": ("9223372036854775807", 2**63 - 1),
    "real": ("1.5", 1.5),
    "float8": ("0.1::float8 + 0.2", 0.1 + 0.2),
    "double precision": ("'-Infinity'", -math.inf),
    "numeric(38,9)": ("12345678901234567890123456789.123456789", Decimal("12345678901234567890123456789.123456789")),
    "numeric": ("1e40 + 0.10", "1" + "0" * 40 + ".10"),
    "numeric(50,0)": ("1e45", "1" + "0" * 45),
    "money": ("-1200.5", Decimal("-1200.50")),
    "boolean": ("false", False),
    "text": (r"E'a\t\\N\n''é😀'", "a\t\\N\n'é😀"),
    "varchar(5)": ("''", ""),
    "char(3)": ("'007'", "007"),
    "bytea": (r"'\x00ff5c'", b"\0\xff\\"),
    "date": ("'0001-01-01'", dt.date(1, 1, 1)),
    "time": ("'23:59:59.999999'", "23:59:59.999999"),
    "timestamp": ("'2026-03-29 02:30:00.000001'", dt.datetime(2026, 3, 29, 2, 30, 0, 1)),
    "timestamptz": ("'1800-01-01 00:00:00Z'", dt.datetime(1800, 1, 1, tzinfo=UTC)),
    "interval": ("'1 mon 2 days 03:00'", "1 mon 2 days 03:00:00"),
    "uuid": (f"'{uuid.UUID(int=7)}'", str(uuid.UUID(int=7))),
    "jsonb": ("""'{"a": 1.10}'""", '{"a": 1.10}'),
    "int[]": ("'{1,NULL}'", [1, None]),
    "text[]": ("""ARRAY['a,b', 'NULL', NULL, '"', '']""", ["a,b", "NULL", None, '"', ""]),
    "numeric(4,1)[]": ("'{1.5}'", [Decimal("1.5")]),
    "bytea[]": (r"ARRAY['\x01'::bytea]", [b"\1"]),
    "timestamptz[]": ("ARRAY['2026-01-01Z'::timestamptz]", [dt.datetime(2026, 1, 1, tzinfo=UTC)]),
    "bool[]": ("'{t,f}'", [True, False]),
    "int[][]": ("'{{1},{2}}'", "{{1},{2}}"),
    "mood": ("'glad'", "glad"),
    "price": ("1.5", Decimal("1.50")),
    "price[]": ("'{2}'", [Decimal("2.00")]),
}


def fill_with_all_types(postgres):
    columns = ", ".join(f"c{number} {kind}" for number, kind in enumerate(POSTGRES_VALUES))
    values = ", ".join(spelt for spelt, _ in POSTGRES_VALUES.values())
    postgres.sql("CREATE TYPE mood AS ENUM ('glad'); CREATE DOMAIN price AS numeric(6,2)")
    postgres.sql(f"CREATE TABLE t (id int PRIMARY KEY, {columns}); INSERT INTO t VALUES (1, {values})")
    return [value for _, value in POSTGRES_VALUES.values()]
