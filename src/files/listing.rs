//! Finds the files that an input names: itself, those below a folder or a cloud prefix, or those that match a pattern.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use glob::{MatchOptions, Pattern};
use merge_cloud::object_store::{ObjectMeta, ObjectStore};
use merge_core::{Error, ErrorKind, Result};
use tokio::runtime::Handle;

use super::surroundings::{
    check_export_finished, check_no_table, check_outside_tables, has_unfinished_name, unfinished_file,
};
use super::whole::Stamp;
use super::{ReadOptions, objects};

pub(super) const WILDCARDS: [char; 3] = ['*', '?', '['];
pub(super) const WITHIN_FOLDERS: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };
/// Deeper folders are a loop of links.
const DEEPEST: usize = 32;
const STANDARD_INPUT: &str = "/dev/stdin";

#[derive(Clone)]
pub(crate) struct Found {
    pub(crate) name: String,
    /// Its path below the folder that was named, or else its own name.
    pub(crate) relative: String,
    /// How it was when it was listed.
    pub(crate) stamp: Stamp,
    pub(crate) place: Place,
}

#[derive(Clone)]
pub(crate) enum Place {
    /// It can be read only once. `-` is standard input.
    Pipe(PathBuf),
    File(PathBuf),
    Object(Arc<dyn ObjectStore>, ObjectMeta, Handle),
}

/// What a listing stands for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Listing {
    /// The input of one write, of which no part may be still to come.
    Whole,
    /// What a stream has been sent so far.
    SoFar,
    /// The same, once the stream has taken files from there.
    Again,
}

impl Found {
    /// The file on disk that it is read from, also where the shell has put that on standard input.
    pub(crate) fn saved_file(&self) -> Option<&Path> {
        match &self.place {
            Place::File(path) => Some(path),
            Place::Pipe(path) if path == Path::new("-") => {
                Some(Path::new(STANDARD_INPUT)).filter(|path| path.is_file())
            }
            Place::Pipe(_) | Place::Object(..) => None,
        }
    }

    /// Whether it has been written to or replaced since it was listed. One that has been removed has not. It blocks.
    pub(crate) fn has_changed(&self) -> bool {
        self.saved_file().and_then(|path| path.metadata().ok()).is_some_and(|now| Stamp::of_file(&now) != self.stamp)
    }
}

pub(crate) fn is_pipe(path: &Path) -> bool {
    path == Path::new("-") || fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir())
}

pub(crate) fn is_in_cloud(path: &Path) -> bool {
    path.to_str().and_then(merge_cloud::split).is_some()
}

/// In name order. It blocks, on a thread of the runtime's.
pub(crate) fn list(input: &Path, options: &ReadOptions, listing: Listing) -> Result<Vec<Found>> {
    let text = input.to_string_lossy();
    if is_pipe(input) {
        let name = if text == "-" { "standard input".to_owned() } else { text.into_owned() };
        let redirected = fs::metadata(STANDARD_INPUT).ok().filter(|found| found.is_file() && input == Path::new("-"));
        let stamp = redirected.as_ref().map(Stamp::of_file).unwrap_or_default();
        return Ok(vec![Found { relative: name.clone(), name, stamp, place: Place::Pipe(input.to_owned()) }]);
    }
    let mut found = Vec::new();
    if let Some((bucket, path)) = merge_cloud::split(&text) {
        found = Handle::current().block_on(objects::list(bucket, path, options, listing))?;
    } else if text.contains("://") && !input.exists() {
        return Err(Error::usage(
            format!("the input {text} is a URL of no cloud store"),
            "save its rows to a file, or pipe them in, as `mergesink read --format arrow` can",
        ));
    } else if text.contains(WILDCARDS) && !input.exists() {
        expand(input, listing, &mut found)?;
    } else if fs::metadata(input).map_err(|error| unreadable(&text, &error))?.is_dir() {
        walk(input, input, listing, &mut found)?;
    } else {
        let folder = input.parent().unwrap_or(input);
        // The shell may have matched the finished parts of an export.
        if listing == Listing::Whole
            && input.file_name().is_some_and(|name| name.to_string_lossy().starts_with("part-"))
        {
            check_export_finished(folder)?;
        }
        walk(input, folder, listing, &mut found)?;
    }
    check_outside_tables(found.iter().filter_map(Found::saved_file))?;
    found.sort_by(|left, right| left.relative.split('/').cmp(right.relative.split('/')));
    found.dedup_by(|left, right| left.relative == right.relative);
    Ok(found)
}

fn expand(pattern: &Path, listing: Listing, found: &mut Vec<Found>) -> Result<()> {
    let (text, base) =
        (pattern.to_string_lossy(), pattern.ancestors().find(|base| base.exists()).unwrap_or(Path::new("")));
    let below_base = pattern.strip_prefix(base).unwrap_or(pattern);
    let matches = |levels: &Path| {
        let whole = Path::new(&Pattern::escape(&base.to_string_lossy())).join(levels);
        let paths =
            glob::glob_with(&whole.to_string_lossy(), WITHIN_FOLDERS).map_err(|error| no_pattern(&text, &error))?;
        let mut paths = paths.collect::<Result<Vec<_>, _>>().map_err(|error| unreadable(&text, error.error()))?;
        paths.retain(|path| !is_hidden(&path.strip_prefix(base).unwrap_or(path).to_string_lossy()));
        Ok::<_, Error>(paths)
    };
    if listing == Listing::Whole {
        // A folder on the way may hold nothing but its unfinished parts yet.
        check_export_finished(base)?;
        for levels in below_base.ancestors().skip(1).filter(|levels| !levels.as_os_str().is_empty()) {
            matches(levels)?.iter().try_for_each(|folder| check_export_finished(folder))?;
        }
    }
    matches(below_base)?.iter().try_for_each(|path| walk(path, base, listing, found))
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
pub(super) fn is_hidden(relative: &str) -> bool {
    relative
        .split('/')
        .any(|name| name.starts_with('.') || name.starts_with("~$") || name.starts_with('_') && !name.contains('='))
}

fn walk(path: &Path, base: &Path, listing: Listing, found: &mut Vec<Found>) -> Result<()> {
    let (name, relative) = (path.display().to_string(), path.strip_prefix(base).unwrap_or(path));
    let metadata = match fs::metadata(path) {
        // A stream's files may be removed at any time.
        Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => return Ok(()),
        metadata => metadata.map_err(|error| unreadable(&name, &error))?,
    };
    if !metadata.is_dir() {
        let relative = relative.iter().map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/");
        found.push(Found { name, relative, stamp: Stamp::of_file(&metadata), place: Place::File(path.to_owned()) });
        return Ok(());
    }
    check_no_table(path)?;
    if listing == Listing::Whole {
        check_export_finished(path)?;
    }
    if relative.iter().count() > DEEPEST {
        return Err(Error::new(ErrorKind::Input, format!("{name} is over {DEEPEST} folders deep"))
            .with_remedy("remove the link that loops"));
    }
    for entry in fs::read_dir(path).map_err(|error| unreadable(&name, &error))? {
        let entry = entry.map_err(|error| unreadable(&name, &error))?;
        let (own_name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
        if is_hidden(&own_name) {
            continue;
        }
        if listing == Listing::Whole && has_unfinished_name(&own_name) && path.is_file() {
            return Err(unfinished_file(&path.display().to_string()));
        }
        walk(&path, base, listing, found)?;
    }
    Ok(())
}

pub(super) fn no_pattern(text: &str, error: &glob::PatternError) -> Error {
    Error::usage(format!("{text} is no file and no pattern ({})", error.msg), "check it")
}

pub(crate) fn unreadable(name: &str, error: &io::Error) -> Error {
    let remedy = match error.kind() {
        io::ErrorKind::StorageFull => "free some space, or point TMPDIR at a larger disk",
        _ => "check the path and its permissions",
    };
    Error::new(ErrorKind::Input, format!("cannot read {name}: {error}")).with_remedy(remedy)
}
