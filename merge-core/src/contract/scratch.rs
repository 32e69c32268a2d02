//! What a connector supplies so that the conformance suite can run on a user's own account.

use std::sync::Arc;

use async_trait::async_trait;

use super::destination::Destination;
use super::error::Result;

/// Makes and removes places of their own, such as schemas or folders, beside a destination's tables.
///
/// A place's name is lower-case letters, digits and underscores, and is never that of anything else.
#[async_trait]
pub trait Scratch: Send + Sync + 'static {
    /// Makes an empty place.
    async fn create(&self, place: &str) -> Result<()>;

    /// A destination whose tables are all in the place, and that shares no connection with another.
    async fn open(&self, place: &str) -> Result<Arc<dyn Destination>>;

    /// Drops one of its tables, as a user would.
    async fn drop_table(&self, place: &str, table: &str) -> Result<()>;

    /// Removes the place with all that it holds.
    async fn remove(&self, place: &str) -> Result<()>;

    /// The cases that cannot be tried there, each as `GROUP::CASE` and a reason.
    fn gaps(&self) -> Vec<(&'static str, &'static str)> {
        Vec::new()
    }
}

/// The gaps of a destination that creates no integer column of 16 bits, for this `reason`.
pub const fn small_integer_gaps(reason: &str) -> [(&str, &str); 2] {
    [
        ("values::an_integer_that_overflows_is_a_bad_row", reason),
        ("identity::running_out_of_numbers_is_refused", reason),
    ]
}
