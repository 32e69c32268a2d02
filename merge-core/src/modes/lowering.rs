//! The state of one table's lowering, from bucket to bucket. A batch in memory is one bucket.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use futures::TryStreamExt;

use super::history::Stamps;
use crate::bind::OpenShift;
use crate::cast::cast_exactly;
use crate::contract::{Error, Result, Session, TablePlan};
use crate::events::Buckets;
use crate::input::Piles;
use crate::past::{NewPast, Recall};

/// How a snapshot stands to what its table has.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum SnapshotAge {
    /// It deletes every key that it lacks.
    Latest,
    /// It is older than some of the table's events, and leaves the keys that are newer than all of its rows.
    BehindEvents,
    /// A later snapshot has said which keys there are, so it neither adds nor deletes any.
    BehindSnapshot,
}

pub(crate) struct Lowering<'a> {
    pub(crate) session: &'a mut dyn Session,
    /// The table's position in the session.
    pub(crate) table: usize,
    /// Whether every key is absent, so that nothing needs to be read or matched.
    pub(crate) starts_empty: bool,
    /// Whether parts go to the session as they are, and that takes [selections](crate::Selection).
    pub(crate) gives_selections: bool,
    /// The buckets of a batch that was spilled, and the one whose turn it is.
    pub(super) buckets: Option<Arc<Buckets>>,
    pub(crate) bucket: usize,
    /// A history's times, which hold for the whole write.
    pub(super) stamps: Option<Stamps>,
    /// The stored rows that a spilled snapshot is compared with, by bucket.
    pub(super) listed: Option<Arc<Piles>>,
    /// The same for the rows that its keys have, if those come from a scan, by their columns.
    pub(super) scanned: Vec<(Vec<String>, Arc<Piles>)>,
    /// The bytes of stored rows that a bucket may hold, and once one has needed more, what all buckets need.
    pub(crate) allowance: usize,
    pub(crate) outgrown: Option<usize>,
    /// How many stored rows so far were live, and how many of those a snapshot lacks.
    pub(super) live_rows: usize,
    pub(super) missing_rows: usize,
    /// Whether a history has open versions that start after its snapshot.
    pub(crate) has_later_versions: bool,
    /// How a snapshot without a time stands to what the table has.
    pub(super) age: SnapshotAge,
    /// The keys and starts of the versions that have been written, while a history gets its flag.
    pub(super) written_versions: Vec<Vec<ArrayRef>>,
    /// What the table remembers, if it does, and what the write adds to that.
    pub(super) recall: Option<Arc<Recall>>,
    pub(crate) new_past: NewPast,
    /// The shift of keys that the events so far may have ended in.
    pub(crate) open_shift: OpenShift,
    /// The largest identity that a row is known to have had, in an earlier write or in this one.
    pub(crate) highest_identity: Option<i64>,
    /// Whether that takes the stored rows into account yet.
    pub(super) has_read_maximum: bool,
    /// The rows that the stored ones make bad, by their number in the input. With any, the write is lowered again.
    pub(crate) violations: Vec<(u64, Error)>,
}

impl<'a> Lowering<'a> {
    pub(crate) fn new(
        session: &'a mut dyn Session,
        table: usize,
        plan: &TablePlan,
        buckets: Option<Arc<Buckets>>,
    ) -> Self {
        Self {
            session,
            table,
            starts_empty: plan.clears() || plan.creates(),
            gives_selections: false,
            buckets,
            bucket: 0,
            stamps: None,
            listed: None,
            scanned: Vec::new(),
            allowance: usize::MAX,
            outgrown: None,
            live_rows: 0,
            missing_rows: 0,
            has_later_versions: false,
            age: SnapshotAge::Latest,
            written_versions: Vec::new(),
            recall: None,
            new_past: NewPast::default(),
            open_shift: OpenShift::default(),
            highest_identity: None,
            has_read_maximum: false,
            violations: Vec::new(),
        }
    }

    /// The `columns` of the stored rows that have one of the `keys`.
    pub(crate) async fn read(&mut self, keys: &RecordBatch, columns: &[String]) -> Result<Vec<RecordBatch>> {
        self.session.read(self.table, keys, columns).await?.try_collect().await
    }

    /// The time that a history's write has taken, as text.
    pub(crate) fn time(&self) -> Result<Option<String>> {
        let now = self.stamps.as_ref().map(|stamps| cast_exactly(&stamps.now, &DataType::Utf8)).transpose()?;
        Ok(now.and_then(|now| now.as_string::<i32>().iter().next()?.map(str::to_owned)))
    }

    pub(super) fn is_last_bucket(&self) -> bool {
        self.buckets.as_ref().is_none_or(|buckets| self.bucket + 1 == buckets.len())
    }
}
