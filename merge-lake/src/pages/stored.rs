//! Opens stored pages of either version, and compresses new ones.

use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::Page;

use super::chunk::Compressed;

/// The compression of new pages.
pub(super) struct Codec {
    /// Whether stored pages come packed with Snappy, so that an untouched one can stay as it is. Others come unpacked.
    pub(super) keeps_packed: bool,
    encoder: Encoder,
    scratch: Vec<u8>,
}

enum Encoder {
    Snappy(Box<snap::raw::Encoder>),
    Zstd(zstd::bulk::Compressor<'static>),
}

impl Codec {
    pub(super) fn new(stored: Compression, new: Compression) -> Option<Self> {
        let encoder = match new {
            Compression::SNAPPY => Encoder::Snappy(Box::new(snap::raw::Encoder::new())),
            Compression::ZSTD(level) => Encoder::Zstd(zstd::bulk::Compressor::new(level.compression_level()).ok()?),
            _ => return None,
        };
        Some(Self { keeps_packed: [stored, new] == [Compression::SNAPPY; 2], encoder, scratch: Vec::new() })
    }

    pub(super) fn compress(&mut self, bytes: &[u8]) -> Option<Compressed> {
        let room = snap::raw::max_compress_len(bytes.len()).max(zstd::zstd_safe::compress_bound(bytes.len()));
        self.scratch.resize(self.scratch.len().max(room), 0);
        let length = match &mut self.encoder {
            Encoder::Snappy(encoder) => encoder.compress(bytes, &mut self.scratch).ok()?,
            Encoder::Zstd(encoder) => encoder.compress_to_buffer(bytes, self.scratch.as_mut_slice()).ok()?,
        };
        Some(Compressed { bytes: Bytes::copy_from_slice(&self.scratch[..length]), full_size: bytes.len() })
    }
}

/// A page's contents, and their stored form if it `is_packed` still, which it then is with Snappy.
fn open(stored: Bytes, is_packed: bool) -> Option<(Bytes, Option<Compressed>)> {
    if !is_packed || stored.is_empty() {
        return Some((stored, None));
    }
    let contents = snap::raw::Decoder::new().decompress_vec(&stored).ok()?;
    let compressed = Compressed { bytes: stored, full_size: contents.len() };
    Some((contents.into(), Some(compressed)))
}

pub(super) struct StoredPage {
    pub(super) levels: Bytes,
    pub(super) values: Bytes,
    /// Whether the values are indices into the dictionary, and not plain.
    pub(super) is_indexed: bool,
    pub(super) compressed: Option<Compressed>,
}

impl StoredPage {
    pub(super) fn new(page: Page, is_optional: bool, is_packed: bool) -> Option<Self> {
        let is_indexed = match page.encoding() {
            Encoding::PLAIN => false,
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => true,
            _ => return None,
        };
        let split = |bytes: &Bytes, start: usize, length: u32| {
            let end = Some(start + length as usize).filter(|end| *end <= bytes.len())?;
            Some((bytes.slice(start..end), bytes.slice(end..)))
        };
        let ((levels, values), compressed) = match page {
            Page::DataPage { buf, def_level_encoding, .. } if def_level_encoding == Encoding::RLE || !is_optional => {
                let (body, compressed) = open(buf, is_packed)?;
                match is_optional {
                    true => (split(&body, 4, u32::from_le_bytes(*body.first_chunk()?))?, compressed),
                    false => ((Bytes::new(), body), compressed),
                }
            }
            Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, is_compressed, .. } => {
                let (levels, values) = split(&buf, rep_levels_byte_len as usize, def_levels_byte_len)?;
                ((levels, if is_compressed { open(values, is_packed)?.0 } else { values }), None)
            }
            _ => return None,
        };
        Some(Self { levels, values, is_indexed, compressed })
    }
}

/// A dictionary page's entries, their number, and their stored form if that could be ours.
pub(super) fn dictionary(page: Page, is_packed: bool) -> Option<(Bytes, usize, Option<Compressed>)> {
    let is_plain = matches!(page.encoding(), Encoding::PLAIN | Encoding::PLAIN_DICTIONARY);
    let (entries, compressed) = open(page.buffer().clone(), is_packed).filter(|_| is_plain)?;
    Some((entries, page.num_values() as usize, compressed))
}
