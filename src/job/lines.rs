//! Words a job's errors as its file would: with its keys in place of flags, and with the line that is at fault.

use std::collections::BTreeMap;
use std::path::Path;

use merge_core::kit::{Declaration, Declared, Kind, OptionType, Reach};
use merge_core::{Error, ErrorKind, Mode, Write};
use toml::de::{DeTable, DeValue};

use super::options::JobOptions;
use super::spellings::other_names;
use crate::files::ReadOptions;

/// Keys, each with its line.
type Keys = BTreeMap<String, usize>;

/// Where a job file has its keys.
#[derive(Debug, Clone, Default)]
pub(crate) struct Lines {
    file: String,
    /// Those at its top and under `[defaults]`.
    shared: Keys,
    /// For each table's entry, its first line and its keys.
    entries: Vec<(usize, Keys)>,
}

impl Lines {
    pub(super) fn new(path: &Path, text: &str, top: &DeTable) -> Self {
        let starts: Vec<usize> = text.match_indices('\n').map(|(offset, _)| offset).collect();
        let line = |offset: usize| 1 + starts.partition_point(|start| *start < offset);
        let keys = |table: &DeTable| -> Keys {
            table.iter().map(|(key, _)| (key.get_ref().to_string(), line(key.span().start))).collect()
        };
        let keys_of = |value: &DeValue| value.as_table().map(keys).unwrap_or_default();
        let mut shared = keys(top);
        shared.extend(top.get("defaults").map(|defaults| keys_of(defaults.get_ref())).unwrap_or_default());
        let entries = top.get("tables").and_then(|tables| tables.get_ref().as_array()).into_iter().flatten();
        let entries = entries.map(|entry| (line(entry.span().start), keys_of(entry.get_ref())));
        Self { file: path.display().to_string(), shared, entries: entries.collect() }
    }

    /// The error as the file's user should see it. `entry` is the position of the table that it is about.
    pub(crate) fn explain(&self, error: Error, entry: Option<usize>) -> Error {
        let entry = entry.and_then(|position| self.entries.get(position));
        let line_of = |key: &str| entry.and_then(|(_, keys)| keys.get(key)).or(self.shared.get(key)).copied();
        let own_name = |name: &'static str| other_names(name).find(|other| line_of(other).is_some()).unwrap_or(name);
        let is_in_file = matches!(error.kind(), ErrorKind::Usage | ErrorKind::Schema | ErrorKind::Unsupported);
        let named = error.reason().split([' ', ',', ':']).find_map(|word| match word.strip_prefix('`') {
            Some(quoted) if error.kind() == ErrorKind::Usage => line_of(quoted.strip_suffix('`')?),
            _ => line_of(own_name(option_of(word)?.name)),
        });
        let error = error.reworded(|text| with_keys(text, own_name));
        match named.or(entry.map(|(line, _)| *line)).filter(|_| is_in_file) {
            Some(line) => error.within(&format!("{} line {line}", self.file)),
            None => error,
        }
    }
}

fn option_of(flag: &str) -> Option<&'static Declaration> {
    const MODE: Declaration = Declaration::new::<Mode>("mode", "", "");
    let mut all = Write::OPTIONS.iter().chain(ReadOptions::OPTIONS).chain(JobOptions::OPTIONS).chain([&MODE]);
    all.find(|option| flag.starts_with("--") && option.flag() == flag)
}

/// The text with a key for each flag that `mergesink run` lacks, as in `on_error = "skip"`.
fn with_keys(text: &str, own_name: impl Fn(&'static str) -> &'static str) -> String {
    respell_flags(text, |option, choice| {
        let value = choice.map(|choice| format!(" = \"{choice}\"")).unwrap_or_default();
        (option.reach != Reach::Run).then(|| format!("`{}{value}`", own_name(option.name)))
    })
}

/// The text with the flags of declared options as `spell` gives them. That also gets the choice that follows a flag.
pub fn respell_flags(text: &str, spell: impl Fn(&'static Declaration, Option<&str>) -> Option<String>) -> String {
    let (mut words, mut reworded) = (text.split(' ').peekable(), Vec::new());
    let bare = |word: &str| word.trim_end_matches([',', ';', ':', ')']).len();
    while let Some(word) = words.next() {
        let (start, rest) = word.split_at(usize::from(word.starts_with('(')));
        let (flag, mut end) = rest.split_at(bare(rest));
        let Some(option) = option_of(flag).filter(|option| spell(option, None).is_some()) else {
            reworded.push(word.to_owned());
            continue;
        };
        let is_choice = |value: &str| match option.kind {
            Kind::Choice(choices) => option.kind == Mode::KIND || choices.iter().any(|(name, _)| *name == value),
            _ => false,
        };
        let is_value = |next: &&str| {
            end.is_empty() && (is_choice(&next[..bare(next)]) || next[..bare(next)] == *option.value_name)
        };
        let mut choice = None;
        if let Some((value, after)) = words.next_if(is_value).map(|next| next.split_at(bare(next))) {
            (choice, end) = (is_choice(value).then_some(value), after);
        }
        reworded.push(format!("{start}{}{end}", spell(option, choice).unwrap_or_default()));
    }
    reworded.join(" ")
}
