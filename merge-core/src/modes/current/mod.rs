//! The modes that keep one row for a key, where the stored row has a say: through its sequence, its
//! soft delete, the cells that an event leaves unchanged, or a snapshot's need to compare with it.

mod age;
mod ahead;
mod apply;
mod condition;
mod follow;
mod late;
mod lower;
mod moves;
mod repeats;
mod rows;

pub(crate) use self::age::judge_snapshot;
pub(crate) use self::condition::Condition;
pub(super) use self::lower::lower;
