//! Finds the connector for a URL.

use std::collections::BTreeMap;
use std::fmt;

use futures::FutureExt;
use futures::future::BoxFuture;
use merge_core::{Error, Result, Sink};

/// A destination's own options, by name: the command's `-o NAME=VALUE`.
pub type Options = BTreeMap<String, String>;

type Opener = Box<dyn Fn(String, Options) -> BoxFuture<'static, Result<Sink>> + Send + Sync>;

/// The URL schemes of this project's connectors, by the Cargo feature that brings them.
const FEATURES: &[(&str, &[&str])] = &[
    ("delta", &["file", "s3", "s3a", "az", "azure", "abfs", "abfss", "gs"]),
    ("jdbc", JDBC_SCHEMES),
    ("kinetica", KINETICA_SCHEMES),
    ("snowflake", SNOWFLAKE_SCHEMES),
];
const JDBC_SCHEMES: &[&str] = &["jdbc", "odbc", "postgres", "postgresql", "mysql", "mariadb", "sqlite"];

pub(crate) const KINETICA_SCHEMES: &[&str] = &["kinetica", "kineticas"];
const SNOWFLAKE_SCHEMES: &[&str] = &["snowflake", "jdbc:snowflake"];

/// The connectors that URLs can be opened with.
pub struct Connectors {
    openers: BTreeMap<String, Opener>,
}

impl Connectors {
    /// The connectors that are compiled in.
    pub fn new() -> Self {
        let connectors = Self { openers: BTreeMap::new() };
        #[cfg(feature = "delta")]
        let connectors = merge_cloud::SCHEMES
            .iter()
            .flat_map(|(_, schemes)| *schemes)
            .chain(&["file"])
            .fold(connectors, |connectors, scheme| connectors.register(scheme, open_delta));
        #[cfg(feature = "jdbc")]
        let connectors = JDBC_SCHEMES.iter().fold(connectors, |connectors, scheme| {
            connectors.register(scheme, |url, options| async move {
                let options = options.iter().map(|(name, value)| (name.as_str(), value.as_str()));
                Ok(Sink::new(connector_jdbc::Database::new(&url, options)?))
            })
        });
        #[cfg(feature = "kinetica")]
        let connectors = KINETICA_SCHEMES.iter().fold(connectors, |connectors, scheme| {
            connectors.register(scheme, |url, options| async move {
                let options: Vec<_> = options.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
                Ok(Sink::new(connector_kinetica::Kinetica::open(&url, options).await?))
            })
        });
        #[cfg(feature = "snowflake")]
        let connectors = SNOWFLAKE_SCHEMES.iter().fold(connectors, |connectors, scheme| {
            connectors.register(scheme, |url, options| async move {
                let options: Vec<_> = options.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
                Ok(Sink::new(connector_snowflake::Snowflake::open(&url, options).await?))
            })
        });
        connectors
    }

    /// Adds a connector for URLs that start with `scheme` and a colon, or replaces one. `open` gets
    /// the whole URL, and should refuse an option that it does not know with [`Error::unknown_name`].
    #[must_use]
    pub fn register<F>(mut self, scheme: &str, open: impl Fn(String, Options) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Sink>> + Send + 'static,
    {
        self.openers.insert(scheme.to_lowercase(), Box::new(move |url, options| open(url, options).boxed()));
        self
    }

    /// Opens the destination at `url`. One without a scheme is a path, and goes to the connector for `file`.
    ///
    /// # Errors
    /// No connector takes the URL, or the connector cannot open it.
    pub async fn open(&self, url: &str, options: Options) -> Result<Sink> {
        let scheme = scheme(url).unwrap_or("file").to_lowercase();
        // A scheme of two parts, such as `jdbc:snowflake`, wins over its first.
        let second = url.get(scheme.len() + 1..).and_then(self::scheme).unwrap_or_default().to_lowercase();
        let schemes = [format!("{scheme}:{second}"), scheme.clone()];
        if let Some(open) = schemes.iter().find_map(|scheme| self.openers.get(scheme)) {
            return open(url.to_owned(), options).await;
        }
        // The rest of the URL may hold a password.
        let remedy =
            match schemes.iter().find_map(|scheme| FEATURES.iter().find(|(_, own)| own.contains(&scheme.as_str()))) {
                Some((feature, _)) => format!("build mergesink with the feature `{feature}`"),
                None => format!("use one of {self:?}, or start a path that holds a colon with ./"),
            };
        Err(Error::usage(format!("there is no connector for `{scheme}:` URLs"), remedy))
    }
}

impl Default for Connectors {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Connectors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.openers.keys()).finish()
    }
}

/// One letter before a colon is a Windows drive.
pub(crate) fn scheme(url: &str) -> Option<&str> {
    let (scheme, _) = url.split_once(':')?;
    let is_scheme = scheme.len() > 1
        && scheme.starts_with(|first: char| first.is_ascii_alphabetic())
        && scheme.chars().all(|character| character.is_ascii_alphanumeric() || "+-.".contains(character));
    is_scheme.then_some(scheme)
}

#[cfg(feature = "delta")]
async fn open_delta(url: String, options: Options) -> Result<Sink> {
    #[cfg(feature = "spark")]
    if let Some(engine) = options.get("engine") {
        let others = options.clone().into_iter().filter(|(name, _)| name != "engine").collect();
        return delta_lake(&url, &others)?.on_cluster(engine).await.map(Sink::new);
    }
    delta_lake(&url, &options).map(Sink::new)
}

/// The Delta tables at a path or a URL.
#[cfg(feature = "delta")]
pub(crate) fn delta_lake(url: &str, options: &Options) -> Result<connector_delta::DeltaLake> {
    use connector_delta::DeltaLake;
    let lake =
        if merge_cloud::split(url).is_some() { DeltaLake::in_cloud(url) } else { DeltaLake::new(local_path(url)?) };
    let is_url = |location: &str| scheme(location).is_some_and(|own| location[own.len()..].starts_with(":/"));
    // A table's own location can be the first that is in a cloud, and so needs the others.
    let (locations, others): (Vec<_>, Vec<_>) = options.iter().partition(|(name, _)| name.starts_with("location."));
    let mut paths = locations.iter().map(|(_, location)| location).filter(|location| !is_url(location));
    paths.try_for_each(|path| crate::paths::check_is_path(path))?;
    locations.into_iter().chain(others).try_fold(lake?, |lake, (name, value)| lake.option(name, value))
}

#[cfg(feature = "cli")]
pub(crate) fn is_delta(url: &str) -> bool {
    scheme(url).is_none_or(|scheme| FEATURES[0].1.contains(&scheme.to_lowercase().as_str()))
}

#[cfg(feature = "delta")]
fn local_path(url: &str) -> Result<std::path::PathBuf> {
    let is_plain = |url: &url::Url| url.query().or(url.fragment()).is_none();
    let path = match scheme(url) {
        None => crate::paths::check_is_path(url).map(|()| Some(url.into()).filter(|_| !url.is_empty()))?,
        Some(_) => url::Url::parse(url).ok().filter(is_plain).and_then(|url| url.to_file_path().ok()),
    };
    let remedy = "give a path, or file:///PATH with no parameters";
    path.ok_or_else(|| Error::usage(format!("`{url}` is no folder on this machine"), remedy))
}
