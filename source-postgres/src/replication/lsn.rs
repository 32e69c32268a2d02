//! A place in the server's log.

use std::fmt;

use merge_core::Result;
use serde::{Deserialize, Serialize};

use crate::wire::protocol_error;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Lsn(pub(super) u64);

impl Lsn {
    /// As the server spells it, such as `16/B374D848`.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
        let parsed = text.split_once('/').and_then(|(high, low)| Some(half(high)? << 32 | half(low)?));
        parsed.map(Self).ok_or_else(protocol_error)
    }

    pub(super) fn bytes_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 & u64::from(u32::MAX))
    }
}
