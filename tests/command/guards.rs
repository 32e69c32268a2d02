//! Accidents that would delete rows, or harm what others have stored.

use std::fs;

use crate::Folder;

#[test]
fn an_overwrite_from_files_with_no_rows_needs_allow_empty() {
    let folder = Folder::new();
    folder.save("a.csv", "id,day\n1,mon\n").save("header.csv", "id,day\n").save("none.jsonl", "");
    folder.run("write header.csv --to t --mode overwrite");
    folder.run("write a.csv --to t --mode append");
    for write in ["overwrite", "overwrite --where day=mon", "append --truncate"] {
        for input in ["header.csv", "none.jsonl"] {
            folder.fails(&format!("write {input} --to t --mode {write}"), 1, &["no rows", "--allow-empty"]);
        }
    }
    assert_eq!(folder.rows("t"), ["id,day", "1,mon"]);
    folder.run("write header.csv --to t --mode overwrite --allow-empty");
    assert_eq!(folder.rows("t"), ["id,day"]);
}

#[test]
fn a_delta_tables_own_files_are_no_input() {
    let folder = Folder::new();
    for value in ["old", "new"] {
        folder
            .save("a.csv", format!("id,v\n1,{value}\n"))
            .run("write a.csv --to source --mode overwrite --partition-by id");
    }
    let file = fs::read_dir(folder.path("source/id=1")).unwrap().next().unwrap().unwrap().file_name();
    for input in ["source/id=1", "source/*/*.parquet", &format!("source/id=1/{}", file.display())] {
        folder.fails(&format!("write {input} --to t --mode append"), 1, &["it is a Delta table"]);
    }
    folder.run("write source --to live --mode append");
    assert_eq!(folder.rows("live"), ["id,v", "1,new"]);
    folder.save("source/own.csv", "id\n1\n").run("write source/*.csv --to t --mode append");
}

#[test]
fn no_table_is_created_among_other_files() {
    let folder = Folder::new();
    folder.save("a.csv", "id\n1\n").save("data/2025/old.parquet", "rows");
    folder.fails("write a.csv --to data --mode append", 2, &["2025/old.parquet", "empty folder"]);
    assert!(!folder.path("data/_delta_log").exists());
    let of_killed_write = "t/part-61e327e5-1ca2-480f-983b-aa79c4ef58a8.snappy.parquet";
    folder.save("t/.gitkeep", "x").save("t/README.md", "x").save(of_killed_write, "x");
    folder.run("write a.csv --to t --mode append");
}

#[test]
fn a_vacuum_keeps_parquet_files_that_are_older_than_the_table() {
    let folder = Folder::new();
    for _ in 0..2 {
        folder.save("a.csv", "id\n1\n").run("write a.csv --to t --mode overwrite");
    }
    let older = fs::File::create(folder.path("t/2025.parquet")).unwrap();
    older.set_modified(std::time::SystemTime::UNIX_EPOCH).unwrap();
    // The first write's data file, and its file of the record.
    assert!(folder.run("compact --to t --vacuum --retain-hours 0 --force").contains("deleted 2 files "));
    assert!(folder.path("t/2025.parquet").exists());
}

#[test]
fn a_damaged_log_is_not_vacuumed() {
    const COMMIT: &str = "t/_delta_log/00000000000000000001.json";
    const VACUUM: &str = "compact --to t --vacuum --retain-hours 0 --force";
    let folder = Folder::new();
    for id in 1..=3 {
        folder.save("a.csv", format!("id\n{id}\n")).run("write a.csv --to t --mode append");
    }
    let whole = fs::read_to_string(folder.path(COMMIT)).unwrap();
    for damaged in ["\n", whole.lines().next().unwrap(), &whole[..whole.len() - 9], ""] {
        folder.save(COMMIT, damaged).fails(VACUUM, 1, &["log"]);
    }
    for command in ["read --from t", "write a.csv --to t --mode append"] {
        folder.fails(command, 1, &["00001.json is empty"]);
    }
    fs::remove_file(folder.path(COMMIT)).unwrap();
    folder.fails(VACUUM, 1, &["log"]);
    assert_eq!(folder.save(COMMIT, r#"{"commitInfo":{}}"#).rows("t"), ["id", "1", "3"]);
    assert_eq!(folder.save(COMMIT, &whole).rows("t"), ["id", "1", "2", "3"]);

    // A checkpoint has now passed the damage.
    folder.save(COMMIT, whole.lines().next().unwrap());
    (3..=10).for_each(|_| drop(folder.run("write a.csv --to t --mode append")));
    folder.fails(VACUUM, 1, &["00001.json is cut off"]);
}

#[test]
fn a_connection_string_becomes_no_folder() {
    let folder = Folder::new();
    folder.save("a.csv", "id\n1\n");
    for to in ["'postgres://app:pw@db/shop'", "Server=db;Uid=app;Pwd=pw", "file:///tmp/t?mode=ro"] {
        folder.fails(&format!("write a.csv --to {to} --table t --mode append"), 2, &[]);
        folder.save("jobs/job.toml", format!("to = \"{to}\"\n[[tables]]\ninput = '../a.csv'\nmode = 'append'\n"));
        folder.fails("run jobs/job.toml", 2, &[]);
    }
    assert_eq!([folder.path(""), folder.path("jobs")].map(|path| fs::read_dir(path).unwrap().count()), [2, 1]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_command_whose_output_is_lost_fails() {
    let folder = Folder::new();
    folder
        .save("a.csv", "id,v\n1,a\n,b\n")
        .run("write a.csv --to t --mode upsert --key id --on-error skip --rejects r.csv");
    let on_full_disk = |arguments: &str| {
        let output = folder.command(arguments).stdout(fs::File::create("/dev/full").unwrap()).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{arguments}");
        String::from_utf8(output.stderr).unwrap()
    };
    for arguments in ["rejects r.csv", "infer a.csv", "check t", "read --from t", "completions bash", "--help"] {
        assert!(on_full_disk(arguments).contains("cannot print"));
    }
    assert!(on_full_disk("write a.csv --to lake --table u --mode append --json").contains("already committed: u"));
}
