//! One table's temporary table: its definition, the shapes that it holds, and the COPY that fills it.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt32Array, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use merge_core::kit::own_bytes;
use merge_core::kit::sql::{Contents, Purpose, Shape, Statements};
use merge_core::sql::Dialect;
use merge_core::{Column, Error, Result, TablePlan};

use crate::protocol::Connection;
use crate::tables::{Location, SnowflakeSql, types};
use crate::upload::Files;

/// Without the first three, timestamps and bytes are misread. Without the last, the text `\N` may become NULL.
const FILE_FORMAT: &str =
    "TYPE = PARQUET USE_VECTORIZED_SCANNER = TRUE USE_LOGICAL_TYPE = TRUE BINARY_AS_TEXT = FALSE NULL_IF = ()";
/// The columns of its own that [`Statements`] expects of a stage.
const OWN_COLUMNS: [&str; 3] = ["shape", "n", "k"];

pub(crate) struct Stage {
    pub(crate) plan: TablePlan,
    pub(crate) location: Location,
    pub(crate) contents: Contents,
    connection: Arc<Connection>,
    /// The target and the temporary table, quoted.
    names: [String; 2],
    /// The stage of the write's files.
    file_stage: Location,
    temporary_name: String,
    /// The files that are not copied yet, the table's columns that they have values for, and their first row.
    unloaded: Option<(Files, BTreeSet<usize>, u64)>,
}

impl Stage {
    /// Creates the temporary table. Its name must be new, since it would hide a permanent table of that name.
    pub(crate) async fn create(
        connection: &Arc<Connection>,
        plan: &TablePlan,
        location: Location,
        file_stage: &Location,
        number: usize,
    ) -> Result<Self> {
        let temporary_name = format!("{}_{number}", file_stage.name);
        let names = [location.quoted(), location.beside(&temporary_name).quoted()];
        let mut definitions = OWN_COLUMNS.map(|name| format!("{name} NUMBER(18,0)")).to_vec();
        for (position, column) in plan.table().columns().iter().enumerate() {
            definitions.push(format!("c{position} {}", SnowflakeSql.type_name(column)?));
        }
        connection.execute(&format!("CREATE TEMPORARY TABLE {} ({})", names[1], definitions.join(", ")), &[]).await?;
        Ok(Self {
            plan: plan.clone(),
            location,
            contents: Contents::default(),
            connection: Arc::clone(connection),
            names,
            file_stage: file_stage.clone(),
            temporary_name,
            unloaded: None,
        })
    }

    pub(crate) fn statements(&self) -> Statements<'_> {
        Statements::new(&SnowflakeSql, self.plan.table(), &self.names[0], &self.names[1])
    }

    fn may_equate_keys(&self) -> bool {
        self.plan.key().iter().filter_map(|name| self.plan.table().column(name)).any(types::may_equate)
    }

    /// The folder for the files that start at this row. Each COPY has a folder of its own, named by its first row.
    fn folder(&self, first_row: u64) -> String {
        self.file_stage.stage_folder(&format!("{}/{first_row}", self.temporary_name))
    }

    /// Adds rows to the files that wait for a COPY. Returns the shape's number.
    pub(crate) async fn add(&mut self, shape: &Shape, purpose: Purpose, rows: RecordBatch) -> Result<usize> {
        let (number, first_row) = self.contents.add(shape, purpose, rows.num_rows());
        let mut key_numbers = None;
        if purpose != Purpose::LookUp && self.may_equate_keys() {
            key_numbers = self.contents.keys.number(&rows, self.plan.key(), self.plan.table()).await?;
        }
        let columns: Arc<[Column]> = self.plan.table().columns().into();
        let (schema, folder) = (file_schema(&columns), self.folder(first_row));
        let (files, used, _) = self.unloaded.get_or_insert_with(|| {
            (Files::new(Arc::clone(&self.connection), Arc::clone(&schema), folder), BTreeSet::new(), first_row)
        });
        used.extend((0..columns.len()).filter(|&column| rows.column_by_name(columns[column].name()).is_some()));
        let row_bytes = own_bytes(&rows) / rows.num_rows().max(1) + 8 * OWN_COLUMNS.len();
        let piece_rows = (files.piece_bytes() / row_bytes).clamp(1, 65_536);
        for start in (0..rows.num_rows()).step_by(piece_rows) {
            let length = piece_rows.min(rows.num_rows() - start);
            let piece = Piece {
                rows: rows.slice(start, length),
                shape: number,
                first_row: first_row + start as u64,
                key_numbers: key_numbers.as_ref().map(|numbers| numbers.slice(start, length)),
            };
            let (columns, schema) = (Arc::clone(&columns), Arc::clone(&schema));
            files.add(Box::new(move || piece.staged(&columns, schema)), length * row_bytes).await?;
        }

        Ok(number)
    }

    /// Uploads what is left, and copies it into the temporary table.
    pub(crate) async fn load(&mut self) -> Result<()> {
        let Some((files, used, first_row)) = self.unloaded.take().filter(|unloaded| unloaded.2 < self.contents.rows)
        else {
            return Ok(());
        };
        files.finish().await?;
        let own = OWN_COLUMNS.map(|name| (name.to_owned(), format!("$1:\"{name}\"::NUMBER(18,0)")));
        let of_table = used.into_iter().map(|position| {
            let name = format!("c{position}");
            let value = types::load_expression(&self.plan.table().columns()[position], &name);
            (name, value)
        });
        let (names, values): (Vec<String>, Vec<String>) = own.into_iter().chain(of_table).unzip();
        let sql = format!(
            "COPY INTO {} ({}) FROM (SELECT {} FROM {}) FILE_FORMAT = ({FILE_FORMAT}) ON_ERROR = ABORT_STATEMENT",
            self.names[1],
            names.join(", "),
            values.join(", "),
            self.folder(first_row)
        );
        // Finding no file is no error to COPY.
        let loaded = self.connection.execute(&sql, &[]).await?.records().await?.sum("rows_loaded")?;
        if loaded != self.contents.rows - first_row {
            return Err(Error::destination(
                format!("{} rows were uploaded, but COPY loaded {loaded}", self.contents.rows - first_row),
                "run the write again",
            ));
        }
        Ok(())
    }

    /// Refuses two loaded keys that a collation makes one.
    pub(crate) async fn check_keys(&self) -> Result<()> {
        if self.contents.rows == 0 || !self.may_equate_keys() {
            return Ok(());
        }
        let sql = format!("{} LIMIT 1", self.statements().colliding_keys(self.plan.key()));
        let numbers = self.connection.execute(&sql, &[]).await?.records().await?;
        numbers
            .first(0)
            .zip(numbers.first(1))
            .map_or(Ok(()), |(one, other)| Err(self.contents.keys.collision(one, other)))
    }
}

fn file_schema(columns: &[Column]) -> SchemaRef {
    let own = OWN_COLUMNS.map(|name| Field::new(name, DataType::Int64, true));
    let of_table = columns
        .iter()
        .enumerate()
        .map(|(position, column)| Field::new(format!("c{position}"), types::staged_type(column), true));
    Arc::new(Schema::new(own.into_iter().chain(of_table).collect::<Vec<_>>()))
}

struct Piece {
    rows: RecordBatch,
    shape: usize,
    first_row: u64,
    key_numbers: Option<UInt32Array>,
}

impl Piece {
    fn staged(self, columns: &[Column], schema: SchemaRef) -> Result<RecordBatch> {
        let length = self.rows.num_rows();
        let mut arrays: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from_value(self.shape as i64, length)),
            Arc::new(Int64Array::from_iter_values((0..length as i64).map(|row| self.first_row as i64 + row))),
            match &self.key_numbers {
                Some(numbers) => arrow::compute::cast(numbers, &DataType::Int64)?,
                None => new_null_array(&DataType::Int64, length),
            },
        ];
        for column in columns {
            arrays.push(match self.rows.column_by_name(column.name()) {
                Some(values) => types::to_staged(column, values)?,
                None => new_null_array(&types::staged_type(column), length),
            });
        }
        Ok(RecordBatch::try_new(schema, arrays)?)
    }
}
