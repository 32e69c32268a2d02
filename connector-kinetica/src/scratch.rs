//! Scratch schemas for `check --write`.

use std::sync::Arc;

use merge_core::kit::Scratch;
use merge_core::{Destination, Result, async_trait};

use crate::destination::Kinetica;
use crate::protocol::Request;
use crate::tables::Location;

/// The schemas of the server that a URL and its options name. They hold secrets, so it has no `Debug`.
pub struct ScratchSchemas {
    /// As for [`Kinetica::open`].
    pub url: String,
    /// The same.
    pub options: Vec<(String, String)>,
}

impl ScratchSchemas {
    /// The cases that cannot hold on Kinetica, each with its reason.
    pub const GAPS: [(&str, &str); 1] =
        [("record::a_table_that_its_owner_makes_again_starts_afresh", "a Kinetica table is known only by its name")];

    async fn at(&self, place: &str) -> Result<Kinetica> {
        let options = self.options.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        Kinetica::open(&self.url, options.chain([("schema", place)]).collect::<Vec<_>>()).await
    }
}

#[async_trait]
impl Scratch for ScratchSchemas {
    async fn create(&self, place: &str) -> Result<()> {
        let request = Request::default().text(place).map(&[("no_error_if_exists", "true")]);
        self.at(place).await?.client.ask("/create/schema", request).await.map(drop)
    }

    async fn open(&self, place: &str) -> Result<Arc<dyn Destination>> {
        Ok(Arc::new(self.at(place).await?))
    }

    async fn drop_table(&self, place: &str, table: &str) -> Result<()> {
        let client = self.at(place).await?.client;
        Location::of(&client, table)?.drop(&client).await
    }

    async fn remove(&self, place: &str) -> Result<()> {
        let request = Request::default().text(place).map(&[("cascade", "true"), ("no_error_if_not_exists", "true")]);
        self.at(place).await?.client.ask("/drop/schema", request).await.map(drop)
    }

    fn gaps(&self) -> Vec<(&'static str, &'static str)> {
        Self::GAPS.into()
    }
}
