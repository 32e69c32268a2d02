//! Reads and writes the bitmaps that hide rows of a data file.

use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::{DeltaResult, Engine};
use merge_core::{Error, ErrorKind, Result};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use url::Url;
use uuid::Uuid;

use crate::storage::Additions;

const FILE_FORMAT: u8 = 1;
const PORTABLE_BITMAP: u32 = 1_681_511_377;

/// A vector as the log describes it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DeletionVector {
    storage_type: String,
    path_or_inline_dv: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<i32>,
    size_in_bytes: i32,
    pub(crate) cardinality: u64,
}

impl DeletionVector {
    pub(crate) fn read(&self, engine: &dyn Engine, table_root: &Url) -> DeltaResult<RoaringTreemap> {
        let (storage, cardinality) = (self.storage_type.parse()?, self.cardinality.cast_signed());
        DeletionVectorDescriptor::try_new(
            storage,
            self.path_or_inline_dv.clone(),
            self.offset,
            self.size_in_bytes,
            cardinality,
        )?
        .read(engine.storage_handler(), table_root)
    }
}

/// Writes all vectors of a commit to one file: a format byte, then each one's size, bitmap and checksum.
pub(crate) fn write(additions: &Additions, bitmaps: &[&RoaringTreemap]) -> Result<Vec<DeletionVector>> {
    if bitmaps.is_empty() {
        return Ok(Vec::new());
    }
    let too_large =
        || Error::new(ErrorKind::Unsupported, "the deletion vectors exceed 2 GB").with_remedy("split the batch");
    let id = Uuid::new_v4();
    let mut file = vec![FILE_FORMAT];
    let mut vectors = Vec::new();
    for bitmap in bitmaps {
        let mut data = PORTABLE_BITMAP.to_le_bytes().to_vec();
        bitmap.serialize_into(&mut data).map_err(|_| too_large())?;
        let size = i32::try_from(data.len()).map_err(|_| too_large())?;
        vectors.push(DeletionVector {
            storage_type: "u".to_owned(),
            path_or_inline_dv: z85::encode(id.as_bytes()),
            offset: Some(i32::try_from(file.len()).map_err(|_| too_large())?),
            size_in_bytes: size,
            cardinality: bitmap.len(),
        });
        file.extend(size.to_be_bytes());
        file.extend(&data);
        file.extend(crc32fast::hash(&data).to_be_bytes());
    }
    additions.write(&format!("deletion_vector_{id}.bin"), &file)?;
    Ok(vectors)
}
