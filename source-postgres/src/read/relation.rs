//! Finds a table or a view by the name that a user gives.

use merge_core::{Error, ErrorKind, Name, Result};

use crate::wire::{Connection, literal, protocol_error, quote};

#[derive(Clone)]
pub(crate) struct Relation {
    pub(crate) id: u32,
    /// Its schema and its name, as SQL spells them.
    pub(crate) quoted: String,
    /// Whether it stores rows itself or in its partitions.
    pub(crate) is_table: bool,
}

impl Relation {
    pub(crate) fn find(connection: &mut Connection, name: &str) -> Result<Self> {
        let parts = Name::split(name)?;
        let (schema, table) = match parts.as_slice() {
            [table] => (None, table),
            [schema, table] => (Some(schema), table),
            _ => {
                return Err(Error::usage(
                    format!("`{name}` is not TABLE or SCHEMA.TABLE"),
                    "put the database in the URL",
                ));
            }
        };
        let in_schema = schema.map(|schema| format!("lower(n.nspname) = lower({})", literal(schema.as_str())));
        let mut found: Vec<[String; 4]> = connection.rows(&format!(
            "SELECT n.nspname, c.relname, c.oid, c.relkind FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
            WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND lower(c.relname) = lower({}) AND {} ORDER BY 1",
            literal(table.as_str()),
            in_schema.as_deref().unwrap_or("pg_table_is_visible(c.oid)")
        ))?;
        if let Some(schema) = schema {
            let mut schemas: Vec<String> = found.iter().map(|[own, ..]| own.clone()).collect();
            schemas.dedup();
            let chosen = schema.find(&schemas)?;
            found.retain(|[own, ..]| chosen.is_some_and(|chosen| *own == schemas[chosen]));
        }
        let Some(position) = table.find(&found.iter().map(|[_, own, ..]| own).collect::<Vec<_>>())? else {
            let error = Error::new(ErrorKind::NotFound, format!("the source has no table `{name}`"));
            return Err(error.with_remedy("check the URL's database, and give the name as SCHEMA.TABLE"));
        };
        let [schema, table, id, kind] = &found[position];
        Ok(Self {
            id: id.parse().map_err(|_| protocol_error())?,
            quoted: format!("{}.{}", quote(schema), quote(table)),
            is_table: ["r", "p"].contains(&kind.as_str()),
        })
    }

    /// The start of a query in which `family` has the ids of the table and of all its partitions or heirs.
    pub(crate) fn with_family(&self) -> String {
        format!(
            "WITH RECURSIVE family (id) AS (SELECT {}::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = id)",
            self.id
        )
    }

    /// Keeps others from emptying or rewriting it until the transaction ends. An older snapshot would then see no row.
    pub(crate) fn lock(&self, connection: &mut Connection, waits: bool) -> Result<()> {
        connection.run(&format!(
            "LOCK TABLE {} IN ACCESS SHARE MODE{}",
            self.quoted,
            if waits { "" } else { " NOWAIT" }
        ))
    }
}
