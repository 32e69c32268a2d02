//! Dates the image from before an update. It has the old row's sequence, but stands for a delete at the new one's.

use arrow::array::{Array, RecordBatch};
use arrow::compute::interleave;

use super::event_chunk::EventChunk;
use crate::bind::Binding;
use crate::contract::Result;
use crate::spec::Event;

/// Gives each such image the sequence of the image after it, which may be the first row of the `next` chunk. It blocks.
pub(super) fn date_images(chunks: &mut [EventChunk], next: Option<&EventChunk>, binding: &Binding) -> Result<()> {
    for position in 0..chunks.len() {
        let (chunk, next) = (&chunks[position], chunks.get(position + 1).or(next));
        if binding.roles.sequence.is_empty() || !chunk.events.contains(&Event::Before) {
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
        for &column in binding.roles.sequence.iter().chain(&binding.roles.time) {
            let values: Vec<&dyn Array> = sources.iter().map(|own| own.rows[column].as_ref()).collect();
            columns[column] = interleave(&values, &picks)?;
        }
        chunks[position].rows = RecordBatch::try_new(chunk.rows.schema(), columns)?;
    }
    Ok(())
}
