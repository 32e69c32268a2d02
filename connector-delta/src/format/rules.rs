//! Check constraints, invariants and generated columns: the SQL that a table's rows are subject to.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, make_comparator, new_null_array};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field};
use arrow::util::display::array_value_to_string;
use merge_core::kit::{BrokenRule, ColumnPath, Expression, Operand, RowRules, member, where_is};
use merge_core::{Column, Error, Result};
use serde_json::Value;

use super::actions::Metadata;
use super::partition::Zone;
use super::protocol::Protocol;
use super::schema;

const GENERATED: &str = "delta.generationExpression";

#[derive(derive_more::Debug)]
#[debug("Rules")]
pub(crate) struct Rules {
    generated: Vec<(Column, Rule)>,
    checks: Vec<Rule>,
    zone: Zone,
}

struct Rule {
    /// What a message calls it.
    shown: String,
    expression: Arc<dyn Expression>,
    /// The column of each of the expression's operands.
    columns: Vec<Column>,
    names: Arc<[String]>,
}

/// The expression of a generated column.
pub(super) fn generation<'a>(protocol: &Protocol, field: &'a Field) -> Option<&'a String> {
    field.metadata().get(GENERATED).filter(|_| protocol.has("generatedColumns"))
}

impl Rules {
    /// `None` if the table has none.
    ///
    /// # Errors
    /// One of them cannot be evaluated as Spark would.
    pub(crate) fn of(
        protocol: &Protocol,
        metadata: &Metadata,
        columns: &[Column],
        zone: &Zone,
    ) -> Result<Option<Self>> {
        let (mut generated, mut checks) = (Vec::new(), Vec::new());
        for column in columns {
            if let Some(sql) = generation(protocol, column.field()) {
                generated.push((
                    column.clone(),
                    Rule::new(&format!("the generated column `{}`", column.name()), sql, columns)?,
                ));
            }
        }
        for (key, sql) in metadata.configuration.iter().filter(|_| protocol.has("checkConstraints")) {
            if let Some(name) = key.strip_prefix("delta.constraints.") {
                checks.push(Rule::new(&format!("the constraint `{name}`"), sql, columns)?);
            }
        }
        if protocol.has("invariants") && metadata.schema_string.contains("delta.invariants") {
            for (name, json) in schema::notes(&metadata.schema_string, "delta.invariants") {
                let json: Value = serde_json::from_str(&json).unwrap_or_default();
                let sql = json["expression"]["expression"].as_str().unwrap_or_default();
                checks.push(Rule::new(&format!("the invariant of `{name}`"), sql, columns)?);
            }
        }
        if generated.is_empty() && checks.is_empty() {
            return Ok(None);
        }
        let rules = Self { generated, checks, zone: zone.clone() };
        // A type that does not fit an expression shows without any row.
        rules.evaluate(&RecordBatch::new_empty(merge_core::Table::new(columns.to_vec()).schema()), true)?;
        Ok(Some(rules))
    }

    /// Whether a rule reads or fills the column.
    pub(crate) fn mention(&self, column: &str) -> Option<&str> {
        let generated = self.generated.iter().filter(|(own, _)| own.name() != column).map(|(_, rule)| rule);
        let mut rules = generated.chain(&self.checks);
        rules.find(|rule| rule.names.iter().any(|name| name == column)).map(|rule| rule.shown.as_str())
    }

    /// Rows that are about to be written, with their generated columns. The columns that they lack are NULL.
    ///
    /// # Errors
    /// One of them breaks a rule.
    pub(crate) fn complete(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let is_given = |name: &str| self.generated.iter().all(|(column, _)| column.name() != name);
        let given = rows.schema_ref().fields().iter().enumerate().filter(|(_, field)| is_given(field.name()));
        let (rows, broken) = self.evaluate(&rows.project(&given.map(|(nth, _)| nth).collect::<Vec<_>>())?, true)?;
        match broken.into_iter().next() {
            None => Ok(rows),
            Some(BrokenRule { why, .. }) => {
                Err(Error::bad_row(format!("once a row is merged with the stored one, {why}"), "correct the row"))
            }
        }
    }

    /// The rows with their generated columns, and what they break. Unless they `are_whole`, a rule that reads a column
    /// which they lack is passed over.
    fn evaluate(&self, given: &RecordBatch, are_whole: bool) -> Result<(RecordBatch, Vec<BrokenRule>)> {
        let (mut rows, mut broken, zone) = (given.clone(), Vec::new(), self.zone.as_deref());
        let is_known = |rule: &Rule, rows: &RecordBatch| {
            are_whole || rule.names.iter().all(|name| rows.column_by_name(name).is_some())
        };
        for (column, rule) in self.generated.iter().filter(|(_, rule)| is_known(rule, given)) {
            let values = rule.evaluate(&rows, column, zone, &mut broken)?;
            if let Some(brought) = given.column_by_name(column.name()) {
                let compare = make_comparator(brought, &values, SortOptions::default())?;
                let differing = (0..rows.num_rows()).filter(|&row| brought.is_valid(row) && compare(row, row).is_ne());
                broken.extend(differing.map(|row| rule.broken(&rows, row, "gives another value than the row brings")));
            }
            let others = rows
                .schema_ref()
                .fields()
                .iter()
                .map(|field| field.name().as_str())
                .zip(rows.columns().iter().cloned());
            let all = others.filter(|(name, _)| *name != column.name()).chain([(column.name(), values)]);
            rows = RecordBatch::try_from_iter_with_nullable(all.map(|(name, values)| (name, values, true)))?;
        }
        let truth = Column::new(Field::new("", DataType::Boolean, true));
        for rule in self.checks.iter().filter(|rule| is_known(rule, &rows)) {
            let holds = BooleanArray::from(rule.evaluate(&rows, &truth, zone, &mut broken)?.to_data());
            // Unlike in standard SQL, NULL breaks it too.
            broken.extend((!&where_is(&holds, true)).set_indices().map(|row| rule.broken(&rows, row, "does not hold")));
        }
        broken.sort_by_key(|rule| rule.row);
        Ok((rows, broken))
    }
}

impl RowRules for Rules {
    fn broken(&self, rows: &RecordBatch, are_new: bool) -> Result<Vec<BrokenRule>> {
        // The table numbers its identities later.
        let is_numbered = |rule: &Rule| rule.columns.iter().any(Column::is_numbered);
        let waits = self.generated.iter().map(|(_, rule)| rule).chain(&self.checks).any(is_numbered);
        Ok(self.evaluate(rows, are_new && !waits)?.1)
    }
}

impl Rule {
    fn new(what: &str, sql: &str, table: &[Column]) -> Result<Self> {
        let shown = format!("{what} ({sql:.120})");
        let names: Vec<&str> = table.iter().map(Column::name).collect();
        let column = |path: &ColumnPath| match path[0].find(&names)?.map(|position| &table[position]) {
            Some(column) if column.padded_length().is_none() => Ok(column.clone()),
            _ => Err(Error::unsupported(
                format!("`{}` is no column of the table, or is a padded one", path[0].as_str()),
                "write the table with Spark",
            )),
        };
        let parsed =
            parse(sql).and_then(|own| Ok((own.columns().iter().map(column).collect::<Result<Vec<_>>>()?, own)));
        let (columns, expression) = parsed.map_err(|error| error.within(&shown))?;
        Ok(Self { names: columns.iter().map(|own| own.name().to_owned()).collect(), columns, expression, shown })
    }

    fn operands(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let of_column = |(column, path): (&Column, &ColumnPath)| match rows.column_by_name(column.name()) {
            Some(values) => member(values, &path[1..]),
            None => member(&new_null_array(column.data_type(), rows.num_rows()), &path[1..]),
        };
        self.columns.iter().zip(self.expression.columns()).map(of_column).collect()
    }

    /// Its values as those of a column. The rows for which it has none are added to the `broken` ones.
    fn evaluate(
        &self,
        rows: &RecordBatch,
        to: &Column,
        zone: Option<&str>,
        broken: &mut Vec<BrokenRule>,
    ) -> Result<ArrayRef> {
        let operands: Vec<Operand> = self.operands(rows)?.into_iter().map(Operand::new).collect();
        let value = self.expression.evaluate(&operands, rows.num_rows(), zone).and_then(|value| value.cast(to));
        let value = value.map_err(|error| error.within(&self.shown))?;
        broken.extend(
            value.faults.iter().map(|(row, fault)| self.broken(rows, row, &format!("has no value, since {fault}"))),
        );
        Ok(value.values)
    }

    fn broken(&self, rows: &RecordBatch, row: usize, what: &str) -> BrokenRule {
        let cells = self.names.iter().map(|name| {
            let values = rows.column_by_name(name).filter(|values| values.is_valid(row));
            let value = values.and_then(|values| array_value_to_string(values, row).ok());
            format!("{name} = {:.60}", value.as_deref().unwrap_or("NULL"))
        });
        let why = format!("{} {what}, with {}", self.shown, cells.collect::<Vec<_>>().join(", "));
        BrokenRule { row, columns: Arc::clone(&self.names), why }
    }
}

#[cfg(feature = "expr")]
fn parse(sql: &str) -> Result<Arc<dyn Expression>> {
    merge_core::kit::Language::parse(&merge_expr::SparkSql, sql)
}

#[cfg(not(feature = "expr"))]
fn parse(_: &str) -> Result<Arc<dyn Expression>> {
    Err(Error::unsupported("that needs expressions", "build mergesink with the feature `expr`"))
}
