//! A table or a query as a source.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use merge_core::kit::{Checkpoint, Cursor, Extraction, Floor, Halt, Portion, Source, Wanted};
use merge_core::{Error, Result};

use super::horizon::hold_back;
use super::relation::Relation;
use super::scan::Scan;
use super::session::{Scope, apply_settings, begin_reading};
use super::types::{Columns, Types};
use crate::wire::{Address, Connection, Purpose, code_of, quote};

const NO_PRIVILEGE: &str = "42501";

/// Reads a table, a view or a query once: all of it, or what is new by a cursor.
#[derive(derive_more::Debug)]
#[debug("Extractor({address:?})")]
pub struct Extractor {
    address: Address,
    wanted: Wanted,
    halt: Arc<Halt>,
    checkpoint: Option<Checkpoint>,
    is_done: bool,
}

impl Extractor {
    /// It connects when the rows are asked for.
    pub fn new(address: Address, wanted: Wanted, halt: Arc<Halt>) -> Self {
        Self { address, wanted, halt, checkpoint: None, is_done: false }
    }

    fn read(&self) -> Result<Portion> {
        let wanted = &self.wanted;
        let mut connection = Connection::open(&self.address, Purpose::Queries, &self.halt)?;
        let relation = wanted.source.as_deref().map(|name| Relation::find(&mut connection, name)).transpose()?;
        let query = wanted.bare_query().unwrap_or_default();
        // The query may end with a comment.
        let from = relation.as_ref().map_or_else(|| format!("({query}\n) query"), |own| own.quoted.clone());
        let all = if relation.is_some() { format!("SELECT * FROM {from}") } else { query.to_owned() };
        let table = relation.filter(|relation| relation.is_table);

        let (columns, _) = self.columns(&mut connection, &all)?;
        let mut cursor = Cursor::new(wanted, &columns.schema, self.checkpoint.as_ref())?;
        let mut clauses = String::new();
        if let Some(cursor) = &mut cursor {
            let column = columns.schema.field(cursor.position());
            let (name, above) = (quote(column.name()), from_floor(column, cursor.floor()));
            hold_back(&mut connection, cursor, column, (&from, above.as_deref().unwrap_or("true")), table.is_none())?;
            clauses.extend(above.map(|above| format!(" WHERE {above} OR {name} IS NULL")));
            clauses.extend(wanted.needs_order().then(|| format!(" ORDER BY {name} NULLS FIRST")));
        }
        clauses.extend(wanted.limit.map(|limit| format!(" LIMIT {limit}")));

        let is_locked = begin_locked(&mut connection, table.as_ref(), &all)?;
        apply_settings(&mut connection, Scope::Transaction, table.is_none())?;
        let (now, are_all) = self.columns(&mut connection, &all)?;
        if now.schema != columns.schema {
            return Err(Error::input("the source's columns have just changed", "run it again"));
        }
        let sql = match are_all && clauses.is_empty() {
            true => all,
            false => format!("SELECT {} FROM {from}{clauses}", columns.select_list()),
        };
        let whole_table = table.filter(|_| is_locked && clauses.is_empty() && !wanted.needs_order());
        let extraction = Extraction::new(Arc::clone(&columns.schema), cursor);
        let chunks =
            Scan { sql, whole_table, columns, extraction: Arc::clone(&extraction) }.start(connection, &self.address)?;
        Ok(extraction.portion(wanted.origin(), chunks))
    }

    /// The chosen columns of a statement, and whether they are all of them in its order.
    fn columns(&self, connection: &mut Connection, sql: &str) -> Result<(Columns, bool)> {
        let described = connection.describe(sql)?;
        let chosen = self.wanted.choose(&described.iter().map(|column| column.name.as_str()).collect::<Vec<_>>())?;
        let columns: Vec<_> = chosen.iter().map(|&position| &described[position]).collect();
        Ok((Types::default().columns(connection, &columns)?, chosen.into_iter().eq(0..described.len())))
    }
}

/// Begins the reading's transaction, and locks the table before the snapshot is taken. Returns whether it is locked,
/// which a user who may read only some of its columns cannot do.
fn begin_locked(connection: &mut Connection, table: Option<&Relation>, sql: &str) -> Result<bool> {
    begin_reading(connection, None)?;
    match table.map(|table| table.lock(connection, true)) {
        Some(Ok(())) => return Ok(true),
        Some(Err(error)) if code_of(&error) != NO_PRIVILEGE => return Err(error),
        _ => {}
    }
    // Describing a statement waits for its tables' locks too, so a rewrite that is under way is over before the snapshot.
    connection.run("ROLLBACK")?;
    connection.describe(sql)?;
    begin_reading(connection, None).map(|()| false)
}

/// The condition for the rows from a cursor's floor upwards. Text has no order that the server could go by.
fn from_floor(column: &Field, floor: Option<Floor>) -> Option<String> {
    let name = quote(column.name());
    match floor? {
        _ if column.data_type() == &DataType::Utf8 => None,
        Floor::Time(time) => Some(format!("{name} >= '{time}+00'")),
        Floor::Number(number) => Some(format!("{name} >= {number}")),
    }
}

impl Source for Extractor {
    fn name(&self) -> String {
        self.wanted.cursor_name(&self.address.name())
    }

    fn resume(&mut self, checkpoints: Vec<Option<Checkpoint>>) -> Result<()> {
        (self.checkpoint, self.is_done) = (checkpoints.into_iter().flatten().next(), false);
        Ok(())
    }

    fn next(&mut self) -> Result<Option<Vec<Portion>>> {
        if std::mem::replace(&mut self.is_done, true) { Ok(None) } else { Ok(Some(vec![self.read()?])) }
    }
}
