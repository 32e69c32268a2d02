//! Reads Parquet, CSV, JSON, Arrow, Avro and Excel files, on disk or in a cloud store, as the input of a write.
//!
//! ```no_run
//! use mergesink::Write;
//! use mergesink::files::{self, ReadOptions};
//!
//! # async fn example() -> mergesink::Result<()> {
//! let (sink, orders) = (mergesink::open("lake").await?, Write::upsert("orders").key(["id"]));
//! let input = files::open(["orders/*.csv"], ReadOptions::default().delimiter(";"), &sink, &orders).await?;
//! sink.write(&orders, input).await?;
//! # Ok(()) }
//! ```

mod bytes;
mod combined;
mod find;
mod formats;
mod options;
mod portions;
mod progress;
mod read;
mod shape;

pub(crate) use self::bytes::{Reading, Source, read_text};
pub use self::combined::open;
pub(crate) use self::combined::open_checked;
pub use self::find::Rows;
pub(crate) use self::find::{
    Found, Listing, Place, Stamp, Writers, has_unfinished_name, in_name_order, is_full_load, is_in_cloud, is_pipe,
    list, unreadable, would_list,
};
pub(crate) use self::formats::{Portion, Route, Routes, with_own_markers};
pub(crate) use self::options::DATABASE;
pub use self::options::{FileOrder, Format, ReadOptions};
pub(crate) use self::portions::{read_events, read_portions};
pub(crate) use self::progress::Meter;
pub use self::progress::Progress;
pub(crate) use self::read::read_plain_csv;
