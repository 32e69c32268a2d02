//! The times of a type-2 write: its own, the open end, and the one that a snapshot must not be before.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, StringArray, new_null_array};
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use chrono::{TimeDelta, Utc};

use super::adopt::{are_never, read_flags};
use super::end_gap::EndGap;
use crate::bind::{Binding, Validity};
use crate::cast::{cast_exactly, comparator, fraction_digits, from_ticks, show_value, ticks_per_step, to_column};
use crate::contract::{BatchId, Column, Error, Result};
use crate::events::constant;

/// The batch name that the time of the latest snapshot is stored under. Its slice follows, if it has one.
const SNAPSHOT_NAME: &str = "mergesink:snapshot";

/// The values that a history writes into its own columns, each in its column's type.
#[derive(Clone)]
pub(in crate::modes) struct Stamps {
    /// The time of the write. It is NULL where the sequence alone gives times.
    pub(in crate::modes) now: ArrayRef,
    pub(super) open_end: ArrayRef,
    end_gap: EndGap,
    /// False, then true.
    pub(super) flags: ArrayRef,
    /// Whether the flag is new to a table that has versions.
    pub(super) adds_flag: bool,
    end_column: Column,
}

impl Stamps {
    /// Reads the clock, so it is called under the write's lock or snapshot: a writer that waited
    /// for another must not come out with the earlier time.
    pub(in crate::modes) fn new(binding: &Binding, validity: Validity) -> Result<Self> {
        let [from, to] = [validity.from, validity.to].map(|column| &binding.table[column]);
        let now = match &binding.write.as_of {
            Some(time) => constant(time, from, "--as-of")?,
            None if binding.write.sequence.is_empty() => now(from)?,
            None => new_null_array(from.data_type(), 1),
        };
        let end = stamp(&now, to)?;
        let open_end = match &binding.write.open_end {
            Some(time) => constant(time, to, "--open-end")?,
            None if to.field().is_nullable() => new_null_array(to.data_type(), 1),
            None => {
                return Err(
                    Error::schema("an open version needs an end here", "give one with --open-end").in_column(to.name())
                );
            }
        };
        if open_end.is_valid(0) && comparator(&open_end, &end, to)?(0, 0) != Ordering::Greater {
            let cause = format!(
                "the open end {} is not after the time of the write, {}",
                show_value(&open_end, 0),
                show_value(&end, 0)
            );
            return Err(Error::usage(cause, "give a later --open-end, such as 9999-12-31"));
        }
        let current = validity.current.map(|column| &binding.table[column]);
        let flags: ArrayRef = match binding.write.current_flags.as_slice() {
            [yes, no] => Arc::new(StringArray::from(vec![no.as_str(), yes])),
            _ => Arc::new(BooleanArray::from(vec![false, true])),
        };
        let flags = current.map_or(Ok(Arc::clone(&flags)), |column| stamp(&flags, column))?;
        let end_gap = EndGap::new(binding.write.end_gap_time()?, to)?;
        let stamps = Self { now, open_end, end_gap, flags, adds_flag: binding.adds_flag(), end_column: to.clone() };
        stamps.check_time(binding).map(|()| stamps)
    }

    /// Refuses a time that the table has forgotten, and a snapshot of the future, which would outrank all until then.
    fn check_time(&self, binding: &Binding) -> Result<()> {
        let write = &binding.write;
        let (Some(time), true) = (&write.as_of, binding.remembers) else { return Ok(()) };
        let now = binding.order().position(std::slice::from_ref(&self.now), 0)?;
        if let Some(floor) = binding.floor.as_ref().filter(|floor| now < **floor) {
            let cause =
                format!("--as-of {time} is before {}, and the table has forgotten what happened then", floor.show());
            return Err(Error::bad_row(cause, "check the time"));
        }
        if write.delete_missing && self.is_in_the_future(self.as_batch_id(binding)?.number) {
            let cause =
                format!("the snapshot is of {time}, which is still to come, so the snapshots until then would be late");
            return Err(Error::input(cause, "correct --as-of, or if it is meant, add --in-order"));
        }
        Ok(())
    }

    /// Whether a snapshot's time, as a batch number, is beyond tomorrow in every zone.
    fn is_in_the_future(&self, number: i64) -> bool {
        self.now.data_type().is_temporal() && number > (Utc::now() + TimeDelta::days(2)).timestamp_micros()
    }

    /// Whether each stored end is none: NULL, the open end, or a date that stands for never.
    pub(super) fn are_endless(&self, ends: &ArrayRef) -> Result<Vec<bool>> {
        let (mut are_endless, compare) = (are_never(ends)?, comparator(ends, &self.open_end, &self.end_column)?);
        for (row, is_endless) in are_endless.iter_mut().enumerate() {
            *is_endless |= ends.is_null(row) || compare(row, 0).is_eq();
        }
        Ok(are_endless)
    }

    /// The first moment at which each stored version no longer holds. It is NULL for those that `are_endless`.
    pub(super) fn read_ends(&self, ends: &ArrayRef, are_endless: &[bool]) -> Result<ArrayRef> {
        self.end_gap.after(&nullif(ends, &BooleanArray::from(are_endless.to_vec()))?)
    }

    /// The ends to store for versions that no longer hold at these times.
    pub(super) fn ends_at(&self, times: &ArrayRef) -> Result<ArrayRef> {
        self.end_gap.before(&stamp(times, &self.end_column)?)
    }

    /// Whether each stored flag says that its version is current.
    pub(super) fn read_flags(&self, flags: &ArrayRef) -> Result<Vec<Option<bool>>> {
        let own = self.flags.as_string_opt::<i32>().map(|own| [own.value(1), own.value(0)]);
        read_flags(flags, own)
    }

    /// Whether each stored version holds at a snapshot's time. `columns` are the start, the end and any flag. Unless
    /// the snapshot `may_be_late`, that is whether it is open.
    pub(in crate::modes) fn are_live(&self, columns: &[ArrayRef], may_be_late: bool) -> Result<Vec<bool>> {
        let are_endless = self.are_endless(&columns[1])?;
        let (starts, ends) = (&columns[0], &self.read_ends(&columns[1], &are_endless)?);
        let flags = columns.get(2).map_or(Ok(vec![None; ends.len()]), |flags| self.read_flags(flags))?;
        let start_to_now = comparator(starts, &self.now, &self.end_column)?;
        let end_to_now = comparator(ends, &cast_exactly(&self.now, ends.data_type())?, &self.end_column)?;
        let is_live = |(row, is_endless): (usize, bool)| match is_endless {
            true => flags[row] != Some(false) && !(may_be_late && start_to_now(row, 0).is_gt()),
            false => may_be_late && start_to_now(row, 0).is_le() && end_to_now(row, 0).is_gt(),
        };
        Ok(are_endless.into_iter().enumerate().map(is_live).collect())
    }

    /// The batch id that a snapshot's time is stored as: microseconds since 1970, or the number itself.
    pub(super) fn as_batch_id(&self, binding: &Binding) -> Result<BatchId> {
        let number = cast_exactly(&self.now, &self.stored_type()).and_then(|time| Ok(cast(&time, &DataType::Int64)?));
        let number = number.map_err(|_| {
            let cause = format!("a snapshot's time cannot be stored as a batch number: {}", show_value(&self.now, 0));
            Error::usage(cause, "give the history dates, timestamps or whole numbers")
        })?;
        let slice =
            binding.roles.slice.iter().map(|(column, value)| format!(" {}={value}", binding.column(*column).name()));
        let name = SNAPSHOT_NAME.to_owned() + &slice.collect::<String>();
        Ok(BatchId { name, number: number.as_primitive::<Int64Type>().value(0) })
    }

    /// Refuses a snapshot that is older than the `stored` time of one that the table does not remember, whose changes it
    /// would undo. A time that is still to come was typed wrongly.
    pub(super) fn check_not_before(&self, own: &BatchId, stored: i64) -> Result<()> {
        if stored <= own.number || self.is_in_the_future(stored) {
            return Ok(());
        }
        let later = from_ticks(&Int64Array::from(vec![stored]), &self.stored_type())?;
        let (now, later) = (show_value(&self.now, 0), show_value(&later, 0));
        Err(Error::input(
            format!("the snapshot is of {now}, but the table has one of {later}, and does not remember what that said"),
            "load this one with a --batch-id and --reapply, and then the later ones again in their order",
        ))
    }

    fn stored_type(&self) -> DataType {
        if self.now.data_type().is_temporal() {
            DataType::Timestamp(TimeUnit::Microsecond, None)
        } else {
            DataType::Int64
        }
    }
}

/// The value in the type of one of a history's own columns.
pub(super) fn stamp(value: &ArrayRef, column: &Column) -> Result<ArrayRef> {
    to_column(value, column)
        .map_err(|misfit| misfit.explain(value, |_| "the history".to_owned()).in_column(column.name()))
}

/// The clock in UTC, as finely as the column keeps it.
fn now(column: &Column) -> Result<ArrayRef> {
    let now = Utc::now();
    let ticks = match column.data_type() {
        DataType::Date32 => now.date_naive().to_epoch_days().into(),
        DataType::Timestamp(unit, _) => {
            let ticks = (i128::from(now.timestamp_micros()) * 10_i128.pow(fraction_digits(*unit)) / 1_000_000) as i64;
            ticks - ticks % ticks_per_step(column)
        }
        other => {
            let cause = format!("the clock cannot be stored as {other}");
            return Err(Error::schema(cause, "give the time with --as-of").in_column(column.name()));
        }
    };
    Ok(from_ticks(&Int64Array::from(vec![ticks]), column.data_type())?)
}
