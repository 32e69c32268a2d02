//! Helps the dialects to turn a catalog's types into columns, and columns into types that SQL has.

use std::net::IpAddr;

use arrow::datatypes::{DataType, Field, TimeUnit};
use merge_core::{Column, Error};
use odbc_api::sys::SqlDataType;

pub(super) fn no_type(column: &Column) -> Error {
    Error::unsupported(
        format!("the database has no type for {}", column.data_type()),
        "create the table first, or make the column a string with --table-def",
    )
}

pub(super) fn cannot_widen(type_name: &str) -> Error {
    Error::unsupported(
        format!("the batch needs a wider type, but the column's is {type_name}"),
        "change the column's type yourself, or correct the value",
    )
}

/// The type that SQL has for an Arrow type. SQL has no unsigned or one-byte integers, so those take the next wider
/// type.
pub(super) fn signed(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Int8 | DataType::UInt8 => DataType::Int16,
        DataType::UInt16 => DataType::Int32,
        DataType::UInt32 => DataType::Int64,
        DataType::UInt64 => DataType::Decimal128(20, 0),
        DataType::List(item) => DataType::new_list(signed(item.data_type()), true),
        other => other.clone(),
    }
}

pub(super) fn with_signed_type(column: Column) -> Column {
    let data_type = signed(column.data_type());
    column.with_data_type(data_type)
}

pub(super) fn timestamp(is_zoned: bool) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, is_zoned.then(|| "UTC".into()))
}

/// The Arrow type for a database's decimal. Arrow's widest decimal keeps the scale and gives up leading digits, so that
/// nothing is rounded.
pub(super) fn decimal(precision: u32, scale: i32) -> DataType {
    DataType::Decimal128(precision.max(scale.max(1).unsigned_abs()).min(38) as u8, scale.clamp(-38, 38) as i8)
}

/// The type for one of ODBC's, and its size. The database's own name for it is in lower case.
pub(super) fn of_odbc(
    sql_type: SqlDataType,
    own_name: &str,
    size: Option<i32>,
    digits: i32,
) -> (DataType, Option<i32>) {
    match sql_type {
        _ if own_name.starts_with("bool") => (DataType::Boolean, None),
        SqlDataType::EXT_BIT => (DataType::Boolean, None),
        SqlDataType::EXT_TINY_INT | SqlDataType::SMALLINT => (DataType::Int16, None),
        SqlDataType::INTEGER => (DataType::Int32, None),
        SqlDataType::EXT_BIG_INT => (DataType::Int64, None),
        SqlDataType::REAL => (DataType::Float32, None),
        SqlDataType::FLOAT | SqlDataType::DOUBLE => (DataType::Float64, None),
        SqlDataType::DECIMAL | SqlDataType::NUMERIC => (decimal(size.unwrap_or(38).unsigned_abs(), digits), None),
        SqlDataType::CHAR | SqlDataType::VARCHAR | SqlDataType::EXT_W_CHAR | SqlDataType::EXT_W_VARCHAR => {
            (DataType::Utf8, size)
        }
        SqlDataType::EXT_BINARY | SqlDataType::EXT_VAR_BINARY | SqlDataType::EXT_LONG_VAR_BINARY => {
            (DataType::Binary, None)
        }
        SqlDataType::DATE => (DataType::Date32, None),
        SqlDataType::TIME => (DataType::Time64(TimeUnit::Microsecond), Some(digits)),
        SqlDataType::TIMESTAMP => (timestamp(false), Some(digits)),
        _ => (DataType::Utf8, None),
    }
}

/// A type's name in lower case without its arguments, and those: `Decimal(10, 2) unsigned` gives `decimal unsigned` and 10, 2.
pub(super) fn parse_type(text: &str) -> (String, Vec<i32>) {
    let text = text.to_lowercase();
    match text.split_once('(').and_then(|(name, rest)| Some((name, rest.rsplit_once(')')?))) {
        Some((name, (arguments, rest))) => (
            format!("{}{rest}", name.trim()),
            arguments.split(',').filter_map(|number| number.trim().parse().ok()).collect(),
        ),
        None => (text, Vec::new()),
    }
}

/// A column with the limit that its size sets. `size` is the type's first argument: a length, or the digits after the
/// second.
pub(super) fn sized_column(name: &str, data_type: DataType, size: Option<i32>, is_nullable: bool) -> Column {
    let column = Column::new(Field::new(name, data_type, is_nullable));
    match (column.item_type(), size.and_then(|size| usize::try_from(size).ok())) {
        (DataType::Utf8 | DataType::Binary, Some(length @ 1..)) if !column.data_type().is_nested() => {
            column.with_max_length(length)
        }
        (DataType::Timestamp(..) | DataType::Time64(_), Some(digits @ ..6)) => {
            column.with_fraction_digits(digits as u8)
        }
        _ => column,
    }
}

pub(super) fn marked(column: Column, is_numbered: bool, is_computed: bool) -> Column {
    let column = if is_numbered { column.numbered() } else { column };
    if is_computed { column.computed() } else { column }
}

/// Whether only the same values of the column are equal. For databases whose collations we do not look into: only text
/// can be equal without being the same.
pub(super) fn is_exact_type(column: &Column) -> bool {
    !matches!(column.data_type(), DataType::Utf8 | DataType::Binary | DataType::List(_))
}

/// The sort key of text that is padded with spaces.
pub(super) fn without_padding(text: &str) -> String {
    text.trim_end_matches(' ').to_owned()
}

/// The sort key of an IP address or a network: by its family, its network, the length of its mask, and its host.
pub(super) fn address_order(text: &str) -> String {
    let (address, mask) = text.split_once('/').map_or((text, None), |(address, mask)| (address, mask.parse().ok()));
    let bits = match address.parse() {
        Ok(IpAddr::V4(address)) => format!("{:032b}", address.to_bits()),
        Ok(IpAddr::V6(address)) => format!("{:0128b}", address.to_bits()),
        Err(_) => return text.to_owned(),
    };
    format!("{:03}{} {bits}", bits.len(), &bits[..mask.unwrap_or(bits.len()).min(bits.len())])
}
