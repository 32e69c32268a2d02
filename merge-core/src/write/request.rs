//! What a caller asks of one table.

use crate::contract::Entries;
use crate::input::{Advance, Input};
use crate::spec::Write;

pub(crate) struct Request {
    pub(crate) write: Write,
    pub(crate) input: Input,
    /// `None` unless the batch is a stream's.
    pub(crate) stream: Option<StreamBatch>,
    /// More entries for the table's record.
    pub(crate) entries: Entries,
    /// The keys among those that the record must not have yet.
    pub(crate) new_keys: Vec<String>,
    /// Whether it takes the batch of its id back, and brings none.
    pub(crate) undoes: bool,
}

/// A batch's place in its stream.
#[derive(Clone, Copy)]
pub(crate) struct StreamBatch {
    /// The stored position that it follows on from. From any other, it is not applied.
    pub(crate) follows: Option<u64>,
    /// Whether the input replays from its start, so that a row keeps its line whatever the batch.
    pub(crate) replays: bool,
    /// Whether it ends a file, so that its number is a mark.
    pub(crate) is_last: bool,
}

impl From<(Write, Input)> for Request {
    fn from((mut write, input): (Write, Input)) -> Self {
        let stream = input.advance.as_ref().map(|Advance { name, follows, .. }| {
            (write.batch_id, write.batch_number) = (Some(name.clone()), Some(follows.map_or(0, |last| last + 1)));
            StreamBatch { follows: *follows, replays: false, is_last: false }
        });
        Self { write, input, stream, entries: Entries::new(), new_keys: Vec::new(), undoes: false }
    }
}
