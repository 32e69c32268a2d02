//! What a write keeps so that it can be taken back, or be played again after an earlier one was.

use std::ops::Range;

use arrow::array::RecordBatch;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::keys::kept_key;
use super::pages::{decode_page, encode_page};
use super::profile::Profile;
use crate::contract::{Destination, Entries, RecordQuery, Result};
use crate::destinations::blocking;
use crate::spec::Entry;

/// A write's part in its table's history, beside the facts that users see.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Step {
    /// The second until which its pages are kept, and a random number for their keys.
    pub(crate) until: i64,
    pub(crate) id: u32,
    /// How many pages each [`Kind`] has.
    pages: [usize; 3],
    /// Its options. An undo has none.
    pub(crate) options: Option<Entry>,
    /// The columns that it brought, and its key, as the table spells them.
    pub(crate) columns: Vec<String>,
    pub(crate) key: Vec<String>,
    /// The number from which remembered events are its own, or a later write's.
    pub(crate) origin: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) traits: Vec<Trait>,
    /// The table's profile before it, if it has changed the kind or the guesses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) profile_before: Option<Profile>,
    /// If it is a repair: the writes that it took back, and the one before which it put its own batch.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) removes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) place: Option<String>,
}

/// Something that holds for some writes.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Trait {
    Creates,
    Clears,
    /// Whether its batch empties the table, which for a redo differs from what the write did.
    StartsWithClearing,
    AddsFlag,
    Remembers,
    IsStream,
    /// The live rows that it wrote, or for a snapshot all live rows, stand for the events of keys that have no kept ones.
    ImpliesEvents,
    /// It has kept the keys that it changed, with the rows that they had.
    HasImages,
}

/// What a page holds.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Kind {
    Events,
    ChangedKeys,
    RowsBefore,
}

/// The pages of one write, by their [`Kind`].
#[derive(Default)]
pub(crate) struct Pages([Vec<String>; 3]);

impl Pages {
    /// It blocks.
    pub(crate) fn add(&mut self, kind: Kind, rows: &[RecordBatch]) -> Result<()> {
        let pages = rows.par_iter().filter(|rows| rows.num_rows() > 0).map(encode_page);
        self.0[kind as usize].extend(pages.collect::<Result<Vec<_>>>()?);
        Ok(())
    }
}

impl Step {
    pub(crate) fn is(&self, wanted: Trait) -> bool {
        self.traits.contains(&wanted)
    }

    /// Takes the pages for its own, and returns their entries.
    pub(crate) fn keep(&mut self, Pages(pages): Pages) -> Entries {
        self.pages = pages.each_ref().map(Vec::len);
        let key = |kind, page| kept_key(self.until, self.id, kind, page);
        let of_kind = |(kind, pages): (usize, Vec<String>)| {
            pages.into_iter().enumerate().map(move |(page, text)| (key(kind, page), text))
        };
        pages.into_iter().enumerate().flat_map(of_kind).collect()
    }

    /// The keys of its pages, if it has any.
    pub(crate) fn page_keys(&self) -> Option<Range<String>> {
        let [first, end] = [0, self.pages.len()].map(|part| kept_key(self.until, self.id, part, 0));
        self.pages.iter().any(|count| *count > 0).then_some(first..end)
    }

    /// Its pages of one kind, unless some are gone.
    pub(crate) async fn read(
        &self,
        kind: Kind,
        destination: &dyn Destination,
        table: &str,
    ) -> Result<Option<Vec<RecordBatch>>> {
        let count = self.pages[kind as usize];
        if count == 0 {
            return Ok(Some(Vec::new()));
        }
        let [first, end] = [0, count].map(|page| kept_key(self.until, self.id, kind as usize, page));
        let pages = destination.read_record(table, &RecordQuery::Range(first..end)).await?;
        let decode = move || {
            Vec::from_iter(pages.values()).into_par_iter().map(|page| decode_page(page)).collect::<Result<Vec<_>>>()
        };
        Ok(Some(blocking(decode).await?).filter(|pages| pages.len() == count))
    }
}
