//! A table in S3, Azure or Google Cloud Storage, committed by a conditional put.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future, stream};
use merge_core::Result;
use object_store::Error::NotFound;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use uuid::Uuid;

use super::backend::{FileBytes, Listed, NewFile, Pending, Root, Storage};
use super::fetched::Fetched;
use super::prefix::Prefix;
use super::runtime::{start, wait};
use super::upload::Upload;

impl Storage for Prefix {
    fn root(&self) -> Root<'_> {
        Root::Cloud(&self.bucket.url, Arc::new(PrefixStore::new(Arc::clone(&self.bucket.store), self.path.clone())))
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn holds_table(&self) -> Result<bool> {
        wait(self.clone().has_log())
    }

    fn overlapping_table(&self) -> Option<String> {
        /// A folder of files that are no table's can have very many.
        const CHILDREN: usize = 100;
        let own = self.clone();
        let found = wait(async move {
            let above = (0..own.path.parts().count()).map(|depth| own.path.parts().take(depth).collect());
            let listed = own.store().list_with_delimiter(Some(&own.path)).await;
            let children = listed.map(|listed| listed.common_prefixes).unwrap_or_default().into_iter().take(CHILDREN);
            let others: Vec<Self> = above.chain(children).map(|path| Self { path, ..own.clone() }).collect();
            let are_tables = future::join_all(others.iter().cloned().map(Self::has_log)).await;
            Ok(others.into_iter().zip(are_tables).find(|(_, is_table)| matches!(is_table, Ok(true))))
        });
        found.ok()?.map(|(other, _)| other.to_string())
    }

    fn stamp(&self, name: &str) -> Result<Option<String>> {
        wait(self.below(name)?.own_stamp())
    }

    fn stamps(&self, [first, second]: [&str; 2]) -> Result<[Option<String>; 2]> {
        wait(future::try_join(self.below(first)?.own_stamp(), self.below(second)?.own_stamp())).map(Into::into)
    }

    fn read(&self, name: &str, range: Range<u64>) -> Result<Bytes> {
        Fetched::new(self.below(name)?, range.end, &[])?.bytes(range)
    }

    fn read_all(&self, name: &str) -> Result<Option<Bytes>> {
        let object = self.below(name)?;
        wait(async move {
            match async { object.store().get(&object.path).await?.bytes().await }.await {
                Ok(contents) => Ok(Some(contents)),
                Err(NotFound { .. }) => Ok(None),
                Err(error) => Err(object.failed("read", &error)),
            }
        })
    }

    fn open(&self, name: &str, size: u64, wanted: &[Range<u64>]) -> Result<FileBytes> {
        Ok(FileBytes::Remote(Fetched::new(self.below(name)?, size, wanted)?))
    }

    fn create(&self, name: &str) -> Result<Box<dyn NewFile>> {
        Ok(Box::new(Upload::new(self.below(name)?)))
    }

    fn check_publishing(&self) -> Result<Option<Pending>> {
        let name = self.below(&format!("{}/.{}.tmp", self.log_folder, Uuid::new_v4()))?;
        let is_known = self.bucket.is_known_to_refuse_overwrites.load(Ordering::Relaxed);
        Ok((!is_known).then(|| Box::new(start(name.check_conditional_puts())) as Pending))
    }

    fn publish(&self, name: &str, contents: Bytes, _: &[&str], _: bool) -> Result<bool> {
        self.check_publishing()?.map_or(Ok(()), |check| check())?;
        wait(self.below(name)?.commit(contents))
    }

    fn replace(&self, name: &str, contents: Bytes) -> Result<()> {
        let mut upload = Upload::new(self.below(name)?);
        upload.add(&contents).and_then(|()| upload.finish()())
    }

    fn sync_log(&self) -> Result<()> {
        Ok(())
    }

    fn list(&self, wanted: fn(&Listed) -> bool, most: usize) -> Result<Vec<Listed>> {
        let own = self.clone();
        wait(async move {
            let listed = own.store().list(Some(&own.path)).map_ok(|object| Listed {
                name: object
                    .location
                    .as_ref()
                    .get(own.path.as_ref().len()..)
                    .unwrap_or_default()
                    .trim_start_matches('/')
                    .to_owned(),
                size: object.size,
                modified: object.last_modified,
            });
            let listed = listed.try_filter(|file| future::ready(wanted(file))).take(most);
            listed.try_collect().await.map_err(|error| own.failed("list", &error))
        })
    }

    fn remove(&self, names: &[String]) -> Result<()> {
        let paths: Vec<Path> = names.iter().map(|name| Ok(self.below(name)?.path)).collect::<Result<_>>()?;
        let own = self.clone();
        wait(async move {
            let outcomes: Vec<_> = own.store().delete_stream(stream::iter(paths).map(Ok).boxed()).collect().await;
            let failure = outcomes.into_iter().filter_map(Result::err).find(|error| !matches!(error, NotFound { .. }));
            failure.map_or(Ok(()), |error| Err(own.failed("remove files of", &error)))
        })
    }
}
