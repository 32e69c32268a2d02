//! Runs the statements that apply the filled stages. It blocks.

use std::sync::Arc;

use merge_core::sql::{Shape, Statements, Step, order_steps};
use merge_core::{Action, Column, Counts, Error, ErrorKind, Result};

use crate::catalog::Location;
use crate::connection::Connection;
use crate::stage::{Contents, Purpose, StagedShape, Target};
use crate::transaction;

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
        let [one, other] = numbers.each_ref().map(|number| contents.show_key(number.parse().unwrap_or_default()));
        return Err(Error::new(
            ErrorKind::DuplicateKey,
            format!("the database takes the batch's keys {one} and {other} for the same"),
        )
        .with_remedy("spell them alike, or give the key columns a collation that tells them apart"));
    }
    let columns = target.plan.key().iter().map(|name| statements.stage_column(name)).chain(["shape".to_owned()]);
    let analyze =
        target.vendor.analyze(&target.stage, &columns.collect::<Vec<_>>()).filter(|_| !target.plan.key().is_empty());
    analyze.map_or(Ok(()), |sql| connection.execute(&sql, &[]).map(drop))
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

    let mut run =
        Run { connection, locked, counts: vec![Counts::default(); tables.len()], committed: Counts::default() };
    for (table, step) in order_steps(&parents, &updates) {
        let (target, contents) = &tables[table];
        run.step(table, target, &contents.shapes, step)
            .map_err(|error| after_commits(error.in_table(target.plan.name()), run.committed))?;
    }
    Ok(run.counts)
}

/// Says how far a write with `auto_commit` got. It is never redone, which would repeat those rows.
pub(crate) fn after_commits(error: Error, committed: Counts) -> Error {
    if committed == Counts::default() {
        return error;
    }
    let Counts { inserted, updated, deleted, .. } = committed;
    let kind = if error.kind() == ErrorKind::Conflict { ErrorKind::Destination } else { error.kind() };
    let partial = format!(
        "auto_commit had already committed {inserted} inserts, {updated} updates and {deleted} deletes when this failed"
    );
    Error::new(kind, format!("{partial}: {error}"))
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
        let with = |purpose: Purpose, actions: &'static [Action]| {
            shapes
                .iter()
                .enumerate()
                .filter(move |(_, staged)| staged.purpose == purpose && actions.contains(&staged.shape.action))
        };
        let delete = |statements: &Statements, number, shape: &Shape| {
            Ok(Counts::new(0, 0, connection.execute(&statements.delete(number, shape), &[])?))
        };
        match step {
            Step::MakeRoom => {
                if target.plan.clears() {
                    self.counts[table].deleted += connection.execute(&target.statements().clear(), &[])?;
                }
                with(Purpose::MakeRoom, &[Action::Delete])
                    .try_for_each(|staged| self.for_rows(table, target, staged, &delete))
            }
            Step::Delete => with(Purpose::Change, &[Action::Delete])
                .try_for_each(|staged| self.for_rows(table, target, staged, &delete)),
            _ => {
                for staged in with(Purpose::Change, &[Action::Update, Action::Upsert]) {
                    self.for_rows(table, target, staged, &|statements, number, shape| {
                        update(connection, statements, number, shape)
                    })?;
                }
                // Rows that bring their identity go first, so that the database numbers the others past them.
                let mut inserts: Vec<_> =
                    with(Purpose::Change, &[Action::Upsert, Action::Insert, Action::Append]).collect();
                inserts.sort_by_key(|(_, staged)| brought_identity(target, &staged.shape).is_none());
                inserts.into_iter().try_for_each(|staged| {
                    self.for_rows(table, target, staged, &|statements, number, shape| {
                        insert(connection, target, statements, number, shape)
                    })
                })
            }
        }
    }

    /// Runs a statement for all of a shape's rows, or under `auto_commit` for each batch of them.
    fn for_rows(
        &mut self,
        table: usize,
        target: &Target,
        (number, staged): (usize, &StagedShape),
        run: &dyn Fn(&Statements, usize, &Shape) -> Result<Counts>,
    ) -> Result<()> {
        if !self.connection.settings.options.auto_commit {
            self.counts[table] += run(&target.statements(), number, &staged.shape)?;
            return Ok(());
        }
        for rows in &staged.rows {
            self.counts[table] += run(&target.statements().for_rows(rows.clone()), number, &staged.shape)?;
            transaction::commit_and_go_on(self.connection, self.locked)?;
            self.committed = Counts::default();
            self.counts.iter().for_each(|counts| self.committed += *counts);
        }
        Ok(())
    }
}

fn update(connection: &Connection, statements: &Statements, number: usize, shape: &Shape) -> Result<Counts> {
    if !shape.update_columns.is_empty() {
        return Ok(Counts::new(0, connection.execute(&statements.update(number, shape), &[])?, 0));
    }
    let matches = connection.value(&statements.select_matches(number, shape, &["COUNT(*)".to_owned()]), &[])?;
    Ok(Counts::new(0, matches.and_then(|count| count.parse().ok()).unwrap_or(0), 0))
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
