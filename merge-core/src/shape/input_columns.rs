//! The input's columns as operands.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::Array;
use arrow::datatypes::DataType;

use super::faults::unknown_in;
use super::open_text::{Family, OpenText, Setting};
use super::operand::{Operand, Typing};
use crate::cast::{Guesses, cast_exactly, plain_type};
use crate::contract::{Column, Name, Result};
use crate::input::{Chunk, Spool, is_free_text, is_untyped};
use crate::spec::Write;

/// The columns of a write's input, for expressions to read.
pub(crate) struct Operands {
    setting: Arc<Setting>,
    open: Vec<Option<Arc<OpenText>>>,
}

impl Operands {
    pub(crate) fn new(spool: Arc<Spool>, write: Write, known: Vec<Column>, earlier: BTreeMap<String, Guesses>) -> Self {
        let setting = Arc::new(Setting { spool, write, known, earlier });
        let names: Vec<&str> = setting.known.iter().map(Column::name).collect();
        let open = setting.spool.schema.fields().iter().enumerate().map(|(position, field)| {
            let stored = Name::literal(field.name()).find(&names).ok().flatten().map(|own| &setting.known[own]);
            // A database may keep numbers of any size as text.
            let stored = stored.filter(|own| !own.is_parsed() && !own.is_respelt());
            let stored = stored.and_then(|own| Family::of(own.data_type()));
            let is_open = is_untyped(field) || is_free_text(field) || stored.is_some_and(|own| own != Family::Text);
            is_open.then(|| OpenText::of_input(&setting, position, stored))
        });
        Self { open: open.collect(), setting }
    }

    pub(crate) fn spool(&self) -> &Arc<Spool> {
        &self.setting.spool
    }

    pub(crate) fn write(&self) -> &Write {
        &self.setting.write
    }

    /// The columns of the table.
    pub(super) fn known(&self) -> &[Column] {
        &self.setting.known
    }

    /// A chunk's column. In an update, a cell that the row does not bring is unknown. In a new row it is NULL.
    pub(crate) fn of(&self, chunk: &Chunk, position: usize) -> Result<Operand> {
        let (name, mut operand) =
            (chunk.rows.schema_ref().field(position).name(), Operand::new(Arc::clone(chunk.rows.column(position))));
        if let (Some(open), DataType::Utf8) = (&self.open[position], plain_type(operand.values.data_type())) {
            operand.values = cast_exactly(&operand.values, &DataType::Utf8)?;
            operand.typing = Typing::Open(Arc::clone(open));
        }
        let unknown = match operand.values.logical_nulls() {
            Some(nulls) if self.write().ignore_null_updates => Some(!nulls.inner()),
            _ if self.write().takes("unchanged_value") => chunk.unchanged.get(name).cloned(),
            _ => None,
        };
        operand.faults = unknown.map(|cells| unknown_in(&cells, name)).unwrap_or_default();
        Ok(operand)
    }
}
