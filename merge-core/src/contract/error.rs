//! The one error type of every write.

use std::fmt;

use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

use super::counts::Counts;
use super::redact::{redact, redact_reply};

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, coarsely enough for a program to act on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The options are unknown, incomplete or contradict each other.
    Usage,
    /// The destination or the table cannot do what was asked.
    Unsupported,
    /// The input cannot be read.
    Input,
    /// The input's columns do not fit the table's.
    Schema,
    /// A value does not fit its column, or breaks a constraint.
    BadRow,
    /// A key appears twice where it may appear once.
    DuplicateKey,
    /// The table to read does not exist.
    NotFound,
    /// The destination cannot be reached, or the connection broke before the commit.
    Connection,
    /// Another writer got in the way. Nothing was written, and the write can be redone.
    Conflict,
    /// The commit may or may not have happened.
    CommitUnknown,
    /// Any other failure of the destination.
    Destination,
    /// A failure of mergesink itself or of Arrow, such as a panic on a worker thread.
    Internal,
}

/// A failure, with its cause and, where there is one, its remedy. It never holds a secret: its texts are
/// redacted as it is made.
#[derive(Debug)]
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    kind: ErrorKind,
    cause: String,
    remedy: Option<String>,
    table: Option<String>,
    column: Option<String>,
    committed: Vec<(String, Counts)>,
    is_transient: bool,
    is_violation: bool,
    source: Option<Box<dyn std::error::Error + Send + Sync>>,
}

macro_rules! with_remedies {
    ($($name:ident => $kind:ident,)+) => {$(
        #[doc = concat!("An error of [`ErrorKind::", stringify!($kind), "`], with its remedy.")]
        pub fn $name(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
            Self::new(ErrorKind::$kind, cause).with_remedy(remedy)
        }
    )+};
}

impl Error {
    /// An error of `kind`. `cause` is a clause in lower case, without a full stop.
    pub fn new(kind: ErrorKind, cause: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            cause: redact(&cause.into()).into_owned(),
            remedy: None,
            table: None,
            column: None,
            committed: Vec::new(),
            is_transient: false,
            is_violation: false,
            source: None,
        }))
    }

    with_remedies! {
        usage => Usage,
        unsupported => Unsupported,
        input => Input,
        schema => Schema,
        bad_row => BadRow,
        connection => Connection,
        destination => Destination,
    }

    /// An error for a `name` that is none of the `known` ones, suggesting the nearest.
    pub fn unknown_name<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<&str> = known.into_iter().collect();
        Self::new(ErrorKind::Usage, format!("unknown {what} `{name}`")).with_remedy(suggest(name, &known))
    }

    /// Says what the user can do about it.
    #[must_use]
    pub fn with_remedy(mut self, remedy: impl Into<String>) -> Self {
        self.0.remedy = Some(redact(&remedy.into()).into_owned());
        self
    }

    /// Keeps the error that led to this one, as its [`source`](std::error::Error::source). One that shows a secret is
    /// not kept. The message does not repeat it, so the cause should.
    #[must_use]
    pub fn with_source(mut self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        let shown = format!("{source}\n{source:?}");
        if redact_reply(&shown, []) == shown.trim() {
            self.0.source = Some(Box::new(source));
        }
        self
    }

    /// Names the table, unless one is named already.
    #[must_use]
    pub fn in_table(mut self, table: &str) -> Self {
        if !table.is_empty() {
            self.0.table.get_or_insert_with(|| redact(table).into_owned());
        }
        self
    }

    /// Says in what the failure lies, such as an option, before its cause.
    #[must_use]
    pub fn within(mut self, place: &str) -> Self {
        self.0.cause = format!("{}: {}", redact(place), self.0.cause);
        self
    }

    /// The same error, with its cause and its remedy as a front end would word them.
    #[doc(hidden)]
    #[must_use]
    pub fn reworded(mut self, reword: impl Fn(&str) -> String) -> Self {
        (self.0.cause, self.0.remedy) = (reword(&self.0.cause), self.0.remedy.as_deref().map(&reword));
        self
    }

    /// The same error without its source.
    pub(crate) fn copied(&self) -> Self {
        let Details { cause, remedy, table, column, committed, .. } = &*self.0;
        let (cause, remedy, table, column) = (cause.clone(), remedy.clone(), table.clone(), column.clone());
        Self(Box::new(Details { cause, remedy, table, column, committed: committed.clone(), source: None, ..*self.0 }))
    }

    /// Names the column.
    #[must_use]
    pub fn in_column(mut self, column: &str) -> Self {
        self.0.column = Some(column.to_owned());
        self
    }

    /// Records that `table` was committed before this failure, so that a redo leaves it out.
    #[must_use]
    pub fn with_committed(mut self, table: &str, counts: Counts) -> Self {
        self.0.committed.push((table.to_owned(), counts));
        self
    }

    /// Marks a failure that changed nothing and may not happen again, such as a deadlock.
    #[must_use]
    pub fn transient(mut self) -> Self {
        self.0.is_transient = true;
        self
    }

    /// Whether the write changed nothing, and may succeed if it is just repeated.
    pub fn is_transient(&self) -> bool {
        self.0.is_transient
    }

    /// Marks the refusal of some rows by the destination's own rules, after which nothing has changed. The rows may
    /// pass in the order of their input.
    #[must_use]
    pub fn violation(mut self) -> Self {
        self.0.is_violation = true;
        self
    }

    /// See [`violation`](Self::violation).
    pub fn is_violation(&self) -> bool {
        self.0.is_violation
    }

    /// What went wrong, without its place and its remedy.
    pub fn reason(&self) -> &str {
        &self.0.cause
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The table concerned.
    pub fn table(&self) -> Option<&str> {
        self.0.table.as_deref()
    }

    /// The column concerned.
    pub fn column(&self) -> Option<&str> {
        self.0.column.as_deref()
    }

    /// What the user can do about it.
    pub fn remedy(&self) -> Option<&str> {
        self.0.remedy.as_deref()
    }

    /// The tables of the write that were committed all the same. Only a destination that commits
    /// table by table leaves any.
    pub fn committed_tables(&self) -> impl Iterator<Item = &str> {
        self.0.committed.iter().map(|(table, _)| table.as_str())
    }

    pub(crate) fn take_committed(&mut self) -> Vec<(String, Counts)> {
        std::mem::take(&mut self.0.committed)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.table(), self.column()) {
            (Some(table), Some(column)) => write!(f, "table {table}, column `{column}`: ")?,
            (Some(table), None) => write!(f, "table {table}: ")?,
            (None, Some(column)) => write!(f, "column `{column}`: ")?,
            (None, None) => {}
        }
        f.write_str(&self.0.cause)?;
        if let Some(remedy) = self.remedy() {
            write!(f, "; {remedy}")?;
        }
        if !self.0.committed.is_empty() {
            write!(f, " (already committed: {})", self.committed_tables().collect::<Vec<_>>().join(", "))?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.source.as_deref()?)
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::new(ErrorKind::Internal, error.to_string()).with_source(error)
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::new(ErrorKind::Internal, format!("a worker stopped: {error}")).with_source(error)
    }
}

/// A remedy for a misspelt name: the nearest known one, or else the list.
pub(crate) fn suggest<S: AsRef<str>>(name: &str, known: &[S]) -> String {
    const LISTED: usize = 20;
    let folded = name.to_lowercase();
    let nearest = known
        .iter()
        .map(|candidate| (strsim::jaro_winkler(&folded, &candidate.as_ref().to_lowercase()), candidate.as_ref()))
        .max_by(|left, right| left.0.total_cmp(&right.0));
    match nearest {
        None => "there are none to choose from".to_owned(),
        Some((similarity, nearest)) if similarity > 0.8 => format!("did you mean `{nearest}`?"),
        Some(_) => {
            let listed: Vec<String> = known.iter().take(LISTED).map(|name| format!("`{}`", name.as_ref())).collect();
            format!("choose from {}{}", listed.join(", "), if known.len() > LISTED { ", ..." } else { "" })
        }
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;
    use std::io;

    use super::*;

    #[test]
    fn the_source_is_kept_unless_it_shows_a_secret() {
        let error = Error::from(ArrowError::DivideByZero);
        assert_eq!(error.kind(), ErrorKind::Internal);
        assert!(error.source().is_some_and(|source| source.is::<ArrowError>()));
        for text in ["postgres://app:S3cret@db/shop", "GET https://store/file?key=S3cret"] {
            assert!(
                Error::new(ErrorKind::Connection, "no answer").with_source(io::Error::other(text)).source().is_none()
            );
        }
    }
}
