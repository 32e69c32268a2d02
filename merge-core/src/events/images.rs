//! The two images of an update: their sequence, and whether they change the key.

use std::collections::HashSet;

use arrow::array::{Array, RecordBatch};
use arrow::compute::interleave;

use super::event_chunk::EventChunk;
use crate::bind::Binding;
use crate::contract::Result;
use crate::spec::{Event, is_delta_feed};

/// The keys that updates change, both the old and the new ones.
#[derive(Default)]
pub(crate) struct ChangedKeys {
    pub(super) hashes: HashSet<u64>,
    /// The new ones, and whether a later update has left any of them again.
    taken: HashSet<u64>,
    pub(super) is_chained: bool,
    /// The key of the last event so far, if that is an image from before an update.
    before: Option<u64>,
}

impl ChangedKeys {
    /// Adds the next chunk. The images of Delta's change data feed are in no order that would pair them. It blocks.
    pub(super) fn add(&mut self, chunk: &EventChunk, binding: &Binding) -> Result<()> {
        if self.before.is_none() && !chunk.events.contains(&Event::Before) || is_delta_feed(&binding.write) {
            return Ok(());
        }
        for (event, key) in chunk.events.iter().zip(binding.hash_keys(&binding.key_of(&chunk.rows))?) {
            match (event, self.before) {
                (Event::PassedOver, _) => continue,
                (Event::After, Some(before)) if before != key => {
                    self.hashes.extend([before, key]);
                    self.is_chained |= self.taken.contains(&before);
                    self.taken.insert(key);
                }
                _ => {}
            }
            self.before = (*event == Event::Before).then_some(key);
        }
        Ok(())
    }
}

/// Gives each image from before an update the sequence of the image after it, at which it stands for a delete. That may be
/// the first row of the `next` chunk. It blocks.
pub(super) fn date_images(chunks: &mut [EventChunk], next: Option<&EventChunk>, binding: &Binding) -> Result<()> {
    for position in 0..chunks.len() {
        let (chunk, next) = (&chunks[position], chunks.get(position + 1).or(next));
        let columns_of_order =
            binding.roles.sequence.iter().chain(&binding.roles.time).chain(&binding.roles.log_position);
        if columns_of_order.clone().next().is_none() || !chunk.events.contains(&Event::Before) {
            continue;
        }
        let sources: Vec<&EventChunk> = [chunk].into_iter().chain(next).collect();
        let source = |row: usize| {
            let after = if row + 1 < chunk.events.len() { (0, row + 1) } else { (1, 0) };
            let is_pair = chunk.events[row] == Event::Before
                && sources.get(after.0).is_some_and(|own| own.events[after.1] == Event::After);
            if is_pair { after } else { (0, row) }
        };
        let (picks, mut columns) = (Vec::from_iter((0..chunk.events.len()).map(source)), chunk.rows.columns().to_vec());
        for &column in columns_of_order {
            let values: Vec<&dyn Array> = sources.iter().map(|own| own.rows[column].as_ref()).collect();
            columns[column] = interleave(&values, &picks)?;
        }
        chunks[position].rows = RecordBatch::try_new(chunk.rows.schema(), columns)?;
    }
    Ok(())
}
