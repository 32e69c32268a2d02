//! Seeded random feeds that arrive shuffled, cut anywhere and in part twice, and whose batches are undone and redone.
//!
//! After each write, the table must be what the model makes of the batches that then count, in their true order.

use std::sync::Arc;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use super::case::{Case, CaseFile, Step};
use super::grid::DefaultTypes;
use super::harness::{Harness, HarnessResult};
use super::judge::Place;
use super::model::{Model, PLACEHOLDER, Row};
use super::random::grid;
use crate::contract::Capabilities;
use crate::spec::Mode;

/// What orders the events of a feed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Clock {
    Sequence,
    /// Each batch is of one day, which `as_of` gives.
    Days,
    /// Each batch is such a day's snapshot.
    Snapshots,
    /// The batches' own order.
    Arrival,
}

#[derive(Clone)]
struct Batch {
    id: usize,
    day: usize,
    rows: Vec<Row>,
}

#[derive(Clone)]
enum Action {
    Write(Batch),
    Undo(usize),
    /// Puts a batch in the place of the one with its id, or else before the one with the other id.
    Redo(Batch, Option<usize>),
}

#[derive(Clone)]
struct Feed {
    clock: Clock,
    options: toml::Table,
    table_columns: Vec<&'static str>,
    brought: Vec<&'static str>,
    before: Vec<Row>,
    actions: Vec<Action>,
    spills: bool,
}

pub(super) async fn check(
    harness: &Arc<dyn Harness>,
    capabilities: &Capabilities,
    (mode, clock, repairs): (Mode, Clock, bool),
    seed: u64,
) -> HarnessResult<()> {
    let mut random =
        Xoshiro256PlusPlus::seed_from_u64(seed ^ (mode as u64) << 56 ^ (clock as u64) << 48 ^ u64::from(repairs) << 40);
    for nth in 0..harness.random_feeds().div_ceil(3) {
        let mut feed = Feed { spills: nth % 3 == 2, ..Feed::new(&mut random, mode, clock) };
        if repairs {
            feed.options.insert("batch_id".to_owned(), "".into());
            feed.options.extend((!capabilities.keeps_versions()).then(|| ("keep_undo".to_owned(), "1d".into())));
        }
        feed.add_actions(&mut random, repairs);
        if let Err(error) = feed.play(harness).await {
            let (smallest, error) = feed.shrink(harness, error.to_string()).await;
            let file = toml::to_string(&CaseFile { case: vec![smallest.to_case()?], ..CaseFile::default() })?;
            return Err(format!("{error}\nThis came from seed {seed}. As a case file:\n\n{file}").into());
        }
    }
    Ok(())
}

fn time(day: usize) -> String {
    format!("2024-{:02}-{:02}", 1 + day / 25, 1 + day % 25)
}

impl Feed {
    fn new(random: &mut Xoshiro256PlusPlus, mode: Mode, clock: Clock) -> Self {
        let mut options = toml::Table::from_iter([("mode".to_owned(), mode.to_string().into())]);
        let mut maybe = |name: &str, value: toml::Value, chance: f64, is_allowed: bool| {
            let is_set = is_allowed && random.random_bool(chance);
            options.extend(is_set.then(|| (name.to_owned(), value)));
            is_set
        };
        let (is_keyed, is_history) = (mode != Mode::Append, mode == Mode::Type2);
        maybe("key", vec!["a", "b"].into(), 1.0, is_keyed);
        let may_mark = mode == Mode::Cdc || is_history && clock != Clock::Snapshots;
        let has_markers = maybe("op_column", "op".into(), if is_history { 0.8 } else { 1.0 }, may_mark);
        maybe("op_map", toml::toml! { t = "truncate" }.into(), 1.0, has_markers);
        maybe("duplicates", "allow".into(), 1.0, is_keyed && !has_markers);
        // A snapshot does not remember what it brought in an excluded column.
        maybe("exclude", vec!["w"].into(), 0.25, is_keyed && clock != Clock::Snapshots);
        maybe("track", vec!["v"].into(), 0.5, is_history);
        let has_sequence = maybe("sequence", vec!["s"].into(), 1.0, clock == Clock::Sequence);
        let is_soft = maybe("soft_delete", "gone".into(), 0.25, is_keyed && !is_history);
        let is_stored_in_part =
            maybe("sequence", vec!["month", "s"].into(), 0.2, has_sequence && !is_history && !is_soft);
        maybe("prefer", "lower".into(), 0.2, has_sequence && !is_history);
        maybe("unchanged_value", PLACEHOLDER.into(), 0.5, is_keyed);
        maybe("ignore_null_updates", true.into(), 0.2, is_keyed);
        maybe("skip_unchanged", true.into(), 0.3, is_keyed && !is_history);
        if maybe(
            "delete_missing",
            true.into(),
            if clock == Clock::Snapshots { 1.0 } else { 0.3 },
            clock == Clock::Snapshots || clock == Clock::Arrival && mode == Mode::Type1,
        ) {
            maybe("allow_empty", true.into(), 1.0, true);
            maybe("max_delete_percent", 100.0.into(), 1.0, true);
            maybe("scope", vec!["a"].into(), 0.3, true);
        }

        let mut brought = vec!["a", "b", "v", "w"];
        brought.extend(is_stored_in_part.then_some("month"));
        let mut table_columns = brought.clone();
        brought.extend(has_sequence.then_some("s"));
        table_columns.extend((has_sequence && !is_stored_in_part && random.random_bool(0.7)).then_some("s"));
        table_columns.extend(is_soft.then_some("gone"));
        let mut before = Vec::new();
        if random.random_bool(0.3) {
            table_columns.push("own");
            let row = [("a", "1"), ("b", "x"), ("v", "p"), ("w", "q"), ("own", "kept")];
            let flag = is_soft.then_some(("gone", "false"));
            before.push(row.into_iter().chain(flag).map(|(column, value)| (column, value.to_owned())).collect::<Row>());
        }
        if is_history {
            table_columns.extend(["valid_from", "valid_to", "is_current"]);
            let start = ["valid_from", "s"].into_iter().filter(|column| table_columns.contains(column));
            let own: Row = start
                .map(|column| (column, "2023-01-01".to_owned()))
                .chain([("is_current", "true".to_owned())])
                .collect();
            before.iter_mut().for_each(|row| row.extend(own.clone()));
        }
        Self { clock, options, table_columns, brought, before, actions: Vec::new(), spills: false }
    }

    /// A batch of new events. Each takes one of the `days`, or with a clock of days the batch does.
    fn batch(&self, random: &mut Xoshiro256PlusPlus, id: usize, days: &mut Vec<usize>) -> Batch {
        let (has, mut rows) = (|option: &str| self.options.contains_key(option), Vec::<Row>::new());
        let placeholders = if has("unchanged_value") { *[0.2, 0.5, 1.0].choose(random).unwrap_or(&0.0) } else { 0.0 };
        for _ in 0..random.random_range(0..5) {
            let day = if self.clock == Clock::Sequence { days.pop().unwrap_or_default() } else { 0 };
            let cell = |column: &'static str| {
                let (time, month) = (time(day), (day / 25).to_string());
                let values: &[Option<&str>] = match column {
                    "a" => &[Some("1"), Some("1"), Some("2")],
                    "b" => &[Some("x"), Some("x"), Some("x"), Some("y")],
                    "s" => &[Some(&time)],
                    "month" => &[Some(&month)],
                    "op" if random.random_bool(0.05) => &[Some("t")],
                    "op" => &[Some("i"), Some("u"), Some("u"), Some("d")],
                    "v" if random.random_bool(placeholders / 3.0) => &[Some(PLACEHOLDER)],
                    "w" if random.random_bool(placeholders) => &[Some(PLACEHOLDER)],
                    _ => &[Some("p"), Some("p"), Some("q"), None],
                };
                Some((column, values.choose(random).copied()??.to_owned()))
            };
            rows.push(self.brought.iter().copied().chain(has("op_column").then_some("op")).filter_map(cell).collect());
        }
        Batch { id, day: days.pop().unwrap_or_default(), rows }
    }

    fn add_actions(&mut self, random: &mut Xoshiro256PlusPlus, repairs: bool) {
        let (mut days, mut batches) = (Vec::from_iter(0..100), Vec::<Batch>::new());
        days.shuffle(random);
        for id in 0..random.random_range(3..9) {
            let earlier = batches.choose(random).cloned();
            let action = match (earlier, random.random_range(0..if repairs { 8 } else { 5 })) {
                (Some(earlier), 4) if self.clock != Clock::Arrival => Action::Write(Batch { id, ..earlier }),
                (Some(earlier), 5) => Action::Undo(earlier.id),
                (Some(earlier), 6) => Action::Redo(self.batch(random, earlier.id, &mut days), None),
                (Some(earlier), 7) => Action::Redo(self.batch(random, id, &mut days), Some(earlier.id)),
                _ => Action::Write(self.batch(random, id, &mut days)),
            };
            if let Action::Write(batch) | Action::Redo(batch, _) = &action {
                batches.push(batch.clone());
            }
            self.actions.push(action);
        }
    }

    fn step(&self, batch: &Batch) -> Step {
        let mut options = self.options.clone();
        options.get_mut("batch_id").into_iter().for_each(|id| *id = batch.id.to_string().into());
        if matches!(self.clock, Clock::Days | Clock::Snapshots) {
            options.insert("as_of".to_owned(), time(batch.day).into());
        }
        Step { options, has_any_counts: true, ..Step::default() }
    }

    /// The table that the batches give in their true order.
    fn table(&self, batches: &[Batch]) -> HarnessResult<Vec<Row>> {
        let (mut model, mut batches) =
            (Model::new(&self.before, self.table_columns.contains(&"s"), true), batches.to_vec());
        if self.clock == Clock::Sequence {
            let mut rows: Vec<Row> = batches.iter().flat_map(|batch| batch.rows.clone()).collect();
            rows.sort_by_key(|row| row.get("s").cloned());
            rows.dedup();
            batches = vec![Batch { id: 0, day: 0, rows }];
        } else if self.clock != Clock::Arrival {
            batches.sort_by_key(|batch| batch.day);
            batches.dedup_by_key(|batch| batch.day);
        }
        for batch in &batches {
            model.write(&self.step(batch).write_to("target")?, &self.brought, &batch.rows);
        }
        Ok(model.rows())
    }

    /// The feed with the model's answers. It leaves out a repair whose batch has not come.
    fn to_case(&self) -> HarnessResult<Case> {
        // An undone batch keeps its place, without its rows.
        let (mut places, mut steps) = (Vec::<(usize, Option<Batch>)>::new(), Vec::new());
        for action in &self.actions {
            let place = |id: usize| places.iter().position(|(own, _)| *own == id);
            let mut step = match action {
                Action::Write(batch) => {
                    places.push((batch.id, Some(batch.clone())));
                    self.step(batch)
                }
                Action::Undo(id) => {
                    let Some(batch) = place(*id).and_then(|place| places[place].1.take()) else { continue };
                    Step { undo: true, ..self.step(&batch) }
                }
                Action::Redo(batch, later) => {
                    let (Some(place), mut step) = (place(later.unwrap_or(batch.id)), self.step(batch)) else {
                        continue;
                    };
                    places.splice(place..place + usize::from(later.is_none()), [(batch.id, Some(batch.clone()))]);
                    step.options.insert("redo".to_owned(), true.into());
                    step.options.extend(later.map(|id| ("before".to_owned(), id.to_string().into())));
                    step
                }
            };
            if let Action::Write(batch) | Action::Redo(batch, _) = action {
                step.rows = grid(&self.columns_of(batch), &batch.rows)?;
            }
            let batches: Vec<Batch> = places.iter().filter_map(|(_, batch)| batch.clone()).collect();
            steps.push(Step { after: Some(grid(&self.table_columns, &self.table(&batches)?)?), ..step });
        }
        let before = Some(grid(&self.table_columns, &self.before)?);
        Ok(Case { spills: self.spills, name: "shrunk".to_owned(), before, write: steps, ..Case::default() })
    }

    /// A batch's columns. It lacks `w` if every row leaves that unchanged, unless that would make it one of each version's own.
    fn columns_of(&self, batch: &Batch) -> Vec<&'static str> {
        let lacks_w = !self.options.contains_key("exclude")
            && batch.rows.iter().all(|row| row.get("w").is_some_and(|w| w == PLACEHOLDER));
        let brought = self.brought.iter().copied().filter(|column| *column != "w" || !lacks_w || batch.rows.is_empty());
        self.options.contains_key("op_column").then_some("op").into_iter().chain(brought).collect()
    }

    async fn play(&self, harness: &Arc<dyn Harness>) -> HarnessResult<()> {
        let case = self.to_case()?;
        Place::with(harness, |place| async move { case.play(&DefaultTypes::new(), place).await }).await
    }

    /// Drops actions and rows for as long as the feed still fails.
    async fn shrink(mut self, harness: &Arc<dyn Harness>, mut error: String) -> (Self, String) {
        let mut next = 0;
        while let Some(smaller) = self.without(next) {
            match smaller.play(harness).await {
                Err(same) => (self, error) = (smaller, same.to_string()),
                Ok(()) => next += 1,
            }
        }
        (self, error)
    }

    /// The feed without its `nth` piece, counting actions first and then events. An event goes from its repeats too.
    fn without(&self, nth: usize) -> Option<Self> {
        let mut smaller = self.clone();
        let Some(nth) = nth.checked_sub(self.actions.len()) else {
            smaller.actions.remove(nth);
            return Some(smaller);
        };
        let batches = smaller.actions.iter_mut().filter_map(|action| match action {
            Action::Write(batch) | Action::Redo(batch, _) => Some(batch),
            Action::Undo(_) => None,
        });
        let batches: Vec<&mut Batch> = batches.collect();
        let (day, row) = batches.iter().flat_map(|batch| (0..batch.rows.len()).map(|row| (batch.day, row))).nth(nth)?;
        batches.into_iter().filter(|batch| batch.day == day).for_each(|batch| _ = batch.rows.remove(row));
        Some(smaller)
    }
}
