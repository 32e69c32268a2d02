//! Emulators and test doubles on loopback, for the services that cannot be installed.

use std::ffi::OsString;
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::process::pause;
use crate::python::Python;
use crate::servers::{Supervised, free_port};

pub(crate) struct StandIn {
    /// The variable by which tests find it. If the environment sets that, it names a real service instead.
    variable: &'static str,
    /// It takes its port as its argument.
    script: &'static str,
    url: &'static str,
}

pub(crate) const SNOWFLAKE: StandIn = StandIn {
    variable: "MERGESINK_TEST_SNOWFLAKE",
    script: "connector-snowflake/tests/emulator.py",
    url: "snowflake://test:test@127.0.0.1:PORT/TESTS/PUBLIC?account=test&protocol=http",
};

pub(crate) const KINETICA: StandIn = StandIn {
    variable: "MERGESINK_TEST_KINETICA",
    script: "connector-kinetica/tests/serve.py",
    url: "kinetica://test:double-secret@127.0.0.1:PORT",
};

impl StandIn {
    pub(crate) fn start(&self, python: &Python) -> Result<Running> {
        let mut running = match std::env::var_os(self.variable) {
            Some(_) => Running::default(),
            None => Running::serve(self.variable, self.url, |port, folder| {
                let mut command = python.command();
                command.args([self.script, port]).env("TMPDIR", folder);
                command
            })?,
        };
        running
            .environment
            .extend(running.server.is_some().then(|| (format!("{}_IS_DOUBLE", self.variable), "true".into())));
        running.environment.push(("MERGESINK_TEST_PYTHON".to_owned(), python.command().get_program().to_owned()));
        Ok(running)
    }
}

/// A server that was started for the tests. Dropping it stops the server.
#[derive(Default)]
pub(crate) struct Running {
    pub(crate) environment: Vec<(String, OsString)>,
    server: Option<(Supervised, TempDir)>,
}

impl Running {
    /// That of a server which was started here.
    pub(crate) fn url(&self) -> Option<OsString> {
        self.server.as_ref().and(self.environment.first()).map(|(_, url)| url.clone())
    }

    /// Starts the `command` for a port and a temporary folder, and sets `variable` to `url` with that port for `PORT`.
    pub(crate) fn serve(variable: &str, url: &str, command: impl FnOnce(&str, &Path) -> Command) -> Result<Self> {
        let (port, folder) = (free_port()?, TempDir::new()?);
        let mut command = command(&port, folder.path());
        command.stdin(Stdio::null()).stdout(std::io::stderr());
        let server = Supervised::start(command, "-KILL");
        let deadline = Instant::now() + Duration::from_secs(60);
        while TcpStream::connect(format!("127.0.0.1:{port}")).is_err() {
            ensure!(Instant::now() < deadline, "the server for {variable} does not answer");
            pause()?;
        }
        let environment = vec![(variable.to_owned(), url.replace("PORT", &port).into())];
        Ok(Self { environment, server: Some((server, folder)) })
    }
}
