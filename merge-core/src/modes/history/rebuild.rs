//! Rebuilds one key's versions, by playing its past again with its new events among it.

use super::moments::{Moment, Span};
use super::times::{History, TimeIndex};
use crate::bind::BoundIndex;
use crate::modes::frame::{Cells, NULL};
use crate::past::PastKind;

/// An event of the batch.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum New {
    Delete,
    /// The delete that a truncation or a snapshot implies.
    Gone,
    Row(u32),
    /// A snapshot's row, at the snapshot's time. It counts only if the history disagrees.
    Witness(u32),
}

/// A version as it is to be after the write.
pub(super) struct Version {
    pub(super) start: TimeIndex,
    pub(super) end: Option<TimeIndex>,
    pub(super) cells: Cells,
    /// The span that it is, perhaps with other values or another end.
    pub(super) span: Option<usize>,
    /// Whether it starts with a change that a new event made.
    pub(super) is_fresh: bool,
}

/// The net effect of all events of one time, in the rebuilt history.
pub(super) struct Played {
    pub(super) time: TimeIndex,
    pub(super) deletes: bool,
    /// Whether one of the deletes is new, and the key's own.
    pub(super) has_new_delete: bool,
    /// The version that it is in, and the row as the events gave it.
    pub(super) row: Option<(usize, Cells)>,
    pub(super) lacks: Vec<BoundIndex>,
    /// Whether it changed a column of its version in place.
    pub(super) updates_in_place: bool,
    /// Whether the table knew of that time, by its versions or its memory, and by its memory.
    pub(super) was_known: bool,
    pub(super) was_remembered: bool,
    /// Whether new events have made it something else than was known.
    pub(super) is_changed: bool,
}

pub(super) struct Rebuilder<'a> {
    history: &'a History<'a>,
    spans: &'a [Span],
    /// The row by the past alone, at the time that has been reached.
    stored: Option<&'a Cells>,
    /// The stored version that that is in.
    span: Option<&'a Span>,
    /// They are in order, and none is empty.
    pub(super) versions: Vec<Version>,
    /// It is empty unless the table remembers events.
    pub(super) played: Vec<Played>,
}

impl<'a> Rebuilder<'a> {
    pub(super) fn run(
        history: &'a History,
        spans: &'a [Span],
        mut past: &'a [Moment],
        events: &mut [(TimeIndex, New)],
    ) -> Self {
        let mut this = Self { history, spans, stored: None, span: None, versions: Vec::new(), played: Vec::new() };
        events.sort_by(|left, right| history.order(left.0, right.0));
        let (mut events, mut reached) = (&*events, None);
        loop {
            let next = [past.first().map(|moment| moment.time), events.first().map(|event| event.0)];
            let next = next.into_iter().flatten().min_by(|left, right| history.order(*left, *right));
            if let Some(reached) = reached {
                this.obey_table_events(reached, next);
            }
            let Some(time) = next else { return this };
            let is_now = |other: TimeIndex| history.order(other, time).is_eq();
            let moment =
                if past.first().is_some_and(|moment| is_now(moment.time)) { past.split_off_first() } else { None };
            let new = events.split_off(..events.iter().take_while(|event| is_now(event.0)).count()).unwrap_or_default();
            // A snapshot that is loaded again takes back the deletes that it implied before.
            let restates = history.frame.binding.write.delete_missing
                && history.frame.binding.remembers
                && is_now(history.now())
                && new.iter().any(|(_, event)| *event != New::Gone);
            this.advance(time, moment.filter(|moment| moment.after.is_some() || !restates), new, true);
            this.stored = moment.map_or(this.stored, |moment| moment.after.as_ref());
            this.span =
                moment.and_then(|moment| spans.get(moment.span?)).or(this.span).filter(|_| this.stored.is_some());
            if reached.is_some() || !new.is_empty() {
                reached = Some(time);
            }
        }
    }

    fn open(&self) -> Option<&Version> {
        self.versions.last().filter(|version| version.end.is_none())
    }

    /// Plays the truncations and snapshots between two times. Each says that the key was as the past alone has it.
    fn obey_table_events(&mut self, after: TimeIndex, before: Option<TimeIndex>) {
        let (history, past) = (self.history, &self.history.frame.past);
        let events = history.table_events_after(after).iter().copied();
        for event in events.take_while(|&event| before.is_none_or(|before| history.order(event, before).is_lt())) {
            let open = self.open().map(|open| &open.cells);
            let deviates = |column: &BoundIndex| {
                !history.excluded.contains(column)
                    && open.zip(self.stored).is_some_and(|(open, stored)| history.differ_in(*column, open, stored))
            };
            if open.is_some() == self.stored.is_some() && !history.values.iter().any(deviates) {
                return;
            }
            // A later snapshot knows better when a row changed than an earlier one, which may have lagged.
            let is_outranked = open.is_some()
                && history.order(event, history.now()).is_lt()
                && history.frame.binding.write.delete_missing;
            match self.stored {
                Some(_) if past.kind(event) == PastKind::Truncate => {}
                Some(stored) if history.is_in_slice(event, stored) => {
                    if is_outranked {
                        continue;
                    }
                    let mut cells = stored.clone();
                    history.frame.binding.roles.identity.iter().for_each(|&column| cells[column] = Some(NULL));
                    let lacks = history.values.iter().copied().filter(|&column| !past.brings(event, column)).collect();
                    let said = Moment {
                        time: event,
                        deletes: false,
                        after: Some(cells),
                        lacks,
                        span: None,
                        is_remembered: false,
                    };
                    self.advance(event, Some(&said), &[], false);
                }
                _ if open.is_some_and(|open| history.is_in_slice(event, open)) => {
                    self.advance(event, None, &[(event, New::Gone)], false)
                }
                _ => {}
            }
        }
    }

    /// A past moment's row, with the cells that it inherits as new events have left them.
    fn inherited(&self, moment: &Moment) -> Option<Cells> {
        let mut cells = moment.after.clone()?;
        let nothing = vec![None; if moment.lacks.is_empty() { 0 } else { cells.len() }];
        let (open, stored) = (self.open().map_or(&nothing, |open| &open.cells), self.stored.unwrap_or(&nothing));
        for &column in moment.lacks.iter().filter(|_| !moment.deletes) {
            // An excluded cell is inherited from the version, and not from its last event.
            let was = if self.history.excluded.contains(&column) {
                self.span.map(|span| span.rows[0])
            } else {
                stored[column]
            };
            if self.history.frame.compare(column, open[column].unwrap_or(NULL), was.unwrap_or(NULL)).is_ne() {
                cells[column] = open[column].or(Some(NULL));
            }
        }
        Some(cells)
    }

    /// Applies the events of one time. They count by their net effect, since any version between them would be empty.
    /// `is_known` says that the moment is one of the key's own past.
    fn advance(&mut self, time: TimeIndex, moment: Option<&Moment>, new: &[(TimeIndex, New)], is_known: bool) {
        let (history, frame, binding) = (self.history, self.history.frame, self.history.frame.binding);
        let before = match moment {
            Some(moment) => self.inherited(moment),
            None => self.open().map(|open| open.cells.clone()),
        };
        let mut lacks = match moment {
            Some(Moment { after: Some(_), lacks, .. }) => lacks.clone(),
            _ => history.values.clone(),
        };
        let (mut after, mut is_deleted, mut has_row) = (before.clone(), false, false);
        for &(_, event) in new {
            match event {
                New::Delete | New::Gone => (after, is_deleted, lacks) = (None, true, history.values.clone()),
                New::Row(row) | New::Witness(row) => {
                    let mut cells = after.clone().unwrap_or_else(|| frame.added(row));
                    frame.update(&mut cells, row, binding.stored_columns());
                    // What a later snapshot has dated before this one is not taken back.
                    let disagrees =
                        |after: &Cells| history.differ(after, &cells) && history.table_events_after(time).is_empty();
                    if event == New::Row(row) || after.as_ref().is_none_or(disagrees) {
                        lacks.retain(|&column| !frame.writes(column, row));
                        (after, has_row) = (Some(cells), true);
                    }
                }
            }
        }
        if moment.is_none() && !has_row && !is_deleted {
            return;
        }
        let (starting, deletes) =
            (moment.and_then(|moment| moment.span), is_deleted || moment.is_some_and(|moment| moment.deletes));
        let mut played = binding.remembers.then(|| {
            let differs = |(before, after): (&Cells, &Cells)| {
                history.values.iter().any(|&column| history.differ_in(column, before, after))
            };
            let is_as_known = |moment: &Moment| {
                moment.deletes == deletes
                    && before.is_some() == after.is_some()
                    && (after.is_none() || moment.lacks == lacks)
            };
            Played {
                time,
                deletes,
                has_new_delete: new.iter().any(|(_, event)| *event == New::Delete),
                row: None,
                lacks: lacks.clone(),
                updates_in_place: false,
                was_known: is_known && moment.is_some(),
                was_remembered: moment.is_some_and(|moment| moment.is_remembered),
                is_changed: !is_known
                    || !moment.is_some_and(is_as_known)
                    || before.as_ref().zip(after.as_ref()).is_some_and(differs),
            }
        });
        match after {
            None => self.close(time, starting),
            Some(cells) => {
                let (given, previous) = (played.as_ref().map(|_| cells.clone()), self.versions.len());
                let was = played.as_ref().and(self.open()).map(|open| open.cells.clone());
                // A delete and a row that are repeated leave the version that they made.
                let is_replaced = is_deleted && !moment.is_some_and(|moment| moment.deletes && moment.span.is_some());
                self.add_row(time, moment, Net { before, cells, lacks, deletes, is_replaced, has_row });
                if let Some((played, given)) = played.as_mut().zip(given) {
                    let changes = |column: &BoundIndex| {
                        !history.excluded.contains(column)
                            && was.as_ref().is_some_and(|was| history.differ_in(*column, was, &given))
                    };
                    played.updates_in_place = self.versions.len() == previous && history.values.iter().any(changes);
                    played.row = Some((self.versions.len() - 1, given));
                }
            }
        }
        self.played.extend(played);
    }

    /// Lets a row continue the open version, or open the next.
    fn add_row(&mut self, time: TimeIndex, moment: Option<&Moment>, net: Net) {
        let Net { before, mut cells, lacks, deletes, is_replaced, has_row } = net;
        let (history, binding, spans) = (self.history, self.history.frame.binding, self.spans);
        let starting = moment.and_then(|moment| moment.span);
        let own_span = starting.or(self.open().and_then(|open| open.span)).map(|span| &spans[span]);
        let disputed = own_span.is_some_and(|span| span.is_disputed || span.is_flagged_closed && moment.is_none());
        let is_fresh =
            has_row && (is_replaced || disputed || before.as_ref().is_none_or(|before| history.differ(before, &cells)));
        let keep = |cells: &mut Cells, from: &Cells, columns: &[BoundIndex]| {
            columns.iter().for_each(|&column| cells[column] = from[column])
        };
        if !is_fresh && let Some(before) = before.as_ref() {
            keep(&mut cells, before, &history.excluded);
        }
        let span = if is_replaced { None } else { starting };
        if let (Some(_), Some(before)) = (span, before.as_ref()) {
            keep(&mut cells, before, binding.roles.identity.as_slice());
        }
        // A column that no event of this time has brought is no change, whoever has written it since.
        let differ = |left: &Cells, right: &Cells| {
            history.tracked.iter().any(|column| !lacks.contains(column) && history.differ_in(*column, left, right))
        };
        // Stored neighbours that are equal stay apart, unless a new event has made them so.
        let were_equal = || {
            self.stored.zip(moment.and_then(|own| own.after.as_ref())).is_some_and(|(left, right)| !differ(left, right))
        };
        let may_join = |open: &Version| match starting {
            Some(span) if spans[span].is_flagged_closed => false,
            Some(_) if binding.remembers => is_fresh || open.is_fresh || !were_equal(),
            Some(_) => binding.roles.time.is_some() && (is_fresh || open.is_fresh),
            None => !(disputed && has_row),
        };
        let joins = !deletes && self.open().is_some_and(|open| may_join(open) && !differ(&open.cells, &cells));
        match self.versions.last_mut() {
            Some(open) if joins => {
                keep(&mut cells, &open.cells, &history.excluded);
                if open.span.is_some() || span.is_none() {
                    keep(&mut cells, &open.cells, binding.roles.identity.as_slice());
                }
                open.cells = cells;
            }
            _ => {
                self.close(time, starting);
                self.versions.push(Version { start: time, end: None, cells, span, is_fresh });
            }
        }
    }

    /// Ends the open version. One that no event has touched keeps its end, even where another tool let it overlap the next.
    fn close(&mut self, time: TimeIndex, starting: Option<usize>) {
        if let Some(open) = self.versions.last_mut().filter(|version| version.end.is_none()) {
            let own = open.span.filter(|span| starting == Some(span + 1));
            open.end = own.and_then(|span| self.spans[span].end).or(Some(time));
        }
    }
}

/// What the events of one time come to, if the key has a row after them.
struct Net {
    /// The row before the new events, and after them.
    before: Option<Cells>,
    cells: Cells,
    lacks: Vec<BoundIndex>,
    deletes: bool,
    /// Whether a new delete has removed what was there, and whether a new event brought a row.
    is_replaced: bool,
    has_row: bool,
}
