//! What holds for a keyed batch as a whole, gathered a chunk at a time.

use std::collections::BTreeSet;

use arrow::array::{Array, BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch};
use rayon::prelude::*;

use super::event_chunk::EventChunk;
use super::faults::Losses;
use super::images::ChangedKeys;
use crate::bind::{Binding, BoundIndex, Position};
use crate::contract::{Feature, Result, distinct_rows};
use crate::spec::Event;

#[derive(Default)]
pub(crate) struct Summary {
    /// The columns that some rows leave unchanged.
    pub(crate) partial: BTreeSet<BoundIndex>,
    pub(crate) truncates: bool,
    /// Whether any row deletes one key or all.
    pub(crate) deletes: bool,
    /// Whether any row is more than a delete.
    pub(crate) brings_values: bool,
    /// Whether any such row lacks its identity.
    pub(crate) has_unnumbered_rows: bool,
    /// The earliest and the latest sequence, if the table remembers events.
    pub(crate) earliest: Option<Position>,
    pub(crate) latest: Option<Position>,
    pub(crate) changed_keys: ChangedKeys,
    pub(crate) passed_over: u64,
    pub(crate) losses: Losses,
    /// The distinct values of the columns that limit a snapshot with `--scope`.
    pub(crate) scopes: Option<RecordBatch>,
}

impl Summary {
    /// Adds the next `chunks`, and takes their losses out of them.
    pub(crate) fn add(&mut self, chunks: &mut [EventChunk], binding: &Binding) -> Result<()> {
        for chunk in chunks.iter_mut() {
            let is_partial = |column: &BoundIndex| {
                chunk.unchanged[*column].is_some()
                    || binding.ignores_nulls(*column) && chunk.rows[*column].null_count() > 0
            };
            self.partial.extend(binding.stored_columns().filter(is_partial));
            self.brings_values |= chunk.events.iter().any(|event| event.brings_values());
            if let Some(identities) = binding.roles.identity.map(|column| &chunk.rows[column]) {
                let mut rows = chunk.events.iter().enumerate();
                self.has_unnumbered_rows |= rows.any(|(row, event)| event.brings_values() && identities.is_null(row));
            }
            self.deletes |=
                chunk.events.iter().any(|event| matches!(event, Event::Delete | Event::Before | Event::Truncate));
            self.changed_keys.add(chunk, binding)?;
            self.truncates |= chunk.events.contains(&Event::Truncate);
            self.passed_over += chunk.events.iter().filter(|event| **event == Event::PassedOver).count() as u64;
            self.losses += std::mem::take(&mut chunk.losses);
        }
        if binding.remembers && !binding.roles.sequence.is_empty() {
            self.add_extremes(chunks, binding)?;
        }
        if binding.roles.scope.is_empty() {
            return Ok(());
        }
        let columns: BTreeSet<BoundIndex> =
            binding.roles.scope.iter().chain(binding.roles.slice.iter().map(|(column, _)| column)).copied().collect();
        let (columns, mut values): (Vec<BoundIndex>, Vec<_>) =
            (Vec::from_iter(columns), Vec::from_iter(self.scopes.take()));
        for chunk in chunks {
            let counts: BooleanArray = chunk.events.iter().map(|event| Some(event.has_key())).collect();
            values.push(distinct_rows(&filter_record_batch(
                &chunk.rows.project(&BoundIndex::positions(&columns))?,
                &counts,
            )?)?);
        }
        self.scopes = Some(distinct_rows(&concat_batches(&binding.schema(columns), &values)?)?);
        Ok(())
    }

    /// Whether rows change their key, and are followed through that.
    pub(crate) fn moves_rows(&self, binding: &Binding) -> bool {
        let is_needed = binding.capabilities.takes_steps()
            || self.leaves_cells_out(binding)
            || self.changed_keys.is_chained
            || !binding.open_shift.left.is_empty();
        self.changes_keys()
            && is_needed
            && binding.validity.is_none()
            && binding.roles.soft_delete.is_none()
            && binding.capabilities.has(Feature::StoredRows)
    }

    /// Whether a stored row has more than the batch's updates bring, apart from what marks it as a version or as deleted.
    pub(crate) fn leaves_cells_out(&self, binding: &Binding) -> bool {
        let (roles, validity) = (&binding.roles, binding.validity.iter().flat_map(|own| own.columns()));
        let mut marks: Vec<String> = validity.map(|own| binding.table[own].name().to_owned()).collect();
        marks.extend(binding.names(&roles.soft_delete));
        if binding.validity.is_some() {
            marks.extend(binding.names(&roles.identity));
        }
        let is_brought = |column: &BoundIndex| roles.key.contains(column) || roles.updated.contains(column);
        let never_updated = binding.stored_columns().filter(|column| !is_brought(column));
        let mut lacking = never_updated.map(|column| binding.column(column)).chain(binding.unbound_columns());
        !self.partial.is_empty() || lacking.any(|column| !marks.iter().any(|mark| mark == column.name()))
    }

    /// Whether a row may take a key that another has yet to leave. Only the stored rows can tell.
    pub(crate) fn may_shift_keys(&self, binding: &Binding) -> bool {
        (self.changes_keys() || binding.open_shift.is_open()) && binding.capabilities.has(Feature::StoredRows)
    }

    pub(crate) fn changes_keys(&self) -> bool {
        !self.changed_keys.hashes.is_empty()
    }

    /// Whether the destination gets the changes as [`Steps`](crate::Steps).
    pub(crate) fn takes_steps(&self, binding: &Binding) -> bool {
        binding.may_take_steps() && (binding.is_stepwise || self.moves_rows(binding))
    }

    fn add_extremes(&mut self, chunks: &[EventChunk], binding: &Binding) -> Result<()> {
        let order = binding.order();
        let of_chunk = |chunk: &EventChunk| {
            let counts = |row: usize| chunk.events[row].has_key() || chunk.events[row] == Event::Truncate;
            order.extremes(&order.values_in(&chunk.rows)?, counts)
        };
        for [earliest, latest] in chunks.par_iter().map(of_chunk).collect::<Result<Vec<_>>>()?.into_iter().flatten() {
            self.earliest = self.earliest.take().into_iter().chain([earliest]).min();
            self.latest = self.latest.take().max(Some(latest));
        }
        Ok(())
    }
}
