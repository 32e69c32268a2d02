//! A deletion vector's bytes, which are the same in Delta's files and in Iceberg's.

use roaring::RoaringTreemap;

/// What a portable Roaring bitmap is marked with.
const MAGIC: [u8; 4] = [0xd1, 0xd3, 0x39, 0x64];

/// The bitmap with its mark, between its length and its checksum. `None` if it is too large for that.
pub fn framed(bitmap: &RoaringTreemap) -> Option<Vec<u8>> {
    let length = i32::try_from(MAGIC.len() + bitmap.serialized_size()).ok()?;
    let mut bytes = [length.to_be_bytes(), MAGIC].concat();
    bitmap.serialize_into(&mut bytes).ok()?;
    bytes.extend(crc32fast::hash(&bytes[4..]).to_be_bytes());
    Some(bytes)
}

/// The bitmap of [such bytes](framed), unless they are damaged.
pub fn of_framed(bytes: &[u8]) -> Option<RoaringTreemap> {
    let (marked, checksum) = bytes.get(4..)?.split_last_chunk()?;
    (crc32fast::hash(marked).to_be_bytes() == *checksum).then(|| of_portable(marked))?
}

/// The same for a bitmap that has only its mark.
pub fn of_portable(bytes: &[u8]) -> Option<RoaringTreemap> {
    RoaringTreemap::deserialize_from(bytes.strip_prefix(&MAGIC)?).ok()
}
