//! The command's way to standard output and standard error. What it prints holds no secret, and no control code
//! that a header, a name or a value could bring to a terminal.

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};

use merge_core::kit::{blocking, redact};
use merge_core::{Error, Result};
use serde_json::Value;

/// Whether a terminal would obey the character, or reorder the line for it.
fn is_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text with its control codes spelt out, as in `\u{1b}`, apart from the `kept` ones.
pub(super) fn escaped<'a>(text: &'a str, kept: &[char]) -> Cow<'a, str> {
    let is_escaped = |character: char| is_control(character) && !kept.contains(&character);
    if !text.contains(is_escaped) {
        return text.into();
    }
    let spelt =
        |character: char| if is_escaped(character) { character.escape_default().to_string() } else { character.into() };
    text.chars().map(spelt).collect::<String>().into()
}

/// One line of a message or a report.
pub(super) fn line(text: &str) -> String {
    format!("{}\n", escaped(&redact(text), &[]))
}

pub(super) fn lines(text: &str) -> String {
    text.lines().map(line).collect()
}

/// Rows, which are exact in a file or a pipe, and safe on a terminal.
pub(super) fn data(text: &str) -> Cow<'_, str> {
    if io::stdout().is_terminal() { escaped(text, &['\n', '\t']) } else { text.into() }
}

/// A report as one line of JSON.
pub(super) fn json(mut report: Value) -> String {
    fn redact_texts(value: &mut Value) {
        match value {
            Value::String(text) => *text = redact(text).into_owned(),
            Value::Array(items) => items.iter_mut().for_each(redact_texts),
            Value::Object(members) => members.values_mut().for_each(redact_texts),
            _ => {}
        }
    }
    redact_texts(&mut report);
    escaped_json(&report.to_string()) + "\n"
}

/// The JSON text with no control code in it. JSON must escape only the first 32 control codes. This escapes the others
/// too, which changes no value.
pub(super) fn escaped_json(json: &str) -> String {
    let spelt = |character: char| match is_control(character) && character != '\n' {
        true => format!("\\u{:04x}", u32::from(character)),
        false => character.into(),
    };
    json.chars().map(spelt).collect()
}

/// Prints on standard output.
///
/// # Errors
/// The text could not be written, as on a full disk. A closed pipe is no error: a reader such as `head` has seen enough.
pub(super) async fn print(text: String) -> Result<()> {
    blocking(move || printed(io::stdout().write_all(text.as_bytes()))).await
}

/// The outcome of a write to standard output, once that is flushed.
pub(super) fn printed(written: io::Result<()>) -> Result<()> {
    match written.and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::destination(
            format!("cannot print to standard output: {error}"),
            "check the disk that it goes to",
        )),
        _ => Ok(()),
    }
}

/// Standard error for the trace, which writes each event in one piece.
pub(super) struct Trace;

impl Write for Trace {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(line(String::from_utf8_lossy(event).trim_end()).as_bytes()).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
