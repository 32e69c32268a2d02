//! Translates a JDBC URL's parts and parameters into an ODBC connection string.

use merge_core::kit::sql::SinkOptions;
use merge_core::{Error, Result};

use super::address::{Address, Product};
use super::tuning::{pass_over, untranslatable};

/// An ODBC connection string, and the drivers to try it with. It holds the password, so it has no `Debug`.
pub(crate) struct ConnectionString {
    /// The drivers to try in turn. There is none if the text names its own.
    drivers: Vec<String>,
    attributes: String,
    /// MariaDB's client falls back to plain text when the server has no TLS, so we check afterwards.
    pub(crate) must_check_tls: bool,
}

type Attributes = Vec<(String, String)>;

/// MariaDB's driver encrypts where the server offers it only if it is given some setting of TLS.
const PREFER_TLS: (&str, &str) = ("SSLCIPHER", "DEFAULT");
/// It makes an UPDATE in MariaDB count the rows that it found, not those that it changed.
const COUNT_FOUND_ROWS: (&str, &str) = ("OPTION", "2");

impl ConnectionString {
    pub(crate) fn new(address: &Address, options: &SinkOptions) -> Result<Self> {
        let mut address = address.clone();
        let attributes = match address.product {
            Product::Postgres => postgres(&mut address, options)?,
            Product::MySql => mysql(&mut address)?,
            Product::Sqlite => sqlite(&mut address, options)?,
            Product::SqlServer => sql_server(&mut address)?,
            Product::Snowflake => snowflake(&mut address),
            Product::Other => other(&mut address)?,
        };
        address.parameters.iter().try_for_each(|(name, _)| pass_over(address.product, name))?;
        let must_check_tls = attributes.iter().any(|(name, _)| name == "FORCETLS");
        let mut text: String = attributes.iter().map(|(name, value)| format!("{name}={value};")).collect();
        if address.product == Product::Other {
            let given = address.database.trim_end_matches(';');
            text = format!("{}{given};{text}", if given.contains('=') { "" } else { "DSN=" });
        }
        if text.contains('\0') {
            return Err(Error::usage("the URL or an option holds a NUL", "remove it"));
        }
        Ok(Self { drivers: drivers(address.product, options.driver.as_deref())?, attributes: text, must_check_tls })
    }

    /// Adds what a `mariadb:` URL would have brought to an `odbc:` one that has led to MariaDB or MySQL. What the
    /// string sets itself stays. Returns whether anything was added.
    pub(crate) fn complete_for_mysql(&mut self, is_encrypted: bool) -> bool {
        let (given, length) = (format!(";{}", self.attributes.to_uppercase().replace(' ', "")), self.attributes.len());
        let wanted =
            [(COUNT_FOUND_ROWS, !given.contains(";OPTION")), (PREFER_TLS, !is_encrypted && !given.contains(";SSL"))];
        for ((name, value), _) in wanted.into_iter().filter(|(_, is_wanted)| *is_wanted) {
            self.attributes += &format!("{name}={value};");
        }
        self.attributes.len() > length
    }

    /// The whole strings, one per driver.
    pub(crate) fn candidates(&self) -> Vec<String> {
        if self.drivers.is_empty() {
            return vec![self.attributes.clone()];
        }
        self.drivers.iter().map(|driver| format!("Driver={};{}", braced(driver), self.attributes)).collect()
    }
}

/// The drivers to try. A driver's file name works without any entry in odbcinst.ini. The other names are those that
/// installers register.
fn drivers(product: Product, chosen: Option<&str>) -> Result<Vec<String>> {
    let (classes, usual): (&[&str], &[&str]) = match product {
        Product::Postgres => (&["org.postgresql."], &["psqlodbcw.so", "PostgreSQL Unicode", "PostgreSQL Unicode(x64)"]),
        Product::MySql => (
            &["com.mysql.", "org.mariadb."],
            &["libmaodbc.so", "MariaDB Unicode", "MariaDB", "libmyodbc9w.so", "libmyodbc8w.so"],
        ),
        Product::Sqlite => (&["org.sqlite."], &["libsqlite3odbc.so", "SQLite3", "SQLite3 ODBC Driver"]),
        Product::SqlServer => {
            (&["com.microsoft.sqlserver."], &["ODBC Driver 18 for SQL Server", "ODBC Driver 17 for SQL Server"])
        }
        Product::Snowflake => (&["net.snowflake."], &["SnowflakeDSIIDriver", "Snowflake"]),
        Product::Other => (&[], &[]),
    };
    let is_class = |name: &str| {
        name.matches('.').count() > 1
            && (name.ends_with("Driver") || name.ends_with("JDBC"))
            && !name.contains([' ', '/'])
    };
    match chosen {
        Some(driver) if !is_class(driver) => Ok(vec![driver.to_owned()]),
        Some(class) if !classes.iter().any(|package| class.starts_with(package)) => Err(Error::usage(
            format!("the JDBC driver {class} does not go with this URL"),
            "leave `driver` out, or name an ODBC driver",
        )),
        _ => Ok(usual.iter().map(|driver| (*driver).to_owned()).collect()),
    }
}

fn braced(value: &str) -> String {
    format!("{{{}}}", value.replace('}', "}}"))
}

fn pair(name: &str, value: impl ToString) -> (String, String) {
    (name.to_owned(), value.to_string())
}

/// Takes the parameters that have an ODBC attribute of the same meaning.
fn renamed(address: &mut Address, names: &[(&str, &str)]) -> Attributes {
    names.iter().filter_map(|(jdbc, odbc)| Some(pair(odbc, address.take(jdbc)?))).collect()
}

fn credentials(address: &Address) -> Attributes {
    [("UID", &address.user), ("PWD", &address.password)]
        .into_iter()
        .filter_map(|(name, value)| Some(pair(name, value.as_ref()?)))
        .collect()
}

fn all_braced(attributes: Attributes) -> Attributes {
    attributes.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name, braced(&value))).collect()
}

fn flag(address: &mut Address, name: &str) -> Result<Option<bool>> {
    let parse = |value: String| match value.to_lowercase().as_str() {
        "true" | "1" | "yes" | "on" | "" => Ok(true),
        "false" | "0" | "no" | "off" => Ok(false),
        _ => Err(Error::usage(format!("the URL parameter {name} is not true or false"), "correct it")),
    };
    address.take(name).map(parse).transpose()
}

/// The attributes for PostgreSQL. Free text other than the password goes to libpq as it is, since psqlODBC cannot quote
/// its own attributes.
fn postgres(address: &mut Address, options: &SinkOptions) -> Result<Attributes> {
    let mut libpq =
        vec![pair("host", &address.host), pair("dbname", &address.database), pair("application_name", "mergesink")];
    libpq.extend(
        address
            .port
            .map(|port| pair("port", port))
            .into_iter()
            .chain(address.user.iter().map(|user| pair("user", user))),
    );
    libpq.push(pair("connect_timeout", options.connection_timeout_sec));
    // To JDBC, `ssl=true` alone means checking the certificate and the host's name.
    let validates = match address.take("sslfactory").as_deref() {
        None | Some("org.postgresql.ssl.LibPQFactory") => true,
        Some("org.postgresql.ssl.NonValidatingFactory") => false,
        Some(_) => return Err(untranslatable("sslfactory")),
    };
    let implied =
        flag(address, "ssl")?.filter(|ssl| *ssl).map(|_| if validates { "verify-full" } else { "require" }.to_owned());
    let ssl_mode =
        address.take("sslmode").or(implied).or_else(|| std::env::var("PGSSLMODE").ok().filter(|mode| !mode.is_empty()));
    let ssl_mode = ssl_mode.unwrap_or_else(|| "prefer".to_owned()).to_lowercase();
    if !["disable", "allow", "prefer", "require", "verify-ca", "verify-full"].contains(&ssl_mode.as_str()) {
        return Err(untranslatable("sslmode"));
    }
    let same =
        ["host", "port", "sslrootcert", "sslcert", "sslkey", "sslpassword", "sslcrl", "gssencmode", "channel_binding"];
    let same = same
        .into_iter()
        .chain(["hostaddr", "application_name", "connect_timeout", "target_session_attrs"])
        .map(|name| (name, name));
    let other = [
        ("ApplicationName", "application_name"),
        ("connectTimeout", "connect_timeout"),
        ("channelBinding", "channel_binding"),
    ];
    libpq.extend(renamed(address, &same.chain(other).collect::<Vec<_>>()));
    match address.take("targetServerType").as_deref() {
        None | Some("any") => {}
        Some("primary" | "master") => libpq.push(pair("target_session_attrs", "read-write")),
        Some(_) => return Err(untranslatable("targetServerType")),
    }
    let search_path = address
        .take("currentSchema")
        .map(|path| format!("-c search_path={}", path.replace('\\', "\\\\").replace(' ', "\\ ")));
    libpq.push(pair("options", address.take("options").into_iter().chain(search_path).collect::<Vec<_>>().join(" ")));

    // The last of each name wins, and the driver refuses one that is given twice.
    let settings: std::collections::BTreeMap<_, _> = libpq.into_iter().filter(|(_, value)| !value.is_empty()).collect();
    let quoted =
        settings.iter().map(|(name, value)| format!("{name}='{}'", value.replace('\\', "\\\\").replace('\'', "\\'")));
    let mut attributes = vec![
        pair("Pqopt", braced(&quoted.collect::<Vec<_>>().join(" "))),
        // The driver's own default is `disable`, and it refuses a different one in Pqopt.
        pair("SSLmode", ssl_mode),
        // By default the driver rolls back only a failed statement, and would commit the rest.
        pair("Protocol", "7.4-0"),
        pair("LFConversion", 0),
    ];
    attributes.extend(address.password.iter().map(|password| pair("PWD", braced(password))));
    Ok(attributes)
}

fn mysql(address: &mut Address) -> Result<Attributes> {
    let mut attributes = vec![pair("SERVER", &address.host), pair("DATABASE", &address.database)];
    attributes.extend(credentials(address));
    let files = [("serverSslCert", "SSLCA"), ("ssl-ca", "SSLCA"), ("ssl-cert", "SSLCERT"), ("ssl-key", "SSLKEY")];
    attributes.extend(renamed(address, &[&files[..], &[("localSocket", "SOCKET"), ("socket", "SOCKET")]].concat()));
    let mut attributes = all_braced(attributes);
    attributes.extend([pair("PORT", address.port.unwrap_or(3306)), pair("CHARSET", "utf8mb4")]);
    attributes.push(pair(COUNT_FOUND_ROWS.0, COUNT_FOUND_ROWS.1));
    // Instants are sent in UTC.
    for name in ["serverTimezone", "connectionTimeZone"] {
        if address.take(name).is_some_and(|zone| !["UTC", "GMT", "ETC/UTC"].contains(&zone.to_uppercase().as_str())) {
            return Err(untranslatable(name)
                .with_remedy("remove it, and name the zone of times that have none with --time-zone"));
        }
    }

    let uses_tls = flag(address, "useSSL")?;
    let wants_tls = [uses_tls, flag(address, "requireSSL")?].contains(&Some(true));
    let verifies =
        flag(address, "verifyServerCertificate")?.or(flag(address, "trustServerCertificate")?.map(|trusts| !trusts));
    let has_authority = attributes.iter().any(|(name, _)| name == "SSLCA");
    let mode = address.take("sslMode").or(address.take("ssl-mode")).map(|mode| mode.to_lowercase().replace('_', "-"));
    let (requires, verifies) = match mode.as_deref() {
        // MariaDB's JDBC driver verifies whenever it encrypts, and MySQL's only when told to.
        None => (
            wants_tls || has_authority || verifies == Some(true),
            verifies.unwrap_or(has_authority || wants_tls && address.says_mariadb),
        ),
        Some("disabled" | "disable") => return Ok(attributes),
        Some("preferred") => (false, false),
        Some("required" | "trust") => (true, false),
        Some("verify-ca" | "verify-identity" | "verify-full") => (true, true),
        Some(_) => return Err(untranslatable("sslMode")),
    };
    if !requires && (mode.is_some() || uses_tls != Some(false)) {
        attributes.push(pair(PREFER_TLS.0, PREFER_TLS.1));
    }
    attributes.extend(requires.then(|| pair("FORCETLS", 1)));
    if verifies {
        // The first is for MariaDB's driver, and the second for MySQL's.
        attributes.extend([pair("SSLVERIFY", 1), pair("SSLMODE", "VERIFY_IDENTITY")]);
    }
    Ok(attributes)
}

fn sqlite(address: &mut Address, options: &SinkOptions) -> Result<Attributes> {
    let wait = address.take("busy_timeout").map_or(Ok(options.lock_timeout_sec * 1000), |text| text.parse());
    let wait = wait.map_err(|_| Error::usage("the URL parameter busy_timeout is no number", "give milliseconds"))?;
    let foreign_keys = u8::from(flag(address, "foreign_keys")? != Some(false));
    // Without StepAPI, the driver holds a whole result in memory.
    let fixed = [pair("BigInt", 1), pair("NoWCHAR", 1), pair("StepAPI", 1), pair("SyncPragma", "FULL")];
    let given = [pair("Database", &address.database), pair("Timeout", wait), pair("FKSupport", foreign_keys)];
    // Without a journal on disk, a kill could damage the file.
    let journal = match address.take("journal_mode").map(|mode| mode.to_uppercase()) {
        Some(mode) if !["DELETE", "TRUNCATE", "PERSIST", "WAL"].contains(&mode.as_str()) => {
            return Err(untranslatable("journal_mode").with_remedy("give DELETE, TRUNCATE, PERSIST or WAL"));
        }
        mode => mode.map(|mode| pair("JournalMode", mode)),
    };
    Ok(given.into_iter().chain(fixed).chain(journal).collect())
}

fn sql_server(address: &mut Address) -> Result<Attributes> {
    let instance = address.take("instanceName").map(|name| format!("\\{name}")).unwrap_or_default();
    let port = address.port.map(|port| format!(",{port}")).unwrap_or_default();
    let mut attributes =
        vec![pair("Server", format!("{}{instance}{port}", address.host)), pair("Database", &address.database)];
    attributes.extend(credentials(address));
    let names = [
        ("hostNameInCertificate", "HostnameInCertificate"),
        ("applicationName", "APP"),
        ("authentication", "Authentication"),
    ];
    attributes.extend(renamed(address, &names));
    let mut attributes = all_braced(attributes);
    let yes_or_no = |flag: bool| if flag { "yes" } else { "no" };
    let is_strict = address
        .parameters
        .extract_if(.., |(name, value)| name.eq_ignore_ascii_case("encrypt") && value == "strict")
        .count()
        > 0;
    attributes
        .push(pair("Encrypt", if is_strict { "strict" } else { yes_or_no(flag(address, "encrypt")? != Some(false)) }));
    for (jdbc, odbc) in
        [("trustServerCertificate", "TrustServerCertificate"), ("integratedSecurity", "Trusted_Connection")]
    {
        attributes.extend(flag(address, jdbc)?.map(|flag| pair(odbc, yes_or_no(flag))));
    }
    Ok(attributes)
}

fn snowflake(address: &mut Address) -> Attributes {
    let mut attributes = vec![pair("Server", &address.host), pair("Database", &address.database)];
    attributes.extend(credentials(address).into_iter().chain(address.port.map(|port| pair("Port", port))));
    let same = ["schema", "warehouse", "role", "authenticator", "token"].map(|name| (name, name));
    let key = [("private_key_file", "PRIV_KEY_FILE"), ("private_key_file_pwd", "PRIV_KEY_FILE_PWD")];
    attributes.extend(renamed(address, &[&same[..], &key[..]].concat()));
    all_braced(attributes)
}

/// The attributes to add to an `odbc:` string. Not every driver knows braces, so a value gets them only where it needs
/// them.
fn other(address: &mut Address) -> Result<Attributes> {
    let attributes = [credentials(address), std::mem::take(&mut address.parameters)].concat();
    let quoted = attributes.into_iter().map(|(name, value)| match name.contains([';', '=', '{', '}']) {
        true => Err(Error::usage(format!("`{name}` is no name for a property"), "correct it")),
        false if value.contains([';', '{', '}', '+', '%', ' ']) => Ok((name, braced(&value))),
        false => Ok((name, value)),
    });
    quoted.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translate(url: &str, options: &[(&str, &str)]) -> String {
        let options = SinkOptions::parse(options, &[]).unwrap();
        match Address::parse(url, &options).and_then(|address| ConnectionString::new(&address, &options)) {
            Ok(text) => text.candidates().remove(0),
            Err(error) => format!("refused: {error}"),
        }
    }

    #[test]
    fn urls_become_connection_strings() {
        let password = [("user", "app"), ("password", "p;w}d")];
        let cases: &[(&str, &[(&str, &str)])] = &[
            ("jdbc:postgresql://db:5433/shop?ssl=true&currentSchema=sales&reWriteBatchedInserts=true", &password),
            ("postgres://o%27neil:p%40ss@[::1]/a%3Bb?sslmode=require", &[("properties.sslmode", "verify-ca")]),
            ("jdbc:postgresql://db/shop?sslmode=disable&sslhostnameverifier=my.Verifier", &[]),
            ("postgres://app:secret/word@db/shop", &[]),
            ("jdbc:mysql://db/shop?sslMode=VERIFY_IDENTITY&useUnicode=true", &password),
            (
                "jdbc:mariadb://db:3307/shop?useSSL=true&requireSSL=true",
                &[("driver", "org.mariadb.jdbc.Driver"), ("database", "other")],
            ),
            ("jdbc:mysql://db/shop?trustCertificateKeyStoreUrl=file:trust.jks", &[]),
            ("jdbc:mysql://db/shop", &[("driver", "org.postgresql.Driver")]),
            ("jdbc:sqlite:data/shop.db?foreign_keys=on", &[]),
            ("jdbc:sqlserver://db:1433;databaseName=shop;user=app;password={p;w}}d};trustServerCertificate=true", &[]),
            ("jdbc:snowflake://acme.snowflakecomputing.com/?db=SHOP&warehouse=LOAD", &password),
            ("odbc:shop", &password),
            ("odbc:Server=db", &[("driver", "/opt/lib/driver.so")]),
            ("jdbc:oracle:thin:app/secret@db", &[]),
            ("postgres://db/shop?dbname=staging&targetServerType=primary", &[]),
            ("postgres://db/shop?service=staging", &[]),
            ("postgres://db/shop?dbname=", &[]),
            ("jdbc:postgresql://db/shop?user=app;password=secret", &[]),
            ("mariadb://db/shop?serverTimezone=UTC&rewriteBatchedStatements=true", &[]),
            ("mariadb://db/shop?useSSL=false", &[]),
            ("jdbc:mysql://db/shop?serverTimezone=Asia/Tokyo", &[]),
            ("jdbc:mysql://db/shop?sessionVariables=foreign_key_checks=0", &[]),
            ("jdbc:sqlserver://;serverName=db;portNumber=1500;databaseName=shop", &[]),
            ("sqlite:shop.db?journal_mode=wal", &[]),
            ("sqlite:shop.db?mode=memory", &[]),
        ];
        let lines: Vec<String> =
            cases.iter().map(|(url, options)| format!("{url} {options:?}\n  {}", translate(url, options))).collect();
        insta::assert_snapshot!(lines.join("\n"));
    }

    #[test]
    fn a_password_that_is_not_encoded_is_refused_and_not_repeated() {
        for special in ['?', '#', '/'] {
            let answer = translate(&format!("postgres://app:123{special}tail@db/shop"), &[]);
            assert!(answer.starts_with("refused") && !answer.contains("tail"), "{answer}");
        }
    }
}
