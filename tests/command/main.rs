//! The command, run as users run it.

#![allow(clippy::unwrap_used, reason = "a failed step should fail its test")]

mod bad_input;
mod check;
mod debezium;
mod feeds;
mod formats;
mod guards;
mod jobs;
mod loading;
mod memory;
mod record;
mod rejects;
mod reports;
mod secrets;
mod streams;
mod watched_files;
mod whole_input;

use std::fs;
use std::io::Write as _;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;

/// An empty working folder.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn save(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    /// `arguments` are separated by spaces.
    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_mergesink"));
        command.args(arguments.split(' ')).current_dir(self.0.path()).env("DAY", "monday").env("NOTHING", "");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn pipe(&self, arguments: &str, input: &[u8]) -> Output {
        let mut child = self.command(arguments).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        child.wait_with_output().unwrap()
    }

    fn bytes(&self, arguments: &str) -> Vec<u8> {
        let output = self.pipe(arguments, b"");
        assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    fn run(&self, arguments: &str) -> String {
        String::from_utf8(self.bytes(arguments)).unwrap()
    }

    /// Expects this exit code, and a message with all of these texts.
    fn fails(&self, arguments: &str, code: i32, texts: &[&str]) -> String {
        self.fails_on(arguments, b"", code, texts)
    }

    fn fails_on(&self, arguments: &str, input: &[u8], code: i32, texts: &[&str]) -> String {
        let output = self.pipe(arguments, input);
        let message = String::from_utf8_lossy(&output.stderr).into_owned();
        assert_eq!(output.status.code(), Some(code), "{arguments}: {message}");
        assert!(
            texts.iter().all(|text| message.contains(text)) && !message.contains("panicked"),
            "{arguments}: {message}"
        );
        message
    }

    /// A table as CSV lines: the header, then the sorted rows.
    fn rows(&self, table: &str) -> Vec<String> {
        let mut lines: Vec<String> =
            self.run(&format!("read --from {table} --format csv")).lines().map(str::to_owned).collect();
        lines[1..].sort();
        lines
    }
}

#[test]
fn the_readme_example_merges_its_feed() {
    let folder = Folder::new();
    folder.save("orders.csv", include_str!("../../examples/orders.csv"));
    let write = "write orders.csv --to lake/orders --mode cdc --key id --op-column op --batch-id first";
    assert!(folder.run(write).contains("(created): 7 rows received, 3 inserted, 0 updated, 0 deleted"));
    assert!(include_str!("../../README.md").contains(&folder.run("read --from lake/orders")));
    assert!(folder.run(write).contains("--reapply"));
}

#[test]
fn the_summary_explains_rows_that_changed_nothing() {
    let folder = Folder::new();
    folder.save("a.csv", "op,id\nu,1\nx,2\n");
    let summary = folder.run("write a.csv --to t --mode merge --key id --op-column op");
    assert!(
        summary.contains("1 key changed nothing; if the feed replays or starts mid-stream, add --upsert")
            && summary.contains("1 row passed over"),
        "{summary}"
    );
}

#[test]
fn json_reports_success_and_failure() {
    let folder = Folder::new();
    folder.save("a.csv", "id\n1\n1\n");
    let json = |arguments| serde_json::from_slice::<serde_json::Value>(&folder.pipe(arguments, b"").stdout).unwrap();
    let report = json("write a.csv --to lake --table db.t --mode append --json");
    assert_eq!((&report["tables"][0]["table"], &report["tables"][0]["inserted"]), (&"db.t".into(), &2.into()));
    assert_eq!(folder.rows("lake/db/t"), ["id", "1", "1"]);
    assert_eq!(json("write a.csv --to u --mode upsert --key id --json")["error"]["kind"], "duplicate_key");
}

#[test]
fn a_table_name_cannot_leave_the_lake() {
    let folder = Folder::new();
    folder.save("a.csv", "id\n1\n").run(r#"write a.csv --to lake --table ".."."../x" --mode append"#);
    assert!(folder.path("lake/_x2E__x2E_/.._x2F_x/_delta_log").exists());
}

#[test]
fn flags_for_order_drift_and_slices_reach_the_write() {
    let folder = Folder::new();
    folder.save("a.csv", "kind,id,v,at\nc,1,a,5\nc,2,a,5\n").save("b.csv", "kind,id,v,at,more\nc,1,b,4,x\nc,2,?,6,x\n");
    let write =
        "--to t --mode cdc --upsert --key id --op-column kind --op-map c=i,x=d --sequence at --unchanged-value ?";
    folder.run(&format!("write a.csv {write}"));
    // In order, the late row would have left its cell of the new column.
    let any_order = write.replace("--to t", "--to late");
    folder.run(&format!("write a.csv {any_order}"));
    folder.run(&format!("write b.csv {any_order} --schema evolve"));
    assert_eq!(folder.rows("late"), ["id,v,at,more", "1,a,5,x", "2,a,6,x"]);
    let summary = folder.run(&format!("write b.csv {write} --schema evolve --in-order"));
    assert!(summary.contains("1 row passed over: older") && summary.contains("columns added: more"), "{summary}");
    assert_eq!(folder.rows("t"), ["id,v,at,more", "1,a,5,", "2,a,6,x"]);
    folder.save("c.csv", "id\n3\n").run("write c.csv --to t --mode overwrite --where at=5");
    assert_eq!(folder.rows("t"), ["id,v,at,more", "2,a,6,x", "3,,5,"]);
    folder.fails(
        "write c.csv --to t --mode upsert --key id --delete-missing --max-delete-percent 49.5",
        1,
        &["1 of 2"],
    );
}
