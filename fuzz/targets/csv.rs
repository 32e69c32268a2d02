//! CSV with its titles, totals and spellings. The input's length chooses the options.

#![no_main]

use mergesink::Write;
use mergesink::files::ReadOptions;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let read = ReadOptions::default();
    let read = match bytes.len() % 6 {
        0 => read.escape("\\").null_string("\\N").comment("#"),
        1 => read.quote("").trim(true).skip_footer(1_u64),
        _ => read,
    };
    mergesink_fuzz::load(bytes, "rows.csv", read, Write::append("rows"));
});
