//! Reads chosen rows and columns of a data file, in the table's present types.

use std::collections::VecDeque;
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{Field, Int64Type, Schema, SchemaRef};
use merge_core::kit::pad;
use merge_core::{Batches, Column, Error, ErrorKind, Result};
use parking_lot::Mutex;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::basic::Type;
use parquet::file::metadata::{ColumnChunkMetaData, PageIndexPolicy, ParquetMetaData};
use parquet::file::page_index::offset_index::PageLocation;
use rayon::prelude::*;
use roaring::RoaringTreemap;

use crate::storage::{Fetched, FileBytes, Storage};
use crate::table::{Calendar, Conversion, DataFile, Layout, Snapshot, in_microseconds};

/// Few enough rows for a batch of keys to stay in the processor's cache.
const BATCH_ROWS: usize = 8192;
/// Wide rows come in smaller batches, of about this size.
const BATCH_BYTES: usize = 4 << 20;
/// Enough of a file's end for most footers and page indexes.
const TAIL_BYTES: u64 = 256 << 10;

/// Positions in a file, as sorted ranges that do not overlap.
pub(crate) type Rows = Vec<Range<u64>>;

/// Ranges of a file's bytes, each set with its contents. The newest come first.
type SharedChunks = Mutex<VecDeque<(Vec<Range<u64>>, Fetched)>>;

/// A data file with its footer read.
#[derive(Clone)]
pub struct OpenFile<F> {
    /// The table's entry for it.
    pub file: F,
    pub(crate) calendar: Calendar,
    pub(super) layout: Arc<dyn Layout<F>>,
    storage: Arc<dyn Storage>,
    name: Arc<str>,
    metadata: ArrowReaderMetadata,
    /// The position of each row group's first row, and then the number of rows.
    starts: Vec<u64>,
    /// The bytes of the row group that is being read, if they have been fetched ahead.
    fetched: Option<Fetched>,
    /// The column chunks that were last fetched, if it is read [in slices](Self::for_slices).
    shared: Option<Arc<SharedChunks>>,
}

impl<F: DataFile> OpenFile<F> {
    /// Reads the footer of one of a snapshot's files.
    pub fn new(snapshot: &impl Snapshot<File = F>, file: &F) -> Result<Self> {
        Self::with_layout(snapshot.storage(), snapshot.layout(), file)
    }

    /// The same for a file that has other columns than the table.
    pub fn with_layout(storage: Arc<dyn Storage>, layout: Arc<dyn Layout<F>>, file: &F) -> Result<Self> {
        let (name, tail) = (file.name(), file.size().saturating_sub(TAIL_BYTES)..file.size());
        let source = storage.open(&name, file.size(), &[tail])?;
        let options =
            ArrowReaderOptions::new().with_skip_arrow_metadata(true).with_page_index_policy(PageIndexPolicy::Optional);
        let mut metadata = ArrowReaderMetadata::load(&source, options.clone()).map_err(|error| damaged(file, error))?;
        if metadata.parquet_schema().columns().iter().any(|column| column.physical_type() == Type::INT96) {
            let options = options.with_schema(Arc::new(in_microseconds(metadata.schema())));
            metadata = ArrowReaderMetadata::try_new(Arc::clone(metadata.metadata()), options)
                .map_err(|error| damaged(file, error))?;
        }
        if let Some(fault) = layout.fault_of(metadata.schema().fields()) {
            return Err(damaged(file, fault));
        }
        let mut starts = vec![0];
        for group in metadata.metadata().row_groups() {
            starts.push(starts[starts.len() - 1] + group.num_rows().cast_unsigned());
        }
        let (file, calendar) = (file.clone(), Calendar::of(metadata.metadata().file_metadata()));
        Ok(Self { file, calendar, layout, storage, name: name.into(), metadata, starts, fetched: None, shared: None })
    }

    /// The same file for reading a row group a slice at a time. Without an offset index each slice needs whole column
    /// chunks, so its clones share those that come over a network.
    pub(crate) fn for_slices(&self) -> Self {
        let shares = self.storage.is_remote() && self.footer().offset_index().is_none();
        Self { shared: shares.then(Arc::default), ..self.clone() }
    }

    /// The same file for reading all of one row group. From a network, its columns are fetched together.
    pub(crate) fn with_row_group(&self, row_group: usize) -> Result<Self> {
        let chunks = self.footer().row_group(row_group).columns().iter().map(ColumnChunkMetaData::byte_range);
        let wanted: Vec<_> = chunks.map(|(start, length)| start..start + length).collect();
        self.with_bytes(&wanted)
    }

    /// The same file for reading some `rows` of a row group in the columns of `schema`. From a network, their pages are
    /// fetched together, unless they are more than the `most_bytes`.
    pub(super) fn with_pages(&self, row_group: usize, rows: &Rows, schema: &Schema, most_bytes: u64) -> Result<Self> {
        if !self.storage.is_remote() || self.fetched.is_some() {
            return Ok(self.clone());
        }
        let wanted = self.bytes_of(row_group, &self.leaves_of(schema), &self.selection(row_group, rows));
        match wanted.iter().map(|range| range.end.saturating_sub(range.start)).sum::<u64>() <= most_bytes {
            true => self.with_bytes(&wanted),
            false => Ok(self.clone()),
        }
    }

    fn with_bytes(&self, wanted: &[Range<u64>]) -> Result<Self> {
        let fetched = match self.storage.is_remote().then(|| self.source(wanted)).transpose()? {
            Some(FileBytes::Remote(fetched)) => Some(fetched),
            _ => None,
        };
        Ok(Self { fetched, ..self.clone() })
    }

    /// Its footer, with any page index.
    pub fn footer(&self) -> &ParquetMetaData {
        self.metadata.metadata()
    }

    /// The pages of a column chunk. There are none if the file has no offset index.
    pub(crate) fn page_locations(&self, row_group: usize, leaf: usize) -> &[PageLocation] {
        let pages = self.footer().offset_index().and_then(|groups| groups.get(row_group)?.get(leaf));
        pages.map_or(&[], |pages| pages.page_locations())
    }

    pub(crate) fn stored_schema(&self) -> &Schema {
        self.metadata.schema()
    }

    /// The file's own field for a column. Partition columns and newer columns have none.
    pub(crate) fn stored_position(&self, name: &str) -> Option<usize> {
        let field = self.table_field(name).filter(|_| !self.layout.is_outside_files(name))?;
        self.layout.find(field, self.stored_schema().fields())
    }

    /// The table's field of a name, with what the format has noted in it.
    fn table_field(&self, name: &str) -> Option<&Field> {
        let column = self.layout.table().column(name).map(Column::field);
        column.or_else(|| self.hidden_fields().find(|field| field.name() == name))
    }

    fn hidden_fields(&self) -> impl Iterator<Item = &Field> {
        self.layout.tracking().into_iter().flat_map(|tracking| [&tracking.ids, &tracking.versions])
    }

    /// The hidden column to read the rows' ids by, if the table tracks them.
    pub(crate) fn row_id_field(&self) -> Option<&Field> {
        self.layout.tracking().map(|tracking| &tracking.ids)
    }

    /// The file's bytes, for one reader. Each reader needs its own, since they would share an offset.
    fn source(&self, wanted: &[Range<u64>]) -> Result<FileBytes> {
        // A slice is read for at most two sets of columns.
        const MOST_SHARED: usize = 2;
        let mut shared = self.shared.as_ref().map(|shared| shared.lock());
        let known = shared.iter().flat_map(|shared| shared.iter()).find(|(ranges, _)| ranges == wanted);
        if let Some(fetched) = self.fetched.as_ref().or(known.map(|(_, fetched)| fetched)) {
            return Ok(FileBytes::Remote(fetched.clone()));
        }
        let source = self.storage.open(&self.name, self.file.size(), wanted)?;
        if let (Some(shared), FileBytes::Remote(fetched)) = (&mut shared, &source) {
            shared.truncate(MOST_SHARED - 1);
            shared.push_front((wanted.to_vec(), fetched.clone()));
        }
        Ok(source)
    }

    pub(crate) fn source_of(&self, chunk: &ColumnChunkMetaData) -> Result<FileBytes> {
        let (start, length) = chunk.byte_range();
        self.source(std::slice::from_ref(&(start..start + length)))
    }

    pub(crate) fn is_hidden(&self, name: &str) -> bool {
        self.hidden_fields().any(|field| field.name() == name)
    }

    pub(crate) fn row_group_count(&self) -> usize {
        self.starts.len() - 1
    }

    /// How many rows it stores.
    pub fn row_count(&self) -> u64 {
        self.starts[self.row_group_count()]
    }

    pub(crate) fn rows_of(&self, row_group: usize) -> Range<u64> {
        self.starts[row_group]..self.starts[row_group + 1]
    }

    fn leaves_of(&self, schema: &Schema) -> ProjectionMask {
        let roots = schema.fields().iter().filter_map(|field| self.stored_position(field.name()));
        ProjectionMask::roots(self.metadata.parquet_schema(), roots)
    }

    /// About how much memory a row needs with the columns of `schema`, in the row group where that is most.
    pub(crate) fn row_bytes(&self, schema: &Schema) -> usize {
        let columns = self.leaves_of(schema);
        (0..self.row_group_count()).map(|row_group| self.row_bytes_in(row_group, &columns)).max().unwrap_or(1)
    }

    fn row_bytes_in(&self, row_group: usize, columns: &ProjectionMask) -> usize {
        let (group, rows) = (self.footer().row_group(row_group), self.rows_of(row_group));
        let chunks = group.columns().iter().enumerate().filter(|(leaf, _)| columns.leaf_included(*leaf));
        let bytes = chunks.map(|(_, chunk)| {
            let texts = chunk.unencoded_byte_array_data_bytes().unwrap_or(0);
            chunk.uncompressed_size().max(texts).saturating_add(chunk.num_values().saturating_mul(8)).cast_unsigned()
        });
        (bytes.fold(0, u64::saturating_add) / (rows.end - rows.start).max(1)).max(1) as usize
    }

    /// All rows that are not in `left_out`, a batch at a time.
    pub fn read_except(&self, left_out: &RoaringTreemap, schema: &SchemaRef) -> Batches {
        let (file, left_out, schema) = (self.clone(), left_out.clone(), Arc::clone(schema));
        let of_row_group =
            move |row_group| file.read(row_group, &rows_except(file.rows_of(row_group), &left_out), &schema);
        one_after_another((0..self.row_group_count()).map(of_row_group))
    }

    /// The rows at sorted `positions`.
    pub(crate) fn read_at(&self, positions: &[u64], schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let of_row_group = |row_group| {
            let all = self.rows_of(row_group);
            let within = &positions
                [positions.partition_point(|at| *at < all.start)..positions.partition_point(|at| *at < all.end)];
            if within.is_empty() {
                return Ok(Vec::new());
            }
            let runs = within.chunk_by(|left, right| left + 1 == *right).map(|run| run[0]..run[run.len() - 1] + 1);
            self.read_whole(row_group, &runs.collect(), schema)
        };
        Ok((0..self.row_group_count()).into_par_iter().map(of_row_group).collect::<Result<Vec<_>>>()?.concat())
    }

    /// What [`read`](Self::read) gives, all at once. A reader holds a page and a dictionary of each of its columns, so
    /// where those are many and large, each column is read by itself.
    pub(super) fn read_whole(&self, row_group: usize, rows: &Rows, schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
        const HELD_BY_COLUMN: i64 = 2 << 20;
        const MOST_HELD: i64 = 4 << 20;
        // One array of text must stay far below 2 GB.
        const MOST_JOINED: usize = 256 << 20;
        let (columns, count) = (self.leaves_of(schema), rows.iter().map(|range| range.end - range.start).sum::<u64>());
        let chunks = self.footer().row_group(row_group).columns().iter().enumerate();
        let held = chunks.filter(|(leaf, _)| columns.leaf_included(*leaf));
        let held: i64 = held.map(|(_, chunk)| chunk.uncompressed_size().clamp(0, HELD_BY_COLUMN)).sum();
        let bytes = self.row_bytes_in(row_group, &columns).saturating_mul(count as usize);
        if held <= MOST_HELD || bytes > MOST_JOINED || count == 0 {
            return self.read(row_group, rows, schema)?.collect();
        }
        let open = self.with_pages(row_group, rows, schema, u64::MAX)?;
        let column = |position: usize| {
            let own = Arc::new(schema.project(&[position])?);
            let pieces: Vec<RecordBatch> = open.read(row_group, rows, &own)?.collect::<Result<_>>()?;
            Ok(concat_batches(&own, &pieces)?.remove_column(0))
        };
        let columns = (0..schema.fields().len()).into_par_iter().with_max_len(1).map(column).collect::<Result<_>>()?;
        Ok(vec![RecordBatch::try_new(Arc::clone(schema), columns)?])
    }

    /// Some `rows` of one row group, with the columns of `schema`. Those may include the hidden ones of row tracking.
    pub(crate) fn read(
        &self,
        row_group: usize,
        rows: &[Range<u64>],
        schema: &SchemaRef,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<F>> {
        let stored: Vec<Option<usize>> =
            schema.fields().iter().map(|field| self.stored_position(field.name())).collect();
        let mut roots: Vec<usize> = stored.iter().flatten().copied().collect();
        roots.sort_unstable();
        let selection = self.selection(row_group, rows);
        let columns = ProjectionMask::roots(self.metadata.parquet_schema(), roots.iter().copied());
        let wanted = if self.storage.is_remote() { self.bytes_of(row_group, &columns, &selection) } else { Vec::new() };
        // Unless the rows are far apart, the reader decodes those between them too, and then drops them.
        let spanned = rows.last().zip(rows.first()).map_or(0, |(last, first)| last.end - first.start) as usize;
        let decoded_for_each = (spanned / selection.row_count().max(1)).clamp(1, 64);
        let batch_rows = (BATCH_BYTES / self.row_bytes_in(row_group, &columns) / decoded_for_each).clamp(1, BATCH_ROWS);
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(self.source(&wanted)?, self.metadata.clone())
            .with_row_groups(vec![row_group])
            .with_projection(columns)
            .with_row_selection(selection)
            .with_batch_size(batch_rows)
            .build()
            .map_err(|error| damaged(&self.file, error))?;

        let (open, schema) = (self.clone(), Arc::clone(schema));
        let mut positions = self.layout.tracking().map_or_else(Vec::new, |_| rows.to_vec()).into_iter().flatten();
        Ok(reader.map(move |batch| {
            let batch = batch.map_err(|error| damaged(&open.file, error))?;
            let columns = schema.fields().iter().zip(&stored).map(|(field, stored)| {
                let values = stored.map(|root| batch.column(roots.partition_point(|other| *other < root)));
                Ok(open.with_tracking_defaults(field, open.as_column(field, values, batch.num_rows())?, &mut positions))
            });
            RecordBatch::try_new(Arc::clone(&schema), columns.collect::<Result<_>>()?)
                .map_err(|error| damaged(&open.file, error))
        }))
    }

    /// Some `rows` of a row group, counted from its start.
    pub(crate) fn within_group(&self, row_group: usize, rows: &[Range<u64>]) -> Vec<Range<usize>> {
        let start = self.starts[row_group];
        rows.iter().map(|range| (range.start - start) as usize..(range.end - start) as usize).collect()
    }

    fn selection(&self, row_group: usize, rows: &[Range<u64>]) -> RowSelection {
        let all = self.rows_of(row_group);
        RowSelection::from_consecutive_ranges(
            self.within_group(row_group, rows).into_iter(),
            (all.end - all.start) as usize,
        )
    }

    /// The pages that hold the selected cells, and their dictionaries, or else whole column chunks.
    fn bytes_of(&self, row_group: usize, columns: &ProjectionMask, selection: &RowSelection) -> Vec<Range<u64>> {
        let chunks = self.footer().row_group(row_group).columns().iter().enumerate();
        let ranges = chunks.filter(|(leaf, _)| columns.leaf_included(*leaf)).flat_map(|(leaf, chunk)| {
            let (start, length) = chunk.byte_range();
            let pages = self.page_locations(row_group, leaf);
            let before_pages = start..pages.first().map_or(start + length, |first| first.offset.cast_unsigned());
            selection.scan_ranges(pages).into_iter().chain([before_pages])
        });
        ranges.collect()
    }

    fn as_column(&self, field: &Field, stored: Option<&ArrayRef>, rows: usize) -> Result<ArrayRef> {
        let conversion = Conversion { layout: self.layout.as_ref(), file: &self.file, calendar: self.calendar };
        let noted = self.table_field(field.name()).map(|own| own.metadata().clone()).unwrap_or_default();
        let field = &field.clone().with_metadata(noted);
        let values = match stored.map(|values| conversion.convert(values, field)) {
            None => conversion.absent(field, true, rows)?,
            Some(Ok(values)) => values,
            Some(Err(error)) if error.kind() == ErrorKind::Unsupported => return Err(error.in_column(field.name())),
            Some(Err(error)) => return Err(damaged(&self.file, error.in_column(field.name()))),
        };
        Ok(match self.layout.table().column(field.name()) {
            Some(column) => pad(values, column),
            None => values,
        })
    }

    /// A row that has never moved has the id and the commit version that follow from its file.
    fn with_tracking_defaults(
        &self,
        field: &Field,
        values: ArrayRef,
        positions: impl Iterator<Item = u64>,
    ) -> ArrayRef {
        let (Some(tracking), Some(stored)) = (self.layout.tracking(), values.as_primitive_opt::<Int64Type>()) else {
            return values;
        };
        let (first_id, own_version) = self.file.lineage();
        let filled: Int64Array = if field.name() == tracking.ids.name() {
            stored.iter().zip(positions).map(|(id, at)| id.or_else(|| first_id?.checked_add_unsigned(at))).collect()
        } else if field.name() == tracking.versions.name() {
            stored.iter().map(|version| version.or(own_version)).collect()
        } else {
            return values;
        };
        Arc::new(filled)
    }
}

/// The positions of a range that are not in `left_out`.
pub(crate) fn rows_except(Range { mut start, end }: Range<u64>, left_out: &RoaringTreemap) -> Rows {
    let mut positions = left_out.iter();
    positions.advance_to(start);
    let mut rows = Vec::new();
    for position in positions.take_while(|position| *position < end).chain([end]) {
        if start < position {
            rows.push(start..position);
        }
        start = position + 1;
    }
    rows
}

fn damaged(file: &impl DataFile, error: impl Display) -> Error {
    Error::destination(
        format!("the table's file {} cannot be read: {error}", file.path()),
        "restore it, or an earlier version of the table",
    )
}

/// The batches of several readers, each of which is opened when its turn comes.
pub fn one_after_another<R>(readers: impl Iterator<Item = Result<R>> + Send + 'static) -> Batches
where
    R: Iterator<Item = Result<RecordBatch>> + Send + 'static,
{
    Box::new(readers.flat_map(|reader| -> Batches {
        match reader {
            Ok(batches) => Box::new(batches),
            Err(error) => Box::new(std::iter::once(Err(error))),
        }
    }))
}
