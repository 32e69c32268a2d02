//! A catalog in a SQLite file, with the tables of pyiceberg's SQL catalog and of Java's JDBC catalog.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use merge_core::{Error, ErrorKind, Result};
use merge_lake::storage::{Listed, Place, file_name, folder_name};
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Transaction, TransactionBehavior};
use serde_json::json;
use uuid::Uuid;

use super::seam::{Catalog, Change, Identifier, Loaded};
use super::stores::{Stores, parse_metadata};
use crate::error::{damaged, unwritable};
use crate::format::{Metadata, RECORD, file_name_of, is_own, properties};

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS iceberg_tables (
        catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL, table_name VARCHAR(255) NOT NULL,
        metadata_location VARCHAR(1000), previous_metadata_location VARCHAR(1000), iceberg_type VARCHAR(5),
        PRIMARY KEY (catalog_name, table_namespace, table_name));
    CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
        catalog_name VARCHAR(255) NOT NULL, namespace VARCHAR(255) NOT NULL, property_key VARCHAR(255) NOT NULL,
        property_value VARCHAR(1000) NOT NULL,
        PRIMARY KEY (catalog_name, namespace, property_key));";
const NAMESPACES: &str = "
    SELECT catalog_name, table_namespace AS namespace FROM iceberg_tables
    UNION SELECT catalog_name, namespace FROM iceberg_namespace_properties";
const THE_TABLE: &str = "catalog_name = ?1 AND table_namespace = ?2 AND table_name = ?3";
/// What pyiceberg calls a catalog that has no name.
const USUAL_NAME: &str = "default";
const LOCK_WAIT: Duration = Duration::from_secs(60);

pub(super) struct SqliteCatalog {
    file: PathBuf,
    /// One file may hold several catalogs.
    name: Option<String>,
    warehouse: Option<String>,
    stores: Stores,
}

impl SqliteCatalog {
    pub(super) fn new(file: &Path, options: &BTreeMap<String, String>, stores: Stores) -> Self {
        let [name, warehouse] = ["catalog", "warehouse"].map(|name| options.get(name).cloned());
        Self { file: file.to_owned(), name, warehouse, stores }
    }

    fn failed(&self, error: &rusqlite::Error) -> Error {
        let cause = format!("the catalog {} cannot be used: {error}", self.file.display());
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => Error::connection(cause, "run it again once the file is free").transient(),
            _ => Error::destination(cause, "check the path, the file's permissions and the free space"),
        }
    }

    fn connect(&self, flags: OpenFlags) -> rusqlite::Result<Connection> {
        let connection = Connection::open_with_flags(&self.file, flags | OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.busy_timeout(LOCK_WAIT).map(|()| connection)
    }

    /// What a `query` gives for the catalog's name, or the default if no write has made the catalog yet.
    fn read<T: Default>(&self, query: impl FnOnce(&Connection, &str) -> rusqlite::Result<T>) -> Result<T> {
        if self.file.try_exists().is_ok_and(|exists| !exists) {
            return Ok(T::default());
        }
        let connection = self.connect(OpenFlags::empty()).map_err(|error| self.failed(&error))?;
        let exists = |table| connection.table_exists(None, table).map_err(|error| self.failed(&error));
        if !exists("iceberg_tables")? || !exists("iceberg_namespace_properties")? {
            return Ok(T::default());
        }
        query(&connection, &self.name_in(&connection)?).map_err(|error| self.failed(&error))
    }

    /// Runs some statements in one transaction, which is durable when this returns.
    fn write<T>(&self, statements: impl FnOnce(&Transaction, &str) -> rusqlite::Result<T>) -> Result<T> {
        let failed = |error| self.failed(&error);
        drop(self.file.parent().map(std::fs::create_dir_all));
        let mut connection = self.connect(OpenFlags::SQLITE_OPEN_CREATE).map_err(failed)?;
        // Otherwise the removal of the journal, which is the commit, is not synced.
        connection.pragma_update(None, "synchronous", "EXTRA").map_err(failed)?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate).map_err(failed)?;
        transaction.execute_batch(TABLES).map_err(failed)?;
        let result = statements(&transaction, &self.name_in(&transaction)?).map_err(failed)?;
        transaction.commit().map(|()| result).map_err(|error| match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => failed(error),
            _ => Error::new(ErrorKind::CommitUnknown, failed(error).reason())
                .with_remedy("look at the table before writing again, or use --batch-id, which makes that safe"),
        })
    }

    /// The given name, or else the only one that the file has.
    fn name_in(&self, connection: &Connection) -> Result<String> {
        if let Some(name) = &self.name {
            return Ok(name.clone());
        }
        let names = texts(connection, &format!("SELECT DISTINCT catalog_name FROM ({NAMESPACES})"), &[]);
        match &names.map_err(|error| self.failed(&error))?[..] {
            [] => Ok(USUAL_NAME.to_owned()),
            [only] => Ok(only.clone()),
            names => Err(Error::usage(
                format!("{} holds the catalogs {}", self.file.display(), names.join(", ")),
                "choose one with the option `catalog`",
            )),
        }
    }

    /// The location for a new table: below its namespace's own, or else in the warehouse.
    fn location_for(&self, table: &Identifier) -> Result<String> {
        // Readers take a location for a URL, whose escapes they do not undo, or for a pattern or a quoted name.
        let spell = |name: String, sign: char| name.replace(sign, &format!("_x{:X}_", u32::from(sign)));
        let folder = |name: &str| "#?*[\"".chars().fold(folder_name(name), spell);
        let namespace = table.namespace.join(".");
        let query = "SELECT property_value FROM iceberg_namespace_properties
            WHERE catalog_name = ?1 AND namespace = ?2 AND property_key = 'location'";
        let own = self.read(|connection, catalog| texts(connection, query, &[catalog, &namespace]))?.pop();
        let parent = match (own, &self.warehouse) {
            (Some(own), _) => own,
            (None, Some(warehouse)) => match Place::parse(warehouse)?.join(&folder(&namespace)) {
                Place::Local(path) => format!("file://{}", path.display()),
                in_cloud => in_cloud.to_string(),
            },
            (None, None) => {
                return Err(Error::usage("a new table needs a warehouse", "add ?warehouse=FOLDER to the URL"));
            }
        };
        if parent.contains(['#', '?']) {
            return Err(Error::unsupported("Iceberg's readers misread a path with # or ?", "choose another warehouse"));
        }
        Ok(format!("{}/{}", parent.trim_end_matches('/'), folder(&table.name)))
    }
}

fn texts(connection: &Connection, query: &str, values: &[&str]) -> rusqlite::Result<Vec<String>> {
    connection.prepare(query)?.query_map(rusqlite::params_from_iter(values), |row| row.get(0))?.collect()
}

/// Adds a table and its namespace, unless another writer has.
fn insert(transaction: &Transaction, [catalog, namespace, name, file]: [&str; 4]) -> rusqlite::Result<usize> {
    let add_namespace = format!(
        "INSERT INTO iceberg_namespace_properties SELECT ?1, ?2, 'exists', 'true'
        WHERE NOT EXISTS (SELECT 1 FROM ({NAMESPACES}) WHERE catalog_name = ?1 AND namespace = ?2)"
    );
    transaction.execute(&add_namespace, [catalog, namespace])?;
    let add = "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location)
        VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING";
    let added = transaction.execute(add, [catalog, namespace, name, file])?;
    // An older catalog has no views, and so no such column.
    if added > 0 && transaction.column_exists(None, "iceberg_tables", "iceberg_type")? {
        let mark = format!("UPDATE iceberg_tables SET iceberg_type = 'TABLE' WHERE {THE_TABLE}");
        transaction.execute(&mark, [catalog, namespace, name])?;
    }
    Ok(added)
}

/// The metadata after a change, with its log of earlier files. Also returns those that have fallen out of that.
fn next_metadata(base: &Loaded, change: &Change) -> (Metadata, Vec<String>) {
    let mut metadata = base.metadata.with(&change.updates);
    metadata.last_updated_ms = metadata.last_updated_ms.max(Utc::now().timestamp_millis());
    let earlier = |file| json!({"metadata-file": file, "timestamp-ms": base.metadata.last_updated_ms});
    metadata.metadata_log.extend(base.metadata_file.as_ref().map(earlier));
    let most = metadata.number(properties::OLD_METADATA_FILES).unwrap_or(100).max(1) as usize;
    let oldest = metadata.metadata_log.drain(..metadata.metadata_log.len().saturating_sub(most));
    let oldest = oldest.filter_map(|entry| entry["metadata-file"].as_str().map(file_name_of)).collect();
    (metadata, oldest)
}

impl Catalog for SqliteCatalog {
    fn load(&self, table: &Identifier, known: Option<&Arc<Loaded>>) -> Result<Option<Arc<Loaded>>> {
        let file = self.read(|connection, catalog| {
            let (query, namespace) =
                (format!("SELECT * FROM iceberg_tables WHERE {THE_TABLE}"), table.namespace.join("."));
            let row = connection.query_row(&query, [catalog, &namespace, &table.name], |row| {
                Ok((row.get::<_, String>("metadata_location")?, row.get::<_, String>("iceberg_type").ok()))
            });
            row.optional()
        })?;
        let Some((file, kind)) = file else { return Ok(None) };
        if kind.is_some_and(|kind| kind != "TABLE") {
            return Err(Error::unsupported("it is a view", "name a table"));
        }
        if let Some(known) = known.filter(|known| known.metadata_file.as_ref() == Some(&file)) {
            return Ok(Some(Arc::clone(known)));
        }
        let bytes = self.stores.open(&file, &BTreeMap::new())?.read_all(&file_name_of(&file))?;
        let metadata = parse_metadata(&bytes.ok_or_else(|| damaged(&file, "it is missing"))?, &file)?;
        let storage = self.stores.open(&metadata.location, &BTreeMap::new())?;
        Ok(Some(Loaded::new(metadata, Some(file), storage).into()))
    }

    fn stage(&self, table: &Identifier, mut draft: Metadata) -> Result<Loaded> {
        draft.location = self.location_for(table)?;
        // The folder may have a renamed table's files, a Delta table or somebody's data, which a vacuum must not meet.
        // Files of our own without any metadata are those of a first write that was killed, or is under way.
        let is_foreign =
            |file: &Listed| file.size > 0 && !is_own(&file.name) && RECORD.pointer_of(&file.name).is_none();
        if !self.stores.open(&draft.location, &BTreeMap::new())?.list(is_foreign, 1)?.is_empty() {
            draft.location = format!("{}-{}", draft.location, draft.table_uuid);
        }
        if let Some(other) = self.stores.delta_table_around(&draft.location)? {
            let cause = format!("the new table would be inside the Delta table at {other}");
            return Err(Error::usage(cause, "choose another warehouse or namespace"));
        }
        let storage = self.stores.open(&draft.location, &BTreeMap::new())?;
        Ok(Loaded::new(draft, None, storage))
    }

    fn commit(&self, table: &Identifier, base: &Loaded, mut change: Change) -> Result<bool> {
        let (metadata, oldest) = next_metadata(base, &change);
        let number_of =
            |file: &String| file_name(file).trim_start_matches('v').split(['-', '.']).next()?.parse::<u32>().ok();
        let number = base.metadata_file.as_ref().and_then(number_of).map_or(0, |number| u64::from(number) + 1);
        let file = format!("{}{number:05}-{}.metadata.json", metadata.metadata_folder(), Uuid::new_v4());
        change.uncommitted.write(&file_name_of(&file), &serde_json::to_vec(&metadata).map_err(unwritable)?)?;
        change.named.insert(file_name_of(&file));

        let namespace = table.namespace.join(".");
        let swap = format!(
            "UPDATE iceberg_tables SET metadata_location = ?4, previous_metadata_location = ?5
            WHERE {THE_TABLE} AND metadata_location = ?5"
        );
        let statements = |transaction: &Transaction, catalog: &str| match &base.metadata_file {
            Some(before) => transaction.execute(&swap, [catalog, &namespace, &table.name, &file, before]),
            None => insert(transaction, [catalog, &namespace, &table.name, &file]),
        };
        let has_landed = change.land(base, || Ok(self.write(statements)? > 0))?;
        if has_landed
            && metadata.is(properties::DELETES_OLD_METADATA, "true")
            && let Err(error) = base.storage.remove(&oldest)
        {
            tracing::warn!(%error, "left old metadata files; a vacuum will remove them");
        }
        Ok(has_landed)
    }

    fn namespaces(&self, parent: &[String]) -> Result<Vec<String>> {
        let query = format!("SELECT namespace FROM ({NAMESPACES}) WHERE catalog_name = ?1");
        let start: String = parent.iter().map(|part| format!("{part}.")).collect();
        let all = self.read(|connection, catalog| texts(connection, &query, &[catalog]))?;
        let children: BTreeSet<&str> =
            all.iter().filter_map(|own| own.strip_prefix(&start)?.split('.').next()).collect();
        Ok(children.into_iter().map(str::to_owned).collect())
    }

    fn tables(&self, namespace: &[String]) -> Result<Vec<String>> {
        let query = "SELECT table_name FROM iceberg_tables WHERE catalog_name = ?1 AND table_namespace = ?2";
        self.read(|connection, catalog| texts(connection, query, &[catalog, &namespace.join(".")]))
    }

    fn drop_table(&self, table: &Identifier) -> Result<()> {
        let (delete, namespace) = (format!("DELETE FROM iceberg_tables WHERE {THE_TABLE}"), table.namespace.join("."));
        self.write(|transaction, catalog| transaction.execute(&delete, [catalog, &namespace, &table.name])).map(drop)
    }

    fn drop_namespace(&self, namespace: &[String]) -> Result<()> {
        let delete = "DELETE FROM iceberg_namespace_properties WHERE catalog_name = ?1 AND namespace = ?2";
        self.write(|transaction, catalog| transaction.execute(delete, [catalog, &namespace.join(".")])).map(drop)
    }
}
