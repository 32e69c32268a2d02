//! PostgreSQL.

mod columns;

use arrow::datatypes::DataType;
use merge_core::kit::POSTGRES_DATABASE_ID;
use merge_core::kit::sql::{FILING_TABLE, SinkOptions, Statements};
use merge_core::sql::{Dialect, JoinSyntax};
use merge_core::{Column, Error, Feature, Result, ValueType};

use super::location::{
    ForeignKey, Interference, Location, Parsed, Side, Staged, StoredColumn, foreign_keys, locations,
};
use super::selection::{Selection, SourceColumn};
use super::types::{cannot_widen, no_type, with_signed_type};
use super::vendor::{Facts, Pages, Vendor};
use crate::odbc::{Driver, Odbc, Packing, Product, Timeouts};

pub(super) struct Postgres;

const TABLES: &str = "\
SELECT n.nspname::text, c.relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND lower(c.relname) = lower(?::text COLLATE \"C\")";

impl Dialect for Postgres {
    fn type_name(&self, column: &Column) -> Result<String> {
        match (column.data_type(), column.max_length()) {
            (DataType::Utf8, Some(length)) => Ok(format!("varchar({length})")),
            (data_type, _) => columns::type_name(data_type).ok_or_else(|| no_type(column)),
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
            driver: Driver {
                timeouts: Timeouts::OfTransaction,
                stops_arrays: true,
                sends_offsets: true,
                ..Driver::STANDARD
            },
            more_types: &[ValueType::Binary, ValueType::Timestamp, ValueType::NonFiniteFloat, ValueType::List],
            alters_columns: true,
            more_features: &[Feature::WidenColumns, Feature::RetypeColumns],
            // A stricter level would take its snapshot before the lock, and miss the writer that it waited for.
            begin: Some("BEGIN ISOLATION LEVEL READ COMMITTED"),
            begin_reading: &["BEGIN READ ONLY"],
            has_transactional_ddl: true,
            has_savepoints: true,
            paged_reads: true,
            has_cursors: true,
            check_constraints: Some("SET CONSTRAINTS ALL IMMEDIATE"),
            drop_on_commit: Some(" ON COMMIT DROP"),
            end_of_chain: Some("SELECT pg_advisory_unlock_all(); COMMIT"),
            ..Facts::STANDARD
        }
    }

    fn tells_equal_values(&self, stored: &StoredColumn) -> bool {
        stored.compares_exactly || stored.stage_type == "uuid"
    }

    /// The driver would hold the whole result in memory.
    fn pages(
        &self,
        connection: &Odbc,
        selection: &Selection,
        expressions: &[String],
        rows: usize,
    ) -> Result<Option<Pages>> {
        connection.execute(&format!("DECLARE scan NO SCROLL CURSOR FOR {}", selection.select(expressions)), &[])?;
        let fetch = format!("FETCH {rows} FROM scan");
        Ok(Some(Pages { first: fetch.clone(), next: fetch, find_end: None }))
    }

    /// Without its COLLATE, the column would go back to the default one. A domain would lose its rules.
    fn widen(&self, connection: &Odbc, table: &Location, wider: &Column) -> Result<String> {
        let sql = "SELECT CASE WHEN t.typname <> 'money' THEN t.typtype::text END, \
            (SELECT format(' COLLATE %s.%I', collnamespace::regnamespace, collname) FROM pg_collation WHERE oid = a.attcollation) \
            FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid WHERE a.attrelid = to_regclass(?::text) AND a.attname = ?::text";
        match connection.texts(sql, &[&table.quoted(self), wider.name()])?.as_slice() {
            [[kind, collation]] if kind == "b" => Ok(format!(
                "ALTER TABLE {0} ALTER COLUMN {1} TYPE {2}{3} USING {1}::{2}",
                table.quoted(self),
                self.quote(wider.name()),
                self.type_name(wider)?,
                if wider.data_type().is_string() { collation } else { "" },
            )),
            _ => Err(cannot_widen("a domain or money")),
        }
    }

    fn new_column(&self, wanted: Column, _: usize) -> Column {
        with_signed_type(wanted)
    }

    fn is_name_too_long(&self, name: &str) -> bool {
        name.len() > 63
    }

    /// Takes back what the driver has set for the session, which a pooler would hand on to other clients.
    fn session_settings(&self, _: &SinkOptions) -> Vec<String> {
        vec!["RESET extra_float_digits".to_owned()]
    }

    /// The memory is taken only as it is needed, and keeps the stage and its hash joins off the disk. A session that has
    /// had a temporary table keeps its buffers.
    fn transaction_settings(&self, options: &SinkOptions) -> Option<String> {
        let wait = format!("{}s", options.lock_timeout_sec);
        let settings = [
            ("DateStyle", "ISO"),
            ("bytea_output", "hex"),
            ("extra_float_digits", "3"),
            ("work_mem", "256MB"),
            ("jit", "off"),
            ("lock_timeout", &wait),
        ];
        let settings = settings.map(|(name, value)| format!("set_config('{name}', '{value}', true)")).join(", ");
        Some(format!(
            "SELECT {settings}, CASE WHEN pg_my_temp_schema() = 0 THEN set_config('temp_buffers', '256MB', true) END"
        ))
    }

    fn zone_of_new_columns(&self, connection: &Odbc) -> Result<Option<String>> {
        columns::time_zone(connection).map(Some)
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
        columns::columns(connection, &table.quoted(self))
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

    fn parse(&self, connection: &Odbc, column: &StoredColumn, texts: &[String]) -> Result<Vec<Parsed>> {
        columns::parse(connection, column, texts)
    }

    fn foreign_keys(&self, connection: &Odbc, table: &Location, side: Side) -> Result<Vec<ForeignKey>> {
        let own = format!(
            "k.contype = 'f' AND k.{} = to_regclass(?::text)",
            if side == Side::Child { "conrelid" } else { "confrelid" }
        );
        // Most tables have none, and the join below takes milliseconds to plan.
        let any = format!("SELECT k.oid::text FROM pg_constraint k WHERE {own} LIMIT 1");
        if connection.value(&any, &[&table.quoted(self)])?.is_none() {
            return Ok(Vec::new());
        }
        let rule = |code: &str| format!("CASE WHEN k.{code} IN ('a', 'r') THEN 'NO ACTION' END");
        let sql = format!(
            "SELECT k.oid::text, cn.nspname::text, c.relname::text, pn.nspname::text, p.relname::text, ca.attname::text, pa.attname::text, {}, {} \
            FROM pg_constraint k CROSS JOIN unnest(k.conkey, k.confkey) AS u (own, other) \
            JOIN pg_class c ON c.oid = k.conrelid JOIN pg_namespace cn ON cn.oid = c.relnamespace \
            JOIN pg_class p ON p.oid = k.confrelid JOIN pg_namespace pn ON pn.oid = p.relnamespace \
            JOIN pg_attribute ca ON ca.attrelid = c.oid AND ca.attnum = u.own \
            JOIN pg_attribute pa ON pa.attrelid = p.oid AND pa.attnum = u.other \
            WHERE {own}",
            rule("confdeltype"),
            rule("confupdtype"),
        );
        Ok(foreign_keys(connection.texts(&sql, &[&table.quoted(self)])?))
    }

    /// The bits of a trigger's type say that it is for each row, and runs before or instead of the statement.
    fn interference(&self, connection: &Odbc, table: &Location) -> Result<Interference> {
        let sql = "SELECT row_security_active(c.oid)::text, (c.relkind <> 'v' AND c.relhasrules OR c.relhastriggers AND EXISTS \
            (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgtype & 1 = 1 AND tgtype & 66 <> 0))::text \
            FROM pg_class c WHERE c.oid = to_regclass(?::text)";
        let [has_policies, has_triggers] =
            connection.texts(sql, &[&table.quoted(self)])?.pop().unwrap_or_default().map(|flag| flag == "true");
        Ok(Interference { has_policies, has_triggers })
    }

    fn rows_added(&self, connection: &Odbc, table: &Location) -> Result<u64> {
        let sql = "WITH RECURSIVE tree (oid) AS (SELECT to_regclass(?::text)::oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid) \
            SELECT sum(pg_stat_get_xact_tuples_inserted(oid))::text FROM tree";
        Ok(connection.value(sql, &[&table.quoted(self)])?.and_then(|count| count.parse().ok()).unwrap_or(0))
    }

    fn create_stage(&self, name: &str, columns: &str, is_temporary: bool) -> String {
        format!("CREATE {} TABLE {name} ({columns})", if is_temporary { "TEMPORARY" } else { "UNLOGGED" })
    }

    fn prepare_stage(&self, stage: &str, key: &[String]) -> Option<String> {
        Some(format!("ANALYZE {stage} (shape, {})", key.join(", ")))
    }

    /// Nine times as fast as ODBC's parameter arrays, which psqlODBC sends row by row.
    fn bulk_insert(&self, stage: &str, columns: &[Staged]) -> Option<(String, Packing)> {
        let names: Vec<&str> = columns.iter().map(|(name, _)| name.as_str()).collect();
        let values =
            columns.iter().map(|(_, stored)| match stored.stage_type.split(" COLLATE ").next().unwrap_or_default() {
                // As text, an amount would be read by the server's locale.
                "money" => "unnest(?::numeric[])::money".to_owned(),
                "money[]" if stored.column.data_type().is_nested() => {
                    "unnest(?::text[])::numeric[]::money[]".to_owned()
                }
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

    fn identity(&self, connection: &Odbc, table: &Location) -> Result<Option<String>> {
        connection.value(&format!("SELECT {POSTGRES_DATABASE_ID} || to_regclass(?::text)::oid"), &[&table.quoted(self)])
    }

    /// The driver gives a `numeric` without a size one of its own.
    fn retype_source(&self, _: &Odbc, selection: &Selection, columns: &mut [SourceColumn]) -> Result<()> {
        let numbers = columns.iter_mut().filter(|own| selection.table.is_none() && own.declared == "numeric");
        numbers.for_each(|own| own.retype(DataType::Utf8));
        Ok(())
    }

    /// In the session's zone, an old instant would have an offset with seconds.
    fn read_expression(&self, column: &Column, quoted: &str) -> String {
        match (column.item_type(), column.data_type().is_nested()) {
            (DataType::Timestamp(_, Some(_)), false) => format!("({quoted} AT TIME ZONE 'UTC')::text"),
            (DataType::Timestamp(_, Some(_)), true) => format!(
                "CASE WHEN {quoted} IS NOT NULL THEN to_json(ARRAY(SELECT i AT TIME ZONE 'UTC' FROM unnest({quoted}) i))::text END"
            ),
            (DataType::Decimal128(..), false) => format!("{quoted}::numeric::text"),
            (DataType::Decimal128(..), true) => format!("to_json({quoted}::numeric[])::text"),
            (DataType::Utf8, true) => format!("to_json({quoted}::text[])::text"),
            (_, true) => format!("to_json({quoted})::text"),
            (_, false) => format!("{quoted}::text"),
        }
    }
}
