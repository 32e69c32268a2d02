//! Copies rows out of many arrays, in an order that has nothing to do with theirs.

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::{interleave, take};
use arrow::error::ArrowError;

/// Below this many rows, the sources are in the processor's caches.
const CACHED_ROWS: usize = 1 << 17;
/// Rows this near to each other are as good as in order.
const NEAR_ROWS: usize = 256;

/// Some rows, each by its source and its position there.
pub(super) struct Picks {
    rows: Vec<(usize, usize)>,
    /// If the `rows` have been put in the sources' order, where each of the given ones has gone.
    places: Option<UInt32Array>,
}

impl Picks {
    /// Fetching a value from anywhere in memory costs several times as much as copying it twice. So the values of large
    /// sources, which have these `lengths`, are first copied in their own order, and then put in the wanted one.
    pub(super) fn new(rows: impl ExactSizeIterator<Item = (usize, usize)> + Clone, lengths: &[usize]) -> Self {
        let mut total = 0;
        let mut starts = Vec::with_capacity(lengths.len());
        for length in lengths {
            starts.push(total);
            total += length;
        }
        if total < CACHED_ROWS || rows.len() < total / NEAR_ROWS {
            return Self { rows: rows.collect(), places: None };
        }
        let stretch = |(source, row): (usize, usize)| (starts[source] + row) / NEAR_ROWS;
        let (mut next_place, mut before) = (vec![0_u32; total / NEAR_ROWS + 1], 0);
        rows.clone().for_each(|pick| next_place[stretch(pick)] += 1);
        for count in &mut next_place {
            (*count, before) = (before, before + *count);
        }
        let mut sorted = vec![(0, 0); rows.len()];
        let places = rows.map(|pick| {
            let place = &mut next_place[stretch(pick)];
            sorted[*place as usize] = pick;
            *place += 1;
            *place - 1
        });
        let places = Some(UInt32Array::from_iter_values(places));
        Self { rows: sorted, places }
    }

    pub(super) fn gather(&self, sources: &[&dyn Array]) -> Result<ArrayRef, ArrowError> {
        let values = interleave(sources, &self.rows)?;
        self.places.as_ref().map_or(Ok(values.clone()), |places| take(&values, places, None))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;

    use super::*;

    #[test]
    fn large_sources_give_their_rows_in_the_order_that_is_asked_for() {
        let [first, second] = [0, 1_000_000].map(|start| Int64Array::from_iter_values(start..start + 100_000));
        let rows: Vec<(usize, usize)> = (0..5000).map(|nth| (nth % 3 / 2, nth * 7919 % 100_000)).collect();
        let picks = Picks::new(rows.iter().copied(), &[100_000; 2]);
        assert!(picks.places.is_some());
        assert_eq!(&picks.gather(&[&first, &second]).unwrap(), &interleave(&[&first, &second], &rows).unwrap());
    }
}
