//! Reads JSON: an object is a row, and its members are the columns.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use arrow::datatypes::{DataType, Field};
use merge_core::Result;
use merge_core::kit::{DEEPEST_NESTING, UNAVAILABLE};

use super::chunks::Emit;
use super::feeds::is_unavailable;
use super::json::{Object, Values, is_text, not_json, text_of};
use super::records::{Cell, Records};
use crate::files::bytes::Source;
use crate::files::progress::Meter;

/// Reads the whole file, since any row may bring a new member.
pub(crate) fn columns(source: &Source) -> Result<Vec<Field>> {
    let (mut values, mut rows) = (Values::new(source, &Meter::default())?, Rows::new(source));
    let mut wanted = source.reading.options.limit.unwrap_or(u64::MAX);
    while wanted > 0
        && values.next(|line, _, object: Result<Object>| {
            wanted = wanted.saturating_sub(1);
            let met =
                object.and_then(|object| rows.cells(line, object)).and_then(|cells| rows.records.meet(line, &cells));
            met.or_else(|error| if source.reading.keeps_texts { Ok(()) } else { Err(error) })
        })?
    {}
    Ok(rows.with_hints().fields())
}

/// Reads the objects as rows. Every chunk has the `known` columns. A member that an object lacks is unchanged, since it
/// is chance which others share its batch.
pub(crate) fn read(source: &Source, known: &[Field], progress: &Meter, emit: &mut Emit) -> Result<()> {
    let (mut values, mut rows) = (Values::new(source, progress)?, Rows::new(source));
    let known: Vec<Cell> =
        known.iter().map(|field| Cell { name: field.name().into(), text: None, data_type: None }).collect();
    rows.records.meet(0, &known)?;
    let mut wanted = source.reading.options.limit.unwrap_or(u64::MAX);
    loop {
        let goes_on = values.next(|line, text, object: Result<Object>| {
            wanted = wanted.saturating_sub(1);
            let cells = object.and_then(|object| rows.cells(line, object));
            let pushed = cells.and_then(|cells| rows.records.push(line, text, &cells));
            pushed.or_else(|error| rows.records.push_fault(line, text, error))
        });
        let goes_on = goes_on.map(|goes_on| goes_on && wanted > 0);
        if !matches!(goes_on, Ok(true)) || rows.records.is_full() || values.would_wait() {
            rows.with_hints().take(!source.reading.omitted_is_null)?.map(&mut *emit).transpose()?;
        }
        if !goes_on? {
            return Ok(());
        }
    }
}

struct Rows<'a> {
    source: &'a Source,
    records: Records<'a>,
    /// If objects are flattened: for each column with `_` in its name, the names of the objects that it has come from.
    parents: HashMap<String, Vec<String>>,
}

impl<'a> Rows<'a> {
    fn new(source: &'a Source) -> Self {
        Self { source, records: Records::new(source), parents: HashMap::new() }
    }

    fn with_hints(&mut self) -> &mut Records<'a> {
        for (name, _) in self.parents.iter().filter(|(_, parents)| parents.is_empty()) {
            self.records.mark_top_level(name);
        }
        &mut self.records
    }

    fn cells<'o>(&mut self, line: u64, object: Object<'o>) -> Result<Vec<Cell<'o>>> {
        let (source, reading) = (self.source, &self.source.reading);
        let (flattens, unreadable) = (reading.options.flatten, |error| not_json(source, line, &error));
        let (mut cells, mut nulled) = (Vec::with_capacity(object.0.len()), BTreeSet::new());
        // The objects that are being gone through, each with its column's name.
        let mut open = vec![(None::<Cow<str>>, object.0.into_iter())];
        while let Some((parent, members)) = open.last_mut() {
            let Some((name, value)) = members.next() else {
                open.pop();
                continue;
            };
            let name = parent.as_ref().map_or(name.clone(), |parent| format!("{parent}_{name}").into());
            if is_unavailable(value) {
                // Where a missing member would be NULL, the write has to find the placeholder.
                cells.extend(reading.omitted_is_null.then(|| Cell {
                    name,
                    text: Some(UNAVAILABLE.into()),
                    data_type: None,
                }));
                continue;
            }
            if flattens && value.get().starts_with('{') {
                if open.len() > DEEPEST_NESTING {
                    let cause = format!("objects are nested over {DEEPEST_NESTING} deep");
                    return Err(source.error_at(line, cause, "leave --flatten out"));
                }
                open.push((Some(name), serde_json::from_str::<Object>(value.get()).map_err(unreadable)?.0.into_iter()));
                continue;
            }
            if flattens && value.get() == "null" {
                // It may stand for an object, and then is no column itself.
                nulled.extend(self.members_of(&name).map(str::to_owned));
                if !self.records.has_column(&name) && !reading.is_table_column(&name) {
                    continue;
                }
            }
            if flattens && name.contains('_') && !self.parents.contains_key(&*name) {
                self.parents
                    .insert(name.to_string(), open.iter().flat_map(|(parent, _)| parent).map(Cow::to_string).collect());
            }
            let data_type = is_text(value).then_some(DataType::Utf8);
            cells.push(Cell { name, text: text_of(value).map_err(unreadable)?, data_type });
        }
        nulled.retain(|name| !cells.iter().any(|cell| cell.name.eq_ignore_ascii_case(name)));
        cells.extend(nulled.into_iter().map(|name| Cell { name: name.into(), text: None, data_type: None }));
        Ok(cells)
    }

    /// The columns that have come from an object. Of those that only the table has, the name must tell.
    fn members_of<'s>(&'s self, object: &'s str) -> impl Iterator<Item = &'s str> {
        let reading = &self.source.reading;
        let seen = self.parents.iter().filter(move |(_, parents)| parents.iter().any(|parent| parent == object));
        let may_be_member = move |column: &&String| {
            let prefix = column.split_at_checked(object.len()).filter(|(_, rest)| rest.starts_with('_'));
            prefix.is_some_and(|(prefix, _)| prefix.eq_ignore_ascii_case(object))
                && !reading.top_level_columns.contains(column)
                && !self.parents.keys().any(|seen| seen.eq_ignore_ascii_case(column))
        };
        seen.map(|(column, _)| column).chain(reading.table_columns.iter().filter(may_be_member)).map(String::as_str)
    }
}
