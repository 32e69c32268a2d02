//! The list of a snapshot's manifests.

use apache_avro::types::Value;
use merge_core::{Error, Result};

use super::avro::{self, Record, list_type, maybe, optional, record, record_type, required};
use super::metadata::Snapshot;
use crate::error::damaged;

/// A manifest, as a list describes it.
#[derive(Debug, Clone)]
pub(crate) struct Manifest {
    pub(crate) path: String,
    pub(crate) length: i64,
    pub(crate) spec_id: i32,
    pub(crate) has_deletes: bool,
    pub(super) sequence_number: i64,
    pub(crate) min_sequence_number: i64,
    pub(super) snapshot_id: i64,
    /// A list of format 1 may lack them.
    pub(crate) tallies: Option<Tallies>,
    pub(super) partitions: Option<Vec<FieldSummary>>,
    pub(crate) first_row_id: Option<i64>,
}

/// A manifest's files and their rows, each by [`Status`](super::Status).
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Tallies {
    pub(super) files: [i64; 3],
    pub(super) rows: [i64; 3],
}

/// The values that a manifest has for one partition field.
#[derive(Debug, Clone)]
pub(super) struct FieldSummary {
    pub(super) has_null: bool,
    pub(super) has_nan: Option<bool>,
    pub(super) bounds: [Option<Vec<u8>>; 2],
}

pub(super) fn encrypted() -> Error {
    Error::unsupported("the table has encrypted files", "use a table without encryption")
}

impl Tallies {
    pub(crate) fn live_files(self) -> i64 {
        self.files[0].saturating_add(self.files[1])
    }

    pub(crate) fn live_rows(self) -> i64 {
        self.rows[0].saturating_add(self.rows[1])
    }
}

impl Manifest {
    pub(crate) fn read_list(bytes: &[u8], snapshot: &Snapshot) -> Result<Vec<Self>> {
        let mut is_encrypted = false;
        let manifests = avro::read(bytes, &snapshot.manifest_list, |mut entry| {
            is_encrypted |= entry.bytes(519).is_some();
            Self::of_record(entry)
        })?;
        let has_files = snapshot.summary.get("total-data-files").is_some_and(|count| count != "0");
        match manifests {
            _ if is_encrypted => Err(encrypted()),
            none if none.is_empty() && has_files => Err(damaged(&snapshot.manifest_list, "it is cut off")),
            manifests => Ok(manifests),
        }
    }

    fn of_record(mut entry: Record) -> Option<Self> {
        let summary = |mut own: Record| {
            Some(FieldSummary {
                has_null: own.boolean(509)?,
                has_nan: own.boolean(518),
                bounds: [510, 511].map(|id| own.bytes(id)),
            })
        };
        let mut all = |ids: [i32; 3]| Some([entry.integer(ids[0])?, entry.integer(ids[1])?, entry.integer(ids[2])?]);
        let tallies = all([505, 504, 506]).zip(all([513, 512, 514])).map(|(files, rows)| Tallies { files, rows });
        Some(Self {
            path: entry.text(500)?,
            length: entry.integer(501)?,
            spec_id: entry.integer(502)? as i32,
            has_deletes: entry.integer(517) == Some(1),
            sequence_number: entry.integer(515).unwrap_or(0),
            min_sequence_number: entry.integer(516).unwrap_or(0),
            snapshot_id: entry.integer(503)?,
            tallies,
            partitions: entry.records(507).and_then(|fields| fields.into_iter().map(summary).collect()),
            first_row_id: entry.integer(520),
        })
    }

    /// The list of a new `snapshot`.
    pub(crate) fn write_list(manifests: &[Self], snapshot: &Snapshot, format_version: u8) -> Result<Vec<u8>> {
        let summary_type = record_type(
            "r508",
            vec![
                required(509, "contains_null", "boolean"),
                optional(518, "contains_nan", "boolean"),
                optional(510, "lower_bound", "bytes"),
                optional(511, "upper_bound", "bytes"),
            ],
        );
        let mut fields = vec![
            required(500, "manifest_path", "string"),
            required(501, "manifest_length", "long"),
            required(502, "partition_spec_id", "int"),
            required(517, "content", "int"),
            required(515, "sequence_number", "long"),
            required(516, "min_sequence_number", "long"),
            required(503, "added_snapshot_id", "long"),
            required(504, "added_files_count", "int"),
            required(505, "existing_files_count", "int"),
            required(506, "deleted_files_count", "int"),
            required(512, "added_rows_count", "long"),
            required(513, "existing_rows_count", "long"),
            required(514, "deleted_rows_count", "long"),
            optional(507, "partitions", list_type(508, summary_type.clone())),
        ];
        let mut metadata = vec![
            ("snapshot-id", snapshot.snapshot_id.to_string()),
            ("parent-snapshot-id", snapshot.parent_snapshot_id.map_or("null".to_owned(), |id| id.to_string())),
            ("sequence-number", snapshot.sequence_number.to_string()),
            ("format-version", format_version.to_string()),
        ];
        if let Some(first_row_id) = snapshot.first_row_id {
            fields.push(optional(520, "first_row_id", "long"));
            metadata.push(("first-row-id", first_row_id.to_string()));
        }
        let entry_type = record_type("manifest_file", fields);
        let summary = |FieldSummary { has_null, has_nan, bounds }: &FieldSummary| {
            let [lower, upper] = bounds.clone().map(|bound| maybe(bound.map(Value::Bytes)));
            record(&summary_type, [(*has_null).into(), maybe(*has_nan), lower, upper])
        };
        let entries = manifests.iter().map(|own| {
            let Tallies { files, rows } = own.tallies.unwrap_or_default();
            let start =
                [own.path.as_str().into(), own.length.into(), own.spec_id.into(), i32::from(own.has_deletes).into()];
            let numbers = [own.sequence_number, own.min_sequence_number, own.snapshot_id].map(Value::from);
            let (files, rows) =
                ([1, 0, 2].map(|status| (files[status] as i32).into()), [1, 0, 2].map(|status| rows[status].into()));
            let partitions = own.partitions.as_ref().map(|fields| Value::Array(fields.iter().map(summary).collect()));
            let end = [maybe(partitions), maybe(own.first_row_id)];
            record(&entry_type, start.into_iter().chain(numbers).chain(files).chain(rows).chain(end))
        });
        avro::write(&entry_type, metadata, entries)
    }
}
