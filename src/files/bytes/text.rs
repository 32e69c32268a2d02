//! Turns bytes into text.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_rw::{DecodingReader, MalformedError};
use merge_core::{Error, Result};

use super::compression::Refusal;
use crate::files::find::unreadable;

pub(crate) const NOT_UTF8: (&str, &str) =
    ("the text is not UTF-8", "name its encoding, as in --encoding windows-1252, or save it as UTF-8");

/// The text in the encoding that a byte-order mark names, or else in the one given. UTF-8 passes through unchecked,
/// since its readers can name the line of a fault.
pub(super) fn decode(mut bytes: impl Read + 'static, given: Option<&'static Encoding>) -> io::Result<Box<dyn Read>> {
    let mut start = Vec::new();
    bytes.by_ref().take(3).read_to_end(&mut start)?;
    let (encoding, mark) = Encoding::for_bom(&start).unwrap_or((given.unwrap_or(UTF_8), 0));
    let bytes = Cursor::new(start.split_off(mark)).chain(bytes);
    if encoding == UTF_8 {
        return Ok(Box::new(bytes));
    }
    let text =
        DecodingReader::new(BufReader::with_capacity(1 << 16, bytes), encoding.new_decoder_without_bom_handling());
    Ok(Box::new(Decoded(text, encoding)))
}

struct Decoded<R>(R, &'static Encoding);

impl<R: Read> Read for Decoded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match MalformedError::wrapped_in(&error) {
            None => error,
            Some(_) => {
                let cause = format!("it is cut off, or has bytes that are no text in {}", self.1.name());
                io::Error::new(
                    io::ErrorKind::InvalidData,
                    Refusal(cause, "export it again, or name its real --encoding"),
                )
            }
        })
    }
}

/// A whole small file, such as a job or a table definition.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let name = path.display().to_string();
    File::open(path).and_then(|file| io::read_to_string(decode(file, None)?)).map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => Error::input(format!("{name}: {}", NOT_UTF8.0), "save it as UTF-8"),
        _ => unreadable(&name, &error),
    })
}
