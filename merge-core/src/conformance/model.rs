//! The judge of random feeds: a table as a list of rows, changed one incoming row at a time.
//!
//! It is slow and plain on purpose, and shares no code with the fold or the modes.

use std::collections::BTreeMap;

use crate::spec::{Mode, Write};

/// The cells that are not NULL.
pub(super) type Row = BTreeMap<&'static str, String>;

#[derive(Clone)]
struct Entry {
    row: Row,
    is_new: bool,
    is_updated: bool,
}

#[derive(Clone)]
pub(super) struct Model {
    entries: Vec<Entry>,
    batches: BTreeMap<String, u64>,
}

/// A write, and the columns that its rows bring beside the marker.
struct Rules<'a> {
    write: &'a Write,
    brought: &'a [&'static str],
}

impl Model {
    pub(super) fn new(rows: &[Row]) -> Self {
        let entries = rows.iter().map(|row| Entry { row: row.clone(), is_new: false, is_updated: false });
        Self { entries: entries.collect(), batches: BTreeMap::new() }
    }

    pub(super) fn rows(&self) -> Vec<Row> {
        self.entries.iter().map(|entry| entry.row.clone()).collect()
    }

    /// The inserted, updated, deleted and passed-over rows, or `None` for a batch that was applied before.
    pub(super) fn write(&mut self, write: &Write, brought: &[&'static str], rows: &[Row]) -> Option<[usize; 4]> {
        if let Some(name) = &write.batch_id {
            let number = write.batch_number.unwrap_or(0);
            if self.batches.get(name).is_some_and(|stored| *stored >= number) {
                return None;
            }
            self.batches.insert(name.clone(), number);
        }
        self.entries.iter_mut().for_each(|entry| (entry.is_new, entry.is_updated) = (false, false));
        let rows_before = self.entries.len();
        if write.truncate || write.mode == Mode::Overwrite {
            self.entries.clear();
        }
        let rules = Rules { write, brought };
        let known: Vec<&Row> = rows
            .iter()
            .filter(|row| write.op_column.is_none() || ["i", "u", "d"].contains(&marker(row).as_str()))
            .collect();
        for (position, row) in known.iter().enumerate() {
            match write.mode {
                Mode::Type2 => self.apply_to_history(&rules, row, &known[..position], &known[position + 1..]),
                _ => self.apply(&rules, row, &known[position + 1..]),
            }
        }
        let inserted = self.entries.iter().filter(|entry| entry.is_new).count();
        let updated = self.entries.iter().filter(|entry| entry.is_updated && !entry.is_new).count();
        Some([inserted, updated, rows_before + inserted - self.entries.len(), rows.len() - known.len()])
    }

    fn apply(&mut self, rules: &Rules, row: &Row, later: &[&Row]) {
        let write = rules.write;
        let is_keyless = write.mode == Mode::Type1Identity && write.key.is_empty() && !row.contains_key("n");
        let has_key = |entry: &Entry| !is_keyless && rules.same_key(&entry.row, row);
        let is_present = self.entries.iter().any(has_key);
        let (updates, inserts) = match (write.mode, marker(row).as_str()) {
            (Mode::Append | Mode::Overwrite, _) => (false, true),
            (Mode::OverwriteByKey, _) => {
                self.entries.retain(|entry| entry.is_new || !has_key(entry));
                (false, true)
            }
            (Mode::Cdc, "d") => return self.entries.retain(|entry| !has_key(entry)),
            (Mode::InsertMissing, _) => (false, !is_present),
            (Mode::Cdc, "i") if !write.upsert => (false, !is_present),
            (Mode::Cdc, "u") if !write.upsert => (true, false),
            _ => (true, !is_present),
        };
        if updates {
            self.entries
                .iter_mut()
                .filter(|entry| has_key(entry))
                .for_each(|entry| rules.copy(row, entry, &rules.updated()));
        }
        if inserts {
            self.insert(rules, Row::new(), row, later);
        }
    }

    /// All of a batch happens at one time, so only a key's last row and whether it was deleted matter.
    fn apply_to_history(&mut self, rules: &Rules, row: &Row, earlier: &[&Row], later: &[&Row]) {
        if later.iter().any(|other| rules.same_key(other, row)) {
            return;
        }
        let now = rules.write.as_of.clone().unwrap_or_default();
        let was_deleted = earlier.iter().chain([&row]).any(|other| rules.same_key(other, row) && marker(other) == "d");
        let tracked: Vec<&str> = if rules.write.track.is_empty() {
            rules.updated()
        } else {
            rules.write.track.iter().map(String::as_str).collect()
        };
        let mut inherited = Row::new();
        let is_open = |entry: &Entry| rules.same_key(&entry.row, row) && entry.row["is_current"] == "true";
        if let Some(position) = self.entries.iter().position(is_open) {
            let open = &mut self.entries[position];
            let differs = |columns: &[&str]| columns.iter().any(|column| open.row.get(column) != row.get(column));
            let started_now = open.row["valid_from"] == now;
            if !was_deleted && !differs(&tracked) {
                if differs(&rules.updated()) {
                    rules.copy(row, open, &rules.updated());
                }
                return;
            } else if !was_deleted && started_now {
                return rules.copy(row, open, rules.brought);
            } else if started_now {
                self.entries.remove(position);
            } else {
                inherited = if was_deleted { Row::new() } else { open.row.clone() };
                rules.copy(
                    &Row::from([("valid_to", now.clone()), ("is_current", "false".to_owned())]),
                    open,
                    &["valid_to", "is_current"],
                );
            }
        }
        if marker(row) != "d" {
            inherited.extend([("valid_from", now), ("is_current", "true".to_owned())]);
            self.insert(rules, inherited, row, &[]);
        }
    }

    fn insert(&mut self, rules: &Rules, start: Row, row: &Row, later: &[&Row]) {
        let mut entry = Entry { row: start, is_new: true, is_updated: false };
        rules.copy(row, &mut entry, rules.brought);
        if rules.write.identity.is_some() && !entry.row.contains_key("n") {
            let number = |row: &Row| row.get("n").and_then(|number| number.parse::<i64>().ok());
            let mut next = self.entries.iter().filter_map(|entry| number(&entry.row)).max().unwrap_or(0) + 1;
            while later.iter().any(|row| number(row) == Some(next)) {
                next += 1;
            }
            entry.row.insert("n", next.to_string());
        }
        self.entries.push(entry);
    }
}

impl Rules<'_> {
    fn same_key(&self, left: &Row, right: &Row) -> bool {
        let key = if self.write.key.is_empty() { self.write.identity.as_slice() } else { &self.write.key };
        key.iter().all(|column| left.get(column.as_str()) == right.get(column.as_str()))
    }

    fn updated(&self) -> Vec<&'static str> {
        let fixed: Vec<&String> =
            self.write.key.iter().chain(&self.write.identity).chain(&self.write.exclude).collect();
        self.brought.iter().copied().filter(|column| !fixed.iter().any(|name| name == column)).collect()
    }

    fn copy(&self, from: &Row, to: &mut Entry, columns: &[&'static str]) {
        for column in columns {
            match from.get(column) {
                Some(value) => to.row.insert(column, value.clone()),
                None => to.row.remove(column),
            };
        }
        if self.write.watermark_column.is_some() {
            to.row.extend(self.write.batch_id.clone().map(|id| ("batch", id)));
        }
        to.is_updated = true;
    }
}

fn marker(row: &Row) -> String {
    row.get("op").map(|marker| marker.to_lowercase()).unwrap_or_default()
}
