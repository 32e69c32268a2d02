//! An expression as a tree of the few operations that all of SQL's forms come to.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion_expr::ScalarUDF;

#[derive(Clone)]
pub(crate) enum Node {
    /// A position among the expression's columns.
    Column(usize),
    /// An array of one value.
    Constant(ArrayRef),
    Not(Box<Node>),
    All(Vec<Node>),
    Any(Vec<Node>),
    IsNull(Box<Node>),
    Compare(Comparison, Box<[Node; 2]>),
    /// Whether the first equals any of the others.
    In(Vec<Node>),
    Like {
        operands: Box<[Node; 2]>,
        ignores_case: bool,
    },
    Arithmetic(Operator, Box<[Node; 2]>),
    Concatenate(Vec<Node>),
    /// The result of the first condition that holds, or else the last result. There is one more of those.
    Case {
        conditions: Vec<Node>,
        results: Vec<Node>,
    },
    Coalesce(Vec<Node>),
    /// The operand that stands to all others in this comparison, apart from NULLs.
    Extreme(Comparison, Vec<Node>),
    /// With `is_lenient`, a value that does not fit becomes NULL.
    Cast {
        operand: Box<Node>,
        to: DataType,
        is_lenient: bool,
    },
    /// A date or a timestamp, which text is read as.
    Moment(Box<Node>),
    AtTimeZone(Box<Node>, String),
    Call(Arc<ScalarUDF>, Vec<Node>),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    /// Equality by which NULL equals NULL.
    Same,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// The whole part of a quotient.
    DivideWhole,
    Remainder,
}

impl Node {
    pub(crate) fn compare(comparison: Comparison, left: Self, right: Self) -> Self {
        Self::Compare(comparison, Box::new([left, right]))
    }

    pub(crate) fn cast(self, to: DataType) -> Self {
        Self::Cast { operand: Box::new(self), to, is_lenient: false }
    }

    pub(crate) fn negated_if(self, is_negated: bool) -> Self {
        if is_negated { Self::Not(Box::new(self)) } else { self }
    }
}
