//! Casts that keep every value or name the first one that they cannot.
//!
//! Arrow's own casts round, truncate and wrap, so they are used only where that cannot happen, or
//! where casting back shows whether it did.

mod canonical;
mod column;
mod exact;
mod guess;
mod json;
mod list_text;
mod misfit;
mod native;
mod nested;
mod number;
mod plain;
mod reading;
mod shorten;
#[cfg(test)]
mod tests;
mod text;
mod ticks;
mod wider;
mod zone;

pub(crate) use self::canonical::{comparable, comparator};
pub(crate) use self::column::to_column;
pub use self::exact::cast_exactly;
pub(crate) use self::exact::to_type;
pub(crate) use self::guess::{TypeGuess, is_code};
pub(crate) use self::misfit::{Misfit, refuse_first, show_value};
pub(crate) use self::native::{Spellings, in_plain_spelling};
pub(crate) use self::plain::plain_type;
pub(crate) use self::reading::{GROUP_MARKS, Guesses, Reading, check_format, is_year_first};
pub(crate) use self::shorten::shorten;
pub(crate) use self::ticks::{fraction_digits, from_ticks, ticks_per_step};
pub(crate) use self::wider::wider_column;
pub(crate) use self::zone::{check_zone, to_type_in_zone};
