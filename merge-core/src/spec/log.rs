//! The place of an event in its source's log, which orders a feed that has no other sequence.

use std::fmt;

use arrow::datatypes::Schema;

use super::markers::{CHANGE_TABLE_ORDER, is_change_table};
use super::write::Write;
use crate::contract::{Error, Result, positions};
use crate::input::is_untyped;

/// The input's column of [`LogPosition`]s, which no table stores. It is untyped if no event has one.
pub const LOG_POSITION: &str = "__log_position";
/// The input's column of the times of the changes in the source, which no table stores either.
pub const LOG_TIME: &str = "__log_time";

/// An event's place in a log. Tables remember its text, so that must stay the same.
#[derive(Debug, Clone, Copy)]
pub struct LogPosition<'a> {
    /// Text of one width for all events of a source, in their order.
    pub place: &'a str,
    /// Whether it is a snapshot's row, which shows the events before its place except those that were yet to commit.
    /// It yields to later events, and no table remembers it.
    pub is_provisional: bool,
    /// The second since 1970 at which the event happened.
    pub second: Option<u64>,
}

impl fmt::Display for LogPosition<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.place, if self.is_provisional { '!' } else { '@' })?;
        self.second.map_or(Ok(()), |second| write!(f, "{second:010}"))
    }
}

impl<'a> LogPosition<'a> {
    pub(crate) fn parse(text: &'a str) -> Self {
        let (place, rest) = text.split_at(text.rfind(['!', '@']).unwrap_or(text.len()));
        Self {
            place,
            is_provisional: rest.starts_with('!'),
            second: rest.get(1..).and_then(|digits| digits.parse().ok()),
        }
    }

    /// Refuses an event that is before an `earlier` one of its key in the log, and well after it on the clock. It would
    /// pass for a repeat.
    pub(crate) fn check_same_log(self, earlier: Self, locate: impl FnOnce() -> String) -> Result<()> {
        /// MySQL's times are those at which statements began, and one may have waited for the other.
        const LONGEST_WAIT: u64 = 60;
        let delay = self.second.zip(earlier.second).map_or(0, |(own, other)| own.saturating_sub(other));
        if self.place >= earlier.place || delay <= LONGEST_WAIT || earlier.second == Some(0) {
            return Ok(());
        }
        Err(Error::input(
            format!(
                "{}: the event has a lower position than another of its key, but happened {delay} seconds later, as when the source has a new log after a failover",
                locate()
            ),
            "write these events once with --in-order --redefine, which takes them as they come and has the table forget the old log",
        ))
    }
}

impl Write {
    /// The write with the sequence that its input implies, unless it has one. A history takes its times from the
    /// source only if it `is_new`, since those of earlier writes would be later.
    pub(crate) fn with_order_of(mut self, input: &Schema, is_new: bool) -> Self {
        let has = |name: &str| input.field_with_name(name).is_ok_and(|field| !is_untyped(field));
        if !self.sequence.is_empty() || self.in_order || self.op_column.is_none() {
            return self;
        }
        if self.keeps_history() {
            self.sequence.extend((is_new && has(LOG_TIME) && self.as_of.is_none()).then(|| LOG_TIME.to_owned()));
        } else if has(LOG_POSITION) {
            self.sequence.push(LOG_POSITION.to_owned());
        } else if is_change_table(&self) {
            let order = CHANGE_TABLE_ORDER.map(str::to_owned);
            let is_brought = |name: &&String| !positions(input, [*name]).is_empty();
            // The net changes have no row's place in its transaction, and need no order.
            if order.iter().filter(is_brought).count() > 2 {
                self.sequence = order.iter().filter(is_brought).cloned().collect();
            }
        }
        self
    }
}
