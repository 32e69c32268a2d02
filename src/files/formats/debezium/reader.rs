//! Reads events one by one, and routes each to its tables.

use merge_core::{Error, Result};

use super::event::Event;
use super::table::{At, Routes, TableRows};
use super::values::Fault;
use crate::files::bytes::Source;
use crate::files::formats::chunks::Portion;
use crate::files::formats::json::Values;
use crate::files::progress::Meter;

/// Hands the tables' rows to `take`. Every event counts as a record, also one that gives no row.
pub(crate) fn read_debezium(
    source: &Source,
    routes: &Routes,
    progress: &Meter,
    take: &mut dyn FnMut(Portion) -> Result<()>,
) -> Result<()> {
    let mut tables: Vec<TableRows> = routes.tables.iter().map(|route| TableRows::new(source, route)).collect();
    let (mut lines, mut record) = (Values::new(source, progress)?, 0);
    loop {
        let goes_on = lines.next(|line, text, event: Result<Option<Event>>| {
            let at = At { line, text, record: record + 1 };
            // A tombstone is null, or has a null payload.
            let routed = event.and_then(|event| event.map_or(Ok(true), |event| route(&event, source, at, &mut tables)));
            match routed {
                Ok(is_taken) if is_taken || routes.skips_others => {}
                Ok(_) => return Err(no_table(source, at)),
                Err(error) => tables[0].push_fault(at, error)?,
            }
            record += 1;
            Ok(())
        });
        if !matches!(goes_on, Ok(true)) || tables.iter().any(TableRows::is_full) || lines.would_wait() {
            let mut rows = Vec::new();
            for (position, table) in tables.iter_mut().enumerate() {
                rows.extend(table.take()?.into_iter().map(|(chunk, records)| (position, chunk, records)));
            }
            take(Portion { rows, last_record: record })?;
        }
        if !goes_on? {
            return Ok(());
        }
    }
}

fn no_table(source: &Source, at: At) -> Error {
    let table = serde_json::from_str::<Event>(at.text)
        .map(|outer| outer.payload.as_ref().and_then(Option::as_deref).unwrap_or(&outer).table().join("."));
    let remedy = "name it as a table's `source`, or pass over it with --skip-other-sources, or `skip_other_sources = true` in a job";
    source.error_at(at.line, format!("no table takes the source `{}`", table.unwrap_or_default()), remedy)
}

/// Adds an event's rows to the tables that take it. Returns false for an event of a source that no table takes.
fn route(outer: &Event, source: &Source, at: At, tables: &mut [TableRows]) -> Result<bool> {
    let line = at.line;
    let refuse = |Fault { cause, remedy }| source.error_at(line, cause, remedy);
    let Some(event) = outer.payload.as_ref().map_or(Some(outer), Option::as_deref) else { return Ok(true) };
    match event.op.as_deref() {
        Some("c" | "r" | "u" | "d" | "t") => {}
        // A message and a change of schema change no row.
        Some("m") => return Ok(true),
        None if event.ddl.is_some() => return Ok(true),
        Some(other) => {
            return Err(refuse(Fault::new(
                format!("the op {other:?} is none of c, r, u, d and t"),
                "correct the event",
            )));
        }
        None => {
            let remedy =
                "send whole events; for those that a transform has flattened, give --format jsonl and --op-column";
            return Err(refuse(Fault::new("the event has no `op`", remedy)));
        }
    }
    // All rows are made before any is added, so that a fault leaves no table with a part of the event.
    let mut rows = Vec::new();
    for (position, table) in tables.iter_mut().enumerate() {
        if table.takes(event).map_err(refuse)? {
            table.follow_schema(outer.schema, line)?;
            rows.push((position, table.rows_of(event).map_err(refuse)?));
        }
    }
    rows.iter().try_for_each(|(position, rows)| tables[*position].push(at, rows)).map(|()| !rows.is_empty())
}
