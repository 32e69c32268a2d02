//! Reads JSON Lines as text, so that no number passes through a float on its way to the table's type.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::io::{BufRead, Read};
use std::sync::Arc;

use arrow::array::{ArrayBuilder, ArrayRef, RecordBatch, RecordBatchOptions, StringBuilder};
use arrow::datatypes::{DataType, Field, Schema};
use indicatif::ProgressBar;
use merge_core::{Input, Result};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::source::{NOT_UTF8, Source};
use super::{CHUNK_BYTES, CHUNK_ROWS, Emit, LONGEST_ROW, Place};

/// Objects that use their member names as data would otherwise make a column of each.
const MOST_COLUMNS: usize = 10_000;

/// Reads the whole file, since any line may bring a new member. Numbers and booleans are left for
/// a new table to type; strings, objects and arrays are text.
pub(super) fn columns(source: &Source) -> Result<Vec<Field>> {
    let mut columns: Vec<Field> = Vec::new();
    let mut positions: HashMap<String, usize> = HashMap::new();
    for_each_object(source, &ProgressBar::hidden(), |line, members| {
        for (name, value) in members {
            let position = positions.get(name.as_ref()).copied().unwrap_or_else(|| {
                positions.insert(name.to_string(), columns.len());
                columns.push(Input::untyped_field(name));
                columns.len() - 1
            });
            if value.get().starts_with(['"', '{', '[']) && !columns[position].metadata().is_empty() {
                columns[position] = Field::new(name.as_ref(), DataType::Utf8, true);
            }
        }
        match columns.len() > MOST_COLUMNS {
            true => Err(source.error_at(
                line,
                format!("the objects have over {MOST_COLUMNS} different members"),
                "nest them in one member",
            )),
            false => Ok(()),
        }
    })?;
    Ok(columns)
}

pub(super) fn read(source: &Source, fields: &[Field], progress: &ProgressBar, emit: &mut Emit) -> Result<()> {
    let schema = Arc::new(Schema::new(fields.to_vec()));
    let positions: HashMap<&str, usize> =
        fields.iter().enumerate().map(|(position, field)| (field.name().as_str(), position)).collect();
    let mut columns: Vec<StringBuilder> = fields.iter().map(|_| StringBuilder::new()).collect();
    let mut flush = |columns: &mut [StringBuilder], lines: Vec<u64>| {
        let columns = columns.iter_mut().map(|column| Arc::new(column.finish()) as ArrayRef).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(lines.len()));
        emit(RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options)?, Place::Lines(lines))
    };
    let (mut lines, mut bytes) = (Vec::new(), 0);
    for_each_object(source, progress, |line, members| {
        for (name, value) in members {
            let position = positions.get(name.as_ref());
            let column = &mut columns
                [*position.ok_or_else(|| source.error("it changed while it was read", "wait until it is complete"))?];
            if column.len() > lines.len() {
                return Err(source.error_at(line, format!("the object has `{name}` twice"), "remove one of them"));
            }
            match value.get() {
                "null" => column.append_null(),
                quoted if quoted.starts_with('"') => {
                    let Text(text) = serde_json::from_str(quoted).map_err(|error| not_json(source, line, &error))?;
                    column.append_value(text);
                }
                other => column.append_value(other),
            }
            bytes += value.get().len();
        }
        columns.iter_mut().filter(|column| column.len() == lines.len()).for_each(StringBuilder::append_null);
        lines.push(line);
        if bytes >= CHUNK_BYTES || lines.len() >= CHUNK_ROWS {
            bytes = 0;
            flush(&mut columns, std::mem::take(&mut lines))?;
        }
        Ok(())
    })?;
    if lines.is_empty() { Ok(()) } else { flush(&mut columns, lines) }
}

fn for_each_object(
    source: &Source,
    progress: &ProgressBar,
    mut take: impl FnMut(u64, &[Member]) -> Result<()>,
) -> Result<()> {
    let mut reader = source.open_text(progress)?;
    let mut bytes = Vec::new();
    for line in 1.. {
        bytes.clear();
        match reader
            .by_ref()
            .take(LONGEST_ROW as u64 + 1)
            .read_until(b'\n', &mut bytes)
            .map_err(|error| source.unreadable(&error))?
        {
            0 => break,
            length if length > LONGEST_ROW => {
                return Err(source.error_at(line, "the line is longer than 128 MiB", "put one object on each line"));
            }
            _ => {}
        }
        let text = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or_else(|| source.error_at(line, NOT_UTF8.0, NOT_UTF8.1))?;
        // Usually one object. There are several where lines end in a bare carriage return.
        for object in serde_json::Deserializer::from_str(text).into_iter::<Object>() {
            take(line, &object.map_err(|error| not_json(source, line, &error))?.0)?;
        }
    }
    Ok(())
}

fn not_json(source: &Source, line: u64, error: &serde_json::Error) -> merge_core::Error {
    let message = error.to_string();
    let why = message.split(" at line ").next().unwrap_or_default();
    let remedy =
        "put one whole object on each line: `jq -c '.[]'` does that for an array, and `jq -c .` for indented objects";
    source.error_at(
        line,
        format!("it is cut off or not a JSON object ({why}, at character {})", error.column()),
        remedy,
    )
}

type Member<'a> = (Cow<'a, str>, &'a RawValue);

/// Borrows from the line unless it holds an escape.
#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's members in order, repeated ones too, with their values unparsed.
struct Object<'a>(Vec<Member<'a>>);

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Object(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Object<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some((Text(name), value)) = members.next_entry()? {
            self.0.push((name, value));
        }
        Ok(self)
    }
}
