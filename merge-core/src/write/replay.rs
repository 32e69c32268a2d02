//! Checks that a stream which starts again brings the rows that its table has had.

use std::sync::Arc;

use crate::contract::{Destination, Error, RecordQuery, Result};
use crate::destinations::blocking;
use crate::input::Chunk;
use crate::record::{PositionEntry, Prefix, StreamPosition, decode, series_key, stream_key};
use crate::spec::Write;

/// A table's view of an input that replays from its start.
#[derive(Default)]
pub(crate) struct Replay {
    /// The rows that have gone by in this run.
    seen: Prefix,
    /// The rows up to the stored position, for as long as that is still ahead.
    awaited: Option<(Prefix, StreamPosition)>,
    /// The file of the last row.
    file: Option<Arc<str>>,
}

impl Replay {
    /// Learns what the table has had up to its `stored` position. One of format 1 has no fingerprint, and is trusted.
    pub(crate) async fn await_position(
        &mut self,
        destination: &dyn Destination,
        write: &Write,
        stored: Option<u64>,
    ) -> Result<()> {
        self.awaited = None;
        let (Some(name), Some(stored)) = (&write.batch_id, stored) else { return Ok(()) };
        if write.trust_batch_id || !destination.capabilities().keeps_record() {
            return Ok(());
        }
        let [of_stream, of_batches] = [stream_key(name), series_key(name)];
        let query = RecordQuery::Keys(vec![of_stream.clone(), of_batches.clone()]);
        let entries = destination.read_record(&write.table, &query).await?;
        match decode::<PositionEntry>(&entries, &of_stream)? {
            Some(PositionEntry { stream, prefix, .. }) if stream.position == stored => {
                self.awaited = prefix.zip(Some(stream))
            }
            _ if entries.contains_key(&of_batches) => {
                let cause = format!("the batch id `{name}` is that of a single write, and no position in a stream");
                return Err(Error::input(cause, "give the stream a --batch-id of its own"));
            }
            _ => {}
        }
        Ok(())
    }

    /// The fingerprint of the rows so far, and then these.
    pub(crate) async fn with(&self, chunks: Vec<Chunk>) -> Result<Prefix> {
        let seen = self.seen;
        blocking(move || seen.then(&chunks)).await
    }

    pub(crate) fn applied(&mut self, prefix: Prefix) {
        (self.seen, self.awaited) = (prefix, None);
    }

    /// Takes the rows that are dropped as at or below the stored position. If they are `all`, no more such will come.
    ///
    /// # Errors
    /// They are not the rows that the table has had.
    pub(crate) async fn pass(&mut self, chunks: Vec<Chunk>, all: bool) -> Result<()> {
        self.file = chunks.last().and_then(|chunk| chunk.origin.file.clone()).or(self.file.take());
        self.seen = self.with(chunks).await?;
        let Some((awaited, stream)) = &self.awaited else { return Ok(()) };
        let is_other = self.seen.first != awaited.first || all && self.seen.all != awaited.all;
        if self.seen.first.is_none() || !is_other {
            return Ok(());
        }
        let (input, time) = (self.file.as_deref().unwrap_or("the input"), stream.time.format("%Y-%m-%d %H:%M:%S UTC"));
        Err(Error::input(
            format!(
                "{input} does not start with the rows that the stream `{}` had taken by {time}, so none of it is written",
                stream.batch_id
            ),
            "for other input, give a pipe a new --batch-id and a watched file a new name; if it is the same but spelt or read otherwise, add --trust-batch-id",
        ))
    }
}
