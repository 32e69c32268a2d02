//! Reads bytes from the text that a file spells them in.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray};
use arrow::datatypes::DataType;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};

use super::exact::to_type;
use super::misfit::Misfit;

pub(crate) const MAY_BE_ENCODED: &str = "may be bytes in hexadecimal or base 64, or the text itself";

#[derive(Debug, Clone, Copy)]
pub(crate) enum BytesSpelling {
    Hex,
    Base64,
    Text,
    /// Nobody has said. Hexadecimal after `\x` is plain, and so is text that can be no encoding.
    Unknown,
}

impl BytesSpelling {
    pub(crate) fn decode(self, values: &ArrayRef) -> Result<ArrayRef, Misfit> {
        let texts = to_type(values, &DataType::Utf8)?;
        let decode = |(row, text): (usize, Option<&str>)| {
            text.map(|text| self.decode_one(text).map_err(|why| Misfit::at(row, why))).transpose()
        };
        Ok(Arc::new(texts.as_string::<i32>().iter().enumerate().map(decode).collect::<Result<BinaryArray, _>>()?))
    }

    fn decode_one(self, text: &str) -> Result<Vec<u8>, &'static str> {
        // A UUID has dashes, and e-mail's base 64 has line breaks.
        let hex = || {
            hex::decode(
                ["\\x", "0x"].iter().find_map(|prefix| text.strip_prefix(prefix)).unwrap_or(text).replace('-', ""),
            )
            .ok()
        };
        let base64 = |text: &str| BASE64_STANDARD.decode(text).or_else(|_| BASE64_URL_SAFE.decode(text)).ok();
        match self {
            Self::Hex => hex().ok_or("is not hexadecimal"),
            Self::Base64 => base64(&text.replace(['\r', '\n'], "")).ok_or("is not in base 64"),
            Self::Text => Ok(text.into()),
            Self::Unknown => match hex() {
                Some(bytes) if text.starts_with("\\x") || text.is_empty() => Ok(bytes),
                None if base64(text).is_none() => Ok(text.into()),
                _ => Err(MAY_BE_ENCODED),
            },
        }
    }
}
