//! The names of a table's files.

use std::path::absolute;

use merge_lake::files::is_ours;
use merge_lake::record::RecordFolder;
use merge_lake::storage::file_name;
use uuid::Uuid;

/// A store that is made for Iceberg takes files only below `data` and `metadata`. Spark passes over a hidden folder.
pub(crate) const RECORD: RecordFolder = RecordFolder { path: "data/_mergesink", is_all_parquet: true };
/// How the UUID starts in the name of each manifest and delete file of ours. Some stores take only Java's forms of names.
const OWN_MARK: &str = "6d657267-";

/// A random UUID that starts so.
pub(crate) fn own_uuid() -> String {
    format!("{OWN_MARK}{}", &Uuid::new_v4().to_string()[OWN_MARK.len()..])
}

/// Whether this writer has named the file.
pub(crate) fn is_own(name: &str) -> bool {
    is_ours(name) || file_name(name).contains(OWN_MARK)
}

/// A file's name for its storage. A location has no escapes, and pyiceberg counts a relative one from the current folder.
pub(crate) fn file_name_of(location: &str) -> String {
    let local = location.strip_prefix("file://").or_else(|| location.strip_prefix("file:"));
    match local.unwrap_or(location) {
        url if url.contains("://") => url.to_owned(),
        path => absolute(path).map_or_else(|_| path.to_owned(), |path| path.to_string_lossy().into_owned()),
    }
}

/// A name that Avro allows, made as Java makes it.
pub(super) fn avro_name(name: &str) -> String {
    let spelt = name.chars().enumerate().map(|(nth, letter)| match letter {
        '0'..='9' if nth == 0 => format!("_{letter}"),
        _ if letter.is_ascii_alphanumeric() || letter == '_' => letter.to_string(),
        _ => format!("_x{:X}", u32::from(letter)),
    });
    spelt.collect()
}
