//! A connection that knows its database's dialect. Every call blocks, so it lives on a worker's thread.

use std::cell::RefCell;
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
}

impl Connection {
    fn connect(settings: &Arc<Settings>, address: &Address, text: &ConnectionString) -> Result<Self> {
        let mut odbc = Odbc::connect(settings, address, text)?;
        let vendor = choose(&odbc)?;
        (odbc.product, odbc.driver) = (vendor.facts().product.unwrap_or(address.product), vendor.facts().driver);
        Ok(Self { odbc, vendor, record_schemas: RefCell::default() })
    }

    pub(crate) fn open(settings: Arc<Settings>) -> Result<Self> {
        let mut address = settings.address.clone();
        address.password = settings
            .options
            .password_from_file()?
            .or(address.password)
            .or_else(|| std::env::var("MERGESINK_PASSWORD").ok().filter(|password| !password.is_empty()));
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
            Some(begin) => self.execute(begin, &[]).map(drop),
            None => self.call(|odbc| odbc.set_autocommit(false)),
        }
    }

    pub(crate) fn end(&self, commits: bool) -> Result<()> {
        // Cancelling a commit would leave its outcome open.
        let deadline = self.deadline.take();
        let ended = match (self.vendor.facts().begin, commits) {
            (Some(_), true) => self.execute("COMMIT", &[]).map(drop),
            (Some(_), false) => self.execute("ROLLBACK", &[]).map(drop),
            (None, true) => self.call(|odbc| odbc.commit().and_then(|()| odbc.set_autocommit(true))),
            (None, false) => self.call(|odbc| odbc.rollback().and_then(|()| odbc.set_autocommit(true))),
        };
        self.deadline.set(if commits { deadline } else { None });
        ended
    }
}
