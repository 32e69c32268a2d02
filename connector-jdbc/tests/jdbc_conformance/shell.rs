//! Runs SQL through `psql`, `mariadb` or `sqlite3`.

use std::io::Write;
use std::process::{Command, Stdio};

use merge_core::conformance::HarnessResult;
use percent_encoding::percent_decode_str;
use tempfile::TempDir;
use url::Url;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Server {
    Postgres,
    /// MySQL too.
    MariaDb,
    Sqlite,
}

/// A server to test, and the way to it.
#[derive(Clone, Copy)]
pub(crate) struct Setup {
    pub(crate) name: &'static str,
    pub(crate) server: Server,
    /// The variable with the server's URL.
    pub(crate) variable: &'static str,
    /// The variable with a pooler's URL or a driver's path, for the connector to go through.
    pub(crate) pooler: Option<&'static str>,
    pub(crate) driver: Option<&'static str>,
}

impl Setup {
    pub(crate) const fn new(name: &'static str, server: Server, variable: &'static str) -> Self {
        Self { name, server, variable, pooler: None, driver: None }
    }

    pub(crate) fn is_mysql(&self) -> bool {
        self.name.starts_with("mysql")
    }
}

pub(crate) struct Shell {
    pub(crate) setup: Setup,
    pub(crate) server: Server,
    /// Why the backend cannot be used.
    pub(crate) missing: Option<String>,
    url: String,
    folder: TempDir,
}

impl Shell {
    pub(crate) fn new(setup: Setup) -> HarnessResult<Self> {
        let url = std::env::var(setup.variable).unwrap_or_default();
        let missing = match setup.server {
            Server::Sqlite => {
                Command::new("sqlite3").arg("-version").output().err().map(|_| "sqlite3 is not installed".to_owned())
            }
            _ => [setup.variable]
                .into_iter()
                .chain(setup.pooler)
                .chain(setup.driver)
                .find(|variable| std::env::var_os(variable).is_none())
                .map(|variable| format!("{variable} is not set")),
        };
        Ok(Self {
            setup,
            server: setup.server,
            missing,
            url: url.trim_start_matches("jdbc:").to_owned(),
            folder: TempDir::new()?,
        })
    }

    /// A pooler takes no settings from a URL. So each place has a role of its name, which finds its schema by that.
    pub(crate) fn url_of(&self, place: &str) -> HarnessResult<String> {
        let separator = if self.url.contains('?') { '&' } else { '?' };
        Ok(match (self.server, self.setup.pooler) {
            (Server::Postgres, Some(pooler)) => format!("{}&user={place}&password={place}", std::env::var(pooler)?),
            (Server::Postgres, None) => {
                format!("{}{separator}currentSchema={place}&options=-cTimeZone%3DUTC", self.url)
            }
            (Server::MariaDb, _) => {
                let mut url = Url::parse(&self.url)?;
                url.set_path(place);
                url.into()
            }
            (Server::Sqlite, _) => format!("jdbc:sqlite:{}", self.folder.path().join(place).display()),
        })
    }

    fn command(&self, place: &str) -> HarnessResult<Command> {
        let mut command = Command::new(["psql", "mariadb", "sqlite3"][self.server as usize]);
        match self.server {
            Server::Postgres => {
                let options = format!("-c search_path={place} -c TimeZone=UTC -c client_min_messages=error");
                command
                    .args(["-XqAt", "-F", "\t", "-v", "ON_ERROR_STOP=1", &self.url])
                    .env("PGOPTIONS", options)
                    .env("PGCLIENTENCODING", "UTF8")
            }
            Server::MariaDb => {
                let url = Url::parse(&self.url)?;
                let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
                command.args([
                    "--no-defaults",
                    "--protocol=tcp",
                    "--batch",
                    "--raw",
                    "--binary-mode",
                    "-N",
                    "--default-character-set=utf8mb4",
                ]);
                command.args([
                    "-h",
                    url.host_str().unwrap_or_default(),
                    "-P",
                    &url.port().unwrap_or(3306).to_string(),
                    "-u",
                    &decode(url.username()),
                ]);
                let hidden_keys = if self.setup.is_mysql() { ", sql_generate_invisible_primary_key = ON" } else { "" };
                command.arg(format!("--init-command=SET time_zone = '+00:00'{hidden_keys}"));
                // Setting up TLS takes five times as long as a query.
                command.args((url.host_str() == Some("127.0.0.1")).then_some("--skip-ssl"));
                command
                    .args((!place.is_empty()).then_some(place))
                    .env("MYSQL_PWD", decode(url.password().unwrap_or_default()))
            }
            Server::Sqlite => {
                command.args(["-bail", "-tabs", "-cmd", ".timeout 60000"]).arg(self.folder.path().join(place))
            }
        };
        Ok(command)
    }

    /// The rows printed, split at tabs.
    pub(crate) fn run(&self, place: &str, sql: &str) -> HarnessResult<Vec<Vec<String>>> {
        let mut shell =
            self.command(place)?.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        writeln!(shell.stdin.take().ok_or("the shell has no input")?, "{sql};")?;
        let output = shell.wait_with_output()?;
        if !output.status.success() {
            return Err(format!("{sql}: {}", String::from_utf8_lossy(&output.stderr)).into());
        }
        Ok(String::from_utf8(output.stdout)?
            .lines()
            .map(|line| line.split('\t').map(str::to_owned).collect())
            .collect())
    }
}
