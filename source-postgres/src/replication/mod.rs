//! Copies tables under a slot's snapshot, and then follows their changes in `pgoutput`.
//!
//! Each table stores the place in the log up to which it is complete, and the slot is never confirmed past the lowest of
//! those. So a slot that is further on than a table has a gap, whoever moved it.

mod catalog;
mod changes;
mod lsn;
mod messages;
mod publication;
mod receiver;
mod replicator;
mod server;
mod session;
mod shape;
mod slot;
mod snapshot;
mod stretch;
mod table;

pub use self::replicator::{REPLICATION, Replicator};
pub use self::server::identities;
pub use self::slot::{SlotStatus, drop_slot, slot_status};
