//! Finds the files of a stream's folder that its tables have not yet taken whole.
//!
//! Each file has a batch id of its own, so that files may come in any order and be removed. Its number is that of
//! the last record taken, and at the end a mark that is above any record's and holds the file's fingerprint.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use merge_core::{Error, Result, Sink, Write};
use tokio::task::spawn_blocking;

use super::readiness::{Readiness, Waiting};
use crate::files::{Found, Listing, Place, ReadOptions, Stamp, has_unfinished_name, is_in_cloud, list, unreadable};

const TAKEN: u64 = 1 << 62;

pub(crate) struct Watched {
    pub(crate) is_folder: bool,
    /// The time between two looks.
    pub(crate) pause: Duration,
    path: PathBuf,
    options: ReadOptions,
    /// Each with the name that its files' batch ids start with.
    writes: Vec<(Write, String)>,
    /// The files that need no more looking at for as long as they stay as they are.
    done: HashMap<String, Stamp>,
    observed: Waiting,
}

/// What one look at the folder has found.
pub(crate) struct Look {
    /// The files to take, in name order.
    pub(crate) files: Vec<NewFile>,
    /// The first file that has to wait, and why. Those after it wait too, to keep the order.
    pub(crate) waiting: Option<(String, Readiness)>,
}

pub(crate) struct NewFile {
    pub(crate) found: Found,
    pub(crate) writes: Vec<Write>,
    pub(crate) end: u64,
}

impl Watched {
    /// Starts to watch an input. `path` is a folder, a pattern or one file. The folder's own name stands in for a batch
    /// id, so its parents may change.
    pub(crate) fn new(path: &Path, options: &ReadOptions, writes: Vec<Write>) -> Self {
        let has_wildcard = |path: &Path| path.to_string_lossy().contains(['*', '?', '[']) && !path.exists();
        let folder = path.ancestors().find(|folder| !has_wildcard(folder) && !folder.is_file()).unwrap_or(path);
        let folder = Path::new(".").join(folder).canonicalize().unwrap_or_else(|_| folder.to_owned());
        let default = format!("stream:{}", folder.file_name().unwrap_or_default().to_string_lossy());
        let named = |write: Write| {
            let name = write.batch_id.clone().unwrap_or_else(|| default.clone());
            (write, name)
        };
        Self {
            is_folder: !path.is_file(),
            // Listing a bucket costs money.
            pause: Duration::from_millis(if is_in_cloud(path) { 5000 } else { 250 }),
            path: path.to_owned(),
            options: options.clone(),
            writes: writes.into_iter().map(named).collect(),
            done: HashMap::new(),
            observed: Waiting::default(),
        }
    }

    pub(crate) async fn look(&mut self, sink: &Sink) -> Result<Look> {
        let (path, options) = (self.path.clone(), self.options.clone());
        let (mut done, mut observed) = (std::mem::take(&mut self.done), std::mem::take(&mut self.observed));
        let looked = spawn_blocking(move || {
            let candidates = candidates(&path, &options, &mut done, &mut observed);
            (candidates, done, observed)
        });
        let candidates;
        (candidates, self.done, self.observed) = looked.await?;
        let candidates = candidates?;

        // A file that was taken in an earlier run is known by its mark at once, and is not waited for.
        let marked: Vec<&Found> = candidates.iter().filter(|file| file.end.is_some()).map(|file| &file.found).collect();
        let mut stored = self.positions(sink, &marked).await?.into_iter();
        let mut look = Look { files: Vec::new(), waiting: None };
        for Candidate { found, readiness, end } in candidates {
            let stored = end.and_then(|_| stored.next()).unwrap_or_default();
            match end {
                Some(end) if stored.iter().all(|position| *position == Some(end)) => {
                    self.done.insert(found.relative, found.stamp);
                }
                Some(end) if readiness == Readiness::Ready && look.waiting.is_none() => {
                    if stored.iter().flatten().any(|position| *position >= TAKEN && *position != end) {
                        return Err(has_changed(&found));
                    }
                    let writes = self.writes.iter().map(|(write, name)| write.clone().batch_id(batch_id(name, &found)));
                    look.files.push(NewFile { writes: writes.collect(), found, end });
                }
                _ => drop(look.waiting.get_or_insert((found.name, readiness))),
            }
        }
        Ok(look)
    }

    /// Notes that a file has been taken.
    pub(crate) fn took(&mut self, found: &Found) {
        self.done.insert(found.relative.clone(), found.stamp);
    }

    /// For each file, the number that each table has stored for it.
    async fn positions(&self, sink: &Sink, files: &[&Found]) -> Result<Vec<Vec<Option<u64>>>> {
        let mut by_file = vec![Vec::new(); files.len()];
        if files.is_empty() {
            return Ok(by_file);
        }
        for (write, name) in &self.writes {
            let ids: Vec<String> = files.iter().map(|found| batch_id(name, found)).collect();
            let stored = sink.positions(write.table(), &ids).await?;
            by_file.iter_mut().zip(stored).for_each(|(own, position)| own.push(position));
        }
        Ok(by_file)
    }
}

fn batch_id(name: &str, file: &Found) -> String {
    format!("{name}/{}", file.relative)
}

fn has_changed(file: &Found) -> Error {
    Error::input(
        format!("{} has changed since the stream took it", file.name),
        "bring new rows in a file of a new name; if two folders of one name feed the table, give each its own --batch-id",
    )
}

/// A file that is not known to be done.
struct Candidate {
    found: Found,
    readiness: Readiness,
    /// Its mark, if the tables are to be asked about it: when it is first seen, and when its turn has come.
    end: Option<u64>,
}

/// The files that are not known to be done, in name order. It blocks.
fn candidates(
    path: &Path,
    options: &ReadOptions,
    done: &mut HashMap<String, Stamp>,
    observed: &mut Waiting,
) -> Result<Vec<Candidate>> {
    let mut listed = list(path, options, if done.is_empty() { Listing::SoFar } else { Listing::Again })?;
    let before = std::mem::take(done);
    listed.retain(|found| {
        let is_done = before.get(&found.relative) == Some(&found.stamp);
        if is_done {
            done.insert(found.relative.clone(), found.stamp);
        }
        !is_done && found.stamp.size > 0 && !has_unfinished_name(&found.name)
    });
    let (mut candidates, mut has_turn) = (Vec::new(), true);
    for (readiness, found) in observed.observe(&listed, options).into_iter().zip(listed) {
        has_turn &= readiness == Readiness::Ready;
        let is_asked = has_turn || readiness == Readiness::FirstSeen;
        let end = match is_asked.then(|| mark(&found)).transpose() {
            // A stream's files may be removed at any time.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            end => end.map_err(|error| unreadable(&found.name, &error))?,
        };
        candidates.push(Candidate { found, readiness, end });
    }
    Ok(candidates)
}

/// The number that marks a file as taken. Tables store it, so it must stay the same in every version. The two ends suffice to notice a new or grown file.
fn mark(found: &Found) -> io::Result<u64> {
    const END: u64 = 1 << 16;
    let mut sample = Vec::new();
    match &found.place {
        Place::Object(_, object, _) => sample.extend(object.e_tag.iter().flat_map(|tag| tag.trim_matches('"').bytes())),
        Place::File(path) | Place::Pipe(path) => {
            let mut file = File::open(path)?;
            for start in [0, found.stamp.size.saturating_sub(END)] {
                file.seek(SeekFrom::Start(start))?;
                file.by_ref().take(END).read_to_end(&mut sample)?;
            }
        }
    }
    Ok(TAKEN | (found.stamp.size << 32 | u64::from(crc32fast::hash(&sample))) & (TAKEN - 1))
}
