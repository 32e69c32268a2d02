//! Reads several files as one input, whose columns they may have in any order.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::StreamExt;
use merge_core::kit::{blocking, common_type, is_free_text, is_untyped};
use merge_core::{Chunk, Error, ErrorKind, Input, Name, Result, Sink, Write};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::bytes::{Reading, Source};
use super::options::{Format, ReadOptions};
use super::progress::Meter;
use super::read::{columns_of, decoding, read, sources};
use super::shape;

/// A file, with the columns that it has and those that it is to bring.
struct Opened {
    source: Source,
    own: Vec<Field>,
    shaped: SchemaRef,
}

/// Opens files, folders, patterns, cloud URLs, or `-` for standard input, as the input of a `write` to the `sink`.
/// Rows are read as the write asks for them.
///
/// # Errors
/// The options contradict each other, or a file is missing, not whole, or has other columns than the rest.
pub async fn open(
    paths: impl IntoIterator<Item = impl Into<PathBuf>>,
    options: ReadOptions,
    sink: &Sink,
    write: &Write,
) -> Result<Input> {
    options.validate()?;
    if options.has_events() {
        return Err(Error::usage("a feed's events may be those of several tables", "read them in a job"));
    }
    let paths: Vec<PathBuf> = paths.into_iter().map(Into::into).collect();
    let reading = Reading::for_writes(&paths, &options, sink, std::slice::from_ref(write)).await?;
    open_checked(paths, reading, Meter::default(), |_, _| Ok(())).await
}

/// The same, but once all rows have been read, `check` gets their number and the first file's own columns, and may
/// fail the write.
pub(crate) async fn open_checked(
    paths: Vec<PathBuf>,
    reading: Reading,
    progress: Meter,
    check: impl FnOnce(usize, &[Field]) -> Result<()> + Send + 'static,
) -> Result<Input> {
    let (mut wanted_rows, bar) = (reading.options.limit.map_or(usize::MAX, |limit| limit as usize), progress.clone());
    let is_in_memory = reading.rows.is_some();
    let (files, schema) = blocking(move || {
        let files = sources(&paths, reading, &bar)?.into_iter().map(|source| {
            let own = decoding(&source, || columns_of(&source))?;
            let no_rows = || RecordBatch::new_empty(Arc::new(Schema::new(own.clone())));
            let shaped = decoding(&source, || shape::shape(&source, &no_rows()))?.schema();
            Ok(Opened { source, own, shaped })
        });
        let files: Vec<Opened> = files.collect::<Result<_>>()?;
        common_schema(&files).map(|schema| (files, schema))
    })
    .await?;

    let wanted = Arc::clone(&schema);
    let chunks = futures::stream::once(async move {
        let (sender, mut receiver) = mpsc::channel(2);
        let reader = spawn_blocking(move || {
            let limit = wanted_rows;
            for file in &files {
                let mut send = |chunk: Chunk| {
                    let chunk =
                        if chunk.rows().num_rows() > wanted_rows { chunk.split_at(wanted_rows).0 } else { chunk };
                    let (count, sent) =
                        (chunk.rows().num_rows(), sender.blocking_send(in_order_of(&wanted, chunk, file)?));
                    wanted_rows -= count;
                    sent.ok()
                        .filter(|()| wanted_rows > 0)
                        .ok_or_else(|| Error::new(ErrorKind::Input, "no more rows are wanted"))
                };
                let read = decoding(&file.source, || read(&file.source, &file.own, &progress, &mut send));
                if wanted_rows == 0 {
                    return file.source.check_unchanged();
                }
                read?;
            }
            check(limit - wanted_rows, files.first().map_or(&[], |file| &file.own))
        });
        // The reader's own result comes last, so that a failure can never pass for the end of the input.
        let end =
            futures::stream::once(reader).filter_map(|end| async { end.map_err(Error::from).flatten().err().map(Err) });
        futures::stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).chain(end)
    });
    let input = Input::stream(schema, chunks.flatten()).of_files();
    Ok(if is_in_memory { input.with_open_types() } else { input })
}

/// The position in `schema` of a column of another file, which may spell it in another case.
fn position_in(schema: &Schema, name: &str, others: &Schema) -> Option<usize> {
    let in_any_case =
        || Name::literal(name).find(&schema.fields().iter().map(|field| field.name()).collect::<Vec<_>>()).ok()?;
    schema
        .index_of(name)
        .ok()
        .or_else(|| in_any_case().filter(|&found| others.index_of(schema.field(found).name()).is_err()))
}

/// The columns of all files. The files must have the same columns, in any order and letter case. Only JSON may leave
/// some out.
fn common_schema(files: &[Opened]) -> Result<SchemaRef> {
    let mut all: Vec<Field> = Vec::new();
    for file in files {
        let before = Schema::new(all.clone());
        for column in file.shaped.fields() {
            match position_in(&before, column.name(), &file.shaped).map(|position| &mut all[position]) {
                Some(known) => *known = for_both(known, column),
                None => all.push(Field::clone(column)),
            }
        }
    }
    let all = Schema::new(all);
    for Opened { source, shaped, .. } in
        files.iter().filter(|file| file.source.format != Format::Jsonl && !file.own.is_empty())
    {
        if let Some(missing) = all.fields().iter().find(|wanted| position_in(shaped, wanted.name(), &all).is_none()) {
            let cause = format!("it lacks the column `{}`, which another input has", missing.name());
            return Err(source.error(cause, "write files with different columns one after the other"));
        }
    }
    Ok(Arc::new(all))
}

/// The column that holds the values of two files.
fn for_both(known: &Field, other: &Field) -> Field {
    // What is text in one file cannot be a number in the table, and what a program spelt has no decimal comma.
    let firmness = |field: &Field| match field.data_type() {
        DataType::Null => 0,
        _ if !is_untyped(field) => 3,
        _ if is_free_text(field) => 1,
        _ => 2,
    };
    match (firmness(known), firmness(other)) {
        (2 | 3, 2 | 3) if is_free_text(known) != is_free_text(other) => Field::new(known.name(), DataType::Utf8, true),
        (3, 3) if known.data_type() != other.data_type() => {
            known.clone().with_data_type(common_type(known.data_type(), other.data_type()))
        }
        (1 | 2, 3) if other.data_type() != &DataType::Utf8 => known.clone(),
        (own, theirs) if own < theirs => other.clone().with_name(known.name()),
        _ => known.clone(),
    }
}

fn in_order_of(wanted: &Schema, chunk: Chunk, file: &Opened) -> Result<Chunk> {
    let rows = chunk.rows();
    if wanted.fields().is_empty() {
        return Err(file.source.error("it has rows but no columns", "check that it is the right file"));
    }
    if rows.num_columns() != file.shaped.fields().len() {
        return Err(file.source.changed());
    }
    let (mut columns, mut lacking) = (Vec::new(), Vec::new());
    for (position, field) in wanted.fields().iter().enumerate() {
        let is_in_place = rows.schema_ref().fields().get(position).is_some_and(|own| own.name() == field.name());
        let own = is_in_place.then_some(position).or_else(|| position_in(rows.schema_ref(), field.name(), wanted));
        lacking.extend((own.is_none() && !file.source.reading.omitted_is_null).then_some(field.name()));
        let values =
            own.map_or_else(|| new_null_array(&DataType::Null, rows.num_rows()), |own| Arc::clone(rows.column(own)));
        columns.push((field.name(), values, true));
    }
    let chunk = chunk.with_rows(RecordBatch::try_from_iter_with_nullable(columns)?)?;
    lacking.into_iter().try_fold(chunk, |chunk, name| chunk.without_column(name))
}
