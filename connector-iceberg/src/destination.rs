//! The tables of one catalog, as a destination.

use std::collections::HashMap;
use std::sync::Arc;

use merge_core::kit::blocking;
use merge_core::{
    Alterations, Atomicity, Batches, Capabilities, Column, Entries, Error, Feature, PastRows, RecordQuery, Result,
    Table, TablePlan, TableStore, Transaction, ValueType,
};
use merge_lake::compact::Compaction;
use merge_lake::read::{UNPLANNED_MEMORY, scan};
use merge_lake::table::Snapshot;
use merge_lake::vacuum::{Vacuum, Vacuumed};
use merge_lake::write::read_past;
use parking_lot::Mutex;

use crate::catalog::{self, Catalog, Identifier};
use crate::error::no_such_table;
use crate::format::{stored_column, uuid_text};
use crate::settings::Settings;
use crate::table::{TableHandle, Version};
use crate::upkeep;
use crate::write::TableTransaction;

/// The Iceberg tables of one catalog. A table's name is `NAMESPACE.NAME`, and a write creates both if need be.
#[derive(Clone, derive_more::Debug)]
#[debug("Iceberg")]
pub struct Iceberg {
    pub(crate) settings: Arc<Settings>,
    pub(crate) catalog: Arc<dyn Catalog>,
    /// By the names that they were asked for.
    tables: Arc<Mutex<HashMap<String, Arc<TableHandle>>>>,
}

impl Iceberg {
    /// The catalog at `iceberg+sqlite:FILE?warehouse=FOLDER`, or the REST catalog at `iceberg+https://HOST/PATH`. The
    /// `options` may also be parameters of the URL. Nothing is read or sent yet.
    ///
    /// # Errors
    /// It is no such URL, an option is unknown, or its value is not one that it takes.
    pub fn new(url: &str, options: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Result<Self> {
        let options = options.into_iter().map(|(name, value)| (name.into(), value.into()));
        Settings::new(url, options.collect()).map(Self::with)
    }

    pub(crate) fn with(settings: Settings) -> Self {
        Self { catalog: catalog::open(&settings), settings: settings.into(), tables: Arc::default() }
    }

    /// Joins a table's small files, folds its deletes in and merges its manifests. No row changes, and other writers
    /// may be at work.
    ///
    /// # Errors
    /// There is no such table, it has a feature that this writer does not know, or the catalog or the storage fails.
    pub async fn compact(&self, table: &str, dry_run: bool) -> Result<Compaction> {
        self.upkeep(table, move |table| upkeep::compact(table, dry_run)).await
    }

    /// Expires the snapshots that are older than the retention time, and deletes the files that nothing needs.
    ///
    /// # Errors
    /// As for [`compact`](Self::compact), or the time is shorter than the table's and not forced.
    pub async fn vacuum(&self, table: &str, how: &Vacuum) -> Result<Vacuumed> {
        let how = how.clone();
        self.upkeep(table, move |table| upkeep::vacuum(table, &how)).await
    }

    async fn upkeep<T: Send + 'static>(
        &self,
        table: &str,
        work: impl FnOnce(&TableHandle) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.check_writable()?;
        let (own, name) = (self.clone(), table.to_owned());
        blocking(move || work(own.table(&name)?.as_ref())).await.map_err(|error| error.in_table(table))
    }

    pub(crate) fn table(&self, name: &str) -> Result<Arc<TableHandle>> {
        if let Some(known) = self.tables.lock().get(name) {
            return Ok(Arc::clone(known));
        }
        let found = TableHandle::find(&self.catalog, &Identifier::parts(name, &self.settings.namespace)?)?;
        Ok(Arc::clone(self.tables.lock().entry(name.to_owned()).or_insert(found.into())))
    }

    /// The version to read, or `None` if there is no table.
    fn version(&self, table: &str) -> Result<Option<Arc<Version>>> {
        self.table(table)?.at(self.settings.version)
    }

    fn check_writable(&self) -> Result<()> {
        match self.settings.version {
            None => Ok(()),
            Some(_) => Err(Error::usage("an earlier version can only be read", "leave out the option `version`")),
        }
    }
}

impl TableStore for Iceberg {
    fn capabilities(&self) -> Capabilities {
        Capabilities::new(Atomicity::PerTable)
            .with_features(Feature::ALL.iter().copied())
            .with_types(ValueType::ALL.iter().copied())
            .with_record()
            .with_versions()
            .with_alterations(Alterations::WithCommit)
    }

    fn describe(&self, table: &str) -> Result<Option<Table>> {
        Ok(self.version(table)?.map(|version| version.layout.table.clone()))
    }

    fn scan(&self, table: &str) -> Result<Batches> {
        scan::scan(self.version(table)?.ok_or_else(no_such_table)?)
    }

    fn scan_columns(&self, table: &str, columns: &[String]) -> Result<Batches> {
        let version = self.version(table)?.ok_or_else(no_such_table)?;
        scan::read_all(version.clone(), &version.layout.table, columns, UNPLANNED_MEMORY)
    }

    fn read_record(&self, table: &str, query: &RecordQuery) -> Result<Entries> {
        self.version(table)?.map_or(Ok(Entries::new()), |version| version.record(query))
    }

    fn read_past(&self, table: &str, rows: PastRows) -> Result<Batches> {
        let (PastRows::At { version, .. } | PastRows::WrittenBy { version }) = rows;
        read_past(self.table(table)?.as_of(version.cast_signed())?, rows, Version::written_paths)
    }

    fn renamed_columns(&self, table: &str) -> Result<Vec<(String, String)>> {
        self.version(table)?.map_or(Ok(Vec::new()), |version| version.renamed_columns())
    }

    fn upkeep_due(&self, table: &str) -> Result<Vec<String>> {
        // A table that cannot be kept up still has a status.
        Ok(upkeep::upkeep_due(self.table(table)?.as_ref()).unwrap_or_else(|error| vec![error.to_string()]))
    }

    fn purge(&self, table: &str, dry_run: bool) -> Result<Vec<String>> {
        self.check_writable()?;
        upkeep::purge(self.table(table)?.as_ref(), dry_run)
    }

    fn check_together(&self, plans: &[TablePlan]) -> Result<()> {
        self.check_writable()?;
        let mut seen = HashMap::new();
        for plan in plans {
            if let Some(other) = seen.insert(self.table(plan.name())?.identifier.clone(), plan.name()) {
                return Err(Error::usage(format!("`{other}` and `{}` are one table", plan.name()), "write to it once"));
            }
        }
        Ok(())
    }

    fn begin(&self, plan: &TablePlan) -> Result<Box<dyn Transaction>> {
        Ok(Box::new(TableTransaction::begin(self.table(plan.name())?, plan.clone(), &self.settings)?))
    }

    fn new_column(&self, wanted: Column) -> Result<Column> {
        stored_column(wanted)
    }

    /// Only UUIDs are parsed.
    fn parse(&self, _table: &str, _column: &str, texts: Vec<String>) -> Vec<Result<String, String>> {
        texts.iter().map(|text| uuid_text(text)).collect()
    }
}
