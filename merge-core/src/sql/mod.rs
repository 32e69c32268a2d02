//! Renders change sets as SQL, for connectors that load a stage table and apply it with statements.
//!
//! A connector gives a [`Dialect`]. It splits each [`Part`](crate::Part) into [`Shape`]s, loads their rows into
//! one stage per table, and runs what [`Statements`] renders: one MERGE, or a shape's delete,
//! then update, then insert.
//! Values never appear in the text, and every name is quoted.

mod collation;
mod ledger;
mod merge;
mod options;
mod order;
mod query;
mod settle;
mod shape;
mod statements;

pub use self::collation::{KeyNumbers, with_asked_keys};
pub use self::ledger::Ledger;
pub use self::options::{SinkOptions, after_commits};
pub use self::order::{Step, order_steps};
pub use self::query::{Query, fingerprint};
pub use self::settle::settle;
pub use self::shape::Shape;
pub use self::statements::Statements;
use crate::error::Result;
use crate::table::Column;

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
