//! Tells what a destination is: a URL with a scheme, a folder's path, or an address that lacks its scheme.

use merge_core::kit::redact;
use merge_core::{Error, Result};

/// How the settings of libpq, ODBC and ADO.NET strings are named.
const SETTINGS: [&str; 12] = [
    "data source",
    "database",
    "dbname",
    "driver",
    "dsn",
    "host",
    "hostaddr",
    "port",
    "server",
    "service",
    "uid",
    "user",
];

/// Refuses a destination without a URL's scheme that is no path either. A Delta table would be created in a folder of
/// that name, password and all. No error repeats the text.
pub(crate) fn check_is_path(text: &str) -> Result<()> {
    let refuse = |what: &str, remedy: &str| {
        let remedy = format!("{remedy}; if it is a folder after all, start it with ./");
        Err(Error::usage(format!("the destination {what}"), remedy))
    };
    if text.contains(char::is_control) {
        let remedy = "remove it; a variable from a file with Windows line ends has one";
        return Err(Error::usage("the destination has a line break or another control character", remedy));
    }
    if ["/", "./", "../"].iter().any(|start| text.starts_with(start)) {
        return Ok(());
    }
    let first_folder = text.split('/').next().unwrap_or_default();
    let first_setting = first_folder.split_once('=').map(|(name, _)| name.trim().to_lowercase());
    let has_more_settings = text.split_once([' ', ';']).is_some_and(|(_, rest)| rest.contains('='));
    let has_port =
        |part: &str| part.rsplit_once(':').is_some_and(|(_, port)| port.len() > 3 && port.parse::<u16>().is_ok());
    if text.trim() != text || text.starts_with(['\'', '"']) {
        refuse("has spaces or quotes around it", "take them off")
    } else if text.starts_with(['$', '~', '{', '<']) {
        refuse("starts with a variable or a ~ that was not expanded", "spell it out, or in a job file write ${NAME}")
    } else if first_setting.is_some_and(|name| has_more_settings || SETTINGS.contains(&name.as_str())) {
        refuse(
            "looks like a connection string",
            "give a URL such as postgres://USER@HOST/DATABASE, or put odbc: before it",
        )
    } else if text.contains("://") || text.split('/').any(has_port) || redact(text) != text {
        refuse("looks like a server's address, but has no scheme", "start it with one, such as postgres://")
    } else {
        Ok(())
    }
}

/// The URL schemes of this project's connectors, by the Cargo feature that brings them.
pub(crate) const FEATURES: [(&str, &[&str]); 5] = [
    ("delta", &["file", "s3", "s3a", "az", "azure", "abfs", "abfss", "gs"]),
    ("iceberg", &["iceberg+sqlite", "iceberg+http", "iceberg+https"]),
    ("jdbc", &["jdbc", "odbc", "postgres", "postgresql", "mysql", "mariadb", "sqlite"]),
    ("kinetica", &["kinetica", "kineticas"]),
    ("snowflake", &["snowflake", "jdbc:snowflake"]),
];

pub(crate) fn schemes_of(feature: &str) -> &'static [&'static str] {
    FEATURES.iter().find(|(own, _)| *own == feature).map_or(&[], |(_, schemes)| schemes)
}

/// What stands before the first colon, if that is a scheme. One letter before a colon is a Windows drive.
pub(crate) fn scheme(url: &str) -> Option<&str> {
    let (scheme, _) = url.split_once(':')?;
    let is_scheme = scheme.len() > 1
        && scheme.starts_with(|first: char| first.is_ascii_alphabetic())
        && scheme.chars().all(|character| character.is_ascii_alphanumeric() || "+-.".contains(character));
    is_scheme.then_some(scheme)
}

pub(crate) fn is_delta(url: &str) -> bool {
    scheme(url).is_none_or(|scheme| schemes_of("delta").contains(&scheme.to_lowercase().as_str()))
}

pub(crate) fn is_iceberg(url: &str) -> bool {
    scheme(url).is_some_and(|scheme| schemes_of("iceberg").contains(&scheme.to_lowercase().as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_refused_and_not_repeated() {
        let addresses = [
            " postgres://app:hunter2@db/shop",
            "'postgres://app:hunter2@db/shop'",
            "host=db password=hunter2",
            "dbname=hunter2",
            "sslmode=require host=hunter2",
            "Driver={PostgreSQL Unicode};Server=db;Pwd=hunter2",
            "DATABASE_URL=postgres://hunter2/shop",
            "my_app:hunter2@db/shop",
            "127.0.0.1:5432/hunter2",
            "app/hunter2@db:1521/orcl",
            "$hunter2",
            "~/hunter2",
            "./hunter2\r",
        ];
        for address in addresses {
            assert!(check_is_path(address).is_err_and(|error| !error.to_string().contains("hunter2")), "{address}");
        }
    }

    #[test]
    fn ordinary_folders_pass() {
        let paths = [
            "lake",
            "my lake/orders",
            "env=prod/orders",
            "runs/2026-01-31T10:00:00",
            "./host=db",
            "/a@b/c",
            "C:\\lake",
        ];
        assert_eq!(paths.map(|path| check_is_path(path).is_ok()), [true; 7]);
    }
}
