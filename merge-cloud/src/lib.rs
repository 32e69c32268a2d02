//! Opens S3, Azure and Google Cloud Storage by their usual URLs, variables and options. Each is a Cargo feature.

#[cfg(feature = "azure")]
mod azure;
#[cfg(feature = "azure")]
mod azure_store;
mod failure;
#[cfg(feature = "gcs")]
mod gcs;
#[cfg(feature = "cloud")]
mod patience;
#[cfg(any(feature = "s3", feature = "gcs"))]
mod renewed;
#[cfg(feature = "s3")]
mod s3;
#[cfg(feature = "cloud")]
mod settings;

use std::collections::BTreeMap;
use std::sync::Arc;

use merge_core::{Error, Result};
pub use object_store;
use object_store::ObjectStore;

pub use self::failure::failed;

/// The URL schemes of each feature.
pub const SCHEMES: [(&str, &[&str]); 3] =
    [("s3", &["s3", "s3a"]), ("azure", &["az", "azure", "abfs", "abfss"]), ("gcs", &["gs"])];

/// A cloud URL as its bucket's own, such as `s3://data`, and the path in that bucket, which is taken as it is written.
pub fn split(url: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = url.split_once("://")?;
    let (bucket, path) = url.split_at(scheme.len() + 3 + rest.find('/').unwrap_or(rest.len()));
    feature_of(scheme).map(|_| (bucket, path.trim_matches('/')))
}

fn feature_of(scheme: &str) -> Option<&'static str> {
    SCHEMES.iter().find(|(_, own)| own.iter().any(|own| own.eq_ignore_ascii_case(scheme))).map(|(feature, _)| *feature)
}

/// Whether an object at the URL can be seen while it is written, as Azure's append blobs and ADLS files can.
pub fn has_growing_objects(url: &str) -> bool {
    url.split_once("://").and_then(|(scheme, _)| feature_of(scheme)) == Some("azure")
}

/// The store of a bucket's URL. `options` are those of `object_store`, and win over the environment. Credentials are
/// found as the vendor's own tools find them. Nothing is sent yet, but it reads files.
///
/// # Errors
/// The cloud's feature is off, or an option is unknown or wrong.
pub fn open(bucket: &str, options: &BTreeMap<String, String>) -> Result<Arc<dyn ObjectStore>> {
    let (scheme, name) = bucket.split_once("://").unwrap_or_default();
    if name.contains([':', '?']) {
        return Err(Error::usage(
            "the URL has more than a bucket and a path",
            "give credentials and endpoints as options, or in the environment",
        ));
    }
    let _ = options;
    match feature_of(scheme).unwrap_or_default() {
        #[cfg(feature = "s3")]
        "s3" => s3::open(bucket, options),
        #[cfg(feature = "azure")]
        "azure" => azure::open(bucket, options),
        #[cfg(feature = "gcs")]
        "gcs" => gcs::open(bucket, options),
        feature => Err(Error::usage(
            format!("there is no connector for `{scheme}:` URLs"),
            format!("build mergesink with the feature `{feature}`"),
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_taken_as_it_is_written() {
        assert_eq!(
            split("abfss://c@a.dfs.core.windows.net/x y/*?.csv"),
            Some(("abfss://c@a.dfs.core.windows.net", "x y/*?.csv"))
        );
        assert_eq!((split("s3://data"), split("https://host/x")), (Some(("s3://data", "")), None));
    }
}
