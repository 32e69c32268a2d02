//! Takes a batch back or replaces it, and keeps the later batches.
//!
//! A repair goes back to the rows that the batch's keys had before it. It plays the batches since then twice in memory,
//! once as they were and once as they are to be, and writes the difference. Where the first result is not what the table
//! has, another writer has been at work, and the repair is refused.

mod appends;
mod chain;
mod difference;
mod keyed;
mod plan;
mod rows;
mod sandbox;
mod source;

pub(super) use self::chain::Chain;
pub(crate) use self::chain::undoing_write;
pub(super) use self::plan::RepairPlan;
