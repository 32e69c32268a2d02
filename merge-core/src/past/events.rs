//! Remembered events as Arrow rows. Tables store them, so their columns and codes must stay the same.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BinaryArray, BooleanArray, Int64Array, RecordBatch, UInt8Array, UInt32Array, new_null_array,
};
use arrow::compute::{concat, filter_record_batch, take_record_batch};
use arrow::datatypes::{Int64Type, UInt8Type};

use crate::bind::{Binding, Order};
use crate::cast::{cast_exactly, comparable};
use crate::contract::{Column, Error, KeyIndex, Result, Table};

/// What happened.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub(crate) enum PastKind {
    /// A row for a key that was absent.
    Insert,
    /// Any other row.
    Update,
    /// The event that a stored row showed until a write changed it. An insert or update at its place knows better.
    Shown,
    /// The same for a row that was softly deleted. A delete at its place knows better too.
    ShownDeleted,
    Delete,
    SoftDelete,
    /// A delete that a snapshot without a time implied.
    Missing,
    /// These two have no key.
    Truncate,
    Snapshot,
}

impl PastKind {
    pub(crate) fn is_row(self) -> bool {
        matches!(self, Self::Insert | Self::Update | Self::Shown | Self::ShownDeleted)
    }
}

/// A set of columns, as a bit for each of those that the table's memory lists.
#[derive(Default, Clone)]
pub(crate) struct Mask(pub(crate) Vec<u8>);

impl Mask {
    pub(crate) fn has(bytes: &[u8], bit: usize) -> bool {
        bytes.get(bit / 8).is_some_and(|byte| byte >> (bit % 8) & 1 == 1)
    }

    /// Adds the columns of another mask. Returns whether any of them is new.
    pub(crate) fn add(&mut self, other: &[u8]) -> bool {
        self.0.resize(self.0.len().max(other.len()), 0);
        let is_new = self.0.iter().zip(other).any(|(own, other)| other & !own != 0);
        self.0.iter_mut().zip(other).for_each(|(own, other)| *own |= other);
        is_new
    }
}

impl Extend<usize> for Mask {
    fn extend<T: IntoIterator<Item = usize>>(&mut self, bits: T) {
        for bit in bits {
            self.0.resize(self.0.len().max(bit / 8 + 1), 0);
            self.0[bit / 8] |= 1 << (bit % 8);
        }
    }
}

impl FromIterator<usize> for Mask {
    fn from_iter<T: IntoIterator<Item = usize>>(bits: T) -> Self {
        let mut mask = Self::default();
        mask.extend(bits);
        mask
    }
}

/// The columns that a table's events have now.
#[derive(Clone)]
pub(crate) struct PastLayout {
    pub(crate) key: Vec<Column>,
    pub(crate) order: Order,
    pub(crate) table: Table,
    pub(crate) is_history: bool,
}

impl PastLayout {
    pub(crate) fn of(binding: &Binding) -> Self {
        Self {
            key: binding.roles.key.iter().map(|&column| binding.column(column).clone()).collect(),
            order: binding.order(),
            table: binding.table.clone(),
            is_history: binding.validity.is_some(),
        }
    }
}

const KIND: usize = 0;
/// The columns that the event brought.
const BROUGHT: usize = 1;
/// The columns whose values it has here. Those of a snapshot are its slice.
const KEPT: usize = 2;
/// The number of the write that remembered it.
const ORIGIN: usize = 3;
/// The second until which that write may be undone.
const HELD_UNTIL: usize = 4;
const OWN_NAMES: [&str; 5] = ["kind", "brought", "kept", "origin", "held_until"];

/// Some remembered events, in the order in which they were remembered. Five columns of their own come first. The
/// others are the key, the order and the kept values, each named as in the table but after a dot.
#[derive(Clone)]
pub(crate) struct PastEvents(RecordBatch);

impl PastEvents {
    pub(crate) fn new(
        kinds: &[PastKind],
        [brought, kept]: [BinaryArray; 2],
        values: impl IntoIterator<Item = (String, ArrayRef)>,
    ) -> Result<Self> {
        let zeros: ArrayRef = Arc::new(Int64Array::from_value(0, kinds.len()));
        let kinds = Arc::new(UInt8Array::from_iter_values(kinds.iter().map(|kind| *kind as u8)));
        Self::of_columns(vec![kinds, Arc::new(brought), Arc::new(kept), Arc::clone(&zeros), zeros], values)
    }

    fn of_columns(own: Vec<ArrayRef>, values: impl IntoIterator<Item = (String, ArrayRef)>) -> Result<Self> {
        let values = values.into_iter().map(|(name, values)| (format!(".{name}"), values));
        let columns = OWN_NAMES.map(str::to_owned).into_iter().zip(own).chain(values);
        Ok(Self(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true)))?))
    }

    /// Events as a table has stored them.
    pub(crate) fn of_rows(rows: RecordBatch) -> Result<Self> {
        let none = Self::none()?;
        if rows.schema_ref().fields().starts_with(none.0.schema_ref().fields()) {
            return Ok(Self(rows));
        }
        Err(Error::destination("the table's remembered events cannot be read", "upgrade mergesink, or give --redefine"))
    }

    fn none() -> Result<Self> {
        Self::new(&[], [BinaryArray::new_null(0), BinaryArray::new_null(0)], [])
    }

    /// All of the events, in the layout's types. The values of a column that the table has lost are left out.
    pub(crate) fn join(all: &[Self], layout: &PastLayout) -> Result<Self> {
        let all = [&[Self::none()?], all].concat();
        let joined = |arrays: Vec<ArrayRef>| concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>());
        let own =
            (0..OWN_NAMES.len()).map(|own| joined(all.iter().map(|some| Arc::clone(some.0.column(own))).collect()));
        let mut columns: Vec<&Column> = layout.key.iter().chain(&layout.order.columns).collect();
        for column in layout.table.columns() {
            let is_kept = all.iter().any(|some| some.values(column.name()).is_some());
            if is_kept && columns.iter().all(|known| known.name() != column.name()) {
                columns.push(column);
            }
        }
        let values = columns.into_iter().map(|column| {
            let cast = all.iter().map(|some| match some.values(column.name()) {
                Some(values) => cast_exactly(values, column.data_type()).map_err(|error| {
                    let cause = format!("the events that the table remembers do not fit the column any more ({error})");
                    Error::schema(cause, "have the table forget them with --redefine").in_column(column.name())
                }),
                None => Ok(new_null_array(column.data_type(), some.len())),
            });
            Ok((column.name().to_owned(), joined(cast.collect::<Result<_>>()?)?))
        });
        Self::of_columns(own.collect::<Result<_, _>>()?, values.collect::<Result<Vec<_>>>()?)
    }

    /// The same events, as remembered by the write of this number.
    pub(crate) fn stamped(&self, origin: u64, held_until: i64) -> Result<Self> {
        let (schema, mut columns, count) = self.0.clone().into_parts();
        columns[ORIGIN] = Arc::new(Int64Array::from_value(origin.cast_signed(), count));
        columns[HELD_UNTIL] = Arc::new(Int64Array::from_value(held_until, count));
        Ok(Self(RecordBatch::try_new(schema, columns)?))
    }

    pub(crate) fn rows(&self) -> &RecordBatch {
        &self.0
    }

    pub(crate) fn len(&self) -> usize {
        self.0.num_rows()
    }

    pub(crate) fn kind(&self, event: usize) -> PastKind {
        PastKind::from_repr(self.0.column(KIND).as_primitive::<UInt8Type>().value(event)).unwrap_or(PastKind::Shown)
    }

    pub(crate) fn brought(&self, event: usize) -> &[u8] {
        self.0.column(BROUGHT).as_binary::<i32>().value(event)
    }

    pub(crate) fn kept(&self, event: usize) -> &[u8] {
        self.0.column(KEPT).as_binary::<i32>().value(event)
    }

    pub(crate) fn origin(&self, event: usize) -> u64 {
        self.0.column(ORIGIN).as_primitive::<Int64Type>().value(event).cast_unsigned()
    }

    pub(crate) fn held_until(&self, event: usize) -> i64 {
        self.0.column(HELD_UNTIL).as_primitive::<Int64Type>().value(event)
    }

    pub(crate) fn values(&self, column: &str) -> Option<&ArrayRef> {
        self.0.column_by_name(&format!(".{column}"))
    }

    /// The key of events that were [joined](Self::join), in one spelling where the destination has several.
    pub(crate) fn key(&self, layout: &PastLayout) -> Vec<ArrayRef> {
        layout
            .key
            .iter()
            .zip(&self.0.columns()[OWN_NAMES.len()..])
            .map(|(column, values)| comparable(values, column))
            .collect()
    }

    /// The order's columns, of events that were [joined](Self::join).
    pub(crate) fn places(&self, layout: &PastLayout) -> Vec<ArrayRef> {
        self.0.columns()[OWN_NAMES.len() + layout.key.len()..][..layout.order.columns.len()].to_vec()
    }

    pub(crate) fn take(&self, events: Vec<u32>) -> Result<Self> {
        Ok(Self(take_record_batch(&self.0, &UInt32Array::from(events))?))
    }

    /// The events apart from those that have one of the `keys` in these columns.
    pub(crate) fn without(&self, columns: &[&Column], keys: &[ArrayRef]) -> Result<Self> {
        let own = columns.iter().map(|column| Some(comparable(self.values(column.name())?, column)));
        let Some(own) = own.collect::<Option<Vec<_>>>() else { return Ok(self.clone()) };
        let keys: Vec<ArrayRef> = keys.iter().zip(columns).map(|(values, column)| comparable(values, column)).collect();
        let mut stays = vec![true; self.len()];
        KeyIndex::of(&keys)?.0.find(&own)?.into_iter().for_each(|(event, _)| stays[event] = false);
        self.filter(|event| stays[event])
    }

    /// The same events, with each column's values under the name that `rename` gives it.
    pub(crate) fn renamed(&self, rename: impl Fn(&str) -> String) -> Result<Self> {
        let (own, values) = self.0.columns().split_at(OWN_NAMES.len());
        let names = self.0.schema_ref().fields().iter().skip(own.len()).map(|field| rename(&field.name()[1..]));
        Self::of_columns(own.to_vec(), names.zip(values.iter().cloned()))
    }

    pub(crate) fn filter(&self, keeps: impl Fn(usize) -> bool) -> Result<Self> {
        let kept: BooleanArray = (0..self.len()).map(|event| Some(keeps(event))).collect();
        Ok(Self(filter_record_batch(&self.0, &kept)?))
    }
}
