//! PostgreSQL and MariaDB on loopback, in temporary folders, for as long as a test run needs them.

mod more;

use std::ffi::OsString;
use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use crate::packages;
use crate::process::{is_root, pause, run, succeeds};

/// It guards a throwaway server on loopback, and has characters that a connection string must escape.
const PASSWORD: &str = "te;st}{+pw";
const PASSWORD_IN_URL: &str = "te%3Bst%7D%7B%2Bpw";
const NOBODY: u32 = 65_534;

/// The servers that the environment does not name already. Dropping it stops them.
pub(crate) struct Servers {
    /// The variables that tell tests where the servers are.
    pub(crate) environment: Vec<(String, OsString)>,
    running: Vec<Supervised>,
    folder: TempDir,
}

impl Servers {
    pub(crate) fn start() -> Result<Self> {
        packages::install()?;
        let mut servers = Self { environment: Vec::new(), running: Vec::new(), folder: TempDir::new()? };
        // Debian's own `psql` is a script that takes longer to start than most queries take.
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders = newest_postgres().into_iter().chain(std::env::split_paths(&path)).chain(["/usr/sbin".into()]);
        servers.environment.push(("PATH".to_owned(), std::env::join_paths(folders)?));
        if is_root() {
            std::os::unix::fs::chown(servers.folder.path(), Some(NOBODY), Some(NOBODY))?;
        }
        let certificate =
            "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1";
        run(servers.command("openssl")?.args(certificate.split(' ')).args([
            "-keyout",
            "key.pem",
            "-out",
            "certificate.pem",
        ]))?;
        fs::set_permissions(servers.path("key.pem"), fs::Permissions::from_mode(0o600))?;
        if std::env::var_os("MERGESINK_TEST_POSTGRES").is_none() {
            servers.start_postgres("POSTGRES", Path::new("")).with_context(|| servers.log())?;
        }
        if std::env::var_os("MERGESINK_TEST_MARIADB").is_none() {
            servers.start_mariadb().with_context(|| servers.log())?;
        }
        Ok(servers)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn log(&self) -> String {
        format!("a server did not start:\n{}", fs::read_to_string(self.path("log")).unwrap_or_default())
    }

    /// PostgreSQL refuses to run as root.
    fn command(&self, program: &str) -> Result<Command> {
        let log = File::options().create(true).append(true).open(self.path("log"))?;
        let mut command = Command::new(program);
        command.envs(self.environment.iter().cloned()).current_dir(self.folder.path()).env("HOME", self.folder.path());
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        Ok(command)
    }

    /// `name` ends its variable, and its programs are in the folder `programs`, or else on the path.
    fn start_postgres(&mut self, name: &str, programs: &Path) -> Result<()> {
        fs::write(self.path("password"), PASSWORD)?;
        let (data, program) = (name.to_lowercase(), |name: &str| programs.join(name).display().to_string());
        let initialise = "--username=test --pwfile=password --auth=md5 --encoding=UTF8 --locale=C --no-sync";
        run(self.command(&program("initdb"))?.args(initialise.split(' ')).args(["--pgdata", &data]))?;
        // SCRAM's key stretching would take most of the time of a test that connects thousands of times.
        let alter = format!(
            "echo \"ALTER ROLE test PASSWORD '{PASSWORD}'\" | \"$0\" --single -D {data} -c password_encryption=md5 postgres"
        );
        run(self.command("sh")?.args(["-c", &alter, &program("postgres")]))?;

        let port = free_port()?;
        let mut server = self.command(&program("postgres"))?;
        server.args(["-D", &data, "-h", "127.0.0.1", "-p", &port, "-k", "", "-l"]);
        // A zone other than UTC shows whether the connector keeps instants apart from it.
        for setting in [
            "TimeZone=Asia/Kolkata",
            "wal_level=logical",
            "ssl_cert_file=../certificate.pem",
            "ssl_key_file=../key.pem",
        ] {
            server.args(["-c", setting]);
        }
        let mut is_ready = self.command("pg_isready")?;
        is_ready.args(["-h", "127.0.0.1", "-p", &port, "-U", "test", "-d", "postgres"]);
        let url = format!("postgres://test:{PASSWORD_IN_URL}@127.0.0.1:{port}/postgres?sslmode=disable");
        self.supervise(name, url, &format!("{data}/postmaster.pid"), server, "-QUIT", &mut is_ready)
    }

    fn start_mariadb(&mut self) -> Result<()> {
        let data = format!("--datadir={}", self.path("mariadb").display());
        run(self.command("mariadb-install-db")?.args(["--no-defaults", &data, "--skip-test-db"]))?;
        self.start_mysql_like("MARIADB", "mariadbd", &[])
    }

    /// Starts the `program` on the data folder that has its `name` in lower case.
    fn start_mysql_like(&mut self, name: &str, program: &str, settings: &[&str]) -> Result<()> {
        let (own, option) =
            (name.to_lowercase(), |name: &str, file: &str| format!("--{name}={}", self.path(file).display()));
        let (data, socket, pid_file) = (option("datadir", &own), format!("{own}.socket"), format!("{own}.pid"));
        let user = format!("CREATE USER IF NOT EXISTS test@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';");
        fs::write(
            self.path("start.sql"),
            format!("{user}\nGRANT ALL ON *.* TO test@'127.0.0.1' WITH GRANT OPTION;\n"),
        )?;

        let port = free_port()?;
        let mut server = self.command(program)?;
        server.args([
            "--no-defaults",
            &data,
            "--bind-address=127.0.0.1",
            &format!("--port={port}"),
            "--skip-name-resolve",
        ]);
        let files = [
            ("socket", socket.as_str()),
            ("pid-file", &pid_file),
            ("init-file", "start.sql"),
            ("ssl-cert", "certificate.pem"),
            ("ssl-key", "key.pem"),
        ];
        // Lax defaults show whether the connector sets its own.
        server.args(files.map(|(name, file)| option(name, file))).args(settings).args([
            "--sql-mode=",
            "--default-time-zone=+05:30",
            "--innodb-buffer-pool-size=1G",
        ]);
        let mut is_ready = self.command("mariadb")?;
        is_ready
            .args(["--no-defaults", "-h", "127.0.0.1", "-P", &port, "-u", "test", "-e", "DO 1"])
            .env("MYSQL_PWD", PASSWORD);
        let url = format!("{own}://test:{PASSWORD_IN_URL}@127.0.0.1:{port}/mysql?sslMode=disabled");
        self.supervise(name, url, &pid_file, server, "-KILL", &mut is_ready)
    }

    fn supervise(
        &mut self,
        name: &str,
        url: String,
        pid_file: &str,
        server: Command,
        stop: &'static str,
        is_ready: &mut Command,
    ) -> Result<()> {
        self.running.push(Supervised::start(server, stop));
        let deadline = Instant::now() + Duration::from_secs(120);
        while !succeeds(is_ready)? {
            pause()?;
            if Instant::now() > deadline {
                bail!("it does not answer");
            }
        }
        // Only a server of our own has these, and only such a server do the tests crash.
        let own = [
            ("_PID_FILE", self.path(pid_file).into()),
            ("_CERTIFICATE", self.path("certificate.pem").into()),
            ("", url.into()),
        ];
        self.environment.extend(own.map(|(suffix, value)| (format!("MERGESINK_TEST_{name}{suffix}"), value)));
        Ok(())
    }
}

/// A server that is started again whenever a test has crashed it.
pub(crate) struct Supervised {
    is_wanted: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Supervised {
    pub(crate) fn start(mut server: Command, stop_signal: &'static str) -> Self {
        let is_wanted = Arc::new(AtomicBool::new(true));
        let wanted = Arc::clone(&is_wanted);
        // Its own process group keeps Ctrl-C from it, so that it is stopped in one way only.
        server.process_group(0);
        let supervise = move || {
            while let Some(mut child) = wanted.load(Ordering::Relaxed).then(|| server.spawn().ok()).flatten() {
                while matches!(child.try_wait(), Ok(None)) {
                    if !wanted.load(Ordering::Relaxed) {
                        let _ = Command::new("sh").args(["-c", &format!("kill {stop_signal} {}", child.id())]).status();
                    }
                    thread::sleep(Duration::from_millis(100));
                }
            }
        };
        Self { is_wanted, thread: Some(thread::spawn(supervise)) }
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        self.is_wanted.store(false, Ordering::Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

pub(crate) fn free_port() -> Result<String> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port().to_string())
}

fn newest_postgres() -> Option<PathBuf> {
    let version = |folder: &Path| folder.file_name()?.to_str()?.parse::<u32>().ok();
    let folders = fs::read_dir("/usr/lib/postgresql").ok()?.flatten().map(|entry| entry.path());
    Some(folders.filter(|folder| folder.join("bin/initdb").exists()).max_by_key(|folder| version(folder))?.join("bin"))
}
