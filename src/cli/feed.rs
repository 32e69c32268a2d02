//! One input of a job, and the tables that it is read for.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::Field;
use indicatif::ProgressBar;
use merge_core::{Error, Input, Name, Result, Sink, Write};
use tracing::warn;

use super::job::{Job, TableJob, WriteOptions};
use super::rejects::check_not_mended;
use crate::files::debezium::{Route, Routes};
use crate::files::{self, Format, ReadOptions, Reading};

pub(super) struct Feed<'a> {
    job: &'a Job,
    pub(super) input: &'a [PathBuf],
    pub(super) options: &'a ReadOptions,
    pub(super) positions: Vec<usize>,
}

impl<'a> Feed<'a> {
    /// Tables share one reading of a stream, or of Debezium's events.
    pub(super) fn all_of(job: &'a Job) -> Vec<Self> {
        let mut feeds: Vec<Self> = Vec::new();
        for (position, TableJob { input, read, .. }) in job.tables.iter().enumerate() {
            let is_shared =
                job.stream.is_some() && !read.matches_by_position() || read.format == Some(Format::Debezium);
            match feeds.iter_mut().find(|feed| is_shared && feed.input == input && feed.options == read) {
                Some(feed) => feed.positions.push(position),
                None => feeds.push(Self { job, input, options: read, positions: vec![position] }),
            }
        }
        feeds
    }

    pub(super) async fn reading(&self, sink: &Sink) -> Result<Reading> {
        let first = &self.job.tables[self.positions[0]];
        Ok(Reading {
            options: self.options.clone(),
            is_stream: self.job.stream.is_some(),
            keeps_texts: self.writes().iter().any(|write| WriteOptions::of(write).sets_rows_aside()),
            table_columns: match self.options.needs_table_columns() {
                true => sink.input_columns(&first.write).await?,
                false => Vec::new(),
            },
            blank_rows: Arc::clone(&first.blank_rows),
            ..Reading::default()
        })
    }

    pub(super) fn writes(&self) -> Vec<Write> {
        self.positions.iter().map(|&position| self.job.tables[position].write.clone()).collect()
    }

    /// For Debezium's events, with the columns that the tables have now.
    pub(super) async fn routes(&self, sink: &Sink) -> Result<Option<Routes>> {
        if self.options.format != Some(Format::Debezium) {
            return Ok(None);
        }
        let mut tables = Vec::new();
        for TableJob { write, source, .. } in self.positions.iter().map(|&position| &self.job.tables[position]) {
            if source.is_none() && self.positions.len() > 1 {
                return Err(
                    Error::usage("it shares its input with other tables", "give it a `source`").in_table(write.table())
                );
            }
            let WriteOptions { key, sequence, .. } = WriteOptions::of(write);
            let [key, sequence] = [key, sequence].map(|names| names.iter().map(|name| Name::parse(name)).collect());
            tables.push(Route { source: source.clone(), key, sequence, columns: sink.columns(write).await? });
        }
        Ok(Some(Routes { tables, skips_others: self.job.skips_other_sources }))
    }

    /// Each table's position and its rows.
    pub(super) async fn open(&self, sink: &Sink, progress: &ProgressBar) -> Result<Vec<(usize, Input)>> {
        let Some(routes) = self.routes(sink).await? else {
            let (write, reject_file) = (&self.job.tables[self.positions[0]].write, self.job.rejects.clone());
            let may_undo_first_write = write.replaces_stored_rows() && WriteOptions::of(write).sets_rows_aside();
            let has_own_names = self.options.column_names.is_empty();
            let check = move |rows, columns: &[Field]| match may_undo_first_write {
                true => check_not_mended(reject_file.as_deref(), rows, if has_own_names { columns } else { &[] }),
                false => Ok(()),
            };
            let input = files::open(self.input.to_vec(), self.reading(sink).await?, progress.clone(), check).await?;
            return Ok(vec![(self.positions[0], input)]);
        };
        let can_wait: Vec<bool> =
            routes.tables.iter().map(|route| route.source.is_some() && route.columns.fields().is_empty()).collect();
        let tables =
            files::read_events(self.input.to_vec(), self.reading(sink).await?, routes, progress.clone()).await?;
        let mut inputs = Vec::new();
        for ((&position, chunks), can_wait) in self.positions.iter().zip(tables).zip(can_wait) {
            match can_wait && chunks.is_empty() {
                true => {
                    warn!(table = self.job.tables[position].write.table(), "not created, since its source has no event")
                }
                false => inputs.push((position, Input::from_chunks(chunks).of_files())),
            }
        }
        Ok(inputs)
    }
}
