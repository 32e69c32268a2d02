//! Finds the files of a stream's folder that its tables have not yet taken whole.
//!
//! Each file has a batch id of its own, so that files may come in any order and be removed. Its number is that of
//! the last record taken, and at the end a mark that is above any record's and holds the file's fingerprint.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use merge_core::{Error, ErrorKind, Result, Sink, Write};
use tokio::task::spawn_blocking;

use super::job::WriteOptions;
use crate::files::{self, Found, Place, ReadOptions};

const TAKEN: u64 = 1 << 62;
/// A file that was written to within this time may not be whole.
const SETTLING: Duration = Duration::from_secs(1);
/// The extensions of files that are still being copied.
const UNFINISHED: [&str; 5] = [".tmp", ".part", ".partial", ".crdownload", ".filepart"];

/// A file's size, and when it was last written.
type State = (u64, SystemTime);

pub(super) struct Watched {
    pub(super) is_folder: bool,
    /// The time between two looks.
    pub(super) pause: Duration,
    path: PathBuf,
    options: ReadOptions,
    /// Each with the name that its files' batch ids start with.
    writes: Vec<(Write, String)>,
    seen: HashMap<String, State>,
}

pub(super) struct NewFile {
    pub(super) found: Found,
    pub(super) writes: Vec<Write>,
    pub(super) end: u64,
}

impl Watched {
    /// `path` is a folder, a pattern or one file. The folder's own name stands in for a batch id, so its parents may change.
    pub(super) fn new(path: &Path, options: &ReadOptions, writes: Vec<Write>) -> Self {
        let has_wildcard = |path: &Path| path.to_string_lossy().contains(['*', '?', '[']) && !path.exists();
        let folder = path.ancestors().find(|folder| !has_wildcard(folder) && !folder.is_file()).unwrap_or(path);
        let folder = Path::new(".").join(folder).canonicalize().unwrap_or_else(|_| folder.to_owned());
        let default = format!("stream:{}", folder.file_name().unwrap_or_default().to_string_lossy());
        let named = |write: Write| {
            let name = WriteOptions::of(&write).batch_id.unwrap_or_else(|| default.clone());
            (write, name)
        };
        Self {
            is_folder: !path.is_file(),
            // Listing a bucket costs money.
            pause: Duration::from_millis(if files::is_in_cloud(path) { 5000 } else { 250 }),
            path: path.to_owned(),
            options: options.clone(),
            writes: writes.into_iter().map(named).collect(),
            seen: HashMap::new(),
        }
    }

    /// The files to take, in name order, and whether no other is waiting to settle.
    pub(super) async fn new_files(&mut self, sink: &Sink) -> Result<(Vec<NewFile>, bool)> {
        let (path, options, mut seen) = (self.path.clone(), self.options.clone(), std::mem::take(&mut self.seen));
        let (found, seen) =
            spawn_blocking(move || (files::list(&path, &options).and_then(|all| look(all, &mut seen)), seen)).await?;
        let (mut files, is_idle) = found?;
        self.seen = seen;
        let mut is_new = vec![false; files.len()];
        for (write, name) in self.writes.iter().take(if files.is_empty() { 0 } else { usize::MAX }) {
            let ids: Vec<String> = files.iter().map(|file| format!("{name}/{}", file.found.relative)).collect();
            for (position, stored) in sink.positions(write.table(), &ids).await?.into_iter().enumerate() {
                let file = &mut files[position];
                if stored >= Some(TAKEN) && stored != Some(file.end) {
                    return Err(Error::new(
                        ErrorKind::Input,
                        format!("{} has changed since the stream took it", file.found.name),
                    )
                    .with_remedy("bring new rows in a file of a new name; if two folders of one name feed the table, give each its own --batch-id"));
                }
                is_new[position] |= stored < Some(TAKEN);
                file.writes.push(write.clone().batch_id(&ids[position]));
            }
        }
        Ok((files.into_iter().zip(is_new).filter_map(|(file, is_new)| is_new.then_some(file)).collect(), is_idle))
    }
}

/// The files that differ from what was `seen`. It stops at one that has not settled, to keep the order.
fn look(all: Vec<Found>, seen: &mut HashMap<String, State>) -> Result<(Vec<NewFile>, bool)> {
    let (before, mut files, mut is_idle) = (std::mem::take(seen), Vec::new(), true);
    for found in
        all.into_iter().filter(|found| found.size > 0 && !UNFINISHED.iter().any(|end| found.name.ends_with(end)))
    {
        let (name, state) = (found.relative.clone(), (found.size, found.modified));
        if before.get(&name) != Some(&state) {
            // An object appears only when it is whole.
            is_idle &=
                matches!(found.place, Place::Object(..)) || !found.modified.elapsed().is_ok_and(|age| age < SETTLING);
            if !is_idle {
                continue;
            }
            let end = mark(&found).map_err(|error| files::unreadable(&found.name, &error))?;
            files.push(NewFile { found, writes: Vec::new(), end });
        }
        seen.insert(name, state);
    }
    Ok((files, is_idle))
}

/// Tables store it, so it must stay the same in every version. The two ends suffice to notice a new or grown file.
fn mark(found: &Found) -> io::Result<u64> {
    const END: u64 = 1 << 16;
    let mut sample = Vec::new();
    match &found.place {
        Place::Object(_, object, _) => sample.extend(object.e_tag.iter().flat_map(|tag| tag.trim_matches('"').bytes())),
        Place::File(path) | Place::Pipe(path) => {
            let mut file = File::open(path)?;
            for start in [0, found.size.saturating_sub(END)] {
                file.seek(SeekFrom::Start(start))?;
                file.by_ref().take(END).read_to_end(&mut sample)?;
            }
        }
    }
    Ok(TAKEN | (found.size << 32 | u64::from(crc32fast::hash(&sample))) & (TAKEN - 1))
}
