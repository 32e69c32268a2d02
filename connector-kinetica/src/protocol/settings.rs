//! The server's address, the credential and the connector's options. No error repeats the URL, which may hold a password.

use std::collections::BTreeMap;
use std::time::Duration;

use merge_core::kit::{has_stray_password, read_secret};
use merge_core::{Error, Result};
use percent_encoding::percent_decode_str;
use secrecy::SecretString;
use url::Url;

pub(crate) const NAMES: [&str; 17] = [
    "batch_size",
    "max_retries",
    "parallelism",
    "part_size_mb",
    "password",
    "password_file",
    "schema",
    "takeover_sec",
    "timeout_sec",
    "token",
    "token_file",
    "upload_directory",
    "user",
    "primary_keys",
    "shard_keys",
    "text_search_columns",
    "text_search_min_column_length",
];
/// The last of [`NAMES`] describe a new table, and may be given for one table as `NAME.TABLE`.
const OF_NEW_TABLES: usize = 4;

pub(crate) enum Credential {
    None,
    Basic { user: String, password: SecretString },
    Bearer(SecretString),
}

/// The server, the credential and the options. It holds the credential, so it has no `Debug`.
pub(crate) struct Settings {
    /// Ends with a slash.
    pub(crate) server: Url,
    pub(crate) credential: Credential,
    pub(crate) schema: Option<String>,
    pub(crate) upload_directory: Option<String>,
    pub(crate) batch_size: usize,
    pub(crate) parallelism: usize,
    pub(crate) part_bytes: usize,
    pub(crate) max_retries: u32,
    pub(crate) timeout: Duration,
    /// How long another writer's batch must stand still before it counts as interrupted.
    pub(crate) takeover: Duration,
    of_new_tables: BTreeMap<String, String>,
}

impl Settings {
    /// Options win over the URL's parameters. It blocks, to read a file.
    pub(crate) fn new(url: &str, options: Vec<(String, String)>) -> Result<Self> {
        let (server, mut given) = parse_url(url)?;
        given.extend(options);
        let of_tables = &NAMES[NAMES.len() - OF_NEW_TABLES..];
        let is_of_table = |name: &str| of_tables.contains(&name.split('.').next().unwrap_or_default());
        if let Some(name) = given.keys().find(|name| !NAMES.contains(&name.as_str()) && !is_of_table(name)) {
            return Err(Error::unknown_name("Kinetica option", name, NAMES));
        }
        let number = |name: &str, default: u32, least: u32, most: u32| match given.get(name) {
            None => Ok(default),
            Some(text) => text.parse().ok().filter(|number| (least..=most).contains(number)).ok_or_else(|| {
                Error::usage(
                    format!("`{text}` is no value for {name}"),
                    format!("give a whole number from {least} to {most}"),
                )
            }),
        };
        Ok(Self {
            server,
            credential: credential(&given)?,
            schema: given.get("schema").cloned(),
            upload_directory: given.get("upload_directory").map(|name| name.trim_matches('/').to_owned()),
            batch_size: number("batch_size", 50_000, 1, 100_000_000)? as usize,
            parallelism: number("parallelism", 4, 1, 64)? as usize,
            part_bytes: (number("part_size_mb", 60, 1, 1000)? as usize) << 20,
            max_retries: number("max_retries", 2, 0, 100)?,
            timeout: Duration::from_secs(number("timeout_sec", 120, 1, 86_400)?.into()),
            takeover: Duration::from_secs(number("takeover_sec", 5, 0, 86_400)?.into()),
            of_new_tables: given.into_iter().filter(|(name, _)| is_of_table(name)).collect(),
        })
    }

    /// The option `name` for a new table, which the user called `table`.
    pub(crate) fn of_new_table(&self, name: &str, table: &str) -> Option<&str> {
        self.of_new_tables.get(&format!("{name}.{table}")).or(self.of_new_tables.get(name)).map(String::as_str)
    }
}

/// `kinetica://USER:PASSWORD@HOST:PORT/PREFIX?NAME=VALUE`, where the prefix is that of a proxy.
fn parse_url(url: &str) -> Result<(Url, BTreeMap<String, String>)> {
    let malformed = || {
        Error::usage(
            "the Kinetica URL cannot be read",
            "write it as kinetica://HOST:PORT, or kineticas:// for TLS, and percent-encode a password in it",
        )
    };
    let url = Url::parse(url).map_err(|_| malformed())?;
    let (scheme, default_port) = match url.scheme() {
        "kinetica" => ("http", 9191),
        "kineticas" => ("https", 443),
        _ => return Err(malformed()),
    };
    let host = url.host_str().filter(|_| !has_stray_password(url.as_str())).ok_or_else(malformed)?;
    let server =
        format!("{scheme}://{host}:{}{}/", url.port().unwrap_or(default_port), url.path().trim_end_matches('/'));
    let login = [("user", url.username()), ("password", url.password().unwrap_or_default())];
    let login = login.into_iter().filter(|(_, value)| !value.is_empty());
    let login =
        login.map(|(name, value)| (name.to_owned(), percent_decode_str(value).decode_utf8_lossy().into_owned()));
    Ok((Url::parse(&server).map_err(|_| malformed())?, login.chain(url.query_pairs().into_owned()).collect()))
}

fn credential(given: &BTreeMap<String, String>) -> Result<Credential> {
    let secret = |name: &str| {
        let option = format!("{name}_file");
        given.get(&option).map_or(Ok(given.get(name).cloned()), |path| read_secret(&option, path).map(Some))
    };
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    Ok(match (given.get("user"), secret("password")?, secret("token")?) {
        (_, Some(_), Some(_)) => return Err(Error::usage("there is both a password and a token", "keep one of them")),
        (_, None, Some(token)) => Credential::Bearer(token.into()),
        (Some(user), password, None) => {
            let password = password.or_else(|| variable("MERGESINK_PASSWORD")).unwrap_or_default();
            Credential::Basic { user: user.clone(), password: password.into() }
        }
        (None, Some(_), None) => return Err(Error::usage("there is a password but no user", "give -o user=NAME")),
        (None, None, None) => {
            variable("MERGESINK_TOKEN").map_or(Credential::None, |token| Credential::Bearer(token.into()))
        }
    })
}
