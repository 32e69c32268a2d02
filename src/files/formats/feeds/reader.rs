//! Reads a feed's messages one by one, and routes their changes to the tables.

use merge_core::{Error, Result};

use super::change::{Change, Message};
use super::fault::Fault;
use super::route::Routes;
use super::table::{At, TableRows};
use super::{canal, debezium, maxwell, wal2json};
use crate::files::bytes::Source;
use crate::files::formats::chunks::Portion;
use crate::files::formats::json::Values;
use crate::files::options::Format;
use crate::files::progress::Meter;

/// Hands the tables' rows to `take`. Every message counts as a record, also one that gives no row.
pub(crate) fn read_feed(
    source: &Source,
    routes: &Routes,
    progress: &Meter,
    take: &mut dyn FnMut(Portion) -> Result<()>,
) -> Result<()> {
    let tables = routes.tables.iter().map(|route| TableRows::new(source, route)).collect();
    let mut router = Router { source, tables, skips_others: routes.skips_others, record: 0 };
    let mut lines = Values::new(source, progress)?.unwrapping(debezium::without_consumer);
    loop {
        let goes_on = match source.format {
            Format::Maxwell => lines.next(|line, text, own| router.add::<maxwell::Row>(line, text, own)),
            Format::Canal => lines.next(|line, text, own| router.add::<canal::FlatMessage>(line, text, own)),
            Format::Wal2json => lines.next(|line, text, own| router.add::<wal2json::Output>(line, text, own)),
            _ => lines.next(|line, text, own| router.add::<debezium::Event>(line, text, own)),
        };
        let is_full = router.tables.iter().any(TableRows::is_full);
        // The create of a change of key follows its delete, perhaps after a tombstone.
        let may_go_on = router.tables.iter().any(|table| table.ends_with_delete(router.record));
        if !matches!(goes_on, Ok(true)) || is_full && !may_go_on || lines.would_wait() {
            take(router.portion()?)?;
        }
        if !goes_on? {
            return Ok(());
        }
    }
}

struct Router<'a> {
    source: &'a Source,
    tables: Vec<TableRows<'a>>,
    skips_others: bool,
    /// The number of the last message.
    record: u64,
}

impl Router<'_> {
    /// Adds a message's rows to the tables that take them. A tombstone is no message.
    fn add<'m, M: Message<'m>>(&mut self, line: u64, text: &str, message: Result<Option<M>>) -> Result<()> {
        let (source, at) = (self.source, At { line, text, record: self.record + 1 });
        let refuse = |Fault { cause, remedy }| source.error_at(line, cause, remedy);
        let message = message.map_err(|error| debezium::explain_shape(text).map_or(error, refuse));
        match message.and_then(|message| message.map_or(Ok(Vec::new()), |own| own.changes().map_err(refuse))) {
            Ok(changes) => changes.iter().try_for_each(|change| self.route(change, at))?,
            Err(error) => {
                // It may be any table's, so one that takes no bad row decides.
                let strictest = self.tables.iter_mut().min_by_key(|table| table.route.write.sets_rows_aside());
                strictest.map(|table| table.push_fault(at, error)).transpose()?;
            }
        }
        self.record += 1;
        Ok(())
    }

    fn route(&mut self, change: &Change, at: At) -> Result<()> {
        let source = self.source;
        let refuse = |Fault { cause, remedy }| source.error_at(at.line, cause, remedy);
        let mut is_taken = self.skips_others || change.is_ddl;
        for table in &mut self.tables {
            if !table.route.takes(change).map_err(refuse)? {
                continue;
            }
            is_taken = true;
            table.follow_types(change, at.line)?;
            let added = table.rows_of(change, at.line).map_err(refuse).and_then(|rows| table.push(at, rows));
            added.or_else(|error| table.push_fault(at, error))?;
        }
        if is_taken { Ok(()) } else { Err(no_table(source, change, at)) }
    }

    fn portion(&mut self) -> Result<Portion> {
        let mut rows = Vec::new();
        for (position, table) in self.tables.iter_mut().enumerate() {
            let own = table.take()?;
            if !self.source.reading.is_stream || !table.route.has_nothing_to_empty() {
                rows.extend(own.into_iter().map(|(chunk, records)| (position, chunk, records)));
            }
        }
        Ok(Portion { rows, last_record: self.record })
    }
}

fn no_table(source: &Source, change: &Change, at: At) -> Error {
    let remedy = "name it as a table's `source`, or pass over it with --skip-other-sources, or `skip_other_sources = true` in a job";
    source.error_at(at.line, format!("no table takes the source `{}`", change.table.join(".")), remedy)
}
