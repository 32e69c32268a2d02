"""External tables and server-side loads, on the Kinetica test double and against the vendor's client."""

import json
import re
from pathlib import Path

import pytest
from double import vendor

PRICES = "sku,price\na,1\nb,2,3\nc,4\n"
ENDPOINTS = {"e": "/create/table/external", "f": "/insert/records/fromfiles", "q": "/insert/records/fromquery"}


def options(*pairs):
    return [word for pair in pairs for word in ("-o", pair)]


@pytest.fixture(autouse=True)
def prices(kinetica):
    (kinetica.folder / "prices.csv").write_text(PRICES)


@pytest.mark.parametrize("letter", ENDPOINTS)
def test_our_options_are_the_vendors(kinetica, letter):
    ours = [option for option in kinetica.run("kinetica", "options") if letter in option["scope"]]
    theirs, of_tables = (vendor.options(ENDPOINTS[letter], field) for field in ("options", "create_table_options"))
    names = {option["name"] for option in ours if "c" not in option["scope"]}
    assert names == set(theirs) and len(names) == {"e": 71, "f": 61, "q": 25}[letter]
    for option in ours:
        known, kind = (of_tables if "c" in option["scope"] else theirs)[option["name"]], option["kind"]
        values = ["true", "false"] if kind == "flag" else kind["choice"] if "choice" in kind else []
        assert set(values) >= set(known.values) and (letter == "q" or set(values) == set(known.values)), option
        default = "accuracy" if (option["name"], letter) == ("type_inference_mode", "f") else option["default"]
        assert default == known.default or (letter, known.default) == ("q", ""), option


def test_the_manual_has_todays_options(kinetica):
    page = (Path(__file__).parents[2] / "docs/kinetica-options.md").read_text()
    assert page.endswith(kinetica.start("kinetica", "options").communicate()[0]), "see `mergesink kinetica options`"


@pytest.mark.parametrize(
    "action, given, expected",
    [
        ("load", ["columns_to_load=1", "columns_to_skip=2"], "rule each other out"),
        ("load", ["text_delimiter=|"], "are both"),
        ("load", ["text_delimiter=;", "text_header_property_delimiter=;"], "are both"),
        ("load", ["text_delimiter=;;"], "one character"),
        ("create", ["file_type=parquet", "text_delimiter=,"], "for delimited text"),
        ("create", ["kafka_consumers_per_rank=7"], "from 1 to 6"),
        ("create", ["bad_record_table_limit=0"], "from 1"),
        ("load", ["refresh_method=manual"], "a load of files has no option"),
        ("load", ["text_delimeter=;"], "did you mean `text_delimiter`"),
        ("load", ["pasword=secret"], "did you mean `password`"),
        ("load", ["error_handling=skipp"], "did you mean `skip`"),
        ("load", ["columns_to_load=0..2"], "column 0"),
        ("load", ["columns_to_skip=1", "file_type=avro"], "cannot take numbers"),
        ("load", ["columns_to_load=a,2", "text_has_header=false"], "no header"),
        ("load", ['default_column_formats={"time": "%H:%M:%S%s"}'], "no format for `time`"),
        ("load", ['column_formats={"d": {"date": "%Y-%m"}}'], "no format for `date`"),
        ("load", ["start_offsets=1"], "partition:offset"),
        ("load", ["remote_query=SELECT 1", "datasource_name=d"], "more than one kind of source"),
    ],
)
def test_what_the_server_rules_out_is_refused_before_any_request(kinetica, action, given, expected):
    kinetica.state.requests.clear()
    error = kinetica.kinetica(action, "t", "kifs://a/", *options(*given))
    assert error.startswith("usage") and expected in error and not kinetica.state.requests


def test_defaults_are_not_sent(kinetica):
    given = options(
        "create_table_external_error_handling=create_table_external_skip",
        "text_delimiter=,",
        "type_inference_mode=accuracy",
        "batch_size=050000",
        "text_quote_character=",
        "ttl=5",
    )
    for action, endpoint, more in [("load", "f", {}), ("create", "e", {"type_inference_mode": "accuracy"})]:
        kinetica.kinetica(action, action, "--upload", "prices.csv", *given)
        (request,) = kinetica.requests(ENDPOINTS[endpoint])
        assert request["options"] == {
            "error_handling": "skip",
            "text_delimiter": ",",
            "text_quote_character": "",
            **more,
        }
        assert request["create_table_options"] == {"ttl": "5"}


def test_a_load_shows_its_counts_type_and_bad_records(kinetica):
    flags = ["--upload", "prices.csv", *options("error_handling=skip", "bad_record_table_name=bad", "primary_keys=sku")]
    assert "Error on line 3" in kinetica.kinetica("load", "t", "--upload", "prices.csv")
    dry = kinetica.kinetica("load", "t", *flags, "--dry-run")
    assert (dry["ingestion_mode"], dry["inserted"], dry["skipped"]) == ("dry_run", 2, 1)
    assert kinetica.client.describe("t") is None and dry["bad_records"][0]["line_rejected"] == "b,2,3"
    shown, _ = kinetica.start("kinetica", "load", "--to", kinetica.url, "--table", "t", *flags).communicate()
    assert re.search(
        r'2 inserted.*1 skipped\n  sku: string \(primary_key\)\n  price: long.*line 3: "b,2,3"', shown, re.S
    )
    assert kinetica.rows() == [("a", 1), ("c", 4)] and not kinetica.state.files.files


def test_an_external_table_is_created_refreshed_and_dropped_from_a_job(kinetica):
    fields = [{"name": "sku", "type": "string"}, {"name": "price", "type": "integer"}]
    (kinetica.folder / "def.json").write_text(json.dumps({"type": "struct", "fields": fields}))
    job = 'to = "${URL}"\n[[loads]]\naction = "create"\ntable = "t"\nupload = "prices.csv"\ntable_def = "def.json"\n'
    (kinetica.folder / "job.toml").write_text(job + 'error_handling = "skip"\nprimary_keys = ["sku"]\n')
    (created,) = kinetica.run("run", "job.toml")["loads"]
    assert [column["base_type"] for column in created["columns"]] == ["string", "int"]
    assert "materialized external table" in kinetica.write("sku\nz\n", "--mode", "append")

    kinetica.state.files.files[created["kept_upload"].removeprefix("kifs://") + "prices.csv"] = b"sku,price\nd,5\n"
    assert kinetica.kinetica("refresh", "t")["status"] == "refreshed" and kinetica.rows() == [("d", 5)]
    kinetica.client.seed("own", [["a", "long"]], [[1]])
    assert "no external table" in kinetica.kinetica("drop", "own") and kinetica.rows("own") == [(1,)]
    assert kinetica.kinetica("drop", "t")["status"] == "dropped" and kinetica.client.describe("t") is None


def test_a_job_with_a_wrong_load_runs_none(kinetica):
    entry = '[[loads]]\ntable = "t"\nupload = "prices.csv"\n'
    (kinetica.folder / "job.toml").write_text(f'to = "${{URL}}"\n{entry}{entry}skip_line = 1\n')
    assert "did you mean `skip_lines`" in kinetica.run("run", "job.toml") and not kinetica.requests("/upload/files")


def test_a_large_file_is_uploaded_in_parts_and_loaded_once(kinetica):
    (kinetica.folder / "a.csv").write_text("v\n" + ("x" * 999 + "\n") * 2500)
    (kinetica.folder / "a.csv2").write_text("v\ny\n")
    assert kinetica.kinetica("load", "t", "--upload", "a.csv", "a.csv2", "-o", "part_size_mb=1")["inserted"] == 2501
    steps = [request["options"].get("multipart_operation") for request in kinetica.requests("/upload/files")]
    assert steps == ["init", *["upload_part"] * 3, "complete", None]


def test_a_remote_query_and_a_data_source_reach_the_server(kinetica):
    query = options("datasource_name=crm", "remote_query=SELECT * FROM customers")
    assert "Data source 'crm' does not exist" in kinetica.kinetica("load", "t", *query)
    (request,) = kinetica.requests(ENDPOINTS["q"])
    assert (request["remote_query"], request["options"]) == ("SELECT * FROM customers", {"datasource_name": "crm"})
    kinetica.kinetica("create", "t", "events/a.parquet", *query[:2])
    assert kinetica.requests(ENDPOINTS["e"])[0]["options"] == {"datasource_name": "crm", "file_type": "parquet"}


def test_a_load_whose_answer_is_lost_is_in_doubt_and_not_repeated(kinetica):
    kinetica.double.intercept = lambda endpoint, answer: (answer(), None)[endpoint == "/create/job"]
    error = kinetica.kinetica("load", "t", "--upload", "prices.csv", "-o", "error_handling=skip")
    assert re.match("commit_unknown: .*in doubt", error) and len(kinetica.rows()) == 2 and len(kinetica.state.jobs) == 1


def test_an_upload_goes_to_the_user_s_home_and_is_split_as_its_name_or_the_option_says(kinetica):
    (kinetica.folder / "tabs.tsv").write_text("a\tb\nx,y\t1\n")
    (kinetica.folder / "commas.tsv").write_text("a,b\nz,2\n")
    kinetica.kinetica("load", "t", "--upload", "tabs.tsv")
    kinetica.kinetica("load", "t", "--upload", "commas.tsv", "-o", "text_delimiter=,")
    assert kinetica.rows() == [("x,y", 1), ("z", 2)]
    assert all(request["file_names"][0].startswith("~test/") for request in kinetica.requests("/upload/files"))
    assert "different delimiters" in kinetica.kinetica("load", "t", "--upload", "tabs.tsv", "prices.csv")
    assert "shared must exist" in kinetica.kinetica(
        "load", "t", "--upload", "tabs.tsv", "-o", "upload_directory=shared"
    )
