//! The one type that stands for all of Arrow's layouts of a kind of value.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};

/// Whether it is a type of whole numbers. Some databases have only decimals for those.
pub(crate) fn is_whole(data_type: &DataType) -> bool {
    data_type.is_integer() || matches!(data_type, DataType::Decimal128(_, 0))
}

/// The type that a new table gets for incoming values: one layout per kind of value, times in
/// microseconds, and NULL allowed inside.
pub fn plain_type(data_type: &DataType) -> DataType {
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
        T::Union(branches, _) => {
            let types = branches.iter().map(|(_, branch)| branch.data_type()).filter(|own| !own.is_null());
            types.map(plain_type).reduce(|one, other| common_type(&one, &other)).unwrap_or(T::Utf8)
        }
        other => other.clone(),
    }
}

/// The type for a new column that gets values of both types. If no other is made for both, that is text.
pub fn common_type(one: &DataType, other: &DataType) -> DataType {
    use DataType as T;
    let digits = |data_type: &T| match data_type {
        T::Decimal128(precision, scale) => Some((i16::from(*precision) - i16::from(*scale), (*scale).max(0))),
        whole => whole.is_integer().then_some((20, 0)),
    };
    match (plain_type(one), plain_type(other)) {
        (one, other) if one == other => one,
        (one, other) if [&one, &other].iter().all(|own| own.is_integer() && **own != T::UInt64) => T::Int64,
        (one, other) if let Some(((whole, scale), (more, finer))) = digits(&one).zip(digits(&other)) => {
            let scale = scale.max(finer);
            T::Decimal128((whole.max(more) + i16::from(scale)).clamp(1, 38) as u8, scale)
        }
        (one, other) if one.is_numeric() && other.is_numeric() => T::Float64,
        (T::Date32, time @ T::Timestamp(..)) | (time @ T::Timestamp(..), T::Date32) => time,
        (T::Timestamp(unit, zone), T::Timestamp(_, other)) => T::Timestamp(unit, zone.or(other)),
        (T::List(one), T::List(other)) => T::new_list(common_of(&one, &other), true),
        (T::Struct(one), T::Struct(other)) => {
            let merged = one.iter().map(|member| match other.find(member.name()) {
                Some((_, twin)) => Arc::new(Field::new(member.name(), common_of(member, twin), true)),
                None => Arc::clone(member),
            });
            let added = other.iter().filter(|member| one.find(member.name()).is_none()).cloned();
            T::Struct(merged.chain(added).collect())
        }
        _ => T::Utf8,
    }
}

fn common_of(one: &Field, other: &Field) -> DataType {
    common_type(one.data_type(), other.data_type())
}
