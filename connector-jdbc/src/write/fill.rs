//! The statements that fill a stage, and the search for the rows that it refuses.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, Int64Array, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, Field};
use merge_core::kit::sql::Contents;
use merge_core::{Column, Error, ErrorKind, Result};

use super::target::Target;
use crate::dialects::{Staged, StoredColumn};
use crate::odbc::encode;
use crate::tables::Connection;

/// About how many values one statement lists, where it does.
const LISTED_VALUES: usize = 4000;

/// Rows of one shape, with their place in the stage.
pub(crate) struct Piece {
    pub(crate) rows: RecordBatch,
    pub(crate) shape: usize,
    /// Each row's `n`.
    pub(crate) order: Int64Array,
    pub(crate) key_numbers: Option<UInt32Array>,
    pub(crate) old_keys: Option<RecordBatch>,
}

impl Piece {
    fn slice(&self, start: usize, count: usize) -> Self {
        Self {
            rows: self.rows.slice(start, count),
            shape: self.shape,
            order: self.order.slice(start, count),
            key_numbers: self.key_numbers.as_ref().map(|numbers| numbers.slice(start, count)),
            old_keys: self.old_keys.as_ref().map(|keys| keys.slice(start, count)),
        }
    }
}

/// One statement with its parameters.
pub(crate) enum Load {
    Bulk { sql: String, parameters: Vec<String> },
    Rows { sql: String, columns: Vec<ArrayRef>, rows: usize },
}

impl Load {
    pub(crate) fn for_each_row(sql: &str, columns: &[ArrayRef], rows: Range<usize>) -> Self {
        Self::Rows {
            sql: sql.to_owned(),
            columns: columns.iter().map(|column| column.slice(rows.start, rows.len())).collect(),
            rows: rows.len(),
        }
    }

    pub(crate) fn send(&self, connection: &Connection) -> Result<()> {
        match self {
            Self::Bulk { sql, parameters } => {
                connection.execute(sql, &parameters.iter().map(String::as_str).collect::<Vec<_>>()).map(drop)
            }
            Self::Rows { sql, columns, rows } => connection.execute_for_each(sql, columns, *rows),
        }
    }
}

impl Target {
    /// Encodes rows as statements that put them in the stage. It takes a while, so it runs off the runtime.
    pub(crate) fn loads(&self, piece: &Piece) -> Result<Vec<Load>> {
        let (rows, driver) = (piece.rows.num_rows(), self.vendor.facts().driver);
        let own = |name: &str, data_type: DataType, stage_type: &str| {
            let column = Column::new(Field::new(name, data_type, true));
            StoredColumn { column, stage_type: stage_type.to_owned(), declared: String::new(), compares_exactly: true }
        };
        let own = [
            own("shape", DataType::Int32, "integer"),
            own("n", DataType::Int64, "bigint"),
            own("k", DataType::Int64, "bigint"),
        ];
        let mut values: Vec<ArrayRef> =
            vec![Arc::new(Int32Array::from_value(piece.shape as i32, rows)), Arc::new(piece.order.clone())];
        values.extend(piece.key_numbers.clone().map(|numbers| Arc::new(numbers) as ArrayRef));
        let mut columns: Vec<Staged> =
            own.iter().take(values.len()).map(|own| (own.column.name().to_owned(), own)).collect();
        for (field, column) in piece.rows.schema_ref().fields().iter().zip(piece.rows.columns()) {
            let stored = &self.columns[self.table.schema().index_of(field.name())?];
            columns.push((self.statements().stage_column(field.name()), stored));
            values.push(Arc::clone(column));
        }
        if let Some(keys) = &piece.old_keys {
            columns.extend(self.staged_old_key());
            values.extend(keys.columns().iter().cloned());
        }

        // SQLite and MariaDB miss the last bit of some floats that they parse, so those are bound as doubles.
        let in_bulk = self.vendor.bulk_insert(&self.stage, &columns);
        let encoded = values.iter().zip(&columns).map(|(values, (_, stored))| {
            let encoded = if in_bulk.is_some() {
                encode::text(values, &driver).map(|texts| Arc::new(texts) as ArrayRef)
            } else {
                encode::parameter(values, true, &driver)
            };
            encoded
                .and_then(|encoded| self.unless_changed(encoded, stored))
                .map_err(|error| error.in_column(stored.column.name()))
        });
        let encoded: Vec<ArrayRef> = encoded.collect::<Result<_>>()?;
        let ranges = encode::statement_ranges(&encoded, 0..rows).into_iter();
        let Some((sql, packing)) = in_bulk else {
            let names: Vec<&str> = columns.iter().map(|(name, _)| name.as_str()).collect();
            let (start, row) = (
                format!("INSERT INTO {} ({}) VALUES ", self.stage, names.join(", ")),
                format!("({})", vec!["?"; names.len()].join(", ")),
            );
            if !driver.prefers_row_lists {
                return Ok(ranges.map(|range| Load::for_each_row(&(start.clone() + &row), &encoded, range)).collect());
            }
            let most = LISTED_VALUES.div_ceil(names.len());
            let lists = ranges
                .flat_map(|range| range.clone().step_by(most).map(move |first| first..range.end.min(first + most)));
            let of_list = |list: Range<usize>| Load::Rows {
                sql: start.clone() + &vec![row.as_str(); list.len()].join(", "),
                columns: list.flat_map(|row| encoded.iter().map(move |values| values.slice(row, 1))).collect(),
                rows: 1,
            };
            return Ok(lists.map(of_list).collect());
        };
        Ok(ranges
            .map(|range| Load::Bulk { sql: sql.clone(), parameters: packing.parameters(&encoded, range) })
            .collect())
    }

    fn unless_changed(&self, encoded: ArrayRef, stored: &StoredColumn) -> Result<ArrayRef> {
        let test = self.vendor.would_change(stored).zip(encoded.as_string_opt::<i32>());
        match test.and_then(|(would_change, texts)| texts.iter().flatten().find(|text| would_change(text))) {
            Some(text) => Err(would_change(text)),
            None => Ok(encoded),
        }
    }

    /// The error of a statement that fills the stage, with the user's column in place of the stage's.
    pub(crate) fn explain(&self, error: Error) -> Error {
        let Some((cause, place)) = error.reason().rsplit_once(" for column ").filter(|_| error.is_violation()) else {
            return error;
        };
        let words: Vec<&str> = place.split(|character: char| !character.is_ascii_alphanumeric()).collect();
        match self.staged_values().into_iter().find(|(staged, _)| words.contains(&staged.as_str())) {
            Some((_, stored)) => Error::bad_row(cause, "correct the value").in_column(stored.column.name()).violation(),
            None => error,
        }
    }

    /// Stages the rows that the stage takes, and returns the positions of up to the `most` others, each with the reason.
    /// It blocks.
    pub(crate) fn fill_around_misfits(
        &self,
        connection: &Connection,
        piece: &Piece,
        most: usize,
    ) -> Result<Vec<(usize, Error)>> {
        let fill = |piece: &Piece| {
            self.loads(piece)?.iter().try_for_each(|load| load.send(connection)).map_err(|error| self.explain(error))
        };
        let (count, mut misfits) = (piece.rows.num_rows(), Vec::new());
        let (mut next, mut width) = (0, count);
        while next < count && misfits.len() < most {
            let some = piece.slice(next, width.min(count - next));
            match connection.attempt("mergesink_fill", || fill(&some))? {
                Ok(()) => (next, width) = (next + some.rows.num_rows(), 2 * width),
                Err(_) if some.rows.num_rows() > 1 => width = some.rows.num_rows() / 2,
                Err(mut error) => {
                    // PostgreSQL does not say which value it was, so each is tried alone.
                    for column in 0..some.rows.num_columns() {
                        if error.column().is_some() {
                            break;
                        }
                        let cell = Piece { rows: some.rows.project(&[column])?, old_keys: None, ..some.slice(0, 1) };
                        let undone = || fill(&cell).and(Err::<(), _>(Error::new(ErrorKind::Internal, "").violation()));
                        if connection
                            .attempt("mergesink_fill", undone)?
                            .is_err_and(|own| own.kind() == ErrorKind::BadRow)
                        {
                            error = error.in_column(some.rows.schema_ref().field(column).name());
                        }
                    }
                    misfits.push((next, error));
                    next += 1;
                }
            }
        }
        Ok(misfits)
    }

    /// Checks that the stage is whole but for so many `missing` rows, and that the database keeps its values and tells its
    /// keys apart. Then readies it. It blocks.
    pub(crate) fn check_stage(&self, connection: &Connection, contents: &Contents, missing: u64) -> Result<()> {
        if contents.rows == 0 {
            return Ok(());
        }
        // A driver may report success for a batch of which some rows failed.
        let (sent, count) = (contents.rows - missing, format!("SELECT COUNT(*) FROM {}", self.stage));
        let staged = connection.value(&count, &[])?.unwrap_or_default();
        if staged != sent.to_string() {
            return Err(Error::new(
                ErrorKind::Destination,
                format!("{sent} rows were sent, but the stage holds {staged}"),
            ));
        }
        for column in self.staged_values() {
            if let Some(condition) = self.vendor.would_change_staged(&column)
                && let Some(text) =
                    connection.value(&format!("SELECT MIN({}) FROM {} WHERE {condition}", column.0, self.stage), &[])?
            {
                return Err(would_change(&text).in_column(column.1.column.name()));
            }
        }
        if self.may_equate_keys()
            && let Some(numbers) =
                connection.texts::<2>(&self.statements().colliding_keys(self.plan.key()), &[])?.first()
        {
            return Err(contents.keys.collision(&numbers[0], &numbers[1]));
        }
        self.ready_stage(connection, self.plan.key())
    }
}

fn would_change(text: &str) -> Error {
    Error::bad_row(
        format!("the column's type would store {text:.80?} as another value"),
        "correct the value, or give the column another type",
    )
    .violation()
}
