//! Tells which of a table's stored rows hold, now or at some time, for those who only read it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Schema};

use super::adopt::{DBT_IS_DELETED, adopt};
use super::stamps::Stamps;
use crate::bind::{Binding, FLAGLESS_HISTORIES};
use crate::contract::{Column, Destination, Name, Result, Table};
use crate::events::constant;
use crate::modes::missing::flags;
use crate::shape::where_is;
use crate::spec::Write;

/// What shows whether a row holds.
#[derive(Clone, Default)]
pub(crate) struct Presence {
    /// In a history: the start, the end and any flag of its versions.
    history: Option<(Vec<Column>, Stamps)>,
    /// The column that marks a row as deleted.
    deleted: Option<String>,
}

/// When each of some versions holds.
pub(crate) struct Spans {
    pub(crate) starts: ArrayRef,
    /// The first moment at which it no longer does, or NULL.
    pub(crate) ends: ArrayRef,
    /// Whether it ever does.
    pub(crate) holds: BooleanBuffer,
}

/// The start of a placeholder's version, which is before any fact.
pub(crate) fn beginning_of_time(start: &Column) -> &'static str {
    match start.data_type() {
        whole if whole.is_unsigned_integer() => "0",
        number if number.is_numeric() => "-1",
        DataType::Timestamp(_, Some(_)) => "1900-01-01T00:00:00Z",
        _ => "1900-01-01",
    }
}

/// The same as a value, if the column holds it.
pub(super) fn placeholder_start(start: &Column) -> Option<ArrayRef> {
    constant(beginning_of_time(start), start, "").ok()
}

impl Presence {
    /// That of a table without versions.
    pub(crate) fn of_rows(soft_delete: Option<String>) -> Self {
        Self { history: None, deleted: soft_delete }
    }

    /// Whether a table has the usual columns of a history.
    pub(crate) fn looks_like_history(table: &Table) -> bool {
        let has = |name: &&str| matches!(Name::parse(name).find(&table.names()), Ok(Some(_)));
        [["valid_from", "valid_to", "is_current"].as_slice()]
            .into_iter()
            .chain(FLAGLESS_HISTORIES.iter().map(|names| names.as_slice()))
            .any(|names| names.iter().all(has))
    }

    /// That of a history. `write` is one of type 2, with all that the record knows if the table `is_known` to that.
    pub(crate) async fn of_history(
        write: Write,
        table: &Table,
        is_known: bool,
        destination: &dyn Destination,
    ) -> Result<Self> {
        let mut write = adopt(write, table, is_known, &Schema::empty(), destination).await?;
        // With a sequence, it has no need of the clock.
        write.sequence = write.validity_names().iter().map(|[start, ..]| (*start).to_owned()).collect();
        let binding = Binding::new(&write, &Schema::empty(), &[], Some(table.clone()), destination)?;
        let Some(validity) = binding.validity.filter(|own| !binding.adds(&binding.table[own.from])) else {
            return Ok(Self::default());
        };
        let columns = validity.columns().map(|column| binding.table[column].clone()).filter(|own| !binding.adds(own));
        let columns: Vec<Column> = columns.collect();
        let deleted = table.names().into_iter().find(|name| name.eq_ignore_ascii_case(DBT_IS_DELETED));
        let history = (columns.len() > 1).then(|| Stamps::new(&binding, validity)).transpose()?;
        Ok(Self { history: history.map(|stamps| (columns, stamps)), deleted: deleted.map(str::to_owned) })
    }

    /// The column that versions start in, if the table is a history.
    pub(crate) fn start(&self) -> Option<&Column> {
        self.history.as_ref()?.0.first()
    }

    /// The columns that it reads.
    pub(crate) fn columns(&self) -> impl Iterator<Item = &str> {
        self.history.iter().flat_map(|(columns, _)| columns).map(Column::name).chain(self.deleted.as_deref())
    }

    fn are_undeleted(&self, rows: &RecordBatch) -> Result<BooleanBuffer> {
        match self.deleted.as_ref().and_then(|name| rows.column_by_name(name)) {
            Some(deleted) => Ok(!&where_is(&flags(deleted)?, true)),
            None => Ok(BooleanBuffer::new_set(rows.num_rows())),
        }
    }

    /// Whether each row is neither deleted nor closed. It blocks.
    pub(crate) fn are_current(&self, rows: &RecordBatch) -> Result<BooleanBuffer> {
        let Some((columns, stamps)) = &self.history else { return self.are_undeleted(rows) };
        Ok(&self.are_undeleted(rows)? & &stamps.are_live(&values_of(columns, rows)?, false)?.into())
    }

    /// Those rows.
    pub(crate) fn current(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        Ok(filter_record_batch(rows, &self.are_current(rows)?.into())?)
    }

    /// `None` unless the table is a history. It blocks.
    pub(crate) fn spans(&self, rows: &RecordBatch) -> Result<Option<Spans>> {
        let Some((columns, stamps)) = &self.history else { return Ok(None) };
        let own = values_of(columns, rows)?;
        let (ends, are_open) =
            (stamps.read_ends(&own[1], &stamps.are_endless(&own[1])?)?, stamps.are_live(&own, false)?);
        // A version that only its flag has closed does not say until when it held.
        let is_dated: BooleanBuffer = (0..ends.len()).map(|row| ends.is_valid(row) || are_open[row]).collect();
        Ok(Some(Spans { starts: Arc::clone(&own[0]), ends, holds: &is_dated & &self.are_undeleted(rows)? }))
    }
}

fn values_of(columns: &[Column], rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
    columns.iter().map(|own| Ok(Arc::clone(rows.column(rows.schema_ref().index_of(own.name())?)))).collect()
}
