//! The reject file: CSV that is safe to open in a spreadsheet, and from which the rejected lines come back exactly.

mod file;
mod recover;

pub(super) use self::file::RejectFile;
pub(super) use self::recover::{Arguments, check_not_mended, run};

const COLUMNS: [&str; 5] = ["line_number", "line_rejected", "error_message", "file_name", "file_header"];

/// A spreadsheet may run a cell that starts with one of these, so it gets the last one before it.
const GUARDED: [char; 8] = ['=', '+', '-', '@', '\t', '\r', ' ', '\''];

/// How the name starts of a reject file that the user has not named.
const DEFAULT_PREFIX: &str = "rejects-";

/// In a file's name, it follows the folder that was given as input, if that has a `key=value` in it. Only the folders
/// below bring columns.
const INPUT_END: &str = "/./";

/// The options to create a file that only its owner can read. Rejects are whole lines of the input.
fn private() -> std::fs::OpenOptions {
    let mut options = std::fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).append(true);
    options
}
