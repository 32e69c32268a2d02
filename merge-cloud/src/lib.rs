//! Opens S3, Azure and Google Cloud Storage by their usual URLs, variables and options. Each is a Cargo feature.

use std::collections::BTreeMap;
use std::sync::Arc;

use merge_core::kit::redact_reply;
use merge_core::{Error, Result};
pub use object_store;
use object_store::ObjectStore;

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

#[cfg(any(feature = "s3", feature = "azure", feature = "gcs"))]
macro_rules! build {
    ($builder:ty, $bucket:expr, $options:expr, $endpoint:literal) => {{
        // The default would keep a user waiting for three minutes on a wrong endpoint.
        let retries = object_store::RetryConfig {
            max_retries: 6,
            retry_timeout: std::time::Duration::from_secs(30),
            ..Default::default()
        };
        let mut builder = <$builder>::from_env().with_url($bucket).with_retry(retries);
        for (name, value) in $options {
            let key = name
                .to_lowercase()
                .parse()
                .map_err(|_| Error::usage(format!("unknown option `{name}`"), "see `Cloud stores` in the manual"))?;
            builder = builder.with_config(key, value);
        }
        // Whoever names a plain HTTP endpoint means it.
        if let (Ok(endpoint), Ok(allow)) = ($endpoint.parse(), "allow_http".parse())
            && builder.get_config_value(&endpoint).is_some_and(|endpoint| endpoint.starts_with("http://"))
        {
            builder = builder.with_config(allow, "true");
        }
        Ok(Arc::new(builder.build().map_err(|error| failed("open", $bucket, &error))?))
    }};
}

/// The store of a bucket's URL. `options` are those of `object_store`, and win over the environment. Nothing is sent yet.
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
        "s3" => build!(object_store::aws::AmazonS3Builder, bucket, options, "aws_endpoint"),
        #[cfg(feature = "azure")]
        "azure" => build!(object_store::azure::MicrosoftAzureBuilder, bucket, options, "azure_storage_endpoint"),
        #[cfg(feature = "gcs")]
        "gcs" => build!(object_store::gcp::GoogleCloudStorageBuilder, bucket, options, "google_base_url"),
        feature => Err(Error::usage(
            format!("there is no connector for `{scheme}:` URLs"),
            format!("build mergesink with the feature `{feature}`"),
        )),
    }
}

/// The error for a store's failure to do `verb` to `place`.
pub fn failed(verb: &str, place: &str, error: &object_store::Error) -> Error {
    use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
    let remedy = match error {
        NotFound { .. } => "check the bucket and the path",
        PermissionDenied { .. } | Unauthenticated { .. } => "check the credentials and what they permit",
        _ => "check the endpoint, the bucket, the region and the credentials",
    };
    Error::destination(format!("cannot {verb} {place}: {}", redact_reply(&error.to_string(), [])), remedy)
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
