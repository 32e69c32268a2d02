//! Translates a job's table entry from the spellings of other merge tools.
//!
//! An option keeps its meaning there, but brings no default that deletes or drops anything for the other options.

mod all;
mod delta_merge;
pub(crate) mod jdbc_sink;
pub(crate) mod load_options;
mod merge_config;

pub(crate) use self::all::{other_names, other_tools_keys, translate_entry};
