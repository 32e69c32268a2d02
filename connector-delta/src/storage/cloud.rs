//! A table in S3, Azure or Google Cloud Storage, committed by a conditional put.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future, stream};
use merge_core::{Error, ErrorKind, Result};
use object_store::Error::{AlreadyExists, NotFound, NotImplemented, PermissionDenied, Unauthenticated};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use percent_encoding::percent_decode_str;
use url::Url;
use uuid::Uuid;

use super::fetched::Fetched;
use super::upload::Upload;
use super::{LOG_FOLDER, Listed, NewFile, Source, Storage, wait};

pub(crate) struct Bucket {
    url: String,
    store: Arc<dyn ObjectStore>,
    is_known_to_refuse_overwrites: AtomicBool,
}

impl Bucket {
    pub(crate) fn open(url: &str, options: &BTreeMap<String, String>) -> Result<Self> {
        // Azure and GCS have always had conditional puts. Some imitations of S3 accept the condition and ignore it.
        let is_s3 = url.to_lowercase().starts_with("s3");
        let store = merge_cloud::open(url, options)?;
        Ok(Self { url: url.to_owned(), store, is_known_to_refuse_overwrites: AtomicBool::new(!is_s3) })
    }
}

/// An object, or what the names of several start with.
#[derive(Clone)]
pub(crate) struct Prefix {
    bucket: Arc<Bucket>,
    pub(super) path: Path,
}

impl Prefix {
    pub(crate) fn new(bucket: Arc<Bucket>, path: &str) -> Result<Self> {
        let path = Path::parse(path).map_err(|_| {
            Error::usage(
                format!("{}/{path} is no name for an object", bucket.url),
                "leave out `//`, `.`, `..` and control characters",
            )
        })?;
        Ok(Self { bucket, path })
    }

    pub(super) fn store(&self) -> &dyn ObjectStore {
        self.bucket.store.as_ref()
    }

    pub(super) fn failed(&self, verb: &str, error: &object_store::Error) -> Error {
        merge_cloud::failed(verb, &self.to_string(), error)
    }

    fn below(&self, name: &str) -> Result<Self> {
        Self::new(Arc::clone(&self.bucket), &format!("{}/{name}", self.path))
    }

    fn logged(&self, logged: &str) -> Result<Self> {
        let decoded = percent_decode_str(logged).decode_utf8_lossy();
        if Url::parse(logged).is_err() {
            return self.below(&decoded);
        }
        let name = |bucket: &str| bucket.split_once("://").map(|(_, name)| name.to_owned());
        match merge_cloud::split(&decoded) {
            Some((bucket, path)) if name(bucket) == name(&self.bucket.url) => Self::new(Arc::clone(&self.bucket), path),
            _ => Err(Error::new(ErrorKind::Unsupported, "the table has files outside its bucket")
                .with_remedy("use a full copy of it rather than a shallow clone")),
        }
    }

    async fn has_log(self) -> Result<bool> {
        let is_entry =
            |path: &Path| path.filename().is_some_and(|name| name.starts_with(|first: char| first.is_ascii_digit()));
        let listed = self.store().list(Some(&self.below(LOG_FOLDER)?.path));
        listed
            .try_any(|object| future::ready(is_entry(&object.location)))
            .await
            .map_err(|error| self.failed("list", &error))
    }

    async fn put_if_absent(&self, contents: Bytes) -> object_store::Result<()> {
        self.store().put_opts(&self.path, contents.into(), PutMode::Create.into()).await.map(drop)
    }

    /// `self` is a name that is not in use.
    async fn check_conditional_puts(self) -> Result<()> {
        match self.put_if_absent(Bytes::new()).await {
            Ok(()) | Err(AlreadyExists { .. }) => {}
            Err(NotImplemented { .. }) => return Err(no_conditional_puts()),
            Err(error) => return Err(self.failed("write", &error)),
        }
        let second = self.put_if_absent(Bytes::new()).await;
        let _ = self.store().delete(&self.path).await;
        match second {
            Ok(()) => Err(no_conditional_puts()),
            Err(AlreadyExists { .. }) => Ok(()),
            Err(error) => Err(self.failed("write", &error)),
        }
    }

    /// Any failure may hide a put that landed, even "already exists", which a repeated request gets. The contents tell.
    async fn commit(self, contents: Bytes) -> Result<bool> {
        let mut failures = 0;
        loop {
            let Err(error) = self.put_if_absent(contents.clone()).await else { return Ok(true) };
            match async { self.store().get(&self.path).await?.bytes().await }.await {
                Ok(found) => return Ok(found == contents),
                Err(NotFound { .. } | PermissionDenied { .. } | Unauthenticated { .. })
                    if failures == 0 && matches!(error, PermissionDenied { .. } | Unauthenticated { .. }) =>
                {
                    return Err(self.failed("write", &error));
                }
                // The put may still be on its way, so its absence proves nothing.
                Err(_) if failures < 3 => tokio::time::sleep(Duration::from_millis(200 << failures)).await,
                Err(_) => {
                    let reason = merge_core::redact_reply(&error.to_string(), []);
                    return Err(Error::new(
                        ErrorKind::CommitUnknown,
                        format!("the commit {self} got no clear reply: {reason}"),
                    )
                    .with_remedy("look at the table before writing again, or use --batch-id, which makes that safe"));
                }
            }
            failures += 1;
        }
    }
}

fn no_conditional_puts() -> Error {
    Error::new(
        ErrorKind::Unsupported,
        "the store has no conditional puts, so one writer's commit could replace another's",
    )
    .with_remedy("use a version of it that honours If-None-Match, and do not disable aws_conditional_put")
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.bucket.url, self.path)
    }
}

impl Storage for Prefix {
    fn for_kernel(&self) -> Result<(Url, Arc<dyn ObjectStore>)> {
        let url = Url::parse(&format!("{}/", self.bucket.url))
            .map_err(|error| Error::new(ErrorKind::Usage, format!("{self} is no URL: {error}")))?;
        // The kernel misreads paths that need escapes, so it never sees ours.
        Ok((url, Arc::new(PrefixStore::new(Arc::clone(&self.bucket.store), self.path.clone()))))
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
        let object = self.below(name)?;
        wait(async move {
            match object.store().head(&object.path).await {
                Ok(facts) => Ok(Some(format!("{:?} {} {}", facts.e_tag, facts.size, facts.last_modified))),
                Err(NotFound { .. }) => Ok(None),
                Err(error) => Err(object.failed("read", &error)),
            }
        })
    }

    fn read(&self, logged: &str, range: Range<u64>) -> Result<Bytes> {
        Fetched::new(self.logged(logged)?, range.end, &[])?.bytes(range)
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

    fn open(&self, logged: &str, size: u64, wanted: &[Range<u64>]) -> Result<Source> {
        Ok(Source::Remote(Fetched::new(self.logged(logged)?, size, wanted)?))
    }

    fn create(&self, name: &str) -> Result<Box<dyn NewFile>> {
        Ok(Box::new(Upload::new(self.below(name)?)))
    }

    fn publish(&self, name: &str, contents: Bytes, _: &[&str]) -> Result<bool> {
        if !self.bucket.is_known_to_refuse_overwrites.load(Ordering::Relaxed) {
            wait(self.below(&format!("{LOG_FOLDER}/.{}.tmp", Uuid::new_v4()))?.check_conditional_puts())?;
            self.bucket.is_known_to_refuse_overwrites.store(true, Ordering::Relaxed);
        }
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
