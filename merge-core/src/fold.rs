//! Folds each key's events into what happens if the table has the key, and what if it does not.
//!
//! Keeping only a key's last event would be wrong: `i(1,x) d(1)` must delete a stored row, and
//! `i(1,a) u(1,b)` must add one.

use crate::error::{Error, ErrorKind, Result};
use crate::events::{Event, Events, Pick, RowRef};
use crate::keys::KeyIndex;
use crate::spec::{Duplicates, Mode};

/// The net effect of one key's events.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Fate {
    /// The key's first event.
    pub(crate) first: RowRef,
    /// Whether stored rows are deleted. From then on the key is absent in any case.
    pub(crate) deletes: bool,
    /// What stored rows are updated to, if they survive.
    pub(crate) update: Option<RowRef>,
    /// The row that is added if the key is absent, or once it was deleted.
    pub(crate) insert: Option<Pick>,
    /// Whether this is a row without an identity to match on, which is new by definition.
    pub(crate) keyless: bool,
}

impl Fate {
    fn then(&mut self, event: Event, row: RowRef) {
        if event == Event::Delete {
            (self.deletes, self.update, self.insert) = (true, None, None);
        }
        if matches!(event, Event::Update | Event::Upsert) {
            self.update = (!self.deletes).then_some(row);
            self.insert = self.insert.map(|added| Pick { last: row, ..added });
        }
        if matches!(event, Event::Insert | Event::Upsert) {
            self.insert.get_or_insert(row.into());
        }
    }
}

/// The fate of every key, in order of first appearance.
pub(crate) fn fold(events: &Events) -> Result<Vec<Fate>> {
    let binding = &events.binding;
    let write = &binding.write;
    let may_repeat =
        write.duplicates == Duplicates::Allow || binding.marker.is_some() || write.mode == Mode::OverwriteByKey;
    let row_count = events.chunks.iter().map(|chunk| chunk.events.len()).sum();
    let mut index =
        KeyIndex::new(binding.key.iter().map(|&column| binding.schema.field(column).data_type().clone()), row_count)?;
    let mut fates: Vec<Fate> = Vec::with_capacity(row_count);
    let mut fate_of_key: Vec<Option<u32>> = Vec::new();
    let matches_on_identity = binding.matches_on_identity();

    for (chunk_number, chunk) in events.chunks.iter().enumerate() {
        let key_columns: Vec<_> = binding.key.iter().map(|&column| chunk.rows.column(column).clone()).collect();
        let keys = index.insert(&key_columns)?;
        fate_of_key.resize(index.len(), None);
        for (row, (&event, key)) in chunk.events.iter().zip(keys).enumerate() {
            if event == Event::UnknownMarker {
                continue;
            }
            let at = RowRef { chunk: chunk_number as u32, row: row as u32 };
            let keyless = matches_on_identity && key_columns[0].is_null(row);
            let fate = match fate_of_key[key as usize].filter(|_| !keyless) {
                Some(known) if may_repeat => known as usize,
                Some(known) => return Err(repeated_key(events, fates[known as usize].first, at)),
                None => {
                    fate_of_key[key as usize] = Some(fates.len() as u32);
                    fates.push(Fate { first: at, deletes: false, update: None, insert: None, keyless });
                    fates.len() - 1
                }
            };
            fates[fate].then(event, at);
        }
    }
    Ok(fates)
}

fn repeated_key(events: &Events, first: RowRef, second: RowRef) -> Error {
    let (key, first, second) = (events.show_key(first), events.locate(first), events.locate(second));
    Error::new(ErrorKind::DuplicateKey, format!("the key {key} is in the batch twice, at {first} and {second}"))
        .with_remedy("check that --key names the whole key, or apply the rows in order with --duplicates allow")
}
