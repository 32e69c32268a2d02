//! Single values, as partitions and bounds have them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use merge_core::kit::cast_exactly;

use super::schema::Primitive;

/// A value without its type, so that it stays the same when its column is promoted. Those of one type are in its order.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Datum {
    Boolean(bool),
    /// Also dates and times.
    Integer(i64),
    /// Made by [`Self::float`].
    Float(i64),
    /// Its digits, without the point.
    Decimal(i128),
    /// Also texts and UUIDs.
    Bytes(Vec<u8>),
}

/// Turns a double's bits into an integer of the same order, and back.
fn in_order(bits: i64) -> i64 {
    bits ^ (bits >> 63 & i64::MAX)
}

pub(super) fn float_of(ordered: i64) -> f64 {
    f64::from_bits(in_order(ordered).cast_unsigned())
}

/// A number in the fewest bytes of two's complement, the highest first.
pub(super) fn shortest_bytes(number: i128) -> Vec<u8> {
    let spare_bits = if number < 0 { number.leading_ones() } else { number.leading_zeros() } - 1;
    number.to_be_bytes()[spare_bits as usize / 8..].to_vec()
}

impl Datum {
    pub(super) fn float(value: f64) -> Self {
        Self::Float(in_order(if value.is_nan() { f64::NAN } else { value }.to_bits().cast_signed()))
    }

    pub(super) fn decimal(bytes: &[u8]) -> Option<Self> {
        let mut all = [if *bytes.first()? < 0x80 { 0 } else { 0xff }; 16];
        all[16_usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
        Some(Self::Decimal(i128::from_be_bytes(all)))
    }

    pub(super) fn is_nan(&self) -> bool {
        matches!(self, Self::Float(ordered) if float_of(*ordered).is_nan())
    }

    /// One of some values in a [stored type](Primitive::stored_type), unless it is NULL.
    pub(super) fn of_row(values: &ArrayRef, row: usize) -> Option<Self> {
        let value = values.is_valid(row).then(|| values.slice(row, 1))?;
        let to = |data_type| cast(&value, &data_type).ok();
        Some(match value.data_type() {
            DataType::Boolean => Self::Boolean(value.as_boolean().value(0)),
            DataType::Decimal128(..) => Self::Decimal(value.as_primitive::<Decimal128Type>().value(0)),
            own if own.is_floating() => Self::float(to(DataType::Float64)?.as_primitive::<Float64Type>().value(0)),
            own if own.is_primitive() => Self::Integer(to(DataType::Int64)?.as_primitive::<Int64Type>().value(0)),
            _ => Self::Bytes(to(DataType::Binary)?.as_binary::<i32>().value(0).to_vec()),
        })
    }

    /// The value as an array of one, in the type that rows have. `None` if it is not of that type.
    pub(super) fn to_array(&self, of: Primitive) -> Option<ArrayRef> {
        let plain: ArrayRef = match (self, of) {
            (Self::Boolean(value), _) => Arc::new(BooleanArray::from(vec![*value])),
            (Self::Integer(value), _) => Arc::new(Int64Array::from(vec![*value])),
            (Self::Float(ordered), _) => Arc::new(Float64Array::from(vec![float_of(*ordered)])),
            (Self::Decimal(digits), Primitive::Decimal(precision, scale)) => {
                Arc::new(Decimal128Array::from(vec![*digits]).with_precision_and_scale(precision, scale).ok()?)
            }
            (Self::Decimal(_), _) => return None,
            (Self::Bytes(bytes), _) => Arc::new(BinaryArray::from_iter_values([bytes])),
        };
        let stored = cast(&plain, &of.stored_type()).ok().filter(|stored| stored.is_valid(0))?;
        cast_exactly(&stored, &of.data_type()).ok()
    }

    /// Its binary form.
    pub(super) fn to_bytes(&self, of: Primitive) -> Vec<u8> {
        match (self, of) {
            (Self::Boolean(value), _) => vec![u8::from(*value)],
            (Self::Integer(value), Primitive::Int | Primitive::Date) => (*value as i32).to_le_bytes().to_vec(),
            (Self::Integer(value), _) => value.to_le_bytes().to_vec(),
            (Self::Float(ordered), Primitive::Float) => (float_of(*ordered) as f32).to_le_bytes().to_vec(),
            (Self::Float(ordered), _) => float_of(*ordered).to_le_bytes().to_vec(),
            (Self::Decimal(digits), _) => shortest_bytes(*digits),
            (Self::Bytes(bytes), _) => bytes.clone(),
        }
    }

    /// A bound from its binary form, unless the type is one whose bounds are of no sure use. Java orders UUIDs in two ways.
    pub(super) fn of_bound(bytes: &[u8], of: Primitive) -> Option<Self> {
        let (short, long) = (bytes.try_into().map(i32::from_le_bytes), bytes.try_into().map(i64::from_le_bytes));
        match of {
            Primitive::Int | Primitive::Date => short.ok().map(|value| Self::Integer(value.into())),
            Primitive::Long => long.or(short.map(i64::from)).ok().map(Self::Integer),
            Primitive::Time | Primitive::Timestamp { .. } => long.ok().map(Self::Integer),
            Primitive::Decimal(..) => Self::decimal(bytes),
            Primitive::String | Primitive::Binary => Some(Self::Bytes(bytes.to_vec())),
            Primitive::Boolean | Primitive::Float | Primitive::Double | Primitive::Uuid | Primitive::Fixed(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_takes_the_fewest_bytes_that_keep_its_sign() {
        for (number, bytes) in [(0, &[0][..]), (127, &[127]), (128, &[0, 128]), (-128, &[128]), (-129, &[255, 127])] {
            assert_eq!(shortest_bytes(number), bytes);
            assert_eq!(Datum::decimal(bytes), Some(Datum::Decimal(number)));
        }
    }

    #[test]
    fn floats_keep_their_order() {
        let floats = [f64::NEG_INFINITY, -1.5, -0.0, 0.0, 1e-300, 2.0, f64::NAN].map(Datum::float);
        assert!(floats.is_sorted_by(|left, right| left < right));
    }
}
