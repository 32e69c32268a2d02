//! The connector's options, under the names of the JDBC sinks that users know.

use std::num::NonZeroUsize;
use std::str::FromStr;
use std::time::Duration;

use merge_core::{Error, ErrorKind, Result};

const NAMES: [&str; 17] = [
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

/// It holds the password, so it has no `Debug`.
pub(crate) struct Options {
    pub(crate) user: Option<String>,
    pub(crate) password: Option<String>,
    pub(crate) password_file: Option<String>,
    pub(crate) database: Option<String>,
    pub(crate) driver: Option<String>,
    pub(crate) dialect: Option<String>,
    /// More URL parameters, which win over the URL's own.
    pub(crate) properties: Vec<(String, String)>,
    pub(crate) query: Option<String>,
    pub(crate) portable_statements: bool,
    pub(crate) batch_size: usize,
    pub(crate) auto_commit: bool,
    pub(crate) partition_column: Option<String>,
    pub(crate) parallelism: usize,
    pub(crate) max_retries: u32,
    pub(crate) max_commit_attempts: u32,
    pub(crate) connection_timeout_sec: u32,
    pub(crate) lock_timeout_sec: u32,
    pub(crate) transaction_timeout: Option<Duration>,
}

pub(crate) fn usage(cause: impl Into<String>, remedy: impl Into<String>) -> Error {
    Error::new(ErrorKind::Usage, cause).with_remedy(remedy)
}

impl Options {
    pub(crate) fn parse(given: &[(&str, &str)]) -> Result<Self> {
        let property =
            |(name, value): &(&str, &str)| Some((name.strip_prefix("properties.")?.to_owned(), (*value).to_owned()));
        if let Some((name, _)) = given.iter().find(|option| property(option).is_none() && !NAMES.contains(&option.0)) {
            return Err(Error::unknown_name("database option", name, NAMES));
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
        let cores = || std::thread::available_parallelism().map_or(2, usize::from).min(8);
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
            parallelism: size("parallelism")?.unwrap_or(if partition_column.is_some() { cores() } else { 1 }),
            partition_column,
            max_retries: count("max_retries", 0)?,
            max_commit_attempts: count("max_commit_attempts", 3)?.max(1),
            connection_timeout_sec: count("connection_check_timeout_sec", 30)?,
            // Not every driver can time a statement, but all can time a wait for a lock.
            lock_timeout_sec: count("lock_timeout_sec", 300)?.clamp(1, timeout.unwrap_or(u32::MAX).min(2_000_000)),
            transaction_timeout: timeout.map(|seconds| Duration::from_secs(seconds.into())),
        };
        if options.parallelism > 1 && options.query.is_some() {
            return Err(usage(
                "`query` runs on one connection, in one transaction",
                "leave out `parallelism` and `partition_column`",
            ));
        }
        if options.parallelism > 64 {
            return Err(usage("`parallelism` is above 64", "give about as many connections as the server has cores"));
        }
        Ok(options)
    }
}

fn value<T: FromStr>(name: &str, text: Option<String>, expected: &str) -> Result<Option<T>> {
    let parse = |text: String| {
        text.to_lowercase()
            .parse()
            .map_err(|_| usage(format!("`{text}` is no value for {name}"), format!("give {expected}")))
    };
    text.map(parse).transpose()
}
