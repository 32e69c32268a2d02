//! Finds the files of a stream's folder whose turn has come, and that its tables are not known to have.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use merge_core::Result;
use merge_core::kit::blocking;

use super::readiness::{Readiness, Waiting};
use super::taken::Taken;
use crate::files::{Found, Listing, ReadOptions, Stamp, has_unfinished_name, is_in_cloud, list};

pub(crate) struct Watched {
    pub(crate) is_folder: bool,
    /// The time between two looks.
    pub(crate) pause: Duration,
    path: PathBuf,
    options: ReadOptions,
    /// The files that need no more looking at for as long as they stay as they are.
    done: HashMap<String, Stamp>,
    observed: Waiting,
}

/// What one look at the folder has found.
pub(crate) struct Look {
    /// The files whose turn has come, in their order.
    pub(crate) files: Vec<Found>,
    /// The first file that has to wait, and why. Those after it wait too, to keep the order.
    pub(crate) waiting: Option<(String, Readiness)>,
}

impl Watched {
    /// Starts to watch an input. `path` is a folder, a pattern or one file.
    pub(crate) fn new(path: &Path, options: &ReadOptions) -> Self {
        Self {
            is_folder: !path.is_file(),
            // Listing a bucket costs money.
            pause: Duration::from_millis(if is_in_cloud(path) { 5000 } else { 250 }),
            path: path.to_owned(),
            options: options.clone(),
            done: HashMap::new(),
            observed: Waiting::default(),
        }
    }

    pub(crate) async fn look(&mut self, taken: &mut Taken<'_>) -> Result<Look> {
        let (path, options) = (self.path.clone(), self.options.clone());
        let listing = if self.done.is_empty() { Listing::SoFar } else { Listing::Again };
        let mut listed = blocking(move || list(&path, &options, listing)).await?;
        taken.note_listing(&listed);
        let before = std::mem::take(&mut self.done);
        listed.retain(|found| {
            let is_done = before.get(&found.relative) == Some(&found.stamp);
            if is_done {
                self.done.insert(found.relative.clone(), found.stamp);
            }
            !is_done && found.stamp.size > 0 && !has_unfinished_name(&found.name)
        });
        // A file that an earlier run took is known at once, and is neither read nor waited for.
        let new: Vec<&Found> = listed.iter().filter(|found| !self.observed.has(found)).collect();
        for found in taken.unchanged_among(new).await? {
            self.took(found);
        }
        listed.retain(|found| !self.done.contains_key(&found.relative));
        let (mut observed, options) = (std::mem::take(&mut self.observed), self.options.clone());
        let readiness;
        (readiness, listed, self.observed) =
            blocking(move || Ok((observed.observe(&listed, &options), listed, observed))).await?;
        let ready = readiness.iter().take_while(|own| **own == Readiness::Ready).count();
        let waiting = listed.drain(ready..).next().map(|found| (found.name, readiness[ready]));
        Ok(Look { files: listed, waiting })
    }

    /// Notes that the tables have a file.
    pub(crate) fn took(&mut self, found: &Found) {
        self.done.insert(found.relative.clone(), found.stamp);
    }
}
