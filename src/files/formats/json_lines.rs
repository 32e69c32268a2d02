//! Reads JSON: an object is a row, and its members are the columns.

use std::borrow::Cow;
use std::collections::BTreeSet;

use arrow::datatypes::{DataType, Field};
use merge_core::Result;

use super::chunks::{DEEPEST_NESTING, Emit};
use super::json::{Object, Values, is_text, not_json, text_of};
use super::records::{Cell, Records};
use crate::files::bytes::Source;
use crate::files::progress::Meter;

/// Reads the whole file, since any row may bring a new member.
pub(crate) fn columns(source: &Source) -> Result<Vec<Field>> {
    let (mut values, mut records) = (Values::new(source, &Meter::default())?, Records::new(source));
    let mut wanted = source.reading.options.limit.unwrap_or(u64::MAX);
    while wanted > 0
        && values.next(|line, _, object: Result<Object>| {
            wanted = wanted.saturating_sub(1);
            let met = object.and_then(|object| records.meet(line, &cells(source, line, object, &records)?));
            met.or_else(|error| if source.reading.keeps_texts { Ok(()) } else { Err(error) })
        })?
    {}
    Ok(records.fields())
}

/// Reads the objects as rows. Every chunk has the `known` columns. In a stream, a member that an object lacks is
/// unchanged: which others share its batch is chance.
pub(crate) fn read(source: &Source, known: &[Field], progress: &Meter, emit: &mut Emit) -> Result<()> {
    let (mut values, mut records) = (Values::new(source, progress)?, Records::new(source));
    records.meet(
        0,
        &known.iter().map(|field| Cell { name: field.name().into(), text: None, data_type: None }).collect::<Vec<_>>(),
    )?;
    let mut wanted = source.reading.options.limit.unwrap_or(u64::MAX);
    loop {
        let goes_on = values.next(|line, text, object: Result<Object>| {
            wanted = wanted.saturating_sub(1);
            let pushed = object.and_then(|object| records.push(line, text, &cells(source, line, object, &records)?));
            pushed.or_else(|error| records.push_fault(line, text, error))
        });
        let goes_on = goes_on.map(|goes_on| goes_on && wanted > 0);
        if !matches!(goes_on, Ok(true)) || records.is_full() || values.would_wait() {
            records.take(source.reading.is_stream)?.map(&mut *emit).transpose()?;
        }
        if !goes_on? {
            return Ok(());
        }
    }
}

fn cells<'a>(source: &Source, line: u64, object: Object<'a>, records: &Records) -> Result<Vec<Cell<'a>>> {
    let (flattens, unreadable) = (source.reading.options.flatten, |error| not_json(source, line, &error));
    let mut cells = Vec::with_capacity(object.0.len());
    let mut nulled = BTreeSet::new();
    // The objects that are being gone through, each with its column's name.
    let mut open = vec![(None::<Cow<str>>, object.0.into_iter())];
    while let Some((parent, members)) = open.last_mut() {
        let Some((name, value)) = members.next() else {
            open.pop();
            continue;
        };
        let name = parent.as_ref().map_or(name.clone(), |parent| format!("{parent}_{name}").into());
        if flattens && value.get().starts_with('{') {
            if open.len() > DEEPEST_NESTING {
                return Err(source.error_at(
                    line,
                    format!("objects are nested over {DEEPEST_NESTING} deep"),
                    "leave --flatten out",
                ));
            }
            open.push((Some(name), serde_json::from_str::<Object>(value.get()).map_err(unreadable)?.0.into_iter()));
        } else if flattens && value.get() == "null" && !records.names().any(|known| known == name) {
            // It may stand for an object, and then is no column itself.
            let is_member = |known: &&str| known.strip_prefix(&*name).is_some_and(|rest| rest.starts_with('_'));
            let known = records.names().chain(source.reading.table_columns.iter().map(String::as_str));
            nulled.extend(known.filter(is_member).map(str::to_owned));
        } else {
            cells.push(Cell {
                name,
                text: text_of(value).map_err(unreadable)?,
                data_type: is_text(value).then_some(DataType::Utf8),
            });
        }
    }
    nulled.retain(|name| !cells.iter().any(|cell| cell.name == *name));
    cells.extend(nulled.into_iter().map(|name| Cell { name: name.into(), text: None, data_type: None }));
    Ok(cells)
}
