//! Deletes rows without touching their files: by a position delete file for each, or by deletion vectors.
//!
//! Either has all of a file's deleted rows, and so takes the place of what it had before.

use std::sync::Arc;

use arrow::array::{ArrayRef, DictionaryArray, Int8Array, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Schema};
use merge_core::{Error, Result};
use merge_lake::files::{FileDeletes, RowHider};
use merge_lake::storage::UncommittedFiles;
use merge_lake::table::framed;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use rayon::prelude::*;
use serde_json::json;

use crate::error::unwritable;
use crate::format::{Content, DataFile, Entry, Metadata, file_name_of, own_uuid, properties};
use crate::table::position_fields;

const PUFFIN_MAGIC: &[u8] = b"PFA1";
/// The id of the column `_pos`, which a vector is said to be of.
const POSITION_ID: i32 = 2_147_483_645;

/// The table's own way to hide rows, unless it wants files rewritten.
pub(super) fn hider(metadata: &Metadata) -> Option<Box<dyn RowHider<DataFile>>> {
    let folder = metadata.data_folder();
    match metadata.format_version {
        _ if !metadata.is(properties::MERGE_MODE, "merge-on-read") => None,
        2 => Some(Box::new(PositionDeletes { folder, codec: metadata.codec() })),
        _ => Some(Box::new(DeletionVectors { folder })),
    }
}

struct PositionDeletes {
    folder: String,
    codec: Compression,
}

struct DeletionVectors {
    folder: String,
}

/// The entry for what hides a `file`'s rows, as far as both kinds have it alike.
fn entry_for(file: &FileDeletes<DataFile>, path: String, size: usize) -> Entry {
    Entry {
        content: Content::PositionDeletes,
        path,
        partition: file.open.file.entry.partition.clone(),
        record_count: file.gone.len().cast_signed(),
        size: size as i64,
        referenced_data_file: Some(file.open.file.entry.path.clone()),
        ..Entry::default()
    }
}

fn hidden_by(file: &FileDeletes<DataFile>, deletes: Entry) -> DataFile {
    DataFile { entry: Arc::clone(&file.open.file.entry), deletes: vec![deletes.into()] }
}

impl PositionDeletes {
    fn encode(&self, file: &FileDeletes<DataFile>) -> Result<Vec<u8>> {
        const BATCH_ROWS: usize = 8192;
        let [path, position] = position_fields().map(|field| field.in_files());
        let repeated = DataType::Dictionary(DataType::Int8.into(), DataType::Utf8.into());
        let schema = Arc::new(Schema::new(vec![path?.with_data_type(repeated), position?]));
        let properties = WriterProperties::builder()
            .set_compression(self.codec)
            .set_column_dictionary_enabled("pos".into(), false)
            .set_column_statistics_enabled("file_path".into(), EnabledStatistics::None);
        let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
        let mut writer =
            ArrowWriter::try_new_with_options(Vec::new(), Arc::clone(&schema), options).map_err(unwritable)?;
        let paths = Arc::new(StringArray::from(vec![file.open.file.entry.path.as_str()]));
        let paths = DictionaryArray::new(Int8Array::from(vec![0; BATCH_ROWS]), paths);
        let mut positions = file.gone.iter().map(u64::cast_signed).peekable();
        while positions.peek().is_some() {
            let own = Int64Array::from(positions.by_ref().take(BATCH_ROWS).collect::<Vec<_>>());
            let columns: Vec<ArrayRef> = vec![Arc::new(paths.slice(0, own.len())), Arc::new(own)];
            writer.write(&RecordBatch::try_new(Arc::clone(&schema), columns)?).map_err(unwritable)?;
        }
        writer.into_inner().map_err(unwritable)
    }
}

impl RowHider<DataFile> for PositionDeletes {
    fn hide(&self, uncommitted: &UncommittedFiles, files: &[&FileDeletes<DataFile>]) -> Result<Vec<DataFile>> {
        let hide_in = |file: &&FileDeletes<DataFile>| {
            let (path, bytes) = (format!("{}{}-deletes.parquet", self.folder, own_uuid()), self.encode(file)?);
            uncommitted.write(&file_name_of(&path), &bytes)?;
            let mut entry = Entry { format: "PARQUET".to_owned(), ..entry_for(file, path, bytes.len()) };
            // Older readers tell by equal bounds that it is for one file.
            let bound = (position_fields()[0].id, file.open.file.entry.path.clone().into_bytes());
            (entry.metrics.lower_bounds, entry.metrics.upper_bounds) = (vec![bound.clone()], vec![bound]);
            Ok(hidden_by(file, entry))
        };
        files.par_iter().map(hide_in).collect()
    }
}

impl RowHider<DataFile> for DeletionVectors {
    /// Writes all vectors of a commit to one Puffin file.
    fn hide(&self, uncommitted: &UncommittedFiles, files: &[&FileDeletes<DataFile>]) -> Result<Vec<DataFile>> {
        let too_large = || Error::unsupported("the deletion vectors exceed 2 GB", "split the batch");
        let (mut bytes, mut places, mut blobs) = (PUFFIN_MAGIC.to_vec(), Vec::new(), Vec::new());
        for file in files {
            let vector = framed(&file.gone).ok_or_else(too_large)?;
            places.push((bytes.len() as i64, vector.len() as i64));
            blobs.push(json!({
                "type": "deletion-vector-v1",
                "fields": [POSITION_ID],
                "snapshot-id": -1,
                "sequence-number": -1,
                "offset": bytes.len(),
                "length": vector.len(),
                "properties": {"referenced-data-file": file.open.file.entry.path, "cardinality": file.gone.len().to_string()},
            }));
            bytes.extend(vector);
        }
        let creator = concat!("mergesink version ", env!("CARGO_PKG_VERSION"));
        let footer = json!({"blobs": blobs, "properties": {"created-by": creator}}).to_string();
        let (length, no_flags) = (i32::try_from(footer.len()).map_err(|_| too_large())?.to_le_bytes(), [0; 4]);
        bytes.extend([PUFFIN_MAGIC, footer.as_bytes(), &length, &no_flags, PUFFIN_MAGIC].concat());
        let path = format!("{}{}-deletes.puffin", self.folder, own_uuid());
        uncommitted.write(&file_name_of(&path), &bytes)?;
        let hidden = files.iter().zip(places).map(|(file, place)| {
            let entry = entry_for(file, path.clone(), bytes.len());
            hidden_by(file, Entry { format: "PUFFIN".to_owned(), vector: Some(place), ..entry })
        });
        Ok(hidden.collect())
    }
}
