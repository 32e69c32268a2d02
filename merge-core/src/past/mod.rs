//! The events that a table remembers because its rows do not show them: deletes, repeats, partial rows, snapshots.
//!
//! The rows and these events together tell all that a late event needs to know. Where the two disagree, the rows win.

mod events;
mod prune;
mod recall;

pub(crate) use self::events::{Mask, PastEvents, PastKind, PastLayout};
pub(crate) use self::prune::prune;
pub(crate) use self::recall::{NewPast, Recall};
