//! Takes a JDBC or plain database URL apart. No error repeats the URL, which may hold a password.

use merge_core::kit::has_stray_password;
use merge_core::kit::sql::SinkOptions;
use merge_core::{Error, Result};
use percent_encoding::percent_decode_str;
use url::Url;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum Product {
    Postgres,
    MySql,
    Sqlite,
    SqlServer,
    Snowflake,
    /// Whatever an `odbc:` connection string leads to.
    #[default]
    Other,
}

/// What a SQLite URL's `mode` allows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum Access {
    Read,
    Write,
    #[default]
    Create,
}

/// The parts of a database's URL. It holds the password, so it has no `Debug`.
#[derive(Clone, Default)]
pub(crate) struct Address {
    pub(crate) product: Product,
    /// Whether the scheme is `mariadb`, whose defaults differ from those of `mysql`.
    pub(crate) says_mariadb: bool,
    pub(crate) host: String,
    pub(crate) port: Option<u16>,
    /// The database's name, SQLite's file, or a whole ODBC connection string.
    pub(crate) database: String,
    pub(crate) user: Option<String>,
    pub(crate) password: Option<String>,
    pub(crate) access: Access,
    pub(crate) parameters: Vec<(String, String)>,
}

fn malformed(why: impl std::fmt::Display) -> Error {
    Error::usage(
        format!("the database URL cannot be read: {why}"),
        "write it as jdbc:postgresql://HOST:PORT/DATABASE, with one host, and percent-encode a password in it",
    )
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl Address {
    /// Options win over the URL.
    pub(crate) fn parse(url: &str, options: &SinkOptions) -> Result<Self> {
        let url = url.get(..5).filter(|start| start.eq_ignore_ascii_case("jdbc:")).map_or(url, |_| &url[5..]);
        let (scheme, rest) = url.split_once(':').ok_or_else(|| malformed("it has no scheme"))?;
        let known = ["postgresql", "postgres", "mysql", "mariadb", "sqlite", "sqlserver", "snowflake", "odbc"];
        let mut address = match scheme.to_lowercase().as_str() {
            "postgresql" | "postgres" if !rest.starts_with("//") => {
                Self::of_server(Product::Postgres, &format!("//localhost/{rest}"))?
            }
            "postgresql" | "postgres" => Self::of_server(Product::Postgres, rest)?,
            "mysql" => Self::of_server(Product::MySql, rest)?,
            "mariadb" => Self { says_mariadb: true, ..Self::of_server(Product::MySql, rest)? },
            "snowflake" => Self::of_server(Product::Snowflake, rest)?,
            "sqlserver" => Self::of_sql_server(rest)?,
            "sqlite" => Self::of_sqlite(rest)?,
            "odbc" => Self::at(Product::Other, rest),
            other => {
                let remedy = format!(
                    "use one of {}; any other database can be reached by odbc:CONNECTION_STRING",
                    known.join(", ")
                );
                return Err(Error::usage(format!("there is no translation of `jdbc:{other}` URLs"), remedy));
            }
        };
        for (name, value) in &options.properties {
            address.take(name);
            address.parameters.push((name.clone(), value.clone()));
        }
        address.take_place()?;
        address.user = options.user.clone().or(address.take("user")).or(address.user);
        address.password = options.password.clone().or(address.take("password")).or(address.password);
        // SQLite's database is its file, and a job written for servers names one all the same.
        match (&options.database, address.product) {
            (Some(database), Product::Other) => address.parameters.push(("Database".to_owned(), database.clone())),
            (Some(_), Product::Sqlite) | (None, _) => {}
            (Some(database), _) => address.database = database.clone(),
        }
        Ok(address)
    }

    /// Takes the parameters that say which database is meant, and what may be done to it.
    fn take_place(&mut self) -> Result<()> {
        const OF_PLACE: [&str; 7] = ["host", "port", "dbname", "db", "database", "schema", "currentSchema"];
        let is_of_place = |name: &str| OF_PLACE.iter().any(|known| known.eq_ignore_ascii_case(name));
        // The driver would take a default in its place.
        if let Some((name, _)) = self.parameters.iter().find(|(name, value)| value.is_empty() && is_of_place(name)) {
            return Err(Error::usage(format!("the URL parameter `{name}` is empty"), "give it a value, or remove it"));
        }
        match self.product {
            Product::Postgres => self.database = self.take("dbname").unwrap_or(self.database.clone()),
            Product::Snowflake => {
                self.database = self.take("db").or(self.take("database")).unwrap_or(self.database.clone());
            }
            Product::SqlServer => {
                self.database = self.take("databaseName").or(self.take("database")).unwrap_or_default();
                self.host = self.take("serverName").unwrap_or(self.host.clone());
                let port = self.take("portNumber").or(self.take("port")).map(|port| port.parse()).transpose();
                self.port = port.map_err(|_| malformed("its port is no number"))?.or(self.port);
            }
            Product::Sqlite => {
                self.access = match self.take("mode").as_deref() {
                    Some("ro") => Access::Read,
                    Some("rw") => Access::Write,
                    Some("rwc") | None => Access::Create,
                    Some(other) => return Err(Error::unknown_name("SQLite mode", other, ["ro", "rw", "rwc"])),
                }
            }
            Product::MySql | Product::Other => {}
        }
        Ok(())
    }

    fn at(product: Product, database: &str) -> Self {
        Self { product, database: database.to_owned(), ..Self::default() }
    }

    fn of_server(product: Product, rest: &str) -> Result<Self> {
        let url = Url::parse(&format!("database:{rest}")).map_err(malformed)?;
        if !rest.starts_with("//") || has_stray_password(rest) {
            return Err(malformed("it has no host, or a special character out of place, such as `;` for `&`"));
        }
        Ok(Self {
            host: decode(url.host_str().unwrap_or_default().trim_matches(['[', ']'])),
            port: url.port(),
            user: Some(decode(url.username())).filter(|user| !user.is_empty()),
            password: url.password().map(decode),
            parameters: url.query_pairs().into_owned().collect(),
            ..Self::at(product, &decode(url.path().trim_matches('/')))
        })
    }

    /// `//HOST[\INSTANCE][:PORT];name=value;name={va;ue}`
    fn of_sql_server(rest: &str) -> Result<Self> {
        let rest = rest.strip_prefix("//").ok_or_else(|| malformed("it has no host"))?;
        let (server, parameters) = rest.split_once(';').unwrap_or((rest, ""));
        let (host, port) = server.rsplit_once(':').map_or((server, None), |(host, port)| (host, Some(port)));
        let mut address = Self {
            host: host.to_owned(),
            port: port.map(str::parse).transpose().map_err(|_| malformed("its port is no number"))?,
            parameters: attributes(parameters)?,
            ..Self::at(Product::SqlServer, "")
        };
        address.user = address.take("userName");
        Ok(address)
    }

    /// `FILE`, `//FILE` or `file:FILE`, with parameters after `?`.
    fn of_sqlite(rest: &str) -> Result<Self> {
        let (file, query) = rest.split_once('?').unwrap_or((rest, ""));
        let file = file.strip_prefix("file:").map_or(file.to_owned(), decode);
        let file = file.strip_prefix("//").unwrap_or(&file);
        if file.is_empty() || file == ":memory:" || file.contains(';') || file.contains(char::is_control) {
            return Err(Error::usage(
                "SQLite needs a file, and its ODBC driver one without `;` or a line break in its path",
                "write the URL as sqlite:FILE",
            ));
        }
        Ok(Self {
            parameters: url::form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
            ..Self::at(Product::Sqlite, file)
        })
    }

    /// Removes a parameter, in any letter case, and returns its last value.
    pub(crate) fn take(&mut self, name: &str) -> Option<String> {
        self.parameters.extract_if(.., |(given, _)| given.eq_ignore_ascii_case(name)).last().map(|(_, value)| value)
    }

    /// Every text that an error must not repeat.
    pub(crate) fn secrets(&self) -> Vec<String> {
        let in_string =
            if self.product == Product::Other { attributes(&self.database).unwrap_or_default() } else { Vec::new() };
        let is_secret =
            |name: &str| ["pwd", "password", "secret", "token"].iter().any(|word| name.to_lowercase().contains(word));
        let named =
            self.parameters.iter().chain(&in_string).filter(|(name, _)| is_secret(name)).map(|(_, value)| value);
        named.chain(&self.password).filter(|secret| !secret.is_empty()).cloned().collect()
    }
}

/// `name=value` pairs between semicolons. Braces quote a value, and `}}` inside them is a brace.
fn attributes(mut text: &str) -> Result<Vec<(String, String)>> {
    let mut pairs = Vec::new();
    while let Some((name, rest)) = text.trim_start_matches([';', ' ']).split_once('=') {
        let value;
        (value, text) = match rest.strip_prefix('{') {
            Some(quoted) => {
                let end = quoted.replace("}}", "  ").find('}').ok_or_else(|| malformed("a brace is not closed"))?;
                (quoted[..end].replace("}}", "}"), &quoted[end + 1..])
            }
            None => rest.split_once(';').map_or((rest.to_owned(), ""), |(value, rest)| (value.to_owned(), rest)),
        };
        pairs.push((name.trim().to_owned(), value));
    }
    Ok(pairs)
}
