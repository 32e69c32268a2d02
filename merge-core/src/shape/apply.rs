//! Shapes a whole input, chunk by chunk.

use std::sync::Arc;

use arrow::array::RecordBatch;
use rayon::prelude::*;

use super::chunk_shaper::ChunkShaper;
use super::input_columns::Operands;
use super::shaping::Shaping;
use crate::contract::Result;
use crate::events::RejectLog;
use crate::input::{Reshaping, Spool};

impl Shaping {
    /// The input with its derived columns, without the rows that the filters leave out. Past `memory` bytes of input,
    /// the new columns wait in a file. It blocks.
    pub(crate) fn apply(&self, operands: &Operands, memory: usize) -> Result<Spool> {
        let (spool, rejected) = (operands.spool(), RejectLog::default());
        let schema = self.schema(&spool.schema, operands.known())?;
        let shaper = ChunkShaper::new(self, self.rounds(operands.known())?, operands, &schema, &rejected)?;
        let reshaping = Reshaping::new(Arc::clone(spool), memory);
        // An expression that is wrong is so without any row, and the surveys that it needs then run only once.
        let typed = shaper.shape(&RecordBatch::new_empty(Arc::clone(&spool.schema)).into())?;
        let chunks = (0..spool.len()).into_par_iter().map(|index| {
            let mut shaped = shaper.shape(&spool.columns(index, &shaper.wanted)?)?;
            reshaping.put_aside(&mut shaped.change).map(|()| shaped)
        });
        let mut chunks = chunks.collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()?;
        for position in 1..chunks.len() {
            if chunks[position].starts_left_out {
                chunks[position - 1].end_with_delete();
            }
        }
        reshaping.finish(&schema, typed.change, chunks.into_iter().map(|chunk| chunk.change).collect())
    }
}
