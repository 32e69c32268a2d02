//! Reads inputs that are not one table's batch: a stream's, and a feed's events.

use std::path::PathBuf;

use merge_core::Result;
use merge_core::kit::{WaitingChunks, blocking};

use super::bytes::{Reading, Source};
use super::formats::{Portion, Routes, read_feed};
use super::options::Format;
use super::progress::Meter;
use super::read::{decoding, read, sources};

/// Reads one input of a stream. Without `routes`, each of the `tables` gets every row. It blocks.
pub(crate) fn read_portions(
    source: &Source,
    routes: Option<&Routes>,
    tables: usize,
    mut take: impl FnMut(Portion) -> Result<()>,
) -> Result<()> {
    let (progress, mut last_record) = (Meter::default(), 0);
    // Each portion may be committed before the next is read.
    let mut take = |portion| source.check_unchanged().and_then(|()| take(portion));
    decoding(source, || match routes {
        Some(routes) => read_feed(source, routes, &progress, &mut take),
        None => read(source, &[], &progress, &mut |chunk| {
            let chunk = if source.format == Format::Jsonl { chunk } else { chunk.with_fixed_columns() };
            let records: Vec<u64> = (last_record + 1..).take(chunk.rows().num_rows()).collect();
            last_record += records.len() as u64;
            take(Portion {
                rows: (0..tables).map(|table| (table, chunk.clone(), records.clone())).collect(),
                last_record,
            })
        }),
    })
}

/// Reads all events in `paths`, and adds each table's rows to its place among the `tables`.
pub(crate) async fn read_events(
    paths: Vec<PathBuf>,
    reading: Reading,
    routes: Routes,
    progress: Meter,
    mut tables: Vec<WaitingChunks>,
) -> Result<Vec<WaitingChunks>> {
    blocking(move || {
        for source in sources(&paths, reading, &progress)? {
            let mut take =
                |portion: Portion| portion.rows.into_iter().try_for_each(|(table, chunk, _)| tables[table].push(chunk));
            decoding(&source, || read_feed(&source, &routes, &progress, &mut take))?;
        }
        for (chunks, _) in tables.iter_mut().zip(&routes.tables).filter(|(_, route)| route.has_nothing_to_empty()) {
            chunks.clear();
        }
        Ok(tables)
    })
    .await
}
