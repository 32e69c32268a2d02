//! A table's record, in the two tables beside it. Everything here blocks.

use futures::executor::block_on;
use merge_core::kit::sql::{
    FILING_TABLE, Filing, Identity, Namespace, RECORD_TABLE, create_record_tables, lacks_grant, write_entries,
};
use merge_core::sql::Dialect;
use merge_core::{Counts, Entries, Error, RecordQuery, RecordUpdate, Result, TablePlan};
use tracing::warn;

use super::ledger;
use crate::dialects::Location;
use crate::odbc::is_denied;
use crate::tables::{Connection, catalog};

const OF_TABLES: &str = "SELECT, INSERT, UPDATE and DELETE on both";

/// The schema of a table.
struct Beside<'a>(&'a Connection, &'a Location);

impl Namespace for Beside<'_> {
    fn dialect(&self) -> &dyn Dialect {
        self.0.vendor
    }

    fn quoted(&self, table: &str) -> String {
        self.1.beside(table).quoted(self.0.vendor)
    }

    async fn select(&self, sql: &str, values: &[&str]) -> Result<Vec<[String; 3]>> {
        self.0.texts(sql, values).map_err(|error| self.explain(error))
    }

    async fn execute(&self, sql: &str, values: &[&str]) -> Result<()> {
        self.0.execute(sql, values).map(drop).map_err(|error| self.explain(error))
    }

    async fn identities(&self) -> Result<Vec<(String, String)>> {
        Ok(self.0.vendor.identities(self.0, &self.1.schema, None)?.into_iter().map(Into::into).collect())
    }

    async fn has_ledger(&self) -> Result<bool> {
        Ok(ledger::find(self.0, self.1)?.1)
    }
}

impl Beside<'_> {
    fn explain(&self, error: Error) -> Error {
        if is_denied(&error) { lacks_grant(self, &error, OF_TABLES) } else { error }
    }

    fn has(&self, table: &str) -> Result<bool> {
        catalog::exists(self.0, &self.1.beside(table))
    }

    /// Whether the record's tables are there. The filing table is created last.
    fn has_tables(&self) -> Result<bool> {
        let Self(connection, table) = self;
        if connection.record_schemas.borrow().contains(&table.schema) {
            return Ok(true);
        }
        let exists = self.has(FILING_TABLE)?;
        if exists {
            connection.record_schemas.borrow_mut().push(table.schema.clone());
        }
        Ok(exists)
    }

    fn identity(&self) -> Result<Identity> {
        let Self(connection, table) = self;
        if connection.settings.options.query.is_some() {
            return Ok(Identity::Unknown);
        }
        match connection.vendor.identities(connection, &table.schema, Some(&table.name))?.pop() {
            Some([_, identity]) => Ok(Identity::Known(identity)),
            None => connection.vendor.without_identity(connection, table),
        }
    }

    /// The filing of an existing table, unless its schema has no records yet.
    fn filing(&self) -> Result<Option<Filing>> {
        self.has_tables()?.then(|| block_on(Filing::find(self, &self.1.name, &self.identity()?))).transpose()
    }

    fn create_tables(&self) -> Result<()> {
        let [record, filing] = create_record_tables(self)?;
        let create = |name: &str, sql: &str| match self.0.execute(sql, &[]) {
            // Another writer may have been faster.
            Err(error) if !self.has(name).unwrap_or(false) => Err(error),
            _ => Ok(()),
        };
        create(RECORD_TABLE, &record)?;
        ledger::migrate(self.0, self.1)?;
        create(FILING_TABLE, &filing)
    }
}

/// What an existing table's record has for the query.
pub(crate) fn read(connection: &Connection, table: &Location, query: &RecordQuery) -> Result<Entries> {
    // A connection may be kept for days, and the tables be dropped meanwhile.
    connection.record_schemas.borrow_mut().clear();
    let schema = Beside(connection, table);
    schema.filing()?.map_or(Ok(Entries::new()), |filing| block_on(filing.read(&schema, query)))
}

/// What the ledger calls an existing table. `None` if the ledger has only an earlier table's batches.
pub(crate) fn ledger_place(connection: &Connection, table: &Location) -> Result<Option<Location>> {
    Ok(match Beside(connection, table).filing()? {
        Some(filing) if filing.is_fresh => None,
        Some(filing) => Some(table.beside(&filing.id)),
        None => Some(table.clone()),
    })
}

/// Makes sure of the record's tables, and returns whether the write keeps a record. It comes before the write's
/// transaction, so that writers of other tables need not wait for that.
pub(crate) fn prepare(connection: &Connection, table: &Location, plan: &TablePlan) -> Result<bool> {
    let schema = Beside(connection, table);
    if plan.record_query().is_none() || schema.has_tables()? {
        return Ok(plan.record_query().is_some());
    }
    match schema.create_tables() {
        Err(error) if is_denied(&error) => {
            let error = lacks_grant(&schema, &error, &format!("CREATE in that schema, or once they exist {OF_TABLES}"));
            if plan.has_batch_id() {
                return Err(error);
            }
            warn!("the write goes on without the table's record: {error}");
            Ok(false)
        }
        created => created.map(|()| true),
    }
}

/// Forgets any earlier table of the name, before one is created. The table's lock is held.
pub(crate) fn clear(connection: &Connection, table: &Location) -> Result<()> {
    let schema = Beside(connection, table);
    block_on(async { Filing::find(&schema, &table.name, &Identity::Absent).await?.clear(&schema).await })
}

/// Files an existing table, and checks the plan against its record. The table's lock is held. Returns what the ledger
/// and the record call it. Where each step commits by itself, a kill after any of them loses nothing.
pub(crate) fn open(connection: &Connection, table: &Location, plan: &TablePlan) -> Result<Location> {
    let schema = Beside(connection, table);
    let mut identity = schema.identity()?;
    let filing = block_on(Filing::find(&schema, &table.name, &identity))?;
    block_on(filing.clear(&schema))?;
    // A table that could not be marked once goes by its name for good.
    let earlier = filing.earlier_identity();
    if !matches!(identity, Identity::Known(_)) && earlier != Some(None) && connection.settings.options.query.is_none() {
        let new = || format!("mergesink:{:.16}", uuid::Uuid::new_v4().simple().to_string());
        let mark = earlier.flatten().map_or_else(new, str::to_owned);
        if connection.vendor.mark(connection, table, &mark)? {
            identity = Identity::Known(mark);
        }
    }
    block_on(filing.store(&schema, &identity))?;
    if let Some(query) = plan.record_query() {
        plan.check_record(&block_on(filing.read(&schema, query))?)?;
    }
    Ok(table.beside(&filing.id))
}

/// Changes the record that is `filed` there, for a commit with these `counts`.
pub(crate) fn write(connection: &Connection, filed: &Location, update: &RecordUpdate, counts: Counts) -> Result<()> {
    block_on(write_entries(&Beside(connection, filed), &filed.name, update, counts))
}
