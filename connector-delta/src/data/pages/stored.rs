//! Opens stored pages of either version, and compresses new ones.

use bytes::Bytes;
use parquet::basic::Encoding;
use parquet::column::page::Page;

use super::chunk::Compressed;

pub(super) struct Snappy {
    /// Whether stored pages are still compressed with it. Others come unpacked.
    pub(super) is_used: bool,
    encoder: snap::raw::Encoder,
    scratch: Vec<u8>,
}

impl Snappy {
    pub(super) fn new(is_used: bool) -> Self {
        Self { is_used, encoder: snap::raw::Encoder::new(), scratch: Vec::new() }
    }

    pub(super) fn compress(&mut self, bytes: &[u8]) -> Option<Compressed> {
        self.scratch.resize(self.scratch.len().max(snap::raw::max_compress_len(bytes.len())), 0);
        let length = self.encoder.compress(bytes, &mut self.scratch).ok()?;
        Some(Compressed { bytes: Bytes::copy_from_slice(&self.scratch[..length]), full_size: bytes.len() })
    }

    /// The contents, and their stored form if that could be ours.
    fn open(&self, stored: Bytes) -> Option<(Bytes, Option<Compressed>)> {
        if !self.is_used || stored.is_empty() {
            return Some((stored, None));
        }
        let contents = snap::raw::Decoder::new().decompress_vec(&stored).ok()?;
        let compressed = Compressed { bytes: stored, full_size: contents.len() };
        Some((contents.into(), Some(compressed)))
    }
}

pub(super) struct StoredPage {
    pub(super) levels: Bytes,
    pub(super) values: Bytes,
    /// Whether the values are indices into the dictionary, and not plain.
    pub(super) is_indexed: bool,
    pub(super) compressed: Option<Compressed>,
}

impl StoredPage {
    pub(super) fn new(page: Page, is_optional: bool, snappy: &Snappy) -> Option<Self> {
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
                let (body, compressed) = snappy.open(buf)?;
                match is_optional {
                    true => (split(&body, 4, u32::from_le_bytes(*body.first_chunk()?))?, compressed),
                    false => ((Bytes::new(), body), compressed),
                }
            }
            Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, is_compressed, .. } => {
                let (levels, values) = split(&buf, rep_levels_byte_len as usize, def_levels_byte_len)?;
                ((levels, if is_compressed { snappy.open(values)?.0 } else { values }), None)
            }
            _ => return None,
        };
        Some(Self { levels, values, is_indexed, compressed })
    }
}

/// A dictionary page's entries, their number, and their stored form if that could be ours.
pub(super) fn dictionary(page: Page, snappy: &Snappy) -> Option<(Bytes, usize, Option<Compressed>)> {
    let is_plain = matches!(page.encoding(), Encoding::PLAIN | Encoding::PLAIN_DICTIONARY);
    let (entries, compressed) = snappy.open(page.buffer().clone()).filter(|_| is_plain)?;
    Some((entries, page.num_values() as usize, compressed))
}
