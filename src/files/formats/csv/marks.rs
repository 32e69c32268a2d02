//! Finds the bytes that mean something in delimited text, 64 at a time. Going byte by byte, the processor would
//! guess wrong at the end of nearly every cell.

/// A bit for each byte of a buffer, set if it is one of the special ones.
#[derive(Default)]
pub(crate) struct Marks {
    special: [u8; 5],
    words: Vec<u64>,
}

impl Marks {
    pub(crate) fn new(special: [u8; 5]) -> Self {
        Self { special, words: Vec::new() }
    }

    /// Follows a buffer of which only so many bytes are as they were.
    pub(crate) fn update(&mut self, buffer: &[u8], unchanged: usize) {
        self.words.truncate(unchanged / 64);
        let ((blocks, rest), special) = (buffer[self.words.len() * 64..].as_chunks(), self.special);
        self.words.extend(blocks.iter().map(|block| word(block, special)));
        let mut last = [0; 64];
        last[..rest.len()].copy_from_slice(rest);
        self.words.push(word(&last, special) & ((1 << rest.len()) - 1));
    }

    /// Hands the positions of the special bytes from `from` on to `goes_on`, for as long as that returns true.
    #[inline]
    pub(crate) fn visit(&self, from: usize, mut goes_on: impl FnMut(usize) -> bool) {
        let mut wanted = u64::MAX << (from % 64);
        for (index, word) in self.words.iter().enumerate().skip(from / 64) {
            let mut bits = word & std::mem::replace(&mut wanted, u64::MAX);
            while bits != 0 {
                if !goes_on(index * 64 + bits.trailing_zeros() as usize) {
                    return;
                }
                bits &= bits - 1;
            }
        }
    }
}

fn word(block: &[u8; 64], special: [u8; 5]) -> u64 {
    /// Multiplying by it gathers the lowest bit of each of eight bytes in the top byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let mut flags = [0; 64];
    for (flag, byte) in flags.iter_mut().zip(block) {
        *flag = special.iter().fold(0, |flag, special| flag | u8::from(byte == special));
    }
    let eights = flags.as_chunks().0.iter().rev();
    eights.fold(0, |word, eight| word << 8 | u64::from_le_bytes(*eight).wrapping_mul(GATHER) >> 56)
}
