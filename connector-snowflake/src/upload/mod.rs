//! Brings rows to a stage as Parquet files.

mod encryption;
mod files;
mod put;

pub(crate) use self::files::Files;
