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
    MariaDb,
    Sqlite,
}

pub(crate) struct Shell {
    pub(crate) server: Server,
    /// Why the backend cannot be used.
    pub(crate) missing: Option<String>,
    url: String,
    folder: TempDir,
}

impl Shell {
    pub(crate) fn new(server: Server) -> HarnessResult<Self> {
        let variable = ["MERGESINK_TEST_POSTGRES", "MERGESINK_TEST_MARIADB", ""][server as usize];
        let url = std::env::var(variable).unwrap_or_default();
        let missing = match server {
            Server::Sqlite => {
                Command::new("sqlite3").arg("-version").output().err().map(|_| "sqlite3 is not installed".to_owned())
            }
            _ => url.is_empty().then(|| format!("{variable} is not set")),
        };
        Ok(Self { server, missing, url: url.trim_start_matches("jdbc:").to_owned(), folder: TempDir::new()? })
    }

    pub(crate) fn url_of(&self, place: &str) -> String {
        let separator = if self.url.contains('?') { '&' } else { '?' };
        match (self.server, Url::parse(&self.url)) {
            (Server::Postgres, _) => format!("{}{separator}currentSchema={place}", self.url),
            (Server::MariaDb, Ok(mut url)) => {
                url.set_path(place);
                url.into()
            }
            _ => format!("jdbc:sqlite:{}", self.folder.path().join(place).display()),
        }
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
