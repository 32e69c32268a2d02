//! Applies the steps of a write's tables, and finds the rows that their constraints refuse. It blocks.
//!
//! Each table has its own order, and nothing says how those of two tables interleave. So parents go as far as they can,
//! and then their children, until the parents can go on.

use merge_core::kit::sql::{Purpose, parents_first};
use merge_core::{Counts, Result, Violation};

use super::apply::parents_of;
use super::dependents::Dependent;
use super::script::{Block, Script, Step};
use super::statement::{Rows, clear};
use super::target::Filled;
use crate::odbc::Broken;
use crate::tables::Connection;

/// So many steps may be refused for the time being, before the first of them is taken for a bad row.
const FEWEST_SUSPECTS: usize = 1000;

/// What the steps have come to.
pub(crate) enum Outcome {
    Applied(Vec<Counts>),
    /// The tables are numbered by their position here.
    Refused(Vec<Violation>),
}

/// Applies each table's `steps`, which are in their order.
pub(crate) fn apply_steps(connection: &Connection, tables: &[Filled], steps: &[Vec<Step>]) -> Result<Outcome> {
    let Some(check_now) = connection.vendor.facts().check_constraints else {
        return Schedule::run(connection, tables, steps);
    };
    let deferred = || match Schedule::run(connection, tables, steps)? {
        applied @ Outcome::Applied(_) => connection.execute(check_now, &[]).map(|_| applied),
        refused => Ok(refused),
    };
    match connection.attempt("mergesink_deferred", deferred)? {
        // A deferred constraint names no row until it is checked after each.
        Err(_) if tables.iter().any(|(target, _)| target.plan.most_violations() > 0) => {
            connection.execute(check_now, &[]).and_then(|_| Schedule::run(connection, tables, steps))
        }
        outcome => outcome,
    }
}

struct Schedule<'a> {
    tables: &'a [Filled],
    parents: Vec<Vec<usize>>,
    /// The tables, parents first.
    order: Vec<usize>,
    scripts: Vec<Script<'a>>,
    /// For each table, why its next step cannot be applied yet.
    blocks: Vec<Option<Block>>,
}

impl<'a> Schedule<'a> {
    fn run(connection: &'a Connection, tables: &'a [Filled], steps: &[Vec<Step>]) -> Result<Outcome> {
        let parents = parents_of(tables);
        let refers = |child: usize, parent: usize| child != parent && parents[child].contains(&parent);
        let all = || 0..tables.len();
        let script = |own: usize| {
            Script::new(
                connection,
                &tables[own],
                &steps[own],
                all().any(|other| refers(own, other)),
                all().any(|other| refers(other, own)),
            )
        };
        let scripts = all().map(script).collect();
        let mut schedule =
            Self { tables, order: parents_first(&parents), parents, scripts, blocks: all().map(|_| None).collect() };

        let mut counts = vec![Counts::default(); tables.len()];
        for &table in schedule.order.iter().rev() {
            counts[table] =
                make_room(connection, &tables[table]).map_err(|error| error.in_table(tables[table].0.plan.name()))?;
        }
        while !schedule.has_too_many_suspects() && schedule.advance()? {}
        if !schedule.has_too_many_suspects() {
            schedule.retry_suspects()?;
        }
        let mut violations = Vec::new();
        for (table, script) in schedule.scripts.into_iter().enumerate() {
            if !tables[table].0.plan.is_counted() {
                counts[table] += script.counts;
            }
            for suspect in script.suspects.into_iter().flatten() {
                let Some(input_row) = suspect.step.input_row else { return Err(suspect.error) };
                violations.push(Violation { table, input_row, error: suspect.error });
            }
        }
        Ok(if violations.is_empty() { Outcome::Applied(counts) } else { Outcome::Refused(violations) })
    }

    fn has_too_many_suspects(&self) -> bool {
        let most = |table: usize| self.tables[table].0.plan.most_violations().max(FEWEST_SUSPECTS);
        self.scripts.iter().enumerate().any(|(table, script)| script.suspects.len() >= most(table))
    }

    /// The tables that refer to this one, which may be among them.
    fn children(&self, parent: usize) -> impl DoubleEndedIterator<Item = usize> {
        self.order.iter().copied().filter(move |&child| self.parents[child].contains(&parent))
    }

    /// The other tables that refer to this one, by each of their keys.
    fn dependents(&self, parent: usize) -> Vec<Dependent<'a>> {
        let (tables, others) = (self.tables, self.children(parent).filter(|&child| child != parent));
        let of_child = |position: usize| {
            let (table, next) = (&tables[position], self.scripts[position].next_order());
            table.0.keys_to(&tables[parent].0.location).map(move |key| Dependent { position, table, key, next })
        };
        others.flat_map(of_child).collect()
    }

    /// How many steps the table may take now. A parent that waits for it must get its turn before it is referred to again.
    fn allowance(&self, table: usize) -> usize {
        let of_parent = |parent: &usize| match &self.blocks[*parent] {
            Some(Block::Awaits { table: awaited, order }) if *awaited == table => {
                self.scripts[table].steps_through(*order)
            }
            Some(Block::Refused(_)) => 1,
            Some(Block::Awaits { .. }) | None => usize::MAX,
        };
        let is_ready = self.scripts[table].has_next() && self.blocks[table].is_none();
        if is_ready { self.parents[table].iter().map(of_parent).min().unwrap_or(usize::MAX) } else { 0 }
    }

    /// Takes the next turn. Returns false once no step is left.
    fn advance(&mut self) -> Result<bool> {
        let Some((table, most)) =
            self.order.iter().map(|&table| (table, self.allowance(table))).find(|(_, most)| *most > 0)
        else {
            return self.unblock();
        };
        self.take_turn(table, most, &self.dependents(table)).map(|()| true)
    }

    fn take_turn(&mut self, table: usize, most: usize, dependents: &[Dependent]) -> Result<()> {
        let script = &mut self.scripts[table];
        match script.advance(most, dependents)? {
            None => self.blocks.fill_with(|| None),
            // A delete that waits may free the value.
            Some(Block::Refused(error)) if Broken::of(&error) == Broken::Uniqueness && script.has_waiting() => {
                script.release(1)
            }
            Some(Block::Refused(error)) if Broken::of(&error) != Broken::ForeignKey => script.suspect(error),
            block => self.blocks[table] = block,
        }
        Ok(())
    }

    /// Lets a delete go that waits, or else gives a step up. Returns false if there is neither.
    fn unblock(&mut self) -> Result<bool> {
        let blocked: Vec<usize> = self.order.iter().copied().filter(|&table| self.blocks[table].is_some()).collect();
        let has_waiting = |table: &usize| self.scripts[*table].has_waiting();
        if let Some(table) = blocked.iter().find_map(|&table| self.children(table).rfind(has_waiting)) {
            self.scripts[table].release(1);
            self.blocks[table] = None;
        } else if let Some(&table) =
            blocked.iter().rfind(|&&table| matches!(self.blocks[table], Some(Block::Awaits { .. })))
        {
            // Its children wait for what follows the delete, so the delete came first.
            self.blocks[table] = None;
            self.take_turn(table, 1, &[])?;
        } else if let Some(&table) = blocked.last() {
            if let Some(Block::Refused(error)) = self.blocks[table].take() {
                self.scripts[table].suspect(error);
            }
        } else if let Some(table) = self.order.iter().copied().rfind(has_waiting) {
            self.retry_suspects()?;
            let reached = self.dependents(table).into_iter().filter(|dependent| dependent.key.acts_on_delete);
            reached.for_each(|dependent| self.scripts[dependent.position].give_up_suspects());
            self.scripts[table].release(usize::MAX);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Tries the suspects until none passes any more. Going both ways in turn, a chain of them needs few rounds.
    fn retry_suspects(&mut self) -> Result<()> {
        for round in 0.. {
            let mut has_passed = false;
            for &table in &self.order {
                has_passed |= self.scripts[table].retry(round % 2 == 0)?;
            }
            if !has_passed {
                break;
            }
        }
        Ok(())
    }
}

/// Deletes the rows that the write replaces.
fn make_room(connection: &Connection, (target, contents): &Filled) -> Result<Counts> {
    let mut counts = if target.plan.clears() { clear(connection, target)? } else { Counts::default() };
    for (number, staged) in contents.shapes.iter().enumerate().filter(|(_, staged)| staged.purpose == Purpose::MakeRoom)
    {
        counts +=
            Rows { connection, target, statements: target.statements(), number, shape: &staged.shape }.delete()?;
    }
    Ok(counts)
}
