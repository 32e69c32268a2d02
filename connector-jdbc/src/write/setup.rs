//! The start of a write: its locks, then all of its DDL, then its transaction.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use merge_core::kit::sql::{Statements, check_distinct};
use merge_core::{Column, Result, TablePlan};
use tracing::debug;

use super::target::{Staging, Target, shared_prefix};
use super::transaction::{self, Transaction};
use super::{ledger, record};
use crate::dialects::Location;
use crate::tables::{Connection, Worker, catalog};

/// Leaves the transaction begun, with every table and stage in place. A `filler` creates the stages
/// if there is one: other connections could not see what the transaction creates.
pub(crate) async fn prepare(
    transaction: &mut Transaction,
    filler: Option<&Worker>,
    plans: &[TablePlan],
) -> Result<Vec<Arc<Target>>> {
    let names: Vec<String> = plans.iter().map(|plan| plan.name().to_owned()).collect();
    let locate =
        move |connection: &Connection| names.iter().map(|name| Ok(catalog::locate(connection, name)?.0)).collect();
    transaction.tables = transaction.worker.run(locate).await?;
    let tables = transaction.tables.clone();
    check_distinct(&tables)?;
    let staging = Staging { is_shared: filler.is_some(), is_stepwise: plans.iter().any(TablePlan::is_stepwise) };
    let plans = plans.to_vec();
    let define = move |connection: &Connection| {
        transaction::start_clock(connection);
        let keeps_records = tables.iter().zip(&plans).map(|(table, plan)| record::prepare(connection, table, plan));
        let keeps_records: Vec<bool> = keeps_records.collect::<Result<_>>()?;
        transaction::lock(connection, &tables)?;
        let targets = plans.into_iter().zip(keeps_records).map(|(plan, keeps_record)| {
            let name = plan.name().to_owned();
            let target =
                define_table(connection, plan, staging, keeps_record).map_err(|error| error.in_table(&name))?;
            Ok((target.stage_definition(connection)?, Arc::new(target)))
        });
        targets.collect::<Result<Vec<_>>>()
    };

    let mut targets = Vec::new();
    for (definition, target) in transaction.worker.run(define).await? {
        let (location, is_temporary) = (target.location.clone(), target.is_temporary);
        let create = move |connection: &Connection| {
            if !is_temporary {
                sweep_stages(connection, &location)?;
            }
            connection.execute(&definition, &[])
        };
        filler.unwrap_or(&transaction.worker).run(create).await?;
        transaction.cleanup.extend(target.drop_stage());
        targets.push(target);
    }
    transaction.worker.run(transaction::start).await?;
    Ok(targets)
}

fn define_table(connection: &Connection, plan: TablePlan, staging: Staging, keeps_record: bool) -> Result<Target> {
    let vendor = connection.vendor;
    let (location, columns) = catalog::describe(connection, plan.name())?;
    plan.check_against(columns.as_deref().map(catalog::table_of).as_ref())?;
    connection.settings.options.check_table(plan.table())?;
    ledger::prepare(connection, &location, plan.has_batch_id(), plan.creates() && !keeps_record)?;
    let open_record = || keeps_record.then(|| record::open(connection, &location, &plan)).transpose();

    let quoted = location.quoted(vendor);
    let statements = Statements::new(vendor, plan.table(), &quoted, "");
    let filed = if plan.creates() {
        if keeps_record {
            record::clear(connection, &location)?;
        }
        let primary_key = if plan.key_is_unique() { plan.key() } else { &[] };
        let stand_in = if primary_key.is_empty() { vendor.stand_in_key(connection)? } else { None };
        connection.execute(&statements.create_table_with(primary_key, stand_in)?, &[])?;
        if !plan.key_is_unique() && !plan.key().is_empty() {
            // A renamed table takes its index along, so the table's name alone would not stay free.
            let name = vendor.quote(&format!("mergesink_key_{:.16}", uuid::Uuid::new_v4().simple().to_string()));
            connection.execute(&statements.create_index(&name, plan.key()), &[])?;
        }
        open_record()?
    } else {
        vendor.check_writable(connection, &location, plan.key())?;
        let filed = open_record()?;
        alter_table(connection, &location, &plan, &statements)?;
        filed
    };
    let columns = columns.filter(|_| !plan.alters()).map_or_else(|| vendor.columns(connection, &location), Ok)?;
    Target::new(connection, plan, location, columns, filed, staging)
}

fn alter_table(connection: &Connection, table: &Location, plan: &TablePlan, statements: &Statements) -> Result<()> {
    let (vendor, quoted) = (connection.vendor, table.quoted(connection.vendor));
    let run = |column: &str, sql: Result<String>| {
        sql.and_then(|sql| connection.execute(&sql, &[])).map(drop).map_err(|error| error.in_column(column))
    };
    let drop_column = |name: &str| run(name, Ok(format!("ALTER TABLE {quoted} DROP COLUMN {}", vendor.quote(name))));
    // Not every database lets a table be without columns meanwhile.
    let stand_in =
        plan.kept_columns().is_empty().then(|| Column::new(Field::new("mergesink_stand_in", DataType::Int64, true)));
    stand_in.iter().try_for_each(|column| run(column.name(), statements.add_column(column)))?;
    plan.dropped_columns().iter().try_for_each(|name| drop_column(name))?;
    for (old, new) in plan.renamed_columns() {
        catalog::check_name(vendor, new)?;
        run(old, Ok(format!("ALTER TABLE {quoted} RENAME COLUMN {} TO {}", vendor.quote(old), vendor.quote(new))))?;
    }
    plan.new_columns().iter().try_for_each(|column| run(column.name(), statements.add_column(column)))?;
    stand_in.iter().try_for_each(|column| drop_column(column.name()))?;
    plan.widened_columns()
        .into_iter()
        .try_for_each(|column| run(column.name(), vendor.widen(connection, table, column)))
}

/// Drops the shared stages that killed writers left for this table. Under its lock, none can be in use.
fn sweep_stages(connection: &Connection, table: &Location) -> Result<()> {
    if !connection.vendor.facts().has_lock {
        return Ok(());
    }
    let sql = "SELECT TABLE_NAME FROM INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME LIKE ?";
    for [name] in connection.texts(sql, &[&table.schema, &format!("{}%", shared_prefix(table))])? {
        debug!(stage = name, "sweeping up a stage");
        connection
            .execute(&connection.vendor.drop_stage(&table.beside(&name).quoted(connection.vendor), false), &[])?;
    }
    Ok(())
}
