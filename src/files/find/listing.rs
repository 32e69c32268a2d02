//! Finds the files that an input names: itself, those below a folder or a cloud prefix, or those that match a pattern.

use std::ffi::OsStr;
use std::path::Path;
use std::{fs, io};

use glob::Pattern;
use merge_core::{Error, Result};
use tokio::runtime::Handle;
use walkdir::WalkDir;

use super::found::{
    Found, Listing, Place, STANDARD_INPUT, WILDCARDS, WITHIN_FOLDERS, is_hidden, no_pattern, unreadable,
};
use super::objects::list_objects;
use super::order::in_name_order;
use super::surroundings::{
    check_export_finished, check_no_table, check_outside_tables, has_unfinished_name, unfinished_file,
};
use super::whole::Stamp;
use crate::connectors::is_iceberg;
use crate::files::options::{FileOrder, ReadOptions};

pub(crate) fn is_pipe(path: &Path) -> bool {
    path == Path::new("-") || fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir())
}

pub(crate) fn is_in_cloud(path: &Path) -> bool {
    path.to_str().and_then(merge_cloud::split).is_some()
}

/// The files of an input, in their order. It blocks, on a thread of the runtime's.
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
        found = Handle::current().block_on(list_objects(bucket, path, options, listing))?;
    } else if (text.contains("://") || is_iceberg(&text)) && !input.exists() {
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
    found.sort_by(|left, right| in_name_order(&left.relative, &right.relative));
    found.dedup_by(|left, right| left.relative == right.relative);
    if options.file_order == FileOrder::Arrival {
        found.sort_by_key(|found| found.stamp.modified);
    }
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

/// Adds the file at `root`, or those below it, with their paths relative to `base`.
fn walk(root: &Path, base: &Path, listing: Listing, found: &mut Vec<Found>) -> Result<()> {
    let is_passed_over =
        |path: &Path| path != root && path.file_name().is_some_and(|name| is_hidden(&name.to_string_lossy()));
    for entry in WalkDir::new(root).follow_links(true).into_iter().filter_entry(|entry| !is_passed_over(entry.path())) {
        let (metadata, path) = match entry.and_then(|entry| Ok((entry.metadata()?, entry.into_path()))) {
            Ok(entry) => entry,
            Err(error) => {
                let path = error.path().unwrap_or(root);
                match error.io_error() {
                    _ if is_passed_over(path) => continue,
                    // A stream's files may be removed at any time.
                    Some(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => continue,
                    Some(error) => return Err(unreadable(&path.display().to_string(), error)),
                    None => {
                        return Err(Error::input(error.to_string(), "remove the link that loops"));
                    }
                }
            }
        };
        let name = path.display().to_string();
        if metadata.is_dir() {
            check_no_table(&path)?;
            if listing == Listing::Whole {
                check_export_finished(&path)?;
            }
        } else if listing == Listing::Whole && path != root && metadata.is_file() && has_unfinished_name(&name) {
            return Err(unfinished_file(&name));
        } else {
            let parts: Option<Vec<&str>> = path.strip_prefix(base).unwrap_or(&path).iter().map(OsStr::to_str).collect();
            let parts = parts.ok_or_else(|| Error::input(format!("the name of {name} is not UTF-8"), "rename it"))?;
            found.push(Found {
                name,
                relative: parts.join("/"),
                stamp: Stamp::of_file(&metadata),
                place: Place::File(path),
            });
        }
    }
    Ok(())
}
