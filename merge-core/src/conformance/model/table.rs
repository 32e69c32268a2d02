//! The model of a table, and every mode but type 2.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use crate::spec::{Mode, Prefer, Write};

pub(crate) const PLACEHOLDER: &str = "unchanged";

/// The cells that are not NULL.
pub(crate) type Row = BTreeMap<&'static str, String>;

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) row: Row,
    /// The row before the write, unless it is new.
    pub(super) was: Option<Row>,
    pub(super) is_updated: bool,
}

#[derive(Clone)]
pub(crate) struct Model {
    pub(super) entries: Vec<Entry>,
    batches: BTreeMap<String, u64>,
    pub(super) stores_sequence: bool,
    /// The largest identity among the rows that are gone, if the table remembers it.
    highest_gone: Option<i64>,
}

/// A write, and the columns that its rows bring beside the marker.
pub(super) struct Rules<'a> {
    pub(super) write: &'a Write,
    pub(super) brought: Vec<&'static str>,
}

impl Model {
    pub(crate) fn new(rows: &[Row], stores_sequence: bool, keeps_record: bool) -> Self {
        let entries = rows.iter().map(|row| Entry { row: row.clone(), was: None, is_updated: false });
        Self {
            entries: entries.collect(),
            batches: BTreeMap::new(),
            stores_sequence,
            highest_gone: keeps_record.then_some(0),
        }
    }

    pub(crate) fn rows(&self) -> Vec<Row> {
        self.entries.iter().map(|entry| entry.row.clone()).collect()
    }

    /// The inserted, updated, deleted, passed-over and stale rows, or `None` for a batch that was applied before.
    pub(crate) fn write(&mut self, write: &Write, brought: &[&'static str], rows: &[Row]) -> Option<[usize; 5]> {
        if let Some(name) = &write.batch_id {
            let number = write.batch_number.unwrap_or(0);
            if self.batches.get(name).is_some_and(|stored| *stored >= number) {
                return None;
            }
            self.batches.insert(name.clone(), number);
        }
        self.entries.iter_mut().for_each(|entry| (entry.was, entry.is_updated) = (Some(entry.row.clone()), false));
        let rows_before = self.entries.len();
        if write.truncate || write.mode == Mode::Overwrite {
            let numbers = self.entries.drain(..).filter_map(|entry| entry.row.get("n")?.parse().ok());
            self.highest_gone = self.highest_gone.map(|highest| numbers.fold(highest, i64::max));
        }
        let rules = Rules {
            write,
            brought: brought.iter().copied().filter(|column| *column != "s" || self.stores_sequence).collect(),
        };
        let is_known = |marker: &str| match write.op_map.get(marker) {
            Some(meaning) => meaning != "skip",
            None => ["i", "u", "d"].contains(&marker),
        };
        let mut known: Vec<Row> =
            rows.iter().filter(|row| write.op_column.is_none() || is_known(&marker(row))).cloned().collect();
        let passed_over = rows.len() - known.len();
        known.sort_by(|left, right| rules.order(left, right));
        let events = self.with_implied_deletes(&rules, &known);

        let mut stale = 0;
        match write.mode {
            Mode::Type2 if write.sequence.is_empty() => self.apply_at_one_time(&rules, &events),
            Mode::Type2 => self.rebuild(&rules, &events),
            _ => (0..events.len())
                .for_each(|row| stale += usize::from(self.apply(&rules, &events[row], &events[row + 1..]))),
        }
        if write.spares_equal_rows() && write.mode != Mode::Type2 {
            self.spare_equal_rows(&rules);
        }
        let inserted = self.entries.iter().filter(|entry| entry.was.is_none()).count();
        let updated = self.entries.iter().filter(|entry| entry.is_updated && entry.was.is_some()).count();
        Some([inserted, updated, rows_before + inserted - self.entries.len(), passed_over, stale])
    }

    /// Spells a truncation out for every key, and adds a delete for each key that a snapshot lacks.
    fn with_implied_deletes(&self, rules: &Rules, rows: &[Row]) -> Vec<Row> {
        let key_with = |row: &Row, more: &[(&'static str, &String)]| -> Row {
            let key =
                row.iter().filter(|(column, _)| ["a", "b"].contains(column)).map(|(column, value)| (*column, value));
            key.chain(more.iter().copied()).map(|(column, value)| (column, value.clone())).collect()
        };
        let keys: BTreeSet<Row> = self.rows().iter().chain(rows).map(|row| key_with(row, &[])).collect();
        let mut events = Vec::new();
        for row in rows {
            let own: Vec<_> = row
                .iter()
                .filter(|(column, _)| ["op", "s"].contains(column))
                .map(|(column, value)| (*column, value))
                .collect();
            match marker(row).as_str() {
                "t" => events.extend(keys.iter().map(|key| key_with(key, &own))),
                _ => events.push(row.clone()),
            }
        }
        let is_in_scope =
            |key: &Row| rules.write.scope.is_empty() || rows.iter().any(|row| row.get("a") == key.get("a"));
        let is_missing = |key: &&Row| {
            rules.write.delete_missing && is_in_scope(key) && !rows.iter().any(|row| rules.same_key(row, key))
        };
        events.extend(keys.iter().filter(is_missing).map(|key| key_with(key, &[("op", &"d".to_owned())])));
        events
    }

    /// Applies one row. Returns whether the row counts as stale.
    fn apply(&mut self, rules: &Rules, row: &Row, later: &[Row]) -> bool {
        let write = rules.write;
        let is_keyless = write.mode == Mode::Type1Identity && write.key.is_empty() && !row.contains_key("n");
        let has_key = |entry: &Entry| !is_keyless && rules.same_key(&entry.row, row);
        let has_sequence = |row: &Row| self.stores_sequence && row.contains_key("s");
        let is_newer =
            |entry: &Entry| has_sequence(row) && has_sequence(&entry.row) && rules.order(row, &entry.row).is_lt();
        if self.entries.iter().any(|entry| has_key(entry) && is_newer(entry)) {
            return marker(row) != "t";
        }
        let is_present =
            self.entries.iter().any(|entry| has_key(entry) && entry.row.get("gone").is_none_or(|gone| gone != "true"));
        let (updates, inserts) = match (write.mode, marker(row).as_str()) {
            (Mode::Append | Mode::Overwrite, _) => (false, true),
            (Mode::OverwriteByKey, _) => {
                self.entries.retain(|entry| entry.was.is_none() || !has_key(entry));
                (false, true)
            }
            (_, "d" | "t") if write.soft_delete.is_some() => {
                if is_present || has_sequence(row) {
                    self.delete_softly(rules, row, has_sequence(row));
                }
                (false, false)
            }
            (_, "d" | "t") => {
                self.entries.retain(|entry| !has_key(entry));
                (false, false)
            }
            (Mode::InsertMissing, _) => (false, !is_present),
            (Mode::Merge, "i") if !write.upsert => (false, !is_present),
            (Mode::Merge, "u") if !write.upsert => (is_present, false),
            _ => (is_present, !is_present),
        };
        if updates {
            self.entries
                .iter_mut()
                .filter(|entry| has_key(entry))
                .for_each(|entry| rules.copy(row, entry, &rules.updated()));
        }
        if inserts && write.soft_delete.is_some() && self.entries.iter().any(has_key) {
            for entry in self.entries.iter_mut().filter(|entry| has_key(entry)) {
                rules.copy(row, entry, &rules.brought);
                entry.row.insert("gone", "false".to_owned());
            }
        } else if inserts {
            let start = Row::from_iter(write.soft_delete.iter().map(|_| ("gone", "false".to_owned())));
            self.insert(rules, start, row, later);
        }
        false
    }

    fn delete_softly(&mut self, rules: &Rules, row: &Row, has_sequence: bool) {
        if marker(row) == "d" && !self.entries.iter().any(|entry| rules.same_key(&entry.row, row)) {
            self.entries.push(Entry { row: Row::new(), was: None, is_updated: false });
            self.entries.last_mut().into_iter().for_each(|entry| rules.copy(row, entry, &["a", "b"]));
        }
        for entry in self.entries.iter_mut().filter(|entry| rules.same_key(&entry.row, row)) {
            rules.copy(row, entry, if has_sequence { &["s"] } else { &[] });
            entry.row.insert("gone", "true".to_owned());
        }
    }

    /// Takes back the updates that changed nothing. A snapshot does not write a key whose rows it leaves as they were,
    /// the watermark apart.
    fn spare_equal_rows(&mut self, rules: &Rules) {
        let values = |row: &Row| {
            row.iter()
                .filter(|(column, _)| **column != "batch")
                .map(|(column, value)| (*column, value.clone()))
                .collect::<Row>()
        };
        let changed = self.entries.iter().filter(|entry| entry.was.as_ref().map(values) != Some(values(&entry.row)));
        let changed: Vec<Row> = changed.map(|entry| entry.row.clone()).collect();
        for entry in &mut self.entries {
            if let Some(was) = entry.was.clone().filter(|was| !changed.iter().any(|row| rules.same_key(row, was))) {
                (entry.row, entry.is_updated) = (was, false);
            }
        }
    }

    pub(super) fn insert(&mut self, rules: &Rules, start: Row, row: &Row, later: &[Row]) {
        let mut entry = Entry { row: start, was: None, is_updated: false };
        rules.copy(row, &mut entry, &rules.brought);
        if rules.write.identity.is_some() && !entry.row.contains_key("n") {
            let number = |row: &Row| row.get("n").and_then(|number| number.parse::<i64>().ok());
            let mut next =
                self.entries.iter().filter_map(|entry| number(&entry.row)).chain(self.highest_gone).max().unwrap_or(0)
                    + 1;
            while later.iter().any(|row| number(row) == Some(next)) {
                next += 1;
            }
            entry.row.insert("n", next.to_string());
        }
        self.entries.push(entry);
    }
}

impl Rules<'_> {
    pub(super) fn same_key(&self, left: &Row, right: &Row) -> bool {
        let key = if self.write.key.is_empty() { self.write.identity.as_slice() } else { &self.write.key };
        key.iter().all(|column| left.get(column.as_str()) == right.get(column.as_str()))
    }

    pub(super) fn order(&self, left: &Row, right: &Row) -> Ordering {
        let order = left.get("s").cmp(&right.get("s"));
        if self.write.prefer == Prefer::Lower { order.reverse() } else { order }
    }

    pub(super) fn leaves_unchanged(&self, row: &Row, column: &str) -> bool {
        let value = row.get(column);
        ["v", "w"].contains(&column) && value.map_or(self.write.ignore_null_updates, |value| value == PLACEHOLDER)
    }

    pub(super) fn updated(&self) -> Vec<&'static str> {
        let fixed: Vec<&String> =
            self.write.key.iter().chain(&self.write.identity).chain(&self.write.exclude).collect();
        self.brought.iter().copied().filter(|column| !fixed.iter().any(|name| name == column)).collect()
    }

    pub(super) fn copy(&self, from: &Row, to: &mut Entry, columns: &[&'static str]) {
        for column in columns.iter().filter(|column| !self.leaves_unchanged(from, column)) {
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

pub(super) fn marker(row: &Row) -> String {
    row.get("op").map(|marker| marker.to_lowercase()).unwrap_or_default()
}
