//! The keys of a record's entries, and the form of their values. Tables store both, so they must stay the same.
//!
//! | Key | Entry |
//! |---|---|
//! | `p` | The profile |
//! | `n` and a hash | The numbers of one batch name |
//! | `b` and a hash | One batch |
//! | `s` and a hash | One stream's position |
//! | `c` and a hash | A page of a source's checkpoint |
//! | `f` and a hash | A watched file |
//! | `r` and a hash | A reject that a rejects table has taken |
//! | `w` and a time | One write |
//! | `l` | The key of the last write |
//! | `u`, the time when it expires, and numbers | A page that a write keeps for a repair |
//! | `m` | The index of the remembered events |
//! | `e` or `t`, a segment's number and a page's | Remembered events of keys, or truncations and snapshots |

use std::ops::Range;

use chrono::{DateTime, TimeDelta, Utc};
use serde::Serialize;
use serde::de::DeserializeOwned;
use twox_hash::XxHash64;

use crate::contract::{Entries, Error, ErrorKind, Result};

pub(crate) const PROFILE_KEY: &str = "p";

pub(crate) const LAST_WRITE_KEY: &str = "l";
pub(crate) const INDEX_KEY: &str = "m";

/// How long the history keeps a write.
const HISTORY_DAYS: i64 = 90;

fn hashed(kind: char, parts: &[&str]) -> String {
    let text: String = parts.iter().map(|part| format!("{}:{part}", part.len())).collect();
    let [one, other] = [0, 1].map(|seed| XxHash64::oneshot(seed, text.as_bytes()));
    format!("{kind}{one:016x}{other:016x}")
}

pub(crate) fn series_key(batch_name: &str) -> String {
    hashed('n', &[batch_name])
}

pub(crate) fn batch_key(batch_name: &str, number: i64) -> String {
    hashed('b', &[batch_name, &number.to_string()])
}

pub(crate) fn stream_key(batch_name: &str) -> String {
    hashed('s', &[batch_name])
}

pub(crate) fn checkpoint_key(source_name: &str, page: usize) -> String {
    hashed('c', &[source_name, &page.to_string()])
}

pub(crate) fn all_streams() -> Range<String> {
    "s".to_owned().."t".to_owned()
}

pub(super) fn page_key(shelf: u8, segment: u64, page: u64) -> String {
    format!("{}{segment:010}{page:08}", char::from(shelf))
}

pub(crate) fn is_page_key(key: &str) -> bool {
    key.starts_with(['e', 't'])
}

/// The key of an entry about a watched file.
pub fn file_key(parts: &[&str]) -> String {
    hashed('f', parts)
}

pub(crate) fn reject_key(parts: &[&str]) -> String {
    hashed('r', parts)
}

/// A new key for a write. It has only digits after its letter, which every collation puts in the order of the times.
pub(crate) fn write_key(time: DateTime<Utc>) -> String {
    format!("{}{:010}", first_write_key(time), rand::random::<u32>())
}

/// What comes before the key of every write of this time or later.
pub(crate) fn first_write_key(time: DateTime<Utc>) -> String {
    format!("w{:017}", time.timestamp_micros().max(0))
}

/// The key of a page that is kept until this second. `id` tells the pages of one write from those of others.
pub(super) fn kept_key(until: i64, id: u32, part: usize, page: usize) -> String {
    format!("u{until:011}{id:010}{part}{page:08}")
}

/// The writes that the history has let go of, and the pages that are no longer kept.
pub(crate) fn expired(now: DateTime<Utc>) -> [Range<String>; 2] {
    [
        "w".to_owned()..first_write_key(now - TimeDelta::days(HISTORY_DAYS)),
        "u".to_owned()..kept_key(now.timestamp(), 0, 0, 0),
    ]
}

/// An entry's value: JSON in ASCII, which every destination keeps whatever its encoding.
///
/// # Errors
/// The value has no JSON form.
pub fn encode(value: &impl Serialize) -> Result<String> {
    let json = serde_json::to_string(value).map_err(|error| Error::new(ErrorKind::Internal, error.to_string()))?;
    let spelt = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x7f) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    Ok(if json.is_ascii() { json } else { json.encode_utf16().map(spelt).collect() })
}

/// The value that the entries have for a key.
///
/// # Errors
/// It is damaged.
pub fn decode<T: DeserializeOwned>(entries: &Entries, key: &str) -> Result<Option<T>> {
    entries.get(key).map(|json| serde_json::from_str(json)).transpose().map_err(|error| {
        Error::destination(
            format!("the entry {key} of the table's record cannot be read: {error}"),
            "upgrade mergesink if a later one wrote it, and otherwise restore the record or remove it",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_ascii_and_comes_back_whole() {
        let text = "é😀\0\"\\";
        let entries = Entries::from([("k".to_owned(), encode(&text).unwrap())]);
        assert!(entries["k"].bytes().all(|byte| byte.is_ascii_graphic()));
        assert_eq!(decode::<String>(&entries, "k").unwrap().unwrap(), text);
    }
}
