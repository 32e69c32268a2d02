//! Applies the filled stages by their net effect, with a few statements for each. It blocks.

use merge_core::kit::sql::{Contents, Purpose, StagedShape, Step, after_commits, order_steps};
use merge_core::{Action, Counts, Error, Result};

use super::dependents::swallowed_by_cascade;
use super::statement::{Rows, brought_identity, clear};
use super::target::{Filled, Target};
use super::transaction;
use crate::dialects::Location;
use crate::tables::Connection;

/// For each table, the positions of those among them that it refers to.
pub(super) fn parents_of(tables: &[Filled]) -> Vec<Vec<usize>> {
    let position = |location: &Location| tables.iter().position(|(target, _)| target.location == *location);
    tables.iter().map(|(target, _)| target.parents.iter().filter_map(|key| position(&key.parent)).collect()).collect()
}

/// Runs the statements of `work` in the database's own zone, unless that would confuse some of the staged keys.
pub(crate) fn in_own_zone<T>(
    connection: &Connection,
    tables: &[Filled],
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    for (target, _) in tables {
        let key = [target.staged(target.plan.key()), target.staged_old_key()].concat();
        if let Some(sql) = target.vendor.is_ambiguous_in_own_zone(&target.stage, &key)
            && connection.value(&sql, &[])?.is_some()
        {
            return work();
        }
    }
    connection.in_own_zone(work)
}

/// Takes the updates that would change nothing out of a filled stage.
pub(crate) fn leave_out_equal_rows(connection: &Connection, target: &Target, contents: &mut Contents) -> Result<()> {
    for (number, staged) in contents.shapes.iter_mut().enumerate() {
        if staged.purpose == Purpose::Change && !staged.shape.update_columns.is_empty() {
            staged.left_out =
                connection.execute(&target.statements().leave_out_equal_rows(number, &staged.shape), &[])?;
        }
    }
    // The planner has to learn how few are left.
    target.ready_stage(connection, target.plan.key())
}

/// Fails with a violation if the table's own cascades make the result depend on the order of the events.
pub(crate) fn check_order_is_free((target, contents): &Filled) -> Result<()> {
    let writes = || {
        contents
            .shapes
            .iter()
            .filter(|staged| staged.purpose != Purpose::LookUp && staged.shape.action != Action::Delete)
    };
    let depends_on_order = target.keys_to(&target.location).any(|key| {
        let is_referred_to = |name: &String| key.columns.iter().any(|[_, parent]| parent.eq_ignore_ascii_case(name));
        key.acts_on_delete && target.plan.deletes_keys() && writes().next().is_some()
            || key.acts_on_update
                && writes().any(|staged| staged.shape.update_columns.iter().any(is_referred_to))
                && !target.plan.key().is_empty()
    });
    if depends_on_order && target.plan.most_violations() == 0 {
        let cause = "the table's rows cascade to each other, so its changes have to be made in their order";
        return Err(Error::unsupported(cause, "write them as a change feed, and without auto_commit")
            .in_table(target.plan.name())
            .violation());
    }
    Ok(())
}

/// Applies the tables in an order that keeps their foreign keys, and returns their counts.
pub(crate) fn apply(connection: &Connection, tables: &[Filled], locked: &[Location]) -> Result<Vec<Counts>> {
    let parents = parents_of(tables);
    let updates: Vec<bool> = tables
        .iter()
        .map(|(_, contents)| contents.shapes.iter().any(|staged| !staged.shape.update_columns.is_empty()))
        .collect();

    // Replacing a parent's row can cascade to children that are about to be updated, and lose those updates.
    let replaces = tables.iter().any(|(target, contents)| {
        target.plan.clears() || contents.shapes.iter().any(|staged| staged.purpose == Purpose::MakeRoom)
    });
    let watched = (0..tables.len()).filter(|&table| replaces && !parents[table].is_empty());
    let mut awaited: Vec<(usize, u64)> =
        watched.map(|table| Ok((table, rows_to_update(connection, &tables[table])?))).collect::<Result<_>>()?;

    let mut run =
        Run { connection, locked, counts: vec![Counts::default(); tables.len()], committed: Counts::default() };
    for (table, step) in order_steps(&parents, &updates) {
        let (target, contents) = &tables[table];
        for (_, before) in awaited.extract_if(.., |(watched, _)| *watched == table && step == Step::Write) {
            if !target.plan.clears() && rows_to_update(connection, &tables[table])? < before {
                // In steps, the children may turn out to move away in time.
                return Err(after_commits(
                    swallowed_by_cascade().in_table(target.plan.name()).violation(),
                    run.committed,
                ));
            }
        }
        run.step(table, target, &contents.shapes, step)
            .map_err(|error| after_commits(error.in_table(target.plan.name()), run.committed))?;
    }
    connection
        .execute_any(connection.vendor.facts().check_constraints)
        .map_err(|error| after_commits(error, run.committed))?;
    Ok(run.counts)
}

fn rows_to_update(connection: &Connection, (target, contents): &Filled) -> Result<u64> {
    let updates = contents.shapes.iter().enumerate().filter(|(_, staged)| !staged.shape.update_columns.is_empty());
    updates
        .map(|(number, StagedShape { shape, .. })| {
            Rows { connection, target, statements: target.statements(), number, shape }.matches()
        })
        .sum()
}

struct Run<'a> {
    connection: &'a Connection,
    locked: &'a [Location],
    counts: Vec<Counts>,
    committed: Counts,
}

impl Run<'_> {
    fn step(&mut self, table: usize, target: &Target, shapes: &[StagedShape], step: Step) -> Result<()> {
        let purpose = match step {
            Step::Write => return self.write(table, target, shapes),
            Step::MakeRoom => Purpose::MakeRoom,
            Step::Delete => Purpose::Change,
        };
        if step == Step::MakeRoom && target.plan.clears() {
            self.counts[table] += clear(self.connection, target)?;
        }
        let mut deletes = shapes
            .iter()
            .enumerate()
            .filter(|(_, staged)| staged.purpose == purpose && staged.shape.action == Action::Delete);
        deletes.try_for_each(|staged| self.for_rows(table, target, staged, |rows| rows.delete()).map(drop))
    }

    fn write(&mut self, table: usize, target: &Target, shapes: &[StagedShape]) -> Result<()> {
        let changes = || shapes.iter().enumerate().filter(|(_, staged)| staged.purpose == Purpose::Change);
        let mut reached = vec![0; shapes.len()];
        for staged in changes().filter(|(_, staged)| matches!(staged.shape.action, Action::Update | Action::Upsert)) {
            reached[staged.0] += self.for_rows(table, target, staged, |rows| rows.update())?.updated;
        }
        // Rows that bring their identity go first, so that the database numbers the others past them.
        let mut inserts: Vec<_> =
            changes().filter(|(_, staged)| !matches!(staged.shape.action, Action::Update | Action::Delete)).collect();
        inserts.sort_by_key(|(_, staged)| brought_identity(target, &staged.shape).is_none());
        for staged in inserts {
            reached[staged.0] += self.for_rows(table, target, staged, |rows| rows.insert())?.inserted;
        }
        // A key that another program added between our UPDATE and our INSERT was reached by neither.
        for (number, StagedShape { shape, rows, left_out, .. }) in
            changes().filter(|(_, staged)| staged.shape.action == Action::Upsert)
        {
            if reached[number] + left_out < rows.iter().map(|rows| rows.end - rows.start).sum() {
                let again =
                    Rows { connection: self.connection, target, statements: target.statements(), number, shape }
                        .update()?;
                self.counts[table].updated += again.updated.saturating_sub(reached[number]);
            }
        }
        Ok(())
    }

    /// Runs a statement for all of a shape's rows, or under `auto_commit` for each batch of them.
    fn for_rows(
        &mut self,
        table: usize,
        target: &Target,
        (number, staged): (usize, &StagedShape),
        run: fn(&Rows) -> Result<Counts>,
    ) -> Result<Counts> {
        let connection = self.connection;
        let run = |statements| run(&Rows { connection, target, statements, number, shape: &staged.shape });
        if !connection.settings.options.auto_commit {
            return run(target.statements()).inspect(|counts| self.counts[table] += *counts);
        }
        let mut total = Counts::default();
        for rows in &staged.rows {
            let counts = run(target.statements().for_rows(rows.clone()))?;
            total += counts;
            self.counts[table] += counts;
            transaction::commit_batch(connection)?;
            self.committed = Counts::default();
            self.counts.iter().for_each(|counts| self.committed += *counts);
            transaction::go_on(connection, self.locked)?;
        }
        Ok(total)
    }
}
