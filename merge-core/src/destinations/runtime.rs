//! Helps async code with what would hold the runtime up: work that blocks, and waits between attempts.

use backon::{BackoffBuilder, ExponentialBuilder};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::task::spawn_blocking;
use tracing::Span;

use crate::contract::{BatchStream, Batches, Result};

/// Runs `work` on a thread that may block, within the caller's span.
///
/// # Errors
/// Those of the work, or its panic.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let span = Span::current();
    spawn_blocking(move || span.in_scope(work)).await?
}

/// The batches as a stream. Each is read when it is asked for, on a thread that may block.
pub fn stream_of(batches: Batches) -> BatchStream {
    let next = |mut batches: Batches| blocking(move || Ok(batches.next().transpose()?.map(|rows| (rows, batches))));
    stream::try_unfold(batches, next).boxed()
}

/// What `work` makes of each batch, on a thread that may block.
pub fn map_blocking<B: Send + 'static, T: Send + 'static>(
    batches: BoxStream<'static, Result<B>>,
    work: impl Fn(B) -> Result<T> + Send + Sync + 'static,
) -> BoxStream<'static, Result<T>> {
    let work = Arc::new(work);
    let of_batch = move |rows| {
        let work = Arc::clone(&work);
        blocking(move || work(rows))
    };
    batches.and_then(of_batch).boxed()
}

/// Waits without end that double from `first` to `longest`. Each is longer by a random part of itself, which keeps
/// writers that collided from colliding again.
pub fn backoff(first: Duration, longest: Duration) -> impl Iterator<Item = Duration> + Send + use<> {
    ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).with_jitter().without_max_times().build()
}
