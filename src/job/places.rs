//! Makes the paths of a job file count from its folder.

use std::path::{Path, PathBuf};

use merge_core::{Error, Result};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::connectors::{check_is_path, is_iceberg, scheme};

/// The path in the URL of a SQLite database or catalog, and its parameters.
pub(crate) fn sqlite_file(url: &str) -> Option<(PathBuf, &str)> {
    let has = |prefix: &&str| url.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
    let rest = &url[["jdbc:sqlite:", "sqlite:", "iceberg+sqlite:"].into_iter().find(has)?.len()..];
    let (file, parameters) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
    let file =
        file.strip_prefix("file:").map_or(file.into(), |encoded| percent_decode_str(encoded).decode_utf8_lossy());
    let file = file.strip_prefix("//").unwrap_or(&file);
    (!file.is_empty() && !file.starts_with(':')).then(|| (file.into(), parameters))
}

/// A destination that is a path counts from the job file's folder, and so do a SQLite file and its warehouse.
pub(crate) fn resolve_destination(to: &str, folder: &Path) -> Result<String> {
    if let Some((file, parameters)) = sqlite_file(to) {
        let escaped = |path: &str| utf8_percent_encode(path, NON_ALPHANUMERIC).to_string();
        let file = escaped(&folder.join(file).display().to_string());
        if !is_iceberg(to) {
            return Ok(format!("sqlite:file:{file}{parameters}"));
        }
        let parameters =
            parameters.trim_start_matches('?').split('&').map(|own| match own.strip_prefix("warehouse=") {
                Some(place) => format!(
                    "warehouse={}",
                    escaped(&resolve_warehouse(&percent_decode_str(place).decode_utf8_lossy(), folder))
                ),
                None => own.to_owned(),
            });
        return Ok(format!("iceberg+sqlite:file:{file}?{}", parameters.collect::<Vec<_>>().join("&")));
    }
    if scheme(to).is_some() || to.is_empty() { Ok(to.to_owned()) } else { resolve_path(to, folder) }
}

/// The warehouse of a SQLite catalog, which is a path or a URL.
pub(crate) fn resolve_warehouse(place: &str, folder: &Path) -> String {
    if scheme(place).is_some() { place.to_owned() } else { folder.join(place).display().to_string() }
}

pub(crate) fn resolve_location(own: String, folder: &Path) -> Result<String> {
    match (merge_cloud::split(&own), scheme(&own)) {
        (Some(_), _) => Ok(own),
        (None, None) => resolve_path(&own, folder),
        (None, Some(_)) => {
            Err(Error::usage("`delta_file_path` is a URL of no cloud store", "give a path, or s3://, az:// or gs://"))
        }
    }
}

/// A path, counted from the job's folder. With `./` before it, the job's own folder is taken for a path whatever its
/// name.
fn resolve_path(path: &str, folder: &Path) -> Result<String> {
    check_is_path(path).map(|()| Path::new(".").join(folder).join(path).display().to_string())
}
