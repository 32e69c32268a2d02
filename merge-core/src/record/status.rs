//! What a table's record says of its present state.

use serde::Serialize;

use super::history::{PastWrite, read_history};
use super::keys::{INDEX_KEY, PROFILE_KEY, all_streams, decode};
use super::kind::TableKind;
use super::past_index::PastIndex;
use super::position::{PositionEntry, StreamPosition};
use super::profile::Profile;
use crate::contract::{Destination, RecordQuery, Result, Table};

/// A table's state, for the person on call.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TableStatus {
    /// The table's name.
    pub table: String,
    /// The roles of its columns.
    pub kind: TableKind,
    /// Its last write, if the record has one.
    pub last_write: Option<PastWrite>,
    /// Its streams, apart from the files that were taken whole. The one that moved last is first.
    pub streams: Vec<StreamPosition>,
    /// How many watched files were taken whole.
    pub files_taken: usize,
    /// How many deletes, repeats and other events it remembers, for the sake of late ones.
    pub remembered_events: u64,
    /// The sequence or the time before which it has forgotten them.
    pub forgotten_before: Option<String>,
    /// The upkeep that is due, each as a clause with its remedy.
    pub upkeep: Vec<String>,
}

impl TableStatus {
    pub(crate) async fn read(destination: &dyn Destination, name: &str, table: &Table) -> Result<Self> {
        let profile = destination
            .read_record(name, &RecordQuery::Keys(vec![PROFILE_KEY.to_owned(), INDEX_KEY.to_owned()]))
            .await?;
        let positions = destination.read_record(name, &RecordQuery::Range(all_streams())).await?;
        let (index, mut streams) = (decode::<PastIndex>(&profile, INDEX_KEY)?.unwrap_or_default(), Vec::new());
        for key in positions.keys() {
            streams.extend(
                decode::<PositionEntry>(&positions, key)?.filter(|entry| !entry.is_finished).map(|entry| entry.stream),
            );
        }
        streams.sort_by_key(|stream| std::cmp::Reverse(stream.time));
        Ok(Self {
            table: destination.display_name(name),
            kind: Profile::for_table(decode(&profile, PROFILE_KEY)?, Some(table))?.kind,
            last_write: last_batch(destination, name).await?,
            files_taken: positions.len() - streams.len(),
            streams,
            remembered_events: index.len(),
            forgotten_before: index.forgotten_before,
            upkeep: destination.upkeep_due(name).await?,
        })
    }
}

/// An erasure or an alteration says nothing of how fresh the rows are.
async fn last_batch(destination: &dyn Destination, name: &str) -> Result<Option<PastWrite>> {
    match read_history(destination, name, 1).await?.pop() {
        Some(last) if last.task.is_some() => {
            Ok(read_history(destination, name, usize::MAX).await?.into_iter().find(|write| write.task.is_none()))
        }
        last => Ok(last),
    }
}
