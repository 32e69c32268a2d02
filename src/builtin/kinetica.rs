//! Opens a Kinetica server by its URL.

use std::sync::Arc;

use connector_kinetica::{Kinetica, ScratchSchemas};
use merge_core::{Result, Sink};

use crate::connectors::{Connectors, Options};

/// What a table's entry in a job file may say of a new table.
const TABLE_OPTIONS: &[&str] = &["primary_keys", "shard_keys", "text_search_columns", "text_search_min_column_length"];

pub(super) fn register(all: Connectors) -> Connectors {
    all.register_feature("kinetica", |url, options| async move { open(&url, &options).await.map(Sink::new) })
        .extend_feature("kinetica", |kinetica| kinetica.table_options = TABLE_OPTIONS)
        .with_scratch("kinetica", |url, options| {
            Box::pin(async { Ok(Arc::new(ScratchSchemas { url, options: options.into_iter().collect() }) as _) })
        })
}

pub(super) async fn open(url: &str, options: &Options) -> Result<Kinetica> {
    let options: Vec<_> = options.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    Kinetica::open(url, options).await
}
