//! One file's bytes: downloaded, unpacked and decoded.

mod compression;
mod contents;
mod source;

pub(crate) use self::contents::Contents;
pub(crate) use self::source::{NOT_UTF8, Reading, Source, read_text};
