//! The columns and the marks of a reject file.

pub(crate) const COLUMNS: [&str; 5] = ["line_number", "line_rejected", "error_message", "file_name", "file_header"];

/// A spreadsheet may run a cell that starts with one of these, so it gets the last one before it.
pub(crate) const GUARDED: [char; 8] = ['=', '+', '-', '@', '\t', '\r', ' ', '\''];

/// How the name starts of a reject file that the user has not named.
pub(crate) const DEFAULT_PREFIX: &str = "rejects-";

/// In a file's name, it follows the folder that was given as input, if that has a `key=value` in it. Only the folders
/// below bring columns.
pub(crate) const INPUT_END: &str = "/./";

/// The options to create a file that only its owner can read. Rejects are whole lines of the input.
pub(crate) fn private() -> std::fs::OpenOptions {
    let mut options = std::fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).append(true);
    options
}
