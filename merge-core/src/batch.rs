//! A write's rows, made ready for one state of its table, and their way into a session.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;
use tracing::{Instrument, debug, debug_span};

use crate::bind::Binding;
use crate::buckets::Buckets;
use crate::budget::Budget;
use crate::change_set::Part;
use crate::destination::Session;
use crate::error::Result;
use crate::event_chunk::cast_all;
use crate::events::Events;
use crate::modes::{self, Carried, LazyParts, Tally, all_at_once, lacks_identity, ready};
use crate::report::Counts;
use crate::resolve::resolve;
use crate::spec::Mode;
use crate::spill::SpillFile;
use crate::spool::Spool;
use crate::summary::Summary;
use crate::timeline::Timeline;

/// It stays valid for as long as the table keeps its columns, so a redo reuses it.
#[derive(Clone)]
pub(crate) struct Batch {
    pub(crate) binding: Arc<Binding>,
    pub(crate) summary: Arc<Summary>,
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
    /// The counts, if core has settled it.
    pub(crate) resolved: Counts,
}

impl Batch {
    /// Blocks. Rows without a key are cast as they are staged, and before that only if there may be losses to know of.
    pub(crate) fn new(spool: Arc<Spool>, mut binding: Binding, budget: Budget) -> Result<Self> {
        binding.plan.memory = budget.session();
        if !binding.write.is_keyed() {
            let mut summary = Summary::default();
            if binding.write.is_lenient() {
                cast_all(&spool, &binding, |chunk| chunk.losses)?.into_iter().for_each(|own| summary.losses += own);
            }
            return Ok(Self { binding: binding.into(), summary: summary.into(), rows: Rows::Unkeyed(spool) });
        }
        // A new version inherits the columns that the batch lacks.
        let width = binding.bound.len().max(1);
        let lowered_width = if binding.write.mode == Mode::Type2 { binding.plan.table.columns.len() } else { 0 };
        let bytes = spool.bytes.saturating_mul(lowered_width.max(width)) / width;
        if bytes <= budget.input(true) {
            let timeline = Timeline::new(Events::new(&spool, binding)?)?;
            let (binding, summary) = (Arc::clone(&timeline.events.binding), Arc::clone(&timeline.events.summary));
            return Ok(Self { binding, summary, rows: Rows::InMemory(timeline.into()) });
        }
        let buckets = Buckets::new(&spool, binding, bytes, budget)?;
        debug!(bytes, buckets = buckets.len(), "spilled the batch by key");
        let (binding, summary) = (Arc::clone(&buckets.binding), Arc::clone(&buckets.summary));
        Ok(Self { binding, summary, rows: Rows::Spilled(buckets.into()) })
    }

    /// Lowers it, [settles](resolve) the parts if the destination needs that, and stages them.
    pub(crate) async fn stage(&self, session: &mut dyn Session, table: usize, resolves: bool) -> Result<Staged> {
        let buckets = if let Rows::Spilled(buckets) = &self.rows { Some(buckets) } else { None };
        // A session gets all of its reads before its first part.
        let waits = buckets.is_some() && (resolves || self.binding.plan.reads);
        let (mut staged, mut carried) = (Staged::default(), Carried::new(buckets.cloned()));
        let (file, mut waiting) = (Arc::new(SpillFile::default()), Vec::new());
        for bucket in 0..buckets.map_or(1, |buckets| buckets.len()) {
            carried.bucket = bucket;
            let lowered = self.lower(&mut carried, session, table).instrument(debug_span!("lower")).await?;
            let mut parts = lowered.parts;
            staged.tally += lowered.tally;
            if resolves {
                let resolved = resolve(parts, Arc::clone(&self.binding), session, table);
                let (settled, counts) = resolved.instrument(debug_span!("resolve")).await?;
                parts = ready(settled);
                staged.resolved += counts;
            }
            if waits {
                let (file, binding) = (Arc::clone(&file), Arc::clone(&self.binding));
                waiting.extend(spawn_blocking(move || put_aside(parts, &binding, &file)).await??);
            } else {
                stage_parts(parts, session, table).await?;
            }
        }
        waiting.sort_by_key(|(lacks_identity, _)| *lacks_identity);
        stage_parts(waiting.into_iter().map(|(_, parts)| parts).collect(), session, table).await.map(|()| staged)
    }

    async fn lower(&self, carried: &mut Carried, session: &mut dyn Session, table: usize) -> Result<modes::Lowered> {
        let timeline = match self.rows.clone() {
            Rows::Unkeyed(spool) => return modes::lower_unkeyed(&spool, &self.binding),
            Rows::InMemory(timeline) => timeline,
            Rows::Spilled(buckets) => {
                let bucket = carried.bucket;
                on_rayon(move || Timeline::new(buckets.events(bucket)?)).await??.into()
            }
        };
        modes::lower(timeline, carried, session, table).await
    }
}

/// An allocator keeps memory for each thread that has used it, so large work stays on the same few.
fn on_rayon<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> tokio::task::JoinHandle<T> {
    spawn_blocking(|| rayon::scope(|_| work()))
}

/// A few parts are put together ahead, while the session takes the last one.
async fn stage_parts(parts: Vec<LazyParts>, session: &mut dyn Session, table: usize) -> Result<()> {
    let mut parts = stream::iter(parts).map(on_rayon).buffered(rayon::current_num_threads()).boxed();
    while let Some(together) = parts.try_next().await? {
        for part in together? {
            session.stage(table, part).await?;
        }
    }
    Ok(())
}

/// Each part comes back with whether it [lacks the identity](lacks_identity).
fn put_aside(parts: Vec<LazyParts>, binding: &Binding, file: &Arc<SpillFile>) -> Result<Vec<(bool, LazyParts)>> {
    let identity = binding.identity.map(|position| binding.bound[position].1.name());
    let written = all_at_once(parts)?.into_iter().map(|part| {
        let (file, offset) = (Arc::clone(file), file.write_batch(part.rows())?);
        let (action, update_columns) = (part.action(), part.update_columns().to_vec());
        let read = move || Ok(vec![Part::new(action, file.read_batch(offset)?, &update_columns)]);
        Ok((lacks_identity(&part, identity), Box::new(read) as LazyParts))
    });
    written.collect()
}
