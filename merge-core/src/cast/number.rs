//! Reads numbers from text without losing a digit.

use std::fmt::LowerExp;
use std::str::FromStr;

/// A number as written: its digits times a power of ten.
pub(super) struct Digits<'a> {
    negative: bool,
    pub(super) whole: &'a str,
    pub(super) fraction: &'a str,
    pub(super) exponent: i32,
}

impl<'a> Digits<'a> {
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = match unsigned.bytes().position(|byte| byte | 0x20 == b'e') {
            Some(at) => (&unsigned[..at], i32::from(unsigned[at + 1..].parse::<i16>().ok()?)),
            None => (unsigned, 0),
        };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = Self { negative: text.starts_with('-'), whole, fraction, exponent };
        (whole.len() + fraction.len() > 0 && digits.all().all(|byte| byte.is_ascii_digit())).then_some(digits)
    }

    fn all(&self) -> impl DoubleEndedIterator<Item = u8> + use<'a> {
        self.whole.bytes().chain(self.fraction.bytes())
    }

    fn significant(&self) -> Vec<u8> {
        let mut digits: Vec<u8> = self.all().skip_while(|digit| *digit == b'0').collect();
        while digits.pop_if(|digit| *digit == b'0').is_some() {}
        digits
    }

    /// How many digits the number needs before the point, and after it.
    pub(super) fn room(&self) -> (i64, i64) {
        let leading_zeros = self.all().take_while(|digit| *digit == b'0').count();
        let magnitude = i64::from(self.exponent) + self.whole.len() as i64 - leading_zeros as i64;
        match self.significant().len() as i64 {
            0 => (0, 0),
            count => (magnitude.max(0), (count - magnitude).max(0)),
        }
    }

    /// The same text for all spellings of one number. Such texts are in the order of their numbers.
    pub(super) fn canonical(&self) -> String {
        const MIDDLE: i64 = 5_000_000_000;
        let leading_zeros = self.all().take_while(|digit| *digit == b'0').count();
        let magnitude = i64::from(self.exponent) + self.whole.len() as i64 - leading_zeros as i64;
        let digits = self
            .significant()
            .into_iter()
            .map(|digit| char::from(if self.negative { b'9' - digit + b'0' } else { digit }));
        match digits.collect::<String>() {
            zero if zero.is_empty() => "1".to_owned(),
            // Of two negative numbers with the same first digits, the one that has more is the lower.
            digits if self.negative => format!("0{:010}{digits}~", MIDDLE - magnitude),
            digits => format!("2{:010}{digits}", MIDDLE + magnitude),
        }
    }

    /// The number times ten to the `scale`, with a half rounded away from zero.
    pub(super) fn rounded(&self, scale: i8) -> Option<i128> {
        let kept = self.whole.len() as i64 + i64::from(self.exponent) + i64::from(scale);
        let Ok(kept) = usize::try_from(kept) else { return Some(0) };
        let push = |value: i128, digit: u8| value.checked_mul(10)?.checked_add(i128::from(digit - b'0'));
        let value = self.all().take(kept).try_fold(0, push)?.checked_add((self.all().nth(kept)? >= b'5').into())?;
        Some(if self.negative { -value } else { value })
    }

    /// The number times ten to the `scale`, if that is a whole number within 128 bits.
    pub(super) fn scaled(&self, scale: i8) -> Option<i128> {
        let count = self.whole.len() + self.fraction.len();
        let shift = i64::from(self.exponent) + i64::from(scale) - self.fraction.len() as i64;
        let kept = count.saturating_sub(usize::try_from(-shift).unwrap_or(0));
        if self.all().skip(kept).any(|digit| digit != b'0') {
            return None;
        }
        let push = |value: i128, digit: u8| value.checked_mul(10)?.checked_add(i128::from(digit - b'0'));
        let mut value = self.all().take(kept).try_fold(0, push)?;
        if value != 0 && shift > 0 {
            value = value.checked_mul(10_i128.checked_pow(u32::try_from(shift).ok()?)?)?;
        }
        Some(if self.negative { -value } else { value })
    }
}

/// A number of at most 15 digits and no exponent, as most are. One pass reads it.
#[derive(Clone, Copy)]
pub(super) struct Short {
    negative: bool,
    digits: u64,
    pub(super) whole_digits: usize,
    pub(super) scale: usize,
}

impl Short {
    /// A leading zero marks a code, which is left to the slower ways.
    #[inline]
    pub(super) fn parse(text: &str) -> Option<Self> {
        let unsigned = text.as_bytes().strip_prefix(b"-").unwrap_or(text.as_bytes());
        let (mut digits, mut whole_digits) = (0_u64, unsigned.len());
        for (position, byte) in unsigned.iter().enumerate() {
            match byte.wrapping_sub(b'0') {
                digit @ ..10 => digits = digits.wrapping_mul(10).wrapping_add(digit.into()),
                _ if *byte == b'.' && whole_digits == unsigned.len() && position + 1 < unsigned.len() => {
                    whole_digits = position;
                }
                _ => return None,
            }
        }
        let scale = unsigned.len().saturating_sub(whole_digits + 1);
        let is_short = (whole_digits == 1 || whole_digits > 1 && unsigned[0] != b'0') && whole_digits + scale <= 15;
        is_short.then_some(Self { negative: unsigned.len() < text.len(), digits, whole_digits, scale })
    }

    /// The number times ten to the `scale`, if it has no more digits after the point.
    #[inline]
    pub(super) fn scaled(self, scale: usize) -> Option<i128> {
        let value = i128::from(self.digits) * i128::from(*POWERS_OF_TEN.get(scale.checked_sub(self.scale)?)?);
        Some(if self.negative { -value } else { value })
    }

    /// The nearest double. Both sides of the division are exact, so it rounds as parsing would.
    #[inline]
    pub(super) fn double(self) -> f64 {
        let value = self.digits.cast_signed() as f64 / POWERS_OF_TEN[self.scale] as f64;
        if self.negative { -value } else { value }
    }
}

const POWERS_OF_TEN: [i64; 19] = {
    let (mut powers, mut exponent) = ([1; 19], 1);
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// The float that `text` stands for. A float seldom equals a decimal exactly, so it fits if printing
/// it to as many digits gives the same digits: `0.1` fits a double and `9007199254740993` does not.
/// Numbers of up to `safe_digits` always pass that test.
pub(super) fn float<F>(text: &str, safe_digits: usize) -> Option<F>
where
    F: FromStr + LowerExp + Copy + Into<f64>,
{
    let value: F = text.parse().ok()?;
    // What parses as a float and has no digits is NaN or an infinity, spelt out.
    let Some(digits) = Digits::parse(text) else {
        return (!text.contains(|character: char| character.is_ascii_digit())).then_some(value);
    };
    if digits.exponent == 0 && digits.whole.len() + digits.fraction.len() <= safe_digits {
        return Some(value);
    }
    let written = digits.significant();
    let same_digits = |printed: String| Digits::parse(&printed).is_some_and(|printed| printed.significant() == written);
    let precision = written.len().saturating_sub(1).min(800);
    (value.into().is_finite() && (same_digits(format!("{value:e}")) || same_digits(format!("{value:.precision$e}"))))
        .then_some(value)
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_short_number_is_what_the_slower_ways_read() {
        let (mut random, mut count) = (StdRng::seed_from_u64(1), 0);
        for _ in 0..20_000 {
            let length = random.random_range(0..18);
            let text: String =
                (0..length).map(|_| char::from(b"01234567890123456789.-"[random.random_range(0..22)])).collect();
            let Some(short) = Short::parse(&text) else { continue };
            assert_eq!(short.double().to_bits(), text.parse::<f64>().unwrap().to_bits(), "{text}");
            assert_eq!(short.scaled(15), Digits::parse(&text).unwrap().scaled(15), "{text}");
            count += 1;
        }
        assert!(count > 5000);
    }
}
