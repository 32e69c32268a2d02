//! Arrow rows as the values of entries: an IPC stream, compressed with LZ4, in base 64.

use arrow::array::RecordBatch;
use arrow::ipc::MetadataVersion;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::bind::{Order, Position};
use crate::contract::{Error, Result};

pub(super) fn encode_page(rows: &RecordBatch) -> Result<String> {
    let options = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?;
    let mut writer = StreamWriter::try_new_with_options(Vec::new(), rows.schema_ref(), options)?;
    writer.write(rows)?;
    Ok(BASE64_STANDARD.encode(lz4_flex::compress_prepend_size(&writer.into_inner()?)))
}

pub(super) fn decode_page(page: &str) -> Result<RecordBatch> {
    let bytes = BASE64_STANDARD.decode(page).ok().and_then(|bytes| lz4_flex::decompress_size_prepended(&bytes).ok());
    let rows = bytes.and_then(|bytes| StreamReader::try_new(bytes.as_slice(), None).ok()?.next()?.ok());
    rows.ok_or_else(|| {
        Error::destination("a page of the table's record cannot be read", "restore the record, or remove it")
    })
}

pub(super) fn encode_position(position: &Position, order: &Order) -> Result<String> {
    let values = order.names().into_iter().zip(&position.values).map(|(name, value)| {
        // A slice of a nested array would bring all of its values along.
        Ok((name, arrow::compute::interleave(&[value], &[(0, 0)])?, true))
    });
    encode_page(&RecordBatch::try_from_iter_with_nullable(values.collect::<Result<Vec<_>>>()?)?)
}

pub(super) fn decode_position(page: &str, order: &Order) -> Result<Position> {
    let values = order.values_in(&decode_page(page)?).map_err(|error| {
        let cause = format!("the sequences that the table remembers do not fit their column any more ({error})");
        Error::schema(cause, "have the table forget them with --redefine")
    })?;
    order.position(&values, 0)
}
