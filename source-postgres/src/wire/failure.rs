//! Turns what goes wrong with the server into errors. Those that may pass are transient.

use std::error::Error as _;

use merge_core::kit::redact_reply;
use merge_core::{Error, ErrorKind};

use super::fields::Fields;

/// The SQLSTATE of the server's own error.
#[derive(Debug, derive_more::Display)]
struct Code(String);

impl std::error::Error for Code {}

/// The error's SQLSTATE, or nothing if it is not the server's.
pub(crate) fn code_of(error: &Error) -> &str {
    error.source().and_then(|source| source.downcast_ref::<Code>()).map_or("", |code| &code.0)
}

pub(super) fn lost(why: impl std::fmt::Display) -> Error {
    Error::connection(format!("the connection to the source is lost: {why}"), "run it again").transient()
}

/// The error of an `ErrorResponse`.
pub(super) fn server_error(body: &[u8]) -> Error {
    let (mut fields, mut code, mut words, mut hint) = (Fields(body), String::new(), String::new(), None);
    while let (Ok(tag), Ok(text)) = (fields.u8(), fields.text()) {
        match tag {
            b'C' => code = text,
            b'M' => words = text,
            b'H' => hint = Some(text),
            _ => {}
        }
    }
    // The connection, a shutdown, too many connections, a deadlock, a conflict with recovery, and a slot in use.
    let may_pass = ["08", "57P", "53300", "40", "55006"].iter().any(|start| code.starts_with(start)) && code != "08P01";
    let kind =
        if may_pass || code.starts_with("28") || code == "3D000" { ErrorKind::Connection } else { ErrorKind::Input };
    let error = Error::new(kind, format!("the source says: {}", redact_reply(&words, [])));
    let error = match (code.as_str(), hint) {
        ("25006", _) => error.with_remedy("a source is only read, so give a query that changes nothing"),
        (_, Some(hint)) => error.with_remedy(hint),
        _ => error,
    };
    let error = error.with_source(Code(code));
    if may_pass { error.transient() } else { error }
}
