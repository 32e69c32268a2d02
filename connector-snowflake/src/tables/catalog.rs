//! Finds tables by the names that users give, and describes them.

use merge_core::kit::map_blocking;
use merge_core::sql::Dialect;
use merge_core::{BatchStream, Column, Error, Name, Result, Table};

use super::types::{self, SnowflakeSql};
use crate::protocol::{Connection, MISSING, unexpected};

const LONGEST_NAME: usize = 255;

/// Where a table is or will be, as Snowflake spells it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Location {
    pub(crate) database: String,
    pub(crate) schema: String,
    pub(crate) name: String,
}

impl Location {
    /// The table that a user's name means. `name` is `TABLE`, `SCHEMA.TABLE` or `DATABASE.SCHEMA.TABLE`.
    pub(crate) fn of(connection: &Connection, name: &str) -> Result<Self> {
        let mut parts: Vec<String> = Name::split(name)?.iter().map(Name::folded).collect();
        parts.iter().try_for_each(|part| check_name(part))?;
        let table = parts.pop().ok_or_else(|| Error::usage("Snowflake needs the table's name", "give --table NAME"))?;
        let mut or_current = |current: &Option<String>, what: &str| {
            let remedy = "give snowflake://ACCOUNT/DATABASE/SCHEMA, or the table as DATABASE.SCHEMA.TABLE";
            parts.pop().or(current.clone()).ok_or_else(|| Error::usage(format!("no {what} is named"), remedy))
        };
        let schema = or_current(&connection.schema, "schema")?;
        let database = or_current(&connection.database, "database")?;
        if !parts.is_empty() {
            return Err(Error::usage(
                "the name has more than a database, a schema and a table",
                "put a part that holds a dot in double quotes",
            ));
        }
        Ok(Self { database, schema, name: table })
    }

    pub(crate) fn quoted(&self) -> String {
        [&self.database, &self.schema, &self.name].map(|part| SnowflakeSql.quote(part)).join(".")
    }

    pub(crate) fn quoted_schema(&self) -> String {
        [&self.database, &self.schema].map(|part| SnowflakeSql.quote(part)).join(".")
    }

    /// Another object of the same schema.
    pub(crate) fn beside(&self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self.clone() }
    }

    /// A folder of the stage that is here, as PUT and COPY take it.
    pub(crate) fn stage_folder(&self, folder: &str) -> String {
        let is_plain = |part: &&String| {
            part.starts_with(|first: char| first.is_ascii_uppercase())
                && part.chars().all(|letter| letter.is_ascii_uppercase() || letter.is_ascii_digit() || letter == '_')
        };
        match [&self.database, &self.schema, &self.name] {
            parts if parts.iter().all(is_plain) => format!("@{}/{folder}/", parts.map(String::as_str).join(".")),
            _ => format!("'@{}/{folder}/'", self.quoted().replace('\\', "\\\\").replace('\'', "''")),
        }
    }

    /// The table's columns, or `None`. Snowflake gives one answer for a table that is missing and for one that the role
    /// may not see.
    pub(crate) async fn describe(&self, connection: &Connection) -> Result<Option<Table>> {
        let Some(rows) = connection.execute_unless(&format!("DESCRIBE TABLE {}", self.quoted()), &[MISSING]).await?
        else {
            return Ok(None);
        };
        let records = rows.records().await?;
        let cells = ["name", "type", "kind", "null?", "default"].map(|name| records.column(name));
        if cells[0].is_empty() || cells.iter().any(|column| column.len() != cells[0].len()) {
            return Err(unexpected("a table's description lacks columns"));
        }
        let policies = records.column("policy name");
        let columns = (0..cells[0].len()).map(|row| {
            let [name, declared, kind, nullable, default] =
                cells.each_ref().map(|column| column[row].unwrap_or_default());
            match types::column(
                name,
                declared,
                nullable == "Y",
                policies.get(row).copied().flatten().filter(|policy| !policy.is_empty()),
            ) {
                column if kind.starts_with("VIRTUAL") => column.computed(),
                column if default.starts_with("IDENTITY") || default.to_uppercase().ends_with(".NEXTVAL") => {
                    column.numbered()
                }
                column => column.with_default(!default.is_empty() && !default.eq_ignore_ascii_case("NULL")),
            }
        });
        Ok(Some(Table::new(columns.collect())))
    }

    /// Whether it is an Iceberg table, which has DDL of its own.
    pub(crate) async fn is_iceberg(&self, connection: &Connection) -> Result<bool> {
        let database = SnowflakeSql.quote(&self.database);
        let sql = format!(
            "SELECT IS_ICEBERG FROM {database}.INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?"
        );
        Ok(connection.execute(&sql, &[&self.schema, &self.name]).await?.records().await?.first(0) == Some("YES"))
    }

    /// Whether the table exists, by a query, which unlike a failed DESCRIBE leaves a transaction open.
    pub(crate) async fn exists(&self, connection: &Connection) -> Result<bool> {
        let database = SnowflakeSql.quote(&self.database);
        let sql = format!(
            "SELECT TABLE_NAME FROM {database}.INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?"
        );
        Ok(connection.execute(&sql, &[&self.schema, &self.name]).await?.records().await?.first(0).is_some())
    }
}

pub(crate) fn check_name(name: &str) -> Result<()> {
    if name.chars().count() <= LONGEST_NAME && !name.contains('\0') {
        return Ok(());
    }
    Err(Error::unsupported(
        format!("the name {name:?} has over {LONGEST_NAME} characters, or holds a NUL"),
        "shorten it",
    ))
}

impl Location {
    /// The `columns` of all of the table's rows.
    pub(crate) async fn scan(&self, connection: &Connection, columns: Vec<Column>) -> Result<BatchStream> {
        let read = |column: &Column| types::as_text(column, &format!("t.{}", SnowflakeSql.quote(column.name())));
        let select =
            format!("SELECT {} FROM {} t", columns.iter().map(read).collect::<Vec<_>>().join(", "), self.quoted());
        select_rows(connection, &select, columns).await
    }
}

/// The rows of a query that selects the `columns` as text.
pub(crate) async fn select_rows(connection: &Connection, select: &str, columns: Vec<Column>) -> Result<BatchStream> {
    Ok(map_blocking(connection.execute(select, &[]).await?.pages(), move |page| types::from_page(page, &columns)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stage_in_an_odd_schema_is_named_as_a_string() {
        let stage = |schema: &str| {
            Location { database: "DB".into(), schema: schema.into(), name: "S".into() }.stage_folder("0")
        };
        assert_eq!(stage("RAW_1"), "@DB.RAW_1.S/0/");
        assert_eq!(stage(r"it's \"), r#"'@"DB"."it''s \\"."S"/0/'"#);
    }
}
