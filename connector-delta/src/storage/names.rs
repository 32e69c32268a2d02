//! The names of a table's own files and folders.

use merge_lake::record::RecordFolder;
use percent_encoding::percent_decode_str;
use url::Url;

pub(crate) const LOG_FOLDER: &str = "_delta_log";

/// A file's name for its storage. The log spells it as a URI, which may be absolute.
pub(crate) fn unescaped(logged: &str) -> String {
    let local = Url::parse(logged).ok().filter(|url| url.scheme() == "file").and_then(|url| url.to_file_path().ok());
    local.map_or_else(|| percent_decode_str(logged).decode_utf8_lossy().into(), |path| path.to_string_lossy().into())
}

pub(crate) fn commit_name(version: u64) -> String {
    format!("{LOG_FOLDER}/{version:020}.json")
}

/// The version of a commit's name.
pub(crate) fn commit_number(name: &str) -> Option<u64> {
    name.strip_prefix(LOG_FOLDER)?.strip_prefix('/')?.strip_suffix(".json")?.parse().ok()
}

/// The `appId` of the `txn` action whose version points to the head of the table's record.
pub(crate) const POINTER_NAME: &str = "mergesink:record";

pub(crate) const RECORD: RecordFolder = RecordFolder { path: "_mergesink", is_all_parquet: false };
