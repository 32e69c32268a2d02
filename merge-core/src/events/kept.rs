//! A batch's events as they are kept for a repair, and the input that gives them again.
//!
//! Kept events are Arrow rows. Three columns of their own come first. Each column of the batch follows after a dot, and
//! the cells that it leaves unchanged after a question mark. Tables store them, so that must stay the same.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray, UInt8Array, UInt32Array, new_null_array,
};
use arrow::compute::{filter_record_batch, interleave, take_record_batch};
use arrow::datatypes::{UInt8Type, UInt32Type};

use super::event_chunk::EventChunk;
use super::keyed::RowRef;
use super::timeline::Timeline;
use crate::bind::{Binding, BoundIndex, ColumnSource};
use crate::contract::{Error, Result};
use crate::input::Chunk;
use crate::spec::{Event, REPLAY_MARKER};

const EVENT: &str = "event";
/// How many truncations came before it.
const EPOCH: &str = "epoch";
/// Whether its updated cells are left out, since its key's row has them in the version that the write made.
const IS_SHOWN: &str = "is_shown";

const PAGE_ROWS: usize = 8192;

#[derive(Clone, Copy)]
struct Pick {
    at: RowRef,
    event: Event,
    epoch: u32,
    is_shown: bool,
}

/// The events of one bucket that have to be kept.
#[derive(Default)]
pub(crate) struct Kept {
    pub(crate) events: Vec<RecordBatch>,
    /// The events of a snapshot that its version implies, unless that has rows which the snapshot lacks.
    pub(crate) implied: Vec<RecordBatch>,
}

/// How much of a batch the version that it makes will show.
pub(crate) enum Shown<'a> {
    Nothing,
    /// The cells of these events. `None` stands for every key's last event, if that adds or updates in any case.
    Events(Option<&'a [RowRef]>),
}

/// The bound columns that the input and the write's constants bring. An append is not played again, so its watermark counts too.
pub(crate) fn brought_columns(binding: &Binding) -> Vec<BoundIndex> {
    let roles = &binding.roles;
    let is_brought = |column: &BoundIndex| {
        matches!(binding.columns[*column].source, ColumnSource::Input(..) | ColumnSource::Constant(_))
            && ![roles.watermark.filter(|_| binding.write.is_keyed()), roles.time, roles.commit]
                .contains(&Some(*column))
    };
    binding.all_columns().filter(is_brought).collect()
}

/// Whether the live rows that a write leaves can stand for whole events, with no note of their keys.
pub(crate) fn may_imply_events(binding: &Binding, truncates: bool) -> bool {
    let roles = &binding.roles;
    let is_written = |column: &BoundIndex| roles.key.contains(column) || roles.updated.contains(column);
    !truncates
        && !binding.adds_flag()
        && roles.scope.is_empty()
        && roles.slice.is_empty()
        && brought_columns(binding).iter().all(is_written)
}

impl Kept {
    /// `has_truncations` is false for all buckets but one, since each has them. It blocks.
    pub(crate) fn of_timeline(timeline: &Timeline, shown: &Shown, has_truncations: bool) -> Result<Self> {
        let (events, binding) = (&timeline.events, &timeline.events.binding);
        let mut is_shown: Vec<Vec<bool>> = events.chunks.iter().map(|chunk| vec![false; chunk.events.len()]).collect();
        let mut of_keys = vec![(0_u32, None); timeline.keys.len()];
        for step in timeline.steps.iter().filter(|step| step.event.has_key()) {
            let is_written = step.event == Event::Upsert || binding.write.refuses_known_keys();
            of_keys[step.key as usize] = (of_keys[step.key as usize].0 + 1, is_written.then_some(step.at));
        }
        let mut mark = |at: RowRef| is_shown[at.chunk as usize][at.row as usize] = true;
        match shown {
            Shown::Nothing => {}
            Shown::Events(Some(rows)) => rows.iter().copied().for_each(&mut mark),
            Shown::Events(None) => of_keys.iter().filter_map(|(_, last)| *last).for_each(&mut mark),
        }
        let may_imply = may_imply_events(binding, events.summary.truncates);
        let writes = |at: RowRef, column: BoundIndex| {
            let (chunk, row) = (&events.chunks[at.chunk as usize], at.row as usize);
            chunk.brings(column, row) && !(binding.ignores_nulls(column) && chunk.rows[column].is_null(row))
        };
        let is_whole = |at: RowRef| events.summary.partial.iter().all(|&column| writes(at, column));
        // An update of no cell leaves no row in its version.
        let leaves_row = |at: RowRef| {
            binding.write.delete_missing
                || binding.write.refuses_known_keys()
                || binding.roles.updated.iter().any(|&column| writes(at, column))
        };
        let (mut kept, mut implied, mut epoch) = (Vec::new(), Vec::new(), 0);
        for step in &timeline.steps {
            let is_shown = is_shown[step.at.chunk as usize][step.at.row as usize] && leaves_row(step.at);
            let pick = Pick { at: step.at, event: step.event, epoch, is_shown };
            if step.event == Event::Truncate {
                kept.extend(has_truncations.then_some(pick));
                epoch += 1;
            } else if !(is_shown && may_imply && of_keys[step.key as usize].0 == 1 && is_whole(step.at)) {
                kept.push(pick);
            } else if binding.write.delete_missing {
                implied.push(pick);
            }
        }
        if binding.write.delete_missing {
            kept.extend(timeline.rejected.iter().map(|&at| Pick {
                at,
                event: Event::Rejected,
                epoch,
                is_shown: false,
            }));
        }
        let pages = |picks: Vec<Pick>| {
            picks
                .chunks(PAGE_ROWS.min(events.rows_per_piece()))
                .map(|picks| page(picks, &events.chunks, binding))
                .collect::<Result<Vec<_>>>()
        };
        Ok(Self { events: pages(kept)?, implied: pages(implied)? })
    }

    /// The rows that an append adds. It blocks.
    pub(crate) fn of_chunk(chunk: &EventChunk, binding: &Binding) -> Result<Vec<RecordBatch>> {
        let rows = (0..).zip(&chunk.events).filter(|(_, event)| event.brings_values());
        let picks: Vec<Pick> =
            rows.map(|(row, &event)| Pick { at: RowRef { chunk: 0, row }, event, epoch: 0, is_shown: false }).collect();
        picks.chunks(PAGE_ROWS).map(|picks| page(picks, std::slice::from_ref(chunk), binding)).collect()
    }
}

fn page(picks: &[Pick], chunks: &[EventChunk], binding: &Binding) -> Result<RecordBatch> {
    let mut columns: Vec<(String, ArrayRef)> = vec![
        (EVENT.to_owned(), Arc::new(UInt8Array::from_iter_values(picks.iter().map(|pick| pick.event as u8)))),
        (EPOCH.to_owned(), Arc::new(UInt32Array::from_iter_values(picks.iter().map(|pick| pick.epoch)))),
        (IS_SHOWN.to_owned(), Arc::new(picks.iter().map(|pick| Some(pick.is_shown)).collect::<BooleanArray>())),
    ];
    for column in brought_columns(binding) {
        let (name, null) = (binding.column(column).name(), new_null_array(binding.column(column).data_type(), 1));
        let sources: Vec<&dyn Array> =
            chunks.iter().map(|chunk| chunk.rows[column].as_ref()).chain([null.as_ref()]).collect();
        let is_left_out = |pick: &Pick| match pick.event {
            Event::Delete | Event::Truncate => binding.may_be_left_out(column),
            _ => pick.is_shown && binding.roles.updated.contains(&column),
        };
        let place = |pick: &Pick| {
            if is_left_out(pick) { (chunks.len(), 0) } else { (pick.at.chunk as usize, pick.at.row as usize) }
        };
        columns.push((format!(".{name}"), interleave(&sources, &picks.iter().map(place).collect::<Vec<_>>())?));
        let is_unchanged = |pick: &Pick| {
            let (chunk, row) = (&chunks[pick.at.chunk as usize], pick.at.row as usize);
            Some(
                !chunk.brings(column, row)
                    || pick.is_shown && binding.ignores_nulls(column) && chunk.rows[column].is_null(row),
            )
        };
        let unchanged: BooleanArray = picks.iter().map(is_unchanged).collect();
        if unchanged.true_count() > 0 {
            columns.push((format!("?{name}"), Arc::new(unchanged)));
        }
    }
    Ok(RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, values)| (name, values, true)))?)
}

/// A page of kept events.
#[derive(Clone)]
pub(crate) struct KeptPage(RecordBatch);

impl KeptPage {
    pub(crate) fn new(rows: RecordBatch) -> Result<Self> {
        let own = |name: &str| rows.column_by_name(name);
        let is_whole = own(EVENT).and_then(|events| events.as_primitive_opt::<UInt8Type>()).is_some()
            && own(EPOCH).and_then(|epochs| epochs.as_primitive_opt::<UInt32Type>()).is_some()
            && own(IS_SHOWN).and_then(|flags| flags.as_boolean_opt()).is_some();
        if is_whole {
            Ok(Self(rows))
        } else {
            Err(Error::destination("the kept events cannot be read", "upgrade mergesink"))
        }
    }

    /// Events that bring these rows whole.
    pub(crate) fn of_rows(rows: &RecordBatch, event: Event) -> Result<Self> {
        let count = rows.num_rows();
        let own: [(String, ArrayRef); 3] = [
            (EVENT.to_owned(), Arc::new(UInt8Array::from_value(event as u8, count))),
            (EPOCH.to_owned(), Arc::new(UInt32Array::from_value(0, count))),
            (IS_SHOWN.to_owned(), Arc::new(BooleanArray::from(vec![false; count]))),
        ];
        let names = rows.schema_ref().fields().iter().map(|field| format!(".{}", field.name()));
        let columns = own.into_iter().chain(names.zip(rows.columns().iter().cloned()));
        Ok(Self(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true)))?))
    }

    pub(crate) fn rows(&self) -> &RecordBatch {
        &self.0
    }

    pub(crate) fn event(&self, row: usize) -> Event {
        Event::from_repr(self.0.column(0).as_primitive::<UInt8Type>().value(row)).unwrap_or(Event::Rejected)
    }

    pub(crate) fn is_shown(&self, row: usize) -> bool {
        self.0.column(2).as_boolean().value(row)
    }

    /// The batch's columns, by their own names.
    pub(crate) fn values(&self) -> Result<RecordBatch> {
        let columns = self.0.schema_ref().fields().iter().zip(self.0.columns());
        let own =
            columns.filter_map(|(field, values)| Some((field.name().strip_prefix('.')?, Arc::clone(values), true)));
        Ok(RecordBatch::try_from_iter_with_nullable(own)?)
    }

    pub(crate) fn take(&self, rows: Vec<u32>) -> Result<Self> {
        Ok(Self(take_record_batch(&self.0, &UInt32Array::from(rows))?))
    }

    /// Those among the events' `values` that bring NULL for the column.
    pub(crate) fn with_null(&self, values: &RecordBatch, column: &str) -> Result<RecordBatch> {
        let unchanged = self.0.column_by_name(&format!("?{column}")).and_then(|cells| cells.as_boolean_opt());
        let brings_null = |row: usize| {
            let is_null = values.column_by_name(column).is_some_and(|cells| cells.is_null(row));
            Some(is_null && self.event(row).brings_values() && !unchanged.is_some_and(|cells| cells.value(row)))
        };
        Ok(filter_record_batch(values, &(0..values.num_rows()).map(brings_null).collect())?)
    }

    /// The pages cut wherever a truncation comes between their events, in the order in which those apply.
    pub(crate) fn in_order(pages: &[Self]) -> Vec<Self> {
        let mut pieces = Vec::new();
        for page in pages {
            let epochs = page.0.column(1).as_primitive::<UInt32Type>();
            let turn = |row: usize| (epochs.value(row), page.event(row) == Event::Truncate);
            for rows in Vec::from_iter(0..page.0.num_rows()).chunk_by(|left, right| turn(*left) == turn(*right)) {
                pieces.push((turn(rows[0]), Self(page.0.slice(rows[0], rows.len()))));
            }
        }
        pieces.sort_by_key(|(turn, _)| *turn);
        pieces.into_iter().map(|(_, piece)| piece).collect()
    }

    /// The events as input, with these `values` for the batch's columns, and with their markers if it `has_markers`.
    pub(crate) fn to_chunk(&self, values: &RecordBatch, has_markers: bool) -> Result<Chunk> {
        let rows = 0..self.0.num_rows();
        let markers: ArrayRef =
            Arc::new(StringArray::from_iter_values(rows.clone().map(|row| self.event(row).replay_marker())));
        let names = values.schema_ref().fields().iter().map(|field| field.name().as_str());
        let columns =
            names.zip(values.columns().iter().cloned()).chain(has_markers.then_some((REPLAY_MARKER, markers)));
        let mut chunk =
            Chunk::from(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true)))?);
        let unchanged = self.0.schema_ref().fields().iter().zip(self.0.columns()).filter_map(|(field, cells)| {
            Some((field.name().strip_prefix('?')?.to_owned(), cells.as_boolean_opt()?.values().clone()))
        });
        chunk.unchanged = unchanged.collect::<HashMap<_, _>>();
        chunk.faults =
            rows.filter(|&row| self.event(row) == Event::Rejected).map(|row| (row, "it was bad".to_owned())).collect();
        Ok(chunk)
    }
}
