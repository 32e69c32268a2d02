//! Nested values as JSON text, both ways.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use arrow::error::ArrowError;
use arrow::json::ReaderBuilder;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::cast::misfit::{Misfit, does_not_fit};
use crate::contract::Result;

/// The encoders of the values that Arrow would change. Arrow writes NaN and the infinities as `null`, bytes in a form
/// that reads back as text, and no map whose keys are not text.
#[derive(Debug)]
struct Lossless;

struct EncodeWith<F>(F);

impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for EncodeWith<F> {
    fn encode(&mut self, row: usize, json: &mut Vec<u8>) {
        self.0(row, json);
    }
}

impl EncoderFactory for Lossless {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder + 'a> = match array.data_type() {
            DataType::Float32 | DataType::Float64 | DataType::Binary => {
                let formatter = ArrayFormatter::try_new(array, &FormatOptions::new())?;
                let is_bytes = array.data_type() == &DataType::Binary;
                Box::new(EncodeWith(move |row, json: &mut Vec<u8>| {
                    json.extend(
                        match formatter.value(row).to_string() {
                            digits if is_bytes => format!(r#""\\x{digits}""#),
                            number if number.ends_with(|last: char| last.is_ascii_digit()) => number,
                            name => format!("\"{name}\""),
                        }
                        .bytes(),
                    );
                }))
            }
            DataType::Map(..) if array.as_map().key_type() != &DataType::Utf8 => {
                let maps = array.as_map();
                let keys = ArrayFormatter::try_new(maps.keys(), &FormatOptions::new())?;
                let mut values = make_encoder(field, maps.values(), options)?;
                Box::new(EncodeWith(move |row: usize, json: &mut Vec<u8>| {
                    let entries = maps.value_offsets()[row] as usize..maps.value_offsets()[row + 1] as usize;
                    json.push(b'{');
                    for (nth, entry) in entries.enumerate() {
                        let key = serde_json::Value::from(keys.value(entry).to_string());
                        json.extend(format!("{}{key}:", if nth > 0 { "," } else { "" }).bytes());
                        if values.is_null(entry) { json.extend(b"null") } else { values.encode(entry, json) }
                    }
                    json.push(b'}');
                }))
            }
            // Arrow would write its error in place of a time that it cannot print.
            temporal if temporal.is_temporal() => {
                let formatter = ArrayFormatter::try_new(array, &FormatOptions::new())?;
                return (0..array.len())
                    .try_for_each(|row| formatter.value(row).try_to_string().map(drop))
                    .map(|()| None);
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

pub(in crate::cast) fn to_json(values: &ArrayRef) -> Result<ArrayRef, Misfit> {
    let field = Arc::new(Field::new("", values.data_type().clone(), true));
    let options = EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Lossless));
    let mut encoder = make_encoder(&field, values, &options)?;
    let texts = (0..values.len()).map(|row| {
        let mut json = Vec::new();
        values.is_valid(row).then(|| {
            encoder.encode(row, &mut json);
            String::from_utf8_lossy(&json).into_owned()
        })
    });
    Ok(Arc::new(texts.collect::<StringArray>()))
}

/// Decodes the shape alone and leaves every scalar as text, because Arrow's JSON reader rounds numbers.
pub(in crate::cast) fn from_json(texts: &StringArray, to: &DataType) -> Result<ArrayRef, Misfit> {
    let shape = Arc::new(Field::new("value", with_text_leaves(to), true));
    let decode = |texts: &StringArray| -> Option<ArrayRef> {
        let builder = ReaderBuilder::new_with_field(Arc::clone(&shape)).with_batch_size(texts.len() + 1);
        let mut decoder = builder.with_coerce_primitive(true).with_strict_mode(true).build_decoder().ok()?;
        for (row, text) in texts.iter().enumerate() {
            decoder.decode(text.unwrap_or("null").as_bytes()).ok()?;
            decoder.decode(b"\n").ok()?;
            (decoder.len() == row + 1 && !decoder.has_partial_record()).then_some(())?;
        }
        decoder.flush().ok()??.columns().first().cloned()
    };
    if let Some(values) = decode(texts) {
        return Ok(values);
    }
    let one_by_one =
        (0..texts.len()).map(|row| decode(&texts.slice(row, 1)).ok_or_else(|| Misfit::at(row, does_not_fit(to))));
    let rows = one_by_one.collect::<Result<Vec<_>, _>>()?;
    Ok(concat(&rows.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}

fn with_text_leaves(data_type: &DataType) -> DataType {
    let loosen =
        |field: &FieldRef, nullable| Arc::new(Field::new(field.name(), with_text_leaves(field.data_type()), nullable));
    match data_type {
        DataType::List(item) => DataType::List(loosen(item, true)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| loosen(field, true)).collect()),
        DataType::Map(entries, sorted) => match entries.data_type() {
            DataType::Struct(pair) => {
                let pair: Fields = pair.iter().enumerate().map(|(side, field)| loosen(field, side > 0)).collect();
                // By a name of its own it is never the wanted type already, so the cast checks its keys.
                DataType::Map(Arc::new(Field::new_struct("json", pair, false)), *sorted)
            }
            _ => data_type.clone(),
        },
        _ => DataType::Utf8,
    }
}
