//! Each mistake gets a message with its cause and remedy, and leaves the table as it was.

use crate::Folder;

fn with_table() -> Folder {
    let folder = Folder::new();
    folder.save("first.csv", "id,total\n1,10\n").run("write first.csv --to t --mode append");
    folder
}

fn assert_untouched(folder: &Folder) {
    assert_eq!(folder.rows("t"), ["id,total", "1,10"]);
    assert_eq!(std::fs::read_dir(folder.path("t")).unwrap().count(), 3, "the log, the record and one data file");
}

#[test]
fn wrong_usage_exits_with_2() {
    let folder = with_table();
    folder.fails("write first.csv --to t --mode upsret --key id", 2, &["did you mean `upsert`"]);
    folder.fails("write first.csv --to t --mode append --keys id", 2, &["similar argument exists: '--key'"]);
    folder.fails(
        "write first.csv --to t --mode append -o delta.enableDeletionVector=true",
        2,
        &["delta.enableDeletionVectors"],
    );
    folder.fails("write first.csv --to t --mode cdc --key id --op-column id", 2, &["also a key"]);
    folder.fails("write first.csv --to t --mode append --batch-id=", 2, &["batch id is empty"]);
    folder.fails("write - --to t --mode append", 2, &["--format"]);
    folder.fails("write first.csv --to t --table inner --mode append", 2, &["overlap"]);
    folder.fails("write first.csv --to . --mode append", 2, &["overlap"]);
    let message = folder.fails("write first.csv --to gopher://me:hunter2@host --mode append", 2, &["gopher"]);
    assert!(!message.contains("hunter2"));
    assert_untouched(&folder);
}

#[test]
fn bad_rows_are_named_by_file_and_line() {
    let folder = with_table();
    let upsert = "write feed.csv --to t --mode upsert --key id";
    folder.save("feed.csv", "id,total\n2,5\n\n3,ten\n").fails(upsert, 1, &["feed.csv line 4", "`total`", "\"ten\""]);
    folder.save("feed.csv", "id,total\n2,5\n3,5\n2,6\n").fails(upsert, 1, &["id = \"2\"", "line 2", "line 4"]);
    folder.save("feed.csv", "total\n5\n").fails(upsert, 1, &["no key column `id`"]);
    folder.save("feed.csv", "id,total\n2\n").fails(upsert, 1, &["line 2", "1 cells"]);
    folder.save("feed.csv", "id,total\n2,\"5\n3,6\n").fails(upsert, 1, &["line 2", "never closed"]);
    folder.save("feed.csv", b"id,total\n2,5\xe9\n").fails(upsert, 1, &["line 2", "--encoding"]);
    folder.save("feed.csv", "Totals\nMonday\nid,total\n").fails(upsert, 1, &["line 3", "--skip-lines"]);
    folder.save("feed.csv", "").fails(upsert, 1, &["empty"]);
    folder.save("feed.jsonl", "{\"id\": 2}\n{\"id\": 3, \"tot").fails(
        "write feed.jsonl --to t --mode append",
        1,
        &["line 2", "cut off"],
    );
    folder.fails("write absent.csv --to t --mode append", 1, &["absent.csv"]);
    folder.fails("read --from absent", 1, &["no such table"]);
    assert_untouched(&folder);
}

#[test]
fn a_cut_off_binary_file_fails_wherever_it_ends() {
    let folder = with_table();
    for format in ["parquet", "arrow"] {
        let whole = folder.bytes(&format!("read --from t --format {format}"));
        for length in [0, 5, whole.len() / 2, whole.len() - 8, whole.len() - 1] {
            folder.save(&format!("cut.{format}"), &whole[..length]).fails(
                &format!("write cut.{format} --to t --mode overwrite"),
                1,
                &["cut off"],
            );
        }
    }
    assert_untouched(&folder);
}

#[test]
fn a_bad_row_after_many_good_ones_leaves_no_table() {
    let folder = Folder::new();
    let rows: String = (0..70_000).map(|id| format!("{id},a\n")).collect();
    folder.save("feed.csv", format!("id,day\n{rows}0,\"\"\n"));
    folder.fails("write feed.csv --to lake/t --mode append --partition-by day", 1, &["empty text"]);
    assert!(!folder.path("lake").exists());
}

#[test]
fn a_header_that_is_far_too_wide_is_not_taken_for_one_column() {
    let header = (0..200_000).map(|number| format!("c{number}")).collect::<Vec<_>>().join(",");
    Folder::new().save("a.csv", format!("{header}\n1\n")).fails(
        "write a.csv --to t --mode append",
        1,
        &["over 10000 cells"],
    );
}

#[test]
fn an_arrow_file_with_a_malformed_type_is_named() {
    use mergesink::arrow::datatypes::{DataType, Field, Schema, UnionFields, UnionMode};
    use mergesink::arrow::ipc::writer::StreamWriter;

    for malformed in [
        DataType::Map(Field::new("entries", DataType::Int64, false).into(), false),
        DataType::Union(UnionFields::empty(), UnionMode::Sparse),
        DataType::new_list(DataType::Decimal128(0, 2), true),
    ] {
        let schema = Schema::new(vec![Field::new("v", malformed, true)]);
        let bytes = StreamWriter::try_new(Vec::new(), &schema).unwrap().into_inner().unwrap();
        Folder::new().save("a.arrow", bytes).fails("write a.arrow --to t --mode append", 1, &["a.arrow", "damaged"]);
    }
}
