//! Runs the statements that apply the filled stages. It blocks.

use std::sync::Arc;

use merge_core::kit::sql::{Contents, Purpose, Shape, StagedShape, Statements, Step, after_commits, order_steps};
use merge_core::{Action, Column, Counts, Error, ErrorKind, Result};

use super::stage::Target;
use super::transaction;
use crate::dialects::Location;
use crate::tables::Connection;

/// Checks that a stage is whole, and that the database tells its keys apart.
pub(crate) fn check_stage(connection: &Connection, target: &Target, contents: &Contents) -> Result<()> {
    if contents.rows == 0 {
        return Ok(());
    }
    let statements = target.statements();
    // A driver may report success for a batch of which some rows failed.
    let staged = connection.value(&format!("SELECT COUNT(*) FROM {}", target.stage), &[])?.unwrap_or_default();
    if staged != contents.rows.to_string() {
        return Err(Error::new(
            ErrorKind::Destination,
            format!("{} rows were sent, but the stage holds {staged}", contents.rows),
        ));
    }
    if target.may_equate_keys()
        && let Some(numbers) = connection.texts::<2>(&statements.colliding_keys(target.plan.key()), &[])?.first()
    {
        return Err(contents.keys.collision(&numbers[0], &numbers[1]));
    }
    let columns = target.plan.key().iter().map(|name| statements.stage_column(name));
    match target.vendor.prepare_stage(&target.stage, &columns.collect::<Vec<_>>()) {
        Some(sql) if !target.plan.key().is_empty() => connection.execute(&sql, &[]).map(drop),
        _ => Ok(()),
    }
}

/// Applies the tables in an order that keeps their foreign keys, and returns their counts.
pub(crate) fn apply(
    connection: &Connection,
    tables: &[(Arc<Target>, Contents)],
    locked: &[Location],
) -> Result<Vec<Counts>> {
    let position = |location: &Location| tables.iter().position(|(target, _)| target.location == *location);
    let parents: Vec<Vec<usize>> =
        tables.iter().map(|(target, _)| target.parents.iter().filter_map(position).collect()).collect();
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
            if rows_to_update(connection, &tables[table])? < before {
                let error = Error::new(
                    ErrorKind::BadRow,
                    "replacing rows of a parent table would also delete rows that this write updates",
                );
                return Err(after_commits(
                    error.in_table(target.plan.name()).with_remedy("write the tables one after the other"),
                    run.committed,
                ));
            }
        }
        run.step(table, target, &contents.shapes, step)
            .map_err(|error| after_commits(error.in_table(target.plan.name()), run.committed))?;
    }
    Ok(run.counts)
}

fn rows_to_update(connection: &Connection, (target, contents): &(Arc<Target>, Contents)) -> Result<u64> {
    let updates = contents.shapes.iter().enumerate().filter(|(_, staged)| !staged.shape.update_columns.is_empty());
    updates.map(|(number, staged)| count_matches(connection, &target.statements(), number, &staged.shape)).sum()
}

fn count_matches(connection: &Connection, statements: &Statements, number: usize, shape: &Shape) -> Result<u64> {
    let count = connection.value(&statements.select_matches(number, shape, &["COUNT(*)".to_owned()]), &[])?;
    Ok(count.and_then(|count| count.parse().ok()).unwrap_or(0))
}

struct Run<'a> {
    connection: &'a Connection,
    locked: &'a [Location],
    counts: Vec<Counts>,
    committed: Counts,
}

impl Run<'_> {
    fn step(&mut self, table: usize, target: &Target, shapes: &[StagedShape], step: Step) -> Result<()> {
        let connection = self.connection;
        let deletes = |purpose: Purpose| {
            shapes
                .iter()
                .enumerate()
                .filter(move |(_, staged)| staged.purpose == purpose && staged.shape.action == Action::Delete)
        };
        let delete = |statements: &Statements, number, shape: &Shape| {
            Ok(Counts::new(0, 0, connection.execute(&statements.delete(number, shape), &[])?))
        };
        match step {
            Step::MakeRoom => {
                if target.plan.clears() {
                    self.counts[table].deleted += connection.execute(&target.statements().clear(), &[])?;
                }
                deletes(Purpose::MakeRoom)
                    .try_for_each(|staged| self.for_rows(table, target, staged, &delete).map(drop))
            }
            Step::Delete => {
                deletes(Purpose::Change).try_for_each(|staged| self.for_rows(table, target, staged, &delete).map(drop))
            }
            Step::Write => self.write(table, target, shapes),
        }
    }

    fn write(&mut self, table: usize, target: &Target, shapes: &[StagedShape]) -> Result<()> {
        let connection = self.connection;
        let changes = || shapes.iter().enumerate().filter(|(_, staged)| staged.purpose == Purpose::Change);
        let update = |statements: &Statements, number, shape: &Shape| update(connection, statements, number, shape);
        let insert =
            |statements: &Statements, number, shape: &Shape| insert(connection, target, statements, number, shape);
        let mut reached = vec![0; shapes.len()];
        for staged in changes().filter(|(_, staged)| matches!(staged.shape.action, Action::Update | Action::Upsert)) {
            reached[staged.0] += self.for_rows(table, target, staged, &update)?.updated;
        }
        // Rows that bring their identity go first, so that the database numbers the others past them.
        let mut inserts: Vec<_> =
            changes().filter(|(_, staged)| !matches!(staged.shape.action, Action::Update | Action::Delete)).collect();
        inserts.sort_by_key(|(_, staged)| brought_identity(target, &staged.shape).is_none());
        for staged in inserts {
            reached[staged.0] += self.for_rows(table, target, staged, &insert)?.inserted;
        }
        // A key that another program added between our UPDATE and our INSERT was reached by neither.
        for (number, staged) in changes().filter(|(_, staged)| staged.shape.action == Action::Upsert) {
            if reached[number] < staged.rows.iter().map(|rows| rows.end - rows.start).sum() {
                let again = update(&target.statements(), number, &staged.shape)?;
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
        run: &dyn Fn(&Statements, usize, &Shape) -> Result<Counts>,
    ) -> Result<Counts> {
        if !self.connection.settings.options.auto_commit {
            return run(&target.statements(), number, &staged.shape).inspect(|counts| self.counts[table] += *counts);
        }
        let mut total = Counts::default();
        for rows in &staged.rows {
            let counts = run(&target.statements().for_rows(rows.clone()), number, &staged.shape)?;
            total += counts;
            self.counts[table] += counts;
            transaction::commit_batch(self.connection)?;
            self.committed = Counts::default();
            self.counts.iter().for_each(|counts| self.committed += *counts);
            transaction::go_on(self.connection, self.locked)?;
        }
        Ok(total)
    }
}

fn update(connection: &Connection, statements: &Statements, number: usize, shape: &Shape) -> Result<Counts> {
    let updated = match shape.update_columns.is_empty() {
        true => count_matches(connection, statements, number, shape)?,
        false => connection.execute(&statements.update(number, shape), &[])?,
    };
    Ok(Counts::new(0, updated, 0))
}

fn insert(
    connection: &Connection,
    target: &Target,
    statements: &Statements,
    number: usize,
    shape: &Shape,
) -> Result<Counts> {
    // MariaDB refuses an INSERT that leaves out a required column even if it has no row to add.
    let is_left_out = |column: &Column| {
        !column.field().is_nullable()
            && !column.is_numbered()
            && !shape.columns.iter().any(|name| name == column.name())
    };
    if target.table.columns().iter().any(is_left_out)
        && connection.value(&statements.count_new(number, shape), &[])?.as_deref() == Some("0")
    {
        return Ok(Counts::default());
    }
    let around = brought_identity(target, shape)
        .map(|column| target.vendor.around_identity_insert(statements, &target.quoted, column));
    let [before, after] = around.unwrap_or_default();
    before.map(|sql| connection.execute(&sql, &[])).transpose()?;
    let inserted = connection.execute(&statements.insert(number, shape), &[]);
    // Also after a failure, since a setting may outlive the transaction.
    let restored = after.map(|sql| connection.execute(&sql, &[])).transpose();
    let inserted = inserted?;
    restored.map(|_| Counts::new(inserted, 0, 0))
}

fn brought_identity<'a>(target: &Target, shape: &'a Shape) -> Option<&'a String> {
    shape.columns.iter().find(|name| target.table.column(name).is_some_and(Column::is_numbered))
}
