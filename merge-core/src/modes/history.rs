//! Type 2: reads each key's versions, has them rebuilt with its new events, and writes the difference.
//!
//! The change set is keyed by the key and `valid_from`, so it is an ordinary one.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, new_null_array};
use arrow::compute::{concat, nullif};
use tokio::task::spawn_blocking;

use super::frame::{self, CONSTANTS, Cells, Changes, Frame, KeyEvents, NULL, comparator};
use super::history_time::{Stamps, stamp};
use super::identity;
use super::lowered::{Lowered, ready};
use super::lowering::Lowering;
use super::missing::{self, are_open};
use super::rebuild::{Known, Rebuilder, Span, TimeIndex, Version};
use super::stored::Stored;
use crate::bind::{Binding, BoundIndex, Validity};
use crate::cast::{cast_exactly, show_value, to_type};
use crate::contract::{Action, Column, Error, ErrorKind, Feature, Result};
use crate::events::Timeline;

pub(super) async fn lower(timeline: Arc<Timeline>, lowering: &mut Lowering<'_>) -> Result<Lowered> {
    let binding = Arc::clone(&timeline.events.binding);
    let validity = binding.validity.ok_or_else(|| Error::new(ErrorKind::Usage, "type 2 has no validity columns"))?;
    let own = [validity.from, validity.to, validity.current].map(|column| &binding.table[column]);
    let brought = binding.stored_names();
    let is_inherited = |column: &&Column| {
        !own.contains(column)
            && !column.is_computed()
            && !column.is_numbered()
            && !brought.iter().any(|name| name == column.name())
    };
    let more: Vec<Column> = own.into_iter().chain(binding.table.columns.iter().filter(is_inherited)).cloned().collect();
    let columns: Vec<String> =
        brought.iter().cloned().chain(more.iter().map(|column| column.name().to_owned())).collect();

    let stamps = match lowering.stamps.clone() {
        Some(stamps) => stamps,
        None => take_stamps(&binding, validity, lowering).await?,
    };
    let missing = missing::find(&timeline, lowering).await?;
    let stored = Stored::read(&timeline, missing, &columns, lowering).await?;
    let lowered = spawn_blocking(move || {
        frame::lower(&timeline, &stored, &more, |frame, keys_events, changes| {
            let history = History::new(frame, &more, &stamps)?;
            keys_events
                .iter()
                .try_for_each(|key| changes.of_key(key, |changes| history.follow(key, changes).map(|()| 0)))
        })
    });
    let (parts, tally) = lowered.await??;
    Ok(Lowered { parts: ready(identity::number_new_rows(parts, &binding, lowering).await?), tally })
}

/// Reads the clock, once for all buckets. A snapshot also stores its time in the table.
async fn take_stamps(binding: &Binding, validity: Validity, lowering: &mut Lowering<'_>) -> Result<Stamps> {
    let stamps = Stamps::new(binding, validity)?;
    if binding.write.stores_snapshot_time() {
        let batch = stamps.as_batch_id(binding)?;
        if let Some(stored) = lowering.session.position(lowering.table, &batch.name).await?
            && !lowering.starts_empty
        {
            stamps.check_not_before(&batch, stored)?;
        }
        lowering.session.record(lowering.table, &batch).await?;
    }
    Ok(lowering.stamps.insert(stamps).clone())
}

/// A stretch of the frame's times. The frame's `valid_from` and `valid_to` hold every time that a version may start or end at: a block as long
/// as the frame for each of these, then the time of the write, and in `valid_to` the open end.
#[derive(Clone, Copy)]
enum Block {
    Start,
    End,
    LastEvent,
    NewEvent,
    Now,
}

/// The versions and the events of a frame's keys.
struct History<'a> {
    frame: &'a Frame<'a>,
    rebuilder: Rebuilder<'a>,
    rows: u32,
    is_open: Vec<bool>,
    /// The frame's `valid_from`, `valid_to` and `is_current`. The inherited columns follow them.
    from: BoundIndex,
    to: BoundIndex,
    current: BoundIndex,
    /// The sequence, if it is stored. After the frame's rows, it has their starts.
    sequence: Option<BoundIndex>,
}

impl<'a> History<'a> {
    fn new(frame: &'a mut Frame<'_>, more: &[Column], stamps: &Stamps) -> Result<Self> {
        let binding = frame.binding;
        let [from, to, current] = [0, 1, 2].map(|nth| BoundIndex(binding.columns.len() + nth));
        let (starts, ends) = (Arc::clone(&frame.values[from]), &frame.values[to]);
        let is_open = are_open(ends, &frame.values[current]).map_err(|error| error.in_column(more[2].name()))?;
        let as_times = |values: Option<&ArrayRef>| match values {
            Some(values) => cast_exactly(values, starts.data_type()).map_err(|error| error.in_column(more[0].name())),
            None => Ok(new_null_array(starts.data_type(), starts.len())),
        };
        let sequence = if binding.stores_sequence() { binding.roles.sequence.first().copied() } else { None };
        let times = concat(&[
            &starts,
            &as_times(Some(&nullif(ends, &BooleanArray::from(is_open.clone()))?))?,
            &as_times(sequence.map(|column| &frame.values[column]))?,
            &as_times(binding.roles.time.map(|column| &frame.values[column]))?,
            &stamps.now,
        ])?;
        if let Some(column) = sequence {
            let own = &frame.values[column];
            // A start that was a snapshot's time need not fit. The version then keeps the sequence that it has.
            let of_row = |row| to_type(&starts.slice(row, 1), own.data_type()).unwrap_or_else(|_| own.slice(row, 1));
            let at_start: Vec<ArrayRef> = to_type(&starts, own.data_type())
                .map_or_else(|_| (0..starts.len()).map(of_row).collect(), |all| vec![all]);
            frame.values[column] = concat(&[own].into_iter().chain(&at_start).map(AsRef::as_ref).collect::<Vec<_>>())?;
        }
        frame.values[to] = concat(&[&stamp(&times, &more[1])?, &stamps.open_end])?;
        (frame.values[from], frame.values[current]) = (Arc::clone(&times), Arc::clone(&stamps.flags));

        let is_excluded =
            |column: &BoundIndex| !binding.roles.updated.contains(column) && binding.may_be_left_out(*column);
        let excluded = binding.stored_columns().filter(is_excluded).collect();
        let rebuilder = Rebuilder { frame, times: comparator(&times)?, excluded };
        Ok(Self { frame, rebuilder, rows: starts.len() as u32, is_open, from, to, current, sequence })
    }

    /// Where a row's time of this kind is, among the frame's times.
    fn time(&self, block: Block, row: u32) -> TimeIndex {
        block as u32 * self.rows + row
    }

    fn open_end(&self) -> TimeIndex {
        self.time(Block::Now, 1)
    }

    /// Pushes the changes that turn a key's stored versions into its rebuilt ones.
    fn follow(&self, key: &KeyEvents, changes: &mut Changes) -> Result<()> {
        let binding = self.frame.binding;
        let (spans, superseded) = self.spans(key);
        let now = self.time(Block::Now, 0);
        // Only the clock can be wrong about the time. An event that changes nothing may still pass.
        let is_clock = binding.write.as_of.is_none() && binding.roles.time.is_none();
        let reach = spans.last().map(|span| span.end.unwrap_or(span.start));
        let ahead_of_clock = reach.filter(|reach| is_clock && self.rebuilder.order(*reach, now).is_gt());

        let versions = self.rebuilder.rebuild(&spans, &self.events(key, ahead_of_clock.unwrap_or(now))?);
        let written = self.difference(key, &spans, &superseded, &versions)?;
        if let Some(reach) = ahead_of_clock
            && !written.is_empty()
        {
            let (reach, now) = (self.show_time(reach), self.show_time(now));
            let cause = format!("the history of {} reaches {reach}, later than the clock, {now}", self.show_key(key));
            return Err(Error::bad_row(cause, "check the clock, or give the time with --as-of"));
        }
        for (action, mut cells) in written {
            if let Some(column) = binding.roles.watermark
                && action != Action::Delete
            {
                cells[column] = Some(CONSTANTS);
            }
            changes.push(action, &cells);
        }
        Ok(())
    }

    /// The rows to write so that the stored `spans` become the `versions`. `superseded` ones end with the open one.
    fn difference(
        &self,
        key: &KeyEvents,
        spans: &[Span],
        superseded: &[Span],
        versions: &[Version],
    ) -> Result<Vec<(Action, Cells)>> {
        let (mut versions_of_spans, mut written) = (vec![None; spans.len()], Vec::new());
        for version in versions {
            match version.span {
                Some(span) => versions_of_spans[span] = Some(version),
                None => written.push((Action::Append, self.appended(key, version))),
            }
        }
        for (span, version) in spans.iter().zip(versions_of_spans) {
            let change = match version {
                Some(version) => self.updated(key, span, version).map(|cells| (Action::Update, cells)),
                None => Some((Action::Delete, self.key_of(key, span.start))),
            };
            if let Some(change) = change {
                self.check_reachable(key, span)?;
                written.push(change);
            }
            let end = version.filter(|version| !version.is_fresh).map_or(Some(span.start), |version| version.end);
            if span.end.is_some() || end.is_none() {
                continue;
            }
            for older in superseded {
                self.check_reachable(key, older)?;
                let mut cells = self.key_of(key, older.start);
                self.set_end(&mut cells, end);
                written.push((Action::Update, cells));
            }
        }
        Ok(written)
    }

    /// The key's versions in order, and the open ones that a later open one should have closed.
    fn spans(&self, key: &KeyEvents) -> (Vec<Span>, Vec<Span>) {
        let (binding, order) = (self.frame.binding, |left, right| self.rebuilder.order(left, right));
        let is_open = |row: u32| self.is_open[row as usize];
        let mut rows: Vec<u32> = key.stored.clone().collect();
        rows.sort_by(|left, right| order(*left, *right).then(is_open(*right).cmp(&is_open(*left))));
        let latest_open = rows.iter().copied().rfind(|&row| is_open(row));
        let cells_of = |row: u32| -> Cells {
            let is_value = |column: BoundIndex| binding.is_stored(column) || column > self.current;
            BoundIndex::first(self.frame.values.len()).map(|column| is_value(column).then_some(row)).collect()
        };
        let disagrees =
            |own: &Cells| rows.iter().any(|&row| is_open(row) && self.rebuilder.differ(own, &cells_of(row)));

        let (mut spans, mut superseded) = (Vec::<Span>::new(), Vec::new());
        for together in rows.chunk_by(|left, right| order(*left, *right).is_eq()) {
            let row = together[0];
            let (start, end) = (self.time(Block::Start, row), (!is_open(row)).then(|| self.time(Block::End, row)));
            let is_within =
                |time: &TimeIndex| order(*time, start).is_gt() && end.is_none_or(|end| order(*time, end).is_lt());
            let last = Some(self.time(Block::LastEvent, row)).filter(is_within);
            let (mut cells, mut first_cells) = (cells_of(row), cells_of(row));
            let is_disputed = end.is_none() && disagrees(&cells);
            // A version that is split off at the last event needs a number of its own.
            binding.roles.identity.iter().for_each(|&column| cells[column] = Some(NULL));
            if let (Some(column), Some(_)) = (self.sequence, last) {
                first_cells[column] = Some(self.rows + row);
            }
            let span = Span { rows: together.to_vec(), start, end, last, cells, first_cells, is_disputed };
            match (end, latest_open.map(|open| order(start, open))) {
                (None, Some(std::cmp::Ordering::Less)) => superseded.push(span),
                // What no history of ours would hold is left as it is: an empty version, or one after the open one.
                (Some(end), after_open)
                    if order(end, start).is_le() || after_open.is_some_and(|order| order.is_gt()) => {}
                _ => {
                    spans.last_mut().map(|earlier| earlier.last.take_if(|last| order(*last, start).is_ge()));
                    spans.push(span);
                }
            }
        }
        (spans, superseded)
    }

    fn events(&self, key: &KeyEvents, now: TimeIndex) -> Result<Vec<(TimeIndex, Known)>> {
        let (binding, mut events) = (self.frame.binding, Vec::new());
        for &(event, row) in &key.events {
            let place = if binding.roles.time.is_some() { self.frame.place(row) } else { None };
            let time = place.map_or(now, |_| self.time(Block::NewEvent, row));
            let (to, open_end) = (self.to, self.open_end());
            if !self.frame.is_null(to, open_end)
                && self.frame.compare(to, time, open_end).is_ge()
                && let Some(at) = place
            {
                let cause = format!(
                    "{}: the time {} is not before the open end",
                    self.frame.events.locate(at),
                    self.show_time(time)
                );
                return Err(Error::bad_row(cause, "correct it, or give a later --open-end"));
            }
            events.push((time, if event.brings_values() { Known::Row(row) } else { Known::Delete }));
        }
        // A key that returns in a snapshot may bring the sequence that it had before it went.
        if binding.write.delete_missing
            && let Some(&(time, Known::Row(row))) = events.last()
            && self.rebuilder.order(time, now).is_lt()
        {
            events.push((now, Known::Witness(row)));
        }
        Ok(events)
    }

    fn key_of(&self, key: &KeyEvents, start: TimeIndex) -> Cells {
        let mut cells = self.frame.key_cells(key);
        cells[self.from] = Some(start);
        cells
    }

    fn set_end(&self, cells: &mut Cells, end: Option<TimeIndex>) {
        (cells[self.to], cells[self.current]) = (Some(end.unwrap_or(self.open_end())), Some(end.is_none().into()));
    }

    fn appended(&self, key: &KeyEvents, version: &Version) -> Cells {
        let mut cells = self.key_of(key, version.start);
        cells.iter_mut().zip(&version.cells).for_each(|(cell, value)| *cell = cell.or(*value));
        self.set_end(&mut cells, version.end);
        cells
    }

    /// The update that makes a stored version the rebuilt one, if they differ.
    fn updated(&self, key: &KeyEvents, span: &Span, version: &Version) -> Option<Cells> {
        let binding = self.frame.binding;
        let mut cells = self.key_of(key, span.start);
        let is_new = |&(column, cell): &(BoundIndex, u32)| {
            cell != span.rows[0]
                && !binding.roles.key.contains(&column)
                && ![binding.roles.identity, binding.roles.watermark].contains(&Some(column))
        };
        let new_cells = || {
            version
                .cells
                .iter()
                .enumerate()
                .filter_map(|(column, cell)| Some((BoundIndex(column), (*cell)?)))
                .filter(is_new)
        };
        let has_new_values = new_cells()
            .any(|(column, cell)| span.rows.iter().any(|&row| self.frame.compare(column, cell, row).is_ne()));
        if has_new_values {
            new_cells().for_each(|(column, cell)| cells[column] = Some(cell));
            self.frame.fill(&mut cells, span.rows.iter().copied());
        }
        let has_new_end = match (span.end, version.end) {
            (Some(stored), Some(rebuilt)) => self.rebuilder.order(stored, rebuilt).is_ne(),
            (stored, rebuilt) => stored != rebuilt,
        };
        if has_new_end {
            self.set_end(&mut cells, version.end);
        }
        (has_new_values || has_new_end).then_some(cells)
    }

    /// Refuses a version that no change could reach. A change finds a version by its key and its start.
    fn check_reachable(&self, key: &KeyEvents, span: &Span) -> Result<()> {
        if self.frame.is_null(self.from, span.start) && !self.frame.binding.capabilities.has(Feature::NullKeys) {
            let cause =
                format!("a version of {} has no start, and the destination cannot match NULL", self.show_key(key));
            return Err(Error::unsupported(cause, "give the table's older rows a start"));
        }
        if span.end.is_none() && span.rows.iter().any(|&row| !self.is_open[row as usize]) {
            let (key, start) = (self.show_key(key), self.show_time(span.start));
            let cause = format!("the table has an open and a closed version of {key} that both start at {start}");
            return Err(
                Error::new(ErrorKind::DuplicateKey, cause).with_remedy("remove the closed one, or correct its start")
            );
        }
        Ok(())
    }

    fn show_time(&self, time: TimeIndex) -> String {
        show_value(&self.frame.values[self.from], time as usize)
    }

    fn show_key(&self, key: &KeyEvents) -> String {
        self.frame.binding.show_key(&self.frame.values, key.key_row as usize)
    }
}
