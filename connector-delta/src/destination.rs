//! A folder or a cloud prefix of Delta tables, or one table, as a destination.

use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::StreamExt;
use merge_core::{
    Atomicity, BatchStream, Capabilities, Column, Destination, Error, ErrorKind, Feature, Result, Session, Table,
    TablePlan, ValueType,
};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tracing::Span;

#[cfg(feature = "spark")]
use crate::cluster::{Cluster, ClusterWrite};
use crate::compact::{self, Compaction};
use crate::log::{Log, Version};
use crate::places::{Place, Places};
use crate::properties::Properties;
use crate::reader::OpenFile;
use crate::schema;
use crate::session::{DeltaSession, TableWork, Wanted};
use crate::table_write::TableWrite;
use crate::vacuum::{self, Vacuum, Vacuumed};

/// Delta tables below one folder. The table `db.name` is the folder `db/name`, and the table with
/// the empty name is the folder itself.
#[derive(Debug, Clone)]
pub struct DeltaLake {
    places: Places,
    properties: Properties,
    version: Option<u64>,
    #[cfg(feature = "spark")]
    cluster: Option<Cluster>,
}

impl DeltaLake {
    /// The tables at or below `folder`, which need not exist yet.
    ///
    /// # Errors
    /// The path is empty, or the current folder is unknown.
    pub fn new(folder: impl AsRef<Path>) -> Result<Self> {
        Place::local(folder.as_ref()).map(Self::at)
    }

    /// The tables at or below a URL of S3, Azure or Google Cloud Storage, each of which is a Cargo feature.
    /// Credentials come from the environment, or from [options](Self::option). Nothing is sent yet.
    ///
    /// # Errors
    /// It is no such URL.
    pub fn in_cloud(url: &str) -> Result<Self> {
        match merge_cloud::split(url) {
            Some(_) => Place::parse(url).map(Self::at),
            None => Err(Error::usage("that is no cloud URL", "start it with s3://, az:// or gs://")),
        }
    }

    fn at(root: Place) -> Self {
        Self {
            places: Places::new(root),
            properties: Properties::default(),
            version: None,
            #[cfg(feature = "spark")]
            cluster: None,
        }
    }

    /// Sets an option: a `delta.*` property for every table written; `location.TABLE`, a folder or URL of its own
    /// for the table of that name; `version`, to read tables as they were then; `partition_time_zone`, for
    /// instants that a log spells without one; or, once a table is in a cloud store, an option of that.
    ///
    /// # Errors
    /// The option is unknown, or its value is not one that it takes. A store checks its own on first use.
    pub fn option(mut self, name: &str, value: &str) -> Result<Self> {
        if let Some(table) = name.strip_prefix("location.") {
            self.places.own.insert(table.to_owned(), Place::parse(value)?);
        } else if name == "engine" {
            let remedy = match cfg!(feature = "spark") {
                true => "leave it out, or from Rust call `on_cluster`",
                false => "build mergesink with the feature `spark`",
            };
            return Err(Error::usage("the option `engine` cannot be used here", remedy));
        } else if name == "partition_time_zone" {
            self.places.set_partition_zone(value)?;
        } else if name == "version" {
            let not_a_number = |_| Error::usage(format!("`{value}` is no version"), "give a number from 0");
            self.version = Some(value.parse().map_err(not_a_number)?);
        } else if self.places.any_is_in_cloud() && !name.to_lowercase().starts_with("delta.") {
            self.places.set_option(name, value);
        } else {
            self.properties.set(name, value)?;
        }
        Ok(self)
    }

    /// Has the Spark Connect engine at `address`, such as `sc://spark:15002`, run the merges. It must reach the
    /// tables by the same folder or URL. Snapshots and wider types are then refused, and so are batch ids if the
    /// engine cannot commit them.
    ///
    /// # Errors
    /// The address is malformed, or the engine does not answer.
    #[cfg(feature = "spark")]
    pub async fn on_cluster(self, address: &str) -> Result<Self> {
        let address = address.to_owned();
        Ok(Self { cluster: Some(spawn_blocking(move || Cluster::connect(&address)).await??), ..self })
    }

    /// Joins a table's small files and folds its deletion vectors in. No row changes, and other writers may be at work.
    ///
    /// # Errors
    /// There is no such table, it has a feature that this writer does not know, or storage fails.
    pub async fn compact(&self, table: &str, dry_run: bool) -> Result<Compaction> {
        self.upkeep(table, move |log| log.latest()?.map(|latest| compact::compact(log, latest, dry_run)).transpose())
            .await
    }

    /// Removes the data files and deletion vectors that no version within the retention time needs.
    ///
    /// # Errors
    /// As for [`compact`](Self::compact), or the time is shorter than the table's and not forced.
    pub async fn vacuum(&self, table: &str, how: &Vacuum) -> Result<Vacuumed> {
        let how = how.clone();
        self.upkeep(table, move |log| vacuum::vacuum(log, &how)).await
    }

    async fn upkeep<T: Send + 'static>(
        &self,
        table: &str,
        work: impl FnOnce(&Log) -> Result<Option<T>> + Send + 'static,
    ) -> Result<T> {
        self.check_writable()?;
        let done = self.on(table, move |log| work(&log)?.ok_or_else(no_such_table)).await;
        done.map_err(|error| error.in_table(&self.display_name(table)))
    }

    /// Runs blocking work on a table's log.
    async fn on<T: Send + 'static>(
        &self,
        table: &str,
        work: impl FnOnce(Arc<Log>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (places, table, span) = (self.places.clone(), table.to_owned(), Span::current());
        spawn_blocking(move || span.in_scope(|| work(places.log(&table)?))).await?
    }

    #[cfg_attr(not(feature = "spark"), expect(unused_variables))]
    fn begin_table(&self, log: Arc<Log>, plan: TablePlan, wanted: Wanted) -> Result<Box<dyn TableWork>> {
        #[cfg(feature = "spark")]
        if let Some(cluster) = &self.cluster {
            cluster.check_location(&log.storage.to_string())?;
            if ClusterWrite::is_for(&plan) {
                return Ok(Box::new(ClusterWrite::begin(cluster, log, plan, &self.properties, wanted)?));
            }
        }
        Ok(Box::new(TableWrite::begin(log, plan, &self.properties)?))
    }

    fn check_writable(&self) -> Result<()> {
        match self.version {
            None => Ok(()),
            Some(_) => Err(Error::usage("an earlier version can only be read", "leave out the option `version`")),
        }
    }
}

fn no_such_table() -> Error {
    Error::new(ErrorKind::NotFound, "there is no such table").with_remedy("check the URL and the table's name")
}

#[async_trait]
impl Destination for DeltaLake {
    fn capabilities(&self) -> Capabilities {
        let features = [
            Feature::BatchIds,
            Feature::StoredRows,
            Feature::AddColumns,
            Feature::Partitions,
            Feature::NullKeys,
            Feature::Snapshots,
            Feature::WidenColumns,
            Feature::RetypeColumns,
        ];
        let types = [
            ValueType::Boolean,
            ValueType::Integer,
            ValueType::UnsignedLong,
            ValueType::Float,
            ValueType::NonFiniteFloat,
            ValueType::Decimal,
            ValueType::Text,
            ValueType::Binary,
            ValueType::Date,
            ValueType::Timestamp,
            ValueType::NaiveTimestamp,
            ValueType::List,
            ValueType::Struct,
            ValueType::Map,
        ];
        let capabilities = Capabilities::new(Atomicity::PerTable);
        #[cfg(feature = "spark")]
        if let Some(cluster) = &self.cluster {
            return capabilities
                .with_features(features.into_iter().filter(|feature| cluster.has(*feature)))
                .with_types(types.into_iter().filter(|value_type| cluster.stores(*value_type)));
        }
        capabilities.with_features(features).with_types(types)
    }

    async fn describe(&self, table: &str) -> Result<Option<Table>> {
        let number = self.version;
        self.on(table, move |log| Ok(log.at(number)?.map(|version| version.layout.table.clone()))).await
    }

    async fn begin(&self, plans: &[TablePlan]) -> Result<Box<dyn Session>> {
        self.check_writable()?;
        let places: Vec<Place> = plans.iter().map(|plan| self.places.of(plan.name())).collect::<Result<_>>()?;
        if let Some((_, place)) =
            places.iter().enumerate().find(|(nth, place)| places[..*nth].iter().any(|other| other.overlaps(place)))
        {
            return Err(Error::usage(
                format!("two tables of the write share the folder {place}"),
                "give --to the folder above them, and each table a name of its own",
            ));
        }
        let mut session = DeltaSession::default();
        for plan in plans {
            let (name, lake, own, wanted) =
                (self.display_name(plan.name()), self.clone(), plan.clone(), session.wanted());
            let begun = self.on(plan.name(), move |log| lake.begin_table(log, own, wanted)).await;
            let table = begun.map_err(|error| error.in_table(&name))?;
            session.add(plan.name(), name, table);
        }
        Ok(Box::new(session))
    }

    async fn scan(&self, table: &str) -> Result<BatchStream> {
        let number = self.version;
        let version = self.on(table, move |log| log.at(number)?.ok_or_else(no_such_table)).await?;
        let (sender, mut receiver) = mpsc::channel(2);
        spawn_blocking(move || {
            // A closed channel means that the reader has seen enough.
            if let Err(error) = scan(&version, |batch| sender.blocking_send(Ok(batch)).is_ok()) {
                let _ = sender.blocking_send(Err(error));
            }
        });
        Ok(futures::stream::poll_fn(move |context| receiver.poll_recv(context)).boxed())
    }

    fn new_column(&self, wanted: Column) -> Result<Column> {
        schema::stored_column(wanted)
    }

    fn display_name(&self, table: &str) -> String {
        if table.is_empty() { self.places.root.to_string() } else { table.to_owned() }
    }
}

/// Hands every live row to `take`, for as long as it returns true.
fn scan(version: &Version, mut take: impl FnMut(RecordBatch) -> bool) -> Result<()> {
    let schema = version.layout.table.schema();
    for file in version.files()? {
        let (open, hidden) = (OpenFile::new(version, file)?, version.hidden_rows(file)?);
        for batch in open.read_except(&hidden, &schema) {
            if !take(batch?) {
                return Ok(());
            }
        }
    }
    Ok(())
}
