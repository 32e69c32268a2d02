//! A manifest: the data files or the delete files of one partition spec.

use std::sync::Arc;

use apache_avro::types::Value;
use merge_core::{Error, Result};
use serde_json::{Value as Json, json};

use super::avro::{self, Record, list_type, map, map_type, maybe, optional, record, record_type, required};
use super::manifest_list::{FieldSummary, Manifest, Tallies, encrypted};
use super::metadata::{Metadata, Snapshot};
use super::metrics::Metrics;
use super::names::avro_name;
use super::partition::{Partition, Spec};
use super::schema::Primitive;
use crate::error::damaged;

/// What a snapshot has done with an entry.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Status {
    Existing,
    Added,
    Deleted,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Content {
    #[default]
    Data,
    /// In a Parquet file, or as a deletion vector.
    PositionDeletes,
    EqualityDeletes,
}

/// A data file, a delete file or a deletion vector.
#[derive(Debug, Clone, Default)]
pub(crate) struct Entry {
    pub(crate) content: Content,
    pub(crate) path: String,
    pub(crate) format: String,
    pub(crate) partition: Partition,
    pub(crate) record_count: i64,
    pub(crate) size: i64,
    pub(crate) metrics: Metrics,
    pub(crate) split_offsets: Option<Vec<i64>>,
    pub(crate) equality_ids: Option<Vec<i64>>,
    pub(crate) sort_order_id: Option<i64>,
    pub(crate) first_row_id: Option<i64>,
    pub(crate) referenced_data_file: Option<String>,
    /// The offset and the length of a deletion vector in its file.
    pub(crate) vector: Option<(i64, i64)>,
    /// The snapshot that added it, and the sequence numbers of its rows and of that. A new one has none yet.
    pub(crate) snapshot_id: i64,
    pub(crate) sequence_number: i64,
    pub(crate) file_sequence_number: Option<i64>,
}

impl Entry {
    /// What tells it from every other entry.
    pub(crate) fn key(&self) -> (&str, Option<(i64, i64)>) {
        (&self.path, self.vector)
    }

    /// Refuses a file that we cannot read.
    pub(crate) fn check_format(&self) -> Result<()> {
        if self.format.eq_ignore_ascii_case(if self.vector.is_some() { "puffin" } else { "parquet" }) {
            return Ok(());
        }
        Err(Error::unsupported(
            format!("the table has files in the format {}, such as {}", self.format, self.path),
            "set write.format.default to parquet, and have Spark's rewrite_data_files rewrite them all",
        ))
    }

    fn of_record(mut entry: Record, mut file: Record, manifest: &Manifest, spec: &Spec) -> Option<Self> {
        let mut partition = file.record(102);
        let values = spec
            .fields
            .iter()
            .map(|field| partition.as_mut().filter(|own| own.has(field.field_id)).map(|own| own.datum(field.field_id)));
        Some(Self {
            content: match file.integer(134).unwrap_or(0) {
                0 if !manifest.has_deletes => Content::Data,
                1 if manifest.has_deletes => Content::PositionDeletes,
                2 if manifest.has_deletes => Content::EqualityDeletes,
                _ => return None,
            },
            path: file.text(100)?,
            format: file.text(101)?,
            partition: Partition { spec_id: spec.spec_id, values: values.collect::<Option<_>>()? },
            record_count: file.integer(103).filter(|count| *count >= 0)?,
            size: file.integer(104).filter(|size| *size >= 0)?,
            metrics: Metrics {
                column_sizes: file.map(108, avro::integer),
                value_counts: file.map(109, avro::integer),
                null_counts: file.map(110, avro::integer),
                nan_counts: file.map(137, avro::integer),
                lower_bounds: file.map(125, avro::bytes),
                upper_bounds: file.map(128, avro::bytes),
            },
            split_offsets: file.integers(132),
            equality_ids: file.integers(135),
            sort_order_id: file.integer(140),
            first_row_id: file.integer(142),
            referenced_data_file: file.text(143),
            vector: file.integer(144).zip(file.integer(145)),
            snapshot_id: entry.integer(1).unwrap_or(manifest.snapshot_id),
            sequence_number: entry.integer(3).unwrap_or(manifest.sequence_number),
            file_sequence_number: entry.integer(4),
        })
    }

    /// The values of its `data_file`, in the order of [`file_type`].
    fn file_values(&self, partition: Value) -> impl Iterator<Item = Value> {
        let Metrics { column_sizes, value_counts, null_counts, nan_counts, lower_bounds, upper_bounds } = &self.metrics;
        let list = |numbers: &Option<Vec<i64>>, value: fn(i64) -> Value| {
            maybe(numbers.as_ref().map(|numbers| Value::Array(numbers.iter().copied().map(value).collect())))
        };
        let start = [(self.content as i32).into(), self.path.as_str().into(), self.format.as_str().into(), partition];
        let counts = [column_sizes, value_counts, null_counts, nan_counts].map(|own| map(own, |count| (*count).into()));
        let bounds = [lower_bounds, upper_bounds].map(|own| map(own, |bytes| Value::Bytes(bytes.clone())));
        let end = [
            list(&self.split_offsets, Value::Long),
            list(&self.equality_ids, |id| Value::Int(id as i32)),
            maybe(self.sort_order_id.map(|id| id as i32)),
            maybe(self.referenced_data_file.as_deref()),
            maybe(self.first_row_id),
            maybe(self.vector.map(|own| own.0)),
            maybe(self.vector.map(|own| own.1)),
        ];
        start.into_iter().chain([self.record_count.into(), self.size.into()]).chain(counts).chain(bounds).chain(end)
    }
}

fn file_type(partition_type: Json, format_version: u8) -> Json {
    let mut fields = vec![
        required(134, "content", "int"),
        required(100, "file_path", "string"),
        required(101, "file_format", "string"),
        required(102, "partition", partition_type),
        required(103, "record_count", "long"),
        required(104, "file_size_in_bytes", "long"),
        optional(108, "column_sizes", map_type(117, "long")),
        optional(109, "value_counts", map_type(119, "long")),
        optional(110, "null_value_counts", map_type(121, "long")),
        optional(137, "nan_value_counts", map_type(138, "long")),
        optional(125, "lower_bounds", map_type(126, "bytes")),
        optional(128, "upper_bounds", map_type(129, "bytes")),
        optional(132, "split_offsets", list_type(133, "long")),
        optional(135, "equality_ids", list_type(136, "int")),
        optional(140, "sort_order_id", "int"),
        optional(143, "referenced_data_file", "string"),
    ];
    if format_version >= 3 {
        let more = [(142, "first_row_id"), (144, "content_offset"), (145, "content_size_in_bytes")];
        fields.extend(more.map(|(id, name)| optional(id, name, "long")));
    }
    record_type("r2", fields)
}

impl Manifest {
    /// Its live entries, with what they inherit from it.
    pub(crate) fn read(&self, bytes: &[u8], metadata: &Metadata) -> Result<Vec<Arc<Entry>>> {
        let (spec, mut next_row_id, mut is_encrypted) = (metadata.spec_of(self.spec_id)?, self.first_row_id, false);
        let entries = avro::read(bytes, &self.path, |mut record| {
            let status = record.integer(0).filter(|status| (0..3).contains(status))?;
            if status == Status::Deleted as i64 {
                return Some(None);
            }
            let mut file = record.record(2)?;
            is_encrypted |= file.bytes(131).is_some();
            let mut entry = Entry::of_record(record, file, self, spec)?;
            if status == Status::Added as i64 {
                entry.file_sequence_number.get_or_insert(self.sequence_number);
            }
            if entry.first_row_id.is_none() && entry.content == Content::Data {
                entry.first_row_id = next_row_id;
                next_row_id = next_row_id.and_then(|id| id.checked_add(entry.record_count));
            }
            Some(Some(Arc::new(entry)))
        })?;
        match Vec::from_iter(entries.into_iter().flatten()) {
            _ if is_encrypted => Err(encrypted()),
            live if self.tallies.is_some_and(|own| own.live_files() > live.len() as i64) => {
                Err(damaged(&self.path, "it has fewer files than its snapshot says"))
            }
            live => Ok(live),
        }
    }

    /// A manifest of a new `snapshot` and its contents. The `entries` are of one spec, and all data or all deletes.
    pub(crate) fn write(
        path: String,
        entries: &[(Status, Arc<Entry>)],
        metadata: &Metadata,
        snapshot: &Snapshot,
    ) -> Result<(Self, Vec<u8>)> {
        let first = &entries[0].1;
        let (spec, has_deletes) = (metadata.spec_of(first.partition.spec_id)?, first.content != Content::Data);
        let schemas = metadata.schema_history();
        let types: Vec<Primitive> =
            spec.fields.iter().map(|field| Ok(field.resolve(&schemas)?.2)).collect::<Result<_>>()?;
        let header = vec![
            ("schema", json!(metadata.schema()?).to_string()),
            ("schema-id", metadata.current_schema_id.to_string()),
            ("partition-spec", json!(spec.fields).to_string()),
            ("partition-spec-id", spec.spec_id.to_string()),
            ("format-version", metadata.format_version.to_string()),
            ("content", if has_deletes { "deletes" } else { "data" }.to_owned()),
        ];
        let bytes = encode(entries, (spec, &types), header, metadata.format_version, snapshot.snapshot_id)?;
        let mut tallies = Tallies::default();
        for (status, entry) in entries {
            tallies.files[*status as usize] += 1;
            tallies.rows[*status as usize] = tallies.rows[*status as usize].saturating_add(entry.record_count);
        }
        let existing = entries.iter().filter(|(status, _)| *status == Status::Existing);
        let manifest = Self {
            path,
            length: bytes.len() as i64,
            spec_id: spec.spec_id,
            has_deletes,
            sequence_number: snapshot.sequence_number,
            min_sequence_number: existing.map(|own| own.1.sequence_number).min().unwrap_or(snapshot.sequence_number),
            snapshot_id: snapshot.snapshot_id,
            tallies: Some(tallies),
            partitions: Some(types.iter().enumerate().map(|(position, of)| summary(entries, position, *of)).collect()),
            first_row_id: None,
        };
        Ok((manifest, bytes))
    }
}

fn encode(
    entries: &[(Status, Arc<Entry>)],
    (spec, types): (&Spec, &[Primitive]),
    header: Vec<(&str, String)>,
    format_version: u8,
    snapshot_id: i64,
) -> Result<Vec<u8>> {
    let partition_fields = spec.fields.iter().zip(types).map(|(field, of)| {
        optional(field.field_id, &avro_name(&field.name), avro::primitive_type(field.field_id, *of))
    });
    let partition_type = record_type("r102", partition_fields.collect());
    let file_type = file_type(partition_type.clone(), format_version);
    let entry_type = record_type(
        "manifest_entry",
        vec![
            required(0, "status", "int"),
            optional(1, "snapshot_id", "long"),
            optional(3, "sequence_number", "long"),
            optional(4, "file_sequence_number", "long"),
            required(2, "data_file", file_type.clone()),
        ],
    );
    let records = entries.iter().map(|(status, entry)| {
        let values = entry.partition.values.iter().zip(types);
        let values = values.map(|(value, of)| maybe(value.as_ref().map(|value| avro::primitive_value(value, *of))));
        let file = record(&file_type, entry.file_values(record(&partition_type, values)));
        let snapshot_id = if *status == Status::Existing { entry.snapshot_id } else { snapshot_id };
        // A new entry inherits its numbers.
        let numbers = [Some(entry.sequence_number), entry.file_sequence_number];
        let [data_number, file_number] = if *status == Status::Added { [None; 2] } else { numbers }.map(maybe);
        record(&entry_type, [(*status as i32).into(), maybe(Some(snapshot_id)), data_number, file_number, file])
    });
    avro::write(&entry_type, header, records)
}

fn summary(entries: &[(Status, Arc<Entry>)], position: usize, of: Primitive) -> FieldSummary {
    let values = || entries.iter().map(|(_, entry)| entry.partition.values[position].as_ref());
    let ordered = || values().flatten().filter(|value| !value.is_nan());
    FieldSummary {
        has_null: values().any(|value| value.is_none()),
        has_nan: Some(values().flatten().any(|value| value.is_nan())),
        bounds: [ordered().min(), ordered().max()].map(|bound| bound.map(|bound| bound.to_bytes(of))),
    }
}
