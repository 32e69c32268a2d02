//! Orders the changes of key that one statement has made at once, such as 1 to 2 and 2 to 3.
//!
//! A feed lists them one by one, so a row may take a key that another still has. The next event of that key then
//! concerns the other row. Applied from the end of the chain, each change finds its new key free.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use super::cut::Cut;
use crate::contract::{Error, Result};
use crate::destinations::blocking;
use crate::events::{RowRef, Step, Timeline};
use crate::modes::lowering::Lowering;
use crate::modes::missing::are_present;
use crate::modes::stored::Stored;
use crate::spec::Event;

/// The timeline with each such statement's changes in an order that works.
pub(crate) async fn order_shifts(timeline: Arc<Timeline>, lowering: &mut Lowering<'_>) -> Result<Arc<Timeline>> {
    let (binding, summary) = (Arc::clone(&timeline.events.binding), &timeline.events.summary);
    // One bucket has all the changes of key.
    if !summary.may_shift_keys(&binding) || timeline.chained.is_empty() && summary.changes_keys() {
        return Ok(timeline);
    }
    let mut columns = binding.names(&binding.roles.soft_delete);
    columns
        .extend(binding.validity.iter().flat_map(|own| own.columns()).map(|own| binding.table[own].name().to_owned()));
    let stored = Stored::read(&timeline, None, &columns, lowering).await?;
    let open_shift = std::mem::take(&mut lowering.open_shift);
    let (ordered, open_shift) = blocking(move || {
        let present = stored.batches.iter().map(|rows| are_present(rows, &binding)).collect::<Result<Vec<_>>>()?;
        let is_live = |key| stored.rows_of(key).iter().any(|(_, at)| present[at.chunk as usize][at.row as usize]);
        let mut cut = Cut::new(&timeline, open_shift)?;
        let (repeated, pairs): (Vec<_>, Vec<_>) =
            timeline.chained.iter().map(|&[old, new]| (old, new)).partition(|(old, _)| cut.has_left(*old));
        let changes = Changes { steps: &timeline.steps, partners: pairs.into_iter().collect() };
        let rows = (0..timeline.keys.len()).map(|key| u32::from(is_live(key))).collect();
        let statements = changes.statements(rows, &mut cut);
        let mut dropped: HashSet<RowRef> = repeated.into_iter().map(|(old, _)| old).collect();
        dropped.extend(cut.leaving());
        check_whole_rows(&timeline, cut.leaving().next(), "keys shift across two batches")?;
        let ordered = match statements.is_empty() && dropped.is_empty() {
            true => Arc::clone(&timeline),
            false => Arc::new(in_working_order(&timeline, &changes, statements, dropped)?),
        };
        Ok((ordered, cut.finish()?))
    })
    .await?;
    lowering.open_shift = open_shift;
    Ok(ordered)
}

/// The timeline with the `statements` reordered, and without the `dropped` images from before a change.
fn in_working_order(
    timeline: &Timeline,
    changes: &Changes,
    statements: Vec<Range<usize>>,
    mut dropped: HashSet<RowRef>,
) -> Result<Timeline> {
    let (mut ordered, mut copies) = (timeline.clone(), Vec::new());
    for statement in statements {
        let (steps, in_circles) = changes.reordered(statement.clone());
        check_whole_rows(timeline, in_circles.first().copied(), "rows swap their keys")?;
        // Every key of a circle stays, and gets another row's cells.
        dropped.extend(in_circles);
        let own = &timeline.steps[statement.clone()];
        copies.extend(own.iter().map(|step| [step.at, own[own.len() - 1].at]));
        let mut numbers: Vec<u64> = own.iter().map(|step| timeline.events.input_number(step.at)).collect();
        numbers.sort_unstable();
        ordered.turns.extend(steps.iter().map(|step| step.at).zip(numbers));
        ordered.steps[statement].copy_from_slice(&steps);
    }
    ordered.steps.retain(|step| !dropped.contains(&step.at));
    let (binding, roles) = (&timeline.events.binding, &timeline.events.binding.roles);
    let places = roles.sequence.iter().chain(&roles.time).chain(&roles.log_position).copied();
    ordered.events.copy_cells(&copies, &places.filter(|&column| !binding.is_stored(column)).collect::<Vec<_>>())?;
    Ok(ordered)
}

/// Refuses a `change` whose row cannot be taken from under its old key, unless the events bring whole rows.
fn check_whole_rows(timeline: &Timeline, change: Option<RowRef>, reason: &str) -> Result<()> {
    let events = &timeline.events;
    match change {
        Some(at) if events.summary.leaves_cells_out(&events.binding) => Err(Error::input(
            format!("{}: {reason}, and the table has cells that the events do not bring", events.locate(at)),
            "send whole rows, or load the table from a snapshot",
        )),
        _ => Ok(()),
    }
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
    fn statements(&self, mut rows: Vec<u32>, cut: &mut Cut) -> Vec<Range<usize>> {
        let mut nth = cut.first_step();
        // For each step, whether its key's next event is a change of key, if it has one.
        let (mut is_left_next, mut leaves) = (vec![None; self.steps.len()], vec![None; rows.len()]);
        for (own, step) in self.steps.iter().enumerate().skip(nth).rev().filter(|(_, step)| step.event.has_key()) {
            is_left_next[own] = leaves[step.key as usize].replace(self.at(own).is_some());
        }
        // The keys that the open statement has changed.
        let mut changed: HashSet<usize> = cut.displaced_keys().collect();
        let (mut statements, mut doubled) = (Vec::new(), 0);
        for &key in changed.iter().filter(|&&key| leaves[key] == Some(true)) {
            doubled += rows[key];
            rows[key] *= 2;
        }
        let mut start = (doubled > 0).then_some(nth);
        while let Some(step) = self.steps.get(nth) {
            match (self.at(nth), step.event) {
                (Some([old, new]), _) => {
                    cut.leave(*step, rows[old] == 2);
                    let collides = rows[old] > 0 && rows[new] == 1;
                    if collides && is_left_next[nth + 1].is_none() {
                        cut.displace(self.steps[nth + 1]);
                    }
                    let displaces = collides && is_left_next[nth + 1] == Some(true);
                    doubled = doubled + u32::from(displaces) - u32::from(rows[old] == 2);
                    (rows[old], rows[new]) = (rows[old].saturating_sub(1), 1 + u32::from(displaces));
                    start = start.or(displaces.then_some(nth));
                    changed.extend([old, new]);
                    nth += 1;
                }
                (None, Event::Truncate) => {
                    rows.fill(0);
                    cut.close();
                    (start, doubled) = (None, 0);
                }
                (None, event) => {
                    let key = step.key as usize;
                    // Beside its changes of key, an UPDATE only updates other rows. Anything else shows that it was none.
                    if event == Event::Delete || rows[key] == 0 || changed.contains(&key) {
                        changed.iter().for_each(|&own| rows[own] = rows[own].min(1));
                        cut.close();
                        (start, doubled) = (None, 0);
                    }
                    rows[key] = u32::from(event != Event::Delete);
                }
            }
            nth += 1;
            statements.extend(start.take_if(|_| doubled == 0).map(|start| start..nth));
            if start.is_none() && !cut.is_open() && !changed.is_empty() {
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
