//! A snapshot that a slot has exported. The log goes on exactly where it ends.

use std::sync::Arc;

use merge_core::kit::Halt;
use merge_core::{Error, Result};
use tracing::warn;

use super::lsn::Lsn;
use super::server::connect_for_replication;
use crate::wire::{Address, Connection, code_of, protocol_error};

pub(super) struct Snapshot {
    /// The snapshot lasts as long as this stays idle, and so does a temporary slot.
    pub(super) holder: Connection,
    pub(super) name: String,
    /// It shows the transactions that have committed before this.
    pub(super) position: Lsn,
    /// The server's clock just afterwards, in microseconds since 1970.
    pub(super) time: i64,
}

impl Snapshot {
    /// Creates the `slot` of this name, or else a temporary one. The server first waits for the transactions that have written.
    pub(super) fn take(
        address: &Address,
        halt: &Arc<Halt>,
        control: &mut Connection,
        slot: Option<&str>,
    ) -> Result<Self> {
        let mut holder = connect_for_replication(address, halt)?;
        holder.heeds_stop = true;
        let [pid] = holder.row("SELECT pg_backend_pid()")?;
        let old =
            "SELECT pid FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND xact_start < now() - interval '10s'";
        if let Some([waited_for]) = control.rows::<1>(old)?.first() {
            warn!(
                "the copy waits until the source's open transactions have ended, such as that of its process {waited_for}"
            );
        }
        let slot = slot.map_or_else(|| format!("mergesink_copy_{pid} TEMPORARY"), |name| format!("\"{name}\""));
        let created = holder.row(&format!("CREATE_REPLICATION_SLOT {slot} LOGICAL pgoutput EXPORT_SNAPSHOT"));
        let [_, position, name] = created.map_err(|error: Error| match code_of(&error) {
            "53400" => error
                .with_remedy("raise max_replication_slots or drop a slot; a copy needs a second one while it lasts"),
            _ => error,
        })?;
        let [time] = control.row("SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::int8")?;
        Ok(Self { holder, name, position: Lsn::parse(&position)?, time: time.parse().map_err(|_| protocol_error())? })
    }
}
