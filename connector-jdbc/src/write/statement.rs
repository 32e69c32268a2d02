//! Runs one statement that applies staged rows, and finds out what it did. Everything here blocks.

use merge_core::kit::sql::{Shape, Statements};
use merge_core::{Column, Counts, Error, Result};

use super::target::Target;
use crate::dialects::Side;
use crate::tables::Connection;

const KEEP_PARENTS: &str = "use --mode upsert with --delete-missing, which updates the rows that stay, or write the children's table in the same job";

/// Some staged rows of one shape.
pub(super) struct Rows<'a> {
    pub(super) connection: &'a Connection,
    pub(super) target: &'a Target,
    pub(super) statements: Statements<'a>,
    pub(super) number: usize,
    pub(super) shape: &'a Shape,
}

fn count(connection: &Connection, sql: &str) -> Result<u64> {
    Ok(connection.value(sql, &[])?.and_then(|count| count.parse().ok()).unwrap_or(0))
}

fn hidden(rows: u64, verb: &str) -> Error {
    Error::destination(
        format!("a row-level security policy keeps the user from {verb} {rows} of the rows"),
        "give the user a policy that allows it, or write as one who has",
    )
}

impl Rows<'_> {
    /// How many stored rows have their keys.
    pub(super) fn matches(&self) -> Result<u64> {
        count(self.connection, &self.statements.count_matches(self.number, self.shape, ""))
    }

    pub(super) fn delete(&self) -> Result<Counts> {
        if self.target.plan.replaces_rows() {
            check_no_cascade(self.connection, self.target, |condition| {
                self.statements.count_matches(self.number, self.shape, condition)
            })?;
        }
        let deleted = self.connection.execute(&self.statements.delete(self.number, self.shape), &[])?;
        match if self.target.interference.has_policies { self.matches()? } else { 0 } {
            0 => Ok(Counts::new(0, 0, deleted)),
            left => Err(hidden(left, "deleting")),
        }
    }

    pub(super) fn update(&self) -> Result<Counts> {
        if self.shape.update_columns.is_empty() {
            return Ok(Counts::new(0, self.matches()?, 0));
        }
        if self.shape.changes_key {
            self.connection.execute(&self.statements.leave_out_taken_keys(self.number, self.shape), &[])?;
        }
        let interference = self.target.interference;
        let matches = if interference.has_policies || interference.has_triggers { self.matches()? } else { 0 };
        if interference.has_policies {
            // A lock is taken under the policies of an update.
            let locked = self.statements.select_matches(self.number, self.shape, &["1".to_owned()]);
            let allowed =
                count(self.connection, &format!("SELECT COUNT(*) FROM ({locked} FOR NO KEY UPDATE OF t) locked"))?;
            if allowed < matches {
                return Err(hidden(matches - allowed, "updating"));
            }
        }
        // A trigger that does the work itself, or finds none to do, has the statement count no row.
        Ok(Counts::new(
            0,
            self.connection.execute(&self.statements.update(self.number, self.shape), &[])?.max(matches),
            0,
        ))
    }

    pub(super) fn insert(&self) -> Result<Counts> {
        let Self { connection, target, statements, number, shape } = self;
        // MariaDB refuses an INSERT that leaves out a required column even if it has no row to add.
        let is_left_out = |column: &Column| {
            !column.field().is_nullable()
                && !column.is_numbered()
                && !shape.columns.iter().any(|name| name == column.name())
        };
        if target.table.columns().iter().any(is_left_out)
            && count(connection, &statements.count_new(*number, shape))? == 0
        {
            return Ok(Counts::default());
        }
        let added = || {
            if target.interference.has_triggers {
                target.vendor.rows_added(connection, &target.location)
            } else {
                Ok(0)
            }
        };
        let around = brought_identity(target, shape)
            .map(|column| target.vendor.around_identity_insert(statements, &target.quoted, column));
        let ([before, after], added_before) = (around.unwrap_or_default(), added()?);
        connection.execute_any(before.as_deref())?;
        let inserted = connection.execute(&statements.insert(*number, shape), &[]);
        // Also after a failure, since a setting may outlive the transaction.
        let restored = connection.execute_any(after.as_deref());
        let inserted = inserted.and_then(|inserted| restored.map(|()| inserted))?;
        Ok(Counts::new(inserted.max(added()?.saturating_sub(added_before)), 0, 0))
    }
}

pub(super) fn brought_identity<'a>(target: &Target, shape: &'a Shape) -> Option<&'a String> {
    shape.columns.iter().find(|name| target.table.column(name).is_some_and(Column::is_numbered))
}

/// Empties the table.
pub(super) fn clear(connection: &Connection, target: &Target) -> Result<Counts> {
    let count_all = |condition: &str| format!("SELECT COUNT(*) FROM {} t WHERE {condition}", target.quoted);
    check_no_cascade(connection, target, count_all)?;
    let deleted =
        connection.execute(&target.statements().clear(), &[]).map_err(|error| match error.is_violation() {
            true => Error::bad_row(error.reason(), KEEP_PARENTS),
            false => error,
        })?;
    match if target.interference.has_policies { count(connection, &count_all("1 = 1"))? } else { 0 } {
        0 => Ok(Counts::new(0, 0, deleted)),
        left => Err(hidden(left, "deleting")),
    }
}

/// Refuses to delete rows that only make room, if that would reach their children. `count_where` gives the query that
/// counts those of the rows `t` which meet a condition.
fn check_no_cascade(connection: &Connection, target: &Target, count_where: impl Fn(&str) -> String) -> Result<()> {
    let vendor = target.vendor;
    if target.plan.creates() {
        return Ok(());
    }
    for key in vendor.foreign_keys(connection, &target.location, Side::Parent)? {
        if !key.acts_on_delete || key.child == target.location && target.plan.clears() {
            continue;
        }
        let same: Vec<String> = key
            .columns
            .iter()
            .map(|[own, parent]| format!("c.{} = t.{}", vendor.quote(own), vendor.quote(parent)))
            .collect();
        let has_child = format!("EXISTS (SELECT 1 FROM {} c WHERE {})", key.child.quoted(vendor), same.join(" AND "));
        if let parents @ 1.. = count(connection, &count_where(&has_child))? {
            let cause = format!(
                "{parents} of the rows that would be replaced have children in `{}`, which their foreign key would delete or change",
                key.child.name
            );
            return Err(Error::unsupported(cause, KEEP_PARENTS));
        }
    }
    Ok(())
}
