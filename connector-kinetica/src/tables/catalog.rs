//! Names, describes, creates and drops tables.

use std::sync::Arc;

use merge_core::{Error, Name, Result};
use serde_json::Value;

use super::types::{self, StoredColumn};
use crate::protocol::{Client, Reader, Request};

const LONGEST_NAME: usize = 200;

/// A table's name. It is never empty, which the server would take to mean every table, and it holds no quote.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Location {
    /// Without one, the server takes the user's default schema.
    schema: Option<String>,
    name: String,
}

/// A table as the server describes it.
#[derive(Debug, Clone)]
pub(crate) struct StoredTable {
    pub(crate) location: Location,
    pub(crate) columns: Arc<[StoredColumn]>,
    /// Words such as `VIEW` and `REPLICATED`.
    pub(crate) descriptions: Vec<String>,
}

pub(crate) fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(crate) fn check_length(name: &str) -> Result<()> {
    if name.len() <= LONGEST_NAME {
        return Ok(());
    }
    Err(Error::unsupported(format!("the name {name:?} has over {LONGEST_NAME} characters"), "shorten it"))
}

impl Location {
    /// The table that a user's name means. `name` is `TABLE` or `SCHEMA.TABLE`. Letter case counts, with or without
    /// quotes.
    pub(crate) fn of(client: &Client, name: &str) -> Result<Self> {
        let (schema, name) = match Name::split(name)?.as_slice() {
            [] => {
                return Err(Error::usage(
                    "the table's name is empty, which Kinetica would take to mean every table",
                    "give --table NAME",
                ));
            }
            [table] => (client.settings.schema.clone(), table.as_str().to_owned()),
            [schema, table] => (Some(schema.as_str().to_owned()), table.as_str().to_owned()),
            _ => return Err(Error::usage("the name has more than a schema and a table", "give it as SCHEMA.TABLE")),
        };
        schema
            .iter()
            .chain([&name])
            .try_for_each(|part| types::limits().check_table_name(part).and_then(|()| check_length(part)))?;
        Ok(Self { schema, name })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// A table of our own in the same schema, whose name is `mergesink_` and then `suffix`.
    pub(crate) fn own_table(&self, suffix: &str) -> Self {
        Self { schema: self.schema.clone(), name: format!("mergesink_{suffix}") }
    }

    fn joined(&self, spell: impl Fn(&str) -> String) -> String {
        self.schema.iter().chain([&self.name]).map(|part| spell(part)).collect::<Vec<_>>().join(".")
    }

    /// The name in SQL.
    pub(crate) fn quoted(&self) -> String {
        self.joined(quote)
    }

    /// The name as endpoints take it.
    pub(crate) fn plain(&self) -> String {
        self.joined(str::to_owned)
    }

    /// A request whose first field is this table.
    pub(crate) fn request(&self) -> Request {
        Request::default().text(self.plain())
    }

    pub(crate) async fn show(&self, client: &Client) -> Result<Option<StoredTable>> {
        let reply = client
            .ask("/show/table", self.request().map(&[("no_error_if_not_exists", "true"), ("show_children", "false")]))
            .await?;
        let mut fields = Reader(&reply);
        let (_asked, _names, mut descriptions, _ids) =
            (fields.text()?, fields.texts()?, fields.items(Reader::texts)?, fields.texts()?);
        let Some(descriptions) = descriptions.pop() else { return Ok(None) };
        if descriptions.iter().any(|word| ["SCHEMA", "COLLECTION"].contains(&word.as_str())) {
            return Err(Error::usage(format!("`{}` is a schema", self.plain()), "give a table as SCHEMA.TABLE"));
        }
        let (mut schemas, _labels, mut properties) =
            (fields.texts()?, fields.texts()?, fields.items(|fields| fields.map(Reader::texts))?);
        let columns = types::parse(&schemas.pop().unwrap_or_default(), properties.pop().unwrap_or_default())?;
        Ok(Some(StoredTable { location: self.clone(), columns: columns.into(), descriptions }))
    }

    /// The name of a view or a procedure that is built on the table, and that has this `kind` if one is given.
    pub(crate) async fn dependent(&self, client: &Client, kind: Option<char>) -> Result<Option<String>> {
        let of_schema = self.schema.iter().map(|schema| format!(" AND p.schema_name = '{schema}'"));
        let conditions: String = of_schema.chain(kind.map(|kind| format!(" AND d.dep_obj_kind = '{kind}'"))).collect();
        let sql = format!(
            "SELECT c.schema_name, c.object_name FROM ki_catalog.ki_depend d JOIN ki_catalog.ki_objects p ON p.oid = d.src_obj_oid \
            LEFT JOIN ki_catalog.ki_objects c ON c.oid = d.dep_obj_oid WHERE p.object_name = '{}'{conditions}",
            self.name
        );
        let name = |row: Vec<Value>| row.iter().map(|part| part.as_str().unwrap_or("?")).collect::<Vec<_>>().join(".");
        Ok(client.select(&sql).await?.map(name))
    }

    /// The id of a stream, which the server calls a monitor, of the table's changes.
    pub(crate) async fn monitor(&self, client: &Client) -> Result<Option<String>> {
        let reply = client.ask("/show/tablemonitors", Request::default().nothing().nothing()).await?;
        let mut fields = Reader(&reply);
        let (ids, tables) = (fields.texts()?, fields.texts()?);
        let is_own = |table: &String| {
            *table == self.plain() || self.schema.is_none() && table.ends_with(&format!(".{}", self.name))
        };
        Ok(ids.into_iter().zip(tables).find(|(_, table)| is_own(table)).map(|(id, _)| id))
    }

    /// Creates the table. It is repeated, so a table that exists already is no error, and may be another writer's.
    pub(crate) async fn create(
        &self,
        client: &Client,
        columns: Vec<StoredColumn>,
        options: &[(&str, &str)],
    ) -> Result<StoredTable> {
        let options = [options, &[("no_error_if_exists", "true")]].concat();
        client.ask("/create/table", self.request().text(create_type(client, &columns).await?).map(&options)).await?;
        Ok(StoredTable { location: self.clone(), columns: columns.into(), descriptions: Vec::new() })
    }

    pub(crate) async fn drop(&self, client: &Client) -> Result<()> {
        client.ask("/clear/table", self.request().text("").map(&[("no_error_if_not_exists", "true")])).await.map(drop)
    }
}

/// Creates a type with these columns. Returns the type's id.
pub(crate) async fn create_type(client: &Client, columns: &[StoredColumn]) -> Result<String> {
    let request = Request::default().text(types::schema_of(columns)).text("mergesink");
    let with_properties: Vec<&StoredColumn> = columns.iter().filter(|column| !column.properties.is_empty()).collect();
    let request =
        request.items(&with_properties, |request, column| request.text(&column.name).texts(&column.properties));
    Reader(&client.ask("/create/type", request.nothing()).await?).text()
}

impl StoredTable {
    /// The names of the columns with this property.
    pub(crate) fn columns_with(&self, property: &str) -> Vec<String> {
        self.columns.iter().filter(|column| column.has(property)).map(|column| column.name.clone()).collect()
    }

    pub(crate) fn is(&self, word: &str) -> bool {
        self.descriptions.iter().any(|description| description.contains(word))
    }
}
