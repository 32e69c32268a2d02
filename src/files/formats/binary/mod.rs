//! Reads the formats that bring their own types: Parquet, Arrow IPC and Avro.

pub(crate) mod arrow_ipc;
pub(crate) mod avro;
mod avro_schema;
mod checks;
mod int96;
pub(crate) mod parquet;
mod types;

pub(crate) use self::types::{as_meant, is_row_label};
