//! What a table's catalog entries were when its rows were last known to be right, and what a change of them means.
//!
//! The log has no message for a default that fills old rows, a rewritten column, or a partition that comes or goes.

use serde::{Deserialize, Serialize};

/// A column that is replicated.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct ShapeColumn {
    pub(super) number: u16,
    pub(super) name: String,
    /// Its type in Arrow's words.
    pub(super) data_type: String,
    /// The transaction that last altered it.
    pub(super) version: String,
    /// The labels of its enum, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) labels: Vec<String>,
    /// The numbers of the members of its composite type.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) members: Vec<u16>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Shape {
    pub(super) table: u32,
    /// The id of its entry in the publication.
    pub(super) membership: Option<u32>,
    /// How many columns it has ever had.
    pub(super) width: u16,
    pub(super) columns: Vec<ShapeColumn>,
    pub(super) key: Vec<String>,
    /// The id and the file of the table, or of each partition.
    pub(super) files: Vec<[u32; 2]>,
    /// The id of each partition, and the transaction that attached it.
    pub(super) links: Vec<[u32; 2]>,
}

/// What has become of a table.
#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    /// Its changes tell all.
    Follows,
    /// Rows have changed unseen, for this reason. A new copy mends that.
    Stale(String),
    /// A new copy would also drop or retype a column, or hide that changes were missed. The user has to ask for it.
    Broken(String),
}

impl Shape {
    /// `filled` are the columns whose default fills older rows, and `has_rows` tells whether a partition has any.
    pub(super) fn judge(&self, now: &Self, filled: &[String], has_rows: impl Fn(u32) -> bool) -> Verdict {
        match (self.breakage(now), self.unseen_change(now, filled, has_rows)) {
            (Some(reason), _) => Verdict::Broken(reason),
            (None, Some(reason)) => Verdict::Stale(reason),
            (None, None) => Verdict::Follows,
        }
    }

    pub(super) fn has_other_columns(&self, now: &Self) -> bool {
        let is_kept = |old: &ShapeColumn| {
            now.columns.iter().any(|new| (&new.name, &new.data_type) == (&old.name, &old.data_type))
        };
        self.key != now.key || !self.columns.iter().all(is_kept)
    }

    pub(super) fn has_part(&self, id: u32) -> bool {
        self.files.iter().any(|[own, _]| *own == id)
    }

    pub(super) fn label_count(&self) -> usize {
        self.columns.iter().map(|column| column.labels.len()).sum()
    }

    /// Whether an enum, or an array of one, has this text. An array with a comma in a label is taken to lack it.
    pub(super) fn has_label(&self, column: &str, text: &[u8]) -> bool {
        let Some(own) = self.columns.iter().find(|own| own.name == column && !own.labels.is_empty()) else {
            return true;
        };
        let (text, is_label) = (String::from_utf8_lossy(text), |text: &str| own.labels.iter().any(|own| own == text));
        let mut items = text.split(['{', ',', '}']).filter(|item| !["", "NULL"].contains(item));
        is_label(&text) || items.all(|item| is_label(item.trim_matches('"')))
    }

    fn column(&self, number: u16) -> Option<&ShapeColumn> {
        self.columns.iter().find(|column| column.number == number)
    }

    fn breakage(&self, now: &Self) -> Option<String> {
        if self.table != now.table {
            return Some("it is another table than the one that was copied".to_owned());
        }
        if self.membership != now.membership {
            return Some("it has been out of the publication, so changes are missing".to_owned());
        }
        let of_column = |old: &ShapeColumn| match now.column(old.number) {
            None => Some(format!("its column `{}` is dropped or left out", old.name)),
            Some(new) if new.name != old.name => {
                Some(format!("its column `{}` is renamed to `{}`", old.name, new.name))
            }
            Some(new) if new.data_type != old.data_type => Some(format!("its column `{}` has another type", old.name)),
            Some(_) => None,
        };
        let of_key = || "it has another key, which a table in a database has to be given first".to_owned();
        self.columns.iter().find_map(of_column).or((self.key != now.key).then(of_key))
    }

    fn unseen_change(&self, now: &Self, filled: &[String], has_rows: impl Fn(u32) -> bool) -> Option<String> {
        let file_now = |id: u32| now.files.iter().find(|[own, _]| *own == id).map(|[_, file]| *file);
        let is_rewritten = self.files.iter().any(|&[id, file]| file_now(id) != Some(file));
        let is_partitioned = !self.has_part(self.table);
        if is_partitioned && is_rewritten || !self.links.iter().all(|link| now.links.contains(link)) {
            return Some("a partition has been detached, emptied or rewritten".to_owned());
        }
        if now.files.iter().any(|&[id, _]| !self.has_part(id) && has_rows(id)) {
            return Some("a new partition has rows".to_owned());
        }
        // Changes in between may bring the values of a column that had the same name.
        let added = now.columns.iter().filter(|column| column.number > self.width).count();
        let has_dropped_one = usize::from(now.width.saturating_sub(self.width)) > added;
        now.columns.iter().find_map(|new| {
            let what = match self.column(new.number) {
                None if new.number <= self.width => "was not copied",
                None if filled.contains(&new.name) || is_rewritten || has_dropped_one => {
                    "is new, and old rows have a value"
                }
                Some(old) if old.version != new.version && is_rewritten => "is rewritten",
                Some(old) if !new.labels.starts_with(&old.labels) => "has a renamed label",
                Some(old) if old.members != new.members => "has other members",
                _ => return None,
            };
            Some(format!("its column `{}` {what}", new.name))
        })
    }
}
