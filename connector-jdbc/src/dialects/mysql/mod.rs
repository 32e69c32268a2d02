//! MariaDB and MySQL.

mod columns;
mod pages;

use arrow::datatypes::DataType;
use merge_core::kit::sql::{Identity, SinkOptions};
use merge_core::sql::{Dialect, JoinSyntax};
use merge_core::{Column, Error, Feature, Result, ValueType};

use self::columns::{BOOLEAN_COMMENT, OF_TABLE, STAND_IN_KEY, UTC_COMMENT};
use super::location::{ForeignKey, Location, Parsed, Side, Staged, StoredColumn, foreign_keys, locations};
use super::selection::{Selection, SourceColumn};
use super::types::{cannot_widen, no_type, timestamp};
use super::vendor::{Facts, Pages, Vendor, lock_timed_out};
use crate::odbc::{Driver, Odbc, Product, classify, is_denied};

pub(super) struct MySql {
    /// The one collation that equates no two texts. `utf8mb4_bin` still ignores trailing spaces.
    exact_collation: &'static str,
}

pub(super) const MARIADB: MySql = MySql { exact_collation: "utf8mb4_nopad_bin" };
pub(super) const MYSQL: MySql = MySql { exact_collation: "utf8mb4_0900_bin" };

fn lock_name(table: &Location) -> String {
    format!("'mergesink_{:016x}'", table.fingerprint())
}

impl MySql {
    fn is_mariadb(&self) -> bool {
        self.exact_collation == MARIADB.exact_collation
    }
}

impl Dialect for MySql {
    fn quote(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    fn type_name(&self, column: &Column) -> Result<String> {
        let integer =
            |name: &str| format!("{name}{}", if column.data_type().is_unsigned_integer() { " UNSIGNED" } else { "" });
        let text = |name: String| format!("{name} CHARACTER SET utf8mb4 COLLATE {}", self.exact_collation);
        Ok(match (column.data_type(), column.max_length()) {
            (DataType::Boolean, _) => format!("BOOLEAN COMMENT '{BOOLEAN_COMMENT}'"),
            (DataType::Int8 | DataType::UInt8, _) => integer("TINYINT"),
            (DataType::Int16 | DataType::UInt16, _) => integer("SMALLINT"),
            (DataType::Int32 | DataType::UInt32, _) => integer("INT"),
            (DataType::Int64 | DataType::UInt64, _) => integer("BIGINT"),
            (DataType::Float32, _) => "FLOAT".to_owned(),
            (DataType::Float64, _) => "DOUBLE".to_owned(),
            (DataType::Decimal128(precision, scale @ 0..), _) => format!("DECIMAL({precision},{scale})"),
            (DataType::Utf8, Some(length)) => text(format!("VARCHAR({length})")),
            (DataType::Utf8, None) => text("LONGTEXT".to_owned()),
            (DataType::Binary, Some(length)) => format!("VARBINARY({length})"),
            (DataType::Binary, None) => "LONGBLOB".to_owned(),
            (DataType::Date32, _) => "DATE".to_owned(),
            (DataType::Time64(_), _) => "TIME(6)".to_owned(),
            (DataType::Timestamp(_, Some(_)), _) => format!("DATETIME(6) COMMENT '{UTC_COMMENT}'"),
            (DataType::Timestamp(_, None), _) => "DATETIME(6)".to_owned(),
            _ => return Err(no_type(column)),
        })
    }

    fn join_syntax(&self) -> JoinSyntax {
        JoinSyntax::MultiTable
    }

    /// Aria and MyISAM cut the values of all rows but the first silently, and cannot roll back.
    fn table_options(&self) -> &'static str {
        " ENGINE=InnoDB"
    }
}

impl Vendor for MySql {
    fn facts(&self) -> Facts {
        Facts {
            product: Some(Product::MySql),
            // MariaDB's driver sends an INSERT's array as one statement.
            driver: Driver {
                check_hidden_error: if self.is_mariadb() { show_hidden_error } else { get_hidden_error },
                stops_array_inserts: self.is_mariadb(),
                prefers_row_lists: !self.is_mariadb(),
                ..Driver::STANDARD
            },
            has_backslash_escapes: true,
            more_types: &[ValueType::Binary, ValueType::Timestamp],
            alters_columns: true,
            more_features: &[Feature::WidenColumns, Feature::RetypeColumns],
            begin: Some("START TRANSACTION"),
            begin_reading: &["START TRANSACTION READ ONLY"],
            has_savepoints: true,
            paged_reads: true,
            own_zone: Some(["SET time_zone = @mergesink_zone", "SET time_zone = '+00:00'"]),
            reopens_temporary_tables: self.is_mariadb(),
            needs_primary_keys: !self.is_mariadb(),
            ..Facts::STANDARD
        }
    }

    /// MODIFY drops whatever it does not repeat, so the rest of the definition is taken from the server.
    fn widen(&self, connection: &Odbc, table: &Location, wider: &Column) -> Result<String> {
        let sql = format!("SELECT COLUMN_TYPE FROM information_schema.COLUMNS {OF_TABLE} AND COLUMN_NAME = ?");
        let declared = connection.value(&sql, &[&table.schema, &table.name, wider.name()])?.unwrap_or_default();
        let (table, name) = (table.quoted(self), self.quote(wider.name()));
        let shown = connection.texts::<2>(&format!("SHOW CREATE TABLE {table}"), &[])?.concat().concat();
        let rest = shown.split_once(&format!("\n  {name} {declared}")).and_then(|(_, rest)| rest.lines().next());
        let kind = declared.split(['(', ' ']).next().unwrap_or_default();
        let (Some(rest), false) = (rest, matches!(kind, "year" | "bit" | "timestamp")) else {
            return Err(cannot_widen(&declared));
        };
        // Our own collation or comment follows the first space. The column has its own.
        let full = self.type_name(wider)?;
        let type_name = if wider.data_type().is_integer() { &full } else { full.split(' ').next().unwrap_or(&full) };
        Ok(format!("ALTER TABLE {table} MODIFY {name} {type_name}{}", rest.trim_end_matches(',')))
    }

    /// An index holds 3,072 bytes, and a character may take four. The rest is room for a version's start.
    fn new_column(&self, wanted: Column, key_columns: usize) -> Column {
        let needs_length =
            matches!(wanted.data_type(), DataType::Utf8 | DataType::Binary) && wanted.max_length().is_none();
        if key_columns > 0 && needs_length { wanted.with_max_length(760 / key_columns) } else { wanted }
    }

    fn is_name_too_long(&self, name: &str) -> bool {
        name.chars().count() > 64
    }

    /// The mode is set whole, since a server's own may turn empty text into NULL or round times.
    fn session_settings(&self, options: &SinkOptions) -> Vec<String> {
        let wait = options.lock_timeout_sec;
        vec![
            "SET @mergesink_zone = @@session.time_zone".to_owned(),
            format!(
                "SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION', time_zone = '+00:00', \
                sql_safe_updates = 0, lock_wait_timeout = {wait}, innodb_lock_wait_timeout = {wait}"
            ),
            "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED".to_owned(),
        ]
    }

    fn lock(&self, connection: &Odbc, table: &Location) -> Result<()> {
        let sql = format!("SELECT GET_LOCK({}, {})", lock_name(table), connection.settings.options.lock_timeout_sec);
        if connection.value(&sql, &[])?.as_deref() == Some("1") { Ok(()) } else { Err(lock_timed_out()) }
    }

    fn unlock(&self, connection: &Odbc, table: &Location) -> Result<()> {
        connection.execute(&format!("DO RELEASE_LOCK({})", lock_name(table)), &[]).map(drop)
    }

    fn default_schema(&self, connection: &Odbc) -> Result<String> {
        let missing = || Error::usage("the URL names no database", "add it, or name the table as DATABASE.TABLE");
        connection.value("SELECT DATABASE()", &[])?.ok_or_else(missing)
    }

    /// Only a plain equality on the schema keeps the server from opening every database.
    fn find_tables(&self, connection: &Odbc, schema: Option<&str>, name: &str) -> Result<Vec<Location>> {
        let schema = schema.map_or_else(|| self.default_schema(connection), |schema| Ok(schema.to_owned()))?;
        let sql = "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? AND LOWER(TABLE_NAME) = LOWER(?)";
        Ok(locations(connection.texts(sql, &[&schema, name])?))
    }

    fn columns(&self, connection: &Odbc, table: &Location) -> Result<Vec<StoredColumn>> {
        columns::columns(connection, table, self.exact_collation)
    }

    /// A word in the table's comment. The server's own ids and times change whenever a table is rebuilt.
    fn identities(&self, connection: &Odbc, schema: &str, only: Option<&str>) -> Result<Vec<[String; 2]>> {
        let mark = "REGEXP_SUBSTR(TABLE_COMMENT, 'mergesink:[0-9a-f]+')";
        let of_name = if only.is_some() { " AND TABLE_NAME = ?" } else { "" };
        let sql = format!("SELECT TABLE_NAME, {mark} FROM information_schema.TABLES WHERE TABLE_SCHEMA = ?{of_name}");
        let mut tables = connection.texts(&sql, &[schema].into_iter().chain(only).collect::<Vec<_>>())?;
        tables.retain(|[name, mark]| !mark.is_empty() && only.is_none_or(|only| only == name));
        Ok(tables)
    }

    /// A table with rows may only have had its comment replaced.
    fn without_identity(&self, connection: &Odbc, table: &Location) -> Result<Identity> {
        match connection.value(&format!("SELECT 1 FROM {} LIMIT 1", table.quoted(self)), &[]) {
            Ok(None) => Ok(Identity::Unmarked),
            Err(error) if !is_denied(&error) => Err(error),
            _ => Ok(Identity::Unknown),
        }
    }

    /// It gives up at once on a table that is in use, since every later statement would wait behind it.
    fn mark(&self, connection: &Odbc, table: &Location, identity: &str) -> Result<bool> {
        let sql = format!("SELECT TABLE_COMMENT FROM information_schema.TABLES {OF_TABLE}");
        let comment = connection.value(&sql, &[&table.schema, &table.name])?.unwrap_or_default();
        let comment = format!("{comment} {identity}").trim_start().replace('\\', "\\\\").replace('\'', "''");
        let wait = |seconds: u32| connection.execute(&format!("SET SESSION lock_wait_timeout = {seconds}"), &[]);
        wait(1)?;
        let marked = connection.execute(&format!("ALTER TABLE {} COMMENT = '{comment}'", table.quoted(self)), &[]);
        wait(connection.settings.options.lock_timeout_sec).map(|_| marked.is_ok())
    }

    fn would_change(&self, column: &StoredColumn) -> Option<fn(&str) -> bool> {
        columns::would_change(column)
    }

    fn parse(&self, _: &Odbc, column: &StoredColumn, texts: &[String]) -> Result<Vec<Parsed>> {
        Ok(columns::parse(column, texts))
    }

    fn stand_in_key(&self, connection: &Odbc) -> Result<Option<&'static str>> {
        let is_required = !self.is_mariadb()
            && connection.value("SELECT @@sql_require_primary_key + 0", &[])?.as_deref() == Some("1");
        Ok(is_required.then_some(STAND_IN_KEY))
    }

    /// A TIMESTAMP is compared by its digits in the session's zone, and an hour of those comes twice each autumn.
    fn is_ambiguous_in_own_zone(&self, stage: &str, key: &[Staged]) -> Option<String> {
        let instants = key.iter().filter(|(_, stored)| stored.declared.starts_with("timestamp"));
        let conditions = instants.map(|(staged, _)| {
            let digits = |hours: i8| format!("CONVERT_TZ({staged} + INTERVAL {hours} HOUR, '+00:00', @mergesink_zone)");
            format!("{} < {} + INTERVAL 2 HOUR", digits(1), digits(-1))
        });
        conditions
            .reduce(|all, next| format!("{all} OR {next}"))
            .map(|any| format!("SELECT 1 FROM {stage} WHERE {any} LIMIT 1"))
    }

    fn pages(
        &self,
        connection: &Odbc,
        selection: &Selection,
        expressions: &[String],
        rows: usize,
    ) -> Result<Option<Pages>> {
        pages::pages(self, connection, selection, expressions, rows)
    }

    /// MariaDB keeps the order of a subquery only if that has a limit. A query that has its own takes no second one.
    fn of_query(&self, connection: &Odbc, query: &str) -> Selection {
        let _ = connection.execute(pages::AS_USERS_HAVE_IT, &[]);
        let limited = Selection::of_query(&format!("{query}\nLIMIT {}", u64::MAX));
        let is_valid = connection.execute(&format!("SELECT 1 FROM {} WHERE 1 = 0", limited.from), &[]).is_ok();
        if is_valid { limited } else { Selection::of_query(query) }
    }

    /// The driver takes an instant for a time without a zone, and several bits for bytes.
    fn retype_source(&self, _: &Odbc, _: &Selection, columns: &mut [SourceColumn]) -> Result<()> {
        for own in columns {
            match (own.declared.as_str(), own.column.data_type()) {
                ("timestamp", _) => own.retype(timestamp(true)),
                ("bit", DataType::Binary) => own.retype(DataType::UInt64),
                _ => {}
            }
        }
        Ok(())
    }

    /// The seconds of an instant are the same in any zone. The zero date has none.
    fn source_expression(&self, source: &SourceColumn, quoted: &str) -> String {
        if !source.declared.starts_with("timestamp") {
            return self.read_expression(&source.column, quoted);
        }
        let seconds = format!("UNIX_TIMESTAMP({quoted})");
        let instant = format!("TIMESTAMP '1970-01-01 00:00:00.000000' + INTERVAL {seconds} * 1000000 MICROSECOND");
        format!("IF({seconds} > 0, CAST({instant} AS CHAR), CAST({quoted} AS CHAR))")
    }

    fn check_writable(&self, connection: &Odbc, table: &Location, _: &[String]) -> Result<()> {
        let sql = format!(
            "SELECT ENGINE FROM information_schema.TABLES JOIN information_schema.ENGINES USING (ENGINE) {OF_TABLE} AND TRANSACTIONS <> 'YES'"
        );
        match connection.value(&sql, &[&table.schema, &table.name])? {
            None => Ok(()),
            Some(engine) => Err(Error::unsupported(
                format!("the table's engine, {engine}, cannot roll a failed write back"),
                "convert it with ALTER TABLE … ENGINE=InnoDB",
            )),
        }
    }

    /// A join of the catalog's tables would have the server open every table.
    fn foreign_keys(&self, connection: &Odbc, table: &Location, side: Side) -> Result<Vec<ForeignKey>> {
        let own = if side == Side::Child { "" } else { "REFERENCED_" };
        let sql = format!(
            "SELECT CONSTRAINT_NAME, TABLE_SCHEMA, TABLE_NAME, REFERENCED_TABLE_SCHEMA, REFERENCED_TABLE_NAME, COLUMN_NAME, REFERENCED_COLUMN_NAME \
            FROM information_schema.KEY_COLUMN_USAGE WHERE {own}TABLE_SCHEMA = ? AND {own}TABLE_NAME = ? AND REFERENCED_TABLE_NAME IS NOT NULL"
        );
        let mut rows = connection.texts::<9>(&sql, &[&table.schema, &table.name])?;
        for [name, schema, child, .., on_delete, on_update] in &mut rows {
            let sql = "SELECT DELETE_RULE, UPDATE_RULE FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = ? AND TABLE_NAME = ? AND CONSTRAINT_NAME = ?";
            [*on_delete, *on_update] = connection.texts(sql, &[schema, child, name])?.pop().unwrap_or_default();
        }
        Ok(foreign_keys(rows))
    }

    /// Without the word TEMPORARY, a DROP commits the transaction.
    fn drop_stage(&self, name: &str, is_temporary: bool) -> String {
        format!("DROP {}TABLE IF EXISTS {name}", if is_temporary { "TEMPORARY " } else { "" })
    }

    /// An UPDATE never joins by hash, so one side needs an index. It is declared with the stage: CREATE INDEX commits.
    fn stage_index(&self, connection: &Odbc, table: &Location, key: &[(String, &Column)]) -> Result<Option<String>> {
        let sql = format!("SELECT COLUMN_NAME FROM information_schema.STATISTICS {OF_TABLE} AND SEQ_IN_INDEX = 1");
        let leading = connection.texts::<1>(&sql, &[&table.schema, &table.name])?.concat();
        if key.is_empty() || key.iter().any(|(_, column)| leading.iter().any(|name| name == column.name())) {
            return Ok(None);
        }
        let declared = self.columns(connection, table)?;
        let part = |(staged, column): &(String, &Column)| {
            let stage_type = declared
                .iter()
                .find(|stored| stored.column.name() == column.name())
                .map_or("", |stored| &stored.stage_type);
            let is_unbounded = stage_type
                .split([' ', '('])
                .next()
                .is_some_and(|name| name.ends_with("text") || name.ends_with("blob"));
            if is_unbounded || column.max_length() > Some(45) { format!("{staged}(45)") } else { staged.clone() }
        };
        Ok(Some(format!("INDEX ({})", key.iter().take(16).map(part).collect::<Vec<_>>().join(", "))))
    }

    /// A FLOAT prints with six digits only, and the driver converts what is not text.
    fn read_expression(&self, column: &Column, quoted: &str) -> String {
        match column.data_type() {
            DataType::Binary => format!("HEX({quoted})"),
            DataType::Float32 => format!("CAST({quoted} + 0e0 AS CHAR)"),
            DataType::Boolean | DataType::UInt64 => format!("CAST({quoted} + 0 AS CHAR)"),
            _ => format!("CAST({quoted} AS CHAR)"),
        }
    }
}

/// Fails if the last statement did. MariaDB's driver reports success where the SQLSTATE is a warning's, as that of a
/// value outside an enum is.
fn show_hidden_error(connection: &Odbc) -> Result<()> {
    match connection.texts("SHOW ERRORS", &[])?.pop() {
        Some([_, code, words]) => Err(classify("01000", code.parse().unwrap_or(0), &words, Product::MySql)),
        None => Ok(()),
    }
}

/// The same for MySQL, which cannot prepare any query of its errors. The one that is hidden has the code 1265.
fn get_hidden_error(connection: &Odbc) -> Result<()> {
    connection.execute("GET DIAGNOSTICS @mergesink_count = NUMBER", &[])?;
    connection.execute(
        "GET DIAGNOSTICS CONDITION @mergesink_count @mergesink_code = MYSQL_ERRNO, @mergesink_words = MESSAGE_TEXT",
        &[],
    )?;
    match connection.value(
        "SELECT CAST(@mergesink_words AS CHAR) FROM DUAL WHERE @mergesink_count > 0 AND @mergesink_code = 1265",
        &[],
    )? {
        Some(words) => Err(classify("01000", 1265, &words, Product::MySql)),
        None => Ok(()),
    }
}
