//! Keeps what a later repair needs of a write: the events that its table will not show, and the rows that it changes.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch};
use chrono::Utc;
use futures::TryStreamExt;

use super::resolve::distinct_keys;
use crate::bind::Binding;
use crate::contract::{Entries, Feature, Name, Part, Result, TablePlan};
use crate::destinations::blocking;
use crate::events::{Kept, RowRef, Shown, Summary, Timeline, brought_columns, may_imply_events};
use crate::modes::{LazyParts, Lowering, all_at_once, ready};
use crate::record::{Kind, Pages, Recalled, Step, Trait};

/// For how long a table with versions keeps the rest, unless the write says. Delta's log lasts as long.
const USUAL_TIME: Duration = Duration::from_hours(30 * 24);

/// One write's step, while the write is lowered.
pub(crate) struct Keeping {
    pub(crate) step: Step,
    /// Whether the version that the write makes shows its events, and the one before it the rows.
    has_versions: bool,
    pub(crate) pages: Pages,
    implied: Vec<RecordBatch>,
}

impl Keeping {
    /// The second until which a write keeps what a repair needs, if it does.
    pub(crate) fn until(
        binding: &Binding,
        summary: &Summary,
        recalled: &Recalled,
        has_own_id: bool,
    ) -> Result<Option<i64>> {
        let (write, capabilities) = (&binding.write, &binding.capabilities);
        let is_usual = capabilities.keeps_versions()
            && write.is_shown_by_its_rows()
            && (has_own_id || recalled.profile.has_batch_ids);
        let time = write.undo_time()?.or(is_usual.then_some(USUAL_TIME)).filter(|time| !time.is_zero());
        let lacks_keys = binding.matches_on_identity() && summary.has_unnumbered_rows;
        let has_fixed_keys = !lacks_keys && !summary.moves_rows(binding);
        let can_be_played = write.is_repairable()
            && has_fixed_keys
            && !(recalled.index.is_cleared_by(binding) && recalled.index.len() > 0)
            && capabilities.has(Feature::StoredRows)
            && (capabilities.has(Feature::Snapshots) || !summary.truncates && !write.truncate);
        let is_kept = can_be_played && recalled.answer.is_some() && !write.dry_run;
        Ok(time.filter(|_| is_kept).map(|time| Utc::now().timestamp() + time.as_secs().cast_signed() + 1))
    }

    pub(crate) fn new(binding: &Binding, plan: &TablePlan, until: i64, origin: u64) -> Result<Self> {
        let (has_versions, mut write) = (binding.capabilities.keeps_versions(), binding.write.clone());
        // An option may name a column that the write dropped.
        write.exclude.retain(|name| matches!(Name::parse(name).find(&binding.table.names()), Ok(Some(_))));
        write.watermark_column.take_if(|_| !binding.write.is_keyed());
        let traits = [
            (Trait::Creates, plan.creates()),
            (Trait::Clears, plan.clears()),
            (Trait::StartsWithClearing, plan.clears()),
            (Trait::AddsFlag, binding.adds_flag()),
            (Trait::Remembers, binding.remembers),
            (Trait::HasImages, !has_versions && write.is_keyed()),
        ];
        let mut step = Step::default();
        (step.until, step.id, step.origin, step.options) = (until, rand::random(), origin, Some(write.to_stored()?));
        (step.columns, step.key) = (binding.names(&brought_columns(binding)), binding.names(&binding.roles.key));
        step.traits = traits.into_iter().filter_map(|(own, holds)| holds.then_some(own)).collect();
        Ok(Self::of_step(step, binding))
    }

    pub(crate) fn of_step(step: Step, binding: &Binding) -> Self {
        Self { step, has_versions: binding.capabilities.keeps_versions(), pages: Pages::default(), implied: Vec::new() }
    }

    /// Drops what has been kept, for a batch that is lowered again.
    pub(crate) fn restart(&mut self) {
        (self.pages, self.implied) = Default::default();
    }

    /// Keeps a bucket's events, apart from the cells of those that are `shown` if the table has versions.
    pub(crate) async fn keep_events(
        &mut self,
        timeline: Arc<Timeline>,
        shown: Option<Vec<RowRef>>,
        bucket: usize,
    ) -> Result<()> {
        let (has_versions, mut pages) = (self.has_versions, std::mem::take(&mut self.pages));
        let (pages, implied) = blocking(move || {
            let shown = if has_versions { Shown::Events(shown.as_deref()) } else { Shown::Nothing };
            let Kept { events, implied } = Kept::of_timeline(&timeline, &shown, bucket == 0)?;
            pages.add(Kind::Events, &events).map(|()| (pages, implied))
        })
        .await?;
        self.pages = pages;
        self.implied.extend(implied);
        Ok(())
    }

    pub(crate) async fn add(&mut self, kind: Kind, rows: Vec<RecordBatch>) -> Result<()> {
        let mut pages = std::mem::take(&mut self.pages);
        self.pages = blocking(move || pages.add(kind, &rows).map(|()| pages)).await?;
        Ok(())
    }

    pub(crate) fn keeps_rows(&self) -> bool {
        self.step.is(Trait::HasImages) && !self.step.is(Trait::Creates)
    }

    /// Keeps the keys that the parts change and their stored rows, unless the table has versions. Returns the parts.
    pub(crate) async fn keep_rows(
        &mut self,
        parts: Vec<LazyParts>,
        binding: &Binding,
        lowering: &mut Lowering<'_>,
    ) -> Result<Vec<LazyParts>> {
        if !self.keeps_rows() {
            return Ok(parts);
        }
        let columns: Vec<String> = binding.table.names().into_iter().map(str::to_owned).collect();
        if self.step.is(Trait::Clears) {
            if lowering.bucket == 0 {
                let rows = lowering.session.read_all(lowering.table, &columns).await?.try_collect().await?;
                self.add(Kind::RowsBefore, rows).await?;
            }
            return Ok(parts);
        }
        let plan = TablePlan { key: self.step.key.clone(), ..TablePlan::for_reading("", Some(binding.table.clone())) };
        let (parts, keys) = blocking(move || {
            let parts: Vec<Part> = all_at_once(parts)?;
            let keys: Vec<Vec<ArrayRef>> = parts.iter().filter_map(|part| part.columns(&plan.key).ok()).collect();
            Ok((parts, if keys.is_empty() { None } else { Some(distinct_keys(&plan, &keys)?.0) }))
        })
        .await?;
        if let Some(keys) = keys {
            let rows = lowering.read(&keys, &columns).await?;
            self.add(Kind::RowsBefore, rows).await?;
            self.add(Kind::ChangedKeys, vec![keys]).await?;
        }
        Ok(ready(parts))
    }

    /// Ends a batch's step. `has_other_rows` says that the table has live rows which a snapshot lacks. `time` is the one that
    /// a history's write took.
    pub(crate) async fn end_batch(
        &mut self,
        binding: &Binding,
        summary: &Summary,
        has_other_rows: bool,
        time: Option<String>,
    ) -> Result<()> {
        let implied = std::mem::take(&mut self.implied);
        if binding.write.delete_missing && has_other_rows {
            self.add(Kind::Events, implied).await?;
        } else if self.has_versions && (!binding.write.is_keyed() || may_imply_events(binding, summary.truncates)) {
            self.step.traits.push(Trait::ImpliesEvents);
        }
        if let Some((options, time)) = self.step.options.as_mut().zip(time) {
            options.insert("as_of".to_owned(), time.into());
        }
        Ok(())
    }

    /// The step, and the entries of its pages.
    pub(crate) fn finish(mut self) -> (Step, Entries) {
        let entries = self.step.keep(self.pages);
        (self.step, entries)
    }
}
