//! How much of the machine the command may use.

use std::num::NonZeroUsize;

use clap::Args;
use merge_core::{Error, ErrorKind, Result};
use tokio::runtime::{Builder, Runtime};

/// The program and its buffers need about this much, however few the rows.
const LEAST_BYTES: usize = 128 << 20;

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Resources")]
pub(super) struct Resources {
    /// How many cores to use [default: all that the machine or the container has]
    #[arg(long, global = true, value_name = "N", env = "MERGESINK_THREADS")]
    threads: Option<NonZeroUsize>,
    /// About how much memory a write may use, such as 512MB or 8GB. A larger batch waits in TMPDIR [default: half of
    /// what the machine or the container has]
    #[arg(long, global = true, value_name = "SIZE", env = "MERGESINK_MEMORY_LIMIT", value_parser = bytes)]
    pub(super) memory_limit: Option<usize>,
}

impl Resources {
    pub(super) fn start_threads(self) -> Result<Runtime> {
        let failed = |error: &dyn std::error::Error| {
            Error::new(ErrorKind::Internal, format!("cannot start threads: {error}")).with_remedy("lower --threads")
        };
        if let Some(threads) = self.threads {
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

/// Has the allocator return freed memory sooner. The command's allocator keeps freed memory for a second, in which a
/// busy write piles up that of ten batches.
#[expect(unsafe_code, reason = "the allocator has no safe way to set an option")]
pub fn return_freed_memory_soon() {
    // The crate has no name for it.
    const PURGE_DELAY_MILLISECONDS: libmimalloc_sys::mi_option_t = 15;
    // SAFETY: it stores a number that the allocator only reads, and either value is a valid delay.
    unsafe { libmimalloc_sys::mi_option_set_default(PURGE_DELAY_MILLISECONDS, 10) }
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
