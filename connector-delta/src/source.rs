//! A Delta table as a source: its rows, or its changes since the version that was last taken.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use chrono::DateTime;
use merge_core::kit::{Checkpoint, Contents, LOG_TIME, Portion, Reached, Source, Wanted, encode};
use merge_core::{Batches, Error, ErrorKind, Result};
use merge_lake::read::one_after_another;
use merge_lake::read::scan::scan_columns;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::data::{CHANGE_TYPE, ChangeReader, LostKeys};
use crate::destination::DeltaLake;
use crate::log::{Version, actions_of};

/// What a table stores of the one that it follows.
#[derive(Serialize, Deserialize)]
struct State {
    id: String,
    version: u64,
    /// That version's time, in microseconds since 1970.
    time: i64,
    /// The name, the stored name and the type of each column.
    columns: Vec<[String; 3]>,
    partition_by: Vec<String>,
}

/// One reading of a Delta table.
#[derive(Debug)]
pub struct DeltaSource {
    lake: DeltaLake,
    wanted: Wanted,
    checkpoint: Option<Checkpoint>,
    is_done: bool,
}

impl DeltaSource {
    /// The wanted table of the `lake`, or else that itself.
    pub fn new(lake: DeltaLake, wanted: Wanted) -> Self {
        Self { lake, wanted, checkpoint: None, is_done: false }
    }

    fn read(&self) -> Result<Portion> {
        let name = self.wanted.source.as_deref().unwrap_or_default();
        let log = self.lake.places.log(name)?;
        let origin = log.storage.to_string();
        let missing =
            || Error::new(ErrorKind::NotFound, format!("{origin} is no Delta table")).with_remedy("check its path");
        let version = log.at(self.lake.version)?.ok_or_else(missing)?;
        let all = version.layout.table.schema();
        let chosen = self.wanted.choose(&all.fields().iter().map(|field| field.name().as_str()).collect::<Vec<_>>())?;
        let columns = Arc::new(all.project(&chosen)?);
        if self.wanted.changes {
            return self.read_changes(version, columns, origin);
        }
        let chunks = Box::new(scan_columns(version, Arc::clone(&columns))?.map(|rows| rows.map(Into::into)));
        Ok(Portion {
            table: 0,
            origin,
            contents: Contents::Rows,
            key: Vec::new(),
            schema: columns,
            chunks,
            reached: None,
        })
    }

    fn read_changes(&self, version: Arc<Version>, columns: SchemaRef, origin: String) -> Result<Portion> {
        let parse = |own: &Checkpoint| serde_json::from_str::<State>(&own.state).map(|state| (state, own.is_given_up));
        let old = self.checkpoint.as_ref().map(parse).transpose();
        let old = old.map_err(|_| Error::destination("the table's position cannot be read", "upgrade mergesink"))?;
        let mut state = state_of(&version, &columns);
        let reader = ChangeReader::new(&version, Arc::clone(&columns))?;
        let (is_log, has_times) = (self.wanted.write.logs_changes(), self.wanted.keeps_history());
        let (contents, stamp, rows) = match old {
            Some((old, false)) => {
                let stamp = Stamp { has_version: true, is_log, has_times };
                let rows = self.commits_since(&old, &mut state, (&version, &columns, reader), stamp, &origin)?;
                (Contents::Commits, stamp, rows)
            }
            given_up => {
                let old = given_up.map(|(old, _)| old);
                let actions = actions_of(version.storage.as_ref(), state.version)?.unwrap_or_default();
                state.time = time_of(&actions, old.as_ref().map_or(0, |old| old.time));
                let contents = Contents::Copy {
                    time: DateTime::from_timestamp_micros(state.time).unwrap_or_default(),
                    has_distinct_keys: false,
                    has_other_columns: old
                        .is_some_and(|old| old.columns.iter().any(|own| !state.columns.contains(own))),
                };
                let (stamp, rows) =
                    (Stamp { has_version: is_log, is_log, has_times }, scan_columns(version, Arc::clone(&columns))?);
                (
                    contents,
                    stamp,
                    stamp.on(if is_log { reader.marked(rows, "insert") } else { rows }, state.version, state.time),
                )
            }
        };
        let reached = Reached { state: encode(&state)?, place: format!("version {}", state.version) };
        let chunks = Box::new(rows.map(|rows| rows.map(Into::into)));
        Ok(Portion {
            table: 0,
            origin,
            contents,
            key: Vec::new(),
            schema: stamp.schema(&columns),
            chunks,
            reached: Some(Box::new(|| Ok(reached))),
        })
    }

    /// The changes after the `old` version, up to that of the `state`, which gets its time.
    fn commits_since(
        &self,
        old: &State,
        state: &mut State,
        (version, columns, reader): (&Arc<Version>, &SchemaRef, Arc<ChangeReader>),
        stamp: Stamp,
        origin: &str,
    ) -> Result<Batches> {
        let remedy = format!("run it once with --copy-again {}", self.wanted.write.table_or_all());
        let origin = origin.to_owned();
        let broken =
            move |reason: String| Error::input(format!("{origin} cannot be followed any further: {reason}"), &remedy);
        if let Some(reason) = breakage(old, state, version)? {
            return Err(broken(reason));
        }
        let (storage, mut times) = (Arc::clone(&version.storage), Vec::new());
        let gone = |number: u64| format!("its log no longer has version {number}");
        state.time = old.time;
        for number in old.version + 1..=state.version {
            state.time =
                time_of(&actions_of(storage.as_ref(), number)?.ok_or_else(|| broken(gone(number)))?, state.time);
            times.push((number, state.time));
        }
        let names: Vec<&str> = columns.fields().iter().map(|field| field.name().as_str()).collect();
        // A key that is derived is none of the source's.
        let key = self.wanted.key_among(&names).ok().filter(|key| !key.is_empty() && !stamp.is_log);
        let lost = Arc::new(Mutex::new(key.map(|key| LostKeys::new(columns, key)).transpose()?));
        let (own, marker, version, columns) =
            (Arc::clone(&lost), Arc::clone(&reader), Arc::clone(version), Arc::clone(columns));
        let (last, last_time) = (state.version, state.time);
        let survivors = move || {
            let rows = own.lock().take().map(|lost| lost.survivors(version, columns));
            Ok(stamp.on(marker.marked(one_after_another(rows.into_iter()), "update_postimage"), last, last_time))
        };
        let read = move |(number, time)| {
            let actions =
                actions_of(storage.as_ref(), number)?.ok_or_else(|| Error::new(ErrorKind::Input, gone(number)))?;
            let lost = Arc::clone(&lost);
            let note = move |rows| lost.lock().as_mut().map_or(Ok(()), |lost| lost.note(&rows, number)).map(|()| rows);
            let rows = Arc::clone(&reader).read(&actions, !stamp.is_log)?.map(move |rows| rows.and_then(&note));
            Ok(stamp.on(Box::new(rows), number, time))
        };
        let parts = times.into_iter().map(read).chain(std::iter::once_with(survivors));
        // A vacuum may have removed the files.
        let explain = move |error: Error| if error.is_transient() { error } else { broken(error.reason().to_owned()) };
        Ok(Box::new(one_after_another(parts).map(move |rows| rows.map_err(&explain))))
    }
}

fn state_of(version: &Version, columns: &Schema) -> State {
    let column = |field: &Arc<Field>| {
        let stored = version.layout.stored_name(field.name()).unwrap_or_default();
        [field.name().clone(), stored.to_owned(), field.data_type().to_string()]
    };
    State {
        id: version.metadata.other.get("id").and_then(Value::as_str).unwrap_or_default().to_owned(),
        version: version.number(),
        time: 0,
        columns: columns.fields().iter().map(column).collect(),
        partition_by: version.metadata.partition_columns.clone(),
    }
}

/// Why the changes since the `old` state do not tell all.
fn breakage(old: &State, now: &State, version: &Version) -> Result<Option<String>> {
    if old.id != now.id || old.version > now.version {
        return Ok(Some("it is not the table that was copied, or is at an earlier version".to_owned()));
    }
    if let Some([name, ..]) = old.columns.iter().find(|column| !now.columns.contains(column)) {
        return Ok(Some(format!("its column `{name}` is dropped, renamed, retyped or left out")));
    }
    if old.partition_by != now.partition_by {
        return Ok(Some("it is partitioned in another way".to_owned()));
    }
    let added: Vec<&String> =
        now.columns.iter().filter(|own| !old.columns.contains(own)).map(|[name, ..]| name).collect();
    let then = (!added.is_empty()).then(|| version.back_to(old.version)).transpose()?;
    let was_there = |name: &&String| then.as_ref().is_some_and(|then| then.layout.table.column(name).is_some());
    Ok(added.into_iter().find(was_there).map(|name| format!("its column `{name}` was not copied")))
}

/// A commit's time. As in Delta's own readers, it is at least a millisecond after the `last`.
fn time_of(actions: &[Value], last: i64) -> i64 {
    let info = actions.iter().find_map(|action| action.get("commitInfo"));
    let milliseconds = info.and_then(|info| info["inCommitTimestamp"].as_i64().or(info["timestamp"].as_i64()));
    milliseconds.unwrap_or(0).saturating_mul(1000).max(last + 1000)
}

/// Which facts of their commit the rows get.
#[derive(Clone, Copy)]
struct Stamp {
    /// Such rows also have their change type.
    has_version: bool,
    /// A log of the changes stores their time, and a history goes by it.
    is_log: bool,
    has_times: bool,
}

impl Stamp {
    fn columns(self, count: usize, version: u64, time: i64) -> impl Iterator<Item = (&'static str, ArrayRef)> {
        let versions: ArrayRef = Arc::new(Int64Array::from_value(version.cast_signed(), count));
        let times: ArrayRef = Arc::new(TimestampMicrosecondArray::from_value(time, count).with_timezone("UTC"));
        let all = [
            (self.has_version, "_commit_version", versions),
            (self.is_log, "_commit_timestamp", Arc::clone(&times)),
            (self.has_times, LOG_TIME, times),
        ];
        all.into_iter().filter(|(is_wanted, ..)| *is_wanted).map(|(_, name, values)| (name, values))
    }

    fn schema(self, columns: &Schema) -> SchemaRef {
        let change_type = self.has_version.then(|| Field::new(CHANGE_TYPE, DataType::Utf8, true));
        let more = self.columns(0, 0, 0).map(|(name, values)| Field::new(name, values.data_type().clone(), true));
        let more = change_type.into_iter().chain(more).map(Arc::new);
        Arc::new(Schema::new(columns.fields().iter().cloned().chain(more).collect::<Vec<_>>()))
    }

    fn on(self, rows: Batches, version: u64, time: i64) -> Batches {
        Box::new(rows.map(move |rows| {
            let (schema, columns, count) = rows?.into_parts();
            let own = schema.fields().iter().map(|field| field.name().as_str()).zip(columns);
            let more: Vec<(&str, ArrayRef)> = self.columns(count, version, time).collect();
            Ok(RecordBatch::try_from_iter_with_nullable(own.chain(more).map(|(name, values)| (name, values, true)))?)
        }))
    }
}

impl Source for DeltaSource {
    fn name(&self) -> String {
        "change data feed".to_owned()
    }

    fn resume(&mut self, checkpoints: Vec<Option<Checkpoint>>) -> Result<()> {
        (self.checkpoint, self.is_done) = (checkpoints.into_iter().flatten().next(), false);
        Ok(())
    }

    fn next(&mut self) -> Result<Option<Vec<Portion>>> {
        if std::mem::replace(&mut self.is_done, true) { Ok(None) } else { Ok(Some(vec![self.read()?])) }
    }
}
