//! Runs writes: the handle that callers hold, the attempts of a write, and its report.

mod batch;
mod driver;
mod dry_run;
mod forget;
mod keeping;
mod once;
mod rejects_table;
mod repair;
mod replay;
mod report;
mod request;
mod resolve;
mod sink;
mod stream;
mod table_run;

pub use self::forget::Forgotten;
pub use self::report::{Report, Seconds, Status, TableReport};
pub use self::sink::Sink;
pub use self::stream::StreamWriter;
