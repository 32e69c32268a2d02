//! Keeps up the lists of a table's files, by which Athena, Presto and Redshift can read it. Everything here blocks.

use std::collections::BTreeMap;

use merge_core::{Error, Result};
use percent_encoding::percent_decode_str;
use url::Url;

use super::version::Version;
use crate::format::{DELETION_VECTORS, DataFile, Mapping, Metadata, Protocol};

const PROPERTY: &str = "delta.compatibility.symlinkFormatManifest.enabled";
const FOLDER: &str = "_symlink_format_manifest/";

pub(crate) fn are_kept(metadata: &Metadata) -> bool {
    metadata.is_enabled(PROPERTY)
}

/// Refuses what a reader of plain Parquet files would misread.
pub(super) fn check(protocol: &Protocol, metadata: &Metadata) -> Result<()> {
    let hides_rows = protocol.has("deletionVectors") && metadata.is_enabled(DELETION_VECTORS);
    if !are_kept(metadata) || !hides_rows && Mapping::of(protocol, metadata) == Mapping::None {
        return Ok(());
    }
    Err(Error::unsupported(
        format!("the table has manifests ({PROPERTY}), whose readers know neither deletion vectors nor column mapping"),
        "leave those off, or have Spark turn the manifests off",
    ))
}

/// Renews the manifests of the partitions that have `changed` files, or else of all.
pub(crate) fn renew(version: &Version, changed: Option<&[&DataFile]>) -> Result<()> {
    if !are_kept(&version.metadata) {
        return Ok(());
    }
    let mut due: BTreeMap<String, String> = match changed {
        Some(files) => files.iter().map(|file| (name_for(version, file), String::new())).collect(),
        None => {
            let is_manifest =
                |file: &merge_lake::storage::Listed| file.name.starts_with(FOLDER) && file.name.ends_with("/manifest");
            let listed = version.storage.list(is_manifest, usize::MAX)?.into_iter().map(|file| file.name);
            let live = version.files()?.iter().map(|file| name_for(version, file));
            listed.chain(live).map(|name| (name, String::new())).collect()
        }
    };
    for file in version.files()? {
        if let Some(manifest) = due.get_mut(&name_for(version, file)) {
            manifest.extend([&address(version, file), "\n"]);
        }
    }
    for (name, manifest) in due {
        match manifest.is_empty() {
            true => version.storage.remove(&[name])?,
            false => version.storage.replace(&name, manifest.into())?,
        }
    }
    // A later writer may have been quicker, and its manifests are then overwritten.
    let latest = version.advanced_to(None)?;
    if latest.number() > version.number() { renew(&latest, changed) } else { Ok(()) }
}

/// The manifest of a file's partition. Catalogs hold its folder, which Spark spells as Hive does.
fn name_for(version: &Version, file: &DataFile) -> String {
    let escaped = |text: &str| -> String {
        let is_special = |letter: char| letter.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(letter);
        text.chars().map(|own| if is_special(own) { format!("%{:02X}", u32::from(own)) } else { own.into() }).collect()
    };
    let folders = version.metadata.partition_columns.iter().map(|column| {
        let value =
            file.constants.partition_values.get(column).and_then(Option::as_deref).filter(|own| !own.is_empty());
        format!("{}={}/", escaped(column), value.map_or("__HIVE_DEFAULT_PARTITION__".to_owned(), escaped))
    });
    format!("{FOLDER}{}manifest", folders.collect::<String>())
}

/// A file's whole path as Hadoop spells it, without a URL's escapes.
fn address(version: &Version, file: &DataFile) -> String {
    let (path, storage) = (percent_decode_str(&file.path).decode_utf8_lossy(), &version.storage);
    match (Url::parse(&file.path).is_ok(), storage.is_remote()) {
        (true, _) => path.into_owned(),
        (false, true) => format!("{}/{path}", storage.to_string().trim_end_matches('/')),
        (false, false) => format!("file:{storage}/{path}"),
    }
}
