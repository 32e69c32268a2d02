//! Turns a driver's error into ours: the database's own words, a kind, a remedy, and no secret.

use merge_core::kit::redact_reply;
use merge_core::{Error, ErrorKind};

use super::address::Product;

pub(super) const RECONNECT: &str = "check that the server is up and reachable; -o max_retries=N tries again";
const GRANT: &str = "grant the user that right";

/// Whether the database has refused a statement for a right that the user lacks.
pub(crate) fn is_denied(error: &Error) -> bool {
    error.remedy() == Some(GRANT)
}

/// The kind of rule that a row has broken.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Broken {
    /// Another row is in the way.
    Uniqueness,
    /// A parent is missing, or a child is in the way.
    ForeignKey,
    /// No other row has a part in it, as far as is known.
    Other,
}

const UNIQUENESS: &str = "correct the rows, or the table's unique constraint";
const FOREIGN_KEY: &str = "correct the rows, or the table's foreign key";

impl Broken {
    pub(crate) fn of(violation: &Error) -> Self {
        match violation.remedy() {
            Some(UNIQUENESS) => Self::Uniqueness,
            Some(FOREIGN_KEY) => Self::ForeignKey,
            _ => Self::Other,
        }
    }
}

/// Our error for a driver's. `secrets` are blanked wherever the driver repeats them.
pub(crate) fn translate(error: &odbc_api::Error, product: Product, secrets: &[String]) -> Error {
    let (state, code, text) = match error {
        odbc_api::Error::Diagnostics { record, .. } => (
            record.state.as_str().to_owned(),
            record.native_error,
            odbc_api::handles::slice_to_cow_utf8(&record.message).into_owned(),
        ),
        other => (String::new(), 0, other.to_string()),
    };
    let text = redact_reply(&text, secrets.iter().map(String::as_str));
    // Drivers put their names in brackets first.
    let mut words = text.trim_end_matches('\0').trim();
    while let Some((_, rest)) = words.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        words = rest;
    }
    let words = words
        .trim_end_matches("Error while executing the query")
        .trim()
        .trim_end_matches([';', '.'])
        .replace('\n', " ");
    classify(&state, code, &words, product)
}

/// The error for a SQLSTATE and the database's words. `code` is the database's own number for the error.
pub(crate) fn classify(state: &str, code: i32, words: &str, product: Product) -> Error {
    let error =
        |kind, remedy: &str| Error::new(kind, format!("the database says: {words} ({state})")).with_remedy(remedy);

    let is_mysql = |codes: &[i32]| product == Product::MySql && codes.contains(&code);
    let is_sqlite = |codes: &[i32]| product == Product::Sqlite && codes.contains(&code);
    let is_refused =
        ["authentication failed", "no password supplied", "pg_hba.conf", "does not exist", "certificate", "SSL"];
    let is_cut_off = ["SYSCALL", "unexpected eof", "closed unexpectedly", "reset by peer", "Broken pipe"]
        .iter()
        .any(|why| words.contains(why));
    match state {
        "IM002" | "IM003" => missing_driver(product),
        "01000" if words.contains("Can't open lib") => missing_driver(product),
        _ if state.starts_with("28")
            || is_mysql(&[1044, 1045, 1049])
            || is_mysql(&[2026]) && !is_cut_off
            || state == "08001" && !is_cut_off && is_refused.iter().any(|why| words.contains(why)) =>
        {
            error(ErrorKind::Connection, "check the user, the password, the database's name and the TLS settings")
        }
        _ if state.starts_with("08")
            || state.starts_with("57P0")
            || is_mysql(&[1053, 1927, 2002, 2003, 2006, 2013, 2026, 2055, 4031, 5013, 5014]) =>
        {
            error(ErrorKind::Connection, RECONNECT).transient()
        }
        "40001" | "40P01" => {
            error(ErrorKind::Conflict, "run the write again, or let -o max_retries=N do so").transient()
        }
        _ if state == "55P03" || is_mysql(&[1205]) || is_sqlite(&[5, 6]) => {
            error(ErrorKind::Destination, "another transaction holds a lock; wait for it, or raise -o lock_timeout_sec")
        }
        _ if state == "57014" || state == "HYT00" || is_mysql(&[1969, 3024]) => error(
            ErrorKind::Destination,
            "raise -o transaction_timeout_sec or the server's own limit, or send smaller batches",
        ),
        _ if ["23505", "23P01"].contains(&state)
            || is_mysql(&[1062, 1586])
            || is_sqlite(&[19]) && words.contains("UNIQUE") =>
        {
            error(ErrorKind::BadRow, UNIQUENESS).violation()
        }
        _ if ["23503", "23001"].contains(&state)
            || is_mysql(&[1216, 1217, 1451, 1452, 1761, 1762])
            || is_sqlite(&[19]) && words.contains("FOREIGN KEY") =>
        {
            error(ErrorKind::BadRow, FOREIGN_KEY).violation()
        }
        // The last three are a view's check, and what the triggers of PostgreSQL and of MySQL raise.
        _ if ["22", "23", "44", "P0001", "45"].iter().any(|class| state.starts_with(class))
            || is_mysql(&[1264, 1265, 1292, 1364, 1366, 1369, 1406, 1416, 1526, 1644, 3140, 3819, 3988, 4025])
            || is_sqlite(&[19, 20]) =>
        {
            error(ErrorKind::BadRow, "correct the rows, or the table's rules").violation()
        }
        _ if state == "42501" || is_mysql(&[1142, 1143]) => error(ErrorKind::Destination, GRANT),
        _ if is_sqlite(&[14]) => error(ErrorKind::Connection, "check that the file's folder exists and can be written"),
        _ => Error::new(ErrorKind::Destination, format!("the database says: {words} ({state})")),
    }
}

/// The only error of this kind that a connection gives, so that the next driver can be tried.
fn missing_driver(product: Product) -> Error {
    let remedy = match product {
        Product::Postgres => {
            "install the package odbc-postgresql (Debian, Ubuntu), postgresql-odbc (Fedora) or psqlodbc (Homebrew)"
        }
        Product::MySql => {
            "install the package odbc-mariadb (Debian, Ubuntu) or mariadb-connector-odbc (Fedora, Homebrew)"
        }
        Product::Sqlite => "install the package libsqliteodbc (Debian, Ubuntu) or sqliteodbc (Fedora, Homebrew)",
        Product::SqlServer => "install Microsoft's package msodbcsql18",
        Product::Snowflake => "install Snowflake's package snowflake-odbc",
        Product::Other => "install it, or check the Driver or DSN in the URL",
    };
    Error::unsupported("the ODBC driver was not found", format!("{remedy}; -o driver=PATH names one elsewhere"))
}
