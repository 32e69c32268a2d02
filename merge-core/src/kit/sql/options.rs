//! The options of SQL connectors, under the names of the JDBC sinks that users know.

use std::num::NonZeroUsize;
use std::str::FromStr;
use std::time::Duration;

use crate::contract::{Atomicity, Counts, Error, ErrorKind, Name, Result, Table};
use crate::kit::secret_file::read_secret;

/// The options that every SQL connector takes, with one meaning. It holds the password, so it has no `Debug`.
#[derive(Clone)]
#[non_exhaustive]
pub struct SinkOptions {
    /// The user, who wins over the URL's.
    pub user: Option<String>,
    /// The password, which wins over the URL's.
    pub password: Option<String>,
    /// A file that holds the password.
    pub password_file: Option<String>,
    /// The database, which wins over the URL's.
    pub database: Option<String>,
    /// A JDBC class name, or a driver's own.
    pub driver: Option<String>,
    /// The dialect, where the server is not to decide it.
    pub dialect: Option<String>,
    /// More URL parameters, which win over the URL's own.
    pub properties: Vec<(String, String)>,
    /// The user's own statement, to run for each row.
    pub query: Option<String>,
    /// Whether to apply a stage by the plainest statements.
    pub portable_statements: bool,
    /// The most rows in one statement's parameters, and in one commit under `auto_commit`.
    pub batch_size: usize,
    /// Whether to commit batch by batch.
    pub auto_commit: bool,
    /// A column that every table must have.
    pub partition_column: Option<String>,
    /// How many connections or threads fill a stage, if the options say.
    pub parallelism: Option<usize>,
    /// How often to redo a write after a deadlock or a lost connection.
    pub max_retries: u32,
    /// How often to try a commit that goes unanswered.
    pub max_commit_attempts: u32,
    /// The time to connect.
    pub connection_timeout_sec: u32,
    /// The longest wait for a lock.
    pub lock_timeout_sec: u32,
    /// The longest transaction.
    pub transaction_timeout: Option<Duration>,
}

impl SinkOptions {
    /// Their names. Any that starts with `properties.` is taken too.
    pub const NAMES: &'static [&'static str] = &[
        "auto_commit",
        "batch_size",
        "connection_check_timeout_sec",
        "database",
        "dialect",
        "driver",
        "lock_timeout_sec",
        "max_commit_attempts",
        "max_retries",
        "parallelism",
        "partition_column",
        "password",
        "password_file",
        "query",
        "support_upsert_by_query_primary_key_exist",
        "transaction_timeout_sec",
        "user",
    ];

    /// Reads the options among `given`, and passes over those with one of the connector's `own` names.
    ///
    /// # Errors
    /// An option is unknown, or has a wrong value.
    pub fn parse(given: &[(&str, &str)], own: &[&str]) -> Result<Self> {
        let known = [Self::NAMES, own].concat();
        let property =
            |(name, value): &(&str, &str)| Some((name.strip_prefix("properties.")?.to_owned(), (*value).to_owned()));
        if let Some((name, _)) = given.iter().find(|option| property(option).is_none() && !known.contains(&option.0)) {
            return Err(Error::unknown_name("database option", name, known));
        }
        // That is what an unset variable leaves, and a default database or role would be used in its place.
        let may_be_empty =
            |name: &str| name.contains("pass") || name.contains("pwd") || name.starts_with("properties.");
        if let Some((name, _)) = given.iter().find(|(name, value)| value.is_empty() && !may_be_empty(name)) {
            return Err(Error::usage(format!("the option `{name}` is empty"), "give it a value, or leave it out"));
        }
        let text = |name: &str| given.iter().rev().find(|option| option.0 == name).map(|option| option.1.to_owned());
        let flag = |name| value::<bool>(name, text(name), "true or false").map(Option::unwrap_or_default);
        let count =
            |name, default| value::<u32>(name, text(name), "a whole number").map(|count| count.unwrap_or(default));
        let size = |name| value::<NonZeroUsize>(name, text(name), "a number above 0").map(|size| size.map(usize::from));
        let timeout =
            value::<i32>("transaction_timeout_sec", text("transaction_timeout_sec"), "seconds, or -1 for no limit")?;
        let timeout = timeout.filter(|seconds| *seconds > 0).map(i32::unsigned_abs);
        let partition_column = text("partition_column");
        let cores = || rayon::current_num_threads().min(8);
        let options = Self {
            user: text("user"),
            password: text("password"),
            password_file: text("password_file"),
            database: text("database"),
            driver: text("driver"),
            dialect: text("dialect"),
            properties: given.iter().filter_map(property).collect(),
            query: text("query"),
            portable_statements: flag("support_upsert_by_query_primary_key_exist")?,
            batch_size: size("batch_size")?.unwrap_or(10_000),
            auto_commit: flag("auto_commit")?,
            parallelism: size("parallelism")?.or(partition_column.is_some().then(cores)),
            partition_column,
            max_retries: count("max_retries", 0)?,
            max_commit_attempts: count("max_commit_attempts", 3)?.max(1),
            connection_timeout_sec: count("connection_check_timeout_sec", 30)?,
            // Not every driver can time a statement, but all can time a wait for a lock.
            lock_timeout_sec: count("lock_timeout_sec", 300)?.clamp(1, timeout.unwrap_or(u32::MAX).min(2_000_000)),
            transaction_timeout: timeout.map(|seconds| Duration::from_secs(seconds.into())),
        };
        if options.parallelism > Some(1) && options.query.is_some() {
            return Err(Error::usage(
                "`query` runs on one connection, in one transaction",
                "leave out `parallelism` and `partition_column`",
            ));
        }
        if options.parallelism > Some(64) {
            return Err(Error::usage(
                "`parallelism` is above 64",
                "give about as many connections as the server has cores",
            ));
        }
        Ok(options)
    }

    /// The text of `password_file`, if one is named. It blocks.
    ///
    /// # Errors
    /// The file cannot be read.
    pub fn password_from_file(&self) -> Result<Option<String>> {
        self.password_file.as_ref().map(|path| read_secret("password_file", path)).transpose()
    }

    /// What a failed write can leave behind under these options.
    pub fn atomicity(&self) -> Atomicity {
        if self.auto_commit { Atomicity::PerBatch } else { Atomicity::WholeWrite }
    }

    /// The answer to [`Destination::should_redo`](crate::Destination::should_redo).
    pub fn should_redo(&self, error: &Error, failures: u32) -> bool {
        match (error.is_transient(), error.kind()) {
            (true, ErrorKind::Connection | ErrorKind::Conflict) => failures <= self.max_retries,
            // The ledger has shown that an unanswered commit did not land.
            (true, _) => failures < self.max_commit_attempts,
            (false, kind) => kind == ErrorKind::Conflict && failures < 100,
        }
    }

    /// Checks that rows are to go to a table or to `query`, and not to both.
    ///
    /// # Errors
    /// There is a `query`, and `table` is not empty.
    pub fn check_target(&self, table: &str) -> Result<()> {
        if self.query.is_some() && !table.is_empty() {
            return Err(Error::usage("`query` and a table both say where the rows go", "keep one of them"));
        }
        Ok(())
    }

    /// Checks that the table has the `partition_column`.
    ///
    /// # Errors
    /// It does not.
    pub fn check_table(&self, table: &Table) -> Result<()> {
        match &self.partition_column {
            Some(name) if Name::parse(name).find(&table.names())?.is_none() => {
                Err(Error::schema(format!("`partition_column` names `{name}`, which the table lacks"), "correct it"))
            }
            _ => Ok(()),
        }
    }
}

fn value<T: FromStr>(name: &str, text: Option<String>, expected: &str) -> Result<Option<T>> {
    let parse = |text: String| {
        text.to_lowercase()
            .parse()
            .map_err(|_| Error::usage(format!("`{text}` is no value for {name}"), format!("give {expected}")))
    };
    text.map(parse).transpose()
}

/// Says how far a write with `auto_commit` got. It is never redone, which would repeat those rows.
pub fn after_commits(error: Error, committed: Counts) -> Error {
    if committed == Counts::default() {
        return error;
    }
    let Counts { inserted, updated, deleted, .. } = committed;
    let kind = if error.kind() == ErrorKind::Conflict { ErrorKind::Destination } else { error.kind() };
    let partial = format!(
        "auto_commit had already committed {inserted} inserts, {updated} updates and {deleted} deletes when this failed"
    );
    Error::new(kind, format!("{partial}: {error}"))
}
