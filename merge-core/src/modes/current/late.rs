//! Puts late events among the earlier ones of their key, and finds the cells that they would have left in its row.

use super::rows::{Earlier, Rows};
use crate::bind::BoundIndex;
use crate::modes::frame::{Cells, KeyEvents};
use crate::past::PastKind;
use crate::spec::Event;

/// What late events do to a stored row.
pub(super) struct Mended {
    /// The cells that change, or with `replaces`, all cells of the row that takes its place.
    pub(super) cells: Cells,
    /// Whether a late delete takes cells away, which then get their defaults.
    pub(super) replaces: bool,
    /// The late events that have changed the row.
    pub(super) effective: Vec<u32>,
    /// The late events that others may have to know of.
    pub(super) to_remember: Vec<(PastKind, u32)>,
}

#[derive(Clone, Copy)]
enum Entry {
    Earlier(Earlier),
    Late(Event, u32),
}

impl Entry {
    fn row(self) -> u32 {
        match self {
            Self::Earlier(Earlier { row, .. }) | Self::Late(_, row) => row,
        }
    }

    fn is_row(self) -> bool {
        match self {
            Self::Earlier(event) => event.kind.is_row(),
            Self::Late(event, _) => event.brings_values(),
        }
    }

    fn is_earlier(self) -> bool {
        matches!(self, Self::Earlier(_))
    }
}

/// The events that make up a row, as positions among all of its key's.
struct Life {
    /// The delete after which the row was added.
    boundary: Option<usize>,
    rows: Vec<usize>,
}

impl Life {
    /// The last life among the entries that `count`.
    fn among(entries: &[Entry], counts: impl Fn(Entry) -> bool) -> Self {
        let positions = || (0..entries.len()).filter(|&position| counts(entries[position]));
        let last_row = positions().rfind(|&position| entries[position].is_row());
        let boundary = positions().rfind(|&position| Some(position) < last_row && !entries[position].is_row());
        let rows = positions().filter(|&position| Some(position) > boundary && entries[position].is_row()).collect();
        Self { boundary, rows }
    }
}

/// The effect of the `late` events on a key that has a stored row. They are before the last of the `earlier` ones.
pub(super) fn mend(rows: &Rows, key: &KeyEvents, earlier: &[Earlier], late: &[(Event, u32)]) -> Mended {
    let (frame, stored) = (rows.frame, key.stored.start);
    let mut entries: Vec<Entry> = earlier.iter().copied().map(Entry::Earlier).collect();
    entries.extend(late.iter().map(|&(event, row)| Entry::Late(event, row)));
    entries.sort_by_key(|entry| rows.place(entry.row()));
    let (old, new) = (Life::among(&entries, Entry::is_earlier), Life::among(&entries, |_| true));
    let kind = |position: usize| if let Entry::Earlier(event) = entries[position] { Some(event.kind) } else { None };
    // A row that was updated before anything else is known of it has been there all along.
    let is_ancient =
        old.boundary.is_none() && old.rows.first().is_some_and(|&first| kind(first) == Some(PastKind::Update));
    let is_cut =
        new.boundary.is_some_and(|boundary| is_ancient || old.rows.first().is_some_and(|&first| first < boundary));
    let has_unknown_start = is_ancient && new.boundary.is_none()
        || new.rows.iter().any(|&position| kind(position) == Some(PastKind::Shown));
    let brings = |position: usize, column: BoundIndex| match entries[position] {
        Entry::Earlier(event) if key.stored.contains(&event.row) => rows.shows(column, event.row),
        Entry::Earlier(event) => frame.past.brings(event.row, column),
        Entry::Late(_, row) => frame.writes(column, row),
    };

    // A soft delete takes no cell away, and a return also writes the excluded ones.
    let keeps_cells = rows.deletes_softly();
    let all_rows: Vec<usize> = (0..entries.len()).filter(|&position| entries[position].is_row()).collect();
    let last_shown = all_rows.iter().rfind(|&&position| kind(position) == Some(PastKind::Shown));
    let first_known = all_rows.iter().find_map(|&position| Some((position, kind(position)?)));
    let is_return = |position: &usize| match position.checked_sub(1) {
        _ if Some(position) < last_shown => false,
        Some(before) => !entries[before].is_row(),
        None => first_known.is_none_or(|(first, kind)| {
            kind == PastKind::Insert || entries[..first].iter().any(|own| own.is_earlier())
        }),
    };
    let returns: Vec<usize> = all_rows.iter().copied().filter(is_return).collect();

    let (mut cells, mut lost, mut effective) = (frame.key_cells(key), Vec::new(), Vec::new());
    for &column in &rows.values {
        let is_excluded = rows.excluded.contains(&column);
        let source = match new.rows.first() {
            _ if keeps_cells && is_excluded => returns.iter().rfind(|&&position| brings(position, column)),
            _ if keeps_cells => all_rows.iter().rfind(|&&position| brings(position, column)),
            _ if is_excluded && has_unknown_start => continue,
            first if is_excluded => first.filter(|&&first| brings(first, column)),
            _ => new.rows.iter().rfind(|&&position| brings(position, column)),
        };
        match source.map(|&position| entries[position]) {
            Some(Entry::Late(_, row)) => {
                cells[column] = Some(row);
                effective.push(row);
            }
            Some(Entry::Earlier(event)) if keeps_cells && frame.past.keeps(event.row, column) => {
                cells[column] = Some(event.row)
            }
            None if keeps_cells => {
                let was_written =
                    |&position: &usize| kind(position) == Some(PastKind::Insert) && brings(position, column);
                if is_excluded && last_shown.is_none() && all_rows.iter().any(was_written) {
                    lost.push(column);
                }
            }
            Some(Entry::Earlier(event)) if is_cut && frame.past.keeps(event.row, column) => {
                cells[column] = Some(event.row)
            }
            None if is_cut || is_excluded && old.rows.first().is_some_and(|&first| brings(first, column)) => {
                lost.push(column)
            }
            _ => {}
        }
    }
    if is_cut && !keeps_cells {
        effective.extend(new.boundary.map(|boundary| entries[boundary].row()));
    }
    if !lost.is_empty() {
        let is_kept = |column: &BoundIndex| {
            frame.is_stored(*column) && !lost.contains(column) && !frame.columns[column.0].is_numbered()
        };
        BoundIndex::first(cells.len()).filter(is_kept).for_each(|column| _ = cells[column].get_or_insert(stored));
    }

    let mut to_remember = Vec::new();
    for (position, entry) in entries.iter().enumerate().skip(new.boundary.filter(|_| !keeps_cells).unwrap_or(0)) {
        let is_repeat =
            |other: &Earlier| other.kind.is_row() == entry.is_row() && rows.place(other.row) == rows.place(entry.row());
        let is_first = if keeps_cells {
            returns.contains(&position)
        } else {
            new.rows.first() == Some(&position) && !has_unknown_start
        };
        match *entry {
            Entry::Late(..) if earlier.iter().any(is_repeat) => {}
            Entry::Late(Event::Delete, row) => to_remember.push((rows.delete_kind(), row)),
            Entry::Late(event, row) if event.brings_values() => {
                // An event before the one that a row shows has no say in more than the cells that it has written.
                let matters = effective.contains(&row) || !has_unknown_start || !rows.excluded.is_empty();
                if matters {
                    to_remember.push((if is_first { PastKind::Insert } else { PastKind::Update }, row));
                }
            }
            _ => {}
        }
    }
    Mended { cells, replaces: !lost.is_empty(), effective, to_remember }
}
