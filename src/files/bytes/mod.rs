//! One file's bytes: downloaded, unpacked and decoded.

mod compression;
mod contents;
mod source;
mod text;

pub(crate) use self::compression::{is_bomb, unpack_xz};
pub(crate) use self::contents::Contents;
pub(crate) use self::source::{Reading, Source};
pub(crate) use self::text::{NOT_UTF8, read_text};
