//! What a table remembers beside its rows: its kind, its batches, its streams' positions and its history.
//!
//! `keys` lists the entries. A connector stores them as texts, and never looks into one.

mod batches;
mod digest;
mod history;
mod keys;
mod kind;
mod pages;
mod past_index;
mod position;
mod profile;
mod recalled;
mod shelf;
mod status;
mod step;

pub(crate) use self::batches::{BatchEntry, Series};
pub(crate) use self::digest::{Digest, Prefix};
pub use self::history::{PastWrite, Repair, Task};
pub(crate) use self::history::{WriteEntry, read_history, read_writes};
pub(crate) use self::keys::{
    INDEX_KEY, LAST_WRITE_KEY, PROFILE_KEY, all_streams, batch_key, checkpoint_key, expired, is_page_key, reject_key,
    series_key, stream_key, write_key,
};
pub use self::keys::{decode, encode, file_key};
pub use self::kind::TableKind;
pub(crate) use self::kind::typed_all;
pub(crate) use self::past_index::{OpenPast, RecordChange, Wanted};
pub(crate) use self::position::PositionEntry;
pub use self::position::StreamPosition;
pub(crate) use self::profile::Profile;
pub(crate) use self::recalled::Recalled;
pub use self::status::TableStatus;
pub(crate) use self::step::{Kind, Pages, Step, Trait};
