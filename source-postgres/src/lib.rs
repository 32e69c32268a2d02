//! PostgreSQL as a source of mergesink: a table or a query, with or without a cursor, or the changes in its log.
//!
//! It speaks the server's protocol itself, and needs no driver. Every call blocks. Programs reach it through the jobs of
//! the crate `mergesink`.

mod read;
mod replication;
mod wire;

pub use crate::read::Extractor;
pub use crate::replication::{REPLICATION, Replicator, SlotStatus, drop_slot, identities, slot_status};
pub use crate::wire::Address;
