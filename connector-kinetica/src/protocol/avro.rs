//! The little of Avro's binary encoding that Kinetica's requests and replies use.

use std::collections::BTreeMap;

use merge_core::{Error, ErrorKind, Result};

pub(crate) fn put_long(out: &mut Vec<u8>, value: i64) {
    let mut rest = ((value << 1) ^ (value >> 63)).cast_unsigned();
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_long(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

/// A request's fields, in order.
#[derive(Default)]
#[must_use]
pub(crate) struct Request(pub(crate) Vec<u8>);

impl Request {
    pub(crate) fn long(mut self, value: i64) -> Self {
        put_long(&mut self.0, value);
        self
    }

    /// Text or bytes.
    pub(crate) fn text(mut self, value: impl AsRef<[u8]>) -> Self {
        put_bytes(&mut self.0, value.as_ref());
        self
    }

    /// An array, or a map if `put` writes a key before each value.
    pub(crate) fn items<T>(self, items: &[T], put: impl Fn(Self, &T) -> Self) -> Self {
        let counted = if items.is_empty() { self } else { self.long(items.len() as i64) };
        items.iter().fold(counted, put).long(0)
    }

    pub(crate) fn texts(self, values: &[impl AsRef<[u8]>]) -> Self {
        self.items(values, |request, value| request.text(value))
    }

    /// An empty array or map.
    pub(crate) fn nothing(self) -> Self {
        self.long(0)
    }

    pub(crate) fn map(self, pairs: &[(&str, &str)]) -> Self {
        self.items(pairs, |request, (name, value)| request.text(name).text(value))
    }
}

/// A reply's fields, in order. Those at its end need not be read.
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    pub(crate) fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(|| unexpected("it is cut short"))
    }

    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N)?.try_into().map_err(unexpected)
    }

    pub(crate) fn long(&mut self) -> Result<i64> {
        let mut value = 0_u64;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((value >> 1).cast_signed() ^ -(value & 1).cast_signed());
            }
        }
        Err(unexpected("a number is too long"))
    }

    pub(crate) fn count(&mut self) -> Result<u64> {
        Ok(self.long()?.max(0).cast_unsigned())
    }

    pub(crate) fn flag(&mut self) -> Result<bool> {
        Ok(self.array()? != [0])
    }

    pub(crate) fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = usize::try_from(self.long()?).map_err(unexpected)?;
        self.take(length)
    }

    pub(crate) fn text(&mut self) -> Result<String> {
        Ok(String::from_utf8_lossy(self.bytes()?).into_owned())
    }

    /// An array, whose items each take a byte at least.
    pub(crate) fn items<T>(&mut self, mut read: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        loop {
            let count = self.long()?;
            if count == 0 {
                return Ok(items);
            }
            // A negative count is followed by the block's size in bytes.
            if count < 0 {
                self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                items.push(read(self)?);
            }
        }
    }

    pub(crate) fn texts(&mut self) -> Result<Vec<String>> {
        self.items(Self::text)
    }

    pub(crate) fn map<T>(&mut self, mut read: impl FnMut(&mut Self) -> Result<T>) -> Result<BTreeMap<String, T>> {
        Ok(self.items(|reader| Ok((reader.text()?, read(reader)?)))?.into_iter().collect())
    }
}

pub(crate) fn unexpected(what: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Destination, format!("Kinetica's answer is not as expected: {what}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_zigzagged_as_the_specification_shows() {
        assert_eq!(Request::default().long(0).long(-1).long(1).long(-64).long(64).0, [0, 1, 2, 0x7f, 0x80, 1]);
        for value in [i64::MIN, i64::MAX] {
            assert_eq!(Reader(&Request::default().long(value).0).long().unwrap(), value);
        }
    }

    #[test]
    fn sized_blocks_are_read_and_a_cut_reply_is_an_error() {
        let blocks = Request::default().long(-1).long(2).text("a").long(1).text("b").long(0).0;
        assert_eq!(Reader(&blocks).texts().unwrap(), ["a", "b"]);
        assert!((0..blocks.len()).all(|end| Reader(&blocks[..end]).texts().is_err()));
        assert!(Reader(&Request::default().long(i64::MAX).0).texts().is_err());
    }
}
