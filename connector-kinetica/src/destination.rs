//! A Kinetica server as a destination, and the upkeep of its interrupted writes.

use std::sync::Arc;

use async_trait::async_trait;
use merge_core::{
    Alterations, Atomicity, BatchStream, Capabilities, Column, Destination, Entries, Error, ErrorKind, Feature,
    RecordQuery, Result, Session, Table, TablePlan, ValueType,
};

use crate::protocol::{Client, Settings, settings};
use crate::tables::{Location, StoredColumn, catalog, records, types};
use crate::write::{KineticaSession, Ledger, Progress, Unfinished, record, replay};

/// A server behind a `kinetica://` URL, or `kineticas://` for TLS. It is cheap to clone.
#[derive(Clone, derive_more::Debug)]
#[debug("Kinetica({})", client.settings.server)]
pub struct Kinetica {
    pub(crate) client: Arc<Client>,
}

impl Kinetica {
    /// The names of the options that [`open`](Self::open) takes.
    pub const OPTIONS: &[&str] = &settings::NAMES;

    /// The server at `url`, with options such as `user`, `password` and `schema`. Nothing is sent yet.
    ///
    /// # Errors
    /// The URL cannot be read, or an option is unknown or has a wrong value.
    pub async fn open<'a>(url: &str, options: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self> {
        let (url, options) =
            (url.to_owned(), options.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect());
        let client = tokio::task::spawn_blocking(move || Client::new(Settings::new(&url, options)?));
        Ok(Self { client: Arc::new(client.await??) })
    }

    /// Finishes an interrupted write to the table, as the next write would. Returns whether there was one.
    ///
    /// # Errors
    /// [`ErrorKind::CommitUnknown`] if it is in doubt, with what to check.
    pub async fn finish(&self, table: &str) -> Result<bool> {
        self.wait_until_idle(table, Unfinished::Finish).await
    }

    /// Gives up an interrupted write to the table, and leaves the rows as they are. Its batch id is not stored.
    /// Returns whether there was one.
    ///
    /// # Errors
    /// The server cannot be reached, or refuses.
    pub async fn abandon(&self, table: &str) -> Result<bool> {
        self.wait_until_idle(table, Unfinished::Abandon).await
    }

    async fn wait_until_idle(&self, table: &str, unfinished: Unfinished) -> Result<bool> {
        let idle = async {
            replay::wait_until_idle(&Ledger::open(&self.client, &Location::of(&self.client, table)?).await?, unfinished)
                .await
        };
        Ok(idle.await.map_err(|error| error.in_table(table))?.taken_over.is_some())
    }
}

#[async_trait]
impl Destination for Kinetica {
    fn capabilities(&self) -> Capabilities {
        // A correlated subquery cannot hold the OR that NULL keys need, and nothing says what becomes of a NaN.
        Capabilities::new(Atomicity::Convergent)
            .with_features([
                Feature::BatchIds,
                Feature::StoredRows,
                Feature::AddColumns,
                Feature::Snapshots,
                Feature::WidenColumns,
            ])
            .with_types(ValueType::ALL.iter().copied().filter(|value_type| *value_type != ValueType::NonFiniteFloat))
            .with_limits(types::limits())
            .with_alterations(Alterations::BeforeCommit)
            .with_record()
    }

    async fn describe(&self, table: &str) -> Result<Option<Table>> {
        Ok(Location::of(&self.client, table)?.show(&self.client).await?.map(|stored| types::table_of(&stored.columns)))
    }

    async fn begin(&self, plans: &[TablePlan]) -> Result<Box<dyn Session>> {
        Ok(Box::new(KineticaSession::begin(&self.client, plans).await?))
    }

    async fn scan(&self, table: &str) -> Result<BatchStream> {
        let stored = Location::of(&self.client, table)?.show(&self.client).await?;
        let stored = stored.ok_or_else(|| Error::new(ErrorKind::NotFound, "the table is gone"))?;
        Ok(records::scan(Arc::clone(&self.client), stored, String::new()))
    }

    /// A batch that is sealed and not finished does not count yet.
    async fn positions(&self, table: &str, batch_names: &[String]) -> Result<Vec<Option<i64>>> {
        let (location, mut positions) = (Location::of(&self.client, table)?, vec![None; batch_names.len()]);
        if Ledger::exists(&self.client, &location).await? {
            let ledger = Ledger::open(&self.client, &location).await?;
            for (position, name) in positions.iter_mut().zip(batch_names) {
                *position = ledger.position(name).await?;
            }
        }
        Ok(positions)
    }

    /// A batch that is sealed and not finished is not in it yet.
    async fn read_record(&self, table: &str, query: &RecordQuery) -> Result<Entries> {
        let location = Location::of(&self.client, table)?;
        match record::place(&location).show(&self.client).await? {
            Some(stored) => record::read(&self.client, &stored, &location, query).await,
            None => Ok(Entries::new()),
        }
    }

    async fn upkeep_due(&self, table: &str) -> Result<Vec<String>> {
        let location = Location::of(&self.client, table)?;
        let is_idle = !Ledger::exists(&self.client, &location).await?
            || Ledger::open(&self.client, &location)
                .await?
                .last()
                .await?
                .is_none_or(|entry| entry.progress == Progress::Done);
        let due = "a write is under way or was interrupted; `mergesink kinetica finish` finishes it";
        Ok(if is_idle { Vec::new() } else { vec![due.to_owned()] })
    }

    fn new_column(&self, wanted: Column) -> Result<Column> {
        catalog::check_length(wanted.name())?;
        Ok(StoredColumn::for_new(&wanted, wanted.key_size().is_some())?.column())
    }

    /// Only what fails before its seal is transient.
    fn should_redo(&self, error: &Error, failures: u32) -> bool {
        if error.is_transient() {
            failures <= self.client.settings.max_retries
        } else {
            error.kind() == ErrorKind::Conflict && failures < 100
        }
    }
}
