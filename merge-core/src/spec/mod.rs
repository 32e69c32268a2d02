//! What a user asks of a write: its options, the rules between them, and what they mean.

mod choices;
mod declare;
mod log;
mod lookup;
mod markers;
mod meaning;
mod replay;
mod rules;
mod sourced;
mod tasks;
mod write;

pub use self::choices::{ByteSpelling, DecimalMark, Duplicates, Mode, Names, NullKeys, OnError, Prefer, SchemaPolicy};
pub use self::declare::{Declaration, Declared, Entry, Kind, OptionType, Reach};
pub use self::log::{LOG_POSITION, LOG_TIME, LogPosition};
pub use self::lookup::Lookup;
pub use self::markers::UNAVAILABLE;
pub(crate) use self::markers::{
    COMMIT_VERSION, Event, Markers, describes_feed, is_delta_feed, unknown_marker, without_placeholders,
};
pub(crate) use self::replay::REPLAY_MARKER;
pub(crate) use self::rules::{MEND_THE_INPUT, marker_is_key};
pub use self::sourced::{Contents, FEED_MARKER};
pub use self::write::Write;
