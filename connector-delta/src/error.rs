//! The errors that every part of the connector raises.

use std::fmt::Display;

use merge_core::Error;
use merge_core::kit::redact_reply;

pub(crate) fn log_error(error: impl Display) -> Error {
    let cause = redact_reply(&error.to_string(), []);
    Error::destination(
        format!("the table's log cannot be used: {cause}"),
        "check that _delta_log and the files it names are complete and readable",
    )
}
