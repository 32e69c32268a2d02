//! What differs between SQL databases in the statements of a merge.

use crate::contract::{Column, Result};

/// How a database joins a second table into an UPDATE or DELETE.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum JoinSyntax {
    /// `UPDATE t SET … FROM s` and `DELETE FROM t USING s`: PostgreSQL and Snowflake.
    FromAndUsing,
    /// `UPDATE t JOIN s ON … SET` and `DELETE t FROM t JOIN s`: MySQL and MariaDB.
    MultiTable,
    /// `UPDATE t SET … FROM t JOIN s` and `DELETE t FROM t JOIN s`: SQL Server.
    FromJoin,
    /// `UPDATE t SET … FROM s`, and `IN` where there is no join to be had: SQLite.
    FromAndIn,
    /// Correlated subqueries alone, which every database has and few run fast.
    Subqueries,
    /// No join but that of a MERGE, and `LEFT ANTI JOIN` for the rows that are new: Spark. In a correlated subquery,
    /// it would take `s.c0` for a member of a stored column named `s`.
    AntiJoin,
}

/// A database's quoting, types and syntax. It holds no logic of any mode or action.
pub trait Dialect: Send + Sync {
    /// A name in quotes, so that any character may be in it.
    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    /// The type to create a column with.
    ///
    /// # Errors
    /// The database has none for it.
    fn type_name(&self, column: &Column) -> Result<String>;

    /// How statements join the stage.
    fn join_syntax(&self) -> JoinSyntax;

    /// The condition that a stored key column equals a staged one. Neither is NULL.
    fn equals(&self, column: &Column, stored: &str, staged: &str) -> String {
        let _ = column;
        format!("{stored} = {staged}")
    }

    /// The same where both may be NULL, which then equals NULL. Only a MERGE needs it.
    fn equals_or_both_null(&self, stored: &str, staged: &str) -> String {
        format!("{stored} IS NOT DISTINCT FROM {staged}")
    }

    /// What an INSERT says before its SELECT when it writes a numbered column.
    fn overriding_identity(&self) -> &'static str {
        ""
    }

    /// What follows the columns in a CREATE TABLE.
    fn table_options(&self) -> &'static str {
        ""
    }

    /// The words between `ALTER TABLE name` and a new column.
    fn add_column(&self) -> &'static str {
        "ADD COLUMN"
    }
}
