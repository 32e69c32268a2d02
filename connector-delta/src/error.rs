//! The errors that every part of the connector raises.

use std::fmt::Display;

use merge_core::kit::redact_reply;
use merge_core::{Error, ErrorKind};

pub(crate) fn log_error(error: impl Display) -> Error {
    let cause = redact_reply(&error.to_string(), []);
    Error::destination(
        format!("the table's log cannot be used: {cause}"),
        "check that _delta_log and the files it names are complete and readable",
    )
}

pub(crate) fn conflict(what_others_did: &str) -> Error {
    Error::new(ErrorKind::Conflict, format!("other writers {what_others_did}"))
        .with_remedy("run it again when the table is less busy")
}

pub(crate) fn record_error(file: &str, error: impl Display) -> Error {
    Error::destination(
        format!("the file {file} of the table's record cannot be used: {}", redact_reply(&error.to_string(), [])),
        "restore it, or remove it and lose what it remembered",
    )
}
