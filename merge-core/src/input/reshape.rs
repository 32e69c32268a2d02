//! An input that is another with more columns and fewer rows. It shares that one's columns, wherever they wait.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter;
use arrow::datatypes::{DataType, Field, Schema};

use super::chunk::{Chunk, kept_cells};
use super::rows::is_untyped;
use super::spill::{SpillFile, Spilled};
use super::spool::{ChunkSource, Spool, column_bytes};
use crate::cast::{TypeGuess, common_type};
use crate::contract::{Error, Result};

/// A column that a chunk gets, in addition or in place of one of its own.
pub(crate) struct NewColumn {
    position: usize,
    field: Field,
    values: Waiting,
    unchanged: Option<BooleanBuffer>,
    /// What its values look like, if it is untyped text.
    guess: Option<TypeGuess>,
    bytes: usize,
}

enum Waiting {
    InMemory(ArrayRef),
    Spilled(Spilled),
}

/// What becomes of one chunk.
pub(crate) struct ChunkChange {
    /// The rows that stay, unless all do, and their number. All else counts only those.
    keeps: Option<BooleanArray>,
    pub(crate) rows: usize,
    /// The number of the first among all that stay.
    first_row: u64,
    columns: Vec<NewColumn>,
    pub(crate) deletes: Vec<usize>,
    refusals: Vec<(usize, Arc<Error>)>,
}

/// The chunks of a spool that is made of another.
pub(crate) struct Reshaping {
    base: Arc<Spool>,
    /// For the new columns, if the base does not fit in memory.
    file: Option<SpillFile>,
    /// Each with the position of its chunk in the base.
    changes: Vec<(usize, ChunkChange)>,
}

impl NewColumn {
    pub(crate) fn new(position: usize, field: Field, values: ArrayRef, unchanged: Option<BooleanBuffer>) -> Self {
        Self { position, field, values: Waiting::InMemory(values), unchanged, guess: None, bytes: 0 }
    }
}

impl ChunkChange {
    /// All arguments count the chunk's rows as they came. `refusals` are its bad rows.
    pub(crate) fn new(
        keeps: BooleanBuffer,
        mut columns: Vec<NewColumn>,
        deletes: &BooleanBuffer,
        refusals: BTreeMap<usize, Error>,
    ) -> Result<Self> {
        let rows = keeps.count_set_bits();
        let rank = |row: usize| keeps.slice(0, row).count_set_bits();
        let refusals = refusals.into_iter().map(|(row, error)| (rank(row), Arc::new(error))).collect();
        let deletes = match deletes.count_set_bits() {
            0 => Vec::new(),
            _ => keeps.set_indices().enumerate().filter(|(_, row)| deletes.value(*row)).map(|(rank, _)| rank).collect(),
        };
        let keeps = (rows < keeps.len()).then(|| BooleanArray::from(keeps));
        for column in &mut columns {
            let Waiting::InMemory(values) = &mut column.values else { continue };
            if let Some(keeps) = &keeps {
                *values = filter(values, keeps)?;
                column.unchanged = column.unchanged.as_ref().map(|cells| kept_cells(cells, keeps));
            }
            column.guess =
                values.as_string_opt::<i32>().filter(|_| is_untyped(&column.field)).map(TypeGuess::of_column);
            column.bytes = column_bytes(values);
        }
        Ok(Self { keeps, rows, first_row: 0, columns, deletes, refusals })
    }
}

impl Reshaping {
    /// Past `memory` bytes of the base, the new columns wait in a file.
    pub(crate) fn new(base: Arc<Spool>, memory: usize) -> Self {
        Self { file: (base.bytes > memory).then(SpillFile::default), base, changes: Vec::new() }
    }

    /// Moves a change's columns to the file, if there is one. It blocks.
    pub(crate) fn put_aside(&self, change: &mut ChunkChange) -> Result<()> {
        for column in &mut change.columns {
            if let (Some(file), Waiting::InMemory(values)) = (&self.file, &column.values) {
                column.values = Waiting::Spilled(file.write(values)?);
            }
        }
        Ok(())
    }

    /// The spool with one of the `changes` for each chunk of the base. `schema` has its columns' names and hints. Their
    /// types are those of the changes, or without any those of the `empty` one. It blocks.
    pub(crate) fn finish(mut self, schema: &Schema, empty: ChunkChange, changes: Vec<ChunkChange>) -> Result<Spool> {
        self.changes = changes.into_iter().enumerate().filter(|(_, change)| change.rows > 0).collect();
        let base = Arc::clone(&self.base);
        let mut fields: Vec<Field> = schema.fields().iter().map(|field| Field::clone(field)).collect();
        let mut guesses = base.guesses.clone();
        guesses.resize(fields.len(), None);
        for (nth, NewColumn { position, field: usual, .. }) in empty.columns.iter().enumerate() {
            let own = || self.changes.iter().map(|(_, change)| &change.columns[nth]);
            let typed = own().map(|column| &column.field).filter(|field| !field.data_type().is_null());
            let mut field = typed.cloned().reduce(common_field).unwrap_or_else(|| usual.clone());
            field.metadata_mut().extend(fields[*position].metadata().clone());
            let guess = own().try_fold(TypeGuess::NoValue, |all, column| Some(all.and(column.guess?)));
            (guesses[*position], fields[*position]) = (guess.filter(|_| is_untyped(&field)), field);
        }
        let rows: u64 = self.changes.iter().map(|(_, change)| change.rows as u64).sum();
        if rows < base.rows {
            // The rows that are left out may be what has made text of a column.
            let own = guesses.iter_mut().take(base.guesses.len());
            own.for_each(|guess| _ = guess.take_if(|guess| matches!(guess, TypeGuess::Text)));
        }
        let size = |(index, change): &(usize, ChunkChange)| {
            let count = change.keeps.as_ref().map_or(change.rows, BooleanArray::len);
            base.size(*index) / count * change.rows + change.columns.iter().map(|own| own.bytes).sum::<usize>()
        };
        let sizes = self.changes.iter().map(size).collect();
        let mut first_row = 0;
        for (_, change) in &mut self.changes {
            change.first_row = first_row;
            first_row += change.rows as u64;
        }
        Ok(Spool::of_source(Box::new(self), Schema::new(fields), guesses, sizes, rows))
    }
}

impl ChunkSource for Reshaping {
    fn base(&self) -> &Spool {
        &self.base
    }

    fn chunk(&self, index: usize, schema: &Schema, wanted: Option<&[usize]>) -> Result<Chunk> {
        let (own, change) = &self.changes[index];
        let chunk = wanted.map_or_else(|| self.base.chunk(*own), |wanted| self.base.columns(*own, wanted))?;
        let mut chunk = change.keeps.as_ref().map_or(Ok(chunk.clone()), |keeps| chunk.filter(keeps))?;
        let mut columns = chunk.rows.columns().to_vec();
        columns.resize(schema.fields().len(), new_null_array(&DataType::Null, change.rows));
        for NewColumn { position, values, unchanged, .. } in &change.columns {
            columns[*position] = match (values, &self.file) {
                (Waiting::InMemory(values), _) => Arc::clone(values),
                (Waiting::Spilled(values), Some(file)) if wanted.is_none_or(|own| own.contains(position)) => {
                    file.read(values)?
                }
                (Waiting::Spilled(_), _) => new_null_array(&DataType::Null, change.rows),
            };
            let name = schema.field(*position).name();
            chunk.unchanged.remove(name);
            chunk.unchanged.extend(unchanged.clone().map(|cells| (name.clone(), cells)));
        }
        let fields = schema.fields().iter().zip(&columns);
        let fields: Vec<Field> =
            fields.map(|(field, own)| Field::new(field.name(), own.data_type().clone(), true)).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(change.rows));
        let rows = RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?;
        let given = std::mem::replace(&mut chunk.rows, rows);
        chunk.given.get_or_insert(given);
        chunk.origin.first_in_input = change.first_row;
        chunk.deletes.extend(&change.deletes);
        chunk.refusals.extend(change.refusals.iter().cloned());
        Ok(chunk)
    }
}

/// The field of a column that has come out with two types.
fn common_field(one: Field, other: Field) -> Field {
    match (is_untyped(&one), is_untyped(&other)) {
        (true, _) => one,
        (_, true) => other,
        _ if one.data_type() == other.data_type() => one,
        _ => {
            let common = common_type(one.data_type(), other.data_type());
            one.with_data_type(common)
        }
    }
}
