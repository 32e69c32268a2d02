//! Checks that a write which matches by other columns than the table's key leaves that key unique.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch};

use crate::bind::{Binding, BoundIndex};
use crate::contract::{Result, distinct_rows};
use crate::destinations::blocking;
use crate::events::cast_all;
use crate::input::Spool;
use crate::modes::lowering::Lowering;

/// A batch's values of both keys: the write's, and the one that the table knows.
#[derive(Clone)]
pub(crate) struct BothKeys {
    /// The distinct pairs of the rows that bring values. The write's key comes first.
    pairs: RecordBatch,
    /// The positions of each key among those columns.
    matched: Vec<usize>,
    known: Vec<usize>,
}

impl BothKeys {
    /// `None` if some row does not bring the `known` key. It blocks.
    pub(crate) fn of(spool: &Spool, binding: &Binding, known: &[String]) -> Result<Option<Self>> {
        let bound = |name: &String| binding.stored_columns().find(|&column| binding.column(column).name() == name);
        let Some(known) = known.iter().map(bound).collect::<Option<Vec<BoundIndex>>>() else { return Ok(None) };
        let mut columns = binding.roles.key.clone();
        columns.extend(known.iter().filter(|column| !binding.roles.key.contains(column)));
        let chunks = cast_all(spool, binding, |chunk| {
            let brings: BooleanArray = chunk.events.iter().map(|event| Some(event.brings_values())).collect();
            Ok(filter_record_batch(&chunk.rows.project(&BoundIndex::positions(&columns))?, &brings)?)
        })?;
        let chunks: Vec<RecordBatch> = chunks.into_iter().collect::<Result<_>>()?;
        let pairs = distinct_rows(&concat_batches(&binding.schema(columns.iter().copied()), &chunks)?)?;
        let known: Vec<usize> = (0..columns.len()).filter(|&position| known.contains(&columns[position])).collect();
        let is_whole = known.iter().all(|&position| pairs.column(position).null_count() == 0);
        Ok(is_whole.then(|| Self { pairs, matched: (0..binding.roles.key.len()).collect(), known }))
    }

    /// Whether no two rows can end up with the same known key. That holds if each value of it goes with one value of the
    /// write's key, in the batch and in the table, and each of those matches one stored row at most.
    pub(crate) async fn keep_known_key_unique(&self, lowering: &mut Lowering<'_>) -> Result<bool> {
        let with_known_key = self.stored_with(&self.known, lowering).await?;
        let (matches, own) = (self.stored_with(&self.matched, lowering).await?, self.clone());
        blocking(move || {
            let is_unique_in = |rows: &RecordBatch, key: &[usize]| {
                distinct_rows(&rows.project(key)?).map(|keys| keys.num_rows() == rows.num_rows())
            };
            let all = distinct_rows(&concat_batches(own.pairs.schema_ref(), [&own.pairs, &with_known_key])?)?;
            Ok(is_unique_in(&all, &own.known)? && is_unique_in(&matches, &own.matched)?)
        })
        .await
    }

    /// Both keys of the stored rows that share one `key` with a row of the batch.
    async fn stored_with(&self, key: &[usize], lowering: &mut Lowering<'_>) -> Result<RecordBatch> {
        let (schema, values) = (self.pairs.schema(), self.pairs.project(key)?);
        let names: Vec<String> = schema.fields().iter().map(|field| field.name().clone()).collect();
        let stored = lowering.read(&blocking(move || distinct_rows(&values)).await?, &names).await?;
        let stored = stored.iter().map(|rows| RecordBatch::try_new(Arc::clone(&schema), rows.columns().to_vec()));
        Ok(concat_batches(&schema, &stored.collect::<Result<Vec<_>, _>>()?)?)
    }
}
