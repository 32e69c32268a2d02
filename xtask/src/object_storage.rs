//! A real S3 server, MinIO, on loopback with credentials of its own.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::Result;

use crate::packages::install_from_conda_forge;
use crate::process::target_folder;
use crate::stand_ins::Running;

const VARIABLE: &str = "MERGESINK_TEST_S3";
const PACKAGE: &str = "minio-server=2025.01.20.14.49.07";
const BUCKET: &str = "conformance";
const USER: &str = "test";
/// It guards a throwaway server on loopback.
const PASSWORD: &str = "throwaway-secret";

/// Tests find it in `VARIABLE`, unless that names a server already. Where it cannot be had, they report "not run".
pub(crate) fn start() -> Result<Running> {
    if std::env::var_os(VARIABLE).is_some() {
        return Ok(Running::default());
    }
    let Some(program) = install()? else {
        eprintln!("there is no `minio`, and no `micromamba` to install it with, so the S3 tests are not run");
        return Ok(Running::default());
    };
    Running::serve(VARIABLE, &format!("http://{USER}:{PASSWORD}@127.0.0.1:PORT/{BUCKET}"), |port, folder| {
        // A folder that MinIO finds at its start is a bucket. Without it, the tests fail and say so.
        let _ = std::fs::create_dir_all(folder.join("data").join(BUCKET));
        let mut server = Command::new(program);
        server.args(["server", "--quiet", "--address", &format!("127.0.0.1:{port}")]).arg(folder.join("data"));
        server.envs([
            ("MINIO_ROOT_USER", USER),
            ("MINIO_ROOT_PASSWORD", PASSWORD),
            ("MINIO_UPDATE", "off"),
            ("MINIO_BROWSER", "off"),
        ]);
        server.env("HOME", folder);
        server
    })
}

fn install() -> Result<Option<PathBuf>> {
    let exists = |program: &str| Command::new(program).arg("--version").stdout(Stdio::null()).status().is_ok();
    let prefix = target_folder().join("minio");
    let program = prefix.join("bin/minio");
    if !program.exists() {
        install_from_conda_forge(&prefix, &[PACKAGE])?;
    }
    Ok(if program.exists() { Some(program) } else { exists("minio").then(|| "minio".into()) })
}
