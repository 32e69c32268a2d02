//! Counts how the values of a column fare in two rival readings, such as with a decimal point and a decimal comma.

use crate::cast::{GROUP_MARKS, TypeGuess};

/// How some values fare in two rival readings.
#[derive(Default)]
pub(super) struct Score {
    pub(super) guesses: [TypeGuess; 2],
    pub(super) misfits: [u64; 2],
    /// A value that both read, each as something else. One that the first takes as it is comes second.
    pub(super) disputed: [Option<String>; 2],
    /// Whether a value has a mark that sets it apart from a telephone number or an address.
    pub(super) is_marked: bool,
    /// Whether a value shows that digits are grouped, as `1.234,5` and `1,234,567` do.
    pub(super) shows_groups: bool,
}

impl Score {
    pub(super) fn add(&mut self, text: &str, read: [Option<std::borrow::Cow<str>>; 2]) {
        for (rival, plain) in read.iter().enumerate() {
            self.misfits[rival] += u64::from(plain.is_none());
            self.guesses[rival] = self.guesses[rival].and(plain.as_deref().map_or(TypeGuess::Text, TypeGuess::of_one));
        }
        if let [Some(first), Some(second)] = &read
            && first != second
        {
            self.disputed[usize::from(first == text)].get_or_insert_with(|| text.to_owned());
        }
        self.shows_groups |= text.matches(['.', ',']).nth(1).is_some();
        self.is_marked |= text.contains([',', '−'])
            || text.contains(&GROUP_MARKS[1..])
            || text.contains([' ', '(', '-']) && text.contains('.');
    }

    pub(super) fn is_text(&self) -> bool {
        matches!(self.guesses, [TypeGuess::Text, TypeGuess::Text])
    }

    pub(super) fn and(self, other: Self) -> Self {
        let ([one, two], [three, four]) = (self.disputed, other.disputed);
        Self {
            guesses: [0, 1].map(|rival| self.guesses[rival].and(other.guesses[rival])),
            misfits: [0, 1].map(|rival| self.misfits[rival] + other.misfits[rival]),
            disputed: [one.or(three), two.or(four)],
            is_marked: self.is_marked || other.is_marked,
            shows_groups: self.shows_groups || other.shows_groups,
        }
    }
}
