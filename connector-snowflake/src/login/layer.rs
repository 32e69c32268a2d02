//! The settings that one source gives, such as the URL or the environment.

use std::collections::BTreeMap;

/// Each setting's own name, then its names in Snowflake's drivers and tools.
pub(crate) const NAMES: &[&[&str]] = &[
    &["account", "accountname"],
    &["authenticator"],
    &["client_app_id"],
    &["client_app_version"],
    &["connection", "connection_name", "connectionname"],
    &["database", "db", "dbname"],
    &["file_size_mb"],
    &["host"],
    &["password"],
    &["policy_exempt"],
    &["port"],
    &["private_key", "private_key_raw", "private_key_base64"],
    &["private_key_file", "private_key_path"],
    &["private_key_passphrase", "private_key_file_pwd", "private_key_pwd"],
    &["protocol"],
    &["proxy_host", "proxyhost"],
    &["proxy_password", "proxypassword"],
    &["proxy_port", "proxyport"],
    &["proxy_user", "proxyuser"],
    &["query_tag"],
    &["region"],
    &["role", "rolename"],
    &["schema", "schemaname"],
    &["sole_writer"],
    &["ssl"],
    &["token"],
    &["token_file", "token_file_path"],
    &["user", "username"],
    &["warehouse", "warehousename"],
];

/// The settings of one source, by their own names. Some are secret, so it has no `Debug`.
#[derive(Default)]
pub(crate) struct Layer(BTreeMap<&'static str, String>);

impl Layer {
    /// Takes a setting under any of its names. Returns whether the name is that of a setting. An empty value is what an
    /// unset variable leaves.
    pub(crate) fn set(&mut self, name: &str, value: &str) -> bool {
        let own = NAMES.iter().find(|names| names.iter().any(|known| known.eq_ignore_ascii_case(name)));
        if let (Some(names), false) = (own, value.is_empty()) {
            self.0.insert(names[0], value.to_owned());
        }
        own.is_some()
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(super) fn of_environment(variable: &dyn Fn(&str) -> Option<String>) -> Self {
        let mut layer = Self::default();
        let aliases = [("MERGESINK_PASSWORD", "password"), ("PRIVATE_KEY_PASSPHRASE", "private_key_passphrase")];
        let own = NAMES.iter().copied().flatten().map(|name| (format!("SNOWFLAKE_{}", name.to_uppercase()), *name));
        for (name, setting) in aliases.map(|(name, setting)| (name.to_owned(), setting)).into_iter().chain(own) {
            layer.set(setting, &variable(&name).unwrap_or_default());
        }
        layer
    }
}

/// The value in the first layer that has one.
pub(crate) fn first<'a>(layers: &'a [Layer], name: &str) -> Option<&'a str> {
    layers.iter().find_map(|layer| layer.get(name))
}
