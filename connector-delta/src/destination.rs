//! A folder or a cloud prefix of Delta tables, or one table, as a destination.

use std::collections::BTreeSet;
use std::path::Path;

use merge_core::kit::blocking;
use merge_core::{
    Alterations, Atomicity, Batches, Capabilities, Column, Entries, Error, ErrorKind, Feature, PastRows, RecordQuery,
    Result, Table, TablePlan, TableStore, Transaction, ValueType,
};
use merge_lake::compact::Compaction;
use merge_lake::read::{UNPLANNED_MEMORY, scan};
use merge_lake::storage::Place;
use merge_lake::vacuum::{Vacuum, Vacuumed};
use merge_lake::write::read_past;

#[cfg(feature = "spark")]
use crate::cluster::{Cluster, ClusterWrite, register};
use crate::format::{Properties, schema};
use crate::log::{Log, Places, written_files};
use crate::upkeep::{compact, due, purge, vacuum};
use crate::write::TableTransaction;

/// Delta tables below one folder. The table `db.name` is the folder `db/name`, and the table with
/// the empty name is the folder itself.
#[derive(Debug, Clone)]
pub struct DeltaLake {
    pub(crate) places: Places,
    properties: Properties,
    pub(crate) version: Option<u64>,
    /// The tables that a cluster is to have in its catalog.
    registered: BTreeSet<String>,
    #[cfg(feature = "spark")]
    pub(crate) cluster: Option<Cluster>,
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
            registered: BTreeSet::new(),
            #[cfg(feature = "spark")]
            cluster: None,
        }
    }

    /// Sets an option: a `delta.*` property for every table written; `location.TABLE`, a folder or URL of its own
    /// for the table of that name; `register.TABLE`, to have a cluster put that in its catalog; `version`, to read tables as they were then; `partition_time_zone`, for
    /// instants that a log spells without one; or, once a table is in a cloud store, an option of that.
    ///
    /// # Errors
    /// The option is unknown, or its value is not one that it takes. A store checks its own on first use.
    pub fn option(mut self, name: &str, value: &str) -> Result<Self> {
        if let Some(table) = name.strip_prefix("location.") {
            self.places.own.insert(table.to_owned(), Place::parse(value)?);
        } else if let Some(table) = name.strip_prefix("register.") {
            let is_on = value
                .parse()
                .map_err(|_| Error::usage(format!("`{value}` is no value for {name}"), "give true or false"))?;
            self.registered.extend(bool::then(is_on, || table.to_owned()));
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
        Ok(Self { cluster: Some(blocking(move || Cluster::connect(&address)).await?), ..self })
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
        let (places, name) = (self.places.clone(), table.to_owned());
        let done = blocking(move || work(places.log(&name)?.as_ref())?.ok_or_else(no_such_table)).await;
        done.map_err(|error| error.in_table(&self.display_name(table)))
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

impl TableStore for DeltaLake {
    fn capabilities(&self) -> Capabilities {
        let features = Feature::ALL.iter().copied();
        let types = ValueType::ALL.iter().copied().filter(|value_type| *value_type != ValueType::Time);
        let capabilities = Capabilities::new(Atomicity::PerTable).with_record();
        #[cfg(feature = "spark")]
        if let Some(cluster) = &self.cluster {
            return capabilities
                .with_features(features.filter(|feature| cluster.has(*feature)))
                .with_types(types.filter(|value_type| cluster.stores(*value_type)));
        }
        capabilities.with_features(features).with_types(types).with_versions().with_alterations(Alterations::WithCommit)
    }

    fn describe(&self, table: &str) -> Result<Option<Table>> {
        Ok(self.places.log(table)?.at(self.version)?.map(|version| version.layout.table.clone()))
    }

    fn scan(&self, table: &str) -> Result<Batches> {
        scan::scan(self.places.log(table)?.at(self.version)?.ok_or_else(no_such_table)?)
    }

    fn scan_columns(&self, table: &str, columns: &[String]) -> Result<Batches> {
        let version = self.places.log(table)?.at(self.version)?.ok_or_else(no_such_table)?;
        scan::read_all(version.clone(), &version.layout.table, columns, UNPLANNED_MEMORY)
    }

    fn read_record(&self, table: &str, query: &RecordQuery) -> Result<Entries> {
        let Some(version) = self.places.log(table)?.at(self.version)? else { return Ok(Entries::new()) };
        let entries = version.record(query)?;
        // "Applied already" is a success too, and the run that applied it may have been killed before its sync. What
        // shows that is more than the profile, and a reader may have no right to sync.
        if entries.len() > 1
            && let Err(error) = version.storage.sync_log()
        {
            tracing::debug!(%error, "left the log as it is");
        }
        Ok(entries)
    }

    fn read_past(&self, table: &str, rows: PastRows) -> Result<Batches> {
        let (PastRows::At { version, .. } | PastRows::WrittenBy { version }) = rows;
        let past = self.places.log(table)?.at(Some(version))?.ok_or_else(no_such_table)?;
        read_past(past, rows, |past| written_files(past.storage.as_ref(), version))
    }

    fn upkeep_due(&self, table: &str) -> Result<Vec<String>> {
        // A table that cannot be kept up still has a status.
        Ok(due::upkeep_due(self.places.log(table)?.as_ref()).unwrap_or_else(|error| vec![error.to_string()]))
    }

    fn purge(&self, table: &str, dry_run: bool) -> Result<Vec<String>> {
        self.check_writable()?;
        purge::purge(self.places.log(table)?.as_ref(), dry_run)?.ok_or_else(no_such_table)
    }

    fn check_together(&self, plans: &[TablePlan]) -> Result<()> {
        self.check_writable()?;
        let places: Vec<Place> = plans.iter().map(|plan| self.places.of(plan.name())).collect::<Result<_>>()?;
        match places.iter().enumerate().find(|(nth, place)| places[..*nth].iter().any(|other| other.overlaps(place))) {
            None => Ok(()),
            Some((_, place)) => Err(Error::usage(
                format!("two tables of the write share the folder {place}"),
                "give --to the folder above them, and each table a name of its own",
            )),
        }
    }

    fn begin(&self, plan: &TablePlan) -> Result<Box<dyn Transaction>> {
        let log = self.places.log(plan.name())?;
        #[cfg(feature = "spark")]
        if let Some(cluster) = &self.cluster {
            cluster.check_location(&log.storage.to_string())?;
            if self.registered.contains(plan.name()) {
                let (cluster, name, location) = (cluster.clone(), plan.name().to_owned(), log.storage.to_string());
                let register = move || register(&cluster, &name, &location);
                if plan.creates() {
                    return Ok(Box::new(
                        TableTransaction::begin(log, plan.clone(), &self.properties)?.followed_by(register),
                    ));
                }
                register()?;
            }
            if ClusterWrite::is_for(plan) {
                return Ok(Box::new(ClusterWrite::begin(cluster, log, plan.clone(), &self.properties)?));
            }
        }
        Ok(Box::new(TableTransaction::begin(log, plan.clone(), &self.properties)?))
    }

    fn new_column(&self, wanted: Column) -> Result<Column> {
        schema::stored_column(wanted)
    }

    fn display_name(&self, table: &str) -> String {
        if table.is_empty() { self.places.root.to_string() } else { table.to_owned() }
    }
}
