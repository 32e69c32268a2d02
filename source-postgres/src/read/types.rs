//! The Arrow type for each of PostgreSQL's. One that has no exact counterpart is text.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use chrono::{NaiveDateTime, NaiveTime};
use merge_core::Result;

use crate::wire::{Connection, ResultColumn, protocol_error, quote};

/// The ids of the types that are built in and are not text.
const BOOLEAN: u32 = 16;
const BYTEA: u32 = 17;
const BIGINT: u32 = 20;
const SMALLINT: u32 = 21;
const INTEGER: u32 = 23;
const OID: u32 = 26;
const REAL: u32 = 700;
const DOUBLE: u32 = 701;
const MONEY: u32 = 790;
const DATE: u32 = 1082;
const TIME: u32 = 1083;
const TIMESTAMP: u32 = 1114;
const TIMESTAMPTZ: u32 = 1184;
const NUMERIC: u32 = 1700;

/// The columns that are read.
#[derive(Clone)]
pub(crate) struct Columns {
    pub(crate) schema: SchemaRef,
    /// The positions of those of the type `money`, with the digits of their fraction.
    money: Vec<(usize, usize)>,
}

impl Columns {
    pub(crate) fn names(&self) -> Vec<&str> {
        self.schema.fields().iter().map(|field| field.name().as_str()).collect()
    }

    pub(crate) fn select_list(&self) -> String {
        self.names().into_iter().map(quote).collect::<Vec<_>>().join(", ")
    }

    /// The server's texts as texts that cast to the columns' types.
    pub(crate) fn plain(&self, mut texts: Vec<ArrayRef>) -> Vec<ArrayRef> {
        for &(position, scale) in &self.money {
            let amounts = texts[position].as_string::<i32>().iter().map(|text| Some(amount(text?, scale)));
            texts[position] = Arc::new(amounts.collect::<StringArray>());
        }
        for (field, texts) in self.schema.fields().iter().zip(&mut texts) {
            let own = texts.as_string::<i32>();
            if matches!(field.data_type(), DataType::Timestamp(_, Some(_)))
                && own.iter().any(|text| text.and_then(in_utc).is_some())
            {
                let times = own.iter().map(|text| text.map(|text| in_utc(text).unwrap_or_else(|| text.to_owned())));
                *texts = Arc::new(times.collect::<StringArray>());
            }
        }
        texts
    }
}

/// An instant in UTC, if its offset has seconds, as those of the old local times do.
fn in_utc(text: &str) -> Option<String> {
    let (time, offset) = text.split_at_checked(text.len().checked_sub("+00:00:00".len())?)?;
    let sign = [("+", 1), ("-", -1)].into_iter().find(|(mark, _)| offset.starts_with(mark))?.1;
    let offset = NaiveTime::parse_from_str(&offset[1..], "%T").ok()? - NaiveTime::MIN;
    let utc = NaiveDateTime::parse_from_str(time, "%F %T%.f").ok()?.checked_sub_signed(offset * sign)?;
    Some(format!("{utc}+00"))
}

/// Money as a number, in whichever language it is spelt. It always has all digits of its fraction.
fn amount(text: &str, scale: usize) -> String {
    let digits: String = text.chars().filter(char::is_ascii_digit).collect();
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    format!("{}{whole}.{fraction}0", if text.contains(['-', '(']) { "-" } else { "" })
}

/// What the catalog says of a type: the one that it is a domain over with its modifier, or that of its items.
#[derive(Clone, Copy)]
enum Layer {
    Domain(u32, i32),
    Array(u32),
    Plain,
}

/// The types that have been looked up.
#[derive(Default)]
pub(crate) struct Types(HashMap<u32, Layer>);

impl Types {
    pub(crate) fn columns(&mut self, connection: &mut Connection, described: &[&ResultColumn]) -> Result<Columns> {
        let (mut fields, mut money) = (Vec::new(), Vec::new());
        for (position, column) in described.iter().enumerate() {
            let data_type = match self.data_type(connection, column.type_id, column.modifier)? {
                _ if column.type_id == MONEY => {
                    let [scale] = connection.row("SELECT scale(0::money::numeric)")?;
                    let scale: i8 = scale.parse().map_err(|_| protocol_error())?;
                    money.push((position, scale.unsigned_abs().into()));
                    DataType::Decimal128(19, scale)
                }
                DataType::List(_) if has_dimensions(connection, column)? => DataType::Utf8,
                data_type => data_type,
            };
            fields.push(Field::new(&column.name, data_type, true));
        }
        Ok(Columns { schema: Arc::new(Schema::new(fields)), money })
    }

    fn data_type(&mut self, connection: &mut Connection, id: u32, modifier: i32) -> Result<DataType> {
        Ok(match id {
            BOOLEAN => DataType::Boolean,
            BYTEA => DataType::Binary,
            SMALLINT => DataType::Int16,
            INTEGER => DataType::Int32,
            BIGINT | OID => DataType::Int64,
            REAL => DataType::Float32,
            DOUBLE => DataType::Float64,
            DATE => DataType::Date32,
            TIME => DataType::Time64(TimeUnit::Microsecond),
            TIMESTAMP => DataType::Timestamp(TimeUnit::Microsecond, None),
            TIMESTAMPTZ => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            NUMERIC => decimal(modifier).unwrap_or(DataType::Utf8),
            _ => match self.layer(connection, id)? {
                Layer::Domain(base, own) => self.data_type(connection, base, own)?,
                Layer::Array(item) => match self.data_type(connection, item, modifier)? {
                    DataType::List(_) => DataType::Utf8,
                    item => DataType::new_list(item, true),
                },
                Layer::Plain => DataType::Utf8,
            },
        })
    }

    fn layer(&mut self, connection: &mut Connection, id: u32) -> Result<Layer> {
        if let Some(layer) = self.0.get(&id) {
            return Ok(*layer);
        }
        // An array of boxes has semicolons between its items.
        let [base, modifier, item] = connection.row(&format!(
            "SELECT typbasetype, typtypmod, CASE WHEN typinput = 'array_in'::regproc AND typdelim = ',' THEN typelem END \
            FROM pg_type WHERE oid = {id}"
        ))?;
        let layer = match (base.parse(), item.parse()) {
            (Ok(base @ 1..), _) => Layer::Domain(base, modifier.parse().map_err(|_| protocol_error())?),
            (_, Ok(item)) => Layer::Array(item),
            _ => Layer::Plain,
        };
        self.0.insert(id, layer);
        Ok(layer)
    }
}

/// Whether an array is declared with several dimensions.
fn has_dimensions(
    connection: &mut Connection,
    ResultColumn { origin: (table, number), .. }: &ResultColumn,
) -> Result<bool> {
    let sql = format!("SELECT FROM pg_attribute WHERE attrelid = {table} AND attnum = {number} AND attndims > 1");
    Ok(!connection.rows::<0>(&sql)?.is_empty())
}

/// The decimal that holds every value of a `numeric` with this modifier, if there is one.
fn decimal(modifier: i32) -> Option<DataType> {
    let packed = modifier.checked_sub(4).filter(|packed| *packed >= 0)?;
    // The scale has eleven bits, with a sign.
    let (precision, scale) = (packed >> 16, ((packed & 0x7ff) ^ 0x400) - 0x400);
    let (precision, scale) = if scale < 0 { (precision - scale, 0) } else { (precision.max(scale), scale) };
    (precision <= 38).then_some(DataType::Decimal128(precision as u8, scale as i8))
}

#[cfg(test)]
mod tests {
    #[test]
    fn money_is_read_in_any_language() {
        assert_eq!(super::amount("-$1,200.50", 2), "-1200.500");
        assert_eq!(super::amount("(1.200,50 €)", 2), "-1200.500");
        assert_eq!(super::amount("¥1,200", 0), "1200.0");
    }
}
