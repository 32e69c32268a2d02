//! The conformance suite on real Delta tables: plain, with deletion vectors, and on S3 and Azure with those, column mapping
//! and the change data feed.

mod harness;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Arc;

use merge_core::conformance::{self, Harness, HarnessResult, Helper};
use tempfile::TempDir;
use url::Url;

use self::harness::{CLOUD, Delta, VECTORS};

/// `http://KEY:SECRET@HOST:PORT/BUCKET`
const S3: &str = "MERGESINK_TEST_S3";
/// The connection string of an emulator with the container `conformance`.
const AZURE: &str = "MERGESINK_TEST_AZURE";
/// The script that writes through the Python package.
const BINDING: &str = "MERGESINK_TEST_BINDING";
const MANY_FEATURES: &[(&str, &str)] =
    &[VECTORS, ("delta.columnMapping.mode", "name"), ("delta.enableChangeDataFeed", "true")];

fn main() -> HarnessResult<ExitCode> {
    let (folder, run) = (TempDir::new()?, uuid::Uuid::new_v4());
    let local = |name, properties| {
        Delta::new(name, properties, folder.path().join(name).display().to_string(), BTreeMap::new())
    };
    let mut harnesses = vec![local("delta", &[])?, local("delta_vectors", &[VECTORS])?];
    let mut in_python = local("delta_python", &[])?;
    in_python.binding = std::env::var(BINDING).ok().map(|script| Helper::python(&[&script])).transpose()?;
    in_python.missing = in_python.binding.is_none().then_some(BINDING);
    harnesses.push(in_python);

    let (mut root, mut options) = (String::new(), BTreeMap::new());
    if let Ok(server) = std::env::var(S3) {
        let server = Url::parse(&server)?;
        root = format!("s3:/{}/{run}", server.path());
        let (endpoint, secret) = (server.origin().ascii_serialization(), server.password().unwrap_or_default());
        let given = [
            ("aws_endpoint", endpoint.as_str()),
            ("aws_access_key_id", server.username()),
            ("aws_secret_access_key", secret),
        ];
        options = given.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    }
    let mut on_s3 = Delta::new("delta_s3", MANY_FEATURES, root, options)?;
    on_s3.missing = std::env::var(S3).is_err().then_some(S3);
    harnesses.push(on_s3);
    let connection = std::env::var(AZURE).ok();
    let root = connection.as_ref().map(|_| format!("az://conformance/{run}")).unwrap_or_default();
    let options = connection.iter().map(|text| ("connection_string".to_owned(), text.clone())).collect();
    let mut on_azure = Delta::new("delta_azure", MANY_FEATURES, root, options)?;
    on_azure.missing = connection.is_none().then_some(AZURE);
    harnesses.push(on_azure);
    if let Ok(url) = std::env::var(CLOUD) {
        harnesses.push(Delta::new(
            "delta_cloud",
            MANY_FEATURES,
            format!("{}/{run}", url.trim_end_matches('/')),
            BTreeMap::new(),
        )?);
    }
    Ok(conformance::run(harnesses.into_iter().map(|delta| Arc::new(delta) as Arc<dyn Harness>).collect()))
}
