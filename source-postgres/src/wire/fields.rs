//! Reads the fields of a message, none of which is trusted to be there.

use merge_core::{Error, Result};

#[cold]
pub(crate) fn protocol_error() -> Error {
    Error::connection(
        "the source has sent what PostgreSQL's protocol does not allow",
        "check that the URL leads to PostgreSQL",
    )
}

/// What is left of a message's body.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'a>(pub(crate) &'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk().ok_or_else(protocol_error)?;
        self.0 = rest;
        Ok(*first)
    }

    #[inline]
    pub(crate) fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub(crate) fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub(crate) fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub(crate) fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_be_bytes)
    }

    /// Bytes after their length. `None` is a NULL.
    #[inline]
    pub(crate) fn cell(&mut self) -> Result<Option<&'a [u8]>> {
        match self.u32()? {
            u32::MAX => Ok(None),
            length => self.0.split_off(..length as usize).map(Some).ok_or_else(protocol_error),
        }
    }

    /// Text before a NUL.
    pub(crate) fn text(&mut self) -> Result<String> {
        let length = self.0.iter().position(|byte| *byte == 0).ok_or_else(protocol_error)?;
        let text = String::from_utf8_lossy(&self.0[..length]).into_owned();
        self.0 = &self.0[length + 1..];
        Ok(text)
    }
}
