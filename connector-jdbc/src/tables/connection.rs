//! A connection that knows its database's dialect. Every call blocks, so it lives on a worker's thread.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use merge_core::{Error, Result};

use crate::dialects::{Vendor, choose};
use crate::odbc::{Address, ConnectionString, Odbc, Product, Settings};

#[derive(derive_more::Deref)]
pub(crate) struct Connection {
    #[deref]
    odbc: Odbc,
    pub(crate) vendor: &'static dyn Vendor,
    /// The schemas that were last seen to have the record's tables.
    pub(crate) record_schemas: RefCell<Vec<String>>,
    /// Whether a transaction has begun with the end of the last.
    is_chained: Cell<bool>,
}

impl Connection {
    fn connect(settings: &Arc<Settings>, address: &Address, text: &ConnectionString) -> Result<Self> {
        let mut odbc = Odbc::connect(settings, address, text)?;
        let vendor = choose(&odbc)?;
        (odbc.product, odbc.driver) = (vendor.facts().product.unwrap_or(address.product), vendor.facts().driver);
        Ok(Self { odbc, vendor, record_schemas: RefCell::default(), is_chained: Cell::new(false) })
    }

    pub(crate) fn open(settings: Arc<Settings>) -> Result<Self> {
        let mut address = settings.address.clone();
        address.password = settings.options.password_from_file()?.or(address.password);
        if address.password.is_none() && !settings.is_source {
            address.password = std::env::var("MERGESINK_PASSWORD").ok().filter(|password| !password.is_empty());
        }
        let mut text = ConnectionString::new(&address, &settings.options)?;
        let mut connection = Self::connect(&settings, &address, &text)?;
        // Behind `odbc:`, only a connection shows which database it is.
        if address.product == Product::Other
            && connection.vendor.facts().product == Some(Product::MySql)
            && text.complete_for_mysql(connection.is_encrypted_mysql()?)
        {
            connection = Self::connect(&settings, &address, &text)?;
        }
        if text.must_check_tls && !connection.is_encrypted_mysql()? {
            return Err(Error::connection(
                "the URL requires TLS, and the server does not offer it",
                "enable it on the server",
            ));
        }
        connection
            .vendor
            .session_settings(&connection.settings.options)
            .iter()
            .try_for_each(|setting| connection.execute(setting, &[]).map(drop))?;
        Ok(connection)
    }

    fn is_encrypted_mysql(&self) -> Result<bool> {
        let status = self.texts::<2>("SHOW SESSION STATUS LIKE 'Ssl_cipher'", &[])?;
        Ok(status.iter().any(|[_, cipher]| !cipher.is_empty()))
    }

    /// Begins a transaction. Where the database has statements for it, transactions use those: psqlODBC's own commit
    /// reports success on a lost connection, and SQLite's driver cannot begin with a write lock.
    pub(crate) fn begin(&self) -> Result<()> {
        match self.vendor.facts().begin {
            Some(_) if self.is_chained.take() => {}
            Some(begin) => _ = self.execute(begin, &[])?,
            None => self.call(|odbc| odbc.set_autocommit(false))?,
        }
        self.execute_any(self.vendor.transaction_settings(&self.settings.options).as_deref())
    }

    /// Runs a statement, if the database has one for the purpose.
    pub(crate) fn execute_any(&self, sql: Option<&str>) -> Result<()> {
        sql.map_or(Ok(()), |sql| self.execute(sql, &[]).map(drop))
    }

    /// Runs `work` inside a transaction, and takes it back if it breaks a constraint. That error is the inner one.
    pub(crate) fn attempt<T>(&self, savepoint: &str, work: impl FnOnce() -> Result<T>) -> Result<Result<T>> {
        self.execute(&format!("SAVEPOINT {savepoint}"), &[])?;
        let outcome = match work() {
            Err(error) if !error.is_violation() => return Err(error),
            // A trigger of SQLite's may have ended the whole transaction.
            Err(error) => match self.execute(&format!("ROLLBACK TO SAVEPOINT {savepoint}"), &[]) {
                Err(lost) => {
                    return Err(if lost.is_transient() { lost } else { Error::new(error.kind(), error.reason()) });
                }
                Ok(_) => Err(error),
            },
            done => done,
        };
        self.execute(&format!("RELEASE SAVEPOINT {savepoint}"), &[]).map(|_| outcome)
    }

    /// Runs `work` in the database's own zone, which its defaults and triggers then see.
    pub(crate) fn in_own_zone<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some([enter, leave]) = self.vendor.facts().own_zone else { return work() };
        self.execute(enter, &[])?;
        let (done, left) = (work(), self.execute(leave, &[]));
        done.and_then(|done| left.map(|_| done))
    }

    /// Ends the transaction that has begun with the end of the last, if there is one.
    pub(crate) fn end_chain(&self) -> Result<()> {
        self.execute_any(self.vendor.facts().end_of_chain.filter(|_| self.is_chained.take()))
    }

    pub(crate) fn end(&self, commits: bool) -> Result<()> {
        // Cancelling a commit would leave its outcome open.
        let deadline = self.deadline.take();
        let ended = match (self.vendor.facts().begin, commits) {
            _ if self.settings.options.auto_commit && self.vendor.facts().end_of_chain.is_some() => self
                .execute(if commits { "COMMIT AND CHAIN" } else { "ROLLBACK AND CHAIN" }, &[])
                .map(|_| self.is_chained.set(true)),
            (Some(_), true) => self.execute("COMMIT", &[]).map(drop),
            (Some(_), false) => self.execute("ROLLBACK", &[]).map(drop),
            (None, true) => self.call(|odbc| odbc.commit().and_then(|()| odbc.set_autocommit(true))),
            (None, false) => self.call(|odbc| odbc.rollback().and_then(|()| odbc.set_autocommit(true))),
        };
        self.deadline.set(if commits { deadline } else { None });
        ended
    }
}
