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
fn the_delta_merge_spelling_overwrites_only_when_told_to() {
    let folder = Folder::new();
    let entry =
        "[[tables]]\ninput = 'a.csv'\ndelta_file_path = 'own/folder'\ndelta_db = 'sales'\ndest_table = 'orders'\n";
    folder.save("job.toml", entry).save("a.csv", "id,v,w\n1,a,a\n").fails("run job.toml", 2, &["merge_type"]);
    folder.save("job.toml", format!("{entry}merge_type = 'overwrite'\n")).run("run job.toml");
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
    assert!(
        folder
            .save("a.csv", "op,id,v,extra\nU,1,b,x\nu,2,c,x\nx,1,d,x\n")
            .run("run job.toml")
            .contains("lacks them: extra")
    );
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
    job("mode = 'append'\ntable = 'a${NOTHING}'").fails("run job.toml", 2, &["NOTHING, which is empty"]);
    job("mode = 'append'\nmerge_type = 'append'").fails("run job.toml", 2, &["mean the same"]);
    let message = job("password = \"hunter2").fails("run job.toml", 2, &["line 4"]);
    assert!(!message.contains("hunter2"));
}

#[test]
fn a_variable_may_have_a_default() {
    let folder = Folder::new();
    let job =
        "to = 't${NOTHING:-}'\n[[tables]]\ninput = '${NOT_SET:-a}.csv'\nmode = 'append'\nset = { day = '${DAY:-x}' }\n";
    folder.save("job.toml", job).save("a.csv", "id\n1\n").run("run job.toml");
    assert_eq!(folder.rows("t"), ["id,day", "1,monday"]);
}

#[test]
fn another_tools_spelling_brings_none_of_its_lossy_defaults() {
    let folder = Folder::new();
    folder.save("a.csv", "id,price\n1,5\n").run("write a.csv --to t --mode append");
    let job = |top: &str, rest: &str, rows: &str| {
        folder.save("a.csv", rows).save("job.toml", format!("{top} = 't'\n[[tables]]\ninput = 'a.csv'\n{rest}\n"))
    };
    job("to", "text_delimiter = ';'", "id;prise\n2;7\n").fails("run job.toml", 1, &["`prise`"]);
    job("url", "key = 'id'", "id,price\n2,6\n2,7\n").fails("run job.toml", 1, &["twice"]);
    for keyed in ["primary_keys = ['id']\nenable_upsert = false", "primary_keys = ['id']\ntext_delimiter = ','"] {
        job("to", keyed, "id,price\n1,6\n").fails("run job.toml", 1, &["has the key"]);
    }
    job("to", "primary_keys = ['id']\nenable_upsert = false", "id,price\n2,6\n").run("run job.toml");
    assert_eq!(folder.rows("t"), ["id,price", "1,5", "2,6"]);
}

const WITH_DEFAULTS: &str = r#"to = "lake"

[defaults]
mode = "upsert"
key = "id"
input = "a.csv"

[[tables]]
table = "orders"
derive = { z = "id * 2", a = "z + 1" }

[[tables]]
table = "log"
mode = "append"
"#;

#[test]
#[cfg(feature = "expr")]
fn defaults_reach_the_entries_that_have_a_use_for_them() {
    let folder = Folder::new();
    folder.save("jobs/job.toml", WITH_DEFAULTS).save("jobs/a.csv", "id\n1\n").run("run jobs/job.toml");
    assert_eq!(folder.rows("jobs/lake/orders"), ["id,z,a", "1,2,3"]);
    assert_eq!(folder.rows("jobs/lake/log"), ["id", "1"]);
    assert!(folder.run("run jobs/job.toml --verify --tables orders").contains("1 key equal"));
    folder.save("jobs/a.csv", "id\n2\n").fails("run jobs/job.toml --verify --tables orders", 3, &[]);
}

#[test]
fn a_run_may_choose_its_destination_and_its_tables() {
    let folder = Folder::new();
    folder.save("jobs/job.toml", WITH_DEFAULTS).save("jobs/a.csv", "id\n1\n");
    folder.run("run jobs/job.toml --to test --tables log");
    assert!(
        folder.path("test/log").exists() && !folder.path("test/orders").exists() && !folder.path("jobs/lake").exists()
    );
    folder.fails("run jobs/job.toml --tables lag", 2, &["lag", "log"]);
}

#[test]
fn an_error_names_the_files_own_key_and_line() {
    let folder = Folder::new();
    let entry = "to = 'lake'\n\n[[tables]]\ntable = 't'\ninput = 'a.csv'\n";
    let cases: [(&str, i32, &[&str]); 6] = [
        ("mode = 'append'\nkye = 'id'", 2, &["job.toml line 7", "`kye`"]),
        ("mode = 'append'\n\nop_column = 'op'", 2, &["job.toml line 8", "no use for `op_column`"]),
        ("mode = 'append'\nmax_rejects = 3", 2, &["job.toml line 7", "give `on_error = \"skip\"`"]),
        ("merge_type = 'append'\nmerge_predicate = ['id']", 2, &["job.toml line 7", "`merge_predicate`"]),
        ("mode = 'upsert'\nkey = 'id'\nexclude = 'x'", 1, &["job.toml line 8", "`exclude` names `x`"]),
        ("mode = '${UNSET}'", 2, &["job.toml line 6", "UNSET"]),
    ];
    for (rest, code, texts) in cases {
        folder.save("a.csv", "id\n1\n").save("job.toml", format!("{entry}{rest}\n"));
        assert!(!folder.fails("run job.toml", code, texts).contains("--"));
    }
}
