//! Turns the events of one source into the rows of its table.

use std::collections::HashMap;

use arrow::datatypes::{DataType, SchemaRef};
use merge_core::{Chunk, Error, Name, Result};
use serde_json::value::RawValue;
use tracing::warn;

use super::event::Event;
use super::values::{ConnectSchema, Encoding, Fault, is_unavailable};
use crate::files::bytes::Source;
use crate::files::formats::json::{Object, is_text};
use crate::files::formats::records::{Cell, Records};

pub(crate) struct TableRows<'a> {
    source: &'a Source,
    route: &'a Route,
    /// The source of the first event, for a route that names none.
    only_source: Option<Vec<String>>,
    /// The text of the last event's envelope, or none.
    schema: String,
    /// By member, its encoding and the type that the envelope gives it.
    encodings: HashMap<String, (Encoding, Option<DataType>)>,
    records: Records<'a>,
    numbers: Vec<u64>,
    /// Rows of earlier schemas.
    finished: Vec<(Chunk, Vec<u64>)>,
}

impl<'a> TableRows<'a> {
    pub(crate) fn new(source: &'a Source, route: &'a Route) -> Self {
        Self {
            source,
            route,
            only_source: None,
            schema: String::new(),
            encodings: HashMap::new(),
            records: Records::new(source),
            numbers: Vec::new(),
            finished: Vec::new(),
        }
    }

    pub(crate) fn takes(&mut self, event: &Event) -> Result<bool, Fault> {
        if let Some(name) = &self.route.source {
            return Ok(event.is_from(name));
        }
        let table = event.table();
        let first = self.only_source.get_or_insert_with(|| table.iter().map(|part| part.to_string()).collect());
        if *first == table {
            return Ok(true);
        }
        let cause = format!("the input has events of both `{}` and `{}`", first.join("."), table.join("."));
        Err(Fault::new(
            cause,
            "choose one with --source and --skip-other-sources, or give each table of a job its `source`",
        ))
    }

    /// Takes the types of an event's envelope. A column has one type in a chunk, so a new schema starts a new one.
    pub(crate) fn follow_schema(&mut self, schema: Option<&RawValue>, line: u64) -> Result<()> {
        let text = schema.map_or("", RawValue::get);
        if text == self.schema {
            return Ok(());
        }
        self.finished = self.take()?;
        (self.schema, self.records) = (text.to_owned(), Records::new(self.source));
        let envelope = schema.map(|_| serde_json::from_str::<ConnectSchema>(text)).transpose().map_err(|error| {
            self.source.error_at(line, format!("the event's schema cannot be read ({error})"), "correct the event")
        })?;
        let images = envelope
            .iter()
            .flat_map(|envelope| &envelope.fields)
            .filter(|image| ["before", "after"].contains(&&*image.field));
        self.encodings = images
            .flat_map(|image| &image.fields)
            .map(|member| (member.field.clone(), Encoding::declared(member)))
            .collect();
        Ok(())
    }

    /// An update that changes the key is a delete of the old one too.
    pub(crate) fn rows_of<'e>(&mut self, event: &'e Event) -> Result<Vec<Vec<Cell<'e>>>, Fault>
    where
        'a: 'e,
    {
        let op = event.op.as_deref().unwrap_or_default();
        let lacks = |image: &str| {
            Fault::new(
                format!("the event has the op {op:?} and no `{image}`"),
                "correct it; in PostgreSQL, check the table's REPLICA IDENTITY",
            )
        };
        match (op, &event.before, &event.after) {
            // With no table and no row yet, there is nothing to empty, and nothing to create a table from.
            ("t", ..)
                if self.route.columns.fields().is_empty()
                    && self.records.fields().is_empty()
                    && self.finished.is_empty() =>
            {
                Ok(Vec::new())
            }
            ("t", ..) => Ok(vec![self.marked(Vec::new(), op, event)?]),
            ("d", Some(before), _) => Ok(vec![self.row(before, None, op, event)?]),
            ("d", None, _) => Err(lacks("before")),
            (_, _, None) => Err(lacks("after")),
            (_, before, Some(after)) => {
                let is_changed = |before: &&Object| {
                    self.route
                        .key
                        .iter()
                        .any(|name| member(before, name).zip(member(after, name)).is_some_and(|(old, new)| old != new))
                };
                let gone = before.as_ref().filter(is_changed).map(|before| self.row(before, None, "d", event));
                gone.into_iter().chain([self.row(after, before.as_ref(), op, event)]).collect()
            }
        }
    }

    /// A value that is unavailable comes from the `earlier` image, or else is left out, and so unchanged.
    fn row<'e>(
        &mut self,
        image: &'e Object,
        earlier: Option<&'e Object>,
        op: &'e str,
        event: &'e Event,
    ) -> Result<Vec<Cell<'e>>, Fault>
    where
        'a: 'e,
    {
        let mut cells = Vec::with_capacity(image.0.len() + 2);
        for (name, value) in &image.0 {
            let known = || earlier?.get(name).filter(|value| !is_unavailable(value));
            let Some(value) = Some(*value).filter(|value| !is_unavailable(value)).or_else(known) else {
                if op == "c" {
                    warn!(column = &**name, "a new key's event lacks a value; set the source to REPLICA IDENTITY FULL");
                }
                continue;
            };
            if !self.encodings.contains_key(&**name) {
                let columns = self.route.columns.fields();
                let target = Name::literal(name).find(&columns.iter().map(|field| field.name()).collect::<Vec<_>>());
                let encoding =
                    target.ok().flatten().map(|position| Encoding::for_target(columns[position].data_type()));
                self.encodings.insert(name.to_string(), (encoding.unwrap_or(Encoding::Plain), None));
            }
            let Some((encoding, declared)) = self.encodings.get_mut(&**name) else { continue };
            let text = encoding
                .decode(value)
                .map_err(|fault| Fault { cause: format!("in `{name}`, {}", fault.cause), ..fault })?;
            let as_text = (matches!(encoding, Encoding::Plain) && is_text(value)).then_some(DataType::Utf8);
            cells.push(Cell { name: (&**name).into(), text, data_type: declared.clone().or(as_text) });
        }
        self.marked(cells, op, event)
    }

    fn marked<'e>(&self, mut cells: Vec<Cell<'e>>, op: &'e str, event: &'e Event) -> Result<Vec<Cell<'e>>, Fault>
    where
        'a: 'e,
    {
        for name in self.route.sequence.iter().map(Name::as_str) {
            if !cells.iter().any(|cell| cell.name.eq_ignore_ascii_case(name)) {
                cells.extend(event.source_cell(name)?);
            }
        }
        cells.push(Cell { name: OP_COLUMN.into(), text: Some(op.into()), data_type: Some(DataType::Utf8) });
        Ok(cells)
    }

    pub(crate) fn push(&mut self, at: At, rows: &[Vec<Cell>]) -> Result<()> {
        rows.iter()
            .try_for_each(|cells| self.records.push(at.line, at.text, cells).map(|()| self.numbers.push(at.record)))
    }

    pub(crate) fn push_fault(&mut self, at: At, error: Error) -> Result<()> {
        self.records.push_fault(at.line, at.text, error)?;
        self.numbers.push(at.record);
        self.records.meet(at.line, &[Cell { name: OP_COLUMN.into(), text: None, data_type: None }])
    }

    pub(crate) fn is_full(&self) -> bool {
        self.records.is_full() || self.finished.len() > 100
    }

    /// The rows since the last call, with the record that each came from.
    pub(crate) fn take(&mut self) -> Result<Vec<(Chunk, Vec<u64>)>> {
        if !self.numbers.is_empty() {
            // A truncation has no key, but a batch of nothing else must still have its columns.
            let fields = self.records.fields();
            let names: Vec<&String> = fields.iter().map(|field| field.name()).collect();
            let lacking = self.route.key.iter().filter(|name| matches!(name.find(&names), Ok(None)));
            self.records.meet(
                0,
                &lacking
                    .map(|name| Cell { name: name.as_str().into(), text: None, data_type: None })
                    .collect::<Vec<_>>(),
            )?;
        }
        self.finished.extend(self.records.take(true)?.map(|chunk| (chunk, std::mem::take(&mut self.numbers))));
        Ok(std::mem::take(&mut self.finished))
    }
}

/// The spelling of a key's value. An image that has NULL may just have left it out.
fn member<'e>(image: &Object<'e>, name: &Name) -> Option<&'e str> {
    let any_case =
        || image.0.iter().find(|(own, _)| own.eq_ignore_ascii_case(name.as_str())).and_then(|(own, _)| image.get(own));
    image.get(name.as_str()).or_else(any_case).map(RawValue::get)
}

/// The column that rows get their event's `op` in.
pub(crate) const OP_COLUMN: &str = "__op";

/// What the markers mean that are Debezium's own.
pub(crate) const OP_MAP: [(&str, &str); 3] = [("c", "i"), ("r", "i"), ("t", "truncate")];

/// The tables that one input feeds.
pub(crate) struct Routes {
    pub(crate) tables: Vec<Route>,
    pub(crate) skips_others: bool,
}

pub(crate) struct Route {
    /// The source table. Without it, the input must have only one.
    pub(crate) source: Option<String>,
    pub(crate) key: Vec<Name>,
    pub(crate) sequence: Vec<Name>,
    /// The table's columns, as far as they are known.
    pub(crate) columns: SchemaRef,
}

/// Where an event is in its input.
#[derive(Clone, Copy)]
pub(crate) struct At<'a> {
    pub(crate) line: u64,
    pub(crate) text: &'a str,
    pub(crate) record: u64,
}
