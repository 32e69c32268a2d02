//! A table on disk: an Arrow IPC file, with the batch ids in its footer.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use merge_core::arrow::array::RecordBatch;
use merge_core::arrow::compute::concat_batches;
use merge_core::arrow::datatypes::FieldRef;
use merge_core::arrow::ipc::reader::FileReader;
use merge_core::arrow::ipc::writer::FileWriter;
use merge_core::{Column, Error, ErrorKind, Result, Table};
use tempfile::NamedTempFile;

pub(crate) const MAX_LENGTH: &str = "max_length";

#[derive(Clone)]
pub(crate) struct TableFile {
    pub(crate) rows: RecordBatch,
    pub(crate) batches: HashMap<String, String>,
}

/// A table's next file, which no reader sees yet.
pub(crate) struct Draft {
    file: NamedTempFile,
    path: PathBuf,
}

impl TableFile {
    pub(crate) fn new(rows: RecordBatch) -> Self {
        Self { rows, batches: HashMap::new() }
    }

    pub(crate) fn read(path: &Path) -> Result<Option<Self>> {
        let reader = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => FileReader::try_new_buffered(file.map_err(failed)?, None)?,
        };
        let (schema, batches) = (reader.schema(), reader.custom_metadata().clone());
        Ok(Some(Self { rows: concat_batches(&schema, &reader.collect::<Result<Vec<_>, _>>()?)?, batches }))
    }

    /// A column's limit on length is kept in its field's metadata.
    pub(crate) fn table(&self) -> Table {
        let column = |field: &FieldRef| match field.metadata().get(MAX_LENGTH).and_then(|length| length.parse().ok()) {
            Some(length) => Column::new(field.as_ref().clone()).with_max_length(length),
            None => Column::new(field.as_ref().clone()),
        };
        Table::new(self.rows.schema_ref().fields().iter().map(column).collect())
    }

    pub(crate) fn draft(&self, path: PathBuf) -> Result<Draft> {
        let file = NamedTempFile::new_in(path.with_file_name("")).map_err(failed)?;
        let mut writer = FileWriter::try_new(file.as_file(), self.rows.schema_ref())?;
        self.batches.iter().for_each(|(name, number)| writer.write_metadata(name, number));
        writer.write(&self.rows)?;
        writer.into_inner()?.sync_all().map_err(failed)?;
        Ok(Draft { file, path })
    }
}

impl Draft {
    pub(crate) fn publish(self) -> Result<()> {
        self.file.persist(&self.path).map_err(|error| failed(error.error))?;
        let synced = File::open(self.path.with_file_name("")).and_then(|folder| folder.sync_all());
        synced.map_err(|error| Error::new(ErrorKind::CommitUnknown, format!("the folder could not be synced: {error}")))
    }
}

pub(crate) fn failed(error: io::Error) -> Error {
    Error::new(ErrorKind::Destination, error.to_string()).with_remedy("check the folder and its permissions")
}
