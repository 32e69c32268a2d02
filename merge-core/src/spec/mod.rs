//! The specification of a write to one table.

mod choices;
mod rules;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::choices::{DecimalMark, Duplicates, Mode, NullKeys, OnError, Prefer, SchemaPolicy};
pub(crate) use self::rules::{MEND_THE_INPUT, marker_is_key};
use crate::capabilities::Feature;
use crate::error::Result;
use crate::names::Name;
use crate::table::{Column, Table};
use crate::table_def::TableDef;

/// What to do with a batch in one table. The serde form is a job file's table entry.
///
/// A column's name matches in any letter case unless it is given in double quotes.
///
/// ```
/// use merge_core::Write;
///
/// let orders = Write::cdc("orders").key(["id"]).op_column("op").batch_id("2026-01-31");
/// assert!(orders.validate().is_ok());
/// ```
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct Write {
    #[serde(default)]
    pub(crate) table: String,
    pub(crate) mode: Mode,
    #[serde(default)]
    pub(crate) key: Vec<String>,
    pub(crate) op_column: Option<String>,
    #[serde(default)]
    pub(crate) upsert: bool,
    #[serde(default)]
    pub(crate) null_keys: NullKeys,
    #[serde(default)]
    pub(crate) duplicates: Duplicates,
    #[serde(default)]
    pub(crate) exclude: Vec<String>,
    #[serde(default)]
    pub(crate) schema: SchemaPolicy,
    pub(crate) table_def: Option<TableDef>,
    #[serde(default)]
    pub(crate) partition_by: Vec<String>,
    #[serde(default)]
    pub(crate) set: BTreeMap<String, String>,
    #[serde(default)]
    pub(crate) truncate: bool,
    pub(crate) identity: Option<String>,
    #[serde(default)]
    pub(crate) track: Vec<String>,
    pub(crate) as_of: Option<String>,
    pub(crate) open_end: Option<String>,
    pub(crate) valid_from: Option<String>,
    pub(crate) valid_to: Option<String>,
    pub(crate) is_current: Option<String>,
    pub(crate) batch_id: Option<String>,
    pub(crate) batch_number: Option<u64>,
    #[serde(default)]
    pub(crate) reapply: bool,
    pub(crate) watermark_column: Option<String>,
    #[serde(default)]
    pub(crate) op_map: BTreeMap<String, String>,
    #[serde(default)]
    pub(crate) sequence: Vec<String>,
    #[serde(default)]
    pub(crate) prefer: Prefer,
    pub(crate) soft_delete: Option<String>,
    pub(crate) unchanged_value: Option<String>,
    #[serde(default)]
    pub(crate) ignore_null_updates: bool,
    #[serde(default)]
    pub(crate) delete_missing: bool,
    #[serde(default)]
    pub(crate) scope: Vec<String>,
    #[serde(default)]
    pub(crate) allow_empty: bool,
    pub(crate) max_delete_percent: Option<f64>,
    #[serde(default, rename = "where")]
    pub(crate) slice: BTreeMap<String, String>,
    #[serde(default)]
    pub(crate) on_error: OnError,
    pub(crate) max_rejects: Option<u64>,
    pub(crate) rejects_table: Option<String>,
    #[serde(default)]
    pub(crate) mended: bool,
    #[serde(default)]
    pub(crate) round: bool,
    #[serde(default)]
    pub(crate) truncate_strings: bool,
    pub(crate) decimal_mark: Option<DecimalMark>,
    pub(crate) date_format: Option<String>,
    pub(crate) time_format: Option<String>,
    pub(crate) timestamp_format: Option<String>,
    #[serde(default)]
    pub(crate) column_format: BTreeMap<String, String>,
    #[serde(default)]
    pub(crate) dry_run: bool,
    /// In a stream, the stored position that the batch follows on from. From any other, it is not applied.
    #[serde(skip)]
    pub(crate) follows: Option<Option<u64>>,
}

macro_rules! constructors {
    ($($name:ident => $mode:ident,)+) => {$(
        #[doc = concat!("A write in [`Mode::", stringify!($mode), "`].")]
        pub fn $name(table: impl Into<String>) -> Self {
            Self::new(table, Mode::$mode)
        }
    )+};
}

macro_rules! setters {
    (text: $($(#[$doc:meta])* $name:ident,)+) => {$(
        $(#[$doc])*
        pub fn $name(mut self, value: impl Into<String>) -> Self {
            self.$name = Some(value.into());
            self
        }
    )+};
    (columns: $($(#[$doc:meta])* $name:ident,)+) => {$(
        $(#[$doc])*
        pub fn $name(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
            self.$name = columns.into_iter().map(Into::into).collect();
            self
        }
    )+};
    ($($(#[$doc:meta])* $name:ident: $type:ty,)+) => {$(
        $(#[$doc])*
        pub fn $name(mut self, value: $type) -> Self {
            self.$name = value.into();
            self
        }
    )+};
}

impl Write {
    /// A write to `table`. The empty name means the destination itself, where that is one table.
    pub fn new(table: impl Into<String>, mode: Mode) -> Self {
        Self {
            table: table.into(),
            mode,
            key: Vec::new(),
            op_column: None,
            upsert: false,
            null_keys: NullKeys::default(),
            duplicates: Duplicates::default(),
            exclude: Vec::new(),
            schema: SchemaPolicy::default(),
            table_def: None,
            partition_by: Vec::new(),
            set: BTreeMap::new(),
            truncate: false,
            identity: None,
            track: Vec::new(),
            as_of: None,
            open_end: None,
            valid_from: None,
            valid_to: None,
            is_current: None,
            batch_id: None,
            batch_number: None,
            reapply: false,
            watermark_column: None,
            op_map: BTreeMap::new(),
            sequence: Vec::new(),
            prefer: Prefer::default(),
            soft_delete: None,
            unchanged_value: None,
            ignore_null_updates: false,
            delete_missing: false,
            scope: Vec::new(),
            allow_empty: false,
            max_delete_percent: None,
            slice: BTreeMap::new(),
            on_error: OnError::default(),
            max_rejects: None,
            rejects_table: None,
            mended: false,
            round: false,
            truncate_strings: false,
            decimal_mark: None,
            date_format: None,
            time_format: None,
            timestamp_format: None,
            column_format: BTreeMap::new(),
            dry_run: false,
            follows: None,
        }
    }

    constructors! {
        append => Append,
        overwrite => Overwrite,
        overwrite_by_key => OverwriteByKey,
        insert => Insert,
        insert_missing => InsertMissing,
        upsert => Type1,
        history => Type2,
        cdc => Cdc,
        merge => Merge,
    }

    setters! { columns:
        /// The columns that rows are matched by.
        key,
        /// Columns that are written on insert and never updated.
        exclude,
        /// The partition columns of a new table. An existing table must have the same.
        partition_by,
        /// Type 2: the columns whose change opens a version. By default, all that an update writes.
        track,
        /// The columns that order the rows. In type 2, the one column of their times.
        sequence,
        /// Limits [`delete_missing`](Self::delete_missing) to the values that the batch has in these columns.
        scope,
    }

    setters! { text:
        /// The column of `i`, `u` and `d` markers. It is never written.
        op_column,
        /// The identity column of type-1-identity, or the surrogate key of type 2.
        identity,
        /// Type 2: the time of the changes, instead of the clock's.
        as_of,
        /// Type 2: the end of a current version, instead of NULL.
        open_end,
        /// Type 2: another name for the `valid_from` column.
        valid_from,
        /// Type 2: another name for the `valid_to` column.
        valid_to,
        /// Type 2: another name for the `is_current` column.
        is_current,
        /// A name stored with the data, so that repeating the write changes nothing.
        batch_id,
        /// A column that inserted and updated rows get the batch id in.
        watermark_column,
        /// A boolean column that a delete sets, instead of removing the row.
        soft_delete,
        /// The text of a cell that keeps the value it had.
        unchanged_value,
        /// A table of the same destination that rejects are added to, in the same write.
        rejects_table,
        /// The form of dates in text, in the codes of `strptime`, such as `%d/%m/%Y`.
        date_format,
        /// The form of times of day in text.
        time_format,
        /// The form of timestamps in text.
        timestamp_format,
    }

    setters! {
        /// What a NULL in a key means.
        null_keys: NullKeys,
        /// What a repeated key means in a batch without markers.
        duplicates: Duplicates,
        /// What happens to an incoming column that the table lacks.
        schema: SchemaPolicy,
        /// The columns of the table, should it have to be created.
        table_def: TableDef,
        /// Empties the table first, in the same commit.
        truncate: bool,
        /// The batch's number under its id. It is applied only if that is above the stored one.
        batch_number: u64,
        /// Applies the batch even if its id is stored.
        reapply: bool,
        /// Which end of the sequence wins.
        prefer: Prefer,
        /// Lets a NULL in an update keep the value that the cell had.
        ignore_null_updates: bool,
        /// Takes the batch for a full snapshot: keys that it lacks are deleted, or their versions closed.
        delete_missing: bool,
        /// Accepts a snapshot with no rows, or [files](crate::Input::of_files) with none for an overwrite.
        allow_empty: bool,
        /// Fails a snapshot that lacks more than this share of the stored rows. Without it, a snapshot may lack half
        /// of them, or any five.
        max_delete_percent: f64,
        /// What happens to a bad row.
        on_error: OnError,
        /// Fails a write with more rejects than this, instead of 10,000.
        max_rejects: u64,
        /// Takes the batch for the mended rejects of a write with these same options. Its rows join those that the
        /// first write stored: nothing is cleared, and no key counts as missing.
        mended: bool,
        /// Rounds a number, and cuts a time, that has more digits after the point than its column keeps.
        round: bool,
        /// Cuts text that is longer than its column allows.
        truncate_strings: bool,
        /// The decimal mark, for columns whose values leave it open.
        decimal_mark: DecimalMark,
        /// Reports what the write would do, and changes nothing.
        dry_run: bool,
    }

    /// The form of one incoming column's dates or times, like [`date_format`](Self::date_format).
    pub fn column_format(mut self, column: impl Into<String>, format: impl Into<String>) -> Self {
        self.column_format.insert(column.into(), format.into());
        self
    }

    /// Translates a marker of the feed's own into `i`, `u`, `d`, `truncate` or `skip`. The empty marker stands for
    /// NULL too.
    pub fn op_map(mut self, marker: impl Into<String>, meaning: impl Into<String>) -> Self {
        self.op_map.insert(marker.into(), meaning.into());
        self
    }

    /// Limits an overwrite or a snapshot to the rows with this value. This is the `where` option of job files.
    pub fn where_equal(mut self, column: impl Into<String>, value: impl Into<String>) -> Self {
        self.slice.insert(column.into(), value.into());
        self
    }

    /// In [`Mode::Merge`], makes the markers `i` and `u` both add or update. This is the `upsert` option of job files.
    pub fn markers_upsert(mut self, upsert: bool) -> Self {
        self.upsert = upsert;
        self
    }

    /// Adds a constant column to the batch. The text is parsed by the column's type.
    pub fn set(mut self, column: impl Into<String>, value: impl Into<String>) -> Self {
        self.set.insert(column.into(), value.into());
        self
    }

    /// The table's name.
    pub fn table(&self) -> &str {
        &self.table
    }

    /// The mode.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// Checks the options against each other. Every write does this first.
    ///
    /// # Errors
    /// [`Usage`](crate::ErrorKind::Usage), for an option that is missing or that the mode cannot honour.
    pub fn validate(&self) -> Result<()> {
        Name::split(&self.table)?;
        self.check_options().map_err(|error| error.in_table(&self.table))
    }

    pub(crate) fn is_keyed(&self) -> bool {
        !matches!(self.mode, Mode::Append | Mode::Overwrite)
    }

    pub(crate) fn reads_stored_rows(&self) -> bool {
        matches!(self.mode, Mode::Insert | Mode::Type1Identity | Mode::Type2)
            || self.soft_delete.is_some()
            || self.unchanged_value.is_some()
            || self.ignore_null_updates
            || self.delete_missing
    }

    /// Whether the time of a snapshot is stored, like a batch number.
    pub(crate) fn stores_snapshot_time(&self) -> bool {
        self.delete_missing && self.mode == Mode::Type2
    }

    /// What the options alone need of a destination. The table and the rows may need more.
    pub(crate) fn features(&self) -> impl Iterator<Item = Feature> + use<> {
        let features = [
            (Feature::BatchIds, self.batch_id.is_some() || self.stores_snapshot_time()),
            (Feature::NullKeys, self.null_keys == NullKeys::Match),
            (Feature::StoredRows, self.reads_stored_rows()),
            (Feature::Snapshots, self.delete_missing),
        ];
        features.into_iter().filter_map(|(feature, is_needed)| is_needed.then_some(feature))
    }

    /// The names by which options refer to the input's columns that the table stores.
    pub(crate) fn column_names(&mut self) -> impl Iterator<Item = &mut String> {
        let Self { key, exclude, track, partition_by, sequence, scope, .. } = self;
        let lists = [key, exclude, track, partition_by, sequence, scope];
        lists.into_iter().flatten().chain(&mut self.identity)
    }

    /// The write for a destination where `id` means `ID`, even beside a column spelt `id`.
    pub(crate) fn with_folded_names(&self) -> Self {
        let mut write = self.clone();
        write
            .column_names()
            .filter(|name| !Name::parse(name).is_exact())
            .for_each(|name| *name = Name::parse(name).folded());
        write
    }

    /// The names of a history's start, end and flag.
    pub(crate) fn validity_names(&self) -> Option<[&str; 3]> {
        let named = [(&self.valid_from, "valid_from"), (&self.valid_to, "valid_to"), (&self.is_current, "is_current")];
        (self.mode == Mode::Type2).then(|| named.map(|(given, usual)| given.as_deref().unwrap_or(usual)))
    }

    /// The columns of the table if it exists, or else of its definition if it has one.
    pub(crate) fn columns_of<'a>(&'a self, existing: Option<&'a Table>) -> &'a [Column] {
        existing.map(Table::columns).or(self.table_def.as_ref().map(TableDef::columns)).unwrap_or_default()
    }

    /// Whether rows or cells may be set aside or changed, which the report must then count.
    pub(crate) fn is_lenient(&self) -> bool {
        self.on_error != OnError::Abort || self.round || self.truncate_strings
    }

    pub(crate) fn clears_table(&self) -> bool {
        self.truncate || self.mode == Mode::Overwrite && self.slice.is_empty()
    }

    /// Whether it is an overwrite of the rows that `--where` selects.
    pub(crate) fn replaces_slice(&self) -> bool {
        self.mode == Mode::Overwrite && !self.slice.is_empty()
    }

    /// Whether the write takes its batch for the whole of something, and deletes stored rows that the batch lacks.
    pub fn replaces_stored_rows(&self) -> bool {
        let takes_whole_batch = matches!(self.mode, Mode::Overwrite | Mode::OverwriteByKey);
        !self.mended && (takes_whole_batch || self.truncate || self.delete_missing)
    }

    /// The write that is carried out. For mended rejects, that is this one without what deletes other rows.
    pub(crate) fn effective(self) -> Self {
        if !self.mended {
            return self;
        }
        let mode = if self.mode == Mode::Overwrite { Mode::Append } else { self.mode };
        Self { mode, truncate: false, delete_missing: false, scope: Vec::new(), ..self }
    }

    /// The name that the batch is stored under. The first write has used the id that its mended rejects come with.
    pub(crate) fn batch_name(&self) -> Option<String> {
        let id = self.batch_id.as_ref()?;
        Some(if self.mended { format!("{id} (mended)") } else { id.clone() })
    }
}
