//! The blocks and schemas of Avro, and the messages of Arrow.

#![no_main]

use mergesink::Write;
use mergesink::files::ReadOptions;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let name = if bytes.starts_with(b"Obj") { "rows.avro" } else { "rows.arrow" };
    mergesink_fuzz::load(bytes, name, ReadOptions::default(), Write::append("rows"));
});
