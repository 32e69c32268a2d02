//! Reads and writes the bitmaps that hide rows of a data file.

use bytes::Bytes;
use delta_kernel::actions::deletion_vector_writer::{self, StreamingDeletionVectorWriter};
use merge_core::{Error, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::error::log_error;
use crate::storage::{Storage, UncommittedFiles};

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

/// A bitmap for the kernel to write. Its own kind would be built again, row by row.
struct Bitmap<'a>(&'a RoaringTreemap);

impl<'a> deletion_vector_writer::DeletionVector for Bitmap<'a> {
    type IndexIterator = roaring::treemap::Iter<'a>;

    fn into_iter(self) -> Self::IndexIterator {
        self.0.iter()
    }

    fn cardinality(&self) -> u64 {
        self.0.len()
    }

    fn serialize(self) -> delta_kernel::DeltaResult<Bytes> {
        let mut bytes = Vec::new();
        self.0.serialize_into(&mut bytes)?;
        Ok(bytes.into())
    }
}

/// Writes all vectors of a commit to one file.
pub(crate) fn write(uncommitted: &UncommittedFiles, bitmaps: &[&RoaringTreemap]) -> Result<Vec<DeletionVector>> {
    if bitmaps.is_empty() {
        return Ok(Vec::new());
    }
    let (id, mut file) = (Uuid::new_v4(), Vec::new());
    let mut writer = StreamingDeletionVectorWriter::new(&mut file);
    let vectors = bitmaps.iter().map(|bitmap| {
        let written = writer.write_deletion_vector(Bitmap(bitmap)).map_err(|error| {
            Error::unsupported(format!("the deletion vectors cannot be written: {error}"), "split the batch")
        })?;
        Ok(DeletionVector {
            storage_type: "u".to_owned(),
            path_or_inline_dv: z85::encode(id.as_bytes()),
            offset: Some(written.offset.cast_unsigned()),
            size_in_bytes: written.size_in_bytes.cast_unsigned(),
            cardinality: bitmap.len(),
        })
    });
    let vectors = vectors.collect::<Result<_>>()?;
    uncommitted.write(&file_name(id), &file)?;
    Ok(vectors)
}
