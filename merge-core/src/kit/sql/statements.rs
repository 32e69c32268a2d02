//! The statements for one table and its stage.

use std::ops::Range;

use super::dialect::{Dialect, JoinSyntax};
use super::shape::Shape;
use crate::contract::{Action, Column, Result, Table};

/// Renders the statements for one table and its stage.
///
/// The stage has the integer columns `shape`, `n` (the row's order) and `k` (its key's number), and
/// `c0`, `c1`, … for the table's columns by position, so that no name of a user's can clash. Each
/// statement takes the rows of one shape, by its number.
#[derive(Clone)]
#[must_use]
pub struct Statements<'a> {
    pub(super) dialect: &'a dyn Dialect,
    syntax: JoinSyntax,
    pub(super) table: &'a Table,
    pub(super) target: &'a str,
    pub(super) stage: &'a str,
    rows: Option<Range<u64>>,
}

impl<'a> Statements<'a> {
    /// The statements for a table and its stage. `target` and `stage` are quoted names.
    pub fn new(dialect: &'a dyn Dialect, table: &'a Table, target: &'a str, stage: &'a str) -> Self {
        Self { dialect, syntax: dialect.join_syntax(), table, target, stage, rows: None }
    }

    /// Uses another syntax than the dialect's own.
    pub fn with_syntax(mut self, syntax: JoinSyntax) -> Self {
        self.syntax = syntax;
        self
    }

    /// Takes only the staged rows whose `n` is in the range.
    pub fn for_rows(mut self, rows: Range<u64>) -> Self {
        self.rows = Some(rows);
        self
    }

    /// The stage's column for one of the table's.
    pub fn stage_column(&self, name: &str) -> String {
        format!("c{}", self.table.columns().iter().position(|column| column.name() == name).unwrap_or_default())
    }

    /// The stage's column for the old value of a key's column, where a row changes that.
    pub fn old_key_column(&self, name: &str) -> String {
        format!("old_{}", self.stage_column(name))
    }

    /// Creates the table, with `primary_key` unless that is empty.
    ///
    /// # Errors
    /// The dialect has no type for a column.
    pub fn create_table(&self, primary_key: &[String]) -> Result<String> {
        self.create_table_with(primary_key, None)
    }

    /// The same, with the definition of one `more` column after the table's.
    ///
    /// # Errors
    /// As for [`create_table`](Self::create_table).
    pub fn create_table_with(&self, primary_key: &[String], more: Option<&str>) -> Result<String> {
        let is_key = |column: &Column| primary_key.iter().any(|name| name == column.name());
        let mut items: Vec<String> =
            self.table.columns().iter().map(|column| self.definition(column, is_key(column))).collect::<Result<_>>()?;
        items.extend(more.map(str::to_owned));
        if !primary_key.is_empty() {
            items.push(format!("PRIMARY KEY ({})", self.quoted(primary_key)));
        }
        Ok(format!("CREATE TABLE {} ({}){}", self.target, items.join(", "), self.dialect.table_options()))
    }

    /// Creates a plain index, whose `name` is quoted already.
    pub fn create_index(&self, name: &str, columns: &[String]) -> String {
        format!("CREATE INDEX {name} ON {} ({})", self.target, self.quoted(columns))
    }

    /// Adds a column.
    ///
    /// # Errors
    /// The dialect has no type for it.
    pub fn add_column(&self, column: &Column) -> Result<String> {
        Ok(format!("ALTER TABLE {} {} {}", self.target, self.dialect.add_column(), self.definition(column, false)?))
    }

    /// Empties the table. Unlike TRUNCATE, this rolls back everywhere and counts its rows.
    pub fn clear(&self) -> String {
        format!("DELETE FROM {}", self.target)
    }

    /// Selects the largest value of a column.
    pub fn maximum(&self, column: &str) -> String {
        format!("SELECT MAX({}) FROM {}", self.dialect.quote(column), self.target)
    }

    /// Selects `expressions` over the stored rows `t` and the staged rows `s` that match them.
    pub fn select_matches(&self, number: usize, shape: &Shape, expressions: &[String]) -> String {
        let (stage, target, matches) = (self.stage, self.target, self.matches(number, shape, "t"));
        format!("SELECT {} FROM {stage} s, {target} t WHERE {matches}", expressions.join(", "))
    }

    /// Counts the stored rows `t` that the shape's rows match, and that meet a `condition` if that is not empty.
    pub fn count_matches(&self, number: usize, shape: &Shape, condition: &str) -> String {
        let matches = self.select_matches(number, shape, &["COUNT(*)".to_owned()]);
        if condition.is_empty() { matches } else { format!("{matches} AND {condition}") }
    }

    /// Selects the numbers of two staged keys that differ as bytes and that the database takes for one.
    pub fn colliding_keys(&self, key: &[String]) -> String {
        let columns = list(key.iter().map(|name| self.stage_column(name)));
        format!(
            "SELECT MIN(k), MAX(k) FROM {} WHERE k IS NOT NULL GROUP BY {columns} HAVING MIN(k) <> MAX(k)",
            self.stage
        )
    }

    /// Deletes the stored rows of the shape's keys.
    pub fn delete(&self, number: usize, shape: &Shape) -> String {
        let (stage, target, matches) = (self.stage, self.target, self.matches(number, shape, "t"));
        match self.syntax {
            JoinSyntax::FromAndUsing => format!("DELETE FROM {target} AS t USING {stage} s WHERE {matches}"),
            JoinSyntax::MultiTable | JoinSyntax::FromJoin => {
                format!("DELETE t FROM {stage} s JOIN {target} t ON {matches}")
            }
            // SQLite would test an EXISTS on every stored row, but looks an IN up by index.
            JoinSyntax::FromAndIn if shape.key.iter().all(|(_, is_null)| !is_null) => {
                let key: Vec<String> = shape.key.iter().map(|(name, _)| self.dialect.quote(name)).collect();
                let stored =
                    self.select_matches(number, shape, &key.iter().map(|name| format!("t.{name}")).collect::<Vec<_>>());
                format!("DELETE FROM {target} WHERE ({}) IN ({stored})", key.join(", "))
            }
            JoinSyntax::FromAndIn | JoinSyntax::Subqueries | JoinSyntax::AntiJoin => {
                format!("DELETE FROM {target} WHERE EXISTS ({})", self.correlated("1", number, shape))
            }
        }
    }

    /// Updates the stored rows of the shape's keys. The shape must have a column to update.
    pub fn update(&self, number: usize, shape: &Shape) -> String {
        let (stage, target, matches) = (self.stage, self.target, self.matches(number, shape, "t"));
        let set = |prefix: &str, value: &dyn Fn(String) -> String| {
            let assignment = |name: &String| {
                format!("{prefix}{} = {}", self.dialect.quote(name), value(format!("s.{}", self.stage_column(name))))
            };
            list(shape.update_columns.iter().map(assignment))
        };
        match self.syntax {
            JoinSyntax::FromAndUsing | JoinSyntax::FromAndIn => {
                format!("UPDATE {target} AS t SET {} FROM {stage} s WHERE {matches}", set("", &|staged| staged))
            }
            JoinSyntax::MultiTable => {
                format!("UPDATE {stage} s JOIN {target} t ON {matches} SET {}", set("t.", &|staged| staged))
            }
            JoinSyntax::FromJoin => {
                format!("UPDATE t SET {} FROM {stage} s JOIN {target} t ON {matches}", set("", &|staged| staged))
            }
            JoinSyntax::Subqueries | JoinSyntax::AntiJoin => {
                let values = set("", &|staged| format!("({})", self.correlated(&staged, number, shape)));
                format!("UPDATE {target} SET {values} WHERE EXISTS ({})", self.correlated("1", number, shape))
            }
        }
    }

    /// Takes those of the shape's rows out of it that would change a key to one which the table has.
    pub fn leave_out_taken_keys(&self, number: usize, shape: &Shape) -> String {
        let key: Vec<String> = shape.key.iter().map(|(name, _)| name.clone()).collect();
        let is_taken = self.same_key(&Shape::new(Action::Update, &key, &[], &key), "t");
        let (stage, target, of_shape) = (self.stage, self.target, self.of_shape(number));
        format!(
            "UPDATE {stage} AS s SET shape = -1 WHERE {of_shape} AND EXISTS (SELECT 1 FROM {target} t WHERE {is_taken})"
        )
    }

    /// Takes those of the shape's rows out of the stage that would change nothing in any row of their key.
    pub fn leave_out_equal_rows(&self, number: usize, shape: &Shape) -> String {
        let is_equal = |name: &String| {
            format!("t.{} IS NOT DISTINCT FROM s.{}", self.dialect.quote(name), self.stage_column(name))
        };
        let are_equal = shape.update_columns.iter().map(is_equal).collect::<Vec<_>>().join(" AND ");
        let matches = self.select_matches(number, shape, &["s.n".to_owned()]);
        format!(
            "DELETE FROM {} WHERE n IN ({matches} GROUP BY s.n HAVING MIN(CASE WHEN {are_equal} THEN 1 ELSE 0 END) = 1)",
            self.stage
        )
    }

    /// Adds the shape's rows, in their order. If it has a key, only those that the table lacks.
    pub fn insert(&self, number: usize, shape: &Shape) -> String {
        let writes_identity = shape.columns.iter().any(|name| self.table.column(name).is_some_and(Column::is_numbered));
        format!(
            "INSERT INTO {} ({}){} SELECT {} FROM {} ORDER BY s.n",
            self.target,
            self.quoted(&shape.columns),
            if writes_identity { self.dialect.overriding_identity() } else { "" },
            list(shape.columns.iter().map(|name| format!("s.{}", self.stage_column(name)))),
            self.new_rows(number, shape),
        )
    }

    /// Selects the number of rows that [`insert`](Self::insert) would add.
    pub fn count_new(&self, number: usize, shape: &Shape) -> String {
        format!("SELECT COUNT(*) FROM {}", self.new_rows(number, shape))
    }

    /// What follows FROM, for the shape's rows `s` that the table lacks.
    pub(super) fn new_rows(&self, number: usize, shape: &Shape) -> String {
        let (stage, of_shape) = (self.stage, self.of_shape(number));
        let condition = match self.syntax {
            _ if shape.key.is_empty() => String::new(),
            JoinSyntax::AntiJoin => {
                return format!(
                    "{stage} s LEFT ANTI JOIN {} t ON {} WHERE {of_shape}",
                    self.target,
                    self.same_key(shape, "t")
                );
            }
            // SQLite indexes a join by itself where the table has no index, but not a subquery.
            JoinSyntax::FromAndIn => {
                format!(" AND s.n NOT IN ({})", self.select_matches(number, shape, &["s.n".to_owned()]))
            }
            _ => format!(" AND NOT EXISTS (SELECT 1 FROM {} t WHERE {})", self.target, self.same_key(shape, "t")),
        };
        format!("{stage} s WHERE {of_shape}{condition}")
    }

    fn definition(&self, column: &Column, is_key: bool) -> Result<String> {
        let type_name = self.dialect.type_name(column).map_err(|error| error.in_column(column.name()))?;
        let required = if is_key || !column.field().is_nullable() { " NOT NULL" } else { "" };
        Ok(format!("{} {type_name}{required}", self.dialect.quote(column.name())))
    }

    pub(super) fn quoted(&self, names: &[String]) -> String {
        list(names.iter().map(|name| self.dialect.quote(name)))
    }

    fn of_shape(&self, number: usize) -> String {
        match &self.rows {
            Some(Range { start, end }) => format!("s.shape = {number} AND s.n >= {start} AND s.n < {end}"),
            None => format!("s.shape = {number}"),
        }
    }

    /// The condition that a stored row has the staged row's key. The stored column comes first, since SQLite takes the
    /// left side's collation.
    fn same_key(&self, shape: &Shape, stored: &str) -> String {
        let conditions = shape.key.iter().map(|(name, is_null)| {
            let stored = format!("{stored}.{}", self.dialect.quote(name));
            match self.table.column(name) {
                Some(column) if !is_null => {
                    let staged = if shape.changes_key { self.old_key_column(name) } else { self.stage_column(name) };
                    self.dialect.equals(column, &stored, &format!("s.{staged}"))
                }
                _ => format!("{stored} IS NULL"),
            }
        });
        conditions.collect::<Vec<_>>().join(" AND ")
    }

    fn matches(&self, number: usize, shape: &Shape, stored: &str) -> String {
        format!("{} AND {}", self.of_shape(number), self.same_key(shape, stored))
    }

    fn correlated(&self, value: &str, number: usize, shape: &Shape) -> String {
        format!("SELECT {value} FROM {} s WHERE {}", self.stage, self.matches(number, shape, self.target))
    }
}

pub(super) fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
