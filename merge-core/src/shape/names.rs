//! What a write does to the columns of its input as they come: it respells their names, and adds a constant marker.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use futures::{StreamExt, TryStreamExt};
use heck::ToSnakeCase;

use crate::contract::{Error, Name, Result};
use crate::input::{Chunk, Input};
use crate::spec::{LOG_POSITION, LOG_TIME, Names, Write, describes_feed};

/// The input with the names that the write asks for. If one of the write's constants is its op column, that moves into
/// the input.
pub(crate) fn with_own_names(input: Input, write: &mut Write) -> Result<Input> {
    let is_marker =
        |name: &str| write.op_column.as_ref().is_some_and(|own| matches!(Name::parse(own).find(&[name]), Ok(Some(_))));
    let constant = write.set.keys().find(|name| is_marker(Name::parse(name).as_str())).cloned();
    if input.schema.fields().is_empty() || write.names == Names::AsGiven && constant.is_none() {
        constant.map(|name| write.set.remove(&name));
        return Ok(input);
    }
    let (mut names, mut given) = (Vec::new(), HashMap::new());
    for name in input.schema.fields().iter().map(|field| field.name()) {
        let is_feeds_own = describes_feed(name, write) || [LOG_POSITION, LOG_TIME].contains(&name.as_str());
        let stays = write.names == Names::AsGiven || is_marker(name) || is_feeds_own;
        let new = if stays { name.clone() } else { snake_case(name)? };
        if let Some(other) = given.insert(new.clone(), name) {
            let cause = format!("--names snake would call both `{other}` and `{name}` `{new}`");
            return Err(Error::schema(cause, "give one of them another name with --rename"));
        }
        if constant.is_some() && is_marker(&new) {
            return Err(Error::schema(
                format!("--set gives the op column `{new}`, and so does the input"),
                "leave one out",
            ));
        }
        names.push(new);
    }
    let marker = constant.and_then(|name| Some((Name::parse(&name).as_str().to_owned(), write.set.remove(&name)?)));
    let rename = move |mut chunk: Chunk| {
        let (own, count) = (chunk.rows.schema(), chunk.rows.num_rows());
        let mut fields: Vec<Field> = own.fields().iter().map(|field| Field::clone(field)).collect();
        let mut unchanged = std::mem::take(&mut chunk.unchanged);
        for (field, name) in fields.iter_mut().zip(&names) {
            chunk.unchanged.extend(unchanged.remove(field.name()).map(|cells| (name.clone(), cells)));
            field.set_name(name);
        }
        let mut columns = chunk.rows.columns().to_vec();
        if let Some((name, value)) = &marker {
            fields.push(Field::new(name, DataType::Utf8, true));
            columns.push(Arc::new(StringArray::from_iter_values(std::iter::repeat_n(value, count))));
        }
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        chunk.rows = RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?;
        Ok::<_, Error>(chunk)
    };
    let (first, schema) =
        (Arc::clone(&input.schema), rename(RecordBatch::new_empty(input.schema).into())?.rows.schema());
    // A chunk with other columns stays as it is, for the spool to refuse.
    let is_alike = move |chunk: &Chunk| {
        chunk.rows.schema_ref().fields().iter().map(|own| own.name()).eq(first.fields().iter().map(|own| own.name()))
    };
    let chunks = input
        .chunks
        .and_then(move |chunk| std::future::ready(if is_alike(&chunk) { rename(chunk) } else { Ok(chunk) }));
    Ok(Input { schema, chunks: chunks.boxed(), ..input })
}

/// Underscores at the start stay, since `_id` is seldom the same as `id`.
pub(crate) fn snake_case(name: &str) -> Result<String> {
    let words = name.trim_start_matches('_');
    match words.to_snake_case() {
        snake if snake.is_empty() => Err(Error::schema(
            format!("--names snake leaves nothing of the name `{name}`"),
            "give the column another with --rename",
        )),
        snake => Ok(format!("{}{snake}", &name[..name.len() - words.len()])),
    }
}
