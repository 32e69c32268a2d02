//! Where a table's files are kept: in a folder, or under a prefix of a cloud store. Everything here blocks.

mod backend;
mod cloud;
mod fetched;
mod local;
mod log_store;
mod names;
mod prefix;
mod runtime;
mod uncommitted;
mod upload;

pub(crate) use self::backend::{FileBytes, Listed, NewFile, Storage};
pub(crate) use self::fetched::Fetched;
pub(crate) use self::local::{Folder, absolute};
pub(crate) use self::names::{LOG_FOLDER, STAGE_PREFIX, commit_name, commit_number, file_name};
pub(crate) use self::prefix::{Bucket, Prefix};
pub(crate) use self::runtime::{runtime, wait};
pub(crate) use self::uncommitted::{UncommittedFiles, append};
