//! Splits text into JSON values, and objects into their members. Values stay unparsed, so that no number passes
//! through a float on its way to the table's type.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, BufRead, BufReader, Read};

use merge_core::{Error, Result};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::chunks::LONGEST_ROW;
use crate::files::bytes::{NOT_UTF8, Source};
use crate::files::progress::Meter;

/// The values of a file: one on each line, the items of one array, or indented objects.
pub(crate) struct Values<'a> {
    source: &'a Source,
    reader: BufReader<Box<dyn Read>>,
    /// Known from the first line that is not blank.
    is_by_lines: Option<bool>,
    is_in_array: bool,
    bytes: Vec<u8>,
    /// The line that the reader is in.
    line: u64,
    /// Finds the value in a line that has something around it.
    unwrap: fn(&str) -> Option<String>,
}

impl<'a> Values<'a> {
    pub(crate) fn new(source: &'a Source, progress: &Meter) -> Result<Self> {
        let reader = BufReader::with_capacity(1 << 18, source.open_text(progress)?);
        Ok(Self { source, reader, is_by_lines: None, is_in_array: false, bytes: Vec::new(), line: 1, unwrap: |_| None })
    }

    /// Has `unwrap` look at each line first, and give the text that stands for it.
    pub(crate) fn unwrapping(self, unwrap: fn(&str) -> Option<String>) -> Self {
        Self { unwrap, ..self }
    }

    /// Hands over the next value with its line and its text, or returns false at the end. Where lines end in a
    /// bare carriage return, there are several.
    pub(crate) fn next<'de, T: Deserialize<'de>>(
        &'de mut self,
        mut take: impl FnMut(u64, &str, Result<T>) -> Result<()>,
    ) -> Result<bool> {
        let source = self.source;
        let line = self.read().map_err(|error| source.unreadable(&error))?;
        if self.bytes.len() > LONGEST_ROW {
            return Err(source.error_at(line, "the row is longer than 128 MiB", "put one object on each line"));
        }
        if self.is_in_array && self.reader.buffer().is_empty() && self.bytes.is_empty() {
            return Err(source.error_at(line, "the array is cut off", "export or copy the file again"));
        }
        if self.source.format.has_events()
            && let Some(inner) = str::from_utf8(&self.bytes).ok().and_then(self.unwrap)
        {
            self.bytes = (inner + "\n").into_bytes();
        }
        let text = str::from_utf8(&self.bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or_else(|| source.error_at(line, NOT_UTF8.0, NOT_UTF8.1))?;
        let (mut values, mut start) = (serde_json::Deserializer::from_str(text).into_iter(), 0);
        while let Some(value) = values.next() {
            // The rest of the input is missing too, so this is no bad row to set aside.
            if let Err(error) = &value
                && !text.ends_with(['\n', '\r'])
                && (error.is_eof() || ends_inside_number(&text[start..]))
            {
                return Err(
                    not_json(source, line, error).with_remedy("the input ends there, so export or copy it again")
                );
            }
            let end = if value.is_ok() { values.byte_offset() } else { text.len() };
            take(
                line,
                text[std::mem::replace(&mut start, end)..end].trim(),
                value.map_err(|error| {
                    not_finite(source, line, text, &error).unwrap_or_else(|| not_json(source, line, &error))
                }),
            )?;
        }
        Ok(!text.is_empty())
    }

    /// Whether the next line may be long in coming, so that the rows before it should be handed on now.
    pub(crate) fn would_wait(&self) -> bool {
        self.source.is_live() && !self.reader.buffer().trim_ascii_start().contains(&b'\n')
    }

    /// Fills `bytes` with a line or a value, and returns the line that it starts on.
    ///
    /// It finds a value's end by its brackets. A parser would stop for good at a value that is no JSON, such as an object
    /// with Python's `NaN` in it, where this lets that one row be set aside.
    fn read(&mut self) -> io::Result<u64> {
        self.bytes.clear();
        if self.is_by_lines == Some(true) {
            self.reader.by_ref().take(LONGEST_ROW as u64 + 1).read_until(b'\n', &mut self.bytes)?;
            self.line += 1;
            return Ok(self.line - 1);
        }
        let (mut depth, mut is_in_string, mut is_escaped, mut first_line) = (0_usize, false, false, self.line);
        while self.bytes.len() <= LONGEST_ROW
            && let Some(&byte) = self.reader.fill_buf()?.first()
        {
            let is_between = depth == 0
                && !is_in_string
                && (byte.is_ascii_whitespace() || self.is_in_array && b",]".contains(&byte));
            if is_between && !self.bytes.is_empty() {
                break;
            }
            self.reader.consume(1);
            self.line += u64::from(byte == b'\n');
            if is_between || self.bytes.is_empty() && byte == b'[' && !self.is_in_array {
                self.is_in_array = byte == b'[' || self.is_in_array && byte != b']';
                first_line = self.line;
                continue;
            }
            self.bytes.push(if matches!(byte, b'\r' | b'\n') && !is_in_string { b' ' } else { byte });
            // A first line that holds more than an object's brace is one of many such lines.
            if self.is_by_lines.is_none() && (byte != b'{' && byte != b' ' || self.is_in_array) {
                self.is_by_lines = Some(!self.is_in_array && !matches!(byte, b'\r' | b'\n'));
                if self.is_by_lines == Some(true) {
                    self.reader.by_ref().take(LONGEST_ROW as u64).read_until(b'\n', &mut self.bytes)?;
                    self.line += 1;
                    break;
                }
            }
            match byte {
                _ if std::mem::take(&mut is_escaped) => {}
                b'\\' if is_in_string => is_escaped = true,
                b'"' => is_in_string = !is_in_string,
                b'{' | b'[' if !is_in_string => depth += 1,
                b'}' | b']' if !is_in_string && depth <= 1 => break,
                b'}' | b']' if !is_in_string => depth -= 1,
                _ => {}
            }
        }
        Ok(first_line)
    }
}

/// Whether the text is JSON up to a number such as `12.`, which the parser calls invalid rather than cut off.
fn ends_inside_number(text: &str) -> bool {
    serde_json::from_str::<&RawValue>(&format!("{text}0")).is_err_and(|error| error.is_eof())
}

/// Python's `json` writes these words, which JSON does not have.
fn not_finite(source: &Source, line: u64, text: &str, error: &serde_json::Error) -> Option<Error> {
    let rest = text.get(error.column().checked_sub(1)?..)?;
    let word = ["NaN", "Infinity"].into_iter().find(|word| rest.starts_with(word))?;
    Some(source.error_at(line, format!("{word} is no JSON value"), "put it in quotes, or write null"))
}

pub(crate) fn not_json(source: &Source, line: u64, error: &serde_json::Error) -> Error {
    let message = error.to_string();
    let why = message.split(" at line ").next().unwrap_or_default();
    let cause = format!("it is cut off or not a JSON object ({why}, at character {})", error.column());
    source.error_at(line, cause, "give one whole object on each line, or one array of objects")
}

/// A string without its quotes, any other value as it is spelt, and `None` for null.
pub(crate) fn text_of(value: &RawValue) -> serde_json::Result<Option<Cow<'_, str>>> {
    match value.get() {
        "null" => Ok(None),
        quoted if quoted.starts_with('"') => serde_json::from_str(quoted).map(|Text(text)| Some(text)),
        other => Ok(Some(other.into())),
    }
}

/// Numbers and booleans are left for a new table to type. Strings, objects and arrays are text.
pub(crate) fn is_text(value: &RawValue) -> bool {
    value.get().starts_with(['"', '{', '['])
}

pub(crate) type Member<'a> = (Cow<'a, str>, &'a RawValue);

/// Borrows from the line unless it holds an escape.
#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's members in order, repeated ones too, with their values unparsed.
#[derive(Default, Clone)]
pub(crate) struct Object<'a>(pub(crate) Vec<Member<'a>>);

impl<'a> Object<'a> {
    /// The member of this name, unless it is null.
    pub(crate) fn get(&self, name: &str) -> Option<&'a RawValue> {
        self.0.iter().find(|(own, value)| own == name && value.get() != "null").map(|(_, value)| *value)
    }

    /// The same, as text.
    pub(crate) fn text(&self, name: &str) -> Option<Cow<'a, str>> {
        text_of(self.get(name)?).ok()?
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Object<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Object(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Object<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some((Text(name), value)) = members.next_entry()? {
            self.0.push((name, value));
        }
        Ok(self)
    }
}
