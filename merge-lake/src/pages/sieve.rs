//! A bit for each value that one key column of a batch has, by which most stored rows are ruled out as they lie in a page.

use std::hash::BuildHasher;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use foldhash::fast::RandomState;

/// It passes every value that it was made of, and about one in a hundred of the others.
pub(crate) struct Sieve {
    words: Vec<u64>,
    /// The number of bits is two to this power.
    power: u32,
    hasher: RandomState,
}

/// Whether Parquet stores the type's values as the integers or the bytes that they are.
pub(crate) fn is_siftable(data_type: &DataType) -> bool {
    data_type.is_signed_integer()
        || matches!(
            data_type,
            DataType::Date32 | DataType::Timestamp(TimeUnit::Microsecond, _) | DataType::Utf8 | DataType::Binary
        )
}

impl Sieve {
    /// The sieve of a column that is [siftable](is_siftable) and has no NULL.
    pub(crate) fn new(pieces: &[&ArrayRef]) -> Option<Self> {
        let count: usize = pieces.iter().map(|values| values.len()).sum();
        let power = (count.max(1).ilog2() + 7).clamp(16, 25);
        let mut sieve = Self { words: vec![0; 1 << (power - 6)], power, hasher: RandomState::default() };
        for values in pieces {
            if matches!(values.data_type(), DataType::Utf8 | DataType::Binary) {
                let values = cast(values, &DataType::Binary).ok()?;
                values.as_binary::<i32>().iter().flatten().for_each(|bytes| sieve.set(sieve.bit_of_bytes(bytes)));
            } else {
                let values = cast(values, &DataType::Int64).ok()?;
                values
                    .as_primitive::<Int64Type>()
                    .values()
                    .iter()
                    .for_each(|own| sieve.set(sieve.bit_of_integer(*own)));
            }
        }
        Some(sieve)
    }

    /// About how many distinct values it was made of.
    pub(crate) fn distinct_values(&self) -> u32 {
        self.words.iter().map(|word| word.count_ones()).sum()
    }

    #[inline]
    pub(super) fn passes_integer(&self, value: i64) -> bool {
        self.is_set(self.bit_of_integer(value))
    }

    #[inline]
    pub(super) fn passes_bytes(&self, value: &[u8]) -> bool {
        self.is_set(self.bit_of_bytes(value))
    }

    /// Only the high bits are hashed. Near values so have near bits, and a sorted column goes through in order.
    #[inline]
    fn bit_of_integer(&self, value: i64) -> u64 {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let value = value.cast_unsigned();
        value.wrapping_add((value >> self.power).wrapping_mul(GOLDEN_RATIO) >> 32)
    }

    #[inline]
    fn bit_of_bytes(&self, value: &[u8]) -> u64 {
        self.hasher.hash_one(value)
    }

    fn set(&mut self, bit: u64) {
        let word = (bit >> 6) as usize & (self.words.len() - 1);
        self.words[word] |= 1 << (bit & 63);
    }

    #[inline]
    fn is_set(&self, bit: u64) -> bool {
        self.words[(bit >> 6) as usize & (self.words.len() - 1)] >> (bit & 63) & 1 == 1
    }
}
