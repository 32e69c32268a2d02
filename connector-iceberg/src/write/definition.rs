//! The schema, the properties and the format version that a table has after a write.

use std::collections::BTreeMap;

use merge_core::{Error, Result, TablePlan};

use crate::format::evolve::retyped::noting;
use crate::format::evolve::{Evolved, evolve, new_schema};
use crate::format::{Metadata, ROW_ID, SEQUENCE_NUMBER, Schema, Spec, Update, properties};
use crate::settings::Settings;

/// The version that most readers can open.
const USUAL_FORMAT_VERSION: u8 = 2;

/// The metadata of a new table.
pub(super) fn draft(plan: &TablePlan, settings: &Settings) -> Result<Metadata> {
    let Evolved { schema, last_column_id, .. } = new_schema(plan.table().columns())?;
    let spec = Spec::new(&schema, plan.table().partition_by(), settings.partition_spec(plan.name()))?;
    let mut draft =
        Metadata::new(schema, last_column_id, spec, settings.format_version.unwrap_or(USUAL_FORMAT_VERSION));
    // Each metadata file lists all snapshots, so a stream's would otherwise outgrow its rows.
    let usual = [(properties::CODEC, "zstd"), (properties::DELETES_OLD_METADATA, "true")];
    draft.properties = usual.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    draft.properties.extend(settings.properties.clone());
    let draft = draft.with(&lengths(&draft, draft.schema()?, plan));
    check_names(plan, draft.format_version).map(|()| draft)
}

/// The updates of an existing table.
pub(super) fn updates(metadata: &Metadata, plan: &TablePlan, settings: &Settings) -> Result<Vec<Update>> {
    let (mut updates, format_version) = (Vec::new(), settings.format_version.unwrap_or(metadata.format_version));
    check_names(plan, format_version)?;
    if format_version < metadata.format_version {
        let cause = format!("the table has format version {}, and cannot go back", metadata.format_version);
        return Err(Error::unsupported(cause, "leave out the option `format-version`"));
    }
    if format_version > metadata.format_version {
        updates.push(Update::UpgradeFormatVersion { format_version });
    }
    let changed = settings.properties.iter().filter(|(name, value)| metadata.property(name) != Some(value));
    let changed: BTreeMap<_, _> = changed.map(|(name, value)| (name.clone(), value.clone())).collect();
    if !changed.is_empty() {
        updates.push(Update::SetProperties { updates: changed });
    }
    if !plan.alters() {
        return Ok(updates);
    }
    let Evolved { schema, last_column_id, retyped } = evolve(metadata, plan)?;
    updates.extend(lengths(metadata, &schema, plan));
    updates.extend(moved_properties(metadata, plan));
    updates.extend(noting(metadata, &retyped));
    updates.extend(Update::of_schema(metadata, schema, last_column_id));
    Ok(updates)
}

/// The updates that have a column's properties follow it to its new name, or go with it.
fn moved_properties(metadata: &Metadata, plan: &TablePlan) -> Vec<Update> {
    let (mut removals, mut updates) = (Vec::new(), BTreeMap::new());
    // One that is replaced keeps its name, and so its properties.
    let gone = plan.dropped_columns().iter().filter(|name| plan.new_columns().iter().all(|own| own.name() != *name));
    let renamed = plan.renamed_columns().iter().map(|(old, new)| (old, Some(new)));
    for (old, new) in renamed.chain(gone.map(|old| (old, None))) {
        for (property, value) in &metadata.properties {
            let Some((before, after)) = properties::around_column(property, old) else { continue };
            removals.push(property.clone());
            updates.extend(new.map(|new| (format!("{before}{new}{after}"), value.clone())));
        }
    }
    let removing = (!removals.is_empty()).then_some(Update::RemoveProperties { removals });
    removing.into_iter().chain((!updates.is_empty()).then_some(Update::SetProperties { updates })).collect()
}

/// The updates that give the columns of a `schema` the lengths that the plan has for them.
fn lengths(metadata: &Metadata, schema: &Schema, plan: &TablePlan) -> Vec<Update> {
    let wanted = schema.fields.iter().zip(plan.table().columns()).map(|(field, column)| {
        let length = column.max_length().filter(|_| column.data_type().is_string());
        (properties::length_property(field.id), length.map(|length| length as i64))
    });
    Update::of_numbers(wanted.filter(|(name, length)| metadata.number(name) != *length).collect())
}

fn check_names(plan: &TablePlan, format_version: u8) -> Result<()> {
    match [ROW_ID, SEQUENCE_NUMBER].into_iter().find(|name| format_version >= 3 && plan.table().column(name).is_some())
    {
        None => Ok(()),
        Some(name) => Err(Error::schema("row lineage needs this name for itself", "rename the column").in_column(name)),
    }
}
