//! Every format gives the same table, however the file was saved.

use crate::Folder;

const DEFINITION: &str = r#"{"type": "struct", "fields": [
    {"name": "id", "type": "long"}, {"name": "text", "type": "string"}, {"name": "amount", "type": "decimal(38,2)"},
    {"name": "ratio", "type": "double"}, {"name": "at", "type": "timestamp"}, {"name": "bytes", "type": "binary"},
    {"name": "scores", "type": {"type": "map", "keyType": "integer", "valueType": {"type": "array", "elementType": "double"}}}
]}"#;

const ROWS: &str = r#"{"id":1,"text":"","amount":123456789012345678901234567890.12,"ratio":"NaN","at":"2024-01-01T10:00:00.000001Z","bytes":"\\x00ff","scores":{"7":[0.1,null,"inf"]}}
{"id":2,"text":null,"amount":null,"ratio":null,"at":null,"bytes":null,"scores":null}
{"id":9007199254740993,"text":"a,\"b\"\r\n😀 ","amount":-0.10,"ratio":1e-300,"at":"0001-01-01T00:00:00Z","bytes":"\\x","scores":{}}
"#;

#[test]
fn what_read_prints_write_takes_back_unchanged() {
    let folder = Folder::new();
    folder
        .save("rows.jsonl", ROWS)
        .save("table.json", DEFINITION)
        .run("write rows.jsonl --to t --mode append --table-def table.json");
    for format in ["csv", "jsonl", "parquet", "arrow"] {
        let printed = folder.bytes(&format!("read --from t --format {format}"));
        let written = folder
            .pipe(&format!("write - --format {format} --to {format} --mode append --table-def table.json"), &printed);
        assert!(written.status.success(), "{}", String::from_utf8_lossy(&written.stderr));
        assert_eq!(folder.run(&format!("read --from {format} --format jsonl")), ROWS, "{format}");
    }
    assert_eq!(folder.run("read --from t --format jsonl --limit 2").lines().count(), 2);
}

#[test]
fn csv_reads_the_same_as_people_save_it() {
    let clean = "id,name\n007,\"a,b\"\n2,\"\"\n3,\n";
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let saved = [
        clean.into(),
        format!("\u{feff}{clean}").into_bytes(),
        clean.replace('\n', "\r\n").into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        clean.trim_end().into(),
        format!("\n{}", clean.replace('\n', "\n\n")).into_bytes(),
        "id ; name\n007;a,b\n2;\"\"\n3;\n".into(),
        "\"id\"\t\"name\"\n007\ta,b\n2\t\"\"\n3\t\n".into(),
        "id, name\n007, \"a,b\"\n2, \"\"\n  \n3, \n".into(),
        utf16,
    ];
    for bytes in saved {
        let folder = Folder::new();
        folder.save("a.csv", &bytes).run("write a.csv --to t --mode append");
        assert_eq!(folder.rows("t"), ["id,name", "007,\"a,b\"", "2,\"\"", "3,"], "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn a_folder_is_read_in_name_order_and_by_column_name() {
    let folder = Folder::new();
    folder
        .save("in/2.csv", "v,id\nlast,1\n")
        .save("in/1.jsonl", "{\"id\": 1, \"v\": \"first\"}\n{\"id\": 2}\n")
        .save("in/_SUCCESS", "");
    folder.run("write in --to t --mode upsert --key id --duplicates allow");
    assert_eq!(folder.rows("t"), ["id,v", "1,last", "2,"]);
    folder.save("in/3.csv", "id\n1\n").fails("write in --to t --mode append", 1, &["3.csv", "lacks the column `v`"]);
    folder.fails("write t --to u --mode append", 1, &["Delta table"]);
}

#[test]
fn an_empty_json_file_is_an_empty_batch() {
    let folder = Folder::new();
    folder.save("a.csv", "id\n1\n").save("none.jsonl", "").run("write a.csv --to t --mode append");
    assert!(folder.run("write none.jsonl --to t --mode cdc --key id --op-column op").contains("0 rows received"));
    folder.fails("write none.jsonl --to u --mode append", 1, &["--table-def"]);
}
