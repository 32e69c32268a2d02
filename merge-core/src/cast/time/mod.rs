//! What is particular to dates and times: their units, zones, extremes and calendars.

mod calendar;
mod extremes;
mod ticks;
mod zone;

pub use self::calendar::{has_old_dates, marks_old_calendar};
pub use self::extremes::{clock_text, spell_with_extremes};
pub(super) use self::extremes::{infinity_sign, parse_with_extremes};
pub(crate) use self::ticks::{fraction_digits, from_ticks, ticks_per_step};
pub(crate) use self::zone::{check_zone, to_type_in_zone};
