//! A frame's dealings with its table's memory: the past events of its keys, and the ones that it adds.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryBuilder, RecordBatch, UInt32Array};
use arrow::compute::take;

use crate::bind::{Binding, BoundIndex, Position};
use crate::contract::{Column, KeyIndex, Result};
use crate::past::{Mask, PastEvents, PastKind, PastLayout, Recall};

/// The remembered events of a bucket's keys.
#[derive(Default)]
pub(super) struct KeysPast {
    memory: Option<(Arc<Recall>, PastLayout)>,
    /// Pairs of a key and one of its events, sorted.
    owners: Vec<(u32, u32)>,
}

impl KeysPast {
    /// Finds the events of the `keys`, whose numbers are `numbers`. It blocks.
    pub(super) fn new(recall: Arc<Recall>, binding: &Binding, keys: Option<(&RecordBatch, &[u32])>) -> Result<Self> {
        let (layout, mut owners) = (PastLayout::of(binding), Vec::new());
        if let Some((keys, numbers)) = keys
            && recall.of_keys.len() > 0
        {
            let (index, in_index) = KeyIndex::of(&binding.by_meaning(keys.columns()))?;
            let mut own = vec![0; index.len()];
            in_index.iter().zip(numbers).for_each(|(known, number)| own[*known as usize] = *number);
            let found = index.find(&recall.of_keys.key(&layout))?;
            owners.extend(found.into_iter().map(|(event, key)| (own[key as usize], event as u32)));
            owners.sort_unstable();
        }
        Ok(Self { memory: Some((recall, layout)), owners })
    }

    pub(super) fn of_key(&self, key: usize) -> &[(u32, u32)] {
        let rest = &self.owners[self.owners.partition_point(|owner| (owner.0 as usize) < key)..];
        &rest[..rest.iter().take_while(|owner| owner.0 as usize == key).count()]
    }
}

/// The remembered events among a frame's rows.
#[derive(Default)]
pub(super) struct FramePast<'a> {
    events: Option<PastEvents>,
    /// The rows of the truncations and snapshots. Those of the keys follow them.
    pub(super) of_table: Range<u32>,
    /// For each of the frame's columns, its bit in a mask.
    bits: Vec<Option<usize>>,
    /// The frame's columns that were [added](Recall::added), each with the latest place before that.
    pub(super) added: Vec<(BoundIndex, &'a Position)>,
}

impl<'a> FramePast<'a> {
    /// The events for some `keys`, from the frame's row `first` on. Also returns each key's rows.
    pub(super) fn new(
        past: &'a KeysPast,
        keys: Range<usize>,
        first: u32,
        columns: &[Column],
    ) -> Result<(Self, Vec<Range<u32>>)> {
        let Some((recall, layout)) = &past.memory else { return Ok(Default::default()) };
        let of_table = first..first + recall.of_table.len() as u32;
        let (mut picks, mut ranges) = (Vec::new(), Vec::new());
        for key in keys.take_while(|_| !past.owners.is_empty()) {
            let start = of_table.end + picks.len() as u32;
            picks.extend(past.of_key(key).iter().map(|(_, event)| *event));
            ranges.push(start..of_table.end + picks.len() as u32);
        }
        let events = Some(PastEvents::join(&[recall.of_table.clone(), recall.of_keys.take(picks)?], layout)?);
        let bits = columns.iter().map(|column| recall.bit(column.name())).collect();
        let added = BoundIndex::first(columns.len())
            .filter_map(|column| Some((column, recall.added.get(columns[column.0].name())?)))
            .collect();
        Ok((Self { events, of_table, bits, added }, ranges))
    }

    pub(super) fn len(&self) -> u32 {
        self.events.as_ref().map_or(0, |events| events.len() as u32)
    }

    /// The events' values of one of the frame's columns. In a history, a sequence that is not stored has none.
    pub(super) fn values(&self, column: &Column) -> Option<&ArrayRef> {
        self.events.as_ref()?.values(column.name()).filter(|values| values.data_type() == column.data_type())
    }

    pub(super) fn kind(&self, row: u32) -> PastKind {
        self.events.as_ref().map_or(PastKind::Shown, |events| events.kind((row - self.of_table.start) as usize))
    }

    pub(super) fn brings(&self, row: u32, column: BoundIndex) -> bool {
        self.has(PastEvents::brought, row, column)
    }

    pub(super) fn keeps(&self, row: u32, column: BoundIndex) -> bool {
        self.has(PastEvents::kept, row, column)
    }

    fn has(&self, mask: fn(&PastEvents, usize) -> &[u8], row: u32, column: BoundIndex) -> bool {
        let (Some(events), Some(event)) = (&self.events, row.checked_sub(self.of_table.start)) else { return false };
        self.bits[column].is_some_and(|bit| Mask::has(mask(events, event as usize), bit))
    }
}

/// One event to remember, by the frame's rows.
#[derive(Clone, Copy)]
pub(super) struct Note {
    pub(super) kind: PastKind,
    pub(super) key_row: u32,
    /// Where its place is in the order's columns.
    pub(super) place: u32,
}

/// The events that a frame's keys add to the table's memory.
#[derive(Default)]
pub(super) struct Notes {
    notes: Vec<Note>,
    masks: [BinaryBuilder; 2],
    /// For each column with kept values, pairs of a note and the row of its value.
    values: BTreeMap<BoundIndex, Vec<(usize, u32)>>,
    mask: Mask,
}

impl Notes {
    /// Adds an event that has `brought` some columns, and whose values are `kept` for some.
    pub(super) fn push(
        &mut self,
        past: &FramePast,
        note: Note,
        brought: impl IntoIterator<Item = BoundIndex>,
        kept: impl IntoIterator<Item = (BoundIndex, u32)>,
    ) {
        self.mask.0.clear();
        self.mask.extend(brought.into_iter().filter_map(|column| past.bits[column]));
        self.masks[0].append_value(&self.mask.0);
        self.mask.0.clear();
        for (column, row) in kept {
            self.mask.extend(past.bits[column]);
            self.values.entry(column).or_default().push((self.notes.len(), row));
        }
        self.masks[1].append_value(&self.mask.0);
        self.notes.push(note);
    }

    /// The events, from the frame's `values` of its `columns`.
    pub(super) fn into_events(
        mut self,
        values: &[ArrayRef],
        columns: &[Column],
        binding: &Binding,
    ) -> Result<Option<PastEvents>> {
        if self.notes.is_empty() {
            return Ok(None);
        }
        let rows = |row: fn(&Note) -> u32| UInt32Array::from_iter_values(self.notes.iter().map(row));
        // A history's times are in the first column after the bound ones.
        let order = match binding.validity {
            Some(_) => vec![BoundIndex(binding.columns.len())],
            None => binding.roles.sequence.clone(),
        };
        let (key_rows, places) = (rows(|note| note.key_row), rows(|note| note.place));
        let mut picks: Vec<_> = binding.roles.key.iter().map(|&column| (column, key_rows.clone())).collect();
        picks.extend(order.into_iter().map(|column| (column, places.clone())));
        for (column, kept) in self.values {
            let mut rows = vec![None; self.notes.len()];
            kept.into_iter().for_each(|(note, row)| rows[note] = Some(row));
            picks.push((column, rows.into()));
        }
        let taken = picks
            .iter()
            .map(|(column, rows)| Ok((columns[column.0].name().to_owned(), take(&values[column.0], rows, None)?)));
        let kinds: Vec<PastKind> = self.notes.iter().map(|note| note.kind).collect();
        let masks = self.masks.each_mut().map(BinaryBuilder::finish);
        PastEvents::new(&kinds, masks, taken.collect::<Result<Vec<_>>>()?).map(Some)
    }
}
