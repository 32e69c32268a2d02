//! The conformance suite on this connector. The harness writes and reads the files with Arrow alone.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use file_connector::ArrowFolder;
use merge_core::arrow::array::RecordBatch;
use merge_core::arrow::ipc::reader::FileReader;
use merge_core::arrow::ipc::writer::FileWriter;
use merge_core::conformance::{self, Backend, Harness, HarnessResult};
use merge_core::{Destination, async_trait};
use tempfile::TempDir;

struct Files(TempDir);

impl Files {
    fn path(&self, place: &str, table: &str) -> PathBuf {
        let is_plain = table.chars().all(|character| character.is_ascii_alphanumeric());
        self.0.path().join(place).join(if is_plain {
            format!("{table}.arrow")
        } else {
            format!("{}.hex.arrow", hex::encode(table))
        })
    }
}

#[async_trait]
impl Harness for Files {
    fn name(&self) -> String {
        "example".to_owned()
    }

    fn backend(&self) -> Backend {
        Backend::Real
    }

    async fn create_place(&self, place: &str) -> HarnessResult<()> {
        Ok(fs::create_dir(self.0.path().join(place))?)
    }

    async fn destination(&self, place: &str) -> HarnessResult<Arc<dyn Destination>> {
        Ok(Arc::new(ArrowFolder::new(self.0.path().join(place))))
    }

    async fn seed(&self, place: &str, table: &str, rows: RecordBatch) -> HarnessResult<()> {
        let mut writer = FileWriter::try_new(File::create(self.path(place, table))?, rows.schema_ref())?;
        writer.write(&rows)?;
        Ok(writer.finish()?)
    }

    async fn read_back(&self, place: &str, table: &str) -> HarnessResult<Option<RecordBatch>> {
        let Ok(file) = File::open(self.path(place, table)) else { return Ok(None) };
        Ok(FileReader::try_new(file, None)?.next().transpose()?)
    }

    async fn drop_table(&self, place: &str, table: &str) -> HarnessResult<()> {
        Ok(fs::remove_file(self.path(place, table))?)
    }
}

fn main() -> HarnessResult<ExitCode> {
    Ok(conformance::run(vec![Arc::new(Files(TempDir::new()?))]))
}
