//! Bad rows that are set aside.

use crate::Folder;

const SKIP: &str = "--to lake --table t --mode append --on-error skip";

fn with_table() -> Folder {
    let folder = Folder::new();
    folder.save("first.csv", "name,n\nfirst,0\n").run("write first.csv --to lake --table t --mode append");
    folder
}

#[test]
fn rejected_lines_are_safe_in_a_spreadsheet_and_come_back_exactly() {
    let (folder, bad) = (with_table(), "=cmd();x\n'quoted;x\n\"two\r\nlines\"\"\";x\nshort\n\"stray\"quote;1\n");
    folder.save("a.csv", format!("name;n\ngood;1\n{bad}last;2\n"));
    let summary = folder.run(&format!("write a.csv {SKIP} --rejects bad.csv"));
    assert!(summary.contains("2 inserted") && summary.contains("5 rows rejected into bad.csv"), "{summary}");
    let file = std::fs::read_to_string(folder.path("bad.csv")).unwrap();
    assert!(
        file.starts_with("line_number,line_rejected,error_message,file_name") && file.contains("\n3,\"'=cmd();x\","),
        "{file}"
    );
    assert!(file.contains("\n7,\"short\",\"a.csv line 7: the row has 1 cells"), "{file}");
    assert_eq!(folder.run("rejects bad.csv"), format!("name;n\n{bad}"));

    folder.save(
        "mended.csv",
        folder.run("rejects bad.csv").replace(";x", ";3").replace("short", "short;3").replace("\"quote", "\""),
    );
    folder.run("write mended.csv --to lake --table t --mode append");
    assert_eq!(folder.run("read --from lake/t --format jsonl").lines().count(), 8);
}

#[test]
fn bad_lines_of_json_and_rows_of_binary_files_are_kept_as_json() {
    let folder = with_table();
    folder
        .save("a.jsonl", "{\"n\": 1}\n{\"n\": \"x\"}\n{\"n\": \n{\"n\": 2}\n")
        .run(&format!("write a.jsonl {SKIP} --rejects bad.csv"));
    assert_eq!(folder.run("rejects bad.csv"), "{\"n\": \"x\"}\n{\"n\":\n");
    folder.save("b.csv", "n\n1.5\n").run("write b.csv --to u --mode append");
    folder
        .save("b.parquet", folder.bytes("read --from u --format parquet"))
        .run(&format!("write b.parquet {SKIP} --rejects bad.csv"));
    assert_eq!(folder.run("rejects bad.csv --file b.parquet"), "{\"n\":1.5}\n");
}

#[test]
fn rejects_are_never_without_a_place_and_never_overwrite_other_files() {
    let folder = with_table();
    folder.save("a.csv", "name,n\na,x\nb,1\n");
    folder.fails(&format!("write a.csv {SKIP} --rejects a.csv"), 2, &["no reject file"]);
    folder.fails(&format!("write a.csv {SKIP} --rejects absent/bad.csv"), 1, &["cannot write"]);
    assert_eq!(folder.rows("lake/t").len(), 2);
    assert!(folder.run(&format!("write a.csv {SKIP}")).contains("rejected into rejects-"));
}

#[test]
fn a_repeated_batch_keeps_its_rejects_and_does_not_double_them() {
    let (folder, write) =
        (with_table(), format!("write a.csv {SKIP} --rejects bad.csv --rejects-table bad --batch-id a"));
    folder.save("a.csv", "name,n\na,x\nb,1\n").run(&write);
    folder.run(&write);
    assert_eq!((folder.rows("lake/bad").len(), folder.run("rejects bad.csv").as_str()), (2, "name,n\na,x\n"));
}

#[test]
fn a_stream_adds_to_its_reject_file() {
    let (folder, write) =
        (with_table(), format!("write - --format csv --stream --batch-id s {SKIP} --rejects bad.csv"));
    for input in ["name,n\na,x\nb,1\n", "name,n\na,x\nb,1\nshort\nc,2\n"] {
        assert!(folder.pipe(&write, input.as_bytes()).status.success());
    }
    assert_eq!((folder.rows("lake/t").len(), folder.run("rejects bad.csv").as_str()), (4, "name,n\na,x\nshort\n"));
}

#[test]
fn a_reject_file_never_becomes_input_and_survives_a_dry_run() {
    let folder = with_table();
    folder
        .save("in/day=1/a.csv", "name,n\na,x\n")
        .save("in/day=2/a.csv", "name,n\nb,x\n")
        .save("a.txt", "name,n\nc,1\n");
    for input in ["in", "in/*.csv"] {
        folder.fails(&format!("write {input} {SKIP} --rejects in/bad.csv"), 2, &["would be read as input"]);
    }
    folder.run(&format!("write in {SKIP} --schema ignore --rejects in/_bad.csv"));
    folder.run(&format!("write a.txt --format csv {SKIP} --dry-run --rejects in/_bad.csv"));
    folder.fails("rejects in/_bad.csv", 2, &["different values", "--file"]);
    assert_eq!(folder.run("rejects in/_bad.csv --file day=2/a.csv"), "name,n\nb,x\n");
    assert_eq!(folder.run("rejects in/_bad.csv --into mended"), "mended/day=1/1.csv\nmended/day=2/2.csv\n");
    assert!(folder.save("b.csv", "name,n\nd,x\n").run(&format!("write *.csv {SKIP}")).contains("into _rejects-"));
}

#[test]
fn a_later_write_adds_to_the_file_under_its_own_header() {
    let (folder, write) = (with_table(), format!("write - {SKIP} --rejects bad.csv --format"));
    let inputs =
        [("csv", "name,n\na,x\n"), ("csv", "name,n\nb,1\n"), ("jsonl", "{\"n\":\"y\"}\n"), ("csv", "name,n\nc,z\n")];
    for (format, input) in inputs {
        assert!(folder.pipe(&format!("{write} {format}"), input.as_bytes()).status.success());
    }
    folder.fails("rejects bad.csv", 2, &["different headers", "--into"]);
    let saved = folder.run("rejects bad.csv --into mended");
    let texts: Vec<_> = saved.lines().map(|path| std::fs::read_to_string(folder.path(path)).unwrap()).collect();
    assert_eq!(texts, ["name,n\na,x\nc,z\n", "{\"n\":\"y\"}\n"]);
    #[cfg(unix)]
    for path in ["bad.csv", "mended/2.jsonl"] {
        assert_eq!(std::os::unix::fs::MetadataExt::mode(&folder.path(path).metadata().unwrap()) & 0o777, 0o600);
    }
}

#[test]
fn a_row_that_a_kill_has_torn_is_taken_off() {
    let (folder, write) = (with_table(), format!("write a.csv {SKIP} --rejects bad.csv"));
    folder.save("a.csv", "name,n\n\"a\n\"\"\",x\n").run(&write);
    let (whole, first) = (std::fs::read(folder.path("bad.csv")).unwrap(), folder.run("rejects bad.csv"));
    folder.save("a.csv", "name,n\nb,y\n");
    for torn in ["3", "3,\"c", "3,\"c\",", "3,\"c\",\"why\",\"a.csv\",\"nam"] {
        assert_eq!(folder.save("bad.csv", [&whole, torn.as_bytes()].concat()).run("rejects bad.csv"), first);
        folder.save("bad.csv", [&whole, torn.as_bytes()].concat()).run(&write);
        assert_eq!(folder.run("rejects bad.csv"), format!("{first}b,y\n"));
    }
    // An editor may only have dropped the last line break.
    folder.save("bad.csv", whole.trim_ascii_end()).run(&write);
    assert_eq!(folder.run("rejects bad.csv"), format!("{first}b,y\n"));
}

#[test]
fn a_file_that_an_editor_has_damaged_loses_nothing() {
    let (folder, write) = (with_table(), format!("write a.csv {SKIP} --rejects bad.csv"));
    folder.save("a.csv", "name,n\npipe,x\nb,y\n").run(&write);
    let whole = std::fs::read_to_string(folder.path("bad.csv")).unwrap();
    for edited in [whole.replacen("pipe", "5\" pipe", 1), whole.replace('\n', "\r")] {
        folder.save("bad.csv", &edited).pipe("rejects bad.csv", b"");
        folder.fails(&write, 1, &["bad.csv", "not closed"]);
        assert_eq!(std::fs::read_to_string(folder.path("bad.csv")).unwrap(), edited);
    }
}

#[test]
fn only_the_folders_below_the_input_count_as_columns() {
    let folder = with_table();
    folder.save("day=1/a.csv", "name,n\na,x\n").save("day=2/shop=7/a.csv", "name,n\nb,x\n");
    folder.run(&format!("write day=1/a.csv {SKIP} --rejects bad.csv"));
    assert_eq!(folder.run("rejects bad.csv"), "name,n\na,x\n");
    folder.run(&format!("write day=2/*/*.csv {SKIP} --schema ignore --rejects bad.csv"));
    assert_eq!(folder.run("rejects bad.csv --into mended"), "mended/1.csv\nmended/shop=7/2.csv\n");
}

#[test]
fn rejects_of_another_table_do_not_hold_an_overwrite_up() {
    let folder = with_table();
    folder.save("a.csv", "name,n\na,x\nb,y\n").run(&format!("write a.csv {SKIP} --rejects bad.csv"));
    folder
        .save("b.csv", "region\nnorth\n")
        .run("write b.csv --to u --mode overwrite --on-error skip --rejects bad.csv");
}

#[test]
fn mended_rejects_cannot_replace_the_good_rows() {
    for flags in ["--mode overwrite --rejects bad.csv", "--mode upsert --key name --delete-missing"] {
        let (folder, flags) = (with_table(), format!("--to lake --table t --on-error skip {flags}"));
        folder.save("a.csv", "name,n\na,10\nb,2O\nb,2O\n").save("mended.csv", "name,n\nb,20\nc,20\n");
        folder.run(&format!("write a.csv {flags}"));
        folder.run(&format!("write a.csv {flags}"));
        folder.fails(&format!("write mended.csv {flags}"), 1, &["--mended"]);
        folder.run(&format!("write mended.csv {flags} --mended"));
        assert_eq!(folder.rows("lake/t"), ["name,n", "a,10", "b,20", "c,20"]);
    }
}

#[test]
fn a_rejects_table_holds_no_column_that_is_left_out() {
    for flags in ["--skip-columns ssn", "--columns name,n", "--schema ignore"] {
        let folder = with_table();
        folder.save("a.csv", "name,ssn,n\na,111-11,x\nb,222-22\n");
        let summary = folder.run(&format!("write a.csv {SKIP} --rejects-table bad {flags}"));
        let table = folder.run("read --from lake/bad --format jsonl");
        assert!(table.contains(r#"{\"name\":\"a\",\"n\":\"x\"}"#) && table.lines().count() == 2, "{table}");
        assert!(!table.contains("111") && !table.contains("222"), "{table}");
        // The line that cannot be split is kept all the same.
        let file = summary.split([' ', ';']).find(|word| word.starts_with("rejects-")).unwrap();
        assert_eq!(folder.run(&format!("rejects {file}")), "name,ssn,n\nb,222-22\n");
    }
}
