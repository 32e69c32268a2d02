//! Runs the suite through a connector alone, for a user who has no other client at hand.
//!
//! Tables are seeded and read back by the connector itself, so a fault that it makes both ways goes unseen.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::Serialize;

use super::case::quoted_name;
use super::harness::{Backend, Harness, HarnessResult};
use super::suite::{self, Outcome, Test};
use crate::cast::to_column;
use crate::contract::{Action, Column, Destination, Error, ErrorKind, Part, Result, Scratch, Table, TablePlan, redact};

const CASES_AT_ONCE: usize = 4;

/// What became of one case.
#[derive(Debug, Serialize)]
pub struct CaseResult {
    /// `GROUP::CASE`.
    pub case: String,
    /// `passed`, `failed`, `unsupported` or `not run`.
    pub outcome: &'static str,
    /// Why, unless it has passed.
    pub reason: String,
}

/// A run of the suite in scratch places.
pub struct AccountCheck(Arc<Account>);

struct Account {
    scratch: Arc<dyn Scratch>,
    is_stopped: AtomicBool,
    /// The places that could not be removed.
    left: Mutex<Vec<String>>,
}

impl AccountCheck {
    /// Nothing is made yet.
    pub fn new(scratch: Arc<dyn Scratch>) -> Self {
        Self(Arc::new(Account { scratch, is_stopped: AtomicBool::new(false), left: Mutex::default() }))
    }

    /// Runs the cases whose name holds the `pattern`. `progress` hears how many are done, and of how many.
    ///
    /// # Errors
    /// No case has such a name, or not even an empty place can be made and removed.
    pub async fn run(&self, pattern: &str, progress: impl Fn(usize, usize)) -> Result<Vec<CaseResult>> {
        let mut tests = suite::tests(0).map_err(|error| Error::new(ErrorKind::Internal, error.to_string()))?;
        tests.retain(|test| test.name.contains(pattern));
        if tests.is_empty() {
            return Err(Error::usage(format!("no case's name holds `{pattern}`"), "give a group, such as `history::`"));
        }
        let probe = own_name(&format!("case_{:016x}", rand::random::<u64>()));
        self.0.scratch.create(&probe).await?;
        self.0.remove(&probe).await?;

        let count = tests.len();
        let started = stream::iter(tests).map(|test| {
            let account = Arc::clone(&self.0);
            tokio::spawn(async move {
                let outcome = account.outcome_of(&test).await;
                CaseResult { outcome: outcome.label(), reason: redact(outcome.reason()).to_string(), case: test.name }
            })
        });
        let (mut finished, mut results) = (started.buffer_unordered(CASES_AT_ONCE), Vec::new());
        while let Some(result) = finished.next().await {
            results.push(result?);
            progress(results.len(), count);
        }
        results.sort_by(|left, right| left.case.cmp(&right.case));
        Ok(results)
    }

    /// Has the cases under way end at their next step, and the others not run. Each still removes its place.
    pub fn stop(&self) {
        self.0.is_stopped.store(true, Ordering::Relaxed);
    }

    /// The places that could not be removed.
    pub fn left_behind(&self) -> Vec<String> {
        self.0.left.lock().clone()
    }
}

fn own_name(place: &str) -> String {
    format!("mergesink_{place}")
}

impl Account {
    /// A gap is not tried, since it may pass only because the connector has seeded its table.
    async fn outcome_of(self: &Arc<Self>, test: &Test) -> Outcome {
        if let Some((_, reason)) = self.scratch.gaps().into_iter().find(|(case, _)| *case == test.name) {
            return Outcome::NotRun(reason.to_owned());
        }
        match test.run(Arc::clone(self) as Arc<dyn Harness>).await.0 {
            Outcome::Failed(_) if let Some(reason) = self.unavailable() => Outcome::NotRun(reason),
            outcome => outcome,
        }
    }

    async fn remove(&self, name: &str) -> Result<()> {
        self.scratch.remove(name).await.inspect_err(|_| self.left.lock().push(name.to_owned()))
    }
}

#[async_trait]
impl Harness for Account {
    fn name(&self) -> String {
        "account".to_owned()
    }

    fn backend(&self) -> Backend {
        Backend::Real
    }

    fn random_feeds(&self) -> usize {
        2
    }

    fn unavailable(&self) -> Option<String> {
        self.is_stopped.load(Ordering::Relaxed).then(|| "the check was interrupted".to_owned())
    }

    async fn create_place(&self, place: &str) -> HarnessResult<()> {
        Ok(self.scratch.create(&own_name(place)).await?)
    }

    async fn destination(&self, place: &str) -> HarnessResult<Arc<dyn Destination>> {
        self.unavailable().map_or(Ok(()), Err)?;
        Ok(self.scratch.open(&own_name(place)).await?)
    }

    /// It goes around the driver, which would give the table a record.
    async fn seed(&self, place: &str, table: &str, rows: RecordBatch) -> HarnessResult<()> {
        let (destination, name) = (self.destination(place).await?, quoted_name(table));
        destination.describe(&name).await?;
        let wanted = rows.schema_ref().fields().iter().map(|field| Column::new(field.as_ref().clone()));
        let table = Table::new(wanted.map(|column| destination.new_column(column)).collect::<Result<_>>()?);
        let values = rows.columns().iter().zip(table.columns()).map(|(values, column)| to_column(values, column));
        let values = values.collect::<Result<_, _>>().map_err(|_| "the table cannot hold the rows to start from")?;
        let rows = RecordBatch::try_new(table.schema(), values)?;

        let mut session = destination.begin(&[TablePlan { table, ..TablePlan::for_reading(&name, None) }]).await?;
        if rows.num_rows() > 0 {
            session.stage(0, Part::new(Action::Append, rows, &[])).await?;
        }
        session.apply(0, None).await?;
        session.check().await?;
        Ok(session.commit().await.map(drop)?)
    }

    async fn read_back(&self, place: &str, table: &str) -> HarnessResult<Option<RecordBatch>> {
        let (destination, name) = (self.destination(place).await?, quoted_name(table));
        let Some(table) = destination.describe(&name).await? else { return Ok(None) };
        let batches: Vec<RecordBatch> = destination.scan(&name).await?.try_collect().await?;
        Ok(Some(concat_batches(&batches.first().map_or_else(|| table.schema(), RecordBatch::schema), &batches)?))
    }

    async fn drop_table(&self, place: &str, table: &str) -> HarnessResult<()> {
        Ok(self.scratch.drop_table(&own_name(place), &quoted_name(table)).await?)
    }

    async fn remove_place(&self, place: &str) -> HarnessResult<()> {
        Ok(self.remove(&own_name(place)).await?)
    }
}
