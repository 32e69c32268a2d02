//! The order of files by their names.

use std::cmp::Ordering;
use std::path::PathBuf;

/// Whether the path's last name is that of a full load of AWS DMS, which counts in hexadecimal.
pub(crate) fn is_full_load(path: &str) -> bool {
    let stem = path.rsplit('/').next().and_then(|name| name.strip_prefix("LOAD")?.split('.').next());
    stem.is_some_and(|count| !count.is_empty() && count.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Compares two paths folder by folder. Numbers count as numbers, and a full load comes before its changes.
pub(crate) fn in_name_order(left: &str, right: &str) -> Ordering {
    let by_name = |(left, right): (&str, &str)| match (is_full_load(left), is_full_load(right)) {
        (true, true) => left.cmp(right),
        (false, false) => alphanumeric_sort::compare_str(left, right),
        (left, right) => right.cmp(&left),
    };
    let mut by_names = left.split('/').zip(right.split('/')).map(by_name);
    by_names.find(|order| order.is_ne()).unwrap_or_else(|| left.cmp(right))
}

/// The paths in the order in which they were named. If a shell may have sorted them, that is their name order.
pub(crate) fn as_meant(paths: &[PathBuf]) -> Vec<PathBuf> {
    let names: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
    // Most languages' rules pass over punctuation and letter case.
    let collated = |name: &str| name.to_lowercase().replace(|character: char| !character.is_alphanumeric(), "");
    let mut paths = paths.to_vec();
    if names.is_sorted() || names.iter().map(|name| collated(name)).is_sorted() {
        paths.sort_by(|left, right| in_name_order(&left.to_string_lossy(), &right.to_string_lossy()));
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_count_and_a_full_load_is_first() {
        let names = [
            "LOAD00000009.csv",
            "LOAD0000000A.csv",
            "LOAD00000010.csv",
            "2026/1/9/a",
            "2026/1/10/a",
            "part-9",
            "part-10",
        ];
        assert!(names.is_sorted_by(|left, right| in_name_order(left, right).is_lt()));
    }
}
