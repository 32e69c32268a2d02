//! Checks the invariants of ARCHITECTURE.md, the licences of the dependencies, and the manual's links.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use walkdir::WalkDir;

use crate::imports::Modules;
use crate::process::{cargo, output, project_root};

/// Each connector's feature, with the libraries that only it may bring.
pub(crate) const CONNECTORS: [(&str, &[&str]); 6] = [
    ("delta", &["connector-delta", "buoyant_kernel"]),
    ("iceberg", &["connector-iceberg", "apache-avro", "rusqlite"]),
    ("jdbc", &["connector-jdbc", "odbc-api"]),
    ("snowflake", &["connector-snowflake"]),
    ("kinetica", &["connector-kinetica"]),
    ("source-postgres", &["source-postgres", "postgres-protocol"]),
];
const ONLY_ON_REQUEST: [&str; 3] = ["clap", "tonic", "xtask"];
const MODES: [&str; 7] = ["Mode::", "overwrite-by-key", "insert-missing", "type-1", "type-2", "scd2", "mode append"];
/// None of these sets terms for a program that uses the library.
const LICENCES: [&str; 13] = [
    "0BSD",
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "BSL-1.0",
    "bzip2-1.0.6",
    "CC0-1.0",
    "CDLA-Permissive-2.0",
    "ISC",
    "MIT",
    "MIT-0",
    "Unicode-3.0",
    "Zlib",
];

/// `deltalake` brings this crate, whose licence covers only changes to its own files.
const UNDER_MPL: (&str, &str) = ("option-ext", "MPL-2.0");

/// Each crate's source folder, with its layers: a layer imports only those before it.
const LAYERS: [(&str, &[&str]); 13] = [
    (
        "merge-core/src",
        &[
            "contract",
            "cast",
            "destinations",
            "input",
            "spec",
            "bind",
            "events",
            "shape",
            "past",
            "modes",
            "record",
            "write",
            "tasks",
            "sources",
            "kit",
            "sql",
            "conformance",
        ],
    ),
    (
        "connector-delta/src",
        &[
            "error",
            "storage",
            "format",
            "log",
            "data",
            "upkeep",
            "write",
            "cluster",
            "destination",
            "scratch",
            "source",
        ],
    ),
    ("merge-lake/src", &["storage", "table", "record", "pages", "read", "files", "write", "compact", "vacuum"]),
    (
        "connector-iceberg/src",
        &["error", "format", "settings", "catalog", "table", "upkeep", "write", "destination", "scratch"],
    ),
    ("connector-jdbc/src", &["odbc", "dialects", "tables", "write", "destination", "scratch", "source"]),
    ("connector-snowflake/src", &["login", "protocol", "upload", "tables", "write", "destination", "scratch"]),
    ("connector-kinetica/src", &["protocol", "tables", "write", "destination", "load", "scratch"]),
    ("src", &["connectors", "files", "job", "cli", "builtin", "main"]),
    ("source-postgres/src", &["wire", "read", "replication"]),
    ("merge-cloud/src", &[]),
    ("merge-expr/src", &[]),
    ("python/src", &[]),
    ("xtask/src", &[]),
];
/// The folders of core that may name a mode.
const KNOW_MODES: [&str; 3] = ["spec", "modes", "conformance"];
/// The most entries of a source folder.
const MOST_ENTRIES: usize = 18;

pub(crate) fn run() -> Result<()> {
    let mut faults = dependencies()?;
    for path in files(&project_root())? {
        let check = match path.extension().and_then(|extension| extension.to_str()) {
            Some("rs") => source,
            Some("md") => links,
            _ => continue,
        };
        let own = check(path.strip_prefix(project_root())?, &fs::read_to_string(&path)?);
        faults.extend(own.into_iter().map(|fault| format!("{}: {fault}", path.display())));
    }
    for (folder, layers) in LAYERS {
        faults
            .extend(structure(&project_root().join(folder), layers)?.iter().map(|fault| format!("{folder}: {fault}")));
    }
    ensure!(faults.is_empty(), "the project is untidy:\n{}", faults.join("\n"));
    Ok(())
}

fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_ours = |name: &str| !name.starts_with('.') && name != "target";
    let entries = WalkDir::new(folder)
        .min_depth(1)
        .into_iter()
        .filter_entry(|entry| is_ours(&entry.file_name().to_string_lossy()));
    entries.map(|entry| Ok(entry?.into_path())).collect()
}

/// The crowded folders of a crate's source, and its imports that run the wrong way.
fn structure(source: &Path, layers: &[&str]) -> Result<Vec<String>> {
    let (mut modules, mut faults) = (Modules::default(), Vec::new());
    for path in files(source)?.into_iter().chain([source.to_owned()]) {
        if path.extension().is_some_and(|extension| extension == "rs") {
            modules.add(path.strip_prefix(source)?, &fs::read_to_string(&path)?)?;
        } else if path.is_dir() && fs::read_dir(&path)?.count() > MOST_ENTRIES {
            faults.push(format!("{} has over {MOST_ENTRIES} entries", path.display()));
        }
    }
    Ok([faults, modules.faults(layers)].concat())
}

fn source(path: &Path, text: &str) -> Vec<String> {
    let parts: Vec<&str> = path.iter().filter_map(|part| part.to_str()).collect();
    let code: String =
        text.replace("PutMode::", "").lines().filter(|line| !line.trim_start().starts_with("///")).collect();
    let forbidden: &[&str] = match parts[..] {
        [connector, "src", ..] if connector.starts_with("connector-") || connector.starts_with("source-") => &MODES,
        ["merge-lake", "src", ..] => &MODES,
        ["merge-core", "src", folder, ..] if !KNOW_MODES.contains(&folder) => &MODES[..1],
        ["src", "files" | "job", ..] => &["clap", "indicatif"],
        ["src", "cli", ..] => &["connector_delta", "connector_iceberg", "inetica"],
        _ => &[],
    };
    let mut faults: Vec<String> =
        forbidden.iter().filter(|word| code.contains(**word)).map(|word| format!("it names {word}")).collect();
    if !text.starts_with("//! ") {
        faults.push("it does not open with its purpose".to_owned());
    }
    faults
}

fn links(path: &Path, text: &str) -> Vec<String> {
    let targets = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
    let is_broken = |target: &&str| {
        let (file, section) = target.split_once('#').unwrap_or((target, ""));
        let page = project_root().join(if file.is_empty() { path.to_owned() } else { path.with_file_name(file) });
        let has_section = |page: String| page.lines().filter_map(anchor).any(|anchor| anchor == section);
        !page.exists() || !section.is_empty() && !fs::read_to_string(page).is_ok_and(has_section)
    };
    targets
        .filter(|target| !target.contains("://"))
        .filter(is_broken)
        .map(|target| format!("{target} leads nowhere"))
        .collect()
}

fn anchor(line: &str) -> Option<String> {
    let title = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    Some(title.chars().filter(|letter| letter.is_alphanumeric() || "-_".contains(*letter)).collect())
}

/// The name, version and licence of everything that a build with these flags links.
fn linked(flags: &str) -> Result<BTreeSet<(String, String, String)>> {
    let tree = output(&mut cargo(&format!("tree --locked --edges normal --prefix none --format {{p}}|{{l}} {flags}")))?;
    let package = |line: &str| {
        let (package, licence) = line.trim_end_matches(" (*)").split_once('|')?;
        let mut words = package.split(' ').map(str::to_owned);
        Some((words.next()?, words.next()?, licence.to_owned()))
    };
    Ok(tree.lines().filter_map(package).collect())
}

fn dependencies() -> Result<Vec<String>> {
    let mut faults = Vec::new();
    let mut forbid = |flags: &str, forbidden: &dyn Fn(&str) -> bool| {
        let found = linked(flags)?.into_iter().filter(|(name, ..)| forbidden(name));
        faults.extend(found.map(|(name, ..)| format!("a build with `{flags}` links {name}")));
        anyhow::Ok(())
    };
    for (feature, _) in CONNECTORS {
        let others = CONNECTORS.iter().filter(|(other, _)| *other != feature).flat_map(|(_, own)| *own);
        let is_foreign = |name: &str| others.clone().chain(&ONLY_ON_REQUEST).any(|other| *other == name);
        forbid(&format!("--package mergesink --no-default-features --features {feature}"), &is_foreign)?;
    }
    forbid("--package mergesink --no-default-features --features job", &|name| ["clap", "indicatif"].contains(&name))?;
    let is_ours = |name: &str| name.starts_with("connector-") || name.starts_with("merge");
    forbid("--package merge-core --all-features", &|name| is_ours(name) && name != "merge-core")?;
    forbid("--package xtask", &is_ours)?;
    forbid("--package mergesink", &|name| ["odbc-sys", "openssl-sys", "tonic"].contains(&name))?;
    forbid("--package mergesink --all-features", &|name| name == "datafusion")?;
    forbid("--package mergesink --no-default-features --features cli,delta", &|name| name.starts_with("datafusion"))?;

    let all = linked("--package mergesink --package mergesink-python --all-features")?;
    let arrows = all.iter().filter(|(name, ..)| name == "arrow-array").count();
    if arrows != 1 {
        faults.push(format!("there are {arrows} versions of Arrow"));
    }
    let unlicensed =
        all.iter().filter(|(name, _, licence)| !is_allowed(licence) && (name.as_str(), licence.as_str()) != UNDER_MPL);
    faults.extend(unlicensed.map(|(name, _, licence)| format!("{name} has the licence `{licence}`")));
    Ok(faults)
}

/// Old crates write `/` for OR.
fn is_allowed(expression: &str) -> bool {
    let is_known = |required: &spdx::LicenseReq| required.license.id().is_some_and(|id| LICENCES.contains(&id.name));
    spdx::Expression::parse_mode(expression, spdx::ParseMode::LAX).is_ok_and(|parsed| parsed.evaluate(is_known))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_check_can_fail() {
        assert!(is_allowed("MIT/Apache-2.0") && is_allowed("GPL-2.0-only OR MIT"));
        assert!(!is_allowed("MIT AND GPL-2.0-only") && !is_allowed(""));
        assert_eq!(source(Path::new("connector-x/src/lib.rs"), "Mode::Cdc").len(), 2);
        assert!(source(Path::new("merge-core/src/modes/mod.rs"), "//! Mode::Cdc").is_empty());
        assert_eq!(source(Path::new("merge-core/src/bind/mod.rs"), "//! Mode::Cdc").len(), 1);
        let page = "[a](writes.md#keys) [b](writes.md#kyes) [c](absent.md)";
        assert_eq!(links(Path::new("docs/any.md"), page).len(), 2);
    }
}
