//! The messages of `pgoutput`, in version 1 of its protocol.

use merge_core::Result;

use super::lsn::Lsn;
use crate::wire::{Fields, protocol_error};

/// The server counts microseconds from the start of 2000.
const EPOCH: i64 = 946_684_800_000_000;

/// The start of a transaction.
pub(super) struct Begin {
    /// Where its commit is in the log. Transactions come in that order.
    pub(super) commit: Lsn,
    /// The time of its commit, in microseconds since 1970.
    pub(super) time: i64,
}

impl Begin {
    pub(super) fn parse(mut fields: Fields) -> Result<Self> {
        Ok(Self { commit: Lsn(fields.u64()?), time: fields.u64()?.cast_signed().saturating_add(EPOCH) })
    }
}

/// The place just after a transaction's commit.
pub(super) fn end_of_commit(mut fields: Fields) -> Result<Lsn> {
    let (_flags, _commit) = (fields.u8()?, fields.u64()?);
    fields.u64().map(Lsn)
}

/// A table's columns, as the changes that follow have them.
#[derive(Clone)]
pub(super) struct Description {
    pub(super) table: u32,
    pub(super) names: Vec<String>,
    /// The columns that the old row of an update or a delete brings.
    pub(super) identity: Vec<String>,
}

impl Description {
    pub(super) fn parse(mut fields: Fields) -> Result<Self> {
        let (table, _schema, _name, _kind_of_identity) = (fields.u32()?, fields.text()?, fields.text()?, fields.u8()?);
        let (mut names, mut identity) = (Vec::new(), Vec::new());
        for _ in 0..fields.u16()? {
            let (flags, name, _type, _modifier) = (fields.u8()?, fields.text()?, fields.u32()?, fields.u32()?);
            identity.extend((flags & 1 == 1).then(|| name.clone()));
            names.push(name);
        }
        Ok(Self { table, names, identity })
    }
}

/// The tables that a truncation empties.
pub(super) fn truncated_tables(mut fields: Fields) -> Result<Vec<u32>> {
    let (count, _options) = (fields.u32()?, fields.u8()?);
    (0..count).map(|_| fields.u32()).collect()
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cell<'a> {
    Null,
    /// A large value that the update has not touched.
    Unchanged,
    Text(&'a [u8]),
}

/// The old row and the new one of an insert, an update or a delete. One that it lacks is empty.
pub(super) fn read_rows(mut fields: Fields<'_>) -> Result<[Vec<Cell<'_>>; 2]> {
    let (mut rows, _table) = ([Vec::new(), Vec::new()], fields.u32()?);
    while !fields.0.is_empty() {
        let (cells, count) = (&mut rows[usize::from(fields.u8()? == b'N')], fields.u16()?);
        cells.reserve(count.into());
        for _ in 0..count {
            cells.push(match fields.u8()? {
                b'n' => Cell::Null,
                b'u' => Cell::Unchanged,
                b't' => Cell::Text(fields.cell()?.ok_or_else(protocol_error)?),
                _ => return Err(protocol_error()),
            });
        }
    }
    Ok(rows)
}
