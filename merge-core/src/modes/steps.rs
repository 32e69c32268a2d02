//! Gives parts their [`Steps`].
//!
//! While a write is lowered, a row's place travels in columns of the row, under names that no table has. So it stays
//! with the row through numbering and spilling.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::datatypes::{Field, Schema, UInt64Type};

use crate::contract::{Action, Part, Result, Steps};
use crate::events::Timeline;

/// The column of each row's number in the input.
const INPUT_ROW: &str = "\u{1}row";
/// What the name of an old key's column starts with.
const OLD_KEY: &str = "\u{1}old ";

/// The rows with their numbers in the input, and with the named columns of any `old_key`.
pub(super) fn with_places(
    rows: RecordBatch,
    input_rows: UInt64Array,
    old_key: Vec<(&str, ArrayRef)>,
) -> Result<RecordBatch> {
    let (schema, mut columns, _) = rows.into_parts();
    let mut fields = schema.fields().to_vec();
    let old_key = old_key.into_iter().map(|(name, values)| (format!("{OLD_KEY}{name}"), values));
    for (name, values) in [(INPUT_ROW.to_owned(), Arc::new(input_rows) as ArrayRef)].into_iter().chain(old_key) {
        fields.push(Arc::new(Field::new(name, values.data_type().clone(), true)));
        columns.push(values);
    }
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
}

/// The order in which the rows of an input apply, where that is not their own.
#[derive(Default)]
pub(crate) struct Ranks {
    /// Each event's sequence and commit as sortable bytes, its turn among equals, and its number in the input.
    unsorted: Vec<(Vec<u8>, u64, u64)>,
    /// By the number in the input.
    ranks: Vec<u64>,
}

impl Ranks {
    /// Adds the events of a bucket. It blocks.
    pub(crate) fn add(&mut self, timeline: &Timeline) -> Result<()> {
        let events = &timeline.events;
        let (roles, is_chained) = (&events.binding.roles, events.summary.may_shift_keys(&events.binding));
        if !roles.sequence.is_empty() || roles.commit.or(roles.log_position).is_some() || is_chained {
            for (bytes, step) in timeline.sort_keys()?.into_iter().zip(&timeline.steps) {
                let number = events.input_number(step.at);
                self.unsorted.push((bytes, *timeline.turns.get(&step.at).unwrap_or(&number), number));
            }
        }
        Ok(())
    }

    /// Sorts what has been added. It blocks.
    pub(crate) fn finish(mut self) -> Self {
        self.unsorted.sort_unstable();
        let mut ranks = vec![0; self.unsorted.iter().map(|(.., number)| *number as usize + 1).max().unwrap_or(0)];
        (0..).zip(&self.unsorted).for_each(|(rank, (.., number))| ranks[*number as usize] = rank);
        Self { unsorted: Vec::new(), ranks }
    }

    /// The part with its places as [`Steps`], if it has any.
    pub(crate) fn place(&self, part: Part) -> Result<Part> {
        let (rows, fields) = (part.rows(), part.rows().schema_ref().fields());
        let Some(input_rows) = rows.column_by_name(INPUT_ROW) else { return Ok(part) };
        let input_rows = input_rows.as_primitive::<UInt64Type>().clone();
        // One event may need a change of key, a delete, an update and a new row, in that order.
        let turn = match part.action() {
            _ if fields.iter().any(|field| field.name().starts_with(OLD_KEY)) => 0,
            Action::Delete => 1,
            Action::Update | Action::Upsert => 2,
            Action::Insert | Action::Append => 3,
        };
        let positions = input_rows.unary(|number| 4 * self.ranks.get(number as usize).unwrap_or(&number) + turn);
        let old_key = fields.iter().zip(rows.columns());
        let old_key: Vec<_> = old_key
            .filter_map(|(field, values)| Some((field.name().strip_prefix(OLD_KEY)?, Arc::clone(values), true)))
            .collect();
        let old_keys = if old_key.is_empty() { None } else { Some(RecordBatch::try_from_iter_with_nullable(old_key)?) };
        let is_own =
            |&column: &usize| fields[column].name() != INPUT_ROW && !fields[column].name().starts_with(OLD_KEY);
        let own = rows.project(&(0..fields.len()).filter(is_own).collect::<Vec<_>>())?;
        let mut placed = Part::new(part.action(), own, part.update_columns());
        placed.steps = Some(Steps { positions, input_rows, old_keys });
        Ok(placed)
    }
}
