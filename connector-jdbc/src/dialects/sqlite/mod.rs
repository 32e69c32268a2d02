//! SQLite, which checks no type: a column's declared name is all that says what its values are.

mod source_types;
mod spellings;

use std::borrow::Cow;

use arrow::datatypes::{DataType, TimeUnit};
use merge_core::kit::sql::{Identity, SinkOptions, rounded_in_json};
use merge_core::sql::{Dialect, JoinSyntax};
use merge_core::{Column, Error, ErrorKind, Result, ValueType};

use self::spellings::{HOLDS_NOTHING, HOLDS_NUMBERS, HOLDS_TEXT};
use super::location::{ForeignKey, Location, Side, Staged, StoredColumn, foreign_keys, locations};
use super::selection::{Selection, SourceColumn};
use super::types::{decimal, marked, no_type, parse_type, sized_column, timestamp};
use super::vendor::{Facts, Vendor};
use crate::odbc::{Driver, Odbc, Packing, Product, Timeouts};

pub(super) struct Sqlite;

/// The digits that a decimal of this scale keeps. A number is stored as a 64-bit integer or as a double, which keep
/// this many digits.
fn exact_digits(scale: i32) -> u32 {
    if scale == 0 { 18 } else { 15 }
}

/// Follows SQLite's rules of affinity, and the usual names within each.
fn data_type(declared: &str) -> (DataType, Option<i32>) {
    let (name, arguments) = parse_type(declared);
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let data_type = match (name.as_str(), arguments.as_slice()) {
        ("decimal_text", [precision, scale]) => decimal(precision.unsigned_abs(), *scale),
        ("smallint", _) => DataType::Int16,
        _ if has(&["int"]) => DataType::Int64,
        _ if has(&["char", "clob", "text"]) => return (DataType::Utf8, arguments.first().copied()),
        _ if has(&["blob"]) => DataType::Binary,
        _ if has(&["real", "floa", "doub"]) => DataType::Float64,
        _ if has(&["bool"]) => DataType::Boolean,
        ("date", _) => DataType::Date32,
        ("time", _) => DataType::Time64(TimeUnit::Microsecond),
        _ if has(&["datetime", "timestamp"]) => timestamp(has(&["tz", "with time zone"])),
        // As a double, each value is checked for whether it keeps its digits.
        ("decimal" | "numeric" | "number", [16..=i32::MAX, 1..=i32::MAX]) => DataType::Float64,
        ("decimal" | "numeric" | "number", [precision, rest @ ..]) => {
            let scale = rest.first().copied().unwrap_or(0);
            decimal(precision.unsigned_abs().min(exact_digits(scale)), scale)
        }
        ("decimal" | "numeric" | "number", []) => DataType::Float64,
        _ => DataType::Utf8,
    };
    (data_type, None)
}

impl Sqlite {
    /// The name of a column's collation. No pragma gives a column's collation, but a UNION compares by that of its
    /// first column.
    fn collation(&self, connection: &Odbc, table: &Location, column: &str) -> Result<&'static str> {
        let (column, table) = (self.quote(column), table.quoted(self));
        let distinct = |other: &str| {
            format!(
                "(SELECT count(*) FROM (SELECT {column} FROM {table} WHERE 0 UNION SELECT 'a' UNION SELECT '{other}'))"
            )
        };
        Ok(match connection.value(&format!("SELECT {} || {}", distinct("A"), distinct("a ")), &[])?.as_deref() {
            Some("12") => "NOCASE",
            Some("21") => "RTRIM",
            _ => "BINARY",
        })
    }
}

impl Dialect for Sqlite {
    fn type_name(&self, column: &Column) -> Result<String> {
        Ok(match (column.data_type(), column.max_length()) {
            (DataType::Boolean, _) => "BOOLEAN".to_owned(),
            // As a primary key, INTEGER would become the row id.
            (DataType::Int64, _) => "BIGINT".to_owned(),
            (DataType::Float64, _) => "DOUBLE".to_owned(),
            (DataType::Decimal128(precision, scale), _) => {
                // The word TEXT keeps SQLite from turning a wide decimal into a double.
                let is_wide = u32::from(*precision) > exact_digits((*scale).into());
                format!("{}({precision},{scale})", if is_wide { "DECIMAL_TEXT" } else { "DECIMAL" })
            }
            (DataType::Utf8, Some(length)) => format!("VARCHAR({length})"),
            (DataType::Utf8, None) => "TEXT".to_owned(),
            (DataType::Binary, _) => "BLOB".to_owned(),
            (DataType::Date32, _) => "DATE".to_owned(),
            (DataType::Time64(_), _) => "TIME".to_owned(),
            (DataType::Timestamp(_, Some(_)), _) => "TIMESTAMPTZ".to_owned(),
            (DataType::Timestamp(_, None), _) => "TIMESTAMP".to_owned(),
            _ => return Err(no_type(column)),
        })
    }

    fn join_syntax(&self) -> JoinSyntax {
        JoinSyntax::FromAndIn
    }

    /// A timestamp is text, which other programs spell in other ways. A list of those can use an index.
    fn equals(&self, column: &Column, stored: &str, staged: &str) -> String {
        if !matches!(column.data_type(), DataType::Timestamp(..)) {
            return format!("{stored} = {staged}");
        }
        let fractions = [
            staged.to_owned(),
            format!("iif(length({staged}) = 19, {staged} || '.000', {staged})"),
            format!("substr({staged} || iif(length({staged}) = 19, '.', '') || '000000', 1, 26)"),
        ];
        let separators = fractions.iter().flat_map(|time| [time.clone(), format!("replace({time}, ' ', 'T')")]);
        let spellings = separators.flat_map(|time| [format!("{time} || 'Z'"), format!("{time} || '+00:00'"), time]);
        format!("{stored} IN ({}, replace({staged}, ' 00:00:00', ''))", spellings.collect::<Vec<_>>().join(", "))
    }
}

impl Vendor for Sqlite {
    fn facts(&self) -> Facts {
        Facts {
            product: Some(Product::Sqlite),
            driver: Driver {
                timeouts: Timeouts::None,
                binds_blob_arrays: false,
                stops_arrays: true,
                ..Driver::STANDARD
            },
            has_decimals: false,
            // NaN would become NULL.
            more_types: &[ValueType::Binary, ValueType::Timestamp],
            // Takes the file's write lock at once, which is all the locking that a write needs.
            begin: Some("BEGIN IMMEDIATE"),
            begin_reading: &["PRAGMA query_only = 1", "BEGIN"],
            has_transactional_ddl: true,
            has_savepoints: true,
            alters_columns: true,
            purge: &["VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)"],
            ..Facts::STANDARD
        }
    }

    fn is_alive(&self, _: &Odbc) -> bool {
        true
    }

    fn new_column(&self, wanted: Column, _: usize) -> Column {
        match wanted.data_type() {
            DataType::UInt64 => wanted.with_data_type(DataType::Decimal128(20, 0)),
            integer if integer.is_integer() => wanted.with_data_type(DataType::Int64),
            DataType::Float32 => wanted.with_data_type(DataType::Float64),
            _ => wanted,
        }
    }

    fn is_name_too_long(&self, _: &str) -> bool {
        false
    }

    /// A stage is read in key order, not in its own, so the default cache of 2 MB would read it many times.
    fn session_settings(&self, _: &SinkOptions) -> Vec<String> {
        vec!["PRAGMA temp.cache_size = -32768".to_owned()]
    }

    fn default_schema(&self, _: &Odbc) -> Result<String> {
        Ok(String::new())
    }

    fn find_tables(&self, connection: &Odbc, schema: Option<&str>, name: &str) -> Result<Vec<Location>> {
        if schema.is_some() {
            return Err(Error::usage("SQLite has no schemas", "put a name that holds a dot in double quotes"));
        }
        // Unlike sqlite_master, the pragma has the names at hand. It ignores their case.
        let sql = "SELECT '', name FROM pragma_table_list(?) WHERE schema = 'main' AND name <> 'sqlite_schema'";
        Ok(locations(connection.texts(sql, &[name])?))
    }

    fn columns(&self, connection: &Odbc, table: &Location) -> Result<Vec<StoredColumn>> {
        let sql = "SELECT name, type, \"notnull\", pk, hidden, (SELECT count(*) FROM pragma_index_list(?) WHERE origin = 'pk'), \
            upper(dflt_value) <> 'NULL' FROM pragma_table_xinfo(?) WHERE hidden <> 1";
        let columns = connection.texts(sql, &[&table.name, &table.name])?.into_iter().map(
            |[name, declared, required, in_key, hidden, key_indexes, has_default]| {
                let (data_type, size) = data_type(&declared);
                // A primary key without an index of its own is the row id.
                let is_row_id = in_key == "1" && key_indexes == "0";
                let collation =
                    if data_type == DataType::Utf8 { self.collation(connection, table, &name)? } else { "BINARY" };
                let is_text = ["char", "clob", "text"].iter().any(|word| declared.to_lowercase().contains(word));
                let contents = declared
                    .is_empty()
                    .then(|| spellings::contents(connection, &table.quoted(self), &self.quote(&name)))
                    .transpose()?;
                let column = sized_column(&name, data_type.clone(), size, required == "0" && !is_row_id)
                    .with_default(has_default == "1");
                let column = match contents {
                    Some(HOLDS_NUMBERS | HOLDS_NOTHING) => column.respelt(),
                    _ => column,
                };
                Ok(StoredColumn {
                    // Under another affinity, `7` and `007` would both become the number.
                    compares_exactly: collation == "BINARY" && (is_text || data_type != DataType::Utf8),
                    stage_type: format!(
                        "{} COLLATE {collation}",
                        if declared.is_empty() { "BLOB".to_owned() } else { self.quote(&declared) }
                    ),
                    column: marked(column, is_row_id, hidden != "0"),
                    declared: contents.map_or(declared, str::to_owned),
                })
            },
        );
        columns.collect()
    }

    /// The name of a trigger that never fires. It goes with its table through a rename, a dump and a drop.
    fn identities(&self, connection: &Odbc, _: &str, only: Option<&str>) -> Result<Vec<[String; 2]>> {
        let sql = "SELECT tbl_name, name FROM sqlite_master WHERE type = 'trigger' AND name LIKE 'mergesink:%'";
        only.map_or_else(
            || connection.texts(sql, &[]),
            |only| connection.texts(&format!("{sql} AND tbl_name = ? ORDER BY rowid DESC LIMIT 1"), &[only]),
        )
    }

    fn without_identity(&self, _: &Odbc, _: &Location) -> Result<Identity> {
        Ok(Identity::Unmarked)
    }

    fn mark(&self, connection: &Odbc, table: &Location, identity: &str) -> Result<bool> {
        let (name, table) = (self.quote(identity), table.quoted(self));
        let sql = format!("CREATE TRIGGER {name} AFTER UPDATE OF mergesink_never ON {table} BEGIN SELECT 0; END");
        connection.execute(&sql, &[]).map(|_| true)
    }

    /// A type name that SQLite does not know, such as STRING, stores `007` as the number 7.
    fn would_change(&self, stored: &StoredColumn) -> Option<fn(&str) -> bool> {
        if stored.declared == HOLDS_NUMBERS {
            return Some(|text| {
                text.parse::<f64>().is_ok()
                    && text.contains(['.', 'e', 'E'])
                    && rounded_in_json(text, |_| true).is_some()
            });
        }
        let keeps_text =
            ["char", "clob", "text", "blob"].iter().any(|word| stored.stage_type.to_lowercase().contains(word));
        (stored.column.data_type() == &DataType::Utf8 && !keeps_text).then_some(|text| {
            let is_number =
                text.contains(|character: char| character.is_ascii_digit()) && text.trim().parse::<f64>().is_ok();
            is_number && text.parse::<i64>().ok().is_none_or(|number| number.to_string() != text)
        })
    }

    fn check_writable(&self, connection: &Odbc, table: &Location, key: &[String]) -> Result<()> {
        let columns = self.columns(connection, table)?;
        for stored in columns.iter().filter(|stored| key.iter().any(|name| name == stored.column.name())) {
            let (table, name) = (table.quoted(self), self.quote(stored.column.name()));
            // Numbers sort before all text, and blobs after it.
            let (sql, cause) = match stored.declared.as_str() {
                HOLDS_NUMBERS => (
                    format!(
                        "SELECT 1 FROM {table} WHERE {name} >= '-' AND {name} < ':' AND CAST(CAST({name} AS NUMERIC) AS TEXT) = {name} OR {name} >= x'' LIMIT 1"
                    ),
                    "has no declared type, and holds numbers also as text, or blobs",
                ),
                HOLDS_TEXT => (
                    format!("SELECT 1 FROM {table} WHERE {name} < '' OR {name} >= x'' LIMIT 1"),
                    "has no declared type, and holds other values beside text",
                ),
                _ if stored.column.data_type().is_temporal() => (
                    format!("SELECT 1 FROM (SELECT {name} AS v FROM {table} LIMIT 100) WHERE v < ''"),
                    "holds its times as numbers",
                ),
                _ => continue,
            };
            if connection.value(&sql, &[])?.is_some() {
                return Err(Error::unsupported(format!("the key column {cause}"), "declare it as what it holds")
                    .in_column(stored.column.name()));
            }
        }
        // Through a view's triggers, SQLite counts no rows.
        match connection
            .value("SELECT 1 FROM pragma_table_list(?) WHERE schema = 'main' AND type = 'view'", &[&table.name])?
        {
            None => Ok(()),
            Some(_) => Err(Error::unsupported("it is a view", "write to the table behind it")),
        }
    }

    /// A key that names no columns refers to its parent's primary key. The test of a table's text spares most the pragma.
    fn foreign_keys(&self, connection: &Odbc, table: &Location, side: Side) -> Result<Vec<ForeignKey>> {
        if side == Side::Child
            && connection.value("SELECT 1 FROM pragma_foreign_key_list(?)", &[&table.name])?.is_none()
        {
            return Ok(Vec::new());
        }
        let sql = format!(
            "SELECT k.id, '', c.name, '', p.name, k.\"from\", coalesce(k.\"to\", (SELECT name FROM pragma_table_info(p.name) WHERE pk = k.seq + 1)), k.on_delete, k.on_update \
            FROM sqlite_master c CROSS JOIN pragma_foreign_key_list(c.name) k CROSS JOIN sqlite_master p \
            WHERE c.type = 'table' AND c.sql LIKE '%REFERENCES%' AND p.type = 'table' AND lower(p.name) = lower(k.\"table\") AND {}.name = ?",
            if side == Side::Child { "c" } else { "p" }
        );
        let mut rows = connection.texts::<9>(&sql, &[&table.name])?;
        if !rows.is_empty() && connection.value("PRAGMA foreign_keys", &[])?.as_deref() == Some("0") {
            rows.iter_mut().for_each(|row| row[7..].fill("NO ACTION".to_owned()));
        }
        Ok(foreign_keys(rows))
    }

    fn respell_stage(&self, target: &str, stage: &str, values: &[Staged], key: &[Staged]) -> Vec<String> {
        let quoted: Vec<String> = key.iter().map(|(_, stored)| self.quote(stored.column.name())).collect();
        let times = (0..key.len()).filter_map(|position| spellings::as_stored(target, stage, key, &quoted, position));
        values.iter().filter_map(|staged| spellings::as_numbers(stage, staged)).chain(times).collect()
    }

    /// With this index, statements reach the table's pages in key order, and so each of them once.
    fn prepare_stage(&self, stage: &str, key: &[String]) -> Option<String> {
        let index = format!("{}_{}\"", stage.trim_end_matches('"'), key.concat());
        Some(format!("CREATE INDEX IF NOT EXISTS {index} ON {stage} (shape, {})", key.join(", ")))
    }

    /// The driver prepares its statement again for each row of an array. JSON cannot carry blobs, or every double.
    fn bulk_insert(&self, stage: &str, columns: &[Staged]) -> Option<(String, Packing)> {
        if columns.iter().any(|(_, stored)| matches!(stored.column.data_type(), DataType::Float64 | DataType::Binary)) {
            return None;
        }
        let names: Vec<&str> = columns.iter().map(|(name, _)| name.as_str()).collect();
        let values: Vec<String> =
            (0..columns.len()).map(|position| format!("json_extract(j, '$[{position}]')")).collect();
        // The OFFSET keeps the subquery from being flattened, which would render each row's JSON once per column.
        let rows = "SELECT value AS j FROM json_each(?) LIMIT -1 OFFSET 0";
        Some((
            format!("INSERT INTO {stage} ({}) SELECT {} FROM ({rows})", names.join(", "), values.join(", ")),
            Packing::JsonRows,
        ))
    }

    fn retype_source(&self, connection: &Odbc, selection: &Selection, columns: &mut [SourceColumn]) -> Result<()> {
        if selection.table.is_none() {
            columns.iter_mut().for_each(|own| own.retype(data_type(&own.declared).0));
        }
        source_types::retype_by_values(self, connection, selection, columns)
    }

    /// Times are text in any spelling. What the database cannot read is left for the cursor to judge.
    fn is_since(&self, _: &SourceColumn, quoted: &str, time: &str) -> Option<String> {
        Some(format!("coalesce(julianday({quoted}) >= julianday('{time}') - 0.001, 1)"))
    }

    /// The driver gives doubles 15 digits and ends text at a NUL. A letter in front says how the rest is spelt.
    fn read_expression(&self, _: &Column, quoted: &str) -> String {
        format!(
            "CASE WHEN typeof({quoted}) = 'real' THEN 'r' || quote({quoted}) \
            WHEN typeof({quoted}) = 'blob' OR instr({quoted}, char(0)) THEN 'x' || hex({quoted}) ELSE 't' || {quoted} END"
        )
    }

    fn read_text<'a>(&self, column: &Column, text: &'a str) -> Result<Cow<'a, str>> {
        match text.split_at_checked(1) {
            Some(("x", digits)) if column.data_type() == &DataType::Binary => Ok(format!("\\x{digits}").into()),
            Some(("x", digits)) => {
                hex::decode(digits).ok().and_then(|bytes| String::from_utf8(bytes).ok()).map(Cow::from).ok_or_else(
                    || {
                        Error::new(
                            ErrorKind::Destination,
                            "a stored value is a blob, though the column is not declared as one",
                        )
                        .with_remedy("correct it, or read the column through hex() in a query")
                        .in_column(column.name())
                    },
                )
            }
            // `quote` prints some doubles with more digits than it gets right.
            Some(("r", number)) if column.data_type() == &DataType::Utf8 => {
                Ok(number.parse::<f64>().map_or(number.into(), |value| format!("{value:?}").into()))
            }
            Some((_, number)) if column.data_type() == &DataType::Float64 => {
                Ok(number.parse::<f64>().map_or(number.into(), |value| format!("{value:e}").into()))
            }
            other => Ok(other.map_or(text, |(_, rest)| rest).into()),
        }
    }
}
