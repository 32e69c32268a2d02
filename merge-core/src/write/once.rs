//! Applies a batch once: decides from its id and the table's record whether it is due, and what it adds to the record.

use std::sync::Arc;

use chrono::Utc;
use parking_lot::Mutex;

use super::request::StreamBatch;
use crate::bind::Binding;
use crate::contract::{BatchId, Counts, Destination, Entries, Error, ErrorKind, RecordUpdate, Result};
use crate::destinations::blocking;
use crate::input::Spool;
use crate::modes::check_late_batch;
use crate::record::{
    self, BatchEntry, Digest, LAST_WRITE_KEY, PROFILE_KEY, Profile, Recalled, RecordChange, Repair, Series, Trait,
    WriteEntry, batch_key, encode, series_key, write_key,
};
use crate::spec::Write;

/// One batch's dealings with its table's record.
#[derive(Clone)]
pub(crate) struct Once {
    batch: Option<BatchId>,
    reapplies: bool,
    pub(crate) undoes: bool,
    pub(crate) stream: Option<StreamBatch>,
    /// That of the rows, unless the batch has no id or is a stream's.
    digest: Option<Digest>,
    /// What the caller wants stored, and the keys among that which the record must not have yet.
    pub(crate) entries: Entries,
    new_keys: Vec<String>,
    /// The version that the connector has last said its commit makes.
    version: Arc<Mutex<Option<u64>>>,
}

impl Once {
    pub(crate) fn new(
        write: &Write,
        stream: Option<StreamBatch>,
        entries: Entries,
        new_keys: Vec<String>,
        undoes: bool,
    ) -> Self {
        let batch =
            write.batch_name().map(|name| BatchId { name, number: write.batch_number.unwrap_or(0).cast_signed() });
        Self {
            batch,
            reapplies: write.reapply || write.redo,
            undoes,
            stream,
            digest: None,
            entries,
            new_keys,
            version: Arc::default(),
        }
    }

    pub(crate) fn batch(&self) -> Option<&BatchId> {
        self.batch.as_ref()
    }

    pub(crate) fn version(&self) -> Option<u64> {
        *self.version.lock()
    }

    /// The batch's id, unless it is a stream's position.
    pub(crate) fn own_id(&self) -> Option<&BatchId> {
        if self.stream.is_some() { None } else { self.batch.as_ref() }
    }

    /// The same, if a batch that has had the id would keep this one out.
    fn guarding_id(&self) -> Option<&BatchId> {
        if self.reapplies { None } else { self.own_id() }
    }

    pub(crate) async fn take_digest(&mut self, spool: &Arc<Spool>, write: &Write) -> Result<()> {
        if self.own_id().is_some() {
            let (spool, write) = (Arc::clone(spool), write.clone());
            self.digest = Some(blocking(move || Digest::of(&spool, &write)).await?);
        }
        Ok(())
    }

    pub(crate) async fn recall(&self, destination: &dyn Destination, write: &Write) -> Result<Recalled> {
        let mut keys = [self.own_id().map(Recalled::keys_of_batch).unwrap_or_default(), self.new_keys.clone()].concat();
        // A repair depends on every write before it.
        keys.extend(write.redo.then(|| LAST_WRITE_KEY.to_owned()));
        let recalled = Recalled::read(destination, write, keys).await?;
        if recalled.answer.iter().any(|(_, entries)| self.new_keys.iter().any(|key| entries.contains_key(key))) {
            return Err(Error::new(ErrorKind::Conflict, "another writer stored the same rows"));
        }
        Ok(recalled)
    }

    pub(crate) async fn is_id_used(
        &self,
        destination: &dyn Destination,
        write: &Write,
        recalled: &Recalled,
    ) -> Result<bool> {
        let has_entry = self.guarding_id().map(|id| recalled.batch(id)).transpose()?.flatten().is_some();
        Ok(has_entry || self.is_applied_without_entry(destination, write, recalled).await?)
    }

    /// Whether the record has this batch.
    ///
    /// # Errors
    /// It has other rows under the same id.
    pub(crate) async fn is_repeat(&self, spool: &Arc<Spool>, write: &Write, recalled: &Recalled) -> Result<bool> {
        let Some((id, digest)) = self.guarding_id().zip(self.digest) else { return Ok(false) };
        let Some(entry) = recalled.batch(id)? else { return Ok(false) };
        if !write.trust_batch_id {
            let write = recalled.complete(write, Some(&spool.schema)).unwrap_or_else(|_| write.clone());
            let spool = Arc::clone(spool);
            blocking(move || entry.check_same(digest, &spool, &write)).await?;
        }
        Ok(true)
    }

    /// Whether the id counts as applied by its number alone.
    pub(crate) async fn is_applied_without_entry(
        &self,
        destination: &dyn Destination,
        write: &Write,
        recalled: &Recalled,
    ) -> Result<bool> {
        let Some(id) = self.guarding_id() else { return Ok(false) };
        if recalled.table.is_none() && destination.has_tables() {
            return Ok(false);
        }
        let stored = destination.positions(&write.table, std::slice::from_ref(&id.name)).await?.pop().flatten();
        is_applied_by_number(id, stored, write, recalled)
    }

    /// Whether the batch is to be applied, now that the session has given the number that is `stored` for its name.
    pub(crate) fn is_due(&self, stored: Option<i64>, binding: &Binding, recalled: &Recalled) -> Result<bool> {
        if let (Some(stream), Some(id)) = (self.stream, &self.batch) {
            return Ok(stream.follows.map(u64::cast_signed) == stored && stored < Some(id.number));
        }
        let Some(id) = self.guarding_id() else { return Ok(true) };
        if is_applied_by_number(id, stored, &binding.write, recalled)? {
            return Ok(false);
        }
        let standing = recalled.entry::<Series>(&series_key(&id.name))?.and_then(|series| series.highest_standing);
        match standing.or(stored) {
            Some(higher) if higher >= id.number => check_late_batch(binding, higher).map(|()| true),
            _ => Ok(true),
        }
    }

    /// What the write changes in the record.
    pub(crate) fn update(&self, recalled: &Recalled, stored: Option<i64>, done: Done) -> Result<RecordUpdate> {
        let Done { profile, mut entry, resolved, highest_standing, change: RecordChange { mut entries, mut expired } } =
            done;
        let remembers_events = entries.keys().any(|key| record::is_page_key(key)) && !self.undoes;
        entries.extend(self.entries.clone());
        expired.extend(record::expired(Utc::now()));
        if recalled.entry::<Profile>(PROFILE_KEY)?.as_ref() != Some(&profile) {
            entries.insert(PROFILE_KEY.to_owned(), encode(&profile)?);
        }
        if let Some((id, digest)) = self.own_id().zip(self.digest) {
            let known = recalled.entry::<Series>(&series_key(&id.name))?.and_then(|series| series.highest_standing);
            let own = if self.undoes { -1 } else { id.number };
            let series = Series {
                highest: id.number.max(stored.unwrap_or(0)),
                applied_through: recalled.applied_through(&id.name, stored)?,
                highest_standing: highest_standing.or(known).map(|others| others.max(own)),
            };
            entries.insert(series_key(&id.name), encode(&series)?);
            let batch =
                BatchEntry { time: entry.write.time, rows: entry.write.received, digest, is_undone: self.undoes };
            entries.insert(batch_key(&id.name, id.number), encode(&batch)?);
        }
        if self.stream.is_some_and(|stream| stream.is_last) {
            entry.write.batch_number = None;
        }
        if self.undoes {
            entry.write.repair = Some(Repair::Undo);
        }
        if let (Some(step), Some(_)) = (&mut entry.step, self.stream) {
            step.traits.push(Trait::IsStream);
        }
        let (key, made) = (write_key(entry.write.time), Arc::clone(&self.version));
        entries.insert(LAST_WRITE_KEY.to_owned(), encode(&key)?);
        let with_history = move |mut counts: Counts, version| {
            counts += resolved;
            *made.lock() = version;
            let (mut entries, write) = (entries.clone(), entry.write.committed(counts, version));
            entries.insert(key.clone(), encode(&WriteEntry { write, step: entry.step.clone() })?);
            Ok(entries)
        };
        Ok(RecordUpdate { entries: Arc::new(with_history), expired, is_compaction: false, remembers_events })
    }
}

/// What a write has done, for its table's record.
pub(crate) struct Done {
    pub(crate) profile: Profile,
    pub(crate) entry: WriteEntry,
    /// The counts that the connector does not know of.
    pub(crate) resolved: Counts,
    /// After a repair, the highest other number of its id that counts.
    pub(crate) highest_standing: Option<i64>,
    pub(crate) change: RecordChange,
}

fn is_applied_by_number(id: &BatchId, stored: Option<i64>, write: &Write, recalled: &Recalled) -> Result<bool> {
    let is_applied = recalled.applied_through(&id.name, stored)? >= Some(id.number);
    // Rejects may be mended a few at a time, so a second batch of them need not be a repeat of the first.
    if is_applied && write.mended {
        let cause = "the table has taken mended rejects under this batch id already";
        return Err(Error::input(cause, "if these are other rows, add --reapply"));
    }
    Ok(is_applied)
}
