//! Reads a password or a token from its file.

use std::path::Path;

use crate::contract::{Error, Result};

/// The text of the file that an `option` names, without what editors put around it. It blocks.
///
/// # Errors
/// The file cannot be read. The path is not repeated, since people put the secret itself there by mistake.
pub fn read_secret(option: &str, path: impl AsRef<Path>) -> Result<String> {
    let text = std::fs::read_to_string(path).map_err(|error| {
        Error::usage(
            format!("cannot read the file that `{option}` names: {error}"),
            "check its path, and save it as UTF-8",
        )
    })?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}
