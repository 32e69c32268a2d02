//! Runs writes: the attempts of a write, its look-ups and repairs, and its report.

mod batch;
mod driver;
mod dry_run;
mod keeping;
mod lookup;
mod once;
mod rejects_table;
mod repair;
mod replay;
mod report;
mod request;
mod resolve;
mod source;
mod stream;
mod table_run;

pub(crate) use self::batch::{Batch, stage_parts};
pub(crate) use self::driver::Driver;
pub(crate) use self::repair::undoing_write;
pub use self::report::{Report, Seconds, Status, TableReport};
pub(crate) use self::request::Request;
pub(crate) use self::resolve::resolve;
pub(crate) use self::source::{Unread, bind};
pub use self::stream::StreamWriter;
