//! A real S3 server, MinIO, and Azure's emulator, Azurite, on loopback with credentials of their own.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::Result;

use crate::packages::install_from_conda_forge;
use crate::process::{run, target_folder};
use crate::python::Python;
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
    let mut pid_file = PathBuf::new();
    let mut running =
        Running::serve(VARIABLE, &format!("http://{USER}:{PASSWORD}@127.0.0.1:PORT/{BUCKET}"), |port, folder| {
            // A folder that MinIO finds at its start is a bucket. Without it, the tests fail and say so.
            let _ = std::fs::create_dir_all(folder.join("data").join(BUCKET));
            pid_file = folder.join("pid");
            let mut server = Command::new("sh");
            server.args(["-c", r#"echo $$ > "$0" && exec "$@""#]).args([&pid_file, &program]);
            server.args(["server", "--quiet", "--address", &format!("127.0.0.1:{port}")]).arg(folder.join("data"));
            server.envs([
                ("MINIO_ROOT_USER", USER),
                ("MINIO_ROOT_PASSWORD", PASSWORD),
                ("MINIO_UPDATE", "off"),
                ("MINIO_BROWSER", "off"),
            ]);
            server.env("HOME", folder);
            server
        })?;
    running.environment.push((format!("{VARIABLE}_PID_FILE"), pid_file.into()));
    Ok(running)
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

/// Tests find its connection string in `MERGESINK_TEST_AZURE`. Without `npm` to install it, they report "not run".
pub(crate) fn start_azurite(python: &Python) -> Result<Running> {
    const AZURE: &str = "MERGESINK_TEST_AZURE";
    /// `PASSWORD` in Base64.
    const KEY: &str = "dGhyb3dhd2F5LXNlY3JldA==";
    let prefix = target_folder().join("azurite");
    let program = prefix.join("node_modules/.bin/azurite-blob");
    if !program.exists() {
        if Command::new("npm").arg("--version").stdout(Stdio::null()).status().is_err() {
            eprintln!("there is no `npm` to install Azurite with, so the Azure tests are not run");
            return Ok(Running::default());
        }
        let install = "install --silent --no-audit --no-fund --no-update-notifier azurite@3.35.0 --prefix";
        run(Command::new("npm").args(install.split(' ')).arg(&prefix))?;
    }
    let text = format!("AccountName={USER};AccountKey={KEY};BlobEndpoint=http://127.0.0.1:PORT/{USER}");
    let running = Running::serve(AZURE, &text, |port, _| {
        let mut server = Command::new(program);
        server.args(["--blobHost", "127.0.0.1", "--blobPort", port]).env("AZURITE_ACCOUNTS", format!("{USER}:{KEY}"));
        server.args(["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]);
        server
    })?;
    let create = "import sys, azure.storage.blob as blob; blob.ContainerClient.from_connection_string(*sys.argv[1:]).create_container()";
    run(python.command().args(["-c", create]).args(running.url()).arg(BUCKET)).map(|()| running)
}
