//! The structures of Iceberg's specification: schemas, partitions, metadata and manifests, and what they mean.

mod avro;
mod columns;
mod datum;
mod defaults;
pub(crate) mod evolve;
mod layout;
mod manifest;
mod manifest_list;
mod metadata;
mod metrics;
mod names;
mod partition;
mod partitioner;
pub(crate) mod properties;
mod schema;
mod transform;
mod updates;

pub(crate) use self::columns::{ROW_ID, SEQUENCE_NUMBER, lineage_fields, stored_column, stored_values, uuid_text};
pub(crate) use self::defaults::write_defaults;
pub(crate) use self::layout::{DataFile, Layout};
pub(crate) use self::manifest::{Content, Entry, Status};
pub(crate) use self::manifest_list::Manifest;
pub(crate) use self::metadata::{MAIN, Metadata, Reference, Snapshot};
pub(crate) use self::metrics::{Measurer, Metrics};
pub(crate) use self::names::{RECORD, file_name_of, is_own, own_uuid};
pub(crate) use self::partition::{Partition, Spec};
pub(crate) use self::partitioner::Partitioner;
pub(crate) use self::schema::{Field, Primitive, Schema};
pub(crate) use self::updates::Update;
