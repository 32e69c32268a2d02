//! Plays one case against a backend, and judges what it finds there.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::ipc::writer::StreamWriter;
use futures::{FutureExt, StreamExt, TryStreamExt};
use serde_json::{Value, json};

use super::case::{Case, Step, quoted_name};
use super::grid::{DefaultTypes, Grid, quote};
use super::harness::{Harness, HarnessResult};
use crate::cast::plain_type;
use crate::contract::{Capabilities, Error, ErrorKind, Feature, Name, Result, ValueType};
use crate::input::Input;
use crate::spec::{NullKeys, SchemaPolicy, Write};
use crate::tasks::Sink;

/// Something that a case needs of a destination.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Need {
    Feature(Feature),
    Type(ValueType),
    TableName(String),
    ColumnName(String),
    LengthsInCharacters,
    Record,
}

impl Need {
    pub(super) fn is_met_by(&self, capabilities: &Capabilities) -> bool {
        match self {
            Self::Feature(feature) => capabilities.has(*feature),
            Self::Type(value_type) => capabilities.stores(*value_type),
            Self::TableName(name) => capabilities.limits().check_table_name(name).is_ok(),
            Self::ColumnName(name) => capabilities.limits().check_column_name(name).is_ok(),
            Self::Record => capabilities.keeps_record(),
            Self::LengthsInCharacters => !capabilities.limits().lengths_in_bytes,
        }
    }
}

/// One case's own part of a backend.
#[derive(Clone)]
pub(super) struct Place {
    pub(super) harness: Arc<dyn Harness>,
    pub(super) name: String,
}

impl Place {
    /// Runs `work` in a new place, and removes that afterwards.
    pub(super) async fn with<T, F>(harness: &Arc<dyn Harness>, work: impl FnOnce(Self) -> F) -> HarnessResult<T>
    where
        F: Future<Output = HarnessResult<T>>,
    {
        let name = format!("case_{:016x}", rand::random::<u64>());
        harness.create_place(&name).await?;
        let work = std::panic::AssertUnwindSafe(work(Self { harness: Arc::clone(harness), name: name.clone() }));
        let result = work.catch_unwind().await.unwrap_or_else(|_| Err("the case panicked".into()));
        let removed = harness.remove_place(&name).await;
        result.and_then(|value| removed.map(|()| value))
    }

    pub(super) async fn sink(&self) -> HarnessResult<Sink> {
        Ok(Sink::shared(self.harness.destination(&self.name).await?))
    }

    pub(super) async fn seed(&self, table: &str, rows: &Grid) -> HarnessResult<()> {
        self.harness.seed(&self.name, table, rows.to_batch()?).await
    }

    pub(super) async fn read_back(&self, table: &str) -> HarnessResult<Option<RecordBatch>> {
        self.harness.read_back(&self.name, table).await
    }

    pub(super) async fn expect(&self, table: &str, expected: &Grid) -> HarnessResult<()> {
        self.compare(expected, &self.read_back(table).await?.ok_or("the table does not exist")?).await
    }

    /// A destination that folds names may have created a column in upper case.
    async fn compare(&self, expected: &Grid, actual: &RecordBatch) -> HarnessResult<()> {
        let mut expected = expected.clone();
        for field in expected.fields.iter_mut().filter(|field| actual.column_by_name(field.name()).is_none()) {
            if self.sink().await?.capabilities().folds_names() {
                field.set_name(Name::literal(field.name()).folded());
            }
        }
        expected.check(actual)
    }

    /// Checks that a failed write has changed no row. Where DDL commits by itself, a failed write may leave an empty
    /// new table or new columns.
    pub(super) async fn expect_unchanged(&self, table: &str, before: Option<&RecordBatch>) -> HarnessResult<()> {
        match (before, self.read_back(table).await?) {
            (None, now) if now.as_ref().is_none_or(|rows| rows.num_rows() == 0) => Ok(()),
            (Some(before), Some(now)) => {
                let old_columns =
                    before.schema_ref().fields().iter().map(|field| now.schema_ref().index_of(field.name()));
                let now = now.project(&old_columns.collect::<Result<Vec<_>, _>>()?)?;
                Grid::of(before)?.check(&now).map_err(|error| format!("the table should be as it was: {error}").into())
            }
            _ => Err("the table should be as it was, but has appeared or gone".into()),
        }
    }
}

impl Case {
    pub(super) async fn play(&self, types: &DefaultTypes, place: Place) -> HarnessResult<()> {
        let table = self.table.as_deref().unwrap_or("target");
        if let Some(script) = &self.script {
            place.harness.run_script(&place.name, script).await?;
        }
        if let Some(before) = &self.before {
            place.seed(table, &Grid::parse(before, types)?).await?;
        }
        let sink = place.sink().await?;
        let sink = if self.spills { sink.with_memory_limit(0) } else { sink };
        for (number, step) in self.write.iter().enumerate() {
            step.play(table, types, &place, &sink).await.map_err(|error| format!("write {}: {error}", number + 1))?;
        }
        // The connector's own reader must agree with the harness's.
        let Some(after) = self.write.last().and_then(|step| step.after.as_ref()) else { return Ok(()) };
        let (schema, rows) = sink.read(&quoted_name(table)).await?;
        let rows = concat_batches(&schema, &rows.try_collect::<Vec<_>>().await?)?;
        place
            .compare(&Grid::parse(after, types)?, &rows)
            .await
            .map_err(|error| format!("the connector's scan: {error}").into())
    }

    pub(super) fn needs(&self, types: &DefaultTypes) -> HarnessResult<Vec<Need>> {
        let mut needs: Vec<Need> = self.needs.iter().copied().map(Need::Feature).collect();
        needs.extend(self.table.clone().map(Need::TableName));
        for step in &self.write {
            let write = step.write_to("target")?;
            let features = [
                (Feature::StoredRows, !write.sequence.is_empty()),
                (Feature::Partitions, !write.partition_by.is_empty()),
            ];
            let features = features.into_iter().filter_map(|(feature, is_needed)| is_needed.then_some(feature));
            needs.extend(write.features().chain(features).map(Need::Feature));
            let mut defined = write.table_def.iter().flat_map(|definition| definition.columns());
            if defined.any(|column| column.max_length().is_some()) {
                needs.push(Need::LengthsInCharacters);
            }
        }
        for table in self.before.iter().chain(self.write.iter().filter_map(|step| step.after.as_ref())) {
            let grid = Grid::parse(table, types)?;
            needs.extend(grid.fields.iter().map(|field| Need::ColumnName(field.name().clone())));
            let schema = arrow::datatypes::Schema::new(grid.fields.clone());
            needs.extend(
                schema
                    .flattened_fields()
                    .iter()
                    .filter_map(|field| ValueType::of(&plain_type(field.data_type())))
                    .map(Need::Type),
            );
            let is_non_finite = |cell: &Option<String>| {
                cell.as_ref().is_some_and(|text| text.parse::<f64>().is_ok_and(|value| !value.is_finite()))
            };
            let mut cells = grid.rows.iter().flat_map(|row| row.iter().zip(&grid.fields));
            if cells.any(|(cell, field)| field.data_type().is_floating() && is_non_finite(cell)) {
                needs.push(Need::Type(ValueType::NonFiniteFloat));
            }
        }
        Ok(needs)
    }
}

impl Step {
    async fn play(&self, table: &str, types: &DefaultTypes, place: &Place, sink: &Sink) -> HarnessResult<()> {
        if self.drop_table_first {
            place.harness.drop_table(&place.name, table).await?;
        }
        let rows = match self.undo {
            true => RecordBatch::new_empty(Arc::new(arrow::datatypes::Schema::empty())),
            false => Grid::parse(&self.rows, types)?.to_batch()?,
        };
        let run = async |write: Write| self.run(&write, &rows, place, sink).await;
        if self.dry_run_first {
            let before = place.read_back(table).await?;
            let report = run(self.write_to(table)?.dry_run(true)).await??;
            self.check_report(&report, rows.num_rows(), "dry_run").map_err(|error| format!("dry run: {error}"))?;
            match (before, place.read_back(table).await?) {
                (None, None) => {}
                (Some(before), Some(now)) => Grid::of(&before)?.check(&now)?,
                _ => return Err("the dry run has created or dropped the table".into()),
            }
        }
        let before = if self.after.is_none() { place.read_back(table).await? } else { None };

        match (run(self.write_to(table)?).await?, self.error) {
            (Ok(report), None) => self.check_report(&report, rows.num_rows(), "applied")?,
            (Ok(report), Some(kind)) => {
                return Err(format!("expected an error of kind {kind:?}, but got {report}").into());
            }
            (Err(error), expected) if expected != Some(error.kind()) => {
                return Err(format!("unexpected {:?}: {error}", error.kind()).into());
            }
            (Err(error), _) => {
                let folds_names = sink.capabilities().folds_names();
                let spelt = |text: &str| if folds_names { text.to_uppercase() } else { text.to_owned() };
                if let Some(missing) =
                    self.message.iter().find(|text| !spelt(&error.to_string()).contains(&spelt(text)))
                {
                    return Err(format!("the message lacks `{missing}`: {error}").into());
                }
            }
        }
        for (other, rows) in &self.others {
            place.expect(other, &Grid::parse(rows, types)?).await.map_err(|error| format!("{other}: {error}"))?;
        }
        match &self.after {
            Some(after) => place.expect(table, &Grid::parse(after, types)?).await,
            None => place.expect_unchanged(table, before.as_ref()).await,
        }
    }

    /// Makes the write, and returns its table's report as JSON.
    async fn run(&self, write: &Write, rows: &RecordBatch, place: &Place, sink: &Sink) -> HarnessResult<Result<Value>> {
        let size = self.rows_per_batch.unwrap_or(usize::MAX).max(1);
        let starts = (0..rows.num_rows()).step_by(size);
        let batches: Vec<_> = starts.map(|start| rows.slice(start, size.min(rows.num_rows() - start))).collect();
        let request = || {
            let mut stream = StreamWriter::try_new(Vec::new(), rows.schema_ref())?;
            batches.iter().try_for_each(|batch| stream.write(batch))?;
            Ok(json!({"write": write, "undo": self.undo, "rows": hex::encode(stream.into_inner()?)}))
        };
        if let Some(mut answer) = place.harness.write_by_front_end(&place.name, &request).await? {
            let failure: Option<(ErrorKind, String)> = serde_json::from_value(answer["error"].take())?;
            return Ok(failure.map_or(Ok(answer["table"].take()), |(kind, message)| Err(Error::new(kind, message))));
        }
        let report = match (self.undo, &write.batch_id) {
            (true, Some(id)) => sink.undo(&write.table, id, write.batch_number, write.dry_run).await,
            _ => sink.write(write, Input::stream(rows.schema(), futures::stream::iter(batches).map(Ok))).await,
        };
        Ok(report.map(|report| json!(report.tables[0])))
    }

    fn check_report(&self, actual: &Value, received: usize, status: &str) -> HarnessResult<()> {
        if self.has_any_counts {
            return Ok(());
        }
        let mut expected = json!({"status": status, "received": received, "inserted": 0, "updated": 0, "deleted": 0, "unknown_marker": 0, "stale": 0, "rejected": 0, "nulled": 0, "rounded": 0, "truncated": 0});
        for (field, value) in &self.report {
            expected[field] = json!(value);
        }
        // Columns are named as the destination spells them.
        let differs =
            |(field, value): &(&String, &Value)| !actual[*field].to_string().eq_ignore_ascii_case(&value.to_string());
        match expected.as_object().into_iter().flatten().find(differs) {
            Some((field, value)) => Err(format!("the report's `{field}` should be {value}: {actual}").into()),
            None => Ok(()),
        }
    }
}

/// Checks that the smallest write with an undeclared need is refused, and writes nothing.
pub(super) async fn expect_refusal(need: &Need, place: Place) -> HarnessResult<()> {
    let rows = |text: &str| Grid::parse(text, &DefaultTypes::new());
    let append = Write::append(quoted_name("target"));
    let named;
    let (write, column) = match need {
        Need::Feature(Feature::BatchIds) => (append.batch_id("probe"), "v\na"),
        Need::Feature(Feature::Partitions) => (append.partition_by(["v"]), "k | v\na | a"),
        Need::Feature(Feature::StoredRows) => (Write::history(append.table()).key(["v"]), "v\na"),
        Need::Feature(Feature::NullKeys) => {
            (Write::upsert(append.table()).key(["v"]).null_keys(NullKeys::Match), "v\na")
        }
        Need::Feature(Feature::AddColumns) => {
            place.seed("target", &rows("v")?).await?;
            (append.batch_id("probe").watermark_column("batch"), "v\na")
        }
        Need::Feature(Feature::Snapshots) => (Write::upsert(append.table()).key(["v"]).delete_missing(true), "v\na"),
        Need::Feature(feature @ (Feature::WidenColumns | Feature::RetypeColumns)) => {
            place.seed("target", &rows("v:decimal(2,1)")?).await?;
            (append.schema(SchemaPolicy::Evolve), if *feature == Feature::WidenColumns { "v\n12.5" } else { "v\n1.25" })
        }
        Need::Record => {
            place.seed("target", &rows("v")?).await?;
            return match place.sink().await?.history(append.table(), 1).await {
                Err(error) if error.kind() == ErrorKind::Unsupported => Ok(()),
                other => Err(format!("no record is declared, but the history is {other:?}").into()),
            };
        }
        Need::Type(value_type) => (append, sample(*value_type)),
        Need::LengthsInCharacters => {
            (append.table_def(json!({"fields": [{"name": "v", "type": "varchar(1)"}]}).try_into()?), "v\né")
        }
        Need::TableName(name) => (Write::append(quoted_name(name)), "v\na"),
        Need::ColumnName(name) => {
            named = format!("{}\na", quote(name));
            (append, named.as_str())
        }
    };
    let before = place.read_back("target").await?;
    // A type says nothing of NaN or of a text's bytes, so those can only be refused row by row.
    let is_about_values = matches!(need, Need::Type(ValueType::NonFiniteFloat) | Need::LengthsInCharacters);
    let is_refusal = |kind| kind == ErrorKind::Unsupported || kind == ErrorKind::BadRow && is_about_values;
    match place.sink().await?.write(&write, rows(column)?.to_batch()?).await {
        Err(error) if is_refusal(error.kind()) => place.expect_unchanged("target", before.as_ref()).await,
        other => Err(format!("{need:?} is not declared, so it must be refused, but the write gave {other:?}").into()),
    }
}

fn sample(value_type: ValueType) -> &'static str {
    match value_type {
        ValueType::Boolean => "v:boolean\ntrue",
        ValueType::Integer => "v:long\n1",
        ValueType::UnsignedLong => "v:UInt64\n1",
        ValueType::Float => "v:double\n1",
        ValueType::NonFiniteFloat => "v:double\nNaN",
        ValueType::Decimal => "v:decimal(38,0)\n1",
        ValueType::Text => "v\na",
        ValueType::Binary => "v:binary\na",
        ValueType::Date => "v:date\n2024-01-01",
        ValueType::Time => "v:time\n10:00:00",
        ValueType::Timestamp => "v:timestamp\n2024-01-01",
        ValueType::NaiveTimestamp => "v:timestamp_ntz\n2024-01-01",
        ValueType::List => "v:List(Utf8)\n[]",
        ValueType::Struct => "v:Struct(\"a\": Utf8)\n{}",
        ValueType::Map => "v:Map(\"entries\": non-null Struct(\"key\": non-null Utf8, \"value\": Utf8), unsorted)\n{}",
    }
}
