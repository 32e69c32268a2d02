//! Decides where to connect and as whom: from options, then the URL, then a named connection, then the environment.

use merge_core::kit::has_stray_password;
use merge_core::kit::sql::SinkOptions;
use merge_core::{Error, Result};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};
use url::Url;

use super::connections_file;
use super::credential::Credential;
use super::layer::{Layer, NAMES, first};

/// Where to connect and as whom. It holds the credential, so it has no `Debug`.
pub(crate) struct Settings {
    pub(crate) server: Url,
    /// Without its region and cloud.
    pub(crate) account: String,
    pub(crate) user: Option<String>,
    pub(crate) credential: Credential,
    pub(crate) database: Option<String>,
    pub(crate) schema: Option<String>,
    pub(crate) warehouse: Option<String>,
    pub(crate) role: Option<String>,
    pub(crate) session_parameters: Map<String, Value>,
    pub(crate) query_tag: String,
    /// The id and version that the server takes the client for.
    pub(crate) client: (String, String),
    pub(crate) file_bytes: usize,
    /// It may hold a password.
    pub(crate) proxy: Option<Url>,
    /// Whether the user has said that no policy hides anything from the role.
    pub(crate) is_policy_exempt: bool,
    /// Whether the user has said that no two writes overlap.
    pub(crate) is_sole_writer: bool,
    pub(crate) options: SinkOptions,
}

impl Settings {
    /// Reads the settings from all of their sources. It blocks, to read files. No error repeats the URL, which may hold
    /// a password.
    pub(crate) fn new(url: &str, given: &[(&str, &str)], variable: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        let options = SinkOptions::parse(given, &NAMES.concat())?;
        check_driver(&options)?;
        let (mut explicit, mut parameters) = parse_url(url)?;
        parameters.extend(options.properties.iter().cloned());
        parameters.retain(|(name, value)| !explicit.set(name, value));
        for (name, value) in given {
            explicit.set(name, value);
        }
        explicit.set("password", &options.password_from_file()?.unwrap_or_default());

        let environment = Layer::of_environment(variable);
        // A default connection's credentials must not go to an account that was named elsewhere.
        let names_account =
            [&explicit, &environment].iter().any(|layer| layer.get("account").or(layer.get("host")).is_some());
        let named = match explicit.get("connection") {
            None if names_account => Layer::default(),
            name => connections_file::read(name, variable)?,
        };
        let layers = [explicit, named, environment];
        let text = |name: &str| first(&layers, name).map(str::to_owned);
        let (server, account) = server(&layers)?;
        let credential = Credential::new(&layers)?;
        if text("user").is_none() && !matches!(credential, Credential::Token { .. }) {
            return Err(Error::usage("the user is missing", "give -o user=NAME, or set SNOWFLAKE_USER"));
        }
        let megabytes =
            text("file_size_mb").map_or(Some(128), |size| size.parse().ok().filter(|size| (1..=4000).contains(size)));
        let megabytes: usize = megabytes.ok_or_else(|| {
            Error::usage("`file_size_mb` is no number from 1 to 4000", "Snowflake advises 100 to 250")
        })?;
        let flag = |name: &str| {
            let parsed = text(name).map_or(Ok(false), |value| value.to_lowercase().parse());
            parsed.map_err(|_| Error::usage(format!("`{name}` is neither true nor false"), "give one of those"))
        };
        Ok(Self {
            proxy: proxy(&layers)?,
            is_policy_exempt: flag("policy_exempt")?,
            is_sole_writer: flag("sole_writer")?,
            server,
            account,
            user: text("user"),
            credential,
            database: text("database"),
            schema: text("schema"),
            warehouse: text("warehouse"),
            role: text("role"),
            session_parameters: session_parameters(&options, parameters)?,
            query_tag: text("query_tag").unwrap_or_else(|| "mergesink".to_owned()),
            client: (
                text("client_app_id").unwrap_or_else(|| "mergesink".to_owned()),
                text("client_app_version").unwrap_or_else(|| env!("CARGO_PKG_VERSION").to_owned()),
            ),
            file_bytes: megabytes << 20,
            options,
        })
    }

    /// Whether the user asked for plain HTTP, which then holds for the stage too.
    pub(crate) fn allows_http(&self) -> bool {
        self.server.scheme() == "http"
    }
}

fn check_driver(options: &SinkOptions) -> Result<()> {
    let is_other_driver = options.driver.as_ref().is_some_and(|name| !name.contains(".snowflake.client."));
    if is_other_driver || options.dialect.as_ref().is_some_and(|name| !name.eq_ignore_ascii_case("snowflake")) {
        return Err(Error::usage(
            "the Snowflake connector uses no other driver or dialect than its own",
            "leave the option out, or reach an ODBC driver by odbc:CONNECTION_STRING",
        ));
    }
    Ok(())
}

/// `snowflake://USER:PASSWORD@ACCOUNT/DATABASE/SCHEMA?NAME=VALUE`, of which every part may be missing.
fn parse_url(url: &str) -> Result<(Layer, Vec<(String, String)>)> {
    let malformed = |why: String| {
        Error::usage(
            format!("the Snowflake URL cannot be read: {why}"),
            "write it as snowflake://ACCOUNT/DATABASE/SCHEMA, and percent-encode a password in it",
        )
    };
    let url = url.get(..5).filter(|start| start.eq_ignore_ascii_case("jdbc:")).map_or(url, |_| &url[5..]);
    let url = Url::parse(url).map_err(|error| malformed(error.to_string()))?;
    let path: Vec<&str> = url.path().split('/').filter(|part| !part.is_empty()).collect();
    if url.scheme() != "snowflake"
        || url.cannot_be_a_base()
        || has_stray_password(url.as_str())
        || path.len() > 2
        || url.path().trim_end_matches('/').contains("//")
    {
        return Err(malformed("it has an empty part, a part too many, or a special character out of place".to_owned()));
    }
    let host = url.host_str().unwrap_or_default();
    let is_host = url.port().is_some() || host.to_lowercase().contains(".snowflakecomputing.");
    let port = url.port().map(|port| port.to_string()).unwrap_or_default();
    let parts = [
        (if is_host { "host" } else { "account" }, host),
        ("port", &port),
        ("user", url.username()),
        ("password", url.password().unwrap_or_default()),
    ];
    let mut layer = Layer::default();
    for (name, value) in parts.into_iter().chain(["database", "schema"].into_iter().zip(path)) {
        layer.set(name, &percent_decode_str(value).decode_utf8_lossy());
    }
    // That is what an unset variable leaves, and a default schema or role would be used in its place.
    if let Some((name, _)) = url.query_pairs().find(|(name, value)| value.is_empty() && !name.contains("pass")) {
        return Err(Error::usage(format!("the URL parameter `{name}` is empty"), "give it a value, or remove it"));
    }
    Ok((layer, url.query_pairs().into_owned().collect()))
}

/// The server and the account's short name, from the first layer that names either.
fn server(layers: &[Layer]) -> Result<(Url, String)> {
    let missing = || Error::usage("the account is missing", "give snowflake://ACCOUNT, or set SNOWFLAKE_ACCOUNT");
    let layer = layers.iter().find(|layer| layer.get("account").or(layer.get("host")).is_some()).ok_or_else(missing)?;
    let account = layer.get("account").or(layer.get("host")).unwrap_or_default();
    let host = layer.get("host").map(str::to_owned).unwrap_or_else(|| {
        let name = account.split(".snowflakecomputing.").next().unwrap_or_default();
        // The first region's hosts have none in their names.
        let name = match layers[0].get("region").or(layer.get("region")).filter(|region| *region != "us-west-2") {
            Some(region) => format!("{}.{region}", name.split('.').next().unwrap_or_default()),
            None => name.to_owned(),
        };
        let is_in_china = name.split('.').nth(1).is_some_and(|region| region.to_lowercase().starts_with("cn-"));
        // A certificate does not cover a name with an underscore, so Snowflake also serves it with a hyphen.
        format!("{}.snowflakecomputing.{}", name.replace('_', "-"), if is_in_china { "cn" } else { "com" })
    });
    let is_plain = |layer: &Layer| {
        let says = |name: &str, values: &[&str]| {
            layer.get(name).is_some_and(|own| values.contains(&own.to_lowercase().as_str()))
        };
        says("protocol", &["http"]) || says("ssl", &["off", "false"])
    };
    if is_plain(layer) && !is_plain(&layers[0]) {
        return Err(Error::usage(
            "a file or a variable asks for plain HTTP",
            "if you mean it, add ?protocol=http to the URL",
        ));
    }
    let port = layers[0].get("port").or(layer.get("port")).map(|port| format!(":{port}")).unwrap_or_default();
    let server = Url::parse(&format!("{}://{host}{port}", if is_plain(&layers[0]) { "http" } else { "https" }));
    let server =
        server.ok().filter(|server| server.path() == "/" && server.query().is_none() && server.username().is_empty());
    let server = server.ok_or_else(|| {
        Error::usage("the account, host or port is malformed", "give the account as ORGANIZATION-ACCOUNT")
    })?;

    let mut labels = account.split('.');
    let name = labels.next().unwrap_or_default();
    // Such a URL has the id of an organization's link after the account.
    let name = match name.rsplit_once('-') {
        Some((account, _)) if labels.next() == Some("global") => account,
        _ => name,
    };
    Ok((server, name.to_uppercase()))
}

/// The proxy of the first layer that names one. Without any, the usual variables count.
fn proxy(layers: &[Layer]) -> Result<Option<Url>> {
    let Some((layer, host)) = layers.iter().find_map(|layer| Some((layer, layer.get("proxy_host")?))) else {
        return Ok(None);
    };
    let port = layer.get("proxy_port").map(|port| format!(":{port}")).unwrap_or_default();
    let scheme = if host.contains("://") { "" } else { "http://" };
    let with_login = |mut url: Url| {
        url.set_username(layer.get("proxy_user").unwrap_or_default()).ok()?;
        url.set_password(layer.get("proxy_password")).ok().map(|()| url)
    };
    let proxy = Url::parse(&format!("{scheme}{host}{port}")).ok().and_then(with_login);
    proxy
        .map(Some)
        .ok_or_else(|| Error::usage("`proxy_host` or `proxy_port` is malformed", "give a host's name and a number"))
}

/// What the connector depends on, and the `others` of the URL, which Snowflake's JDBC driver also sets so.
fn session_parameters(options: &SinkOptions, others: Vec<(String, String)>) -> Result<Map<String, Value>> {
    let own = json!({
        "ABORT_DETACHED_QUERY": true,
        "AUTOCOMMIT": true,
        "DATE_INPUT_FORMAT": "AUTO",
        "DATE_OUTPUT_FORMAT": "YYYY-MM-DD",
        "ERROR_ON_NONDETERMINISTIC_MERGE": true,
        "ERROR_ON_NONDETERMINISTIC_UPDATE": true,
        "LOCK_TIMEOUT": options.lock_timeout_sec,
        // A table that logs errors would set bad rows aside, and the write would succeed without them.
        "OPT_OUT_ERROR_LOGGING": true,
        "QUOTED_IDENTIFIERS_IGNORE_CASE": false,
        // An account or a user may cap every result, and stored rows would then look absent.
        "ROWS_PER_RESULTSET": 0,
        // Otherwise a NULL in an array is spelt `undefined`.
        "STRICT_JSON_OUTPUT": true,
        "TIME_INPUT_FORMAT": "AUTO",
        "TIME_OUTPUT_FORMAT": "HH24:MI:SS.FF9",
        "TIMESTAMP_INPUT_FORMAT": "AUTO",
        "TIMESTAMP_LTZ_OUTPUT_FORMAT": "YYYY-MM-DD HH24:MI:SS.FF9TZH:TZM",
        "TIMESTAMP_NTZ_OUTPUT_FORMAT": "YYYY-MM-DD HH24:MI:SS.FF9",
        "TIMESTAMP_TZ_OUTPUT_FORMAT": "YYYY-MM-DD HH24:MI:SS.FF9TZH:TZM",
        "TIMEZONE": "UTC",
        "TRANSACTION_ABORT_ON_ERROR": true,
    });
    let own = own.as_object().cloned().unwrap_or_default();
    let mut parameters = own.clone();
    for (name, text) in others {
        let upper = name.to_uppercase();
        if own.contains_key(&upper) {
            return Err(Error::usage(
                format!("the connector sets the session parameter {upper} itself"),
                "leave it out",
            ));
        }
        if name != upper {
            let unknown = Error::unknown_name("URL parameter", &name, NAMES.iter().map(|names| names[0]));
            let remedy =
                format!("spell a session parameter in upper case, or else: {}", unknown.remedy().unwrap_or_default());
            return Err(unknown.with_remedy(remedy));
        }
        let typed =
            text.parse::<i64>().map(Value::from).or_else(|_| text.to_lowercase().parse::<bool>().map(Value::from));
        parameters.insert(name, typed.unwrap_or_else(|_| text.into()));
    }
    Ok(parameters)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(url: &str, given: &[(&str, &str)], variables: &[(&str, &str)]) -> Result<Settings> {
        let variable = |name: &str| variables.iter().find(|own| own.0 == name).map(|own| own.1.to_owned());
        Settings::new(url, given, &variable)
    }

    fn refusal(url: &str, variables: &[(&str, &str)]) -> String {
        settings(url, &[], variables).err().unwrap().to_string()
    }

    #[test]
    fn accounts_become_servers() {
        for (url, server, account) in [
            ("snowflake://acme-my_main/db", "https://acme-my-main.snowflakecomputing.com/", "ACME-MY_MAIN"),
            (
                "snowflake://xy1.eu-central-1.privatelink",
                "https://xy1.eu-central-1.privatelink.snowflakecomputing.com/",
                "XY1",
            ),
            ("snowflake://xy1.cn-northwest-1.aws", "https://xy1.cn-northwest-1.aws.snowflakecomputing.cn/", "XY1"),
            ("snowflake://xy1?region=eu-west-1", "https://xy1.eu-west-1.snowflakecomputing.com/", "XY1"),
            ("snowflake://xy1?region=us-west-2", "https://xy1.snowflakecomputing.com/", "XY1"),
            ("snowflake://xy1-link.global", "https://xy1-link.global.snowflakecomputing.com/", "XY1"),
            ("jdbc:snowflake://xy1.snowflakecomputing.com:443/?db=a", "https://xy1.snowflakecomputing.com/", "XY1"),
            ("jdbc:snowflake://localhost:8080/?account=a&ssl=off", "http://localhost:8080/", "A"),
        ] {
            let settings = settings(url, &[("user", "u"), ("password", "p")], &[]).unwrap();
            assert_eq!((settings.server.as_str(), settings.account.as_str()), (server, account));
        }
    }

    #[test]
    fn options_win_over_the_url_and_that_over_variables() {
        let variables = [("SNOWFLAKE_ROLE", "env"), ("SNOWFLAKE_WAREHOUSE", "env"), ("SNOWFLAKE_HOST", "other")];
        let url = "snowflake://u:p@acme/url/url?warehouse=url&STATEMENT_TIMEOUT_IN_SECONDS=9";
        let settings = settings(url, &[("database", "option"), ("properties.schema", "property")], &variables).unwrap();
        let chosen = [&settings.database, &settings.schema, &settings.warehouse, &settings.role];
        assert_eq!(chosen.map(|value| value.as_deref().unwrap()), ["option", "property", "url", "env"]);
        assert_eq!(settings.server.host_str(), Some("acme.snowflakecomputing.com"));
        assert_eq!(settings.session_parameters["STATEMENT_TIMEOUT_IN_SECONDS"], 9);
    }

    #[test]
    fn mistakes_are_named_without_the_password() {
        assert!(refusal("snowflake://u:p@acme?warehous=w", &[]).contains("did you mean `warehouse`"));
        assert!(refusal("snowflake://u:p@acme?TIMEZONE=CET", &[]).contains("sets the session parameter"));
        for url in ["snowflake://u:12/secret@acme", "snowflake://u:12?secret@acme", "snowflake://u:12#secret@acme"] {
            assert!(!refusal(url, &[]).contains("secret"), "{url}");
        }
        let plain = [("SNOWFLAKE_HOST", "localhost"), ("SNOWFLAKE_PROTOCOL", "http")];
        assert!(refusal("snowflake://", &plain).contains("plain HTTP"));
    }
}
