//! `check`, `completions` and `--version`.

use crate::Folder;

#[test]
fn check_says_what_is_supported_and_changes_nothing() {
    let folder = Folder::new();
    let answer = folder.run("check lake");
    assert!(answer.contains("missing types: time\n") && answer.contains("table: none"), "{answer}");
    assert!(!folder.path("lake").exists());

    folder.save("rows.csv", "id,v\n1,a\n").run("write rows.csv --to lake --table t --mode append");
    assert!(folder.run("check lake --table t --json").contains(r#""columns":["id","v"]"#));
    folder.fails("check lake -o delta.apendOnly=true", 2, &["delta.appendOnly"]);
    folder.fails("check oracle://user:secret@host", 2, &["no connector for `oracle:`"]);
}

#[test]
fn the_command_describes_itself() {
    let folder = Folder::new();
    assert!(folder.run("completions zsh").contains("(append overwrite "));
    assert_eq!(folder.run("--version").trim(), concat!("mergesink ", env!("CARGO_PKG_VERSION")));
}
