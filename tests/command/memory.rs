//! Batches that are larger than `--memory-limit` allows in memory.

use std::collections::HashSet;

use crate::Folder;

const KEYS: usize = 12_000;

/// Some 24 MB, in which each key has two rows far apart.
fn large_feed() -> String {
    let padding = "x".repeat(1000);
    let rows = (0..2).flat_map(|round| (0..KEYS).map(move |key| (key, round)));
    rows.fold("code,round,padding\n".to_owned(), |csv, (key, round)| csv + &format!("k{key},{round},{padding}\n"))
}

#[test]
fn a_spilled_batch_keeps_its_order_its_one_commit_and_distinct_identities() {
    let folder = Folder::new();
    folder.save("first.csv", "id,code,round,padding\n5,k7,-1,a\n6,other,1,b\n").save("large.csv", large_feed());
    folder.run("write first.csv --to t --mode append");
    let flags =
        "--mode type-1-identity --key code --identity id --duplicates allow --memory-limit 128MB --threads 2 -v";
    let output = folder.pipe(&format!("write large.csv --to t {flags}"), b"");
    assert!(output.status.success() && String::from_utf8_lossy(&output.stderr).contains("spilled the batch by key"));

    let table = folder.run("read --from t --format csv");
    let rows: Vec<Vec<&str>> = table.lines().skip(1).map(|line| line.split(',').collect()).collect();
    assert!(rows.iter().all(|row| row[2] == "1") && rows.iter().any(|row| row[..2] == ["5", "k7"]));
    assert_eq!([rows.len(), rows.iter().map(|row| row[0]).collect::<HashSet<_>>().len()], [KEYS + 1; 2]);
    folder.fails("read --from t --version 2", 1, &["its latest is 1"]);
}

/// What a write under the least limit says on standard error, with `-v`.
fn limited(folder: &Folder, arguments: &str) -> String {
    let output = folder.pipe(&format!("{arguments} --memory-limit 128MB -v"), b"");
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{log}");
    log
}

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|nth| line(nth) + "\n").collect()
}

#[test]
fn a_narrow_batch_is_divided_once_its_stored_rows_turn_out_wide() {
    let (folder, flags) = (Folder::new(), "--mode type-2 --key id --as-of");
    folder.save(
        "wide.csv",
        "id,v,text\n".to_owned() + &lines(4000, |id| format!("{id},0,{}", format!("x{id:07}").repeat(1000))),
    );
    folder.save("narrow.csv", "id,v\n".to_owned() + &lines(3500, |nth| format!("{},{}", nth + 1000, nth % 3)));
    for table in ["free", "limited"] {
        folder.run(&format!("write wide.csv --to {table} {flags} 2024-01-01"));
    }
    folder.run(&format!("write narrow.csv --to free {flags} 2024-02-01"));
    assert!(
        limited(&folder, &format!("write narrow.csv --to limited {flags} 2024-02-01")).contains("need more memory")
    );
    let rows = folder.rows("limited");
    assert!(rows.len() == 1 + 4000 + 2000 + 500 && rows == folder.rows("free"));
}

#[test]
fn a_snapshot_is_divided_by_the_keys_that_it_deletes() {
    let (folder, long) = (Folder::new(), "k".repeat(1000));
    folder.save("all.csv", "id,v\n".to_owned() + &lines(15_000, |id| format!("{long}{id},0")));
    folder.save("two.csv", format!("id,v\n{long}7,1\nnew,2\n")).run("write all.csv --to t --mode upsert --key id");
    let log = limited(&folder, "write two.csv --to t --mode upsert --key id --delete-missing --max-delete-percent 100");
    assert!(log.contains("need more memory"));
    assert_eq!(folder.rows("t"), ["id,v".to_owned(), format!("{long}7,1"), "new,2".to_owned()]);
}

#[test]
fn a_feeds_events_wait_in_a_file_with_their_order_and_their_late_columns() {
    let (folder, text) = (Folder::new(), "x".repeat(4000));
    let event = |nth: usize| {
        let late = if nth == 4999 { r#","late":1"# } else { "" };
        let after = format!(r#"{{"id":{},"v":{nth},"text":"{text}"{late}}}"#, nth % 2500);
        format!(r#"{{"op":"u","source":{{"connector":"postgresql","table":"t","lsn":{}}},"after":{after}}}"#, nth + 1)
    };
    folder.save("events.jsonl", lines(5000, event)).run("write events.jsonl --to free --format debezium --key id");
    limited(&folder, "write events.jsonl --to limited --format debezium --key id");
    let rows = folder.rows("limited");
    assert!(rows.len() == 2501 && rows.contains(&format!("2499,4999,{text},1")) && rows == folder.rows("free"));
}

#[test]
fn rejects_beyond_memory_reach_their_file_in_order() {
    let folder = Folder::new();
    let bad = lines(12_000, |id| format!("{id},x{}", "y".repeat(400)));
    folder.save("first.csv", "id,v\n1,1\n").save("bad.csv", format!("id,v\n-1,5\n{bad}"));
    folder.run("write first.csv --to t --mode append");
    limited(&folder, "write bad.csv --to t --mode append --on-error skip --max-rejects 20000 --rejects r.csv");
    assert!(folder.run("rejects r.csv") == format!("id,v\n{bad}"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_write_that_cannot_be_divided_stops_at_its_limit_and_changes_nothing() {
    let folder = Folder::new();
    folder.save("first.csv", "id,text\n1,a\n").run("write first.csv --to t --mode upsert --key id");
    folder.save("one-key.csv", "id,text\n".to_owned() + &format!("1,{}\n", "x".repeat(1 << 20)).repeat(160));
    let write = "write one-key.csv --to t --mode upsert --key id --duplicates allow --memory-limit 128MB";
    folder.fails(write, 1, &["memory limit of 128 MiB", "raise --memory-limit"]);
    assert_eq!(folder.run("read --from t --format csv"), "id,text\n1,a\n");
}
