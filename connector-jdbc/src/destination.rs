//! A SQL database as a destination.

use std::sync::{Arc, OnceLock};

use arrow::datatypes::DataType;
use async_trait::async_trait;
use merge_core::kit::sql::{Query, SinkOptions};
use merge_core::{
    Alterations, BatchStream, Capabilities, Column, Destination, Entries, Error, Feature, RecordQuery, Result, Session,
    Table, TablePlan,
};

use crate::dialects::{COMMON_TYPES, Location, Portable, Vendor, named, of_product};
use crate::odbc::{Access, Address, Product, Settings, encode};
use crate::tables::{Connection, Pool, catalog, decode, parse};
use crate::write::{TableSession, ledger, query, record};

/// A database behind a JDBC URL, a `postgres:`, `mysql:` or `sqlite:` URL, or `odbc:` and a connection string.
///
/// It connects on first use, and keeps idle connections for later writes.
#[derive(derive_more::Debug)]
#[debug("Database({:?})", pool.settings.address.product)]
pub struct Database {
    pub(crate) pool: Arc<Pool>,
    /// Known from the URL, except behind `odbc:`, where the first connection tells.
    vendor: OnceLock<&'static dyn Vendor>,
    /// The zone of new columns for instants, once a table has been described.
    zone: OnceLock<Option<String>>,
    /// Whether a time without a zone is in UTC, whatever the database's own zone is.
    pub(crate) is_in_utc: bool,
}

impl Database {
    /// The database at `url`, with options such as `user`, `password` and `max_retries`.
    ///
    /// # Errors
    /// The URL cannot be read, or an option is unknown or has a wrong value.
    pub fn new<'a>(url: &str, options: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self> {
        let options = SinkOptions::parse(&options.into_iter().collect::<Vec<_>>(), &[])?;
        Self::with_settings(Settings {
            address: Address::parse(url, &options)?,
            options,
            schema: None,
            is_source: false,
        })
    }

    pub(crate) fn with_settings(settings: Settings) -> Result<Self> {
        let Settings { address, options, .. } = &settings;
        if address.product == Product::Sqlite && options.parallelism > Some(1) {
            return Err(Error::usage(
                "SQLite has one writer at a time",
                "leave out `parallelism` and `partition_column`",
            ));
        }
        let vendor = options.dialect.as_deref().map(named).transpose()?.or(of_product(address.product));
        Ok(Self {
            pool: Arc::new(Pool::new(settings)),
            vendor: vendor.map(OnceLock::from).unwrap_or_default(),
            zone: OnceLock::new(),
            is_in_utc: false,
        })
    }

    fn options(&self) -> &SinkOptions {
        &self.pool.settings.options
    }

    fn vendor(&self) -> &'static dyn Vendor {
        self.vendor.get().copied().unwrap_or(&Portable)
    }

    async fn check_access(&self) -> Result<()> {
        match self.pool.settings.address.access {
            Access::Read => Err(Error::usage("the URL says mode=ro, so the file can only be read", "leave that out")),
            Access::Write if self.is_missing_file().await? => Err(Error::connection(
                "the file does not exist, and mode=rw does not create it",
                "check its path, or leave that out",
            )),
            Access::Write | Access::Create => Ok(()),
        }
    }

    /// Whether it is a SQLite file that does not exist. Connecting would create the file, which a read or a refused
    /// write must not do.
    async fn is_missing_file(&self) -> Result<bool> {
        let Address { product: Product::Sqlite, database, .. } = self.pool.settings.address.clone() else {
            return Ok(false);
        };
        Ok(tokio::task::spawn_blocking(move || !std::path::Path::new(&database).exists()).await?)
    }
}

#[async_trait]
impl Destination for Database {
    fn capabilities(&self) -> Capabilities {
        let of_tables = [Feature::StoredRows, Feature::AddColumns, Feature::NullKeys, Feature::Snapshots];
        let of_tables = of_tables.iter().chain(self.vendor().facts().more_features).filter(|_| self.has_tables());
        let capabilities = Capabilities::new(self.options().atomicity())
            .with_features([Feature::BatchIds].into_iter().chain(of_tables.copied()))
            .with_types(COMMON_TYPES.iter().chain(self.vendor().facts().more_types).copied())
            .with_record();
        let facts = self.vendor().facts();
        let capabilities = match facts.has_transactional_ddl && !self.options().auto_commit {
            _ if !facts.alters_columns || !self.has_tables() => capabilities,
            true => capabilities.with_alterations(Alterations::WithCommit),
            false => capabilities.with_alterations(Alterations::BeforeCommit),
        };
        // What has been committed batch by batch cannot be done again in another order.
        let takes_steps = self.has_tables() && self.vendor().facts().has_savepoints && !self.options().auto_commit;
        if takes_steps { capabilities.with_steps() } else { capabilities }
    }

    async fn describe(&self, table: &str) -> Result<Option<Table>> {
        self.options().check_target(table)?;
        if self.is_missing_file().await? {
            return Ok(None);
        }
        let (name, known_zone) = (table.to_owned(), self.zone.get().cloned());
        let describe = move |connection: &Connection| {
            if connection.settings.options.query.is_some() {
                return Ok((connection.vendor, None, None));
            }
            let zone = known_zone.map_or_else(|| connection.vendor.zone_of_new_columns(connection), Ok)?;
            Ok((connection.vendor, zone, catalog::describe(connection, &name)?.1))
        };
        let (vendor, zone, mut columns) = self.pool.run(describe).await?;
        self.vendor.get_or_init(|| vendor);
        self.zone.get_or_init(|| zone.filter(|_| !self.is_in_utc));
        for stored in columns.iter_mut().flatten().filter(|_| self.is_in_utc) {
            if matches!(stored.column.item_type(), DataType::Timestamp(_, Some(_))) {
                stored.column = stored.column.clone().with_time_zone("UTC");
            }
        }
        Ok(columns.as_deref().map(catalog::table_of))
    }

    async fn begin(&self, plans: &[TablePlan]) -> Result<Box<dyn Session>> {
        self.check_access().await?;
        Ok(match &self.options().query {
            Some(query) => Box::new(query::begin(Arc::clone(&self.pool), query, plans).await?),
            None => Box::new(TableSession::begin(Arc::clone(&self.pool), plans).await?),
        })
    }

    async fn scan(&self, table: &str) -> Result<BatchStream> {
        let name = table.to_owned();
        Ok(self.pool.take().await?.stream(move |connection, take| decode::scan(connection, &name, take)))
    }

    async fn positions(&self, table: &str, batch_names: &[String]) -> Result<Vec<Option<i64>>> {
        if self.is_missing_file().await? {
            return Ok(vec![None; batch_names.len()]);
        }
        let (table, names) = (table.to_owned(), batch_names.to_vec());
        let read = move |connection: &Connection| {
            let filed = match place_of(connection, &table)? {
                Some(location) if ledger::find(connection, &location)?.1 => {
                    record::ledger_place(connection, &location)?
                }
                _ => None,
            };
            let number = |name: &String| {
                filed.as_ref().map_or(Ok(None), |filed| Ok(ledger::read(connection, filed, name)?.number()))
            };
            names.iter().map(number).collect()
        };
        self.pool.run(read).await
    }

    async fn read_record(&self, table: &str, query: &RecordQuery) -> Result<Entries> {
        if self.is_missing_file().await? {
            return Ok(Entries::new());
        }
        let (table, query) = (table.to_owned(), query.clone());
        let read = move |connection: &Connection| {
            place_of(connection, &table)?
                .map_or(Ok(Entries::new()), |location| record::read(connection, &location, &query))
        };
        self.pool.run(read).await
    }

    async fn identity(&self, table: &str) -> Result<Option<String>> {
        if !self.has_tables() || self.is_missing_file().await? {
            return Ok(None);
        }
        let table = table.to_owned();
        let ask = move |connection: &Connection| {
            place_of(connection, &table)?.map_or(Ok(None), |location| connection.vendor.identity(connection, &location))
        };
        self.pool.run(ask).await
    }

    async fn purge(&self, _: &str, dry_run: bool) -> Result<Vec<String>> {
        let statements = self.vendor().facts().purge;
        if statements.is_empty() {
            let kept = "the database's own files until it reuses their room, its log, its replicas, and what its triggers copy";
            return Ok(vec![kept.to_owned()]);
        }
        let purge =
            move |connection: &Connection| statements.iter().try_for_each(|sql| connection.execute(sql, &[]).map(drop));
        if dry_run { Ok(Vec::new()) } else { self.pool.run(purge).await.map(|()| Vec::new()) }
    }

    fn new_column(&self, wanted: Column) -> Result<Column> {
        if !self.has_tables() {
            return Ok(wanted);
        }
        catalog::check_name(self.vendor(), wanted.name())?;
        let key_size = wanted.key_size().unwrap_or(0);
        let column = match (self.vendor().new_column(wanted, key_size), self.zone.get()) {
            (column, Some(Some(zone))) if matches!(column.item_type(), DataType::Timestamp(_, Some(_))) => {
                column.with_time_zone(zone)
            }
            (column, _) => column,
        };
        self.vendor().type_name(&column).map(|_| encode::with_rule(column))
    }

    async fn parse(
        &self,
        table: &str,
        column: &str,
        texts: Vec<String>,
        most_misfits: usize,
    ) -> Result<Vec<Result<String, String>>> {
        if texts.is_empty() {
            return Ok(Vec::new());
        }
        let (table, column) = (table.to_owned(), column.to_owned());
        self.pool.run(move |connection| parse(connection, &table, &column, &texts, most_misfits)).await
    }

    fn display_name(&self, table: &str) -> String {
        if table.is_empty() && self.options().query.is_some() { "query" } else { table }.to_owned()
    }

    fn has_tables(&self) -> bool {
        self.options().query.is_none()
    }

    fn should_redo(&self, error: &Error, failures: u32) -> bool {
        self.options().should_redo(error, failures)
    }
}

/// Where a table is, if it exists. A `query` has a name of its own in the default schema.
fn place_of(connection: &Connection, table: &str) -> Result<Option<Location>> {
    let Some(query) = &connection.settings.options.query else {
        return catalog::locate(connection, table).map(|(location, exists)| exists.then_some(location));
    };
    Ok(Some(Location { schema: connection.vendor.default_schema(connection)?, name: Query::ledger_name_of(query) }))
}
