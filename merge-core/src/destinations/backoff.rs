//! The waits between the attempts at something that may fail for a while.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// Waits without end that double from `first` to `longest`. Each is longer by a random part of itself, which keeps
/// writers that collided from colliding again.
pub fn backoff(first: Duration, longest: Duration) -> impl Iterator<Item = Duration> + Send + use<> {
    ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).with_jitter().without_max_times().build()
}
