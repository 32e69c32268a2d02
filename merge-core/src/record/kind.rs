//! The roles of a table's columns: what a write learns of them, takes from them, and may not contradict.

use std::collections::BTreeSet;

use arrow::datatypes::Schema;
use serde::{Deserialize, Serialize};

use crate::bind::{Binding, BoundIndex, FLAGLESS_HISTORIES};
use crate::contract::{Column, Error, Feature, Name, Result, Table, positions};
use crate::events::{Summary, constant};
use crate::spec::{NullKeys, Prefer, Write};

const REDEFINE: &str = "or change the table's kind with --redefine";

/// The roles that writes have given a table's columns. Each member is the option of its name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TableKind {
    /// The columns that rows are matched by.
    pub key: Vec<String>,
    /// What a NULL in the key means.
    pub null_keys: NullKeys,
    /// The column that numbers rows.
    pub identity: Option<String>,
    /// If the table is a history: its `valid_from` and `valid_to`, and its `is_current` if it has one.
    pub history: Option<Vec<String>>,
    /// What that holds in a current version and in a closed one, unless it is true and false.
    pub current_flags: Vec<String>,
    /// The columns that a new version does not inherit.
    pub per_version: Vec<String>,
    /// The end of a current version.
    pub open_end: Option<String>,
    /// How long before its successor starts a version ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_gap: Option<String>,
    /// The columns whose change opens a version. None means all.
    pub track: Vec<String>,
    /// The column that a delete sets.
    pub soft_delete: Option<String>,
    /// The columns that order the rows.
    pub sequence: Vec<String>,
    /// Those of them that the table does not store.
    pub unstored_sequence: Vec<String>,
    /// Which end of the sequence wins.
    pub prefer: Prefer,
}

impl TableKind {
    /// Every name of a column in it.
    pub(super) fn names(&mut self) -> impl Iterator<Item = &mut String> {
        let Self { key, identity, history, per_version, track, soft_delete, sequence, unstored_sequence, .. } = self;
        let lists = [key, per_version, track, sequence, unstored_sequence].into_iter().chain(history);
        lists.flatten().chain(identity).chain(soft_delete)
    }

    /// The part that a column has in it, if the table cannot do without that.
    pub(crate) fn role_of(&self, column: &str) -> Option<&'static str> {
        let roles = [
            ("its key", self.key.as_slice()),
            ("its identity", self.identity.as_slice()),
            ("its versions' validity", self.history.as_deref().unwrap_or_default()),
            ("its soft deletes", self.soft_delete.as_slice()),
            ("its sequence", &self.sequence),
            ("all that it tracks", if self.track.len() == 1 { &self.track } else { &[] }),
        ];
        roles.into_iter().find(|(_, names)| names.iter().any(|name| name == column)).map(|(role, _)| role)
    }

    /// The roles whose columns the table still has.
    pub(super) fn within(mut self, table: &Table) -> Self {
        let lacks = |name: &String| table.column(name).is_none();
        if self.history.take_if(|names| names.iter().any(lacks)).is_some() {
            // The key repeats in what is left of a history.
            self = Self { identity: self.identity, ..Self::default() };
        }
        self.identity.take_if(|name| lacks(name));
        self.soft_delete.take_if(|name| lacks(name));
        self.track.retain(|name| !lacks(name));
        if self.key.iter().any(lacks) {
            self.key.clear();
        }
        self.per_version.retain(|name| !lacks(name));
        if self.history.is_none()
            && self.sequence.iter().any(|name| lacks(name) && !self.unstored_sequence.contains(name))
        {
            (self.sequence, self.unstored_sequence) = Default::default();
        }
        self
    }

    /// The kind after a write. One that only deletes may go by any columns, and so says nothing of the key.
    pub(super) fn after(&self, binding: &Binding, summary: &Summary) -> Self {
        let (write, roles) = (&binding.write, &binding.roles);
        let name = |column: Option<BoundIndex>| Some(binding.column(column?).name().to_owned());
        let mut kind = self.clone();
        if self.history.is_some() && binding.validity.is_none() {
            return kind;
        }
        kind.identity = name(roles.identity).or(kind.identity);
        if !write.has_unique_keys() {
            return kind;
        }
        let sets_key = self.key.is_empty() && (summary.brings_values || binding.before.is_none()) || write.truncate;
        if sets_key && !binding.matches_on_identity() {
            kind.key = binding.names(&roles.key);
        }
        if write.null_keys == NullKeys::Match {
            kind.null_keys = NullKeys::Match;
        }
        kind.soft_delete = name(roles.soft_delete).or(kind.soft_delete);
        if let Some(validity) = binding.validity {
            if self.history.is_none() {
                (kind.sequence, kind.prefer) = (Vec::new(), Prefer::Higher);
            }
            kind.history = Some(validity.columns().map(|column| binding.table[column].name().to_owned()).collect());
            kind.current_flags.clone_from(&write.current_flags);
            let excluded = spelt_all(&write.exclude, &binding.table);
            let unbound = binding.unbound_columns().map(|column| column.name().to_owned());
            kind.per_version = unbound
                .filter(|name| excluded.contains(name) && summary.brings_values || self.per_version.contains(name))
                .collect();
            kind.open_end.clone_from(&write.open_end);
            kind.end_gap.clone_from(&write.end_gap);
            let tracked = write.track.iter().map(|name| spelt(name, &binding.table));
            kind.track = tracked.collect();
        }
        if binding.stores_sequence() || roles.time.is_some() || binding.remembers && !roles.sequence.is_empty() {
            (kind.sequence, kind.prefer) = (binding.names(&roles.sequence), write.prefer);
            kind.unstored_sequence = binding.names(roles.sequence.iter().filter(|column| !binding.is_stored(**column)));
        }
        kind
    }

    /// The write with the options that it leaves out and the table needs. `input` has the columns that it brings,
    /// if they are known.
    ///
    /// # Errors
    /// The write would break the table's kind.
    pub(crate) fn complete(&self, given: &Write, table: &Table, input: Option<&Schema>) -> Result<Write> {
        let mut write = given.clone();
        let has = |name: &String| {
            let is_constant = given.set.keys().chain(given.slice.keys()).any(|own| spelt(own, table) == *name);
            is_constant || input.is_some_and(|input| !positions(input, [&typed(name)]).is_empty())
        };
        let is_empty = input.is_some_and(|input| input.fields().is_empty());
        if !write.keeps_history() && self.keeps_versions(&write, table, input.is_none() || is_empty, &has)? {
            return Ok(write);
        }
        self.complete_key(&mut write, table, input.is_some() && !is_empty, &has);
        if write.keeps_history() {
            self.complete_history(&mut write, table)?;
        }
        if let Some(identity) = &self.identity {
            agree("--identity", write.identity.as_slice(), std::slice::from_ref(identity), table)?;
            if write.is_keyed() {
                write.identity.get_or_insert_with(|| typed(identity));
            } else if input.is_some() && !is_empty && !has(identity) && !is_numbered(identity, table) {
                return Err(Error::schema(
                    format!("the table numbers its rows in `{identity}`, which mode {} would leave empty", write.mode),
                    format!("use --mode type-1-identity with --truncate or --delete-missing, {REDEFINE}"),
                ));
            }
        }
        if let Some(column) = &self.soft_delete {
            agree("--soft-delete", write.soft_delete.as_slice(), std::slice::from_ref(column), table)?;
            if write.takes("soft_delete") && (!has(column) || write.has_deletes() || write.delete_missing) {
                write.soft_delete.get_or_insert_with(|| typed(column));
            } else if !has(column) && !is_empty && !write.keeps_history() {
                write.set.insert(typed(column), "false".to_owned());
            }
        }
        self.complete_sequence(&mut write, table, input.is_none() || self.sequence.iter().all(has))?;
        Ok(write)
    }

    /// For a write that keeps no history: whether the table is one, whose versions the write handles as plain rows.
    ///
    /// # Errors
    /// The write would flatten a history. Without a kind, a table is one if it has the usual columns of one.
    fn keeps_versions(
        &self,
        write: &Write,
        table: &Table,
        may_bring_any: bool,
        has: &dyn Fn(&String) -> bool,
    ) -> Result<bool> {
        let history = Write::history("");
        let usual = history.validity_names().map(Vec::from);
        let known = usual.into_iter().chain(FLAGLESS_HISTORIES.map(Vec::from));
        let mut known = known.map(|names| names.iter().map(|name| spelt(name, table)).collect::<Vec<_>>());
        let may_be_history = self.key.is_empty() && !write.redefine;
        let implied = known.find(|names| may_be_history && names.iter().all(|name| table.column(name).is_some()));
        let Some(names) = self.history.as_ref().or(implied.as_ref()) else { return Ok(false) };
        let is_safe = match &self.history {
            None => may_bring_any || names.iter().any(has),
            Some(_) if write.has_unique_keys() => {
                let key = spelt_all(&write.key, table);
                key.contains(&names[0]) || self.identity.as_ref().is_some_and(|identity| key.iter().eq([identity]))
            }
            Some(_) => may_bring_any || names.iter().all(has),
        };
        if is_safe {
            return Ok(self.history.is_some());
        }
        Err(Error::schema(
            format!(
                "the table is a history, with the columns {}, and mode {} would break its versions",
                names.join(", "),
                write.mode
            ),
            format!("use --mode type-2, {REDEFINE}"),
        ))
    }

    fn complete_key(&self, write: &mut Write, table: &Table, has_columns: bool, has: &dyn Fn(&String) -> bool) {
        let key = typed_all(&self.key);
        if !write.is_keyed() {
            // A database that numbers a column also sees to it that no number repeats.
            let own = if key.is_empty() { self.identity.as_slice() } else { &self.key };
            if has_columns && !own.is_empty() && !own.iter().any(|name| is_numbered(name, table)) {
                write.key_append(if key.is_empty() && !own.iter().all(has) { key } else { typed_all(own) });
            }
        } else if write.has_unique_keys() && write.key.is_empty() {
            // Rows that bring their identity are matched by that.
            let brings_identity = write.identity.is_some() && self.identity.as_ref().is_some_and(has);
            if write.keeps_history() || !brings_identity {
                write.key = key;
            }
        }
        if write.has_unique_keys() && self.null_keys == NullKeys::Match {
            write.null_keys = NullKeys::Match;
        }
    }

    fn complete_history(&self, write: &mut Write, table: &Table) -> Result<()> {
        let Some(columns) = &self.history else { return Ok(()) };
        let options = [
            ("--valid-from", &mut write.valid_from),
            ("--valid-to", &mut write.valid_to),
            ("--is-current", &mut write.is_current),
        ];
        for ((flag, given), own) in options.into_iter().zip(columns) {
            agree(flag, given.as_slice(), std::slice::from_ref(own), table)?;
            given.get_or_insert_with(|| typed(own));
        }
        write.exclude.extend(typed_all(&self.per_version));
        if write.current_flags.is_empty() {
            write.current_flags.clone_from(&self.current_flags);
        }
        if write.track.is_empty() {
            write.track = typed_all(&self.track);
        }
        let own_gap = Write { end_gap: self.end_gap.clone(), ..Write::history("") }.end_gap_time()?;
        if write.end_gap.is_none() {
            write.end_gap.clone_from(&self.end_gap);
        } else if self.end_gap.is_some() && write.end_gap_time()? != own_gap && !write.truncate {
            return Err(disagreement("--end-gap", write.end_gap.as_slice(), self.end_gap.as_slice()));
        }
        let value = |text: &String| table.column(columns.get(1)?).and_then(|column| constant(text, column, "").ok());
        let is_own = |given: &String| {
            self.open_end
                .as_ref()
                .is_some_and(|own| own == given || value(own).is_some_and(|own| Some(own) == value(given)))
        };
        match (&write.open_end, &self.open_end) {
            (Some(given), own) if !is_own(given) && !write.truncate => Err(Error::schema(
                format!("the table's current versions end at {}, and not at {given}", own.as_deref().unwrap_or("NULL")),
                format!("leave --open-end out, {REDEFINE}"),
            )),
            _ => {
                write.open_end = write.open_end.take().or(self.open_end.clone());
                Ok(())
            }
        }
    }

    fn complete_sequence(&self, write: &mut Write, table: &Table, is_brought: bool) -> Result<()> {
        if self.sequence.is_empty() || !write.takes("sequence") {
            return Ok(());
        }
        if write.sequence.is_empty() {
            // A history has one time for each event, which may be that of the write.
            let has_other_time =
                write.keeps_history() && (write.as_of.is_some() != write.delete_missing || self.history.is_none());
            if is_brought && !has_other_time {
                write.sequence = typed_all(&self.sequence);
                write.prefer = self.prefer;
            }
        } else if !write.truncate && write.keeps_history() == self.history.is_some() {
            agree("--sequence", &write.sequence, &self.sequence, table)?;
            if write.prefer != self.prefer {
                let cause = format!("the table prefers the {} sequence", self.prefer);
                return Err(Error::schema(cause, format!("give --prefer {}, {REDEFINE}", self.prefer)));
            }
        }
        Ok(())
    }

    /// Whether the write matches by other columns than the key, so that the rows must show it to keep the key unique.
    ///
    /// # Errors
    /// No rows could show that.
    pub(crate) fn is_key_at_risk(&self, binding: &Binding, summary: &Summary) -> Result<bool> {
        let (write, key) = (&binding.write, binding.names(&binding.roles.key));
        let handles_versions = self.history.is_some() && binding.validity.is_none();
        let is_identity = binding.matches_on_identity();
        let is_same = BTreeSet::from_iter(&key) == BTreeSet::from_iter(&self.key);
        let may_break = write.has_unique_keys() && summary.brings_values && !write.truncate && !handles_versions;
        if self.key.is_empty() || is_same || !may_break || is_identity && !summary.has_unnumbered_rows {
            return Ok(false);
        }
        if is_identity {
            let own = self.key.join(",");
            let cause = format!("rows without an identity would be added, whether or not the table has their {own}");
            return Err(Error::schema(cause, format!("give --key {own}, {REDEFINE}")));
        }
        let can_be_checked = !write.keeps_history() && binding.capabilities.has(Feature::StoredRows);
        if can_be_checked { Ok(true) } else { Err(self.key_would_break(binding)) }
    }

    pub(crate) fn key_would_break(&self, binding: &Binding) -> Error {
        let (own, given) = (self.key.join(","), binding.names(&binding.roles.key).join(","));
        Error::schema(
            format!("the table was written with --key {own}, which could repeat if these rows are matched by {given}"),
            format!("leave --key out, {REDEFINE}"),
        )
    }
}

/// The table's spelling of a name that a user typed, or else the name itself.
fn spelt(name: &str, table: &Table) -> String {
    let (name, names) = (Name::parse(name), table.names());
    name.find(&names).ok().flatten().map_or(name.as_str(), |position| names[position]).to_owned()
}

fn spelt_all(names: &[String], table: &Table) -> Vec<String> {
    names.iter().map(|name| spelt(name, table)).collect()
}

/// A column's name as a user would type it.
fn typed(name: &str) -> String {
    if name.starts_with('"') { format!("\"{}\"", name.replace('"', "\"\"")) } else { name.to_owned() }
}

pub(crate) fn typed_all(names: &[String]) -> Vec<String> {
    names.iter().map(|name| typed(name)).collect()
}

fn is_numbered(name: &str, table: &Table) -> bool {
    table.column(name).is_some_and(Column::is_numbered)
}

/// Refuses an option that names other columns than the table has in that role.
fn agree(flag: &str, given: &[String], own: &[String], table: &Table) -> Result<()> {
    let given = spelt_all(given, table);
    let is_same = given.len() == own.len() && given.iter().zip(own).all(|(given, own)| given.eq_ignore_ascii_case(own));
    if given.is_empty() || is_same { Ok(()) } else { Err(disagreement(flag, &given, own)) }
}

fn disagreement(flag: &str, given: &[String], own: &[String]) -> Error {
    Error::schema(
        format!("the table was written with {flag} {}, and this write has {}", own.join(","), given.join(",")),
        format!("leave {flag} out, {REDEFINE}"),
    )
}
