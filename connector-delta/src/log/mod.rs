//! A table's log: its versions, and the commits and checkpoints that add to it. Everything here blocks.

mod checkpoint;
mod commit;
pub(crate) mod damage;
mod definition;
mod expiry;
pub(crate) mod manifests;
mod old_checkpoint;
mod places;
mod restore;
pub(crate) mod retention;
mod row_tracking;
pub(crate) mod scrub;
mod snapshot;
pub(crate) mod vacuums;
mod version;

pub(crate) use self::commit::{Commit, written_files};
pub(crate) use self::definition::Definition;
pub(crate) use self::expiry::Expired;
pub(crate) use self::places::Places;
#[cfg(feature = "spark")]
pub(crate) use self::restore::MERGE_MARK;
pub(crate) use self::restore::actions_of;
pub(crate) use self::version::{Log, Version};
