//! Identity columns: numbers new rows, and keeps each column's high-water mark ahead of every value written.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use merge_core::kit::cast_exactly;
use merge_core::{Error, ErrorKind, Part, Result, Table};

use super::actions::Metadata;
use super::schema;
use crate::error::log_error;

const START: &str = "delta.identity.start";
const STEP: &str = "delta.identity.step";
const MARK: &str = "delta.identity.highWaterMark";
const ALLOWS_EXPLICIT: &str = "delta.identity.allowExplicitInsert";

pub(crate) fn is_identity(field: &Field) -> bool {
    field.metadata().contains_key(START)
}

pub(crate) struct Identities(Vec<Counter>);

/// Counts in 128 bits, where no step overflows.
struct Counter {
    field: Field,
    start: i128,
    step: i128,
    allows_explicit: bool,
    /// How many numbers of the series are used up, and were before this write.
    used: i128,
    used_before: i128,
}

impl Identities {
    pub(crate) fn of(table: &Table) -> Result<Self> {
        let counters = table.columns().iter().filter(|column| column.is_numbered()).map(|column| {
            let field = column.field().clone();
            let number = |key: &str| field.metadata().get(key)?.parse::<i64>().ok();
            let (Some(start), Some(step), mark) = (number(START), number(STEP).filter(|step| *step != 0), number(MARK))
            else {
                return Err(log_error("an identity column has no start or no step").in_column(column.name()));
            };
            let allows_explicit = field.metadata().get(ALLOWS_EXPLICIT).is_some_and(|allows| allows == "true");
            let mut counter =
                Counter { field, start: start.into(), step: step.into(), allows_explicit, used: 0, used_before: 0 };
            mark.into_iter().for_each(|mark| counter.pass(mark));
            Ok(Counter { used_before: counter.used, ..counter })
        });
        Ok(Self(counters.collect::<Result<_>>()?))
    }

    /// Takes note of the identities that a part brings, so that none of them is generated later.
    pub(crate) fn observe(&mut self, part: &Part) -> Result<()> {
        for counter in &mut self.0 {
            let Ok(values) = part.columns(std::slice::from_ref(counter.field.name())) else { continue };
            if !counter.allows_explicit && part.update_columns().contains(counter.field.name()) {
                return Err(counter.generated_always());
            }
            if counter.allows_explicit && part.action() != merge_core::Action::Delete {
                let values = cast_exactly(&values[0], &DataType::Int64)?;
                values.as_primitive::<Int64Type>().iter().flatten().for_each(|value| counter.pass(value));
            }
        }
        Ok(())
    }

    /// New rows, with a number in each identity column that they lack.
    pub(crate) fn number(&mut self, rows: &RecordBatch) -> Result<RecordBatch> {
        if self.0.is_empty() || rows.num_rows() == 0 {
            return Ok(rows.clone());
        }
        let (mut fields, mut columns) = (rows.schema_ref().fields().to_vec(), rows.columns().to_vec());
        for counter in &mut self.0 {
            match rows.column_by_name(counter.field.name()) {
                Some(_) if counter.allows_explicit => {}
                Some(_) => return Err(counter.generated_always()),
                None => {
                    let exhausted = || {
                        Error::new(ErrorKind::BadRow, "the identity column has run out of numbers")
                            .in_column(counter.field.name())
                    };
                    let nths = counter.used..counter.used + rows.num_rows() as i128;
                    let numbers: Option<Vec<i64>> = nths.clone().map(|nth| counter.nth(nth).try_into().ok()).collect();
                    let numbers = Arc::new(Int64Array::from(numbers.ok_or_else(exhausted)?));
                    columns.push(cast_exactly(&(numbers as _), counter.field.data_type()).map_err(|_| exhausted())?);
                    fields.push(Arc::new(counter.field.clone()));
                    counter.used = nths.end;
                }
            }
        }
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }

    pub(crate) fn record_marks(&self, metadata: &mut Metadata) -> Result<()> {
        for counter in self.0.iter().filter(|counter| counter.used > counter.used_before) {
            let mark = counter.nth(counter.used - 1).clamp(i64::MIN.into(), i64::MAX.into()) as i64;
            metadata.schema_string = schema::edit_fields(&metadata.schema_string, &mut |field| {
                if field["name"] == counter.field.name().as_str() && !field["metadata"][START].is_null() {
                    field["metadata"][MARK] = mark.into();
                }
            })?;
        }
        Ok(())
    }
}

impl Counter {
    fn nth(&self, nth: i128) -> i128 {
        self.start + nth * self.step
    }

    /// Uses up the series as far as `value`, or its next number if `value` is between two.
    fn pass(&mut self, value: i64) {
        let distance = (i128::from(value) - self.start) * self.step.signum();
        if let Ok(distance) = u128::try_from(distance) {
            self.used = self.used.max(distance.div_ceil(self.step.unsigned_abs()).cast_signed() + 1);
        }
    }

    fn generated_always(&self) -> Error {
        Error::unsupported(
            "the identity is GENERATED ALWAYS, and the write would give it values",
            "leave the column out of the input, or leave it empty in new rows and name it with --identity",
        )
        .in_column(self.field.name())
    }
}
