//! The rows that a write takes, and where they wait: in memory, or in a temporary file.

mod budget;
mod chunk;
mod piles;
mod reshape;
mod rows;
mod spill;
mod spool;
mod waiting;

pub(crate) use self::budget::Budget;
pub use self::chunk::Chunk;
pub(crate) use self::chunk::Origin;
pub use self::piles::{MOST_PILES, Piles, SeenKeys, in_windows};
pub(crate) use self::reshape::{ChunkChange, NewColumn, Reshaping};
pub(crate) use self::rows::Advance;
pub use self::rows::{Hint, Input, is_free_text, is_untyped};
pub(crate) use self::spill::SpillFile;
pub use self::spool::own_bytes;
pub(crate) use self::spool::{BYTES_PER_ROW, Spool, bytes_to_follow, rows_per_piece};
pub use self::waiting::WaitingChunks;
