//! Debezium's events.

use std::collections::BTreeMap;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::Folder;

const WRITE: &str = "write e.json --format debezium --to t --key id";

fn event(table: &str, op: &str, before: Value, after: Value, lsn: u64) -> Value {
    let source =
        json!({"name": "app", "db": "shop", "schema": "public", "table": table, "lsn": lsn, "ts_ms": lsn * 1000});
    json!({"before": before, "after": after, "source": source, "op": op})
}

fn created(after: Value) -> Value {
    event("orders", "c", Value::Null, after, 1)
}

fn lines(events: impl IntoIterator<Item = Value>) -> String {
    events.into_iter().map(|event| format!("{event}\n")).collect()
}

#[test]
fn every_kind_of_event_is_followed() {
    let folder = Folder::new();
    let row = |id: u8, note: &str| json!({"id": id, "note": note});
    let events = [
        ("r", Value::Null, row(9, "gone with the truncation")),
        ("t", Value::Null, Value::Null),
        ("c", Value::Null, row(1, "long")),
        ("c", Value::Null, row(2, "moved")),
        ("u", Value::Null, row(1, "__debezium_unavailable_value")),
        ("u", row(2, "moved"), row(3, "__debezium_unavailable_value")),
        ("u", Value::Null, row(4, "mid-stream")),
        ("c", Value::Null, row(5, "deleted")),
        ("d", json!({"id": 5, "note": null}), Value::Null),
    ];
    let events = events.map(|(op, before, after)| event("orders", op, before, after, 1));
    folder.save("e.json", lines(events) + "null\n\n{\"schema\":null,\"payload\":null}\n").run(WRITE);
    assert_eq!(folder.rows("t"), ["id,note", "1,long", "3,moved", "4,mid-stream"]);
    folder.save("e.json", lines([event("orders", "t", Value::Null, Value::Null, 2)])).run(WRITE);
    assert_eq!(folder.rows("t"), ["id,note"]);
}

#[test]
fn encoded_values_read_the_same_with_and_without_an_envelope() {
    let folder = Folder::new();
    let fields = json!([
        {"field": "id", "type": "int32"},
        {"field": "price", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2", "connect.decimal.precision": "9"}},
        {"field": "day", "type": "int32", "name": "io.debezium.time.Date"},
        {"field": "ms", "type": "int64", "name": "io.debezium.time.Timestamp"},
        {"field": "us", "type": "int64", "name": "io.debezium.time.MicroTimestamp"},
        {"field": "zoned", "type": "string", "name": "io.debezium.time.ZonedTimestamp"},
        {"field": "raw", "type": "bytes"},
    ]);
    let row = |id: u8| json!({"id": id, "price": "z8c=", "day": 19_782, "ms": 1_709_200_800_123_i64, "us": 1_709_200_800_000_001_i64, "zoned": "2024-02-29T12:00:00+02:00", "raw": "AP8="});
    let schema = json!({"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": fields}]});
    let enveloped = lines([json!({"schema": schema, "payload": created(row(1))})]);
    folder.save("e.json", &enveloped).save("schema.json", &enveloped).run(WRITE);
    folder.save("e.json", lines([created(row(2))])).fails(WRITE, 1, &["line 1", "`price`", "scale", "--source-schema"]);
    folder.run(&format!("{WRITE} --source-schema schema.json"));
    let values = "-123.45,2024-02-29,2024-02-29T10:00:00.123,2024-02-29T10:00:00.000001,2024-02-29T10:00:00Z,\\x00ff";
    assert_eq!(folder.rows("t")[1..], [format!("1,{values}"), format!("2,{values}")]);

    folder
        .save("e.json", lines([created(json!({"id": 3, "price": {"scale": 1, "value": "Dw=="}, "day": 1}))]))
        .run(WRITE);
    assert_eq!(folder.rows("t")[3], "3,1.50,1970-01-02,,,,");
    folder.save("e.json", lines([created(json!({"id": 4, "us": 86_400_000_000_i64}))])).fails(
        WRITE,
        1,
        &["`us`", "unit"],
    );
}

#[test]
fn a_table_definition_gives_the_types_that_events_lack() {
    let folder = Folder::new();
    let definition = |metadata: Value| {
        let at = json!({"name": "at", "type": "timestamp_ntz", "metadata": metadata});
        json!({"type": "struct", "fields": [{"name": "id", "type": "long"}, {"name": "price", "type": "decimal(9,2)"}, at]}).to_string()
    };
    folder.save("e.json", lines([created(json!({"id": 1, "price": "MDk=", "at": 1_709_200_800_123_i64}))]));
    folder.fails(WRITE, 1, &["may be an encoding", "--source-schema"]);
    let write = format!("{WRITE} --source-schema source.json");
    folder.save("source.json", definition(json!({}))).fails(&write, 1, &["`at`", "\"unit\": \"ms\""]);
    folder.save("source.json", definition(json!({"unit": "ms"}))).run(&write);
    assert_eq!(folder.rows("t")[1], "1,123.45,2024-02-29T10:00:00.123");
}

#[test]
fn rarer_encodings_arrive_as_their_values() {
    let folder = Folder::new();
    let columns = [
        ("time.MicroDuration", json!(-90_500_000), "PT-90.5S"),
        ("time.MicroTime", json!(-108_000_000_001_i64), "-30:00:00.000001"),
        ("data.Bits", json!("VQE="), "0000000101010101"),
        (
            "data.VariableScaleDecimal",
            json!({"scale": 45, "value": "AQ=="}),
            "0.000000000000000000000000000000000000000000001",
        ),
    ];
    for (nth, (name, value, text)) in columns.into_iter().enumerate() {
        let field =
            json!({"field": "v", "type": "any", "name": format!("io.debezium.{name}"), "parameters": {"length": "16"}});
        let schema = json!({"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": [field]}]});
        folder
            .save("e.json", lines([json!({"schema": schema, "payload": created(json!({"id": nth, "v": value}))})]))
            .run(WRITE);
        assert_eq!(folder.rows("t")[nth + 1], format!("{nth},{text}"));
    }
}

#[test]
fn a_changed_key_keeps_an_unavailable_value_or_is_refused() {
    let folder = Folder::new();
    folder.save("e.json", lines([created(json!({"id": 1, "note": "long"}))])).run(WRITE);
    let gone = event("orders", "d", json!({"id": 1, "note": ""}), Value::Null, 2);
    let new = event("orders", "c", Value::Null, json!({"id": 2, "note": "__debezium_unavailable_value"}), 2);
    folder.save("e.json", lines([new.clone()])).fails(WRITE, 1, &["`note`", "REPLICA IDENTITY FULL"]);
    folder.save("e.json", lines([gone, Value::Null, new]));
    folder.fails(&format!("{WRITE} --soft-delete gone"), 1, &["line 3", "`note`"]);
    folder.run(WRITE);
    assert_eq!(folder.rows("t"), ["id,note", "2,long"]);
}

#[test]
fn the_made_up_cells_of_a_delete_do_not_make_it_stale() {
    let folder = Folder::new();
    let write = format!("{WRITE} --sequence version");
    folder.save("e.json", lines([created(json!({"id": 1, "version": 5}))])).run(&write);
    folder.save("e.json", lines([event("orders", "d", json!({"id": 1, "version": 0}), Value::Null, 2)])).run(&write);
    assert_eq!(folder.rows("t"), ["id,version"]);
}

#[test]
fn what_consumers_print_around_events_is_passed_over() {
    let folder = Folder::new();
    let row = |id: u8| created(json!({"id": id})).to_string();
    let of_kcat = json!({"topic": "orders", "offset": 0, "key": "2", "payload": row(2)});
    let others = r#"{"status":"BEGIN","id":"5:100","event_count":null}
{"ts_ms":1769817600000}
{"source":{"table":"audit"},"ddl":null,"tableChanges":[]}"#;
    folder
        .save("e.json", format!("Struct{{id=1}}\t{}\n{{\"id\":1}}\tnull\nNULL\n{of_kcat}\n{others}\n", row(1)))
        .run(WRITE);
    assert_eq!(folder.rows("t"), ["id", "1", "2"]);
}

#[test]
fn a_truncation_counts_also_as_a_change_of_schema() {
    let folder = Folder::new();
    let source = json!({"db": "shop", "schema": "public", "table": "orders", "lsn": 2});
    let truncation = json!({"source": source, "ddl": "/* nightly */ truncate table orders"});
    folder.save(
        "e.json",
        lines([truncation, created(json!({"id": 1})), event("orders", "c", Value::Null, json!({"id": 2}), 3)]),
    );
    folder.run(WRITE);
    assert_eq!(folder.rows("t"), ["id", "2"]);
}

#[test]
fn a_source_names_one_table() {
    let folder = Folder::new();
    let mut other = created(json!({"id": 2}));
    other["source"]["db"] = "archive".into();
    folder.save("e.json", lines([created(json!({"id": 1})), other]));
    folder.fails(&format!("{WRITE} --source orders"), 1, &["line 2", "archive.public.orders", "whole name"]);
}

/// A source's log, and its rows at the end.
fn random_log(random: &mut Xoshiro256PlusPlus) -> (Vec<Vec<Value>>, Vec<String>) {
    let (mut rows, mut statements, mut lsn) = (BTreeMap::<u8, u64>::new(), Vec::new(), 0);
    for _ in 0..40 {
        let (id, mut events) = (random.random_range(0..6), Vec::new());
        let mut log = |op: &str, before: Option<(u8, u64)>, after: Option<(u8, u64)>| {
            let image = |row: Option<(u8, u64)>| json!(row.map(|(id, v)| json!({"id": id, "v": v})));
            lsn += 1;
            events.push(event("orders", op, image(before), image(after), lsn));
        };
        let v = random.random_range(0..1000);
        match (random.random_range(0..12), rows.get(&id).copied()) {
            (0, _) => {
                log("t", None, None);
                rows.clear();
            }
            (1, _) => rows.iter().for_each(|(&id, &v)| log("r", None, Some((id, v)))),
            (2, _) => {
                rows.iter().for_each(|(&id, &v)| log("u", Some((id, v)), Some((id + 1, v))));
                rows = rows.into_iter().map(|(id, v)| (id + 1, v)).collect();
            }
            (3..6, Some(old)) => log("d", rows.remove(&id).map(|_| (id, old)), None),
            _ => log(if rows.insert(id, v).is_some() { "u" } else { "c" }, None, Some((id, v))),
        }
        statements.push(events);
    }
    let mut lines: Vec<String> = rows.iter().map(|(id, v)| format!("{id},{v}")).collect();
    lines.sort();
    (statements, lines)
}

#[test]
fn any_restarts_and_batches_give_the_rows_of_the_source() {
    for seed in 0..std::env::var("MERGESINK_FEEDS").map_or(4, |count| count.parse().unwrap()) {
        let (folder, mut random) = (Folder::new(), Xoshiro256PlusPlus::seed_from_u64(seed));
        let (statements, rows) = random_log(&mut random);
        folder.save("a.jsonl", "{\"id\":0,\"v\":0}\n").run("write a.jsonl --to t --mode append");
        folder.save("e.json", lines([event("orders", "t", Value::Null, Value::Null, 0)])).run(WRITE);
        let mut next = 0_usize;
        while next < statements.len() {
            let mut batch = Vec::new();
            for _ in 0..random.random_range(1..12) {
                // After a restart, the connector goes on from an earlier place.
                next = next.saturating_sub(if random.random_bool(0.08) { random.random_range(1..8) } else { 0 });
                batch.extend(statements.get(next).into_iter().flatten().cloned());
                next += 1;
            }
            folder.save("e.json", lines(batch)).run(WRITE);
        }
        assert_eq!(folder.rows("t")[1..], rows, "seed {seed}");
    }
}

#[test]
fn the_source_orders_events_and_gives_a_history_its_times() {
    let folder = Folder::new();
    let update = |note: &str, lsn| event("orders", "u", Value::Null, json!({"id": 1, "note": note}), lsn);
    folder.save("e.json", lines([update("new", 20), update("old", 3)]));
    folder.run(&format!("{WRITE} --sequence source_position"));
    assert_eq!(folder.rows("t"), ["id,note,source_position", "1,new,20"]);
    folder.run("write e.json --format debezium --to h --key id --mode type-2 --sequence source_time");
    folder.run("write e.json --format debezium --to default --key id --mode type-2");
    assert_eq!(
        folder.rows("default")[1..],
        ["1,new,1970-01-01T00:00:20Z,,true", "1,old,1970-01-01T00:00:03Z,1970-01-01T00:00:20Z,false"]
    );
    assert_eq!(folder.rows("h")[2], "1,old,1970-01-01T00:00:03Z,1970-01-01T00:00:03Z,1970-01-01T00:00:20Z,false");
}

#[test]
fn one_input_feeds_the_tables_of_a_job() {
    let folder = Folder::new();
    let events = ["orders", "users", "audit"].map(|table| event(table, "c", Value::Null, json!({"id": table}), 1));
    let tables = ["public.orders", "app.public.users", "quiet"].map(|source| {
        format!("[[tables]]\ntable = '{}'\nsource = '{source}'\nkey = 'id'\n", source.rsplit('.').next().unwrap())
    });
    let job = format!("to = 'lake'\ninput = 'e.json'\nformat = 'debezium'\n{}", tables.concat());
    folder.save("e.json", lines(events)).save("job.toml", &job);
    folder.fails("run job.toml", 1, &["line 3", "shop.public.audit", "skip_other_sources"]);
    folder.fails(WRITE, 1, &["line 2", "--source"]);
    assert!(!folder.path("lake").exists());
    folder.save("job.toml", format!("skip_other_sources = true\n{job}")).run("run job.toml");
    assert_eq!([folder.rows("lake/orders"), folder.rows("lake/users")], [["id", "orders"], ["id", "users"]]);
}

#[test]
fn a_bad_event_is_judged_by_its_own_table() {
    let folder = Folder::new();
    let table = |name: &str, rule: &str| {
        format!("[[tables]]\ntable = '{name}'\nsource = '{name}'\nkey = 'id'\non_error = '{rule}'\n")
    };
    let job = |rules: [&str; 2]| {
        format!(
            "to = 'lake'\ninput = 'e.json'\nformat = 'debezium'\n{}{}",
            table("orders", rules[0]),
            table("users", rules[1])
        )
    };
    let [good, bad] = [json!({"id": 1}), Value::Null].map(|after| event("users", "c", Value::Null, after, 1));
    folder.save("e.json", lines([created(json!({"id": 1})), good, bad]));
    folder.save("job.toml", job(["skip", "abort"])).fails("run job.toml", 1, &["line 3"]);
    assert!(folder.save("job.toml", job(["abort", "skip"])).run("run job.toml").contains("1 row"));
}

#[test]
fn a_malformed_event_names_its_line_and_writes_nothing() {
    let folder = Folder::new();
    for (bad, cause) in [
        (r#"{"op":"u","after":null}"#, "no `after`"),
        (r#"{"op":"x","after":{"id":1}}"#, "none of"),
        (r#"{"id":1}"#, "no `op`"),
        (r#"{"op":"c","after":{"id":"#, "cut off"),
    ] {
        folder.save("e.json", format!("{{\"op\":\"c\",\"after\":{{\"id\":1}}}}\n{bad}\n")).fails(
            WRITE,
            1,
            &["e.json line 2", cause],
        );
        assert!(!folder.path("t").exists());
    }
}
