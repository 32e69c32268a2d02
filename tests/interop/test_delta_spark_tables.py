"""The tables that Spark wrote for delta-kernel-rs's tests, if MERGESINK_PUBLIC_DATA has them."""

import os
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from delta_tables import options, with_delta_rs, write

DATA = os.environ.get("MERGESINK_PUBLIC_DATA")
ARCHIVES = sorted(Path(DATA).glob("spark-tables/*.tar.zst")) if DATA else []
# The zones of the sessions that wrote these are recorded nowhere.
ZONES = {"data-reader-partition-values": "America/Los_Angeles", "kernel-timestamp-int96": "UTC"}
NOT_RUN = pytest.param(None, marks=pytest.mark.skip(reason="not run: MERGESINK_PUBLIC_DATA has no spark-tables"))


def in_any_order(rows, schema):
    return sorted(map(repr, rows.select(schema.names).cast(schema).to_pylist()))


@pytest.mark.parametrize("archive", ARCHIVES or [NOT_RUN], ids=lambda archive: archive and archive.name)
def test_it_reads_as_expected_and_takes_an_insert_an_update_and_a_delete(tmp_path, archive):
    subprocess.run(["tar", "-x", "-C", tmp_path], input=pa.input_stream(archive, "zstd").read(), check=True)
    folder = tmp_path / archive.name.removesuffix(".tar.zst")
    table = folder / "delta" if (folder / "delta").exists() else folder
    rows = with_delta_rs(table)
    schema = pa.schema([field.with_nullable(True) for field in rows.schema])
    rows = rows.cast(schema)
    expected = pq.read_table(folder / "expected", coerce_int96_timestamp_unit="us") if table != folder else rows
    zone = options({"partition_time_zone": ZONES[folder.name]} if folder.name in ZONES else {})
    printed = subprocess.check_output([os.environ["MERGESINK"], "read", "--from", table, "--format", "arrow", *zone])
    assert in_any_order(pa.ipc.open_stream(printed).read_all(), schema) == in_any_order(expected, schema)

    numbers = [field for field in schema if pa.types.is_integer(field.type) or pa.types.is_decimal(field.type)]
    key = next(field.name for field in numbers if field.type != pa.int8())
    # Some tables are empty.
    model = rows.to_pylist()
    last = model[-1] if model else {}
    keys = sorted({row[key] for row in model} - {None}) or [0]
    for op, value in [("i", keys[-1] + 1), ("i", keys[-1] + 2), ("u", keys[0]), ("d", keys[-1] + 1), ("d", keys[-1])]:
        event = last | {key: value}
        feed = pa.Table.from_pylist([event], schema).append_column("op", [[op]])
        write(table, feed, "--mode", "cdc", "--key", key, "--op-column", "op", *zone)
        reached = [row for row in model if row[key] == value]
        model = [row for row in model if row[key] != value] + [event] * {"i": 1, "u": len(reached) or 1, "d": 0}[op]
        assert in_any_order(with_delta_rs(table), schema) == in_any_order(pa.Table.from_pylist(model, schema), schema)
