//! Keeps a connector's passwords and tokens out of its messages.

use std::path::Path;

use crate::error::{Error, Result};

/// Whether a URL looks as if a `#`, `?` or `/` in its password were not percent-encoded. The rest of the password is
/// then in a part that errors and logs quote, so such a URL must be refused.
///
/// ```
/// assert!(merge_core::has_stray_password("postgres://app:12?tail@db/shop"));
/// assert!(!merge_core::has_stray_password("postgres://app:12%3Ftail@db/shop?user=app@example.com"));
/// ```
pub fn has_stray_password(url: &str) -> bool {
    let server = url.split_once("//").map_or(url, |(_, server)| server);
    let rest = server.trim_start_matches(|character| !"/?".contains(character));
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let names = query.split('&').filter_map(|pair| pair.split('=').next());
    url.contains('#') || names.chain([path]).any(|part| part.contains('@'))
}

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
