//! Azure Storage, with allowances for the servers that speak only a part of its protocol.

use std::fmt;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future};
use http::StatusCode;
use merge_core::async_trait;
use object_store::azure::{AzureAuthorizer, AzureCredentialProvider, MicrosoftAzure};
use object_store::client::{HttpClient, HttpRequestBody};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use url::Url;

const DELETES_AT_ONCE: usize = 16;

#[derive(Debug)]
pub(crate) struct Azure {
    pub(crate) store: MicrosoftAzure,
    pub(crate) one_lake: Option<OneLake>,
}

/// Fabric's storage. It lists nothing from an offset, and deletes no objects in bulk.
#[derive(Clone)]
pub(crate) struct OneLake {
    pub(crate) container: Url,
    pub(crate) account: String,
    pub(crate) client: HttpClient,
    pub(crate) credentials: AzureCredentialProvider,
}

impl OneLake {
    async fn delete(self, path: Path) -> Result<Path> {
        let failed = |source| Error::Generic { store: "OneLake", source };
        let mut url = self.container;
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.extend(path.parts());
        }
        let request = http::Request::delete(url.as_str()).body(HttpRequestBody::empty());
        let mut request = request.map_err(|error| failed(error.into()))?;
        AzureAuthorizer::new(self.credentials.get_credential().await?.as_ref(), &self.account).authorize(&mut request);
        match self.client.execute(request).await.map_err(|error| failed(error.into()))?.status() {
            status if status.is_success() || status == StatusCode::NOT_FOUND => Ok(path),
            status => Err(failed(format!("deleting {path} got the status {status}").into())),
        }
    }
}

impl fmt::Debug for OneLake {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "OneLake({})", self.account)
    }
}

impl fmt::Display for Azure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.store.fmt(formatter)
    }
}

#[async_trait]
impl ObjectStore for Azure {
    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        let listed =
            if self.one_lake.is_some() { self.store.list(prefix) } else { self.store.list_with_offset(prefix, offset) };
        // Azurite ignores the offset.
        let offset = offset.clone();
        listed.try_filter(move |object| future::ready(object.location > offset)).boxed()
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        match self.one_lake.clone() {
            Some(lake) => locations.map_ok(move |path| lake.clone().delete(path)).try_buffered(DELETES_AT_ONCE).boxed(),
            None => self.store.delete_stream(locations),
        }
    }

    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.store.put_opts(location, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.store.put_multipart_opts(location, options).await
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.store.get_opts(location, options).await
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.store.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.store.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.store.copy_opts(from, to, options).await
    }
}
