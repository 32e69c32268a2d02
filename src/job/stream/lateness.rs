//! Keeps a watched file that comes late from undoing the rows of one with a later name.

use std::collections::HashMap;

use merge_core::kit::{decode, encode, file_key};
use merge_core::{Entries, Error, Result, Sink, Write};

use crate::files::{Found, in_name_order, is_full_load};

/// For one table, the last names that it has taken, by the key of their entry in its record.
#[derive(Default, Clone)]
pub(super) struct LastNames(HashMap<String, Option<String>>);

impl LastNames {
    /// Returns the entries that say that the table has begun a new file. `stream` tells its streams apart.
    ///
    /// # Errors
    /// The table has had a later file, and nothing but the order of the files says which rows are newer.
    pub(super) async fn admit(&mut self, file: &Found, stream: &str, write: &Write, sink: &Sink) -> Result<Entries> {
        // Folders such as `region=north` and `region=south` are independent, and those of two days are not.
        let folders = file.relative.rsplit_once('/').map_or("", |(folders, _)| folders);
        let series = folders.replace(|character: char| character.is_ascii_digit(), "");
        let keys = [file_key(&["last name", stream]), file_key(&["last name", stream, &series])];
        if keys.iter().any(|key| !self.0.contains_key(key)) {
            let stored = sink.recall(write, keys.to_vec()).await?;
            for key in &keys {
                self.0.entry(key.clone()).or_insert(decode(&stored, key)?);
            }
        }
        let mut entries = Entries::new();
        for (key, counts) in keys.into_iter().zip([is_full_load(&file.relative), true]) {
            let last = self.0.entry(key.clone()).or_default();
            match last.as_ref().filter(|last| in_name_order(&file.relative, last).is_lt()) {
                Some(later) if counts && sink.complete(write).await?.follows_arrival() => {
                    return Err(is_late(file, later));
                }
                Some(_) => {}
                None => _ = entries.insert(key, encode(last.insert(file.relative.clone()))?),
            }
        }
        Ok(entries)
    }
}

fn is_late(file: &Found, later: &str) -> Error {
    Error::input(
        format!("{} has come after {later}, whose rows it could undo", file.name),
        "order the rows with --sequence; if the files' names mean nothing, give --file-order arrival; or move it away",
    )
}
