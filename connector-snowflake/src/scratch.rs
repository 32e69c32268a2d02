//! Scratch schemas for `check --write`.

use std::sync::Arc;

use async_trait::async_trait;
use merge_core::kit::{Scratch, small_integer_gaps};
use merge_core::{Destination, Result};

use crate::destination::Snowflake;
use crate::protocol::Connection;
use crate::tables::Location;

/// The schemas of the database that a URL and its options name. They hold secrets, so it has no `Debug`.
pub struct ScratchSchemas {
    /// As for [`Snowflake::open`].
    pub url: String,
    /// The same.
    pub options: Vec<(String, String)>,
}

impl ScratchSchemas {
    /// The cases that cannot hold on Snowflake, each with its reason.
    pub const GAPS: [(&str, &str); 2] =
        small_integer_gaps("the case needs a 16-bit column, and Snowflake's SMALLINT holds 38 digits");

    async fn at(&self, place: &str) -> Result<Snowflake> {
        let schema = place.to_uppercase();
        let options = self.options.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        Snowflake::open(&self.url, options.chain([("schema", schema.as_str())]).collect::<Vec<_>>()).await
    }

    /// Runs the `statement` for a table of the place.
    async fn run(&self, place: &str, table: &str, statement: impl Fn(Location) -> String) -> Result<()> {
        let options: Vec<_> = self.options.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        let connection = Connection::open(&Snowflake::open(&self.url, options).await?.account).await?;
        let run = async {
            connection.execute(&statement(Location::of(&connection, &format!("{place}.{table}"))?), &[]).await
        };
        let outcome = run.await.map(drop);
        connection.close().await;
        outcome
    }
}

#[async_trait]
impl Scratch for ScratchSchemas {
    async fn create(&self, place: &str) -> Result<()> {
        // Without Time Travel and Fail-safe, nothing is kept or charged for afterwards.
        self.run(place, "any", |table| {
            format!("CREATE TRANSIENT SCHEMA {} DATA_RETENTION_TIME_IN_DAYS = 0", table.quoted_schema())
        })
        .await
    }

    async fn open(&self, place: &str) -> Result<Arc<dyn Destination>> {
        Ok(Arc::new(self.at(place).await?))
    }

    async fn drop_table(&self, place: &str, table: &str) -> Result<()> {
        self.run(place, table, |table| format!("DROP TABLE {}", table.quoted())).await
    }

    async fn remove(&self, place: &str) -> Result<()> {
        self.run(place, "any", |table| format!("DROP SCHEMA {} CASCADE", table.quoted_schema())).await
    }

    fn gaps(&self) -> Vec<(&'static str, &'static str)> {
        Self::GAPS.into()
    }
}
