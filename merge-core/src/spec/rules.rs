//! The rules that a write's options must meet, whatever its table.

use std::time::Duration;

use super::choices::{Mode, Prefer, SchemaPolicy};
use super::declare::Declared;
use super::markers::{Markers, is_delta_feed};
use super::write::Write;
use crate::cast::{check_format, check_zone};
use crate::contract::{Error, Name, Result};

/// A table's history, which lists what can be undone, keeps a write for this long.
const LONGEST_UNDO: Duration = Duration::from_hours(90 * 24);

/// The way back for rejects that `--mended` cannot place.
pub(crate) const MEND_THE_INPUT: &str = "mend the lines in the first input, and write all of it again without --mended, with --reapply if it has a batch id";

impl Write {
    /// Checks the options against each other. Every write does this, once its table has supplied a missing key.
    ///
    /// # Errors
    /// [`Usage`](crate::ErrorKind::Usage), for an option that is missing or that the mode cannot honour.
    pub fn validate(&self) -> Result<()> {
        self.validate_all_but_key().and_then(|()| self.check_has_key().map_err(|error| error.in_table(&self.table)))
    }

    /// The same, but the key and the identity may be missing, since the table's record may supply them.
    #[doc(hidden)]
    pub fn validate_all_but_key(&self) -> Result<()> {
        Name::split(&self.table)?;
        self.check_options().map_err(|error| error.in_table(&self.table))
    }

    fn check_options(&self) -> Result<()> {
        self.check_required()?;
        self.check_honoured()?;
        self.check_companions()?;
        self.check_sequence()?;
        self.check_mended()?;
        self.lookup.iter().try_for_each(|(name, lookup)| lookup.check(name))?;
        self.check_repair()?;
        let defaults = [&self.date_format, &self.time_format, &self.timestamp_format].into_iter().flatten();
        defaults.chain(self.column_format.values()).try_for_each(|format| check_format(format))?;
        Markers::new(self).map(drop)
    }

    pub(crate) fn check_has_key(&self) -> Result<()> {
        if self.is_keyed() && self.mode != Mode::Type1Identity && self.key.is_empty() {
            return Err(Error::usage(format!("mode {} needs a key", self.mode), "give --key COLUMNS"));
        }
        if self.mode == Mode::Type1Identity && self.identity.is_none() {
            return Err(Error::usage(format!("mode {} needs an identity column", self.mode), "give --identity COLUMN"));
        }
        Ok(())
    }

    fn check_required(&self) -> Result<()> {
        let mode = self.mode;
        let needs =
            |what: &str, flag: &str| Err(Error::usage(format!("mode {mode} needs {what}"), format!("give {flag}")));
        if matches!(mode, Mode::Cdc | Mode::Merge) && self.op_column.is_none() {
            return needs("the column that holds each row's i, u or d", "--op-column COLUMN");
        }
        // An empty id is what an unset shell variable leaves, and every later batch would be skipped.
        if self.batch_id.as_ref().is_some_and(|id| id.trim().is_empty() || id.contains('\0')) {
            return Err(Error::usage("the batch id is empty or holds a NUL", "give --batch-id a name"));
        }
        if self.batch_number.is_some_and(|number| i64::try_from(number).is_err()) {
            return Err(Error::usage("the batch number is too large", format!("keep it within {}", i64::MAX)));
        }
        if let Some(op_column) = &self.op_column
            && self.key.iter().any(|key| Name::parse(key).as_str() == Name::parse(op_column).as_str())
        {
            return Err(marker_is_key(op_column));
        }
        Ok(())
    }

    fn check_honoured(&self) -> Result<()> {
        match self.given().into_iter().find(|option| !option.is_for(self.mode.name())) {
            None => Ok(()),
            Some(option) => Err(Error::usage(
                format!("mode {} has no use for {}", self.mode, option.flag()),
                format!("leave it out, or use one of the modes {}", option.only_for.join(", ")),
            )),
        }
    }

    fn check_companions(&self) -> Result<()> {
        let batch_id = (self.batch_id.is_some(), "a batch id", "--batch-id NAME");
        let snapshot = (self.delete_missing, "a snapshot", "--delete-missing");
        let whole_batch = self.delete_missing || self.mode == Mode::Overwrite;
        let replacing = "--mode overwrite or --delete-missing";
        let skips = (self.sets_rows_aside(), "rows to set aside", "--on-error skip");
        let options = [
            ("--max-rejects", self.max_rejects.is_some(), skips),
            ("--rejects-table", self.rejects_table.is_some(), skips),
            ("--batch-number", self.batch_number.is_some(), batch_id),
            ("--reapply", self.reapply, batch_id),
            ("--redo", self.redo, batch_id),
            ("--before", self.before.is_some(), (self.redo, "a batch to put in", "--redo")),
            ("--watermark-column", self.watermark_column.is_some(), batch_id),
            ("--op-map", !self.op_map.is_empty(), (self.op_column.is_some(), "markers", "--op-column COLUMN")),
            ("--prefer", self.prefer == Prefer::Lower, (!self.sequence.is_empty(), "a sequence", "--sequence COLUMNS")),
            (
                "--schema replace",
                self.schema == SchemaPolicy::Replace,
                (self.replaces_table(), "the whole table", "--mode overwrite, without --where"),
            ),
            ("--scope", !self.scope.is_empty(), snapshot),
            ("--allow-empty", self.allow_empty, (whole_batch || self.truncate, "rows to replace", replacing)),
            ("--max-delete-percent", self.max_delete_percent.is_some(), snapshot),
            ("--where", !self.slice.is_empty(), (whole_batch, "rows to replace", replacing)),
        ];
        if let Some((flag, _, (_, what, companion))) = options.iter().find(|(_, given, (has, ..))| *given && !has) {
            return Err(Error::usage(format!("{flag} needs {what}"), format!("give {companion}")));
        }
        let rivals = [
            ("--delete-missing and --op-column", self.delete_missing && self.op_column.is_some()),
            ("--delete-missing and --delete-when", self.delete_missing && self.delete_when.is_some()),
            ("--truncate and --where", self.truncate && !self.slice.is_empty()),
            ("--truncate and --scope", self.truncate && !self.scope.is_empty()),
        ];
        if let Some((flags, _)) = rivals.iter().find(|(_, given)| *given) {
            return Err(Error::usage(format!("{flags} both say which rows go"), "keep one of them"));
        }
        if self.update_when.is_some() && self.delete_missing {
            let cause = "--update-when would keep rows that the snapshot of --delete-missing does not have";
            return Err(Error::usage(cause, "keep one of them"));
        }
        if !matches!(self.current_flags.as_slice(), [] | [_, _])
            || self.current_flags.windows(2).any(|two| two[0] == two[1])
        {
            return Err(Error::usage("--current-flags needs two values that differ", "give them as in Y,N"));
        }
        if self.max_delete_percent.is_some_and(|percent| !(0.0..=100.0).contains(&percent)) {
            return Err(Error::usage("--max-delete-percent is no percentage", "give a number from 0 to 100"));
        }
        Ok(())
    }

    /// Refuses a condition on the stored row where events may be late. That row is then not the one that they follow.
    pub(crate) fn check_condition_order(&self) -> Result<()> {
        if self.update_when.is_some() && self.may_be_late() {
            return Err(Error::usage(
                "--update-when goes by the stored row, so the order in which batches come would change the result",
                "if the feed is never late, add --in-order",
            ));
        }
        Ok(())
    }

    /// The error for a bad row, whose remedy also names the way to go on without it.
    pub(crate) fn bad_row(&self, cause: String, remedy: &str) -> Error {
        let skip = if self.sets_rows_aside() { "" } else { ", or set it aside with --on-error skip" };
        Error::bad_row(cause, format!("{remedy}{skip}"))
    }

    fn check_mended(&self) -> Result<()> {
        if self.mended && self.mode == Mode::OverwriteByKey {
            return Err(Error::usage(
                "mode overwrite-by-key needs all rows of a key, and mended rejects are only some of them",
                MEND_THE_INPUT,
            ));
        }
        Ok(())
    }

    fn check_repair(&self) -> Result<()> {
        let rivals = [
            ("--reapply", self.reapply),
            ("--truncate", self.truncate),
            ("--mended", self.mended),
            ("--redefine", self.redefine),
        ];
        if let Some((flag, _)) = rivals.iter().find(|(_, is_given)| self.redo && *is_given) {
            return Err(Error::usage(format!("--redo cannot be combined with {flag}"), "keep one of them"));
        }
        self.time_zone.as_deref().map_or(Ok(()), check_zone)?;
        self.end_gap_time().and(self.undo_time()).map(drop)
    }

    /// The time of `keep_undo`.
    pub(crate) fn undo_time(&self) -> Result<Option<Duration>> {
        let parse = |text: &String| match humantime::parse_duration(text) {
            Ok(time) if time <= LONGEST_UNDO => Ok(time),
            _ => Err(Error::usage(
                format!("--keep-undo {text} is no time of at most 90 days"),
                "give one such as 36h or 30d",
            )),
        };
        self.keep_undo.as_ref().map(parse).transpose()
    }

    /// How long before its successor starts a version ends.
    pub(crate) fn end_gap_time(&self) -> Result<Duration> {
        let parse = |text: &String| {
            humantime::parse_duration(text)
                .map_err(|_| Error::usage(format!("--end-gap {text} is no time"), "give one such as 1d, 1s or 0"))
        };
        self.end_gap.as_ref().map_or(Ok(Duration::ZERO), parse)
    }

    /// Refuses what makes no sense where the input is cut into batches by chance.
    pub(crate) fn check_streamable(&self) -> Result<()> {
        let whole = "takes a batch as a whole, and a stream is cut anywhere";
        let refusals = [
            (matches!(self.mode, Mode::Overwrite | Mode::OverwriteByKey), format!("mode {} {whole}", self.mode)),
            (self.delete_missing, format!("--delete-missing {whole}")),
            (self.dry_run, "--dry-run stores no position, and each batch depends on the last".to_owned()),
            (self.truncate, format!("--truncate {whole}")),
            (self.mended, "--mended loads one batch, which has no place in a stream's input".to_owned()),
            (
                is_delta_feed(self),
                "the rows of one commit of a change data feed have no order to cut them by".to_owned(),
            ),
            (
                self.batch_number.is_some() || self.reapply || self.redo,
                "a stream numbers its own batches, and applies each once".to_owned(),
            ),
        ];
        let refusal = refusals.into_iter().find(|(applies, _)| *applies);
        refusal.map_or(Ok(()), |(_, cause)| Err(Error::usage(cause, "leave that out, or write without --stream")))
    }

    fn check_sequence(&self) -> Result<()> {
        if self.mode != Mode::Type2 {
            return Ok(());
        }
        match (self.sequence.len(), self.delete_missing, self.as_of.is_some()) {
            (2.., ..) => Err(Error::usage("a history has one time, but --sequence has several columns", "keep one")),
            (1, true, false) => Err(Error::usage(
                "a snapshot's sequence does not say when the missing keys went",
                "give the snapshot's time with --as-of",
            )),
            (1, false, true) => Err(Error::usage("--sequence and --as-of both give the time", "keep one of them")),
            _ => Ok(()),
        }
    }
}

pub(crate) fn marker_is_key(op_column: &str) -> Error {
    Error::usage(
        format!("the op column `{op_column}` is also a key, but a marker is never stored"),
        "take it out of --key, or name another --op-column",
    )
}
