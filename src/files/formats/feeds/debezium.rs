//! Debezium's messages, and the places that its connectors give them.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::change::{Change, Message, Op, Place, Types, table_name};
use super::fault::Fault;
use crate::files::formats::json::Object;

/// An event, or the envelope around one.
#[derive(Deserialize)]
#[serde(expecting = "an event")]
pub(super) struct Event<'a> {
    #[serde(borrow)]
    schema: Option<&'a RawValue>,
    /// It is null in a tombstone's envelope.
    #[serde(borrow, default, deserialize_with = "present")]
    payload: Option<Option<Box<Event<'a>>>>,
    #[serde(borrow)]
    before: Option<Object<'a>>,
    #[serde(borrow)]
    after: Option<Object<'a>>,
    #[serde(borrow)]
    source: Option<Object<'a>>,
    op: Option<String>,
    /// Only a change of schema has this. SQL Server's and Db2's is null.
    #[serde(default, deserialize_with = "present")]
    ddl: Option<Option<String>>,
    /// Only the marker of a transaction's start or end has this.
    #[serde(default, deserialize_with = "present")]
    event_count: Option<IgnoredAny>,
}

fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

impl<'a> Message<'a> for Event<'a> {
    fn changes(mut self) -> Result<Vec<Change<'a>>, Fault> {
        let types = self.schema.map_or(Types::Untold, Types::Envelope);
        let event = match self.payload.take() {
            None => self,
            Some(Some(event)) => *event,
            Some(None) => return Ok(Vec::new()),
        };
        let op = match (event.op.as_deref(), &event.ddl) {
            (Some("c" | "r"), _) => Op::Create,
            (Some("u"), _) => Op::Update,
            (Some("d"), _) => Op::Delete,
            (Some("t"), _) => Op::Truncate,
            (Some("m"), _) => return Ok(Vec::new()),
            (Some(_), _) => Op::Unknown,
            // By default, MySQL's connector reports a truncation only so.
            (None, Some(Some(ddl))) if is_truncation(ddl) => Op::Truncate,
            (None, Some(_)) => return Ok(Vec::new()),
            (None, None) if event.event_count.is_some() => return Ok(Vec::new()),
            (None, None) => {
                let remedy =
                    "send whole events; for those that a transform has flattened, give --format jsonl and --op-column";
                return Err(Fault::new("the event has no `op`", remedy));
            }
        };
        let source = event.source.unwrap_or_default();
        let is_read = event.op.as_deref() == Some("r");
        let ticks = |member: &str| source.text(member)?.parse::<i64>().ok();
        Ok(vec![Change {
            op,
            table: table_name(["db", "schema", "table"].map(|member| source.text(member))),
            server: source.text("name"),
            before: event.before,
            after: event.after,
            // Under PostgreSQL's default replica identity, a required column holds 0, the epoch or its default.
            may_make_up_cells: source.text("connector").is_none_or(|connector| connector.contains("postgres")),
            types: if event.op.is_some() { types } else { Types::Untold },
            place: place(&source, is_read),
            origin: origin(&source).filter(|_| !is_read),
            time: ticks("ts_us").or_else(|| ticks("ts_ms")?.checked_mul(1000)),
            is_ddl: event.op.is_none(),
            op_name: event.op.unwrap_or_default().into(),
            source,
        }])
    }
}

fn is_truncation(mut statement: &str) -> bool {
    while let Some((_, rest)) = statement.trim_start().strip_prefix("/*").and_then(|rest| rest.split_once("*/")) {
        statement = rest;
    }
    let mut words = statement.split(|character: char| !character.is_ascii_alphabetic()).filter(|word| !word.is_empty());
    words.next().is_some_and(|word| word.eq_ignore_ascii_case("truncate"))
}

/// The event's place. The logs of PostgreSQL and Oracle are in the order of the changes, so a transaction that commits
/// after a snapshot may be before it there. Those of the others are in the order of the commits.
fn place(source: &Object, is_read: bool) -> Option<Place> {
    let number = |member: &str| source.text(member)?.parse::<u64>().ok();
    let is_incremental = source.text("snapshot").is_some_and(|kind| kind.eq_ignore_ascii_case("incremental"));
    // PostgreSQL's holds the place of the last commit, and the event's own.
    let sequence = source.text("sequence").and_then(|text| {
        serde_json::from_str::<Vec<Option<Cow<str>>>>(&text)
            .ok()?
            .iter()
            .flatten()
            .filter_map(|part| part.parse::<u64>().ok())
            .max()
    });
    if let Some(own) = number("lsn").or_else(|| number("scn")).or(sequence) {
        return Some(Place {
            is_provisional: is_read,
            number: Some(own.max(sequence.unwrap_or(0))),
            ..Place::of_number(own)
        });
    }
    let place = match (source.text("file"), source.text("commit_lsn")) {
        (Some(file), _) => {
            Place::in_binlog(&file, number("pos").filter(|offset| *offset > 0)?, number("row").unwrap_or(0))?
        }
        (None, commit) => {
            let change = source.text("change_lsn").unwrap_or("00000000:00000000:0000".into());
            Place::of_text(format!("{}:{change}:{:010}", commit?, number("event_serial_no").unwrap_or(0)))
        }
    };
    Some(Place { is_provisional: is_incremental, ..place })
}

/// The record in the log that the event was made from. Oracle's numbers are shared by several.
fn origin(source: &Object) -> Option<String> {
    let of_binlog = || Some(format!("{}:{}:{}", source.text("file")?, source.text("pos")?, source.text("row")?));
    source.text("lsn").or_else(|| source.text("change_lsn")).map(String::from).or_else(of_binlog)
}

/// The message in a line that a console consumer has printed, if the line holds more than that, or means null. A
/// heartbeat counts as null too.
pub(super) fn without_consumer(line: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct OfKcat {
        payload: Option<String>,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Heartbeat {
        #[serde(rename = "ts_ms")]
        _time: i64,
    }
    let (line, is_json) =
        (line.trim_end_matches(['\r', '\n']), |text| serde_json::from_str::<IgnoredAny>(text).is_ok());
    if line.starts_with("{\"topic\":") {
        return Some(serde_json::from_str::<OfKcat>(line).ok()?.payload.unwrap_or_else(|| "null".to_owned()));
    }
    // The key and the headers come first, each before a tab.
    let value = line.rsplit_once('\t').filter(|_| !is_json(line)).map(|(_, value)| value);
    match value.unwrap_or(line) {
        "NULL" => Some("null".to_owned()),
        "" => value.map(|_| "null".to_owned()),
        short if short.len() < 40 && serde_json::from_str::<Heartbeat>(short).is_ok() => Some("null".to_owned()),
        _ => value.filter(|value| is_json(value)).map(str::to_owned),
    }
}

/// Why an event's rows are no objects, if its connector explains that.
pub(super) fn explain_shape(text: &str) -> Option<Fault> {
    let event: serde_json::Value = serde_json::from_str(text).ok()?;
    let remedy = "have the connector unwrap its documents with ExtractNewDocumentState, and give --format jsonl";
    let is_of_mongodb = event.get("payload").unwrap_or(&event)["source"]["connector"] == "mongodb";
    is_of_mongodb.then(|| Fault::new("the event is MongoDB's, whose documents are no rows", remedy))
}
