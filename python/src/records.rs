//! Lays plain Python values out as Arrow columns, each in the type that all of its values have.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Float64Array, Int64Array, ListArray, NullArray, RecordBatch,
    RecordBatchOptions, RecordBatchReader, StringArray, StructArray,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use merge_core::kit::{DEEPEST_NESTING, cast_exactly};
use merge_core::{Chunk, Error, Input};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyCapsule, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

use crate::capsules;

/// Why values have not become a column: they do not fit one, or their own code has raised an exception.
pub(crate) enum Failure {
    Refused(Error),
    Raised(PyErr),
}

impl Failure {
    fn in_column(self, name: &str) -> Self {
        match self {
            Self::Refused(error) => Self::Refused(error.in_column(name)),
            raised => raised,
        }
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Raised(error)
    }
}

impl From<arrow::error::ArrowError> for Failure {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::Refused(error.into())
    }
}

type Result<T> = std::result::Result<T, Failure>;
type Object<'py> = Bound<'py, PyAny>;

/// One value. A decimal, a date or a time is held as its text.
enum Cell<'py> {
    Omitted,
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
    Spelt(Spelt, String),
    List(Vec<Self>),
    Record(Bound<'py, PyDict>),
}

#[derive(Clone, Copy, PartialEq)]
enum Spelt {
    Decimal,
    Date,
    Time,
    Timestamp,
    Instant,
}

/// The rows of a list of dictionaries. A member that one leaves out is unchanged.
pub(crate) fn of_records(records: &Object) -> Result<Chunk> {
    let rows = records.try_iter()?.map(|record| cell(&record?, 0)).collect::<Result<Vec<_>>>()?;
    if let Some(row) = rows.iter().position(|row| !matches!(row, Cell::Record(_))) {
        return Err(refuse(format!("row {} is no dictionary", row + 1), "give each row as one"));
    }
    chunk(members(&rows, 0)?, rows.len())
}

/// The rows of a dictionary of columns. Each is a list of values, or the capsule of a stream with that one column.
pub(crate) fn of_columns(columns: &Bound<PyDict>) -> Result<Chunk> {
    let mut laid_out: Vec<(Field, ArrayRef)> = Vec::new();
    for (name, values) in columns {
        let name = name.str()?.to_string();
        let own = match values.cast::<PyCapsule>() {
            Ok(capsule) => only_column(capsule).map(|(field, values)| (field.with_name(&name), values)),
            Err(_) => values
                .try_iter()?
                .map(|own| cell(&own?, 0))
                .collect::<Result<_>>()
                .and_then(|own| column(&name, own, 0)),
        };
        let (field, values) = own.map_err(|failure| failure.in_column(&name))?;
        if laid_out.first().is_some_and(|(_, first)| first.len() != values.len()) {
            return Err(refuse(format!("the column `{name}` has another length than the first"), "fill it up"));
        }
        laid_out.push((field, values));
    }
    let count = laid_out.first().map_or(0, |(_, values)| values.len());
    batch(laid_out, count).map(Chunk::from)
}

fn only_column(capsule: &Bound<PyCapsule>) -> Result<(Field, ArrayRef)> {
    let stream = capsules::import(capsule)??;
    let schema = stream.schema();
    let rows = capsule.py().detach(|| concat_batches(&schema, &stream.collect::<std::result::Result<Vec<_>, _>>()?))?;
    Ok((schema.field(0).clone(), Arc::clone(rows.column(0))))
}

fn chunk(columns: Vec<(String, Vec<Cell>)>, count: usize) -> Result<Chunk> {
    let (mut laid_out, mut omitted) = (Vec::new(), Vec::new());
    for (name, cells) in columns {
        let is_omitted: BooleanBuffer = cells.iter().map(|cell| matches!(cell, Cell::Omitted)).collect();
        laid_out.push(column(&name, cells, 0).map_err(|failure| failure.in_column(&name))?);
        omitted.extend((is_omitted.count_set_bits() > 0).then_some((name, is_omitted)));
    }
    let rows = Chunk::from(batch(laid_out, count)?);
    omitted
        .into_iter()
        .try_fold(rows, |rows, (name, cells)| rows.with_unchanged(&name, cells))
        .map_err(Failure::Refused)
}

fn batch(columns: Vec<(Field, ArrayRef)>, count: usize) -> Result<RecordBatch> {
    let (fields, arrays): (Vec<Field>, _) = columns.into_iter().unzip();
    let options = RecordBatchOptions::new().with_row_count(Some(count));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?)
}

/// The cells of each member that any of the records has.
fn members<'py>(records: &[Cell<'py>], depth: usize) -> Result<Vec<(String, Vec<Cell<'py>>)>> {
    let (mut columns, mut positions) = (Vec::<(String, Vec<Cell>)>::new(), HashMap::<String, usize>::new());
    for (row, record) in records.iter().enumerate() {
        let Cell::Record(record) = record else { continue };
        for (name, value) in record {
            let name = name.str()?;
            let name = name.to_str()?;
            let position = positions.get(name).copied().unwrap_or_else(|| {
                columns.push((name.to_owned(), Vec::new()));
                *positions.entry(name.to_owned()).or_insert(columns.len() - 1)
            });
            let cells = &mut columns[position].1;
            if cells.len() > row {
                return Err(refuse(format!("a dictionary has two keys that read `{name}`"), "rename one of them"));
            }
            cells.resize_with(row, || Cell::Omitted);
            cells.push(cell(&value, depth).map_err(|failure| match failure {
                Failure::Refused(error) if depth == 0 => {
                    Failure::Refused(error.within(&format!("row {}", row + 1)).in_column(name))
                }
                other => other,
            })?);
        }
    }
    columns.iter_mut().for_each(|(_, cells)| cells.resize_with(records.len(), || Cell::Omitted));
    Ok(columns)
}

fn cell<'py>(value: &Object<'py>, depth: usize) -> Result<Cell<'py>> {
    if depth > DEEPEST_NESTING {
        return Err(refuse(format!("a value is nested over {DEEPEST_NESTING} deep"), "give it as JSON text"));
    }
    Ok(match value {
        _ if value.is_none() => Cell::Null,
        _ if let Ok(flag) = value.cast::<PyBool>() => Cell::Boolean(flag.is_true()),
        _ if value.is_instance_of::<PyInt>()
            && let Ok(number) = value.extract() =>
        {
            Cell::Integer(number)
        }
        _ if let Ok(number) = value.cast::<PyFloat>() => Cell::Float(number.value()),
        _ if let Ok(text) = value.cast::<PyString>() => match text.to_str() {
            Ok(text) => Cell::Text(text.to_owned()),
            Err(_) => {
                return Err(refuse("a text has a lone surrogate".to_owned(), "decode it with the right encoding"));
            }
        },
        _ if let Ok(bytes) = value.cast::<PyBytes>() => Cell::Bytes(bytes.as_bytes().to_vec()),
        _ if let Ok(record) = value.cast::<PyDict>() => Cell::Record(record.clone()),
        _ if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() => {
            Cell::List(value.try_iter()?.map(|item| cell(&item?, depth + 1)).collect::<Result<_>>()?)
        }
        _ => return other_cell(value, depth),
    })
}

/// A value of a type that the package knows by its Python class.
fn other_cell<'py>(value: &Object<'py>, depth: usize) -> Result<Cell<'py>> {
    static CLASSIFY: pyo3::sync::PyOnceLock<Py<PyAny>> = pyo3::sync::PyOnceLock::new();
    let (kind, plain): (String, Object) =
        CLASSIFY.import(value.py(), "mergesink._values", "classify")?.call1((value,))?.extract()?;
    let spelt = match kind.as_str() {
        "plain" => return cell(&plain, depth + 1),
        "decimal" => Spelt::Decimal,
        "date" => Spelt::Date,
        "time" => Spelt::Time,
        "timestamp" => Spelt::Timestamp,
        "instant" => Spelt::Instant,
        _ => {
            return Err(refuse(
                format!("no column can hold a value of the type {plain}"),
                "convert it to text or a number",
            ));
        }
    };
    Ok(Cell::Spelt(spelt, plain.extract()?))
}

fn column(name: &str, mut cells: Vec<Cell>, depth: usize) -> Result<(Field, ArrayRef)> {
    let is_nan = |cell: &Cell| matches!(cell, Cell::Float(number) if number.is_nan());
    let is_absent = |cell: &Cell| matches!(cell, Cell::Null | Cell::Omitted);
    // Among text, dates or the like, NaN is pandas' mark for no value.
    if cells.iter().any(|cell| !is_absent(cell) && !matches!(cell, Cell::Float(_) | Cell::Integer(_))) {
        cells.iter_mut().filter(|cell| is_nan(cell)).for_each(|cell| *cell = Cell::Null);
    }
    let nulls: NullBuffer = cells.iter().map(|cell| !is_absent(cell)).collect();
    let all = |is_such: fn(&Cell) -> bool| cells.iter().all(|cell| is_absent(cell) || is_such(cell));
    macro_rules! collect {
        ($array:ty, $($pattern:pat => $value:expr),+) => {
            Arc::new(cells.iter().map(|cell| match cell { $($pattern => Some($value),)+ _ => None }).collect::<$array>())
        };
    }
    let values: ArrayRef = if all(|_| false) {
        Arc::new(NullArray::new(cells.len()))
    } else if all(|cell| matches!(cell, Cell::Boolean(_))) {
        collect!(BooleanArray, Cell::Boolean(flag) => *flag)
    } else if all(|cell| matches!(cell, Cell::Integer(_))) {
        collect!(Int64Array, Cell::Integer(number) => *number)
    } else if all(|cell| matches!(cell, Cell::Float(_) | Cell::Integer(-9_007_199_254_740_992..=9_007_199_254_740_992)))
    {
        collect!(Float64Array, Cell::Float(number) => *number, Cell::Integer(number) => *number as f64)
    } else if all(|cell| matches!(cell, Cell::Text(_))) {
        collect!(StringArray, Cell::Text(text) => text)
    } else if all(|cell| matches!(cell, Cell::Bytes(_))) {
        collect!(BinaryArray, Cell::Bytes(bytes) => bytes)
    } else if all(|cell| matches!(cell, Cell::List(_))) {
        let lists = cells.into_iter().map(|cell| if let Cell::List(items) = cell { items } else { Vec::new() });
        let lists: Vec<Vec<Cell>> = lists.collect();
        let offsets = OffsetBuffer::from_lengths(lists.iter().map(Vec::len));
        let (_, items) = column("item", lists.into_iter().flatten().collect(), depth + 1)?;
        let field = Field::new_list_field(items.data_type().clone(), true);
        Arc::new(ListArray::try_new(field.into(), offsets, items, Some(nulls))?)
    } else if all(|cell| matches!(cell, Cell::Record(_))) {
        let own = members(&cells, depth + 1)?.into_iter().map(|(name, cells)| column(&name, cells, depth + 1));
        let (fields, arrays): (Vec<Field>, _) = own.collect::<Result<Vec<_>>>()?.into_iter().unzip();
        Arc::new(StructArray::try_new_with_length(fields.into(), arrays, Some(nulls), cells.len())?)
    } else {
        return spelt_column(name, &cells, depth);
    };
    Ok((Field::new(name, values.data_type().clone(), true), values))
}

/// A column of decimals, dates or times. Where no one type holds all values, it is text that the table's type parses.
fn spelt_column(name: &str, cells: &[Cell], depth: usize) -> Result<(Field, ArrayRef)> {
    let text_of = |cell: &Cell| {
        Ok(Some(match cell {
            Cell::Null | Cell::Omitted => return Ok(None),
            Cell::Boolean(flag) => flag.to_string(),
            Cell::Integer(number) => number.to_string(),
            Cell::Float(number) => format!("{number:?}"),
            Cell::Text(text) | Cell::Spelt(_, text) => text.clone(),
            Cell::Bytes(_) | Cell::List(_) | Cell::Record(_) => {
                let cause = "it mixes bytes, lists or dictionaries with other values".to_owned();
                return Err(refuse(cause, "give all of its values one type"));
            }
        }))
    };
    let texts = cells.iter().map(text_of).collect::<Result<StringArray>>()?;
    let mut kinds = cells.iter().filter_map(|cell| match cell {
        Cell::Null | Cell::Omitted => None,
        Cell::Spelt(kind, _) => Some(Some(*kind)),
        Cell::Integer(_) => Some(Some(Spelt::Decimal)),
        _ => Some(None),
    });
    let kind = kinds.next().flatten().filter(|first| kinds.all(|other| other == Some(*first)));
    let fraction =
        |text: &str| text.split_once('.').map_or(0, |(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count());
    let scale = texts.iter().flatten().map(fraction).max().unwrap_or(0);
    let unit = if scale > 6 { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
    let data_type = kind.map(|kind| match kind {
        Spelt::Decimal => DataType::Decimal128(38, scale.min(38) as i8),
        Spelt::Date => DataType::Date32,
        Spelt::Time => DataType::Time64(unit),
        Spelt::Timestamp => DataType::Timestamp(unit, None),
        Spelt::Instant => DataType::Timestamp(unit, Some("UTC".into())),
    });
    let texts: ArrayRef = Arc::new(texts);
    Ok(match data_type.and_then(|data_type| cast_exactly(&texts, &data_type).ok()) {
        Some(values) => (Field::new(name, values.data_type().clone(), true), values),
        None if depth == 0 => (Input::literal_field(name), texts),
        None => (Field::new(name, DataType::Utf8, true), texts),
    })
}

fn refuse(cause: String, remedy: &str) -> Failure {
    Failure::Refused(Error::input(cause, remedy))
}
