"""KiFS, and loads of delimited text from it. Of a load's options, only the commonest have any effect here."""

import csv
from typing import Any

from .tables import Column, Table, Tables, identifier
from .vendor import Refusal

BAD_RECORD_COLUMNS = [("line_number", "long"), ("line_rejected", "string"), ("error_message", "string")]


class Files:
    def __init__(self) -> None:
        # The home of the one user.
        self.directories = {"~test"}
        self.files: dict[str, bytes] = {}
        self.parts: dict[str, list[bytes]] = {}

    def upload(self, name: str, data: list[bytes], options: dict[str, str]) -> None:
        if name.split("/")[0] not in self.directories:
            raise Refusal(f"The directory of '{name}' does not exist")
        upload = options.get("multipart_upload_uuid", "")
        match options.get("multipart_operation"):
            case None:
                (self.files[name],) = data
            case "init":
                self.parts[upload] = []
            case "upload_part" if int(options["multipart_upload_part_number"]) == len(self.parts[upload]) + 1:
                self.parts[upload] += data
            case "complete":
                self.files[name] = b"".join(self.parts.pop(upload))
            case "cancel":
                del self.parts[upload]
            case _:
                raise Refusal("Parts must come in order")

    def matching(self, paths: list[str]) -> list[str]:
        """A path matches by prefix."""
        names = sorted(name for name in self.files for path in paths if f"kifs://{name}".startswith(path))
        if not names:
            raise Refusal(f"No files found at {paths}")
        return names


def inferred(name: str, values: list[str], options: dict[str, str]) -> Column:
    keys = [key for key in ("primary_key", "shard_key") if name in options.get(f"{key}s", "").split(",")]
    base = "long" if all(value.lstrip("-").isdigit() for value in values) else "string"
    return Column(name, base, keys if "primary_key" in keys else [*keys, "nullable"])


def load(tables: Tables, files: Files, request: dict[str, Any], columns: list[Column] | None) -> dict[str, Any]:
    options, names = request["options"], files.matching(request["filepaths"])
    by_ending = {".tsv": "\t", ".psv": "|"}.get(request["filepaths"][0][-4:], ",")
    delimiter = options.get("text_delimiter", by_ending)
    lines = [(number, line) for name in names for number, line in enumerate(files.files[name].decode().splitlines(), 1)]
    rows = list(zip(lines, csv.reader([line for _, line in lines], delimiter=delimiter), strict=True))
    header, rows = rows[0][1], [row for row in rows if row[0][0] > 1]
    whole = [cells for _, cells in rows if len(cells) == len(header)]
    columns = columns or [inferred(name, [cells[i] for cells in whole], options) for i, name in enumerate(header)]
    table = tables.find(request["table_name"]) or Table(request["table_name"], columns)
    good, bad = [], []
    for (number, line), cells in rows:
        try:
            good.append(
                [int(cell) if c.base in ("int", "long") else cell for c, cell in zip(table.columns, cells, strict=True)]
            )
        except ValueError as error:
            if options.get("error_handling", "abort") == "abort":
                raise Refusal(f"Error on line {number}: {error}") from error
            bad.append([number, line, str(error)])
    if name := options.get("bad_record_table_name"):
        bad_columns = [Column(name, base, []) for name, base in BAD_RECORD_COLUMNS]
        tables.insert(tables.find(name) or tables.create(name, bad_columns), bad, "ABORT")
    mode = options.get("ingestion_mode", "full")
    if mode == "full":
        table = tables.find(table.name) or tables.create(table.name, columns)
        if options.get("truncate_table") == "true":
            tables.engine.execute(f"DELETE FROM {identifier(table.name)}")
        tables.insert(table, good, "REPLACE" if options.get("update_on_existing_pk") == "true" else "IGNORE")
    counts = {} if mode == "type_inference_only" else {"count_inserted": len(good), "count_skipped": len(bad)}
    described = {"table_name": table.name, "type_definition": table.schema, "type_properties": table.properties}
    return described | counts | {"files": [f"kifs://{name}" for name in names]}
