//! The errors that every part of the connector raises.

use std::fmt::Display;

use merge_core::{Error, ErrorKind};

/// For a metadata file, a manifest or a delete file.
pub(crate) fn damaged(location: &str, cause: impl Display) -> Error {
    Error::destination(
        format!("the table's file {location} cannot be read: {cause}"),
        "restore it, or roll the table back to an earlier snapshot",
    )
}

pub(crate) fn no_such_table() -> Error {
    Error::new(ErrorKind::NotFound, "there is no such table").with_remedy("check the URL and the table's name")
}

/// For a failure to encode what we have made ourselves.
pub(crate) fn unwritable(error: impl Display) -> Error {
    Error::new(ErrorKind::Internal, format!("the table's metadata cannot be encoded: {error}"))
}
