//! Turns SQL's text into a tree, and refuses the forms that have no meaning for one row.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int8Array, StringArray, TimestampMicrosecondArray};
use arrow::compute::kernels::cast_utils::parse_interval_month_day_nano;
use arrow::datatypes::{DataType, IntervalMonthDayNanoType, TimeUnit};
use merge_core::kit::{ColumnPath, Family, Operand, cast_exactly};
use merge_core::{Error, Name, Result};
use sqlparser::ast::{
    self, BinaryOperator, CastKind, CeilFloorKind, DateTimeField, ExactNumberInfo, Expr, FunctionArg, FunctionArgExpr,
    FunctionArguments, Ident, TimezoneInfo, TrimWhereField, UnaryOperator,
};
use sqlparser::dialect::{DatabricksDialect, GenericDialect};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Tokenizer};

use crate::build::{OWN_FUNCTIONS, call, moment, null, text};
use crate::node::{Comparison, Node, Operator};
use crate::spark;
use crate::value::{Dialect, may_differ, wrong};

/// The most words and signs of an expression, apart from its constants. Each may make its tree one deeper.
const MOST_WORDS: usize = 4000;
const DEEPEST: usize = 100;

/// The expression's tree, and the columns that it reads.
pub(crate) fn parse(sql: &str, dialect: Dialect) -> Result<(Node, Vec<ColumnPath>)> {
    let syntax: &dyn sqlparser::dialect::Dialect =
        if dialect == Dialect::Spark { &DatabricksDialect } else { &GenericDialect };
    let tokens = Tokenizer::new(syntax, sql).tokenize_with_location().map_err(wrong)?;
    let is_word = |token: &Token| {
        !matches!(token, Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_))
    };
    if tokens.iter().filter(|token| is_word(&token.token)).count() > MOST_WORDS {
        return Err(Error::usage(format!("it has over {MOST_WORDS} words"), "use IN for a list, or a look-up"));
    }
    let mut parser = Parser::new(syntax).with_tokens_with_locations(tokens);
    let parsed = parser.parse_expr().and_then(|tree| parser.expect_token(&Token::EOF).map(|_| tree));
    let tree = parsed.map_err(|error| match error {
        ParserError::RecursionLimitExceeded => too_deep(),
        ParserError::ParserError(why) | ParserError::TokenizerError(why) => Error::usage(
            format!("it is no SQL expression: {why}"),
            "put text in 'single quotes', and a name with spaces in \"double\" ones",
        ),
    })?;
    let mut builder = Builder { dialect, columns: Vec::new(), depth: 0 };
    Ok((builder.node(&tree)?, builder.columns))
}

fn too_deep() -> Error {
    Error::usage("it is nested too deeply", "give its parts names of their own with --derive")
}

struct Builder {
    dialect: Dialect,
    columns: Vec<ColumnPath>,
    depth: usize,
}

impl Builder {
    fn node(&mut self, tree: &Expr) -> Result<Node> {
        self.depth += 1;
        if self.depth > DEEPEST {
            return Err(too_deep());
        }
        let node = match tree {
            Expr::Nested(inner) | Expr::UnaryOp { op: UnaryOperator::Plus, expr: inner } => self.node(inner),
            Expr::Identifier(name) => Ok(self.column(std::slice::from_ref(name))),
            Expr::CompoundIdentifier(names) => Ok(self.column(names)),
            Expr::Value(value) => self.constant(&value.value),
            Expr::BinaryOp { left, op, right } => self.binary(left, op, right),
            Expr::Function(function) => self.function(function),
            _ => self.predicate(tree).transpose().unwrap_or_else(|| self.special_form(tree)),
        };
        self.depth -= 1;
        node
    }

    fn nodes<'a>(&mut self, trees: impl IntoIterator<Item = &'a Expr>) -> Result<Vec<Node>> {
        trees.into_iter().map(|tree| self.node(tree)).collect()
    }

    fn refuse(&self, what: impl std::fmt::Display) -> Error {
        match self.dialect {
            Dialect::Own => Error::usage(format!("`{what}` is not supported"), "write it in another way"),
            Dialect::Spark => may_differ(format!("`{what}`")),
        }
    }

    fn column(&mut self, names: &[Ident]) -> Node {
        // Spark's quotes do not make letter case count.
        let name = |name: &Ident| match name.quote_style {
            Some('"') => Name::parse(&name.to_string()),
            _ => Name::literal(&name.value),
        };
        let path: ColumnPath = names.iter().map(name).collect();
        Node::Column(self.columns.iter().position(|known| *known == path).unwrap_or_else(|| {
            self.columns.push(path);
            self.columns.len() - 1
        }))
    }

    fn constant(&mut self, value: &ast::Value) -> Result<Node> {
        Ok(match value {
            ast::Value::Null => null(),
            ast::Value::Boolean(flag) => Node::Constant(Arc::new(BooleanArray::from(vec![*flag]))),
            ast::Value::Number(digits, is_long) => Node::Constant(number(digits, *is_long)?),
            ast::Value::SingleQuotedString(own) | ast::Value::DoubleQuotedString(own) => {
                if self.dialect == Dialect::Spark && own.contains(['\\', '\'', '"']) {
                    return Err(may_differ("text with a quote or a backslash"));
                }
                text(own)
            }
            ast::Value::Placeholder(position) if position.starts_with('$') => self.column(&[Ident::new(position)]),
            other => return Err(self.refuse(other)),
        })
    }

    fn binary(&mut self, left: &Expr, operator: &BinaryOperator, right: &Expr) -> Result<Node> {
        use BinaryOperator as B;
        if let B::And | B::Or | B::StringConcat = operator {
            let (mut chain, mut first) = (vec![right], left);
            while let Expr::BinaryOp { left, op, right } = first
                && op == operator
            {
                chain.push(right);
                first = left;
            }
            let nodes = self.nodes([first].into_iter().chain(chain.into_iter().rev()))?;
            return Ok(match operator {
                B::And => Node::All(nodes),
                B::Or => Node::Any(nodes),
                _ => Node::Concatenate(nodes),
            });
        }
        let pair = Box::new([self.node(left)?, self.node(right)?]);
        Ok(match operator {
            B::Plus => Node::Arithmetic(Operator::Add, pair),
            B::Minus => Node::Arithmetic(Operator::Subtract, pair),
            B::Multiply => Node::Arithmetic(Operator::Multiply, pair),
            B::Divide => Node::Arithmetic(Operator::Divide, pair),
            B::Modulo => Node::Arithmetic(Operator::Remainder, pair),
            B::DuckIntegerDivide => Node::Arithmetic(Operator::DivideWhole, pair),
            B::Eq => Node::Compare(Comparison::Equal, pair),
            B::NotEq => Node::Compare(Comparison::NotEqual, pair),
            B::Spaceship => Node::Compare(Comparison::Same, pair),
            B::Lt => Node::Compare(Comparison::Less, pair),
            B::LtEq => Node::Compare(Comparison::AtMost, pair),
            B::Gt => Node::Compare(Comparison::Greater, pair),
            B::GtEq => Node::Compare(Comparison::AtLeast, pair),
            B::PGRegexMatch | B::PGRegexNotMatch if self.dialect == Dialect::Own => {
                call("regexp_like", Vec::from(*pair))?.negated_if(*operator == B::PGRegexNotMatch)
            }
            other => return Err(self.refuse(other)),
        })
    }

    /// The forms that give a truth value. `None` for any other.
    fn predicate(&mut self, tree: &Expr) -> Result<Option<Node>> {
        let truth = |flag: bool| Node::Constant(Arc::new(BooleanArray::from(vec![flag])));
        Ok(Some(match tree {
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => self.node(expr)?.negated_if(true),
            Expr::IsNull(inner) | Expr::IsNotNull(inner) => {
                Node::IsNull(Box::new(self.node(inner)?)).negated_if(matches!(tree, Expr::IsNotNull(_)))
            }
            Expr::IsTrue(inner) | Expr::IsNotTrue(inner) | Expr::IsFalse(inner) | Expr::IsNotFalse(inner) => {
                let flag = truth(matches!(tree, Expr::IsTrue(_) | Expr::IsNotTrue(_)));
                Node::compare(Comparison::Same, self.node(inner)?.cast(DataType::Boolean), flag)
                    .negated_if(matches!(tree, Expr::IsNotTrue(_) | Expr::IsNotFalse(_)))
            }
            Expr::IsDistinctFrom(left, right) | Expr::IsNotDistinctFrom(left, right) => {
                // The parser takes all that follows for the right side, an AND too.
                if let Expr::BinaryOp { op: BinaryOperator::And | BinaryOperator::Or, .. } = right.as_ref() {
                    return self.node(&reassociated(tree)).map(Some);
                }
                Node::compare(Comparison::Same, self.node(left)?, self.node(right)?)
                    .negated_if(matches!(tree, Expr::IsDistinctFrom(..)))
            }
            Expr::InList { expr, list, negated } => {
                Node::In(self.nodes([expr.as_ref()].into_iter().chain(list))?).negated_if(*negated)
            }
            Expr::Between { expr, negated, low, high } => Node::All(vec![
                Node::compare(Comparison::AtLeast, self.node(expr)?, self.node(low)?),
                Node::compare(Comparison::AtMost, self.node(expr)?, self.node(high)?),
            ])
            .negated_if(*negated),
            Expr::Like { negated, any: false, expr, pattern, escape_char: None }
            | Expr::ILike { negated, any: false, expr, pattern, escape_char: None } => {
                let ignores_case = matches!(tree, Expr::ILike { .. });
                if ignores_case && self.dialect == Dialect::Spark {
                    return Err(may_differ("ILIKE"));
                }
                Node::Like { operands: Box::new([self.node(expr)?, self.node(pattern)?]), ignores_case }
                    .negated_if(*negated)
            }
            Expr::RLike { negated, expr, pattern, .. } => {
                let operands = self.nodes([expr.as_ref(), pattern])?;
                self.named("regexp_like", operands)?.negated_if(*negated)
            }
            _ => return Ok(None),
        }))
    }

    /// The other forms that have a syntax of their own.
    fn special_form(&mut self, tree: &Expr) -> Result<Node> {
        match tree {
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
                if let Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, is_long), .. }) =
                    expr.as_ref()
                {
                    return number(&format!("-{digits}"), *is_long).map(Node::Constant);
                }
                let minus_one = Node::Constant(Arc::new(Int8Array::from(vec![-1])));
                Ok(Node::Arithmetic(Operator::Multiply, Box::new([self.node(expr)?, minus_one])))
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                let mut results = self.nodes(conditions.iter().map(|branch| &branch.result))?;
                results.push(else_result.as_ref().map_or(Ok(null()), |result| self.node(result))?);
                let mut conditions = self.nodes(conditions.iter().map(|branch| &branch.condition))?;
                if let Some(operand) = operand {
                    let operand = self.node(operand)?;
                    let equals = |value| Node::compare(Comparison::Equal, operand.clone(), value);
                    conditions = conditions.into_iter().map(equals).collect();
                }
                Ok(Node::Case { conditions, results })
            }
            Expr::Cast { kind, expr, data_type, array: false, format: None } => {
                let is_lenient = matches!(kind, CastKind::TryCast | CastKind::SafeCast);
                if is_lenient && self.dialect == Dialect::Spark {
                    return Err(may_differ("TRY_CAST"));
                }
                Ok(Node::Cast { operand: Box::new(self.node(expr)?), to: self.data_type(data_type)?, is_lenient })
            }
            Expr::TypedString(typed) => Ok(self.constant(&typed.value.value)?.cast(self.data_type(&typed.data_type)?)),
            Expr::Interval(ast::Interval { value, leading_field, last_field: None, .. }) => {
                let unit = leading_field.as_ref().map(DateTimeField::to_string).unwrap_or_default();
                let interval =
                    parse_interval_month_day_nano(format!("{} {unit}", value.to_string().trim_matches('\'')).trim());
                let interval =
                    interval.map_err(|_| wrong(format!("`{tree}` is no interval such as INTERVAL '2 days'")))?;
                Ok(Node::Constant(Arc::new(arrow::array::PrimitiveArray::<IntervalMonthDayNanoType>::from(vec![
                    interval,
                ]))))
            }
            Expr::AtTimeZone { timestamp, time_zone } if self.dialect == Dialect::Own => {
                Ok(Node::AtTimeZone(Box::new(self.node(timestamp)?), time_zone.to_string().replace('\'', "")))
            }
            Expr::Extract { field, expr, .. } => {
                let operands = vec![text(field.to_string()), self.node(expr)?];
                self.named("date_part", operands)
            }
            Expr::Ceil { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                self.of_trees("ceil", [expr.as_ref()])
            }
            Expr::Floor { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                self.of_trees("floor", [expr.as_ref()])
            }
            Expr::Position { expr, r#in } => self.of_trees("strpos", [r#in.as_ref(), expr]),
            Expr::Substring { expr, substring_from: Some(from), substring_for, .. } => {
                self.of_trees("substr", [expr.as_ref(), from].into_iter().chain(substring_for.as_deref()))
            }
            Expr::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    Some(TrimWhereField::Both) | None => "btrim",
                };
                let characters = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                self.of_trees(name, [expr.as_ref()].into_iter().chain(characters))
            }
            _ => Err(self.refuse(tree)),
        }
    }

    fn of_trees<'a>(&mut self, name: &str, trees: impl IntoIterator<Item = &'a Expr>) -> Result<Node> {
        let operands = self.nodes(trees)?;
        self.named(name, operands)
    }

    fn function(&mut self, function: &ast::Function) -> Result<Node> {
        let name = function.name.to_string().to_lowercase();
        let arguments = match &function.args {
            // Such words as `user` are functions to the parser.
            FunctionArguments::None if !name.starts_with("current_") => {
                return Ok(self.column(&[Ident::new(function.name.to_string())]));
            }
            FunctionArguments::None => &[][..],
            FunctionArguments::List(list) if list.clauses.is_empty() && function.over.is_none() => &list.args,
            _ => return Err(self.refuse(function)),
        };
        let trees = arguments.iter().map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(tree)) => Ok(tree),
            _ => Err(self.refuse(function)),
        });
        let trees: Vec<&Expr> = trees.collect::<Result<_>>()?;
        self.of_trees(&name, trees)
    }

    /// The function of this name, which may be a form of another operation.
    fn named(&self, name: &str, mut operands: Vec<Node>) -> Result<Node> {
        if self.dialect == Dialect::Spark
            && let Some(node) = spark::function(name, &operands)?
        {
            return Ok(node);
        }
        Ok(match (name, operands.as_slice()) {
            ("coalesce", [_, ..]) | ("ifnull" | "nvl", [_, _]) => Node::Coalesce(operands),
            ("greatest", [_, ..]) => Node::Extreme(Comparison::Greater, operands),
            ("least", [_, ..]) => Node::Extreme(Comparison::Less, operands),
            ("if" | "iff", [_, _, _]) => Node::Case { conditions: vec![operands.remove(0)], results: operands },
            ("nullif", [value, other]) => Node::Case {
                conditions: vec![Node::compare(Comparison::Equal, value.clone(), other.clone())],
                results: vec![null(), value.clone()],
            },
            ("div" | "mod", [left, right]) => {
                let operator = if name == "div" { Operator::DivideWhole } else { Operator::Remainder };
                Node::Arithmetic(operator, Box::new([left.clone(), right.clone()]))
            }
            ("date" | "to_date", [value]) => value.clone().cast(DataType::Date32),
            ("year" | "quarter" | "month" | "day" | "hour" | "minute", [value]) => {
                call("date_part", vec![text(name), moment(value.clone())])?
            }
            ("date_part" | "date_trunc", [part, value]) => call(name, vec![part.clone(), moment(value.clone())])?,
            ("to_char" | "date_format", [value, format]) => call(name, vec![moment(value.clone()), format.clone()])?,
            ("now" | "current_timestamp", []) => now(),
            ("current_date", []) => now().cast(DataType::Date32),
            _ if OWN_FUNCTIONS.contains(&name) => {
                return Err(wrong(format!("{name} has the wrong number of arguments")));
            }
            _ => call(name, operands)?,
        })
    }

    fn data_type(&self, data_type: &ast::DataType) -> Result<DataType> {
        use ast::DataType as S;
        let (is_spark, zone) = (self.dialect == Dialect::Spark, || Some("UTC".into()));
        let decimal = |precision: u64, scale: i64| {
            let fits = (1..=38).contains(&precision) && (0..=precision.cast_signed()).contains(&scale);
            if fits { Ok(DataType::Decimal128(precision as u8, scale as i8)) } else { Err(self.refuse(data_type)) }
        };
        Ok(match data_type {
            S::Text | S::String(None) | S::Varchar(None) => DataType::Utf8,
            S::Boolean | S::Bool => DataType::Boolean,
            S::TinyInt(_) => DataType::Int8,
            S::SmallInt(_) => DataType::Int16,
            S::Int(_) | S::Integer(_) => DataType::Int32,
            S::BigInt(_) | S::Int64 => DataType::Int64,
            S::Double(_) | S::DoublePrecision | S::Float8 | S::Float64 => DataType::Float64,
            S::Float(_) | S::Real if !is_spark => DataType::Float64,
            S::Decimal(digits) | S::Numeric(digits) => match *digits {
                ExactNumberInfo::PrecisionAndScale(precision, scale) => decimal(precision, scale)?,
                ExactNumberInfo::Precision(precision) => decimal(precision, 0)?,
                ExactNumberInfo::None => return Err(wrong("a decimal needs its digits, as in decimal(12,2)")),
            },
            S::Date => DataType::Date32,
            S::Time(None, TimezoneInfo::None) if !is_spark => DataType::Time64(TimeUnit::Microsecond),
            S::Timestamp(None, TimezoneInfo::None) if is_spark => DataType::Timestamp(TimeUnit::Microsecond, zone()),
            S::Timestamp(None, TimezoneInfo::None) | S::Datetime(None) | S::TimestampNtz(None) => {
                DataType::Timestamp(TimeUnit::Microsecond, None)
            }
            S::Timestamp(None, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => {
                DataType::Timestamp(TimeUnit::Microsecond, zone())
            }
            _ => return Err(self.refuse(data_type)),
        })
    }
}

/// `a IS DISTINCT FROM (b AND c)`, which had no parentheses, as `(a IS DISTINCT FROM b) AND c`.
fn reassociated(tree: &Expr) -> Expr {
    let mut tree = tree.clone();
    let (Expr::IsDistinctFrom(_, right) | Expr::IsNotDistinctFrom(_, right)) = &mut tree else { return tree };
    let Expr::BinaryOp { left, op, right: rest } = right.as_ref().clone() else { return tree };
    *right = left;
    Expr::BinaryOp { left: Box::new(tree), op, right: rest }
}

fn now() -> Node {
    let now = TimestampMicrosecondArray::from(vec![chrono::Utc::now().timestamp_micros()]);
    Node::Constant(Arc::new(now.with_timezone("UTC")))
}

/// A whole number is an integer, one with an exponent a double, and any other a decimal of its own digits.
fn number(digits: &str, is_long: bool) -> Result<ArrayRef> {
    let text: ArrayRef = Arc::new(StringArray::from(vec![digits]));
    let to = match digits.parse::<i64>() {
        Ok(whole) if i32::try_from(whole).is_ok() && !is_long => DataType::Int32,
        Ok(_) => DataType::Int64,
        Err(_) if digits.contains(['e', 'E']) => return Ok(arrow::compute::cast(&text, &DataType::Float64)?),
        Err(_) => return Ok(Operand::new(text).parsed(Family::Number, None)?.values),
    };
    cast_exactly(&text, &to)
}
