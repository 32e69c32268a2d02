//! Finds each table's folder or cloud prefix from its name.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::timezone::Tz;
use merge_core::{Error, Name, Result};
use parking_lot::Mutex;
use url::Url;

use super::version::Log;
use crate::format::Zone;
use crate::storage::{Bucket, Folder, Prefix, Storage, absolute};

#[derive(Debug, Clone, PartialEq, Eq, Hash, derive_more::Display)]
pub(crate) enum Place {
    #[display("{}", _0.display())]
    Local(PathBuf),
    #[display("{bucket}/{path}")]
    Cloud { bucket: String, path: String },
}

impl Place {
    /// A cloud URL, a `file:` URL or a path.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let Some((bucket, path)) = merge_cloud::split(text) else { return Self::parse_local(text) };
        // Messages show the URL, which must therefore hold no key or signature.
        if bucket.split_once("://").is_none_or(|(_, name)| name.is_empty() || name.contains([':', '?']))
            || path.contains('?')
        {
            return Err(Error::usage(
                "a cloud URL has a bucket and a path, and nothing else",
                "give credentials and endpoints as options, or in the environment",
            ));
        }
        Ok(Self::Cloud { bucket: bucket.to_owned(), path: path.to_owned() })
    }

    fn parse_local(text: &str) -> Result<Self> {
        // One letter is a drive on Windows.
        let is_url = |url: &Url| url.scheme().len() > 1 && !url.cannot_be_a_base();
        let Some(url) = Url::parse(text).ok().filter(is_url) else { return Self::local(Path::new(text)) };
        let folder =
            url.to_file_path().ok().filter(|_| url.scheme() == "file" && url.query().or(url.fragment()).is_none());
        Self::local(&folder.ok_or_else(|| {
            let cause = format!("a table cannot be at that {}: URL", url.scheme());
            Error::usage(cause, "give a path, or file:///, s3://, az:// or gs://")
        })?)
    }

    pub(crate) fn local(folder: &Path) -> Result<Self> {
        absolute(folder).map(Self::Local)
    }

    fn join(self, name: &str) -> Self {
        match self {
            Self::Local(folder) => Self::Local(folder.join(name)),
            Self::Cloud { bucket, path } if path.is_empty() => Self::Cloud { bucket, path: name.to_owned() },
            Self::Cloud { bucket, path } => Self::Cloud { bucket, path: format!("{path}/{name}") },
        }
    }

    /// Whether one is the other, or inside it.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let (own, other) = (PathBuf::from(self.to_string()), PathBuf::from(other.to_string()));
        own.starts_with(&other) || other.starts_with(own)
    }
}

#[derive(Clone, derive_more::Debug)]
#[debug("Places({root:?}, {own:?})")]
pub(crate) struct Places {
    pub(crate) root: Place,
    pub(crate) own: BTreeMap<String, Place>,
    /// Those of the cloud stores. They hold secrets.
    options: BTreeMap<String, String>,
    partition_zone: Zone,
    opened: Arc<Mutex<Opened>>,
}

#[derive(Default)]
struct Opened {
    buckets: HashMap<String, Arc<Bucket>>,
    logs: HashMap<Place, Arc<Log>>,
}

impl Places {
    pub(crate) fn new(root: Place) -> Self {
        Self { root, own: BTreeMap::new(), options: BTreeMap::new(), partition_zone: None, opened: Arc::default() }
    }

    /// The places of a folder below the root, with the same options.
    pub(crate) fn below(&self, folder: &str) -> Self {
        let opened = Opened { buckets: self.opened.lock().buckets.clone(), logs: HashMap::new() };
        Self {
            root: self.root.clone().join(folder),
            own: BTreeMap::new(),
            opened: Arc::new(opened.into()),
            ..self.clone()
        }
    }

    pub(crate) fn any_is_in_cloud(&self) -> bool {
        self.own.values().chain([&self.root]).any(|place| matches!(place, Place::Cloud { .. }))
    }

    pub(crate) fn set_option(&mut self, name: &str, value: &str) {
        self.options.insert(name.to_owned(), value.to_owned());
        self.opened = Arc::default();
    }

    pub(crate) fn set_partition_zone(&mut self, zone: &str) -> Result<()> {
        zone.parse::<Tz>()
            .map_err(|_| Error::usage(format!("`{zone}` is no time zone"), "give one such as Europe/Paris"))?;
        (self.partition_zone, self.opened) = (Some(zone.into()), Arc::default());
        Ok(())
    }

    pub(crate) fn of(&self, table: &str) -> Result<Place> {
        Ok(match self.own.get(table) {
            Some(place) => place.clone(),
            None => Name::split(table)?
                .iter()
                .fold(self.root.clone(), |place, part| place.join(&folder_name(part.as_str()))),
        })
    }

    /// The log of a table, which is opened on first use. It blocks, since a client reads certificates and key files.
    pub(crate) fn log(&self, table: &str) -> Result<Arc<Log>> {
        let (place, mut opened) = (self.of(table)?, self.opened.lock());
        if let Some(log) = opened.logs.get(&place) {
            return Ok(Arc::clone(log));
        }
        let storage: Arc<dyn Storage> = match &place {
            Place::Local(folder) => Arc::new(Folder::new(folder.clone())?),
            Place::Cloud { bucket: url, path } => {
                let known = opened.buckets.get(url).cloned();
                let bucket = known.map_or_else(|| Bucket::open(url, &self.options).map(Arc::new), Ok)?;
                opened.buckets.insert(url.clone(), Arc::clone(&bucket));
                Arc::new(Prefix::new(bucket, path)?)
            }
        };
        Ok(Arc::clone(opened.logs.entry(place).or_insert(Arc::new(Log::new(storage, self.partition_zone.clone())))))
    }
}

/// The folder for one part of a table's name. A name is text, and must not be able to lead out of the root. `/` becomes
/// `_x2F_`, and so on.
fn folder_name(name: &str) -> String {
    let is_special =
        |character: char| character.is_ascii_control() || "/\\:%".contains(character) || matches!(name, "." | "..");
    let escape = |character: char| {
        if is_special(character) { format!("_x{:02X}_", u32::from(character)) } else { character.to_string() }
    };
    name.chars().map(escape).collect()
}
