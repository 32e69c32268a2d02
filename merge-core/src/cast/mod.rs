//! Casts that keep every value or name the first one that they cannot.
//!
//! Arrow's own casts round, truncate and wrap, so they are used only where that cannot happen, or
//! where casting back shows whether it did.

mod bytes;
mod canonical;
mod column;
mod exact;
mod guess;
mod loose;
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
mod time;
mod wider;

pub(crate) use self::bytes::{BytesSpelling, MAY_BE_ENCODED};
pub(crate) use self::canonical::{as_sequence, comparable, comparator, compares_as_spelt};
pub use self::column::pad;
pub(crate) use self::column::to_column;
pub(crate) use self::exact::to_type;
pub use self::exact::{cast_exactly, cast_stored};
pub(crate) use self::guess::{TypeGuess, has_lost_digits, is_code};
pub(crate) use self::loose::{iso_dates, narrowest_numbers, short_decimals, shortest_texts};
pub(crate) use self::misfit::{Misfit, refuse_first, show_value};
pub(crate) use self::native::{Spellings, in_plain_spelling};
pub(crate) use self::plain::is_whole;
pub use self::plain::{common_type, plain_type};
pub(crate) use self::reading::{GROUP_MARKS, Guesses, Reading, check_format, is_year_first};
pub(crate) use self::shorten::shorten;
pub(crate) use self::time::{check_zone, fraction_digits, from_ticks, ticks_per_step, to_type_in_zone};
pub use self::time::{clock_text, has_old_dates, marks_old_calendar, spell_with_extremes};
pub(crate) use self::wider::wider_column;
