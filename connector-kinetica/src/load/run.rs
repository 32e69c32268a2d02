//! Runs a load on the server, as a job.

use bytes::Bytes;
use merge_core::{Error, ErrorKind, Result, TableDef};
use tracing::{Instrument, info_span, warn};

use super::kifs::Upload;
use super::options::LoadOption;
use super::report::LoadReport;
use super::rules::Endpoint;
use super::spec::{Load, Options};
use crate::destination::Kinetica;
use crate::protocol::Request;
use crate::tables::{Location, StoredColumn, catalog};

impl Kinetica {
    /// Runs a load, as a job and once. It is not atomic, and it has no batch id.
    ///
    /// # Errors
    /// [`ErrorKind::CommitUnknown`] if the server's answer was lost.
    pub async fn load(&self, load: &Load) -> Result<LoadReport> {
        self.run_load(load)
            .instrument(info_span!("load", table = load.table))
            .await
            .map_err(|error| error.in_table(&load.table))
    }

    async fn run_load(&self, load: &Load) -> Result<LoadReport> {
        let client = &self.client;
        let ((endpoint, mut options), table) = (load.checked()?, Location::of(client, &load.table)?);
        let bad_record_table =
            options.get("bad_record_table_name").map(|name| Location::of(client, name)).transpose()?;
        options.extend(bad_record_table.as_ref().map(|table| ("bad_record_table_name", table.plain())));
        let upload = Upload::new(load.uploads.clone(), &client.settings).await?;
        if let Some(definition) = &load.table_def {
            options.insert("type_id", self.create_type(definition, &options).await?);
        }
        let mode = options.get("ingestion_mode").map_or("full", String::as_str).to_owned();
        let reads_again = mode == "full" && (load.is_external || options.contains_key("subscribe"));
        let paths: Vec<String> = load.paths.iter().cloned().chain(upload.paths()).collect();
        let (path, request) = request(endpoint, &table, &paths, options);

        let reply = match upload.send(client).await {
            Ok(()) => self.run_once(path, request, &table).await,
            Err(error) => Err(error),
        };
        // A job in doubt may still be reading them.
        if reply.as_ref().map_or_else(|error| error.kind() != ErrorKind::CommitUnknown, |_| !reads_again) {
            upload.remove(client).await;
        }
        let mut report = LoadReport::read(&reply?, &mode, endpoint != Endpoint::Query)?;
        report.kept_upload = if reads_again { upload.path() } else { None };
        if let Some(bad_record_table) = &bad_record_table
            && let Err(error) = report.add_bad_records(client, bad_record_table).await
        {
            warn!(%error, "the load is done, but its bad records cannot be read");
        }
        Ok(report)
    }

    /// Creates the type of a table definition, and returns its id. The server takes `primary_keys` and `shard_keys`
    /// only for a type that it infers.
    async fn create_type(&self, definition: &TableDef, options: &Options) -> Result<String> {
        let column = |wanted: &merge_core::Column| {
            let is_in = |option: &str| {
                options.get(option).is_some_and(|list| list.split(',').any(|name| name.trim() == wanted.name()))
            };
            let keys = [("primary_key", is_in("primary_keys")), ("shard_key", is_in("shard_keys"))];
            let mut column = StoredColumn::for_new(wanted, keys[0].1 || keys[1].1)?
                .nullable(wanted.field().is_nullable() && !keys[0].1);
            column.properties.extend(keys.into_iter().filter(|(_, has)| *has).map(|(name, _)| name.to_owned()));
            Ok(column)
        };
        catalog::create_type(&self.client, &definition.columns().iter().map(column).collect::<Result<Vec<_>>>()?).await
    }

    async fn run_once(&self, endpoint: &str, request: Request, table: &Location) -> Result<Bytes> {
        // A server that is out of reach already has certainly not started the job.
        table.show(&self.client).await?;
        self.client.run(endpoint, request).await.map_err(|error| match error.is_transient() {
            false => error,
            true => Error::new(
                ErrorKind::CommitUnknown,
                format!("the load is in doubt, and may still be running ({error})"),
            )
            .with_remedy("check the server's jobs and the table's rows before you repeat it"),
        })
    }

    /// Reloads an external table from its source.
    ///
    /// # Errors
    /// The table is missing, or is not external.
    pub async fn refresh(&self, table: &str) -> Result<()> {
        let refresh = async {
            let location = self.external_table(table).await?;
            self.run_once("/alter/table", location.request().text("refresh").text("").nothing(), &location).await
        };
        refresh.await.map(drop).map_err(|error| error.in_table(table))
    }

    /// Drops an external table, and with it the views that depend on it. Its source stays.
    ///
    /// # Errors
    /// The table is missing, or is not external.
    pub async fn drop_external_table(&self, table: &str) -> Result<()> {
        async { self.external_table(table).await?.drop(&self.client).await }
            .await
            .map_err(|error| error.in_table(table))
    }

    async fn external_table(&self, name: &str) -> Result<Location> {
        match Location::of(&self.client, name)?.show(&self.client).await? {
            Some(table) if table.is("EXTERNAL") => Ok(table.location),
            Some(_) => Err(Error::unsupported("it is no external table, and is left as it is", "check the name")),
            None => Err(Error::new(ErrorKind::NotFound, "there is no such table")
                .with_remedy("check the name, whose letter case counts")),
        }
    }
}

fn request(endpoint: Endpoint, table: &Location, paths: &[String], mut options: Options) -> (&'static str, Request) {
    let (path, request) = match endpoint {
        Endpoint::External => ("/create/table/external", table.request().texts(paths)),
        Endpoint::Files => ("/insert/records/fromfiles", table.request().texts(paths)),
        Endpoint::Query => {
            ("/insert/records/fromquery", table.request().text(options.remove("remote_query").unwrap_or_default()))
        }
    };
    let pairs = options.iter().map(|(name, value)| (*name, value.as_str()));
    let (of_table, of_load): (Vec<_>, Vec<_>) =
        pairs.partition(|(name, _)| LoadOption::named(name).is_ok_and(|option| option.scope.contains('c')));
    (path, request.nothing().map(&of_table).map(&of_load))
}
