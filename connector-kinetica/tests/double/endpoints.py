"""What each endpoint does with its decoded request. A method's name is the endpoint's, with underscores."""

import json
import sqlite3
import time
from dataclasses import dataclass
from typing import Any

from . import loads, vendor
from .tables import Column, Tables, identifier
from .vendor import Refusal

Fields = dict[str, Any]
# Far below a real server's, so that reads have to turn pages.
MOST_RECORDS = 7


@dataclass
class Job:
    endpoint: str
    body: bytes
    tag: str
    due: float
    outcome: Fields | None = None


class Endpoints:
    def __init__(self) -> None:
        self.tables, self.files = Tables(), loads.Files()
        self.types: list[list[Column]] = []
        self.jobs: list[Job] = []
        self.unfinished_jobs: list[Job] = []
        self.sources: dict[str, Fields] = {}
        # For tests: every request, how long a job takes, and the start of statements that break off half done.
        self.requests: list[tuple[str, Fields]] | None = None
        self.job_seconds = 0.0
        self.breaks_off: str | None = None

    def call(self, endpoint: str, body: bytes) -> bytes:
        request = vendor.decode(endpoint, body)
        if self.requests is not None:
            self.requests.append((endpoint, request))
        method = getattr(self, endpoint[1:].replace("/", "_"), None)
        if method is None:
            raise Refusal(f"the test double has no {endpoint}")
        try:
            return vendor.encode(endpoint, method(**request) or {})
        except (sqlite3.Error, ValueError) as error:
            raise Refusal(str(error)) from error

    def run_due_jobs(self) -> None:
        """A job runs whether or not anybody asks after it."""
        for job in [job for job in self.unfinished_jobs if job.due <= time.monotonic()]:
            self.unfinished_jobs.remove(job)
            try:
                job.outcome = {
                    "job_status": "DONE",
                    "successful": True,
                    "job_response": self.call(job.endpoint, job.body),
                }
            except Refusal as error:
                job.outcome = {"job_status": "ERROR", "status_map": {"error_message": str(error)}}

    def create_job(self, endpoint: str, data: bytes, options: Fields, **_: Any) -> Fields:
        self.jobs.append(Job(endpoint, data, options.get("job_tag", ""), time.monotonic() + self.job_seconds))
        self.unfinished_jobs.append(self.jobs[-1])
        return {"job_id": len(self.jobs)}

    def get_job(self, job_id: int, options: Fields) -> Fields:
        found = (
            self.jobs[job_id - 1 : job_id] if job_id > 0 else [j for j in self.jobs if j.tag == options.get("job_tag")]
        )
        if not found:
            raise Refusal(f"Job {job_id} does not exist")
        return found[0].outcome or {"job_status": "RUNNING", "running": True}

    def show_system_properties(self, options: Fields) -> Fields:
        return {"property_map": {"version.gpudb_core_version": "7.2.3.0"}}

    def show_table(self, table_name: str, options: Fields) -> Fields:
        if table_name == "ki_home":
            return {"table_names": [table_name], "table_descriptions": [["SCHEMA"]]}
        if not self.tables.find(table_name) and options.get("no_error_if_not_exists") == "true":
            return {}
        table = self.tables.get(table_name)
        described = {"table_names": [table.name], "table_descriptions": [table.descriptions], "type_ids": ["0"]}
        return described | {"type_schemas": [table.schema], "type_labels": [""], "properties": [table.properties]}

    def create_type(self, type_definition: str, properties: Fields, **_: Any) -> Fields:
        columns = []
        for field in json.loads(type_definition)["fields"]:
            base, *null = field["type"] if isinstance(field["type"], list) else [field["type"]]
            columns.append(Column(field["name"], base, ["data", *properties.get(field["name"], [])]))
            columns[-1].check()
            if columns[-1].has("nullable") != (null == ["null"]):
                raise Refusal(f"The type and the properties of '{field['name']}' disagree about NULL")
        self.types.append(columns)
        return {"type_id": str(len(self.types) - 1), "type_definition": type_definition, "properties": properties}

    def create_schema(self, **_: Any) -> None:
        """Every schema exists here."""

    def drop_schema(self, schema_name: str, options: Fields) -> None:
        for name in [name for name in self.tables.tables if name.startswith(f"{schema_name}.")]:
            self.tables.drop(name)

    def create_table(self, table_name: str, type_id: str, options: Fields) -> None:
        if not (self.tables.find(table_name) and options.get("no_error_if_exists") == "true"):
            self.tables.create(table_name, self.types[int(type_id)]).ttl = options.get("ttl", "-1")

    def clear_table(self, table_name: str, options: Fields, **_: Any) -> None:
        """It drops, and an empty name means every table."""
        for name in [table_name] if table_name else list(self.tables.tables):
            if self.tables.find(name) or options.get("no_error_if_not_exists") != "true":
                self.tables.drop(self.tables.get(name).name)

    def alter_table(self, table_name: str, action: str, value: str, options: Fields) -> None:
        table = self.tables.get(table_name)
        if action == "ttl":
            table.ttl = value
        elif action == "refresh" and table.name in self.sources:
            source = self.sources[table.name]
            loads.load(
                self.tables, self.files, source | {"options": source["options"] | {"truncate_table": "true"}}, None
            )
        else:
            raise Refusal(f"Cannot {action} '{table_name}'")

    def insert_records(self, table_name: str, options: Fields, **request: Any) -> Fields:
        table = self.tables.get(table_name)
        record_type, rows = table.record_type, []
        for encoded in request["list"]:
            (record,) = record_type.decode_records(encoded)
            if record.encode() != encoded:
                raise Refusal("A record has stray bytes")
            rows.append(record.values())
        policies = {"update_on_existing_pk": "REPLACE", "ignore_existing_pk": "IGNORE"}
        policy = next((policy for name, policy in policies.items() if options.get(name) == "true"), "FAIL")
        return {"count_inserted": self.tables.insert(table, rows, policy)}

    def get_records(self, table_name: str, offset: int, limit: int, options: Fields, **_: Any) -> Fields:
        table = self.tables.get(table_name)
        records = self.tables.records(table, options)
        most = max(MOST_RECORDS, len(records) // 3)
        end = offset + (most if limit == -9999 else min(limit, most))
        page = {"records_binary": records[offset:end], "has_more_records": end < len(records)}
        return page | {"type_schema": table.schema, "total_number_of_records": len(records)}

    def delete_records(self, table_name: str, expressions: list[str], options: Fields) -> None:
        table = self.tables.get(table_name)
        for expression in expressions:
            self.tables.engine.execute(
                f"DELETE FROM {identifier(table.name)} WHERE {self.tables.condition(table, expression)}"
            )

    def execute_sql(self, statement: str, limit: int, **_: Any) -> Fields:
        breaks_off = bool(self.breaks_off and statement.startswith(self.breaks_off))
        affected, rows = self.tables.execute(statement, breaks_off)
        if breaks_off:
            self.breaks_off = None
            raise Refusal("Out of memory")
        columns = {
            f"column_{n}": cells for n, cells in enumerate(zip(*(rows[:limit] if limit > 0 else rows), strict=True), 1)
        }
        return {"count_affected": affected, "json_encoded_response": json.dumps(columns, default=repr)}

    def show_tablemonitors(self, **_: Any) -> Fields:
        return {"monitor_ids": list(self.tables.monitors), "table_names": list(self.tables.monitors.values())}

    def upload_files(self, file_names: list[str], file_data: list[bytes], options: Fields) -> None:
        self.files.upload(*file_names, file_data, options)

    def delete_files(self, file_names: list[str], options: Fields) -> None:
        for name in file_names:
            self.files.files.pop(name, None)

    def insert_records_fromfiles(self, **request: Any) -> Fields:
        type_id = request["create_table_options"].get("type_id")
        return loads.load(self.tables, self.files, request, self.types[int(type_id)] if type_id else None)

    def insert_records_fromquery(self, options: Fields, **_: Any) -> None:
        raise Refusal(f"Data source '{options.get('datasource_name')}' does not exist")

    def create_table_external(self, **request: Any) -> Fields:
        if self.tables.find(request["table_name"]):
            raise Refusal(f"Table '{request['table_name']}' already exists")
        reply = self.insert_records_fromfiles(**request)
        if table := self.tables.find(request["table_name"]):
            table.descriptions = [
                f"{request['options'].get('external_table_type', 'materialized').upper()}_EXTERNAL_TABLE"
            ]
            self.sources[table.name] = request
        return reply
