//! Columns that have had several fields. A type that Iceberg cannot promote to needs a new field id, and a rollback
//! brings back the files with the old one. So properties tie each such field to the one before it.

use std::collections::HashMap;

use merge_core::Result;

use crate::format::{Field, Metadata, Schema, Update};

/// The property with the id of the field that a column had before this one.
fn predecessor_property(field_id: i32) -> String {
    format!("mergesink.retyped-from.{field_id}")
}

/// The one with the sequence number from which on files have this field.
pub(crate) fn since_property(field_id: i32) -> String {
    format!("mergesink.retyped-at.{field_id}")
}

/// The updates that note each new field id with its old one, in the next commit.
pub(crate) fn noting(metadata: &Metadata, retyped: &[(i32, i32)]) -> Vec<Update> {
    let properties = retyped.iter().flat_map(|&(new, old)| {
        [(predecessor_property(new), Some(old.into())), (since_property(new), Some(metadata.last_sequence_number + 1))]
    });
    Update::of_numbers(properties.collect())
}

/// The column that was retyped last, and the sequence number from which on files have the current fields of all.
pub(crate) fn last_retyped(metadata: &Metadata) -> Result<Option<(&Field, i64)>> {
    let fields = metadata.schema()?.fields.iter();
    let retyped = fields.filter_map(|field| Some((field, metadata.number(&since_property(field.id))?)));
    Ok(retyped.max_by_key(|(_, since)| *since))
}

/// The ids that a column has had before this one, the last one first.
pub(in crate::format) fn predecessors(metadata: &Metadata, id: i32) -> Vec<i32> {
    let before = |id: &i32| metadata.number(&predecessor_property(*id))?.try_into().ok().filter(|old| old < id);
    std::iter::successors(before(&id), before).collect()
}

/// The two fields of each column that two schemas share.
pub(crate) fn same_columns<'a>(metadata: &Metadata, one: &'a Schema, other: &'a Schema) -> Vec<(&'a Field, &'a Field)> {
    let first_id = |field: &Field| predecessors(metadata, field.id).pop().unwrap_or(field.id);
    let others: HashMap<i32, &Field> = other.fields.iter().map(|field| (first_id(field), field)).collect();
    one.fields.iter().filter_map(|field| Some((field, *others.get(&first_id(field))?))).collect()
}

/// The current schema with the fields that the current snapshot has for retyped columns, if those are others.
pub(crate) fn restored_schema(metadata: &Metadata) -> Result<Option<Schema>> {
    let written_by = metadata.current_snapshot().and_then(|snapshot| snapshot.schema_id);
    let then = written_by.filter(|id| *id != metadata.current_schema_id).and_then(|id| metadata.schema_of(id).ok());
    let Some(then) = then.filter(|_| metadata.other_branch().is_none()) else { return Ok(None) };
    let (now, used) = (metadata.schema()?, metadata.used_field_ids()?);
    let is_used =
        |field: &Field| used.iter().any(|(id, _)| now.path_to(*id).is_some_and(|path| path[0].id == field.id));
    let moved = same_columns(metadata, now, then).into_iter().filter(|(own, old)| own.id != old.id && !is_used(own));
    let moved: HashMap<i32, &Field> = moved.map(|(own, old)| (own.id, old)).collect();
    let restored = |own: &Field| Field { name: own.name.clone(), ..moved.get(&own.id).copied().unwrap_or(own).clone() };
    Ok((!moved.is_empty()).then(|| Schema { fields: now.fields.iter().map(restored).collect(), ..now.clone() }))
}
