//! Every option of external tables and server-side loads. This table checks them, and writes their reference.

use merge_core::{Error, Result};
use serde::Serialize;

/// What an option's name starts with in the vendor's C++ reference.
const PREFIX: &str = "create_table_external_";

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Flag,
    Choice(&'static [&'static str]),
    Number(i64, i64),
    /// One character, or none if this is true.
    Character(bool),
    List,
    Json,
    Text,
}

/// An option of a [`Load`](super::Load).
#[derive(Debug, Serialize)]
pub struct LoadOption {
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    /// Empty if there is none.
    pub(super) default: &'static str,
    /// Letters for where it applies: `e`xternal tables, loads of `f`iles, loads of a `q`uery. With `t` it is only
    /// for delimited text, and with `c` it goes among the options of the table that is created.
    pub(super) scope: &'static str,
    description: &'static str,
}

const fn option(
    name: &'static str,
    kind: Kind,
    default: &'static str,
    scope: &'static str,
    description: &'static str,
) -> LoadOption {
    LoadOption { name, kind, default, scope, description }
}

use Kind::{Character, Choice, Flag, Json, List, Number, Text};
const POSITIVE: Kind = Number(1, i64::MAX);
const COUNT: Kind = Number(0, i64::MAX);

#[rustfmt::skip]
const OPTIONS: &[LoadOption] = &[
    option("avro_schema", Json, "", "ef", "The schema of Avro records that carry none"),
    option("avro_schema_no_inference", Flag, "", "ef", "Take the new table's types from `avro_schema` alone"),
    option("bad_record_table_limit", POSITIVE, "10000", "efq", "The most rejected records to keep"),
    option("bad_record_table_limit_per_input", POSITIVE, "", "ef", "The same for each file or payload of a subscription"),
    option("bad_record_table_name", Text, "", "efq", "A table that gets the rejected records, unless the load aborts on them"),
    option("batch_size", POSITIVE, "50000", "efq", "Records per insert"),
    option("column_formats", Json, "", "ef", "Date and time formats by column, as `{\"day\": {\"date\": \"%d.%m.%Y\"}}`"),
    option("columns_to_load", List, "", "ef", "For each of the table's columns, its source: a name, a number from 1, a range such as `1..3`, or nothing"),
    option("columns_to_skip", List, "", "ef", "Source columns to leave out, by name or number"),
    option("compression_type", Choice(&["auto", "none", "gzip", "bzip2"]), "auto", "ef", "How the files are compressed"),
    option("datalake_catalog", Text, "", "e", "The Iceberg catalog to read from"),
    option("datalake_path", Text, "", "e", "The object in that catalog"),
    option("datalake_snapshot", Text, "", "e", "The id of that object's snapshot"),
    option("datasource_name", Text, "", "efq", "The data source that has the files or runs the query"),
    option("default_column_formats", Json, "", "ef", "Date and time formats by type, as `{\"date\": \"%d.%m.%Y\"}`"),
    option("enable_inplace_updates", Flag, "true", "efq", "Upsert by changing a record, rather than by deleting and adding it"),
    option("error_handling", Choice(&["abort", "permissive", "skip", "ignore_bad_records"]), "abort", "efq", "What a bad record does: end the load, go in with NULLs, or stay out"),
    option("external_table_type", Choice(&["materialized", "logical"]), "materialized", "e", "Whether the table keeps a copy, or reads its source for each query"),
    option("file_type", Choice(&["delimited_text", "avro", "gdb", "json", "parquet", "shapefile"]), "delimited_text", "ef", "The files' format. If it is not given, their names decide"),
    option("flatten_columns", Flag, "false", "ef", "Give each nested field a column of its own"),
    option("gdal_configuration_options", List, "", "ef", "Settings for GDAL, each as `key=value`"),
    option("ignore_existing_pk", Flag, "false", "efq", "Pass over a record whose primary key is stored, with no error"),
    option("ingestion_mode", Choice(&["full", "dry_run", "type_inference_only"]), "full", "efq", "Load, only check the records, or only work out their types"),
    option("is_replicated", Flag, "false", "efqc", "Keep a whole copy of the new table on every node"),
    option("jdbc_fetch_size", POSITIVE, "50000", "eq", "Rows per fetch from a remote database"),
    option("jdbc_session_init_statement", Text, "", "q", "A statement for the remote database to run first in each session"),
    option("kafka_consumers_per_rank", Number(1, 6), "1", "ef", "Kafka consumer threads on each rank"),
    option("kafka_group_id", Text, "", "ef", "The consumer group of a Kafka subscription"),
    option("kafka_offset_reset_policy", Choice(&["earliest", "latest"]), "earliest", "ef", "Which end of a Kafka topic to start at"),
    option("kafka_optimistic_ingest", Flag, "false", "ef", "Commit Kafka offsets apart from the rows, for speed"),
    option("kafka_subscription_cancel_after", COUNT, "", "ef", "Minutes until a Kafka subscription ends by itself"),
    option("kafka_type_inference_fetch_timeout", COUNT, "", "ef", "How long to gather Kafka messages before working out their types"),
    option("layer", List, "", "ef", "The layers to load from geographic files"),
    option("loading_mode", Choice(&["head", "distributed_shared", "distributed_local"]), "head", "ef", "Who reads the server's own files: the head node, all workers together, or each node its own"),
    option("local_time_offset", Text, "", "ef", "An offset for Avro's local timestamps"),
    option("max_consecutive_invalid_schema_failure", COUNT, "", "ef", "How many records in a row may have a bad schema"),
    option("max_records_to_load", COUNT, "", "ef", "Stop after this many records, rounded up to whole batches"),
    option("name_columns_from_file", List, "", "eft", "Names for the file's columns, in place of its header's"),
    option("num_splits_per_rank", POSITIVE, "", "q", "Into how many parts each rank splits a remote query"),
    option("num_tasks_per_rank", POSITIVE, "", "efq", "Readers on each rank"),
    option("pk_conflict_predicate_higher", Text, "", "efq", "Of two records with one primary key, keep the one that is higher in this column"),
    option("pk_conflict_predicate_lower", Text, "", "efq", "The same, keeping the lower"),
    option("poll_interval", COUNT, "0", "ef", "Seconds between a subscription's looks at its source; 0 adapts to the data"),
    option("primary_keys", List, "", "efq", "The new table's primary key"),
    option("refresh_method", Choice(&["manual", "on_start"]), "manual", "e", "Whether a restart of the server refreshes the table too"),
    option("remote_query", Text, "", "eq", "A query for the data source to run, in place of files"),
    option("remote_query_filter_column", Text, "", "eq", "A column by which to split that query"),
    option("remote_query_increasing_column", Text, "", "eq", "A column by which a subscription tells that query's new rows"),
    option("remote_query_order_by", Text, "", "q", "A column by whose order to split that query"),
    option("remote_query_partition_column", Text, "", "eq", "Another name for `remote_query_filter_column`"),
    option("schema_registry_connection_retries", COUNT, "", "ef", "How often to retry the Confluent schema registry"),
    option("schema_registry_connection_timeout", COUNT, "", "ef", "Seconds to wait for that registry"),
    option("schema_registry_max_consecutive_connection_failures", COUNT, "", "ef", "How many records in a row may be skipped while it is away"),
    option("schema_registry_schema_name", Text, "", "ef", "The schema in it to read Avro with"),
    option("shard_keys", List, "", "efq", "The new table's shard key"),
    option("skip_lines", COUNT, "", "ef", "Lines to pass over at the top of each file"),
    option("start_offsets", List, "", "ef", "Where to start in Kafka, as `partition:offset` pairs"),
    option("subscribe", Flag, "false", "efq", "Keep loading as the source gets new data"),
    option("table_insert_mode", Choice(&["single", "table_per_file"]), "single", "ef", "Whether shapefiles share a table"),
    option("text_comment_string", Text, "#", "eft", "Lines that start with this are passed over"),
    option("text_delimiter", Character(false), ",", "eft", "What separates fields; `\\t` is a tab"),
    option("text_escape_character", Character(true), "", "eft", "What escapes a quote, or starts a sequence such as `\\n`"),
    option("text_has_header", Flag, "true", "eft", "Whether the first line names the columns"),
    option("text_header_property_delimiter", Character(false), "|", "eft", "What separates a column's name from its properties in the header"),
    option("text_null_string", Text, "\\N", "eft", "A field that means NULL"),
    option("text_quote_character", Character(true), "\"", "eft", "What quotes a field; give nothing for no quoting"),
    option("text_search_columns", List, "", "ef", "Inferred text columns to index for search, or `*`"),
    option("text_search_min_column_length", COUNT, "", "ef", "Of those, only the ones this wide or wider"),
    option("transformations", Text, "", "ef", "An expression for each of the table's columns, between commas"),
    option("trim_space", Flag, "false", "ef", "Take the spaces off both ends of each field"),
    option("truncate_strings", Flag, "false", "efq", "Cut text that is too long for its column"),
    option("truncate_table", Flag, "false", "efq", "Empty the table first"),
    option("ttl", Number(-1, i64::MAX), "", "efqc", "Idle minutes after which the new table is dropped"),
    option("type_id", Text, "", "efqc", "A type that the server has, for the new table's columns"),
    option("type_inference_max_records_read", POSITIVE, "", "ef", "The most records to work out types from"),
    option("type_inference_mode", Choice(&["speed", "accuracy"]), "speed", "ef", "Work out wide types quickly, or exact ones. For a load of files, `accuracy` is the default"),
    option("update_on_existing_pk", Flag, "false", "efq", "Replace the stored record that has a record's primary key"),
];

impl LoadOption {
    /// All options, by name.
    pub fn all() -> &'static [Self] {
        OPTIONS
    }

    /// The option of this name, which may have the prefix of the vendor's reference.
    ///
    /// # Errors
    /// There is none. The error names the nearest.
    pub fn named(name: &str) -> Result<&'static Self> {
        let name = name.strip_prefix(PREFIX).unwrap_or(name);
        let found = OPTIONS.iter().find(|option| option.name == name);
        found.ok_or_else(|| Error::unknown_name("load option", name, OPTIONS.iter().map(Self::name)))
    }

    /// The name, as the server takes it.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// All options as a Markdown table.
    pub fn reference() -> String {
        let row = |option: &Self| {
            let uses = [('e', "external"), ('f', "files"), ('q', "query"), ('t', "text only")];
            let uses: Vec<&str> =
                uses.into_iter().filter(|(letter, _)| option.scope.contains(*letter)).map(|(_, word)| word).collect();
            let default = if option.default.is_empty() {
                String::new()
            } else {
                format!("`{}`", option.default.replace('|', "\\|"))
            };
            format!(
                "| `{}` | {} | {default} | {} | {} |\n",
                option.name,
                option.values(),
                uses.join(", "),
                option.description
            )
        };
        "| Option | Values | Default | For | Meaning |\n|---|---|---|---|---|\n".to_owned()
            + &OPTIONS.iter().map(row).collect::<String>()
    }

    fn values(&self) -> String {
        match self.kind {
            Flag => "`true`, `false`".to_owned(),
            Choice(values) => format!("`{}`", values.join("`, `")),
            Number(least, i64::MAX) => format!("a number from {least}"),
            Number(least, most) => format!("a number from {least} to {most}"),
            Character(_) => "one character".to_owned(),
            List => "a list with commas".to_owned(),
            Json => "a JSON object".to_owned(),
            Text => "text".to_owned(),
        }
    }

    /// The value as the server takes it.
    pub(super) fn parse(&self, text: &str) -> Result<String> {
        let word = text.trim().to_lowercase();
        let word = word.strip_prefix(PREFIX).unwrap_or(&word);
        let parsed = match self.kind {
            Flag => word.parse::<bool>().ok().map(|flag| flag.to_string()),
            Choice(values) if !values.contains(&word) => {
                return Err(Error::unknown_name(&format!("value of {}", self.name), text, values.iter().copied()));
            }
            Choice(_) => Some(word.to_owned()),
            Number(least, most) => {
                word.parse().ok().filter(|number| (least..=most).contains(number)).map(|number: i64| number.to_string())
            }
            Character(_) if text == "\\t" => Some("\t".to_owned()),
            Character(may_be_empty) => {
                Some(text.to_owned()).filter(|text| text.chars().count() == 1 || may_be_empty && text.is_empty())
            }
            Json => serde_json::from_str::<serde_json::Map<_, _>>(text).ok().map(|_| text.to_owned()),
            List | Text => Some(text.to_owned()),
        };
        parsed.ok_or_else(|| {
            Error::usage(format!("{text:?} is no value for {}", self.name), format!("give {}", self.values()))
        })
    }
}
