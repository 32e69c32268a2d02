//! The conformance suite on the in-memory destination.

use std::collections::HashMap;
use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError};

use merge_core::arrow::array::RecordBatch;
use merge_core::conformance::{self, Backend, Harness, HarnessResult};
use merge_core::{Destination, Memory, async_trait};

#[derive(Default)]
struct InMemory {
    places: Mutex<HashMap<String, Memory>>,
}

impl InMemory {
    fn memory(&self, place: &str) -> Memory {
        self.places.lock().unwrap_or_else(PoisonError::into_inner).entry(place.to_owned()).or_default().clone()
    }
}

#[async_trait]
impl Harness for InMemory {
    fn name(&self) -> String {
        "memory".to_owned()
    }

    fn backend(&self) -> Backend {
        Backend::TestDouble
    }

    async fn destination(&self, place: &str) -> HarnessResult<Arc<dyn Destination>> {
        Ok(Arc::new(self.memory(place)))
    }

    async fn seed(&self, place: &str, table: &str, rows: RecordBatch) -> HarnessResult<()> {
        self.memory(place).insert(table, rows);
        Ok(())
    }

    async fn read_back(&self, place: &str, table: &str) -> HarnessResult<Option<RecordBatch>> {
        Ok(self.memory(place).rows(table))
    }

    async fn drop_table(&self, place: &str, table: &str) -> HarnessResult<()> {
        self.memory(place).remove(table);
        Ok(())
    }
}

fn main() -> ExitCode {
    conformance::run(vec![Arc::new(InMemory::default())])
}
