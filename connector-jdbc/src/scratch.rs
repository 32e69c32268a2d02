//! Scratch schemas for `check --write`. SQLite has none, and gets files beside its own.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use merge_core::kit::{Scratch, blocking, small_integer_gaps};
use merge_core::{Destination, Error, Name, Result};

use crate::destination::Database;
use crate::dialects::Location;
use crate::odbc::{Product, Settings};
use crate::tables::{Connection, catalog};

impl Database {
    fn scratch_file(&self, place: &str) -> Option<PathBuf> {
        let address = &self.pool.settings.address;
        (address.product == Product::Sqlite).then(|| Path::new(&address.database).with_file_name(format!("{place}.db")))
    }

    fn at(&self, place: &str) -> Result<Self> {
        let (mut address, options) = (self.pool.settings.address.clone(), self.pool.settings.options.clone());
        let Some(file) = self.scratch_file(place) else {
            return Self::with_settings(Settings {
                address,
                options,
                schema: Some(Name::parse(place)),
                is_source: false,
            });
        };
        (address.database, address.access) = (file.display().to_string(), Default::default());
        Self::with_settings(Settings { address, options, schema: None, is_source: false })
    }
}

fn drop_table(connection: &Connection, table: &Location) -> Result<()> {
    connection.execute(&format!("DROP TABLE {}", table.quoted(connection.vendor)), &[]).map(drop)
}

#[async_trait]
impl Scratch for Database {
    async fn create(&self, place: &str) -> Result<()> {
        if self.scratch_file(place).is_some() {
            return self.at(place)?.pool.run(|_| Ok(())).await;
        }
        let name = Name::parse(place);
        let create = move |connection: &Connection| {
            let schema = connection.vendor.quote(&connection.vendor.new_name(&name));
            let created = connection.execute(&format!("CREATE SCHEMA {schema}"), &[]);
            created
                .map(drop)
                .map_err(|error| error.with_remedy("let the user create schemas, as each case has one of its own"))
        };
        self.pool.run(create).await
    }

    async fn open(&self, place: &str) -> Result<Arc<dyn Destination>> {
        let mut database = self.at(place)?;
        // The cases expect that.
        database.is_in_utc = true;
        // Behind `odbc:`, a first question shows what the database is.
        database.describe("mergesink_check").await?;
        Ok(Arc::new(database))
    }

    async fn drop_table(&self, place: &str, table: &str) -> Result<()> {
        let table = table.to_owned();
        self.at(place)?
            .pool
            .run(move |connection| drop_table(connection, &catalog::locate(connection, &table)?.0))
            .await
    }

    async fn remove(&self, place: &str) -> Result<()> {
        if let Some(file) = self.scratch_file(place) {
            return blocking(move || {
                for journal in ["db-journal", "db-wal", "db-shm"] {
                    let _ = std::fs::remove_file(file.with_extension(journal));
                }
                let failed = |error| {
                    Error::destination(format!("cannot remove {}: {error}", file.display()), "remove it yourself")
                };
                std::fs::remove_file(&file).map_err(failed)
            })
            .await;
        }
        let name = Name::parse(place);
        let remove = move |connection: &Connection| {
            let schema = connection.vendor.new_name(&name);
            // Not every database can drop a schema with its tables.
            let sql = "SELECT TABLE_NAME FROM INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = ?";
            for [name] in connection.texts(sql, &[&schema])? {
                drop_table(connection, &Location { schema: schema.clone(), name })?;
            }
            connection.execute(&format!("DROP SCHEMA {}", connection.vendor.quote(&schema)), &[]).map(drop)
        };
        self.pool.run(remove).await
    }

    fn gaps(&self) -> Vec<(&'static str, &'static str)> {
        match self.pool.settings.address.product {
            Product::Sqlite | Product::Snowflake => small_integer_gaps("a new table gets no integer of 16 bits").into(),
            _ => Vec::new(),
        }
    }
}
