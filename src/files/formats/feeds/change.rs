//! One change to a row or a table of the source, in the same terms whichever tool has reported it.

use std::borrow::Cow;

use arrow::datatypes::{DataType, TimeUnit};
use merge_core::kit::{LOG_POSITION, LOG_TIME, LogPosition};
use serde_json::value::RawValue;

use super::encodings::instant_text;
use super::fault::Fault;
use crate::files::formats::json::{Object, is_text};
use crate::files::formats::records::Cell;

/// A sequence column of this prefix that the rows lack comes from the event's `source`.
const OF_SOURCE: &str = "source_";

/// One line of a tool's output.
pub(super) trait Message<'a> {
    /// Its changes in order. A message that changes no row has none.
    fn changes(self) -> Result<Vec<Change<'a>>, Fault>;
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Op {
    #[default]
    Create,
    Update,
    Delete,
    Truncate,
    /// Nothing that is known. The fault belongs to the table of the event's source.
    Unknown,
}

/// What says how a change's values are spelt.
#[derive(Clone, Default)]
pub(super) enum Types<'a> {
    #[default]
    Untold,
    /// Kafka Connect's schema of the whole event.
    Envelope(&'a RawValue),
    /// Each column's name and type, in PostgreSQL's or MySQL's words.
    Postgres(Vec<(Cow<'a, str>, Cow<'a, str>)>),
    MySql(Vec<(Cow<'a, str>, Cow<'a, str>)>),
}

/// An event's place in the source's log.
#[derive(Clone)]
pub(super) struct Place {
    /// See [`LogPosition`].
    pub(super) text: String,
    pub(super) is_provisional: bool,
    /// The value of `source_position`, where that is a number and not the text.
    pub(super) number: Option<u64>,
}

impl Place {
    pub(super) fn of_number(number: u64) -> Self {
        Self { text: format!("{number:016x}"), is_provisional: false, number: Some(number) }
    }

    pub(super) fn of_text(text: String) -> Self {
        Self { text, is_provisional: false, number: None }
    }

    /// A place in a binary log of MySQL's, whose files end in their number.
    pub(super) fn in_binlog(file: &str, offset: u64, row: u64) -> Option<Self> {
        let file: u64 = file.rsplit('.').next()?.parse().ok()?;
        Some(Self::of_text(format!("{file:010}:{offset:020}:{row:010}")))
    }
}

#[derive(Clone, Default)]
pub(super) struct Change<'a> {
    pub(super) op: Op,
    /// The database, the schema and the table, as far as the source has them, and what the tool calls the server.
    pub(super) table: Vec<Cow<'a, str>>,
    pub(super) server: Option<Cow<'a, str>>,
    /// The row before the change. Of an update, it may have only the key, or only the cells that have changed.
    pub(super) before: Option<Object<'a>>,
    pub(super) after: Option<Object<'a>>,
    /// Whether a delete's cells beside the key may be made up.
    pub(super) may_make_up_cells: bool,
    pub(super) types: Types<'a>,
    pub(super) place: Option<Place>,
    /// What a delete and a create share if they are the halves of one change of key.
    pub(super) origin: Option<String>,
    /// Microseconds since 1970.
    pub(super) time: Option<i64>,
    /// What else the tool says of the event.
    pub(super) source: Object<'a>,
    /// Whether it came as a change of schema, which no table has to take.
    pub(super) is_ddl: bool,
    /// For an [`Op::Unknown`], what the tool calls it.
    pub(super) op_name: Cow<'a, str>,
}

/// The parts of a table's name that are not empty.
pub(super) fn table_name<'a>(parts: impl IntoIterator<Item = Option<Cow<'a, str>>>) -> Vec<Cow<'a, str>> {
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect()
}

impl<'a> Change<'a> {
    /// Whether `name` is the table's, with any of the server, the database and the schema before it.
    pub(super) fn is_from(&self, name: &str) -> bool {
        let mut parts = self.server.iter().chain(&self.table).rev();
        let without = |name: &'_ str, part: &str| {
            let (rest, end) = name.split_at_checked(name.len().checked_sub(part.len())?)?;
            let rest = rest.strip_suffix('.').or(rest.is_empty().then_some(rest));
            rest.filter(|_| end.eq_ignore_ascii_case(part)).map(str::len)
        };
        let rest = parts.next().and_then(|table| without(name, table));
        rest.is_some_and(|rest| parts.fold(rest, |rest, part| without(&name[..rest], part).unwrap_or(rest)) == 0)
    }

    /// The cell of the place in the log, which is NULL unless the event has one and it `counts`.
    pub(super) fn position_cell(&self, counts: bool) -> Cell<'static> {
        let second = self.time.and_then(|time| u64::try_from(time / 1_000_000).ok());
        let position = |place: &Place| {
            LogPosition { place: &place.text, is_provisional: place.is_provisional, second }.to_string()
        };
        let text = self.place.as_ref().filter(|_| counts).map(position);
        Cell { name: LOG_POSITION.into(), data_type: text.as_ref().map(|_| DataType::Utf8), text: text.map(Cow::from) }
    }

    /// The time of the change, as a cell of this name.
    pub(super) fn time_cell<'n>(&self, name: &'n str) -> Cell<'n> {
        let text = self.time.and_then(|time| instant_text(time, TimeUnit::Microsecond)).map(|text| (text + "Z").into());
        let is_typed = text.is_some() || name != LOG_TIME;
        let data_type = is_typed.then(|| DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())));
        Cell { name: name.into(), text, data_type }
    }

    /// The cell of a column such as `source_position`, or `None` for a name of another kind. An event without a place
    /// has the `last` one.
    pub(super) fn source_cell<'n>(&'n self, name: &'n str, last: Option<&Place>) -> Result<Option<Cell<'n>>, Fault> {
        let lowered = name.to_ascii_lowercase();
        let (text, data_type) = match lowered.strip_prefix(OF_SOURCE) {
            None => return Ok(None),
            Some("time") => return Ok(Some(self.time_cell(name))),
            Some("position") => match self.place.as_ref().or(last) {
                Some(Place { number: Some(number), .. }) => (Some(number.to_string().into()), Some(DataType::Int64)),
                Some(place) => (Some(place.text.clone().into()), Some(DataType::Utf8)),
                None => {
                    let remedy = "leave --sequence out, or name the members to order by, as in source_ts_ms,source_ord";
                    return Err(Fault::new("its source has no position in a form that is known", remedy));
                }
            },
            Some(member) => {
                let own = self.source.0.iter().find(|(own, _)| own.eq_ignore_ascii_case(member));
                let text = own.and_then(|(own, _)| self.source.text(own));
                (text, own.is_some_and(|(_, value)| is_text(value)).then_some(DataType::Utf8))
            }
        };
        Ok(Some(Cell { name: name.into(), text, data_type }))
    }
}
