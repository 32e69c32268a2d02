//! A bad row that was set aside, and its row in a rejects table.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};

use crate::contract::Result;

/// A bad row that was set aside.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Reject {
    /// Its file, if it came from one.
    pub file_name: Option<String>,
    /// Its line, or its row's number where there are no lines.
    pub line_number: u64,
    /// The row as its file spells it, or else as a JSON object.
    pub line_rejected: String,
    /// What is wrong with it.
    pub error_message: String,
    /// The header of its file, if that has one.
    pub header: Option<Arc<str>>,
    pub(super) in_table: InTable,
}

/// What a rejects table gets of a row. It holds no column that the write leaves out.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum InTable {
    WholeLine,
    /// The columns that are loaded, as a JSON object.
    Loaded(String),
    /// The line could not be split into columns.
    Nothing,
}

impl Reject {
    /// Whether a rejects table gets only this row's place and error. That is so if the write leaves columns out, and
    /// the line cannot be split to take them out of it. The line then needs saving elsewhere.
    pub fn is_withheld_from_table(&self) -> bool {
        self.in_table == InTable::Nothing
    }

    pub(super) fn line_for_table(&self) -> &str {
        match &self.in_table {
            InTable::WholeLine => &self.line_rejected,
            InTable::Loaded(object) => object,
            InTable::Nothing => "",
        }
    }
}

/// The rows of a rejects table, of pairs of a table's name and its reject. Databases hold no NUL in text.
pub(crate) fn as_rows(rejects: &[(&str, &Reject)]) -> Result<RecordBatch> {
    let texts = |text: for<'a> fn(&'a str, &'a Reject) -> Option<&'a str>| -> ArrayRef {
        Arc::new(
            rejects
                .iter()
                .map(|(table, reject)| Some(text(table, reject)?.replace('\0', "\u{fffd}")))
                .collect::<StringArray>(),
        )
    };
    let numbers = Int64Array::from_iter_values(rejects.iter().map(|(_, reject)| reject.line_number.cast_signed()));
    Ok(RecordBatch::try_from_iter([
        ("line_number", Arc::new(numbers) as ArrayRef),
        ("line_rejected", texts(|_, reject| Some(reject.line_for_table()))),
        ("error_message", texts(|_, reject| Some(&reject.error_message))),
        ("file_name", texts(|_, reject| reject.file_name.as_deref())),
        ("table_name", texts(|table, _| Some(table))),
    ])?)
}
