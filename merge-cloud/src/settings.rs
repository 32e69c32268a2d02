//! A store's settings, from the environment and from options.

use std::collections::BTreeMap;
use std::str::FromStr;

use merge_core::{Error, Result};

/// Keys of `object_store` with their values, of which a later one wins.
pub(crate) struct Settings<Key> {
    pub(crate) from_environment: Vec<(Key, String)>,
    pub(crate) given: Vec<(Key, String)>,
}

impl<Key: FromStr + PartialEq> Settings<Key> {
    /// `prefix` starts the names of the store's variables. The options among `own` are none of `object_store`'s.
    pub(crate) fn new(prefix: &str, options: &BTreeMap<String, String>, own: &[&str]) -> Result<Self> {
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            let key = name.to_str().filter(|name| name.starts_with(prefix))?.to_lowercase().parse().ok()?;
            Some((key, value.into_string().ok().filter(|value| !value.is_empty())?))
        });
        let given =
            options.iter().filter(|(name, _)| !own.contains(&name.to_lowercase().as_str())).map(|(name, value)| {
                let unknown = |_| Error::usage(format!("unknown option `{name}`"), "see `Cloud stores` in the manual");
                Ok((name.to_lowercase().parse().map_err(unknown)?, value.clone()))
            });
        Ok(Self { from_environment: variables.collect(), given: given.collect::<Result<_>>()? })
    }

    pub(crate) fn is_given(&self, keys: &[Key]) -> bool {
        self.given.iter().any(|(key, _)| keys.contains(key))
    }

    pub(crate) fn ignore_environment(&mut self, keys: &[Key]) {
        self.from_environment.retain(|(key, _)| !keys.contains(key));
    }

    /// The value of the first of the keys that has one.
    pub(crate) fn get(&self, keys: &[Key]) -> Option<&str> {
        keys.iter().find_map(|key| self.all().rfind(|(own, _)| own == key)).map(|(_, value)| value.as_str())
    }

    pub(crate) fn all(&self) -> impl DoubleEndedIterator<Item = &(Key, String)> {
        self.from_environment.iter().chain(&self.given)
    }
}

/// The value of an option that has these names.
pub(crate) fn option<'a>(options: &'a BTreeMap<String, String>, names: &[&str]) -> Option<&'a str> {
    options.iter().find(|(name, _)| names.contains(&name.to_lowercase().as_str())).map(|(_, value)| value.as_str())
}

pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
