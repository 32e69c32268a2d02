//! Canal's flat messages: one for the rows of a statement, with every value as text. They have no place in the log.

use std::borrow::Cow;

use serde::Deserialize;

use super::change::{Change, Message, Op, Types, table_name};
use super::fault::Fault;
use crate::files::formats::json::Object;

#[derive(Deserialize)]
#[serde(expecting = "a flat message", rename_all = "camelCase")]
pub(super) struct FlatMessage<'a> {
    database: Option<Cow<'a, str>>,
    table: Option<Cow<'a, str>>,
    #[serde(rename = "type")]
    kind: Option<Cow<'a, str>>,
    is_ddl: Option<bool>,
    /// When the statement ran, in milliseconds.
    es: Option<i64>,
    #[serde(borrow)]
    mysql_type: Option<Object<'a>>,
    #[serde(borrow)]
    data: Option<Vec<Object<'a>>>,
    /// For each updated row, the cells that have changed.
    #[serde(borrow)]
    old: Option<Vec<Option<Object<'a>>>>,
}

impl<'a> Message<'a> for FlatMessage<'a> {
    fn changes(self) -> Result<Vec<Change<'a>>, Fault> {
        let op_name = self.kind.ok_or_else(|| Fault::new("the event has no `type`", "check --format"))?;
        let op = match &*op_name {
            // The second is the full load of Alibaba's hosted service.
            "INSERT" | "INIT" => Op::Create,
            "UPDATE" => Op::Update,
            "DELETE" => Op::Delete,
            "TRUNCATE" => Op::Truncate,
            _ if self.is_ddl == Some(true) || self.data.is_none() => return Ok(Vec::new()),
            _ => Op::Unknown,
        };
        let types = self.mysql_type.unwrap_or_default();
        let types = types.0.iter().filter_map(|(name, _)| Some((name.clone(), types.text(name)?))).collect();
        let change = Change {
            op,
            table: table_name([self.database, self.table]),
            types: Types::MySql(types),
            time: self.es.and_then(|milliseconds| milliseconds.checked_mul(1000)),
            is_ddl: op == Op::Truncate,
            op_name,
            ..Change::default()
        };
        let Some(rows) = self.data.filter(|_| op != Op::Truncate) else { return Ok(vec![change]) };
        let mut old = self.old.into_iter().flatten();
        let of_row = |row| match op {
            Op::Delete => Change { before: Some(row), ..change.clone() },
            _ => Change { before: old.next().flatten(), after: Some(row), ..change.clone() },
        };
        Ok(rows.into_iter().map(of_row).collect())
    }
}
