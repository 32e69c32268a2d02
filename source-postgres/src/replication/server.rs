//! Checks that a server can be replicated from, and says how far its log has got.

use std::sync::Arc;
use std::time::{Duration, Instant};

use merge_core::kit::{Halt, POSTGRES_DATABASE_ID};
use merge_core::{Error, Result};

use super::lsn::Lsn;
use crate::read::{Relation, Scope, apply_settings};
use crate::wire::{Address, Connection, Purpose, code_of, literal, protocol_error, quote};

const OLDEST_VERSION: u32 = 12;

/// A connection for the catalog, and the id of the server's data, once the server is known to allow replication.
pub(super) fn connect(address: &Address, halt: &Arc<Halt>) -> Result<(Connection, String)> {
    let mut control = Connection::open(address, Purpose::Queries, halt)?;
    let [level, is_standby] = control.row("SELECT current_setting('wal_level'), pg_is_in_recovery()")?;
    if control.version < OLDEST_VERSION {
        return Err(Error::unsupported(format!("the source is older than PostgreSQL {OLDEST_VERSION}"), "upgrade it"));
    }
    if is_standby == "t" {
        return Err(Error::unsupported("the source is a standby", "give the URL of its primary"));
    }
    if level != "logical" {
        return Err(Error::unsupported(
            format!("the source's wal_level is {level}"),
            "run ALTER SYSTEM SET wal_level = logical and restart it, or have its host turn logical replication on",
        ));
    }
    // No setting is made until it is known that no pooler would hand it on.
    let [system] = connect_for_replication(address, halt)?.row("IDENTIFY_SYSTEM")?;
    apply_settings(&mut control, Scope::Session, false)?;
    Ok((control, system))
}

pub(super) fn connect_for_replication(address: &Address, halt: &Arc<Halt>) -> Result<Connection> {
    let explain = |error: Error| match code_of(&error) {
        "42501" => error.with_remedy(format!(
            "run ALTER ROLE {} REPLICATION, or grant it the host's role for that, such as rds_replication",
            quote(&address.user)
        )),
        "08P01" | "42601" => Error::unsupported(
            format!("the source refuses replication, as a pooler such as PgBouncer does ({})", error.reason()),
            "give the URL of the server itself",
        ),
        "53300" => error.with_remedy("raise max_wal_senders, or end another replication"),
        _ => error,
    };
    let mut connection = Connection::open(address, Purpose::Replication, halt).map_err(explain)?;
    connection.run("IDENTIFY_SYSTEM").map_err(explain)?;
    apply_settings(&mut connection, Scope::Session, false).map(|()| connection)
}

/// What a destination would know these tables by, and their partitions and parents.
///
/// # Errors
/// The server cannot be replicated from, or lacks one of them.
pub fn identities(address: &Address, tables: &[String]) -> Result<Vec<String>> {
    let (mut control, mut all) = (connect(address, &Arc::default())?.0, Vec::new());
    for name in tables {
        let relation = Relation::find(&mut control, name)?;
        let kin = format!("SELECT id FROM family UNION SELECT relid::oid FROM pg_partition_ancestors({})", relation.id);
        let sql = format!("{} SELECT {POSTGRES_DATABASE_ID} || id FROM ({kin}) kin", relation.with_family());
        all.extend(control.rows(&sql)?.into_iter().map(|[id]| id));
    }
    Ok(all)
}

/// The server's state at one moment.
pub(super) struct Progress {
    /// The end of the log that is on disk.
    pub(super) flushed: Lsn,
    /// A number that grows with each transaction that writes.
    pub(super) transactions: u64,
    /// The oldest place that the slot keeps.
    pub(super) kept_from: Lsn,
}

pub(super) fn progress(control: &mut Connection, slot: &str) -> Result<Progress> {
    let [transactions, flushed, kept_from] = control.row(&format!(
        "SELECT txid_snapshot_xmax(txid_current_snapshot()), pg_current_wal_flush_lsn(), \
        (SELECT restart_lsn FROM pg_replication_slots WHERE slot_name = {})",
        literal(slot)
    ))?;
    let flushed = Lsn::parse(&flushed)?;
    let transactions = transactions.parse().map_err(|_| protocol_error())?;
    Ok(Progress { flushed, transactions, kept_from: Lsn::parse(&kept_from).unwrap_or(flushed) })
}

/// A place after all transactions that have committed. Those that did not wait for the disk get there within three rounds
/// of the log's writer.
pub(super) fn end_of_commits(control: &mut Connection) -> Result<Lsn> {
    let sql = "SELECT pg_current_wal_insert_lsn(), setting FROM pg_settings WHERE name = 'wal_writer_delay'";
    let [inserted, delay] = control.row(sql)?;
    let deadline = Instant::now() + 3 * Duration::from_millis(delay.parse().map_err(|_| protocol_error())?);
    loop {
        let flushed = Lsn::parse(&control.row::<1>("SELECT pg_current_wal_flush_lsn()")?[0])?;
        if flushed >= Lsn::parse(&inserted)? || Instant::now() > deadline {
            return Ok(flushed);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}
