//! The one type that stands for all of Arrow's layouts of a kind of value.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};

/// The type that a new table gets for incoming values: one layout per kind of value, times in
/// microseconds, and NULL allowed inside.
pub(crate) fn plain_type(data_type: &DataType) -> DataType {
    use DataType as T;
    let member = |field: &FieldRef| Field::new(field.name(), plain_type(field.data_type()), true);
    match data_type {
        T::Null | T::LargeUtf8 | T::Utf8View => T::Utf8,
        T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_) => T::Binary,
        T::Float16 => T::Float32,
        T::Decimal32(digits, scale) | T::Decimal64(digits, scale) => T::Decimal128(*digits, *scale),
        T::Decimal256(digits @ ..=38, scale) => T::Decimal128(*digits, *scale),
        T::Date64 => T::Date32,
        T::Time32(_) | T::Time64(_) => T::Time64(TimeUnit::Microsecond),
        T::Timestamp(_, zone) => T::Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| "UTC".into())),
        T::Dictionary(_, values) => plain_type(values),
        T::RunEndEncoded(_, values) => plain_type(values.data_type()),
        T::List(item) | T::LargeList(item) | T::FixedSizeList(item, _) | T::ListView(item) | T::LargeListView(item) => {
            T::new_list(plain_type(item.data_type()), true)
        }
        T::Struct(fields) => T::Struct(fields.iter().map(member).collect()),
        T::Map(entries, _) => match entries.data_type() {
            T::Struct(pair) if pair.len() == 2 => {
                let key = Field::new("key", plain_type(pair[0].data_type()), false);
                T::Map(
                    Arc::new(Field::new_struct("entries", vec![key, member(&pair[1]).with_name("value")], false)),
                    false,
                )
            }
            _ => data_type.clone(),
        },
        other => other.clone(),
    }
}
