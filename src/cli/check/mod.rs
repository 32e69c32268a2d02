//! `mergesink check`: whether a destination answers, and whether writes hold there.

mod arguments;
mod reach;
mod writes;

pub(super) use self::arguments::Arguments;
pub(super) use self::reach::reach;
pub(super) use self::writes::prove_writes;
