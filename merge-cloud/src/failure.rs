//! Turns a store's failures into errors with a remedy.

use merge_core::Error;
use merge_core::kit::redact_reply;
use object_store::Error::{InvalidPath, NotFound, PermissionDenied, Unauthenticated};

/// The error for a store's failure to do `verb` to `place`.
pub fn failed(verb: &str, place: &str, error: &object_store::Error) -> Error {
    let said = redact_reply(&error.to_string(), []);
    let remedy = match error {
        NotFound { .. } => "check the bucket and the path",
        PermissionDenied { .. } | Unauthenticated { .. } => "check the credentials and what they permit",
        InvalidPath { .. } => "no object below it may have `//` or a control character in its name, so rename that one",
        _ if said.contains("Content-Length") && place.starts_with("gs:") => {
            "Google unpacks an object that is stored with `Content-Encoding: gzip`, so remove that from its metadata"
        }
        _ => "check the endpoint, the bucket, the region and the credentials",
    };
    Error::destination(format!("cannot {verb} {place}: {said}"), remedy)
}
