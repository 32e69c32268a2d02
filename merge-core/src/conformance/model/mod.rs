//! The judge of random feeds: a table as a list of rows, changed one incoming row at a time.
//!
//! It is slow and plain on purpose, and shares no code with the modes.

mod history;
mod table;

pub(crate) use self::table::{Model, PLACEHOLDER, Row};
