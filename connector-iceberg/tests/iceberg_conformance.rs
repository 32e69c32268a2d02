//! The conformance suite on real Iceberg tables: rewritten, with position deletes, with deletion vectors, and in a REST
//! catalog on S3. pyiceberg seeds them, and it, DuckDB or Spark reads them back, so neither route goes through the connector.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use connector_iceberg::Iceberg;
use merge_core::conformance::{self, Backend, Harness, HarnessResult, Helper};
use merge_core::{Destination, async_trait};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::OnceCell;

/// An interpreter that has pyiceberg.
const PYTHON: &str = "MERGESINK_TEST_PYTHON";
/// A REST catalog's options as JSON, with its URL as `uri`.
const REST: &str = "MERGESINK_TEST_ICEBERG_REST";
const MERGE_ON_READ: (&str, &str) = ("write.merge.mode", "merge-on-read");

/// pyiceberg seeds version 2, which the first write with vectors upgrades.
const STYLES: [(&str, Options); 3] = [
    ("iceberg", &[]),
    ("iceberg_positions", &[MERGE_ON_READ]),
    ("iceberg_vectors", &[MERGE_ON_READ, ("format-version", "3")]),
];
/// Each with the variable that names its interpreter.
const READERS: [(&str, &str); 3] =
    [("pyiceberg", PYTHON), ("duckdb", "MERGESINK_TEST_DUCKDB"), ("spark", "MERGESINK_TEST_ENGINES")];
/// The cases whose table names SeaweedFS refuses.
static REFUSED_NAMES: LazyLock<Vec<(&str, &str)>> = LazyLock::new(|| {
    let names = "mixed_case space dot two_dashes comment double_quote single_quote backtick brackets braces \
        question_mark colon percent dollar backslash semicolon accent non_latin";
    let cases = names.split(' ').flat_map(|name| ["as_table_and_key", "in_history"].map(|case| (name, case)));
    let reason = "SeaweedFS allows only a-z, 0-9 and _ in a table's name";
    cases.map(|(name, case)| (&*format!("names::{name}_{case}").leak(), reason)).collect()
});

type Options = &'static [(&'static str, &'static str)];
/// The processes of `driver.py` that are idle, or else a variable that they need and that is not set. Reading is most
/// of a case's time, so cases that run at once each get their own.
type Drivers = Result<Arc<Mutex<Vec<Helper>>>, &'static str>;

struct Tables {
    name: String,
    options: Options,
    reader: &'static str,
    /// Each place has a SQLite catalog of its own in this, unless there is a `rest` catalog.
    folder: PathBuf,
    rest: Option<Value>,
    /// The one URL through which all writers reach that.
    proxy: OnceCell<Value>,
    drivers: Drivers,
}

impl Tables {
    fn catalog(&self, place: &str) -> Value {
        let own = self.folder.join(place).display().to_string();
        let local = || json!({"uri": format!("sqlite:///{own}/catalog.db"), "warehouse": format!("file://{own}")});
        self.rest.clone().unwrap_or_else(local)
    }

    async fn ask(&self, action: &str, place: &str, table: &str, rows: Option<String>) -> HarnessResult<Value> {
        let request = json!({"action": action, "catalog": self.catalog(place), "place": place, "table": table, "rows": rows, "reader": self.reader});
        let drivers = self.drivers.as_ref().map_err(|variable| *variable)?;
        let idle = drivers.lock().pop();
        let driver = idle.map_or_else(|| Helper::python(&["tests/driver.py"]), Ok)?;
        let mut answer = driver.ask(request).await?;
        drivers.lock().push(driver);
        answer["error"].as_str().map(Box::from).map_or(Ok(answer["rows"].take()), Err)
    }
}

#[async_trait]
impl Harness for Tables {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn backend(&self) -> Backend {
        Backend::Real
    }

    fn random_feeds(&self) -> usize {
        2
    }

    fn unavailable(&self) -> Option<String> {
        self.drivers.as_ref().err().map(|variable| format!("{variable} is not set"))
    }

    fn gaps(&self) -> Vec<(&'static str, &'static str)> {
        let of_reader: &[_] = match self.reader {
            "pyiceberg" => {
                &[("types::list_of_structs_as_value", "pyiceberg reads a NULL list of structs as an empty one")]
            }
            "spark" => &["types::time_as_key", "types::time_as_value"].map(|case| (case, "Spark has no time of day")),
            _ => &[],
        };
        let of_catalog = if self.rest.is_some() { &REFUSED_NAMES[..] } else { &[] };
        [&Iceberg::GAPS, of_reader, of_catalog].concat()
    }

    async fn create_place(&self, place: &str) -> HarnessResult<()> {
        Ok(std::fs::create_dir_all(self.folder.join(place))?)
    }

    async fn destination(&self, place: &str) -> HarnessResult<Arc<dyn Destination>> {
        let mut catalog = self.catalog(place);
        if self.rest.is_some() {
            catalog["uri"] = self.proxy.get_or_try_init(|| self.ask("proxy", place, "", None)).await?.clone();
        }
        let texts =
            catalog.as_object().into_iter().flatten().filter_map(|(name, value)| Some((&**name, value.as_str()?)));
        // Most cases then cross a merge of manifests.
        let own = [("namespace", place), ("commit.manifest.min-count-to-merge", "3")];
        let options = texts.filter(|(name, _)| *name != "uri").chain(own).chain(self.options.iter().copied());
        Ok(Arc::new(Iceberg::new(&format!("iceberg+{}", catalog["uri"].as_str().unwrap_or_default()), options)?))
    }

    async fn seed(&self, place: &str, table: &str, rows: RecordBatch) -> HarnessResult<()> {
        let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref())?;
        writer.write(&rows)?;
        self.ask("seed", place, table, Some(hex::encode(writer.into_inner()?))).await.map(drop)
    }

    async fn read_back(&self, place: &str, table: &str) -> HarnessResult<Option<RecordBatch>> {
        let Value::String(rows) = self.ask("read", place, table, None).await? else { return Ok(None) };
        let reader = StreamReader::try_new(std::io::Cursor::new(hex::decode(rows)?), None)?;
        Ok(Some(concat_batches(&reader.schema(), &reader.collect::<Result<Vec<_>, _>>()?)?))
    }

    async fn drop_table(&self, place: &str, table: &str) -> HarnessResult<()> {
        self.ask("drop", place, table, None).await.map(drop)
    }

    async fn remove_place(&self, place: &str) -> HarnessResult<()> {
        Ok(std::fs::remove_dir_all(self.folder.join(place))?)
    }
}

fn main() -> HarnessResult<ExitCode> {
    let (folder, mut harnesses) = (TempDir::new()?, Vec::new());
    let mut add = |name: String, options, reader, drivers: &Drivers, rest| {
        let (folder, proxy, drivers) = (folder.path().join(&name), OnceCell::new(), drivers.clone());
        harnesses.push(Arc::new(Tables { name, options, reader, folder, rest, proxy, drivers }) as _);
    };
    let needing = |variables: [&'static str; 2]| -> Drivers {
        variables.into_iter().find(|own| std::env::var(own).is_err()).map_or_else(|| Ok(Arc::default()), Err)
    };
    for (reader, variable) in READERS {
        let (drivers, suffix) = (needing([PYTHON, variable]), format!("_{reader}").replace("_pyiceberg", ""));
        STYLES
            .into_iter()
            .for_each(|(style, options)| add(format!("{style}{suffix}"), options, reader, &drivers, None));
    }
    let rest = std::env::var(REST).ok().map(|json| serde_json::from_str(&json)).transpose()?;
    add("iceberg_rest".to_owned(), &[MERGE_ON_READ], "pyiceberg", &needing([PYTHON, REST]), rest);
    Ok(conformance::run(harnesses))
}
