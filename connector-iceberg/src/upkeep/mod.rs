//! A table's upkeep: joining its files, expiring its snapshots, and deleting what nothing needs. Everything here blocks.

mod compact;
mod expiry;
mod leftovers;
mod vacuum;

pub(crate) use self::compact::{compact, tidy};
pub(crate) use self::vacuum::{purge, upkeep_due, vacuum};
