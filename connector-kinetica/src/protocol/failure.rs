//! The error for an answer that breaks the protocol.

use merge_core::{Error, ErrorKind};

pub(crate) fn unexpected(what: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Destination, format!("Kinetica's answer is not as expected: {what}"))
}
