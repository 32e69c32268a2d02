//! Walks an expression's tree, from its columns to its result.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::kernels::comparison::{ilike, like};
use arrow::compute::kernels::concat_elements::concat_elements_utf8_many;
use arrow::compute::{is_null, not};
use arrow::datatypes::DataType;
use merge_core::Result;
use merge_core::kit::{Operand, Typing};

use crate::node::{Comparison, Node};
use crate::value::{Context, Dialect, Value};

/// A decimal with more digits after the point is no amount, so a new column need not be a decimal for it.
const FINEST_AMOUNT: i8 = 18;

impl Context<'_> {
    pub(crate) fn evaluate(&self, node: &Node) -> Result<Value> {
        match node {
            Node::Column(position) => {
                self.normalised(Value { operand: self.operands[*position].clone(), is_constant: false })
            }
            Node::Constant(value) => self.normalised(Value::constant(Arc::clone(value))),
            Node::Not(operand) => self.map(&self.condition(operand)?, |truth| Ok(Arc::new(not(truth.as_boolean())?))),
            Node::All(conditions) => self.decide(conditions.iter().map(|own| self.condition(own)), false),
            Node::Any(conditions) => self.decide(conditions.iter().map(|own| self.condition(own)), true),
            Node::IsNull(operand) => {
                self.map(&self.without_blanks(self.evaluate(operand)?)?, |values| Ok(Arc::new(is_null(values)?)))
            }
            Node::Compare(comparison, operands) => self.compare(*comparison, self.all(operands.as_slice())?),
            Node::In(operands) => self.is_among(self.all(operands)?),
            Node::Like { operands, ignores_case } => self.like(operands, *ignores_case),
            Node::Arithmetic(operator, operands) => {
                self.calculate(*operator, self.evaluate(&operands[0])?, self.evaluate(&operands[1])?)
            }
            Node::Concatenate(operands) => self.concatenate(operands),
            Node::Case { conditions, results } => {
                let conditions: Vec<Value> = conditions.iter().map(|own| self.condition(own)).collect::<Result<_>>()?;
                self.choose(&conditions, self.all(results)?)
            }
            Node::Coalesce(operands) => self.coalesce(self.all(operands)?),
            Node::Extreme(comparison, operands) => self.extreme(*comparison, self.all(operands)?),
            Node::Cast { operand, to, is_lenient } => self.cast(self.evaluate(operand)?, to, *is_lenient),
            Node::Moment(operand) => self.moment(self.evaluate(operand)?),
            Node::AtTimeZone(operand, zone) => self.at_time_zone(self.evaluate(operand)?, zone),
            Node::Call(function, operands) => self.call(function, self.all(operands)?),
        }
    }

    fn all(&self, nodes: &[Node]) -> Result<Vec<Value>> {
        nodes.iter().map(|node| self.evaluate(node)).collect()
    }

    fn condition(&self, node: &Node) -> Result<Value> {
        self.boolean(self.evaluate(node)?)
    }

    fn texts(&self, nodes: &[Node]) -> Result<Vec<Value>> {
        nodes.iter().map(|node| self.text(self.evaluate(node)?)).collect()
    }

    fn like(&self, operands: &[Node; 2], ignores_case: bool) -> Result<Value> {
        let kernel = if ignores_case { ilike } else { like };
        self.compute(&self.texts(operands)?, |pair, rows| match (pair[0].is_constant, pair[1].is_constant) {
            (true, false) => Ok(Arc::new(kernel(&pair[0].spread(rows)?, &pair[1])?)),
            _ => Ok(Arc::new(kernel(&pair[0], &pair[1])?)),
        })
    }

    fn concatenate(&self, operands: &[Node]) -> Result<Value> {
        self.compute(&self.texts(operands)?, |texts, rows| {
            let texts: Vec<ArrayRef> = texts.iter().map(|own| own.spread(rows)).collect::<Result<_>>()?;
            let texts: Vec<_> = texts.iter().map(|own| own.as_string::<i32>()).collect();
            Ok(Arc::new(concat_elements_utf8_many(&texts)?))
        })
    }

    fn is_among(&self, values: Vec<Value>) -> Result<Value> {
        let values = self.comparable(values, Comparison::Equal)?;
        let equalities = values[1..].iter().map(|item| self.compare_alike(Comparison::Equal, &values[0], item));
        self.decide(equalities, true)
    }

    /// The result, with a value for each row and in a type that a column can have.
    pub(crate) fn finish(&self, mut value: Value) -> Result<Operand> {
        if let (&DataType::Decimal256(_, scale), Typing::Fixed) = (value.data_type(), &value.operand.typing) {
            value = match scale > FINEST_AMOUNT && self.dialect == Dialect::Own {
                true => value.loose_if(true),
                false => self.exactly(&value, &DataType::Decimal128(38, scale))?,
            };
        }
        Ok(Operand { values: self.spread(&value)?, ..value.operand })
    }
}
