//! Shares a write's memory limit out among the places where rows wait.

use std::sync::OnceLock;

use sysinfo::System;

/// One table's share of the limit, in bytes. Rows are in several forms at once, so each holder gets a small part.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Budget(usize);

impl Budget {
    /// Each table's share of the `limit`, or else of half of what the machine or the container has.
    pub(crate) fn new(limit: Option<usize>, tables: usize) -> Self {
        Self(limit.unwrap_or_else(|| machine_bytes() / 2) / tables.max(1))
    }

    /// The input that stays in memory. Rows without a key gain little from that, since they are staged as they are cast.
    pub(crate) fn input(self, is_keyed: bool) -> usize {
        if is_keyed { self.0 / 8 } else { (self.0 / 8).min(96 << 20) }
    }

    pub(crate) fn bucket(self) -> usize {
        (self.0 / 16).max(1)
    }

    pub(crate) fn session(self) -> usize {
        self.0 / 8
    }
}

fn machine_bytes() -> usize {
    static BYTES: OnceLock<u64> = OnceLock::new();
    let bytes = BYTES.get_or_init(|| {
        let mut system = System::new();
        system.refresh_memory();
        match system.total_memory() {
            // The system does not say.
            0 => 4 << 30,
            total => system.cgroup_limits().map_or(total, |limits| limits.total_memory),
        }
    });
    usize::try_from(*bytes).unwrap_or(usize::MAX)
}
