//! Decides whether a stream's tables have had a file, wholly or in part, wherever it was then.
//!
//! Each file has a batch id of its own, so that files may come in any order and be removed. The tables' records say which
//! file an id stands for. An id that they do not know, as in format 1, stands for the file of its name.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use merge_core::kit::{blocking, decode, encode, file_key};
use merge_core::{Entries, Error, ErrorKind, Result, Sink, Write};

use super::file_entry::{FileEntry, FileState, last_name, path_key};
use super::fingerprint::{TAKEN, content_hash, end_mark};
use super::lateness::LastNames;
use super::likeness::{Likeness, Places};
use crate::files::{FileOrder, Found, Portion, ReadOptions, Reading, Source, is_in_cloud, read_portions, unreadable};

pub(crate) struct Taken<'a> {
    sink: &'a Sink,
    /// The watched folder, by its full name.
    root: String,
    is_in_cloud: bool,
    writes: Vec<Write>,
    places: Places,
    /// For each table, the entries of files that it turned out to have, which are stored many at a time.
    recognised: Vec<Entries>,
    last_names: Vec<LastNames>,
}

/// A file that some table lacks.
pub(crate) struct NewFile {
    pub(crate) source: Source,
    /// Each table's write, with the file's batch id.
    pub(crate) writes: Vec<Write>,
    /// For each table, what its record gets with a part of the file, and with the end.
    pub(crate) entries: Vec<[Entries; 2]>,
    /// The position that says that the file is taken.
    pub(crate) end: u64,
}

/// What one table has of a file.
struct Verdict {
    /// The file's entry, with the state that it has there.
    entry: FileEntry,
    /// Its entry at the place that it has left.
    earlier: Option<FileEntry>,
    /// Whether the table knows it by another path.
    has_moved: bool,
    /// The path of an earlier file, of which it may be a copy.
    namesake: Option<String>,
}

impl<'a> Taken<'a> {
    /// `path` is a folder, a pattern or one file.
    pub(crate) fn new(sink: &'a Sink, path: &Path, options: &ReadOptions, writes: Vec<Write>) -> Self {
        let has_wildcard = |path: &Path| path.to_string_lossy().contains(['*', '?', '[']) && !path.exists();
        let folder = path.ancestors().find(|folder| !has_wildcard(folder) && !folder.is_file()).unwrap_or(path);
        let folder = Path::new(".").join(folder).canonicalize().unwrap_or_else(|_| folder.to_owned());
        let (root, recognised) =
            (folder.to_string_lossy().trim_end_matches('/').to_owned(), vec![Entries::new(); writes.len()]);
        let places = Places { options: options.clone(), objects: HashMap::new() };
        let last_names = vec![LastNames::default(); writes.len()];
        Self { sink, root, is_in_cloud: is_in_cloud(path), last_names, writes, places, recognised }
    }

    pub(crate) fn note_listing(&mut self, listed: &[Found]) {
        if self.is_in_cloud {
            self.places.objects = listed.iter().map(|found| (found.relative.clone(), found.stamp)).collect();
        }
    }

    /// The files that every table has taken at the same path, and that have not been touched since.
    pub(crate) async fn unchanged_among<'f>(&self, mut files: Vec<&'f Found>) -> Result<Vec<&'f Found>> {
        for write in &self.writes {
            let keys: Vec<String> =
                files.iter().map(|found| path_key(stream_id(write), &self.root, &found.relative)).collect();
            let (entries, mut unchanged) = (self.recall(write, keys.clone()).await?, Vec::new());
            for (found, key) in files.into_iter().zip(&keys) {
                let entry: Option<FileEntry> = decode(&entries, key)?;
                if entry.is_some_and(|entry| entry.state == FileState::Taken && entry.stamp == found.stamp) {
                    unchanged.push(found);
                }
            }
            files = unchanged;
        }
        Ok(files)
    }

    /// The way to take a file, unless every table has it, or it has gone. `later` are those whose turn comes after it.
    pub(crate) async fn decide(&mut self, found: &Found, later: &[Found], reading: Reading) -> Result<Option<NewFile>> {
        let reading = Arc::new(reading);
        let error = match self.decide_alone(found, &reading).await {
            Err(error) if error.kind() == ErrorKind::Input => error,
            decided => return decided,
        };
        // The file that had this one's name may have moved, and be among the later ones.
        let mut sizes = Vec::new();
        for write in &self.writes {
            let key = path_key(stream_id(write), &self.root, &found.relative);
            let earlier: Option<FileEntry> = decode(&self.recall(write, vec![key.clone()]).await?, &key)?;
            sizes.extend(earlier.map(|earlier| earlier.stamp.size));
        }
        for other in later.iter().filter(|other| sizes.contains(&other.stamp.size)) {
            // Its own turn will show what is wrong with it.
            let _ = self.decide_alone(other, &reading).await;
        }
        if self.store_recognised().await? { self.decide_alone(found, &reading).await } else { Err(error) }
    }

    async fn decide_alone(&mut self, found: &Found, reading: &Arc<Reading>) -> Result<Option<NewFile>> {
        let own = found.clone();
        let end = match tokio::task::spawn_blocking(move || end_mark(&own)).await? {
            // A stream's files may be removed at any time.
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            end => end.map_err(|error| unreadable(&found.name, &error))?,
        };
        let has_all = |verdicts: &[Verdict]| verdicts.iter().all(|verdict| verdict.entry.state == FileState::Taken);
        let keeps_record = self.sink.capabilities().keeps_record();
        // An object that is known by its mark need not be downloaded.
        if (self.is_in_cloud || !keeps_record)
            && let Ok(verdicts) = self.judge_all(found, None, end).await
            && has_all(&verdicts)
        {
            return self.recognise(&verdicts).map(|()| None);
        }
        let (own, reading) = (found.clone(), Arc::clone(reading));
        let (mut source, content) = blocking(move || {
            let source = Source::new(own, reading)?;
            keeps_record.then(|| content_hash(&source)).transpose().map(|content| (source, content))
        })
        .await?;
        let mut verdicts = self.judge_all(found, content.as_ref(), end).await;
        // An earlier file's move may have freed this one's name.
        if !verdicts.as_ref().is_ok_and(|verdicts| has_all(verdicts)) && self.store_recognised().await? {
            verdicts = self.judge_all(found, content.as_ref(), end).await;
        }
        let verdicts = verdicts?;
        source.check_unchanged()?;
        self.recognise(&verdicts)?;
        if has_all(&verdicts) {
            return Ok(None);
        }
        // A begun file may fail before its next commit, and then be mended at its new path.
        if verdicts.iter().any(|verdict| verdict.has_moved) {
            self.store_recognised().await?;
        }
        if let Some(earlier) = verdicts.iter().find_map(|verdict| verdict.namesake.clone()) {
            source = blocking(move || check_no_rows(&source, &earlier).map(|()| source)).await?;
        }
        let mut file = NewFile { source, writes: Vec::new(), entries: Vec::new(), end };
        for (table, Verdict { entry, earlier, has_moved, .. }) in verdicts.into_iter().enumerate() {
            let (write, is_taken) = (&self.writes[table], entry.state == FileState::Taken);
            let goes_by_name = self.places.options.file_order == FileOrder::Name && write.follows_arrival();
            let mut names = Entries::new();
            if goes_by_name && keeps_record && !is_taken && !has_moved {
                let (stream, write) = (self.plain_id(write, ""), write.clone().batch_id(&entry.batch_id));
                names = self.last_names[table].admit(found, &stream, &write, self.sink).await?;
            }
            file.writes.push(write.clone().batch_id(&entry.batch_id).trust_batch_id(write.trust_batch_id || is_taken));
            let with = |state| {
                let own = FileEntry { state, ..entry.clone() }.stored(stream_id(write), earlier.as_ref())?;
                Ok::<Entries, Error>(own.into_iter().chain(names.clone()).collect())
            };
            file.entries.push([with(FileState::Begun)?, with(FileState::Taken)?]);
        }
        Ok(Some(file))
    }

    fn recognise(&mut self, verdicts: &[Verdict]) -> Result<()> {
        for ((write, entries), verdict) in self.writes.iter().zip(&mut self.recognised).zip(verdicts) {
            if (verdict.entry.state == FileState::Taken || verdict.has_moved) && self.sink.capabilities().keeps_record()
            {
                entries.extend(verdict.entry.stored(stream_id(write), verdict.earlier.as_ref())?);
            }
        }
        Ok(())
    }

    /// Stores where the recognised files are now, so that no later run reads them. Returns whether there were any.
    pub(crate) async fn store_recognised(&mut self) -> Result<bool> {
        let due = self.writes.iter().zip(&mut self.recognised).filter(|(_, entries)| !entries.is_empty());
        let mut has_stored = false;
        for (write, entries) in due {
            self.sink.remember(write.table(), std::mem::take(entries)).await?;
            has_stored = true;
        }
        Ok(has_stored)
    }

    async fn recall(&self, write: &Write, keys: Vec<String>) -> Result<Entries> {
        match keys.is_empty() {
            true => Ok(Entries::new()),
            false => self.sink.recall(&write.clone().batch_id(self.plain_id(write, "")), keys).await,
        }
    }

    /// The batch id that a file gets unless another has it. The folder's own name stands in for the stream's.
    fn plain_id(&self, write: &Write, relative: &str) -> String {
        let of_folder = || format!("stream:{}", last_name(&self.root));
        format!("{}/{relative}", write.batch_id.clone().unwrap_or_else(of_folder))
    }

    async fn judge_all(&self, found: &Found, content: Option<&String>, end: u64) -> Result<Vec<Verdict>> {
        let mut verdicts = Vec::new();
        for write in &self.writes {
            let entry = FileEntry {
                root: self.root.clone(),
                relative: found.relative.clone(),
                stamp: found.stamp,
                content: content.cloned(),
                batch_id: self.plain_id(write, &found.relative),
                state: FileState::Begun,
            };
            verdicts.push(self.judge(write, found, entry, end).await?);
        }
        Ok(verdicts)
    }

    /// What a table has of the file, whose `entry` is as if it were new.
    async fn judge(&self, write: &Write, found: &Found, mut entry: FileEntry, end: u64) -> Result<Verdict> {
        let (known, mut namesake) = (self.related(write, &entry).await?, None);
        for earlier in known.iter().filter(|earlier| earlier.state != FileState::Moved) {
            let likeness = self.places.likeness(earlier, &entry, write.batch_id.is_some()).await?;
            if likeness == Likeness::Doubtful {
                namesake = Some(earlier.path());
            }
            if likeness != Likeness::Same {
                continue;
            }
            let is_unchanged = earlier.has_content_of(&entry)
                || earlier.content.is_none() && self.position(write, &earlier.batch_id).await? == Some(end);
            if earlier.state == FileState::Taken && !is_unchanged {
                return Err(has_changed(found));
            }
            // The stream checks that the rows which it passes over are those that the table has.
            (entry.batch_id, entry.state) = (earlier.batch_id.clone(), earlier.state);
            return Ok(Verdict {
                earlier: Some(earlier.clone()).filter(|earlier| earlier.relative != entry.relative),
                has_moved: earlier.path() != entry.path(),
                entry,
                namesake: None,
            });
        }
        match self.position(write, &entry.batch_id).await? {
            Some(_) if known.iter().any(|other| other.batch_id == entry.batch_id) => {
                entry.batch_id += &format!("#{}", &file_key(&[&entry.root, &encode(&entry.stamp)?])[1..17]);
            }
            Some(mark) if mark == end => entry.state = FileState::Taken,
            Some(TAKEN..) => return Err(has_changed(found)),
            _ => {}
        }
        let namesake = namesake.filter(|_| entry.state != FileState::Taken);
        Ok(Verdict { entry, earlier: None, has_moved: false, namesake })
    }

    /// The files that the table knows by this one's path, or by one of its aliases.
    async fn related(&self, write: &Write, entry: &FileEntry) -> Result<Vec<FileEntry>> {
        let (own, aliases) = (entry.key(stream_id(write)), entry.aliases(stream_id(write)));
        let mut entries = self.recall(write, [std::slice::from_ref(&own), &aliases].concat()).await?;
        let others: Vec<String> =
            aliases.iter().filter_map(|alias| decode(&entries, alias).transpose()).collect::<Result<_>>()?;
        entries.extend(self.recall(write, others.iter().filter(|key| **key != own).cloned().collect()).await?);
        [own].iter().chain(&others).filter_map(|key| decode(&entries, key).transpose()).collect()
    }

    async fn position(&self, write: &Write, batch_id: &String) -> Result<Option<u64>> {
        Ok(self.sink.positions(write.table(), std::slice::from_ref(batch_id)).await?.pop().flatten())
    }
}

/// What sets a stream's files apart from those of the table's other streams.
fn stream_id(write: &Write) -> &str {
    write.batch_id.as_deref().unwrap_or_default()
}

/// Refuses a file that may be a copy of an `earlier` one, unless it has no rows to double or lose. It blocks.
fn check_no_rows(source: &Source, earlier: &str) -> Result<()> {
    let doubt = || {
        Error::input(
            format!("{} has the name and the bytes of {earlier}, which the stream has taken", source.found.name),
            "remove it if it is a copy, and give it another name if its rows are new",
        )
    };
    let refuse_rows = |portion: Portion| if portion.last_record == 0 { Ok(()) } else { Err(doubt()) };
    read_portions(source, None, 0, refuse_rows).map_err(|_| doubt())
}

fn has_changed(file: &Found) -> Error {
    Error::input(
        format!("{} has changed since the stream took it", file.name),
        "bring new rows in a file of a new name",
    )
}
