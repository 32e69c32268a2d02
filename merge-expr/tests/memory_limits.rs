//! Expressions, look-ups and verify give the same when the rows wait in files.

#![allow(clippy::unwrap_used, reason = "a failed step should fail its test")]

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use merge_core::{Duplicates, Lookup, Memory, OnError, Sink, Write};

const LIMITS: [usize; 2] = [usize::MAX, 20_000];

/// Rows in many small batches.
fn batches<const N: usize>(names: [&str; N], rows: impl Iterator<Item = [i64; N]>) -> Vec<RecordBatch> {
    let batch = |rows: &[[i64; N]]| {
        let column = |nth: usize| Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row[nth]))) as ArrayRef;
        RecordBatch::try_from_iter((0..N).map(|nth| (names[nth], column(nth)))).unwrap()
    };
    rows.collect::<Vec<_>>().chunks(37).map(batch).collect()
}

fn sorted<const N: usize>(memory: &Memory, table: &str, names: [&str; N]) -> Vec<[i64; N]> {
    let rows = memory.rows(table).unwrap();
    let row = |row| names.map(|name| rows[name].as_primitive::<Int64Type>().value(row));
    let mut all: Vec<_> = (0..rows.num_rows()).map(row).collect();
    all.sort_unstable();
    all
}

fn open(limit: usize) -> (Memory, Sink) {
    let memory = Memory::new();
    (memory.clone(), Sink::new(memory).with_language(merge_expr::Sql).with_memory_limit(limit))
}

#[tokio::test]
async fn a_condition_keeps_each_keys_largest_value() {
    let events = || (0..3000).map(|nth| [nth % 101, nth * 7919 % 1009]);
    let largest = |key| events().filter(|[own, n]| *own == key && n % 2 == 0).map(|[_, n]| n * 2).max().unwrap();
    for limit in LIMITS {
        let (memory, sink) = open(limit);
        let write = Write::upsert("t").key(["id"]).duplicates(Duplicates::Allow).update_when("source.m > target.m");
        let write = write.filter(["n % 2 = 0"]).derive(["m=n * 2"]);
        for half in batches(["id", "n"], events()).chunks(41) {
            sink.write(&write, half.to_vec()).await.unwrap();
        }
        assert_eq!(sorted(&memory, "t", ["id", "m"]), Vec::from_iter((0..101).map(|key| [key, largest(key)])));
    }
}

#[tokio::test]
async fn a_look_up_finds_each_version_and_names_the_rows_without_one() {
    for limit in LIMITS {
        let (memory, sink) = open(limit);
        let versions = batches(["id", "at", "v"], (0..300).map(|nth| [nth % 100, nth / 100 * 10, nth]));
        let facts = batches(["n", "who", "at"], (0..3000).map(|n| [n, n % 101, n % 30]));
        let lookup = Lookup::new("dimension", "v").on("who", "id").at("at");
        let writes = vec![
            (Write::append("facts").filter(["n >= 50"]).lookup("v", lookup).on_error(OnError::Skip), facts.into()),
            (Write::history("dimension").key(["id"]).sequence(["at"]), versions.into()),
        ];
        let report = sink.write_all(writes).await.unwrap();
        let (found, lost): (Vec<i64>, Vec<i64>) = (50..3000).partition(|n| n % 101 < 100);
        let expected = found.iter().map(|n| [*n, n % 30 / 10 * 100 + n % 101]);
        assert_eq!(sorted(&memory, "facts", ["n", "v"]), Vec::from_iter(expected));
        assert_eq!(Vec::from_iter(report.tables[0].rejects.iter().map(|own| own.line_number.cast_signed() - 1)), lost);
    }
}

#[tokio::test]
async fn verify_finds_the_same_differences() {
    for limit in LIMITS {
        let (_, sink) = open(limit);
        sink.write(&Write::append("t"), batches(["id", "v"], (0..5000).chain([7]).map(|id| [id, id]))).await.unwrap();
        let input = batches(["id", "v"], (3..5002).map(|id| [id, id + i64::from(id % 100 == 0)]));
        let found = sink.verify(&Write::upsert("t").key(["id"]), input).await.unwrap();
        assert_eq!([found.equal, found.missing.count, found.extra.count, found.different.count], [4948, 2, 4, 49]);
    }
}
