//! Finds each table's folder or cloud prefix from its name.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::timezone::Tz;
use merge_core::{Error, Name, Result};
use merge_lake::storage::{Bucket, Place, folder_name};
use parking_lot::Mutex;

use super::version::Log;
use crate::format::Zone;
use crate::storage::{LOG_FOLDER, check_path};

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
        check_path(&place)?;
        let storage = place.open(LOG_FOLDER, |url| {
            let known = opened.buckets.get(url).cloned();
            let bucket = known.map_or_else(|| Bucket::open(url, &self.options).map(Arc::new), Ok)?;
            opened.buckets.insert(url.to_owned(), Arc::clone(&bucket));
            Ok(bucket)
        })?;
        Ok(Arc::clone(opened.logs.entry(place).or_insert(Arc::new(Log::new(storage, self.partition_zone.clone())))))
    }
}
