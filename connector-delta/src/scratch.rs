//! Scratch folders below a lake's own, for `check --write`.

use std::sync::Arc;

use merge_core::kit::{Scratch, blocking};
use merge_core::{Destination, Error, Result, async_trait};
use merge_lake::storage::Place;

use crate::destination::DeltaLake;

impl DeltaLake {
    fn below(&self, place: &str) -> Self {
        let mut lake = self.clone();
        lake.places = self.places.below(place);
        lake
    }

    async fn erase(self, table: String) -> Result<()> {
        blocking(move || match self.places.of(&table)? {
            Place::Local(folder) => match std::fs::remove_dir_all(&folder) {
                Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(Error::destination(
                    format!("cannot remove {}: {error}", folder.display()),
                    "remove it yourself",
                )),
                _ => Ok(()),
            },
            Place::Cloud { .. } => {
                let storage = &self.places.log(&table)?.storage;
                storage
                    .remove(&storage.list(|_| true, usize::MAX)?.into_iter().map(|file| file.name).collect::<Vec<_>>())
            }
        })
        .await
    }
}

#[async_trait]
impl Scratch for DeltaLake {
    /// A place comes into being with its first table.
    async fn create(&self, place: &str) -> Result<()> {
        let (root, lake) = (self.places.root.clone(), self.below(place));
        blocking(move || match (&root, lake.places.log("")?.storage.overlapping_table()) {
            (Place::Local(folder), _) if !folder.is_dir() => {
                Err(Error::usage(format!("there is no folder {root}"), "create it"))
            }
            (_, Some(table)) => {
                Err(Error::usage(format!("{table} is a table, and can hold no others"), "give the folder above it"))
            }
            _ => Ok(()),
        })
        .await
    }

    async fn open(&self, place: &str) -> Result<Arc<dyn Destination>> {
        Ok(Arc::new(self.below(place)))
    }

    async fn drop_table(&self, place: &str, table: &str) -> Result<()> {
        self.below(place).erase(table.to_owned()).await
    }

    async fn remove(&self, place: &str) -> Result<()> {
        self.below(place).erase(String::new()).await
    }

    #[cfg(feature = "spark")]
    fn gaps(&self) -> Vec<(&'static str, &'static str)> {
        self.cluster.as_ref().map(|cluster| crate::cluster::gaps(cluster.is_spark)).unwrap_or_default()
    }
}
