//! A write's rows, made ready for one state of its table, and their way into a session.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;
use tracing::{Instrument, debug, debug_span};

use super::keeping::Keeping;
use super::resolve::resolve;
use crate::bind::{Binding, OpenShift};
use crate::contract::{Counts, Error, Part, Result, Session, TablePlan};
use crate::destinations::blocking;
use crate::events::{Buckets, Events, Kept, Shown, Summary, Timeline, cast_all, constant};
use crate::input::{BYTES_PER_ROW, Budget, SpillFile, Spool};
use crate::modes::{
    BothKeys, Condition, LazyParts, Lowered, Lowering, Ranks, Strategy, Tally, all_at_once, begin_remembering,
    judge_snapshot, lacks_identity, lower_unkeyed, note_identities, order_shifts, ready,
};
use crate::past::{NewPast, Recall};
use crate::record::{Kind, Profile, Wanted};

/// A write's rows, cast and ordered for one state of its table. A redo reuses them while the table keeps its columns.
#[derive(Clone)]
pub(crate) struct Batch {
    pub(crate) binding: Arc<Binding>,
    pub(crate) summary: Arc<Summary>,
    pub(crate) plan: TablePlan,
    /// The rows of the input that its filters have left.
    pub(crate) row_count: u64,
    /// If the write matches by other columns than the key that the table knows.
    pub(crate) both_keys: Option<BothKeys>,
    pub(crate) condition: Option<Arc<Condition>>,
    strategy: Strategy,
    rows: Rows,
    budget: Budget,
}

#[derive(Clone)]
enum Rows {
    Unkeyed(Arc<Spool>),
    InMemory(Arc<Timeline>),
    Spilled(Arc<Buckets>),
}

/// What a batch is lowered against, beside the stored rows.
pub(crate) struct Against<'a> {
    pub(crate) profile: &'a Profile,
    /// If the table remembers the batch's events.
    pub(crate) recall: Option<Recall>,
    /// Whether core [resolves](resolve) the change set.
    pub(crate) resolves: bool,
    /// If the write keeps what a repair needs.
    pub(crate) keeping: Option<&'a mut Keeping>,
}

/// What core knows of a change set before its commit.
#[derive(Default)]
pub(crate) struct Staged {
    pub(crate) tally: Tally,
    /// The updates that `--update-when` is not true of.
    pub(crate) unmet: u64,
    /// The counts, if core has resolved it.
    pub(crate) resolved: Counts,
    /// The largest identity that a row has had, this batch's included.
    pub(crate) highest_identity: Option<i64>,
    pub(crate) past: NewPast,
    pub(crate) open_shift: OpenShift,
    /// The rows that the stored ones make bad, by their number in the input.
    pub(crate) violations: Vec<(u64, Error)>,
    /// If the stored rows did not fit in memory, the bytes that they need. The change set is then incomplete.
    pub(crate) outgrown: Option<usize>,
    /// The order of the events, if the destination gets them as steps.
    pub(super) ranks: Ranks,
}

impl Batch {
    /// Casts and orders the rows, chooses the strategy, and builds the plan. It blocks.
    pub(crate) fn new(spool: Arc<Spool>, binding: Binding, budget: Budget) -> Result<Self> {
        // A new version inherits the columns that the batch lacks.
        let (width, row_count) = (binding.columns.len().max(1), spool.rows);
        let lowered_width = if binding.write.keeps_history() { binding.table.columns.len() } else { 0 };
        let bytes = spool.bytes.saturating_mul(lowered_width.max(width)) / width + row_count as usize * BYTES_PER_ROW;
        let are_all_new = spool.provenance.has_distinct_keys && binding.before.is_none();
        let (binding, summary, rows) = if !binding.write.is_keyed() || are_all_new {
            // Such rows are cast as they are staged, and before that only if there may be losses to know of.
            let mut summary = Summary::default();
            if binding.write.is_lenient() {
                cast_all(&spool, &binding, |chunk| chunk.losses)?.into_iter().for_each(|own| summary.losses += own);
            }
            (Arc::new(binding), Arc::new(summary), Rows::Unkeyed(spool))
        } else if bytes <= budget.input(true) && budget.buckets_of_stored() == 0 {
            let timeline = Timeline::new(Events::new(&spool, binding)?)?;
            (
                Arc::clone(&timeline.events.binding),
                Arc::clone(&timeline.events.summary),
                Rows::InMemory(timeline.into()),
            )
        } else {
            let buckets = Buckets::new(&spool, binding, bytes, budget)?;
            debug!(bytes, buckets = buckets.len(), "spilled the batch by key");
            (Arc::clone(&buckets.binding), Arc::clone(&buckets.summary), Rows::Spilled(buckets.into()))
        };
        let strategy = Strategy::choose(&binding, &summary);
        let plan = strategy.plan(&binding, &summary, budget.session());
        Ok(Self { plan, row_count, binding, summary, both_keys: None, condition: None, strategy, rows, budget })
    }

    /// The remembered events that it needs.
    pub(crate) fn wanted(&self) -> Result<Wanted> {
        let (binding, order) = (&self.binding, self.binding.order());
        let as_of =
            binding.write.as_of.as_deref().map(|time| constant(time, &order.columns[0], "--as-of")).transpose()?;
        let as_of = as_of.map(|time| order.position(&[time], 0)).transpose()?;
        let earliest = self.summary.earliest.clone().into_iter().chain(as_of).min();
        // A snapshot and a truncation reach keys that the batch lacks.
        let timeline = match &self.rows {
            Rows::InMemory(timeline) if !binding.write.delete_missing && !self.summary.truncates => {
                Some(Arc::clone(timeline))
            }
            _ => None,
        };
        Ok(Wanted::From(
            earliest,
            Box::new(move |latest| timeline.map(|timeline| timeline.keys_through(latest)).transpose()),
            self.budget.past_events(),
        ))
    }

    /// Lowers it, [resolves](resolve) the parts if the destination needs that, and stages them.
    pub(crate) async fn stage(&self, session: &mut dyn Session, table: usize, against: Against<'_>) -> Result<Staged> {
        let Against { profile, recall, resolves, mut keeping } = against;
        let mut lowering = Lowering::new(session, table, &self.plan, self.buckets().cloned());
        (lowering.highest_identity, lowering.allowance) = (profile.highest_identity, self.budget.stored_rows());
        note_identities(&self.binding, profile.kind.identity.as_deref(), &mut lowering).await?;
        if let Some(keys) = &self.both_keys
            && !keys.keep_known_key_unique(&mut lowering).await?
        {
            return Err(profile.kind.key_would_break(&self.binding));
        }
        if let Some(recall) = recall {
            begin_remembering(recall, &self.binding, &mut lowering).await?;
        }
        let (mut staged, waiting) = loop {
            let lowered = self.lower_all(&mut lowering, resolves, keeping.as_deref_mut()).await;
            if lowering.outgrown.is_some() {
                return Ok(Staged { outgrown: lowering.outgrown, ..Staged::default() });
            }
            let (staged, waiting) = lowered?;
            if judge_snapshot(&self.binding, &self.summary, staged.tally, &mut lowering)? {
                break (staged, waiting);
            }
            keeping.iter_mut().for_each(|keeping| keeping.restart());
        };
        if let Some(keeping) = keeping {
            let has_other_rows = staged.tally.spared_keys > 0 || lowering.has_later_versions;
            keeping.end_batch(&self.binding, &self.summary, has_other_rows, lowering.time()?).await?;
        }
        if !lowering.violations.is_empty() {
            return Ok(Staged { violations: lowering.violations, ..staged });
        }
        if self.plan.is_counted {
            staged.resolved += staged.tally.net;
        }
        let waiting =
            if self.plan.is_stepwise { as_steps(waiting, std::mem::take(&mut staged.ranks)).await? } else { waiting };
        staged.open_shift = std::mem::take(&mut lowering.open_shift);
        (staged.highest_identity, staged.past) = (lowering.highest_identity, lowering.new_past);
        stage_parts(waiting, lowering.session, table).await.map(|()| staged)
    }

    /// Its buckets, if it was spilled.
    pub(crate) fn buckets(&self) -> Option<&Arc<Buckets>> {
        if let Rows::Spilled(buckets) = &self.rows { Some(buckets) } else { None }
    }

    fn bucket_count(&self) -> usize {
        self.buckets().map_or(1, |buckets| buckets.len())
    }

    /// Lowers every bucket. Returns the parts that have not been staged, since a session gets all of its reads first.
    async fn lower_all(
        &self,
        lowering: &mut Lowering<'_>,
        resolves: bool,
        mut keeping: Option<&mut Keeping>,
    ) -> Result<(Staged, Vec<LazyParts>)> {
        let count = if let Rows::Spilled(buckets) = &self.rows { Some(buckets.len()) } else { None };
        let (mut staged, file, mut waiting) = (Staged::default(), Arc::new(SpillFile::default()), Vec::new());
        lowering.open_shift = self.binding.open_shift.clone();
        let are_parts_read = resolves || self.plan.is_stepwise || keeping.as_ref().is_some_and(|own| own.keeps_rows());
        lowering.gives_selections = !are_parts_read && lowering.session.takes_selections(lowering.table);
        for bucket in 0..count.unwrap_or(1) {
            lowering.bucket = bucket;
            let mut timeline = match self.timeline(bucket).await? {
                Some(timeline) => Some(order_shifts(timeline, lowering).await?),
                None => None,
            };
            if let Some((all, condition)) = timeline.clone().zip(self.condition.clone()) {
                let kept = timeline.insert(condition.apply(Arc::clone(&all), lowering).await?);
                staged.unmet += (all.steps.len() - kept.steps.len()) as u64;
            }
            if let (Some(timeline), true) = (timeline.clone(), self.plan.is_stepwise) {
                let mut ranks = std::mem::take(&mut staged.ranks);
                staged.ranks = blocking(move || ranks.add(&timeline).map(|()| ranks)).await?;
            }
            let Lowered { mut parts, tally, shown } =
                self.lower(timeline.clone(), lowering).instrument(debug_span!("lower")).await?;
            staged.tally += tally;
            match (keeping.as_deref_mut(), timeline) {
                (Some(keeping), Some(timeline)) => {
                    keeping.keep_events(timeline, shown, bucket).await?;
                    parts = keeping.keep_rows(parts, &self.binding, lowering).await?;
                }
                (Some(keeping), None) if !self.binding.capabilities.keeps_versions() => {
                    keeping.add(Kind::Events, self.events().await?).await?
                }
                _ => {}
            }
            if resolves {
                let (resolved, counts) =
                    resolve(parts, &self.plan, lowering).instrument(debug_span!("resolve")).await?;
                parts = ready(resolved);
                staged.resolved += counts;
            }
            if count.is_none() {
                return Ok((staged, parts));
            }
            let (mut past, most) = (std::mem::take(&mut lowering.new_past), self.budget.past_events());
            lowering.new_past = blocking(move || past.spill(most).map(|()| past)).await?;
            if resolves || self.plan.reads || self.plan.is_stepwise || keeping.is_some() {
                let (file, binding) = (Arc::clone(&file), Arc::clone(&self.binding));
                waiting.extend(blocking(move || put_aside(parts, &binding, &file)).await?);
            } else {
                stage_parts(parts, lowering.session, lowering.table).await?;
            }
        }
        waiting.sort_by_key(|(lacks_identity, _)| *lacks_identity);
        Ok((staged, waiting.into_iter().map(|(_, parts)| parts).collect()))
    }

    /// The events of a bucket, unless the batch has no key.
    pub(crate) async fn timeline(&self, bucket: usize) -> Result<Option<Arc<Timeline>>> {
        Ok(match self.rows.clone() {
            Rows::Unkeyed(_) => None,
            Rows::InMemory(timeline) => Some(timeline),
            Rows::Spilled(buckets) => Some(on_rayon(move || Timeline::new(buckets.events(bucket)?)).await??.into()),
        })
    }

    async fn lower(&self, timeline: Option<Arc<Timeline>>, lowering: &mut Lowering<'_>) -> Result<Lowered> {
        match (timeline, &self.rows) {
            (Some(timeline), _) => self.strategy.lower(timeline, lowering).await,
            (None, Rows::Unkeyed(spool)) => lower_unkeyed(spool, &self.binding, lowering.starts_empty),
            (None, _) => Ok(Lowered::default()),
        }
    }

    /// All of its events, as a repair keeps them.
    pub(crate) async fn events(&self) -> Result<Vec<RecordBatch>> {
        let (mut events, binding) = (Vec::new(), Arc::clone(&self.binding));
        if let Rows::Unkeyed(spool) = self.rows.clone() {
            let rows = blocking(move || cast_all(&spool, &binding, |chunk| Kept::of_chunk(&chunk, &binding))).await?;
            return Ok(rows.into_iter().collect::<Result<Vec<_>>>()?.concat());
        }
        for bucket in 0..self.bucket_count() {
            if let Some(timeline) = self.timeline(bucket).await? {
                events
                    .extend(blocking(move || Kept::of_timeline(&timeline, &Shown::Nothing, bucket == 0)).await?.events);
            }
        }
        Ok(events)
    }
}

/// The parts with their steps.
async fn as_steps(parts: Vec<LazyParts>, ranks: Ranks) -> Result<Vec<LazyParts>> {
    let ranks = Arc::new(blocking(move || Ok(ranks.finish())).await?);
    let placed = |parts: LazyParts| {
        let ranks = Arc::clone(&ranks);
        Box::new(move || parts()?.into_iter().map(|part| ranks.place(part)).collect()) as LazyParts
    };
    Ok(parts.into_iter().map(placed).collect())
}

/// Runs large work on rayon's threads. An allocator keeps memory for each thread that has used it, so they had better be few.
fn on_rayon<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> tokio::task::JoinHandle<T> {
    spawn_blocking(|| rayon::scope(|_| work()))
}

/// Stages the parts. A few are put together ahead, while the session takes the last one.
pub(crate) async fn stage_parts(parts: Vec<LazyParts>, session: &mut dyn Session, table: usize) -> Result<()> {
    let mut parts = stream::iter(parts).map(on_rayon).buffered(rayon::current_num_threads()).boxed();
    while let Some(together) = parts.try_next().await? {
        for part in together? {
            session.stage(table, part).await?;
        }
    }
    Ok(())
}

/// Writes the parts to a temporary file. Each comes back with whether it [lacks the identity](lacks_identity).
fn put_aside(parts: Vec<LazyParts>, binding: &Binding, file: &Arc<SpillFile>) -> Result<Vec<(bool, LazyParts)>> {
    let identity = binding.roles.identity.map(|position| binding.column(position).name());
    let written = all_at_once(parts)?.into_iter().map(|part| {
        let (file, offset) = (Arc::clone(file), file.write_batch(part.rows())?);
        let (action, update_columns) = (part.action(), part.update_columns().to_vec());
        let read = move || Ok(vec![Part::new(action, file.read_batch(offset)?, &update_columns)]);
        Ok((lacks_identity(&part, identity), Box::new(read) as LazyParts))
    });
    written.collect()
}
