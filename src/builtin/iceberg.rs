//! Opens an Iceberg catalog by its URL.

use std::sync::Arc;

use connector_iceberg::Iceberg;
use merge_core::Sink;

use crate::connectors::Connectors;

pub(super) fn register(all: Connectors) -> Connectors {
    all.register_feature("iceberg", |url, options| async move { Iceberg::new(&url, options).map(Sink::new) })
        .extend_feature("iceberg", |iceberg| iceberg.table_options = &["partition-spec"])
        .with_scratch("iceberg", |url, options| {
            Box::pin(async move { Ok(Arc::new(Iceberg::new(&url, options)?) as _) })
        })
}
