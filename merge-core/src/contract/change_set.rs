//! What every mode is lowered to: a plan for each table, and rows that carry one of five actions.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{take, take_record_batch};

use super::error::{Error, ErrorKind, Result};
use super::record::{Entries, RecordQuery};
use super::selection::Selection;
use super::steps::Steps;
use super::table::{Column, Table};

/// What to do with a row, judged against the table as it was before the write.
///
/// Keys are compared column by column, and NULL equals NULL. A key has at most one update, upsert
/// or delete, and at most one insert or upsert. Where the table holds a key several times, an
/// update or a delete reaches all of its rows.
///
/// The five are closed on purpose: a connector that ignored a sixth would lose rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Action {
    /// Delete the key's rows, if any.
    Delete,
    /// Update the key's rows, if any.
    Update,
    /// Update the key's rows, or add the row if there were none.
    Upsert,
    /// Add the row if its key had none.
    Insert,
    /// Add the row.
    Append,
}

/// Rows of a change set that share an action and their columns.
#[derive(Debug, Clone)]
pub struct Part {
    action: Action,
    rows: RecordBatch,
    update_columns: Vec<String>,
    pub(crate) steps: Option<Steps>,
    pub(crate) selection: Option<Selection>,
}

impl Part {
    pub(crate) fn new(action: Action, rows: RecordBatch, update_columns: &[String]) -> Self {
        let updates = matches!(action, Action::Update | Action::Upsert);
        let update_columns = if updates { update_columns.to_vec() } else { Vec::new() };
        Self { action, rows, update_columns, steps: None, selection: None }
    }

    /// What to do with the rows.
    pub fn action(&self) -> Action {
        self.action
    }

    /// The rows, with the table's names and types. An added row takes all these columns, and the
    /// default, else NULL, in the table's others.
    pub fn rows(&self) -> &RecordBatch {
        &self.rows
    }

    /// The columns that an update writes. If there are none, the rows reached still count as updated.
    pub fn update_columns(&self) -> &[String] {
        &self.update_columns
    }

    /// The places of the rows, if they are [single steps](TablePlan::is_stepwise).
    pub fn steps(&self) -> Option<&Steps> {
        self.steps.as_ref()
    }

    /// Which of the rows are meant, if not all are.
    pub fn selection(&self) -> Option<&Selection> {
        self.selection.as_ref()
    }

    /// The same part with only its own rows, and no [selection](Self::selection).
    ///
    /// # Errors
    /// The rows cannot be copied.
    pub fn without_selection(mut self) -> Result<Self> {
        let Some(selection) = self.selection.take() else { return Ok(self) };
        Ok(Self { rows: take_record_batch(&self.rows, selection.positions())?, ..self })
    }

    /// A part of other `rows`, with the same action and update columns.
    #[doc(hidden)]
    #[must_use]
    pub fn with_rows(&self, rows: RecordBatch) -> Self {
        Self::new(self.action, rows, &self.update_columns)
    }

    /// The named columns of its own rows, such as the plan's key.
    ///
    /// # Errors
    /// The rows lack one of them.
    pub fn columns(&self, names: &[String]) -> Result<Vec<ArrayRef>> {
        let schema = self.rows.schema_ref();
        let column = |name: &String| {
            let values = self.rows.column(schema.index_of(name)?);
            Ok(self.selection.as_ref().map_or_else(|| Ok(values.clone()), |own| take(values, own.positions(), None))?)
        };
        names.iter().map(column).collect()
    }
}

/// A batch's identity, stored with its data.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct BatchId {
    /// The name of the job's batch, or of the stream.
    pub name: String,
    /// The highest number applied under that name.
    pub number: i64,
}

/// What a write needs of one table before any row is staged.
#[derive(Debug, Clone, Default)]
pub struct TablePlan {
    pub(crate) name: String,
    pub(crate) before: Option<Table>,
    pub(crate) table: Table,
    pub(crate) key: Vec<String>,
    pub(crate) key_is_unique: bool,
    pub(crate) clears: bool,
    pub(crate) has_batch_id: bool,
    pub(crate) follows_source: bool,
    pub(crate) reads: bool,
    pub(crate) deletes_keys: bool,
    pub(crate) replaces_rows: bool,
    pub(crate) is_stepwise: bool,
    pub(crate) is_counted: bool,
    pub(crate) most_violations: usize,
    pub(crate) memory: usize,
    pub(crate) dropped: Vec<String>,
    pub(crate) renamed: Vec<(String, String)>,
    /// What was asked of the record, and its answer.
    pub(crate) recalled: Option<(RecordQuery, Entries)>,
}

impl TablePlan {
    /// A plan that asks for no change.
    pub(crate) fn for_reading(name: &str, before: Option<Table>) -> Self {
        Self {
            name: name.to_owned(),
            table: before.clone().unwrap_or_default(),
            before,
            memory: usize::MAX,
            ..Self::default()
        }
    }

    /// The table's name as the user gave it. [`Name::split`](crate::Name::split) takes it apart.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The table as it must be for the write: with its new columns, or as it is to be created.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// Whether the table is to be created. The batch ids and the record of an earlier table of its name must be forgotten.
    pub fn creates(&self) -> bool {
        self.before.is_none()
    }

    /// The columns to take out of an existing table, before any other change to it. Only a destination that declares
    /// [`with_alterations`](crate::Capabilities::with_alterations) gets any.
    pub fn dropped_columns(&self) -> &[String] {
        &self.dropped
    }

    /// The columns to rename after that, each by its old name and its new one. No new name is another's old one.
    pub fn renamed_columns(&self) -> &[(String, String)] {
        &self.renamed
    }

    /// The existing table's columns after those two steps.
    pub fn kept_columns(&self) -> Vec<Column> {
        let before = self.before.iter().flat_map(|before| &before.columns);
        let mut kept: Vec<Column> =
            before.filter(|own| !self.dropped.iter().any(|name| name == own.name())).cloned().collect();
        for (old, new) in &self.renamed {
            kept.iter_mut().filter(|column| column.name() == old).for_each(|column| column.rename(new.clone()));
        }
        kept
    }

    /// The columns to add to an existing table. They are the last of [`table`](Self::table).
    pub fn new_columns(&self) -> &[Column] {
        let kept = self.before.as_ref().map(|before| before.columns.len() - self.dropped.len());
        kept.and_then(|kept| self.table.columns.get(kept..)).unwrap_or_default()
    }

    /// The columns of an existing table that get a type which holds all of their values, as they are to be. Those must
    /// then read in that type. Needs [`Feature::WidenColumns`](crate::Feature) or `RetypeColumns`.
    pub fn widened_columns(&self) -> Vec<&Column> {
        self.table
            .columns
            .iter()
            .zip(self.kept_columns())
            .filter(|(now, before)| *now != before)
            .map(|(now, _)| now)
            .collect()
    }

    /// Whether it changes the columns of an existing table in any of those ways.
    pub fn alters(&self) -> bool {
        self.before.as_ref().is_some_and(|before| before.columns != self.table.columns) || !self.dropped.is_empty()
    }

    /// The columns that parts are matched by. Empty if there are only appends.
    pub fn key(&self) -> &[String] {
        &self.key
    }

    /// Whether a new table may take the key as its primary key: it never repeats or holds NULL.
    pub fn key_is_unique(&self) -> bool {
        self.key_is_unique
    }

    /// Whether the table is emptied before the parts apply. Every key is then absent.
    pub fn clears(&self) -> bool {
        self.clears
    }

    /// Whether the input has deletes of its own. The change set may have none, if their rows came with the same batch.
    pub fn deletes_keys(&self) -> bool {
        self.deletes_keys
    }

    /// Whether its deletes only make room for rows that take their place, so that nobody has asked for a cascade.
    pub fn replaces_rows(&self) -> bool {
        self.replaces_rows
    }

    /// Whether the parts may have [`Steps`], and the session is to find each [`Violation`](crate::Violation). Only a
    /// destination that declares [`with_steps`](crate::Capabilities::with_steps) gets such a plan.
    pub fn is_stepwise(&self) -> bool {
        self.is_stepwise
    }

    /// Whether core has counted the net effect of the steps. The session then counts only the rows that it clears.
    pub fn is_counted(&self) -> bool {
        self.is_counted
    }

    /// How many violations fail the write, so that the session need look for no more.
    pub fn most_violations(&self) -> usize {
        self.most_violations
    }

    /// Whether it is one of the many writes that follow a source, whose small files nobody else will tend.
    pub fn follows_source(&self) -> bool {
        self.follows_source
    }

    /// Whether a batch id will be looked up and stored.
    pub fn has_batch_id(&self) -> bool {
        self.has_batch_id
    }

    /// Whether the change set may depend on stored rows or on the clock. A session that would put its lock off
    /// until the commit must then take it in `begin`.
    pub fn reads(&self) -> bool {
        self.reads
    }

    /// About how many bytes of parts a session may keep in memory. The change set can be far larger.
    pub fn memory(&self) -> usize {
        self.memory
    }

    /// The part of the table's record that the write depends on. `None` if it neither reads nor changes the record.
    pub fn record_query(&self) -> Option<&RecordQuery> {
        self.recalled.as_ref().map(|(query, _)| query)
    }

    /// Checks that the record still gives the answer that this plan was made for. A session calls it once nobody
    /// else can change the record, with what that has for the [query](Self::record_query) at that moment.
    ///
    /// # Errors
    /// [`ErrorKind::Conflict`], upon which the driver plans again.
    pub fn check_record(&self, current: &Entries) -> Result<()> {
        if self.recalled.as_ref().is_none_or(|(_, entries)| entries == current) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Conflict, "another writer changed the table's record").in_table(&self.name))
    }

    /// Checks that the table is still the one that this plan was made for. A session calls it once
    /// nobody else can change the table, with what `describe` would return at that moment.
    ///
    /// # Errors
    /// [`ErrorKind::Conflict`], upon which the driver plans again.
    pub fn check_against(&self, current: Option<&Table>) -> Result<()> {
        if current == self.before.as_ref() {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Conflict, "another writer created or altered the table").in_table(&self.name))
    }
}
