//! One replicated table: what its destination has stored, what the source has now, and the portions for it.

use std::time::{Duration, Instant};

use chrono::DateTime;
use merge_core::kit::{Checkpoint, Chunks, Contents, LOG_TIME, Portion, Reached, Wanted, encode};
use merge_core::{Error, Result};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::catalog::Described;
use super::changes::{Changes, Reading, schema_of, times, with_column};
use super::lsn::Lsn;
use super::messages::{Cell, Description};
use super::server::Progress;
use super::shape::{Shape, Verdict};
use super::stretch::Backlog;
use crate::read::Relation;
use crate::wire::Connection;

/// A table without changes stores its position at doubling intervals up to this, since the slot waits for it.
const LONGEST_REST: Duration = Duration::from_mins(5);
/// Log without a transaction, such as a vacuum's, is worth a commit from this size on.
const IDLE_BYTES: u64 = 16 << 20;

/// What a table stores in its checkpoint.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct State {
    /// The id of the server's data, which a failover keeps.
    pub(super) system: String,
    pub(super) slot: String,
    /// It has all transactions that have committed before this.
    pub(super) position: Lsn,
    /// Its position after its last copy.
    pub(super) copied_at: Lsn,
    /// The latest time of its changes, in microseconds since 1970.
    pub(super) time: i64,
    /// The server's [count](Progress::transactions), if the position was then at the log's end.
    pub(super) transactions: Option<u64>,
    pub(super) shape: Shape,
    /// What the shape has got since, each with the log's end at that time. Earlier changes may have met it in another form.
    pub(super) additions: Vec<(Addition, Lsn)>,
    /// Why it is yet to be copied again.
    pub(super) staleness: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Addition {
    /// It was empty then.
    Partition(u32),
    Labels,
}

impl State {
    pub(super) fn parse(checkpoint: &Checkpoint) -> Result<Self> {
        serde_json::from_str(&checkpoint.state).map_err(|error| {
            Error::destination(format!("the table's position cannot be read: {error}"), "upgrade mergesink")
        })
    }
}

pub(super) struct Followed {
    pub(super) wanted: Wanted,
    pub(super) relation: Relation,
    pub(super) now: Described,
    /// What the destination has, unless it is to be copied afresh.
    pub(super) state: Option<State>,
    /// The shape of the rows that such a copy replaces.
    pub(super) given_up: Option<Shape>,
    /// If it is stale, the place that the stream has to reach before its copy.
    pub(super) copy_at: Option<Lsn>,
    /// When it last committed, and how long it may then go without.
    pub(super) rest: (Instant, Duration),
}

impl Followed {
    /// An error that a new copy ends.
    pub(super) fn must_be_copied(&self, reason: &str) -> Error {
        let remedy = format!("run it once with --copy-again {}", self.wanted.write.table_or_all());
        Error::input(format!("{} cannot be followed any further: {reason}", self.wanted.origin()), remedy)
    }

    pub(super) fn is_copy_due(&self, reached: Lsn) -> bool {
        self.state.is_none() || self.copy_at.is_some_and(|place| place <= reached)
    }

    /// Compares the source's table with the one that was copied. The log now ends at `flushed`.
    pub(super) fn review(&mut self, control: &mut Connection, flushed: Lsn) -> Result<()> {
        let Some(state) = &mut self.state else { return Ok(()) };
        let mut with_rows = Vec::new();
        let mut additions =
            Vec::from_iter((self.now.shape.label_count() > state.shape.label_count()).then_some(Addition::Labels));
        for part in self.now.parts.iter().filter(|part| !state.shape.has_part(part.id)) {
            additions.push(Addition::Partition(part.id));
            // A user may be allowed to read it only through its parent.
            let sql = format!("SELECT FROM {} LIMIT 1", part.name);
            if !control.rows::<0>(&sql).is_ok_and(|rows| rows.is_empty()) {
                with_rows.push(part.id);
            }
        }
        match state.shape.judge(&self.now.shape, &self.now.filled, |id| with_rows.contains(&id)) {
            Verdict::Broken(reason) => return Err(self.must_be_copied(&reason)),
            Verdict::Stale(reason) => self.go_stale(reason, flushed),
            Verdict::Follows => {
                state.additions.retain(|(_, since)| *since > state.position);
                if !additions.is_empty() {
                    let since = Lsn::parse(&control.row::<1>("SELECT pg_current_wal_insert_lsn()")?[0])?;
                    state.additions.extend(additions.into_iter().map(|addition| (addition, since)));
                }
                state.shape.clone_from(&self.now.shape);
                state.staleness.clone().into_iter().for_each(|reason| self.go_stale(reason, flushed));
            }
        }
        Ok(())
    }

    /// Looks whether some changes tell all, once the table has been [reviewed](Self::review).
    pub(super) fn review_changes(&mut self, backlog: &mut Backlog, flushed: Lsn) -> Result<()> {
        let lacks_key = |own: &Description| !self.now.shape.key.iter().all(|name| own.identity.contains(name));
        if !backlog.has_only_inserts && backlog.descriptions.iter().any(lacks_key) {
            return Err(self.must_be_copied("its replica identity has lacked its key for a while"));
        }
        if let Some(reason) = self.why_untold(backlog)? {
            self.go_stale(reason.to_owned(), flushed);
        }
        Ok(())
    }

    /// Why these changes would not give the source's rows.
    fn why_untold(&self, backlog: &mut Backlog) -> Result<Option<&'static str>> {
        let (shape, additions) = (&self.now.shape, self.state.as_ref().map_or(&[][..], |state| &state.additions));
        let is_unwatched = |&(id, commit): &(u32, Lsn)| {
            !shape.has_part(id)
                || additions.iter().any(|&(own, since)| own == Addition::Partition(id) && commit < since)
        };
        let gives_key_up = |names: &[String], [old, new]: [Vec<Cell>; 2]| {
            let mut cells = names.iter().zip(old.iter().zip(&new)).filter(|(name, _)| shape.key.contains(name));
            new.is_empty() || cells.any(|(_, (old, new))| old != new && *new != Cell::Unchanged)
        };
        let has_lost_label = |names: &[String], [_, new]: [Vec<Cell>; 2]| {
            names.iter().zip(new).any(|(name, cell)| matches!(cell, Cell::Text(text) if !shape.has_label(name, text)))
        };
        Ok(if shape.key.is_empty() && !backlog.has_only_inserts {
            Some("it has no key to update or delete by")
        } else if !backlog.descriptions.iter().all(|own| self.now.logged_names.starts_with(&own.names)) {
            Some("its changes have a column that is gone or renamed")
        } else if backlog.partitions.iter().any(is_unwatched) {
            Some("a new partition has had rows")
        } else if !self.now.is_key_unique && !backlog.has_only_inserts && backlog.has_change(gives_key_up)? {
            Some("a row has given its key up, and without a unique index another may still have it")
        } else if additions.iter().any(|(own, _)| *own == Addition::Labels) && backlog.has_change(has_lost_label)? {
            Some("its changes have a label that is renamed")
        } else {
            None
        })
    }

    /// A history first takes the changes until now, which a copy would not show.
    pub(super) fn go_stale(&mut self, reason: String, flushed: Lsn) {
        if let (Some(state), None) = (&mut self.state, self.copy_at) {
            warn!("{} is copied again, since {reason}", self.wanted.origin());
            state.staleness = Some(reason);
            self.copy_at = Some(if self.wanted.keeps_history() { flushed } else { Lsn::default() });
        }
    }

    /// Whether it should store the place `end`, although it has had no change.
    pub(super) fn holds_slot_back(&self, end: Lsn, progress: &Progress, is_last: bool) -> bool {
        let Some(state) = self.state.as_ref().filter(|state| state.position < end) else { return false };
        let is_worth_it =
            state.transactions != Some(progress.transactions) || end.bytes_since(state.position) >= IDLE_BYTES;
        is_worth_it && (is_last || self.rest.0.elapsed() >= self.rest.1)
    }

    /// Notes a commit. The next without rows is due after the `shortest` time, or after twice the last.
    pub(super) fn note_commit(&mut self, has_rows: bool, shortest: Duration) {
        self.rest =
            (Instant::now(), if has_rows { shortest } else { (self.rest.1 * 2).min(LONGEST_REST).max(shortest) });
    }

    /// The portion of a copy, whose rows are the `chunks`.
    pub(super) fn copy_portion(
        &self,
        table: usize,
        chunks: Chunks,
        state: &State,
        progress: &Progress,
    ) -> Result<Portion> {
        let (has_times, time) = (self.wanted.keeps_history(), state.time);
        let dated = move |chunk: Result<merge_core::Chunk>| {
            let rows = chunk?.rows().clone();
            Ok(if has_times { with_column(&rows, LOG_TIME, times(vec![time; rows.num_rows()]))? } else { rows }.into())
        };
        let contents = Contents::Copy {
            time: DateTime::from_timestamp_micros(time).unwrap_or_default(),
            has_distinct_keys: self.wanted.write.key.is_empty(),
            has_other_columns: self.given_up.as_ref().is_some_and(|old| old.has_other_columns(&self.now.shape)),
        };
        self.portion(table, contents, Box::new(chunks.map(dated)), state, progress)
    }

    /// The portion of some changes, or of none.
    pub(super) fn changes_portion(
        &self,
        table: usize,
        backlog: Option<Backlog>,
        state: &State,
        progress: &Progress,
    ) -> Result<Portion> {
        let (names, key) = (self.now.columns.names(), &self.now.shape.key);
        let (quoted, again) = (self.relation.quoted.clone(), self.wanted.write.table_or_all().to_owned());
        let lost_value = move |column: &str| {
            Error::input(
                format!("the log lacks a large value of `{column}`, and the table may not have it under the row's key"),
                format!("run ALTER TABLE {quoted} REPLICA IDENTITY FULL, and then once with --copy-again {again}"),
            )
        };
        let reading = Reading {
            columns: self.now.columns.clone(),
            key: key.iter().filter_map(|name| names.iter().position(|own| own == name)).collect(),
            earliest: self.state.as_ref().filter(|_| self.wanted.keeps_history()).map(|state| state.time),
            has_large_values: [true, self.wanted.moves_rows()].map(|has| has && !self.wanted.may_miss_changes()),
            lost_value: Box::new(lost_value),
        };
        let changes = backlog.map(Backlog::into_messages).transpose()?.map(|messages| Changes::new(messages, reading));
        let contents = if key.is_empty() { Contents::Additions } else { Contents::Changes };
        self.portion(table, contents, Box::new(changes.into_iter().flatten()), state, progress)
    }

    fn portion(
        &self,
        table: usize,
        contents: Contents,
        chunks: Chunks,
        state: &State,
        progress: &Progress,
    ) -> Result<Portion> {
        let [lag, held] =
            [state.position, progress.kept_from].map(|place| progress.flushed.bytes_since(place) as f64 / 1e6);
        let place =
            format!("{} (lag {lag:.1} MB; the slot {} held back {held:.1} MB of log)", state.position, state.slot);
        let reached = Reached { state: encode(state)?, place };
        Ok(Portion {
            table,
            origin: self.wanted.origin().to_owned(),
            contents,
            key: self.now.shape.key.clone(),
            schema: schema_of(&self.now.columns, contents == Contents::Changes, self.wanted.keeps_history()),
            chunks,
            reached: Some(Box::new(|| Ok(reached))),
        })
    }
}
