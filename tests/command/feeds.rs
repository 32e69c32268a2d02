//! The feeds of wal2json, Maxwell, Canal and AWS DMS, and the order of a feed's files.

use super::Folder;

/// Both were printed by wal2json 2.5 on PostgreSQL 15, for the same statements.
const WAL2JSON: [&str; 2] = [include_str!("samples/wal2json-1.jsonl"), include_str!("samples/wal2json-2.jsonl")];

#[test]
fn wal2json_is_followed_in_both_formats() {
    let moved = format!("4,13.00,2026-01-31,true,\\x00ff,\"{{a,\"\"b c\"\"}}\",{}", "x".repeat(2100));
    // The first format does not report the truncation.
    for (output, left) in WAL2JSON.into_iter().zip([&["9,0.00,,,,,"][..], &[]]) {
        let (folder, lines) = (Folder::new(), output.lines().collect::<Vec<_>>());
        let write = "write e.jsonl --format wal2json --source public.orders --skip-other-sources --to t --key id";
        for part in [&lines[..lines.len() / 2], &lines[lines.len() / 2..], &lines[2..lines.len() / 2]] {
            folder.save("e.jsonl", part.join("\n")).run(write);
        }
        assert_eq!(folder.rows("t")[1..], [&["3,4.00,,,,,third", &moved], left].concat());
    }
}

#[test]
fn maxwell_is_followed_through_a_bootstrap_and_a_change_of_key() {
    let folder = Folder::new();
    let definition =
        r#"{"type": "struct", "fields": [{"name": "id", "type": "long"}, {"name": "raw", "type": "binary"}]}"#;
    let events = [
        r#""type":"bootstrap-start","data":{}"#,
        r#""type":"bootstrap-insert","data":{"id":1,"raw":"AP8="}"#,
        r#""type":"bootstrap-insert","data":{"id":2,"raw":null}"#,
        r#""type":"update","position":"bin.000009:900","data":{"id":3,"raw":"AP8="},"old":{"id":1}"#,
        r#""type":"delete","position":"bin.000010:4","data":{"id":2,"raw":"AQ=="}"#,
        r#""type":"update","position":"bin.000009:950","data":{"id":2,"raw":"AQ=="},"old":{"raw":null}"#,
        r#""type":"table-alter","old":{"columns":[]},"sql":"alter table orders comment ''""#,
    ];
    let lines =
        events.map(|members| format!("{{\"database\":\"shop\",\"table\":\"orders\",\"ts\":1769817600,{members}}}\n"));
    folder.save("e.jsonl", lines.concat()).save("source.json", definition);
    folder.fails("write e.jsonl --format maxwell --to t --key id", 1, &["`raw`", "--source-schema"]);
    folder.run("write e.jsonl --format maxwell --source-schema source.json --to t --key id");
    assert_eq!(folder.rows("t"), ["id,raw", "3,\\x00ff"]);
}

#[test]
fn canal_is_followed_with_its_types() {
    let folder = Folder::new();
    let types = r#""mysqlType":{"id":"int(11) unsigned","total":"decimal(9,2)","raw":"blob"},"isDdl":false"#;
    let row = |id: u8| format!(r#"{{"id":"{id}","total":"1.50","raw":"\u0000ÿ"}}"#);
    let events = [
        format!(r#""type":"INSERT",{types},"data":[{}]"#, row(9)),
        r#""type":"TRUNCATE","isDdl":true,"data":null,"sql":"truncate orders""#.to_owned(),
        format!(r#""type":"INSERT",{types},"data":[{},{},{}],"old":null"#, row(1), row(2), row(7)),
        format!(r#""type":"UPDATE",{types},"data":[{},{}],"old":[{{"id":"2"}},{{"id":"1"}}]"#, row(3), row(2)),
        format!(r#""type":"DELETE",{types},"data":[{}]"#, row(7)),
        r#""type":"ALTER","isDdl":true,"data":null"#.to_owned(),
    ];
    let lines = events
        .map(|members| format!("{{\"database\":\"shop\",\"table\":\"orders\",\"es\":1769817600000,{members}}}\n"));
    folder.save("e.jsonl", lines.concat()).run("write e.jsonl --format canal --to t --key id");
    assert_eq!(folder.rows("t"), ["id,total,raw", "2,1.50,\\x00ff", "3,1.50,\\x00ff"]);
}

#[test]
fn a_full_load_of_dms_comes_before_its_changes() {
    let folder = Folder::new();
    folder
        .drop_in("in/LOAD00000001.csv", "1,new\n2,new\n")
        .drop_in("in/2026/01/02/20260102-101500123.csv", "U,1,paid\nD,2,new\n");
    folder.fails("write in --format dms --to t --key id", 1, &["--column-names"]);
    folder.run("write in --format dms --column-names id,status --to t --key id");
    folder.save("later.csv", "Op,id,status\nI,3,new\n").run("write later.csv --format dms --to t");
    assert_eq!(folder.rows("t"), ["id,status", "1,paid", "3,new"]);
    let watch = "write in --until-idle --format dms --column-names id,status --to watched --key id";
    folder.run(watch);
    assert_eq!(folder.rows("watched"), ["id,status", "1,paid"]);
    folder.drop_in("in/LOAD00000002.csv", "1,new\n").fails(watch, 1, &["LOAD00000002.csv has come after"]);
}

#[test]
fn numbered_files_are_taken_in_the_order_of_their_numbers() {
    let folder = Folder::new();
    folder.save("in/part-9.csv", "id,v\n1,old\n").save("in/part-10.csv", "id,v\n1,new\n");
    for (input, last) in
        [("in", "1,new"), ("in/part-10.csv in/part-9.csv", "1,new"), ("in/part-10.csv in/../in/part-9.csv", "1,old")]
    {
        folder.run(&format!("write {input} --to t --mode upsert --key id --duplicates allow"));
        assert_eq!(folder.rows("t")[1], last, "{input}");
    }
}

#[test]
fn a_late_file_undoes_no_newer_one() {
    let folder = Folder::new();
    let watch = "write in --until-idle --to t --mode upsert --key id";
    folder.drop_in("in/south/2.csv", "id,v\n1,new\n").run(watch);
    folder.drop_in("in/north/1.csv", "id,v\n2,other\n").run(watch);
    folder.drop_in("in/south/1.csv", "id,v\n1,old\n").fails(
        watch,
        1,
        &["1.csv has come after south/2.csv", "--file-order arrival"],
    );
    assert_eq!(folder.rows("t")[1..], ["1,new", "2,other"]);
    folder.run(&format!("{watch} --file-order arrival"));
    assert_eq!(folder.rows("t")[1], "1,old");
}

#[test]
fn the_halves_of_an_update_may_lie_in_two_files() {
    let folder = Folder::new();
    let watch = "write in --until-idle --to t --mode cdc --key id --op-column op";
    folder.save("a.csv", "id,v,note\n1,a,mine\n").run("write a.csv --to t --mode append");
    folder.drop_in("in/1.csv", "op,id,v\n+I,7,x\n-U,1,a\n").run(watch);
    assert_eq!(folder.rows("t")[1..], ["1,a,mine", "7,x,"]);
    folder.drop_in("in/2.csv", "op,id,v\n+U,2,b\n").run(watch);
    folder.run(watch);
    assert_eq!(folder.rows("t")[1..], ["2,b,mine", "7,x,"]);
}

#[test]
fn a_member_that_is_left_out_is_unchanged() {
    let folder = Folder::new();
    let write = "write a.jsonl --to t --mode upsert --key id";
    folder.save("a.jsonl", "{\"id\":1,\"v\":\"long\"}\n").run(write);
    folder.save("a.jsonl", "{\"id\":1}\n{\"id\":2,\"v\":\"x\"}\n").run(write);
    assert_eq!(folder.rows("t")[1], "1,long");
    folder.run(&format!("{write} --omitted-is-null"));
    assert_eq!(folder.rows("t")[1], "1,");
}

#[test]
fn a_null_object_clears_only_its_own_columns() {
    let folder = Folder::new();
    let write = "write a.jsonl --flatten --to t --mode upsert --key id";
    folder.save("a.jsonl", r#"{"id":1,"user_id":7,"user":{"name":"x"},"v":1}"#).run(write);
    folder.save("a.jsonl", r#"{"id":1,"user":null,"v":null}"#).run(write);
    assert_eq!(folder.rows("t"), ["id,user_id,user_name,v", "1,7,,"]);
}
