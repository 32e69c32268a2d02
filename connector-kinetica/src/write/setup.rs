//! The start of a write to one table: finish what was interrupted, then check, create or extend the table.

use merge_core::{Column, Error, ErrorKind, Name, Result, TablePlan};

use super::ledger::Ledger;
use super::record;
use super::replay::{self, Unfinished};
use crate::protocol::{Client, Settings};
use crate::tables::{Location, StoredColumn, StoredTable, quote, types};

/// Gets a table ready for its plan. Returns the table, and the number of the journal's last entry. Whoever adds the
/// next has seen the table as it is.
pub(crate) async fn prepare(ledger: &Ledger, plan: &TablePlan) -> Result<(StoredTable, i64)> {
    let (client, location) = (&ledger.client, &ledger.table);
    let idle = replay::wait_until_idle(ledger, Unfinished::Finish).await?;
    if idle.taken_over.is_some_and(|seal| seal.batch.is_none() && seal.key.is_empty() && !seal.clears) {
        return Err(Error::new(ErrorKind::CommitUnknown, "an interrupted append with no batch id has now been finished, and this write is in doubt: it may be the same one")
            .with_remedy("if it brings other rows, run it again; with --batch-id, repeating a write is always safe"));
    }
    let last_entry = idle.last.as_ref().map_or(0, |entry| entry.number);
    if let Some(done) = idle.last.filter(|entry| entry.seal.has_rows()) {
        done.seal.stage(location).drop(client).await?;
    }

    let stored = location.show(client).await?;
    plan.check_against(stored.as_ref().map(|stored| types::table_of(&stored.columns)).as_ref())?;
    match stored {
        Some(stored) => {
            check_writable(&stored, plan.key())?;
            if let Some(query) = plan.record_query() {
                plan.check_record(&record::read(client, &ledger.record, location, query).await?)?;
            }
            if !plan.alters() {
                return Ok((stored, last_entry));
            }
            check_no_dependents(client, location, plan).await?;
            for statement in alterations(&stored, plan)? {
                client.execute(&statement).await?;
            }
        }
        None => {
            let columns = new_columns(&client.settings, plan)?;
            ledger.forget(last_entry).await?;
            location.create(client, columns, &[]).await?;
        }
    }
    for column in plan.new_columns() {
        let sql_type = StoredColumn::for_new(column, false)?.sql_type();
        client.execute(&format!("ALTER TABLE {} ADD {} {sql_type}", location.quoted(), quote(column.name()))).await?;
    }
    let stored = location.show(client).await?;
    let is_as_planned = |stored: &StoredTable| {
        let columns = types::table_of(&stored.columns);
        plan.table()
            .columns()
            .iter()
            .all(|planned| columns.column(planned.name()).is_some_and(|own| own.data_type() == planned.data_type()))
    };
    let stored = stored
        .filter(is_as_planned)
        .ok_or_else(|| Error::new(ErrorKind::Conflict, "another writer created or altered the table"))?;
    check_writable(&stored, plan.key()).map(|()| (stored, last_entry))
}

/// The statements that drop, rename and widen columns.
fn alterations(table: &StoredTable, plan: &TablePlan) -> Result<Vec<String>> {
    let alter = format!("ALTER TABLE {}", table.location.quoted());
    let mut statements: Vec<String> =
        plan.dropped_columns().iter().map(|name| format!("{alter} DROP COLUMN {}", quote(name))).collect();
    for (old, new) in plan.renamed_columns() {
        statements.push(format!("{alter} RENAME COLUMN {} TO {}", quote(old), quote(new)));
    }
    for column in plan.widened_columns() {
        let renamed = plan.renamed_columns().iter().find(|(_, new)| new == column.name());
        let old_name = renamed.map_or(column.name(), |(old, _)| old);
        statements.push(widen(table, old_name, column).map_err(|error| error.in_column(column.name()))?);
    }
    Ok(statements)
}

/// Refuses an alteration by which the server would silently drop what is built on the table. A changed column takes
/// views, procedures and streams with it, and a new one may take materialized views.
async fn check_no_dependents(client: &Client, table: &Location, plan: &TablePlan) -> Result<()> {
    let named = plan.dropped_columns().iter().chain(plan.renamed_columns().iter().map(|(old, _)| old));
    let changed = named.map(String::as_str).chain(plan.widened_columns().into_iter().map(Column::name)).next();
    let dependent = match changed {
        None => table.dependent(client, Some('M')).await?,
        _ => table.dependent(client, None).await?.or(table.monitor(client).await?.map(|id| format!("the stream {id}"))),
    };
    let Some((dependent, column)) = dependent.zip(changed.or(plan.new_columns().first().map(Column::name))) else {
        return Ok(());
    };
    Err(Error::unsupported(
        format!("the table has to be altered for it, and Kinetica may then drop {dependent}"),
        "alter the table yourself, and create that again afterwards",
    )
    .in_column(column))
}

/// The statement that widens a column. ALTER COLUMN replaces the whole definition, and cannot change a key.
fn widen(table: &StoredTable, old_name: &str, wider: &Column) -> Result<String> {
    let stored = table.columns.iter().find(|column| column.name == old_name);
    if let Some(property) = stored.and_then(StoredColumn::property_beyond_type) {
        return Err(Error::unsupported(
            format!("the batch needs a wider type, but the column is `{property}`"),
            "change the column's type yourself, or correct the value",
        ));
    }
    let (name, sql_type) = (quote(wider.name()), StoredColumn::for_new(wider, false)?.sql_type());
    let required = if wider.field().is_nullable() { "" } else { " NOT NULL" };
    Ok(format!("ALTER TABLE {} ALTER COLUMN {name} {sql_type}{required}", table.location.quoted()))
}

fn check_writable(table: &StoredTable, key: &[String]) -> Result<()> {
    let refuse = |cause: String, remedy: &str| Err(Error::unsupported(cause, remedy));
    if table.is("EXTERNAL") || table.is("VIEW") || table.is("JOIN") {
        return refuse(
            format!("it is a {}", table.descriptions.join(" ").to_lowercase().replace('_', " ")),
            "write to an ordinary table",
        );
    }
    let is_incomparable = |column: &&StoredColumn| ["json", "array", "vector", "wkt"].contains(&column.kind().0);
    if let Some(column) = table.columns.iter().filter(is_incomparable).find(|column| key.contains(&column.name)) {
        return refuse(
            format!("the key column `{}` is of type {}, which Kinetica cannot match", column.name, column.kind().0),
            "choose another key",
        );
    }
    check_primary_key(&table.columns_with("primary_key"), key)
}

fn check_primary_key(primary_key: &[String], key: &[String]) -> Result<()> {
    if key.is_empty()
        || primary_key.is_empty()
        || key.len() == primary_key.len() && key.iter().all(|name| primary_key.contains(name))
    {
        return Ok(());
    }
    let cause = format!(
        "the primary key is ({}), but this write matches rows by ({}), so an upsert could double or replace rows",
        primary_key.join(", "),
        key.join(", ")
    );
    Err(Error::unsupported(
        cause,
        "make the two the same; a history is matched by its key and the start of its versions",
    ))
}

/// The planned columns, with the keys and the text search that the options ask for.
fn new_columns(settings: &Settings, plan: &TablePlan) -> Result<Vec<StoredColumn>> {
    let planned = plan.table().columns();
    let names: Vec<&str> = planned.iter().map(|column| column.name()).collect();
    let named = |option: &str| -> Result<Option<Vec<String>>> {
        let find = |name: &str| match Name::parse(name.trim()).find(&names)? {
            Some(position) => Ok(names[position].to_owned()),
            None => Err(Error::unknown_name(&format!("column in `{option}`"), name.trim(), names.iter().copied())),
        };
        settings.of_new_table(option, plan.name()).map(|list| list.split(',').map(find).collect()).transpose()
    };
    let primary_key =
        named("primary_keys")?.unwrap_or_else(|| if plan.key_is_unique() { plan.key().to_vec() } else { Vec::new() });
    check_primary_key(&primary_key, plan.key())?;
    let shard_key = named("shard_keys")?.unwrap_or_default();
    if !primary_key.is_empty() && !shard_key.iter().all(|name| primary_key.contains(name)) {
        return Err(Error::usage(
            format!("the shard key is no part of the primary key ({})", primary_key.join(", ")),
            "take `shard_keys` from those columns",
        ));
    }
    let searches_all = settings.of_new_table("text_search_columns", plan.name()) == Some("*");
    let searched = if searches_all { Vec::new() } else { named("text_search_columns")?.unwrap_or_default() };
    let shortest =
        settings.of_new_table("text_search_min_column_length", plan.name()).map(str::parse::<usize>).transpose();
    let shortest =
        shortest.map_err(|_| Error::usage("`text_search_min_column_length` is no whole number", "correct it"))?;

    let column = |planned: &Column| {
        let is_in = |list: &[String]| list.iter().any(|name| name == planned.name());
        let is_key = is_in(&primary_key) || is_in(&shard_key) || is_in(plan.key());
        let mut column =
            StoredColumn::for_new(planned, is_key)?.nullable(planned.field().is_nullable() && !is_in(&primary_key));
        let is_text = column.avro == "string" && ["", "char"].contains(&column.kind().0);
        if is_in(&searched) && !is_text {
            return Err(Error::usage("`text_search_columns` names a column that is not text", "leave it out")
                .in_column(planned.name()));
        }
        let is_searched = is_text
            && (searches_all || is_in(&searched))
            && planned.max_length().is_none_or(|length| Some(length) >= shortest);
        let properties =
            [("primary_key", is_in(&primary_key)), ("shard_key", is_in(&shard_key)), ("text_search", is_searched)];
        column.properties.extend(properties.into_iter().filter(|(_, has)| *has).map(|(name, _)| name.to_owned()));
        Ok(column)
    };
    planned.iter().map(column).collect()
}
