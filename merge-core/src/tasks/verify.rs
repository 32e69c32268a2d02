//! Compares an input with its table. An input that is too large for memory is compared a bucket at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use futures::{StreamExt, TryStreamExt, stream};

use super::plain_rows::plain_rows;
use super::verification::{CellDifference, ColumnDifferences, Verification};
use crate::bind::{Binding, BoundIndex};
use crate::cast::{comparator, show_value};
use crate::contract::{BatchStream, Error, KeyIndex, Result};
use crate::destinations::{blocking, map_blocking, with_columns_of};
use crate::events::{Pick, Timeline, slice_row};
use crate::input::Input;
use crate::modes::divide;
use crate::spec::{Event, Write};
use crate::write::Driver;

pub(super) async fn verify(driver: &Driver, write: &Write, input: Input) -> Result<Verification> {
    let destination = driver.destination.as_ref();
    let (batch, recalled) = Box::pin(plain_rows(driver, write.as_comparison()?, input)).await?;
    let binding = Arc::clone(&batch.binding);
    if !batch.summary.partial.is_empty() && binding.write.keys_may_repeat() {
        let cause = "a key may repeat and its rows may be partial, so they do not say what the table should have";
        return Err(Error::unsupported(cause, "compare with an export that has whole rows"));
    }
    let presence = recalled.presence(destination, &write.table, &binding.write.key, false).await?;
    let is_version = |column: &BoundIndex| presence.columns().any(|own| own == binding.column(*column).name());
    // An input that has the versions' own columns is a copy of all of them.
    let presence = if binding.stored_columns().any(|own| is_version(&own)) { Default::default() } else { presence };
    let (own, columns) = (Arc::clone(&binding), compared_columns(&binding));
    let schema = binding.schema(binding.roles.key.iter().chain(&columns).copied());
    let mut stored: BatchStream = map_blocking(destination.scan(&write.table).await?, move |rows| {
        with_columns_of(&schema, &within_slice(presence.current(&rows)?, &own)?)
    });

    let mut found = Verification {
        table: destination.display_name(&write.table),
        columns: binding
            .names(&columns)
            .into_iter()
            .map(|column| ColumnDifferences { column, ..Default::default() })
            .collect(),
        rejected: batch.summary.losses.rejects.len() as u64,
        ..Verification::default()
    };
    let mut piles = None;
    if let Some(buckets) = batch.buckets() {
        piles = Some(divide(std::mem::replace(&mut stored, stream::empty().boxed()), Arc::clone(buckets), true).await?);
    }
    for bucket in 0..batch.buckets().map_or(1, |buckets| buckets.len()) {
        let Some(timeline) = batch.timeline(bucket).await? else { continue };
        let mut comparison = blocking(move || Comparison::new(timeline, found)).await?;
        if let Some(piles) = piles.clone() {
            comparison =
                blocking(move || piles.batches(bucket).try_fold(comparison, |own, rows| own.with(&rows?))).await?;
        } else {
            while let Some(rows) = stored.try_next().await? {
                comparison = blocking(move || comparison.with(&rows)).await?;
            }
        }
        found = blocking(move || Ok(comparison.finish())).await?;
    }
    found.columns.retain(|column| column.count > 0);
    Ok(found)
}

fn compared_columns(binding: &Binding) -> Vec<BoundIndex> {
    binding.roles.updated.iter().copied().filter(|&column| binding.is_stored(column)).collect()
}

/// The rows that `--where` selects.
fn within_slice(rows: RecordBatch, binding: &Binding) -> Result<RecordBatch> {
    let Some(slice) = slice_row(binding)? else { return Ok(rows) };
    let mut is_inside = vec![false; rows.num_rows()];
    for (row, _) in KeyIndex::of(slice.columns())?.0.find(with_columns_of(slice.schema_ref(), &rows)?.columns())? {
        is_inside[row] = true;
    }
    Ok(filter_record_batch(&rows, &BooleanArray::from(is_inside))?)
}

/// The rows that a bucket's keys should have, beside the stored rows that have been seen so far. Its methods block.
struct Comparison {
    timeline: Arc<Timeline>,
    columns: Vec<BoundIndex>,
    /// Each key's last event, unless that deletes it. A key's number in the index is its position here.
    wanted: Vec<Pick>,
    index: KeyIndex,
    is_seen: Vec<bool>,
    found: Verification,
}

impl Comparison {
    fn new(timeline: Arc<Timeline>, found: Verification) -> Result<Self> {
        let (binding, mut last) = (&timeline.events.binding, vec![None; timeline.keys.len()]);
        for step in &timeline.steps {
            match step.event {
                Event::Truncate => last.fill(None),
                event => last[step.key as usize] = event.brings_values().then_some(Pick::from(step.at)),
            }
        }
        let wanted: Vec<Pick> = last.into_iter().flatten().collect();
        let index =
            KeyIndex::of(&binding.by_meaning(timeline.events.gather(&wanted, &binding.roles.key)?.columns()))?.0;
        Ok(Self {
            columns: compared_columns(binding),
            is_seen: vec![false; wanted.len()],
            wanted,
            index,
            found,
            timeline,
        })
    }

    /// Takes stored rows, which have the key and then the compared columns.
    fn with(mut self, stored: &RecordBatch) -> Result<Self> {
        let (events, binding) = (&self.timeline.events, &self.timeline.events.binding);
        let (key, values) = stored.columns().split_at(binding.roles.key.len());
        let mut pairs = self.index.find(&binding.by_meaning(key))?;
        pairs.retain(|&(_, key)| !std::mem::replace(&mut self.is_seen[key as usize], true));
        let mut is_extra = vec![true; stored.num_rows()];
        pairs.iter().for_each(|&(row, _)| is_extra[row] = false);
        for row in (0..stored.num_rows()).filter(|&row| is_extra[row]) {
            self.found.extra.add(|| show_key(binding, key, row));
        }

        let picks: Vec<Pick> = pairs.iter().map(|&(_, key)| self.wanted[key as usize]).collect();
        let (given, mut differs) = (events.gather(&picks, &self.columns)?, vec![false; picks.len()]);
        for (nth, (&column, stored)) in self.columns.iter().zip(values).enumerate() {
            let compare = comparator(given.column(nth), stored, binding.column(column))?;
            for (pair, (&(row, _), Pick { last, .. })) in pairs.iter().zip(&picks).enumerate() {
                let is_brought = || events.chunks[last.chunk as usize].brings(column, last.row as usize);
                if compare(pair, row).is_ne() && is_brought() {
                    differs[pair] = true;
                    self.found.columns[nth].add(|| CellDifference {
                        key: show_key(binding, key, row),
                        input: show_value(given.column(nth), pair),
                        table: show_value(stored, row),
                    });
                }
            }
        }
        for (&(row, _), differs) in pairs.iter().zip(differs) {
            match differs {
                true => self.found.different.add(|| show_key(binding, key, row)),
                false => self.found.equal += 1,
            }
        }
        Ok(self)
    }

    fn finish(mut self) -> Verification {
        for (pick, _) in self.wanted.iter().zip(&self.is_seen).filter(|(_, is_seen)| !**is_seen) {
            self.found.missing.add(|| self.timeline.events.show_key(pick.last));
        }
        self.found
    }
}

fn show_key(binding: &Binding, key: &[ArrayRef], row: usize) -> String {
    let pairs = binding.names(&binding.roles.key).into_iter().zip(key);
    pairs.map(|(name, values)| format!("{name} = {}", show_value(values, row))).collect::<Vec<_>>().join(", ")
}
