//! Opens a Snowflake account by its URL.

use std::sync::Arc;

use connector_snowflake::{ScratchSchemas, Snowflake};
use merge_core::Sink;

use crate::connectors::Connectors;

pub(super) fn register(all: Connectors) -> Connectors {
    all.register_feature("snowflake", |url, options| async move {
        let options: Vec<_> = options.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        Snowflake::open(&url, options).await.map(Sink::new)
    })
    .with_scratch("snowflake", |url, options| {
        Box::pin(async { Ok(Arc::new(ScratchSchemas { url, options: options.into_iter().collect() }) as _) })
    })
}
