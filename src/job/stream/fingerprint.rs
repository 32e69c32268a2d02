//! What a watched file is known by. Tables store both numbers, so they must stay the same. Everything here blocks.

use std::fs::File;
use std::hash::Hasher as _;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use merge_core::Result;
use twox_hash::XxHash64;

use crate::files::{Found, Place, Source};

/// Every [`end_mark`] is at least this, and so above the number of any record.
pub(super) const TAKEN: u64 = 1 << 62;

/// The position that says that a file has been taken whole. It holds a sample of the file, which is all that a
/// destination without a record can tell it by.
pub(super) fn end_mark(found: &Found) -> io::Result<u64> {
    const END: u64 = 1 << 16;
    let mut sample = Vec::new();
    match &found.place {
        Place::Object(_, object, _) => sample.extend(object.e_tag.iter().flat_map(|tag| tag.trim_matches('"').bytes())),
        Place::Memory(_) => {}
        Place::File(path) | Place::Pipe(path) => {
            let mut file = File::open(path)?;
            for start in [0, found.stamp.size.saturating_sub(END)] {
                file.seek(SeekFrom::Start(start))?;
                file.by_ref().take(END).read_to_end(&mut sample)?;
            }
        }
    }
    Ok(TAKEN | (found.stamp.size << 32 | u64::from(crc32fast::hash(&sample))) & (TAKEN - 1))
}

/// A hash of all that the file brings: its bytes, and the values of its `key=value` folders.
pub(super) fn content_hash(source: &Source) -> Result<String> {
    let (mut hasher, mut bytes) = (XxHash64::with_seed(0), BufReader::with_capacity(1 << 20, source.open()?));
    for folder in source.found.relative.rsplit('/').skip(1).filter(|folder| folder.contains('=')) {
        hasher.write(format!("{folder}/").as_bytes());
    }
    while let block @ [_, ..] = bytes.fill_buf().map_err(|error| source.unreadable(&error))? {
        let length = block.len();
        hasher.write(block);
        bytes.consume(length);
    }
    Ok(format!("{:016x}{:x}", hasher.finish(), source.size()))
}
