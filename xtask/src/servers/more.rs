//! The servers that only a full run needs: MySQL, the oldest PostgreSQL that the manual promises, and PgBouncer.

use std::fs;

use anyhow::{Context, Result};

use super::{PASSWORD, PASSWORD_IN_URL, Servers, free_port};
use crate::packages::install_from_conda_forge;
use crate::process::run;

impl Servers {
    /// Starts those that the environment does not name. One that cannot be had leaves its tests "not run".
    pub(crate) fn with_more(mut self) -> Result<Self> {
        let is_due = |name: &str| std::env::var_os(format!("MERGESINK_TEST_{name}")).is_none();
        // They go into the servers' folder, since a server may not be allowed into the build's.
        let [postgres, mysql, driver] = ["postgresql-12", "mysql-8.4", "mysql-driver"].map(|name| self.path(name));
        if is_due("POSTGRES_12") && install_from_conda_forge(&postgres, &["postgresql=12", "tzdata"])? {
            self.start_postgres("POSTGRES_12", &postgres.join("bin")).with_context(|| self.log())?;
        }
        if is_due("MYSQL") && install_from_conda_forge(&mysql, &["mysql-server=8.4"])? {
            self.start_mysql(&mysql.join("bin/mysqld").display().to_string()).with_context(|| self.log())?;
        }
        if is_due("MYSQL_DRIVER") && install_from_conda_forge(&driver, &["mysql-connector-odbc=9"])? {
            self.environment.push(("MERGESINK_TEST_MYSQL_DRIVER".to_owned(), driver.join("lib/libmyodbc9w.so").into()));
        }
        if is_due("PGBOUNCER") && is_due("POSTGRES") {
            self.start_pgbouncer().with_context(|| self.log())?;
        }
        Ok(self)
    }

    fn start_mysql(&mut self, program: &str) -> Result<()> {
        let data = format!("--datadir={}", self.path("mysql").display());
        run(self.command(program)?.args(["--no-defaults", "--initialize-insecure", &data]))?;
        // Hosted servers insist on primary keys.
        self.start_mysql_like("MYSQL", program, &["--mysqlx=OFF", "--skip-log-bin", "--sql-require-primary-key=ON"])
    }

    /// It pools by transaction, in front of our own PostgreSQL.
    fn start_pgbouncer(&mut self) -> Result<()> {
        let (_, url) = self
            .environment
            .iter()
            .find(|(name, _)| name == "MERGESINK_TEST_POSTGRES")
            .context("there is no PostgreSQL")?;
        let url = url.to_string_lossy();
        let (server_port, port) =
            (url.rsplit(':').next().and_then(|rest| rest.split('/').next()).unwrap_or_default(), free_port()?);
        let settings = [
            "[databases]",
            &format!("postgres = host=127.0.0.1 port={server_port}"),
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            &format!("listen_port = {port}"),
            "unix_socket_dir =",
            "pool_mode = transaction",
            "auth_type = md5",
            "auth_file = users.txt",
            "auth_user = test",
            // Each case has a role, and so a pool, of its own.
            "server_idle_timeout = 2",
            "log_connections = 0",
            "log_disconnections = 0",
        ];
        fs::write(self.path("pgbouncer.ini"), settings.join("\n"))?;
        fs::write(self.path("users.txt"), format!("\"test\" \"{PASSWORD}\"\n"))?;
        let (mut server, mut is_ready) = (self.command("pgbouncer")?, self.command("pg_isready")?);
        server.arg("pgbouncer.ini");
        is_ready.args(["-h", "127.0.0.1", "-p", &port, "-U", "test", "-d", "postgres"]);
        let url = format!("postgres://test:{PASSWORD_IN_URL}@127.0.0.1:{port}/postgres?sslmode=disable");
        self.supervise("PGBOUNCER", url, "pgbouncer.pid", server, "-KILL", &mut is_ready)
    }
}
