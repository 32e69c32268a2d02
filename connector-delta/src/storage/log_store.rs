//! The file system as the Delta kernel reads a log from it.

use std::path::PathBuf;
use std::{fs, io};

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use merge_core::async_trait;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    Attributes, CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

/// object_store's local store, with quicker reading of a log's end. Its own would parse the path of every commit
/// that the table has ever had, and start a thread to open each of the last.
#[derive(Debug, Default, derive_more::Display)]
#[display("{_0}")]
pub(super) struct LogStore(LocalFileSystem);

/// The files directly in the `folder` whose names sort after `last`. It blocks.
fn files_after(folder: PathBuf, prefix: &Path, last: &str) -> Result<Vec<ObjectMeta>> {
    let failed = |error: io::Error| Error::Generic { store: "LocalFileSystem", source: error.into() };
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).map_err(failed)? {
        let entry = entry.map_err(failed)?;
        let Some(name) = entry.file_name().into_string().ok().filter(|name| name.as_str() > last) else { continue };
        let facts = match fs::metadata(entry.path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            facts => facts.map_err(failed)?,
        };
        if let (true, Ok(location)) = (facts.is_file(), Path::parse(format!("{prefix}/{name}"))) {
            let last_modified = facts.modified().map_err(failed)?.into();
            files.push(ObjectMeta { location, last_modified, size: facts.len(), e_tag: None, version: None });
        }
    }
    Ok(files)
}

impl LogStore {
    /// Opens a file on the kernel's own thread, where it is read too. `None` leaves the error to object_store.
    fn open(&self, location: &Path) -> Option<GetResult> {
        let path = self.0.path_to_filesystem(location).ok()?;
        let file = fs::File::open(&path).ok()?;
        let facts = file.metadata().ok().filter(fs::Metadata::is_file)?;
        let (size, last_modified) = (facts.len(), facts.modified().ok()?.into());
        Some(GetResult {
            payload: GetResultPayload::File(file, path),
            meta: ObjectMeta { location: location.clone(), last_modified, size, e_tag: None, version: None },
            range: 0..size,
            attributes: Attributes::new(),
        })
    }
}

#[async_trait]
impl ObjectStore for LogStore {
    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        let name = prefix.and_then(|prefix| offset.as_ref().strip_prefix(prefix.as_ref())?.strip_prefix('/'));
        let (Some(prefix), Some(last), Some(Ok(folder))) =
            (prefix, name, prefix.map(|own| self.0.path_to_filesystem(own)))
        else {
            return self.0.list_with_offset(prefix, offset);
        };
        let (prefix, last) = (prefix.clone(), last.to_owned());
        let files = async move { tokio::task::spawn_blocking(move || files_after(folder, &prefix, &last)).await? };
        stream::once(files).map_ok(|files| stream::iter(files).map(Ok)).try_flatten().boxed()
    }

    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.0.put_opts(location, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.0.put_multipart_opts(location, options).await
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let is_whole_commit = location.extension() == Some("json") && options.range.is_none() && !options.head;
        match is_whole_commit.then(|| self.open(location)).flatten() {
            Some(opened) => Ok(opened),
            None => self.0.get_opts(location, options).await,
        }
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.0.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.0.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.0.copy_opts(from, to, options).await
    }
}
