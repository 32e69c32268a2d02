//! One table: its versions, their files and hidden rows, what they remember, and the commit of the next. Everything here blocks.

mod ancestry;
mod commit;
mod handle;
mod hidden;
mod listing;
mod manifests;
mod memory;
mod output;
mod retyping;
mod version;

pub(crate) use self::commit::Commit;
pub(crate) use self::handle::TableHandle;
pub(crate) use self::hidden::position_fields;
pub(crate) use self::listing::{read_list, read_manifest};
pub(crate) use self::memory::record_files;
pub(crate) use self::output::data_output;
pub(crate) use self::retyping::{check_retyped_values, lacks_retyped_fields};
pub(crate) use self::version::{VACUUM_MARK, Version};
