//! Follows one key: has its versions rebuilt, and finds the changes that turn the stored ones into those.

use super::moments::{Moment, Span};
use super::rebuild::{New, Rebuilder, Version};
use super::times::{Block, History, TimeIndex};
use crate::bind::BoundIndex;
use crate::contract::{Action, Error, ErrorKind, Feature, Result};
use crate::modes::changes::{Change, Changes};
use crate::modes::frame::{CONSTANTS, Cells, KeyEvents, NULL};
use crate::spec::Event;

impl History<'_> {
    /// Pushes the changes that turn a key's stored versions into its rebuilt ones.
    pub(super) fn follow(&self, key: &KeyEvents, changes: &mut Changes) -> Result<()> {
        let (binding, now, (spans, superseded)) = (self.frame.binding, self.now(), self.spans(key));
        // Only the clock can be wrong about the time. An event that changes nothing may still pass.
        let is_clock = binding.write.as_of.is_none() && binding.roles.time.is_none();
        let reach = spans.last().map(|span| span.end.unwrap_or(span.start));
        let ahead_of_clock = reach.filter(|reach| is_clock && self.order(*reach, now).is_gt());

        let (mut past, mut events) = (self.moments(key, &spans), self.events(key, ahead_of_clock.unwrap_or(now))?);
        if self.is_placeholder(key, &spans) {
            self.fill_placeholder(&mut past, &mut events);
        }
        let Rebuilder { versions, played, .. } = Rebuilder::run(self, &spans, &past, &mut events);
        let written = self.difference(key, &spans, &superseded, &versions)?;
        if let Some(reach) = ahead_of_clock
            && !written.is_empty()
        {
            let (reach, now) = (self.show_time(reach), self.show_time(now));
            let cause = format!("the history of {} reaches {reach}, later than the clock, {now}", self.show_key(key));
            return Err(Error::bad_row(cause, "check the clock, or give the time with --as-of"));
        }
        self.take_notes(key, &versions, &played, &mut changes.notes);
        if let Some(open) = versions.last().filter(|last| last.end.is_none() && superseded.is_empty()) {
            self.note_shown(key, open, &written, changes);
        }
        changes.tally_key(key, 0, !written.is_empty());
        for (action, mut cells) in written {
            if let Some(column) = binding.roles.watermark
                && action != Action::Delete
            {
                cells[column] = Some(CONSTANTS);
            }
            changes.push(Change::new(action, &cells, self.event_behind(key, action, &cells)));
        }
        Ok(())
    }

    /// Whether the key has nothing but the empty version that a look-up has given it.
    fn is_placeholder(&self, key: &KeyEvents, spans: &[Span]) -> bool {
        let ([Span { rows, end: None, .. }], Some(compare)) = (spans, &self.to_placeholder) else { return false };
        let without_default = || self.values.iter().filter(|column| !self.frame.columns[column.0].has_default());
        compare(rows[0] as usize, 0).is_eq()
            && key.past.is_empty()
            && without_default().next().is_some()
            && without_default().all(|&column| self.frame.is_null(column, rows[0]))
    }

    /// Gives a placeholder the values of its key's first row, which then continues it. Until that comes, no snapshot
    /// closes it.
    fn fill_placeholder(&self, past: &mut [Moment], events: &mut Vec<(TimeIndex, New)>) {
        events.sort_by(|left, right| self.order(left.0, right.0));
        events.drain(..events.iter().take_while(|(_, event)| *event == New::Gone).count());
        if let (Some(Moment { after: Some(cells), .. }), Some(&(_, New::Row(row) | New::Witness(row)))) =
            (past.first_mut(), events.first())
        {
            self.frame.update(cells, row, self.values.iter().copied());
        }
    }

    /// The latest event that has given a value to the cells. Without one, a new version goes with the key's last event,
    /// and any other change with its first.
    fn event_behind(&self, key: &KeyEvents, action: Action, cells: &Cells) -> u32 {
        let mut rows = key.events.iter().map(|(_, row)| *row);
        let is_source = |row: &u32| self.values.iter().any(|&column| cells[column] == Some(*row));
        let source = if self.frame.events.binding.is_stepwise { rows.clone().rfind(is_source) } else { None };
        source.or_else(|| if action == Action::Append { rows.next_back() } else { rows.next() }).unwrap_or(CONSTANTS)
    }

    /// Notes whether the key's `open` version has the cells of its last event, and is written or a snapshot's.
    fn note_shown(&self, key: &KeyEvents, open: &Version, written: &[(Action, Cells)], changes: &mut Changes) {
        let (frame, binding) = (self.frame, self.frame.binding);
        let Some(&(event, row)) = key.events.last() else { return };
        let is_open = |(action, cells): &(Action, Cells)| {
            *action != Action::Delete && cells[self.from].is_some_and(|start| self.order(start, open.start).is_eq())
        };
        let is_same = |&column: &BoundIndex| {
            !frame.writes(column, row) || frame.compare(column, row, open.cells[column].unwrap_or(NULL)).is_eq()
        };
        if event != Event::Upsert {
            changes.tally.spared_keys += 1;
        } else if (binding.write.delete_missing || written.iter().any(is_open))
            && binding.roles.updated.iter().all(is_same)
        {
            changes.shown.push(row);
        }
    }

    /// The rows to write so that the stored `spans` become the `versions`. `superseded` ones get the end that they lack.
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
        }
        // Each ends where the next version starts, once the key changes.
        for (nth, older) in superseded.iter().enumerate().filter(|_| !written.is_empty()).collect::<Vec<_>>() {
            let starts = superseded[nth..]
                .iter()
                .chain(spans)
                .map(|span| span.start)
                .chain(versions.iter().map(|own| own.start));
            let end = starts
                .filter(|start| self.order(*start, older.start).is_gt())
                .min_by(|left, right| self.order(*left, *right));
            self.check_reachable(key, older)?;
            let mut cells = self.key_of(key, older.start);
            self.set_end(&mut cells, end);
            written.push((Action::Update, cells));
        }
        Ok(written)
    }

    fn events(&self, key: &KeyEvents, now: TimeIndex) -> Result<Vec<(TimeIndex, New)>> {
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
            events.push(match event {
                Event::Delete if row != CONSTANTS => (time, New::Delete),
                _ if event.brings_values() => (time, New::Row(row)),
                _ => (time, New::Gone),
            });
        }
        // A key that returns in a snapshot may bring the sequence that it had before it went.
        if binding.write.delete_missing
            && let Some(&(time, New::Row(row))) = events.last()
            && self.order(time, now).is_lt()
        {
            events.push((now, New::Witness(row)));
        }
        Ok(events)
    }

    fn key_of(&self, key: &KeyEvents, start: TimeIndex) -> Cells {
        let mut cells = self.frame.key_cells(key);
        cells[self.from] = Some(start);
        cells
    }

    fn set_end(&self, cells: &mut Cells, end: Option<TimeIndex>) {
        cells[self.to] = Some(end.unwrap_or(self.open_end()));
        self.set_flag(cells, end);
    }

    fn set_flag(&self, cells: &mut Cells, end: Option<TimeIndex>) {
        cells[self.current] = self.frame.binding.validity.and_then(|own| own.current).map(|_| end.is_none().into());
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
            (Some(stored), Some(rebuilt)) => self.order(stored, rebuilt).is_ne(),
            (stored, rebuilt) => stored != rebuilt,
        };
        if has_new_end {
            self.set_end(&mut cells, version.end);
        } else if self.stamps.adds_flag {
            self.set_flag(&mut cells, version.end);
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
        if span.end.is_none() && span.rows.iter().any(|&row| !self.is_endless[row as usize]) {
            let (key, start) = (self.show_key(key), self.show_time(span.start));
            let cause = format!("the table has an open and a closed version of {key} that both start at {start}");
            return Err(
                Error::new(ErrorKind::DuplicateKey, cause).with_remedy("remove the closed one, or correct its start")
            );
        }
        Ok(())
    }

    fn show_key(&self, key: &KeyEvents) -> String {
        self.frame.binding.show_key(&self.frame.values, key.key_row as usize)
    }
}
