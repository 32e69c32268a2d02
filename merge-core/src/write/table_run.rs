//! One table's share of a write: its input, what is prepared from it, and its outcome.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::debug;

use super::batch::{Against, Batch, Staged};
use super::keeping::Keeping;
use super::once::{Done, Once};
use super::repair::{Chain, RepairPlan};
use super::report::{Seconds, Status, TableReport};
use super::request::Request;
use super::source::{Source, Unread, bind};
use crate::contract::{Atomicity, BatchId, Counts, Destination, Error, ErrorKind, Feature, Result, Session, TablePlan};
use crate::destinations::blocking;
use crate::events::Summary;
use crate::input::Budget;
use crate::modes::{BothKeys, Condition, check_batch};
use crate::record::{OpenPast, PastWrite, Recalled, RecordChange, Wanted, WriteEntry};
use crate::shape::Language;
use crate::spec::Write;

/// For how long a look at a table serves the first attempt. The session checks it in any case.
const FRESH: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Applied(Counts),
    AlreadyApplied,
}

/// One table's share of a write, from the reading of its input through every attempt to its report.
pub(crate) struct TableRun {
    /// The write as it was given. The binding has it with what the table supplies.
    pub(crate) write: Write,
    /// What reports and errors call the table.
    pub(crate) name: String,
    pub(crate) once: Once,
    source: Source,
    follows_source: bool,
    /// The table as it was found while the input was read, for the first attempt.
    first_look: Option<Recalled>,
    prepared: Option<Prepared>,
    staged: Staged,
    /// See the [`Binding`]'s fields of these names.
    is_stepwise: bool,
    violations: Arc<BTreeMap<u64, Arc<Error>>>,
    pub(crate) outcome: Option<Outcome>,
    /// Whether its rejects have been saved, so that they must not change any more.
    pub(crate) has_kept_rejects: bool,
    /// The rows that its look-ups have added to other tables.
    pub(crate) placeholders: u64,
    pub(crate) seconds: Seconds,
}

/// The rows, made ready for the table as it was recalled.
struct Prepared {
    batch: Batch,
    recalled: Recalled,
    /// The remembered events that it needs, if the table remembers its own.
    past: Option<OpenPast>,
    /// The second until which it keeps what a repair needs, if it does.
    kept_until: Option<i64>,
    /// If it is an undo or a redo.
    repair: Option<RepairPlan>,
    /// Whether core resolves the change set against the stored rows.
    is_resolved: bool,
}

impl TableRun {
    /// Reads the whole input.
    pub(crate) async fn read(
        destination: &dyn Destination,
        request: Request,
        language: Option<&dyn Language>,
        budget: Budget,
    ) -> Result<Self> {
        let Request { write, mut input, stream, entries, new_keys, undoes } = request;
        let (started, mut write, advance) = (Instant::now(), write.effective(), input.advance.take());
        let input = Unread::new(input, &mut write, language)?;
        let mut once = Once::new(&write, stream, entries, new_keys, undoes);
        let (mut first_look, mut is_keyed) = (None, write.is_keyed());
        // A wrong name or password should not have to wait for a large input.
        match once.recall(destination, &write).await {
            Err(error) if destination.should_redo(&error, 1) => debug!(%error, "left to the first attempt"),
            recalled => {
                let recalled = first_look.insert(recalled?);
                match input.bind(&write, recalled, destination) {
                    Ok(binding) => is_keyed = binding.write.is_keyed(),
                    Err(error) if !once.is_id_used(destination, &write, recalled).await? => return Err(error),
                    Err(_) => {}
                }
            }
        }
        let source = input.read(&write, budget, is_keyed).await?;
        let follows_source = advance.is_some();
        if let Some(advance) = advance {
            once.entries.extend(blocking(advance.entries).await?);
        }
        if destination.capabilities().keeps_record() {
            once.take_digest(&source.given, &write).await?;
        }
        let seconds = Seconds { read: started.elapsed(), ..Seconds::default() };
        let name = destination.display_name(&write.table);
        Ok(Self { follows_source, first_look, seconds, ..Self::new(write, name, once, source) })
    }

    fn new(write: Write, name: String, once: Once, source: Source) -> Self {
        Self {
            write,
            name,
            once,
            source,
            follows_source: false,
            first_look: None,
            prepared: None,
            staged: Staged::default(),
            is_stepwise: false,
            violations: Arc::default(),
            outcome: None,
            has_kept_rejects: false,
            placeholders: 0,
            seconds: Seconds::default(),
        }
    }

    /// The same share for a rehearsal, which keeps neither rejects nor what a repair needs.
    pub(crate) fn rehearsed(&self) -> Self {
        let write =
            Write { dry_run: false, rejects_table: None, keep_undo: Some("0s".to_owned()), ..self.write.clone() };
        Self { seconds: self.seconds, ..Self::new(write, self.name.clone(), self.once.clone(), self.source.clone()) }
    }

    /// The rows that the dimension of a column's look-up must get first, unless there are none or the batch is a repeat.
    pub(crate) async fn missing_keys(&self, column: &str, destination: &dyn Destination) -> Result<Option<Request>> {
        let recalled = self.once.recall(destination, &self.write).await?;
        if self.once.is_repeat(&self.source.given, &self.write, &recalled).await?
            || self.once.is_applied_without_entry(destination, &self.write, &recalled).await?
        {
            return Ok(None);
        }
        let placeholders = self.source.placeholders(column, &self.write, &recalled, destination).await?;
        Ok(placeholders.map(|(write, keys)| (write, keys.into()).into()))
    }

    pub(crate) fn applied(&mut self, mut counts: Counts) {
        counts += self.staged.resolved;
        self.outcome = Some(Outcome::Applied(counts));
    }

    /// Has the next attempts apply each event as a step. Returns false if they do already.
    pub(crate) fn go_stepwise(&mut self) -> bool {
        self.prepared.take_if(|_| !self.is_stepwise && self.outcome.is_none());
        !std::mem::replace(&mut self.is_stepwise, true)
    }

    /// Makes a bad row, for the next attempts, of one that the destination has refused.
    pub(crate) fn add_violation(&mut self, input_row: u64, error: Error) -> Result<()> {
        let reason = Arc::new(error);
        if Arc::make_mut(&mut self.violations).insert(input_row, Arc::clone(&reason)).is_some()
            && self.prepared.is_some()
        {
            return Err(Error::new(ErrorKind::BadRow, reason.reason()).in_table(&self.name));
        }
        self.prepared = None;
        Ok(())
    }

    /// Takes the rows that the last attempt has found bad beside the stored ones.
    pub(crate) fn take_violations(&mut self) -> Vec<(u64, Error)> {
        std::mem::take(&mut self.staged.violations)
    }

    /// Has the next attempts divide the batch further, if the last one's stored rows did not fit. Returns whether so.
    pub(crate) fn make_room(&mut self) -> bool {
        let Some(bytes) = self.staged.outgrown.take() else { return false };
        debug!(bytes, "the stored rows need more memory");
        (self.source.budget, self.prepared) = (self.source.budget.with_stored(bytes), None);
        true
    }

    /// The plan for a session, once the table is prepared.
    pub(crate) fn plan(&self) -> Option<TablePlan> {
        let Prepared { batch, recalled, kept_until, repair, .. } = self.prepared.as_ref()?;
        let plan = repair.as_ref().map_or(&batch.plan, |repair| &repair.plan);
        let reads_images = kept_until.is_some() && !plan.key.is_empty() && !batch.binding.capabilities.keeps_versions();
        let reads = plan.reads || reads_images || recalled.profile.kind.identity.is_some();
        Some(TablePlan {
            reads,
            follows_source: self.follows_source,
            recalled: recalled.answer.clone(),
            ..plan.clone()
        })
    }

    /// Makes the rows ready for the table as it is now, unless that turns out to have the batch already.
    pub(crate) async fn prepare(&mut self, destination: &dyn Destination) -> Result<()> {
        let mut recalled = match self.first_look.take() {
            // Another writer may have changed the table while a long input was read.
            Some(recalled) if self.seconds.read < FRESH => recalled,
            _ => self.once.recall(destination, &self.write).await?,
        };
        if self.once.is_repeat(&self.source.given, &self.write, &recalled).await? {
            self.finish_interrupted(destination, recalled).await?;
            self.outcome = Some(Outcome::AlreadyApplied);
            return Ok(());
        }
        let chain = match self.write.redo {
            true => Some(Chain::of_repair(destination, &self.write, &mut recalled, self.once.undoes).await?),
            false => None,
        };
        let batch = self.batch_for(&recalled, destination).await;
        // A session would find an id that has no entry, but only after it has altered the table.
        let can_wait = batch.as_ref().is_ok_and(|batch| {
            batch.plan.before.as_ref().is_none_or(|before| *before == batch.plan.table)
                && self.write.rejects_table.is_none()
        });
        if !can_wait && self.once.is_applied_without_entry(destination, &self.write, &recalled).await? {
            self.outcome = Some(Outcome::AlreadyApplied);
            return Ok(());
        }
        let batch = batch?;
        let (binding, index) = (&batch.binding, &recalled.index);
        let repair = match chain {
            Some(chain) => Some(RepairPlan::read(destination, chain, &batch, &recalled, self.once.undoes).await?),
            None => None,
        };
        let past = match &repair {
            None if binding.remembers => Some(index.open(destination, binding, batch.wanted()?).await?),
            Some(_) if binding.remembers => Some(index.open(destination, binding, Wanted::All).await?),
            Some(_) if index.has_order() && binding.write.is_keyed() => {
                Some(index.open_all(destination, &self.write.table, &binding.table).await?)
            }
            _ => None,
        };
        let is_resolved = !repair.as_ref().map_or(&batch.plan, |repair| &repair.plan).key.is_empty()
            && destination.capabilities().atomicity() == Atomicity::Convergent
            && !self.write.dry_run;
        let kept_until = Keeping::until(binding, &batch.summary, &recalled, self.once.own_id().is_some())?;
        self.prepared = Some(Prepared { batch, recalled, past, kept_until, repair, is_resolved });
        Ok(())
    }

    /// Lets a destination without transactions finish a batch that broke off after its record was stored. It does so
    /// when a session begins.
    async fn finish_interrupted(&self, destination: &dyn Destination, recalled: Recalled) -> Result<()> {
        if destination.capabilities().atomicity() != Atomicity::Convergent || self.write.dry_run {
            return Ok(());
        }
        let plan = TablePlan { has_batch_id: true, ..TablePlan::for_reading(&self.write.table, recalled.table) };
        destination.begin(&[plan]).await?.abort().await
    }

    /// Binds the write to the table, and casts the rows for that.
    async fn batch_for(&self, recalled: &Recalled, destination: &dyn Destination) -> Result<Batch> {
        if let Some(Prepared { batch, recalled: before, .. }) = &self.prepared
            && (&before.table, &before.profile.kind) == (&recalled.table, &recalled.profile.kind)
            && before.profile.guesses == recalled.profile.guesses
            && before.profile.open_shift == recalled.profile.open_shift
            && before.index.order_types(&batch.binding)? == recalled.index.order_types(&batch.binding)?
            && batch.binding.floor == recalled.index.floor(&batch.binding)?
        {
            return Ok(batch.clone());
        }
        let spool = self.source.shape(&self.write, recalled, destination).await?;
        let mut binding = bind(&self.write, &spool, recalled, destination).await?;
        (binding.is_stepwise, binding.violations) = (self.is_stepwise, Arc::clone(&self.violations));
        if !binding.write.clears_table() && !self.write.redo && !self.write.redefine {
            binding.open_shift = recalled.profile.open_shift.clone();
        }
        let condition = self.source.shaping.update_when.as_ref().filter(|_| !spool.schema.fields().is_empty());
        let condition = condition.map(|formula| Condition::bind(formula, &binding).map(Arc::new)).transpose()?;
        let (shared, budget) = (Arc::clone(&spool), self.source.budget);
        let mut batch = blocking(move || Batch::new(shared, binding, budget)).await?;
        batch.condition = condition;
        let truncates = batch.binding.deletes_need_stored_rows() && batch.summary.truncates;
        let needs = [(Feature::StoredRows, batch.plan.reads), (Feature::Snapshots, truncates)];
        needs.into_iter().filter(|need| need.1).try_for_each(|need| destination.capabilities().require(need.0))?;
        check_batch(&spool, &batch.binding, &batch.summary, &batch.plan)?;
        let kind = &recalled.profile.kind;
        if kind.is_key_at_risk(&batch.binding, &batch.summary)? {
            let (binding, known) = (Arc::clone(&batch.binding), kind.key.clone());
            let keys = blocking(move || BothKeys::of(&spool, &binding, &known)).await?;
            (batch.both_keys, batch.plan.reads) =
                (Some(keys.ok_or_else(|| kind.key_would_break(&batch.binding))?), true);
        }
        if (self.has_kept_rejects || self.prepared.is_some() && self.write.rejects_table.is_some())
            && !self.summary().losses.rejects.is_same_as(&batch.summary.losses.rejects)
        {
            return Err(Error::schema(
                "another writer altered the table, and other rows are now bad",
                "run the write again",
            ));
        }
        Ok(batch)
    }

    /// The error as the user should see it. An append fails on a key only because the table remembers one.
    pub(crate) fn explain(&self, error: Error) -> Error {
        let error = error.in_table(&self.name);
        if error.kind() != ErrorKind::DuplicateKey || self.write.is_keyed() {
            return error;
        }
        error.with_remedy(
            "the table was written with that key: use mode upsert, or have it forget its key and its other special columns with --redefine",
        )
    }

    pub(crate) fn summary(&self) -> Arc<Summary> {
        self.prepared.as_ref().map(|prepared| Arc::clone(&prepared.batch.summary)).unwrap_or_default()
    }

    /// Stages and applies the change set. Returns false if the table has the batch already.
    pub(crate) async fn apply(&mut self, session: &mut dyn Session, table: usize) -> Result<bool> {
        let Some(Prepared { batch, recalled, past, kept_until, repair, is_resolved }) = &self.prepared else {
            return Ok(false);
        };
        let stored = match self.once.batch() {
            Some(own) => session.position(table, &own.name).await?,
            None => None,
        };
        if !self.once.is_due(stored, &batch.binding, recalled)? {
            return Ok(false);
        }
        let (binding, mut past, resolves) = (&batch.binding, past.clone(), *is_resolved);
        let mut keeping =
            kept_until.map(|until| Keeping::new(binding, &batch.plan, until, recalled.index.next)).transpose()?;
        self.staged = match repair {
            Some(repair) => {
                let (staged, own) = repair.stage((session, table), recalled, past.as_mut(), resolves).await?;
                keeping = Some(own);
                staged
            }
            None => {
                let recall = past.as_ref().map(|past| past.recall.clone());
                batch
                    .stage(
                        session,
                        table,
                        Against { profile: &recalled.profile, recall, resolves, keeping: keeping.as_mut() },
                    )
                    .await?
            }
        };
        if !self.staged.violations.is_empty() || self.staged.outgrown.is_some() {
            return Ok(true);
        }
        if recalled.answer.is_some() && !self.write.dry_run {
            let (mut step, pages) = keeping.map(Keeping::finish).unzip();
            let (new, held_until) = (std::mem::take(&mut self.staged.past), step.as_ref().map_or(0, |step| step.until));
            let mut change = match past {
                Some(past) => blocking(move || past.change(&new, held_until)).await?.0,
                None if recalled.index.is_cleared_by(binding) => recalled.index.clearing()?,
                None => RecordChange::default(),
            };
            change.entries.extend(pages.unwrap_or_default());
            let mut profile = recalled.profile.after(binding, &batch.summary, self.staged.highest_identity);
            profile.open_shift = std::mem::take(&mut self.staged.open_shift);
            profile.note_rejects(self.write.rejects_table.as_deref(), &batch.summary.losses.rejects);
            profile.has_batch_ids |= self.once.own_id().is_some() && step.is_some();
            profile.kind = repair.as_ref().and_then(|repair| repair.kind.clone()).unwrap_or(profile.kind);
            if let Some(step) = &mut step
                && (&profile.kind, &profile.guesses) != (&recalled.profile.kind, &recalled.profile.guesses)
            {
                step.profile_before = Some(recalled.profile.clone());
            }
            let entry = WriteEntry {
                write: PastWrite::new(&self.write, &self.source.given, batch.summary.losses.rejects.len()),
                step,
            };
            let highest_standing = repair.as_ref().map(|repair| repair.highest_standing);
            let done = Done { profile, entry, resolved: self.staged.resolved, highest_standing, change };
            session.write_record(table, self.once.update(recalled, stored, done)?).await?;
        }
        // Reapplying an old batch must not make the later ones look new.
        let id = self.once.batch().map(|own| BatchId { number: own.number.max(stored.unwrap_or(0)), ..own.clone() });
        session.apply(table, id.as_ref()).await.map(|()| true)
    }

    /// Its report with its rejects, up to the `most`.
    pub(crate) async fn report_with_rejects(&self, destination: &dyn Destination, most: usize) -> Result<TableReport> {
        let (report, summary) = (self.report(destination), self.summary());
        if report.rejected == 0 {
            return Ok(report);
        }
        Ok(TableReport { rejects: blocking(move || summary.losses.rejects.read(most)).await?, ..report })
    }

    pub(crate) fn report(&self, destination: &dyn Destination) -> TableReport {
        let (received, seconds) = (self.source.given.rows, self.seconds);
        let untouched = TableReport { received, seconds, ..TableReport::untouched(self.name.clone()) };
        let (Some(Outcome::Applied(counts)), Some(prepared)) = (self.outcome, &self.prepared) else { return untouched };
        TableReport {
            version: self.once.version(),
            status: if self.write.dry_run { Status::DryRun } else { Status::Applied },
            placeholders: self.placeholders,
            ..untouched.applied(&prepared.batch, &self.staged, counts, destination)
        }
    }
}
