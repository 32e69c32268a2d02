//! The tables that a feed is read for, and the markers that their writes get.

use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::datatypes::{DataType, SchemaRef};
use merge_core::{Error, Mode, Name, Names, Result, Write};

use super::change::Change;
use super::declared::{Declared, read_source_schema};
use super::fault::Fault;
use crate::files::options::{Format, ReadOptions};

/// The column that events get their marker in, and the one that AWS DMS has its own in.
pub(super) const MARKER: &str = "__op";
pub(crate) const DMS_MARKER: &str = "Op";

/// The write with the op column and the markers that a feed of this format brings.
pub(crate) fn with_own_markers(write: Write, format: Format) -> Result<Write> {
    if write.op_column.is_some() || !write.op_map.is_empty() {
        let cause = format!("the format {format} has markers of its own");
        return Err(Error::usage(cause, "leave out --op-column and --op-map"));
    }
    if !matches!(write.mode, Mode::Cdc | Mode::Merge | Mode::Type2) {
        return Err(Error::usage(format!("mode {} cannot follow a change feed", write.mode), "use cdc or type-2"));
    }
    if write.names != Names::AsGiven {
        return Err(Error::usage("--names is for files, and a feed's events name their own columns", "leave it out"));
    }
    // Events may be sent again, so an insert may meet its own row.
    let write = write.markers_upsert(true);
    Ok(match format {
        Format::Dms => write.op_column(DMS_MARKER).op_map("", "i"),
        _ => write.op_column(MARKER).op_map("t", "truncate"),
    })
}

/// The tables that one input feeds.
pub(crate) struct Routes {
    pub(crate) tables: Vec<Route>,
    pub(crate) skips_others: bool,
}

/// One table, and what its events have shown in any file so far.
pub(crate) struct Route {
    /// The source table. Without it, the input must have only one.
    source: Option<String>,
    /// The write, with what its table's record supplies.
    pub(super) write: Write,
    pub(super) key: Vec<Name>,
    pub(super) sequence: Vec<Name>,
    /// The table's columns, as far as they are known.
    pub(super) columns: SchemaRef,
    /// The source's columns, if the user has given them.
    pub(super) declared: Vec<(String, Declared)>,
    first_source: OnceLock<Vec<String>>,
    has_rows: AtomicBool,
}

impl Route {
    /// It blocks.
    pub(crate) fn new(write: Write, options: &ReadOptions, columns: SchemaRef) -> Result<Self> {
        Ok(Self {
            source: options.source.clone(),
            key: write.key.iter().map(|name| Name::parse(name)).collect(),
            sequence: write.sequence.iter().map(|name| Name::parse(name)).collect(),
            write,
            columns,
            declared: options
                .source_schema
                .as_ref()
                .map_or(Ok(Vec::new()), |path| read_source_schema(Path::new(path)))?,
            first_source: OnceLock::new(),
            has_rows: AtomicBool::new(false),
        })
    }

    pub(super) fn takes(&self, change: &Change) -> Result<bool, Fault> {
        if self.source.as_ref().is_some_and(|name| !change.is_from(name)) {
            return Ok(false);
        }
        let first = self.first_source.get_or_init(|| change.table.iter().map(|part| part.to_string()).collect());
        if *first == change.table {
            return Ok(true);
        }
        let cause = format!("the input has events of both `{}` and `{}`", first.join("."), change.table.join("."));
        Err(Fault::new(
            cause,
            match self.source {
                Some(_) => "give the source's whole name",
                None => "choose one with --source and --skip-other-sources, or give each table of a job its `source`",
            },
        ))
    }

    /// The type of the table's column for a member.
    pub(super) fn target(&self, member: &str) -> Option<&DataType> {
        let names: Vec<&String> = self.columns.fields().iter().map(|field| field.name()).collect();
        Some(self.columns.field(Name::literal(member).find(&names).ok()??).data_type())
    }

    pub(super) fn is_key(&self, member: &str) -> bool {
        self.key.iter().any(|name| name.as_str().eq_ignore_ascii_case(member))
    }

    /// Notes that an event has brought a row, or the columns for one.
    pub(super) fn note_rows(&self) {
        self.has_rows.store(true, Ordering::Relaxed);
    }

    /// Whether there is no table, and nothing to make one from yet. Truncations then have no effect.
    pub(crate) fn has_nothing_to_empty(&self) -> bool {
        self.columns.fields().is_empty() && !self.has_rows.load(Ordering::Relaxed)
    }

    /// Whether its source may have no event, so that the table has to wait for a later write.
    pub(crate) fn may_wait(&self) -> bool {
        self.source.is_some() && self.columns.fields().is_empty()
    }
}
