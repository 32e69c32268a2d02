//! Judges the events that come again from a source's log, by the positions that the table remembers.

use arrow::array::{Array, AsArray};

use super::rows::Rows;
use crate::contract::Result;
use crate::modes::frame::KeyEvents;
use crate::spec::LogPosition;

impl Rows<'_> {
    fn log_position(&self, row: u32) -> Option<&str> {
        let binding = self.frame.binding;
        let texts =
            self.frame.values[binding.roles.log_position.filter(|_| binding.is_ordered_by_log())?].as_string::<i32>();
        texts.is_valid(row as usize).then(|| texts.value(row as usize))
    }

    /// The position of the key's last event that the table remembers.
    fn reached(&self, key: &KeyEvents) -> Option<&str> {
        key.past.clone().filter_map(|row| self.log_position(row)).max()
    }

    /// Refuses events that only seem to be repeats.
    pub(super) fn check_same_log(&self, key: &KeyEvents) -> Result<()> {
        let Some(reached) = self.reached(key).map(LogPosition::parse) else { return Ok(()) };
        for &(_, row) in &key.events {
            if let Some((own, at)) = self.log_position(row).zip(self.frame.place(row)) {
                LogPosition::parse(own).check_same_log(reached, || self.frame.events.locate(at))?;
            }
        }
        Ok(())
    }

    /// Whether the table has had all of the key's events.
    pub(super) fn has_had(&self, key: &KeyEvents) -> bool {
        let reached = self.reached(key);
        key.events.iter().all(|&(_, row)| self.log_position(row).is_some_and(|own| Some(own) <= reached))
    }
}
