//! One input of a job, and the tables that it is read for.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::Field;
use merge_core::kit::blocking;
use merge_core::{Error, Input, Result, Sink, Write};
use tracing::warn;

use super::definition::{Job, TableJob};
use super::rejects::check_not_mended;
use super::sources::{Origin, Purpose};
use crate::connectors::Sources;
use crate::files::{ReadOptions, Reading, Route, Routes, Rows, open_checked, read_events};

pub(crate) struct Feed<'a> {
    job: &'a Job,
    pub(crate) input: &'a [PathBuf],
    pub(crate) rows: Option<&'a Rows>,
    pub(crate) options: &'a ReadOptions,
    pub(crate) positions: Vec<usize>,
}

impl<'a> Feed<'a> {
    /// The inputs of a job. Tables share one reading of a stream, or of a feed's events.
    pub(crate) fn all_of(job: &'a Job) -> Vec<Self> {
        let mut feeds: Vec<Self> = Vec::new();
        for (position, TableJob { input, rows, read, .. }) in job.tables.iter().enumerate() {
            let is_shared =
                job.options.is_stream() && !job.options.replicate && !read.matches_by_position() && !read.is_dms()
                    || read.has_events();
            let is_same = |feed: &&mut Self| rows.is_none() && feed.input == input && reads_alike(feed.options, read);
            match feeds.iter_mut().find(|feed| is_shared && is_same(feed)) {
                Some(feed) => feed.positions.push(position),
                None => feeds.push(Self { job, input, rows: rows.as_ref(), options: read, positions: vec![position] }),
            }
        }
        feeds
    }

    pub(crate) async fn reading(&self, sink: &Sink) -> Result<Reading> {
        Ok(Reading {
            rows: self.rows.cloned(),
            is_stream: self.job.options.is_stream(),
            blank_rows: Arc::clone(&self.job.tables[self.positions[0]].blank_rows),
            ..Reading::for_writes(self.input, self.options, sink, &self.writes()).await?
        })
    }

    pub(crate) fn writes(&self) -> Vec<Write> {
        self.positions.iter().map(|&position| self.job.tables[position].write.clone()).collect()
    }

    /// The tables that a feed's events go to, with the columns that the tables have now.
    pub(crate) async fn routes(&self, sink: &Sink) -> Result<Option<Routes>> {
        if !self.options.has_events() {
            return Ok(None);
        }
        let mut tables = Vec::new();
        for TableJob { write, read, .. } in self.positions.iter().map(|&position| &self.job.tables[position]) {
            if read.source.is_none() && self.positions.len() > 1 {
                return Err(Error::usage("it shares its input with other tables", "give it a `source`")
                    .in_table(&sink.table_name(write.table())));
            }
            let (write, read) = (sink.complete(write).await?, read.clone());
            let columns = sink.columns(&write).await?;
            tables.push(blocking(move || Route::new(write, &read, columns)).await?);
        }
        Ok(Some(Routes { tables, skips_others: self.job.options.skip_other_sources }))
    }

    /// Each table's position, its write and its rows.
    pub(crate) async fn open(
        &self,
        sink: &Sink,
        sources: Sources,
        purpose: Purpose,
    ) -> Result<Vec<(usize, Write, Input)>> {
        let (position, tables) = (self.positions[0], &self.job.tables);
        if let Some(origin) = Origin::of(self.job, &tables[position])? {
            let opened = origin.open(sink, sources, purpose).await;
            let (write, input) =
                opened.map_err(|error| error.in_table(&sink.table_name(tables[position].write.table())))?;
            return Ok(vec![(position, write, input)]);
        }
        let inputs = self.open_files(sink).await?.into_iter();
        Ok(inputs.map(|(position, input)| (position, tables[position].write.clone(), input)).collect())
    }

    /// Checks the options of its reader.
    pub(crate) fn validate(&self) -> Result<()> {
        Origin::of(self.job, &self.job.tables[self.positions[0]])?
            .map_or_else(|| self.options.validate(), Origin::validate_reading)
    }

    async fn open_files(&self, sink: &Sink) -> Result<Vec<(usize, Input)>> {
        let Some(routes) = self.routes(sink).await? else {
            let (write, reject_file) =
                (&self.job.tables[self.positions[0]].write, self.job.options.rejects.clone().map(PathBuf::from));
            let may_undo_first_write = write.replaces_stored_rows() && write.sets_rows_aside();
            let has_own_names = self.options.column_names.is_empty();
            let check = move |rows, columns: &[Field]| match may_undo_first_write {
                true => check_not_mended(reject_file.as_deref(), rows, if has_own_names { columns } else { &[] }),
                false => Ok(()),
            };
            let input =
                open_checked(self.input.to_vec(), self.reading(sink).await?, self.job.meter.clone(), check).await?;
            return Ok(vec![(self.positions[0], input)]);
        };
        let can_wait: Vec<bool> = routes.tables.iter().map(Route::may_wait).collect();
        let places = self.positions.iter().map(|_| sink.waiting_chunks(self.job.tables.len())).collect();
        let tables =
            read_events(self.input.to_vec(), self.reading(sink).await?, routes, self.job.meter.clone(), places).await?;
        let mut inputs = Vec::new();
        for ((&position, chunks), can_wait) in self.positions.iter().zip(tables).zip(can_wait) {
            match can_wait && chunks.is_empty() {
                true => {
                    warn!(
                        table = sink.table_name(self.job.tables[position].write.table()),
                        "not created, since its source has no event"
                    )
                }
                false => inputs.push((position, chunks.into_input().of_files())),
            }
        }
        Ok(inputs)
    }
}

/// Whether two tables read their input alike, whichever source each takes from it.
fn reads_alike(one: &ReadOptions, other: &ReadOptions) -> bool {
    ReadOptions { source: other.source.clone(), source_schema: other.source_schema.clone(), ..one.clone() } == *other
}
