//! The conformance cases that no write through a cluster can pass.

/// The table's name is its folder's, and every engine takes the stage's path for a pattern.
const PATTERNS: [&str; 4] = [
    "names::comment_as_table_and_key",
    "names::brackets_as_table_and_key",
    "names::braces_as_table_and_key",
    "names::question_mark_as_table_and_key",
];
const ESCAPED: [&str; 6] = [
    "names::space_as_table_and_key",
    "names::double_quote_as_table_and_key",
    "names::backtick_as_table_and_key",
    "names::semicolon_as_table_and_key",
    "names::accent_as_table_and_key",
    "names::non_latin_as_table_and_key",
];

/// Each as `GROUP::CASE` and a reason, for Spark or else for Sail.
pub fn gaps(is_spark: bool) -> Vec<(&'static str, &'static str)> {
    let patterns = PATTERNS.map(|case| (case, "the engine reads *?[]{} in a path as a pattern"));
    let escaped = ESCAPED.map(|case| (case, "Sail cannot open a table whose path needs escapes"));
    patterns.into_iter().chain(escaped.into_iter().filter(|_| !is_spark)).collect()
}
