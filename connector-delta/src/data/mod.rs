//! What Delta adds to a table's Parquet files: their entries in the log, and the change data feed. Everything here blocks.

mod changes;
mod hiding;
mod output;
mod survivors;

pub(crate) use self::changes::{CHANGE_TYPE, ChangeReader};
pub(crate) use self::hiding::DeletionVectors;
pub(crate) use self::output::{change_output, data_output};
pub(crate) use self::survivors::LostKeys;
