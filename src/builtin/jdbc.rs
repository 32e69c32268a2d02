//! Opens a SQL database by its URL.

use std::sync::Arc;

use connector_jdbc::{Database, Extractor};
use merge_core::{Result, Sink};

use crate::connectors::{Connectors, Opening, Options};

pub(super) fn register(mut all: Connectors) -> Connectors {
    all.sources.odbc = Some(|Opening { url, options, password, halt }, wanted| {
        Ok(Box::new(Extractor::new(&url, &options, password, wanted, halt)?))
    });
    all.register_feature("jdbc", |url, options| async move { open(&url, &options).map(Sink::new) })
        .with_scratch("jdbc", |url, options| Box::pin(async move { Ok(Arc::new(open(&url, &options)?) as _) }))
}

fn open(url: &str, options: &Options) -> Result<Database> {
    Database::new(url, options.iter().map(|(name, value)| (name.as_str(), value.as_str())))
}
