//! One repair, from reading its table's history to its change set.

use std::sync::Arc;

use arrow::array::RecordBatch;
use chrono::Utc;

use super::appends::AppendRepair;
use super::chain::Chain;
use super::keyed::{KeyedRepair, NewBatch};
use super::source::Source;
use crate::bind::Binding;
use crate::contract::{Destination, Error, Result, Session, TablePlan};
use crate::events::KeptPage;
use crate::modes::{Lowering, note_identities, number_new_rows, ready};
use crate::record::{Kind, OpenPast, Recalled, Step, TableKind, Trait};
use crate::write::batch::{Batch, Staged, stage_parts};
use crate::write::keeping::Keeping;
use crate::write::resolve::resolve;

/// An undo or a redo, with all that it reads before its session.
pub(in crate::write) struct RepairPlan {
    pub(in crate::write) plan: TablePlan,
    /// The highest number of the batch's id that counts without this batch, or -1.
    pub(in crate::write) highest_standing: i64,
    /// The kind that the table goes back to, if it does.
    pub(in crate::write) kind: Option<TableKind>,
    binding: Arc<Binding>,
    /// Its own step, and the events of its batch.
    step: Step,
    events: Vec<RecordBatch>,
    way: Way,
}

enum Way {
    Keyed(KeyedRepair),
    Appends(Arc<AppendRepair>),
}

impl RepairPlan {
    /// `batch` takes the place of the one with its id, unless the write only `undoes` that.
    pub(in crate::write) async fn read(
        destination: &dyn Destination,
        chain: Chain,
        batch: &Batch,
        recalled: &Recalled,
        undoes: bool,
    ) -> Result<Self> {
        let (binding, write) = (&batch.binding, &batch.binding.write);
        let source = Source { destination, name: &write.table, table: &binding.table };
        let is_other_order = recalled.index.is_cleared_by(binding) && recalled.index.len() > 0;
        if is_other_order || binding.matches_on_identity() && batch.summary.has_unnumbered_rows {
            let cause = "the batch has another order than the table, or rows without a key, and so has no place among its batches";
            return Err(Error::input(cause, "give it the --key and the --sequence of the others"));
        }
        if batch.summary.moves_rows(binding) {
            let cause = "the batch changes keys, and so cannot be played among the table's batches";
            return Err(Error::input(cause, "undo the wrong batch, and write this one without --redo"));
        }
        // The repair can be repaired for as long as any batch that it plays.
        let until = chain.links[chain.base..].iter().filter_map(|link| link.step.as_ref()).map(|step| step.until).max();
        let own = write.undo_time()?.map(|time| Utc::now().timestamp() + time.as_secs().cast_signed());
        let until = until.max(own).unwrap_or_default().max(Utc::now().timestamp() + 60);
        let mut step = Keeping::new(binding, &batch.plan, until, recalled.index.next)?.step;
        step.traits.retain(|own| *own != Trait::Clears);
        step.removes = chain.removed.iter().map(|&link| chain.links[link].key.clone()).collect();
        step.place = Some(chain.links[chain.anchor].key.clone());
        if undoes {
            step.options = None;
        } else if write.keeps_history() && write.as_of.is_none() && write.sequence.is_empty() {
            take_time(&mut step, &chain, write.before.is_some())?;
        }

        let events = if undoes { Vec::new() } else { batch.events().await? };
        let pages = events.iter().cloned().map(KeptPage::new).collect::<Result<_>>()?;
        let new = if undoes { None } else { Some(NewBatch { step: step.clone(), events: pages }) };
        let mut plan = TablePlan {
            clears: false,
            reads: true,
            is_counted: false,
            replaces_rows: false,
            is_stepwise: false,
            deletes_keys: false,
            most_violations: 0,
            ..batch.plan.clone()
        };
        let way = if write.is_keyed() {
            Way::Keyed(KeyedRepair::read(source, &chain, new, binding).await?)
        } else {
            let repair = AppendRepair::read(source, &chain, new, binding).await?;
            plan.key = repair.key.iter().map(|column| column.name().to_owned()).collect();
            Way::Appends(repair.into())
        };
        let kind = if undoes { chain.kind_before(&recalled.profile.kind) } else { None };
        Ok(Self {
            plan,
            kind,
            highest_standing: chain.highest_standing,
            binding: Arc::clone(binding),
            step,
            events,
            way,
        })
    }

    /// Stages the change set. `past` has all events that the table remembers, and gets those that it is to.
    pub(in crate::write) async fn stage(
        &self,
        (session, table): (&mut dyn Session, usize),
        recalled: &Recalled,
        past: Option<&mut OpenPast>,
        resolves: bool,
    ) -> Result<(Staged, Keeping)> {
        let (mut lowering, mut staged) = (Lowering::new(session, table, &self.plan, None), Staged::default());
        lowering.highest_identity = recalled.profile.highest_identity;
        note_identities(&self.binding, recalled.profile.kind.identity.as_deref(), &mut lowering).await?;
        let parts = match &self.way {
            Way::Keyed(repair) => {
                repair.lower(&self.binding, past, (self.step.origin, self.step.until), &mut lowering).await?
            }
            Way::Appends(repair) => repair.lower(&mut lowering).await?,
        };
        let parts = ready(number_new_rows(parts, &self.binding, &mut lowering).await?);
        let mut keeping = Keeping::of_step(self.step.clone(), &self.binding);
        keeping.add(Kind::Events, self.events.clone()).await?;
        let mut parts = keeping.keep_rows(parts, &self.binding, &mut lowering).await?;
        if resolves {
            let (resolved, counts) = resolve(parts, &self.plan, &mut lowering).await?;
            (parts, staged.resolved) = (ready(resolved), counts);
        }
        staged.highest_identity = lowering.highest_identity;
        stage_parts(parts, lowering.session, table).await.map(|()| (staged, keeping))
    }
}

/// Gives a history's batch that has no time that of the batch which it replaces.
fn take_time(step: &mut Step, chain: &Chain, is_missed: bool) -> Result<()> {
    let replaced = chain.links[chain.anchor].step.as_ref().and_then(|step| step.options.as_ref()?.get("as_of"));
    match (replaced, &mut step.options) {
        (Some(time), Some(options)) if !is_missed => _ = options.insert("as_of".to_owned(), time.clone()),
        (None, _) if chain.links[chain.anchor].step.is_none() => {}
        _ => return Err(Error::usage("the batch has no time for its place in the history", "give it with --as-of")),
    }
    Ok(())
}
