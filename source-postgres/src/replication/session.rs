//! The start of a run: it checks the server and the tables against their checkpoints, and only then changes anything.

use std::sync::Arc;
use std::time::{Duration, Instant};

use merge_core::kit::{Checkpoint, Following, Halt, Wanted};
use merge_core::{Error, Result};

use super::catalog::{Described, describe};
use super::lsn::Lsn;
use super::slot::Slot;
use super::table::{Followed, State};
use super::{publication, server, slot};
use crate::read::{Relation, Types};
use crate::wire::{Address, Connection, code_of, quote};

/// The tables of a run, and its claim on their slot.
pub(super) struct Session {
    pub(super) control: Connection,
    pub(super) system: String,
    pub(super) slot: String,
    pub(super) has_slot: bool,
    pub(super) tables: Vec<Followed>,
    types: Types,
}

impl Session {
    pub(super) fn open(
        address: &Address,
        following: &Following,
        halt: &Arc<Halt>,
        tables: impl Iterator<Item = (Wanted, Option<Checkpoint>)>,
    ) -> Result<Self> {
        let with_state = |(wanted, checkpoint): (Wanted, Option<Checkpoint>)| {
            Ok((wanted, checkpoint.as_ref().map(State::parse).transpose()?, checkpoint))
        };
        let tables = tables.map(with_state).collect::<Result<Vec<_>>>()?;
        let slot = slot::name_of(address, following, tables.iter().filter_map(|(_, state, _)| state.as_ref()))?;
        let (mut control, system) = server::connect(address, halt)?;
        let found = slot::claim(&mut control, &slot)?;
        let flushed = server::progress(&mut control, &slot)?.flushed;
        let mut session = Self { control, system, slot, has_slot: false, tables: Vec::new(), types: Types::default() };
        for (wanted, state, checkpoint) in tables {
            let (is_behind, is_given_up) = checkpoint.map_or((false, false), |own| (own.is_behind, own.is_given_up));
            let name = wanted.write.table.clone();
            let mut table = session.find(wanted, address).map_err(|error| error.in_table(&name))?;
            (table.state, table.given_up) =
                if is_given_up { (None, state.map(|own| own.shape)) } else { (state, None) };
            if is_behind {
                table.go_stale("its last commit has no position".to_owned(), Lsn::default());
            }
            session.tables.push(table);
        }
        session.check_distinct()?;
        session.check_no_gap(found.as_ref(), flushed)?;
        for table in &mut session.tables {
            table.review(&mut session.control, flushed)?;
        }
        publication::check_no_others(
            &mut session.control,
            &session.slot,
            &session.tables.iter().map(|own| &own.relation).collect::<Vec<_>>(),
        )?;
        session.has_slot = found.as_ref().is_some_and(|slot| !slot.is_lost);
        if found.is_some_and(|slot| slot.is_lost) {
            slot::remove(&mut session.control, &session.slot)?;
        }
        Ok(session)
    }

    /// Adds the tables that the publication lacks. Returns whether it had to be created.
    pub(super) fn publish(&mut self) -> Result<bool> {
        let lacking = self.tables.iter().filter(|table| table.now.shape.membership.is_none());
        let lacking: Vec<&Relation> = lacking.map(|table| &table.relation).collect();
        if lacking.is_empty() {
            return Ok(false);
        }
        let exists = publication::exists(&mut self.control, &self.slot)?;
        publication::publish(&mut self.control, &self.slot, exists, &lacking).map(|()| !exists)
    }

    /// Looks at a table again. The log now ends at `flushed`.
    pub(super) fn refresh(&mut self, table: usize, flushed: Lsn) -> Result<()> {
        let own = &mut self.tables[table];
        let now = describe(&mut self.control, &mut self.types, &own.relation, &own.wanted, &self.slot);
        own.now = now.map_err(|error| error.in_table(&own.wanted.write.table))?;
        own.review(&mut self.control, flushed)
    }

    /// A table as another connection sees it.
    pub(super) fn describe_on(&mut self, connection: &mut Connection, table: usize) -> Result<Described> {
        let own = &self.tables[table];
        describe(connection, &mut self.types, &own.relation, &own.wanted, &self.slot)
    }

    /// The lowest place that a table has stored.
    pub(super) fn lowest_position(&self) -> Option<Lsn> {
        self.tables.iter().filter_map(|table| Some(table.state.as_ref()?.position)).min()
    }

    fn find(&mut self, wanted: Wanted, address: &Address) -> Result<Followed> {
        let relation = Relation::find(&mut self.control, wanted.origin())?;
        if !relation.is_table {
            let remedy = "replicate the tables behind it, or read it with `mergesink write`";
            return Err(Error::unsupported("it is a view or a foreign table, which has no changes of its own", remedy));
        }
        let now = describe(&mut self.control, &mut self.types, &relation, &wanted, &self.slot)?;
        let tried = self.control.run(&format!("SELECT {} FROM {} LIMIT 0", now.columns.select_list(), relation.quoted));
        tried.map_err(|error| match code_of(&error) {
            "42501" => error.with_remedy(format!(
                "run GRANT SELECT ON {} TO {1}, and if it has policies ALTER ROLE {1} BYPASSRLS",
                relation.quoted,
                quote(&address.user)
            )),
            _ => error,
        })?;
        Ok(Followed {
            wanted,
            relation,
            now,
            state: None,
            given_up: None,
            copy_at: None,
            rest: (Instant::now(), Duration::ZERO),
        })
    }

    /// The log has a change for one table only, which is a partition's highest published ancestor.
    fn check_distinct(&self) -> Result<()> {
        let mut owners = std::collections::HashMap::new();
        for (position, table) in self.tables.iter().enumerate() {
            let ids = table.now.parts.iter().map(|part| part.id).chain([table.relation.id]);
            if let Some(other) = ids.filter_map(|id| owners.insert(id, position)).find(|other| *other != position) {
                let cause =
                    format!("{} and {} have the same rows", self.tables[other].wanted.origin(), table.wanted.origin());
                return Err(Error::usage(cause, "keep one of them, or give the other a run with a --slot of its own"));
            }
        }
        Ok(())
    }

    /// The server would start at its slot's place without a word, if a table asked for an earlier one.
    fn check_no_gap(&self, slot: Option<&Slot>, flushed: Lsn) -> Result<()> {
        let name = &self.slot;
        let gap = |state: &State| match slot {
            _ if state.system != self.system => Some("it was copied from another server".to_owned()),
            _ if state.slot != *name => Some(format!("it follows the slot {}, and not {name}", state.slot)),
            None => Some(format!("the slot {name} is gone, as after --drop or a failover")),
            Some(slot) if slot.is_lost => Some(format!("the server has removed log that the slot {name} needs")),
            Some(slot) if slot.confirmed > state.position => {
                Some(format!("it has got to {}, and the slot {name} goes on from {}", state.position, slot.confirmed))
            }
            Some(_) if state.position > flushed => Some("it is ahead of the source, as after a restore".to_owned()),
            Some(_) => None,
        };
        let broken: Vec<_> =
            self.tables.iter().filter_map(|table| Some((table, gap(table.state.as_ref()?)?))).collect();
        let Some((first, reason)) = broken.first() else { return Ok(()) };
        let names: Vec<&str> = broken.iter().map(|(table, _)| table.wanted.write.table_or_all()).collect();
        Err(first.must_be_copied(reason).with_remedy(format!("run it once with --copy-again {}", names.join(","))))
    }
}
