//! Rebuilds one key's versions from what its stored versions show of earlier events, and from its new ones.

use std::cmp::Ordering;

use arrow::array::DynComparator;

use super::frame::{Cells, Frame, NULL};
use crate::bind::BoundIndex;

/// A time, as its position in the frame's `valid_from` and `valid_to`. Only [`Rebuilder::order`] can compare two.
pub(super) type TimeIndex = u32;

/// A stored version. Rows that share a start are one, since one change reaches them all.
pub(super) struct Span {
    pub(super) rows: Vec<u32>,
    pub(super) start: TimeIndex,
    pub(super) end: Option<TimeIndex>,
    /// The time of its last event, if the table stores that and it is after the start.
    pub(super) last: Option<TimeIndex>,
    /// Its cells after that event, and at its start.
    pub(super) cells: Cells,
    pub(super) first_cells: Cells,
    /// Whether the table has open rows for the key that disagree, so that no event can equal them.
    pub(super) is_disputed: bool,
}

/// Something that happened to a key. The first three are read from the spans.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Known {
    Start(usize),
    Last(usize),
    Gap,
    Delete,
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

pub(super) struct Rebuilder<'a> {
    pub(super) frame: &'a Frame<'a>,
    pub(super) times: DynComparator,
    /// The columns that only a change in a tracked one writes.
    pub(super) excluded: Vec<BoundIndex>,
}

impl Rebuilder<'_> {
    pub(super) fn order(&self, left: TimeIndex, right: TimeIndex) -> Ordering {
        (self.times)(left as usize, right as usize)
    }

    pub(super) fn differ(&self, left: &Cells, right: &Cells) -> bool {
        let differs = |&column: &BoundIndex| {
            self.frame.compare(column, left[column].unwrap_or(NULL), right[column].unwrap_or(NULL)).is_ne()
        };
        self.frame.binding.roles.tracked.iter().any(differs)
    }

    /// The key's versions once the events are in. `spans` are in order. The versions are too, and none is empty.
    pub(super) fn rebuild(&self, spans: &[Span], events: &[(TimeIndex, Known)]) -> Vec<Version> {
        let mut known = Vec::new();
        for (number, span) in spans.iter().enumerate() {
            let is_gap =
                |end: &TimeIndex| spans.get(number + 1).is_none_or(|next| self.order(*end, next.start).is_lt());
            known.push((span.start, Known::Start(number)));
            known.extend(span.last.map(|time| (time, Known::Last(number))));
            known.extend(span.end.filter(is_gap).map(|time| (time, Known::Gap)));
        }
        known.extend(events);
        // The sort is stable, so at each time the stored event comes first.
        known.sort_by(|left, right| self.order(left.0, right.0));
        let mut versions = Vec::new();
        for moment in known.chunk_by(|left, right| self.order(left.0, right.0).is_eq()) {
            self.advance(&mut versions, spans, moment);
        }
        versions
    }

    /// Applies the events of one time. They count by their net effect, since any version between them would be empty.
    fn advance(&self, versions: &mut Vec<Version>, spans: &[Span], moment: &[(TimeIndex, Known)]) {
        let (binding, (time, first)) = (self.frame.binding, moment[0]);
        let open = versions.last_mut().filter(|version| version.end.is_none());
        let starting = if let Known::Start(span) = first { Some(span) } else { None };
        let before = match first {
            Known::Start(span) => Some(spans[span].first_cells.clone()),
            Known::Last(span) => Some(spans[span].cells.clone()),
            Known::Gap => None,
            _ => open.as_ref().map(|open| open.cells.clone()),
        };
        let (mut after, mut is_deleted, mut has_row) = (before.clone(), first == Known::Gap, false);
        for &(_, known) in moment {
            match known {
                Known::Delete => (after, is_deleted) = (None, true),
                Known::Row(row) | Known::Witness(row) => {
                    let mut cells = after.clone().unwrap_or_else(|| self.frame.added(row));
                    self.frame.update(&mut cells, row, binding.stored_columns());
                    if known == Known::Row(row) || after.as_ref().is_none_or(|after| self.differ(after, &cells)) {
                        (after, has_row) = (Some(cells), true);
                    }
                }
                _ => {}
            }
        }
        let Some(mut cells) = after else {
            return self.close(open, time, starting, spans);
        };

        let disputed =
            starting.or(open.as_ref().and_then(|open| open.span)).is_some_and(|span| spans[span].is_disputed);
        let is_fresh =
            has_row && (is_deleted || disputed || before.as_ref().is_none_or(|before| self.differ(before, &cells)));
        let keep = |cells: &mut Cells, from: &Cells, columns: &[BoundIndex]| {
            columns.iter().for_each(|&column| cells[column] = from[column])
        };
        if !is_fresh && let Some(before) = before.as_ref() {
            keep(&mut cells, before, &self.excluded);
        }
        let span = if is_deleted { None } else { starting };
        if let Some(span) = span {
            keep(&mut cells, &spans[span].first_cells, binding.roles.identity.as_slice());
        }
        // Stored neighbours that are equal stay apart, unless a new event has made them so.
        let may_join = |open: &Version| match starting {
            Some(_) => binding.roles.time.is_some() && (is_fresh || open.is_fresh),
            None => !(disputed && has_row),
        };
        match open {
            Some(open) if !is_deleted && may_join(open) && !self.differ(&open.cells, &cells) => {
                keep(&mut cells, &open.cells, &self.excluded);
                if open.span.is_some() || span.is_none() {
                    keep(&mut cells, &open.cells, binding.roles.identity.as_slice());
                }
                open.cells = cells;
            }
            open => {
                self.close(open, time, starting, spans);
                versions.push(Version { start: time, end: None, cells, span, is_fresh });
            }
        }
    }

    /// Ends the open version. One that no event has touched keeps its end, even where another tool let it overlap the next.
    fn close(&self, open: Option<&mut Version>, time: TimeIndex, starting: Option<usize>, spans: &[Span]) {
        if let Some(open) = open {
            let own = open.span.filter(|span| starting == Some(span + 1));
            open.end = own.and_then(|span| spans[span].end).or(Some(time));
        }
    }
}
