//! The options of a stream, as flags and as keys at the top of a job file.

use std::time::Duration;

use clap::Args;
use merge_core::{Error, Result};

use super::entry::{Entry, take_flag, take_text};
use super::stream::Settings;
use crate::Options;

pub(super) const KEYS: [&str; 3] = ["stream", "flush_interval", "until_idle"];

#[derive(Args, Clone)]
#[command(next_help_heading = "Streaming")]
pub(super) struct StreamFlags {
    /// Read standard input or watch a folder without end, and commit as the rows come
    #[arg(long)]
    stream: bool,
    /// Commit after this many rows [default: 100000]
    #[arg(long, value_name = "ROWS")]
    batch_size: Option<String>,
    /// Commit when a row has waited this long, such as 500ms or 2m [default: 5s]
    #[arg(long, value_name = "TIME")]
    flush_interval: Option<String>,
    /// Stream the folder's new files, and then end
    #[arg(long)]
    until_idle: bool,
}

impl StreamFlags {
    /// Takes what the flags leave open out of the top of a job file.
    pub(super) fn or_from(mut self, top: &mut Entry) -> Result<Self> {
        self.stream |= take_flag(top, "stream")?.unwrap_or_default();
        self.until_idle |= take_flag(top, "until_idle")?.unwrap_or_default();
        self.flush_interval = self.flush_interval.or(take_text(top, "flush_interval")?);
        Ok(self)
    }

    /// In a stream, the option `batch_size` is the stream's and not the destination's.
    pub(super) fn settings(self, options: &mut Options) -> Result<Option<Settings>> {
        if !self.stream && !self.until_idle {
            return match self.batch_size.or(self.flush_interval) {
                Some(_) => Err(Error::usage(
                    "--batch-size and --flush-interval cut a stream",
                    "give --stream, or leave them out",
                )),
                None => Ok(None),
            };
        }
        let batch_size =
            self.batch_size.or(options.remove("batch_size")).map_or(Some(100_000), |rows| rows.parse().ok());
        let batch_size = batch_size.filter(|rows| *rows > 0);
        let flush_interval = duration(self.flush_interval.as_deref().unwrap_or("5s"));
        Ok(Some(Settings {
            batch_size: batch_size
                .ok_or_else(|| Error::usage("the batch size is no number of rows", "give 1 or more"))?,
            flush_interval: flush_interval.ok_or_else(|| {
                Error::usage("the flush interval is no length of time", "give one such as 500ms, 5s or 2m")
            })?,
            until_idle: self.until_idle,
        }))
    }
}

/// A plain number counts seconds.
fn duration(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let seconds = match unit {
        "ms" => 0.001,
        "" | "s" => 1.0,
        "m" | "min" => 60.0,
        "h" => 3600.0,
        _ => return None,
    };
    Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * seconds).ok()
}
