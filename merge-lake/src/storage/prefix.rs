//! A bucket, and the objects in it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::{TryStreamExt, future};
use merge_core::kit::{backoff, redact_reply};
use merge_core::{Error, ErrorKind, Result};
use object_store::Error::{AlreadyExists, NotFound, NotImplemented, PermissionDenied, Unauthenticated};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};

/// A client of one bucket, which its tables share.
pub struct Bucket {
    pub(super) url: String,
    pub(super) store: Arc<dyn ObjectStore>,
    pub(super) is_known_to_refuse_overwrites: AtomicBool,
}

impl Bucket {
    /// The bucket at a URL without a path. It reads certificates and key files, and sends nothing yet.
    pub fn open(url: &str, options: &BTreeMap<String, String>) -> Result<Self> {
        // Azure and GCS have always had conditional puts. Some imitations of S3 accept the condition and ignore it.
        let is_s3 = url.to_lowercase().starts_with("s3");
        let store = merge_cloud::open(url, options)?;
        Ok(Self { url: url.to_owned(), store, is_known_to_refuse_overwrites: AtomicBool::new(!is_s3) })
    }
}

/// An object, or what the names of several start with.
#[derive(Clone, derive_more::Display)]
#[display("{}/{path}", bucket.url)]
pub(super) struct Prefix {
    pub(super) bucket: Arc<Bucket>,
    pub(super) path: Path,
    pub(super) log_folder: &'static str,
}

impl Prefix {
    pub(super) fn new(bucket: Arc<Bucket>, path: &str, log_folder: &'static str) -> Result<Self> {
        let path = Path::parse(path).map_err(|_| {
            Error::usage(
                format!("{}/{path} is no name for an object", bucket.url),
                "leave out `//`, `.`, `..` and control characters",
            )
        })?;
        Ok(Self { bucket, path, log_folder })
    }

    pub(super) fn store(&self) -> &dyn ObjectStore {
        self.bucket.store.as_ref()
    }

    pub(super) fn failed(&self, verb: &str, error: &object_store::Error) -> Error {
        merge_cloud::failed(verb, &self.to_string(), error)
    }

    /// The object of a name, as a [`Storage`](super::Storage) takes them.
    pub(super) fn below(&self, name: &str) -> Result<Self> {
        let without_scheme = |bucket: &str| bucket.split_once("://").map(|(_, name)| name.to_owned());
        let path = match merge_cloud::split(name) {
            Some((bucket, path)) if without_scheme(bucket) == without_scheme(&self.bucket.url) => path.to_owned(),
            None if !name.starts_with('/') && !name.contains("://") => format!("{}/{name}", self.path),
            _ => {
                return Err(Error::unsupported(
                    "the table has files outside its bucket",
                    "use a full copy of it rather than a shallow clone",
                ));
            }
        };
        Self::new(Arc::clone(&self.bucket), &path, self.log_folder)
    }

    pub(super) async fn has_log(self) -> Result<bool> {
        let is_entry =
            |path: &Path| path.filename().is_some_and(|name| name.starts_with(|first: char| first.is_ascii_digit()));
        let listed = self.store().list(Some(&self.below(self.log_folder)?.path));
        listed
            .try_any(|object| future::ready(is_entry(&object.location)))
            .await
            .map_err(|error| self.failed("list", &error))
    }

    pub(super) async fn own_stamp(self) -> Result<Option<String>> {
        match self.store().head(&self.path).await {
            Ok(facts) => Ok(Some(format!("{:?} {} {}", facts.e_tag, facts.size, facts.last_modified))),
            Err(NotFound { .. }) => Ok(None),
            Err(error) => Err(self.failed("read", &error)),
        }
    }

    async fn put_if_absent(&self, contents: Bytes) -> object_store::Result<()> {
        self.store().put_opts(&self.path, contents.into(), PutMode::Create.into()).await.map(drop)
    }

    /// Checks that the store refuses to overwrite. `self` is a name that is not in use.
    pub(super) async fn check_conditional_puts(self) -> Result<()> {
        match self.put_if_absent(Bytes::new()).await {
            Ok(()) | Err(AlreadyExists { .. }) => {}
            Err(NotImplemented { .. }) => return Err(no_conditional_puts()),
            Err(error) => return Err(self.failed("write", &error)),
        }
        let second = self.put_if_absent(Bytes::new()).await;
        let _ = self.store().delete(&self.path).await;
        match second {
            Ok(()) => Err(no_conditional_puts()),
            Err(AlreadyExists { .. }) => {
                self.bucket.is_known_to_refuse_overwrites.store(true, Ordering::Relaxed);
                Ok(())
            }
            Err(error) => Err(self.failed("write", &error)),
        }
    }

    /// Puts a commit, and returns false if another writer has its name. Any failure may hide a put that landed, even "already exists", which a repeated request gets. The contents tell.
    pub(super) async fn commit(self, contents: Bytes) -> Result<bool> {
        let mut waits = backoff(Duration::from_millis(200), Duration::from_millis(800)).take(3).enumerate();
        loop {
            let wait = waits.next();
            let Err(error) = self.put_if_absent(contents.clone()).await else { return Ok(true) };
            match async { self.store().get(&self.path).await?.bytes().await }.await {
                Ok(found) => return Ok(found == contents),
                Err(NotFound { .. } | PermissionDenied { .. } | Unauthenticated { .. })
                    if matches!(wait, Some((0, _)))
                        && matches!(error, PermissionDenied { .. } | Unauthenticated { .. }) =>
                {
                    return Err(self.failed("write", &error));
                }
                // The put may still be on its way, so its absence proves nothing.
                Err(_) if let Some((_, wait)) = wait => tokio::time::sleep(wait).await,
                Err(_) => {
                    let reason = redact_reply(&error.to_string(), []);
                    return Err(Error::new(
                        ErrorKind::CommitUnknown,
                        format!("the commit {self} got no clear reply: {reason}"),
                    )
                    .with_remedy("look at the table before writing again, or use --batch-id, which makes that safe"));
                }
            }
        }
    }
}

fn no_conditional_puts() -> Error {
    Error::unsupported(
        "the store has no conditional puts, so one writer's commit could replace another's",
        "use a version of it that honours If-None-Match, and do not disable aws_conditional_put",
    )
}
