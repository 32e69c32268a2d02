//! Casts nested values member by member.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, UInt32Array, UnionArray, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{interleave, take};
use arrow::datatypes::{DataType, Field, Fields};
use arrow::row::{RowConverter, SortField};

use super::json::{from_json, to_json};
use super::list_text::as_json_lists;
use crate::cast::misfit::{Misfit, no_cast, refuse_first};
use crate::contract::{Name, Result};

/// The cast of any pair of types, which members and items are handed back to.
type Cast = fn(&ArrayRef, &DataType) -> Result<ArrayRef, Misfit>;

pub(in crate::cast) fn cast_nested(values: &ArrayRef, to: &DataType, to_type: Cast) -> Result<ArrayRef, Misfit> {
    use DataType as T;
    match (values.data_type(), to) {
        (T::Utf8, T::List(item)) if let Some(lists) = as_json_lists(values.as_string(), item.data_type()) => {
            to_type(&from_json(&lists, to)?, to)
        }
        (T::Utf8, _) => to_type(&from_json(values.as_string(), to)?, to),
        (_, T::Utf8) => to_json(values),
        (T::LargeList(item) | T::FixedSizeList(item, _) | T::ListView(item) | T::LargeListView(item), T::List(_)) => {
            to_type(&arrow::compute::cast(values, &T::List(Arc::clone(item)))?, to)
        }
        (T::Struct(_), T::Struct(fields)) => Ok(Arc::new(members(compact(values)?.as_struct(), fields, to_type)?)),
        (T::List(_), T::List(item)) => {
            let lists = compact(values)?;
            let lists = lists.as_list::<i32>();
            let items =
                member(lists.values(), item, None, to_type).map_err(|misfit| in_parent(misfit, lists.offsets()))?;
            Ok(Arc::new(ListArray::try_new(Arc::clone(item), lists.offsets().clone(), items, lists.nulls().cloned())?))
        }
        (T::Map(..), T::Map(entries, sorted)) => {
            let T::Struct(pair) = entries.data_type() else { return Err(no_cast(values.data_type(), to)) };
            let maps = compact(values)?;
            let maps = maps.as_map();
            let sides =
                maps.entries().columns().iter().zip(pair).map(|(side, field)| member(side, field, None, to_type));
            let sides = sides.collect::<Result<_, _>>().map_err(|misfit| in_parent(misfit, maps.offsets()))?;
            let pairs = StructArray::try_new(pair.clone(), sides, None)?;
            check_keys_differ(pairs.column(0), maps.offsets())?;
            let nulls = maps.nulls().cloned();
            Ok(Arc::new(MapArray::try_new(Arc::clone(entries), maps.offsets().clone(), pairs, nulls, *sorted)?))
        }
        (from, _) => Err(no_cast(from, to)),
    }
}

/// Casts each value of a union from its own branch.
pub(in crate::cast) fn cast_union(values: &UnionArray, to: &DataType, to_type: Cast) -> Result<ArrayRef, Misfit> {
    let DataType::Union(fields, _) = values.data_type() else { return Err(no_cast(values.data_type(), to)) };
    let (mut branches, mut picks) = (Vec::new(), vec![(0, 0); values.len()]);
    for (id, _) in fields.iter() {
        let rows: Vec<usize> = (0..values.len()).filter(|&row| values.type_id(row) == id).collect();
        let places = UInt32Array::from_iter_values(rows.iter().map(|&row| values.value_offset(row) as u32));
        rows.iter().enumerate().for_each(|(nth, &row)| picks[row] = (branches.len(), nth));
        branches.push(to_type(&take(values.child(id), &places, None)?, to).map_err(|misfit| match misfit {
            Misfit::Value { row, why } => Misfit::at(rows[row], why),
            Misfit::Type(why) => Misfit::at(rows.first().copied().unwrap_or(0), format!("does not fit: {why}")),
        })?);
    }
    Ok(interleave(&branches.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &picks)?)
}

/// Replaces the items of lists by what `change` makes of them. Values that are no lists are their own items.
pub(in crate::cast) fn map_items(
    values: &ArrayRef,
    change: impl FnOnce(&ArrayRef) -> Result<ArrayRef, Misfit>,
) -> Result<ArrayRef, Misfit> {
    if !matches!(values.data_type(), DataType::List(_)) {
        return change(values);
    }
    let lists = compact(values)?;
    let lists = lists.as_list::<i32>();
    let items = change(lists.values()).map_err(|misfit| in_parent(misfit, lists.offsets()))?;
    let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, lists.offsets().clone(), items, lists.nulls().cloned())?))
}

/// Drops the values that a slice or a NULL hides, which must not fail the cast.
fn compact(values: &ArrayRef) -> Result<ArrayRef, Misfit> {
    let visible = UInt32Array::new((0..values.len() as u32).collect(), values.nulls().cloned());
    Ok(take(values, &visible, None)?)
}

/// Refuses a map that has a key twice. Readers disagree on which of its values counts.
fn check_keys_differ(keys: &ArrayRef, offsets: &OffsetBuffer<i32>) -> Result<(), Misfit> {
    let Ok(converter) = RowConverter::new(vec![SortField::new(keys.data_type().clone())]) else { return Ok(()) };
    let (keys, mut own) = (converter.convert_columns(std::slice::from_ref(keys))?, Vec::new());
    let repeats = offsets.windows(2).map(|ends| {
        own.clear();
        own.extend((ends[0]..ends[1]).map(|entry| keys.row(entry as usize)));
        own.sort_unstable();
        own.windows(2).any(|pair| pair[0] == pair[1])
    });
    refuse_first(repeats, || "has one key twice".to_owned())
}

fn in_parent(misfit: Misfit, offsets: &OffsetBuffer<i32>) -> Misfit {
    match misfit {
        Misfit::Value { row, why } => Misfit::at(offsets.partition_point(|start| *start as usize <= row) - 1, why),
        other => other,
    }
}

fn member(
    values: &ArrayRef,
    field: &Field,
    parent_nulls: Option<&NullBuffer>,
    to_type: Cast,
) -> Result<ArrayRef, Misfit> {
    let values = to_type(values, field.data_type())?;
    if !field.is_nullable() && values.null_count() > 0 {
        let missing =
            (0..values.len()).map(|row| values.is_null(row) && parent_nulls.is_none_or(|nulls| nulls.is_valid(row)));
        refuse_first(missing, || format!("has NULL in `{}`, which is required", field.name()))?;
    }
    Ok(values)
}

/// Matches members by name, as columns are. One that the target lacks is refused.
fn members(structs: &StructArray, fields: &Fields, to_type: Cast) -> Result<StructArray, Misfit> {
    let names: Vec<&String> = fields.iter().map(|field| field.name()).collect();
    let mut columns = vec![None; fields.len()];
    for (field, values) in structs.fields().iter().zip(structs.columns().iter().cloned()) {
        match Name::literal(field.name()).find(&names).ok().flatten() {
            Some(position) if columns[position].is_none() => columns[position] = Some(values),
            _ => return Err(Misfit::Type(format!("the table's struct has no member `{}`", field.name()))),
        }
    }
    let columns = columns.into_iter().zip(fields).map(|(values, field)| {
        member(
            &values.unwrap_or_else(|| new_null_array(field.data_type(), structs.len())),
            field,
            structs.nulls(),
            to_type,
        )
    });
    let columns = columns.collect::<Result<_, _>>()?;
    Ok(StructArray::try_new_with_length(fields.clone(), columns, structs.nulls().cloned(), structs.len())?)
}
