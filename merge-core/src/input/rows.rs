//! The rows that a write takes.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use futures::stream::{self, BoxStream, Stream, StreamExt};
use serde::Serialize;
use serde_arrow::schema::{SchemaLike, TracingOptions};

use super::chunk::Chunk;
use crate::contract::{Entries, Error, Result};

const UNTYPED: &str = "mergesink.untyped";
const LITERAL: &str = "literal";

/// The rows for one table: a record batch, a `Vec` or a stream of them, or serde rows.
///
/// An empty `Vec` has no columns. It can empty a table or record a batch id, but not create a table.
#[derive(derive_more::Debug)]
#[debug("Input({schema:?})")]
pub struct Input {
    pub(crate) schema: SchemaRef,
    pub(crate) chunks: BoxStream<'static, Result<Chunk>>,
    pub(crate) provenance: Provenance,
    pub(crate) advance: Option<Advance>,
}

/// The step that a source's rows take their table, from one checkpoint to the next.
pub(crate) struct Advance {
    /// The source's name, under which the table counts its commits.
    pub(crate) name: String,
    /// The count that the table must have.
    pub(crate) follows: Option<u64>,
    /// Gives the checkpoint's entries, once all rows are read. It blocks.
    pub(crate) entries: Box<dyn FnOnce() -> Result<Entries> + Send>,
}

/// What is known of how an input was made, by which the guards tell an accident from intent.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Provenance {
    pub(crate) is_from_files: bool,
    /// Whether a column may be missing only because none of these rows happens to bring it.
    pub(crate) has_partial_rows: bool,
    /// Whether the schema has only the first batch's types.
    pub(crate) has_open_types: bool,
    /// Whether its source lets no key repeat, so that a new table can take the rows as they come.
    pub(crate) has_distinct_keys: bool,
}

impl Input {
    /// Batches that arrive one by one. Each has the columns of `schema`, in that order; their types
    /// may differ from batch to batch, since values are cast to the table's.
    pub fn stream<S, C>(schema: SchemaRef, batches: S) -> Self
    where
        S: Stream<Item = Result<C>> + Send + 'static,
        C: Into<Chunk>,
    {
        let chunks = batches.map(|batch| batch.map(Into::into)).boxed();
        Self { schema, chunks, provenance: Provenance::default(), advance: None }
    }

    /// Marks rows that were read from files or a pipe. A producer that fails leaves those empty, so an overwrite
    /// with no rows then needs [`allow_empty`](crate::Write::allow_empty).
    #[must_use]
    pub fn of_files(mut self) -> Self {
        self.provenance.is_from_files = true;
        self
    }

    /// Marks a stream whose schema is that of its first batch. A new column then gets a type that holds all batches.
    #[must_use]
    pub fn with_open_types(mut self) -> Self {
        self.provenance.has_open_types = true;
        self
    }

    /// Chunks whose columns may differ, matched by name. A chunk leaves the columns that it lacks
    /// [unchanged](Chunk::with_unchanged). A new column gets the type that its last chunk gives it.
    pub fn from_chunks(chunks: Vec<Chunk>) -> Self {
        let mut fields: Vec<FieldRef> = Vec::new();
        let mut positions = HashMap::new();
        for field in chunks.iter().flat_map(|chunk| chunk.rows.schema_ref().fields()) {
            let position = *positions.entry(field.name()).or_insert(fields.len());
            match fields.get_mut(position) {
                None => fields.push(Arc::clone(field)),
                Some(known) if known.data_type().is_null() || !is_untyped(field) && !field.data_type().is_null() => {
                    *known = Arc::clone(field)
                }
                Some(_) => {}
            }
        }
        let schema = Arc::new(Schema::new(fields));
        let has_partial_rows = chunks.iter().any(|chunk| !chunk.has_fixed_columns);
        let mut input =
            Self::stream(Arc::clone(&schema), stream::iter(chunks).map(move |chunk| chunk.with_columns_of(&schema)));
        input.provenance.has_partial_rows = has_partial_rows;
        input
    }

    /// Rows of any type that serializes as a struct or a map.
    ///
    /// # Errors
    /// The rows have no tabular form, such as when a field's type differs between them.
    pub fn from_rows<T: Serialize>(rows: &[T]) -> Result<Self> {
        if rows.is_empty() {
            return Ok(Vec::new().into());
        }
        let options = TracingOptions::default()
            .allow_null_fields(true)
            .coerce_numbers(true)
            .enums_without_data_as_strings(true)
            .guess_dates(true);
        let fields = Vec::<FieldRef>::from_samples(rows, options).map_err(unfit_rows)?;
        // Serde hands over dates as text. They stay text here, so that a text column gets them unchanged.
        let fields: Vec<FieldRef> = fields
            .into_iter()
            .map(
                |field| {
                    if field.data_type().is_temporal() { Arc::new(Self::untyped_field(field.name())) } else { field }
                },
            )
            .collect();
        Ok(serde_arrow::to_record_batch(&fields, &rows).map_err(unfit_rows)?.into())
    }

    /// A text column whose type is still open, such as one of a CSV file. Its values are parsed by
    /// the table's type; a new table gets the narrowest usual type that keeps all of them.
    pub fn untyped_field(name: &str) -> Field {
        Field::new(name, DataType::Utf8, true).with_metadata(HashMap::from([(UNTYPED.to_owned(), String::new())]))
    }

    /// The same for text that a program has spelt, such as JSON's numbers, where no decimal mark is in question.
    pub fn literal_field(name: &str) -> Field {
        Self::untyped_field(name).with_metadata(HashMap::from([(UNTYPED.to_owned(), LITERAL.to_owned())]))
    }
}

/// What a reader knows of a column beside its type.
#[derive(Debug, Clone, Copy)]
pub enum Hint {
    /// Its file has semicolons, as files with decimal commas do.
    MayHaveDecimalComma,
    /// Its sixteen bytes are UUIDs.
    Uuid,
    /// It is a member of the row itself, and not of a flattened object.
    TopLevel,
    /// It is text that people have typed. A text column keeps it, and a column of numbers reads their spellings.
    Typed,
    /// It is a member of records, each of which may leave some out.
    Member,
    /// An expression or a look-up reads it, so a table need not have it.
    Operand,
}

impl Hint {
    fn key(self) -> String {
        format!("mergesink.{self:?}")
    }

    /// The field with this hint.
    #[must_use]
    pub fn on(self, mut field: Field) -> Field {
        field.metadata_mut().insert(self.key(), String::new());
        field
    }

    /// Whether the field has this hint. For a UUID, Arrow's and Avro's own marks count too.
    pub fn is_on(self, field: &Field) -> bool {
        let says_uuid = |key| field.metadata().get(key).is_some_and(|name| name.trim_start_matches("arrow.") == "uuid");
        field.metadata().contains_key(&self.key())
            || matches!(self, Self::Uuid) && ["ARROW:extension:name", "logicalType"].into_iter().any(says_uuid)
    }
}

fn unfit_rows(error: serde_arrow::Error) -> Error {
    Error::input(
        format!("the rows cannot be laid out as columns: {error}"),
        "pass structs or maps whose fields keep one type",
    )
}

/// Whether it is text whose type is still open.
pub fn is_untyped(field: &Field) -> bool {
    field.metadata().contains_key(UNTYPED)
}

/// Whether numbers may be spelt as people do, and a blank cell is no value.
pub fn is_free_text(field: &Field) -> bool {
    field.metadata().get(UNTYPED).is_some_and(|kind| kind != LITERAL) || Hint::Typed.is_on(field)
}

impl From<RecordBatch> for Input {
    fn from(batch: RecordBatch) -> Self {
        vec![batch].into()
    }
}

impl From<Vec<RecordBatch>> for Input {
    fn from(batches: Vec<RecordBatch>) -> Self {
        let schema = batches.first().map_or_else(|| Arc::new(Schema::empty()), RecordBatch::schema);
        Self::stream(schema, stream::iter(batches).map(Ok))
    }
}
