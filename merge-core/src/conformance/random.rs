//! Seeded random feeds over a few keys, so that events collide. One that fails is shrunk and printed as a case file.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use super::case::{Case, CaseFile, Step};
use super::grid::{DefaultTypes, Grid, parse_type};
use super::harness::{Harness, HarnessResult};
use super::judge::Place;
use super::model::{Model, PLACEHOLDER, Row};
use crate::contract::{Capabilities, Feature};
use crate::spec::Mode;

/// A table, and writes that all have the same columns.
#[derive(Clone)]
struct Feed {
    table_columns: Vec<&'static str>,
    brought: Vec<&'static str>,
    before: Vec<Row>,
    writes: Vec<(Step, Vec<Row>)>,
    spills: bool,
    keeps_record: bool,
}

/// Plays random feeds in one mode. A rough feed comes late, leaves cells out, truncates, or is a snapshot.
pub(super) async fn check(
    harness: &Arc<dyn Harness>,
    capabilities: &Capabilities,
    mode: Mode,
    is_rough: bool,
    seed: u64,
) -> HarnessResult<()> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed ^ (mode as u64) << 56);
    for nth in 0..harness.random_feeds() {
        // A spilled batch gives out identities in another order than the model.
        let spills = nth % 2 == 1 && mode != Mode::Type1Identity;
        let feed = Feed { spills, ..Feed::new(&mut random, mode, is_rough, capabilities) };
        if let Err(error) = feed.play(harness).await {
            let (smallest, error) = feed.shrink(harness, error.to_string()).await;
            let file = toml::to_string(&CaseFile { case: vec![smallest.to_case()?], ..CaseFile::default() })?;
            return Err(format!("{error}\nThis came from seed {seed}. As a case file:\n\n{file}").into());
        }
    }
    Ok(())
}

impl Feed {
    fn new(random: &mut Xoshiro256PlusPlus, mode: Mode, is_rough: bool, capabilities: &Capabilities) -> Self {
        let mut options = toml::Table::from_iter([("mode".to_owned(), mode.to_string().into())]);
        let mut maybe = |name: &str, value: toml::Value, chance: f64, is_allowed: bool| {
            let is_set = is_allowed && random.random_bool(chance);
            options.extend(is_set.then(|| (name.to_owned(), value)));
            is_set
        };
        let is_keyed = !matches!(mode, Mode::Append | Mode::Overwrite);
        let needs_markers = matches!(mode, Mode::Cdc | Mode::Merge);
        let updates = needs_markers || matches!(mode, Mode::Type1 | Mode::Type1Identity | Mode::Type2);
        let has_identity = maybe("identity", "n".into(), 1.0, mode == Mode::Type1Identity);
        let has_key = maybe("key", vec!["a", "b"].into(), if has_identity { 0.5 } else { 1.0 }, is_keyed);
        let has_markers = maybe(
            "op_column",
            "op".into(),
            if needs_markers { 1.0 } else { 0.7 },
            needs_markers || mode == Mode::Type2,
        );
        let has_null_keys = maybe("null_keys", "match".into(), 0.3, has_key && capabilities.has(Feature::NullKeys));
        let has_batch_ids = maybe("batch_id", "feed".into(), 0.5, capabilities.has(Feature::BatchIds));
        maybe("trust_batch_id", true.into(), 1.0, has_batch_ids);
        maybe("duplicates", "allow".into(), 1.0, is_keyed && !has_markers);
        maybe("upsert", true.into(), 0.3, needs_markers);
        maybe("exclude", vec!["w"].into(), 0.4, updates);
        maybe("track", vec!["v"].into(), 0.4, mode == Mode::Type2);
        let has_sequence = maybe("sequence", vec!["s"].into(), 0.6, is_rough);
        let has_event_times = has_sequence && mode == Mode::Type2;
        // The model forgets what its rows do not show. `arrival` has the feeds that come in any order.
        maybe("in_order", true.into(), 1.0, has_sequence || mode == Mode::Type2);
        maybe("watermark_column", "batch".into(), 0.5, has_batch_ids && !has_event_times);
        maybe("prefer", "lower".into(), 0.3, has_sequence && !has_event_times);
        let has_soft_deletes = maybe("soft_delete", "gone".into(), 0.5, is_rough && mode != Mode::Type2);
        let has_placeholders = maybe("unchanged_value", PLACEHOLDER.into(), 0.5, is_rough);
        maybe("ignore_null_updates", true.into(), 0.3, is_rough);
        maybe("skip_unchanged", true.into(), 0.3, is_rough && mode != Mode::Type2);
        // Only a merge passes over the markers that it does not know.
        let mut op_map = toml::toml! { t = "truncate" };
        if mode != Mode::Merge {
            op_map.extend(["i ", ""].map(|marker| (marker.to_owned(), "skip".into())));
        }
        maybe("op_map", op_map.into(), if mode == Mode::Merge { 0.5 } else { 1.0 }, has_markers);
        let is_snapshot = maybe("delete_missing", true.into(), 0.6, is_rough && !has_markers && !has_event_times);
        maybe("allow_empty", true.into(), 1.0, is_snapshot);
        maybe("max_delete_percent", 100.0.into(), 1.0, is_snapshot);
        let has_scope = maybe("scope", vec!["a"].into(), 0.4, is_snapshot);

        let mut brought = vec!["a", "b", "v", "w"];
        let mut table_columns = vec!["a", "b", "v", "w", "own", "batch"];
        if has_identity {
            table_columns.push("n");
            brought.extend((!has_key || random.random_bool(0.5)).then_some("n"));
        }
        brought.extend(has_sequence.then_some("s"));
        table_columns.extend((has_sequence && random.random_bool(0.8)).then_some("s"));
        table_columns.extend(has_soft_deletes.then_some("gone"));
        // A history's events each have a time of their own, and other sequences often tie.
        let mut times: Vec<String> = (0..70).map(|day| format!("{}-03-{:02}", 2022 + day / 14, 1 + day % 14)).collect();
        times.shuffle(random);
        // Identities that rows bring are far apart, unless rows are matched by them.
        let mut serial = 0;
        let mut row = |random: &mut Xoshiro256PlusPlus, columns: &[&'static str]| -> Row {
            serial += 100;
            let identity = if has_key { serial } else { random.random_range(1..8) }.to_string();
            let time = times[if has_event_times { serial as usize / 100 } else { random.random_range(0..5) }].clone();
            let is_incoming = !columns.contains(&"own");
            let cell = |column: &&'static str| {
                let values: &[Option<&str>] = match *column {
                    "a" => &[Some("1"), Some("2"), Some("3")],
                    "b" if has_null_keys => &[Some("x"), Some(""), None],
                    "b" => &[Some("x"), Some("X")],
                    "n" => &[Some(&identity), None],
                    "s" if is_incoming => &[Some(&time)],
                    "s" => &[Some(&time), Some(&time), None],
                    "gone" => &[Some("true"), Some("false"), None],
                    "v" | "w" if has_placeholders && is_incoming && random.random_bool(0.3) => &[Some(PLACEHOLDER)],
                    "op" if is_rough && random.random_bool(0.04) => &[Some("t")],
                    "op" => &[
                        Some("i"),
                        Some("I"),
                        Some("u"),
                        Some("u"),
                        Some("U"),
                        Some("i"),
                        Some("d"),
                        Some("D"),
                        Some("i "),
                        None,
                    ],
                    _ => &[Some("p"), Some("q"), Some(""), None],
                };
                Some((*column, values.choose(random).copied()??.to_owned()))
            };
            columns.iter().filter_map(cell).collect()
        };

        let mut before: Vec<Row> = (0..random.random_range(0..6)).map(|_| row(random, &table_columns)).collect();
        if mode == Mode::Type2 || is_snapshot {
            before.sort_by_key(|row| (row.get("a").cloned(), row.get("b").cloned()));
            before.dedup_by_key(|row| (row.get("a").cloned(), row.get("b").cloned()));
        }
        if mode == Mode::Type2 {
            table_columns.extend(["valid_from", "valid_to", "is_current"]);
            before.iter_mut().for_each(|row| {
                row.remove("s");
                row.extend(table_columns.contains(&"s").then(|| ("s", "2024-01-10".to_owned())));
                row.extend([("valid_from", "2024-01-10".to_owned()), ("is_current", "true".to_owned())])
            });
        }
        let incoming: Vec<&str> = brought.iter().copied().chain(has_markers.then_some("op")).collect();
        let (mut day, mut number) = (10, 0);
        let writes = (0..random.random_range(1..5)).map(|_| {
            let mut options = options.clone();
            day += random.random_range(0..3);
            number += i64::from(random.random_bool(0.8));
            options.extend(
                (mode == Mode::Type2 && !has_event_times)
                    .then(|| ("as_of".to_owned(), format!("2024-01-{day}").into())),
            );
            options.extend(has_batch_ids.then(|| ("batch_number".to_owned(), number.into())));
            options.extend((random.random_bool(0.08) && !has_scope).then(|| ("truncate".to_owned(), true.into())));
            let step = Step {
                options,
                dry_run_first: random.random_bool(0.3),
                rows_per_batch: Some(random.random_range(1..8)),
                ..Step::default()
            };
            (step, (0..random.random_range(0..14)).map(|_| row(random, &incoming)).collect())
        });
        Self {
            writes: writes.collect(),
            table_columns,
            brought,
            before,
            spills: false,
            keeps_record: capabilities.keeps_record(),
        }
    }

    /// The feed with the model's answers.
    fn to_case(&self) -> HarnessResult<Case> {
        let mut model = Model::new(&self.before, self.table_columns.contains(&"s"), self.keeps_record);
        let mut steps = Vec::new();
        for (step, rows) in &self.writes {
            let write = step.write_to("target")?;
            let report = match model.write(&write, &self.brought, rows) {
                Some(counts) => {
                    let fields = ["inserted", "updated", "deleted", "unknown_marker", "stale"].map(str::to_owned);
                    fields.into_iter().zip(counts.map(|count| (count as i64).into())).collect()
                }
                None => toml::toml! { status = "already_applied" },
            };
            let incoming: Vec<&str> =
                write.op_column.iter().map(|_| "op").chain(self.brought.iter().copied()).collect();
            steps.push(Step {
                rows: grid(&incoming, rows)?,
                after: Some(grid(&self.table_columns, &model.rows())?),
                report,
                ..step.clone()
            });
        }
        Ok(Case {
            spills: self.spills,
            name: "shrunk".to_owned(),
            before: Some(grid(&self.table_columns, &self.before)?),
            write: steps,
            ..Case::default()
        })
    }

    async fn play(&self, harness: &Arc<dyn Harness>) -> HarnessResult<()> {
        let case = self.to_case()?;
        Place::with(harness, |place| async move { case.play(&DefaultTypes::new(), place).await }).await
    }

    /// Drops writes and rows for as long as the feed still fails.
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

    /// The feed without its `nth` piece, counting writes first and then rows.
    fn without(&self, nth: usize) -> Option<Self> {
        let mut smaller = self.clone();
        let Some(mut nth) = nth.checked_sub(self.writes.len()) else {
            smaller.writes.remove(nth);
            return Some(smaller);
        };
        let lists: Vec<&mut Vec<Row>> =
            smaller.writes.iter_mut().map(|(_, rows)| rows).chain([&mut smaller.before]).collect();
        for rows in lists {
            if nth < rows.len() {
                rows.remove(nth);
                return Some(smaller);
            }
            nth -= rows.len();
        }
        None
    }
}

pub(super) fn grid(columns: &[&str], rows: &[Row]) -> HarnessResult<String> {
    let field = |name: &&str| {
        let data_type = match *name {
            "a" | "n" => DataType::Int64,
            "valid_from" | "valid_to" | "s" => parse_type("timestamp")?,
            "is_current" | "gone" => DataType::Boolean,
            _ => DataType::Utf8,
        };
        Ok(Field::new(*name, data_type, true))
    };
    let rows = rows.iter().map(|row| columns.iter().map(|column| row.get(column).cloned()).collect()).collect();
    Ok(Grid { fields: columns.iter().map(field).collect::<HarnessResult<_>>()?, rows }.to_string())
}
