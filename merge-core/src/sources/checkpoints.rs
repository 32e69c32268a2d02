//! Keeps a source's state in its table's record, in pages. The table's batch number counts the source's commits.

use serde::{Deserialize, Serialize};

use super::seam::{Checkpoint, Reached};
use crate::contract::{Destination, Entries, Error, RecordQuery, Result};
use crate::record::{PositionEntry, StreamPosition, checkpoint_key, decode, encode, stream_key};

const PAGE_BYTES: usize = 256 << 10;

/// The first page.
#[derive(Serialize, Deserialize)]
struct Head {
    number: u64,
    /// How many pages follow.
    more_pages: usize,
    text: String,
}

/// What a table has stored for one source.
#[derive(Default)]
pub(super) struct Stored {
    pub(super) number: Option<u64>,
    more_pages: usize,
    pub(super) checkpoint: Option<Checkpoint>,
}

impl Stored {
    /// The number is read first. If another writer changes the pages meanwhile, no commit follows on from it.
    pub(super) async fn read(destination: &dyn Destination, table: &str, name: &str) -> Result<Self> {
        if destination.has_tables() && destination.describe(table).await?.is_none() {
            return Ok(Self::default());
        }
        let number = destination.positions(table, &[name.to_owned()]).await?.pop().flatten().map(i64::cast_unsigned);
        let head_key = checkpoint_key(name, 0);
        let head = destination.read_record(table, &RecordQuery::Keys(vec![head_key.clone()])).await?;
        let (Some(_), Some(Head { number: own, more_pages, mut text })) = (number, decode(&head, &head_key)?) else {
            return Ok(Self { number, ..Self::default() });
        };
        let keys: Vec<String> = (1..=more_pages).map(|page| checkpoint_key(name, page)).collect();
        for keys in keys.chunks(16) {
            let pages = destination.read_record(table, &RecordQuery::Keys(keys.to_vec())).await?;
            for key in keys {
                let lost = || Error::destination("a page of the table's position is lost", "restore its record");
                text += &decode::<String>(&pages, key)?.ok_or_else(lost)?;
            }
        }
        let checkpoint = Checkpoint { state: text, is_behind: number != Some(own), is_given_up: false };
        Ok(Self { number, more_pages, checkpoint: Some(checkpoint) })
    }

    /// What gives the entries of the next commit. This then counts as committed.
    pub(super) fn advance(&mut self, name: &str) -> impl FnOnce(Reached) -> Result<Entries> + Send + use<> {
        let (name, old_pages) = (name.to_owned(), std::mem::take(&mut self.more_pages));
        let number = *self.number.insert(self.number.map_or(0, |last| last + 1));
        move |Reached { state, place }| {
            let mut pages = state.as_bytes().chunks(PAGE_BYTES).map(String::from_utf8_lossy);
            let text = pages.next().unwrap_or_default().into_owned();
            let head = Head { number, more_pages: pages.len(), text };
            let mut entries = Entries::from([(checkpoint_key(&name, 0), encode(&head)?)]);
            for page in 1..=head.more_pages.max(old_pages) {
                entries.insert(checkpoint_key(&name, page), encode(&pages.next().unwrap_or_default())?);
            }
            let (key, time) = (stream_key(&name), chrono::Utc::now());
            let stream = StreamPosition { batch_id: name, position: number, time, place: Some(place) };
            entries.insert(key, encode(&PositionEntry { stream, is_finished: false, prefix: None })?);
            Ok(entries)
        }
    }
}
