//! Reads what each row asks for from its marker, and which of its cells are only placeholders.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::compute::kernels::cmp::not_distinct;
use arrow::compute::nullif;
use arrow::datatypes::{DataType, Schema};
use futures::{StreamExt, TryStreamExt};
use tokio::task::spawn_blocking;

use super::choices::Mode;
use super::write::Write;
use crate::cast::{plain_type, show_value, to_type};
use crate::contract::{Error, ErrorKind, Name, Result, positions};
use crate::input::{Chunk, Input};

/// The op column of Delta's change data feed, and the columns that come with it.
pub(super) const CHANGE_TYPE: &str = "_change_type";
pub(crate) const COMMIT_VERSION: &str = "_commit_version";
const COMMIT_TIMESTAMP: &str = "_commit_timestamp";

/// The op column of SQL Server's change tables, and the columns that order their rows.
const OPERATION: &str = "__$operation";
pub(super) const CHANGE_TABLE_ORDER: [&str; 4] = ["__$start_lsn", "__$command_id", "__$seqval", OPERATION];

/// What Debezium sends in place of a large value that has not changed.
pub const UNAVAILABLE: &str = "__debezium_unavailable_value";

/// What one input row asks for. Tables store the codes, so new ones go last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub(crate) enum Event {
    Insert,
    Update,
    Upsert,
    Delete,
    /// A row as it was before an update. It is a delete, unless the update keeps the key.
    Before,
    /// A row after an update, which is an upsert since its key may have changed.
    After,
    Truncate,
    /// A row whose marker is mapped to `skip`, or fits no clause of a merge.
    PassedOver,
    /// A bad row, which fails the write or is set aside.
    Rejected,
}

impl Event {
    /// Whether the row's values are written, beyond its key and its sequence.
    pub(crate) fn brings_values(self) -> bool {
        matches!(self, Self::Insert | Self::Update | Self::Upsert | Self::After)
    }

    pub(crate) fn has_key(self) -> bool {
        !matches!(self, Self::Truncate | Self::PassedOver | Self::Rejected)
    }
}

/// What each marker means in one write.
pub(crate) struct Markers {
    /// The markers in lower case. The first of a spelling counts.
    known: Vec<(String, Event)>,
    /// The event of any other marker.
    other: Event,
}

impl Markers {
    pub(crate) fn new(write: &Write) -> Result<Self> {
        let upserts = write.upsert || write.mode != Mode::Merge;
        let (insert, update) = if upserts { (Event::Upsert, Event::Upsert) } else { (Event::Insert, Event::Update) };
        let meanings = [
            ("i", insert),
            ("u", update),
            ("d", Event::Delete),
            ("before", Event::Before),
            ("after", Event::After),
            ("truncate", Event::Truncate),
            ("skip", Event::PassedOver),
        ];
        let mut markers: Vec<(String, Event)> = Vec::new();
        for (marker, meaning) in &write.op_map {
            let known = meanings.iter().find(|(name, _)| name.eq_ignore_ascii_case(meaning));
            let known = known
                .ok_or_else(|| Error::unknown_name("meaning in --op-map", meaning, meanings.map(|pair| pair.0)))?;
            if markers.iter().any(|(earlier, event)| *earlier == marker.to_lowercase() && *event != known.1) {
                return Err(Error::usage(
                    format!("--op-map gives `{marker}` two meanings, since letter case does not count"),
                    "keep one of them",
                ));
            }
            markers.push((marker.to_lowercase(), known.1));
        }
        let images = [insert, Event::Before, Event::After, Event::Delete];
        let row_kinds = ["+i", "-u", "+u", "-d"].into_iter().zip(images);
        let change_types = ["insert", "update_preimage", "update_postimage", "delete"].into_iter().zip(images);
        let usual = meanings.into_iter().take(3).chain(row_kinds).chain(change_types.filter(|_| is_delta_feed(write)));
        // The last stands for an insert or an update among net changes.
        let operations = ["2", "3", "4", "1", "5"].into_iter().zip(images.into_iter().chain([Event::Upsert]));
        let usual = usual.chain(operations.filter(|_| is_change_table(write)));
        markers.extend(usual.map(|(marker, event)| (marker.to_owned(), event)));
        Ok(Self {
            known: markers,
            other: if write.passes_unknown_markers_over() { Event::PassedOver } else { Event::Rejected },
        })
    }

    /// The event of each row, by the chunk's column at `position`. NULL is the empty marker.
    pub(crate) fn read(&self, chunk: &Chunk, position: usize) -> Result<Vec<Event>> {
        let markers = chunk.rows.column(position);
        let markers = to_type(markers, &DataType::Utf8)
            .map_err(|misfit| misfit.explain(markers, |row| chunk.origin.locate(row)))?;
        let event = |marker: &str| {
            let lowered = (!marker.is_ascii()).then(|| marker.to_lowercase());
            let marker = lowered.as_deref().unwrap_or(marker);
            self.known.iter().find(|(known, _)| known.eq_ignore_ascii_case(marker)).map_or(self.other, |known| known.1)
        };
        Ok(markers.as_string::<i32>().iter().map(|marker| event(marker.unwrap_or_default())).collect())
    }
}

/// The error for a row whose marker, in the chunk's column at `position`, has no meaning.
pub(crate) fn unknown_marker(chunk: &Chunk, position: usize, row: usize) -> Error {
    let texts = to_type(&chunk.rows.column(position).slice(row, 1), &DataType::Utf8).ok();
    let marker = texts.as_ref().and_then(|texts| texts.as_string::<i32>().iter().next()?).unwrap_or_default();
    let (what, entry) = match marker {
        "" => ("the marker is empty or NULL".to_owned(), String::new()),
        _ if marker.len() > 40 || marker.contains([',', '=', '\'']) => (
            format!("the marker {} is not i, u or d", show_value(chunk.rows.column(position), row)),
            "MARKER".to_owned(),
        ),
        _ => (format!("the marker {marker:?} is not i, u or d"), marker.to_owned()),
    };
    Error::new(ErrorKind::BadRow, format!("{}: {what}", chunk.origin.locate(row)))
        .in_column(chunk.rows.schema_ref().field(position).name())
        .with_remedy(format!("say what it means with --op-map '{entry}=u' (or i, d or truncate), or pass such rows over with --op-map '{entry}=skip'"))
}

pub(crate) fn is_delta_feed(write: &Write) -> bool {
    write.op_column.as_ref().is_some_and(|name| Name::parse(name).as_str().eq_ignore_ascii_case(CHANGE_TYPE))
}

pub(super) fn is_change_table(write: &Write) -> bool {
    write.op_column.as_ref().is_some_and(|name| Name::parse(name).as_str().eq_ignore_ascii_case(OPERATION))
}

/// Whether a column belongs to the write's kind of feed, and not to its rows.
pub(crate) fn describes_feed(name: &str, write: &Write) -> bool {
    is_delta_feed(write) && [COMMIT_VERSION, COMMIT_TIMESTAMP].contains(&name)
        || is_change_table(write) && name.starts_with("__$")
}

/// Marks the cells that hold the write's `unchanged_value`, or else Debezium's, before any type is guessed or cast. A key is taken as it is.
pub(crate) fn without_placeholders(input: Input, write: &Write) -> Input {
    let usual = write.takes("unchanged_value").then(|| UNAVAILABLE.to_owned());
    let Some(placeholder) = write.unchanged_value.clone().or(usual) else { return input };
    let shared = Arc::new((placeholder, positions(&input.schema, write.key.iter().chain(&write.op_column))));
    let chunks = input.chunks.and_then(move |chunk| {
        let shared = Arc::clone(&shared);
        async move { spawn_blocking(move || mark_placeholders(chunk, &shared.0, &shared.1)).await? }
    });
    Input { chunks: chunks.boxed(), ..input }
}

fn mark_placeholders(mut chunk: Chunk, placeholder: &str, literal: &[usize]) -> Result<Chunk> {
    let placeholder = StringArray::new_scalar(placeholder);
    for position in (0..chunk.rows.num_columns()).filter(|position| !literal.contains(position)) {
        let values = chunk.rows.column(position);
        if plain_type(values.data_type()) != DataType::Utf8 {
            continue;
        }
        let texts = arrow::compute::cast(values, &DataType::Utf8)?;
        let found = not_distinct(&texts, &placeholder)?;
        if found.true_count() == 0 {
            continue;
        }
        let (mut fields, mut columns) = (chunk.rows.schema_ref().fields().to_vec(), chunk.rows.columns().to_vec());
        let field = fields[position].as_ref().clone().with_data_type(DataType::Utf8).with_nullable(true);
        let name = field.name().clone();
        (fields[position], columns[position]) = (Arc::new(field), nullif(&texts, &found)?);
        chunk.rows = RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?;
        chunk = chunk.with_unchanged(&name, found.into_parts().0)?;
    }
    Ok(chunk)
}
