//! Runs writes: the handle that callers hold, the attempts of a write, and its report.

mod batch;
mod driver;
mod dry_run;
mod report;
mod resolve;
mod sink;
mod stream;
mod table_run;

pub use self::report::{Report, Status, TableReport};
pub use self::sink::Sink;
pub use self::stream::StreamWriter;
