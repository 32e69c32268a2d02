//! Finds the files that an input names, and checks that they are whole.

mod found;
mod listing;
pub(crate) mod objects;
mod surroundings;
mod whole;

pub(crate) use self::found::{Found, Listing, Place, unreadable};
pub(crate) use self::listing::{is_in_cloud, is_pipe, list, would_list};
pub(crate) use self::surroundings::has_unfinished_name;
pub(crate) use self::whole::{Ending, Lines, Stamp, Writers};
