//! PostgreSQL.

use arrow::datatypes::{DataType, TimeUnit};
use merge_core::kit::sql::{FILING_TABLE, SinkOptions, Statements};
use merge_core::sql::{Dialect, JoinSyntax};
use merge_core::{Column, Error, Feature, Result, ValueType};

use super::location::{Location, StoredColumn, locations};
use super::types::{cannot_widen, decimal, marked, no_type, parse_type, sized_column, timestamp, with_signed_type};
use super::vendor::{Facts, Vendor};
use crate::odbc::{Driver, Odbc, Packing, Product};

pub(super) struct Postgres;

/// A domain is described by its base type: its own rules would refuse the NULLs that a delete stages.
const COLUMNS: &str = "\
SELECT a.attname::text, format_type(b.oid, CASE WHEN t.typtype = 'd' THEN t.typtypmod ELSE a.atttypmod END), format_type(b.oid, -1),
    (a.attnotnull OR t.typnotnull)::text,
    (a.attidentity <> '' OR coalesce(pg_get_expr(d.adbin, d.adrelid) LIKE 'nextval(%', false))::text, (a.attgenerated <> '')::text,
    CASE WHEN NOT c.collisdeterministic THEN a.attcollation::regcollation::text END,
    (d.adbin IS NOT NULL OR t.typdefault IS NOT NULL)::text
FROM pg_attribute a
JOIN pg_type t ON t.oid = a.atttypid
JOIN pg_type b ON b.oid = CASE WHEN t.typtype = 'd' THEN t.typbasetype ELSE t.oid END
LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
LEFT JOIN pg_collation c ON c.oid = a.attcollation
WHERE a.attrelid = to_regclass(?::text) AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum";

const TABLES: &str = "\
SELECT n.nspname::text, c.relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND lower(c.relname) = lower(?::text COLLATE \"C\")";

fn type_name(data_type: &DataType) -> Option<String> {
    Some(match data_type {
        DataType::Boolean => "boolean".to_owned(),
        DataType::Int16 => "smallint".to_owned(),
        DataType::Int32 => "integer".to_owned(),
        DataType::Int64 => "bigint".to_owned(),
        DataType::Float32 => "real".to_owned(),
        DataType::Float64 => "double precision".to_owned(),
        DataType::Decimal128(precision, scale) => format!("numeric({precision},{scale})"),
        DataType::Utf8 => "text".to_owned(),
        DataType::Binary => "bytea".to_owned(),
        DataType::Date32 => "date".to_owned(),
        DataType::Time64(_) => "time".to_owned(),
        DataType::Timestamp(_, Some(_)) => "timestamptz".to_owned(),
        DataType::Timestamp(_, None) => "timestamp".to_owned(),
        DataType::List(item) if !item.data_type().is_nested() => type_name(item.data_type())? + "[]",
        _ => return None,
    })
}

/// The type that values are cast to, and its size. The server parses any other type from text.
fn data_type(declared: &str) -> (DataType, Option<i32>) {
    if let Some(item) = declared.strip_suffix("[]") {
        return (DataType::new_list(data_type(item).0, true), None);
    }
    let (name, arguments) = parse_type(declared);
    let data_type = match (name.as_str(), arguments.as_slice()) {
        ("boolean", _) => DataType::Boolean,
        ("smallint", _) => DataType::Int16,
        ("integer", _) => DataType::Int32,
        ("bigint", _) => DataType::Int64,
        ("real", _) => DataType::Float32,
        ("double precision", _) => DataType::Float64,
        ("numeric", [precision, scale]) => decimal(precision.unsigned_abs(), *scale),
        ("character varying" | "character", _) => DataType::Utf8,
        ("bytea", _) => DataType::Binary,
        ("date", _) => DataType::Date32,
        ("time without time zone", _) => DataType::Time64(TimeUnit::Microsecond),
        ("timestamp with time zone", _) => timestamp(true),
        ("timestamp without time zone", _) => timestamp(false),
        _ => return (DataType::Utf8, None),
    };
    (data_type, arguments.first().copied())
}

impl Dialect for Postgres {
    fn type_name(&self, column: &Column) -> Result<String> {
        match (column.data_type(), column.max_length()) {
            (DataType::Utf8, Some(length)) => Ok(format!("varchar({length})")),
            (data_type, _) => type_name(data_type).ok_or_else(|| no_type(column)),
        }
    }

    fn join_syntax(&self) -> JoinSyntax {
        JoinSyntax::FromAndUsing
    }

    fn overriding_identity(&self) -> &'static str {
        " OVERRIDING SYSTEM VALUE"
    }
}

impl Vendor for Postgres {
    fn facts(&self) -> Facts {
        Facts {
            product: Some(Product::Postgres),
            driver: Driver { stops_arrays: true, ..Driver::STANDARD },
            more_types: &[ValueType::Binary, ValueType::Timestamp, ValueType::NonFiniteFloat, ValueType::List],
            more_features: &[Feature::WidenColumns, Feature::RetypeColumns],
            // A stricter level would take its snapshot before the lock, and miss the writer that it waited for.
            begin: Some("BEGIN ISOLATION LEVEL READ COMMITTED"),
            has_transactional_ddl: true,
            ..Facts::STANDARD
        }
    }

    /// The driver would hold the whole result in memory.
    fn cursor(&self, select: &str) -> Option<(String, &'static str)> {
        Some((format!("DECLARE scan NO SCROLL CURSOR FOR {select}"), "FETCH 8192 FROM scan"))
    }

    /// Without its COLLATE, the column would go back to the default one. A domain would lose its rules.
    fn widen(&self, connection: &Odbc, table: &Location, wider: &Column) -> Result<String> {
        let sql = "SELECT t.typtype::text, CASE WHEN a.attcollation <> 0 THEN ' COLLATE ' || a.attcollation::regcollation::text END \
            FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid WHERE a.attrelid = to_regclass(?::text) AND a.attname = ?::text";
        match connection.texts(sql, &[&table.quoted(self), wider.name()])?.as_slice() {
            [[kind, collation]] if kind == "b" => Ok(format!(
                "ALTER TABLE {} ALTER COLUMN {} TYPE {}{collation}",
                table.quoted(self),
                self.quote(wider.name()),
                self.type_name(wider)?
            )),
            _ => Err(cannot_widen("a domain")),
        }
    }

    fn new_column(&self, wanted: Column, _: usize) -> Column {
        with_signed_type(wanted)
    }

    fn is_name_too_long(&self, name: &str) -> bool {
        name.len() > 63
    }

    /// The memory is taken only as it is needed, and keeps the stage and its hash joins off the disk.
    fn session_settings(&self, options: &SinkOptions) -> Vec<String> {
        let spelling =
            "SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET bytea_output = 'hex'; SET extra_float_digits = 3";
        let speed = "SET work_mem = '256MB'; SET temp_buffers = '256MB'; SET jit = off";
        vec![format!("{spelling}; {speed}; SET lock_timeout = '{}s'", options.lock_timeout_sec)]
    }

    fn lock(&self, connection: &Odbc, table: &Location) -> Result<()> {
        let scope = if connection.settings.options.auto_commit { "" } else { "_xact" };
        connection.execute(&format!("SELECT pg_advisory{scope}_lock({})", table.fingerprint() >> 1), &[]).map(drop)
    }

    fn default_schema(&self, connection: &Odbc) -> Result<String> {
        connection.value("SELECT current_schema()::text", &[])?.ok_or_else(|| {
            Error::usage(
                "no schema of the search path exists",
                "check currentSchema, or name the table as SCHEMA.TABLE",
            )
        })
    }

    fn find_tables(&self, connection: &Odbc, schema: Option<&str>, name: &str) -> Result<Vec<Location>> {
        // Unlike pg_table_is_visible, this does not rely on caches that an advisory lock leaves stale.
        let on_path = "array_position(current_schemas(false), n.nspname)";
        Ok(locations(match schema {
            Some(schema) => connection.texts(
                &format!("{TABLES} AND lower(n.nspname) = lower(?::text COLLATE \"C\") ORDER BY 1"),
                &[name, schema],
            )?,
            None => {
                let mut found =
                    connection.texts::<2>(&format!("{TABLES} AND {on_path} > 0 ORDER BY {on_path}"), &[name])?;
                let first = found.first().map(|[schema, _]| schema.clone());
                found.retain(|[schema, _]| Some(schema) == first.as_ref());
                found
            }
        }))
    }

    fn columns(&self, connection: &Odbc, table: &Location) -> Result<Vec<StoredColumn>> {
        let rows = connection.texts(COLUMNS, &[&table.quoted(self)])?;
        let columns = rows.into_iter().map(
            |[name, declared, without_size, is_required, is_numbered, is_computed, collation, has_default]| {
                let (data_type, size) = data_type(&declared);
                let is_plain = !data_type.is_nested() && data_type != DataType::Utf8
                    || matches!(without_size.as_str(), "text" | "character varying");
                let column = marked(
                    sized_column(&name, data_type, size, is_required != "true").with_default(has_default == "true"),
                    is_numbered == "true",
                    is_computed == "true",
                );
                StoredColumn {
                    column: if matches!(without_size.as_str(), "jsonb" | "uuid" | "numeric") && !is_plain {
                        column.respelt()
                    } else {
                        column
                    },
                    compares_exactly: is_plain && collation.is_empty(),
                    // A cast to varchar(n) cuts silently, so the stage has no sizes and the table's own check decides.
                    stage_type: if collation.is_empty() {
                        without_size
                    } else {
                        format!("{without_size} COLLATE {collation}")
                    },
                }
            },
        );
        Ok(columns.collect())
    }

    /// A table's oid. A restored dump has other oids, and so has its filing table, which gives the scope.
    fn identities(&self, connection: &Odbc, schema: &str, only: Option<&str>) -> Result<Vec<[String; 2]>> {
        let filing = Location { schema: schema.to_owned(), name: FILING_TABLE.to_owned() }.quoted(self);
        let sql = "SELECT c.relname::text, concat(f.oid, '.', f.xmin, ':', c.oid) FROM pg_class c, pg_class f \
                   WHERE f.oid = to_regclass(?::text) AND c.relnamespace = f.relnamespace AND c.relkind IN ('r', 'p')";
        match only {
            Some(name) => connection.texts(&format!("{sql} AND c.relname = ?::name"), &[&filing, name]),
            None => connection.texts(sql, &[&filing]),
        }
    }

    /// Money is rounded to cents.
    fn would_change(&self, column: &StoredColumn) -> Option<fn(&str) -> bool> {
        (column.stage_type == "money")
            .then_some(|text| text.rsplit_once('.').is_some_and(|(_, cents)| cents.trim_end_matches('0').len() > 2))
    }

    fn parents(&self, connection: &Odbc, table: &Location) -> Result<Vec<Location>> {
        let sql = "SELECT n.nspname::text, c.relname::text FROM pg_constraint k JOIN pg_class c ON c.oid = k.confrelid \
            JOIN pg_namespace n ON n.oid = c.relnamespace WHERE k.contype = 'f' AND k.conrelid = to_regclass(?::text)";
        Ok(locations(connection.texts(sql, &[&table.quoted(self)])?))
    }

    fn create_stage(&self, name: &str, columns: &str, is_temporary: bool) -> String {
        format!("CREATE {} TABLE {name} ({columns})", if is_temporary { "TEMPORARY" } else { "UNLOGGED" })
    }

    fn prepare_stage(&self, stage: &str, key: &[String]) -> Option<String> {
        Some(format!("ANALYZE {stage} (shape, {})", key.join(", ")))
    }

    /// Nine times as fast as ODBC's parameter arrays, which psqlODBC sends row by row.
    fn bulk_insert(&self, stage: &str, columns: &[(String, &StoredColumn)]) -> Option<(String, Packing)> {
        let names: Vec<&str> = columns.iter().map(|(name, _)| name.as_str()).collect();
        let values =
            columns.iter().map(|(_, stored)| match stored.stage_type.split(" COLLATE ").next().unwrap_or_default() {
                // unnest would flatten an array of arrays, and not every type has an array.
                other if matches!(stored.column.data_type(), DataType::List(_) | DataType::Utf8) => {
                    format!("unnest(?::text[])::{other}")
                }
                plain => format!("unnest(?::{plain}[])"),
            });
        let values = values.collect::<Vec<_>>().join(", ");
        Some((format!("INSERT INTO {stage} ({}) SELECT {values}", names.join(", ")), Packing::ArrayPerColumn))
    }

    /// Moves the sequence past the identities that rows brought, or it would hand them out again.
    fn around_identity_insert(&self, statements: &Statements, target: &str, column: &str) -> [Option<String>; 2] {
        let literal = |text: &str| format!("convert_from(decode('{}', 'hex'), 'UTF8')", hex::encode(text));
        let after = format!(
            "SELECT setval(q, m) FROM pg_get_serial_sequence({}, {}) q, ({}) AS x (m) \
            WHERE CASE WHEN has_sequence_privilege(q, 'UPDATE') AND has_sequence_privilege(q, 'SELECT, USAGE') \
            THEN m > coalesce(pg_sequence_last_value(q), (SELECT seqstart - 1 FROM pg_sequence WHERE seqrelid = q::regclass)) END",
            literal(target),
            literal(column),
            statements.maximum(column),
        );
        [None, Some(after)]
    }

    fn read_expression(&self, column: &Column, quoted: &str) -> String {
        if column.data_type().is_nested() { format!("to_json({quoted})::text") } else { format!("{quoted}::text") }
    }
}
