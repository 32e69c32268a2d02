//! What sources share: their trait, the way of their portions into tables, their checkpoints, and cursors.

mod checkpoints;
mod cursor;
mod extraction;
mod intake;
mod seam;
mod text_rows;
mod wanted;

pub use self::cursor::{Cursor, Floor};
pub use self::extraction::{Extraction, SendRows, on_threads};
pub use self::intake::{Intake, stored_checkpoint};
pub use self::seam::{Checkpoint, Chunks, Halt, POSTGRES_DATABASE_ID, Portion, Reached, Source};
pub use self::text_rows::{TextRows, typed};
pub use self::wanted::{Following, Wanted};
