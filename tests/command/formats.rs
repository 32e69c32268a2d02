//! Every format gives the same table, however the file was saved.

use std::io::Write;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::Folder;

fn packed<W: Write>(mut packer: W, text: &str) -> W {
    packer.write_all(text.as_bytes()).unwrap();
    packer
}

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
        "sep=;\r\nid;name\r\n007;a,b\r\n2;\"\"\r\n3;\r\n".into(),
        format!("Sales report,\n,\n{clean},\n").into_bytes(),
        "Sales, by day\n\nid;name;\n007;a,b;\n;;\n2;\"\";\n3;;\n".replace(", ", " ").into(),
        packed(flate2::write::GzEncoder::new(Vec::new(), Default::default()), clean).finish().unwrap(),
        packed(bzip2::write::BzEncoder::new(Vec::new(), Default::default()), clean).finish().unwrap(),
        zstd::encode_all(clean.as_bytes(), 0).unwrap(),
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
}

#[test]
fn an_empty_json_file_is_an_empty_batch() {
    let folder = Folder::new();
    folder.save("a.csv", "id\n1\n").save("none.jsonl", "").run("write a.csv --to t --mode append");
    assert!(folder.run("write none.jsonl --to t --mode cdc --key id --op-column op").contains("0 rows received"));
    folder.fails("write none.jsonl --to u --mode append", 1, &["--table-def"]);
}

#[test]
fn random_tables_come_back_from_each_text_format() {
    let pieces =
        ["", " ", "a", "é😀", "\"", ",", ";", "\t", "|", "\n", "\r", "\r\n", "\\N", "NULL", "#", "007", "1,5", "sep=;"];
    for seed in 0..12 {
        let (random, folder) = (&mut Xoshiro256PlusPlus::seed_from_u64(seed), Folder::new());
        let types: Vec<&str> = (0..random.random_range(1..5))
            .map(|_| *["string", "string", "long", "double", "date"].choose(random).unwrap())
            .collect();
        let mut value = |type_name: &str| match type_name {
            _ if random.random_bool(0.2) => json!(null),
            "long" => json!(random.random::<i64>() >> random.random_range(0..64)),
            "double" => json!(f64::from_bits(random.random::<u64>() & !(1 << 62))),
            "date" => json!(format!("{:04}-02-{:02}", random.random_range(1..10_000), random.random_range(1..29))),
            _ => json!((0..random.random_range(0..4)).map(|_| *pieces.choose(random).unwrap()).collect::<String>()),
        };
        let row = |_| {
            json!(
                types
                    .iter()
                    .enumerate()
                    .map(|(column, name)| (format!("c{column}"), value(name)))
                    .collect::<serde_json::Map<_, _>>()
            )
        };
        let fields: Vec<_> = types
            .iter()
            .enumerate()
            .map(|(column, name)| json!({"name": format!("c{column}"), "type": name}))
            .collect();
        folder
            .save("rows.json", json!((0..40).map(row).collect::<Vec<_>>()).to_string())
            .save("table.json", json!({"fields": fields}).to_string());
        folder.run("write rows.json --to t --mode append --table-def table.json");
        for format in ["csv --null-string \\N", "jsonl"] {
            folder.save("printed", folder.bytes(&format!("read --from t --format {format}")));
            folder.run(&format!("write printed --format {format} --to u --mode overwrite --table-def table.json"));
            assert_eq!(
                folder.bytes("read --from u --format arrow"),
                folder.bytes("read --from t --format arrow"),
                "seed {seed}, {format}"
            );
        }
    }
}

#[test]
fn json_may_be_lines_an_array_or_indented() {
    let rows = json!([{"id": 1, "v": "a\"]},{"}, {"id": 2, "v": {"b": [1]}}]);
    let indented = |value| serde_json::to_string_pretty(value).unwrap();
    for text in [
        format!("{}\r\n{}", rows[0], rows[1]),
        rows.to_string(),
        indented(&rows),
        indented(&rows[0]) + &indented(&rows[1]),
    ] {
        let folder = Folder::new();
        folder.save("a.json", &text).run("write a.json --to t --mode append --flatten --columns id,v");
        assert_eq!(folder.rows("t"), ["id,v", r#"1,"a""]},{""#, "2,"], "{text}");
    }
    let whole = rows.to_string();
    for length in [1, 24, whole.len() - 1] {
        Folder::new().save("a.json", &whole[..length]).fails("write a.json --to t --mode append", 1, &["cut off"]);
    }
}

#[test]
fn a_packed_file_that_is_cut_off_or_a_bomb_is_refused() {
    let (folder, rows) = (Folder::new(), (0..5000).map(|id| format!("{id}\n")).collect::<String>());
    let gzip = packed(flate2::write::GzEncoder::new(Vec::new(), Default::default()), &rows).finish().unwrap();
    let bzip2 = packed(bzip2::write::BzEncoder::new(Vec::new(), Default::default()), &rows).finish().unwrap();
    for whole in [gzip, bzip2, zstd::encode_all(rows.as_bytes(), 0).unwrap()] {
        for length in [whole.len() / 2, whole.len() - 1] {
            folder.save("a.csv.gz", &whole[..length]).fails("write a.csv.gz --to t --mode append", 1, &["cut off"]);
        }
    }
    let bomb = zstd::encode_all(&vec![0; 1 << 20][..], 0).unwrap().repeat(2000);
    folder.save("a.parquet.zst", bomb).fails("write a.parquet.zst --to t --mode append", 1, &["1000 times"]);
    folder.save("a.csv", "c,".repeat(10_001)).fails("write a.csv --to t --mode append", 1, &["10000"]);
    assert!(!folder.path("t").exists());
}

#[test]
fn folders_and_patterns_bring_their_key_value_columns() {
    let folder = Folder::new();
    folder
        .save("in/day=2024-01-02/shop=a%2Fb/1.csv", "id\n2\n")
        .save("in/day=2024-01-01/shop=__HIVE_DEFAULT_PARTITION__/1.csv", "ID\n1\n");
    folder.run("write in --to t --mode append");
    assert_eq!(folder.rows("t"), ["ID,day,shop", "1,2024-01-01,", "2,2024-01-02,a/b"]);
    folder.run("write in/*-02/*/*.csv --to t --mode overwrite");
    assert_eq!(folder.rows("t"), ["ID,day,shop", "2,2024-01-02,a/b"]);
    folder.fails("write in/*.tsv --to t --mode overwrite", 1, &["names no files"]);
}
