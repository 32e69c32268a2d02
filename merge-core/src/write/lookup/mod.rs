//! Fills columns of an input from other tables, such as a fact's keys from its dimensions.

mod dimension;
mod fill;
mod order;
mod rehearsal;
mod versions;

pub(super) use self::fill::{Filler, columns_with_lookups, in_their_order};
pub(super) use self::order::phases;
pub(super) use self::rehearsal::Rehearsal;
