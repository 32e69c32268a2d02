//! Small trees that both dialects are made of.

use std::sync::Arc;

use arrow::array::{NullArray, StringArray};
use merge_core::{Error, Result};

use crate::call::{function, function_names};
use crate::node::Node;

/// The functions that are no calls, since their operands need one type or are not all needed.
pub(crate) const OWN_FUNCTIONS: [&str; 13] =
    ["coalesce", "date", "day", "div", "greatest", "hour", "if", "ifnull", "least", "mod", "month", "nullif", "year"];

pub(crate) fn text(text: impl AsRef<str>) -> Node {
    Node::Constant(Arc::new(StringArray::from(vec![text.as_ref()])))
}

pub(crate) fn null() -> Node {
    Node::Constant(Arc::new(NullArray::new(1)))
}

/// A call of one of DataFusion's functions.
pub(crate) fn call(name: &str, operands: Vec<Node>) -> Result<Node> {
    let unknown = || Error::unknown_name("function", name, function_names().chain(OWN_FUNCTIONS));
    Ok(Node::Call(function(name).ok_or_else(unknown)?, operands))
}

pub(crate) fn moment(node: Node) -> Node {
    Node::Moment(Box::new(node))
}
