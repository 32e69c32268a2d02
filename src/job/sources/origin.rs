//! Tells whether a table's input is a database or a Delta table, checks its options, and opens it.

use std::sync::Arc;

use merge_core::kit::{Declared, Intake, Wanted, blocking};
use merge_core::{Error, ErrorKind, Input, Result, Sink, Write};

use crate::connectors::{Opening, Options, Sources, is_database, is_delta, is_iceberg, product_of};
use crate::files::{DATABASE, Format};
use crate::job::definition::{Job, TableJob};

/// What an input is read for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Write,
    /// A comparison or an erasure, which takes all rows and stores no position.
    Task,
}

/// The input of one of a job's tables.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    job: &'a Job,
    table: &'a TableJob,
    pub(super) url: &'a str,
    is_database: bool,
}

impl<'a> Origin<'a> {
    /// `None` if the input is files.
    pub(crate) fn of(job: &'a Job, table: &'a TableJob) -> Result<Option<Self>> {
        let read = &table.read;
        let [only] = table.input.as_slice() else {
            return match table.input.iter().filter_map(|path| path.to_str()).any(is_database) {
                true => Err(Error::usage("a database is one of several inputs", "write each by itself")),
                false => Ok(None),
            };
        };
        let Some(url) = only.to_str() else { return Ok(None) };
        let has_log = || read.format.is_none() && !job.options.is_stream() && only.join("_delta_log").is_dir();
        let is_database = is_database(url);
        let is_source = is_database || read.format == Some(Format::Delta) || read.changes || has_log();
        Ok(is_source.then_some(Self { job, table, url, is_database }))
    }

    fn follows_changes(self) -> bool {
        self.job.options.replicate || self.table.read.changes
    }

    /// The table's write, as a source takes it.
    fn write(self) -> Result<Write> {
        let write = self.table.write.clone();
        if self.follows_changes() { write.following_changes(!self.is_database) } else { Ok(write) }
    }

    pub(crate) fn validate(self) -> Result<()> {
        self.write()?.validate_all_but_key().and_then(|()| self.validate_reading())
    }

    pub(crate) fn validate_reading(self) -> Result<()> {
        let (read, options, write) = (&self.table.read, &self.job.options, &self.table.write);
        let (kind, what) = if self.is_database { (DATABASE, "a database") } else { ("delta", "a Delta table") };
        let mut unused = read.given().into_iter().filter(|option| !option.is_for(kind));
        if let Some(option) = unused.next() {
            return Err(Error::usage(format!("{} has no use in {what}", option.flag()), "leave it out"));
        }
        let (has_cursor, has_position) = (read.cursor.is_some(), read.cursor.is_some() || self.follows_changes());
        let refusals = [
            (
                read.format.is_some_and(|own| self.is_database || own != Format::Delta),
                "--format has no use here",
                "leave it out",
            ),
            (
                read.source.is_some() && read.query.is_some(),
                "--source and --query both say what to read",
                "keep one of them",
            ),
            (
                self.is_database && read.source.is_none() && read.query.is_none() && !options.drop,
                "nothing says what to read from the database",
                "give --source TABLE or --query SQL",
            ),
            (
                !read.columns.is_empty() && !read.skip_columns.is_empty(),
                "--columns and --skip-columns both choose columns",
                "keep one of them",
            ),
            (
                !has_cursor && (read.cursor_lag.is_some() || read.source_name.is_some()),
                "--cursor-lag and --source-name need a cursor",
                "give --cursor COLUMN",
            ),
            (
                options.replicate && (has_cursor || read.query.is_some()),
                "a replication follows whole tables by their log",
                "leave out --query and --cursor",
            ),
            (
                options.replicate && write.dry_run,
                "a replication cannot be tried without changing the source",
                "leave --dry-run out",
            ),
            (
                options.is_stream() && !options.replicate,
                "this input is no stream",
                "run the write again for what is new, or use `mergesink replicate`",
            ),
            (
                has_position && write.batch_id.is_some(),
                "the table stores the source's position, which applies each row once",
                "leave --batch-id out",
            ),
            (
                (has_position || write.delete_missing) && read.limit.is_some(),
                "the rows past the limit would be lost",
                "leave --limit out",
            ),
        ];
        refusals
            .into_iter()
            .find(|refusal| refusal.0)
            .map_or(Ok(()), |(_, cause, remedy)| Err(Error::usage(cause, remedy)))
    }

    /// Whether `--copy-again` has this name for the table.
    pub(crate) fn is_copied_by(self, name: &str) -> bool {
        let names = ["all", &self.table.write.table, self.table.read.source.as_deref().unwrap_or_default()];
        self.follows_changes() && names.iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    /// One that is given as `SOURCE.COLUMN` is left out of that source alone.
    fn skipped_columns(self) -> Vec<String> {
        let within =
            |table: &TableJob, name: &'a str| name.strip_prefix(table.read.source.as_deref()?)?.strip_prefix('.');
        let own = |name: &'a String| match within(self.table, name) {
            None if self.job.tables.iter().any(|other| within(other, name).is_some()) => None,
            column => Some(column.unwrap_or(name).to_owned()),
        };
        self.table.read.skip_columns.iter().filter_map(own).collect()
    }

    pub(super) fn opening(self) -> Opening {
        opening(self.url, self.table.read.input_options.clone(), &self.job.to)
    }

    pub(super) async fn wanted(self, sink: &Sink, purpose: Purpose) -> Result<Wanted> {
        let (read, is_write, mut write) = (self.table.read.clone(), purpose == Purpose::Write, self.write()?);
        if self.follows_changes() && is_write && !write.logs_changes() {
            // A database tells its own key later.
            let stand_in = (self.is_database && write.key.is_empty()).then_some("key");
            let completed = sink.complete(&stand_in.iter().fold(write.clone(), |write, key| write.key([*key]))).await?;
            write.soft_delete = completed.soft_delete;
            if stand_in.is_none() {
                write.key = completed.key;
            }
        }
        Ok(Wanted {
            write,
            source: read.source,
            query: read.query,
            columns: read.columns,
            skip_columns: self.skipped_columns(),
            rename: read.rename,
            limit: read.limit,
            cursor: read.cursor.filter(|_| is_write),
            cursor_lag: read.cursor_lag,
            source_name: read.source_name,
            changes: self.follows_changes() && is_write,
            copies_again: self.job.options.copy_again.iter().any(|name| self.is_copied_by(name)),
        })
    }

    /// The rows, and their write.
    pub(crate) async fn open(self, sink: &Sink, sources: Sources, purpose: Purpose) -> Result<(Write, Input)> {
        let (open, feature) = match (self.is_database, product_of(self.url).as_str()) {
            (true, "postgres") => (sources.postgres, "source-postgres"),
            (true, _) => (sources.odbc, "jdbc"),
            (false, _) => (sources.delta, "delta"),
        };
        let open = open.ok_or_else(|| lacks_feature(feature))?;
        let (opening, wanted, sink) = (self.opening(), self.wanted(sink, purpose).await?, sink.clone());
        let halt = Arc::clone(&opening.halt);
        let mut intake =
            blocking(move || Ok(Intake::new(&sink, open(opening, wanted.clone())?, vec![wanted], halt))).await?;
        intake.resume().await?;
        let first = intake.next().await?.into_iter().flatten().next();
        first
            .map(|(_, write, input)| (write, input))
            .ok_or_else(|| Error::new(ErrorKind::Internal, "the source has given nothing"))
    }
}

pub(super) fn lacks_feature(feature: &str) -> Error {
    Error::usage("this build cannot read such a source", format!("build mergesink with the feature `{feature}`"))
}

/// The source at `url`, for the destination `to`. That one's password is the source's only if it has no use for it.
pub(super) fn opening(url: &str, options: Options, to: &str) -> Opening {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let is_free = is_delta(to) || is_iceberg(to) || product_of(to) == "sqlite";
    let password = variable("MERGESINK_SOURCE_PASSWORD").or_else(|| variable("MERGESINK_PASSWORD").filter(|_| is_free));
    Opening { url: url.to_owned(), options, password, halt: Arc::default() }
}
