//! Reads a cloud object by ranges: those that are foreseen all at once, and any other when it is asked for.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures::{StreamExt, TryStreamExt, stream};
use merge_core::Result;
use object_store::ObjectStoreExt;

use super::prefix::Prefix;
use super::runtime::wait;

/// Another request takes about as long as this many more bytes.
const BRIDGED_GAP: u64 = 256 << 10;
/// One connection is slow, so ranges are not joined beyond this.
const LONGEST_JOINED: u64 = 4 << 20;
const REQUESTS_AT_ONCE: usize = 16;

/// A cloud object, some of whose bytes are at hand.
#[derive(Clone)]
pub struct Fetched {
    object: Prefix,
    size: u64,
    /// Each with its offset, in order.
    pieces: Arc<[(u64, Bytes)]>,
}

impl Fetched {
    pub(super) fn new(object: Prefix, size: u64, wanted: &[Range<u64>]) -> Result<Self> {
        let mut ranges: Vec<Range<u64>> = wanted.iter().filter(|range| !range.is_empty()).cloned().collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, joined| {
            let has_room = next.start < joined.end || next.end - joined.start <= LONGEST_JOINED;
            let is_near = has_room && next.start <= joined.end.saturating_add(BRIDGED_GAP);
            joined.end = joined.end.max(if is_near { next.end } else { 0 });
            is_near
        });
        let own = object.clone();
        let requests = stream::iter(ranges).map(move |range| fetch(own.clone(), range));
        let pieces: Vec<_> = wait(requests.buffered(REQUESTS_AT_ONCE).try_collect())?;
        Ok(Self { object, size, pieces: pieces.into() })
    }

    pub(super) fn size(&self) -> u64 {
        self.size
    }

    /// As much as is at hand from `start` on.
    fn at_hand(&self, start: u64) -> Bytes {
        let before = &self.pieces[..self.pieces.partition_point(|(offset, _)| *offset <= start)];
        let rest =
            before.last().and_then(|(offset, piece)| Some(piece.slice_ref(piece.get((start - offset) as usize..)?)));
        rest.unwrap_or_default()
    }

    pub(super) fn bytes(&self, range: Range<u64>) -> Result<Bytes> {
        let (at_hand, length) = (self.at_hand(range.start), (range.end - range.start) as usize);
        if length <= at_hand.len() {
            Ok(at_hand.slice(..length))
        } else {
            Ok(wait(fetch(self.object.clone(), range))?.1)
        }
    }

    pub(super) fn reader_at(&self, start: u64) -> impl Read + Send + use<> {
        let ready = self.at_hand(start);
        Reader { file: self.clone(), next: start + ready.len() as u64, ready }
    }
}

async fn fetch(object: Prefix, range: Range<u64>) -> Result<(u64, Bytes)> {
    let fetched = object.store().get_range(&object.path, range.clone()).await;
    Ok((range.start, fetched.map_err(|error| object.failed("read", &error))?))
}

struct Reader {
    file: Fetched,
    ready: Bytes,
    /// The offset of what follows `ready`.
    next: u64,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ready.is_empty() && self.next < self.file.size {
            let range = self.next..self.file.size.min(self.next + BRIDGED_GAP);
            self.ready = self.file.bytes(range).map_err(io::Error::other)?;
            self.next += self.ready.len() as u64;
        }
        (&mut self.ready).reader().read(buffer)
    }
}
