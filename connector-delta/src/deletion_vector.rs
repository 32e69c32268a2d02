//! Reads and writes the bitmaps that hide rows of a data file.

use merge_core::{Error, ErrorKind, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::log::log_error;
use crate::storage::{Additions, Storage};

const FILE_FORMAT: u8 = 1;
const PORTABLE_BITMAP: [u8; 4] = 1_681_511_377_u32.to_le_bytes();
const ENCODED_ID_LENGTH: usize = 20;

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
                let start = u64::from(self.offset.unwrap_or(0).max(1)) + 4;
                let stored = storage.read(&path, start..start + size as u64 + 4)?;
                let checked =
                    stored.split_at_checked(size).filter(|(data, sum)| crc32fast::hash(data).to_be_bytes() == **sum);
                checked.and_then(|(data, _)| bitmap(data))
            }
            None => z85::decode(&self.path_or_inline_dv).ok().and_then(|data| bitmap(data.get(..size)?)),
        };
        let place = || self.path().unwrap_or_else(|| "the log".to_owned());
        bitmap
            .filter(|bitmap| bitmap.len() == self.cardinality)
            .ok_or_else(|| log_error(format!("a deletion vector in {} is damaged", place())))
    }
}

fn bitmap(data: &[u8]) -> Option<RoaringTreemap> {
    RoaringTreemap::deserialize_from(data.strip_prefix(&PORTABLE_BITMAP)?).ok()
}

fn file_name(id: Uuid) -> String {
    format!("deletion_vector_{id}.bin")
}

/// Writes all vectors of a commit to one file: a format byte, then each one's size, bitmap and checksum.
pub(crate) fn write(additions: &Additions, bitmaps: &[&RoaringTreemap]) -> Result<Vec<DeletionVector>> {
    if bitmaps.is_empty() {
        return Ok(Vec::new());
    }
    let too_large =
        || Error::new(ErrorKind::Unsupported, "the deletion vectors exceed 2 GB").with_remedy("split the batch");
    let as_logged = |length: usize| i32::try_from(length).map(i32::cast_unsigned).map_err(|_| too_large());
    let id = Uuid::new_v4();
    let mut file = vec![FILE_FORMAT];
    let mut vectors = Vec::new();
    for bitmap in bitmaps {
        let mut data = PORTABLE_BITMAP.to_vec();
        bitmap.serialize_into(&mut data).map_err(|_| too_large())?;
        let size = as_logged(data.len())?;
        vectors.push(DeletionVector {
            storage_type: "u".to_owned(),
            path_or_inline_dv: z85::encode(id.as_bytes()),
            offset: Some(as_logged(file.len())?),
            size_in_bytes: size,
            cardinality: bitmap.len(),
        });
        file.extend(size.to_be_bytes());
        file.extend(&data);
        file.extend(crc32fast::hash(&data).to_be_bytes());
    }
    additions.write(&file_name(id), &file)?;
    Ok(vectors)
}
