//! Type 2: reads each key's versions, has them rebuilt with its new events, and writes the difference.
//!
//! The change set is keyed by the key and `valid_from`, so it is an ordinary one.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, new_null_array};
use arrow::compute::{concat, nullif};
use tokio::task::spawn_blocking;

use super::history_time::{Stamps, stamp};
use super::missing::{self, are_open};
use super::rebuild::{Known, Rebuilder, Span, Time, Version};
use super::sheet::{self, Cells, Changes, IMPLIED_DELETE, NULL, Sheet, Story, comparator};
use super::stored::Stored;
use super::{Carried, Lowered, identity, ready};
use crate::cast::{cast_exactly, show_value, to_type};
use crate::change_set::Action;
use crate::destination::Session;
use crate::error::{Error, ErrorKind, Result};
use crate::table::Column;
use crate::timeline::Timeline;

pub(super) async fn lower(
    timeline: Arc<Timeline>,
    carried: &mut Carried,
    session: &mut dyn Session,
    table: usize,
) -> Result<Lowered> {
    let binding = Arc::clone(&timeline.events.binding);
    let validity = binding.validity.ok_or_else(|| Error::new(ErrorKind::Usage, "type 2 has no validity columns"))?;
    let own = [validity.from, validity.to, validity.current].map(|column| &binding.plan.table.columns[column]);
    let brought = binding.names(&binding.stored_columns().collect::<Vec<_>>());
    let is_inherited = |column: &&Column| {
        !own.contains(column)
            && !column.is_computed()
            && !column.is_numbered()
            && !brought.iter().any(|name| name == column.name())
    };
    let more: Vec<Column> =
        own.into_iter().chain(binding.plan.table.columns.iter().filter(is_inherited)).cloned().collect();
    let columns: Vec<String> =
        brought.iter().cloned().chain(more.iter().map(|column| column.name().to_owned())).collect();

    if carried.stamps.is_none() && binding.write.stores_snapshot_time() {
        carried.stamps.insert(Stamps::new(&binding, validity)?).claim_snapshot(&binding, session, table).await?;
    }
    let stamps = carried.stamps.take().map_or_else(|| Stamps::new(&binding, validity), Ok)?;
    carried.stamps = Some(stamps.clone());
    let missing = missing::find(&timeline, carried, session, table).await?;
    let stored = Stored::read(&timeline, missing, &columns, session, table).await?;
    let lowered = spawn_blocking(move || {
        sheet::lower(&timeline, &stored, &more, |sheet, stories, changes| {
            let history = History::new(sheet, &more, &stamps)?;
            stories
                .iter()
                .try_for_each(|story| changes.of_key(story, |changes| history.follow(story, changes).map(|()| 0)))
        })
    });
    let (parts, tally) = lowered.await??;
    Ok(Lowered { parts: ready(identity::number_new_rows(parts, &binding, carried, session, table).await?), tally })
}

/// The sheet's `valid_from` and `valid_to` hold every time that a version may start or end at: a block as long
/// as the sheet for each of these, then the time of the write, and in `valid_to` the open end.
#[derive(Clone, Copy)]
enum Block {
    Start,
    End,
    LastEvent,
    NewEvent,
    Now,
}

struct History<'a> {
    sheet: &'a Sheet<'a>,
    rebuilder: Rebuilder<'a>,
    rows: u32,
    is_open: Vec<bool>,
    /// The positions of `valid_from`, `valid_to` and `is_current`. The inherited columns follow them.
    own: [usize; 3],
    /// The sequence, if it is stored. After the sheet's rows, it has their starts.
    sequence: Option<usize>,
}

impl<'a> History<'a> {
    fn new(sheet: &'a mut Sheet<'_>, more: &[Column], stamps: &Stamps) -> Result<Self> {
        let binding = sheet.binding;
        let own @ [from, to, current] = [0, 1, 2].map(|nth| binding.bound.len() + nth);
        let (starts, ends) = (Arc::clone(&sheet.values[from]), &sheet.values[to]);
        let is_open = are_open(ends, &sheet.values[current]).map_err(|error| error.in_column(more[2].name()))?;
        let as_times = |values: Option<&ArrayRef>| match values {
            Some(values) => cast_exactly(values, starts.data_type()).map_err(|error| error.in_column(more[0].name())),
            None => Ok(new_null_array(starts.data_type(), starts.len())),
        };
        let sequence = binding.sequence.first().copied().filter(|_| binding.stores_sequence());
        let times = concat(&[
            &starts,
            &as_times(Some(&nullif(ends, &BooleanArray::from(is_open.clone()))?))?,
            &as_times(sequence.map(|column| &sheet.values[column]))?,
            &as_times(binding.time.map(|column| &sheet.values[column]))?,
            &stamps.now,
        ])?;
        if let Some(column) = sequence {
            let own = &sheet.values[column];
            // A start that was a snapshot's time need not fit. The version then keeps the sequence that it has.
            let of_row = |row| to_type(&starts.slice(row, 1), own.data_type()).unwrap_or_else(|_| own.slice(row, 1));
            let at_start: Vec<ArrayRef> = to_type(&starts, own.data_type())
                .map_or_else(|_| (0..starts.len()).map(of_row).collect(), |all| vec![all]);
            sheet.values[column] = concat(&[own].into_iter().chain(&at_start).map(AsRef::as_ref).collect::<Vec<_>>())?;
        }
        sheet.values[to] = concat(&[&stamp(&times, &more[1])?, &stamps.open_end])?;
        (sheet.values[from], sheet.values[current]) = (Arc::clone(&times), Arc::clone(&stamps.flags));

        let is_excluded = |column: &usize| !binding.updated.contains(column) && binding.may_be_left_out(*column);
        let excluded = binding.stored_columns().filter(is_excluded).collect();
        let rebuilder = Rebuilder { sheet, times: comparator(&times)?, excluded };
        Ok(Self { sheet, rebuilder, rows: starts.len() as u32, is_open, own, sequence })
    }

    fn time(&self, block: Block, row: u32) -> Time {
        block as u32 * self.rows + row
    }

    fn open_end(&self) -> Time {
        self.time(Block::Now, 1)
    }

    fn follow(&self, story: &Story, changes: &mut Changes) -> Result<()> {
        let binding = self.sheet.binding;
        let (spans, superseded) = self.spans(story);
        let now = self.time(Block::Now, 0);
        // Only the clock can be wrong about the time. An event that changes nothing may still pass.
        let is_clock = binding.write.as_of.is_none() && binding.time.is_none();
        let reach = spans.last().map(|span| span.end.unwrap_or(span.start));
        let reach = reach.filter(|reach| is_clock && self.rebuilder.order(*reach, now).is_gt());

        let versions = self.rebuilder.rebuild(&spans, &self.events(story, reach.unwrap_or(now))?);
        let mut versions_of_spans = vec![None; spans.len()];
        let mut written: Vec<(Action, Cells)> = Vec::new();
        for version in &versions {
            match version.span {
                Some(span) => versions_of_spans[span] = Some(version),
                None => written.push((Action::Append, self.appended(story, version))),
            }
        }
        for (span, version) in spans.iter().zip(versions_of_spans) {
            let change = match version {
                Some(version) => self.updated(story, span, version).map(|cells| (Action::Update, cells)),
                None => Some((Action::Delete, self.key_of(story, span.start))),
            };
            if change.is_some() {
                self.check_reachable(story, span)?;
            }
            written.extend(change);
            let end = version.filter(|version| !version.is_fresh).map_or(Some(span.start), |version| version.end);
            for older in superseded.iter().filter(|_| span.end.is_none() && end.is_some()) {
                self.check_reachable(story, older)?;
                let mut cells = self.key_of(story, older.start);
                self.set_end(&mut cells, end);
                written.push((Action::Update, cells));
            }
        }
        if let Some(reach) = reach.filter(|_| !written.is_empty()) {
            let (reach, now) = (self.show_time(reach), self.show_time(now));
            let cause = format!("the history of {} reaches {reach}, later than the clock, {now}", self.show_key(story));
            return Err(
                Error::new(ErrorKind::BadRow, cause).with_remedy("check the clock, or give the time with --as-of")
            );
        }
        for (action, mut cells) in written {
            if let Some(column) = binding.watermark.filter(|_| action != Action::Delete) {
                cells[column] = Some(IMPLIED_DELETE);
            }
            changes.push(action, &cells);
        }
        Ok(())
    }

    /// The key's versions in order, and the open ones that a later open one should have closed.
    fn spans(&self, story: &Story) -> (Vec<Span>, Vec<Span>) {
        let (binding, order) = (self.sheet.binding, |left, right| self.rebuilder.order(left, right));
        let is_open = |row: u32| self.is_open[row as usize];
        let mut rows: Vec<u32> = story.stored.clone().collect();
        rows.sort_by(|left, right| order(*left, *right).then(is_open(*right).cmp(&is_open(*left))));
        let latest_open = rows.iter().copied().rfind(|&row| is_open(row));
        let cells_of = |row: u32| -> Cells {
            let is_value = |column: usize| binding.stored_columns().contains(&column) || column > self.own[2];
            (0..self.sheet.values.len()).map(|column| is_value(column).then_some(row)).collect()
        };
        let disagrees =
            |own: &Cells| rows.iter().any(|&row| is_open(row) && self.rebuilder.differ(own, &cells_of(row)));

        let (mut spans, mut superseded) = (Vec::<Span>::new(), Vec::new());
        for together in rows.chunk_by(|left, right| order(*left, *right).is_eq()) {
            let row = together[0];
            let (start, end) = (self.time(Block::Start, row), (!is_open(row)).then(|| self.time(Block::End, row)));
            let is_within =
                |time: &Time| order(*time, start).is_gt() && end.is_none_or(|end| order(*time, end).is_lt());
            let last = Some(self.time(Block::LastEvent, row)).filter(is_within);
            let (mut cells, mut first_cells) = (cells_of(row), cells_of(row));
            let is_disputed = end.is_none() && disagrees(&cells);
            // A version that is split off at the last event needs a number of its own.
            binding.identity.iter().for_each(|&column| cells[column] = Some(NULL));
            self.sequence
                .filter(|_| last.is_some())
                .iter()
                .for_each(|&column| first_cells[column] = Some(self.rows + row));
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

    fn events(&self, story: &Story, now: Time) -> Result<Vec<(Time, Known)>> {
        let (binding, mut events) = (self.sheet.binding, Vec::new());
        for &(event, row) in &story.events {
            let place = self.sheet.place(row).filter(|_| binding.time.is_some());
            let time = place.map_or(now, |_| self.time(Block::NewEvent, row));
            let (to, open_end) = (self.own[1], self.open_end());
            if let Some(at) =
                place.filter(|_| !self.sheet.is_null(to, open_end) && self.sheet.compare(to, time, open_end).is_ge())
            {
                let cause = format!(
                    "{}: the time {} is not before the open end",
                    self.sheet.events.locate(at),
                    self.show_time(time)
                );
                return Err(Error::new(ErrorKind::BadRow, cause).with_remedy("correct it, or give a later --open-end"));
            }
            events.push((time, if event.brings_values() { Known::Row(row) } else { Known::Delete }));
        }
        // A key that returns in a snapshot may bring the sequence that it had before it went.
        if let Some(&(time, Known::Row(row))) = events.last().filter(|_| binding.write.delete_missing) {
            events.extend(self.rebuilder.order(time, now).is_lt().then_some((now, Known::Witness(row))));
        }
        Ok(events)
    }

    fn key_of(&self, story: &Story, start: Time) -> Cells {
        let mut cells = self.sheet.key_cells(story);
        cells[self.own[0]] = Some(start);
        cells
    }

    fn set_end(&self, cells: &mut Cells, end: Option<Time>) {
        (cells[self.own[1]], cells[self.own[2]]) = (Some(end.unwrap_or(self.open_end())), Some(end.is_none().into()));
    }

    fn appended(&self, story: &Story, version: &Version) -> Cells {
        let mut cells = self.key_of(story, version.start);
        cells.iter_mut().zip(&version.cells).for_each(|(cell, value)| *cell = cell.or(*value));
        self.set_end(&mut cells, version.end);
        cells
    }

    /// The update that makes a stored version the rebuilt one, if they differ.
    fn updated(&self, story: &Story, span: &Span, version: &Version) -> Option<Cells> {
        let binding = self.sheet.binding;
        let mut cells = self.key_of(story, span.start);
        let is_new = |&(column, cell): &(usize, u32)| {
            cell != span.rows[0]
                && !binding.key.contains(&column)
                && ![binding.identity, binding.watermark].contains(&Some(column))
        };
        let new_cells =
            || version.cells.iter().enumerate().filter_map(|(column, cell)| Some((column, (*cell)?))).filter(is_new);
        let has_new_values = new_cells()
            .any(|(column, cell)| span.rows.iter().any(|&row| self.sheet.compare(column, cell, row).is_ne()));
        if has_new_values {
            new_cells().for_each(|(column, cell)| cells[column] = Some(cell));
            self.sheet.fill(&mut cells, span.rows.iter().copied());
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

    /// A change finds a version by its key and its start.
    fn check_reachable(&self, story: &Story, span: &Span) -> Result<()> {
        if self.sheet.is_null(self.own[0], span.start) && !self.sheet.binding.matches_null_keys {
            let cause =
                format!("a version of {} has no start, and the destination cannot match NULL", self.show_key(story));
            return Err(Error::new(ErrorKind::Unsupported, cause).with_remedy("give the table's older rows a start"));
        }
        if span.end.is_none() && span.rows.iter().any(|&row| !self.is_open[row as usize]) {
            let (key, start) = (self.show_key(story), self.show_time(span.start));
            let cause = format!("the table has an open and a closed version of {key} that both start at {start}");
            return Err(
                Error::new(ErrorKind::DuplicateKey, cause).with_remedy("remove the closed one, or correct its start")
            );
        }
        Ok(())
    }

    fn show_time(&self, time: Time) -> String {
        show_value(&self.sheet.values[self.own[0]], time as usize)
    }

    fn show_key(&self, story: &Story) -> String {
        self.sheet.binding.show_key(&self.sheet.values, story.key_row as usize)
    }
}
