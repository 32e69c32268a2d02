//! Tells whether a new column would be made of encodings, where neither the events nor the table say its type.

use std::ops::RangeInclusive;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::value::RawValue;

/// The years 1990 to 2099 in days, and the times from 1973 on in milliseconds or any finer unit.
const DAYS: RangeInclusive<u64> = 7305..=47_481;
const FIRST_TICKS: u64 = 100_000_000_000;

/// What the values of one such column look like so far.
pub(super) struct Doubt {
    /// Whether numbers are in question. Those of keys and ids are not, and Maxwell spells its times out.
    doubts_numbers: bool,
    /// Whether a value has shown that the column is not encoded.
    is_plain: bool,
    /// The line and the text of a value that looks more like an encoding than like a word.
    example: Option<(u64, String)>,
}

impl Doubt {
    pub(super) fn new(doubts_numbers: bool) -> Self {
        Self { doubts_numbers, is_plain: false, example: None }
    }

    pub(super) fn add(&mut self, line: u64, value: &RawValue) {
        let text = value.get();
        if self.is_plain || ["null", "0", "\"\""].contains(&text) {
            return;
        }
        let is_sign = match (text.strip_prefix('"').and_then(|text| text.strip_suffix('"')), text.parse::<i64>()) {
            (Some(letters), _) if BASE64_STANDARD.decode(letters).is_ok() => {
                let has_inner_capital =
                    letters.as_bytes().windows(2).any(|two| two[0].is_ascii_lowercase() && two[1].is_ascii_uppercase());
                letters.contains(['=', '+']) || letters.len() <= 8 && has_inner_capital
            }
            (_, Ok(number))
                if self.doubts_numbers
                    && (DAYS.contains(&number.unsigned_abs()) || number.unsigned_abs() >= FIRST_TICKS) =>
            {
                true
            }
            _ => {
                self.is_plain = true;
                false
            }
        };
        if is_sign && self.example.is_none() {
            self.example = Some((line, format!("{text:.80}")));
        }
    }

    /// A value that may be an encoding, and its line, if all others may be too.
    pub(super) fn example(&self) -> Option<&(u64, String)> {
        self.example.as_ref().filter(|_| !self.is_plain)
    }
}
