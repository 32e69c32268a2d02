//! The rows for which an expression has no value.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, BooleanBufferBuilder, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::concat;

use super::operand::Operand;
use crate::contract::Result;

/// Why a row has no value.
#[derive(Debug, Clone, derive_more::Display)]
pub enum Fault {
    /// It is bad, for this reason.
    #[display("{_0}")]
    Bad(Arc<str>),
    /// It does not bring the column of this name.
    #[display("the row does not bring `{_0}`")]
    Unknown(Arc<str>),
}

/// The first fault of each row that has one. Such a row's value is NULL, or means nothing.
#[derive(Debug, Clone, Default)]
pub struct Faults(pub(crate) BTreeMap<usize, Fault>);

impl Faults {
    /// These faults, and the `later` ones of other rows.
    #[must_use]
    pub fn and(mut self, later: &Self) -> Self {
        for (row, fault) in &later.0 {
            self.0.entry(*row).or_insert_with(|| fault.clone());
        }
        self
    }

    /// Those of some `rows`.
    #[must_use]
    pub fn within(&self, rows: &BooleanBuffer) -> Self {
        Self(self.0.iter().filter(|(row, _)| rows.value(**row)).map(|(row, fault)| (*row, fault.clone())).collect())
    }

    /// Whether each of so many rows has one.
    pub fn rows(&self, count: usize) -> BooleanBuffer {
        let mut rows = BooleanBufferBuilder::new(count);
        rows.append_n(count, false);
        self.0.keys().for_each(|row| rows.set_bit(*row, true));
        rows.finish()
    }

    /// That of the first row.
    pub fn first(&self) -> Option<(usize, &Fault)> {
        self.iter().next()
    }

    /// Each with its row, in their order.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &Fault)> {
        self.0.iter().map(|(row, fault)| (*row, fault))
    }
}

/// The rows in which a condition has this value, and is not NULL.
pub fn where_is(truth: &BooleanArray, wanted: bool) -> BooleanBuffer {
    let values = if wanted { truth.values().clone() } else { !truth.values() };
    truth.nulls().map_or_else(|| values.clone(), |nulls| &values & nulls.inner())
}

/// The values that `work` gives for so many `rows`. It gets the first row and the count of a stretch of them. Where it
/// fails, it is tried on ever shorter stretches, and its error becomes the fault of each row that it still fails on.
///
/// # Errors
/// It fails for no rows at all, so the fault is not theirs.
pub fn row_by_row(rows: usize, work: impl Fn(usize, usize) -> Result<ArrayRef>) -> Result<Operand> {
    if let Ok(values) = work(0, rows) {
        return Ok(Operand::new(values));
    }
    let (none, mut faults) = (work(0, 0)?, Faults::default());
    let (mut pieces, mut due) = (vec![Arc::clone(&none)], vec![(0, rows)]);
    while let Some((start, count)) = due.pop() {
        match work(start, count) {
            Ok(values) => pieces.push(values),
            Err(_) if count > 1 => due.extend([(start + count / 2, count - count / 2), (start, count / 2)]),
            Err(error) => {
                faults.0.insert(start, Fault::Bad(error.reason().into()));
                pieces.push(new_null_array(none.data_type(), count));
            }
        }
    }
    Ok(Operand { faults, ..Operand::new(concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?) })
}
