//! Takes a PostgreSQL URL apart. No error repeats the URL, which may hold a password.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use merge_core::kit::has_stray_password;
use merge_core::{Error, Result};
use percent_encoding::percent_decode_str;
use url::Url;

/// libpq's names, and JDBC's for the same, in lower case.
const PARAMETERS: [&str; 17] = [
    "application_name",
    "applicationname",
    "channel_binding",
    "connect_timeout",
    "connecttimeout",
    "currentschema",
    "dbname",
    "host",
    "options",
    "password",
    "password_file",
    "port",
    "ssl",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
];

/// How much a connection asks of TLS.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Encryption {
    Disable,
    Prefer,
    Require,
    VerifyAuthority,
    VerifyFull,
}

/// Where a database is, and how to log in to it.
#[derive(Clone, derive_more::Debug)]
#[debug("Address({})", self.name())]
pub struct Address {
    /// A name, or the folder of a Unix socket.
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) database: String,
    pub(crate) user: String,
    pub(super) password: Option<String>,
    pub(super) password_file: Option<PathBuf>,
    /// The password that counts if there is no other.
    pub(super) last_password: Option<String>,
    pub(super) ssl_mode: Encryption,
    pub(super) root_certificates: Option<String>,
    pub(super) certificate_and_key: Option<(String, String)>,
    pub(super) binds_channel: bool,
    pub(super) application: String,
    pub(super) options: String,
    pub(super) connect_timeout: Duration,
}

fn malformed(why: impl std::fmt::Display) -> Error {
    Error::usage(
        format!("the source's URL cannot be read: {why}"),
        "write it as postgresql://USER@HOST:PORT/DATABASE, with one host, and percent-encode a password in it",
    )
}

impl Address {
    /// The database at a `postgresql:` or `jdbc:postgresql:` URL. The `options` win over its parameters, and both over
    /// libpq's variables. `last_password` counts if none of those has a password.
    ///
    /// # Errors
    /// The URL cannot be read, or a parameter is unknown.
    pub fn new(url: &str, options: &BTreeMap<String, String>, last_password: Option<String>) -> Result<Self> {
        let mut given = parameters_of(url)?;
        given.extend(options.iter().map(|(name, value)| (name.to_lowercase(), value.clone())));
        given.retain(|_, value| !value.is_empty());
        if let Some(name) = given.keys().find(|name| *name != "user" && !PARAMETERS.contains(&name.as_str())) {
            return Err(Error::unknown_name(
                "parameter of a PostgreSQL source",
                name,
                PARAMETERS.into_iter().chain(["user"]),
            ));
        }
        let mut take = |names: &[&str], variable: &str| {
            let own = names.iter().filter_map(|name| given.remove(*name)).next_back();
            own.or_else(|| std::env::var(variable).ok().filter(|value| !value.is_empty()))
        };
        let user =
            take(&["user"], "PGUSER").or_else(|| take(&[], "USER")).ok_or_else(|| malformed("it names no user"))?;
        // To JDBC, `ssl=true` alone means checking the certificate and the host's name.
        let implied = take(&["ssl"], "").filter(|ssl| ssl != "false").map(|_| "verify-full".to_owned());
        let ssl_mode = take(&["sslmode"], "").or(implied).or_else(|| take(&[], "PGSSLMODE"));
        let schemas = take(&["currentschema"], "").map(|path| path.replace('\\', "\\\\").replace(' ', "\\ "));
        let options = take(&["options"], "").into_iter().chain(schemas.map(|path| format!("-c search_path={path}")));
        let options = options.collect::<Vec<_>>().join(" ");
        let seconds =
            take(&["connect_timeout", "connecttimeout"], "PGCONNECT_TIMEOUT").map_or(Ok(30), |text| text.parse());
        let seconds = seconds.map_err(|_| malformed("its timeout is no number"))?;
        Ok(Self {
            host: take(&["host"], "PGHOST").unwrap_or_else(|| "localhost".to_owned()),
            port: take(&["port"], "PGPORT")
                .map_or(Ok(5432), |port| port.parse())
                .map_err(|_| malformed("its port is no number"))?,
            database: take(&["dbname"], "PGDATABASE").unwrap_or_else(|| user.clone()),
            user,
            password: take(&["password"], ""),
            password_file: take(&["password_file"], "").map(PathBuf::from),
            last_password,
            ssl_mode: parse_ssl_mode(ssl_mode.as_deref().unwrap_or("prefer"))?,
            root_certificates: take(&["sslrootcert"], "PGSSLROOTCERT"),
            certificate_and_key: take(&["sslcert"], "PGSSLCERT").zip(take(&["sslkey"], "PGSSLKEY")),
            binds_channel: take(&["channel_binding"], "PGCHANNELBINDING").is_some_and(|binding| binding == "require"),
            application: take(&["application_name", "applicationname"], "PGAPPNAME")
                .unwrap_or_else(|| "mergesink".to_owned()),
            options,
            connect_timeout: Duration::from_secs(if seconds == 0 { 3600 } else { seconds }),
        })
    }

    /// Its host, port and database.
    pub fn name(&self) -> String {
        format!("{}:{}/{}", self.host, self.port, self.database)
    }

    /// The database's own name.
    pub(crate) fn database(&self) -> &str {
        &self.database
    }
}

/// The parts of a URL, as the parameters that stand for them.
fn parameters_of(url: &str) -> Result<BTreeMap<String, String>> {
    let (_, rest) = url.split_once("://").ok_or_else(|| malformed("it has no host"))?;
    if has_stray_password(url) {
        return Err(malformed("it has a special character out of place, such as `;` for `&`"));
    }
    // libpq lets a login stand before no host.
    let lacks_host = rest.split_once('/').is_some_and(|(server, _)| server.ends_with('@'));
    let rest = if lacks_host { rest.replacen("@/", "@none/", 1) } else { rest.to_owned() };
    let url = Url::parse(&format!("database://{rest}")).map_err(malformed)?;
    let host = if lacks_host { "" } else { url.host_str().unwrap_or_default().trim_matches(['[', ']']) };
    let port = url.port().map(|port| port.to_string()).unwrap_or_default();
    let password = url.password().unwrap_or_default();
    let parts = [
        ("host", host),
        ("port", &port),
        ("user", url.username()),
        ("password", password),
        ("dbname", url.path().trim_matches('/')),
    ];
    let parts = parts.map(|(name, text)| (name.to_owned(), percent_decode_str(text).decode_utf8_lossy().into_owned()));
    Ok(parts
        .into_iter()
        .chain(url.query_pairs().map(|(name, value)| (name.to_lowercase(), value.into_owned())))
        .collect())
}

fn parse_ssl_mode(name: &str) -> Result<Encryption> {
    let modes = [
        ("disable", Encryption::Disable),
        ("allow", Encryption::Prefer),
        ("prefer", Encryption::Prefer),
        ("require", Encryption::Require),
        ("verify-ca", Encryption::VerifyAuthority),
        ("verify-full", Encryption::VerifyFull),
    ];
    let found = modes.iter().find(|(own, _)| own.eq_ignore_ascii_case(name));
    found.map(|(_, mode)| *mode).ok_or_else(|| Error::unknown_name("sslmode", name, modes.map(|(own, _)| own)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Address> {
        Address::new(url, &BTreeMap::new(), None)
    }

    #[test]
    fn libpq_and_jdbc_name_the_same_database() {
        let urls = ["postgres://app:p%40ss@db:6432/shop", "jdbc:postgresql://db:6432/shop?user=app&password=p%40ss"];
        for address in urls.map(|url| parse(url).unwrap()) {
            assert_eq!((address.name(), address.password.as_deref()), ("db:6432/shop".to_owned(), Some("p@ss")));
        }
        assert_eq!(parse("postgresql://app@/shop?host=/run/postgresql").unwrap().host, "/run/postgresql");
    }

    #[test]
    fn no_password_is_repeated() {
        for url in [
            "postgres://app:hun#ter2@db/shop",
            "postgres://app:hunter2@db:x/shop",
            "postgres://app:hunter2@db/?sslmod=1",
        ] {
            assert!(!parse(url).unwrap_err().to_string().contains("ter2"), "{url}");
        }
        assert!(!format!("{:?}", parse("postgres://app:hunter2@db/shop")).contains("hunter2"));
    }
}
