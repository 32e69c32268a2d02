//! Hands on the rows that a program has brought, as a file's reader would.

use arrow::datatypes::Field;
use merge_core::Result;

use super::chunks::{CHUNK_ROWS, Emit};
use crate::files::bytes::Source;
use crate::files::find::Rows;

/// Each chunk must have the `known` columns, in any order, if there are any.
pub(crate) fn read_rows(source: &Source, rows: &Rows, known: &[Field], emit: &mut Emit) -> Result<()> {
    while let Some(mut chunk) = rows.next_chunk()? {
        let own = chunk.rows().schema();
        let lacking = known.iter().map(Field::name).find(|name| own.index_of(name).is_err());
        let is_new = |name: &&String| !known.is_empty() && known.iter().all(|field| field.name() != *name);
        let has_more = own.fields().len() > known.len() || lacking.is_some();
        let new = has_more.then(|| own.fields().iter().map(|field| field.name()).find(is_new)).flatten();
        if let Some(name) = lacking.or(new) {
            let cause = format!("only some of its batches have the column `{name}`");
            return Err(source.error(cause, "give all batches the same columns, or write them one after the other"));
        }
        if source.reading.omitted_is_null {
            chunk = chunk.rows().clone().into();
        }
        while chunk.rows().num_rows() > 0 {
            let (first, rest) = chunk.split_at(CHUNK_ROWS);
            emit(first)?;
            chunk = rest;
        }
    }
    Ok(())
}
