//! What is known of a key's past: its stored versions, and the events that they show or that the table remembers.

use std::cmp::Ordering;

use super::times::{Block, History, TimeIndex};
use crate::bind::BoundIndex;
use crate::modes::frame::{Cells, KeyEvents, NULL};
use crate::past::PastKind;

/// A stored version. Rows that share a start are one, since one change reaches them all.
pub(super) struct Span {
    pub(super) rows: Vec<u32>,
    pub(super) start: TimeIndex,
    pub(super) end: Option<TimeIndex>,
    /// The time of its last event, if the table stores that and it is after the start.
    last: Option<TimeIndex>,
    /// Whether the table has open rows for the key that disagree, so that no event can equal them.
    pub(super) is_disputed: bool,
    /// Whether another writer has closed it by its flag alone. It ends where a later event opens the next.
    pub(super) is_flagged_closed: bool,
}

/// The net effect of the earlier events of one time.
pub(super) struct Moment {
    pub(super) time: TimeIndex,
    /// Whether one of them was a delete.
    pub(super) deletes: bool,
    /// The key's row after them, if it had one, and the columns that it then only inherited.
    pub(super) after: Option<Cells>,
    pub(super) lacks: Vec<BoundIndex>,
    /// The span that starts here.
    pub(super) span: Option<usize>,
    /// Whether the table remembers it. Otherwise only the versions show it.
    pub(super) is_remembered: bool,
}

/// What the table remembers of one time.
#[derive(Clone, Copy)]
struct Mark {
    time: TimeIndex,
    deletes: bool,
    /// The event that says what the row was after any delete.
    row: Option<u32>,
}

impl History<'_> {
    fn cells_of(&self, row: u32) -> Cells {
        let is_value = |column: BoundIndex| self.frame.binding.is_stored(column) || column > self.current;
        BoundIndex::first(self.frame.values.len()).map(|column| is_value(column).then_some(row)).collect()
    }

    /// The key's versions in order, and the open ones that a later open one should have closed.
    pub(super) fn spans(&self, key: &KeyEvents) -> (Vec<Span>, Vec<Span>) {
        let order = |left, right| self.order(left, right);
        let is_open = |row: u32| self.is_endless[row as usize] && !self.is_flagged_closed[row as usize];
        let mut rows: Vec<u32> = key.stored.clone().collect();
        rows.sort_by(|left, right| order(*left, *right).then(is_open(*right).cmp(&is_open(*left))));
        let latest_open = rows.iter().copied().rfind(|&row| is_open(row));
        let disagrees = |own: u32| {
            let others = rows.iter().filter(|&&row| is_open(row) && row != own);
            others.into_iter().any(|&row| self.differ(&self.cells_of(own), &self.cells_of(row)))
        };

        let (mut spans, mut superseded) = (Vec::<Span>::new(), Vec::new());
        let mut groups = rows.chunk_by(|left, right| order(*left, *right).is_eq()).peekable();
        while let Some(together) = groups.next() {
            let (row, start) = (together[0], self.time(Block::Start, together[0]));
            let end = match self.is_endless[row as usize] {
                true if is_open(row) => None,
                true => groups.peek().map(|next| self.time(Block::Start, next[0])),
                false => Some(self.time(Block::End, row)),
            };
            let is_within =
                |time: &TimeIndex| order(*time, start).is_gt() && end.is_none_or(|end| order(*time, end).is_lt());
            let span = Span {
                rows: together.to_vec(),
                last: Some(self.time(Block::LastEvent, row)).filter(is_within),
                is_disputed: is_open(row) && disagrees(row),
                is_flagged_closed: end.is_none() && !is_open(row),
                start,
                end,
            };
            match (end, latest_open.map(|open| order(start, open))) {
                (None, Some(Ordering::Less)) => superseded.push(span),
                // What no history of ours would hold is left as it is: an empty version, or one after the open one.
                (Some(end), _) if order(end, start).is_le() => {}
                (_, Some(Ordering::Greater)) => {}
                _ => {
                    spans.last_mut().map(|earlier| earlier.last.take_if(|last| order(*last, start).is_ge()));
                    spans.push(span);
                }
            }
        }
        (spans, superseded)
    }

    /// The key's past in order. A remembered row outside all spans is left out, and so is a delete inside one.
    pub(super) fn moments(&self, key: &KeyEvents, spans: &[Span]) -> Vec<Moment> {
        let (marks, mut moments) = (self.marks(key), Vec::<Moment>::new());
        let gap = |time, is_remembered| Moment {
            time,
            deletes: true,
            after: None,
            lacks: Vec::new(),
            span: None,
            is_remembered,
        };
        let mut rest = marks.as_slice();
        let mut take_before = |time: Option<TimeIndex>| {
            let count =
                rest.iter().take_while(|mark| time.is_none_or(|time| self.order(mark.time, time).is_lt())).count();
            rest.split_off(..count).unwrap_or_default()
        };
        let add_deletes = |moments: &mut Vec<Moment>, marks: &[Mark]| {
            for mark in marks.iter().filter(|mark| mark.row.is_none()) {
                moments.pop_if(|last| self.order(last.time, mark.time).is_eq());
                moments.push(gap(mark.time, true));
            }
        };
        for (number, span) in spans.iter().enumerate() {
            add_deletes(&mut moments, take_before(Some(span.start)));
            let next = spans.get(number + 1).map(|next| next.start);
            let gap_start = span.end.filter(|end| next.is_none_or(|next| self.order(*end, next).is_lt()));
            self.add_span(&mut moments, number, span, take_before(gap_start.or(next)));
            moments.extend(gap_start.map(|time| gap(time, false)));
        }
        add_deletes(&mut moments, take_before(None));
        moments
    }

    fn marks(&self, key: &KeyEvents) -> Vec<Mark> {
        let (past, mut events) = (&self.frame.past, Vec::from_iter(key.past.clone()));
        events.sort_by(|left, right| self.order(*left, *right));
        let mark = |together: &[u32]| {
            let delete = together.iter().rposition(|&event| !past.kind(event).is_row());
            let rows = &together[delete.map_or(0, |delete| delete + 1)..];
            let row = rows.iter().rfind(|&&event| past.kind(event) != PastKind::Shown).or(rows.first());
            Mark { time: together[0], deletes: delete.is_some(), row: row.copied() }
        };
        events.chunk_by(|left, right| self.order(*left, *right).is_eq()).map(mark).collect()
    }

    /// Adds the moments of one span. The version has each column as its last event brought it, or its first in an
    /// excluded one, and the remembered events have the values that those overwrote.
    fn add_span(&self, moments: &mut Vec<Moment>, number: usize, span: &Span, marks: &[Mark]) {
        let (past, stored) = (&self.frame.past, self.cells_of(span.rows[0]));
        let mut marks: Vec<Mark> = marks.iter().copied().filter(|mark| mark.row.is_some()).collect();
        for time in [span.start].into_iter().chain(span.last) {
            if let Err(position) = marks.binary_search_by(|mark| self.order(mark.time, time)) {
                marks.insert(position, Mark { time, deletes: false, row: None });
            }
        }
        let lacks_of = |mark: &Mark| match mark.row {
            Some(event) => self.values.iter().copied().filter(|&column| !past.brings(event, column)).collect(),
            None => self.implied_lacks(mark.time, &stored),
        };
        let lacks: Vec<Vec<BoundIndex>> = marks.iter().map(lacks_of).collect();
        let untracked = self.values.iter().copied().filter(|column| marks.len() > 1 && !self.tracked.contains(column));
        let last_bringers: Vec<(BoundIndex, Option<usize>)> =
            untracked.map(|column| (column, lacks.iter().rposition(|lacks| !lacks.contains(&column)))).collect();

        for (nth, (mark, lacks)) in marks.iter().zip(lacks).enumerate() {
            let mut cells = stored.clone();
            for &(column, last_bringer) in &last_bringers {
                let kept = mark.row.filter(|&event| past.keeps(event, column)).or(stored[column]);
                let is_excluded = self.excluded.contains(&column);
                cells[column] = match moments.last().and_then(|last| last.after.as_ref()) {
                    _ if is_excluded => {
                        if nth == 0 {
                            stored[column]
                        } else {
                            kept
                        }
                    }
                    _ if Some(nth) >= last_bringer => stored[column],
                    before if lacks.contains(&column) => before.and_then(|before| before[column]).or(Some(NULL)),
                    _ => kept,
                };
            }
            if let Some(column) = self.sequence
                && nth + 1 < marks.len()
                && mark.time < self.rows
            {
                cells[column] = Some(self.rows + mark.time);
            }
            // A version that is split off at a later event needs a number of its own.
            if let (Some(column), 1..) = (self.frame.binding.roles.identity, nth) {
                cells[column] = Some(NULL);
            }
            moments.push(Moment {
                time: if nth == 0 { span.start } else { mark.time },
                deletes: mark.deletes && nth == 0,
                after: Some(cells),
                lacks,
                span: (nth == 0).then_some(number),
                is_remembered: mark.row.is_some(),
            });
        }
    }
}
