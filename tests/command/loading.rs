//! The options of reading, dry runs and inference.

use crate::Folder;

fn loaded(csv: impl AsRef<[u8]>, flags: &str) -> Vec<String> {
    let folder = Folder::new();
    folder.save("first.csv", "id,name\n0,first\n").run("write first.csv --to t --mode append");
    folder.save("a.csv", csv).run(&format!("write a.csv --to t --mode overwrite {flags}"));
    folder.rows("t").split_off(1)
}

#[test]
fn each_option_of_csv_is_honoured() {
    for (csv, flags, rows) in [
        ("id:name\n1:'a:''b'\n", "--delimiter : --quote '", &["1,a:'b"][..]),
        ("id,name\n1,\"a\n", "--quote=", &["1,\"\"\"a\""]),
        (
            "id,name\n1,a\\,b\\n\n2,\"\\\"\"\n3,\\N\n",
            "--escape \\ --null-string \\N",
            &["\"", "1,\"a,b", "2,\"\"\"\"", "3,"],
        ),
        ("-- it's \"\nid,name\n--1,a\n2,b\n", "--comment --", &["2,b"]),
        ("name,id\n#a,1\n", "--trim", &["1,#a"]),
        ("id,name\n1,NA\n2,\n3,\"NA\"\n,\n", "--null-string NA", &[",\"\"", "1,", "2,\"\"", "3,NA"]),
        ("1,a\n", "--no-header", &["1,a"]),
        ("a,x,1\n", "--no-header --columns 3,1", &["1,a"]),
        ("a,1\n", "--no-header --column-names name,id", &["1,a"]),
        ("a \"b\nid,x\nid,name\n1,a\n", "--skip-lines 2", &["1,a"]),
        ("id,name\n 1 ,  a \n", "--trim", &["1,a"]),
        (",id,x,y,name\n0,1,x,y,a\n", "--skip-columns 1,3..4", &["1,a"]),
        ("key,Label\n1,a\n", "--rename key=id --rename 2=name", &["1,a"]),
        ("id,name\n1,a\n2,b\n3\n", "--limit 2", &["1,a", "2,b"]),
    ] {
        assert_eq!(loaded(csv, flags), rows, "{flags}");
    }
    assert_eq!(loaded(b"id,name\n1,\x80\xe9\n", "--encoding windows-1252"), ["1,€é"]);
}

#[test]
fn options_that_cannot_hold_are_refused() {
    let folder = Folder::new();
    folder.save("a.jsonl", "{\"id\":1}\n").save("a.csv", "1,2\n").run("write a.jsonl --to t --mode append");
    folder.fails("write a.jsonl --to t --mode append --delimiter ;", 2, &["--delimiter has no use"]);
    folder.fails("write a.csv --to t --mode append --no-header", 1, &["2 columns to match by position"]);
    folder.fails("write a.csv --to t --mode append --no-header --columns 3", 1, &["`3`"]);
    folder.fails("write a.csv --to t --mode append --encoding klingon", 2, &["klingon"]);
    folder.fails("write a.csv --to t --mode append --date-format DD/MM/YYYY", 2, &["strptime"]);
}

#[test]
fn rows_of_text_under_a_narrow_header_are_not_taken_for_a_title() {
    let folder = Folder::new();
    for csv in
        ["name\nSmith, John\nDoe, Jane\n", "id,name\n1,a,x\n2,b,x\n", "city,name\nOslo,Smith,John\nRome,Doe,Jane\n"]
    {
        folder.save("a.csv", csv).fails("write a.csv --to t --mode append", 1, &["line 2", "cells"]);
    }
}

#[test]
fn an_entry_in_the_spellings_of_a_load_gets_their_defaults() {
    let folder = Folder::new();
    let entry = "text_delimiter = '|'\ntext_has_header = 'false'\nname_columns_from_file = 'id,day,at'\nprimary_keys = 'id'\n\
        pk_conflict_predicate_lower = 'at'\ncolumn_formats = '{\"day\": {\"date\": \"%Y.%d.%m\"}}'\nerror_handling = 'skip'\nbad_record_table_name = 'bad'";
    folder.save("a.txt", "1|2024.01.02|5\n1|2024.03.04|7\n2|\\N|1\nshort\n");
    folder
        .save(
            "job.toml",
            format!("to = 'lake'\n[[tables]]\ntable = 't'\ninput = 'a.txt'\nfile_type = 'delimited_text'\n{entry}"),
        )
        .run("run job.toml");
    assert_eq!(folder.rows("lake/t"), ["id,day,at", "1,2024-02-01,5", "2,,1"]);
    assert!(folder.rows("lake/bad")[1].starts_with("4,short,"));
}

#[test]
fn a_dry_run_shows_the_table_that_infer_prints() {
    let folder = Folder::new();
    let late: String = (0..70_000).map(|id| format!("{id};25.03.2024;1,5;{id}\n")).collect();
    folder.save("a.csv", format!("id;day;price;code\n{late};;;\n1;1.4.2024;1.234,25;007\n"));
    let summary = folder.run("write a.csv --to t --mode append --dry-run");
    assert!(summary.contains("70,001 inserted") && summary.contains("1 blank row"), "{summary}");
    assert!(summary.contains("would be created with: id long, day date, price double, code string"), "{summary}");
    assert!(!folder.path("t").exists());
    folder.save("table.json", folder.run("infer a.csv")).save("b.csv", "id,day,price,code\n1,2024-01-01,2,3\n");
    folder.run("write b.csv --to t --mode append --table-def table.json");
    assert_eq!(
        folder.run("read --from t --format jsonl"),
        "{\"id\":1,\"day\":\"2024-01-01\",\"price\":2.0,\"code\":\"3\"}\n"
    );
}

#[test]
fn a_comma_in_every_row_is_not_taken_for_the_separator() {
    assert_eq!(loaded("1\tSmith, Jo\n2\tDoe, Al\n", "--no-header"), ["1,\"Smith, Jo\"", "2,\"Doe, Al\""]);
    assert_eq!(loaded("id;a, b, c\n1;2,5\n", "--by-position"), ["1,\"2,5\""]);
    assert_eq!(loaded("1,\"a;b\"\n2,\"c;d\"\n", "--no-header"), ["1,\"a;b\"", "2,\"c;d\""]);
    let folder = Folder::new();
    folder.save("a.csv", "1;2,5\n2;3,5\n").fails("write a.csv --to t --mode append --no-header", 1, &["--delimiter"]);
    folder.save("a.psv", "id|a,b\n1|c,d\n").run("write a.psv --to t --mode append --rename 2=v");
    assert_eq!(folder.rows("t"), ["id,v", "1,\"c,d\""]);
}

#[test]
fn a_flattened_null_clears_its_members_in_any_batch() {
    let (folder, write) = (Folder::new(), "write a.jsonl --to t --mode upsert --key id --flatten");
    folder.save("a.jsonl", r#"{"id": 1, "a": {"b": 1}, "a_c": 1}"#).run(write);
    folder.save("a.jsonl", r#"{"id": 1, "a": null, "a_c": 2}"#).run(write);
    assert_eq!(folder.rows("t"), ["id,a_b,a_c", "1,,2"]);
    folder.fails(&format!("{write} --delete-missing --limit 1"), 2, &["past the limit"]);
}
