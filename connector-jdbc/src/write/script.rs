//! One table's steps in their order, and the waves in which they are applied.
//!
//! A wave is a stretch of steps that one statement for each shape can apply, because no two of them share a key.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use merge_core::kit::sql::Shape;
use merge_core::{Action, Counts, Error, Result};

use super::dependents::Dependent;
use super::statement::{Rows, brought_identity};
use super::target::Filled;
use crate::odbc::Broken;
use crate::tables::Connection;

/// A staged row, as a step.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    /// Its `n` in the stage, which orders the steps.
    pub(crate) order: u64,
    pub(crate) shape: usize,
    /// The numbers of its key, and of its old key if it changes that.
    pub(crate) keys: [Option<u32>; 2],
    pub(crate) input_row: Option<u64>,
}

/// A step that is still to be applied.
#[derive(Clone, Copy)]
struct Pending {
    step: Step,
    /// Whether it is a key's last delete, in a table whose children are written too. Those may need the row yet.
    may_wait: bool,
    /// Steps share a wave only if they share this. Between two of them, the stage has no others of their shapes.
    stretch: usize,
}

/// A step that the database has refused, and that may pass once later ones have.
pub(super) struct Suspect {
    pub(super) step: Step,
    pub(super) error: Error,
    /// Whether a later step has reached its row, so that it cannot be tried again.
    is_overtaken: bool,
}

/// Why a table's next step cannot be applied yet.
pub(super) enum Block {
    Refused(Error),
    /// It is a delete that waits for this table to get through the step of this order.
    Awaits {
        table: usize,
        order: u64,
    },
}

pub(super) struct Script<'a> {
    connection: &'a Connection,
    table: &'a Filled,
    queue: VecDeque<Pending>,
    /// The deletes that wait, and how many others there have been.
    waiting: VecDeque<Pending>,
    deletes_done: usize,
    /// Whether the order in which the write's tables change may explain a broken foreign key.
    has_written_parent: bool,
    has_written_child: bool,
    /// The most steps in the next wave. It shrinks around a refusal.
    width: usize,
    pub(super) suspects: Vec<Option<Suspect>>,
    suspects_by_key: HashMap<u32, Vec<usize>>,
    pub(super) counts: Counts,
}

impl<'a> Script<'a> {
    /// The `steps` are in their order. The write also has a parent of the table or a child of it, as the last two say.
    pub(super) fn new(
        connection: &'a Connection,
        table: &'a Filled,
        steps: &[Step],
        has_written_parent: bool,
        has_written_child: bool,
    ) -> Self {
        let mut script = Self {
            connection,
            table,
            queue: VecDeque::new(),
            waiting: VecDeque::new(),
            deletes_done: 0,
            has_written_parent,
            has_written_child,
            width: steps.len().max(1),
            suspects: Vec::new(),
            suspects_by_key: HashMap::new(),
            counts: Counts::default(),
        };
        let (lets_deletes_wait, mut later_keys) = (has_written_child && !script.cascades_to_itself(), HashSet::new());
        for &step in steps.iter().rev() {
            let (is_delete, is_last) =
                (script.is_delete(step), step.keys[0].is_none_or(|key| !later_keys.contains(&key)));
            later_keys.extend(step.keys.into_iter().flatten());
            script.queue.push_front(Pending { step, may_wait: is_delete && is_last && lets_deletes_wait, stretch: 0 });
        }
        script
    }

    fn shape(&self, step: Step) -> &'a Shape {
        &self.table.1.shapes[step.shape].shape
    }

    fn is_delete(&self, step: Step) -> bool {
        self.shape(step).action == Action::Delete
    }

    fn cascades_to_itself(&self) -> bool {
        self.table.0.keys_to(&self.table.0.location).any(|key| key.acts_on_delete)
    }

    /// Whether the step may change other rows of the table, by updating what they refer to.
    fn reaches_other_rows(&self, step: Step) -> bool {
        let keys = self.table.0.keys_to(&self.table.0.location).filter(|key| key.acts_on_update);
        keys.flat_map(|key| &key.columns)
            .any(|[_, parent]| self.shape(step).update_columns.iter().any(|name| name.eq_ignore_ascii_case(parent)))
    }

    pub(super) fn has_next(&self) -> bool {
        !self.queue.is_empty()
    }

    pub(super) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// The order of the first step that is still to be applied.
    pub(super) fn next_order(&self) -> Option<u64> {
        self.queue.front().into_iter().chain(self.waiting.front()).map(|pending| pending.step.order).min()
    }

    /// How many of the next steps are released deletes, or no later than this `order`.
    pub(super) fn steps_through(&self, order: u64) -> usize {
        self.queue.iter().take_while(|pending| pending.stretch > 0 || pending.step.order <= order).count()
    }

    /// Puts up to `count` of the deletes that wait before all other steps.
    pub(super) fn release(&mut self, count: usize) {
        let released = self.waiting.drain(..count.min(self.waiting.len()));
        released.rev().for_each(|pending| self.queue.push_front(Pending { may_wait: false, ..pending }));
    }

    /// How many of the next steps make up a wave of at most `width`.
    fn wave(&self, width: usize) -> usize {
        let Some(first) = self.queue.front() else { return 0 };
        let deletes_now = |pending: &Pending| self.is_delete(pending.step) && !pending.may_wait;
        let keeps_deletes_apart = self.cascades_to_itself() || self.has_written_child;
        let (mut keys, mut order) = (HashSet::new(), 0);
        let joins = |pending: &&Pending| {
            pending.stretch == first.stretch
                && std::mem::replace(&mut order, pending.step.order) <= pending.step.order
                && !self.reaches_other_rows(pending.step)
                && (!keeps_deletes_apart || deletes_now(pending) == deletes_now(first))
                && pending.step.keys.into_iter().flatten().all(|key| keys.insert(key))
        };
        self.queue.iter().take(width).take_while(joins).count().max(1)
    }

    /// Applies the next wave, of at most `most` steps. Returns the block if that is one step, which then stays the next.
    pub(super) fn advance(&mut self, most: usize, dependents: &[Dependent]) -> Result<Option<Block>> {
        if self.cascades_to_itself()
            && self.queue.front().is_some_and(|next| self.is_delete(next.step))
            && !self.suspects_by_key.is_empty()
        {
            for round in 0.. {
                if !self.retry(round % 2 == 0)? {
                    break;
                }
            }
            self.give_up_suspects();
        }
        loop {
            let count = self.wave(self.width.min(most));
            let due: Vec<Step> =
                self.queue.iter().take(count).filter(|pending| !pending.may_wait).map(|pending| pending.step).collect();
            match self.awaited(&due, dependents)? {
                Some(block) if count == 1 => return Ok(Some(block)),
                Some(_) => {
                    self.width = count / 2;
                    continue;
                }
                None => {}
            }
            match self.attempt(&due)? {
                Ok(()) => {
                    (0..count).for_each(|_| self.pop());
                    due.into_iter().for_each(|step| self.overtake(step));
                    self.width = self.width.max(2 * count);
                    return Ok(None);
                }
                Err(error) if self.table.0.plan.most_violations() == 0 => return Err(error),
                Err(error) if count == 1 => return Ok(Some(Block::Refused(error))),
                Err(_) => self.width = count / 2,
            }
        }
    }

    /// What the deletes among the `steps` have to wait for in the tables that refer to this one.
    fn awaited(&self, steps: &[Step], dependents: &[Dependent]) -> Result<Option<Block>> {
        let returns = self.queue.front().is_some_and(|next| next.stretch == 0) && !self.cascades_to_itself();
        for rows in self.rows_of(steps).iter().filter(|rows| rows.shape.action == Action::Delete) {
            for dependent in dependents {
                if let Some(order) = dependent.awaited_step(rows)? {
                    return Ok(Some(Block::Awaits { table: dependent.position, order }));
                }
            }
            dependents.iter().filter(|_| returns).try_for_each(|dependent| dependent.check_is_spared(rows))?;
        }
        Ok(None)
    }

    fn pop(&mut self) {
        match self.queue.pop_front() {
            Some(pending) if pending.may_wait => {
                self.waiting.push_back(Pending { stretch: 1 + self.deletes_done, ..pending })
            }
            Some(Pending { step, stretch: 0, .. }) if self.is_delete(step) => self.deletes_done += 1,
            _ => {}
        }
    }

    /// Sets the next step aside, which the database has refused.
    pub(super) fn suspect(&mut self, error: Error) {
        let Some(&Pending { step, .. }) = self.queue.front() else { return };
        self.pop();
        for key in step.keys.into_iter().flatten() {
            self.suspects_by_key.entry(key).or_default().push(self.suspects.len());
        }
        self.suspects.push(Some(Suspect { step, error, is_overtaken: false }));
    }

    /// Notes that a step has been applied after the suspects of its keys. One that only missed its parent's turn is
    /// cleared, if this step leaves nothing of it.
    fn overtake(&mut self, later: Step) {
        let own = self.shape(later);
        for position in later
            .keys
            .into_iter()
            .flatten()
            .filter_map(|key| self.suspects_by_key.remove(&key))
            .flatten()
            .collect::<Vec<_>>()
        {
            let Some(suspect) = self.suspects[position].take() else { continue };
            let earlier = self.shape(suspect.step);
            let is_rewritten =
                |name: &String| own.update_columns.contains(name) || own.key.iter().any(|(key, _)| key == name);
            let is_undone = own.action == Action::Delete
                || own.action == Action::Upsert && earlier.columns.iter().all(is_rewritten);
            let has_missed_parent = self.has_written_parent
                && Broken::of(&suspect.error) == Broken::ForeignKey
                && earlier.action != Action::Delete
                && !earlier.changes_key;
            if !(has_missed_parent && is_undone) {
                self.suspects[position] = Some(Suspect { is_overtaken: true, ..suspect });
            }
        }
    }

    /// Tries none of the suspects so far again, since a cascade is about to reach the rows that they were to change.
    pub(super) fn give_up_suspects(&mut self) {
        for position in self.suspects_by_key.drain().flat_map(|(_, positions)| positions) {
            self.suspects[position].iter_mut().for_each(|suspect| suspect.is_overtaken = true);
        }
    }

    /// Tries the suspects again, from the last or from the first. Returns whether any has passed.
    pub(super) fn retry(&mut self, is_backwards: bool) -> Result<bool> {
        let (count, mut has_passed) = (self.suspects.len(), false);
        for position in (0..count).map(|nth| if is_backwards { count - 1 - nth } else { nth }) {
            let Some(Suspect { step, is_overtaken: false, error }) = &self.suspects[position] else { continue };
            // The steps of one key stay in their order.
            let mut of_its_keys = step.keys.iter().flatten().filter_map(|key| self.suspects_by_key.get(key)).flatten();
            if Broken::of(error) == Broken::Other
                || of_its_keys.any(|&other| other < position && self.suspects[other].is_some())
            {
                continue;
            }
            if self.attempt(&[*step])?.is_ok() {
                (self.suspects[position], has_passed) = (None, true);
            }
        }
        Ok(has_passed)
    }

    /// The staged rows of a wave's steps by their shape, in the order of their statements.
    fn rows_of(&self, steps: &[Step]) -> Vec<Rows<'a>> {
        let (connection, (target, contents)) = (self.connection, self.table);
        let (Some(first), Some(last)) = (steps.first(), steps.last()) else { return Vec::new() };
        let of_shape = |number: usize| {
            let statements = target.statements().for_rows(first.order..last.order + 1);
            Rows { connection, target, statements, number, shape: &contents.shapes[number].shape }
        };
        let mut all: Vec<Rows> =
            steps.iter().map(|step| step.shape).collect::<BTreeSet<_>>().into_iter().map(of_shape).collect();
        all.sort_by_key(|rows| (rows.shape.action, brought_identity(target, rows.shape).is_none()));
        all
    }

    /// Applies the steps of a wave, or none of them.
    fn attempt(&mut self, steps: &[Step]) -> Result<Result<()>> {
        let (connection, target, all) = (self.connection, &self.table.0, self.rows_of(steps));
        if all.is_empty() {
            return Ok(Ok(()));
        }
        let apply = || {
            let mut counts = Counts::default();
            for rows in &all {
                counts += match rows.shape.action {
                    Action::Delete => rows.delete()?,
                    Action::Update => rows.update()?,
                    Action::Upsert => rows.update().and_then(|mut own| {
                        rows.insert().map(|new| {
                            own += new;
                            own
                        })
                    })?,
                    Action::Insert | Action::Append => rows.insert()?,
                };
            }
            Ok(counts)
        };
        let applied =
            connection.attempt("mergesink_wave", apply).map_err(|error| error.in_table(target.plan.name()))?;
        Ok(applied.map(|counts| self.counts += counts).map_err(|error| error.in_table(target.plan.name())))
    }
}
