//! The write that each portion of a source gets, from the one that the user gave for the whole of it.

use chrono::{DateTime, SecondsFormat, Utc};

use super::choices::{Duplicates, Mode, NullKeys, SchemaPolicy};
use super::log::LOG_TIME;
use super::markers::CHANGE_TYPE;
use super::write::Write;
use crate::contract::{Error, Result};

/// The column in which a feed's reader gives `u`, `d`, `-U`, `+U`, and `t` for a truncation.
pub const FEED_MARKER: &str = "__op";

/// What a source's rows mean. For a history, a copy and changes bring their times in [`LOG_TIME`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Contents {
    /// Rows for the write as it was given.
    Rows,
    /// All rows that the source had at a time, which later changes follow on from.
    Copy {
        /// That time.
        time: DateTime<Utc>,
        /// Whether the source has dropped or retyped a column, or has another key.
        has_other_columns: bool,
        /// Whether the source lets no key repeat.
        has_distinct_keys: bool,
    },
    /// Changes in their order, with their markers in [`FEED_MARKER`].
    Changes,
    /// Delta's change data feed.
    Commits,
    /// New rows of a table without a key.
    Additions,
}

impl Write {
    /// The write of a source whose changes are followed. They bring their own markers and their own order.
    ///
    /// # Errors
    /// The write cannot follow changes.
    #[doc(hidden)]
    pub fn following_changes(self, may_append: bool) -> Result<Self> {
        let options = [
            ("--op-column", self.op_column.is_some()),
            ("--sequence", !self.sequence.is_empty()),
            ("--as-of", self.as_of.is_some()),
            ("--delete-missing", self.delete_missing),
            ("--truncate", self.truncate),
        ];
        if let Some((flag, _)) = options.iter().find(|(_, is_given)| *is_given) {
            let cause = format!("{flag} has no use where the source tells its changes and their order");
            return Err(Error::usage(cause, "leave it out"));
        }
        match self.mode {
            Mode::Cdc => Ok(Self { mode: Mode::Type1, ..self }),
            Mode::Type1 | Mode::Type2 => Ok(self),
            Mode::Append if may_append => Ok(self),
            mode => Err(Error::usage(format!("mode {mode} cannot follow a source's changes"), "use cdc or type-2")),
        }
    }

    /// Whether it keeps a source's changes as rows, and does not apply them.
    #[doc(hidden)]
    pub fn logs_changes(&self) -> bool {
        self.mode == Mode::Append
    }

    /// Whether a row that comes again changes nothing.
    pub(crate) fn bears_repeats(&self) -> bool {
        !self.only_adds() && (self.mode != Mode::Type1Identity || !self.key.is_empty())
    }

    /// Whether a new table gets the input's rows as they are: with no other value, type or column.
    pub(crate) fn adds_rows_as_they_are(&self) -> bool {
        let has_own_columns = self.keeps_history() || self.soft_delete.is_some() || self.identity.is_some();
        !has_own_columns && self.table_def.is_none() && !self.is_lenient() && self.shaping_texts().next().is_none()
    }

    /// How `--copy-again` names its table.
    #[doc(hidden)]
    pub fn table_or_all(&self) -> &str {
        if self.table.is_empty() { "all" } else { &self.table }
    }

    /// The write for some `contents`. It gets the source's `key` if that has one. The table `exists` if a copy meets one.
    pub(crate) fn for_portion(&self, contents: Contents, key: Vec<String>, exists: bool) -> Self {
        let mut write = self.clone();
        if contents == Contents::Rows {
            return write;
        }
        if self.logs_changes() {
            return Self { truncate: exists, allow_empty: exists, ..write };
        }
        if !key.is_empty() {
            write.key = key;
        }
        write.in_order = true;
        if write.keeps_history() {
            write.sequence = vec![LOG_TIME.to_owned()];
        }
        let marked = |mut write: Self, column: &str| {
            write.op_column = Some(column.to_owned());
            write.mode = if write.keeps_history() { Mode::Type2 } else { Mode::Cdc };
            write
        };
        match contents {
            Contents::Changes => marked(write, FEED_MARKER).op_map("t", "truncate"),
            Contents::Commits => marked(write, CHANGE_TYPE),
            Contents::Copy { time, has_other_columns, .. } => write.for_copy(time, has_other_columns, exists),
            Contents::Additions | Contents::Rows => write.without_key(Mode::Append),
        }
    }

    fn for_copy(self, time: DateTime<Utc>, has_other_columns: bool, exists: bool) -> Self {
        let write = Self { redefine: has_other_columns && !self.keeps_history(), ..self };
        if write.keeps_history() || write.soft_delete.is_some() {
            let as_of = write.keeps_history().then(|| time.to_rfc3339_opts(SecondsFormat::Micros, true));
            return match exists {
                true => {
                    Self { delete_missing: true, allow_empty: true, max_delete_percent: Some(100.0), as_of, ..write }
                }
                false => write,
            };
        }
        match (has_other_columns && exists, write.key.is_empty()) {
            (true, _) => Self { schema: SchemaPolicy::Replace, ..write.without_key(Mode::Overwrite) },
            (false, true) => write.without_key(Mode::Overwrite),
            (false, false) => Self { truncate: exists, allow_empty: exists, ..write },
        }
    }

    fn without_key(self, mode: Mode) -> Self {
        Self {
            mode,
            key: Vec::new(),
            exclude: Vec::new(),
            in_order: false,
            null_keys: NullKeys::default(),
            duplicates: Duplicates::default(),
            ..self
        }
    }
}
