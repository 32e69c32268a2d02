//! How Parquet files are written, so that Spark reads them rightly.

use parquet::basic::Compression;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};

use super::actions::Metadata;

pub(crate) const CODEC: &str = "delta.parquet.compression.codec";
pub(crate) const CODEC_NAMES: [&str; 7] = ["snappy", "zstd", "gzip", "lz4", "lz4_raw", "uncompressed", "none"];

/// The compression that a table asks for, unless it asks for none or for one that the protocol does not know.
pub(crate) fn codec_of(metadata: &Metadata) -> Option<Compression> {
    Some(match metadata.property(CODEC)?.to_lowercase().as_str() {
        "snappy" => Compression::SNAPPY,
        "zstd" => Compression::ZSTD(Default::default()),
        "gzip" => Compression::GZIP(Default::default()),
        "lz4" => Compression::LZ4,
        "lz4_raw" => Compression::LZ4_RAW,
        "uncompressed" | "none" => Compression::UNCOMPRESSED,
        _ => return None,
    })
}

/// What the name of a file with that compression ends in.
pub(crate) fn extension(codec: Compression) -> &'static str {
    match codec {
        Compression::SNAPPY => "snappy.parquet",
        Compression::ZSTD(_) => "zstd.parquet",
        Compression::GZIP(_) => "gz.parquet",
        _ => "parquet",
    }
}

/// Spark takes a file for one in today's calendar only if the footer names a Spark of version 3 or later. It refuses
/// or shifts the early dates of any other.
pub(crate) fn writer_properties(codec: Compression) -> WriterPropertiesBuilder {
    let calendar = KeyValue::new("org.apache.spark.version".to_owned(), "3.5.0".to_owned());
    WriterProperties::builder().set_compression(codec).set_key_value_metadata(Some(vec![calendar]))
}
