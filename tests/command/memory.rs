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
