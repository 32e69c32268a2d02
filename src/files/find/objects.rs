//! Finds and downloads the objects that a cloud URL names.

use std::collections::HashSet;
use std::fs::File;
use std::future::ready;
use std::io::Write;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use glob::Pattern;
use merge_cloud::object_store::path::Path;
use merge_cloud::object_store::{self, ObjectMeta, ObjectStore, ObjectStoreExt};
use merge_core::{Error, ErrorKind, Result};
use tokio::runtime::Handle;

use super::found::{Found, Listing, Place, WILDCARDS, WITHIN_FOLDERS, is_hidden, no_pattern, unreadable};
use super::surroundings::{TABLE_LOGS, WORK_FOLDERS, has_unfinished_name, unfinished_export, unfinished_file};
use super::whole::Stamp;
use crate::files::options::ReadOptions;

/// Each range has a time limit and retries of its own, so no object is too large for them.
const RANGE_BYTES: u64 = 8 << 20;
const RANGES_AT_ONCE: usize = 4;
/// How many objects one request lists.
const PAGE_OF_LISTING: usize = 1000;

pub(crate) async fn list_objects(
    bucket: &str,
    path: &str,
    options: &ReadOptions,
    listing: Listing,
) -> Result<Vec<Found>> {
    let (store, url) = (merge_cloud::open(bucket, &options.input_options)?, format!("{bucket}/{path}"));
    let failed = |error| as_input(&merge_cloud::failed("read", &url, &error));
    let literal = path
        .find(WILDCARDS)
        .map_or(path, |wildcard| path[..wildcard].rsplit_once('/').map_or("", |(folder, _)| folder));
    let pattern =
        Wildcards::new(path[literal.len()..].trim_start_matches('/')).map_err(|error| no_pattern(&url, &error))?;
    let prefix = Path::parse(literal).map_err(|error| failed(error.into()))?;
    let found = |relative: &str, object: &ObjectMeta| Found {
        name: format!("{bucket}/{}", object.location),
        relative: relative.to_owned(),
        stamp: Stamp::of_object(object),
        place: Place::Object(Arc::clone(&store), object.clone(), Handle::current()),
    };
    let listed: Result<Vec<ObjectMeta>, _> = store.list(Some(&prefix)).try_collect().await;
    // A grant may allow reading one object, and no listing.
    if !listed.as_ref().is_ok_and(|listed| !listed.is_empty()) && literal == path && !literal.is_empty() {
        let object = match (store.head(&prefix).await, listed) {
            (Ok(object), _) => object,
            (Err(object_store::Error::NotFound { .. }), Ok(_)) => return Ok(Vec::new()),
            (Err(_), Err(error)) | (Err(error), Ok(_)) => return Err(failed(error)),
        };
        let files = vec![found(prefix.filename().unwrap_or_default(), &object)];
        return check_above(store.as_ref(), bucket, &prefix, &files, false).await.map(|()| files);
    }

    let listed = listed.map_err(failed)?;
    let relative_of =
        |object: &ObjectMeta| object.location.as_ref()[literal.len()..].trim_start_matches('/').to_owned();
    let relatives: Vec<String> = listed.iter().map(relative_of).collect();
    let folders: HashSet<&str> =
        relatives.iter().flat_map(|relative| relative.match_indices('/').map(|(end, _)| &relative[..end])).collect();
    let mut files = Vec::new();
    for (object, relative) in listed.iter().zip(&relatives) {
        let is_wanted = !relative.is_empty() && !is_hidden(relative) && pattern.takes(relative);
        if is_wanted && !(object.size == 0 && is_folder(store.as_ref(), object, folders.contains(&**relative)).await) {
            files.push(found(relative, object));
        }
    }
    for folder in folders {
        let (above, name) = folder.rsplit_once('/').unwrap_or(("", folder));
        let place = [bucket, literal, above].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/");
        if is_hidden(above) || !pattern.reaches(above) {
            continue;
        }
        if let Some(log) = TABLE_LOGS.iter().find(|log| log.folder == name) {
            let (in_place, in_log) = (format!("{place}/"), format!("{folder}/"));
            let is_inside = |file: &Found| file.name.starts_with(&in_place) && log.may_list(&file.name);
            if relatives.iter().any(|own| own.starts_with(&in_log) && log.is_shown_by(own))
                && (pattern.takes(above) || files.iter().any(is_inside))
            {
                return Err(log.refusal(&place));
            }
        }
        if listing == Listing::Whole && WORK_FOLDERS.contains(&name) {
            return Err(unfinished_export(&format!("{place}/{name}")));
        }
    }
    let is_taken_with_folder =
        |file: &&Found| pattern.takes(file.relative.rsplit_once('/').map_or("", |(folder, _)| folder));
    match files.iter().filter(is_taken_with_folder).find(|file| has_unfinished_name(&file.name)) {
        Some(file) if listing == Listing::Whole => Err(unfinished_file(&file.name)),
        // A stream lists again and again, and each request costs money.
        _ if listing == Listing::Again => Ok(files),
        _ => check_above(store.as_ref(), bucket, &prefix, &files, listing == Listing::Whole).await.map(|()| files),
    }
}

/// The pattern below a prefix, cut after each of its levels. Without a pattern, it is empty and takes everything.
struct Wildcards(Vec<Pattern>);

impl Wildcards {
    fn new(pattern: &str) -> Result<Self, glob::PatternError> {
        levels(pattern).map(Pattern::new).collect::<Result<_, _>>().map(Self)
    }

    /// Whether the path matches, or a folder that it is in.
    fn takes(&self, path: &str) -> bool {
        self.0.last().is_none_or(|whole| levels(path).any(|level| whole.matches_with(level, WITHIN_FOLDERS)))
    }

    /// Whether there may be matches in the folder.
    fn reaches(&self, folder: &str) -> bool {
        folder.is_empty() || self.takes(folder) || self.0.iter().any(|start| start.matches_with(folder, WITHIN_FOLDERS))
    }
}

/// `a`, `a/b` and `a/b/c` of the last.
fn levels(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end]).chain([path]).filter(|level| !level.is_empty())
}

/// Whether an empty object only marks a folder. A listing drops the `/` that such a name ends with, and so there is no
/// object of the listed name.
async fn is_folder(store: &dyn ObjectStore, empty: &ObjectMeta, has_children: bool) -> bool {
    has_children
        || empty.location.as_ref().ends_with("_$folder$")
        || matches!(store.head(&empty.location).await, Err(object_store::Error::NotFound { .. }))
}

/// Looks for a table's log above the `prefix`, and for an unfinished export that it is a partition of. The credentials
/// need not reach that far.
async fn check_above(
    store: &dyn ObjectStore,
    bucket: &str,
    prefix: &Path,
    files: &[Found],
    may_be_partition: bool,
) -> Result<()> {
    let exists = async |folder: &Path| matches!(store.list(Some(folder)).next().await, Some(Ok(_)));
    let logs = Vec::from_iter(TABLE_LOGS.iter().filter(|log| files.iter().any(|file| log.may_list(&file.name))));
    let (parts, mut is_partition) = (Vec::from_iter(prefix.parts()), may_be_partition);
    for depth in (0..parts.len()).rev().take_while(|depth| !is_hidden(parts[*depth].as_ref())) {
        let above: Path = parts[..depth].iter().cloned().collect();
        is_partition &= parts[depth].as_ref().contains('=');
        if is_partition && exists(&above.clone().join(WORK_FOLDERS[0])).await {
            return Err(unfinished_export(&format!("{bucket}/{}", above.join(WORK_FOLDERS[0]))));
        }
        for log in &logs {
            let in_log = store.list(Some(&above.clone().join(log.folder))).take(PAGE_OF_LISTING);
            if in_log.try_any(|own| ready(log.is_shown_by(own.location.as_ref()))).await.unwrap_or(false) {
                return Err(log.refusal(&format!("{bucket}/{above}")));
            }
        }
    }
    Ok(())
}

/// Copies an object, as it was when it was listed, into the file. It blocks.
pub(crate) fn download(found: &Found, mut file: &File) -> Result<()> {
    let Place::Object(store, object, runtime) = &found.place else { return Ok(()) };
    let failed = |error| as_input(&merge_cloud::failed("read", &found.name, &error));
    let fetch = |start: u64| async move {
        let range = Some((start..object.size.min(start + RANGE_BYTES)).into());
        let options = object_store::GetOptions { if_match: object.e_tag.clone(), range, ..Default::default() };
        store.get_opts(&object.location, options).await?.bytes().await
    };
    let mut pieces = stream::iter((0..object.size).step_by(RANGE_BYTES as usize)).map(fetch).buffered(RANGES_AT_ONCE);
    while let Some(piece) = runtime.block_on(pieces.try_next()).map_err(failed)? {
        file.write_all(&piece).map_err(|error| unreadable(&found.name, &error))?;
    }
    Ok(())
}

fn as_input(error: &Error) -> Error {
    Error::new(ErrorKind::Input, error.to_string())
}
