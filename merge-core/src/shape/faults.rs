//! The rows for which an expression has no value.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, BooleanArray, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;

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

/// The faults of the `rows` that do not bring a column.
pub(super) fn unknown_in(rows: &BooleanBuffer, column: &str) -> Faults {
    let fault = Fault::Unknown(column.into());
    Faults(rows.set_indices().map(|row| (row, fault.clone())).collect())
}

/// The rows in which a condition has this value, and is not NULL.
pub fn where_is(truth: &BooleanArray, wanted: bool) -> BooleanBuffer {
    let values = if wanted { truth.values().clone() } else { !truth.values() };
    truth.nulls().map_or_else(|| values.clone(), |nulls| &values & nulls.inner())
}
