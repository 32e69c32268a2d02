//! Comparisons, and the operations whose result needs only some of their operands. A fault in another does not count.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{and_kleene, is_not_null, or_kleene};
use arrow::datatypes::Float64Type;
use merge_core::Result;
use merge_core::kit::{Faults, Operand, Typing, where_is};

use crate::node::Comparison;
use crate::value::{Argument, Context, Value};

impl Context<'_> {
    /// AND, in which `false` is `deciding`, or OR.
    pub(crate) fn decide(&self, conditions: impl Iterator<Item = Result<Value>>, deciding: bool) -> Result<Value> {
        let mut truth = BooleanArray::from(vec![!deciding; self.rows]);
        let mut faults = Faults::default();
        for condition in conditions {
            let condition = condition?;
            let own = self.truth(&condition)?;
            let own = arrow::compute::nullif(&own, &condition.operand.faults.rows(self.rows).into())?;
            truth = if deciding { or_kleene(&truth, own.as_boolean()) } else { and_kleene(&truth, own.as_boolean()) }?;
            faults = faults.and(&condition.operand.faults);
        }
        let faults = faults.within(&!&where_is(&truth, deciding));
        Ok(Value { operand: Operand { faults, ..Operand::new(Arc::new(truth)) }, is_constant: false })
    }

    pub(crate) fn compare(&self, comparison: Comparison, pair: Vec<Value>) -> Result<Value> {
        let pair = self.comparable(pair, comparison)?;
        self.compare_alike(comparison, &pair[0], &pair[1])
    }

    /// Compares two values of one type.
    pub(crate) fn compare_alike(&self, comparison: Comparison, left: &Value, right: &Value) -> Result<Value> {
        let kernel = match comparison {
            Comparison::Equal => cmp::eq,
            Comparison::NotEqual => cmp::neq,
            Comparison::Same => cmp::not_distinct,
            Comparison::Less => cmp::lt,
            Comparison::AtMost => cmp::lt_eq,
            Comparison::Greater => cmp::gt,
            Comparison::AtLeast => cmp::gt_eq,
        };
        self.compute(&[left.clone(), right.clone()], |pair, _| {
            Ok(Arc::new(kernel(&with_one_zero_and_nan(&pair[0]), &with_one_zero_and_nan(&pair[1]))?))
        })
    }

    /// CASE. There is one more of the `results` than of the `conditions`.
    pub(crate) fn choose(&self, conditions: &[Value], results: Vec<Value>) -> Result<Value> {
        self.choose_alike(conditions, &self.alike(results)?)
    }

    fn choose_alike(&self, conditions: &[Value], results: &[Value]) -> Result<Value> {
        let (mut undecided, mut faults) = (BooleanBuffer::new_set(self.rows), Faults::default());
        let mut values: Option<ArrayRef> = None;
        for (position, result) in results.iter().enumerate() {
            let mut taken = undecided.clone();
            if let Some(condition) = conditions.get(position) {
                faults = faults.and(&condition.operand.faults.within(&undecided));
                taken = &taken & &where_is(&self.truth(condition)?, true);
            }
            faults = faults.and(&result.operand.faults.within(&taken));
            undecided = &undecided & &!&taken;
            values = Some(match values {
                Some(earlier) => zip(&taken.into(), &result.argument(), &earlier)?,
                None => self.spread(result)?,
            });
        }
        let typing = results.iter().map(|result| &result.operand.typing).find(|own| !matches!(own, Typing::Fixed));
        let values = values.unwrap_or_else(|| Arc::new(arrow::array::NullArray::new(self.rows)));
        Ok(Value {
            operand: Operand { values, faults, typing: typing.cloned().unwrap_or_default() },
            is_constant: false,
        })
    }

    pub(crate) fn coalesce(&self, values: Vec<Value>) -> Result<Value> {
        let values = self.alike(values.into_iter().map(|own| self.without_blanks(own)).collect::<Result<_>>()?)?;
        let has_value = |value: &Value| self.map(value, |values| Ok(Arc::new(is_not_null(values)?)));
        let conditions: Vec<Value> = values[..values.len() - 1].iter().map(has_value).collect::<Result<_>>()?;
        self.choose_alike(&conditions, &values)
    }

    /// GREATEST or LEAST.
    pub(crate) fn extreme(&self, comparison: Comparison, values: Vec<Value>) -> Result<Value> {
        let mut values = self.comparable(values, comparison)?;
        let first = values.remove(0);
        values.into_iter().try_fold(first, |best, other| {
            let wins = self.compare_alike(comparison, &other, &best)?;
            let is_first = self.map(&best, |values| Ok(Arc::new(arrow::compute::is_null(values)?)))?;
            self.choose_alike(&[wins, is_first], &[other.clone(), other, best])
        })
    }
}

/// Arrow's order has two zeros, and NaNs at both ends. SQL's has one of each, and NaN is the greatest.
fn with_one_zero_and_nan(Argument { values, is_constant }: &Argument) -> Argument {
    let values = match values.as_primitive_opt::<Float64Type>() {
        Some(doubles) => {
            Arc::new(doubles.unary::<_, Float64Type>(|own| if own.is_nan() { f64::NAN } else { own + 0.0 }))
        }
        None => values.slice(0, values.len()),
    };
    Argument { values, is_constant: *is_constant }
}
