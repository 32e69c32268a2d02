//! Exact casts of lists, structs, maps and unions, and their spellings as text.

mod json;
mod list_text;
mod members;

pub(super) use self::members::{cast_nested, cast_union, map_items};
