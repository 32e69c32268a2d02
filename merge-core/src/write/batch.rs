//! A write's rows, made ready for one state of its table, and their way into a session.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;
use tracing::{Instrument, debug, debug_span};

use super::resolve::resolve;
use crate::bind::Binding;
use crate::contract::{Counts, Part, Result, Session, TablePlan};
use crate::destinations::blocking;
use crate::events::{Buckets, Events, Summary, Timeline, cast_all};
use crate::input::{Budget, SpillFile, Spool};
use crate::modes::{
    BothKeys, LazyParts, Lowered, Lowering, Strategy, Tally, all_at_once, lacks_identity, lower_unkeyed,
    note_identities, ready,
};
use crate::record::Profile;

/// A write's rows, cast and ordered for one state of its table. A redo reuses them while the table keeps its columns.
#[derive(Clone)]
pub(crate) struct Batch {
    pub(crate) binding: Arc<Binding>,
    pub(crate) summary: Arc<Summary>,
    pub(crate) plan: TablePlan,
    /// If the write matches by other columns than the key that the table knows.
    pub(crate) both_keys: Option<BothKeys>,
    strategy: Strategy,
    rows: Rows,
}

#[derive(Clone)]
enum Rows {
    Unkeyed(Arc<Spool>),
    InMemory(Arc<Timeline>),
    Spilled(Arc<Buckets>),
}

/// What core knows of a change set before its commit.
#[derive(Clone, Copy, Default)]
pub(crate) struct Staged {
    pub(crate) tally: Tally,
    /// The counts, if core has resolved it.
    pub(crate) resolved: Counts,
    /// The largest identity that a row has had, this batch's included.
    pub(crate) highest_identity: Option<i64>,
}

impl Batch {
    /// Casts and orders the rows, chooses the strategy, and builds the plan. It blocks.
    pub(crate) fn new(spool: Arc<Spool>, binding: Binding, budget: Budget) -> Result<Self> {
        // A new version inherits the columns that the batch lacks.
        let width = binding.columns.len().max(1);
        let lowered_width = if binding.write.keeps_history() { binding.table.columns.len() } else { 0 };
        let bytes = spool.bytes.saturating_mul(lowered_width.max(width)) / width;
        let (binding, summary, rows) = if !binding.write.is_keyed() {
            // Such rows are cast as they are staged, and before that only if there may be losses to know of.
            let mut summary = Summary::default();
            if binding.write.is_lenient() {
                cast_all(&spool, &binding, |chunk| chunk.losses)?.into_iter().for_each(|own| summary.losses += own);
            }
            (Arc::new(binding), Arc::new(summary), Rows::Unkeyed(spool))
        } else if bytes <= budget.input(true) {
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
        Ok(Self { plan, binding, summary, both_keys: None, strategy, rows })
    }

    /// Lowers it, [resolves](resolve) the parts if the destination needs that, and stages them.
    pub(crate) async fn stage(
        &self,
        session: &mut dyn Session,
        table: usize,
        resolves: bool,
        profile: &Profile,
    ) -> Result<Staged> {
        let buckets = if let Rows::Spilled(buckets) = &self.rows { Some(buckets) } else { None };
        // A session gets all of its reads before its first part.
        let waits = buckets.is_some() && (resolves || self.plan.reads);
        let (mut staged, mut lowering) =
            (Staged::default(), Lowering::new(session, table, &self.plan, buckets.cloned()));
        lowering.highest_identity = profile.highest_identity;
        note_identities(&self.binding, profile.kind.identity.as_deref(), &mut lowering).await?;
        if let Some(keys) = &self.both_keys
            && !keys.keep_known_key_unique(&mut lowering).await?
        {
            return Err(profile.kind.key_would_break(&self.binding));
        }
        let (file, mut waiting) = (Arc::new(SpillFile::default()), Vec::new());
        for bucket in 0..buckets.map_or(1, |buckets| buckets.len()) {
            lowering.bucket = bucket;
            let Lowered { mut parts, tally } = self.lower(&mut lowering).instrument(debug_span!("lower")).await?;
            staged.tally += tally;
            if resolves {
                let (resolved, counts) =
                    resolve(parts, &self.plan, &mut lowering).instrument(debug_span!("resolve")).await?;
                parts = ready(resolved);
                staged.resolved += counts;
            }
            if waits {
                let (file, binding) = (Arc::clone(&file), Arc::clone(&self.binding));
                waiting.extend(blocking(move || put_aside(parts, &binding, &file)).await?);
            } else {
                stage_parts(parts, lowering.session, table).await?;
            }
        }
        staged.highest_identity = lowering.highest_identity;
        waiting.sort_by_key(|(lacks_identity, _)| *lacks_identity);
        stage_parts(waiting.into_iter().map(|(_, parts)| parts).collect(), lowering.session, table)
            .await
            .map(|()| staged)
    }

    async fn lower(&self, lowering: &mut Lowering<'_>) -> Result<Lowered> {
        let timeline = match self.rows.clone() {
            Rows::Unkeyed(spool) => return lower_unkeyed(&spool, &self.binding, lowering.starts_empty),
            Rows::InMemory(timeline) => timeline,
            Rows::Spilled(buckets) => {
                let bucket = lowering.bucket;
                on_rayon(move || Timeline::new(buckets.events(bucket)?)).await??.into()
            }
        };
        self.strategy.lower(timeline, lowering).await
    }
}

/// Runs large work on rayon's threads. An allocator keeps memory for each thread that has used it, so they had better be few.
fn on_rayon<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> tokio::task::JoinHandle<T> {
    spawn_blocking(|| rayon::scope(|_| work()))
}

/// Stages the parts. A few are put together ahead, while the session takes the last one.
async fn stage_parts(parts: Vec<LazyParts>, session: &mut dyn Session, table: usize) -> Result<()> {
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
