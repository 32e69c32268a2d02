//! The functions of Spark's that have the same meaning here.

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int32Type};
use merge_core::Result;

use crate::build::{call, moment, text};
use crate::node::Node;
use crate::value::may_differ;

/// Those that need no change, with their most operands.
const ALIKE: [(&str, usize); 26] = [
    ("abs", 1),
    ("btrim", 1),
    ("char_length", 1),
    ("character_length", 1),
    ("coalesce", usize::MAX),
    ("date", 1),
    ("day", 1),
    ("greatest", usize::MAX),
    ("hour", 1),
    ("if", 3),
    ("ifnull", 2),
    ("least", usize::MAX),
    ("length", 1),
    ("lower", 1),
    ("ltrim", 1),
    ("md5", 1),
    ("minute", 1),
    ("month", 1),
    ("nullif", 2),
    ("nvl", 2),
    ("quarter", 1),
    ("round", 2),
    ("rtrim", 1),
    ("to_date", 1),
    ("upper", 1),
    ("year", 1),
];

/// The letters of `date_format`, each with its code in strftime.
const PATTERNS: [(&str, &str); 6] =
    [("yyyy", "%Y"), ("MM", "%m"), ("dd", "%d"), ("HH", "%H"), ("mm", "%M"), ("ss", "%S")];

/// The function's tree, or `None` if that is the same as in the other dialect.
///
/// # Errors
/// Its meaning may differ.
pub(crate) fn function(name: &str, operands: &[Node]) -> Result<Option<Node>> {
    let differs = || may_differ(format!("the function {name}, with these arguments,"));
    let part = |node: &Node, known: &[&str]| {
        let part = constant_text(node).map(str::to_lowercase);
        part.filter(|part| known.contains(&part.as_str())).map(text).ok_or_else(differs)
    };
    Ok(Some(match (name, operands) {
        _ if ALIKE.iter().any(|(own, most)| *own == name && operands.len() <= *most) => return Ok(None),
        ("dayofmonth", [value]) => call("date_part", vec![text("day"), moment(value.clone())])?,
        ("date_part", [own, value]) => {
            call(name, vec![part(own, &["year", "quarter", "month", "day", "hour", "minute"])?, moment(value.clone())])?
        }
        // Spark takes a date for its midnight.
        ("date_trunc", [own, value]) => {
            let time =
                value.clone().cast(DataType::Timestamp(arrow::datatypes::TimeUnit::Microsecond, Some("UTC".into())));
            call(name, vec![part(own, &["year", "quarter", "month", "day", "hour"])?, time])?
        }
        ("trunc", [value, own]) => {
            let own = part(own, &["year", "quarter", "month"])?;
            call("date_trunc", vec![own, value.clone().cast(DataType::Date32)])?.cast(DataType::Date32)
        }
        ("date_format", [value, pattern]) => {
            let format = constant_text(pattern).and_then(strftime).ok_or_else(differs)?;
            let local = value.clone().cast(DataType::Timestamp(arrow::datatypes::TimeUnit::Microsecond, None));
            call("to_char", vec![local, text(format)])?
        }
        // A position before the first counts from the end there.
        ("substr", [_, counts @ ..]) if counts.iter().all(is_positive) => return Ok(None),
        // Spark's is NULL if any operand is.
        ("concat", [_, ..]) => Node::Concatenate(operands.to_vec()),
        _ => return Err(differs()),
    }))
}

fn constant_text(node: &Node) -> Option<&str> {
    let Node::Constant(value) = node else { return None };
    value.as_string_opt::<i32>()?.iter().next()?
}

fn is_positive(node: &Node) -> bool {
    matches!(node, Node::Constant(value) if value.as_primitive_opt::<Int32Type>().is_some_and(|own| own.value(0) > 0))
}

fn strftime(pattern: &str) -> Option<String> {
    let runs = pattern.as_bytes().chunk_by(|left, right| left == right);
    let code = |run: &[u8]| match PATTERNS.iter().find(|(letters, _)| letters.as_bytes() == run) {
        Some((_, code)) => Some((*code).to_owned()),
        None => b"-/: ._".contains(&run[0]).then(|| String::from_utf8_lossy(run).into_owned()),
    };
    runs.map(code).collect()
}
