//! The output of wal2json. Its first format has a transaction in each message, and its second a row.

use std::borrow::Cow;

use chrono::DateTime;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::change::{Change, Message, Op, Place, Types, table_name};
use super::fault::Fault;
use crate::files::formats::json::Object;

type Text<'a> = Cow<'a, str>;

#[derive(Deserialize)]
#[serde(expecting = "a message of wal2json")]
pub(super) struct Output<'a> {
    timestamp: Option<Text<'a>>,
    /// The first format: the end of the transaction, and its changes.
    nextlsn: Option<Text<'a>>,
    #[serde(borrow)]
    change: Option<Vec<Listed<'a>>>,
    /// The second format.
    action: Option<Text<'a>>,
    lsn: Option<Text<'a>>,
    schema: Option<Text<'a>>,
    table: Option<Text<'a>>,
    #[serde(borrow)]
    columns: Option<Vec<Column<'a>>>,
    #[serde(borrow)]
    identity: Option<Vec<Column<'a>>>,
}

#[derive(Deserialize)]
struct Column<'a> {
    #[serde(borrow)]
    name: Text<'a>,
    #[serde(rename = "type")]
    kind: Option<Text<'a>>,
    #[serde(borrow)]
    value: &'a RawValue,
}

#[derive(Deserialize)]
struct Listed<'a> {
    kind: Text<'a>,
    schema: Option<Text<'a>>,
    table: Option<Text<'a>>,
    columnnames: Option<Vec<Text<'a>>>,
    #[serde(default)]
    columntypes: Vec<Text<'a>>,
    #[serde(borrow, default)]
    columnvalues: Vec<&'a RawValue>,
    #[serde(borrow)]
    oldkeys: Option<OldKeys<'a>>,
}

#[derive(Deserialize)]
struct OldKeys<'a> {
    keynames: Vec<Text<'a>>,
    #[serde(default)]
    keytypes: Vec<Text<'a>>,
    #[serde(borrow)]
    keyvalues: Vec<&'a RawValue>,
}

impl<'a> Message<'a> for Output<'a> {
    fn changes(self) -> Result<Vec<Change<'a>>, Fault> {
        let time = self.timestamp.and_then(|text| DateTime::parse_from_str(&text, "%Y-%m-%d %H:%M:%S%.f%#z").ok());
        let time = time.map(|time| time.timestamp_micros());
        let Some(listed) = self.change else {
            let action = self
                .action
                .ok_or_else(|| Fault::new("the message has no `change` and no `action`", "check --format"))?;
            let place = self.lsn.and_then(|text| lsn(&text)).map(Place::of_number);
            let change = change(action, [self.schema, self.table], self.identity, self.columns);
            return Ok(change.map(|change| Change { place, time, ..change }).into_iter().collect());
        };
        let end = self.nextlsn.and_then(|text| lsn(&text));
        let mut changes = Vec::new();
        for (nth, own) in listed.into_iter().enumerate() {
            let before = own.oldkeys.map(|old| columns(old.keynames, old.keytypes, old.keyvalues)).transpose()?;
            let after = own.columnnames.map(|names| columns(names, own.columntypes, own.columnvalues)).transpose()?;
            let place = end.map(|end| Place { text: format!("{end:016x}:{nth:08x}"), ..Place::of_number(end) });
            changes.extend(change(own.kind, [own.schema, own.table], before, after).map(|change| Change {
                place,
                time,
                ..change
            }));
        }
        Ok(changes)
    }
}

fn columns<'a>(
    names: Vec<Text<'a>>,
    types: Vec<Text<'a>>,
    values: Vec<&'a RawValue>,
) -> Result<Vec<Column<'a>>, Fault> {
    if names.len() != values.len() {
        return Err(Fault::new("a change has more or fewer values than names", "correct the event"));
    }
    let mut types = types.into_iter();
    Ok(names.into_iter().zip(values).map(|(name, value)| Column { name, kind: types.next(), value }).collect())
}

/// The change for an action or a kind, unless that changes no row.
fn change<'a>(
    op_name: Text<'a>,
    table: [Option<Text<'a>>; 2],
    before: Option<Vec<Column<'a>>>,
    after: Option<Vec<Column<'a>>>,
) -> Option<Change<'a>> {
    let op = match &*op_name {
        "I" | "insert" => Op::Create,
        "U" | "update" => Op::Update,
        "D" | "delete" => Op::Delete,
        "T" | "truncate" => Op::Truncate,
        "B" | "C" | "M" | "message" => return None,
        _ => Op::Unknown,
    };
    let all = after.iter().chain(&before).flatten();
    let types = Types::Postgres(all.filter_map(|column| Some((column.name.clone(), column.kind.clone()?))).collect());
    let [before, after] =
        [before, after].map(|columns| Some(Object(columns?.into_iter().map(|own| (own.name, own.value)).collect())));
    Some(Change { op, table: table_name(table), before, after, types, op_name, ..Change::default() })
}

/// A place in PostgreSQL's log, such as `0/152DE68`.
fn lsn(text: &str) -> Option<u64> {
    let (high, low) = text.split_once('/')?;
    let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
    Some(half(high)? << 32 | half(low)?)
}
