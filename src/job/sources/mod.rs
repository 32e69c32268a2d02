//! Inputs that are no files: a database's table or query, a Delta table, and a database's log.

mod origin;
mod replicate;
mod slot;

pub(super) use self::origin::{Origin, Purpose};
pub(super) use self::replicate::{replicate, table_for};
pub(super) use self::slot::drop_slot;
pub use self::slot::slot_status;
