//! Opens a table's place for the Delta kernel, which misreads some paths.

use std::sync::Arc;

use merge_core::{Error, ErrorKind, Result};
use merge_lake::storage::{Place, Root, Storage};
use object_store::ObjectStore;
use percent_encoding::percent_decode;
use url::Url;

use super::log_store::LogStore;

/// Refuses a folder in which the kernel would not look, since it decodes a listed path once too often.
pub(crate) fn check_path(place: &Place) -> Result<()> {
    let Place::Local(path) = place else { return Ok(()) };
    let bytes = path.as_os_str().as_encoded_bytes();
    if percent_decode(bytes).ne(bytes.iter().copied()) || cfg!(unix) && bytes.contains(&b'\\') {
        let cause = "Delta readers misread a path with a backslash or an escape such as %20";
        return Err(Error::unsupported(cause, "choose a folder without one"));
    }
    Ok(())
}

/// The table's root and its store. In a cloud store, the kernel never sees our prefix.
pub(crate) fn for_kernel(storage: &dyn Storage) -> Result<(Url, Arc<dyn ObjectStore>)> {
    let (url, store): (_, Arc<dyn ObjectStore>) = match storage.root() {
        Root::Cloud(bucket, store) => (Url::parse(&format!("{bucket}/")).ok(), store),
        Root::Folder(path) => {
            let real = path.canonicalize().map_err(|error| {
                Error::destination(format!("cannot find {storage}: {error}"), "check the path and its permissions")
            })?;
            (Url::from_directory_path(real).ok(), Arc::new(LogStore::default()))
        }
    };
    Ok((url.ok_or_else(|| Error::new(ErrorKind::Usage, format!("{storage} has no URL")))?, store))
}
