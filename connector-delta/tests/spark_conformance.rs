//! The conformance suite through a real Spark Connect engine: Sail in one process and with several workers, or else
//! a cluster of the user's.

mod harness;

use std::collections::BTreeMap;
use std::env::var;
use std::process::ExitCode;
use std::sync::Arc;

use merge_core::conformance::{self, Harness, HarnessResult};
use tempfile::TempDir;

use self::harness::{CLOUD, Delta, VECTORS};

const OWN_CLUSTER: &str = "MERGESINK_TEST_SPARK";

fn main() -> HarnessResult<ExitCode> {
    let folder = TempDir::new()?;
    let root = match var(CLOUD).ok().filter(|_| var(OWN_CLUSTER).is_ok()) {
        Some(url) => format!("{}/{}", url.trim_end_matches('/'), uuid::Uuid::new_v4()),
        None => folder.path().display().to_string(),
    };
    let through = |name, variable, properties| {
        let mut delta = Delta::new(name, properties, format!("{root}/{name}"), BTreeMap::new())?;
        delta.engine = var(variable).ok();
        delta.missing = delta.engine.is_none().then_some(variable);
        delta.gaps = connector_delta::gaps_of_cluster(variable == OWN_CLUSTER);
        HarnessResult::Ok(Arc::new(delta) as Arc<dyn Harness>)
    };
    Ok(conformance::run(match var(OWN_CLUSTER) {
        Ok(_) => vec![through("spark", OWN_CLUSTER, &[])?],
        Err(_) => vec![
            through("sail", "MERGESINK_TEST_SAIL", &[VECTORS])?,
            through("sail_workers", "MERGESINK_TEST_SAIL_WORKERS", &[])?,
        ],
    }))
}
