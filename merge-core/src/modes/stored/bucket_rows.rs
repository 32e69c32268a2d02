//! Brings the stored rows of a bucket into memory, and notices when they need more of it than the bucket has.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::TryStreamExt;

use crate::contract::{BatchStream, Error, ErrorKind, KeyIndex, Result};
use crate::destinations::{blocking, map_blocking, stream_of};
use crate::events::Buckets;
use crate::input::{Piles, bytes_to_follow};
use crate::modes::lowering::Lowering;

/// The `columns`, which start with the key, of the stored rows that have one of a bucket's `keys`.
pub(super) async fn read(
    keys: &RecordBatch,
    columns: &[String],
    lowering: &mut Lowering<'_>,
) -> Result<Vec<RecordBatch>> {
    let mut stored = match all_divided(columns, lowering).await? {
        Some(piles) => with_keys(of_bucket(piles, lowering.bucket), keys.clone()).await?,
        None => lowering.session.read(lowering.table, keys, columns).await?,
    };
    let mut held = Held::within(lowering);
    while let Some(rows) = stored.try_next().await? {
        held.push(rows);
    }
    held.into_rows(lowering)
}

/// The stored rows that any bucket may ask for, if one scan has them at less cost than a look-up for each bucket.
async fn all_divided(columns: &[String], lowering: &mut Lowering<'_>) -> Result<Option<Arc<Piles>>> {
    let Some(buckets) = lowering.buckets.clone() else { return Ok(None) };
    if let Some((_, piles)) = lowering.scanned.iter().find(|(known, _)| known == columns) {
        return Ok(Some(Arc::clone(piles)));
    }
    // The first bucket's look-up shows what the others would cost.
    if lowering.bucket == 0 || !lowering.session.prefers_scan(lowering.table, buckets.len() - lowering.bucket).await? {
        return Ok(None);
    }
    let reaches_other_keys = buckets.binding.write.delete_missing || buckets.summary.truncates;
    let piles = divide(lowering.session.read_all(lowering.table, columns).await?, buckets, reaches_other_keys).await?;
    lowering.scanned.push((columns.to_vec(), Arc::clone(&piles)));
    Ok(Some(piles))
}

/// Stored rows, which start with the key, divided as the batch is: `all` of them, or those that may have its keys.
pub(crate) async fn divide(mut stored: BatchStream, buckets: Arc<Buckets>, all: bool) -> Result<Arc<Piles>> {
    let (mut piles, mut window, mut bytes) = (Piles::new(buckets.len()), Vec::new(), 0);
    loop {
        let rows = stored.try_next().await?;
        let is_last = rows.is_none();
        bytes += rows.as_ref().map_or(0, bytes_to_follow);
        window.extend(rows);
        if is_last || bytes >= buckets.window_bytes {
            let (buckets, window) = (Arc::clone(&buckets), std::mem::take(&mut window));
            (piles, bytes) = (blocking(move || buckets.divide(&window, all, &mut piles).map(|()| piles)).await?, 0);
        }
        if is_last {
            return Ok(piles.into());
        }
    }
}

pub(in crate::modes) fn of_bucket(piles: Arc<Piles>, bucket: usize) -> BatchStream {
    stream_of(Box::new((0..piles.piece_count(bucket)).map(move |nth| piles.piece(bucket, nth))))
}

/// Those of the rows that have one of the `keys`.
async fn with_keys(stored: BatchStream, keys: RecordBatch) -> Result<BatchStream> {
    let width = keys.num_columns();
    let index = blocking(move || Ok(KeyIndex::of(keys.columns())?.0)).await?;
    Ok(map_blocking(stored, move |rows| index.filter(&rows, width)))
}

/// Rows that are kept for as long as they fit, and from then on only measured.
pub(in crate::modes) struct Held {
    rows: Vec<RecordBatch>,
    bytes: usize,
    allowance: usize,
}

impl Held {
    pub(in crate::modes) fn within(lowering: &Lowering<'_>) -> Self {
        Self { rows: Vec::new(), bytes: 0, allowance: lowering.allowance }
    }

    pub(in crate::modes) fn push(&mut self, rows: RecordBatch) {
        self.bytes += bytes_to_follow(&rows);
        match self.bytes <= self.allowance {
            true => self.rows.push(rows),
            false => self.rows.clear(),
        }
    }

    /// The rows, unless they have outgrown their bucket. The lowering then fails, and says how much all buckets need.
    pub(in crate::modes) fn into_rows(self, lowering: &mut Lowering<'_>) -> Result<Vec<RecordBatch>> {
        if self.bytes <= self.allowance {
            return Ok(self.rows);
        }
        lowering.outgrown = Some(self.bytes.saturating_mul(lowering.buckets.as_ref().map_or(1, |all| all.len())));
        Err(Error::new(ErrorKind::Internal, "the stored rows need the batch in more buckets"))
    }
}
