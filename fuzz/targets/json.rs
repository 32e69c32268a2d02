//! JSON objects, and the change logs that are made of them. The input's length chooses the format.

#![no_main]

use mergesink::Write;
use mergesink::files::{Format, ReadOptions};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let logs = [Format::Debezium, Format::Debezium, Format::Maxwell, Format::Canal, Format::Wal2json];
    let (read, write) = match logs.get(bytes.len() % 7) {
        Some(&format) => (ReadOptions::default().format(format), Write::cdc("rows").key(["id"])),
        None => (ReadOptions::default().flatten(bytes.len() % 2 == 0), Write::append("rows")),
    };
    mergesink_fuzz::load(bytes, "rows.jsonl", read, write);
});
