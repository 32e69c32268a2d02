//! A connector that keeps each table in one Arrow file, and rewrites it on every write. It does every mode.
//!
//! Writers of a table take turns under a lock. A table commits by a rename, with its batch ids and its record in
//! the file's footer.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use merge_core::arrow::array::RecordBatch;
use merge_core::arrow::compute::concat_batches;
use merge_core::arrow::datatypes::FieldRef;
use merge_core::arrow::ipc::reader::FileReader;
use merge_core::arrow::ipc::writer::FileWriter;
use merge_core::{
    Atomicity, BatchId, Batches, Capabilities, Column, Counts, Entries, Error, ErrorKind, Feature, Name, Part,
    RecordQuery, RecordUpdate, Result, Table, TablePlan, TableStore, Transaction, ValueType, apply_parts,
};
use tempfile::NamedTempFile;

/// The key in a field's metadata for its column's limit on length.
const MAX_LENGTH: &str = "max_length";
/// How the footer's keys start that are the record's. No batch id has a NUL.
const RECORD: &str = "\0";

/// A folder of tables.
#[derive(Clone)]
pub struct ArrowFolder(PathBuf);

impl ArrowFolder {
    /// The tables in `folder`, which the first write creates.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self(folder.into())
    }

    /// A table's file. Any character may be in a name, so all but plain names are spelt in hexadecimal.
    fn path(&self, table: &str) -> Result<PathBuf> {
        let name = Name::unquoted(table)?;
        let is_plain = name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
        Ok(self.0.join(if is_plain { format!("{name}.arrow") } else { format!("{}.hex.arrow", hex::encode(name)) }))
    }

    fn open(&self, table: &str) -> Result<Option<FileReader<File>>> {
        match File::open(self.path(table)?) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => Ok(Some(FileReader::try_new(file.map_err(failed)?, None)?)),
        }
    }
}

impl TableStore for ArrowFolder {
    fn capabilities(&self) -> Capabilities {
        let features = Feature::ALL.iter().copied().filter(|feature| *feature != Feature::Partitions);
        Capabilities::new(Atomicity::PerTable)
            .with_features(features)
            .with_types(ValueType::ALL.iter().copied())
            .with_record()
    }

    fn describe(&self, table: &str) -> Result<Option<Table>> {
        Ok(self.open(table)?.map(|file| Table::new(file.schema().fields().iter().map(column_of).collect())))
    }

    fn scan(&self, table: &str) -> Result<Batches> {
        Ok(Box::new(self.open(table)?.into_iter().flatten().map(|rows| Ok(rows?))))
    }

    fn read_record(&self, table: &str, query: &RecordQuery) -> Result<Entries> {
        Ok(self.open(table)?.map(|file| query.select(&record_of(file.custom_metadata()))).unwrap_or_default())
    }

    fn begin(&self, plan: &TablePlan) -> Result<Box<dyn Transaction>> {
        let path = self.path(plan.name())?;
        let lock = fs::create_dir_all(&self.0).and_then(|()| File::create(path.with_extension("lock")));
        let lock = lock.and_then(|lock| lock.lock().map(|()| lock)).map_err(failed)?;
        plan.check_against(self.describe(plan.name())?.as_ref())?;
        let (footer, stored) = match self.open(plan.name())? {
            Some(file) => {
                (file.custom_metadata().clone(), concat_batches(&file.schema(), &file.collect::<Result<Vec<_>, _>>()?)?)
            }
            None => (HashMap::new(), RecordBatch::new_empty(plan.table().schema())),
        };
        Ok(Box::new(Rewrite {
            _lock: lock,
            plan: plan.clone(),
            path,
            stored,
            footer,
            parts: Vec::new(),
            update: None,
            draft: None,
        }))
    }

    fn new_column(&self, wanted: Column) -> Result<Column> {
        let limit = wanted.max_length().map(|length| (MAX_LENGTH.to_owned(), length.to_string()));
        Ok(column_of(&wanted.field().clone().with_metadata(limit.into_iter().collect()).into()))
    }
}

/// A write to one table. Dropping it frees the lock and deletes the draft.
struct Rewrite {
    _lock: File,
    plan: TablePlan,
    path: PathBuf,
    stored: RecordBatch,
    /// Each batch name's number, and the record.
    footer: HashMap<String, String>,
    parts: Vec<Part>,
    update: Option<RecordUpdate>,
    /// The table's next file, which no reader sees yet.
    draft: Option<(NamedTempFile, Counts)>,
}

impl Transaction for Rewrite {
    fn position(&mut self, batch_name: &str) -> Result<Option<i64>> {
        Ok(self.footer.get(batch_name).and_then(|number| number.parse().ok()))
    }

    fn stage(&mut self, part: Part) -> Result<()> {
        self.parts.push(part);
        Ok(())
    }

    fn write_record(&mut self, update: RecordUpdate) -> Result<()> {
        self.update = Some(update);
        Ok(())
    }

    fn prepare(&mut self, batches: Vec<BatchId>) -> Result<()> {
        let (rows, counts) = apply_parts(&self.plan, &self.stored, &self.parts)?;
        self.footer.extend(batches.into_iter().map(|batch| (batch.name, batch.number.to_string())));
        let mut record = record_of(&self.footer);
        self.update.iter().try_for_each(|update| update.apply_to(&mut record, counts))?;
        self.footer.retain(|key, _| !key.starts_with(RECORD));
        self.footer.extend(record.into_iter().map(|(key, value)| (format!("{RECORD}{key}"), value)));
        let file = NamedTempFile::new_in(self.path.with_file_name("")).map_err(failed)?;
        let mut writer = FileWriter::try_new(file.as_file(), rows.schema_ref())?;
        self.footer.iter().for_each(|(name, number)| writer.write_metadata(name, number));
        writer.write(&rows)?;
        writer.into_inner()?.sync_all().map_err(failed)?;
        self.draft = Some((file, counts));
        Ok(())
    }

    fn commit(&mut self) -> Result<Counts> {
        let Some((file, counts)) = self.draft.take() else { return Ok(Counts::default()) };
        file.persist(&self.path).map_err(|error| failed(error.error))?;
        let synced = File::open(self.path.with_file_name("")).and_then(|folder| folder.sync_all());
        synced.map_err(|error| Error::new(ErrorKind::CommitUnknown, format!("the folder is not synced: {error}")))?;
        Ok(counts)
    }
}

fn record_of(footer: &HashMap<String, String>) -> Entries {
    footer.iter().filter_map(|(key, value)| Some((key.strip_prefix(RECORD)?.to_owned(), value.clone()))).collect()
}

fn column_of(field: &FieldRef) -> Column {
    let limit = field.metadata().get(MAX_LENGTH).and_then(|length| length.parse().ok());
    limit.into_iter().fold(Column::new(field.as_ref().clone()), Column::with_max_length)
}

fn failed(error: io::Error) -> Error {
    Error::new(ErrorKind::Destination, error.to_string())
        .with_remedy("check the folder and its permissions")
        .with_source(error)
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/connectors.md")]
struct Manual;
