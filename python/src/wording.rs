//! Words errors and reports as a Python program would: with keyword arguments in place of flags.

use merge_core::kit::{Kind, redact};
use merge_core::{Error, ErrorKind};
use mergesink::job::respell_flags;
use serde_json::{Value, json};

/// The flags that belong to a subcommand, and not to a declared option.
const OWN_FLAGS: [(&str, &str); 12] = [
    ("--table NAME", "`table`"),
    ("--table", "`table`"),
    ("--to", "`to`"),
    ("--memory-limit", "`memory_limit`"),
    ("--forget-before", "`forget_before`"),
    ("--retain-hours", "`retain_hours`"),
    ("--vacuum", "`vacuum=True`"),
    ("--force", "`force=True`"),
    ("--version", "`version`"),
    ("--retype", "`retype`"),
    ("--drop", "`drop`"),
    ("-o", "the entry of `options`"),
];

pub(crate) fn in_python(text: &str) -> String {
    let text = respell_flags(text, |option, choice| {
        Some(match choice {
            Some(choice) => format!("`{}=\"{choice}\"`", option.name),
            None if option.kind == Kind::Flag => format!("`{}=True`", option.name),
            None => format!("`{}`", option.name),
        })
    });
    let ends = |flag: &'static str, ours: &'static str| {
        [" ", ",", ";"].map(|end| (format!(" {flag}{end}"), format!(" {ours}{end}")))
    };
    let spellings = OWN_FLAGS.into_iter().flat_map(|(flag, ours)| ends(flag, ours));
    let text = spellings.fold(format!(" {text} "), |text, (flag, ours)| text.replace(&flag, &ours));
    text[1..text.len() - 1].to_owned()
}

/// What the package makes its exception of. A task `is_repeatable` if no row can be applied twice, and it
/// `commits_midway` if it may fail after some of its commits.
pub(crate) fn describe(error: Error, is_repeatable: bool, commits_midway: bool) -> Value {
    let error = error.reworded(in_python);
    let committed: Vec<&str> = error.committed_tables().collect();
    let may_have_written = commits_midway
        || !committed.is_empty()
        || matches!(error.kind(), ErrorKind::CommitUnknown | ErrorKind::Internal);
    json!({
        "kind": error.kind(),
        "message": redact(&error.to_string()),
        "table": error.table(),
        "column": error.column(),
        "committed": committed,
        "is_retry_safe": is_repeatable || !may_have_written,
        "is_transient": error.is_transient()
            || matches!(error.kind(), ErrorKind::Connection | ErrorKind::Conflict | ErrorKind::CommitUnknown),
    })
}
