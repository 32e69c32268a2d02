//! Finds equal keys among Arrow columns of any type and number.

use std::hash::{BuildHasher, Hash};
use std::hint::black_box;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use arrow::row::{RowConverter, Rows, SortField};
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use twox_hash::XxHash64;

use super::error::{Error, ErrorKind, Result};

/// Numbers distinct keys from 0, in order of first appearance, and finds them again.
///
/// It has the equality of [`Action`](crate::Action): NULL equals NULL, NaN equals NaN, and the two
/// zeros of a float are equal. A connector that matches keys itself should use it.
#[derive(Debug)]
pub struct KeyIndex {
    keys: Keys,
    numbers: Numbers,
}

/// The distinct keys, by number.
#[derive(Debug)]
enum Keys {
    /// Values of fixed width side by side in one integer, whose top byte has a bit for each NULL.
    Packed(Vec<DataType>, Vec<u128>),
    Encoded(RowConverter, Rows),
}

#[derive(Debug)]
struct Numbers {
    table: HashTable<u32>,
    hasher: RandomState,
    /// A Bloom filter of the keys, made by the first search after an insert. Most rows of a table are not in a batch,
    /// and it rules them out without a branch.
    filter: OnceLock<Vec<u64>>,
}

/// Few enough rows for what they touch to stay in the processor's cache.
const BLOCK_ROWS: usize = 512;

impl KeyIndex {
    /// An empty index for keys of these types, with room for `capacity` of them.
    ///
    /// # Errors
    /// A type cannot be compared.
    pub fn new(types: impl IntoIterator<Item = DataType>, capacity: usize) -> Result<Self> {
        let types: Vec<DataType> = types.into_iter().collect();
        let numbers = Numbers {
            table: HashTable::with_capacity(capacity),
            hasher: RandomState::default(),
            filter: OnceLock::new(),
        };
        let width: Option<usize> = types.iter().map(DataType::primitive_width).sum();
        if types.len() <= 8 && width.is_some_and(|bytes| bytes < 16) {
            return Ok(Self { keys: Keys::Packed(types, Vec::with_capacity(capacity)), numbers });
        }
        let least_bytes: usize = types.iter().map(|data_type| 1 + data_type.primitive_width().unwrap_or(0)).sum();
        let converter = RowConverter::new(types.into_iter().map(SortField::new).collect()).map_err(|error| {
            Error::unsupported(format!("the key cannot be compared: {error}"), "choose key columns of a sortable type")
        })?;
        let keys = converter.empty_rows(capacity, capacity.saturating_mul(least_bytes));
        Ok(Self { keys: Keys::Encoded(converter, keys), numbers })
    }

    /// The index of these keys, and every row's number.
    pub(crate) fn of(columns: &[ArrayRef]) -> Result<(Self, Vec<u32>)> {
        let capacity = columns.first().map_or(0, |column| column.len());
        let mut index = Self::new(columns.iter().map(|column| column.data_type().clone()), capacity)?;
        index.insert(columns).map(|numbers| (index, numbers))
    }

    /// Adds the keys that are new, and returns every row's number.
    ///
    /// # Errors
    /// The columns are not of the index's types, or there are more than 2³² keys.
    pub fn insert(&mut self, columns: &[ArrayRef]) -> Result<Vec<u32>> {
        if u32::try_from(self.len() + columns.first().map_or(0, |column| column.len())).is_err() {
            return Err(Error::unsupported("the batch has too many keys", "split it"));
        }
        let (numbers, mut numbered) =
            (&mut self.numbers, Vec::with_capacity(columns.first().map_or(0, |column| column.len())));
        numbers.filter.take();
        match &mut self.keys {
            Keys::Packed(types, keys) => {
                for block in pack(columns, types)?.chunks(BLOCK_ROWS) {
                    for (key, hash) in block.iter().zip(numbers.hash_and_fetch(block)) {
                        let (number, is_new) = numbers.number(hash, *key, |number| keys[number]);
                        if is_new {
                            keys.push(*key);
                        }
                        numbered.push(number);
                    }
                }
            }
            Keys::Encoded(converter, keys) => {
                let encoded = encode(columns, converter)?;
                for block in encoded.iter().collect::<Vec<_>>().chunks(BLOCK_ROWS) {
                    for (key, hash) in block.iter().zip(numbers.hash_and_fetch(block.iter().map(|key| key.data()))) {
                        let (number, is_new) = numbers.number(hash, key.data(), |number| keys.row(number).data());
                        if is_new {
                            keys.push(*key);
                        }
                        numbered.push(number);
                    }
                }
            }
        }
        Ok(numbered)
    }

    /// The rows of `columns` whose key is in the index, each as its position and the key's number.
    ///
    /// # Errors
    /// The columns are not of the index's types.
    pub fn find(&self, columns: &[ArrayRef]) -> Result<Vec<(usize, u32)>> {
        Ok(match &self.keys {
            Keys::Packed(types, keys) => {
                let packed = pack(columns, types)?;
                self.numbers.find(packed.len(), |row| packed[row], |number| keys[number])
            }
            Keys::Encoded(converter, keys) => {
                let encoded = encode(columns, converter)?;
                self.numbers.find(encoded.num_rows(), |row| encoded.row(row).data(), |number| keys.row(number).data())
            }
        })
    }

    /// Those of the `rows` whose first columns are a key of the index.
    pub(crate) fn filter(&self, rows: &RecordBatch, key_width: usize) -> Result<RecordBatch> {
        let found = self.find(&rows.columns()[..key_width])?.into_iter().map(|(row, _)| row as u32);
        Ok(take_record_batch(rows, &UInt32Array::from_iter_values(found))?)
    }

    /// How many distinct keys there are.
    pub fn len(&self) -> usize {
        self.numbers.table.len()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// Its loops are short and separate, which lets the processor overlap their cache misses.
impl Numbers {
    /// The keys' hashes. Looking each up in vain brings its part of the table into the cache.
    fn hash_and_fetch<K: Hash>(&self, keys: impl IntoIterator<Item = K>) -> Vec<u64> {
        let hashes: Vec<u64> = keys.into_iter().map(|key| self.hasher.hash_one(key)).collect();
        black_box(hashes.iter().filter(|hash| self.table.find(**hash, |_| true).is_some()).count());
        hashes
    }

    /// The key's number, and whether that is a new one, whose key the caller must then keep.
    fn number<K: Hash + Eq>(&mut self, hash: u64, key: K, known: impl Fn(usize) -> K) -> (u32, bool) {
        let (next, known) = (self.table.len() as u32, |number: &u32| known(*number as usize));
        match self.table.entry(hash, |number| known(number) == key, |number| self.hasher.hash_one(known(number))) {
            Entry::Occupied(known) => (*known.get(), false),
            Entry::Vacant(slot) => (*slot.insert(next).get(), true),
        }
    }

    fn find<K: Hash + Eq>(
        &self,
        rows: usize,
        key: impl Fn(usize) -> K,
        known: impl Fn(usize) -> K,
    ) -> Vec<(usize, u32)> {
        let words = (self.table.len() / 4).next_power_of_two();
        let in_filter = |hash: u64| ((hash >> 12) as usize & (words - 1), 1_u64 << (hash & 63) | 1 << (hash >> 6 & 63));
        let filter = self.filter.get_or_init(|| {
            let (mut filter, all) =
                (vec![0; words], (0..self.table.len()).map(|number| self.hasher.hash_one(known(number))));
            all.map(in_filter).for_each(|(word, bits)| filter[word] |= bits);
            filter
        });
        let (mut found, mut likely) = (Vec::new(), Vec::new());
        for start in (0..rows).step_by(64) {
            let may_be_known = |row: usize| {
                let (word, bits) = in_filter(self.hasher.hash_one(key(row)));
                u64::from(filter[word] & bits == bits) << (row - start)
            };
            let mut passed = (start..rows.min(start + 64)).map(may_be_known).fold(0, |all, own| all | own);
            while passed != 0 {
                let row = start + passed.trailing_zeros() as usize;
                likely.push((row, self.hasher.hash_one(key(row))));
                passed &= passed - 1;
            }
        }
        for block in likely.chunks(BLOCK_ROWS) {
            // The first entry with a hash's tag is nearly always its key.
            let guesses: Vec<_> = block.iter().map(|(_, hash)| self.table.find(*hash, |_| true)).collect();
            let guesses: Vec<_> = guesses.into_iter().map(|guess| guess.copied()).collect();
            let are_right: Vec<bool> = block
                .iter()
                .zip(&guesses)
                .map(|((row, _), guess)| guess.is_some_and(|number| known(number as usize) == key(*row)))
                .collect();
            for ((&(row, hash), guess), is_right) in block.iter().zip(guesses).zip(are_right) {
                let look_closely = || self.table.find(hash, |number| known(*number as usize) == key(row)).copied();
                found.extend(
                    if is_right { guess } else { guess.and_then(|_| look_closely()) }.map(|number| (row, number)),
                );
            }
        }
        found
    }
}

fn encode(columns: &[ArrayRef], converter: &RowConverter) -> Result<Rows> {
    Ok(converter.convert_columns(&columns.iter().map(with_one_zero_and_nan).collect::<Vec<_>>())?)
}

fn pack(columns: &[ArrayRef], types: &[DataType]) -> Result<Vec<u128>> {
    fn push<const WIDTH: usize>(keys: &mut [u128], bytes: &[u8]) {
        for (key, value) in keys.iter_mut().zip(bytes.as_chunks::<WIDTH>().0) {
            let mut wide = [0; 16];
            wide[..WIDTH].copy_from_slice(value);
            *key = *key << (8 * WIDTH) | u128::from_le_bytes(wide);
        }
    }
    let mut keys = vec![0; columns.first().map_or(0, |column| column.len())];
    if !columns.iter().map(|column| (column.data_type(), column.len())).eq(types.iter().map(|own| (own, keys.len()))) {
        return Err(Error::new(ErrorKind::Schema, format!("the columns are no key of the types {types:?}")));
    }
    let mut nulls = Vec::new();
    for (position, column) in columns.iter().enumerate() {
        let (data, width) =
            (with_one_zero_and_nan(column).to_data(), column.data_type().primitive_width().unwrap_or(0));
        let bytes = &data.buffers()[0][data.offset() * width..];
        match width {
            1 => push::<1>(&mut keys, bytes),
            2 => push::<2>(&mut keys, bytes),
            4 => push::<4>(&mut keys, bytes),
            _ => push::<8>(&mut keys, bytes),
        }
        for row in data.nulls().map(|valid| !valid.inner()).iter().flat_map(|nulls| nulls.set_indices()) {
            // What lies under a NULL is arbitrary.
            keys[row] &= u128::MAX << (8 * width);
            nulls.push((row, position));
        }
    }
    nulls.into_iter().for_each(|(row, position)| keys[row] |= 1 << (120 + position));
    Ok(keys)
}

/// A hash of each row's key, which is the same for keys that a [`KeyIndex`] takes for equal. Records store it.
///
/// # Errors
/// A type cannot be compared.
pub fn hash_keys(key: &[ArrayRef]) -> Result<Vec<u64>> {
    let converter = RowConverter::new(key.iter().map(|column| SortField::new(column.data_type().clone())).collect())?;
    Ok(encode(key, &converter)?.iter().map(|key| XxHash64::oneshot(0, key.data())).collect())
}

/// The first of each set of equal rows.
pub(crate) fn distinct_rows(rows: &RecordBatch) -> Result<RecordBatch> {
    let mut first_rows = Vec::new();
    for (row, number) in (0..).zip(KeyIndex::of(rows.columns())?.1) {
        if number as usize == first_rows.len() {
            first_rows.push(row);
        }
    }
    Ok(take_record_batch(rows, &UInt32Array::from(first_rows))?)
}

/// The column with one form of zero and one of NaN. Keys are compared by their bits. Adding zero turns -0.0 into 0.0.
pub(crate) fn with_one_zero_and_nan(column: &ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Float32 => {
            let floats = column.as_primitive::<Float32Type>();
            Arc::new(floats.unary::<_, Float32Type>(|value| if value.is_nan() { f32::NAN } else { value + 0.0 }))
        }
        DataType::Float64 => {
            let floats = column.as_primitive::<Float64Type>();
            Arc::new(floats.unary::<_, Float64Type>(|value| if value.is_nan() { f64::NAN } else { value + 0.0 }))
        }
        _ => Arc::clone(column),
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float64Array, Int8Array, Int64Array};

    use super::*;

    #[test]
    fn zeros_nans_and_nulls_each_form_one_key() {
        let values = [Some(0.0), Some(-0.0), Some(f64::NAN), Some(-f64::NAN), None, None, Some(1.0)];
        let mut index = KeyIndex::new([DataType::Float64], 0).unwrap();
        assert_eq!(index.insert(&[Arc::new(Float64Array::from(values.to_vec()))]).unwrap(), [0, 0, 1, 1, 2, 2, 3]);
        assert_eq!(index.find(&[Arc::new(Float64Array::from(vec![2.0, -0.0]))]).unwrap(), [(1, 0)]);
    }

    #[test]
    fn a_search_finds_exactly_the_keys_inserted_so_far() {
        let numbers = |step: usize| -> ArrayRef { Arc::new(Int64Array::from_iter_values((0..60_000).step_by(step))) };
        for data_type in [DataType::Int64, DataType::Utf8] {
            let column = |step| [arrow::compute::cast(&numbers(step), &data_type).unwrap()];
            let mut index = KeyIndex::new([data_type.clone()], 0).unwrap();
            assert!(index.find(&column(1)).unwrap().is_empty());
            index.insert(&column(3)).unwrap();
            assert!(index.find(&column(1)).unwrap().into_iter().eq((0..60_000).step_by(3).zip(0..)));
        }
    }

    #[test]
    fn packed_keys_differ_by_where_their_nulls_are_and_not_by_what_lies_under_them() {
        let large =
            Int64Array::new(vec![9, -1, 0, 7, 8, 0].into(), Some(vec![true, true, true, false, false, true].into()));
        let small = Int8Array::from(vec![Some(-1), Some(0), Some(0), Some(0), None]);
        let mut index = KeyIndex::new([DataType::Int64, DataType::Int8], 0).unwrap();
        assert_eq!(index.insert(&[Arc::new(large.slice(1, 5)), Arc::new(small.clone())]).unwrap(), [0, 1, 2, 2, 3]);
        assert!(index.find(&[Arc::new(small.clone()), Arc::new(small)]).is_err());
    }
}
