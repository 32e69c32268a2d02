//! External tables, and loads that the server runs by itself.

mod kifs;
mod options;
mod report;
mod rules;
mod run;
mod spec;

pub use self::options::LoadOption;
pub use self::report::{BadRecord, LoadReport, LoadedColumn};
pub use self::spec::Load;
