//! Parquet's hybrid of runs and packed bits, in which it stores definition levels and dictionary indices.

/// Packed values come in eights, so that a group has as many bytes as a value has bits.
const GROUP: usize = 8;
/// The most that a header of one byte can announce.
const MOST_GROUPS: usize = 63;

/// A width that the compiler knows makes every shift a constant.
macro_rules! by_width {
    ($function:ident) => {
        by_width!($function: 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32)
    };
    ($function:ident: $($width:literal)+) => { [$($function::<$width>),+] };
}

type Unpack = fn(&[u8], &mut Vec<u32>);
type Pack = fn(&[u32], &mut Vec<u8>);
const UNPACK: [Unpack; 32] = by_width!(unpack);
const PACK: [Pack; 32] = by_width!(pack);

/// The first `count` values, or `None` if there are fewer.
pub(super) fn decode(mut bytes: &[u8], width: usize, count: usize) -> Option<Vec<u32>> {
    let Some(unpack) = width.checked_sub(1) else { return Some(vec![0; count]) };
    let (unpack, mut values) = (UNPACK.get(unpack)?, Vec::with_capacity(count + GROUP));
    while let Some(wanted @ 1..) = count.checked_sub(values.len()) {
        let header = read_number(&mut bytes)?;
        if header & 1 == 1 {
            unpack(bytes.split_off(..(header >> 1).min(wanted.div_ceil(GROUP)) * width)?, &mut values);
        } else {
            let value = bytes.split_off(..width.div_ceil(8))?.iter().rfold(0, |value, byte| value << 8 | *byte as u32);
            values.resize(values.len() + (header >> 1).min(wanted), value);
        }
    }
    values.truncate(count);
    Some(values)
}

/// Whether the levels start with one run of `count` values that are not NULL, as those of most pages do.
pub(super) fn are_all_set(mut levels: &[u8], count: usize) -> bool {
    read_number(&mut levels) == Some(count << 1) && levels.first() == Some(&1)
}

/// Encodes values in Parquet's hybrid of runs and packed bits. `width` is from 1 to 32, and every value fits in it.
pub(super) fn encode(mut values: &[u32], width: usize, out: &mut Vec<u8>) {
    // A short run of narrow values would take more room than its bits.
    let least_run = (32 / width).max(GROUP);
    let starts_run = |rest: &[u32]| {
        rest.get(..least_run).is_some_and(|run| run[0] == run[least_run - 1] && run.iter().all(|own| *own == run[0]))
    };
    while let Some(first) = values.first() {
        if starts_run(values) {
            let length = values.iter().position(|value| value != first).unwrap_or(values.len());
            encode_run(*first, length, width, out);
            values = &values[length..];
            continue;
        }
        let most = values.len().div_ceil(GROUP).min(MOST_GROUPS);
        let groups = (1..most).find(|group| starts_run(&values[group * GROUP..])).unwrap_or(most);
        let (packed, rest) = values.split_at((groups * GROUP).min(values.len()));
        write_number(groups << 1 | 1, out);
        PACK[width - 1](packed, out);
        values = rest;
    }
}

pub(super) fn encode_run(value: u32, length: usize, width: usize, out: &mut Vec<u8>) {
    write_number(length << 1, out);
    out.extend(&value.to_le_bytes()[..width.div_ceil(8)]);
}

fn unpack<const WIDTH: usize>(bytes: &[u8], out: &mut Vec<u32>) {
    for group in bytes.as_chunks::<WIDTH>().0 {
        let mut padded = [0; 40];
        padded[..WIDTH].copy_from_slice(group);
        let words: [u64; 5] = std::array::from_fn(|word| u64::from_le_bytes(padded.as_chunks::<8>().0[word]));
        out.extend(std::array::from_fn::<u32, GROUP, _>(|nth| {
            let (word, shift) = (nth * WIDTH / 64, nth * WIDTH % 64);
            let high = if shift + WIDTH > 64 { words[word + 1] << (64 - shift) } else { 0 };
            ((words[word] >> shift | high) & ((1 << WIDTH) - 1)) as u32
        }));
    }
}

/// Packs values into groups of eight. The last group is filled up with zeros.
fn pack<const WIDTH: usize>(values: &[u32], out: &mut Vec<u8>) {
    let ((groups, rest), mut last) = (values.as_chunks::<GROUP>(), [0; GROUP]);
    last[..rest.len()].copy_from_slice(rest);
    groups.iter().chain((!rest.is_empty()).then_some(&last)).for_each(|group| {
        let mut words = [0_u64; 5];
        for (nth, value) in group.iter().enumerate() {
            let (word, shift) = (nth * WIDTH / 64, nth * WIDTH % 64);
            words[word] |= u64::from(*value) << shift;
            if shift + WIDTH > 64 {
                words[word + 1] |= u64::from(*value) >> (64 - shift);
            }
        }
        out.extend_from_slice(&words.map(u64::to_le_bytes).as_flattened()[..WIDTH]);
    });
}

/// Seven bits to a byte, the lowest first.
fn read_number(bytes: &mut &[u8]) -> Option<usize> {
    let own = bytes.split_off(..=bytes.iter().take(5).position(|byte| *byte < 0x80)?)?;
    Some(own.iter().rfold(0, |number, byte| number << 7 | usize::from(byte & 0x7f)))
}

fn write_number(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn bits_are_packed_as_in_the_example_of_the_format() {
        let mut bytes = Vec::new();
        encode(&[0, 1, 2, 3, 4, 5, 6, 7], 3, &mut bytes);
        assert_eq!(bytes, [3, 0b1000_1000, 0b1100_0110, 0b1111_1010]);
    }

    #[test]
    fn runs_and_noise_of_every_width_come_back_and_a_cut_is_noticed() {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
        for width in 1..=32 {
            let mut values = Vec::new();
            while values.len() < 3000 {
                let length = if random.random_bool(0.003) { random.random_range(1..200) } else { 1 };
                values.resize(values.len() + length, random.random::<u32>() >> (32 - width));
            }
            let mut bytes = Vec::new();
            encode(&values, width, &mut bytes);
            assert_eq!(decode(&bytes, width, values.len()).unwrap(), values);
            assert_eq!(decode(&bytes[..bytes.len() - 1], width, values.len()), None);
        }
    }
}
