//! Turns the changes of one source into the rows of its table.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use merge_core::kit::{LOG_POSITION, LOG_TIME};
use merge_core::{Chunk, Error, Mode, Name, Result, SchemaPolicy};
use serde_json::value::RawValue;

use super::change::{Change, Op, Place, Types};
use super::declared::{ConnectSchema, Declared, of_mysql, of_postgres};
use super::doubts::Doubt;
use super::encodings::{Encoding, GIVE_TYPES, is_unavailable};
use super::fault::Fault;
use super::route::{MARKER, Route};
use crate::files::bytes::Source;
use crate::files::formats::json::{Object, is_text};
use crate::files::formats::records::{Cell, Records};
use crate::files::options::Format;

/// Where a message is in its input.
#[derive(Clone, Copy)]
pub(super) struct At<'a> {
    pub(super) line: u64,
    pub(super) text: &'a str,
    pub(super) record: u64,
}

/// A row that is yet to be added.
pub(super) struct Row<'a> {
    marker: &'static str,
    cells: Vec<Cell<'a>>,
    /// See [`Change::origin`].
    origin: Option<&'a str>,
}

/// How one member's values are read.
struct Member {
    /// Its type in the database's words, where each event says that.
    spelt: String,
    declared: Declared,
    doubt: Option<Doubt>,
}

pub(super) struct TableRows<'a> {
    source: &'a Source,
    pub(super) route: &'a Route,
    /// The text of the last event's envelope, or none.
    envelope: String,
    members: HashMap<String, Member>,
    records: Records<'a>,
    /// For each of those records, its marker and the number of its message.
    markers: Vec<Option<&'static str>>,
    numbers: Vec<u64>,
    /// Rows of earlier envelopes.
    finished: Vec<(Chunk, Vec<u64>)>,
    last_place: Option<Place>,
    /// The origin of the last row, if that is a delete which has not been handed on.
    last_delete: Option<String>,
}

impl<'a> TableRows<'a> {
    pub(super) fn new(source: &'a Source, route: &'a Route) -> Self {
        let mut rows = Self {
            source,
            route,
            envelope: String::new(),
            members: HashMap::new(),
            records: Records::new(source),
            markers: Vec::new(),
            numbers: Vec::new(),
            finished: Vec::new(),
            last_place: None,
            last_delete: None,
        };
        rows.declare(route.declared.iter().cloned());
        rows
    }

    fn declare(&mut self, columns: impl Iterator<Item = (String, Declared)>) {
        for (name, declared) in columns {
            let adapted = self.route.target(&name).and_then(|target| declared.0.adapted_to(target));
            let declared = adapted.map_or(declared, |encoding| (encoding, None));
            self.members.insert(name, Member { spelt: String::new(), declared, doubt: None });
        }
    }

    /// Takes the types that come with a change. A column has one type in a chunk, so a new envelope starts a new one.
    pub(super) fn follow_types(&mut self, change: &Change, line: u64) -> Result<()> {
        let (columns, of_type): (_, fn(&str) -> Declared) = match &change.types {
            Types::Postgres(columns) => (columns, of_postgres),
            Types::MySql(columns) => (columns, of_mysql),
            Types::Envelope(schema) => return self.follow_envelope(schema.get(), line),
            Types::Untold if change.is_ddl => return Ok(()),
            Types::Untold => return self.follow_envelope("", line),
        };
        for (name, spelt) in columns {
            if self.members.get(&**name).is_none_or(|member| member.spelt != *spelt) {
                self.members.insert(
                    name.to_string(),
                    Member { spelt: spelt.to_string(), declared: of_type(spelt), doubt: None },
                );
            }
        }
        Ok(())
    }

    fn follow_envelope(&mut self, text: &str, line: u64) -> Result<()> {
        if text == self.envelope {
            return Ok(());
        }
        let schema =
            (!text.is_empty()).then(|| serde_json::from_str::<ConnectSchema>(text)).transpose().map_err(|error| {
                self.source.error_at(line, format!("the event's schema cannot be read ({error})"), "correct the event")
            })?;
        self.finish_chunk()?;
        (self.envelope, self.records, self.members) = (text.to_owned(), Records::new(self.source), HashMap::new());
        self.declare(self.route.declared.iter().cloned().chain(schema.iter().flat_map(ConnectSchema::columns)));
        Ok(())
    }

    /// The rows for a change. One of a key is the images before and after it, so that the row keeps its other cells.
    pub(super) fn rows_of<'c>(&mut self, change: &'c Change, line: u64) -> Result<Vec<Row<'c>>, Fault>
    where
        'a: 'c,
    {
        let lacks = |image: &str| {
            let remedy = "correct it; in PostgreSQL, check the table's REPLICA IDENTITY";
            Fault::new(format!("the event has the op {:?} and no `{image}`", change.op_name), remedy)
        };
        let mut rows = match (change.op, &change.before, &change.after) {
            (Op::Unknown, ..) => {
                return Err(Fault::new(
                    format!("the op {:?} is none of those that are known", change.op_name),
                    "correct the event",
                ));
            }
            (Op::Truncate, ..) => vec![("t", Vec::new())],
            (Op::Delete, None, _) => return Err(lacks("before")),
            (Op::Delete, Some(before), _) => vec![("d", self.deleted_cells(before, change, line)?)],
            (_, _, None) => return Err(lacks("after")),
            (_, before, Some(after)) => {
                let is_other = |name: &Name| {
                    let old = before.as_ref().and_then(|before| member(before, name));
                    old.zip(member(after, name)).is_some_and(|(old, new)| old.get() != new.get())
                };
                let old_key = before.as_ref().filter(|_| self.route.key.iter().any(is_other));
                let follows_delete =
                    change.op == Op::Create && change.origin.is_some() && change.origin == self.last_delete;
                let (cells, lacking) = self.brought_cells(after, before.as_ref(), old_key.is_some(), line)?;
                self.check_whole(change, lacking, old_key.is_some() || follows_delete)?;
                match old_key {
                    Some(before) => vec![("-U", self.old_key_cells(before, &cells, line)?), ("+U", cells)],
                    None => vec![(if follows_delete { "+U" } else { "u" }, cells)],
                }
            }
        };
        for (_, cells) in &mut rows {
            self.add_order(cells, change)?;
        }
        self.last_place = change.place.clone().or(self.last_place.take());
        Ok(rows.into_iter().map(|(marker, cells)| Row { marker, cells, origin: change.origin.as_deref() }).collect())
    }

    /// The cells of a row after a change, and a member whose value is unavailable. Such a value comes from the `earlier`
    /// image, or else is left out, and so unchanged. If the row `moves`, so does a member that it lacks.
    fn brought_cells<'c>(
        &mut self,
        image: &'c Object,
        earlier: Option<&'c Object>,
        moves: bool,
        line: u64,
    ) -> Result<(Vec<Cell<'c>>, Option<&'c str>), Fault> {
        let (mut cells, mut lacking) = (Vec::with_capacity(image.0.len() + 2), None);
        for (name, value) in &image.0 {
            let known = || earlier?.get(name).filter(|value| !is_unavailable(value));
            match Some(*value).filter(|value| !is_unavailable(value)).or_else(known) {
                Some(value) => cells.push(self.cell(name, value, line)?),
                None => lacking = Some(&**name),
            }
        }
        for (name, value) in earlier.iter().filter(|_| moves).flat_map(|earlier| &earlier.0) {
            if !image.0.iter().any(|(own, _)| own == name) && !is_unavailable(value) {
                cells.push(self.cell(name, value, line)?);
            }
        }
        Ok((cells, lacking))
    }

    /// Refuses a new key that lacks a value, unless it `moves` there from a row that has it.
    fn check_whole(&self, change: &Change, unavailable: Option<&str>, moves: bool) -> Result<(), Fault> {
        let write = &self.route.write;
        let starts_afresh = match moves {
            true => write.mode == Mode::Type2 || write.soft_delete.is_some(),
            false => change.op == Op::Create && change.op_name != "r",
        };
        // wal2json leaves a large value out, and with the default identity its old image is the key alone.
        let has_only_key = change.before.as_ref().is_some_and(|before| before.0.len() <= self.route.key.len());
        let is_left_out = |field: &&Arc<Field>| {
            let is_large = matches!(field.data_type(), DataType::Utf8 | DataType::Binary);
            is_large
                && change
                    .after
                    .iter()
                    .flat_map(|after| &after.0)
                    .all(|(own, _)| !own.eq_ignore_ascii_case(field.name()))
        };
        let left_out = || {
            let known = self
                .members
                .keys()
                .filter(|name| change.after.iter().flat_map(|after| &after.0).all(|(own, _)| own != *name));
            let of_table = self.route.columns.fields().iter().filter(is_left_out).map(|field| field.name());
            known
                .chain(of_table)
                .next()
                .filter(|_| self.source.format == Format::Wal2json && has_only_key)
                .map(String::as_str)
        };
        match starts_afresh.then(|| unavailable.or_else(left_out)).flatten() {
            None => Ok(()),
            Some(name) => Err(Fault::new(
                format!("the event of a new key lacks the value of `{name}`, which no stored row can give it"),
                "set the source to REPLICA IDENTITY FULL, and send the row again",
            )),
        }
    }

    /// A delete's key, and its sequence unless that may be made up.
    fn deleted_cells<'c>(&mut self, before: &'c Object, change: &Change, line: u64) -> Result<Vec<Cell<'c>>, Fault> {
        let route = self.route;
        let mut cells = Vec::new();
        for (name, value) in before.0.iter().filter(|(_, value)| !is_unavailable(value)) {
            // A new table gets its columns even from a delete.
            match route.is_key(name) || !change.may_make_up_cells {
                true => cells.push(self.cell(name, value, line)?),
                false => cells.push(Cell {
                    name: (&**name).into(),
                    text: None,
                    data_type: self.members.get(&**name).and_then(|own| own.declared.1.clone()),
                }),
            }
        }
        Ok(cells)
    }

    /// The old key of an update. Its other cells, and those of the key that have stayed, are the `new` ones.
    fn old_key_cells<'c>(&mut self, before: &'c Object, new: &[Cell<'c>], line: u64) -> Result<Vec<Cell<'c>>, Fault> {
        let (mut cells, route) = (new.to_vec(), self.route);
        for (name, value) in before.0.iter().filter(|(name, value)| route.is_key(name) && value.get() != "null") {
            if let Some(cell) = cells.iter_mut().find(|cell| cell.name == *name) {
                *cell = self.cell(name, value, line)?;
            }
        }
        Ok(cells)
    }

    fn cell<'c>(&mut self, name: &'c str, value: &'c RawValue, line: u64) -> Result<Cell<'c>, Fault> {
        let (route, format) = (self.route, self.source.format);
        let untold = || {
            let target = route.target(name);
            let is_stored = route.columns.fields().is_empty() || route.write.schema == SchemaPolicy::Evolve;
            let doubts_numbers =
                format == Format::Debezium && !route.is_key(name) && !name.to_lowercase().ends_with("id");
            let may_be_encoded = target.is_none() && is_stored && matches!(format, Format::Debezium | Format::Maxwell);
            let encoding = match (format, target) {
                (Format::Debezium, _) => Encoding::for_target(target.unwrap_or(&DataType::Utf8)),
                (Format::Maxwell, Some(DataType::Binary)) => Encoding::Base64,
                _ => Encoding::Plain,
            };
            Member {
                spelt: String::new(),
                declared: (encoding, None),
                doubt: may_be_encoded.then(|| Doubt::new(doubts_numbers)),
            }
        };
        let member = match self.members.get_mut(name) {
            Some(member) => member,
            None => self.members.entry(name.to_owned()).or_insert_with(untold),
        };
        member.doubt.iter_mut().for_each(|doubt| doubt.add(line, value));
        let (encoding, declared) = &member.declared;
        let text = encoding
            .decode(value)
            .map_err(|fault| Fault { cause: format!("in `{name}`, {}", fault.cause), ..fault })?;
        let is_untyped = matches!(encoding, Encoding::Plain | Encoding::VariableDecimal);
        Ok(Cell {
            name: name.into(),
            text,
            data_type: declared.clone().or((is_untyped && is_text(value)).then_some(DataType::Utf8)),
        })
    }

    /// Adds the cells that order the row.
    fn add_order<'c>(&self, cells: &mut Vec<Cell<'c>>, change: &'c Change) -> Result<(), Fault>
    where
        'a: 'c,
    {
        let write = &self.route.write;
        for name in self.route.sequence.iter().map(Name::as_str).filter(|name| ![LOG_POSITION, LOG_TIME].contains(name))
        {
            let own = cells.iter().position(|cell| cell.name.eq_ignore_ascii_case(name));
            let is_unknown = change.op == Op::Delete && own.is_none_or(|own| cells[own].text.is_none());
            match (own, change.source_cell(name, self.last_place.as_ref())) {
                (None, Ok(Some(cell))) => cells.push(cell),
                (None, Err(fault)) => return Err(fault),
                // A version ends when its row was deleted.
                _ if is_unknown && write.mode == Mode::Type2 => {
                    cells.retain(|cell| !cell.name.eq_ignore_ascii_case(name));
                    cells.push(Cell { data_type: None, ..change.time_cell(name) });
                }
                (None, _) => cells.push(Cell { name: name.into(), text: None, data_type: None }),
                (Some(_), _) => {}
            }
        }
        cells.push(change.position_cell(!write.in_order));
        cells.extend((write.mode == Mode::Type2).then(|| change.time_cell(LOG_TIME)));
        Ok(())
    }

    pub(super) fn push(&mut self, at: At, rows: Vec<Row>) -> Result<()> {
        for Row { marker, cells, origin } in rows {
            self.records.push(at.line, at.text, &cells)?;
            if let (Some(last @ Some("d")), "+U") = (self.markers.last_mut(), marker) {
                *last = Some("-U");
            }
            if marker != "t" {
                self.route.note_rows();
            }
            self.last_delete = origin.filter(|_| marker == "d").map(str::to_owned);
            self.markers.push(Some(marker));
            self.numbers.push(at.record);
        }
        Ok(())
    }

    pub(super) fn push_fault(&mut self, at: At, error: Error) -> Result<()> {
        self.records.push_fault(at.line, at.text, error)?;
        self.route.note_rows();
        self.last_delete = None;
        self.markers.push(None);
        self.numbers.push(at.record);
        Ok(())
    }

    pub(super) fn is_full(&self) -> bool {
        self.records.is_full() || self.finished.len() > 100
    }

    /// Whether the next event may be the other half of the last one, which has the number `record` or is just before it.
    pub(super) fn ends_with_delete(&self, record: u64) -> bool {
        let is_lone = !self.markers.ends_with(&[Some("d"); 2]);
        self.last_delete.is_some() && is_lone && self.numbers.last().is_some_and(|own| own + 1 >= record)
    }

    /// The rows since the last call, with the record that each came from.
    pub(super) fn take(&mut self) -> Result<Vec<(Chunk, Vec<u64>)>> {
        self.finish_chunk()?;
        Ok(std::mem::take(&mut self.finished))
    }

    fn finish_chunk(&mut self) -> Result<()> {
        let doubts = self.members.iter().filter_map(|(name, member)| Some((member.doubt.as_ref()?.example()?, name)));
        if let Some(((line, value), name)) = doubts.min() {
            let cause = format!("in `{name}`, the value {value} may be an encoding, as of a decimal, a date or a time");
            let remedy = format!(
                "create the table first, or with --table-def, if it is meant as it stands; otherwise {GIVE_TYPES}"
            );
            return Err(self.source.error_at(*line, cause, &remedy));
        }
        self.last_delete = None;
        if self.markers.is_empty() {
            return Ok(());
        }
        // A truncation has no key, but a batch of nothing else must still have its columns.
        let fields = self.records.fields();
        let names: Vec<&String> = fields.iter().map(|field| field.name()).collect();
        let lacking = self.route.key.iter().filter(|name| matches!(name.find(&names), Ok(None)));
        let lacking: Vec<Cell> =
            lacking.map(|name| Cell { name: name.as_str().into(), text: None, data_type: None }).collect();
        self.records.meet(0, &lacking)?;
        let Some(chunk) = self.records.take(true)? else { return Ok(()) };
        let (schema, mut columns, _) = chunk.rows().clone().into_parts();
        let fields: Vec<_> =
            schema.fields().iter().cloned().chain([Field::new(MARKER, DataType::Utf8, true).into()]).collect();
        columns.push(Arc::new(StringArray::from(std::mem::take(&mut self.markers))) as ArrayRef);
        let chunk = chunk.with_rows(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)?;
        self.finished.push((chunk, std::mem::take(&mut self.numbers)));
        Ok(())
    }
}

/// A key's value. An image that has NULL may just have left it out.
fn member<'c>(image: &Object<'c>, name: &Name) -> Option<&'c RawValue> {
    let any_case =
        || image.0.iter().find(|(own, _)| own.eq_ignore_ascii_case(name.as_str())).and_then(|(own, _)| image.get(own));
    image.get(name.as_str()).or_else(any_case)
}
