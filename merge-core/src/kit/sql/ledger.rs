//! The table that records which batches each table has taken.

use arrow::datatypes::{DataType, Field};

use super::dialect::Dialect;
use super::statements::Statements;
use crate::contract::{Column, Error, Result, Table};

/// The ledger's format. A later one must keep the row that says so, and its columns.
const FORMAT: i64 = 2;

/// Renders the statements of one ledger. They take their values as `?` parameters, in the order documented.
///
/// It has a row per table's [id](super::Filing) and batch name, with the highest number applied and the id of the write that
/// applied it. That id lets a writer whose commit went unanswered find out whether it landed.
/// The batch `format` of the ledger's own name has the ledger's format for its number. Without it, that is 1.
pub struct Ledger<'a> {
    dialect: &'a dyn Dialect,
    name: &'a str,
}

impl<'a> Ledger<'a> {
    /// The ledger's name, in the schema of the tables that it serves.
    pub const NAME: &'static str = "mergesink_batches";
    /// The most characters of a batch name. With the table's name it fits every database's primary key.
    pub const LONGEST_BATCH_NAME: usize = 300;

    /// The most characters of a table's name.
    pub const LONGEST_TABLE_NAME: usize = 128;

    /// The ledger of this name. `name` is quoted.
    pub fn new(dialect: &'a dyn Dialect, name: &'a str) -> Self {
        Self { dialect, name }
    }

    /// Checks that a batch's name fits.
    ///
    /// # Errors
    /// It is too long.
    pub fn check_batch_name(name: &str) -> Result<()> {
        if name.chars().count() <= Self::LONGEST_BATCH_NAME {
            return Ok(());
        }
        Err(Error::usage(format!("the batch id has over {} characters", Self::LONGEST_BATCH_NAME), "shorten it"))
    }

    /// Creates the ledger.
    ///
    /// # Errors
    /// The dialect has no type for text or integers.
    pub fn create(&self) -> Result<String> {
        let text = |name: &str, length| Column::new(Field::new(name, DataType::Utf8, false)).with_max_length(length);
        let number = Column::new(Field::new("batch_number", DataType::Int64, false));
        let table = Table::new(vec![
            text("table_name", Self::LONGEST_TABLE_NAME),
            text("batch_id", Self::LONGEST_BATCH_NAME),
            number,
            text("write_id", 32),
        ]);
        Statements::new(self.dialect, &table, self.name, "")
            .create_table(&["table_name".to_owned(), "batch_id".to_owned()])
    }

    /// Records the format of a ledger that has just been created. Takes nothing.
    pub fn record_format(&self) -> String {
        let (columns, own) = (self.columns().join(", "), Self::NAME);
        format!("INSERT INTO {} ({columns}) VALUES ({FORMAT}, '-', '{own}', 'format')", self.name)
    }

    /// The two statements that make a ledger of format 1 one of this format, in which its rows keep their meaning.
    /// Releases that keep no record then refuse it. They take nothing, and are safe to repeat.
    pub fn migrate(&self) -> [String; 2] {
        let ([_, _, table, batch], own) = (self.columns(), Self::NAME);
        [format!("DELETE FROM {} WHERE {table} = '{own}' AND {batch} = 'format'", self.name), self.record_format()]
    }

    /// Selects one row if the ledger is of a later format, and so must be [refused](Self::too_new). Takes nothing.
    pub fn select_later_format(&self) -> String {
        let ([number, _, table, batch], own) = (self.columns(), Self::NAME);
        format!(
            "SELECT {number} FROM {} WHERE {table} = '{own}' AND {batch} = 'format' AND {number} > {FORMAT}",
            self.name
        )
    }

    /// The error for a ledger of that later `format`.
    pub fn too_new(&self, format: &str) -> Error {
        let cause = format!("{} is of format {format}, and this mergesink knows only format {FORMAT}", self.name);
        Error::unsupported(cause, "upgrade mergesink")
    }

    /// Selects the number and the write's id. Takes the table and the batch name.
    pub fn select(&self) -> String {
        let [number, write_id, ..] = self.columns();
        format!("SELECT {number}, {write_id} FROM {} WHERE {}", self.name, self.of_batch())
    }

    /// Records a batch, whose name the table `has_had` before or not. Takes the number, the write's
    /// id, the table and the batch name.
    pub fn record(&self, has_had: bool) -> String {
        let [number, write_id, table, batch] = self.columns();
        let value = "CAST(? AS DECIMAL(19))";
        match has_had {
            true => format!("UPDATE {} SET {number} = {value}, {write_id} = ? WHERE {}", self.name, self.of_batch()),
            false => {
                format!("INSERT INTO {} ({number}, {write_id}, {table}, {batch}) VALUES ({value}, ?, ?, ?)", self.name)
            }
        }
    }

    /// Records a batch only if its row is still as it was read, and so changes one row or none. Takes what
    /// [`record`](Self::record) does, and then the old write's id if it `has_had` one, else the table and the name again.
    pub fn claim(&self, has_had: bool) -> String {
        let [number, write_id, table, batch] = self.columns();
        match has_had {
            true => format!("{} AND {write_id} = ?", self.record(true)),
            false => format!(
                "INSERT INTO {0} ({number}, {write_id}, {table}, {batch}) SELECT CAST(? AS DECIMAL(19)), ?, ?, ? \
                WHERE NOT EXISTS (SELECT 1 FROM {0} WHERE {1})",
                self.name,
                self.of_batch()
            ),
        }
    }

    /// Counts a row's number up, which locks it. Takes the write's id, the table and the batch name.
    pub fn count_up(&self) -> String {
        let [number, write_id, ..] = self.columns();
        format!("UPDATE {} SET {number} = {number} + 1, {write_id} = ? WHERE {}", self.name, self.of_batch())
    }

    /// Files all batches of a table under another name. Takes that name, then the table.
    pub fn rename(&self) -> String {
        format!("UPDATE {0} SET {1} = ? WHERE {1} = ?", self.name, self.columns()[2])
    }

    /// Forgets all batches of a table, before one of its name is created. Takes the table.
    pub fn forget(&self) -> String {
        format!("DELETE FROM {} WHERE {} = ?", self.name, self.columns()[2])
    }

    fn columns(&self) -> [String; 4] {
        ["batch_number", "write_id", "table_name", "batch_id"].map(|name| self.dialect.quote(name))
    }

    fn of_batch(&self) -> String {
        let [_, _, table, batch] = self.columns();
        format!("{table} = ? AND {batch} = ?")
    }
}
