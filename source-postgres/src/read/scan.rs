//! Runs a reading's statement. A large table is read in ranges of its pages, by several connections under one snapshot.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use merge_core::kit::{Chunks, Extraction, SendRows, TextRows, on_threads};
use merge_core::{Error, Result};
use tracing::debug;

use super::relation::Relation;
use super::session::{Scope, apply_settings, begin_reading};
use super::types::Columns;
use crate::wire::{Address, Connection, Purpose};

/// 32 MB of a table, at the usual size of a page.
const RANGE_PAGES: u64 = 4096;
const MOST_CONNECTIONS: usize = 8;
/// The first version that reads a range of pages without reading all of them.
const HAS_RANGE_SCANS: u32 = 14;

/// One reading.
pub(crate) struct Scan {
    pub(crate) sql: String,
    /// The table, if the statement selects all of it in any order. It then takes a WHERE.
    pub(crate) whole_table: Option<Relation>,
    pub(crate) columns: Columns,
    pub(crate) extraction: Arc<Extraction>,
}

/// What the connections of a reading in ranges share.
struct Ranges {
    scan: Scan,
    count: u64,
    next: AtomicU64,
}

impl Scan {
    /// Starts to read under the snapshot of the `leader`'s transaction.
    pub(crate) fn start(self, mut leader: Connection, address: &Address) -> Result<Chunks> {
        let count = self.count_ranges(&mut leader)?;
        let helpers = rayon::current_num_threads().min(MOST_CONNECTIONS).min(count as usize).saturating_sub(1);
        let Some(table) = self.whole_table.clone().filter(|_| helpers > 0) else {
            return Ok(on_threads(vec![move |send: &SendRows| self.read(&mut leader, &self.sql, send)]));
        };
        let [snapshot] = leader.row("SELECT pg_export_snapshot()")?;
        let (address, halt, heeds_stop) = (address.clone(), Arc::clone(&leader.halt), leader.heeds_stop);
        let join = Arc::new(move || {
            let mut helper = Connection::open(&address, Purpose::Queries, &halt)?;
            helper.heeds_stop = heeds_stop;
            begin_reading(&mut helper, Some(&snapshot))?;
            // A helper that waited behind another's lock could outlast the leader's.
            table.lock(&mut helper, false)?;
            apply_settings(&mut helper, Scope::Transaction, false).map(|()| helper)
        });
        let ranges = Arc::new(Ranges { scan: self, count, next: AtomicU64::new(0) });
        let connections = std::iter::once(Some(leader)).chain((0..helpers).map(|_| None));
        let readers = connections.map(|leader| {
            let (ranges, join) = (Arc::clone(&ranges), Arc::clone(&join));
            move |send: &SendRows| match leader.map_or_else(|| join(), Ok) {
                Ok(mut connection) => ranges.read(&mut connection, send),
                Err(error) => {
                    debug!(%error, "reading with one connection less");
                    Ok(())
                }
            }
        });
        Ok(on_threads(readers.collect()))
    }

    /// A range applies to each partition, so the largest decides.
    fn count_ranges(&self, connection: &mut Connection) -> Result<u64> {
        let Some(table) = self.whole_table.as_ref().filter(|_| connection.version >= HAS_RANGE_SCANS) else {
            return Ok(1);
        };
        let [pages] = connection.row(&format!(
            "{} SELECT CASE WHEN bool_and(relkind = 'p' OR relam = (SELECT oid FROM pg_am WHERE amname = 'heap')) \
            THEN max(pg_relation_size(id)) / current_setting('block_size')::int END FROM family JOIN pg_class ON oid = id",
            table.with_family()
        ))?;
        Ok(pages.parse::<u64>().map_or(1, |pages| pages.div_ceil(RANGE_PAGES).max(1)))
    }

    fn read(&self, connection: &mut Connection, sql: &str, send: &SendRows) -> Result<()> {
        let (width, halt) = (self.columns.schema.fields().len(), Arc::clone(&connection.halt));
        let (mut rows, heeds_stop) = (TextRows::new(width), connection.heeds_stop);
        let flush = |rows: &mut TextRows| {
            Connection::check_halt(&halt, heeds_stop)?;
            send(self.extraction.convert(self.columns.plain(rows.take()?))?)
        };
        connection.for_each_row(sql, |mut cells| {
            if usize::from(cells.u16()?) != width {
                return Err(Error::input("the source's columns have changed while it was read", "run it again"));
            }
            for column in 0..width {
                rows.push(column, cells.cell()?);
            }
            if rows.is_full() { flush(&mut rows) } else { Ok(()) }
        })?;
        if rows.is_empty() { Ok(()) } else { flush(&mut rows) }
    }
}

impl Ranges {
    fn read(&self, connection: &mut Connection, send: &SendRows) -> Result<()> {
        // For a large range, the planner may otherwise read the whole table.
        connection.run("SET LOCAL enable_seqscan = off; SET LOCAL jit = off")?;
        loop {
            let range = self.next.fetch_add(1, Ordering::Relaxed);
            if range >= self.count {
                return Ok(());
            }
            let mut sql = format!("{} WHERE ctid >= '({},0)'", self.scan.sql, range * RANGE_PAGES);
            if range + 1 < self.count {
                sql += &format!(" AND ctid < '({},0)'", (range + 1) * RANGE_PAGES);
            }
            self.scan.read(connection, &sql, send)?;
        }
    }
}
