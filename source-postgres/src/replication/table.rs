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
    /// Why it is yet to be copied again.
    pub(super) staleness: Option<String>,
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
        for part in self.now.parts.iter().filter(|part| state.shape.files.iter().all(|[id, _]| *id != part.id)) {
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
                state.shape.clone_from(&self.now.shape);
                state.staleness.clone().into_iter().for_each(|reason| self.go_stale(reason, flushed));
            }
        }
        Ok(())
    }

    /// Looks whether some changes tell all, once the table has been [reviewed](Self::review).
    pub(super) fn review_changes(&mut self, backlog: &Backlog, flushed: Lsn) -> Result<()> {
        let key = &self.now.shape.key;
        let mut names = backlog.descriptions.iter().flat_map(|own| &own.names);
        if backlog
            .descriptions
            .iter()
            .any(|own| !backlog.has_only_inserts && !key.iter().all(|name| own.identity.contains(name)))
        {
            return Err(self.must_be_copied("its replica identity has lacked its key for a while"));
        } else if key.is_empty() && !backlog.has_only_inserts {
            self.go_stale("it has no key to update or delete by".to_owned(), flushed);
        } else if let Some(name) = names.find(|name| !self.now.all_names.contains(name)) {
            self.go_stale(format!("its changes have a column `{name}`, which is gone"), flushed);
        }
        Ok(())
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
                format!(
                    "a row has changed its key, and the log lacks its large value of `{column}`, which the new key needs"
                ),
                format!("run ALTER TABLE {quoted} REPLICA IDENTITY FULL, and then once with --copy-again {again}"),
            )
        };
        let reading = Reading {
            columns: self.now.columns.clone(),
            key: key.iter().filter_map(|name| names.iter().position(|own| own == name)).collect(),
            earliest: self.state.as_ref().filter(|_| self.wanted.keeps_history()).map(|state| state.time),
            lost_value: (!self.wanted.moves_rows()).then(|| Box::new(lost_value) as _),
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
