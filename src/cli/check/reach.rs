//! `mergesink check`: reaches a destination without changing it, and says what it supports.

use std::path::Path;

use merge_core::{Error, Feature, Result, ValueType, Write};
use serde_json::{Value, json};

use super::arguments::Arguments;
use crate::connectors::{Answer, Connectors, is_delta, is_iceberg};
use crate::job::sqlite_file;

/// Asking after any table needs a login.
const ANY_TABLE: &str = "mergesink_check";

pub(crate) async fn reach(arguments: Arguments, connectors: &Connectors) -> Result<Answer> {
    let sink = connectors.open(&arguments.url, arguments.destination.parse()?).await?;
    let table = arguments.table.as_deref().or(is_delta(&arguments.url).then_some(""));
    let any_table = if is_iceberg(&arguments.url) { format!("{ANY_TABLE}.{ANY_TABLE}") } else { ANY_TABLE.to_owned() };
    let schema = sink.columns(&Write::append(table.unwrap_or(&any_table))).await.map_err(|error| {
        let (kind, message) = (error.kind(), error.to_string());
        message.strip_prefix(&format!("table {any_table}: ")).map_or(error, |rest| Error::new(kind, rest))
    })?;
    let capabilities = sink.capabilities();
    let features: (Vec<Feature>, Vec<Feature>) = Feature::ALL.iter().partition(|feature| capabilities.has(**feature));
    let types: (Vec<ValueType>, Vec<ValueType>) = ValueType::ALL.iter().partition(|kind| capabilities.stores(**kind));
    let mut answer = json!({
        "atomicity": capabilities.atomicity(),
        "features": features.0,
        "missing_features": features.1,
        "types": types.0,
        "missing_types": types.1,
    });
    let file = sqlite_file(&arguments.url).map(|(file, _)| file);
    let mut text = match file.filter(|file| !file.exists()) {
        None => "The destination answers.\n".to_owned(),
        Some(file) if Path::new(".").join(&file).parent().is_some_and(Path::is_dir) => {
            format!("There is no file {} yet; a write creates it.\n", file.display())
        }
        Some(file) => {
            return Err(Error::usage(format!("the folder of {} does not exist", file.display()), "create it"));
        }
    };
    for (name, value) in answer.as_object().into_iter().flatten() {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let items = items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ");
        text += &format!("{name}: {}\n", if items.is_empty() { "none" } else { &items }).replace('_', " ");
    }
    if table.is_some() {
        let columns: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        text += &match columns.is_empty() {
            true if arguments.table.is_none() => {
                "table: none at the URL itself; --table names one below it\n".to_owned()
            }
            true => "table: none yet; a write creates it\n".to_owned(),
            false => format!("columns: {}\n", columns.join(", ")),
        };
        answer["columns"] = json!(Some(columns).filter(|columns| !columns.is_empty()));
    }
    Ok(Answer { json: answer, text })
}
