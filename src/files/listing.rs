//! Finds the files that an input names: itself, those below a folder or a cloud prefix, or those that match a pattern.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use futures::TryStreamExt;
use glob::{MatchOptions, Pattern};
use merge_cloud::object_store::{self, ObjectMeta, ObjectStore, ObjectStoreExt};
use merge_core::{Error, ErrorKind, Result};
use tokio::runtime::Handle;

use super::ReadOptions;

const WILDCARDS: [char; 3] = ['*', '?', '['];
const WITHIN_FOLDERS: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };
/// Deeper folders are a loop of links.
const DEEPEST: usize = 32;

#[derive(Clone)]
pub(crate) struct Found {
    pub(crate) name: String,
    /// Its path below the folder that was named, or else its own name.
    pub(crate) relative: String,
    pub(crate) size: u64,
    pub(crate) modified: SystemTime,
    pub(crate) place: Place,
}

#[derive(Clone)]
pub(crate) enum Place {
    /// It can be read only once. `-` is standard input.
    Pipe(PathBuf),
    File(PathBuf),
    Object(Arc<dyn ObjectStore>, ObjectMeta, Handle),
}

pub(crate) fn is_pipe(path: &Path) -> bool {
    path == Path::new("-") || fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir())
}

pub(crate) fn is_in_cloud(path: &Path) -> bool {
    path.to_str().and_then(merge_cloud::split).is_some()
}

/// In name order. It blocks, on a thread of the runtime's.
pub(crate) fn list(input: &Path, options: &ReadOptions) -> Result<Vec<Found>> {
    let text = input.to_string_lossy();
    if is_pipe(input) {
        let name = if text == "-" { "standard input".to_owned() } else { text.into_owned() };
        return Ok(vec![Found {
            relative: name.clone(),
            name,
            size: 0,
            modified: SystemTime::now(),
            place: Place::Pipe(input.to_owned()),
        }]);
    }
    let mut found = Vec::new();
    if let Some((bucket, path)) = merge_cloud::split(&text) {
        found = Handle::current().block_on(objects(bucket, path, options))?;
    } else if text.contains(WILDCARDS) && !input.exists() {
        let base = input.ancestors().find(|base| base.exists()).unwrap_or(Path::new(""));
        let pattern =
            Path::new(&Pattern::escape(&base.to_string_lossy())).join(input.strip_prefix(base).unwrap_or(input));
        for path in
            glob::glob_with(&pattern.to_string_lossy(), WITHIN_FOLDERS).map_err(|error| no_pattern(&text, &error))?
        {
            let path = path.map_err(|error| unreadable(&text, error.error()))?;
            if !is_hidden(&path.strip_prefix(base).unwrap_or(&path).to_string_lossy()) {
                walk(&path, base, &mut found)?;
            }
        }
    } else {
        fs::metadata(input).map_err(|error| unreadable(&text, &error))?;
        walk(input, if input.is_dir() { input } else { input.parent().unwrap_or(input) }, &mut found)?;
    }
    found.sort_by(|left, right| left.relative.split('/').cmp(right.relative.split('/')));
    found.dedup_by(|left, right| left.relative == right.relative);
    Ok(found)
}

/// Whether a folder or a pattern would bring the file, once that exists. It blocks.
pub(crate) fn would_list(input: &Path, file: &Path) -> bool {
    let real = |path: &Path| {
        let base = path.ancestors().find(|base| base.is_dir()).unwrap_or(Path::new(""));
        Some((Path::new(".").join(base).canonicalize().ok()?, path.strip_prefix(base).ok()?.to_owned()))
    };
    let Some(((base, pattern), (folder, name))) = real(input).zip(real(file)) else { return false };
    let (pattern, file) = (pattern.to_string_lossy(), folder.join(name));
    let matches =
        |path: &Path| Pattern::new(&pattern).is_ok_and(|pattern| pattern.matches_path_with(path, WITHIN_FOLDERS));
    file.strip_prefix(base).is_ok_and(|relative| {
        !is_hidden(&relative.to_string_lossy())
            && (input.is_dir() || pattern.contains(WILDCARDS) && relative.ancestors().any(matches))
    })
}

/// Spark and Hadoop leave markers and checksums under such names, and Excel its locks.
fn is_hidden(relative: &str) -> bool {
    relative
        .split('/')
        .any(|name| name.starts_with('.') || name.starts_with("~$") || name.starts_with('_') && !name.contains('='))
}

fn walk(path: &Path, base: &Path, found: &mut Vec<Found>) -> Result<()> {
    let (name, relative) = (path.display().to_string(), path.strip_prefix(base).unwrap_or(path));
    let metadata = match fs::metadata(path) {
        // A stream's files may be removed at any time.
        Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => return Ok(()),
        metadata => metadata.map_err(|error| unreadable(&name, &error))?,
    };
    if !metadata.is_dir() {
        let relative = relative.iter().map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/");
        let modified = metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH);
        found.push(Found { name, relative, size: metadata.len(), modified, place: Place::File(path.to_owned()) });
        return Ok(());
    }
    if path.join("_delta_log").exists() {
        return Err(is_delta_table(&name));
    }
    if relative.iter().count() > DEEPEST {
        return Err(Error::new(ErrorKind::Input, format!("{name} is over {DEEPEST} folders deep"))
            .with_remedy("remove the link that loops"));
    }
    for entry in fs::read_dir(path).map_err(|error| unreadable(&name, &error))? {
        let entry = entry.map_err(|error| unreadable(&name, &error))?;
        if !is_hidden(&entry.file_name().to_string_lossy()) {
            walk(&entry.path(), base, found)?;
        }
    }
    Ok(())
}

async fn objects(bucket: &str, path: &str, options: &ReadOptions) -> Result<Vec<Found>> {
    let (store, url) = (merge_cloud::open(bucket, &options.input_options)?, format!("{bucket}/{path}"));
    let failed = |error| as_input(&merge_cloud::failed("read", &url, &error));
    let literal = path
        .find(WILDCARDS)
        .map_or(path, |wildcard| path[..wildcard].rsplit_once('/').map_or("", |(folder, _)| folder));
    let pattern = (literal != path).then(|| Pattern::new(path[literal.len()..].trim_start_matches('/'))).transpose();
    let pattern = pattern.map_err(|error| no_pattern(&url, &error))?;
    let prefix = object_store::path::Path::parse(literal).map_err(|error| failed(error.into()))?;
    let found = |relative: &str, object: &ObjectMeta| Found {
        name: format!("{bucket}/{}", object.location),
        relative: relative.to_owned(),
        size: object.size,
        modified: object.last_modified.into(),
        place: Place::Object(Arc::clone(&store), object.clone(), Handle::current()),
    };
    let listed: Vec<ObjectMeta> = store.list(Some(&prefix)).try_collect().await.map_err(failed)?;
    if listed.is_empty() && pattern.is_none() && !literal.is_empty() {
        return match store.head(&prefix).await {
            Err(object_store::Error::NotFound { .. }) => Ok(Vec::new()),
            object => Ok(vec![found(prefix.filename().unwrap_or_default(), &object.map_err(failed)?)]),
        };
    }
    let mut files = Vec::new();
    for object in &listed {
        let relative = object.location.as_ref()[literal.len()..].trim_start_matches('/');
        let ends = relative.match_indices('/').map(|(end, _)| end).chain([relative.len()]);
        if pattern
            .as_ref()
            .is_some_and(|pattern| !ends.into_iter().any(|end| pattern.matches_with(&relative[..end], WITHIN_FOLDERS)))
        {
            continue;
        }
        if relative.split('/').any(|name| name == "_delta_log") {
            return Err(is_delta_table(&url));
        }
        // An empty object mostly stands for a folder.
        files.extend((object.size > 0 && !is_hidden(relative)).then(|| found(relative, object)));
    }
    Ok(files)
}

impl Found {
    /// Copies an object, as it was when it was listed, into the file. It blocks.
    pub(super) fn download(&self, file: &mut File) -> Result<()> {
        let Place::Object(store, object, runtime) = &self.place else { return Ok(()) };
        let failed = |error| as_input(&merge_cloud::failed("read", &self.name, &error));
        let options = object_store::GetOptions { if_match: object.e_tag.clone(), ..Default::default() };
        let mut pieces = runtime.block_on(store.get_opts(&object.location, options)).map_err(failed)?.into_stream();
        while let Some(piece) = runtime.block_on(pieces.try_next()).map_err(failed)? {
            file.write_all(&piece).map_err(|error| unreadable(&self.name, &error))?;
        }
        Ok(())
    }
}

fn as_input(error: &Error) -> Error {
    Error::new(ErrorKind::Input, error.to_string())
}

fn is_delta_table(name: &str) -> Error {
    Error::new(ErrorKind::Input, format!("{name}: it is a Delta table, whose files hold old rows too"))
        .with_remedy("pipe in `mergesink read --format arrow` instead")
}

fn no_pattern(text: &str, error: &glob::PatternError) -> Error {
    Error::usage(format!("{text} is no file and no pattern ({})", error.msg), "check it")
}

pub(crate) fn unreadable(name: &str, error: &io::Error) -> Error {
    let remedy = match error.kind() {
        io::ErrorKind::StorageFull => "free some space, or point TMPDIR at a larger disk",
        _ => "check the path and its permissions",
    };
    Error::new(ErrorKind::Input, format!("cannot read {name}: {error}")).with_remedy(remedy)
}
