//! The reject file: CSV that is safe to open in a spreadsheet, and from which the rejected lines come back exactly.

mod file;
mod layout;
mod recover;

pub(crate) use self::file::RejectFile;
pub(crate) use self::recover::check_not_mended;
pub use self::recover::{rejected_lines, save_rejected_lines};
