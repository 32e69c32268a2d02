//! The catalogs, which know each table's latest metadata and replace it atomically. Everything here blocks.

mod http;
mod rest;
mod seam;
mod sqlite;
mod stores;

use std::sync::Arc;

pub(crate) use self::seam::{Catalog, Change, Identifier, Loaded};
pub(crate) use self::stores::parse_metadata;
use crate::settings::{Address, Settings};

/// The catalog that the settings name. Nothing is read or sent yet.
pub(crate) fn open(settings: &Settings) -> Arc<dyn Catalog> {
    let stores = stores::Stores::new(settings.store.clone());
    match &settings.address {
        Address::Sqlite(file) => Arc::new(sqlite::SqliteCatalog::new(file, &settings.catalog, stores)),
        Address::Rest(url) => Arc::new(rest::RestCatalog::new(url, &settings.catalog, stores)),
    }
}
