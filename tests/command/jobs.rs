//! Job files, in our spelling and in those of other tools.

use crate::Folder;

const TWO_TABLES: &str = r#"
to = "../lake"
watermark_column = "batch"

[options]
delta.enableDeletionVectors = true

[[tables]]
table = "orders"
input = "${DAY}/orders.csv"
mode = "upsert"
key = "id"
set = { day = 2024-01-01, price = "$${5}" }

[[tables]]
table = "lines"
input = ["${DAY}/lines.csv"]
mode = "append"
table_def = { fields = [{ name = "n", type = "integer" }] }
"#;

#[test]
fn a_job_writes_all_of_its_tables_or_none() {
    let folder = Folder::new();
    folder
        .save("jobs/job.toml", TWO_TABLES)
        .save("jobs/monday/orders.csv", "id\n1\n")
        .save("jobs/monday/lines.csv", "n\nx\n");
    folder.fails("run jobs/job.toml --batch-id b1", 1, &["table lines", "lines.csv line 2"]);
    assert!(!folder.path("lake").exists());
    folder.save("jobs/monday/lines.csv", "n\n7\n").run("run jobs/job.toml --batch-id b1");
    assert_eq!(folder.rows("lake/orders"), ["id,day,price,batch", "1,2024-01-01,${5},b1"]);
    assert_eq!(folder.rows("lake/lines"), ["n,batch", "7,b1"]);
    assert_eq!(folder.run("run jobs/job.toml --batch-id b1").matches("already applied").count(), 2);
}

#[test]
fn the_delta_merge_spelling_defaults_to_overwrite() {
    let folder = Folder::new();
    let entry =
        "[[tables]]\ninput = 'a.csv'\ndelta_file_path = 'own/folder'\ndelta_db = 'sales'\ndest_table = 'orders'\n";
    folder.save("job.toml", entry).save("a.csv", "id,v,w\n1,a,a\n").run("run job.toml");
    assert!(folder.save("a.csv", "id,v,w\n2,b,b\n").run("run job.toml").starts_with("sales.orders: "));
    let type_1 = format!(
        "{entry}merge_type = 'type-1'\nmerge_predicate = ['id']\ntype_2_keys = []\ntype_1_column_exclusions = ['w']\n"
    );
    folder.save("job.toml", type_1).save("a.csv", "id,v,w\n2,c,c\n").run("run job.toml");
    assert_eq!(folder.rows("own/folder"), ["id,v,w", "2,c,b"]);
    let log = std::fs::read_to_string(folder.path("own/folder/_delta_log/00000000000000000000.json")).unwrap();
    assert!(log.contains(r#""name":"sales.orders""#));
}

#[test]
fn the_merge_config_spelling_drops_unknown_columns() {
    let folder = Folder::new();
    folder.save("a.csv", "ID,V\n1,a\n").run("write a.csv --to t --mode append");
    folder.save(
        "job.toml",
        "to = 't'\n[[tables]]\ninput = 'a.csv'\nif_table_exists = 'merge'\non = ['id']\nop_column = 'op'\n",
    );
    assert!(folder.save("a.csv", "op,id,v,extra\nU,1,b,x\n").run("run job.toml").contains("lacks them: extra"));
    assert_eq!(folder.rows("t"), ["ID,V", "1,b"]);
}

#[test]
fn mistakes_in_a_job_are_named() {
    let folder = Folder::new();
    let job = |rest: &str| folder.save("job.toml", format!("to = 't'\n[[tables]]\ninput = 'a.csv'\n{rest}\n"));
    job("mode = 'upsert'\nkeys = ['id']").fails("run job.toml", 2, &["`keys`", "did you mean `key`"]);
    job("mode = 'append'\ntruncate = 'yes'").fails("run job.toml", 2, &["`truncate`", "boolean"]);
    job("").fails("run job.toml", 2, &["`mode` is missing"]);
    job("mode = 'append'\ntable = '${NOT_SET}'").fails("run job.toml", 2, &["NOT_SET"]);
    job("mode = 'append'\nmerge_type = 'append'").fails("run job.toml", 2, &["mean the same"]);
    let message = job("password = \"hunter2").fails("run job.toml", 2, &["line 4"]);
    assert!(!message.contains("hunter2"));
}
