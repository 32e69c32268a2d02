//! A connector that keeps each table in one Arrow file, and rewrites it on every write.
//!
//! Writers take turns under a lock on the folder. A table commits by a rename, with its batch ids
//! inside the file, so each table changes wholly or not at all.

mod apply;
mod table_file;

use std::fs::File;
use std::path::PathBuf;

use futures::StreamExt;
use merge_core::arrow::array::RecordBatch;
use merge_core::{
    Atomicity, BatchId, BatchStream, Capabilities, Column, Counts, Destination, Error, Feature, Name, Part, Result,
    Session, Table, TablePlan, ValueType, async_trait,
};
use tokio::task::spawn_blocking;

use crate::table_file::{Draft, MAX_LENGTH, TableFile, failed};

/// A folder of tables.
pub struct ArrowFolder {
    folder: PathBuf,
}

impl ArrowFolder {
    /// The tables in `folder`, which the first write creates.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into() }
    }

    /// Any character may be in a name, so all but the plain ones are spelt in hexadecimal.
    fn path(&self, table: &str) -> Result<PathBuf> {
        let name = Name::split(table)?.iter().map(Name::as_str).collect::<Vec<_>>().join(".");
        let is_plain = name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
        Ok(self.folder.join(if is_plain {
            format!("{name}.arrow")
        } else {
            format!("{}.hex.arrow", hex::encode(name))
        }))
    }

    async fn load(&self, table: &str) -> Result<Option<TableFile>> {
        let path = self.path(table)?;
        spawn_blocking(move || TableFile::read(&path)).await?
    }
}

#[async_trait]
impl Destination for ArrowFolder {
    /// Without `StoredRows`, the driver refuses type 2 and identities, and the suite checks that it does.
    fn capabilities(&self) -> Capabilities {
        Capabilities::new(Atomicity::PerTable)
            .with_features([Feature::BatchIds, Feature::AddColumns, Feature::NullKeys])
            .with_types(ValueType::ALL.iter().copied())
    }

    async fn describe(&self, table: &str) -> Result<Option<Table>> {
        Ok(self.load(table).await?.map(|file| file.table()))
    }

    async fn begin(&self, plans: &[TablePlan]) -> Result<Box<dyn Session>> {
        let folder = self.folder.clone();
        let lock = spawn_blocking(move || {
            std::fs::create_dir_all(&folder)?;
            let lock = File::create(folder.join("lock"))?;
            lock.lock().map(|()| lock)
        });
        let mut session = FolderSession { _lock: lock.await?.map_err(failed)?, tables: Vec::new() };
        for plan in plans {
            let stored = self.load(plan.name()).await?;
            plan.check_against(stored.as_ref().map(TableFile::table).as_ref())?;
            let stored = stored.unwrap_or_else(|| TableFile::new(RecordBatch::new_empty(plan.table().schema())));
            session.tables.push(Work {
                plan: plan.clone(),
                path: self.path(plan.name())?,
                stored,
                parts: Vec::new(),
                applied: None,
            });
        }
        Ok(Box::new(session))
    }

    fn new_column(&self, wanted: Column) -> Result<Column> {
        let Some(length) = wanted.max_length() else { return Ok(wanted) };
        let field = wanted.field().clone().with_metadata([(MAX_LENGTH.to_owned(), length.to_string())].into());
        Ok(Column::new(field).with_max_length(length))
    }

    async fn scan(&self, table: &str) -> Result<BatchStream> {
        Ok(futures::stream::iter(self.load(table).await?.map(|file| Ok(file.rows))).boxed())
    }
}

/// Dropping it frees the lock and deletes the drafts.
struct FolderSession {
    _lock: File,
    tables: Vec<Work>,
}

struct Work {
    plan: TablePlan,
    path: PathBuf,
    stored: TableFile,
    parts: Vec<Part>,
    applied: Option<(Draft, Counts)>,
}

#[async_trait]
impl Session for FolderSession {
    async fn position(&mut self, table: usize, batch_name: &str) -> Result<Option<i64>> {
        Ok(self.tables[table].stored.batches.get(batch_name).and_then(|number| number.parse().ok()))
    }

    async fn stage(&mut self, table: usize, part: Part) -> Result<()> {
        self.tables[table].parts.push(part);
        Ok(())
    }

    async fn apply(&mut self, table: usize, batch: Option<&BatchId>) -> Result<()> {
        let work = &mut self.tables[table];
        let (plan, path, parts, mut file) =
            (work.plan.clone(), work.path.clone(), std::mem::take(&mut work.parts), work.stored.clone());
        file.batches.extend(batch.map(|batch| (batch.name.clone(), batch.number.to_string())));
        let applied = spawn_blocking(move || {
            let counts;
            (file.rows, counts) = apply::apply(&plan, &file.rows, &parts)?;
            Ok::<_, Error>((file.draft(path)?, counts))
        });
        work.applied = Some(applied.await??);
        Ok(())
    }

    async fn commit(self: Box<Self>) -> Result<Vec<Counts>> {
        spawn_blocking(move || self.publish()).await?
    }
}

impl FolderSession {
    fn publish(self) -> Result<Vec<Counts>> {
        let mut all_counts = vec![Counts::default(); self.tables.len()];
        let mut committed: Vec<(String, Counts)> = Vec::new();
        for (position, work) in self.tables.into_iter().enumerate() {
            let Some((draft, counts)) = work.applied else { continue };
            draft.publish().map_err(|error| {
                committed.iter().fold(error, |error, (name, counts)| error.with_committed(name, *counts))
            })?;
            committed.push((work.plan.name().to_owned(), counts));
            all_counts[position] = counts;
        }
        Ok(all_counts)
    }
}
