//! Spark's SQL: the dialect that core renders a MERGE in, and the queries for stored rows.

use arrow::datatypes::DataType;
use merge_core::sql::{Dialect, JoinSyntax};
use merge_core::{Column, Error, ErrorKind, Result, Table};

/// What the error of a failed [guard](guarded) quotes. It is in parts, since other errors quote the statement.
pub(super) const GUARD_FAILED: [&str; 2] = ["the rows read", " have changed"];

pub(super) struct Spark;

impl Dialect for Spark {
    fn quote(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    fn type_name(&self, _: &Column) -> Result<String> {
        Err(Error::new(ErrorKind::Unsupported, "the cluster runs no DDL"))
    }

    fn join_syntax(&self) -> JoinSyntax {
        JoinSyntax::AntiJoin
    }

    fn equals_or_both_null(&self, stored: &str, staged: &str) -> String {
        format!("({stored} <=> {staged})")
    }
}

pub(super) fn at_path(format: &str, path: &str) -> String {
    format!("{format}.{}", Spark.quote(path))
}

/// The table at one version. Of the columns that the write has, it may lack the last.
#[derive(Clone)]
pub(super) struct Stored {
    pub(super) relation: String,
    pub(super) table: Table,
    pub(super) column_count: usize,
}

impl Stored {
    fn position(&self, name: &str) -> usize {
        self.table.columns().iter().position(|column| column.name() == name).unwrap_or_default()
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.position(name) < self.column_count
    }

    fn value(&self, name: &str) -> String {
        if self.has(name) { format!("t.{}", Spark.quote(name)) } else { "NULL".to_owned() }
    }

    /// The `columns` that it has, by their positions, of the rows with the `keys`.
    pub(super) fn select(&self, columns: &[String], keys: &Keys) -> String {
        let had = columns.iter().enumerate().filter(|(_, name)| self.has(name));
        let values = had.map(|(nth, name)| format!("{} AS c{nth}, ", self.value(name)));
        format!("SELECT {}1 AS weight FROM {}", values.collect::<String>(), self.with_keys(keys))
    }

    pub(super) fn maximum(&self, column: &str) -> String {
        format!("SELECT CAST(max({}) AS BIGINT) AS c0 FROM {} t", self.value(column), self.relation)
    }

    fn with_keys(&self, Keys { relation, names, has_nulls, shape }: &Keys) -> String {
        let equals = if *has_nulls { "<=>" } else { "=" };
        let conditions = names.iter().map(|name| format!("({} {equals} s.c{})", self.value(name), self.position(name)));
        let staged = shape.map(|shape| format!("(SELECT * FROM {relation} WHERE shape = {shape})"));
        let conditions = conditions.collect::<Vec<_>>().join(" AND ");
        format!("{} t LEFT SEMI JOIN {} s ON {conditions}", self.relation, staged.as_ref().unwrap_or(relation))
    }

    /// The same rows in a form that can be grouped, which maps cannot.
    fn weighed(&self, columns: &[String], keys: &Keys, weight: i32) -> String {
        let values = columns.iter().enumerate().map(|(nth, name)| {
            match self.has(name) && self.table.column(name).is_some_and(|column| holds_map(column.data_type())) {
                true => format!("to_json({}) AS c{nth}, ", self.value(name)),
                false => format!("{} AS c{nth}, ", self.value(name)),
            }
        });
        format!("SELECT {}{weight} AS weight FROM {}", values.collect::<String>(), self.with_keys(keys))
    }
}

fn holds_map(data_type: &DataType) -> bool {
    match data_type {
        DataType::Map(..) => true,
        DataType::List(item) => holds_map(item.data_type()),
        DataType::Struct(members) => members.iter().any(|member| holds_map(member.data_type())),
        _ => false,
    }
}

/// Staged keys: those of one `shape`, or all.
#[derive(Clone)]
pub(super) struct Keys {
    pub(super) relation: String,
    pub(super) shape: Option<usize>,
    pub(super) names: Vec<String>,
    pub(super) has_nulls: bool,
}

/// Has a row for each difference between the rows of the `keys` as they were `then` and as they are `now`.
pub(super) fn changed_rows(then: &Stored, now: &Stored, columns: &[String], keys: &Keys) -> String {
    let (then, now) = (then.weighed(columns, keys, -1), now.weighed(columns, keys, 1));
    let groups = (0..columns.len()).map(|nth| format!("c{nth}")).collect::<Vec<_>>().join(", ");
    format!("SELECT 1 AS one FROM ({then} UNION ALL {now}) u GROUP BY {groups} HAVING sum(weight) <> 0")
}

/// Has a row if the column's largest value is no longer `seen`.
pub(super) fn changed_maximum(now: &Stored, column: &str, seen: Option<i64>) -> String {
    let seen = seen.map_or_else(|| "NULL".to_owned(), |seen| format!("{seen}L"));
    format!("SELECT 1 AS one FROM ({}) m WHERE NOT (c0 <=> {seen})", now.maximum(column))
}

/// The `staged` rows, or an error if any of the `changes` has a row.
///
/// Inside a MERGE it sees the version that the MERGE builds on, and the engine's own commit fails if a later one
/// matters. The error comes from a cast, because Sail folds `raise_error` before it knows the branch.
pub(super) fn guarded(staged: String, changes: &[String]) -> String {
    if changes.is_empty() {
        return staged;
    }
    format!(
        "(SELECT s.* FROM {staged} s CROSS JOIN (SELECT count(*) AS n FROM ({}) c) g \
         WHERE CAST(CASE WHEN g.n = 0 THEN '0' ELSE concat('{}') END AS INT) = 0)",
        changes.join(" UNION ALL "),
        GUARD_FAILED.join("', '")
    )
}
