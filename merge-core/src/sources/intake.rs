//! Turns a source's portions into writes, each of which stores its checkpoint in the commit of its rows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::checkpoints::Stored;
use super::seam::{Checkpoint, Chunks, Halt, Portion, Source};
use super::wanted::Wanted;
use crate::contract::{Column, Destination, Error, RecordQuery, Result, Table, no_record, positions};
use crate::destinations::blocking;
use crate::input::{Advance, Chunk, Input};
use crate::record::{PositionEntry, all_streams, decode, typed_all};
use crate::spec::{Contents, SchemaPolicy, Write};
use crate::tasks::Sink;

/// How the names of cursors start, among a table's streams.
const CURSOR: &str = "cursor ";

/// Cancels the source once neither the intake nor an input of it is left.
struct Interest(Arc<Halt>);

impl Drop for Interest {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// A source on its way into the tables of a sink.
#[derive(derive_more::Debug)]
#[debug("Intake({name})")]
pub struct Intake {
    destination: Arc<dyn Destination>,
    source: Arc<Mutex<Box<dyn Source>>>,
    name: String,
    tables: Vec<(Wanted, Stored)>,
    /// The tables of the portions that are yet to be acknowledged.
    pending: Vec<usize>,
    interest: Arc<Interest>,
}

impl Intake {
    /// The `source` has been opened for the `wanted` tables, and listens to `halt`.
    pub fn new(sink: &Sink, source: Box<dyn Source>, wanted: Vec<Wanted>, halt: Arc<Halt>) -> Self {
        let name = match wanted.first() {
            Some(Wanted { cursor: Some(_), source_name, .. }) => {
                format!("{CURSOR}{}", source_name.clone().unwrap_or_else(|| source.name()))
            }
            _ => source.name(),
        };
        Self {
            destination: sink.destination(),
            source: Arc::new(Mutex::new(source)),
            name,
            tables: wanted.into_iter().map(|wanted| (wanted, Stored::default())).collect(),
            pending: Vec::new(),
            interest: Arc::new(Interest(halt)),
        }
    }

    /// Has the source go on from what the tables have stored.
    ///
    /// # Errors
    /// Those of the source, or going on would double or replace a table's rows.
    pub async fn resume(&mut self) -> Result<()> {
        let (destination, mut checkpoints) = (self.destination.as_ref(), Vec::new());
        for (wanted, stored) in &mut self.tables {
            if wanted.cursor.is_some() || wanted.changes {
                let read = read_checked(destination, wanted, &self.name).await;
                *stored = read.map_err(|error| error.in_table(&destination.display_name(&wanted.write.table)))?;
            }
            let checkpoint = stored.checkpoint.take().filter(|_| !wanted.write.replaces_stored_rows());
            checkpoints.push(checkpoint.map(|own| Checkpoint { is_given_up: wanted.copies_again, ..own }));
        }
        self.call(move |source| source.resume(checkpoints)).await
    }

    /// The next writes, each with its table's position, or `None` at the source's end.
    ///
    /// # Errors
    /// Those of the source. After that, or after a write that was not applied, [resume](Self::resume).
    pub async fn next(&mut self) -> Result<Option<Vec<(usize, Write, Input)>>> {
        let Some(portions) = self.call(|source| source.next()).await? else { return Ok(None) };
        self.pending = portions.iter().map(|portion| portion.table).collect();
        let mut writes = Vec::new();
        for portion in portions {
            let (table, name) =
                (portion.table, self.destination.display_name(&self.tables[portion.table].0.write.table));
            let (write, input) = self.write_of(portion).await.map_err(|error| error.in_table(&name))?;
            writes.push((table, write, input));
        }
        Ok(Some(writes))
    }

    /// Tells the source that those writes are committed.
    ///
    /// # Errors
    /// Those of the source.
    pub async fn ack(&mut self) -> Result<()> {
        for table in self.pending.drain(..) {
            self.tables[table].0.copies_again = false;
        }
        self.call(|source| source.ack()).await
    }

    /// Tells the source that the job has failed for good.
    pub async fn abandon(&mut self) {
        let abandon = |source: &mut dyn Source| {
            source.abandon();
            Ok(())
        };
        let _ = self.call(abandon).await;
    }

    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut dyn Source) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let source = Arc::clone(&self.source);
        blocking(move || work(source.lock().as_mut())).await
    }

    async fn write_of(&mut self, portion: Portion) -> Result<(Write, Input)> {
        let Portion { table, origin, contents, key, schema, chunks, reached } = portion;
        let (wanted, stored) = &mut self.tables[table];
        let given: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        let (names, stored_names) = (wanted.written_names(&given)?, wanted.stored_names(&given)?);
        let key = key.iter().filter_map(|name| Some(stored_names[given.iter().position(|own| own == name)?].clone()));
        let key = typed_all(&key.collect::<Vec<_>>());
        let is_copy = matches!(contents, Contents::Copy { .. });
        let replaced = if is_copy { self.destination.describe(&wanted.write.table).await? } else { None };
        let (exists, write) = (replaced.is_some(), wanted.write.for_portion(contents, key.clone(), replaced.is_some()));

        let capabilities = self.destination.capabilities();
        let field = |(field, name): (&Arc<Field>, &String)| {
            let is_kept = capabilities.can_create(field.data_type());
            Field::new(name, if is_kept { field.data_type().clone() } else { DataType::Utf8 }, true)
        };
        let schema = Arc::new(Schema::new(schema.fields().iter().zip(&names).map(field).collect::<Vec<_>>()));
        if let Some(table) = replaced.filter(|_| write.schema == SchemaPolicy::Replace && capabilities.takes_steps()) {
            check_key_stays(self.destination.as_ref(), &table, &schema, &key)?;
        }
        let rows = Rows {
            chunks,
            origin: origin.into(),
            schema: Arc::clone(&schema),
            taken: 0,
            limit: wanted.limit.unwrap_or(u64::MAX),
        };
        let interest = Arc::clone(&self.interest);
        let next = move |mut rows: Rows| {
            let _held = &interest;
            blocking(move || Ok(rows.next()?.map(|chunk| (chunk, rows))))
        };
        let mut input = Input::stream(schema, stream::try_unfold(rows, next).boxed());
        input.provenance.has_distinct_keys = matches!(contents, Contents::Copy { has_distinct_keys: true, .. })
            && !exists
            && write.adds_rows_as_they_are();
        input.advance = reached.map(|reached| {
            let (follows, entries_of) = (stored.number, stored.advance(&self.name));
            Advance { name: self.name.clone(), follows, entries: Box::new(move || entries_of(reached()?)) }
        });
        Ok((write, input))
    }
}

/// Refuses a copy that would replace a column of the `key`. A database drops the column's constraints with it.
fn check_key_stays(destination: &dyn Destination, table: &Table, schema: &Schema, key: &[String]) -> Result<()> {
    for field in positions(schema, key).into_iter().map(|position| schema.field(position)) {
        let wanted = destination.new_column(Column::new(field.clone()))?;
        if table.column(field.name()).is_none_or(|own| own.data_type() != wanted.data_type()) {
            let cause = "the source's key has changed, and a new column for it would cost the table its primary key";
            let remedy = "change the column in the table too, or drop the table so that it is copied afresh";
            return Err(Error::schema(cause, remedy).in_column(field.name()));
        }
    }
    Ok(())
}

/// A portion's chunks, under the names that they are written by.
struct Rows {
    chunks: Chunks,
    origin: Arc<str>,
    schema: SchemaRef,
    taken: u64,
    limit: u64,
}

impl Rows {
    /// It blocks.
    fn next(&mut self) -> Result<Option<Chunk>> {
        let room = usize::try_from(self.limit - self.taken).unwrap_or(usize::MAX);
        let Some(mut chunk) = (room > 0).then(|| self.chunks.next()).flatten().transpose()? else { return Ok(None) };
        if chunk.rows.num_rows() > room {
            chunk = chunk.split_at(room).0;
        }
        (chunk.origin.file, chunk.origin.rows_before) = (Some(Arc::clone(&self.origin)), self.taken);
        self.taken += chunk.rows.num_rows() as u64;
        let columns = self.schema.fields().iter().zip(chunk.rows.columns());
        let columns = columns.map(|(field, values)| (field.name(), Arc::clone(values), true));
        let rows = RecordBatch::try_from_iter_with_nullable(columns)?;
        chunk.with_rows(rows).map(Some)
    }
}

/// The state that a table has stored for the source of this name.
///
/// # Errors
/// The table's record cannot be read.
pub async fn stored_checkpoint(sink: &Sink, table: &str, name: &str) -> Result<Option<Checkpoint>> {
    Ok(Stored::read(sink.destination().as_ref(), table, name).await?.checkpoint)
}

/// What the table has stored. Without a checkpoint the source starts afresh, which must do no harm.
async fn read_checked(destination: &dyn Destination, wanted: &Wanted, name: &str) -> Result<Stored> {
    let write = &wanted.write;
    if !destination.capabilities().keeps_record() {
        return Err(no_record());
    }
    let stored = Stored::read(destination, &write.table, name).await?;
    let is_asked_for = wanted.copies_again || write.replaces_stored_rows();
    if stored.checkpoint.is_some() || is_asked_for || destination.describe(&write.table).await?.is_none() {
        return Ok(stored);
    }
    if wanted.changes {
        let mut rows = destination.scan(&write.table).await?;
        while let Some(batch) = rows.try_next().await? {
            if batch.num_rows() > 0 {
                let remedy = format!("choose another table, or give --copy-again {}", write.table_or_all());
                return Err(Error::input("it has rows from elsewhere, which the first copy would replace", remedy));
            }
        }
    } else if !write.bears_repeats() {
        let again = "or read everything again with --truncate";
        if stored.number.is_some() {
            return Err(Error::input("its record has lost the cursor", format!("restore the record, {again}")));
        }
        let streams = destination.read_record(&write.table, &RecordQuery::Range(all_streams())).await?;
        for key in streams.keys().filter(|_| wanted.source_name.is_none()) {
            let known = decode::<PositionEntry>(&streams, key)?.map(|entry| entry.stream.batch_id).unwrap_or_default();
            if let Some(other) = known.strip_prefix(CURSOR) {
                return Err(Error::input(
                    format!("it has had the rows of `{other}`, and would get them twice if this is the same source"),
                    format!("give that name with --source-name if it is, or a new one if it is not, {again}"),
                ));
            }
        }
    }
    Ok(stored)
}
