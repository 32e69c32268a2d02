//! Rows that the same statements can apply, and those of each kind that a stage holds.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow::array::{Array, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;

use super::collation::KeyNumbers;
use crate::contract::{Action, Part, Result};

/// An action, its columns, and the key columns that are NULL.
///
/// Keeping NULL keys apart lets each statement say `=` or `IS NULL`, which indexes and hash joins
/// serve. A null-safe comparison would make most databases compare every pair of rows.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shape {
    /// What to do with the rows.
    pub action: Action,
    /// The columns that the rows have.
    pub columns: Vec<String>,
    /// The columns that an update writes.
    pub update_columns: Vec<String>,
    /// The columns that rows are matched by, each with whether it is NULL. Empty for an append.
    pub key: Vec<(String, bool)>,
    /// Whether it is an update that finds its rows by their old key, and writes a new one.
    pub changes_key: bool,
}

impl Shape {
    /// The shape of rows with these columns, whose key holds no NULL.
    pub fn new(action: Action, columns: &[String], update_columns: &[String], key: &[String]) -> Self {
        let key = if action == Action::Append { &[] } else { key };
        let key = key.iter().map(|name| (name.clone(), false)).collect();
        Self { action, columns: columns.to_vec(), update_columns: update_columns.to_vec(), key, changes_key: false }
    }

    /// The part's rows by shape.
    ///
    /// # Errors
    /// The part lacks a key column.
    pub fn of_part(part: &Part, key: &[String]) -> Result<Vec<(Self, RecordBatch)>> {
        let shape = Self::new(part.action(), &column_names(part.rows()), part.update_columns(), key);
        let groups =
            shape.group(part.rows())?.into_iter().map(|(shape, rows)| match rows.len() == part.rows().num_rows() {
                true => Ok((shape, part.rows().clone())),
                false => Ok((shape, take_record_batch(part.rows(), &rows)?)),
            });
        groups.collect()
    }

    /// The positions of the part's rows by shape. Those that change their key go by their old one.
    ///
    /// # Errors
    /// As for [`of_part`](Self::of_part).
    pub fn of_steps(part: &Part, key: &[String]) -> Result<Vec<(Self, UInt32Array)>> {
        let old_keys = part.steps().and_then(|steps| steps.old_keys.as_ref());
        let shape = Self::new(part.action(), &column_names(part.rows()), part.update_columns(), key);
        Self { changes_key: old_keys.is_some(), ..shape }.group(old_keys.unwrap_or(part.rows()))
    }

    /// The positions of keys to look up, by shape. Its action is an update of nothing.
    ///
    /// # Errors
    /// As for [`of_part`](Self::of_part).
    pub fn of_keys(keys: &RecordBatch) -> Result<Vec<(Self, UInt32Array)>> {
        let names = column_names(keys);
        Self::new(Action::Update, &names, &[], &names).group(keys)
    }

    fn group(self, rows: &RecordBatch) -> Result<Vec<(Self, UInt32Array)>> {
        let key = self
            .key
            .iter()
            .map(|(name, _)| Ok(rows.column(rows.schema_ref().index_of(name)?)))
            .collect::<Result<Vec<_>>>()?;
        if key.iter().all(|column| column.null_count() == 0) {
            return Ok(vec![(self, (0..rows.num_rows() as u32).collect())]);
        }
        let mut groups: BTreeMap<Vec<bool>, Vec<u32>> = BTreeMap::new();
        for row in 0..rows.num_rows() {
            groups.entry(key.iter().map(|column| column.is_null(row)).collect()).or_default().push(row as u32);
        }
        let with_nulls = |nulls: Vec<bool>| Self {
            key: self.key.iter().map(|(name, _)| name.clone()).zip(nulls).collect(),
            ..self.clone()
        };
        Ok(groups.into_iter().map(|(nulls, rows)| (with_nulls(nulls), rows.into())).collect())
    }
}

fn column_names(rows: &RecordBatch) -> Vec<String> {
    rows.schema_ref().fields().iter().map(|field| field.name().clone()).collect()
}

/// What the rows of a shape are staged for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Purpose {
    /// They are keys whose stored rows are to be read.
    LookUp,
    /// They are deletes of keys that are appended again.
    MakeRoom,
    /// They are any other change.
    Change,
}

/// A shape that a stage has rows of.
#[derive(Debug)]
pub struct StagedShape {
    /// The action and the columns.
    pub shape: Shape,
    /// What the rows are for.
    pub purpose: Purpose,
    /// The stretches of `n` that they have.
    pub rows: Vec<Range<u64>>,
    /// How many of them have been taken out of the stage again.
    pub left_out: u64,
}

/// What has been put in a stage so far.
#[derive(Debug, Default)]
pub struct Contents {
    /// The shapes, by their numbers.
    pub shapes: Vec<StagedShape>,
    /// How many rows there are.
    pub rows: u64,
    /// The numbers of the keys, where a collation may equate two.
    pub keys: KeyNumbers,
}

impl Contents {
    /// Counts so many more rows of a shape in. Returns the shape's number, and the `n` of the first row.
    pub fn add(&mut self, shape: &Shape, purpose: Purpose, count: usize) -> (usize, u64) {
        let known = self.shapes.iter().position(|staged| staged.shape == *shape && staged.purpose == purpose);
        let (number, first_row) = (known.unwrap_or(self.shapes.len()), self.rows);
        if known.is_none() {
            self.shapes.push(StagedShape { shape: shape.clone(), purpose, rows: Vec::new(), left_out: 0 });
        }
        self.rows += count as u64;
        self.shapes[number].rows.push(first_row..self.rows);
        (number, first_row)
    }
}
