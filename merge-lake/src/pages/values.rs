//! Values in Parquet's plain encoding, as bytes: where each one is, and how they are ordered.

use std::ops::Range;

use bytes::Bytes;
use parquet::basic::{ConvertedType, Type};
use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::types::ColumnDescriptor;

/// Longer bounds are cut, as the Arrow writer's are.
const BOUND_BYTES: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Int32,
    Int64,
    Float,
    Double,
    /// Of so many bytes, the highest first.
    Decimal(usize),
    Text,
    Binary,
}

/// The smallest and the largest of some values.
pub(super) type Bounds = (Vec<u8>, Vec<u8>);

pub(super) struct Plain {
    bytes: Bytes,
    /// Of values that have a fixed one.
    width: usize,
    /// Of the others: where the length of each is, and then their end.
    starts: Vec<u32>,
}

impl Plain {
    /// `None` if there are fewer than `count`.
    pub(super) fn new(kind: Kind, bytes: Bytes, count: usize) -> Option<Self> {
        let width = match kind {
            Kind::Int32 | Kind::Float => 4,
            Kind::Int64 | Kind::Double => 8,
            Kind::Decimal(width) => width,
            Kind::Text | Kind::Binary => 0,
        };
        let (mut starts, mut end) = (Vec::new(), count * width);
        if width == 0 {
            starts.reserve(count.min(bytes.len()) + 1);
            for _ in 0..count {
                starts.push(end as u32);
                end += 4 + u32::from_le_bytes(*bytes.get(end..)?.first_chunk()?) as usize;
            }
            starts.push(u32::try_from(end).ok()?);
        }
        (end <= bytes.len()).then(|| Self { bytes: bytes.slice(..end), width, starts })
    }

    #[inline]
    pub(super) fn get(&self, nth: usize) -> &[u8] {
        &self.span(&(nth..nth + 1))[if self.width == 0 { 4 } else { 0 }..]
    }

    /// A value of a kind that has this `WIDTH`.
    #[inline]
    pub(super) fn fixed<const WIDTH: usize>(&self, nth: usize) -> [u8; WIDTH] {
        self.bytes.as_chunks().0[nth]
    }

    /// Some values, still encoded.
    #[inline]
    pub(super) fn span(&self, values: &Range<usize>) -> &[u8] {
        match self.width {
            0 => &self.bytes[self.starts[values.start] as usize..self.starts[values.end] as usize],
            width => &self.bytes[values.start * width..values.end * width],
        }
    }
}

impl Kind {
    pub(super) fn of(column: &ColumnDescriptor) -> Option<Self> {
        match (column.physical_type(), column.converted_type()) {
            (Type::INT32, _) => Some(Self::Int32),
            (Type::INT64, _) => Some(Self::Int64),
            (Type::FLOAT, _) => Some(Self::Float),
            (Type::DOUBLE, _) => Some(Self::Double),
            (Type::FIXED_LEN_BYTE_ARRAY, ConvertedType::DECIMAL) if (1..=16).contains(&column.type_length()) => {
                Some(Self::Decimal(column.type_length() as usize))
            }
            (Type::BYTE_ARRAY, ConvertedType::UTF8) => Some(Self::Text),
            (Type::BYTE_ARRAY, ConvertedType::NONE) => Some(Self::Binary),
            _ => None,
        }
    }

    /// `None` if there are no values. NaN is beyond all numbers, on the side of its sign.
    pub(super) fn bounds<'a>(self, values: impl Iterator<Item = &'a [u8]>) -> Option<Bounds> {
        // In two's complement, flipping the rest of a negative float's bits puts it in its place.
        let in_order = |bits: i64| bits ^ (bits >> 63) & i64::MAX;
        match self {
            Self::Int32 => extremes(values, |value| i32::from_le_bytes(array(value))),
            Self::Int64 => extremes(values, |value| i64::from_le_bytes(array(value))),
            Self::Float => extremes(values, |value| in_order(i32::from_le_bytes(array(value)).into())),
            Self::Double => extremes(values, |value| in_order(i64::from_le_bytes(array(value)))),
            Self::Decimal(_) => extremes(values, |value| i128::from_be_bytes(array(value))),
            // The first bytes as a number settle nearly every comparison.
            Self::Text | Self::Binary => {
                let (lower, upper) = extremes(values, |value| (u64::from_be_bytes(array(value)), value))?;
                // Only the start of a long one is stored, unless no short value is above it.
                let start = |value: &[u8]| value[..value.len().min(2 * BOUND_BYTES)].to_vec();
                let has_short_bound = upper.len() > 2 * BOUND_BYTES && self.above(start(&upper)) != start(&upper);
                Some((start(&lower), if has_short_bound { start(&upper) } else { upper }))
            }
        }
    }

    /// Bounds as the format wants them stored, or `None` if it has no place for them, as with NaN.
    pub(super) fn to_stored(self, (mut lower, mut upper): Bounds) -> Option<Bounds> {
        if matches!(self, Self::Text | Self::Binary) {
            return Some((self.prefix(&lower).to_vec(), self.above(upper)));
        }
        for (bound, sign_of_zero) in [(&mut lower, 0x80), (&mut upper, 0)] {
            let number = match self {
                Self::Float => f32::from_le_bytes(array(bound)).into(),
                Self::Double => f64::from_le_bytes(array(bound)),
                _ => break,
            };
            if number.is_nan() {
                return None;
            } else if number == 0.0 {
                *bound.last_mut()? = sign_of_zero;
            }
        }
        Some((lower, upper))
    }

    pub(super) fn statistics(self, bounds: Option<Bounds>, nulls: u64) -> Option<Statistics> {
        fn of<T>(stored: Option<Bounds>, exact: [bool; 2], nulls: u64, read: fn(Vec<u8>) -> T) -> ValueStatistics<T> {
            let (lower, upper) = stored.map(|(lower, upper)| (read(lower), read(upper))).unzip();
            ValueStatistics::new(lower, upper, None, Some(nulls), false)
                .with_min_is_exact(exact[0])
                .with_max_is_exact(exact[1])
        }
        let exact =
            bounds.as_ref().map_or([false; 2], |(lower, upper)| [lower, upper].map(|own| own.len() <= BOUND_BYTES));
        let stored = bounds.map_or(Some(None), |bounds| self.to_stored(bounds).map(Some))?;
        Some(match self {
            Self::Int32 => of(stored, exact, nulls, |bytes| i32::from_le_bytes(array(&bytes))).into(),
            Self::Int64 => of(stored, exact, nulls, |bytes| i64::from_le_bytes(array(&bytes))).into(),
            Self::Float => of(stored, exact, nulls, |bytes| f32::from_le_bytes(array(&bytes))).into(),
            Self::Double => of(stored, exact, nulls, |bytes| f64::from_le_bytes(array(&bytes))).into(),
            Self::Decimal(_) => of(stored, exact, nulls, FixedLenByteArray::from).into(),
            Self::Text | Self::Binary => of(stored, exact, nulls, ByteArray::from).into(),
        })
    }

    fn prefix(self, value: &[u8]) -> &[u8] {
        let start = &value[..value.len().min(BOUND_BYTES)];
        match self {
            Self::Text if value.len() > BOUND_BYTES => {
                start.utf8_chunks().next().map_or(&[], |own| own.valid().as_bytes())
            }
            _ => start,
        }
    }

    /// A short value that is not below `value`, or else `value` itself.
    fn above(self, value: Vec<u8>) -> Vec<u8> {
        if value.len() <= BOUND_BYTES {
            return value;
        }
        let prefix = self.prefix(&value);
        let raised = match std::str::from_utf8(prefix).ok().filter(|_| self == Self::Text) {
            Some(text) => text.char_indices().rev().find_map(|(at, last)| {
                Some(format!("{}{}", &text[..at], char::from_u32(u32::from(last) + 1)?).into_bytes())
            }),
            None => {
                prefix.iter().rposition(|byte| *byte < u8::MAX).map(|at| [&prefix[..at], &[prefix[at] + 1]].concat())
            }
        };
        raised.unwrap_or(value)
    }
}

/// The first bytes, and zeros for those that are missing.
#[inline]
fn array<const LENGTH: usize>(value: &[u8]) -> [u8; LENGTH] {
    value.first_chunk().copied().unwrap_or_else(|| std::array::from_fn(|nth| value.get(nth).copied().unwrap_or(0)))
}

fn extremes<'a, K: Ord + Copy>(
    mut values: impl Iterator<Item = &'a [u8]>,
    key: impl Fn(&'a [u8]) -> K,
) -> Option<Bounds> {
    let first = values.next().map(|value| (key(value), value))?;
    let (mut lower, mut upper) = (first, first);
    values.for_each(|value| match key(value) {
        own if own < lower.0 => lower = (own, value),
        own if own > upper.0 => upper = (own, value),
        _ => {}
    });
    Some((lower.1.to_vec(), upper.1.to_vec()))
}
