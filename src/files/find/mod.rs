//! Finds the files that an input names, and checks that they are whole.

mod folders;
mod found;
mod listing;
pub(crate) mod objects;
mod order;
mod rows;
mod surroundings;
mod whole;

pub(crate) use self::folders::{FolderValue, has_folder_values};
pub(crate) use self::found::{Found, Listing, Place, unreadable};
pub(crate) use self::listing::{is_in_cloud, is_pipe, list, would_list};
pub(crate) use self::order::{as_meant, in_name_order, is_full_load};
pub use self::rows::Rows;
pub(crate) use self::surroundings::has_unfinished_name;
pub(crate) use self::whole::{Lines, Stamp, Writers};
