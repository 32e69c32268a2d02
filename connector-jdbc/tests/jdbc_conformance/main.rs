//! The conformance suite on real PostgreSQL, MariaDB, MySQL and SQLite, and the cases that start from their own DDL.
//!
//! Tables are seeded and read back through each database's own shell, so neither route touches ODBC.

mod shell;

use std::process::ExitCode;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use connector_jdbc::Database;
use merge_core::conformance::{self, Backend, Harness, HarnessResult};
use merge_core::{Destination, async_trait};

use crate::shell::{Server, Setup, Shell};

const POSTGRES: &str = "MERGESINK_TEST_POSTGRES";
const MYSQL: &str = "MERGESINK_TEST_MYSQL";
const SETUPS: [Setup; 7] = [
    Setup::new("postgresql", Server::Postgres, POSTGRES),
    Setup::new("postgresql_12", Server::Postgres, "MERGESINK_TEST_POSTGRES_12"),
    Setup { pooler: Some("MERGESINK_TEST_PGBOUNCER"), ..Setup::new("pgbouncer", Server::Postgres, POSTGRES) },
    Setup::new("mariadb", Server::MariaDb, "MERGESINK_TEST_MARIADB"),
    Setup::new("mysql", Server::MariaDb, MYSQL),
    Setup { driver: Some("MERGESINK_TEST_MYSQL_DRIVER"), ..Setup::new("mysql_own_driver", Server::MariaDb, MYSQL) },
    Setup::new("sqlite", Server::Sqlite, ""),
];

struct Sql(Arc<Shell>);

impl Sql {
    async fn run(&self, place: &str, sql: String) -> HarnessResult<Vec<Vec<String>>> {
        let (shell, place) = (Arc::clone(&self.0), place.to_owned());
        tokio::task::spawn_blocking(move || shell.run(&place, &sql)).await?
    }

    fn quote(&self, name: &str) -> String {
        let quote = if self.0.server == Server::MariaDb { "`" } else { "\"" };
        format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
    }

    fn literal(&self, text: &str) -> String {
        let text = if self.0.server == Server::MariaDb { text.replace('\\', "\\\\") } else { text.to_owned() };
        format!("'{}'", text.replace('\'', "''"))
    }

    fn type_name(&self, data_type: &DataType) -> HarnessResult<String> {
        let by_server = |names: [&str; 3]| names[self.0.server as usize].to_owned();
        Ok(match data_type {
            DataType::Boolean => by_server(["boolean", "boolean comment 'boolean'", "boolean"]),
            DataType::Int16 => "smallint".to_owned(),
            DataType::Int32 => "int".to_owned(),
            DataType::Int64 => "bigint".to_owned(),
            DataType::Float32 => by_server(["real", "float", "real"]),
            DataType::Float64 => "double precision".to_owned(),
            DataType::Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
            DataType::Utf8 if self.0.setup.is_mysql() => {
                "text character set utf8mb4 collate utf8mb4_0900_bin".to_owned()
            }
            DataType::Utf8 => by_server(["text", "text character set utf8mb4 collate utf8mb4_nopad_bin", "text"]),
            DataType::Date32 => "date".to_owned(),
            DataType::Timestamp(_, Some(_)) => by_server(["timestamptz", "datetime(6) comment 'UTC'", "timestamptz"]),
            DataType::Timestamp(_, None) => by_server(["timestamp", "datetime(6)", "datetime"]),
            other => return Err(format!("the harness cannot seed {other}").into()),
        })
    }

    /// An expression for the column's text, in hexadecimal after an `x`, or `n` for NULL.
    fn spelt(&self, column: &str, declared: &str) -> String {
        let column = self.quote(column);
        let hex = match self.0.server {
            Server::Postgres if declared == "ARRAY" => {
                format!("encode(convert_to(to_json({column})::text, 'UTF8'), 'hex')")
            }
            Server::Postgres => format!("encode(convert_to({column}::text, 'UTF8'), 'hex')"),
            Server::MariaDb if declared.contains("blob") || declared.contains("binary") => {
                format!("hex(concat('\\\\x', hex({column})))")
            }
            Server::MariaDb if declared == "float" => format!("hex(concat({column} + 0e0))"),
            Server::MariaDb => format!("hex(convert(concat({column}) using utf8mb4))"),
            Server::Sqlite if declared == "BLOB" => format!("hex('\\x' || hex({column}))"),
            // The shell prints 15 digits, but has a function for a double's very bits.
            Server::Sqlite if declared.to_lowercase().starts_with("double") => {
                format!("hex('bits:' || hex(ieee754_to_blob({column})))")
            }
            Server::Sqlite => format!("hex({column})"),
        };
        let tagged =
            if self.0.server == Server::MariaDb { format!("concat('x', {hex})") } else { format!("'x' || {hex}") };
        format!("CASE WHEN {column} IS NULL THEN 'n' ELSE {tagged} END")
    }
}

fn decode(cell: &str) -> HarnessResult<Option<String>> {
    let Some(digits) = cell.strip_prefix('x') else { return Ok(None) };
    let text = String::from_utf8(hex::decode(digits)?)?;
    Ok(Some(match text.strip_prefix("bits:") {
        Some(bits) => format!("{:e}", f64::from_bits(u64::from_str_radix(bits, 16)?)),
        None => text,
    }))
}

#[async_trait]
impl Harness for Sql {
    fn name(&self) -> String {
        self.0.setup.name.to_owned()
    }

    fn backend(&self) -> Backend {
        Backend::Real
    }

    fn unavailable(&self) -> Option<String> {
        self.0.missing.clone()
    }

    async fn create_place(&self, place: &str) -> HarnessResult<()> {
        if self.0.server != Server::Sqlite {
            let role = format!(
                "; SET password_encryption = md5; CREATE ROLE {place} LOGIN SUPERUSER PASSWORD '{place}'; ALTER ROLE {place} SET TimeZone = UTC"
            );
            self.run("", format!("CREATE SCHEMA {place}{}", self.0.setup.pooler.map_or("", |_| &role))).await?;
        }
        Ok(())
    }

    async fn destination(&self, place: &str) -> HarnessResult<Arc<dyn Destination>> {
        let driver = self.0.setup.driver.map(std::env::var).transpose()?;
        Ok(Arc::new(Database::new(&self.0.url_of(place)?, driver.as_deref().map(|path| ("driver", path)))?))
    }

    fn own_cases(&self) -> Vec<(&'static str, &'static str)> {
        let types = [
            include_str!("../../cases/postgresql.toml"),
            include_str!("../../cases/mysql.toml"),
            include_str!("../../cases/sqlite.toml"),
        ];
        vec![("constraints", include_str!("../../cases/constraints.toml")), ("native", types[self.0.server as usize])]
    }

    async fn run_script(&self, place: &str, script: &str) -> HarnessResult<()> {
        self.run(place, script.trim().to_owned()).await.map(drop)
    }

    async fn seed(&self, place: &str, table: &str, rows: RecordBatch) -> HarnessResult<()> {
        // On SQLite, a spelling of times that is not the connector's own.
        let time =
            Some(if self.0.server == Server::Sqlite { "%Y-%m-%dT%H:%M:%S%.6fZ" } else { "%Y-%m-%d %H:%M:%S%.6f" });
        let options = FormatOptions::new().with_timestamp_format(time).with_timestamp_tz_format(time);
        let (mut definitions, mut values) = (Vec::new(), vec![Vec::new(); rows.num_rows()]);
        for (field, column) in rows.schema_ref().fields().iter().zip(rows.columns()) {
            let required = if field.is_nullable() { "" } else { " NOT NULL" };
            definitions.push(format!("{} {}{required}", self.quote(field.name()), self.type_name(field.data_type())?));
            let formatter = ArrayFormatter::try_new(column, &options)?;
            for (row, values) in values.iter_mut().enumerate() {
                values.push(match formatter.value(row).to_string() {
                    _ if column.is_null(row) => "NULL".to_owned(),
                    flag if field.data_type() == &DataType::Boolean => flag,
                    text => self.literal(&text),
                });
            }
        }
        let table = self.quote(table);
        let mut sql = format!("CREATE TABLE {table} ({})", definitions.join(", "));
        sql.extend(values.iter().map(|row| format!("; INSERT INTO {table} VALUES ({})", row.join(", "))));
        self.run(place, sql).await.map(drop)
    }

    async fn read_back(&self, place: &str, table: &str) -> HarnessResult<Option<RecordBatch>> {
        let name = self.literal(table);
        let listing = match self.0.server {
            Server::Sqlite => format!("SELECT name, type FROM pragma_table_info({name})"),
            _ => format!(
                "SELECT column_name, data_type FROM information_schema.columns WHERE table_schema = '{place}' AND table_name = {name} AND column_name <> 'my_row_id'"
            ),
        };
        let columns = self.run(place, listing).await?;
        if columns.is_empty() {
            return Ok(None);
        }
        let selected: Vec<String> = columns.iter().map(|column| self.spelt(&column[0], &column[1])).collect();
        let rows = self.run(place, format!("SELECT {} FROM {}", selected.join(", "), self.quote(table))).await?;
        let texts = columns.iter().enumerate().map(|(position, column)| {
            let texts: StringArray = rows.iter().map(|row| decode(&row[position])).collect::<HarnessResult<_>>()?;
            Ok((&column[0], Arc::new(texts) as ArrayRef, true))
        });
        Ok(Some(RecordBatch::try_from_iter_with_nullable(texts.collect::<HarnessResult<Vec<_>>>()?)?))
    }

    async fn drop_table(&self, place: &str, table: &str) -> HarnessResult<()> {
        self.run(place, format!("DROP TABLE {}", self.quote(table))).await.map(drop)
    }

    async fn remove_place(&self, place: &str) -> HarnessResult<()> {
        match self.0.server {
            Server::Postgres => self.run("", format!("DROP SCHEMA {place} CASCADE")).await.map(drop),
            Server::MariaDb => self.run("", format!("DROP SCHEMA {place}")).await.map(drop),
            Server::Sqlite => Ok(()),
        }
    }
}

fn main() -> HarnessResult<ExitCode> {
    let harness = |setup| Ok(Arc::new(Sql(Arc::new(Shell::new(setup)?))) as Arc<dyn Harness>);
    Ok(conformance::run(SETUPS.into_iter().map(harness).collect::<HarnessResult<_>>()?))
}
