//! Turns input rows into events: cast to the table's types, checked, and put in the order in which they apply.

mod buckets;
mod cells;
mod event_chunk;
mod faults;
mod images;
mod kept;
mod keyed;
mod log_order;
mod reject;
mod reject_list;
mod summary;
mod timeline;

pub(crate) use self::buckets::Buckets;
pub(crate) use self::event_chunk::{EventChunk, cast_all, constant, constants_row, slice_row};
pub(crate) use self::faults::Faults;
pub(crate) use self::kept::{Kept, KeptPage, Shown, brought_columns, may_imply_events};
pub(crate) use self::keyed::{Events, Pick, RowRef, Step};
pub use self::reject::Reject;
pub(crate) use self::reject::as_rows;
pub(crate) use self::reject_list::{RejectLog, Rejects};
pub(crate) use self::summary::Summary;
pub(crate) use self::timeline::Timeline;
