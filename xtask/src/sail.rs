//! Sail, a real Spark Connect engine, on loopback: in one process, and as a cluster with several workers.

use anyhow::Result;

use crate::python::Python;
use crate::stand_ins::Running;

/// Starts both kinds of server. None is started where the environment names a cluster of the user's.
pub(crate) fn start(python: &Python) -> Result<Vec<Running>> {
    if std::env::var_os("MERGESINK_TEST_SPARK").is_some() {
        return Ok(Vec::new());
    }
    let serve = |variable, mode| {
        Running::serve(variable, "sc://127.0.0.1:PORT", |port, folder| {
            let mut server = python.module("pysail spark server --ip 127.0.0.1 --port");
            server.arg(port).current_dir(folder).envs([
                ("SAIL_MODE", mode),
                ("SAIL_CLUSTER__WORKER_INITIAL_COUNT", "3"),
                ("SAIL_CLUSTER__WORKER_MAX_COUNT", "3"),
                ("RUST_LOG", "off"),
            ]);
            server
        })
    };
    Ok(vec![serve("MERGESINK_TEST_SAIL", "local")?, serve("MERGESINK_TEST_SAIL_WORKERS", "local-cluster")?])
}
