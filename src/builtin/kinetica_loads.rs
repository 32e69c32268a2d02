//! What a Kinetica server is told to do by a job file's `[[loads]]`, or by `mergesink kinetica`.

use std::path::Path;
use std::sync::Arc;

use connector_kinetica::{Kinetica, Load, LoadReport};
use futures::FutureExt;
use merge_core::kit::Entry;
use merge_core::{Error, Result};
use serde_json::json;

use super::kinetica::open;
use crate::connectors::{Answer, AtUrl};
use crate::job::{as_list, as_text, grouped, read_table_def, take_text};

/// The work of an entry of `[[loads]]`, whose files count from `folder`.
pub(super) fn read(entry: Entry, folder: &Path) -> Result<AtUrl<Answer>> {
    let task = Arc::new(Task::of_entry(entry, folder)?);
    Ok(Arc::new(move |url, options| {
        let task = Arc::clone(&task);
        async move { task.run(&open(&url, &options).await?).await }.boxed()
    }))
}

/// One thing for the server to do.
pub(super) enum Task {
    Load(Load),
    Refresh(String),
    Drop(String),
    Finish(String),
    Abandon(String),
}

impl Task {
    fn of_entry(mut entry: Entry, folder: &Path) -> Result<Self> {
        let table = take_text(&mut entry, "table")?
            .ok_or_else(|| Error::usage("an entry of [[loads]] has no `table`", "add one"))?;
        let mut task = || match take_text(&mut entry, "action")?.as_deref().unwrap_or("load") {
            "load" => with_entry(Load::into_table(&table), &entry, folder).map(Self::Load),
            "create" => with_entry(Load::external_table(&table), &entry, folder).map(Self::Load),
            "refresh" | "drop" if !entry.is_empty() => {
                Err(Error::usage("this action takes no source and no options", "leave them out"))
            }
            "refresh" => Ok(Self::Refresh(table.clone())),
            "drop" => Ok(Self::Drop(table.clone())),
            other => Err(Error::unknown_name("action", other, ["load", "create", "refresh", "drop"])),
        };
        task().map_err(|error| error.in_table(&table))
    }

    pub(super) async fn run(&self, server: &Kinetica) -> Result<Answer> {
        let interrupted = |was_found: bool, status| if was_found { status } else { "no write was interrupted" };
        let (table, status) = match self {
            Self::Load(load) => {
                return server.load(load).await.map(|report| Answer { json: json!(report), text: describe(&report) });
            }
            Self::Refresh(table) => (table, server.refresh(table).await.map(|()| "refreshed")?),
            Self::Drop(table) => (table, server.drop_external_table(table).await.map(|()| "dropped")?),
            Self::Finish(table) => (table, interrupted(server.finish(table).await?, "finished")),
            Self::Abandon(table) => (table, interrupted(server.abandon(table).await?, "abandoned")),
        };
        Ok(Answer { json: json!({"table": table, "status": status}), text: format!("{table}: {status}\n") })
    }
}

fn with_entry(mut load: Load, entry: &Entry, folder: &Path) -> Result<Load> {
    for (key, value) in entry {
        let texts = || {
            let items = as_list(value.clone())
                .as_array()
                .and_then(|items| items.iter().map(as_text).collect::<Option<Vec<_>>>());
            items.ok_or_else(|| Error::usage(format!("`{key}` is not text, or a list of texts"), "correct it"))
        };
        load = match key.as_str() {
            "paths" => load.paths(texts()?),
            "upload" => load.upload(texts()?.iter().map(|path| folder.join(path))),
            "table_def" => load.table_def(read_table_def(&folder.join(texts()?.concat()))?),
            _ if value.is_object() => load.option(key, value)?,
            _ => load.option(key, texts()?.join(","))?,
        };
    }
    load.validate().map(|()| load)
}

fn describe(report: &LoadReport) -> String {
    const SHOWN: usize = 10;
    let [inserted, skipped, updated] = [report.inserted, report.skipped, report.updated].map(grouped);
    let mut lines = vec![match report.ingestion_mode.as_str() {
        "full" => format!("{}: {inserted} inserted, {updated} updated, {skipped} skipped", report.table),
        "dry_run" => format!("{}: a dry run, which would insert {inserted} and skip {skipped}", report.table),
        _ => format!("{}: nothing was loaded", report.table),
    }];
    lines.extend(
        report
            .columns
            .iter()
            .map(|column| format!("  {}: {} ({})", column.name, column.base_type, column.properties.join(", "))),
    );
    lines.extend(
        report
            .kept_upload
            .iter()
            .map(|path| format!("  the table reads the uploaded files again, so they stay in {path}")),
    );
    if report.bad_record_count > 0 {
        lines.push(format!("  bad records: {}", grouped(report.bad_record_count)));
    }
    for record in report.bad_records.iter().take(SHOWN) {
        let line = record.line_number.map_or("?".to_owned(), |number| number.to_string());
        lines.push(format!("    line {line}: {:?}: {}", record.line_rejected, record.error_message));
    }
    lines.iter().map(|line| line.replace(" ()", "") + "\n").collect()
}
