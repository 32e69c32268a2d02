//! Reads and writes the bitmaps that hide rows of a data file.

use merge_core::{Error, Result};
use merge_lake::storage::{Storage, UncommittedFiles};
use merge_lake::table::{framed, of_framed, of_portable};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::error::log_error;
use crate::storage::unescaped;

const ENCODED_ID_LENGTH: usize = 20;
/// The first byte of a file of vectors.
const FILE_VERSION: u8 = 1;
/// A vector's length and checksum.
const FRAME_BYTES: usize = 8;

/// A vector as the log describes it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DeletionVector {
    storage_type: String,
    path_or_inline_dv: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<u32>,
    size_in_bytes: u32,
    pub(crate) cardinality: u64,
}

impl DeletionVector {
    /// Its file, spelt as the log would. An inline vector has none.
    pub(crate) fn path(&self) -> Option<String> {
        let text = &self.path_or_inline_dv;
        if self.storage_type != "u" {
            return (self.storage_type == "p").then(|| text.clone());
        }
        let (folder, id) = text.split_at_checked(text.len().checked_sub(ENCODED_ID_LENGTH)?)?;
        let folders =
            folder.split_terminator('/').map(|part| format!("{}/", utf8_percent_encode(part, NON_ALPHANUMERIC)));
        Some(folders.chain([file_name(Uuid::from_slice(&z85::decode(id).ok()?).ok()?)]).collect())
    }

    /// Reads its own bytes alone, since one file can hold the vectors of thousands.
    pub(crate) fn read(&self, storage: &dyn Storage) -> Result<RoaringTreemap> {
        let size = self.size_in_bytes as usize;
        let bitmap = match self.path() {
            Some(path) => {
                // The first vector of a file follows its format byte.
                let start = u64::from(self.offset.unwrap_or(0).max(1));
                of_framed(&storage.read(&unescaped(&path), start..start + (size + FRAME_BYTES) as u64)?)
            }
            None => z85::decode(&self.path_or_inline_dv).ok().and_then(|data| of_portable(data.get(..size)?)),
        };
        let place = || self.path().unwrap_or_else(|| "the log".to_owned());
        bitmap
            .filter(|bitmap| bitmap.len() == self.cardinality)
            .ok_or_else(|| log_error(format!("a deletion vector in {} is damaged", place())))
    }
}

fn file_name(id: Uuid) -> String {
    format!("deletion_vector_{id}.bin")
}

/// Writes all vectors of a commit to one file.
pub(crate) fn write(uncommitted: &UncommittedFiles, bitmaps: &[&RoaringTreemap]) -> Result<Vec<DeletionVector>> {
    let (id, mut file) = (Uuid::new_v4(), vec![FILE_VERSION]);
    let vectors = bitmaps.iter().map(|bitmap| {
        let (offset, bytes) = (i32::try_from(file.len()).ok()?, framed(bitmap)?);
        file.extend(&bytes);
        Some(DeletionVector {
            storage_type: "u".to_owned(),
            path_or_inline_dv: z85::encode(id.as_bytes()),
            offset: Some(offset.cast_unsigned()),
            size_in_bytes: (bytes.len() - FRAME_BYTES) as u32,
            cardinality: bitmap.len(),
        })
    });
    let vectors = vectors.collect::<Option<_>>();
    let vectors = vectors.ok_or_else(|| Error::unsupported("the deletion vectors exceed 2 GB", "split the batch"))?;
    uncommitted.write(&file_name(id), &file)?;
    Ok(vectors)
}
