//! A Snowflake account as a destination.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::StreamExt;
use merge_core::kit::sql::Query;
use merge_core::{
    Alterations, BatchStream, Capabilities, Column, Destination, Entries, Error, ErrorKind, Feature, RecordQuery,
    Result, Session, Table, TablePlan, ValueType,
};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use crate::login::Settings;
use crate::protocol::{Account, Connection, http};
use crate::tables::{Beside, Location, catalog, has_ledger, ledger, types};
use crate::write::{TableSession, query};

/// An account behind a `snowflake://` or `jdbc:snowflake://` URL. It logs in on first use, and anew for each write.
#[derive(derive_more::Debug)]
#[debug("Snowflake({})", account.settings.account)]
pub struct Snowflake {
    pub(crate) account: Arc<Account>,
    /// The session that described the tables, which the write then takes over.
    idle: Mutex<Option<Arc<Connection>>>,
}

impl Snowflake {
    /// The account at `url`, with options such as `user`, `private_key_file` and `warehouse`. What they leave
    /// out comes from `connections.toml` and the `SNOWFLAKE_*` variables.
    ///
    /// # Errors
    /// The URL, a file or the private key cannot be read, or an option is unknown or has a wrong value.
    pub async fn open<'a>(url: &str, options: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self> {
        let url = url.to_owned();
        let options: Vec<(String, String)> =
            options.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        let account = spawn_blocking(move || {
            let options: Vec<(&str, &str)> =
                options.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
            let settings =
                Settings::new(&url, &options, &|name| std::env::var(name).ok().filter(|value| !value.is_empty()))?;
            Ok::<_, Error>(Account { http: http::client(&settings)?, settings })
        });
        Ok(Self { account: Arc::new(account.await??), idle: Mutex::new(None) })
    }

    /// Where a table is. A `query` has a name of its own in the current schema.
    fn place_of(&self, connection: &Connection, table: &str) -> Result<Location> {
        let of_query =
            self.account.settings.options.query.as_deref().map(|query| format!("\"{}\"", Query::ledger_name_of(query)));
        Location::of(connection, of_query.as_deref().unwrap_or(table))
    }

    async fn connection(&self) -> Result<Arc<Connection>> {
        let idle = self.idle.lock().take();
        match idle {
            Some(connection) => Ok(connection),
            None => Connection::open(&self.account).await,
        }
    }
}

#[async_trait]
impl Destination for Snowflake {
    fn capabilities(&self) -> Capabilities {
        let capabilities = Capabilities::new(self.account.settings.options.atomicity())
            .with_types(ValueType::ALL.iter().copied())
            .with_record();
        match self.has_tables() {
            true => capabilities
                .with_features([
                    Feature::BatchIds,
                    Feature::StoredRows,
                    Feature::AddColumns,
                    Feature::NullKeys,
                    Feature::Snapshots,
                    Feature::WidenColumns,
                ])
                .with_alterations(Alterations::BeforeCommit)
                .with_folded_names(),
            false => capabilities.with_features([Feature::BatchIds]),
        }
    }

    async fn describe(&self, table: &str) -> Result<Option<Table>> {
        self.account.settings.options.check_target(table)?;
        let connection = self.connection().await?;
        let described = match self.has_tables() {
            true => Location::of(&connection, table)?.describe(&connection).await?,
            false => None,
        };
        *self.idle.lock() = Some(connection);
        Ok(described)
    }

    async fn begin(&self, plans: &[TablePlan]) -> Result<Box<dyn Session>> {
        let connection = self.connection().await?;
        Ok(match &self.account.settings.options.query {
            Some(query) => Box::new(query::begin(connection, query, plans).await?),
            None => Box::new(TableSession::begin(connection, plans).await?),
        })
    }

    async fn scan(&self, table: &str) -> Result<BatchStream> {
        let connection = self.connection().await?;
        let location = Location::of(&connection, table)?;
        let table = location
            .describe(&connection)
            .await?
            .ok_or_else(|| Error::new(ErrorKind::NotFound, "the table is gone"))?;
        let (schema, rows) = (table.schema(), location.scan(&connection, table.columns().to_vec()).await?);
        // The chunks have addresses and keys of their own, and outlive the session.
        connection.close().await;
        Ok(rows.map(move |rows| Ok(RecordBatch::try_new(Arc::clone(&schema), rows?.into_parts().1)?)).boxed())
    }

    async fn positions(&self, table: &str, batch_names: &[String]) -> Result<Vec<Option<i64>>> {
        let (connection, mut positions) = (self.connection().await?, vec![None; batch_names.len()]);
        let location = self.place_of(&connection, table)?;
        let filing = Beside(&connection, &location).filing(false).await?.map(|(filing, _)| filing);
        if filing.as_ref().is_none_or(|filing| !filing.is_fresh) && has_ledger(&connection, &location).await? {
            let filed = location.beside(filing.as_ref().map_or(&location.name, |filing| &filing.id));
            for (position, name) in positions.iter_mut().zip(batch_names) {
                *position = ledger::read(&connection, &filed, name).await?.number();
            }
        }
        *self.idle.lock() = Some(connection);
        Ok(positions)
    }

    async fn read_record(&self, table: &str, query: &RecordQuery) -> Result<Entries> {
        let connection = self.connection().await?;
        let entries = Beside(&connection, &self.place_of(&connection, table)?).read(query).await?;
        *self.idle.lock() = Some(connection);
        Ok(entries)
    }

    async fn purge(&self, _: &str, _: bool) -> Result<Vec<String>> {
        Ok(vec![
            "Snowflake's Time Travel and Fail-safe until they expire, and the table's streams and clones".to_owned(),
        ])
    }

    fn new_column(&self, wanted: Column) -> Result<Column> {
        if !self.has_tables() {
            return Ok(wanted);
        }
        catalog::check_name(wanted.name())?;
        types::new_column(&wanted)
    }

    fn has_tables(&self) -> bool {
        self.account.settings.options.query.is_none()
    }

    fn display_name(&self, table: &str) -> String {
        if table.is_empty() && !self.has_tables() { "query" } else { table }.to_owned()
    }

    fn should_redo(&self, error: &Error, failures: u32) -> bool {
        self.account.settings.options.should_redo(error, failures)
    }
}
