//! Scratch namespaces in a catalog, for `check --write`.

use std::sync::Arc;

use merge_core::kit::{Scratch, blocking, small_integer_gaps};
use merge_core::{Destination, Name, Result, async_trait};
use merge_lake::storage::Root;

use crate::catalog::Identifier;
use crate::destination::Iceberg;
use crate::settings::Settings;

impl Iceberg {
    /// The conformance cases that cannot hold, each with the reason.
    #[doc(hidden)]
    pub const GAPS: [(&str, &str); 2] = small_integer_gaps("Iceberg has no integer of 16 bits");

    /// Drops a table, and deletes its files. It blocks.
    fn erase(&self, table: &Identifier) -> Result<()> {
        let Some(loaded) = self.catalog.load(table, None)? else { return Ok(()) };
        let names: Vec<String> = loaded.storage.list(|_| true, usize::MAX)?.into_iter().map(|file| file.name).collect();
        self.catalog.drop_table(table)?;
        loaded.storage.remove(&names)?;
        loaded.storage.remove_folders_of(&names);
        if let Root::Folder(folder) = loaded.storage.root() {
            // The table's folder, and then the namespace's once that is empty.
            folder.ancestors().take(2).for_each(|folder| drop(std::fs::remove_dir(folder)));
        }
        Ok(())
    }
}

#[async_trait]
impl Scratch for Iceberg {
    /// A place comes into being with its first table.
    async fn create(&self, _place: &str) -> Result<()> {
        Ok(())
    }

    async fn open(&self, place: &str) -> Result<Arc<dyn Destination>> {
        let namespace = vec![Name::literal(place)];
        Ok(Arc::new(Self::with(Settings { namespace, ..Settings::clone(&self.settings) })))
    }

    async fn drop_table(&self, place: &str, table: &str) -> Result<()> {
        let (own, table) = (self.clone(), Identifier::as_spelt(&Identifier::parts(table, &[Name::literal(place)])?));
        blocking(move || own.erase(&table)).await
    }

    async fn remove(&self, place: &str) -> Result<()> {
        let (own, namespace) = (self.clone(), [place.to_owned()]);
        blocking(move || {
            for name in own.catalog.tables(&namespace)? {
                own.erase(&Identifier { namespace: namespace.to_vec(), name })?;
            }
            own.catalog.drop_namespace(&namespace)
        })
        .await
    }

    fn gaps(&self) -> Vec<(&'static str, &'static str)> {
        Self::GAPS.into()
    }
}
