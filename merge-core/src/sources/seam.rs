//! The trait of a source, and the portions that it gives.

use std::sync::atomic::{AtomicBool, Ordering};

use arrow::datatypes::SchemaRef;

use crate::contract::{Error, ErrorKind, Result};
use crate::input::Chunk;
use crate::spec::Contents;

/// SQL for the start of a PostgreSQL table's [identity](crate::Destination::identity), which the table's id follows.
pub const POSTGRES_DATABASE_ID: &str =
    "extract(epoch FROM pg_postmaster_start_time()) || ' ' || current_database() || ' '";

/// Rows that are read as they are asked for. That may block.
pub type Chunks = Box<dyn Iterator<Item = Result<Chunk>> + Send>;

/// A database or a table that gives rows, and can go on from where each destination table has got to.
///
/// It stores nothing itself. Each method may block.
pub trait Source: Send {
    /// The name under which tables store their checkpoints. It holds no secret.
    fn name(&self) -> String;

    /// Starts from each table's checkpoint. It is called again after a lost connection.
    ///
    /// # Errors
    /// It cannot go on from there without a gap.
    fn resume(&mut self, checkpoints: Vec<Option<Checkpoint>>) -> Result<()>;

    /// The portions to write together, or `None` at the end. Each ends where it is safe to cut.
    ///
    /// # Errors
    /// If it is [transient](Error::is_transient), the caller may resume.
    fn next(&mut self) -> Result<Option<Vec<Portion>>>;

    /// Says that the last portions are committed.
    ///
    /// # Errors
    /// As for [`next`](Self::next).
    fn ack(&mut self) -> Result<()> {
        Ok(())
    }

    /// Says that the job has failed for good, so that the source can let go of what no table will ask for.
    fn abandon(&mut self) {}
}

/// How far a table has taken a source.
#[derive(Debug, Clone)]
pub struct Checkpoint {
    /// What the source gave as [`Reached::state`].
    pub state: String,
    /// Whether the rows have got further than that, as after a kill between a cluster's commit and its record.
    pub is_behind: bool,
    /// Whether the user has asked for the table to be copied again.
    pub is_given_up: bool,
}

/// How far a portion takes its table.
#[derive(Debug, Clone)]
pub struct Reached {
    /// The source's own JSON, in ASCII.
    pub state: String,
    /// The same place, for people.
    pub place: String,
}

/// Rows for one table.
#[derive(derive_more::Debug)]
#[debug("Portion({table}, {contents:?})")]
pub struct Portion {
    /// The table's position among those that were wanted.
    pub table: usize,
    /// What errors call the rows' origin.
    pub origin: String,
    /// What the rows mean.
    pub contents: Contents,
    /// The source's key, as it spells the columns.
    pub key: Vec<String>,
    /// The columns and their types. A chunk has text for a column in which a value does not fit the type.
    pub schema: SchemaRef,
    /// The rows.
    pub chunks: Chunks,
    /// It is called once all rows are read. Without it, the table stores no checkpoint.
    pub reached: Option<Box<dyn FnOnce() -> Result<Reached> + Send>>,
}

/// Tells a source's threads to end.
#[derive(Debug, Default)]
pub struct Halt {
    is_stopped: AtomicBool,
    is_cancelled: AtomicBool,
}

impl Halt {
    /// Asks a source without end to give what it has, and then to end.
    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::Relaxed);
    }

    /// Whether that has been asked.
    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Relaxed)
    }

    /// Says that nobody waits for the rows any more.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }

    /// Lets a thread go on.
    ///
    /// # Errors
    /// The reading is cancelled.
    pub fn check(&self) -> Result<()> {
        match self.is_cancelled.load(Ordering::Relaxed) {
            true => Err(Error::new(ErrorKind::Input, "the reading was cancelled")),
            false => Ok(()),
        }
    }
}
