//! The connector's URL and its options.

use std::collections::BTreeMap;
use std::path::PathBuf;

use merge_core::{Error, Name, Result};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::format::properties;

const OF_ANY_CATALOG: [&str; 5] = ["warehouse", "namespace", "version", "format-version", "partition-spec"];
const OF_SQLITE: [&str; 1] = ["catalog"];
const OF_REST: [&str; 5] = ["prefix", "token", "credential", "scope", "oauth2-server-uri"];
/// How the names of the cloud stores' options start.
const OF_STORES: [&str; 7] = ["aws_", "azure_", "google_", "s3.", "adls.", "gcs.", "client.region"];

#[derive(Clone)]
pub(crate) enum Address {
    Sqlite(PathBuf),
    /// Without its parameters.
    Rest(Url),
}

/// It holds secrets, so it has no `Debug`.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) address: Address,
    /// The catalog's own options.
    pub(crate) catalog: BTreeMap<String, String>,
    pub(crate) store: BTreeMap<String, String>,
    /// The properties for every table that is written.
    pub(crate) properties: BTreeMap<String, String>,
    pub(crate) format_version: Option<u8>,
    /// That of a table whose name has only one part.
    pub(crate) namespace: Vec<Name>,
    /// The snapshot to read, by its id or its sequence number.
    pub(crate) version: Option<i64>,
    /// The terms that new tables are partitioned by: those of a table's name, or else those of the empty name.
    pub(crate) partition_specs: BTreeMap<String, String>,
}

impl Settings {
    /// The `options` win over the URL's parameters.
    pub(crate) fn new(url: &str, options: Vec<(String, String)>) -> Result<Self> {
        let (address, parameters) = url.split_once('?').unwrap_or((url, ""));
        let mut settings = Self {
            address: parse_address(address)?,
            catalog: BTreeMap::new(),
            store: BTreeMap::new(),
            properties: BTreeMap::new(),
            format_version: None,
            namespace: Vec::new(),
            version: None,
            partition_specs: BTreeMap::new(),
        };
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        for parameter in parameters.split('&').filter(|parameter| !parameter.is_empty()) {
            let lacks_value =
                || Error::usage("a parameter of the URL has no value", "write NAME=VALUE, and %26 for an &");
            let (name, value) = parameter.split_once('=').ok_or_else(lacks_value)?;
            settings.set(decoded(name), decoded(value))?;
        }
        options.into_iter().try_for_each(|(name, value)| settings.set(name, value))?;
        Ok(settings)
    }

    fn set(&mut self, name: String, value: String) -> Result<()> {
        let is_rest = matches!(self.address, Address::Rest(_));
        let own: &[&str] = if is_rest { &OF_REST } else { &OF_SQLITE };
        let unfit = |remedy: &str| Error::usage(format!("`{value}` is no value for {name}"), remedy);
        match name.as_str() {
            "namespace" => self.namespace = Name::split(&value)?,
            "version" => {
                self.version = Some(value.parse().map_err(|_| unfit("give a snapshot's id or sequence number"))?)
            }
            "format-version" => {
                let known = value.parse().ok().filter(|version| (2..=3).contains(version));
                self.format_version = Some(known.ok_or_else(|| unfit("give 2 or 3"))?);
            }
            "partition-spec" => drop(self.partition_specs.insert(String::new(), value)),
            _ if let Some(table) = name.strip_prefix("partition-spec.") => {
                self.partition_specs.insert(table.to_owned(), value);
            }
            _ if name == "warehouse" || own.contains(&name.as_str()) || is_rest && name.starts_with("header.") => {
                self.catalog.insert(name, value);
            }
            _ if OF_STORES.iter().any(|start| name.to_lowercase().starts_with(start)) => {
                drop(self.store.insert(name, value))
            }
            _ if let Some(property) = name.strip_prefix("property.") => {
                if property == "format-version" || property.starts_with("mergesink.") {
                    return Err(Error::usage(format!("{property} cannot be set that way"), "leave out `property.`"));
                }
                self.properties.insert(property.to_owned(), value);
            }
            _ if properties::SETTABLE.iter().any(|(known, _)| *known == name) => {
                properties::check(&name, &value)?;
                self.properties.insert(name, value);
            }
            _ => {
                let known = OF_ANY_CATALOG.iter().chain(own).copied().chain(properties::SETTABLE.map(|(name, _)| name));
                return Err(Error::unknown_name("option", &name, known));
            }
        }
        Ok(())
    }

    pub(crate) fn partition_spec(&self, table: &str) -> &str {
        self.partition_specs.get(table).or(self.partition_specs.get("")).map_or("", String::as_str)
    }
}

/// No error repeats the text, which may hold a secret.
fn parse_address(text: &str) -> Result<Address> {
    let remedy = "give iceberg+sqlite:FILE?warehouse=FOLDER, or iceberg+https://HOST/PATH for a REST catalog";
    let unknown = || Error::usage("that is no URL of an Iceberg catalog", remedy);
    let (scheme, rest) = text.split_once(':').ok_or_else(unknown)?;
    match scheme.to_lowercase().strip_prefix("iceberg+").ok_or_else(unknown)? {
        "sqlite" => {
            let file =
                rest.strip_prefix("file:").map_or(rest.into(), |own| percent_decode_str(own).decode_utf8_lossy());
            let file = file.strip_prefix("//").unwrap_or(&file);
            std::path::absolute(file).ok().filter(|_| !file.starts_with(':')).map(Address::Sqlite).ok_or_else(unknown)
        }
        scheme @ ("http" | "https") => {
            let url = Url::parse(&format!("{scheme}:{rest}")).map_err(|_| unknown())?;
            if !url.username().is_empty() || url.password().is_some() || url.fragment().is_some() {
                let remedy = "give the option `token` or `credential`";
                return Err(Error::usage("a catalog's URL has no user, password or #", remedy));
            }
            Ok(Address::Rest(url))
        }
        _ => Err(unknown()),
    }
}
