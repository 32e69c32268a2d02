//! Deletes rows by deletion vectors.

use merge_core::Result;
use merge_lake::files::{FileDeletes, RowHider};
use merge_lake::storage::UncommittedFiles;

use crate::format::{DataFile, Statistics, deletion_vector};

pub(crate) struct DeletionVectors;

impl RowHider<DataFile> for DeletionVectors {
    fn hide(&self, uncommitted: &UncommittedFiles, files: &[&FileDeletes<DataFile>]) -> Result<Vec<DataFile>> {
        let vectors = deletion_vector::write(uncommitted, &files.iter().map(|file| &file.gone).collect::<Vec<_>>())?;
        let hidden = files.iter().zip(vectors).map(|(FileDeletes { open, .. }, vector)| {
            // The count stays that of the physical rows, and a bound may now belong to a hidden one.
            let mut statistics = Statistics::of(&open.file);
            (statistics.num_records, statistics.tight_bounds) = (Some(open.row_count()), Some(false));
            DataFile { stats: statistics.to_json(), deletion_vector: Some(vector), ..open.file.clone() }
        });
        Ok(hidden.collect())
    }
}
