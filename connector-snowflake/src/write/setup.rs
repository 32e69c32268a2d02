//! All of a write's DDL, which comes before its transaction because it would commit one.

use merge_core::kit::sql::{Ledger, Statements, check_distinct};
use merge_core::sql::Dialect;
use merge_core::{Error, ErrorKind, Result, TablePlan};

use super::stage::Stage;
use super::transaction::Transaction;
use crate::protocol::{COLUMN_EXISTS, Connection, DENIED, EXISTS, HIDDEN, conflict};
use crate::tables::{Beside, Location, Masks, OpenRecord, SnowflakeSql, for_ledger, has_ledger, types};

/// Leaves every table, ledger and stage in place.
pub(crate) async fn prepare(
    transaction: &mut Transaction,
    plans: &[TablePlan],
) -> Result<Vec<(Stage, Option<OpenRecord>, Masks)>> {
    let connection = std::sync::Arc::clone(&transaction.connection);
    let locations: Vec<Location> =
        plans.iter().map(|plan| Location::of(&connection, plan.name())).collect::<Result<_>>()?;
    check_distinct(&locations)?;
    let Some(first) = locations.first() else { return Ok(Vec::new()) };
    let file_stage = first.beside(&format!("MERGESINK_{}", transaction.write_id().to_uppercase()));
    connection.execute(&format!("CREATE TEMPORARY STAGE {}", file_stage.quoted()), &[]).await?;

    let mut stages = Vec::new();
    for (number, (plan, location)) in plans.iter().zip(locations).enumerate() {
        let define = async {
            plan.check_against(location.describe(&connection).await?.as_ref())?;
            let masks = Masks::of(&connection, &location, plan).await?;
            let record = match define_table(transaction, plan, &location).await? {
                true => Some(OpenRecord::new(&connection, &location, plan).await?),
                false => None,
            };
            Ok::<_, Error>((Stage::create(&connection, plan, location, &file_stage, number).await?, record, masks))
        };
        stages.push(define.await.map_err(|error| error.in_table(plan.name()))?);
    }
    Ok(stages)
}

/// Returns whether the write keeps a record.
async fn define_table(transaction: &mut Transaction, plan: &TablePlan, location: &Location) -> Result<bool> {
    let connection = std::sync::Arc::clone(&transaction.connection);
    connection.account.settings.options.check_table(plan.table())?;
    let schema = Beside(&connection, location);
    let keeps_record = schema.prepare(plan).await?;
    let had_ledger = prepare_ledger(transaction, plan, location, keeps_record).await?;
    let quoted = location.quoted();
    let statements = Statements::new(&SnowflakeSql, plan.table(), &quoted, "");
    if plan.creates() {
        // The batches under this name may be those of a table that has been renamed.
        let is_taken = keeps_record && schema.filing(true).await?.is_some_and(|(filing, _)| filing.is_name_taken());
        let aside = (had_ledger && !is_taken).then(|| transaction.write_id());
        // Snowflake does not enforce a primary key, and its optimiser may trust one.
        return create_table(&connection, location, &statements.create_table(&[])?, aside).await.map(|()| keeps_record);
    }
    alter_table(&connection, location, plan).await.map(|()| keeps_record)
}

async fn alter_table(connection: &Connection, table: &Location, plan: &TablePlan) -> Result<()> {
    if !plan.alters() {
        return Ok(());
    }
    let is_iceberg = table.is_iceberg(connection).await?;
    let alter = format!("ALTER {}TABLE {}", if is_iceberg { "ICEBERG " } else { "" }, table.quoted());
    let quote = |name: &String| SnowflakeSql.quote(name);
    let drops = plan.dropped_columns().iter().map(|name| (name, format!("{alter} DROP COLUMN {}", quote(name))));
    let renames = plan.renamed_columns().iter();
    let renames = renames.map(|(old, new)| (old, format!("{alter} RENAME COLUMN {} TO {}", quote(old), quote(new))));
    for (name, sql) in drops.chain(renames).collect::<Vec<_>>() {
        connection.execute(&sql, &[]).await.map_err(|error| error.in_column(name))?;
    }
    for column in plan.new_columns() {
        // Iceberg has no collations.
        let type_name = if is_iceberg { types::altered(column) } else { SnowflakeSql.type_name(column)? };
        let add = format!("{alter} ADD COLUMN {} {type_name}", SnowflakeSql.quote(column.name()));
        let added = connection.execute_unless(&add, &[COLUMN_EXISTS]).await?;
        added.ok_or_else(|| conflict("another writer added the column"))?;
    }
    for column in plan.widened_columns() {
        let (name, type_name) = (SnowflakeSql.quote(column.name()), types::altered(column));
        let widen = format!("{alter} ALTER COLUMN {name} SET DATA TYPE {type_name}");
        connection.execute(&widen, &[]).await.map_err(|error| error.in_column(column.name()))?;
    }
    Ok(())
}

/// Has the transaction lock the ledger, unless the write is a plain append without a record. Returns whether there was one already.
pub(crate) async fn prepare_ledger(
    transaction: &mut Transaction,
    plan: &TablePlan,
    table: &Location,
    keeps_record: bool,
) -> Result<bool> {
    let (connection, ledger) = (&transaction.connection, table.beside(Ledger::NAME));
    let is_required = plan.has_batch_id() || plan.reads();
    let wants_lock = is_required || keeps_record || plan.clears() || !plan.key().is_empty();
    if !wants_lock && !plan.creates() {
        return Ok(false);
    }
    let existed = has_ledger(connection, table).await?;
    if !wants_lock {
        return Ok(existed);
    }
    let create = for_ledger(table, |ledger| ledger.create())?;
    let is_created = !existed && connection.execute_unless(&create, &[EXISTS, HIDDEN, DENIED]).await?.is_some();
    if is_created {
        connection.execute(&for_ledger(table, |ledger| ledger.record_format()), &[]).await?;
    }
    let is_usable = existed || is_created || has_ledger(connection, table).await?;
    if is_usable {
        transaction.lock_for(table);
    } else if is_required || !connection.account.settings.is_sole_writer && (plan.clears() || !plan.key().is_empty()) {
        let grant = "grant it CREATE TABLE on the schema, or SELECT, INSERT, UPDATE and DELETE on that table";
        return Err(Error::destination(
            format!("the role can neither see nor create {}, by which writes take turns", ledger.quoted()),
            if is_required {
                grant.to_owned()
            } else {
                format!("{grant}; if no two writes can overlap, give -o sole_writer=true")
            },
        ));
    }
    Ok(existed)
}

/// Forgets the batches of an earlier table of this name first, if there is a ledger. They are set aside under
/// the name `aside`, since only CREATE shows whether that table is gone or merely hidden from the role.
async fn create_table(connection: &Connection, table: &Location, create: &str, aside: Option<&str>) -> Result<()> {
    let rename = for_ledger(table, |ledger| ledger.rename());
    let mut set_aside = None;
    if let Some(aside) = aside {
        connection.execute("BEGIN", &[]).await?;
        if connection.execute(&rename, &[aside, &table.name]).await?.counts().await?.updated > 0 {
            // The batches would be those of the table that another writer has just created.
            if table.exists(connection).await? {
                return Err(conflict("another writer created the table"));
            }
            set_aside = Some(aside);
        }
        connection.execute("COMMIT", &[]).await?;
    }
    let outcome = match connection.execute_unless(create, &[EXISTS, HIDDEN]).await {
        Ok(Some(_)) => Ok(()),
        Ok(None) if table.describe(connection).await?.is_some() => Err(conflict("another writer created the table")),
        Ok(None) => Err(Error::destination(
            format!("{} exists, but the role may not see it", table.quoted()),
            "grant the role SELECT, INSERT, UPDATE and DELETE on it",
        )),
        Err(error) => Err(error),
    };
    // A CREATE that went unanswered may have made the table, and the old batches must not count for that.
    let is_refused =
        outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Destination && !error.is_transient());
    match set_aside {
        Some(aside) if is_refused => drop(connection.execute(&rename, &[&table.name, aside]).await?),
        Some(aside) if outcome.is_ok() => {
            drop(connection.execute(&for_ledger(table, |ledger| ledger.forget()), &[aside]).await?)
        }
        _ => {}
    }
    outcome
}
