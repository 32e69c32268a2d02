//! Takes one table's change set, and turns it into files.

use std::collections::HashSet;
use std::sync::Arc;

use merge_core::{Action, Counts, Error, Part, Result, TablePlan};
use rayon::prelude::*;
use tracing::debug_span;

use super::matching::{Matcher, Matches};
use super::new_rows::{NewRows, Outputs, Written};
use super::spilled::{SpilledParts, bytes_to_match};
use super::view::View;
use crate::files::{FileDeletes, Replacer, RowHider};
use crate::read::{OpenFile, are_same_rows};
use crate::table::{DataFile, Snapshot};

/// What a commit has to record. The files are written and durable.
pub struct FileChanges<F> {
    /// The entries that leave the table.
    pub removed: Vec<F>,
    /// The entries that have those of their rows which stay: rewritten files, and the same files with more rows hidden.
    pub replacements: Vec<F>,
    /// The files of the new and the updated rows.
    pub added: Vec<F>,
    /// The files of the change data feed.
    pub change_files: Vec<F>,
    /// What happens to the rows.
    pub counts: Counts,
    /// Whether it does not depend on the rows that the table had.
    pub is_blind: bool,
}

/// The parts that have to be matched with stored rows.
enum Keyed<F> {
    /// They are still coming, and need so many bytes so far.
    Waiting(Vec<Part>, usize),
    Spilled(Box<SpilledParts>),
    InMemory(Box<Matcher<F>>),
    /// They were too many to keep, so they have been applied once and for all. These files lose rows.
    Applied(Vec<FileDeletes<F>>),
}

/// What the parts in memory have found in the base, and the files of their rows.
type Merged<F> = (Matches<F>, Written<F>);

/// One attempt at a write, which can catch up after a lost race.
pub struct TableWrite<S: Snapshot> {
    /// What it has read.
    pub view: View<S>,
    outputs: Outputs<S::File>,
    rewrites_all: bool,
    keyed: Keyed<S::File>,
    merged: Option<Merged<S::File>>,
    /// The rows that are added whatever becomes of the base, their files, and what they count for.
    appending: NewRows<S::File>,
    appended: Written<S::File>,
    appended_counts: Counts,
    replacer: Replacer<S::File>,
}

impl<S: Snapshot> TableWrite<S> {
    /// A write on a `base`, which is `None` for a new table. Without a `hider`, files that lose rows are rewritten.
    /// If it `rewrites_all`, so are the others.
    pub fn new(
        plan: &TablePlan,
        base: Option<Arc<S>>,
        outputs: Outputs<S::File>,
        hider: Option<Box<dyn RowHider<S::File>>>,
        rewrites_all: bool,
    ) -> Self {
        let mut view = View::new(base, plan);
        view.depends_on_all_rows = plan.clears() || rewrites_all;
        Self {
            view,
            appending: NewRows::new(&outputs),
            replacer: Replacer::new(&outputs.data, if rewrites_all { None } else { hider }),
            outputs,
            rewrites_all,
            keyed: Keyed::Waiting(Vec::new(), 0),
            merged: None,
            appended: Written { data: Vec::new(), changes: Vec::new() },
            appended_counts: Counts::default(),
        }
    }

    /// Takes one part of the change set.
    pub fn stage(&mut self, part: Part) -> Result<()> {
        self.outputs.filler.observe(&part)?;
        let is_empty = self.view.base.is_none() || self.view.plan.clears();
        match part.action() {
            Action::Update | Action::Delete if is_empty => Ok(()),
            Action::Update | Action::Delete | Action::Upsert | Action::Insert if !is_empty => self.stage_keyed(part),
            _ => {
                let part = part.without_selection()?;
                self.appended_counts.inserted += part.rows().num_rows() as u64;
                self.appending.insert(part.rows())
            }
        }
    }

    fn stage_keyed(&mut self, part: Part) -> Result<()> {
        match &mut self.keyed {
            Keyed::Spilled(spilled) => spilled.push(part)?,
            Keyed::Waiting(parts, bytes) => {
                *bytes += bytes_to_match(&part);
                parts.push(part);
                if *bytes > self.view.plan.memory() && parts.len() > 1 {
                    let mut spilled = SpilledParts::new(&self.view.plan);
                    parts.drain(..).try_for_each(|part| spilled.push(part))?;
                    self.keyed = Keyed::Spilled(spilled.into());
                }
            }
            Keyed::InMemory(_) | Keyed::Applied(_) => {
                return Err(Error::new(merge_core::ErrorKind::Internal, "a part came after the change set's end"));
            }
        }
        Ok(())
    }

    /// Ends the change set, and works out what it does to the view's base. When the base has moved on, another call
    /// keeps the files that still hold. `check` sees the entries that would be removed, before they are replaced.
    pub fn changes(&mut self, check: impl FnOnce(&[S::File]) -> Result<()>) -> Result<FileChanges<S::File>> {
        self.end_parts()?;
        let (plan, base) = (&self.view.plan, self.view.base.as_deref());
        let (matches, mut deletes) = match (&mut self.keyed, base) {
            (Keyed::InMemory(matcher), Some(base)) => {
                let matches = matcher.find(base, self.view.cache.as_ref())?;
                let deletes = matcher.deletes(plan, &matches);
                (Some(matches), deletes)
            }
            (Keyed::Applied(deletes), _) => (None, deletes.clone()),
            _ => (None, Vec::new()),
        };
        if let Some(base) = base.filter(|_| self.rewrites_all) {
            deletes.extend(all_others(base, &deletes)?);
        }
        let mut counts = matches.as_ref().map_or_else(Counts::default, |matches| matches.counts);
        counts += self.appended_counts;
        let mut removed: Vec<S::File> = deletes.iter().map(|file| file.open.file.clone()).collect();
        if let Some(base) = base.filter(|_| plan.clears()) {
            removed.extend_from_slice(base.files()?);
            counts.deleted = base.files()?.iter().map(|file| live_rows(base, file)).sum::<Result<u64>>()?;
        }
        check(&removed)?;
        let replacements =
            debug_span!("write_files").in_scope(|| self.write_files(matches, &deletes, !removed.is_empty()))?;
        debug_span!("sync").in_scope(|| self.outputs.data.uncommitted.wait_until_durable())?;
        let written = || self.merged.iter().map(|(_, written)| written).chain([&self.appended]);
        Ok(FileChanges {
            removed,
            replacements,
            added: written().flat_map(|written| written.data.clone()).collect(),
            change_files: written().flat_map(|written| written.changes.clone()).collect(),
            counts,
            is_blind: self.merged.is_none() && self.view.cache.is_none() && !self.view.depends_on_all_rows,
        })
    }

    fn end_parts(&mut self) -> Result<()> {
        self.keyed = match (std::mem::replace(&mut self.keyed, Keyed::Applied(Vec::new())), &self.view.base) {
            (Keyed::Waiting(parts, _), _) if !parts.is_empty() => {
                Keyed::InMemory(Matcher::new(&self.view.plan, parts)?.into())
            }
            (Keyed::Spilled(spilled), Some(base)) => {
                // Without its parts, the merge cannot be redone after another writer's commit.
                (self.view.depends_on_all_rows, self.view.cache) = (true, None);
                let (counts, deletes) = spilled.merge(base.as_ref(), &mut self.appending)?;
                self.appended_counts += counts;
                Keyed::Applied(deletes)
            }
            (other, _) => other,
        };
        Ok(())
    }

    /// Writes the merged and the appended rows, and meanwhile replaces the files that lose rows. Returns the
    /// replacements. Change files are written only if the commit `removes` any file.
    fn write_files(
        &mut self,
        matches: Option<Matches<S::File>>,
        deletes: &[FileDeletes<S::File>],
        removes: bool,
    ) -> Result<Vec<S::File>> {
        let Self { view, keyed, merged, outputs, replacer, appending, .. } = self;
        let write_rows = || {
            let (Keyed::InMemory(matcher), Some(matches)) = (keyed, matches) else { return Ok(None) };
            if let Some((before, written)) = merged.take()
                && are_same_rows(&before.found, &matches.found)
            {
                return Ok(Some((matches, written)));
            }
            let mut new_rows = NewRows::new(outputs);
            matcher.write_rows(&view.plan, &matches, view.cache.as_ref(), &mut new_rows)?;
            Ok::<_, Error>(Some((matches, new_rows.finish(removes)?)))
        };
        let ((rows, appended), replacements) =
            rayon::join(|| rayon::join(write_rows, || appending.finish(removes)), || replacer.replace(deletes));
        let (appended, replacements) = (appended?, replacements?);
        self.merged = rows?;
        self.appended.data.extend(appended.data);
        self.appended.changes.extend(appended.changes);
        Ok(replacements)
    }
}

/// Each file that is not among the `deletes`, with the rows that are hidden in it.
fn all_others<S: Snapshot>(snapshot: &S, deletes: &[FileDeletes<S::File>]) -> Result<Vec<FileDeletes<S::File>>> {
    let paths: HashSet<&str> = deletes.iter().map(|file| file.open.file.path()).collect();
    let others = snapshot.files()?.par_iter().filter(|file| !paths.contains(file.path()));
    others
        .map(|file| Ok(FileDeletes { open: OpenFile::new(snapshot, file)?, gone: snapshot.hidden_rows(file)? }))
        .collect()
}

fn live_rows<S: Snapshot>(snapshot: &S, file: &S::File) -> Result<u64> {
    let stored = match file.row_count() {
        Some(rows) => rows,
        None => OpenFile::new(snapshot, file)?.row_count(),
    };
    Ok(stored.saturating_sub(snapshot.hidden_count(file)?))
}
