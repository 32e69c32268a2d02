//! Finds out whether a delete would reach rows that the write has steps for in another table. It blocks.
//!
//! Nothing says whether those steps came before the delete or after it. They are taken to come before, for as long as
//! that may spare their rows.

use merge_core::kit::sql::Purpose;
use merge_core::{Error, Result};

use super::statement::Rows;
use super::target::Filled;
use crate::dialects::ForeignKey;

/// A table of the write that refers to another, and how far its steps have got.
pub(super) struct Dependent<'a> {
    pub(super) position: usize,
    pub(super) table: &'a Filled,
    pub(super) key: &'a ForeignKey,
    /// The order of its first step that is still to be applied.
    pub(super) next: Option<u64>,
}

impl Dependent<'_> {
    /// The order of the first step, from this one on, for a row that refers to one of those to `delete`.
    fn first_step(&self, delete: &Rows, from: u64) -> Result<Option<u64>> {
        let ((child, contents), vendor) = (self.table, delete.target.vendor);
        let staged = |name: &str| format!("z.{}", child.statements().stage_column(name));
        let mut conditions: Vec<String> = self
            .key
            .columns
            .iter()
            .map(|[own, parent]| format!("c.{} = t.{}", vendor.quote(own), vendor.quote(parent)))
            .collect();
        let own: Vec<&String> = if child.plan.key().is_empty() {
            self.key.columns.iter().map(|[own, _]| own).collect()
        } else {
            child.plan.key().iter().collect()
        };
        conditions.extend(own.into_iter().map(|name| format!("c.{} = {}", vendor.quote(name), staged(name))));
        let changes = contents.shapes.iter().enumerate().filter(|(_, staged)| staged.purpose == Purpose::Change);
        let shapes: Vec<String> = changes.map(|(number, _)| number.to_string()).collect();
        if shapes.is_empty() {
            return Ok(None);
        }
        let first = format!(
            "(SELECT MIN(z.n) FROM {} c, {} z WHERE {} AND z.shape IN ({}) AND z.n >= {from})",
            child.quoted,
            child.stage,
            conditions.join(" AND "),
            shapes.join(", ")
        );
        let firsts = delete.statements.select_matches(delete.number, delete.shape, &[format!("{first} AS step")]);
        let least = delete.connection.value(&format!("SELECT MIN(step) FROM ({firsts}) firsts"), &[])?;
        Ok(least.and_then(|order| order.parse().ok()))
    }

    /// The order of the step up to which the delete should wait, if there is one.
    pub(super) fn awaited_step(&self, delete: &Rows) -> Result<Option<u64>> {
        self.next.map_or(Ok(None), |next| self.first_step(delete, next))
    }

    /// Refuses the delete of a key that returns, if it would cascade to a row that the write has changed.
    pub(super) fn check_is_spared(&self, delete: &Rows) -> Result<()> {
        if self.key.acts_on_delete && self.first_step(delete, 0)?.is_some() {
            return Err(swallowed_by_cascade().in_table(self.table.0.plan.name()));
        }
        Ok(())
    }
}

pub(super) fn swallowed_by_cascade() -> Error {
    Error::bad_row(
        "replacing rows of a parent table would also delete rows that this write updates",
        "write the tables one after the other",
    )
}
