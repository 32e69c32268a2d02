//! What the journal keeps of a loaded stage, and the statements that apply it. They are safe to repeat from the first,
//! except for an append to a table with no primary key.

use serde::{Deserialize, Serialize};

use super::record::RecordChange;
use crate::tables::{Location, quote};

/// The stage's column that says what each row is for. A row to write has the position of its column list, from 1.
pub(crate) const PART: &str = "mergesink_part";
pub(crate) const TO_DELETE: i32 = 0;
pub(crate) const TO_LOOK_UP: i32 = -1;
pub(crate) const FOUND: i32 = -2;

/// What the journal keeps of a loaded stage. It holds names and no SQL, so that whoever can write the journal cannot
/// have another user run statements.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, Default)]
pub(crate) struct Seal {
    /// Also names the stage.
    pub(crate) id: String,
    /// The batch's name and number.
    pub(crate) batch: Option<(String, i64)>,
    /// The names and numbers that are stored with it, such as a snapshot's time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) more_batches: Vec<(String, i64)>,
    /// What goes into the table's record with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) record: Option<RecordChange>,
    pub(crate) clears: bool,
    pub(crate) key: Vec<String>,
    pub(crate) has_primary_key: bool,
    pub(crate) deletes: u64,
    /// The column lists of the rows to write, each with its number of rows.
    pub(crate) parts: Vec<(Vec<String>, u64)>,
    /// The table's rows at sealing, for an append that is not safe to repeat.
    pub(crate) rows_before: Option<u64>,
}

pub(crate) struct Step {
    pub(crate) sql: String,
    /// How many rows it must report, where the server's count has one meaning.
    pub(crate) rows: Option<u64>,
}

pub(crate) fn list(names: &[String], alias: &str) -> String {
    names.iter().map(|name| format!("{alias}{}", quote(name))).collect::<Vec<_>>().join(", ")
}

/// The condition that the staged row `s` has the key of the stored row `t`.
pub(crate) fn same_key(key: &[String]) -> String {
    key.iter().map(|name| format!("s.{0} = t.{0}", quote(name))).collect::<Vec<_>>().join(" AND ")
}

pub(crate) fn part_is(comparison: &str, part: i32) -> String {
    format!("s.{} {comparison} {part}", quote(PART))
}

impl Seal {
    pub(crate) fn stage(&self, table: &Location) -> Location {
        table.own_table(&format!("stage_{}", self.id))
    }

    pub(crate) fn rows_to_write(&self) -> u64 {
        self.parts.iter().map(|(_, rows)| rows).sum()
    }

    pub(crate) fn has_rows(&self) -> bool {
        self.deletes + self.rows_to_write() > 0
    }

    pub(crate) fn steps(&self, table: &Location) -> Vec<Step> {
        let (target, stage) = (table.quoted(), self.stage(table).quoted());
        // Without a primary key the upsert hint is ignored, so the keys to write are deleted too.
        let (deleted, has_deletes) = match self.has_primary_key {
            true => (part_is("=", TO_DELETE), self.deletes > 0),
            false => (part_is(">=", TO_DELETE), self.has_rows()),
        };
        let room = match self.key.first().map(|first| quote(first)).filter(|_| has_deletes) {
            _ if self.clears => Some(format!("TRUNCATE TABLE {target}")),
            None => None,
            Some(only) if self.key.len() == 1 => {
                Some(format!("DELETE FROM {target} WHERE {only} IN (SELECT s.{only} FROM {stage} s WHERE {deleted})"))
            }
            // A scalar subquery is the one correlated form that Kinetica documents for DELETE.
            Some(first) => Some(format!(
                "DELETE FROM {target} t WHERE {first} = (SELECT MAX(s.{first}) FROM {stage} s WHERE {deleted} AND {})",
                same_key(&self.key)
            )),
        };
        let hint = if self.has_primary_key { " /* KI_HINT_UPDATE_ON_EXISTING_PK */" } else { "" };
        let inserts = (1..).zip(&self.parts).map(|(part, (columns, rows))| Step {
            sql: format!(
                "INSERT INTO {target}{hint} ({}) SELECT {} FROM {stage} s WHERE {}",
                list(columns, ""),
                list(columns, "s."),
                part_is("=", part)
            ),
            rows: (!self.has_primary_key).then_some(*rows),
        });
        room.map(|sql| Step { sql, rows: None }).into_iter().chain(inserts).collect()
    }
}
