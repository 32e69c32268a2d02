//! Shows that the suite can fail: it must catch each of these deliberately broken destinations.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::TimestampMicrosecondType;
use async_trait::async_trait;

use super::case::CaseFile;
use super::harness::{Backend, Harness, HarnessResult};
use super::suite::{self, CASE_FILES, Outcome, Test};
use crate::contract::{
    Action, BatchId, BatchStream, Capabilities, Counts, Destination, Entries, Part, RecordQuery, RecordUpdate, Result,
    Session, Table, TablePlan,
};
use crate::destinations::Memory;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Flaw {
    None,
    UpdatesAbsentKeys,
    CommitsHalf,
    ForgetsBatchIds,
    ForgetsRecord,
    NullsEmptyText,
    DropsMicroseconds,
    MiscountsUpdates,
    /// Not a flaw: it declares text and integers, and no feature.
    DeclaresLittle,
    /// Not a flaw: it declares everything but a record.
    KeepsNoRecord,
}

#[derive(Clone)]
struct Broken {
    memory: Memory,
    flaw: Flaw,
}

#[async_trait]
impl Destination for Broken {
    fn capabilities(&self) -> Capabilities {
        match self.flaw {
            Flaw::DeclaresLittle => Capabilities::new(crate::Atomicity::WholeWrite)
                .with_types([crate::ValueType::Text, crate::ValueType::Integer]),
            Flaw::KeepsNoRecord => Capabilities::new(crate::Atomicity::WholeWrite)
                .with_features(crate::Feature::ALL.iter().copied())
                .with_types(crate::ValueType::ALL.iter().copied()),
            _ => self.memory.capabilities(),
        }
    }

    async fn describe(&self, table: &str) -> Result<Option<Table>> {
        self.memory.describe(table).await
    }

    async fn begin(&self, plans: &[TablePlan]) -> Result<Box<dyn Session>> {
        Ok(Box::new(BrokenSession {
            inner: self.memory.begin(plans).await?,
            broken: self.clone(),
            plans: plans.to_vec(),
            early: None,
        }))
    }

    async fn read_record(&self, table: &str, query: &RecordQuery) -> Result<Entries> {
        self.memory.read_record(table, query).await
    }

    async fn scan(&self, table: &str) -> Result<BatchStream> {
        self.memory.scan(table).await
    }
}

struct BrokenSession {
    inner: Box<dyn Session>,
    broken: Broken,
    plans: Vec<TablePlan>,
    /// The counts of a first table that was committed by itself.
    early: Option<Counts>,
}

fn damage(values: &ArrayRef, flaw: Flaw) -> ArrayRef {
    match (flaw, values.as_string_opt::<i32>(), values.as_primitive_opt::<TimestampMicrosecondType>()) {
        (Flaw::NullsEmptyText, Some(texts), _) => {
            Arc::new(texts.iter().map(|text| text.filter(|text| !text.is_empty())).collect::<StringArray>())
        }
        (Flaw::DropsMicroseconds, _, Some(times)) => Arc::new(
            times
                .unary::<_, TimestampMicrosecondType>(|time| time / 1000 * 1000)
                .with_data_type(values.data_type().clone()),
        ),
        _ => Arc::clone(values),
    }
}

#[async_trait]
impl Session for BrokenSession {
    async fn position(&mut self, table: usize, batch_name: &str) -> Result<Option<i64>> {
        self.inner.position(table, batch_name).await
    }

    async fn read(&mut self, table: usize, keys: &RecordBatch, columns: &[String]) -> Result<BatchStream> {
        self.inner.read(table, keys, columns).await
    }

    async fn read_all(&mut self, table: usize, columns: &[String]) -> Result<BatchStream> {
        self.inner.read_all(table, columns).await
    }

    async fn record(&mut self, table: usize, batch: &BatchId) -> Result<()> {
        self.inner.record(table, batch).await
    }

    async fn maximum(&mut self, table: usize, column: &str) -> Result<Option<i64>> {
        self.inner.maximum(table, column).await
    }

    async fn stage(&mut self, table: usize, part: Part) -> Result<()> {
        let flaw = self.broken.flaw;
        let action = if flaw == Flaw::UpdatesAbsentKeys && part.action() == Action::Update {
            Action::Upsert
        } else {
            part.action()
        };
        let rows = RecordBatch::try_new(
            part.rows().schema(),
            part.rows().columns().iter().map(|values| damage(values, flaw)).collect(),
        )?;
        self.inner.stage(table, Part::new(action, rows, part.update_columns())).await
    }

    async fn write_record(&mut self, table: usize, update: RecordUpdate) -> Result<()> {
        if self.broken.flaw == Flaw::ForgetsRecord { Ok(()) } else { self.inner.write_record(table, update).await }
    }

    async fn apply(&mut self, table: usize, batch: Option<&BatchId>) -> Result<()> {
        self.inner.apply(table, batch.filter(|_| self.broken.flaw != Flaw::ForgetsBatchIds)).await?;
        if self.broken.flaw == Flaw::CommitsHalf && table == 0 && self.plans.len() > 1 {
            let first = std::mem::replace(&mut self.inner, self.broken.memory.begin(&[]).await?);
            self.early = Some(first.commit().await?[0]);
            self.plans[0].recalled = None;
            self.plans[0].before = Some(self.plans[0].table.clone());
            self.inner = self.broken.memory.begin(&self.plans).await?;
        }
        Ok(())
    }

    async fn commit(self: Box<Self>) -> Result<Vec<Counts>> {
        let mut counts = self.inner.commit().await?;
        counts[0] = self.early.unwrap_or(counts[0]);
        if self.broken.flaw == Flaw::MiscountsUpdates {
            counts[0] = Counts::new(counts[0].inserted + counts[0].updated, 0, counts[0].deleted);
        }
        Ok(counts)
    }
}

struct BrokenHarness {
    flaw: Flaw,
    gaps: Vec<(&'static str, &'static str)>,
    places: Mutex<HashMap<String, Memory>>,
}

impl BrokenHarness {
    fn shared(flaw: Flaw, gaps: &[(&'static str, &'static str)]) -> Arc<dyn Harness> {
        Arc::new(Self { flaw, gaps: gaps.to_vec(), places: Mutex::default() })
    }

    fn memory(&self, place: &str) -> Memory {
        self.places.lock().unwrap().entry(place.to_owned()).or_default().clone()
    }
}

#[async_trait]
impl Harness for BrokenHarness {
    fn name(&self) -> String {
        format!("{:?}", self.flaw)
    }

    fn backend(&self) -> Backend {
        Backend::Emulator
    }

    async fn destination(&self, place: &str) -> HarnessResult<Arc<dyn Destination>> {
        Ok(Arc::new(Broken { memory: self.memory(place), flaw: self.flaw }))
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

    fn gaps(&self) -> Vec<(&'static str, &'static str)> {
        self.gaps.clone()
    }
}

async fn outcome(harness: &Arc<dyn Harness>, name: &str) -> Outcome {
    let test = suite::tests(0).unwrap().into_iter().find(|test| test.name == name).expect(name);
    test.run(Arc::clone(harness)).await.0
}

/// The same cases must pass without the flaw, or their failure would show nothing.
async fn assert_caught(flaw: Flaw, cases: &[&str]) {
    for case in cases {
        let sound = outcome(&BrokenHarness::shared(Flaw::None, &[]), case).await;
        assert!(matches!(sound, Outcome::Passed), "{case} without a flaw: {sound:?}");
        let broken = outcome(&BrokenHarness::shared(flaw, &[]), case).await;
        assert!(matches!(broken, Outcome::Failed(_)), "{case} with {flaw:?}: {broken:?}");
    }
}

#[tokio::test]
async fn catches_an_update_of_an_absent_key() {
    assert_caught(Flaw::UpdatesAbsentKeys, &["markers::markers_that_find_the_wrong_state_do_nothing", "random::merge"])
        .await;
}

#[tokio::test]
async fn catches_a_commit_of_half_a_write() {
    assert_caught(
        Flaw::CommitsHalf,
        &["faults::failure_at_each_step_of_two_tables", "faults::second_table_refuses_a_row"],
    )
    .await;
}

#[tokio::test]
async fn catches_forgotten_batch_ids() {
    assert_caught(
        Flaw::ForgetsBatchIds,
        &["record::a_lower_number_that_could_undo_rows_is_refused", "record::a_stream_must_replay"],
    )
    .await;
}

#[tokio::test]
async fn catches_a_forgotten_record() {
    assert_caught(
        Flaw::ForgetsRecord,
        &["record::other_rows_under_a_used_id_are_refused", "record::each_write_is_in_the_history_once"],
    )
    .await;
}

#[tokio::test]
async fn a_destination_without_a_record_goes_by_numbers() {
    let harness = BrokenHarness::shared(Flaw::KeepsNoRecord, &[]);
    let groups = ["once::", "faults::", "identity::", "bad_rows::", "random::type_1_identity", "record::"];
    for test in
        suite::tests(0).unwrap().into_iter().filter(|test| groups.iter().any(|group| test.name.starts_with(group)))
    {
        let outcome = test.run(Arc::clone(&harness)).await.0;
        let expected = if test.name.starts_with("record::") { "unsupported" } else { "passed" };
        assert_eq!(outcome.label(), expected, "{}: {outcome:?}", test.name);
    }
}

#[tokio::test]
async fn catches_empty_text_stored_as_null() {
    assert_caught(Flaw::NullsEmptyText, &["values::empty_text_is_not_null", "types::text_as_value", "random::append"])
        .await;
}

#[tokio::test]
async fn catches_dropped_microseconds() {
    assert_caught(Flaw::DropsMicroseconds, &["types::timestamp_as_value", "types::naive_timestamp_as_key"]).await;
}

#[tokio::test]
async fn catches_wrong_counts() {
    assert_caught(Flaw::MiscountsUpdates, &["modes::type_1_updates_and_adds", "random::type_1"]).await;
}

#[tokio::test]
async fn a_random_failure_shrinks_to_a_case_file_that_fails_alike() {
    let broken = BrokenHarness::shared(Flaw::UpdatesAbsentKeys, &[]);
    let failure = outcome(&broken, "random::merge").await;
    let (_, text) = failure.reason().split_once("seed 0. As a case file:").unwrap();
    let file: CaseFile = toml::from_str(text).unwrap();
    let rows: Vec<usize> = file.case[0].write.iter().map(|step| step.rows.lines().count() - 1).collect();
    assert_eq!(rows, [1], "{text}");

    let pasted = Test::of_cases("pasted", file.case, &file.types).unwrap().remove(0);
    assert!(matches!(pasted.run(broken).await.0, Outcome::Failed(_)));
    assert!(matches!(pasted.run(BrokenHarness::shared(Flaw::None, &[])).await.0, Outcome::Passed));
}

/// Identities are left out, since a spilled batch gives them out in another order.
#[tokio::test]
async fn every_case_holds_when_its_batches_spill() {
    let mut failures = Vec::new();
    for (group, text) in CASE_FILES {
        let mut file: CaseFile = toml::from_str(text).unwrap();
        file.case.retain(|case| case.write.iter().all(|step| !step.options.contains_key("identity")));
        file.case.iter_mut().for_each(|case| case.spills = true);
        for test in Test::of_cases(group, file.case, &file.types).unwrap() {
            let outcome = test.run(BrokenHarness::shared(Flaw::None, &[])).await.0;
            if !matches!(outcome, Outcome::Passed) {
                failures.push(format!("{}: {outcome:?}", test.name));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[tokio::test]
async fn a_gap_is_not_run_until_it_closes() {
    let gaps = [("types::timestamp_as_value", "keeps milliseconds")];
    let open = outcome(&BrokenHarness::shared(Flaw::DropsMicroseconds, &gaps), gaps[0].0).await;
    assert!(matches!(&open, Outcome::NotRun(reason) if reason == "keeps milliseconds"), "{open:?}");
    let closed = outcome(&BrokenHarness::shared(Flaw::None, &gaps), gaps[0].0).await;
    assert!(matches!(&closed, Outcome::Failed(reason) if reason.contains("now passes")), "{closed:?}");
}

#[tokio::test]
async fn what_is_not_declared_is_refused_and_never_passes() {
    let harness = BrokenHarness::shared(Flaw::DeclaresLittle, &[]);
    for test in suite::tests(0).unwrap() {
        let outcome = test.run(Arc::clone(&harness)).await.0;
        let needs_more = ["once::", "record::", "history::", "identity::", "types::map", "types::date"]
            .iter()
            .any(|group| test.name.starts_with(group));
        let is_right = matches!(outcome, Outcome::Unsupported(_)) || !needs_more && matches!(outcome, Outcome::Passed);
        assert!(is_right, "{}: {outcome:?}", test.name);
    }
}

#[test]
fn every_case_file_is_in_the_suite_and_every_name_is_unique() {
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/cases")).unwrap() {
        let path = file.unwrap().path();
        let group = path.file_stem().unwrap().to_str().unwrap();
        assert!(
            ["types", "names"].contains(&group) || CASE_FILES.iter().any(|(listed, _)| *listed == group),
            "{group}"
        );
    }
    let names: Vec<String> = suite::tests(0).unwrap().into_iter().map(|test| test.name).collect();
    assert_eq!(names.iter().collect::<std::collections::HashSet<_>>().len(), names.len());
}

#[tokio::test]
async fn without_a_record_a_batch_may_not_end_inside_a_shift() {
    let sink = crate::Sink::new(Broken { memory: Memory::new(), flaw: Flaw::KeepsNoRecord });
    let write = async |rows: &str| {
        let feed = crate::Write::cdc("t").key(["id"]).op_column("op");
        sink.write_all(super::faults::writes([(feed, rows)]).unwrap()).await
    };
    write("op | id; i | 1; i | 2").await.unwrap();
    let error = write("op | id; -U | 1; +U | 2").await.unwrap_err();
    assert_eq!(error.kind(), crate::ErrorKind::Unsupported, "{error}");
    write("op | id; -U | 1; +U | 2; -U | 2; +U | 3").await.unwrap();
}
