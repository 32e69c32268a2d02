//! Helpers that this project's own connectors and command share.
//!
//! **Unstable.** Anything here may change or go in any release.

mod secret_file;
#[cfg(feature = "sql")]
pub mod sql;

pub use self::secret_file::read_secret;
pub use crate::cast::{
    cast_exactly, cast_stored, clock_text, common_type, has_old_dates, marks_old_calendar, pad, plain_type,
    spell_with_extremes,
};
pub use crate::contract::{BrokenRule, RowRules, Scratch, hash_keys, small_integer_gaps};
pub use crate::contract::{DEEPEST_NESTING, MOST_COLUMNS, has_stray_password, is_within_depth, redact, redact_reply};
pub use crate::destinations::{backoff, blocking, map_blocking, stream_of};
pub use crate::input::{
    Hint, MOST_PILES, Piles, SeenKeys, WaitingChunks, in_windows, is_free_text, is_untyped, own_bytes,
};
pub use crate::record::{decode, encode, file_key};
pub use crate::shape::{
    ColumnPath, Expression, Family, Fault, Faults, Language, OpenText, Operand, Typing, member, row_by_row, where_is,
};
pub use crate::sources::{
    Checkpoint, Chunks, Cursor, Extraction, Floor, Following, Halt, Intake, POSTGRES_DATABASE_ID, Portion, Reached,
    SendRows, Source, TextRows, Wanted, on_threads, stored_checkpoint, typed,
};
pub use crate::spec::{
    Contents, Declaration, Declared, Entry, FEED_MARKER, Kind, LOG_POSITION, LOG_TIME, LogPosition, OptionType, Reach,
    UNAVAILABLE,
};
pub use crate::{declare_choice, declare_options};
