//! Carries a shift of keys from one batch to the next.
//!
//! A batch that ends after 1 to 2 has replaced the row of key 2. When 2 to 3 comes, that row is written from its event,
//! and key 2 is not deleted.

use crate::bind::OpenShift;
use crate::contract::{Error, Result};
use crate::events::{RowRef, Step, Timeline};

/// A table's open shift, while a batch's steps are followed.
pub(super) struct Cut<'a> {
    timeline: &'a Timeline,
    shift: OpenShift,
    /// The hash of each row's key, by chunk.
    hashes: Vec<Vec<u64>>,
    /// The images from before the changes of rows that an earlier batch has displaced.
    leaving: Vec<RowRef>,
}

impl<'a> Cut<'a> {
    /// It blocks.
    pub(super) fn new(timeline: &'a Timeline, shift: OpenShift) -> Result<Self> {
        let (binding, chunks) = (&timeline.events.binding, timeline.events.chunks.iter());
        let hashes = chunks.map(|chunk| binding.hash_keys(&binding.key_of(&chunk.rows))).collect::<Result<_>>()?;
        Ok(Self { timeline, shift, hashes, leaving: Vec::new() })
    }

    pub(super) fn is_open(&self) -> bool {
        self.shift.is_open()
    }

    /// The step at which an open shift goes on, after any repeats.
    pub(super) fn first_step(&self) -> usize {
        self.timeline.steps.iter().take_while(|step| self.is_open() && self.is_repeat(step.at)).count()
    }

    /// The timeline's keys whose rows have been displaced.
    pub(super) fn displaced_keys(&self) -> impl Iterator<Item = usize> {
        let keys = &self.timeline.keys;
        (0..keys.len()).filter(|&key| self.shift.displaced.contains(&self.hash(keys[key].first)))
    }

    /// Whether this image from before a change is the repeat of one that an earlier batch found [leaving](Self::leaving).
    pub(super) fn has_left(&self, before: RowRef) -> bool {
        self.key_and_position(before).is_some_and(|change| self.shift.left.contains(&change))
    }

    /// The images from before a change whose key stays, with the row that has taken it.
    pub(super) fn leaving(&self) -> impl Iterator<Item = RowRef> {
        self.leaving.iter().copied()
    }

    /// Notes that a row leaves its key, which may have another.
    pub(super) fn leave(&mut self, before: Step, has_two_rows: bool) {
        if self.shift.displaced.remove(&self.hash(before.at)) && has_two_rows {
            self.leaving.push(before.at);
            self.shift.left.extend(self.key_and_position(before.at));
        }
    }

    /// Notes that a row takes the key of another, which has no later event in the batch.
    pub(super) fn displace(&mut self, after: Step) {
        if self.is_repeat(after.at) {
            return;
        }
        if !self.is_open() && self.leaving.is_empty() {
            self.shift.left.clear();
        }
        self.shift.displaced.insert(self.hash(after.at));
    }

    /// Notes that the statement is over, so that the displaced rows are gone.
    pub(super) fn close(&mut self) {
        self.shift.displaced.clear();
    }

    /// What the table is to remember. The shift must not be open if the table has no record, or if the displaced row and
    /// the one that took its key have cells that no event could give back.
    pub(super) fn finish(mut self) -> Result<OpenShift> {
        let events = &self.timeline.events;
        if let Some(key) = self.displaced_keys().next() {
            let taken = format!("a row takes the key {} from another", events.show_key(self.timeline.keys[key].first));
            let remedy = "write it in one batch with the events that follow, or delete the other row first";
            if !events.binding.capabilities.keeps_record() {
                let cause = format!("{taken}, and the destination cannot remember that for the next batch");
                return Err(Error::unsupported(cause, remedy));
            }
            if events.summary.leaves_cells_out(&events.binding) {
                return Err(Error::input(format!("{taken}, and both have cells that the events do not bring"), remedy));
            }
        }
        let firm = self.timeline.chained.iter().filter(|[_, after]| events.has_firm_place(*after));
        let last = firm.filter_map(|[_, after]| events.log_position(*after)).max();
        self.shift.reached = self.shift.reached.max(last.map(str::to_owned));
        Ok(self.shift)
    }

    fn hash(&self, at: RowRef) -> u64 {
        self.hashes[at.chunk as usize][at.row as usize]
    }

    fn key_and_position(&self, at: RowRef) -> Option<(u64, String)> {
        Some((self.hash(at), self.timeline.events.log_position(at)?.to_owned()))
    }

    fn is_repeat(&self, at: RowRef) -> bool {
        self.timeline.events.log_position(at).is_some_and(|own| Some(own) <= self.shift.reached.as_deref())
    }
}
