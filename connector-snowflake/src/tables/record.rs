//! A table's record, in the two tables beside it.

use std::collections::BTreeMap;

use merge_core::kit::sql::{
    FILING_TABLE, Filing, Identity, Ledger, LedgerRow, Namespace, RECORD_TABLE, create_record_tables, lacks_grant,
    write_entries,
};
use merge_core::sql::Dialect;
use merge_core::{Counts, Entries, Error, ErrorKind, RecordQuery, RecordUpdate, Result, TablePlan};
use tracing::warn;

use super::catalog::Location;
use super::ledger;
use super::types::SnowflakeSql;
use crate::protocol::{Connection, DENIED, EXISTS, HIDDEN, conflict};

const OF_TABLES: &str = "SELECT, INSERT, UPDATE and DELETE on both";

/// The schema of a table.
pub(crate) struct Beside<'a>(pub(crate) &'a Connection, pub(crate) &'a Location);

impl Namespace for Beside<'_> {
    fn dialect(&self) -> &dyn Dialect {
        &SnowflakeSql
    }

    fn quoted(&self, table: &str) -> String {
        self.1.beside(table).quoted()
    }

    async fn select(&self, sql: &str, values: &[&str]) -> Result<Vec<[String; 3]>> {
        Ok(self.0.execute(sql, values).await?.records().await?.texts())
    }

    async fn execute(&self, sql: &str, values: &[&str]) -> Result<()> {
        self.0.execute(sql, values).await.map(drop)
    }

    async fn identities(&self) -> Result<Vec<(String, String)>> {
        let created = self.created(&[]).await?;
        let known = created.keys().filter_map(|name| match identity_among(&created, name) {
            Identity::Known(identity) => Some((name.clone(), identity)),
            _ => None,
        });
        Ok(known.collect())
    }

    async fn has_ledger(&self) -> Result<bool> {
        Ok(!self.created(&[Ledger::NAME]).await?.is_empty())
    }
}

/// A table is known by the time of its creation. In a clone of the schema, the filing table has another time too.
fn identity_among(created: &BTreeMap<String, String>, table: &str) -> Identity {
    match (created.get(FILING_TABLE), created.get(table)) {
        (Some(scope), Some(time)) if time != "0" => Identity::Known(format!("{scope}:{time}")),
        _ => Identity::Unknown,
    }
}

impl Beside<'_> {
    /// When each of the schema's tables was created, or each of those with these `names`. Unlike a failed DESCRIBE, the
    /// query leaves a transaction open.
    async fn created(&self, names: &[&str]) -> Result<BTreeMap<String, String>> {
        let database = SnowflakeSql.quote(&self.1.database);
        let mut sql = format!(
            "SELECT TABLE_NAME, DATE_PART(EPOCH_MILLISECOND, CREATED)::VARCHAR FROM {database}.INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = ?"
        );
        if !names.is_empty() {
            sql += &format!(" AND TABLE_NAME IN ({})", vec!["?"; names.len()].join(", "));
        }
        let rows = self.0.execute(&sql, &[&[self.1.schema.as_str()], names].concat()).await?.records().await?;
        Ok(rows.texts::<2>().into_iter().map(Into::into).collect())
    }

    /// The table's filing and its identity, unless the role sees no record's tables. One that `is_new` has just been
    /// created, or is about to be.
    pub(crate) async fn filing(&self, is_new: bool) -> Result<Option<(Filing, Identity)>> {
        let created = self.created(&[FILING_TABLE, &self.1.name]).await?;
        if !created.contains_key(FILING_TABLE) {
            return Ok(None);
        }
        let identity = identity_among(&created, &self.1.name);
        let asked = if is_new && identity == Identity::Unknown { Identity::Absent } else { identity.clone() };
        Ok(Some((Filing::find(self, &self.1.name, &asked).await?, identity)))
    }

    /// What an existing table's record has for the query.
    pub(crate) async fn read(&self, query: &RecordQuery) -> Result<Entries> {
        match self.filing(false).await? {
            Some((filing, _)) => filing.read(self, query).await,
            None => Ok(Entries::new()),
        }
    }

    /// Makes sure of the record's tables, and returns whether the write keeps a record.
    pub(crate) async fn prepare(&self, plan: &TablePlan) -> Result<bool> {
        if plan.record_query().is_none() {
            return Ok(false);
        }
        let mut seen = self.created(&[RECORD_TABLE, FILING_TABLE]).await?;
        if seen.len() < 2 {
            let [record, filing] = create_record_tables(self)?;
            if self.0.execute_unless(&record, &[HIDDEN, DENIED, EXISTS]).await?.is_some()
                || seen.contains_key(RECORD_TABLE)
            {
                ledger::migrate(self.0, self.1).await?;
            }
            self.0.execute_unless(&filing, &[HIDDEN, DENIED, EXISTS]).await?;
            seen = self.created(&[RECORD_TABLE, FILING_TABLE]).await?;
        }
        if seen.len() == 2 {
            return Ok(true);
        }
        let cause = Error::new(ErrorKind::Destination, "the role can neither see nor create them");
        let error = lacks_grant(self, &cause, &format!("CREATE TABLE on the schema, or once they exist {OF_TABLES}"));
        if plan.has_batch_id() {
            return Err(error);
        }
        warn!("the write goes on without the table's record: {error}");
        Ok(false)
    }
}

/// One table's record during a write.
pub(crate) struct OpenRecord {
    location: Location,
    plan: TablePlan,
    /// As it was found before the lock.
    filing: Filing,
    is_checked: bool,
    pub(crate) update: Option<RecordUpdate>,
}

impl OpenRecord {
    /// The record of a table that exists by now, or of a `query`.
    pub(crate) async fn new(connection: &Connection, location: &Location, plan: &TablePlan) -> Result<Self> {
        let filing = Self::find(connection, location, plan).await?.0;
        Ok(Self { location: location.clone(), plan: plan.clone(), filing, is_checked: false, update: None })
    }

    async fn find(connection: &Connection, location: &Location, plan: &TablePlan) -> Result<(Filing, Identity)> {
        let is_new = plan.creates() && connection.account.settings.options.query.is_none();
        Beside(connection, location).filing(is_new).await?.ok_or_else(|| conflict("the record's tables have gone"))
    }

    /// A batch's row in the ledger.
    pub(crate) async fn ledger_row(&self, connection: &Connection, batch_name: &str) -> Result<LedgerRow<Location>> {
        let filed = self.location.beside(&self.filing.id);
        match self.filing.is_fresh {
            true => Ledger::check_batch_name(batch_name).and_then(|()| LedgerRow::new(filed, batch_name, None)),
            false => ledger::read(connection, &filed, batch_name).await,
        }
    }

    /// Files the table, and checks the plan against its record, unless that has been done. The lock is held.
    pub(crate) async fn check(&mut self, connection: &Connection) -> Result<()> {
        if std::mem::replace(&mut self.is_checked, true) {
            return Ok(());
        }
        let (schema, (filing, identity)) =
            (Beside(connection, &self.location), Self::find(connection, &self.location, &self.plan).await?);
        if (&filing.id, filing.is_fresh) != (&self.filing.id, self.filing.is_fresh) {
            return Err(conflict("another writer filed the table"));
        }
        filing.clear(&schema).await?;
        filing.store(&schema, &identity).await?;
        match self.plan.record_query() {
            Some(query) => self.plan.check_record(&filing.read(&schema, query).await?),
            None => Ok(()),
        }
    }

    /// Stores the update, if there is one, for a commit with these `counts`.
    pub(crate) async fn write(&self, connection: &Connection, counts: Counts) -> Result<()> {
        match &self.update {
            Some(update) => write_entries(&Beside(connection, &self.location), &self.filing.id, update, counts).await,
            None => Ok(()),
        }
    }
}
