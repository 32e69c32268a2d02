//! Compares the public API with its snapshot. It reads rustdoc's pages, since rustdoc's JSON needs a nightly Rust.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result, ensure};

use crate::process::{cargo, project_root, run as check, target_folder};

const SNAPSHOT: &str = "tests/promises/api.txt";
const CRATES: [&str; 7] = [
    "connector_delta",
    "connector_jdbc",
    "connector_kinetica",
    "connector_snowflake",
    "merge_cloud",
    "merge_core",
    "mergesink",
];

#[derive(clap::Args, Default)]
pub(crate) struct Arguments {
    /// Add what is new to the snapshot
    #[arg(long)]
    update: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    check(cargo("doc --locked --workspace --all-features --no-deps").env("RUSTDOCFLAGS", "-D warnings"))?;
    let (now, path) = (current()?, project_root().join(SNAPSHOT));
    let promised: BTreeSet<String> = fs::read_to_string(&path)?.lines().map(str::to_owned).collect();
    let lines = |lines: &mut dyn Iterator<Item = &String>| lines.map(|line| format!("{line}\n")).collect::<String>();
    let (gone, new) = (lines(&mut promised.difference(&now)), lines(&mut now.difference(&promised)));
    ensure!(gone.is_empty(), "released programs may use these, which are gone or changed:\n{gone}");
    ensure!(new.is_empty() || arguments.update, "to promise these for good, run `cargo xtask api --update`:\n{new}");
    if arguments.update {
        fs::write(path, lines(&mut now.iter()))?;
    }
    Ok(())
}

fn current() -> Result<BTreeSet<String>> {
    let (mut lines, mut described) = (BTreeSet::new(), BTreeSet::new());
    for name in CRATES {
        let folder = target_folder().join("doc").join(name);
        let read = |page: &str| fs::read_to_string(folder.join(page)).with_context(|| format!("no page {name}/{page}"));
        let reexports = read("index.html")?;
        lines
            .extend(between(&reexports, "<code>pub use ", "</code>").map(|item| format!("{name}: use {}", text(item))));
        let list = read("all.html")?;
        for link in between(&list, "<li><a href=\"", "</a>").filter(|link| !link.starts_with('#')) {
            let (page, item) = link.split_once("\">").context("rustdoc's list has changed")?;
            let members = members(&read(page)?);
            // A re-exported type is described where it is first met.
            let shown = if described.insert(members.clone()) { &members[..] } else { &members[..1] };
            lines.extend(shown.iter().map(|member| format!("{name}::{item}: {member}")));
        }
    }
    Ok(lines)
}

/// The declaration line by line, then methods and trait implementations.
fn members(page: &str) -> Vec<String> {
    let own = page.split("id=\"blanket-implementations\"").next().unwrap_or(page);
    let own = own.split("id=\"implementors\"").next().unwrap_or(own);
    let declaration = between(own, "<pre class=\"rust item-decl\">", "</pre>").next().unwrap_or_default();
    let declaration = between(declaration, "<summary", "</summary>")
        .fold(declaration.to_owned(), |whole, toggle| whole.replace(toggle, ">"));
    let is_trait = declaration.contains("pub trait ");
    let mut members: Vec<String> = match declaration.contains("fn ") {
        true if is_trait => declaration.lines().take(1).map(text).collect(),
        true => vec![text(&declaration)],
        false => declaration.lines().map(text).filter(|line| line.len() > 1).collect(),
    };
    let (inherent, of_traits) = own.split_at(own.find("id=\"trait-implementations\"").unwrap_or(own.len()));
    for section in inherent.split("<section id=\"").skip(1) {
        let required = if section.starts_with("tymethod.") { "required " } else { "" };
        members.extend(
            between(section, "<h4 class=\"code-header\">", "</h4>").map(|header| required.to_owned() + &text(header)),
        );
    }
    let implemented = between(of_traits, "<h3 class=\"code-header\">", "</h3>").map(text);
    let is_incidental =
        |header: &String| ["Freeze", "Unwind", "Unpin", "Structural", "!"].iter().any(|name| header.contains(name));
    members.extend(implemented.filter(|header| !is_incidental(header)));
    members
}

fn between<'a>(page: &'a str, start: &'a str, end: &'a str) -> impl Iterator<Item = &'a str> {
    page.split(start).skip(1).filter_map(move |rest| Some(rest.split_once(end)?.0))
}

/// Without tags, and on one line however rustdoc has wrapped it.
fn text(html: &str) -> String {
    let html = html.replace("<div", " <div");
    let plain: String = html.split('<').map(|piece| piece.split_once('>').map_or(piece, |(_, after)| after)).collect();
    let plain = plain.split_whitespace().collect::<Vec<_>>().join(" ");
    let replacements = [("&lt;", "<"), ("&gt;", ">"), ("&amp;", "&"), ("( ", "("), (", )", ")")];
    replacements.iter().fold(plain, |plain, (from, to)| plain.replace(from, to))
}
