//! The cases in which one key's events bear on another key.

mod cut;
mod other_key;
mod shifts;

pub(crate) use self::other_key::BothKeys;
pub(crate) use self::shifts::order_shifts;
