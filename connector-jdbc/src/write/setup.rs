//! The start of a write: its locks, then all of its DDL, then its transaction.

use std::sync::Arc;

use merge_core::kit::sql::{Statements, check_distinct};
use merge_core::{Result, TablePlan};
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
        for column in plan.new_columns() {
            connection.execute(&statements.add_column(column)?, &[])?;
        }
        for column in plan.widened_columns() {
            let widened = vendor.widen(connection, &location, column).and_then(|sql| connection.execute(&sql, &[]));
            widened.map_err(|error| error.in_column(column.name()))?;
        }
        filed
    };
    let is_altered = !plan.new_columns().is_empty() || !plan.widened_columns().is_empty();
    let columns = columns.filter(|_| !is_altered).map_or_else(|| vendor.columns(connection, &location), Ok)?;
    Target::new(connection, plan, location, columns, filed, staging)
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
