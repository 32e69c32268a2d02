//! Reads the stored rows of a batch's keys, or checks that there are none.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use tokio::task::spawn_blocking;

use super::bucket_rows;
use crate::contract::{Error, ErrorKind, KeyIndex, Result};
use crate::destinations::blocking;
use crate::events::{Pick, RowRef, Step, Timeline};
use crate::modes::lowering::Lowering;
use crate::modes::remembered::KeysPast;

/// The stored rows of some keys. Keys have the timeline's numbers, and after those come the keys that the batch lacks.
#[derive(Default)]
pub(in crate::modes) struct Stored {
    pub(in crate::modes) batches: Vec<RecordBatch>,
    pub(in crate::modes) key_count: usize,
    /// Pairs of a key and one of its rows in the batches, sorted.
    owners: Vec<(u32, RowRef)>,
    pub(in crate::modes) past: KeysPast,
}

impl Stored {
    /// Reads the key and the other `columns`, for the keys of the batch and the `missing` ones.
    pub(in crate::modes) async fn read(
        timeline: &Arc<Timeline>,
        missing: Option<RecordBatch>,
        columns: &[String],
        lowering: &mut Lowering<'_>,
    ) -> Result<Self> {
        let binding = &timeline.events.binding;
        let key_count = timeline.keys.len() + missing.as_ref().map_or(0, RecordBatch::num_rows);
        let asked: Vec<u32> = (0..key_count as u32)
            .filter(|&key| timeline.keys.get(key as usize).is_none_or(|key| !key.is_new))
            .collect();
        let (recall, own) = (lowering.recall.clone(), Arc::clone(binding));
        if lowering.starts_empty || asked.is_empty() {
            let past = recall.map_or(Ok(KeysPast::default()), |recall| KeysPast::new(recall, &own, None))?;
            return Ok(Self { key_count, past, ..Self::default() });
        }
        let shared = Arc::clone(timeline);
        let keys = spawn_blocking(move || {
            let own = batch_keys(&shared)?;
            Ok::<_, Error>(concat_batches(own.schema_ref(), [&own].into_iter().chain(&missing))?)
        });
        let keys = keys.await??;
        let mut names = binding.names(&binding.roles.key);
        for name in columns {
            if !names.contains(name) {
                names.push(name.clone());
            }
        }
        let batches = bucket_rows::read(&keys, &names, lowering).await?;
        blocking(move || {
            let index = KeyIndex::of(keys.columns())?.0;
            let mut owners = Vec::new();
            for (chunk, rows) in (0..).zip(&batches) {
                let found = index.find(&rows.columns()[..keys.num_columns()])?;
                if found.len() != rows.num_rows() {
                    return Err(other_spelling("a stored key"));
                }
                owners.extend(
                    found.into_iter().map(|(row, key)| (asked[key as usize], RowRef { chunk, row: row as u32 })),
                );
            }
            owners.sort_unstable();
            let past = recall.map(|recall| KeysPast::new(recall, &own, Some((&keys, &asked)))).transpose()?;
            Ok(Self { batches, key_count, owners, past: past.unwrap_or_default() })
        })
        .await
    }

    pub(in crate::modes) fn has_repeated_key(&self) -> bool {
        self.owners.windows(2).any(|two| two[0].0 == two[1].0)
    }

    pub(in crate::modes) fn rows_of(&self, key: usize) -> &[(u32, RowRef)] {
        let rest = &self.owners[self.owners.partition_point(|owner| (owner.0 as usize) < key)..];
        &rest[..rest.iter().take_while(|owner| owner.0 as usize == key).count()]
    }
}

/// The keys that the table may have, in the timeline's order.
pub(in crate::modes) fn batch_keys(timeline: &Timeline) -> Result<RecordBatch> {
    let picks: Vec<Pick> = timeline.keys.iter().filter(|key| !key.is_new).map(|key| key.first.into()).collect();
    timeline.events.gather(&picks, &timeline.events.binding.roles.key)
}

pub(in crate::modes) fn other_spelling(what: &str) -> Error {
    Error::destination(
        format!("the destination matched {what} that differs from the batch's"),
        "spell the keys as the table does, or give the key columns an exact collation",
    )
}

/// Fails on a key that the table has. If the write sets rows aside, it notes each row of a known key instead.
pub(in crate::modes) async fn check_keys_are_new(timeline: Arc<Timeline>, lowering: &mut Lowering<'_>) -> Result<()> {
    let stored = Stored::read(&timeline, None, &[], lowering).await?;
    let find = move || {
        let (events, write) = (&timeline.events, &timeline.events.binding.write);
        let is_known = |step: &&Step| {
            !stored.rows_of(step.key as usize).is_empty() || timeline.keys[step.key as usize].first != step.at
        };
        let cause = |step: &Step| format!("the table has the key {} already", events.show_key(step.at));
        let mut known = timeline.steps.iter().filter(is_known);
        if write.sets_rows_aside() {
            let violation = |step: &Step| (events.input_number(step.at), Error::new(ErrorKind::BadRow, cause(step)));
            return Ok(known.take(write.most_bad_rows()).map(violation).collect());
        }
        known.next().map_or(Ok(Vec::new()), |step| {
            Err(Error::new(ErrorKind::DuplicateKey, format!("{}: {}", events.locate(step.at), cause(step)))
                .with_remedy("update known keys with mode upsert, or leave them alone with insert-missing"))
        })
    };
    lowering.violations.extend(blocking(find).await?);
    Ok(())
}
