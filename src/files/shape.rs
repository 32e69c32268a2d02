//! Gives a file's rows the columns that the options ask for: flattened, chosen, named, and with those of its folders.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray, new_null_array};
use arrow::compute::{is_null, nullif};
use arrow::datatypes::{DataType, Field, Schema};
use merge_core::kit::MOST_COLUMNS;
use merge_core::{Input, Name, Result};

use super::bytes::Source;
use super::find::FolderValue;
use super::formats::DMS_MARKER;
use super::formats::binary::{as_meant, is_row_label};
use super::options::Format;

type Columns = Vec<(Field, ArrayRef)>;

pub(crate) fn shape(source: &Source, rows: &RecordBatch) -> Result<RecordBatch> {
    let (options, count) = (&source.reading.options, rows.num_rows());
    if rows.num_columns() == 0 {
        return Ok(rows.clone());
    }
    let mut columns = Columns::new();
    for (field, values) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        add(Field::clone(field), Arc::clone(values), options.flatten, &mut columns)?;
    }
    let own_count = columns.len();
    for FolderValue { name, value, is_named } in source.found.folder_values()? {
        let is_wanted = !is_named || wants_named_folder(source, &name, own_count);
        if is_wanted && !columns.iter().any(|(field, _)| field.name().eq_ignore_ascii_case(&name)) {
            columns.push((Input::literal_field(&name), Arc::new(StringArray::from(vec![value.as_deref(); count]))));
        }
    }
    let mut chosen = choose(source, &columns)?;
    let of_folders = chosen.iter().filter(|column| **column >= Some(own_count) && options.columns.is_empty()).count();
    let take = |column: &Option<usize>| {
        column.map_or_else(
            || (Field::new("", DataType::Null, true), new_null_array(&DataType::Null, count)),
            |column| columns[column].clone(),
        )
    };
    let mut shaped: Columns = chosen.iter().map(take).collect();
    chosen.truncate(chosen.len() - of_folders);
    if options.matches_by_position() && !source.reading.table_columns.is_empty() {
        name_by_position(source, &mut shaped, chosen.len())?;
    }
    let names: Vec<String> = shaped.iter().map(|(field, _)| field.name().clone()).collect();
    for (old, new) in &options.rename {
        find(source, old, &names, "--rename")?.into_iter().for_each(|column| shaped[column].0.set_name(new));
    }
    check_names(source, &shaped, &chosen)?;
    if options.is_dms() && !shaped.iter().any(|(field, _)| field.name().eq_ignore_ascii_case(DMS_MARKER)) {
        shaped.insert(0, (Input::literal_field(DMS_MARKER), Arc::new(StringArray::from(vec!["I"; count]))));
    }
    let shaped =
        shaped.into_iter().map(|(field, values)| as_meant(source, field, values)).collect::<Result<Columns>>()?;
    let (fields, values): (Vec<Field>, _) =
        shaped.into_iter().map(|(field, values)| (field.with_nullable(true), values)).unzip();
    Ok(RecordBatch::try_new_with_options(
        Arc::new(Schema::new(fields)),
        values,
        &RecordBatchOptions::new().with_row_count(Some(count)),
    )?)
}

fn add(field: Field, values: ArrayRef, flattens: bool, columns: &mut Columns) -> Result<()> {
    let Some(members) = values.as_struct_opt().filter(|_| flattens) else {
        columns.push((field, values));
        return Ok(());
    };
    for (member, own) in members.fields().iter().zip(members.columns()) {
        let own = if own.data_type().is_null() { Arc::clone(own) } else { nullif(own, &is_null(members)?)? };
        add(Field::clone(member).with_name(format!("{}_{}", field.name(), member.name())), own, true, columns)?;
    }
    Ok(())
}

/// Whether a `key=value` folder in the path that was named gives a column to a file with so many of its own. An existing
/// table need not have it.
fn wants_named_folder(source: &Source, name: &str, own_count: usize) -> bool {
    let reading = &source.reading;
    let is_full = reading.options.matches_by_position() && own_count == reading.table_columns.len();
    let is_constant = reading.constants.iter().any(|own| Name::parse(own).as_str().eq_ignore_ascii_case(name));
    (reading.table_columns.is_empty() || reading.is_table_column(name)) && !is_full && !is_constant
}

/// The positions of the columns to load. An empty entry of `--columns` is a column of NULLs.
fn choose(source: &Source, columns: &Columns) -> Result<Vec<Option<usize>>> {
    let (options, names) =
        (&source.reading.options, columns.iter().map(|(field, _)| field.name().clone()).collect::<Vec<_>>());
    let mut chosen = Vec::new();
    for entry in &options.columns {
        match entry.as_str() {
            "" => chosen.extend((!source.reading.table_columns.is_empty()).then_some(None)),
            _ => chosen.extend(find(source, entry, &names, "--columns")?.into_iter().map(Some)),
        }
    }
    if options.columns.is_empty() {
        let skipped = options.skip_columns.iter().map(|entry| find(source, entry, &names, "--skip-columns"));
        let skipped = skipped.collect::<Result<Vec<_>>>()?.concat();
        let is_no_data = |field: &Field| is_row_label(field) && !options.rename.contains_key(field.name());
        let is_kept = |column: &usize| !skipped.contains(column) && !is_no_data(&columns[*column].0);
        chosen.extend((0..names.len()).filter(is_kept).map(Some));
    }
    Ok(chosen)
}

/// The columns that a name, a position from 1, or a range such as `2..4` or `4..2` means.
fn find(source: &Source, entry: &str, names: &[String], flag: &str) -> Result<Vec<usize>> {
    if let Some(column) = Name::parse(entry).find(names)? {
        return Ok(vec![column]);
    }
    let (first, last) = entry.split_once("..").or_else(|| entry.split_once('-')).unwrap_or((entry, entry));
    let position =
        |number: &str| number.trim().parse::<usize>().ok()?.checked_sub(1).filter(|column| *column < names.len());
    match position(first).zip(position(last)) {
        Some((first, last)) if first <= last => Ok((first..=last).collect()),
        Some((first, last)) => Ok((last..=first).rev().collect()),
        // A member may not have come yet.
        None if source.reading.is_stream && source.format == Format::Jsonl => Ok(Vec::new()),
        None => {
            let shown: Vec<&str> = names.iter().take(30).map(String::as_str).collect();
            let cause = format!("{flag} names `{entry}`, which is none of its {} columns", names.len());
            Err(source.error(cause, &format!("count from 1, or use one of {}", shown.join(", "))))
        }
    }
}

/// Names the first `count` columns as the table's, apart from those that the others are.
fn name_by_position(source: &Source, columns: &mut Columns, count: usize) -> Result<()> {
    let (own, of_folders) = columns.split_at_mut(count);
    let is_free = |name: &&String| !of_folders.iter().any(|(field, _)| field.name().eq_ignore_ascii_case(name));
    let names: Vec<&String> = source.reading.table_columns.iter().filter(is_free).collect();
    if names.len() != count {
        let cause = format!("it has {count} columns to match by position, but the table has {}", names.len());
        return Err(source.error(cause, "name them with --column-names, or choose some with --columns"));
    }
    own.iter_mut().zip(names).for_each(|((field, _), name)| field.set_name(name));
    Ok(())
}

fn check_names(source: &Source, columns: &Columns, chosen: &[Option<usize>]) -> Result<()> {
    if columns.is_empty() || columns.len() > MOST_COLUMNS {
        return Err(source
            .error(format!("it has {} columns to load", columns.len()), &format!("choose from 1 to {MOST_COLUMNS}")));
    }
    let mut seen = std::collections::HashSet::new();
    for (position, (field, _)) in columns.iter().enumerate() {
        if field.name().is_empty() {
            let number = chosen.get(position).copied().flatten().unwrap_or(position) + 1;
            let remedy = format!(
                "leave it out with --skip-columns {number}, name it with --rename {number}=NAME, or pass over a title with --skip-lines"
            );
            return Err(source.error(format!("column {number} has no name"), &remedy));
        }
        if !seen.insert(field.name()) {
            return Err(source.error(
                format!("it has two columns named `{}`", field.name()),
                "rename or skip one of them, by its position",
            ));
        }
    }
    Ok(())
}
