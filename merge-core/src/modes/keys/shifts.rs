//! Orders the changes of key that one statement has made at once, such as 1 to 2 and 2 to 3.
//!
//! A feed lists them one by one, so a row may take a key that another still has. The next event of that key then
//! concerns the other row. Applied from the end of the chain, each change finds its new key free.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use crate::contract::{Error, Result};
use crate::destinations::blocking;
use crate::events::{RowRef, Step, Timeline};
use crate::modes::lowering::Lowering;
use crate::modes::missing::are_present;
use crate::modes::stored::Stored;
use crate::spec::Event;

/// The timeline with each such statement's changes in an order that works.
pub(crate) async fn order_shifts(timeline: Arc<Timeline>, lowering: &mut Lowering<'_>) -> Result<Arc<Timeline>> {
    if timeline.chained.is_empty() {
        return Ok(timeline);
    }
    let binding = Arc::clone(&timeline.events.binding);
    let mut columns = binding.names(&binding.roles.soft_delete);
    columns
        .extend(binding.validity.iter().flat_map(|own| own.columns()).map(|own| binding.table[own].name().to_owned()));
    let stored = Stored::read(&timeline, None, &columns, lowering).await?;
    blocking(move || {
        let present = stored.batches.iter().map(|rows| are_present(rows, &binding)).collect::<Result<Vec<_>>>()?;
        let is_live = |key| stored.rows_of(key).iter().any(|(_, at)| present[at.chunk as usize][at.row as usize]);
        let changes = Changes {
            steps: &timeline.steps,
            partners: timeline.chained.iter().map(|&[old, new]| (old, new)).collect(),
        };
        let statements = changes.statements((0..timeline.keys.len()).map(|key| u32::from(is_live(key))).collect());
        if statements.is_empty() {
            return Ok(Arc::clone(&timeline));
        }
        let (mut ordered, mut dropped, mut copies) = (Timeline::clone(&timeline), HashSet::new(), Vec::new());
        for statement in statements {
            let (steps, in_circles) = changes.reordered(statement.clone());
            if let (Some(&at), true) =
                (in_circles.first(), timeline.events.summary.leaves_cells_out(&binding) && !timeline.moves.is_empty())
            {
                let cause = format!(
                    "{}: rows swap their keys, and have cells that the events do not bring",
                    timeline.events.locate(at)
                );
                return Err(Error::input(cause, "send whole rows, or load the table from a snapshot"));
            }
            dropped.extend(in_circles);
            let own = &timeline.steps[statement.clone()];
            copies.extend(own.iter().map(|step| [step.at, own[own.len() - 1].at]));
            let mut numbers: Vec<u64> = own.iter().map(|step| timeline.events.input_number(step.at)).collect();
            numbers.sort_unstable();
            ordered.turns.extend(steps.iter().map(|step| step.at).zip(numbers));
            ordered.steps[statement].copy_from_slice(&steps);
        }
        // Every key of a circle stays, and gets another row's cells.
        ordered.steps.retain(|step| !dropped.contains(&step.at));
        let roles = &binding.roles;
        let places = roles.sequence.iter().chain(&roles.time).chain(&roles.log_position).copied();
        ordered.events.copy_cells(&copies, &places.filter(|&column| !binding.is_stored(column)).collect::<Vec<_>>())?;
        Ok(Arc::new(ordered))
    })
    .await
}

/// The steps, and for the image before each change of key the one after it.
struct Changes<'a> {
    steps: &'a [Step],
    partners: HashMap<RowRef, RowRef>,
}

impl Changes<'_> {
    /// The old key and the new one, if a change of key starts at this step.
    fn at(&self, step: usize) -> Option<[usize; 2]> {
        let [before, after] = self.steps.get(step..)?.first_chunk()?;
        (self.partners.get(&before.at) == Some(&after.at)).then_some([before.key as usize, after.key as usize])
    }

    /// The stretches of steps during which some key has two rows. `rows` has their number at the start, by key.
    fn statements(&self, mut rows: Vec<u32>) -> Vec<Range<usize>> {
        // For each step, whether its key's next event is a change of key.
        let (mut is_left_next, mut leaves) = (vec![false; self.steps.len()], vec![false; rows.len()]);
        for (nth, step) in self.steps.iter().enumerate().rev().filter(|(_, step)| step.event.has_key()) {
            is_left_next[nth] = std::mem::replace(&mut leaves[step.key as usize], self.at(nth).is_some());
        }
        let (mut statements, mut start, mut doubled, mut nth) = (Vec::new(), None, 0, 0);
        // The keys that the open statement has changed.
        let mut changed = HashSet::new();
        while let Some(step) = self.steps.get(nth) {
            match (self.at(nth), step.event) {
                (Some([old, new]), _) => {
                    let displaces = rows[old] > 0 && rows[new] == 1 && is_left_next[nth + 1];
                    doubled = doubled + u32::from(displaces) - u32::from(rows[old] == 2);
                    (rows[old], rows[new]) = (rows[old].saturating_sub(1), 1 + u32::from(displaces));
                    start = start.or(displaces.then_some(nth));
                    changed.extend([old, new]);
                    nth += 1;
                }
                (None, Event::Truncate) => {
                    rows.fill(0);
                    (start, doubled) = (None, 0);
                }
                (None, event) => {
                    let key = step.key as usize;
                    // Beside its changes of key, an UPDATE only updates other rows. Anything else shows that it was none.
                    if event == Event::Delete || rows[key] == 0 || changed.contains(&key) {
                        changed.iter().for_each(|&own| rows[own] = rows[own].min(1));
                        (start, doubled) = (None, 0);
                    }
                    rows[key] = u32::from(event != Event::Delete);
                }
            }
            nth += 1;
            statements.extend(start.take_if(|_| doubled == 0).map(|start| start..nth));
            if start.is_none() && !changed.is_empty() {
                changed = HashSet::new();
            }
        }
        statements
    }

    /// The steps of one statement, with each change after the one that frees its new key. Also returns the images from
    /// before the changes that go round in a circle.
    fn reordered(&self, statement: Range<usize>) -> (Vec<Step>, Vec<RowRef>) {
        let changes: Vec<(usize, [usize; 2])> =
            statement.clone().filter_map(|nth| Some((nth, self.at(nth)?))).collect();
        let mut leaving: HashMap<usize, (usize, usize)> =
            changes.iter().map(|&(nth, [old, new])| (old, (nth, new))).collect();
        let is_change = |nth: &usize| self.at(*nth).is_some() || *nth > 0 && self.at(nth - 1).is_some();
        // A statement changes each row once.
        if leaving.len() < changes.len() {
            return (self.steps[statement].to_vec(), Vec::new());
        }
        let (mut steps, mut in_circles) = (Vec::new(), Vec::new());
        for &(_, [first, _]) in &changes {
            let (mut chain, mut key) = (Vec::new(), first);
            while let Some((nth, next)) = leaving.remove(&key) {
                chain.push(nth);
                key = next;
            }
            in_circles.extend(chain.iter().filter(|_| key == first).map(|&nth| self.steps[nth].at));
            steps.extend(chain.iter().rev().flat_map(|&nth| [self.steps[nth], self.steps[nth + 1]]));
        }
        steps.extend(statement.filter(|nth| !is_change(nth)).map(|nth| self.steps[nth]));
        (steps, in_circles)
    }
}
