//! Chooses the dialect of a database.

use merge_core::{Error, Result};

use super::portable::Portable;
use super::vendor::Vendor;
use super::{mysql, postgres, snowflake, sql_server, sqlite};
use crate::odbc::{Odbc, Product};

pub(super) const NAMED: [(&str, &dyn Vendor); 7] = [
    ("postgresql", &postgres::Postgres),
    ("mariadb", &mysql::MARIADB),
    ("mysql", &mysql::MYSQL),
    ("sqlite", &sqlite::Sqlite),
    ("sqlserver", &sql_server::SqlServer),
    ("snowflake", &snowflake::Snowflake),
    ("portable", &Portable),
];

pub(crate) fn named(name: &str) -> Result<&'static dyn Vendor> {
    let found = NAMED.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    found.map(|(_, vendor)| *vendor).ok_or_else(|| Error::unknown_name("dialect", name, NAMED.map(|(name, _)| name)))
}

/// The dialect that a URL implies, where it does. MySQL's and MariaDB's declare the same.
pub(crate) fn of_product(product: Product) -> Option<&'static dyn Vendor> {
    NAMED.iter().map(|(_, vendor)| *vendor).find(|vendor| vendor.facts().product == Some(product))
}

/// The dialect for an open connection: the one asked for, or else that of the product that answers.
pub(crate) fn choose(connection: &Odbc) -> Result<&'static dyn Vendor> {
    if let Some(name) = &connection.settings.options.dialect {
        return named(name);
    }
    let product = connection.call(|odbc| odbc.database_management_system_name())?.to_lowercase().replace(' ', "");
    if product.contains("mysql") || product.contains("mariadb") {
        let version = connection.value("SELECT VERSION()", &[])?.unwrap_or_default();
        return named(if version.contains("MariaDB") { "mariadb" } else { "mysql" });
    }
    Ok(NAMED.iter().find(|(name, _)| product.contains(name)).map_or(&Portable, |(_, vendor)| *vendor))
}
