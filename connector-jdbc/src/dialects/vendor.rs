//! The facts and the SQL that a database has beyond its dialect: catalogs, locks and stages.

use std::borrow::Cow;

use arrow::datatypes::DataType;
use merge_core::kit::sql::{Identity, SinkOptions, Statements};
use merge_core::sql::Dialect;
use merge_core::{Column, Error, Feature, Name, Result, ValueType};

use super::location::{
    ForeignKey, Interference, Location, Parsed, Side, Staged, StoredColumn, foreign_keys, locations, lossy,
};
use super::selection::{Selection, SourceColumn};
use super::types::no_type;
use crate::odbc::{Driver, Odbc, Packing, Product, Timeouts};

/// What a database can do, and how its transactions behave.
pub(crate) struct Facts {
    pub(crate) product: Option<Product>,
    pub(crate) driver: Driver,
    pub(crate) has_backslash_escapes: bool,
    /// Whether any column keeps a fraction exactly.
    pub(crate) has_decimals: bool,
    /// The types that a new table can have beyond [`COMMON_TYPES`].
    pub(crate) more_types: &'static [ValueType],
    /// What it can do to a column's type, with [`Vendor::widen`].
    pub(crate) more_features: &'static [Feature],
    /// Whether it drops and renames columns by the standard's statements.
    pub(crate) alters_columns: bool,
    /// The statements that take deleted rows out of its files. Without any, they stay there for a while.
    pub(crate) purge: &'static [&'static str],
    /// The statement that begins a transaction. Without one, the driver's own calls are used.
    pub(crate) begin: Option<&'static str>,
    /// The statements that begin one which cannot write. Without any, a source's transaction is only never committed.
    pub(crate) begin_reading: &'static [&'static str],
    /// Whether CREATE and ALTER roll back. Otherwise they run before the transaction.
    pub(crate) has_transactional_ddl: bool,
    /// Whether writers to a table take turns.
    pub(crate) has_lock: bool,
    /// Whether a write that commits batch by batch has to take its locks again for each.
    pub(crate) commit_frees_locks: bool,
    /// Whether a statement that breaks a constraint can be taken back alone, to a savepoint.
    pub(crate) has_savepoints: bool,
    /// The statement that checks deferred constraints now, and from now on.
    pub(crate) check_constraints: Option<&'static str>,
    /// What follows a temporary stage's definition so that it ends with its transaction.
    pub(crate) drop_on_commit: Option<&'static str>,
    /// If a write that commits batch by batch chains its transactions, the statement that ends the last and frees its
    /// locks. A pooler then never hands the connection on meanwhile.
    pub(crate) end_of_chain: Option<&'static str>,
    /// Where a session sends and reads times in UTC: the statements that put it in the database's own zone, and back.
    pub(crate) own_zone: Option<[&'static str; 2]>,
    /// Whether it reads a whole table by [`Vendor::pages`], in a transaction.
    pub(crate) paged_reads: bool,
    /// Whether a transaction can DECLARE a cursor, and FETCH some of its rows at a time.
    pub(crate) has_cursors: bool,
    /// Whether one statement may name a temporary table twice, and whether a stage must have a primary key.
    pub(crate) reopens_temporary_tables: bool,
    pub(crate) needs_primary_keys: bool,
}

impl Facts {
    pub(super) const STANDARD: Self = Self {
        product: None,
        driver: Driver::STANDARD,
        has_backslash_escapes: false,
        has_decimals: true,
        more_types: &[],
        more_features: &[],
        alters_columns: false,
        purge: &[],
        begin: None,
        begin_reading: &[],
        has_transactional_ddl: false,
        has_lock: true,
        commit_frees_locks: false,
        has_savepoints: false,
        check_constraints: None,
        drop_on_commit: None,
        end_of_chain: None,
        own_zone: None,
        paged_reads: false,
        has_cursors: false,
        reopens_temporary_tables: true,
        needs_primary_keys: false,
    };
}

/// The queries that read a result of any size, a page at a time.
pub(crate) struct Pages {
    pub(crate) first: String,
    pub(crate) next: String,
    /// The statements that find where the first page has ended, and where a later one has.
    pub(crate) find_end: Option<[String; 2]>,
}

/// A database. The defaults are those of standard SQL.
pub(crate) trait Vendor: Dialect {
    fn facts(&self) -> Facts;

    /// Whether an idle connection still answers.
    fn is_alive(&self, connection: &Odbc) -> bool {
        let seconds = connection.settings.options.connection_timeout_sec as usize;
        let timeout = (connection.driver.timeouts != Timeouts::OfTransaction).then_some(seconds);
        connection.call(|odbc| odbc.execute("SELECT 1", (), timeout).map(drop)).is_ok()
    }

    /// The statement that gives a column the type of `wider`, and keeps its default, collation and all else.
    fn widen(&self, _connection: &Odbc, _table: &Location, wider: &Column) -> Result<String> {
        Err(no_type(wider))
    }

    /// How a new column is stored. `key_columns` is the size of its key, or 0 if it is in none.
    fn new_column(&self, wanted: Column, _key_columns: usize) -> Column {
        wanted
    }

    fn new_name(&self, name: &Name) -> String {
        name.as_str().to_owned()
    }

    fn is_name_too_long(&self, name: &str) -> bool {
        name.chars().count() > 128
    }

    fn session_settings(&self, _options: &SinkOptions) -> Vec<String> {
        Vec::new()
    }

    /// The settings that hold for one transaction, and are made at its start.
    fn transaction_settings(&self, _options: &SinkOptions) -> Option<String> {
        None
    }

    /// The zone in which the database reads a time that has none, for the columns that it creates for instants.
    fn zone_of_new_columns(&self, _connection: &Odbc) -> Result<Option<String>> {
        Ok(None)
    }

    /// Waits until no other writer has the table. It is called inside the transaction if DDL is.
    fn lock(&self, _connection: &Odbc, _table: &Location) -> Result<()> {
        Ok(())
    }

    /// Frees a lock that outlives its transaction.
    fn unlock(&self, _connection: &Odbc, _table: &Location) -> Result<()> {
        Ok(())
    }

    fn default_schema(&self, connection: &Odbc) -> Result<String>;

    /// The tables and views of this name in any letter case, in the schema or else the default ones.
    fn find_tables(&self, connection: &Odbc, schema: Option<&str>, name: &str) -> Result<Vec<Location>> {
        let schema = schema.map_or_else(|| self.default_schema(connection), |schema| Ok(schema.to_owned()))?;
        let sql = "SELECT TABLE_SCHEMA, TABLE_NAME FROM INFORMATION_SCHEMA.TABLES WHERE LOWER(TABLE_SCHEMA) = LOWER(?) AND LOWER(TABLE_NAME) = LOWER(?) ORDER BY 1";
        Ok(locations(connection.texts(sql, &[&schema, name])?))
    }

    fn columns(&self, connection: &Odbc, table: &Location) -> Result<Vec<StoredColumn>>;

    /// Each table of the schema that has a known identity, with that. With `only`, just the table of that name.
    fn identities(&self, _connection: &Odbc, _schema: &str, _only: Option<&str>) -> Result<Vec<[String; 2]>> {
        Ok(Vec::new())
    }

    /// The identity of an existing table that is not among those.
    fn without_identity(&self, _connection: &Odbc, _table: &Location) -> Result<Identity> {
        Ok(Identity::Unknown)
    }

    /// Marks a table with an identity, where the database has none of its own. Returns false if it cannot.
    fn mark(&self, _connection: &Odbc, _table: &Location, _identity: &str) -> Result<bool> {
        Ok(false)
    }

    /// See [`Destination::identity`](merge_core::Destination::identity).
    fn identity(&self, _connection: &Odbc, _table: &Location) -> Result<Option<String>> {
        Ok(None)
    }

    /// Refuses a table that cannot be written safely.
    fn check_writable(&self, _connection: &Odbc, _table: &Location, _key: &[String]) -> Result<()> {
        Ok(())
    }

    /// For a type that changes some of the values that it accepts, a test of whether it would change this text.
    fn would_change(&self, _column: &StoredColumn) -> Option<fn(&str) -> bool> {
        None
    }

    /// The same as a condition on a staged value, where only the database can tell.
    fn would_change_staged(&self, _column: &Staged) -> Option<String> {
        None
    }

    /// What a [parsed](Column::parsed) column makes of each text. It fails if the database cannot parse one of them.
    fn parse(&self, _connection: &Odbc, _column: &StoredColumn, texts: &[String]) -> Result<Vec<Parsed>> {
        Ok(texts.iter().cloned().map(Ok).collect())
    }

    /// The foreign keys that have the table on this `side`.
    fn foreign_keys(&self, connection: &Odbc, table: &Location, side: Side) -> Result<Vec<ForeignKey>> {
        let own = |own: Side| if side == own { [table.schema.as_str(), &table.name] } else { [""; 2] };
        let ([parent_schema, parent], [child_schema, child], mut rows) =
            (own(Side::Parent), own(Side::Child), Vec::new());
        connection.call(|odbc| {
            for row in odbc.foreign_keys("", parent_schema, parent, "", child_schema, child)? {
                let row = row?;
                // ODBC's codes for RESTRICT and NO ACTION.
                let rule = |code: Option<i16>| {
                    if matches!(code, None | Some(1 | 3)) { "NO ACTION" } else { "CASCADE" }.to_owned()
                };
                rows.push([
                    lossy(row.fk_name.as_bytes()),
                    lossy(row.fk_schema.as_bytes()),
                    lossy(row.fk_table.as_bytes()),
                    lossy(row.pk_schema.as_bytes()),
                    lossy(row.pk_table.as_bytes()),
                    lossy(row.fk_column.as_bytes()),
                    lossy(row.pk_column.as_bytes()),
                    rule(row.delete_rule.into_opt()),
                    rule(row.update_rule.into_opt()),
                ]);
            }
            Ok(())
        })?;
        Ok(foreign_keys(rows))
    }

    fn interference(&self, _connection: &Odbc, _table: &Location) -> Result<Interference> {
        Ok(Interference::default())
    }

    /// A number that grows by one with each row that this transaction adds to the table or its parts, by any route.
    fn rows_added(&self, _connection: &Odbc, _table: &Location) -> Result<u64> {
        Ok(0)
    }

    /// What a new table without a primary key needs after its columns, where the server insists on one.
    fn stand_in_key(&self, _connection: &Odbc) -> Result<Option<&'static str>> {
        Ok(None)
    }

    /// The quoted name of a stage that only its connection sees, if the database has such tables.
    fn temporary_name(&self, name: &str) -> Option<String> {
        Some(self.quote(name))
    }

    /// The statement that creates a stage. `columns` are the definitions between the parentheses.
    fn create_stage(&self, name: &str, columns: &str, is_temporary: bool) -> String {
        format!(
            "CREATE {}TABLE {name} ({columns}){}",
            if is_temporary { "TEMPORARY " } else { "" },
            self.table_options()
        )
    }

    fn drop_stage(&self, name: &str, _is_temporary: bool) -> String {
        format!("DROP TABLE IF EXISTS {name}")
    }

    /// An index on the stage, where the database would otherwise join without one.
    fn stage_index(&self, _connection: &Odbc, _table: &Location, _key: &[(String, &Column)]) -> Result<Option<String>> {
        Ok(None)
    }

    /// A statement that readies the filled stage for joins on these columns of it.
    fn prepare_stage(&self, _stage: &str, _key: &[String]) -> Option<String> {
        None
    }

    /// The statements that spell staged `values` as the `target` has them, so that they match. `key` are among those.
    fn respell_stage(&self, _target: &str, _stage: &str, _values: &[Staged], _key: &[Staged]) -> Vec<String> {
        Vec::new()
    }

    /// A query that finds a row if the staged `key` would match other rows in the database's own zone than in UTC.
    fn is_ambiguous_in_own_zone(&self, _stage: &str, _key: &[Staged]) -> Option<String> {
        None
    }

    /// A statement that takes many rows in its parameters, where that is faster than ODBC's parameter arrays.
    fn bulk_insert(&self, _stage: &str, _columns: &[Staged]) -> Option<(String, Packing)> {
        None
    }

    /// Statements to run before and after inserting staged values into a numbered column.
    fn around_identity_insert(&self, _statements: &Statements, _target: &str, _column: &str) -> [Option<String>; 2] {
        [None, None]
    }

    /// Begins to read the `expressions` of the selected rows, in pages of so many `rows`. It is `None` where the
    /// driver needs no help, or none can be given. A transaction has begun.
    fn pages(
        &self,
        _connection: &Odbc,
        _selection: &Selection,
        _expressions: &[String],
        _rows: usize,
    ) -> Result<Option<Pages>> {
        Ok(None)
    }

    /// Whether IS NOT DISTINCT FROM is true of a stored value and a staged one just if core takes them for equal.
    fn tells_equal_values(&self, _stored: &StoredColumn) -> bool {
        false
    }

    /// The rows of a user's query, in its order.
    fn of_query(&self, _connection: &Odbc, query: &str) -> Selection {
        Selection::of_query(query)
    }

    /// Corrects the types that the catalog or the driver has given a source's columns.
    fn retype_source(&self, _connection: &Odbc, _selection: &Selection, _columns: &mut [SourceColumn]) -> Result<()> {
        Ok(())
    }

    /// [`read_expression`](Self::read_expression) for a source, whose session may be in the database's own zone.
    fn source_expression(&self, source: &SourceColumn, quoted: &str) -> String {
        self.read_expression(&source.column, quoted)
    }

    /// A condition that holds for all values from a `time` in UTC on, and perhaps for more.
    fn is_since(&self, source: &SourceColumn, quoted: &str, time: &str) -> Option<String> {
        // A day more allows for any zone that the database reads the literal in.
        let day = chrono::NaiveDate::parse_from_str(time.get(..10)?, "%F").ok()?.pred_opt()?;
        match source.column.data_type() {
            DataType::Date32 => Some(format!("{quoted} >= {{d '{day}'}}")),
            DataType::Timestamp(_, Some(_)) => Some(format!("{quoted} >= {{ts '{day} 00:00:00'}}")),
            DataType::Timestamp(_, None) => Some(format!("{quoted} >= {{ts '{time}'}}")),
            _ => None,
        }
    }

    /// An expression whose text keeps all of the column's value.
    fn read_expression(&self, _column: &Column, quoted: &str) -> String {
        quoted.to_owned()
    }

    /// Turns what that expression gave into text that casts to the column's type.
    fn read_text<'a>(&self, column: &Column, text: &'a str) -> Result<Cow<'a, str>> {
        Ok(from_hex(column, text))
    }
}

/// The text, marked as hexadecimal if the column holds bytes. ODBC spells them so.
pub(super) fn from_hex<'a>(column: &Column, text: &'a str) -> Cow<'a, str> {
    if column.data_type() == &DataType::Binary && !text.starts_with("\\x") {
        format!("\\x{text}").into()
    } else {
        text.into()
    }
}

/// What every dialect can create.
pub(crate) const COMMON_TYPES: [ValueType; 9] = [
    ValueType::Boolean,
    ValueType::Integer,
    ValueType::UnsignedLong,
    ValueType::Float,
    ValueType::Decimal,
    ValueType::Text,
    ValueType::Date,
    ValueType::Time,
    ValueType::NaiveTimestamp,
];

pub(crate) fn lock_timed_out() -> Error {
    Error::destination(
        "timed out waiting for the lock of another write to the table",
        "wait for that write, or raise -o lock_timeout_sec",
    )
}
