//! Chooses how a batch is lowered, and builds the plan that follows from that.

use std::sync::Arc;

use super::lowered::Lowered;
use super::lowering::Lowering;
use super::stored::check_keys_are_new;
use super::{blind, current, history, identity};
use crate::bind::Binding;
use crate::contract::{Result, TablePlan};
use crate::destinations::blocking;
use crate::events::{Summary, Timeline};
use crate::spec::{Mode, NullKeys};

/// The way in which a keyed batch becomes a change set.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Strategy {
    /// Each key's events fold into actions, and no stored row is read.
    Blind,
    /// As blind, if the session leaves out the updates that change nothing, and otherwise as current.
    Sparing,
    /// Every key of the batch is deleted, and every row appended.
    ReplaceKeys,
    /// As blind, but new rows are numbered.
    Identity,
    /// Each key is followed from its stored row.
    Current,
    /// Each key's versions are rebuilt.
    History,
}

impl Strategy {
    pub(crate) fn choose(binding: &Binding, summary: &Summary) -> Self {
        let write = &binding.write;
        let stored_rows_decide = binding.deletes_need_stored_rows() && write.mode != Mode::InsertMissing
            || binding.remembers
            || write.delete_missing
            || write.update_when.is_some()
            || summary.takes_steps(binding)
            || summary.moves_rows(binding)
            || !summary.partial.is_empty();
        match write.mode {
            _ if !write.is_keyed() => Self::Blind,
            Mode::OverwriteByKey => Self::ReplaceKeys,
            Mode::Type2 => Self::History,
            _ if stored_rows_decide => Self::Current,
            _ if write.skip_unchanged && binding.roles.identity.or(binding.roles.watermark).is_none() => Self::Sparing,
            _ if write.skip_unchanged => Self::Current,
            _ if binding.roles.identity.is_some() => Self::Identity,
            _ => Self::Blind,
        }
    }

    /// What the write needs of its table. A session may keep so many bytes of parts in `memory`.
    pub(crate) fn plan(self, binding: &Binding, summary: &Summary, memory: usize) -> TablePlan {
        let (write, is_stepwise) = (&binding.write, summary.takes_steps(binding));
        TablePlan {
            deletes_keys: summary.deletes,
            replaces_rows: self == Self::ReplaceKeys
                || write.replaces_slice()
                || summary.moves_rows(binding) && !is_stepwise,
            is_stepwise,
            is_counted: is_stepwise && self == Self::Current,
            // Until each event is a step, a violation only shows that they have to be.
            most_violations: if binding.is_stepwise { write.most_bad_rows() } else { 0 },
            name: write.table.clone(),
            before: binding.before.clone(),
            table: binding.table.clone(),
            key: binding.matched_names(),
            key_is_unique: write.has_unique_keys() && write.null_keys == NullKeys::Refuse,
            clears: write.clears_table() || summary.truncates && !binding.deletes_need_stored_rows(),
            follows_source: false,
            has_batch_id: write.batch_id.is_some() || write.is_dated_snapshot(),
            reads: write.reads_stored_rows() || self == Self::Current || summary.may_shift_keys(binding),
            memory,
            recalled: None,
            dropped: binding.replaced.clone(),
            renamed: Vec::new(),
        }
    }

    /// Lowers one bucket of events.
    pub(crate) async fn lower(self, timeline: Arc<Timeline>, lowering: &mut Lowering<'_>) -> Result<Lowered> {
        let write = &timeline.events.binding.write;
        if timeline.steps.is_empty() && !write.delete_missing && !timeline.events.binding.adds_flag() {
            return Ok(Lowered::default());
        }
        if write.refuses_known_keys() {
            check_keys_are_new(Arc::clone(&timeline), lowering).await?;
            if !lowering.violations.is_empty() {
                return Ok(Lowered::default());
            }
        }
        let are_keys_new = lowering.starts_empty || write.refuses_known_keys();
        let binding = &timeline.events.binding;
        match self {
            Self::Sparing
                if !lowering.session.spare_equal_rows(lowering.table, &binding.names(&binding.roles.updated)) =>
            {
                current::lower(timeline, lowering).await
            }
            Self::Blind | Self::Sparing => {
                let selects = lowering.gives_selections;
                blocking(move || Ok(blind::lower(&timeline, selects, |_| are_keys_new.then_some(false)))).await
            }
            Self::ReplaceKeys => identity::replace_keys(timeline, lowering).await,
            Self::Identity => identity::lower(timeline, lowering).await,
            Self::Current => current::lower(timeline, lowering).await,
            Self::History => history::lower(timeline, lowering).await,
        }
    }
}
