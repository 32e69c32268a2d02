//! The tables of one slot as a source: first the copies that are due, and then stretches of the log.

use std::sync::Arc;

use merge_core::kit::{Checkpoint, Extraction, Following, Halt, Portion, Source, Wanted};
use merge_core::{Error, ErrorKind, Result};
use tracing::warn;

use super::lsn::Lsn;
use super::receiver::{Plan, Receiver};
use super::server::{self, connect_for_replication};
use super::session::Session;
use super::snapshot::Snapshot;
use super::stretch::Stretch;
use super::table::State;
use super::{publication, slot};
use crate::read::{Scan, Scope, apply_settings, begin_reading};
use crate::wire::{Address, Connection, Purpose, code_of};

/// The name under which tables store their position.
pub const REPLICATION: &str = "replication";

/// Copies tables, and then follows their changes.
#[derive(derive_more::Debug)]
#[debug("Replicator({address:?})")]
pub struct Replicator {
    address: Address,
    following: Following,
    wanted: Vec<Wanted>,
    halt: Arc<Halt>,
    /// Where a run that ends by itself does so.
    goal: Option<Lsn>,
    /// What this run has created on the server, while no table depends on it.
    created: Created,
    run: Option<Run>,
}

#[derive(Default)]
struct Created {
    name: String,
    has_slot: bool,
    has_publication: bool,
}

/// What lasts until a connection is lost.
struct Run {
    /// First, so that the slot is free before the claim on it goes.
    receiver: Option<Receiver>,
    /// With the tables that are to be copied under it.
    snapshot: Option<(Snapshot, Vec<usize>)>,
    session: Session,
    /// All transactions before this are committed, in every table that is not due for a copy.
    reached: Lsn,
    has_ended: bool,
    /// What holds once the last portions are committed: the tables' states, each with whether it has had rows, and `reached`.
    pending: (Vec<(usize, State, bool)>, Lsn),
}

impl Replicator {
    /// It connects when it is resumed.
    pub fn new(address: Address, following: Following, wanted: Vec<Wanted>, halt: Arc<Halt>) -> Self {
        Self { address, following, wanted, halt, goal: None, created: Created::default(), run: None }
    }

    fn next_of(&mut self, run: &mut Run) -> Result<Option<Vec<Portion>>> {
        loop {
            let tables = run.session.tables.iter().enumerate();
            let due: Vec<usize> =
                tables.filter(|(_, own)| own.is_copy_due(run.reached)).map(|(table, _)| table).collect();
            if run.has_ended && (due.is_empty() || self.halt.is_stopped()) {
                return Ok(None);
            }
            let portions = match due.is_empty() {
                true => self.stream(run)?,
                false => self.copy(run, due)?.into_iter().collect(),
            };
            if !portions.is_empty() {
                return Ok(Some(portions));
            }
        }
    }

    /// The copy of one of the tables that are `due`, unless it has been altered since the snapshot.
    fn copy(&mut self, run: &mut Run, due: Vec<usize>) -> Result<Option<Portion>> {
        let session = &mut run.session;
        (run.receiver, run.has_ended) = (None, false);
        let (snapshot, mut waiting) = match run.snapshot.take().filter(|(_, waiting)| !waiting.is_empty()) {
            Some(taken) => taken,
            None => (self.take_snapshot(session)?, due),
        };
        let table = waiting.remove(0);
        let mut leader = Connection::open(&self.address, Purpose::Queries, &self.halt)?;
        leader.heeds_stop = true;
        apply_settings(&mut leader, Scope::Session, false)?;
        begin_reading(&mut leader, Some(&snapshot.name))?;
        let relation = session.tables[table].relation.clone();
        relation.lock(&mut leader, true).map_err(|error| match code_of(&error) {
            "42501" => error.with_remedy("grant SELECT on the whole table, and leave columns out with `skip_columns`"),
            _ => error,
        })?;
        let progress = server::progress(&mut session.control, &session.slot)?;
        session.refresh(table, progress.flushed)?;
        if session.describe_on(&mut leader, table)?.shape != session.tables[table].now.shape {
            snapshot.holder.close();
            return Ok(None);
        }

        let own = &session.tables[table];
        let columns = own.now.columns.clone();
        let scan = Scan {
            sql: format!("SELECT {} FROM {}", columns.select_list(), relation.quoted),
            whole_table: Some(relation),
            extraction: Extraction::new(Arc::clone(&columns.schema), None),
            columns,
        };
        let state = State {
            system: session.system.clone(),
            slot: session.slot.clone(),
            position: snapshot.position,
            copied_at: snapshot.position,
            time: own.state.as_ref().map_or(snapshot.time, |old| old.time.max(snapshot.time)),
            transactions: (snapshot.position >= progress.flushed).then_some(progress.transactions),
            shape: own.now.shape.clone(),
            additions: Vec::new(),
            staleness: None,
        };
        let portion = own.copy_portion(table, scan.start(leader, &self.address)?, &state, &progress)?;
        run.pending = (vec![(table, state, true)], run.reached);
        match waiting.is_empty() {
            true => snapshot.holder.close(),
            false => run.snapshot = Some((snapshot, waiting)),
        }
        Ok(Some(portion))
    }

    /// That of the new slot, or of a temporary one.
    fn take_snapshot(&mut self, session: &mut Session) -> Result<Snapshot> {
        self.created.name.clone_from(&session.slot);
        self.created.has_publication |= session.publish()?;
        let new_slot = (!session.has_slot).then_some(session.slot.as_str());
        self.created.has_slot |= new_slot.is_some();
        let snapshot = Snapshot::take(&self.address, &self.halt, &mut session.control, new_slot)?;
        session.has_slot = true;
        let flushed = snapshot.position;
        (0..session.tables.len()).try_for_each(|table| session.refresh(table, flushed)).map(|()| snapshot)
    }

    /// The portions of the next stretch. There may be none.
    fn stream(&mut self, run: &mut Run) -> Result<Vec<Portion>> {
        let receiver = match &mut run.receiver {
            Some(receiver) => receiver,
            None => {
                let receiver = self.start_receiver(run)?;
                run.receiver.insert(receiver)
            }
        };
        let Stretch { mut tables, end, time, is_last } = receiver.next()?;
        let session = &mut run.session;
        let progress = server::progress(&mut session.control, &session.slot)?;
        for (table, backlog) in tables.iter_mut().enumerate() {
            session.refresh(table, progress.flushed)?;
            backlog
                .iter_mut()
                .try_for_each(|backlog| session.tables[table].review_changes(backlog, progress.flushed))?;
        }
        // A history that is stale is copied before the run ends.
        self.goal = self.goal.map(|goal| session.tables.iter().filter_map(|own| own.copy_at).fold(goal, Lsn::max));
        let ends_run = is_last && (self.halt.is_stopped() || self.goal.is_some_and(|goal| end >= goal));

        let (mut portions, mut states) = (Vec::new(), Vec::new());
        for (table, (own, backlog)) in session.tables.iter().zip(tables).enumerate() {
            let Some(old) = own.state.as_ref().filter(|_| !own.is_copy_due(run.reached)) else { continue };
            if backlog.is_some() || own.holds_slot_back(end, &progress, ends_run) {
                let transactions = (end >= progress.flushed).then_some(progress.transactions);
                let state = State { position: end, time: old.time.max(time), transactions, ..old.clone() };
                let has_rows = backlog.is_some();
                portions.push(own.changes_portion(table, backlog, &state, &progress)?);
                states.push((table, state, has_rows));
            }
        }
        (run.pending, run.has_ended) = ((states, end), ends_run);
        if portions.is_empty() {
            self.acknowledge(run);
        }
        if is_last && !ends_run {
            run.receiver = None;
        }
        Ok(portions)
    }

    fn start_receiver(&mut self, run: &mut Run) -> Result<Receiver> {
        let session = &mut run.session;
        if self.following.until_idle && self.goal.is_none() {
            self.goal = Some(server::end_of_commits(&mut session.control)?);
        }
        let states = || session.tables.iter().filter_map(|table| Some((table.relation.id, table.state.as_ref()?)));
        let lowest = session.lowest_position().unwrap_or_default();
        run.reached = run.reached.max(lowest);
        // A server that decodes across a table's publishing may go on taking it for unpublished, so the stream starts anew
        // where its copy ends.
        let next_copy = states().map(|(_, state)| state.copied_at).filter(|place| *place > run.reached).min();
        let plan = Plan {
            slot: session.slot.clone(),
            tables: states().map(|(id, state)| (id, state.position)).collect(),
            start: run.reached,
            goal: next_copy.into_iter().chain(self.goal).min(),
            following: self.following.clone(),
        };
        let receiver = Receiver::start(connect_for_replication(&self.address, &self.halt)?, plan)?;
        // Nobody else can move the slot from now on.
        if slot::find(&mut session.control, &session.slot)?.is_none_or(|slot| slot.confirmed > lowest) {
            return Err(Error::connection("another program has moved the slot", "run it again").transient());
        }
        receiver.confirm(lowest);
        Ok(receiver)
    }

    fn acknowledge(&mut self, run: &mut Run) {
        let (states, reached) = std::mem::take(&mut run.pending);
        for (table, state, has_rows) in states {
            let own = &mut run.session.tables[table];
            own.copy_at = own.copy_at.filter(|_| state.staleness.is_some());
            (own.state, own.given_up) = (Some(state), None);
            own.note_commit(has_rows, self.following.flush_interval);
            self.created = Created::default();
        }
        run.reached = run.reached.max(reached);
        if let Some((receiver, lowest)) = run.receiver.as_ref().zip(run.session.lowest_position()) {
            receiver.confirm(lowest);
        }
    }

    /// Removes what this run has created. It goes on after a request to stop.
    fn remove_created(&self) -> Result<()> {
        let Created { name, has_slot, has_publication } = &self.created;
        let mut control = Connection::open(&self.address, Purpose::Queries, &Arc::default())?;
        if slot::claim(&mut control, name)?.is_some() && *has_slot {
            slot::remove(&mut control, name)?;
        }
        if *has_publication { publication::remove(&mut control, name) } else { Ok(()) }
    }
}

impl Source for Replicator {
    fn name(&self) -> String {
        REPLICATION.to_owned()
    }

    fn resume(&mut self, checkpoints: Vec<Option<Checkpoint>>) -> Result<()> {
        self.run = None;
        if checkpoints.iter().flatten().any(|checkpoint| !checkpoint.is_given_up) {
            self.created = Created::default();
        }
        let session =
            Session::open(&self.address, &self.following, &self.halt, self.wanted.iter().cloned().zip(checkpoints))?;
        let (reached, pending) = (session.lowest_position().unwrap_or_default(), Default::default());
        self.run = Some(Run { receiver: None, snapshot: None, session, reached, has_ended: false, pending });
        Ok(())
    }

    fn next(&mut self) -> Result<Option<Vec<Portion>>> {
        let mut run =
            self.run.take().ok_or_else(|| Error::new(ErrorKind::Internal, "the source has not been resumed"))?;
        let portions = self.next_of(&mut run)?;
        self.run = portions.is_some().then_some(run);
        Ok(portions)
    }

    fn ack(&mut self) -> Result<()> {
        if let Some(mut run) = self.run.take() {
            self.acknowledge(&mut run);
            self.run = Some(run);
        }
        Ok(())
    }

    fn abandon(&mut self) {
        self.run = None;
        if (self.created.has_slot || self.created.has_publication)
            && let Err(error) = self.remove_created()
        {
            warn!("the slot {} may hold the source's log back until --drop removes it: {error}", self.created.name);
        }
    }
}
