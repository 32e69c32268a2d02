//! One table's transaction, as staged Parquet and one MERGE on the cluster.

use std::sync::Arc;

use arrow::array::RecordBatch;
use merge_core::kit::sql::{Shape, Statements};
use merge_core::{
    Action, BatchId, Batches, Counts, Entries, Error, ErrorKind, Lookups, Part, RecordUpdate, Result, TablePlan,
    Transaction,
};
use merge_lake::storage::UncommittedFiles;
use merge_lake::table::{Races, conflict};
use merge_lake::write::View;
use serde_json::json;
use tokio::sync::watch;
use uuid::Uuid;

use super::engine::{BATCH_NAME, BATCH_NUMBER, Cluster};
use super::reads::{Reads, first_number};
use super::runner::{Landed, Runner, find_landed};
use super::sql::{self, Spark, Stored};
use super::stage::Stage;
use super::take_back::take_back;
use crate::format::Properties;
use crate::log::{Commit, Definition, Log, MERGE_MARK, Version, manifests};

const RACED: &str =
    "the rows are committed, but another writer got in before their record, and may have had later events";

pub(crate) struct ClusterWrite {
    /// First, so that its job has ended before the stages go.
    runner: Runner,
    plan: TablePlan,
    log: Arc<Log>,
    view: View<Version>,
    definition: Definition,
    reads: Reads,
    stage: Stage,
    shapes: Vec<Shape>,
    batch: Option<BatchId>,
    record: Option<(RecordUpdate, Entries)>,
    /// Its dropping cancels the runner's statement.
    is_wanted: Option<watch::Sender<()>>,
}

impl ClusterWrite {
    /// Whether the cluster runs this write. Any other reads no stored row, and staging its rows would be as much work as writing them to the table.
    pub(crate) fn is_for(plan: &TablePlan) -> bool {
        !plan.creates() && !plan.clears() && !plan.key().is_empty()
    }

    pub(crate) fn begin(cluster: &Cluster, log: Arc<Log>, plan: TablePlan, properties: &Properties) -> Result<Self> {
        let base = log.latest()?.ok_or_else(|| conflict("dropped the table"))?;
        plan.check_against(Some(&base.layout.table))?;
        let definition = Definition::new(Some(&base), &plan, properties)?;
        if definition.rules.is_some() {
            let cause = "a cluster cannot merge into a table with constraints or generated columns";
            return Err(Error::unsupported(cause, "write without the option `engine`"));
        }
        // Spark does not move the high-water mark past values that it is given.
        if let Some(column) = plan.table().columns().iter().find(|column| column.is_numbered()) {
            return Err(Error::unsupported(
                "a cluster cannot merge into a table with an identity column",
                "write without the option `engine`",
            )
            .in_column(column.name()));
        }
        cluster.check_table(&base)?;
        let (is_wanted, wanted) = watch::channel(());
        let runner = Runner { session: cluster.session()?, wanted, location: log.storage.to_string() };
        let stored = Stored {
            relation: format!("{} VERSION AS OF {}", runner.target(), base.number()),
            table: plan.table().clone(),
            column_count: base.layout.table.columns().len(),
        };
        Ok(Self {
            reads: Reads::new(stored, Arc::clone(&log.storage)),
            stage: Stage::new(&log.storage, plan.table()),
            view: View::new(Some(base), &plan),
            runner,
            plan,
            log,
            definition,
            shapes: Vec::new(),
            batch: None,
            record: None,
            is_wanted: Some(is_wanted),
        })
    }

    /// Refuses a new row that lacks a required column. Only the table knows whether a row is new.
    fn check_required_columns(&self) -> Result<()> {
        let (table, target, staged) = (self.plan.table(), self.runner.target(), self.stage.relation());
        let adding = self.shapes.iter().enumerate().filter(|(_, shape)| shape.action >= Action::Upsert);
        for (number, shape) in adding {
            let mut required = table.columns().iter().filter(|column| !column.field().is_nullable());
            let Some(lacking) = required.find(|column| !shape.columns.iter().any(|name| name == column.name())) else {
                continue;
            };
            let count = Statements::new(&Spark, table, &target, &staged).count_new(number, shape);
            if first_number(&self.runner.run(count, Some(&self.stage))?) != Some(0) {
                return Err(Error::bad_row(
                    "a new row has no value for a required column",
                    "add the column to the input",
                )
                .in_column(lacking.name()));
            }
        }
        Ok(())
    }

    /// Commits a changed definition, the `batches` and the `record`, if there is any of them. Returns the version after that.
    fn commit_without_rows(&mut self, batches: Vec<BatchId>, record: Option<(RecordUpdate, Entries)>) -> Result<u64> {
        let operation = if self.plan.new_columns().is_empty() { "SET TBLPROPERTIES" } else { "ADD COLUMNS" };
        let commit = Commit { operation: (operation, json!({})), batches, record, ..Commit::default() };
        let (uncommitted, mut races) = (UncommittedFiles::new(Arc::clone(&self.log.storage)), Races::default());
        loop {
            self.view.follow(self.log.latest()?)?;
            if commit.write(self.view.base.as_deref(), &self.definition, &uncommitted)? {
                return Ok(self.view.base.as_ref().map_or(0, |base| base.number()));
            }
            races.lost()?;
        }
    }

    fn statement(&self, mark: &str) -> String {
        let (table, target) = (self.plan.table(), self.runner.target());
        let now = Stored { relation: target.clone(), table: table.clone(), column_count: table.columns().len() };
        let source = sql::guarded(self.stage.relation(), &self.reads.changes(&now));
        let shapes: Vec<_> = self.shapes.iter().enumerate().collect();
        // The condition is all of a statement that every engine copies into the log. Spark logs it as its
        // optimiser has left it, so the mark must depend on a column.
        let is_marked = format!("CAST(s.shape AS STRING) <> '{mark}'");
        Statements::new(&Spark, table, &target, &source).merge_also_on(&shapes, &is_marked)
    }

    fn remembers_events(&self) -> bool {
        self.record.as_ref().is_some_and(|(update, _)| update.remembers_events())
    }

    /// The batch id that the MERGE commits. That of a write which remembers events waits for the record, so that the
    /// write is repeated until both are in.
    fn batch_of_merge(&self) -> Option<&BatchId> {
        self.batch.as_ref().filter(|_| !self.remembers_events())
    }

    /// Adds the record of a MERGE that has `landed`, in a commit of its own. An engine commits no file of ours.
    fn record_after(&self, landed: &Landed) -> Result<()> {
        let Some((update, recalled)) = self.record.clone() else { return Ok(()) };
        let commit = Commit {
            operation: ("SET TBLPROPERTIES", json!({})),
            batches: self.batch.iter().filter(|_| self.remembers_events()).cloned().collect(),
            record: Some((update.of_commit(landed.counts, landed.version), recalled)),
            ..Commit::default()
        };
        let recalled_from = self.view.base.as_ref().map_or(Ok(None), |base| base.pointer())?;
        let (uncommitted, mut races) = (UncommittedFiles::new(Arc::clone(&self.log.storage)), Races::default());
        loop {
            let latest = self.log.latest()?.ok_or_else(|| conflict("dropped the table"))?;
            if self.remembers_events() && latest.pointer()? != recalled_from {
                return Err(conflict("wrote between the MERGE and its record"));
            }
            if let Some(query) = self.plan.record_query() {
                self.plan.check_record(&latest.record(query)?)?;
            }
            if commit.write(Some(&latest), &Definition::unchanged(&latest), &uncommitted)? {
                return Ok(());
            }
            races.lost()?;
        }
    }

    /// Takes back a MERGE whose record has lost a race, if it can. Returns whether a redo gives the right rows, as it
    /// also does if the rival's record came after the MERGE.
    fn make_redoable(&self, landed: &Landed) -> Result<bool> {
        // A redo would find that batch id, and do nothing.
        if self.batch_of_merge().is_some() {
            return Ok(false);
        }
        if take_back(&self.log, landed.version)? {
            return Ok(true);
        }
        let (Some(merged), Some(query)) = (self.log.at(Some(landed.version))?, self.plan.record_query()) else {
            return Ok(false);
        };
        Ok(self.plan.check_record(&merged.record(query)?).is_ok())
    }

    /// The commit, or `None` if the engine found nothing to commit.
    fn merge(&mut self) -> Result<Option<Landed>> {
        let (since, mark) =
            (self.commit_without_rows(Vec::new(), None)?, format!("{MERGE_MARK}{}", Uuid::new_v4().simple()));
        if let Some(batch) = self.batch_of_merge() {
            self.runner.session.set(&[(BATCH_NAME, &batch.name), (BATCH_NUMBER, &batch.number.to_string())])?;
        }
        let answer = self.runner.run(self.statement(&mark), Some(&self.stage));
        let unknown = |cause: String| {
            Error::new(ErrorKind::CommitUnknown, cause).with_remedy("see the table's history before running it again")
        };
        let landed = find_landed(&self.log, since, &mark).map_err(|error| unknown(error.to_string()))?;
        match (landed, answer) {
            (Some(landed), _) if self.batch_of_merge().is_none_or(|batch| landed.batch_names.contains(&batch.name)) => {
                self.log.storage.sync_log().map(|()| Some(landed))
            }
            (Some(_), _) => Err(unknown("the engine committed the rows without their batch id".to_owned())),
            (None, Ok(result)) if first_number(&result).unwrap_or_default() == 0 => Ok(None),
            (None, Ok(_)) => Err(unknown("the engine has changed rows, but the log has no such commit".to_owned())),
            (None, Err(error)) if error.kind() == ErrorKind::Connection => {
                Err(unknown(format!("the MERGE has not committed, but may still be running: {error}")))
            }
            (None, Err(error)) => Err(error),
        }
    }
}

impl Lookups for ClusterWrite {
    fn read(&mut self, keys: &RecordBatch, columns: &[String]) -> Result<Batches> {
        Ok(Box::new(self.reads.rows(&self.runner, keys, columns)?.into_iter().map(Ok)))
    }

    fn read_all(&mut self, _: &[String]) -> Result<Batches> {
        Err(Error::new(ErrorKind::Unsupported, "the engine does not list stored rows"))
    }

    fn maximum(&mut self, column: &str) -> Result<Option<i64>> {
        self.reads.maximum(&self.runner, column)
    }
}

impl Transaction for ClusterWrite {
    fn position(&mut self, batch_name: &str) -> Result<Option<i64>> {
        self.view.position(batch_name)
    }

    fn lookups(&mut self) -> Option<&mut dyn Lookups> {
        Some(self)
    }

    fn cancel_guard(&mut self) -> Box<dyn Send + Sync> {
        Box::new(self.is_wanted.take())
    }

    fn stage(&mut self, part: Part) -> Result<()> {
        for (shape, rows) in Shape::of_part(&part, self.plan.key())?.into_iter().filter(|(_, rows)| rows.num_rows() > 0)
        {
            let known = self.shapes.iter().position(|known| *known == shape);
            self.stage.add(known.unwrap_or(self.shapes.len()), &rows)?;
            if known.is_none() {
                self.shapes.push(shape);
            }
        }
        Ok(())
    }

    fn write_record(&mut self, update: RecordUpdate) -> Result<()> {
        self.record = Some(self.view.with_recalled(update)?);
        Ok(())
    }

    fn prepare(&mut self, mut batches: Vec<BatchId>) -> Result<()> {
        // The engine would skip the whole MERGE for a number that the table has, as when a batch is reapplied.
        self.batch = batches.pop().filter(|batch| self.view.seen_position(&batch.name) != Some(batch.number));
        self.stage.flush()?;
        self.check_required_columns()
    }

    fn commit(&mut self) -> Result<Counts> {
        if let Some(landed) = if self.stage.is_empty() { None } else { self.merge()? } {
            match self.record_after(&landed) {
                Err(error) if error.kind() == ErrorKind::Conflict => {
                    if self.make_redoable(&landed).unwrap_or(false) {
                        return Err(error);
                    }
                    let remedy = "compare the table with its source, and let one writer at a time use the cluster";
                    return Err(Error::new(ErrorKind::CommitUnknown, RACED).with_remedy(remedy));
                }
                Err(error) if self.remembers_events() => {
                    let cause = format!("the rows are committed, but not what the table remembers of them: {error}");
                    return Err(Error::new(ErrorKind::CommitUnknown, cause).with_remedy("run the same write again"));
                }
                Err(error) => tracing::warn!(%error, "the rows are committed, but the table's record lacks this write"),
                Ok(()) => {}
            }
            if let Err(error) =
                self.log.latest().and_then(|latest| latest.iter().try_for_each(|own| manifests::renew(own, None)))
            {
                tracing::warn!(%error, "could not renew the manifests, so their readers see old rows until `compact --vacuum`");
            }
            return Ok(landed.counts);
        }
        // No MERGE has checked the stored rows that the remembered events were judged by.
        if self.remembers_events() {
            self.view.depends_on_all_rows = true;
        }
        // A rival with the same batch id, for whose sake the engine did nothing, shows here as a conflict.
        self.commit_without_rows(self.batch.iter().cloned().collect(), self.record.clone())?;
        Ok(Counts::default())
    }
}
