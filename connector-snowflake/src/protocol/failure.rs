//! Turns Snowflake's refusals into errors with a kind and a remedy.

use std::fmt::Write as _;

use merge_core::{Error, ErrorKind};

use super::http::Reply;

pub(crate) const EXISTS: &str = "002002";
/// It exists, and the role has no privilege on it.
pub(crate) const HIDDEN: &str = "003041";
pub(crate) const MISSING: &str = "002003";
pub(crate) const DENIED: &str = "003001";
pub(crate) const COLUMN_EXISTS: &str = "001430";
pub(crate) const TOKEN_EXPIRED: &str = "390112";
/// The session is closed, or its master token is unknown, expired or invalid.
const SESSION_GONE: [&str; 5] = ["390104", "390111", "390113", "390114", "390115"];

pub(crate) fn unexpected(what: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Destination, format!("Snowflake's answer is not as expected: {what}"))
}

pub(crate) fn conflict(cause: &str) -> Error {
    Error::new(ErrorKind::Conflict, cause)
}

/// Snowflake's own words, with its code and the query's id.
pub(crate) fn quote(reply: &Reply) -> String {
    let mut text =
        reply.message.as_deref().unwrap_or("no reason given").split_whitespace().collect::<Vec<_>>().join(" ");
    text.truncate(text.trim_end_matches('.').len());
    let _ = match reply.data["queryId"].as_str() {
        Some(query) => write!(text, " (error {}, query {query})", reply.code()),
        None => write!(text, " (error {})", reply.code()),
    };
    text
}

pub(crate) fn of_statement(reply: &Reply) -> Error {
    let error = |kind| Error::new(kind, format!("Snowflake says: {}", quote(reply)));
    let class = reply.data["sqlState"].as_str().and_then(|state| state.get(..2));
    let says = |words: &str| reply.message.as_ref().is_some_and(|message| message.to_lowercase().contains(words));
    match reply.code() {
        // Its temporary tables went with it, so only a new attempt at the whole write can go on.
        code if SESSION_GONE.contains(&code) => {
            error(ErrorKind::Destination).with_remedy("run the write again").transient()
        }
        "000606" => {
            error(ErrorKind::Destination).with_remedy("name a warehouse that the role may use, with -o warehouse=NAME")
        }
        "000625" if says("number of waiters") => error(ErrorKind::Conflict).with_remedy("run fewer writes at once"),
        "000625" => error(ErrorKind::Destination).with_remedy("wait for the other write, or raise -o lock_timeout_sec"),
        MISSING => error(ErrorKind::Destination).with_remedy("check the name, and the role's privileges on it"),
        DENIED => {
            error(ErrorKind::Destination).with_remedy("grant the privilege, or choose another role with -o role=NAME")
        }
        "100090" => error(ErrorKind::DuplicateKey).with_remedy("spell the keys as the table's collation does"),
        code if code.starts_with("100") && matches!(class, Some("22" | "23")) => {
            error(ErrorKind::BadRow).with_remedy("correct the value, or change the column so that it fits")
        }
        _ if says("deadlock") => {
            error(ErrorKind::Conflict).with_remedy("run the write again, or set -o max_retries").transient()
        }
        _ => error(ErrorKind::Destination),
    }
}
