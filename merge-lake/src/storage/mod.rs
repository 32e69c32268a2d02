//! Where a table's files are kept: in a folder, or under a prefix of a cloud store.

mod backend;
mod cloud;
mod fetched;
mod local;
mod place;
mod prefix;
mod runtime;
mod uncommitted;
mod upload;

pub use self::backend::{FileBytes, Listed, NewFile, Pending, Root, STAGE_PREFIX, Storage, file_name};
pub use self::fetched::Fetched;
pub use self::place::{Place, folder_name};
pub use self::prefix::Bucket;
pub use self::runtime::{runtime, wait};
pub use self::uncommitted::{UncommittedFiles, append};
