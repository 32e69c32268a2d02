//! The two dialects, as languages that a write can be given.

use std::sync::Arc;

use merge_core::Result;
use merge_core::kit::{ColumnPath, Expression, Language, Operand};

use crate::node::Node;
use crate::parse::parse;
use crate::value::{Context, Dialect};

/// The SQL of filters, derived columns, checks and conditions.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sql;

/// The part of Spark's SQL that is known to mean the same here. It refuses the rest.
#[derive(Debug, Clone, Copy, Default)]
pub struct SparkSql;

struct Parsed {
    root: Node,
    columns: Vec<ColumnPath>,
    dialect: Dialect,
}

impl Language for Sql {
    fn parse(&self, sql: &str) -> Result<Arc<dyn Expression>> {
        Parsed::boxed(sql, Dialect::Own)
    }
}

impl Language for SparkSql {
    fn parse(&self, sql: &str) -> Result<Arc<dyn Expression>> {
        Parsed::boxed(sql, Dialect::Spark)
    }
}

impl Parsed {
    fn boxed(sql: &str, dialect: Dialect) -> Result<Arc<dyn Expression>> {
        let (root, columns) = parse(sql, dialect)?;
        Ok(Arc::new(Self { root, columns, dialect }))
    }
}

impl Expression for Parsed {
    fn columns(&self) -> &[ColumnPath] {
        &self.columns
    }

    fn evaluate(&self, operands: &[Operand], rows: usize, zone: Option<&str>) -> Result<Operand> {
        let context = Context { operands, rows, zone, dialect: self.dialect };
        context.finish(context.evaluate(&self.root)?)
    }
}
