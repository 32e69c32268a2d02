//! The conformance suite on a test double of Kinetica, or on a real server.
//!
//! `MERGESINK_TEST_KINETICA` holds the URL. Each case makes a schema there, and drops it. Tables are seeded and read
//! back by the vendor's Python client, in the interpreter that `MERGESINK_TEST_PYTHON` names.

use std::process::ExitCode;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use connector_kinetica::Kinetica;
use merge_core::conformance::{self, Backend, Harness, HarnessResult, Helper};
use merge_core::kit::cast_exactly;
use merge_core::{Destination, async_trait};
use serde_json::{Value, json};

const VARIABLE: &str = "MERGESINK_TEST_KINETICA";

struct Server {
    url: String,
    client: Option<Helper>,
}

impl Server {
    async fn call(&self, request: Value) -> HarnessResult<Value> {
        let mut answer = self.client.as_ref().ok_or("there is no client")?.ask(request).await?;
        answer["error"].as_str().map_or(Ok(()), |error| Err(error.to_owned()))?;
        Ok(answer["result"].take())
    }
}

fn schema(place: &str) -> String {
    format!("mergesink_{place}")
}

/// The base type, then the property that refines it.
fn stored_type(data_type: &DataType) -> HarnessResult<[String; 2]> {
    let decimal;
    let pair = match data_type {
        DataType::Boolean => ["int", "boolean"],
        DataType::Int16 => ["int", "int16"],
        DataType::Int32 => ["int", "data"],
        DataType::Int64 => ["long", "data"],
        DataType::Float64 => ["double", "data"],
        DataType::Utf8 => ["string", "data"],
        DataType::Date32 => ["string", "date"],
        DataType::Timestamp(_, Some(_)) => ["long", "timestamp"],
        DataType::Timestamp(_, None) => ["string", "datetime"],
        DataType::Decimal128(precision, scale) => {
            decimal = format!("decimal({precision},{scale})");
            ["string", &decimal]
        }
        other => return Err(format!("the harness cannot seed {other}").into()),
    };
    Ok(pair.map(str::to_owned))
}

fn milliseconds() -> DataType {
    DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into()))
}

#[async_trait]
impl Harness for Server {
    fn name(&self) -> String {
        "kinetica".to_owned()
    }

    fn backend(&self) -> Backend {
        let is_double = self.client.is_none() || std::env::var_os(format!("{VARIABLE}_IS_DOUBLE")).is_some();
        if is_double { Backend::TestDouble } else { Backend::Real }
    }

    fn random_feeds(&self) -> usize {
        25
    }

    fn unavailable(&self) -> Option<String> {
        self.client.is_none().then(|| format!("{VARIABLE} is not set; `cargo xtask conformance` starts a test double"))
    }

    fn gaps(&self) -> Vec<(&'static str, &'static str)> {
        connector_kinetica::ScratchSchemas::GAPS.into()
    }

    async fn create_place(&self, place: &str) -> HarnessResult<()> {
        self.call(json!(["create_schema", schema(place)])).await.map(drop)
    }

    async fn destination(&self, place: &str) -> HarnessResult<Arc<dyn Destination>> {
        Ok(Arc::new(Kinetica::open(&self.url, [("schema", schema(place).as_str())]).await?))
    }

    async fn seed(&self, place: &str, table: &str, rows: RecordBatch) -> HarnessResult<()> {
        let (mut columns, mut records) = (Vec::new(), vec![Vec::new(); rows.num_rows()]);
        let options = FormatOptions::new().with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.3f"));
        for (field, values) in rows.schema_ref().fields().iter().zip(rows.columns()) {
            let [base, property] = stored_type(field.data_type())?;
            let values = match property.as_str() {
                "timestamp" => cast(&cast(values, &milliseconds())?, &DataType::Int64)?,
                "boolean" => cast(values, &DataType::Int64)?,
                _ => Arc::clone(values),
            };
            let formatter = ArrayFormatter::try_new(&values, &options)?;
            for (row, record) in records.iter_mut().enumerate() {
                record.push(match formatter.value(row).to_string() {
                    _ if values.is_null(row) => Value::Null,
                    text if base == "string" => text.into(),
                    number => number.parse()?,
                });
            }
            columns.push(
                [field.name().clone(), base, property]
                    .into_iter()
                    .chain(field.is_nullable().then(|| "nullable".to_owned()))
                    .collect::<Vec<_>>(),
            );
        }
        self.call(json!(["seed", format!("{}.{table}", schema(place)), columns, records])).await.map(drop)
    }

    async fn read_back(&self, place: &str, table: &str) -> HarnessResult<Option<RecordBatch>> {
        type Found = Vec<(String, bool, Vec<Option<String>>)>;
        let found = self.call(json!(["read", format!("{}.{table}", schema(place))])).await?;
        let Some(found) = serde_json::from_value::<Option<Found>>(found)? else { return Ok(None) };
        let mut columns = Vec::new();
        for (name, is_timestamp, texts) in found {
            let mut values: ArrayRef = Arc::new(StringArray::from(texts));
            if is_timestamp {
                values = cast(&cast_exactly(&values, &DataType::Int64)?, &milliseconds())?;
            }
            columns.push((name, values, true));
        }
        Ok(Some(RecordBatch::try_from_iter_with_nullable(columns)?))
    }

    async fn drop_table(&self, place: &str, table: &str) -> HarnessResult<()> {
        self.call(json!(["drop_table", format!("{}.{table}", schema(place))])).await.map(drop)
    }

    async fn remove_place(&self, place: &str) -> HarnessResult<()> {
        self.call(json!(["drop_schema", schema(place)])).await.map(drop)
    }
}

fn main() -> HarnessResult<ExitCode> {
    let url = std::env::var(VARIABLE).ok();
    let client = url.as_ref().map(|url| Helper::python(&["tests/client.py", url])).transpose()?;
    Ok(conformance::run(vec![Arc::new(Server { url: url.unwrap_or_default(), client })]))
}
