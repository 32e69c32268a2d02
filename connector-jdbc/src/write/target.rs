//! A table that is being written: what the catalog says of it, and the definition of its stage.

use std::sync::Arc;

use merge_core::kit::sql::{Contents, Statements};
use merge_core::sql::JoinSyntax;
use merge_core::{Result, Table, TablePlan};

use crate::dialects::{ForeignKey, Interference, Location, Side, Staged, StoredColumn, Vendor};
use crate::tables::{Connection, catalog};

/// A table, and what its stage holds.
pub(crate) type Filled = (Arc<Target>, Contents);

/// How a write's stages are made.
#[derive(Clone, Copy)]
pub(crate) struct Staging {
    /// Whether other connections fill them, so that they cannot be temporary.
    pub(crate) is_shared: bool,
    /// Whether their rows are applied as steps.
    pub(crate) is_stepwise: bool,
}

/// A table under its write's lock, with its stage created. It does not change during the write.
pub(crate) struct Target {
    pub(crate) vendor: &'static dyn Vendor,
    pub(crate) plan: TablePlan,
    pub(crate) location: Location,
    /// What the ledger and the record call it, if the write keeps a record.
    pub(crate) filed: Option<Location>,
    pub(crate) table: Table,
    pub(crate) quoted: String,
    pub(crate) stage: String,
    /// Its own foreign keys.
    pub(crate) parents: Vec<ForeignKey>,
    pub(crate) interference: Interference,
    pub(super) columns: Vec<StoredColumn>,
    pub(super) is_temporary: bool,
    is_stepwise: bool,
    /// What has the stage end with the transaction, if anything does.
    drop_on_commit: Option<&'static str>,
    syntax: JoinSyntax,
}

/// The name that all shared stages of a table start with.
pub(crate) fn shared_prefix(table: &Location) -> String {
    format!("mergesink_stage_{:016x}_", table.fingerprint())
}

impl Target {
    /// The `columns` are the table's after the write's DDL.
    pub(crate) fn new(
        connection: &Connection,
        plan: TablePlan,
        location: Location,
        columns: Vec<StoredColumn>,
        filed: Option<Location>,
        staging: Staging,
    ) -> Result<Self> {
        let (vendor, options) = (connection.vendor, &connection.settings.options);
        let name = format!("{}{:.12}", shared_prefix(&location), uuid::Uuid::new_v4().simple().to_string());
        let is_named_twice = options.portable_statements && !vendor.facts().reopens_temporary_tables;
        let temporary = if staging.is_shared || is_named_twice { None } else { vendor.temporary_name(&name) };
        Ok(Self {
            vendor,
            table: catalog::table_of(&columns),
            quoted: location.quoted(vendor),
            is_temporary: temporary.is_some(),
            is_stepwise: staging.is_stepwise,
            drop_on_commit: vendor.facts().drop_on_commit.filter(|_| temporary.is_some() && !options.auto_commit),
            stage: temporary.unwrap_or_else(|| location.beside(&name).quoted(vendor)),
            parents: if plan.creates() {
                Vec::new()
            } else {
                vendor.foreign_keys(connection, &location, Side::Child)?
            },
            interference: if plan.creates() {
                Interference::default()
            } else {
                vendor.interference(connection, &location)?
            },
            syntax: if options.portable_statements { JoinSyntax::Subqueries } else { vendor.join_syntax() },
            plan,
            location,
            filed,
            columns,
        })
    }

    pub(crate) fn statements(&self) -> Statements<'_> {
        Statements::new(self.vendor, &self.table, &self.quoted, &self.stage).with_syntax(self.syntax)
    }

    /// The foreign keys by which the table refers to the `parent`.
    pub(crate) fn keys_to<'a>(&'a self, parent: &'a Location) -> impl Iterator<Item = &'a ForeignKey> {
        self.parents.iter().filter(move |key| key.parent == *parent)
    }

    /// The stage's columns for the table's.
    pub(super) fn staged_values(&self) -> Vec<Staged<'_>> {
        let written = self.columns.iter().filter(|stored| !stored.column.is_computed());
        written.map(|stored| (self.statements().stage_column(stored.column.name()), stored)).collect()
    }

    /// The stage's columns for the named ones.
    pub(super) fn staged(&self, names: &[String]) -> Vec<Staged<'_>> {
        let stored = names.iter().filter_map(|name| self.columns.iter().find(|stored| stored.column.name() == name));
        stored.map(|stored| (self.statements().stage_column(stored.column.name()), stored)).collect()
    }

    /// The stage's columns for the keys that steps change.
    pub(super) fn staged_old_key(&self) -> Vec<Staged<'_>> {
        let key = if self.is_stepwise { self.staged(self.plan.key()) } else { Vec::new() };
        key.into_iter().map(|(_, stored)| (self.statements().old_key_column(stored.column.name()), stored)).collect()
    }

    /// Whether `n` is the stage's primary key. Statements that take a range of rows each must find it without a scan.
    pub(crate) fn has_keyed_stage(&self, auto_commit: bool) -> bool {
        auto_commit || self.is_stepwise || self.vendor.facts().needs_primary_keys
    }

    /// The statement that creates the stage. `connection` must see the table.
    pub(crate) fn stage_definition(&self, connection: &Connection) -> Result<String> {
        let has_key = self.has_keyed_stage(connection.settings.options.auto_commit);
        let mut items =
            vec![format!("shape INTEGER, n BIGINT{}, k BIGINT", if has_key { " NOT NULL PRIMARY KEY" } else { "" })];
        let columns = self.staged_values().into_iter().chain(self.staged_old_key());
        items.extend(columns.map(|(name, stored)| format!("{name} {}", stored.stage_type)));
        let key: Vec<_> =
            self.staged(self.plan.key()).into_iter().map(|(name, stored)| (name, &stored.column)).collect();
        items.extend(self.vendor.stage_index(connection, &self.location, &key)?);
        Ok(self.vendor.create_stage(&self.stage, &items.join(", "), self.is_temporary)
            + self.drop_on_commit.unwrap_or_default())
    }

    /// The statement that drops the stage after the transaction, if it outlives that.
    pub(crate) fn drop_stage(&self) -> Option<String> {
        self.drop_on_commit.is_none().then(|| self.vendor.drop_stage(&self.stage, self.is_temporary))
    }

    /// Whether the database may take two of the batch's keys for one.
    pub(crate) fn may_equate_keys(&self) -> bool {
        self.staged(self.plan.key()).iter().any(|(_, stored)| !stored.compares_exactly)
    }

    /// Readies the filled stage for joins on the `key`. It blocks.
    pub(super) fn ready_stage(&self, connection: &Connection, key: &[String]) -> Result<()> {
        let (staged, old) = (self.staged(key), self.staged_old_key());
        let respell =
            |values: &[Staged], key: &[Staged]| self.vendor.respell_stage(&self.quoted, &self.stage, values, key);
        let mut statements = [respell(&self.staged_values(), &staged), respell(&old, &old)].concat();
        if !key.is_empty() {
            statements.extend(
                self.vendor.prepare_stage(&self.stage, &staged.into_iter().map(|(name, _)| name).collect::<Vec<_>>()),
            );
        }
        if self.is_stepwise {
            statements.extend(self.vendor.prepare_stage(&self.stage, &["n".to_owned()]));
        }
        statements.iter().try_for_each(|sql| connection.execute(sql, &[]).map(drop))
    }
}
