//! Jobs: files written to several tables at once or as a stream, with their reject file. This is all that
//! `mergesink write` and `mergesink run` do.
//!
//! ```no_run
//! use mergesink::files::ReadOptions;
//! use mergesink::job::{Job, TableJob};
//! use mergesink::{Connectors, Write};
//!
//! # async fn example() -> mergesink::Result<()> {
//! let orders = TableJob::new(Write::upsert("orders").key(["id"]), ["orders.csv"], ReadOptions::default())?;
//! let report = Job::new("lake", vec![orders]).run(&Connectors::new()).await?;
//! assert_eq!(report.tables[0].report.rejected, 0);
//! # Ok(()) }
//! ```

mod definition;
mod entry;
mod feed;
mod from_entry;
mod job_file;
mod lines;
mod options;
mod places;
mod rejects;
mod run;
mod schema;
mod sources;
mod spellings;
mod stream;
mod summary;
mod tasks;

pub use self::definition::{Job, TableJob};
pub(crate) use self::entry::{as_list, as_text, split_columns, take_text};
pub(crate) use self::from_entry::{in_its_type, read_table_def};
#[doc(hidden)]
pub use self::job_file::Overrides;
#[doc(hidden)]
pub use self::lines::respell_flags;
pub use self::options::JobOptions;
pub(crate) use self::places::sqlite_file;
pub use self::rejects::{rejected_lines, save_rejected_lines};
pub use self::schema::json_schema;
pub use self::sources::slot_status;
pub use self::summary::{JobReport, TableOutcome};
pub(crate) use self::summary::{count, grouped};
