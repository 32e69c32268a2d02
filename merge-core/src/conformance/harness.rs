//! What a connector supplies to be tested.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use serde_json::Value;

use crate::contract::{Destination, Result};

/// The result of a harness's own work. Any error fails the case.
pub type HarnessResult<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// How much a result says about the real thing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, derive_more::Display)]
#[non_exhaustive]
pub enum Backend {
    /// The server or storage that users run.
    #[display("real")]
    Real,
    /// Somebody else's imitation of it.
    #[display("emulator")]
    Emulator,
    /// A stand-in written for tests.
    #[display("test double")]
    TestDouble,
}

/// Connects the suite to one backend.
///
/// Cases run in parallel, each in a `place` of its own: a name of lower-case letters, digits and
/// underscores, for the harness to make a folder, schema or database of. Table names are literal,
/// with no quoting. Seed and read back by a route other than the connector wherever there is one,
/// or a fault made both ways goes unseen.
#[async_trait]
pub trait Harness: Send + Sync + 'static {
    /// The backend's name in test names and reports.
    fn name(&self) -> String;

    /// Whether it is the real thing.
    fn backend(&self) -> Backend;

    /// How many random feeds each mode gets. A fast backend tests the modes themselves on many more.
    fn random_feeds(&self) -> usize {
        if self.backend() == Backend::TestDouble { 150 } else { 12 }
    }

    /// Makes an empty place. It comes before any other call for that place.
    async fn create_place(&self, place: &str) -> HarnessResult<()> {
        let _ = place;
        Ok(())
    }

    /// A destination for the place, which shares no connection with earlier ones.
    async fn destination(&self, place: &str) -> HarnessResult<Arc<dyn Destination>>;

    /// Creates a table with these rows and no key. Fields that are not nullable become required columns.
    async fn seed(&self, place: &str, table: &str, rows: RecordBatch) -> HarnessResult<()>;

    /// All rows and columns of a table, or `None` if there is none. Any types will do that cast
    /// exactly to the expected ones, text among them.
    async fn read_back(&self, place: &str, table: &str) -> HarnessResult<Option<RecordBatch>>;

    /// Drops a table the way a user would, behind the connector's back.
    async fn drop_table(&self, place: &str, table: &str) -> HarnessResult<()>;

    /// Removes the place after its case, whatever the outcome.
    async fn remove_place(&self, place: &str) -> HarnessResult<()> {
        let _ = place;
        Ok(())
    }

    /// Cases for this backend alone, each as a group's name and the text of a case file.
    fn own_cases(&self) -> Vec<(&'static str, &'static str)> {
        Vec::new()
    }

    /// Runs the `script` that one of those starts from, in the backend's own language.
    async fn run_script(&self, place: &str, script: &str) -> HarnessResult<()> {
        let _ = (place, script);
        Err("the harness runs no scripts".into())
    }

    /// Has a front end make a case's write in place of this library, and gives its answer. The request has the `write`,
    /// whether to `undo` it, and the `rows` as an Arrow stream in hexadecimal. The answer has a `table` or an `error`.
    #[doc(hidden)]
    async fn write_by_front_end(
        &self,
        place: &str,
        request: &(dyn Fn() -> HarnessResult<Value> + Sync),
    ) -> HarnessResult<Option<Value>> {
        let _ = (place, request);
        Ok(None)
    }

    /// Why no case can run, such as a server that is not configured. All then report "not run".
    fn unavailable(&self) -> Option<String> {
        None
    }

    /// The backend's known gaps, each as `GROUP::CASE` and a reason. Such a case reports "not run"
    /// for as long as it fails, and fails once it passes.
    fn gaps(&self) -> Vec<(&'static str, &'static str)> {
        Vec::new()
    }
}
