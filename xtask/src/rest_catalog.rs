//! A real Iceberg REST catalog on loopback: SeaweedFS, which also serves the tables' files as S3.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::packages::install_from_conda_forge;
use crate::process::{pause, target_folder};
use crate::servers::free_port;
use crate::stand_ins::Running;

const VARIABLE: &str = "MERGESINK_TEST_ICEBERG_REST";
const PACKAGE: &str = "seaweedfs=4.18";
/// DuckDB attaches no other.
const BUCKET: &str = "warehouse";
const USER: &str = "test";
/// It guards a throwaway server on loopback.
const PASSWORD: &str = "throwaway-secret";

/// Tests find its options in `VARIABLE`, as JSON, unless that is set already. Where it cannot be had, they report "not run".
pub(crate) fn start() -> Result<Running> {
    let prefix = target_folder().join("seaweedfs");
    let program = prefix.join("bin/weed");
    if std::env::var_os(VARIABLE).is_some() || !program.exists() && !install_from_conda_forge(&prefix, &[PACKAGE])? {
        return Ok(Running::default());
    }
    let (master, s3) = (free_port()?, free_port()?);
    let (master_grpc, mut ports) = (free_port()?, vec![format!("-master.port={master}"), format!("-s3.port={s3}")]);
    ports.push(format!("-master.port.grpc={master_grpc}"));
    for flag in ["volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc", "s3.port.grpc"] {
        ports.push(format!("-{flag}={}", free_port()?));
    }
    let options = json!({
        "uri": "http://127.0.0.1:PORT",
        "prefix": BUCKET,
        "s3.endpoint": format!("http://127.0.0.1:{s3}"),
        "s3.region": "us-east-1",
        "s3.access-key-id": USER,
        "s3.secret-access-key": PASSWORD,
    });
    let rights = ["Admin", "Read", "Write", "List"];
    let identities = json!({"identities": [
        {"name": USER, "credentials": [{"accessKey": USER, "secretKey": PASSWORD}], "actions": rights},
        {"name": "anonymous", "actions": rights},
    ]});
    let running = Running::serve(VARIABLE, &options.to_string(), |port, folder| {
        // Without it, the server does not start.
        let _ = std::fs::write(folder.join("s3.json"), identities.to_string());
        let mut server = Command::new(&program);
        server.args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3"]);
        server.args(["-s3.config=s3.json", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]);
        server.args(["-master.volumeSizeLimitMB=1024", "-volume.max=50", &format!("-s3.port.iceberg={port}")]);
        server.args(ports).current_dir(folder).env("HOME", folder).stderr(Stdio::null());
        server
    })?;
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        let mut shell = Command::new(&program);
        shell.args(["shell", &format!("-master=127.0.0.1:{master}.{master_grpc}")]);
        let mut shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let create = format!("s3tables.bucket -create -name {BUCKET} -account 000000000000\n");
        shell.stdin.take().map(|mut input| input.write_all(create.as_bytes())).transpose()?;
        if String::from_utf8_lossy(&shell.wait_with_output()?.stdout).contains("arn:") {
            return Ok(running);
        }
        ensure!(Instant::now() < deadline, "SeaweedFS does not create its bucket");
        pause()?;
    }
}
