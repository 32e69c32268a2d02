//! Fingerprints of input rows, as they came and before any cast. Tables store them, so they must stay the same.
//!
//! They depend on the columns' names and the values. They do not depend on the order of the columns, on Arrow's
//! layout, or on where batches are cut. Everything here blocks.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use arrow::row::{RowConverter, SortField};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use crate::cast::{fraction_digits, plain_type, to_type};
use crate::contract::{Error, Result, positions, with_one_zero_and_nan};
use crate::input::{Chunk, Spool};
use crate::spec::{Event, Markers, Write};

/// The fingerprints of a whole batch.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Digest {
    /// The same for any order of the rows.
    pub(crate) unordered: u64,
    pub(crate) ordered: u64,
}

impl Digest {
    /// The write's constants and expressions count, since they become part of the rows. A NULL differs from a cell that is unchanged
    /// or has no column, since an update writes only the NULL.
    pub(crate) fn of(spool: &Spool, write: &Write) -> Result<Self> {
        let constants = write.set.iter().chain(&write.slice).map(|(name, value)| cell(seed(name), value.as_bytes()));
        let constants = constants.chain(write.shaping_texts().map(|(flag, text)| cell(seed(flag), text.as_bytes())));
        let mut first_row = constants.fold(0, u64::wrapping_add);
        let mut digest = Self { unordered: first_row, ordered: 0 };
        let names = spool.schema.fields().iter().map(|field| seed(field.name())).fold(0, u64::wrapping_add);
        let of_chunk = |index| {
            let chunk = spool.chunk(index)?;
            let mut hashes = row_hashes(&chunk)?;
            if chunk.fingerprints.is_none() {
                add_brought_columns(&mut hashes, &chunk, names);
            }
            let by_place = (0..).zip(&hashes).map(|(row, hash)| hash.wrapping_mul(row)).fold(0, u64::wrapping_add);
            Ok((hashes.len() as u64, hashes.into_iter().fold(0, u64::wrapping_add), by_place))
        };
        // Each row's hash is weighted by its place, which can be added up chunk by chunk.
        for (rows, sum, by_place) in (0..spool.len()).into_par_iter().map(of_chunk).collect::<Result<Vec<_>>>()? {
            digest.unordered = digest.unordered.wrapping_add(sum);
            digest.ordered = digest.ordered.wrapping_add(by_place).wrapping_add(sum.wrapping_mul(first_row));
            first_row = first_row.wrapping_add(rows);
        }
        Ok(digest)
    }
}

/// The fingerprints of a stream's rows, from its start to some place.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Prefix {
    /// That of the first row alone, which shows most other inputs at once.
    pub(crate) first: Option<u64>,
    pub(crate) all: u64,
}

impl Prefix {
    /// The prefix that goes on with these rows.
    pub(crate) fn then(mut self, chunks: &[Chunk]) -> Result<Self> {
        for hash in chunks.iter().map(row_hashes).collect::<Result<Vec<_>>>()?.concat() {
            self.first.get_or_insert(hash);
            self.all = cell(self.all, &hash.to_le_bytes());
        }
        Ok(self)
    }
}

/// Whether another order of these rows could give another table: two that differ share a key and a sequence, or a
/// marker reaches beyond its own row.
pub(crate) fn order_matters(spool: &Spool, write: &Write) -> Result<bool> {
    if write.ignores_order() {
        return Ok(false);
    }
    let columns = positions(&spool.schema, write.key.iter().chain(&write.identity).chain(&write.sequence));
    let (markers, marker) = (Markers::new(write)?, positions(&spool.schema, &write.op_column).pop());
    let mut row_of_key = HashMap::new();
    for index in 0..spool.len() {
        let chunk = spool.chunk(index)?;
        let events = marker.map(|marker| markers.read(&chunk, marker)).transpose()?.unwrap_or_default();
        let keys = row_hashes(&chunk.rows.project(&columns)?.into())?;
        let mut rows = keys.into_iter().zip(row_hashes(&chunk)?);
        if events.contains(&Event::Truncate) || rows.any(|(key, row)| *row_of_key.entry(key).or_insert(row) != row) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A hash of each key, whatever the order of its columns.
pub(super) fn key_hashes(names: &[String], key: &[ArrayRef]) -> Result<Vec<u64>> {
    let mut sums = vec![0; key.first().map_or(0, |values| values.len())];
    names.iter().zip(key).try_for_each(|(name, values)| add_column(&mut sums, seed(name), values))?;
    Ok(sums)
}

fn cell(seed: u64, bytes: &[u8]) -> u64 {
    XxHash64::oneshot(seed, bytes)
}

fn seed(column: &str) -> u64 {
    cell(0, column.as_bytes())
}

/// A NULL adds nothing to its row's hash, since it is chance whether a chunk has a column that its rows lack.
fn row_hashes(chunk: &Chunk) -> Result<Vec<u64>> {
    if let Some(fingerprints) = &chunk.fingerprints {
        return Ok(fingerprints.to_vec());
    }
    let mut sums = vec![0; chunk.rows.num_rows()];
    for (field, values) in chunk.rows.schema_ref().fields().iter().zip(chunk.rows.columns()) {
        add_column(&mut sums, seed(field.name()), values)?;
    }
    for (row, _) in &chunk.faults {
        sums[*row] = chunk.texts.as_ref().map_or(0, |texts| cell(0, texts.value(*row).as_bytes()));
    }
    Ok(sums.into_iter().map(|sum| cell(0, &sum.to_le_bytes())).collect())
}

/// Mixes into each row's hash the columns that it brings. `names` is the sum of all columns' seeds.
fn add_brought_columns(hashes: &mut [u64], chunk: &Chunk, names: u64) {
    let mut brought = vec![names; hashes.len()];
    for (name, cells) in &chunk.unchanged {
        let own = seed(name);
        cells.set_indices().for_each(|row| brought[row] = brought[row].wrapping_sub(own));
    }
    hashes.iter_mut().zip(brought).for_each(|(hash, columns)| *hash = cell(*hash, &columns.to_le_bytes()));
}

fn add_column(sums: &mut [u64], seed: u64, values: &ArrayRef) -> Result<()> {
    fn add(sums: &mut [u64], seed: u64, cells: impl Iterator<Item = Option<impl AsRef<[u8]>>>) {
        for (sum, bytes) in sums.iter_mut().zip(cells) {
            *sum = sum.wrapping_add(bytes.map_or(0, |bytes| cell(seed, bytes.as_ref())));
        }
    }
    let scaled = |factor: i128| {
        let numbers = cast(values, &DataType::Int64)?;
        let numbers = numbers.as_primitive::<Int64Type>().iter();
        Ok::<Vec<_>, Error>(numbers.map(|number| Some((i128::from(number?) * factor).to_le_bytes())).collect())
    };
    match values.data_type() {
        DataType::Null => {}
        DataType::Utf8 => add(sums, seed, values.as_string::<i32>().iter()),
        DataType::Dictionary(_, plain) => return add_column(sums, seed, &cast(values, plain)?),
        DataType::RunEndEncoded(_, plain) => return add_column(sums, seed, &cast(values, plain.data_type())?),
        // Times count in nanoseconds, whatever their unit.
        DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) | DataType::Duration(unit) => {
            add(sums, seed, scaled(10_i128.pow(9 - fraction_digits(*unit)))?.into_iter());
        }
        DataType::Date32 => add(sums, seed, scaled(86_400_000_000_000)?.into_iter()),
        DataType::Date64 => add(sums, seed, scaled(1_000_000)?.into_iter()),
        integer if integer.is_integer() && *integer != DataType::UInt64 => add(sums, seed, scaled(1)?.into_iter()),
        DataType::Decimal128(_, scale) => {
            let digits = values.as_primitive::<arrow::datatypes::Decimal128Type>().iter();
            add(sums, seed.wrapping_add_signed((*scale).into()), digits.map(|digits| digits.map(i128::to_le_bytes)));
        }
        float if float.is_floating() => {
            let doubles = with_one_zero_and_nan(&cast(values, &DataType::Float64)?);
            add(sums, seed, doubles.as_primitive::<Float64Type>().iter().map(|double| double.map(f64::to_le_bytes)));
        }
        bytes if plain_type(bytes) == DataType::Binary => {
            add(sums, seed, cast(values, &DataType::Binary)?.as_binary::<i32>().iter());
        }
        _ => match to_type(values, &DataType::Utf8) {
            Ok(texts) => add(sums, seed, texts.as_string::<i32>().iter()),
            // Such as a list with an instant beyond the calendar.
            Err(_) => {
                let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
                add(sums, seed, converter.convert_columns(&[Arc::clone(values)])?.iter().map(Some));
            }
        },
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int32Array, RecordBatch, StringArray};

    use super::*;

    async fn digest(rows: &[(i32, &str)], rows_per_batch: usize, types: [DataType; 2]) -> Digest {
        let batches = rows.chunks(rows_per_batch).map(|rows| {
            let ids = cast(&Int32Array::from_iter_values(rows.iter().map(|row| row.0)), &types[0]).unwrap();
            let texts = cast(&StringArray::from_iter_values(rows.iter().map(|row| row.1)), &types[1]).unwrap();
            RecordBatch::try_from_iter([("id", ids), ("v", texts)]).unwrap()
        });
        let spool = Spool::fill(batches.collect::<Vec<_>>().into(), 0).await.unwrap();
        Digest::of(&spool, &Write::append("t")).unwrap()
    }

    #[tokio::test]
    async fn only_values_and_their_order_count() {
        let plain = || [DataType::Int64, DataType::Utf8];
        let rows = [(1, "a"), (2, "b"), (3, "c")];
        let first = digest(&rows, 3, plain()).await;
        let repeats = DataType::Dictionary(Box::new(DataType::Int8), Box::new(DataType::Utf8));
        assert_eq!(digest(&rows, 2, [DataType::Int16, repeats]).await, first);
        assert_eq!(digest(&rows, 1, [DataType::Int32, DataType::Utf8View]).await, first);
        let shuffled = digest(&[(2, "b"), (1, "a"), (3, "c")], 3, plain()).await;
        assert!(shuffled.unordered == first.unordered && shuffled.ordered != first.ordered);
        assert_ne!(digest(&[(1, "b"), (2, "a"), (3, "c")], 3, plain()).await.unordered, first.unordered);
    }
}
