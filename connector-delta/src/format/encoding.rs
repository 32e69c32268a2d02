//! How Parquet files are written, so that Spark reads them rightly.

use merge_lake::files::codec_named;
use parquet::basic::Compression;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};

use super::actions::Metadata;

pub(crate) const CODEC: &str = "delta.parquet.compression.codec";
pub(crate) const CODEC_NAMES: [&str; 7] = ["snappy", "zstd", "gzip", "lz4", "lz4_raw", "uncompressed", "none"];

/// The compression that a table asks for, unless it asks for none or for one that the protocol does not know.
pub(crate) fn codec_of(metadata: &Metadata) -> Option<Compression> {
    codec_named(metadata.property(CODEC)?)
}

/// Spark takes a file for one in today's calendar only if the footer names a Spark of version 3 or later. It refuses
/// or shifts the early dates of any other.
pub(crate) fn in_new_calendar(properties: WriterPropertiesBuilder) -> WriterPropertiesBuilder {
    let calendar = KeyValue::new("org.apache.spark.version".to_owned(), "3.5.0".to_owned());
    properties.set_key_value_metadata(Some(vec![calendar]))
}

/// The same for a file that is no data file.
pub(crate) fn writer_properties(codec: Compression) -> WriterPropertiesBuilder {
    in_new_calendar(WriterProperties::builder().set_compression(codec))
}
