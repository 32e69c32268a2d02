//! Unpacks gzip, bzip2, xz and zstd, which their first bytes give away.

use std::cell::Cell;
use std::io::{self, Cursor, Read};
use std::rc::Rc;

use crate::files::progress::Counting;

pub(crate) const EXTENSIONS: [&str; 7] = ["gz", "gzip", "bz2", "xz", "zst", "zstd", "bzip2"];

/// Past this size, an input that has grown over a thousandfold is a bomb. Even repetitive data stays far below that.
const SUSPECT_BYTES: u64 = 128 << 20;
const LARGEST_RATIO: u64 = 1000;

/// Why a reader of bytes stopped, and the remedy. It travels inside an `io::Error`.
#[derive(Debug, derive_more::Display)]
#[display("{_0}")]
pub(crate) struct Refusal(pub(crate) String, pub(crate) &'static str);

impl std::error::Error for Refusal {}

/// The bytes, unpacked if need be, and whether they were.
pub(crate) fn unpack(mut bytes: impl Read + 'static) -> io::Result<(Box<dyn Read>, bool)> {
    let mut start = Vec::new();
    bytes.by_ref().take(4).read_to_end(&mut start)?;
    let taken = Rc::new(Cell::new(0));
    let count = Rc::clone(&taken);
    let packed = Counting(Cursor::new(start.clone()).chain(bytes), move |bytes| count.update(|before| before + bytes));
    let decoder: Box<dyn Read> = match start[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(packed)),
        [b'B', b'Z', b'h', b'1'..=b'9'] => Box::new(bzip2::read::MultiBzDecoder::new(packed)),
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => Box::new(zstd::Decoder::new(packed)?),
        [0xfd, b'7', b'z', b'X'] => Box::new(unpack_xz(packed)),
        [b'P', b'K', 3, 4] => {
            let remedy = "give --format xlsx, or unpack the archive";
            return Err(io::Error::other(Refusal("it is a workbook or a zip archive".to_owned(), remedy)));
        }
        _ => return Ok((Box::new(packed.0), false)),
    };
    Ok((Box::new(Guarded { decoder, taken, given: 0 }), true))
}

pub(crate) fn unpack_xz(bytes: impl Read) -> impl Read {
    /// The strongest preset needs 65 MiB.
    const MOST_KIB: u32 = 256 << 10;
    lzma_rust2::XzReader::new_mem_limit(io::BufReader::new(bytes), true, MOST_KIB)
}

/// Whether so many bytes have grown further than any real data does.
pub(crate) fn is_bomb(packed: u64, unpacked: u64) -> bool {
    unpacked > SUSPECT_BYTES.max(packed.saturating_mul(LARGEST_RATIO))
}

struct Guarded {
    decoder: Box<dyn Read>,
    taken: Rc<Cell<u64>>,
    given: u64,
}

impl Read for Guarded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let refuse = |cause, remedy| io::Error::other(Refusal(cause, remedy));
        let count = self
            .decoder
            .read(buffer)
            .map_err(|error| refuse(format!("it is cut off or damaged ({error})"), "export or copy it again"))?;
        self.given += count as u64;
        if is_bomb(self.taken.get(), self.given) {
            return Err(refuse(
                format!("it unpacks to over {LARGEST_RATIO} times its size"),
                "if you trust it, unpack it first",
            ));
        }
        Ok(count)
    }
}
