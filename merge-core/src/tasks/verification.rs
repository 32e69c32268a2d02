//! How an input differs from its table.

use serde::Serialize;

/// So many differences of each kind are spelt out.
const SAMPLES: usize = 5;

/// How an input differs from its table, or from a history's current rows.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Verification {
    /// The table's name.
    pub table: String,
    /// Keys whose rows are equal in all columns that the input brings.
    pub equal: u64,
    /// Keys that only the input has.
    pub missing: KeyDifferences,
    /// Rows of the table whose key the input lacks, or that repeat a key.
    pub extra: KeyDifferences,
    /// Keys whose rows differ.
    pub different: KeyDifferences,
    /// The columns that those differ in.
    pub columns: Vec<ColumnDifferences>,
    /// Bad input rows that were left out.
    pub rejected: u64,
}

/// Some keys.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct KeyDifferences {
    /// How many there are.
    pub count: u64,
    /// Up to five of them, as in `id = "7"`.
    pub samples: Vec<String>,
}

/// The rows that differ in one column.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ColumnDifferences {
    /// The column's name.
    pub column: String,
    /// How many there are.
    pub count: u64,
    /// Up to five of them.
    pub samples: Vec<CellDifference>,
}

/// One cell that differs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CellDifference {
    /// Its row's key.
    pub key: String,
    /// The input's value, once it is cast.
    pub input: String,
    /// The table's value.
    pub table: String,
}

impl Verification {
    /// Whether nothing differs.
    pub fn is_equal(&self) -> bool {
        self.missing.count + self.extra.count + self.different.count == 0
    }
}

impl KeyDifferences {
    pub(super) fn add(&mut self, key: impl FnOnce() -> String) {
        self.count += 1;
        self.samples.extend((self.samples.len() < SAMPLES).then(key));
    }
}

impl ColumnDifferences {
    pub(super) fn add(&mut self, cell: impl FnOnce() -> CellDifference) {
        self.count += 1;
        self.samples.extend((self.samples.len() < SAMPLES).then(cell));
    }
}
