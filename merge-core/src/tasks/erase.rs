//! Removes some keys from a table for good: from its rows and their versions, its record and its rejects tables.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use chrono::Utc;
use serde::Serialize;

use super::erased_rejects::rejects_to_erase;
use super::plain_rows::plain_rows;
use super::upkeep::{as_task, commit, no_such_table, with_redo};
use crate::contract::{Action, Atomicity, Counts, Destination, Part, Result, Table, TablePlan, distinct_rows};
use crate::destinations::{blocking, read_by_keys, with_columns_of};
use crate::events::Pick;
use crate::input::Input;
use crate::modes::{Lowering, ready};
use crate::past::NewPast;
use crate::record::{self, LAST_WRITE_KEY, Recalled, RecordChange, Task, WriteEntry, read_writes};
use crate::spec::Write;
use crate::write::{Driver, resolve, stage_parts};

/// What an erasure has removed, or would remove.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Erased {
    /// The table's name.
    pub table: String,
    /// The distinct keys of the input.
    pub keys: u64,
    /// Their rows, with all versions.
    pub rows: u64,
    /// The deletes, repeats and other events of theirs that the record remembered.
    pub events: u64,
    /// Their rows in rejects tables.
    pub rejects: u64,
    /// What can no longer be done afterwards, each as a clause.
    pub costs: Vec<String>,
    /// The places that may still have their values.
    pub out_of_reach: Vec<String>,
}

pub(super) async fn erase(driver: &Driver, write: &Write, input: Input) -> Result<Erased> {
    let (destination, name) = (driver.destination.as_ref(), write.table.as_str());
    let (keys, recalled) = read_keys(driver, write, input).await?;
    let table = recalled.table.as_ref().ok_or_else(no_such_table)?;
    let mut all_keys = vec![keys.clone()];
    all_keys.extend(own_keys(destination, name, &recalled, &keys).await?);
    let mut erased =
        Erased { table: destination.display_name(name), keys: keys.num_rows() as u64, ..Erased::default() };
    if erased.keys == 0 {
        return Ok(erased);
    }
    erased.costs = costs(destination, name).await?;
    // Whatever would stop the last step has to stop the first.
    erased.out_of_reach = destination.purge(name, true).await?;

    let mut rejects_tables: BTreeMap<_, _> = recalled.profile.rejects_tables.clone();
    write.rejects_table.iter().for_each(|own| _ = rejects_tables.entry(own.clone()).or_default());
    for (own, headers) in &rejects_tables {
        let work = async {
            let Some(found) = rejects_to_erase(destination, (own, headers), &erased.table, table, &all_keys).await?
            else {
                return Ok(0);
            };
            let attempt = || delete(destination, own, std::slice::from_ref(&found), write.dry_run);
            let count = if found.num_rows() > 0 { with_redo(destination, attempt).await?.rows } else { 0 };
            destination.purge(own, write.dry_run).await.map(|_| count)
        };
        erased.rejects += work.await.map_err(|error| error.in_table(&destination.display_name(own)))?;
    }
    let deleted = with_redo(destination, || delete(destination, name, &all_keys, write.dry_run)).await?;
    (erased.rows, erased.events) = (deleted.rows, deleted.events);
    if !write.dry_run {
        erased.out_of_reach = destination.purge(name, false).await?;
    }
    erased.out_of_reach.push("backups and copies of the table, the input files, and reject files".to_owned());
    Ok(erased)
}

/// What can no longer be done once keys have been erased from an existing table.
pub(super) async fn costs(destination: &dyn Destination, name: &str) -> Result<Vec<String>> {
    let (capabilities, now) = (destination.capabilities(), Utc::now().timestamp());
    let writes = if capabilities.keeps_record() { read_writes(destination, name).await? } else { Vec::new() };
    let since_task = writes.rsplit(|(_, entry)| entry.write.task.is_some()).next().unwrap_or_default();
    let is_undoable = |WriteEntry { write, step }: &WriteEntry| {
        write.batch_id.is_some() && step.as_ref().is_some_and(|step| step.until > now)
    };
    let undoable = since_task.iter().filter(|(_, entry)| is_undoable(entry)).count();
    let costs = [
        capabilities
            .keeps_versions()
            .then(|| "time travel: no earlier version can be read or restored, nor its change data".to_owned()),
        (undoable > 0).then(|| {
            format!("undo and --redo: of the batches so far, {undoable} can be repaired now, and none afterwards")
        }),
    ];
    Ok(costs.into_iter().flatten().collect())
}

async fn read_keys(driver: &Driver, write: &Write, input: Input) -> Result<(RecordBatch, Recalled)> {
    let (batch, recalled) = Box::pin(plain_rows(driver, write.as_erasure()?, input)).await?;
    let (key, mut keys) = (&batch.binding.roles.key, Vec::new());
    for bucket in 0..batch.buckets().map_or(1, |buckets| buckets.len()) {
        let Some(timeline) = batch.timeline(bucket).await? else { continue };
        keys.push(
            timeline.events.gather(&timeline.keys.iter().map(|own| Pick::from(own.first)).collect::<Vec<_>>(), key)?,
        );
    }
    Ok((concat_batches(&batch.binding.schema(key.iter().copied()), &keys)?, recalled))
}

/// If the `keys` are of other columns than the table's key: that of their rows. Other versions may differ in those.
async fn own_keys(
    destination: &dyn Destination,
    name: &str,
    recalled: &Recalled,
    keys: &RecordBatch,
) -> Result<Option<RecordBatch>> {
    let (key, table) = (&recalled.profile.kind.key, recalled.table.as_ref().ok_or_else(no_such_table)?);
    if keys.schema_ref().fields().iter().all(|field| key.contains(field.name())) || key.is_empty() {
        return Ok(None);
    }
    other_columns(destination, (name, table), keys, key).await.map(Some)
}

/// The distinct values of some `columns` in the rows of the `keys`.
async fn other_columns(
    destination: &dyn Destination,
    (name, table): (&str, &Table),
    keys: &RecordBatch,
    columns: &[String],
) -> Result<RecordBatch> {
    let schema = Table::new(columns.iter().filter_map(|name| table.column(name).cloned()).collect()).nullable_schema();
    let rows = read_by_keys(destination, (name, table), keys, columns).await?;
    let rows = rows.iter().map(|rows| with_columns_of(&schema, rows)).collect::<Result<Vec<_>>>()?;
    blocking(move || distinct_rows(&concat_batches(&schema, &rows)?)).await
}

struct Deleted {
    rows: u64,
    events: u64,
}

/// Deletes the rows of the last of some sets of keys, and the remembered events of all, in one commit.
async fn delete(destination: &dyn Destination, name: &str, all_keys: &[RecordBatch], dry_run: bool) -> Result<Deleted> {
    let recalled = Recalled::read(destination, &Write::upsert(name), vec![LAST_WRITE_KEY.to_owned()]).await?;
    let (table, mut keys) = (recalled.table.clone().ok_or_else(no_such_table)?, all_keys[all_keys.len() - 1].clone());
    let (kind, is_convergent) =
        (&recalled.profile.kind, destination.capabilities().atomicity() == Atomicity::Convergent);
    // Such a destination matches rows by their whole primary key.
    if is_convergent && !kind.key.is_empty() {
        let whole: Vec<String> =
            kind.key.iter().chain(kind.history.iter().flat_map(|own| own.first())).cloned().collect();
        keys = other_columns(destination, (name, &table), &keys, &whole).await?;
    }
    let key: Vec<String> = keys.schema_ref().fields().iter().map(|field| field.name().clone()).collect();
    let (change, events) = forget(destination, name, &recalled, all_keys).await?;
    if dry_run {
        let rows = read_by_keys(destination, (name, &table), &keys, &key).await?;
        return Ok(Deleted { rows: rows.iter().map(|rows| rows.num_rows() as u64).sum(), events });
    }
    let plan = TablePlan {
        key,
        reads: true,
        deletes_keys: true,
        recalled: recalled.answer.clone(),
        ..TablePlan::for_reading(name, Some(table))
    };
    let (mut session, mut resolved) = (destination.begin(std::slice::from_ref(&plan)).await?, Counts::default());
    let staged = async {
        let mut parts =
            ready(Vec::from_iter((keys.num_rows() > 0).then(|| Part::new(Action::Delete, keys.clone(), &[]))));
        if is_convergent {
            let (own, counts) = resolve(parts, &plan, &mut Lowering::new(session.as_mut(), 0, &plan, None)).await?;
            (parts, resolved) = (ready(own), counts);
        }
        stage_parts(parts, session.as_mut(), 0).await?;
        plan.recalled.as_ref().map(|_| as_task(Task::Erase, change, resolved)).transpose()
    };
    let staged = staged.await;
    Ok(Deleted { rows: commit(session, staged).await?.deleted + resolved.deleted, events })
}

/// The change that takes the keys' events out of the record, and all that was kept for repairs. Also returns how many
/// events go.
async fn forget(
    destination: &dyn Destination,
    name: &str,
    recalled: &Recalled,
    all_keys: &[RecordBatch],
) -> Result<(RecordChange, u64)> {
    let (Some(_), Some(table)) = (&recalled.answer, &recalled.table) else { return Ok(Default::default()) };
    let (mut change, mut events) = (RecordChange::default(), 0);
    if recalled.index.len() > 0 {
        let (mut past, all_keys) = (recalled.index.open_all(destination, name, table).await?, all_keys.to_vec());
        (change, events) = blocking(move || {
            let mut kept = past.recall.of_keys.clone();
            for keys in &all_keys {
                let columns = keys.schema_ref().fields().iter().map(|field| past.layout().table.column(field.name()));
                let values: Vec<ArrayRef> = keys.columns().to_vec();
                kept = kept.without(&columns.flatten().collect::<Vec<_>>(), &values)?;
            }
            let gone = (past.recall.of_keys.len() - kept.len()) as u64;
            past.replace(kept, past.recall.of_table.clone());
            Ok((past.change(&NewPast::default(), 0)?.0, gone))
        })
        .await?;
    }
    change.expired.extend(record::expired(Utc::now()));
    let writes = read_writes(destination, name).await?;
    change.expired.extend(writes.iter().filter_map(|(_, entry)| entry.step.as_ref()?.page_keys()));
    Ok((change, events))
}
