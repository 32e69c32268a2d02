//! The slot that keeps the log for our tables: its name, its state and its end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use merge_core::kit::{Checkpoint, Following, Halt};
use merge_core::{Error, Result};
use serde::Serialize;
use twox_hash::XxHash64;

use super::lsn::Lsn;
use super::publication;
use super::table::State;
use crate::wire::{Address, Connection, Purpose, literal, protocol_error};

/// How long the server may take to notice that a killed run is gone.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// The name that the user has chosen, or else the one that the tables know, or else the one for this destination.
pub(super) fn name_of<'a>(
    address: &Address,
    following: &Following,
    states: impl IntoIterator<Item = &'a State>,
) -> Result<String> {
    let of_destination = || {
        let hash = XxHash64::oneshot(0, format!("{}\0{}", address.database(), following.destination).as_bytes());
        format!("mergesink_{hash:016x}")
    };
    let known = states.into_iter().next().map(|state| state.slot.clone());
    let name = following.slot.clone().or(known).unwrap_or_else(of_destination);
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
    if !(1..64).contains(&name.len()) || !name.bytes().all(is_plain) {
        return Err(Error::usage(
            "the slot's name is none that PostgreSQL takes",
            "use up to 63 small letters, digits and underscores",
        ));
    }
    Ok(name)
}

pub(super) struct Slot {
    /// The server sends no transaction that has committed before this.
    pub(super) confirmed: Lsn,
    /// Whether the server has removed log that it needs.
    pub(super) is_lost: bool,
    kept_from: Option<Lsn>,
    user: Option<String>,
}

pub(super) fn find(control: &mut Connection, name: &str) -> Result<Option<Slot>> {
    let found = control.rows(&format!(
        "SELECT plugin = 'pgoutput' AND database = current_database(), confirmed_flush_lsn, restart_lsn, active_pid, \
        to_jsonb(s) ->> 'wal_status' FROM pg_replication_slots s WHERE slot_name = {}",
        literal(name)
    ))?;
    let Some([is_usable, confirmed, kept_from, user, status]) = found.into_iter().next() else { return Ok(None) };
    if is_usable != "t" {
        return Err(Error::usage(format!("the slot {name} is of another database or plugin"), "choose another --slot"));
    }
    Ok(Some(Slot {
        confirmed: Lsn::parse(&confirmed).unwrap_or_default(),
        is_lost: status == "lost",
        kept_from: Lsn::parse(&kept_from).ok(),
        user: Some(user).filter(|pid| !pid.is_empty()),
    }))
}

/// Keeps other runs from the slot for as long as the connection lasts, and returns it once nobody else streams from it.
pub(super) fn claim(control: &mut Connection, name: &str) -> Result<Option<Slot>> {
    let (key, started) = (XxHash64::oneshot(0, name.as_bytes()).cast_signed(), Instant::now());
    loop {
        let is_locked = control.row(&format!("SELECT pg_try_advisory_lock({key})"))? == ["t"];
        let slot = find(control, name)?;
        let user = slot.as_ref().and_then(|slot| slot.user.clone());
        if is_locked && user.is_none() {
            return Ok(slot);
        }
        if started.elapsed() > LONGEST_WAIT {
            let by = user.map(|pid| format!(", by the server's process {pid}")).unwrap_or_default();
            let cause = format!("the slot {name} is in use{by}");
            return Err(
                Error::connection(cause, "stop the other run, or give this one a --slot of its own").transient()
            );
        }
        control.check_wanted()?;
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub(super) fn remove(control: &mut Connection, name: &str) -> Result<()> {
    control.run(&format!("SELECT pg_drop_replication_slot({})", literal(name)))
}

/// Removes the slot and the publication that tables with these checkpoints follow. Returns their name, if either was there.
///
/// # Errors
/// The slot is in use, or the server refuses.
pub fn drop_slot(address: &Address, following: &Following, checkpoints: &[Checkpoint]) -> Result<Option<String>> {
    let states = checkpoints.iter().map(State::parse).collect::<Result<Vec<_>>>()?;
    let name = name_of(address, following, &states)?;
    let mut control = Connection::open(address, Purpose::Queries, &Arc::new(Halt::default()))?;
    let (has_slot, has_publication) =
        (claim(&mut control, &name)?.is_some(), publication::exists(&mut control, &name)?);
    if has_slot {
        remove(&mut control, &name)?;
    }
    if has_publication {
        publication::remove(&mut control, &name)?;
    }
    Ok((has_slot || has_publication).then_some(name))
}

/// How a table and its slot stand to the source's log.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct SlotStatus {
    /// The slot's name.
    pub slot: String,
    /// `streaming` or `idle`, or `lost` if the table cannot go on from it.
    pub state: &'static str,
    /// The bytes of log after the table's position, whichever tables they concern.
    pub lag_bytes: u64,
    /// The bytes of log that the server keeps for the slot.
    pub held_bytes: u64,
}

/// Asks the server about the slot of a table with this checkpoint.
///
/// # Errors
/// The server cannot be reached.
pub fn slot_status(address: &Address, checkpoint: &Checkpoint) -> Result<SlotStatus> {
    let state = State::parse(checkpoint)?;
    let mut control = Connection::open(address, Purpose::Queries, &Arc::new(Halt::default()))?;
    let slot = find(&mut control, &state.slot)?;
    let end =
        Lsn::parse(&control.rows::<1>("SELECT pg_current_wal_flush_lsn()")?.first().ok_or_else(protocol_error)?[0])?;
    Ok(SlotStatus {
        state: match &slot {
            Some(slot) if slot.is_lost || slot.confirmed > state.position => "lost",
            Some(Slot { user: Some(_), .. }) => "streaming",
            Some(_) => "idle",
            None => "lost",
        },
        lag_bytes: end.bytes_since(state.position),
        held_bytes: slot.and_then(|slot| slot.kept_from).map_or(0, |from| end.bytes_since(from)),
        slot: state.slot,
    })
}
