//! What a table remembers, as the command shows and uses it.

use serde_json::{Value, json};

use super::Folder;

impl Folder {
    fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} --json"))).unwrap()
    }
}

#[test]
fn history_and_status_tell_of_each_write() {
    let folder = Folder::new();
    folder.save("a.csv", "id,v\n1,a\n2,b\n").save("b\u{1b}.csv", "id,v\n1,x\n");
    folder.run("write a.csv --to lake --table t --mode upsert --key id --batch-id monday");
    let report = &folder.json("write b\u{1b}.csv --to lake --table t --mode upsert")["tables"][0];
    assert!(report["version"] == 1 && report["seconds"]["commit"].as_f64() > Some(0.0), "{report}");
    let history = folder.json("history --to lake --table t");
    let facts = |write: &Value| {
        json!(["batch_id", "mode", "inputs", "inserted", "updated", "version"].map(|name| &write[name]))
    };
    assert_eq!(history["table"], report["table"]);
    assert_eq!(facts(&history["writes"][0]), json!([null, "type-1", ["b\u{1b}.csv"], 0, 1, 1]));
    assert_eq!(facts(&history["writes"][1]), json!(["monday", "type-1", ["a.csv"], 2, 0, 0]));
    let last = folder.run("history --to lake --table t --limit 1");
    assert!(last.lines().count() == 1 && last.contains("1 updated") && !last.contains('\u{1b}'), "{last}");
    assert!(folder.run("status --to lake --table t --max-age 1h").contains("key id"));
    let too_old = folder.pipe("status --to lake --table t --max-age 1us --json", b"");
    assert_eq!(too_old.status.code(), Some(3));
    assert_eq!(serde_json::from_slice::<Value>(&too_old.stdout).unwrap()["too_old"], true);
    folder.fails("status --to lake --table u", 1, &["no such table"]);
}

#[test]
fn the_report_has_the_warnings() {
    let folder = Folder::new();
    let report = folder.save("a.csv", "op,id\nx,1\n").json("write a.csv --to t --mode merge --key id --op-column op");
    assert!(report["warnings"][0].as_str().unwrap().starts_with("passed over rows"), "{report}");
}

#[test]
fn a_table_without_a_key_still_needs_one() {
    let folder = Folder::new();
    folder.save("a.csv", "id\n1\n").fails("write a.csv --to t --mode upsert", 2, &["--key"]);
    folder.fails("write - --format csv --stream --to t --mode upsert", 2, &["--key"]);
}

#[test]
fn debeziums_events_are_the_same_batch_once_the_table_has_types() {
    let (folder, events) = (Folder::new(), include_str!("../../examples/debezium.jsonl"));
    let write = "write e.jsonl --format debezium --to t --batch-id b";
    folder.save("e.jsonl", events).run(&format!("{write} --key id"));
    assert!(folder.run(write).contains("already applied"));
    folder.save("e.jsonl", events.lines().next().unwrap()).fails(write, 1, &["other rows"]);
}

#[test]
fn a_pipe_that_does_not_replay_is_noticed() {
    let (folder, write) = (Folder::new(), "write - --format csv --stream --batch-id s --to t --mode append");
    assert!(folder.pipe(write, b"id\n1\n2\n").status.success());
    folder.fails_on(write, b"id\n3\n4\n5\n", 1, &["standard input does not start with", "--batch-id"]);
    assert_eq!(folder.rows("t"), ["id", "1", "2"]);
    assert!(folder.run("status --to t").contains("stream s: at 2"));
    assert!(folder.pipe(&format!("{write} --trust-batch-id"), b"id\n01\n02\n3\n").status.success());
    assert_eq!(folder.rows("t"), ["id", "1", "2", "3"]);
}

#[test]
fn tables_that_share_a_rejects_table_each_send_a_reject_once() {
    let folder = Folder::new();
    let table =
        |name: &str| format!("[[tables]]\ntable = '{name}'\ninput = '{name}.csv'\nmode = 'upsert'\nkey = 'id'\n");
    for day in ["1", "2", "2"] {
        let job = format!(
            "to = 'lake'\non_error = 'skip'\nrejects_table = 'bad'\n{}batch_id = 'a'\n{}batch_id = '{day}'",
            table("a"),
            table("b")
        );
        folder.save("a.csv", "id,v\n1,a\n,of a\n").save("b.csv", format!("id,v\n1,a\n,day {day}\n"));
        folder.save("job.toml", job).run("run job.toml");
    }
    let rejects = folder.rows("lake/bad").concat();
    assert_eq!(["of a", "day 1", "day 2"].map(|text| rejects.matches(text).count()), [1; 3]);
}

#[test]
fn a_lost_record_leaves_the_ids_applied() {
    let (folder, write) = (Folder::new(), "write a.csv --to t --mode append --batch-id b");
    folder.save("a.csv", "id\n1\n").run(write);
    std::fs::remove_dir_all(folder.path("t/_mergesink")).unwrap();
    assert!(folder.run(write).contains("already applied"));
    folder.run(&format!("{write} --batch-number 1"));
    assert!(folder.run(write).contains("already applied"));
    assert_eq!(folder.rows("t"), ["id", "1", "1"]);
}

#[test]
fn the_mode_that_needs_an_identity_takes_the_tables() {
    let folder = Folder::new();
    folder.save("a.csv", "email\na\n").save("b.csv", "email\nb\n");
    folder.fails("write a.csv --to t --mode type-1-identity --key email", 2, &["needs an identity column"]);
    folder.run("write a.csv --to t --mode type-1-identity --key email --identity n");
    folder.run("write b.csv --to t --mode type-1-identity");
    assert_eq!(folder.rows("t"), ["email,n", "a,1", "b,2"]);
}
