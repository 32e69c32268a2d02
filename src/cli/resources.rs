//! How much of the machine the command may use.

use std::num::NonZeroUsize;

use clap::Args;
use merge_core::{Error, ErrorKind, Result};
use tokio::runtime::{Builder, Runtime};

/// The program and its buffers need about this much, however few the rows.
const LEAST_BYTES: usize = 128 << 20;
/// What a thread may need for the files that it reads and writes.
const THREAD_BYTES: usize = 64 << 20;

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Resources")]
pub(super) struct Resources {
    /// How many cores to use [default: all that the machine or the container has, and one for each 64MB of
    /// --memory-limit at most]
    #[arg(long, global = true, value_name = "N", env = "MERGESINK_THREADS")]
    threads: Option<NonZeroUsize>,
    /// How much memory the command may use, such as 512MB or 8GB. A larger batch waits in TMPDIR [default: half of
    /// what the machine or the container has]
    #[arg(long, global = true, value_name = "SIZE", env = "MERGESINK_MEMORY_LIMIT", value_parser = bytes)]
    pub(super) memory_limit: Option<usize>,
}

impl Resources {
    pub(super) fn start_threads(self) -> Result<Runtime> {
        let failed = |error: &dyn std::error::Error| {
            Error::new(ErrorKind::Internal, format!("cannot start threads: {error}")).with_remedy("lower --threads")
        };
        let affordable = self.memory_limit.and_then(|limit| NonZeroUsize::new(limit / THREAD_BYTES));
        let fewer = affordable.filter(|most| std::thread::available_parallelism().is_ok_and(|cores| cores > *most));
        if let Some(threads) = self.threads.or(fewer) {
            rayon::ThreadPoolBuilder::new()
                .num_threads(threads.get())
                .build_global()
                .map_err(|error| failed(&error))?;
        }
        let mut runtime = Builder::new_multi_thread();
        runtime.worker_threads(rayon::current_num_threads()).enable_all().build().map_err(|error| failed(&error))
    }
}

/// A size, in units that are powers of 1,024 as in Docker and Java.
pub fn bytes(text: &str) -> Result<usize, &'static str> {
    match parse_size::Config::new().with_binary().parse_size(text).map(usize::try_from) {
        Ok(Ok(bytes)) if bytes >= LEAST_BYTES => Ok(bytes),
        _ => Err("give at least 128MB, as a number and a unit, such as 512MB or 1.5GB"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_the_usual_units_and_no_bare_number() {
        assert_eq!(["512MB", "512m", "512 MiB", "0.5Gi"].map(bytes), [const { Ok(512 << 20) }; 4]);
        assert!(["512", "1MB", "-1GB", "lots", "1,5GB"].map(bytes).iter().all(Result::is_err));
    }
}
