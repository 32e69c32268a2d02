//! The model's type 2.

use super::table::{Entry, Model, Row, Rules, marker};

const VALIDITY: [&str; 3] = ["valid_from", "valid_to", "is_current"];

fn is_delete(row: &Row) -> bool {
    ["d", "t"].contains(&marker(row).as_str())
}

fn closed_at(time: &str) -> Row {
    Row::from([("valid_to", time.to_owned()), ("is_current", "false".to_owned())])
}

fn open_from(time: &str) -> Row {
    Row::from([("valid_from", time.to_owned()), ("is_current", "true".to_owned())])
}

fn entry(row: Row) -> Entry {
    Entry { row, was: None, is_updated: false }
}

impl Rules<'_> {
    fn tracked(&self) -> Vec<&str> {
        match self.write.track.is_empty() {
            true => self.updated().into_iter().filter(|column| *column != "s").collect(),
            false => self.write.track.iter().map(String::as_str).collect(),
        }
    }
}

impl Model {
    /// Applies events that all have one time. Only what a key's rows come to, and whether one of them was a delete, can
    /// matter.
    pub(super) fn apply_at_one_time(&mut self, rules: &Rules, rows: &[Row]) {
        for (position, row) in rows.iter().enumerate() {
            if rows[position + 1..].iter().any(|other| rules.same_key(other, row)) {
                continue;
            }
            let open = self
                .entries
                .iter()
                .position(|entry| rules.same_key(&entry.row, row) && entry.row["is_current"] == "true");
            let (mut net, mut was_deleted) = (open.map(|open| entry(self.entries[open].row.clone())), false);
            for own in rows.iter().filter(|other| rules.same_key(other, row)) {
                match is_delete(own) {
                    true => (net, was_deleted) = (None, true),
                    false => rules.copy(own, net.get_or_insert_with(|| entry(Row::new())), &rules.brought),
                }
            }
            self.change_version(rules, open, net.map(|net| net.row), was_deleted);
        }
    }

    fn change_version(&mut self, rules: &Rules, open: Option<usize>, net: Option<Row>, was_deleted: bool) {
        let now = rules.write.as_of.clone().unwrap_or_default();
        if let Some(position) = open {
            let open = &mut self.entries[position];
            let started_now = open.row["valid_from"] == now;
            if !was_deleted && let Some(net) = net.as_ref() {
                let differs = |columns: &[&str]| columns.iter().any(|column| open.row.get(column) != net.get(column));
                match (differs(&rules.tracked()), differs(&rules.updated())) {
                    (false, false) => return,
                    (false, true) => return rules.copy(net, open, &rules.updated()),
                    (true, _) if started_now => return rules.copy(net, open, &rules.brought),
                    (true, _) => {}
                }
            }
            match started_now {
                true => drop(self.entries.remove(position)),
                false => rules.copy(&closed_at(&now), open, &VALIDITY[1..]),
            }
        }
        self.entries.extend(net.map(|net| entry(net.into_iter().chain(open_from(&now)).collect())));
    }

    /// Plays the events that the versions show again, with the new ones among them. No two of a key share a time.
    pub(super) fn rebuild(&mut self, rules: &Rules, rows: &[Row]) {
        let before = self.rows();
        let at = |row: &Row, time: &String, op: &str| -> Row {
            let values = row.clone().into_iter().filter(|(column, _)| !VALIDITY.contains(column));
            values.chain([("s", time.clone()), ("op", op.to_owned())]).collect()
        };
        let mut events = rows.to_vec();
        for version in &before {
            events.extend(
                [version.get("valid_from"), version.get("s")]
                    .into_iter()
                    .flatten()
                    .map(|time| at(version, time, "stored")),
            );
            let is_gap =
                |end: &&String| !before.iter().any(|next| rules.same_key(next, version) && next["valid_from"] == **end);
            events.extend(version.get("valid_to").filter(is_gap).map(|end| at(version, end, "d")));
        }
        events.sort_by(|left, right| rules.order(left, right));

        let mut versions: Vec<Row> = Vec::new();
        for event in &events {
            let open = versions.iter_mut().find(|row| rules.same_key(row, event) && row["is_current"] == "true");
            let mut next = entry(open.as_deref().cloned().unwrap_or_default());
            match marker(event).as_str() {
                "stored" => {
                    next.row = event
                        .clone()
                        .into_iter()
                        .filter(|(column, _)| *column != "op" && (*column != "s" || self.stores_sequence))
                        .collect()
                }
                _ => rules.copy(event, &mut next, &rules.brought),
            }
            match open {
                Some(open)
                    if !is_delete(event)
                        && rules.tracked().iter().all(|column| open.get(column) == next.row.get(column)) =>
                {
                    let is_kept = |column: &&str| {
                        VALIDITY.contains(column) || rules.write.exclude.iter().any(|name| name == column)
                    };
                    open.retain(|column, _| is_kept(column));
                    open.extend(next.row.into_iter().filter(|(column, _)| !is_kept(column)));
                }
                open => {
                    open.into_iter().for_each(|open| open.extend(closed_at(&event["s"])));
                    if !is_delete(event) {
                        versions.push(next.row.into_iter().chain(open_from(&event["s"])).collect());
                    }
                }
            }
        }
        let as_entry = |row: Row| {
            let was =
                before.iter().find(|old| rules.same_key(old, &row) && old["valid_from"] == row["valid_from"]).cloned();
            Entry { is_updated: was.as_ref() != Some(&row), was, row }
        };
        self.entries = versions.into_iter().map(as_entry).collect();
    }
}
