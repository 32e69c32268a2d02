//! The JSON Schema of job files, from the declarations of their options.

use merge_core::kit::{Declaration, Declared, Entry, Kind, Reach};
use merge_core::{Mode, Write};
use serde_json::{Value, json};

use super::options::JobOptions;
use super::spellings::{jdbc_sink, other_tools_keys};
use crate::connectors::Connectors;
use crate::files::ReadOptions;

/// The JSON Schema by which an editor completes and checks a job file for these connectors.
pub fn json_schema(connectors: &Connectors) -> Value {
    const MODE: Declaration = Declaration::new::<Mode>("mode", "", "How incoming rows meet the table's.");
    let described = |description: &str, kind: Value| json!({"description": description, "type": kind});
    let input = described(
        "Files, folders, patterns or cloud URLs, or a Delta table or a database's URL.",
        json!(["string", "array"]),
    );
    let any = |key: &str| (key.to_owned(), json!({}));

    let mut entry: Entry = other_tools_keys().chain(connectors.table_options()).map(any).collect();
    entry.extend(Write::OPTIONS.iter().chain(ReadOptions::OPTIONS).chain([&MODE]).map(property));
    entry.extend(JobOptions::OPTIONS.iter().filter(|option| option.name == "rejects").map(property));
    entry.insert("table".to_owned(), described("The table, as NAME or SCHEMA.NAME.", json!("string")));
    entry.insert("input".to_owned(), input.clone());

    let of_writes = Write::OPTIONS.iter().filter(|option| option.reach >= Reach::Job);
    let mut top: Entry = jdbc_sink::of_connection().map(any).collect();
    top.extend(of_writes.chain(ReadOptions::OPTIONS).chain(JobOptions::OPTIONS).map(property));
    let of_entry = json!({"$ref": "#/definitions/entry"});
    let own = [
        ("to", described("The destination's folder or URL.", json!("string"))),
        ("options", described("The destination's own options.", json!("object"))),
        ("input", input),
        ("defaults", of_entry.clone()),
        ("tables", json!({"type": "array", "items": of_entry})),
        ("loads", json!({"type": "array", "items": {"type": "object"}})),
    ];
    top.extend(own.map(|(key, value)| (key.to_owned(), value)));
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A mergesink job",
        "type": "object",
        "properties": top,
        "additionalProperties": false,
        "definitions": {"entry": {"type": "object", "properties": entry, "additionalProperties": false}},
    })
}

/// Any value may be a text with a variable in it.
fn property(option: &Declaration) -> (String, Value) {
    let variable = json!({"type": "string", "pattern": "\\$\\{"});
    let mut schema = match option.kind {
        Kind::Flag => json!({"anyOf": [{"type": "boolean"}, variable]}),
        Kind::Number => json!({"anyOf": [{"type": "number"}, variable]}),
        Kind::Text => json!({"type": ["string", "number"]}),
        // A choice may have other names too.
        Kind::Choice(choices) => {
            json!({"type": "string", "examples": Value::from_iter(choices.iter().map(|(name, _)| *name))})
        }
        Kind::Columns => json!({"type": ["array", "string"]}),
        Kind::Texts => json!({"type": ["array", "string", "object"]}),
        Kind::Pairs => json!({"type": "object"}),
        Kind::TableDef => json!({"type": ["string", "object"]}),
        Kind::Lookups => json!({"type": "object", "additionalProperties": lookup()}),
    };
    schema["description"] = option.help.into();
    (option.name.to_owned(), schema)
}

fn lookup() -> Value {
    let text = |description: &str| json!({"type": "string", "description": description});
    json!({
        "type": "object",
        "required": ["table", "column", "on"],
        "additionalProperties": false,
        "properties": {
            "table": text("The table to look in."),
            "column": text("Its column that has the value."),
            "on": {"type": "object", "description": "Columns of the input, each with the table's column that it must equal."},
            "at": text("The input's column with the time at which a version must hold."),
            "default": {"description": "The value for a row that finds none."},
            "placeholder": {"type": "boolean", "description": "Give the table a row for each key that it lacks."},
        },
    })
}
