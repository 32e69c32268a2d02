//! Opens a SQL database by its URL.

use std::sync::Arc;

use connector_jdbc::Database;
use merge_core::{Result, Sink};

use crate::connectors::{Connectors, Options};

pub(super) fn register(all: Connectors) -> Connectors {
    all.register_feature("jdbc", |url, options| async move { open(&url, &options).map(Sink::new) })
        .with_scratch("jdbc", |url, options| Box::pin(async move { Ok(Arc::new(open(&url, &options)?) as _) }))
}

fn open(url: &str, options: &Options) -> Result<Database> {
    Database::new(url, options.iter().map(|(name, value)| (name.as_str(), value.as_str())))
}
