//! One attempt at a write: load the stages, seal them, apply them. No table changes before all are sealed.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::{StreamExt, stream};
use merge_core::kit::sql::check_distinct;
use merge_core::{BatchId, BatchStream, Counts, Error, ErrorKind, Part, RecordUpdate, Result, Session, TablePlan};
use tracing::debug;

use super::ledger::{Entry, Ledger};
use super::record::RecordChange;
use super::replay::{self, Unfinished};
use super::seal::Seal;
use super::setup;
use super::stage::Stage;
use crate::protocol::{Client, new_id};
use crate::tables::{Location, quote, records};

pub(crate) struct KineticaSession {
    tables: Vec<StagedTable>,
}

struct StagedTable {
    /// As the user gave it.
    name: String,
    ledger: Ledger,
    last_entry: i64,
    stage: Stage,
    lookups: i64,
    update: Option<RecordUpdate>,
    /// Known once the stage is checked.
    counts: Option<Counts>,
}

impl KineticaSession {
    pub(crate) async fn begin(client: &Arc<Client>, plans: &[TablePlan]) -> Result<Self> {
        let locations: Vec<Location> =
            plans.iter().map(|plan| Location::of(client, plan.name())).collect::<Result<_>>()?;
        check_distinct(&locations)?;
        let mut tables = Vec::new();
        for (plan, location) in plans.iter().zip(&locations) {
            tables.push(StagedTable::begin(client, plan, location).await.map_err(|error| error.in_table(plan.name()))?);
        }
        Ok(Self { tables })
    }

    async fn discard_stages(&mut self) {
        for table in &mut self.tables {
            if let Err(error) = table.stage.discard().await {
                debug!(%error, "left a stage to expire");
            }
        }
    }
}

impl StagedTable {
    async fn begin(client: &Arc<Client>, plan: &TablePlan, location: &Location) -> Result<Self> {
        let ledger = Ledger::open(client, location).await?;
        let (target, last_entry) = setup::prepare(&ledger, plan).await?;
        let seal = Seal { id: new_id(), clears: plan.clears(), key: plan.key().to_vec(), ..Seal::default() };
        Ok(Self {
            name: plan.name().to_owned(),
            ledger,
            last_entry,
            stage: Stage::new(Arc::clone(client), target, seal),
            lookups: 0,
            update: None,
            counts: None,
        })
    }

    /// Adds the batch to the journal. From here on the batch will be applied, by this writer or the next.
    async fn seal(&mut self) -> Result<Entry> {
        self.stage.keep().await?;
        self.stage.set_sealed(true);
        let entry = Entry::sealed(self.last_entry + 1, self.stage.seal.clone());
        if self.ledger.add(&entry).await.map_err(|error| self.interrupted("may have been sealed", &error))?.is_none() {
            self.stage.set_sealed(false);
            return Err(Error::new(ErrorKind::Conflict, "another writer changed the table"));
        }
        Ok(entry)
    }

    async fn finish(&self, entry: Entry) -> Result<()> {
        let mut outcome = replay::apply(&self.ledger, entry).await;
        // An unanswered statement is not just sent again. Taking the batch over waits for it, and checks what it did.
        for retries_left in (0..=self.ledger.client.settings.max_retries).rev() {
            match &outcome {
                Ok(false) => {}
                Err(error) if error.is_transient() && retries_left > 0 => debug!(%error, "recovering a write"),
                _ => break,
            }
            outcome = replay::wait_until_idle(&self.ledger, Unfinished::Finish).await.map(|_| true);
        }
        outcome.map(drop).map_err(|error| match error.kind() {
            ErrorKind::CommitUnknown => error,
            _ => self.interrupted("is sealed and may be partly applied", &error),
        })
    }

    fn interrupted(&self, state: &str, cause: &Error) -> Error {
        let table = self.ledger.table.plain();
        let finish = match self.stage.seal.batch {
            Some(_) => "the same write with the same batch id".to_owned(),
            None => format!("`mergesink kinetica finish --table '{table}'`"),
        };
        Error::new(ErrorKind::CommitUnknown, format!("the write is in doubt: it {state} ({cause})"))
            .with_remedy(format!("{finish} finishes it, and `mergesink kinetica abandon` gives it up"))
    }
}

#[async_trait]
impl Session for KineticaSession {
    async fn position(&mut self, table: usize, batch_name: &str) -> Result<Option<i64>> {
        self.tables[table].ledger.position(batch_name).await
    }

    async fn read(&mut self, table: usize, keys: &RecordBatch, columns: &[String]) -> Result<BatchStream> {
        let table = &mut self.tables[table];
        table.lookups += 1;
        Ok(stream::iter(table.stage.look_up(keys, columns, table.lookups).await?).map(Ok).boxed())
    }

    async fn read_all(&mut self, table: usize, columns: &[String]) -> Result<BatchStream> {
        let StagedTable { ledger, stage, .. } = &self.tables[table];
        let columns = columns.to_vec();
        let projected = move |rows: Result<RecordBatch>| {
            let rows = rows?;
            let positions = columns.iter().map(|name| rows.schema_ref().index_of(name));
            Ok(rows.project(&positions.collect::<Result<Vec<_>, _>>()?)?)
        };
        Ok(records::scan(Arc::clone(&ledger.client), stage.target.clone(), String::new()).map(projected).boxed())
    }

    async fn record(&mut self, table: usize, batch: &BatchId) -> Result<()> {
        self.tables[table].stage.seal.more_batches.push((batch.name.clone(), batch.number));
        Ok(())
    }

    async fn maximum(&mut self, table: usize, column: &str) -> Result<Option<i64>> {
        let ledger = &self.tables[table].ledger;
        // The MAX of no rows may come back as 0, rather than NULL.
        let sql = format!("SELECT MAX({0}), COUNT({0}) FROM {1}", quote(column), ledger.table.quoted());
        let row = ledger.client.select(&sql).await?.filter(|row| row.get(1).is_some_and(|count| count != 0));
        let unreadable =
            || Error::new(ErrorKind::BadRow, "the largest identity is no 64-bit integer").in_column(column);
        row.map(|row| row[0].as_i64().or_else(|| row[0].as_str()?.parse().ok()).ok_or_else(unreadable)).transpose()
    }

    async fn stage(&mut self, table: usize, part: Part) -> Result<()> {
        self.tables[table].stage.add(&part).await
    }

    async fn write_record(&mut self, table: usize, update: RecordUpdate) -> Result<()> {
        self.tables[table].update = Some(update);
        Ok(())
    }

    async fn apply(&mut self, table: usize, batch: Option<&BatchId>) -> Result<()> {
        let StagedTable { stage, ledger, counts, update, .. } = &mut self.tables[table];
        stage.check().await?;
        let seal = &mut stage.seal;
        let appended = if seal.key.is_empty() { seal.rows_to_write() } else { 0 };
        let cannot_be_repeated = appended > 0 && !seal.clears && !seal.has_primary_key;
        let rows =
            if seal.clears || cannot_be_repeated { ledger.client.count(&ledger.table.quoted()).await? } else { 0 };
        seal.rows_before = cannot_be_repeated.then_some(rows);
        seal.batch = batch.map(|batch| (batch.name.clone(), batch.number));
        let counts = *counts.insert(Counts::new(appended, 0, if seal.clears { rows } else { 0 }));
        if let Some(update) = update {
            seal.record =
                Some(RecordChange { entries: update.entries(counts, None)?, expired: update.expired().to_vec() });
        }
        Ok(())
    }

    /// If one table cannot be sealed, those that are must still be applied.
    async fn commit(mut self: Box<Self>) -> Result<Vec<Counts>> {
        let (mut sealed, mut failure) = (Vec::new(), None);
        for (position, table) in self.tables.iter_mut().enumerate().filter(|(_, table)| table.counts.is_some()) {
            match table.seal().await {
                Ok(entry) => sealed.push((position, entry)),
                Err(error) => {
                    failure = Some(error.in_table(&table.name));
                    break;
                }
            }
        }
        let mut finished = Vec::new();
        for (position, entry) in sealed {
            let table = &self.tables[position];
            match table.finish(entry).await {
                Ok(()) => finished.push((table.name.clone(), table.counts.unwrap_or_default())),
                Err(error) => failure = Some(error.in_table(&table.name)),
            }
        }
        self.discard_stages().await;
        match failure {
            Some(error) => {
                Err(finished.iter().fold(error, |error, (name, counts)| error.with_committed(name, *counts)))
            }
            None => Ok(self.tables.iter().map(|table| table.counts.unwrap_or_default()).collect()),
        }
    }

    async fn abort(mut self: Box<Self>) -> Result<()> {
        self.discard_stages().await;
        Ok(())
    }
}
