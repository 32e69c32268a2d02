//! The conformance suite on the fakesnow emulator, or on a real account.
//!
//! `MERGESINK_TEST_SNOWFLAKE` holds the emulator's URL, or the name of a connection in `connections.toml`. Each case
//! makes a schema in that connection's database, and drops it. Tables are seeded and read back by Snowflake's Python
//! driver, in the interpreter that `MERGESINK_TEST_PYTHON` names.

use std::process::ExitCode;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use connector_snowflake::Snowflake;
use merge_core::conformance::{self, Backend, Harness, HarnessResult, Helper};
use merge_core::{Destination, async_trait};
use serde::Deserialize;

const VARIABLE: &str = "MERGESINK_TEST_SNOWFLAKE";
const NO_SUCH_OBJECT: i64 = 2003;

struct Account {
    target: String,
    driver: Option<Helper>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    columns: Vec<String>,
    rows: Vec<Vec<Option<String>>>,
    error: Option<String>,
    code: Option<i64>,
}

impl Account {
    fn new() -> HarnessResult<Self> {
        let target = std::env::var(VARIABLE).ok();
        let driver = target.as_ref().map(|target| Helper::python(&["tests/driver.py", target])).transpose()?;
        Ok(Self { target: target.unwrap_or_default(), driver })
    }

    async fn ask(&self, statements: Vec<String>) -> HarnessResult<Answer> {
        Ok(serde_json::from_value(self.driver.as_ref().ok_or("there is no driver")?.ask(statements.into()).await?)?)
    }

    async fn run(&self, statements: Vec<String>) -> HarnessResult<()> {
        self.ask(statements).await?.error.map_or(Ok(()), |error| Err(error.into()))
    }
}

fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn schema(place: &str) -> String {
    format!("MERGESINK_{}", place.to_uppercase())
}

fn table_name(place: &str, table: &str) -> String {
    format!("{}.{}", schema(place), quote(table))
}

fn type_name(data_type: &DataType) -> HarnessResult<String> {
    Ok(match data_type {
        DataType::Boolean => "BOOLEAN".to_owned(),
        integer if integer.is_integer() => "NUMBER(38,0)".to_owned(),
        DataType::Float64 => "FLOAT".to_owned(),
        DataType::Decimal128(precision, scale) => format!("NUMBER({precision},{scale})"),
        DataType::Utf8 => "VARCHAR".to_owned(),
        DataType::Date32 => "DATE".to_owned(),
        DataType::Timestamp(_, Some(_)) => "TIMESTAMP_TZ".to_owned(),
        DataType::Timestamp(_, None) => "TIMESTAMP_NTZ".to_owned(),
        other => return Err(format!("the harness cannot seed {other}").into()),
    })
}

#[async_trait]
impl Harness for Account {
    fn name(&self) -> String {
        "snowflake".to_owned()
    }

    fn backend(&self) -> Backend {
        if self.driver.is_none() || self.target.contains("://") { Backend::Emulator } else { Backend::Real }
    }

    fn unavailable(&self) -> Option<String> {
        self.driver.is_none().then(|| format!("{VARIABLE} is not set; `cargo xtask conformance` starts an emulator"))
    }

    fn gaps(&self) -> Vec<(&'static str, &'static str)> {
        connector_snowflake::ScratchSchemas::GAPS.into()
    }

    async fn create_place(&self, place: &str) -> HarnessResult<()> {
        self.run(vec![format!("CREATE SCHEMA {}", schema(place))]).await
    }

    async fn destination(&self, place: &str) -> HarnessResult<Arc<dyn Destination>> {
        let schema = schema(place);
        Ok(Arc::new(match self.backend() {
            Backend::Real => {
                Snowflake::open("snowflake://", [("connection", &*self.target), ("schema", &schema)]).await?
            }
            _ => Snowflake::open(&self.target, [("schema", &*schema)]).await?,
        }))
    }

    async fn seed(&self, place: &str, table: &str, rows: RecordBatch) -> HarnessResult<()> {
        let (mut definitions, mut values) = (Vec::new(), vec![Vec::new(); rows.num_rows()]);
        for (field, column) in rows.schema_ref().fields().iter().zip(rows.columns()) {
            let required = if field.is_nullable() { "" } else { " NOT NULL" };
            definitions.push(format!("{} {}{required}", quote(field.name()), type_name(field.data_type())?));
            for (row, values) in values.iter_mut().enumerate() {
                let text = array_value_to_string(column, row)?.replace('\\', "\\\\").replace('\'', "''");
                values.push(if column.is_null(row) { "NULL".to_owned() } else { format!("'{text}'") });
            }
        }
        let table = table_name(place, table);
        let mut statements = vec![format!("CREATE TABLE {table} ({})", definitions.join(", "))];
        let values: Vec<String> = values.iter().map(|row| format!("({})", row.join(", "))).collect();
        if !values.is_empty() {
            statements.push(format!("INSERT INTO {table} VALUES {}", values.join(", ")));
        }
        self.run(statements).await
    }

    async fn read_back(&self, place: &str, table: &str) -> HarnessResult<Option<RecordBatch>> {
        let answer = self.ask(vec![format!("SELECT * FROM {}", table_name(place, table))]).await?;
        if let Some(error) = answer.error {
            return if answer.code == Some(NO_SUCH_OBJECT) { Ok(None) } else { Err(error.into()) };
        }
        let columns = answer.columns.iter().enumerate().map(|(position, name)| {
            let texts: StringArray = answer.rows.iter().map(|row| row[position].as_deref()).collect();
            (name, Arc::new(texts) as ArrayRef, true)
        });
        Ok(Some(RecordBatch::try_from_iter_with_nullable(columns)?))
    }

    async fn drop_table(&self, place: &str, table: &str) -> HarnessResult<()> {
        self.run(vec![format!("DROP TABLE {}", table_name(place, table))]).await
    }

    async fn remove_place(&self, place: &str) -> HarnessResult<()> {
        self.run(vec![format!("DROP SCHEMA {}", schema(place))]).await
    }
}

fn main() -> HarnessResult<ExitCode> {
    Ok(conformance::run(vec![Arc::new(Account::new()?)]))
}
