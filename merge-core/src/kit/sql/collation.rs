//! Copes with databases that take two keys for the same although their bytes differ.

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::util::display::array_value_to_string;

use crate::cast::comparable;
use crate::contract::{Error, ErrorKind, KeyIndex, Result, Table};
use crate::destinations::blocking;

/// Numbers staged keys as core tells them apart, for the stage's column `k`.
#[derive(Debug, Default)]
pub struct KeyNumbers {
    index: Option<KeyIndex>,
    /// The key columns and their numbers, to name keys that collide.
    numbered: Vec<(Vec<ArrayRef>, UInt32Array)>,
}

impl KeyNumbers {
    /// The number of each row's key. Rows that lack the key, which the database is to number, have none.
    ///
    /// # Errors
    /// The key cannot be compared.
    pub async fn number(&mut self, rows: &RecordBatch, key: &[String], table: &Table) -> Result<Option<UInt32Array>> {
        let Some(columns) = key.iter().map(|name| rows.column_by_name(name).cloned()).collect::<Option<Vec<_>>>()
        else {
            return Ok(None);
        };
        let own: Vec<_> = key.iter().filter_map(|name| table.column(name).cloned()).zip(columns.clone()).collect();
        let index = self.index.take();
        let (index, numbers) = blocking(move || {
            let own: Vec<ArrayRef> = own.iter().map(|(column, values)| comparable(values, column)).collect();
            match index {
                Some(mut index) => index.insert(&own).map(|numbers| (index, numbers)),
                None => KeyIndex::of(&own),
            }
        })
        .await?;
        let numbers = UInt32Array::from(numbers);
        self.index = Some(index);
        self.numbered.push((columns, numbers.clone()));
        Ok(Some(numbers))
    }

    /// The error for the two numbers that [`colliding_keys`](super::Statements::colliding_keys) selected.
    pub fn collision(&self, one: &str, other: &str) -> Error {
        let [one, other] = [one, other].map(|number| self.show(number.parse().unwrap_or_default()));
        Error::new(
            ErrorKind::DuplicateKey,
            format!("the database takes the batch's keys {one} and {other} for the same"),
        )
        .with_remedy("spell them alike, or give the key columns a collation that tells them apart")
    }

    fn show(&self, number: u32) -> String {
        let found = self
            .numbered
            .iter()
            .find_map(|(columns, numbers)| Some((columns, numbers.values().iter().position(|own| *own == number)?)));
        let values = found.map(|(columns, row)| {
            let show = |column| format!("{:?}", array_value_to_string(column, row).unwrap_or_default());
            columns.iter().map(AsRef::as_ref).map(show).collect::<Vec<_>>()
        });
        format!("({})", values.unwrap_or_default().join(", "))
    }
}
