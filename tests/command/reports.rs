//! CSV as reports, spreadsheets and databases save it: the plain reading, or a refusal that names its flag.

use super::Folder;

const WRITE: &str = "write a.csv --to t --mode append";

fn loaded(csv: impl AsRef<[u8]>, flags: &str) -> Vec<String> {
    let folder = Folder::new();
    folder.save("a.csv", csv).run(format!("{WRITE} {flags}").trim_end());
    folder.rows("t")[1..].to_vec()
}

fn refused(csv: impl AsRef<[u8]>, texts: &[&str]) {
    let folder = Folder::new();
    folder.save("a.csv", csv).fails(WRITE, 1, texts);
    assert!(!folder.path("t").exists());
}

#[test]
fn a_row_of_totals_is_no_data() {
    assert_eq!(loaded("id;amount\n1;1.000,5\n2;20\nSumme:;1.020,50\n;\n", ""), ["1,1000.5", "2,20.0"]);
    assert_eq!(loaded("name,country,staff\nShell,NL,9\nTotal,FR,7\n", ""), ["Shell,NL,9", "Total,FR,7"]);
    for last in ["Total,31", ",30"] {
        refused(format!("name,amount\na,10\nb,20\n{last}\n"), &["totals", "--skip-footer 1"]);
    }
    assert_eq!(loaded("name,amount\na,10\nTotal,10\n", "--skip-footer 0"), ["Total,10", "a,10"]);
    assert_eq!(loaded("name,amount\na,10\n\n1 row selected\nEnd\n", "--skip-footer 2"), ["a,10"]);
}

#[test]
fn a_header_is_known_where_it_repeats_and_missed_where_it_lacks() {
    assert_eq!(loaded("id,v\n1,a\n\u{feff}id,v\n2,b\n", ""), ["1,a", "2,b"]);
    refused("id\n1\nid\n2\n", &["line 3", "header again"]);
    refused("1,Oslo,2026-01-01\n2,Lima,2026-01-02\n", &["line 1", "--no-header"]);
    refused("name,,\nContoso,Oslo,NO\nFabrikam,Lima,PE\n", &["no name in the header"]);
    assert_eq!(loaded("city,2025,2026\nOslo,7,8\n", ""), ["Oslo,7,8"]);
    assert_eq!(loaded("0,1\n7,8\n", "--skip-lines 0"), ["7,8"]);
}

#[test]
fn a_point_in_a_file_of_semicolons_may_group_digits() {
    refused("id;pieces\n1;2.000\n2;800\n", &["\"2.000\"", "--decimal-mark"]);
    assert_eq!(loaded("kg;price\n2.125;7.5\n", ""), ["2.125,7.5"]);
    assert_eq!(loaded("id,kg\n1,2.125\n", ""), ["1,2.125"]);
}

#[test]
fn the_escapes_of_mysql_are_read_or_asked_about() {
    let outfile = "id\tv\n1\t\\N\n2\ta\\0b\\Z\n";
    refused(outfile, &["line 2", "--null-string"]);
    refused(format!("id\tv\n{}2\t\\N\n", "1\ta\n".repeat(200)), &["line 202", "--null-string"]);
    assert_eq!(loaded(outfile, "--null-string \\N --escape \\"), ["1,", "2,a\0b\x1a"]);
}

#[test]
fn bytes_that_are_no_text_are_refused_in_any_encoding() {
    refused(b"\xff\xfei\0d\0\n\0\x00\xd8\n\0", &["UTF-16LE"]);
    let folder = Folder::new();
    folder.save("a.csv", b"id\n\x82\n").fails(&format!("{WRITE} --encoding shift_jis"), 1, &["Shift_JIS"]);
    folder.save("in/day=%FF/a.csv", "id\n1\n").fails("write in --to t --mode append", 1, &["not UTF-8"]);
}

#[test]
fn the_spelling_of_bytes_is_not_guessed() {
    let folder = Folder::new();
    folder
        .save("def.json", r#"{"type": "struct", "fields": [{"name": "raw", "type": "binary"}]}"#)
        .save("a.csv", "raw\nCAFE\n");
    folder.fails(&format!("{WRITE} --table-def def.json"), 1, &["line 2", "--bytes"]);
    for spelling in ["hex", "base64", "text"] {
        folder.run(&format!("{WRITE} --table-def def.json --bytes {spelling}"));
    }
    assert_eq!(folder.rows("t")[1..], ["\\x080144", "\\x43414645", "\\xcafe"]);
}

#[test]
fn a_folder_counts_however_its_file_is_named() {
    let folder = Folder::new();
    folder.save("a.csv", "id\n1\n").run("write a.csv --to without --mode append");
    folder.save("day=2026-01-31/a.csv", "id\n2\n");
    for table in ["t", "without"] {
        folder.run(&format!("write day=2026-01-31/a.csv --to {table} --mode append"));
    }
    assert_eq!(
        (folder.rows("t").join(" "), folder.rows("without").join(" ")),
        ("id,day 2,2026-01-31".into(), "id 1 2".into())
    );
}

#[test]
fn rows_that_look_like_nothing_or_like_the_header_are_copied() {
    let folder = Folder::new();
    folder
        .save("a.jsonl", "{\"a\":\"a\",\"b\":\"b\"}\n{\"a\":null,\"b\":null}\n")
        .run("write a.jsonl --to source --mode append");
    folder.fails("read --from source --format csv", 2, &["--null-string"]);
    folder.save("a.csv", folder.bytes("read --from source --format csv --null-string="));
    assert!(folder.run(&format!("{WRITE} --null-string=")).contains("2 inserted"));
}

#[test]
fn a_remedy_names_only_options_that_help() {
    let folder = Folder::new();
    folder.save("a.csv", "id\n1\n").run(WRITE);
    let message = folder.save("a.csv", "id\nA1\n").fails(WRITE, 1, &["--null-string"]);
    assert!(!message.contains("--schema") && !message.contains("--round"), "{message}");
    folder.save("a.csv", "id\n1.5\n").fails(WRITE, 1, &["--schema evolve", "--round"]);
}

#[test]
fn stated_limits_hold() {
    refused(format!("id,v\n1,2\n{}x\n", ",".repeat(30_000)), &["line 3", "10000 cells"]);
    assert_eq!(loaded(format!("id{0}\n1{0}\n", ",".repeat(16_383)), ""), ["1"]);
    let field = |name: String, kind: &str| format!(r#"{{"name": "{name}", "type": {kind}}}"#);
    let wide: Vec<String> = (0..=10_000).map(|nth| field(format!("c{nth}"), "\"long\"")).collect();
    let deep = r#"{"type": "array", "elementType": "#.repeat(65) + "\"long\"" + &"}".repeat(65);
    for (fields, cause) in [(wide.join(","), "10000 columns"), (field("id".to_owned(), &deep), "64 deep")] {
        let folder = Folder::new();
        folder.save("a.csv", "id\n1\n").save("def.json", format!(r#"{{"type": "struct", "fields": [{fields}]}}"#));
        folder.fails(&format!("{WRITE} --table-def def.json"), 2, &[cause]);
    }
}

#[test]
fn a_row_of_units_is_not_taken_for_data() {
    let csv = "id,weight,price\n,kg,$\n1,2,3\n4,5,6\n";
    refused(csv, &["line 2", "units", "--skip-lines 2 --no-header"]);
    assert_eq!(loaded(csv, "--skip-lines 2 --no-header --column-names id,weight,price"), ["1,2,3", "4,5,6"]);
    assert_eq!(loaded(csv, "--skip-lines 0").len(), 3);
    assert_eq!(loaded("name,weight,price\nAnn,n/a,n/a\nBob,2,3\nCy,5,6\n", "").len(), 3);
}

#[test]
fn python_s_nan_is_named() {
    for word in ["NaN", "Infinity", "-Infinity"] {
        let folder = Folder::new();
        folder.save("a.jsonl", format!("{{\"x\": {word}}}\n"));
        folder.fails("write a.jsonl --to t --mode append", 1, &["is no JSON value", "put it in quotes"]);
    }
}
