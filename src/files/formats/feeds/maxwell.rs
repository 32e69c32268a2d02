//! Maxwell's messages: one for each row. They do not report truncations.

use serde::de::{Deserialize, Deserializer};

use super::change::{Change, Message, Op, Place, table_name};
use super::fault::Fault;
use crate::files::formats::json::Object;

pub(super) struct Row<'a>(Object<'a>);

impl<'de: 'a, 'a> Deserialize<'de> for Row<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Object::deserialize(deserializer).map(Self)
    }
}

impl<'a> Message<'a> for Row<'a> {
    fn changes(self) -> Result<Vec<Change<'a>>, Fault> {
        let members = self.0;
        let op_name = members.text("type").ok_or_else(|| Fault::new("the event has no `type`", "check --format"))?;
        let op = match &*op_name {
            "insert" | "bootstrap-insert" => Op::Create,
            "update" => Op::Update,
            "delete" => Op::Delete,
            other if ["bootstrap-", "table-", "database-"].iter().any(|kind| other.starts_with(kind)) => {
                return Ok(Vec::new());
            }
            _ => Op::Unknown,
        };
        let image = |name: &str| serde_json::from_str::<Object>(members.get(name)?.get()).ok();
        let (before, after) = if op == Op::Delete { (image("data"), None) } else { (image("old"), image("data")) };
        // A bootstrap reads its rows at no one place of the log.
        let position = members.text("position").filter(|_| op_name != "bootstrap-insert");
        let place = position.and_then(|position| {
            let (file, offset) = position.rsplit_once(':')?;
            Place::in_binlog(file, offset.parse().ok()?, 0)
        });
        Ok(vec![Change {
            op,
            table: table_name(["database", "table"].map(|member| members.text(member))),
            before,
            after,
            place,
            time: members.text("ts").and_then(|seconds| seconds.parse::<i64>().ok()?.checked_mul(1_000_000)),
            op_name,
            source: members,
            ..Change::default()
        }])
    }
}
