//! The options of a write to one table. Flags and the keys of job files are derived from this declaration.

use std::collections::BTreeMap;

use super::choices::{ByteSpelling, DecimalMark, Duplicates, Mode, Names, NullKeys, OnError, Prefer, SchemaPolicy};
use super::lookup::Lookup;
use crate::contract::TableDef;

macro_rules! modes {
    ($($mode:ident),+) => { &[$(Mode::$mode.name()),+] };
}

const KEYED: &[&str] = modes![OverwriteByKey, Insert, InsertMissing, Type1, Type1Identity, Type2, Cdc, Merge];
const REPEATING: &[&str] = modes![OverwriteByKey, InsertMissing, Type1, Type1Identity, Type2, Cdc, Merge];
const ORDERED: &[&str] = modes![InsertMissing, Type1, Type1Identity, Type2, Cdc, Merge];
const UPDATING: &[&str] = modes![Type1, Type1Identity, Type2, Cdc, Merge];
const REPAIRABLE: &[&str] = modes![Append, Insert, InsertMissing, Type1, Type1Identity, Type2, Cdc, Merge];
const MARKED: &[&str] = modes![Cdc, Merge, Type2];
const HISTORY: &[&str] = modes![Type2];

crate::declare_options! {
    /// What to do with a batch in one table. The serde form is a job file's table entry.
    ///
    /// Each option is a field to read, and a method to set. A column's name matches in any letter case unless it is
    /// given in double quotes.
    ///
    /// ```
    /// use merge_core::Write;
    ///
    /// let orders = Write::cdc("orders").key(["id"]).op_column("op").batch_id("2026-01-31");
    /// assert!(orders.validate().is_ok());
    /// assert_eq!(orders.key, ["id"]);
    /// ```
    #[derive(Debug)]
    pub struct Write {
        /// The table's name. The empty name means the destination itself, where that is one table.
        #[serde(default)]
        pub table: String,
        /// How incoming rows meet the table's.
        pub mode: Mode,
    }

    "Options" {
        /// Empty the table first, in the same commit.
        truncate: bool,
        /// Have the table forget its key and its other special columns, and take this write's.
        redefine: bool = per_run(),
        /// Have the table forget what earlier batches showed of its columns, such as that they hold no codes like 007.
        forget_guesses: bool = per_run(),
    }

    "Keys and markers" {
        /// The columns that rows are matched by.
        key: Vec<String> = value("COLUMNS").default("the table's").only_for(KEYED),
        /// The column of i, u and d markers.
        op_column: Option<String> = value("COLUMN").only_for(MARKED),
        /// Translate the feed's own markers into i, u, d, before, after, truncate or skip, as in c=i,t=truncate; =u maps an empty one.
        op_map: BTreeMap<String, String> = value("MARKER=MEANING").comma_separated().with_dashes(),
        /// In mode merge, let both i and u add or update, as they do in cdc.
        upsert as markers_upsert: bool = only_for(MARKED),
        /// What a NULL in a key means: refuse, or match another NULL.
        null_keys: NullKeys = value("RULE").default("refuse").only_for(KEYED),
        /// What a repeated key without markers means: refuse, or allow and apply in order.
        duplicates: Duplicates = value("RULE").default("refuse").only_for(REPEATING),
        /// The column that numbers new rows, or new versions in type 2.
        identity: Option<String> = value("COLUMN").only_for(KEYED),
    }

    "Columns" {
        /// The columns of a new table, as a Spark JSON schema.
        table_def: Option<TableDef> = value("FILE"),
        /// Add a constant column to the batch.
        set: BTreeMap<String, String> = value("COLUMN=VALUE"),
        /// Columns that are inserted but never updated.
        exclude: Vec<String> = value("COLUMNS").only_for(UPDATING),
        /// For an incoming column that the table lacks: strict refuses it, ignore drops it, evolve adds it and widens types; replace gives an overwritten table the batch's columns.
        schema: SchemaPolicy = value("POLICY").default("strict"),
        /// The partition columns of a new table.
        partition_by: Vec<String> = value("COLUMNS"),
        /// The text of a cell that keeps the value it had.
        unchanged_value: Option<String> = value("TEXT").only_for(UPDATING),
        /// Let a NULL in an update keep the value that the cell had.
        ignore_null_updates: bool = only_for(UPDATING),
        /// Do not write a row that equals the stored one.
        skip_unchanged: bool = only_for(modes![Type1, Type1Identity, Cdc, Merge]),
    }

    "Expressions" {
        /// Respell the input's names first: snake makes order_id of Order ID.
        names: Names = value("STYLE").per_job(),
        /// Add or replace a column of the input, as in "total=price * qty".
        derive: Vec<String> = value("COLUMN=EXPR").texts(),
        /// Kinetica's form of that: an expression for each of the table's columns, or nothing, with commas between them.
        transformations: Option<String> = value("EXPRS").with_dashes(),
        /// Write only the rows of which this is true, as in "qty > 0".
        filter: Vec<String> = value("EXPR").texts().with_dashes(),
        /// Make a bad row of each row of which this is false.
        check: Vec<String> = value("EXPR").texts().with_dashes(),
        /// Take a row of which this is true for the delete of its key.
        delete_when: Option<String> = value("EXPR").with_dashes().only_for(modes![Type1, Type2, Cdc, Merge]),
        /// Update a row only if this is true, as in "source.version > target.version".
        update_when: Option<String> = value("EXPR").with_dashes().only_for(modes![Type1, Type1Identity, Cdc, Merge]),
        /// Fill a column from another table, as in 'customer_sk={table="customers",column="sk",on={customer="id"}}'.
        lookup: BTreeMap<String, Lookup> = value("COLUMN=LOOKUP"),
    }

    "Order" {
        /// The columns that order the rows, within the batch and among batches.
        sequence: Vec<String> = value("COLUMNS").only_for(ORDERED),
        /// Which end of the sequence wins: higher or lower.
        prefer: Prefer = value("END").default("higher").only_for(modes![InsertMissing, Type1, Type1Identity, Cdc, Merge]),
        /// The feed is never late, so the table need not remember deletes, repeats and snapshots.
        in_order: bool = only_for(ORDERED),
        /// A boolean column that a delete sets, instead of removing the row.
        soft_delete: Option<String> = value("COLUMN").only_for(modes![Type1, Cdc, Merge]),
    }

    "Snapshots and slices" {
        /// Take the batch for a full snapshot: delete the keys that it lacks, or close their versions.
        delete_missing: bool = only_for(modes![Type1, Type2]),
        /// Limit a snapshot to the values that the batch has in these columns.
        scope: Vec<String> = value("COLUMNS"),
        /// Limit an overwrite or a snapshot to the rows with this value.
        #[serde(rename = "where")]
        slice as where_equal: BTreeMap<String, String> = named("where").value("COLUMN=VALUE"),
        /// Accept a snapshot, or an overwrite from files, with no rows.
        allow_empty: bool,
        /// Fail if the snapshot lacks more than this share of the stored rows.
        max_delete_percent: Option<f64> = value("N").default("50, or any five rows"),
    }

    "History (type-2)" {
        /// The columns whose change opens a version.
        track: Vec<String> = value("COLUMNS").default("all").only_for(HISTORY),
        /// The time of the changes.
        as_of: Option<String> = value("TIME").default("now").only_for(HISTORY),
        /// The end of a current version.
        open_end: Option<String> = value("TIME").default("NULL").only_for(HISTORY),
        /// How long before its successor starts a version ends, such as 1d where an end is the last day that counts.
        end_gap: Option<String> = value("TIME").default("the table's, or 0").only_for(HISTORY),
        /// Another name for the valid_from column.
        valid_from: Option<String> = value("COLUMN").only_for(HISTORY),
        /// Another name for the valid_to column.
        valid_to: Option<String> = value("COLUMN").only_for(HISTORY),
        /// Another name for the is_current column.
        is_current: Option<String> = value("COLUMN").only_for(HISTORY),
        /// What that column holds in a current version and in a closed one, such as Y,N.
        current_flags: Vec<String> = value("YES,NO").default("the table's").only_for(HISTORY),
    }

    "Applying a batch once" {
        /// A name stored with the data, so that repeating the write changes nothing.
        batch_id: Option<String> = value("NAME").per_run(),
        /// The batch's number under that name; each number is applied once.
        batch_number: Option<u64> = value("N").default("0").per_run(),
        /// Apply the batch even though its id is stored.
        reapply: bool = per_run(),
        /// Take a stored id for the same batch, without comparing the rows.
        trust_batch_id: bool = per_run(),
        /// A column that inserted and updated rows get the batch id in.
        watermark_column: Option<String> = value("COLUMN").per_job(),
    }

    "Repair" {
        /// Replace the batch of this id with this input, and keep the later batches.
        redo: bool = per_run().only_for(REPAIRABLE),
        /// With --redo: put the batch in before the one of this id.
        before: Option<String> = value("LATER_ID").per_run(),
        /// Keep for this long what undo and --redo need, such as 30d.
        keep_undo: Option<String> = value("TIME").default("30d on Delta, or else none").per_run(),
    }

    "Bad rows" {
        /// What a bad row does: abort the write, skip into the rejects, or permissive, which makes a bad cell NULL if it can.
        on_error: OnError = value("RULE").default("abort").per_job(),
        /// A table of the same destination that rejected rows go to.
        rejects_table: Option<String> = value("NAME").per_job(),
        /// Fail if more rows than this are rejected.
        max_rejects: Option<u64> = value("N").default("10000").per_job(),
        /// The input is the mended rejects of a write with these same options: add its rows, and delete no others.
        mended: bool,
        /// Round numbers and cut times that have more digits than their column.
        round: bool,
        /// Cut text that is longer than its column.
        truncate_strings: bool,
    }

    "Spelling" {
        /// What stands before a number's fraction, where the values leave it open: point or comma.
        decimal_mark: Option<DecimalMark> = value("MARK").per_job(),
        /// The form of dates, in the codes of strptime, such as %d/%m/%Y.
        date_format: Option<String> = value("FORMAT").per_job(),
        /// The form of times of day.
        time_format: Option<String> = value("FORMAT").per_job(),
        /// The form of timestamps.
        timestamp_format: Option<String> = value("FORMAT").per_job(),
        /// The zone of times that have none, where the column has one, and the other way round.
        time_zone: Option<String> = value("ZONE").default("the database's, or UTC").per_job(),
        /// How text spells the values of binary columns: hex, base64 or text.
        bytes: Option<ByteSpelling> = value("SPELLING").default("hexadecimal after \\x").per_job(),
        /// The form of one column's dates or times.
        column_format: BTreeMap<String, String> = value("COLUMN=FORMAT"),
    }

    "Output" {
        /// Report what the write would do, and change nothing.
        dry_run: bool = per_run(),
    }
}

macro_rules! constructors {
    ($($name:ident => $mode:ident,)+) => {$(
        #[doc = concat!("A write in [`Mode::", stringify!($mode), "`].")]
        pub fn $name(table: impl Into<String>) -> Self {
            Self::new(table, Mode::$mode)
        }
    )+};
}

impl Write {
    /// A write to `table`, with no option. The empty name means the destination itself, where that is one table.
    pub fn new(table: impl Into<String>, mode: Mode) -> Self {
        Self::with_defaults(table.into(), mode)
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

    /// The table's name.
    pub fn table(&self) -> &str {
        &self.table
    }

    /// The mode.
    pub fn mode(&self) -> Mode {
        self.mode
    }
}
