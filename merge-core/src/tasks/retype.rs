//! Makes sure that another type changes none of a column's values.
//!
//! The exact casts say whether each value fits. The destination then converts by its own rules, so what it has made of
//! the column is compared with what those casts make, before the commit.

use std::hash::BuildHasher;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use foldhash::quality::FixedState;
use futures::TryStreamExt;
use serde_json::json;

use crate::bind::as_retyped;
use crate::cast::{comparable, is_code, refuse_first, to_column};
use crate::contract::{Alterations, Column, Destination, Error, Result, Session, Table, TableDef, TablePlan};
use crate::destinations::map_blocking;

/// The column with the type of this name, as the destination will store it.
pub(super) fn retyped(column: &Column, spelt: &str, table: &Table, destination: &dyn Destination) -> Result<Column> {
    let field = json!({"name": column.name(), "type": spelt.trim(), "nullable": column.field().is_nullable()});
    let definition = TableDef::try_from(json!({"fields": [field]})).map_err(|_| {
        let known =
            "boolean, byte, short, integer, long, float, double, decimal(P,S), string, varchar(N), date, timestamp";
        Error::usage(format!("`{spelt}` is not a type"), format!("give one of {known} or timestamp_ntz"))
    })?;
    let own = &definition.columns()[0];
    if (own.data_type(), own.max_length()) == (column.data_type(), column.max_length()) {
        return Ok(column.clone());
    }
    let is_plain = !column.data_type().is_nested() && column.padded_length().is_none() && !column.is_parsed();
    if !is_plain
        || column.is_numbered()
        || column.is_computed()
        || table.partition_by.iter().any(|own| own == column.name())
    {
        let cause = "a column that is nested, padded, computed, of a type of the destination's own or a partition keeps its type";
        return Err(Error::unsupported(cause, "write the rows to a new table"));
    }
    if destination.capabilities().alterations() != Some(Alterations::WithCommit) && !converts_alike(column, own) {
        let cause = "the destination converts between these types by rules of its own, and cannot take that back";
        return Err(Error::unsupported(cause, "add a column of that type with a write, and drop this one"));
    }
    let wanted = Column::new(column.field().clone().with_data_type(own.data_type().clone()));
    as_retyped(column, &own.max_length().into_iter().fold(wanted, Column::with_max_length), destination)
}

/// Whether every database keeps a value that fits the new type.
fn converts_alike(from: &Column, to: &Column) -> bool {
    let is_exact = |own: &DataType| own.is_integer() || own.is_decimal();
    match (from.data_type(), to.data_type()) {
        (DataType::Utf8, DataType::Utf8) | (DataType::Date32, DataType::Timestamp(_, None)) => true,
        (from, DataType::Utf8) => from.is_integer(),
        (from, to) => is_exact(from) && is_exact(to),
    }
}

/// Some columns, each with a hash of all of its values, whatever their order.
pub(super) struct Fingerprints {
    columns: Vec<Column>,
    sums: Vec<u64>,
}

impl Fingerprints {
    /// Those that the plan's retyped columns must have.
    ///
    /// # Errors
    /// A value would change.
    pub(super) async fn expected(destination: &dyn Destination, plan: &TablePlan) -> Result<Self> {
        let columns: Vec<Column> = plan.widened_columns().into_iter().cloned().collect();
        if columns.is_empty() {
            return Ok(Self { columns, sums: Vec::new() });
        }
        let (own, renamed) = (columns.clone(), plan.renamed.clone());
        let sums = map_blocking(destination.scan(plan.name()).await?, move |rows| {
            let of_column = |column: &Column| {
                let name = renamed.iter().find(|(_, new)| new == column.name()).map_or(column.name(), |(old, _)| old);
                hash(&converted(rows.column(rows.schema_ref().index_of(name)?), column)?, column)
            };
            own.iter().map(of_column).collect()
        });
        Ok(Self { sums: added(sums.try_collect().await?, columns.len()), columns })
    }

    /// Compares them with those of a session's table.
    pub(super) async fn check(self, session: &mut dyn Session) -> Result<()> {
        let (names, own): (Vec<String>, _) =
            (self.columns.iter().map(|own| own.name().to_owned()).collect(), self.columns.clone());
        if names.is_empty() {
            return Ok(());
        }
        let sums = map_blocking(session.read_all(0, &names).await?, move |rows| {
            rows.columns().iter().zip(&own).map(|(values, column)| hash(values, column)).collect()
        });
        let sums = added(sums.try_collect().await?, names.len());
        match names.iter().zip(sums.iter().zip(&self.sums)).find(|(_, (found, expected))| found != expected) {
            None => Ok(()),
            Some((name, _)) => Err(Error::schema(
                "the destination's own conversion would change some of its values, or another writer has done so meanwhile",
                "try again, or add a column of that type with a write and drop this one",
            )
            .in_column(name)),
        }
    }
}

fn converted(values: &ArrayRef, column: &Column) -> Result<ArrayRef> {
    let texts = values.as_string_opt::<i32>().filter(|_| column.data_type().is_numeric());
    let codes = texts.into_iter().flatten().map(|text| text.is_some_and(is_code));
    let cast = refuse_first(codes, || "is a code, which a number would spell otherwise".to_owned());
    cast.and_then(|()| to_column(values, column)).map_err(|misfit| {
        let error = misfit.explain(values, |_| "a stored row".to_owned());
        error.with_remedy("correct the value, or choose a type that holds it").in_column(column.name())
    })
}

fn hash(values: &ArrayRef, column: &Column) -> Result<u64> {
    let values = comparable(values, column);
    let rows = RowConverter::new(vec![SortField::new(values.data_type().clone())])?.convert_columns(&[values])?;
    Ok(rows.iter().map(|row| FixedState::default().hash_one(row.data())).fold(0, u64::wrapping_add))
}

fn added(of_batches: Vec<Vec<u64>>, count: usize) -> Vec<u64> {
    (0..count).map(|column| of_batches.iter().map(|own| own[column]).fold(0, u64::wrapping_add)).collect()
}
