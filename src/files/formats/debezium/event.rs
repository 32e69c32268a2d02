//! One of Debezium's change events, and what it says of its source.

use std::borrow::Cow;

use arrow::datatypes::{DataType, TimeUnit};
use merge_core::Result;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::values::{Fault, instant_text};
use crate::files::formats::json::{Object, is_text, text_of};
use crate::files::formats::records::Cell;

/// A sequence column of this prefix that the rows lack comes from the event's `source`.
const OF_SOURCE: &str = "source_";

/// An event, or the envelope around one.
#[derive(Deserialize)]
#[serde(expecting = "an event")]
pub(crate) struct Event<'a> {
    #[serde(borrow)]
    pub(crate) schema: Option<&'a RawValue>,
    /// It is null in a tombstone's envelope.
    #[serde(borrow, default, deserialize_with = "present")]
    pub(crate) payload: Option<Option<Box<Event<'a>>>>,
    #[serde(borrow)]
    pub(crate) before: Option<Object<'a>>,
    #[serde(borrow)]
    pub(crate) after: Option<Object<'a>>,
    #[serde(borrow, default)]
    pub(crate) source: Option<Object<'a>>,
    pub(crate) op: Option<String>,
    /// Only a change of schema has this.
    #[serde(borrow)]
    pub(crate) ddl: Option<&'a RawValue>,
}

fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

impl<'a> Event<'a> {
    fn about(&self, member: &str) -> Option<Cow<'a, str>> {
        text_of(self.source.as_ref()?.get(member)?).ok()?
    }

    /// The database, the schema and the table, as far as the source has them.
    pub(crate) fn table(&self) -> Vec<Cow<'a, str>> {
        ["db", "schema", "table"]
            .into_iter()
            .filter_map(|member| self.about(member))
            .filter(|part| !part.is_empty())
            .collect()
    }

    /// Whether `name` is the table's, with any of the topic's prefix, the database and the schema before it.
    pub(crate) fn is_from(&self, name: &str) -> bool {
        let mut parts = self.about("name").into_iter().chain(self.table()).rev();
        let without = |name: &'_ str, part: &str| {
            let (rest, end) = name.split_at_checked(name.len().checked_sub(part.len())?)?;
            let rest = rest.strip_suffix('.').or(rest.is_empty().then_some(rest));
            rest.filter(|_| end.eq_ignore_ascii_case(part)).map(str::len)
        };
        let rest = parts.next().and_then(|table| without(name, &table));
        rest.is_some_and(|rest| parts.fold(rest, |rest, part| without(&name[..rest], &part).unwrap_or(rest)) == 0)
    }

    /// The cell of a column such as `source_position`, or `None` for a name of another kind.
    pub(crate) fn source_cell<'b>(&'b self, name: &'b str) -> Result<Option<Cell<'b>>, Fault> {
        let lowered = name.to_ascii_lowercase();
        let (text, data_type) = match lowered.strip_prefix(OF_SOURCE) {
            None => return Ok(None),
            Some("position") => self.position().ok_or(Fault::new(
                "its source has no position in a form that is known",
                "name the members to order by, as in --sequence source_ts_ms,source_ord",
            ))?,
            Some("time") => {
                let ticks = |member: &str| self.about(member)?.parse::<i64>().ok();
                let time = ticks("ts_us").or_else(|| ticks("ts_ms")?.checked_mul(1000));
                let text = time.and_then(|time| instant_text(time, TimeUnit::Microsecond));
                (
                    text.map(|text| (text + "Z").into()),
                    Some(DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))),
                )
            }
            Some(member) => {
                let is_text = self.source.as_ref().and_then(|source| source.get(member)).is_some_and(is_text);
                (self.about(member), is_text.then_some(DataType::Utf8))
            }
        };
        Ok(Some(Cell { name: name.into(), text, data_type }))
    }

    /// The event's position in its source's log, and the type of that. PostgreSQL's and Oracle's are numbers. The
    /// others have several parts, and become text of a fixed width.
    fn position(&self) -> Option<(Option<Cow<'a, str>>, Option<DataType>)> {
        let number = |member: &str| self.about(member)?.parse::<u64>().ok();
        if let Some(number) = number("lsn").or_else(|| number("scn")) {
            return Some((Some(number.to_string().into()), Some(DataType::Int64)));
        }
        let text = match (self.about("file"), self.about("commit_lsn")) {
            (Some(file), _) => {
                let file: u64 = file.rsplit('.').next()?.parse().ok()?;
                format!("{file:010}:{:020}:{:010}", number("pos")?, number("row").unwrap_or(0))
            }
            (None, commit) => {
                let change = self.about("change_lsn").unwrap_or("00000000:00000000:0000".into());
                format!("{}:{change}:{:010}", commit?, number("event_serial_no").unwrap_or(0))
            }
        };
        Some((Some(text.into()), Some(DataType::Utf8)))
    }
}
