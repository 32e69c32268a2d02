//! Failures and races, each judged against the atomicity that the destination declares.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};

use super::case::quoted_name;
use super::faulty::{Fault, Faulty, INJECTED, Trigger};
use super::grid::{DefaultTypes, Grid};
use super::harness::HarnessResult;
use super::judge::Place;
use crate::contract::{Atomicity, ErrorKind};
use crate::input::Input;
use crate::spec::{Mode, Write};
use crate::tasks::Sink;
use crate::write::{Report, Status};

pub(super) type Scenario = fn(Place) -> BoxFuture<'static, HarnessResult<()>>;
pub(super) type Writes = Vec<(Write, Input)>;

macro_rules! scenarios {
    ($($name:ident needs [$($feature:ident),*],)+) => {
        pub(super) const SCENARIOS: &[(&str, &[$crate::Feature], $crate::conformance::faults::Scenario)] =
            &[$((stringify!($name), &[$($crate::Feature::$feature),*], |place| $name(place).boxed()),)+];
    };
}

scenarios! {
    failure_at_each_step_of_two_tables needs [],
    failure_at_each_step_of_a_history needs [BatchIds, StoredRows],
    lost_acknowledgement needs [BatchIds],
    dropped_session needs [],
    second_table_refuses_a_row needs [],
    second_table_loses_a_race needs [],
    second_table_is_redone_alone needs [],
    one_table_has_the_batch_already needs [BatchIds],
    two_writers_add_one_key needs [],
    two_writers_create_one_table needs [],
    two_writers_send_one_batch needs [BatchIds],
    two_writers_change_one_history needs [StoredRows],
    two_writers_count_up needs [StoredRows],
    many_writers_at_once needs [],
}

/// Rows are separated by `;`.
pub(super) fn grid(text: &str) -> HarnessResult<Grid> {
    let types = [("id", "long"), ("valid_from", "timestamp"), ("valid_to", "timestamp"), ("is_current", "boolean")];
    Grid::parse(
        &text.replace(';', "\n"),
        &DefaultTypes::from(types.map(|(name, data_type)| (name.to_owned(), data_type.to_owned()))),
    )
}

pub(super) fn to(table: &str, mode: Mode) -> Write {
    let write = Write::new(quoted_name(table), mode);
    if matches!(mode, Mode::Append | Mode::Overwrite | Mode::Type1Identity) { write } else { write.key(["id"]) }
}

pub(super) fn writes<const N: usize>(writes: [(Write, &str); N]) -> HarnessResult<Writes> {
    writes.into_iter().map(|(write, rows)| Ok((write, grid(rows)?.to_batch()?.into()))).collect()
}

pub(super) const ONE_ROW: &str = "id | v; 1 | a";

impl Place {
    pub(super) async fn seed_all(&self, tables: &[(&str, &str)]) -> HarnessResult<()> {
        for (table, rows) in tables {
            self.seed(table, &grid(rows)?).await?;
        }
        Ok(())
    }

    pub(super) async fn expect_all(&self, tables: &[(&str, &str)]) -> HarnessResult<()> {
        for (table, rows) in tables {
            self.expect(table, &grid(rows)?).await.map_err(|error| format!("table {table}: {error}"))?;
        }
        Ok(())
    }

    pub(super) async fn faulty_sink(&self, fault: Fault) -> HarnessResult<(Sink, Arc<Trigger>)> {
        let faulty = Faulty::new(self.harness.destination(&self.name).await?, fault);
        let trigger = Arc::clone(&faulty.trigger);
        Ok((Sink::new(faulty), trigger))
    }

    /// Fails one step after the other, until the write has no more steps and goes through.
    pub(super) async fn fail_each_step(
        &self,
        before: &[(&str, &str)],
        writes: impl Fn() -> HarnessResult<Writes>,
    ) -> HarnessResult<()> {
        self.seed_all(before).await?;
        for step in 0.. {
            match self.faulty_sink(Fault::AtStep(step)).await?.0.write_all(writes()?).await {
                Ok(_) if step < 4 => return Err(format!("the failure of step {step} went unreported").into()),
                Ok(_) => break,
                Err(error) if !error.to_string().contains(INJECTED) => return Err(error.into()),
                Err(_) => {
                    self.expect_all(before).await.map_err(|error| format!("after step {step} failed, {error}"))?
                }
            }
        }
        Ok(())
    }

    /// Holds the `first` writer just before its commit while the `second` runs. A destination that
    /// locks keeps the second waiting, so the first goes on after a while in any case.
    pub(super) async fn race(
        &self,
        first: Writes,
        second: Writes,
        redoes: bool,
    ) -> HarnessResult<(crate::Result<Report>, Report)> {
        let (held, trigger) = self.faulty_sink(Fault::PauseBeforeCommit { redoes }).await?;
        let other = self.sink().await?;
        let mut first = tokio::spawn(async move { held.write_all(first).await });
        tokio::select! {
            () = trigger.paused.notified() => {}
            ended = &mut first => return Err(format!("the first writer never came to commit: {ended:?}").into()),
        }
        let mut second = tokio::spawn(async move { other.write_all(second).await });
        let early = tokio::time::timeout(Duration::from_millis(700), &mut second).await;
        trigger.released.notify_one();
        let second = match early {
            Ok(ended) => ended??,
            Err(_) => second.await??,
        };
        Ok((first.await?, second))
    }

    /// Races two writers that must both succeed, and expects the table of either order.
    async fn expect_some_order(&self, first: Writes, second: Writes, orders: [&str; 2]) -> HarnessResult<[Report; 2]> {
        let (first, second) = self.race(first, second, true).await?;
        let first = first?;
        if self.expect("t", &grid(orders[0])?).await.is_err() {
            self.expect("t", &grid(orders[1])?).await?;
        }
        Ok([first, second])
    }
}

pub(super) fn ensure(holds: bool, what: &str, found: impl std::fmt::Debug) -> HarnessResult<()> {
    if holds { Ok(()) } else { Err(format!("{what}, but found {found:?}").into()) }
}

async fn failure_at_each_step_of_two_tables(place: Place) -> HarnessResult<()> {
    let feed = "op | id | v; u | 1 | x; d | 2 | NULL; i | 3 | z";
    let both = || writes([(to("t", Mode::Cdc).op_column("op"), feed), (to("u", Mode::Overwrite), "id | v; 9 | z")]);
    place.fail_each_step(&[("t", "id | v; 1 | a; 2 | b"), ("u", ONE_ROW)], both).await?;
    place.expect_all(&[("t", "id | v; 1 | x; 3 | z"), ("u", "id | v; 9 | z")]).await
}

/// The last attempt must apply, which shows that no failed one stored the batch id.
async fn failure_at_each_step_of_a_history(place: Place) -> HarnessResult<()> {
    let header = "n:long | id | v | valid_from | valid_to | is_current";
    let write = to("t", Mode::Type2).identity("n").as_of("2024-02-01").batch_id("b");
    let before = format!("{header}; 1 | 1 | a | 2024-01-01 | NULL | true");
    place.fail_each_step(&[("t", &before)], || writes([(write.clone(), "id | v; 1 | b")])).await?;
    let after = format!("{header}; 1 | 1 | a | 2024-01-01 | 2024-02-01 | false; 2 | 1 | b | 2024-02-01 | NULL | true");
    place.expect_all(&[("t", &after)]).await
}

async fn lost_acknowledgement(place: Place) -> HarnessResult<()> {
    let append = || writes([(to("t", Mode::Append).batch_id("b"), ONE_ROW)]);
    let lost = place.faulty_sink(Fault::LostAcknowledgement).await?.0.write_all(append()?).await;
    ensure(
        lost.as_ref().is_err_and(|error| error.kind() == ErrorKind::CommitUnknown),
        "the outcome should be unknown",
        &lost,
    )?;
    let again = place.sink().await?.write_all(append()?).await?;
    ensure(again.tables[0].status == Status::AlreadyApplied, "the retry should be recognised", &again)?;
    place.expect_all(&[("t", ONE_ROW)]).await
}

/// The same sink must work afterwards, so the dropped session cannot have kept its lock or its stage.
async fn dropped_session(place: Place) -> HarnessResult<()> {
    place.seed_all(&[("t", ONE_ROW)]).await?;
    let (sink, trigger) = place.faulty_sink(Fault::PauseBeforeCommit { redoes: true }).await?;
    tokio::select! {
        () = trigger.paused.notified() => {}
        ended = sink.write_all(writes([(to("t", Mode::Type1), "id | v; 1 | x; 2 | x")])?) => return Err(format!("it ended early: {ended:?}").into()),
    }
    place.expect_all(&[("t", ONE_ROW)]).await?;
    sink.write_all(writes([(to("t", Mode::Type1), "id | v; 3 | c")])?).await?;
    place.expect_all(&[("t", "id | v; 1 | a; 3 | c")]).await
}

/// Only the destination can know that the second table's row is new, and so lacks a required value.
async fn second_table_refuses_a_row(place: Place) -> HarnessResult<()> {
    let before = [("t", ONE_ROW), ("u", "id | v!; 1 | a")];
    place.seed_all(&before).await?;
    let both = writes([(to("t", Mode::Type1), "id | v; 1 | x"), (to("u", Mode::Type1), "id; 2")])?;
    let result = place.sink().await?.write_all(both).await;
    ensure(
        result.as_ref().is_err_and(|error| error.kind() == ErrorKind::BadRow),
        "the row should be refused",
        &result,
    )?;
    place.expect_all(&before).await
}

fn append_and_upsert() -> HarnessResult<[Writes; 2]> {
    let both = writes([(to("t", Mode::Append), "id | v; 2 | b"), (to("u", Mode::Type1), "id | v; 2 | b")])?;
    Ok([both, writes([(to("u", Mode::Type1), "id | v; 2 | b")])?])
}

async fn second_table_loses_a_race(place: Place) -> HarnessResult<()> {
    place.seed_all(&[("t", ONE_ROW), ("u", ONE_ROW)]).await?;
    let [first, second] = append_and_upsert()?;
    let (result, _) = place.race(first, second, false).await?;
    let committed: Vec<&str> = result.as_ref().err().into_iter().flat_map(crate::Error::committed_tables).collect();
    let may_be_partial =
        matches!(place.sink().await?.capabilities().atomicity(), Atomicity::PerTable | Atomicity::Convergent);
    ensure(committed.is_empty() || may_be_partial, "the write is declared atomic as a whole", &result)?;
    let two_rows = "id | v; 1 | a; 2 | b";
    place
        .expect_all(&[("t", if result.is_ok() || !committed.is_empty() { two_rows } else { ONE_ROW }), ("u", two_rows)])
        .await
}

async fn second_table_is_redone_alone(place: Place) -> HarnessResult<()> {
    place.seed_all(&[("t", ONE_ROW), ("u", ONE_ROW)]).await?;
    let [first, second] = append_and_upsert()?;
    let report = place.race(first, second, true).await?.0?;
    ensure(
        report.tables.len() == 2 && report.tables[0].inserted == 1,
        "the first table's row should be counted",
        &report,
    )?;
    place.expect_all(&[("t", "id | v; 1 | a; 2 | b"), ("u", "id | v; 1 | a; 2 | b")]).await
}

async fn one_table_has_the_batch_already(place: Place) -> HarnessResult<()> {
    let (sink, write) = (place.sink().await?, |table| to(table, Mode::Overwrite).batch_id("b"));
    sink.write_all(writes([(write("t"), ONE_ROW)])?).await?;
    let report = sink.write_all(writes([(write("t"), ONE_ROW), (write("u"), ONE_ROW)])?).await?;
    let outcomes: Vec<_> = report.tables.iter().map(|table| (table.status, table.inserted)).collect();
    ensure(
        outcomes == [(Status::AlreadyApplied, 0), (Status::Applied, 1)],
        "only the second table should take the batch",
        &report,
    )?;
    place.expect_all(&[("t", ONE_ROW), ("u", ONE_ROW)]).await
}

async fn upsert_race(place: &Place, kept: &str) -> HarnessResult<()> {
    let [first, second] =
        ["id | v; 2 | x; 3 | x", "id | v; 2 | y; 4 | y"].map(|rows| writes([(to("t", Mode::Type1), rows)]));
    let [first_last, second_last] = ["x", "y"].map(|last| format!("{kept}; 2 | {last}; 3 | x; 4 | y"));
    let reports = place.expect_some_order(first?, second?, [&first_last, &second_last]).await?;
    let total =
        |count: fn(&crate::TableReport) -> u64| reports.iter().map(|report| count(&report.tables[0])).sum::<u64>();
    ensure(
        (total(|table| table.inserted), total(|table| table.updated)) == (3, 1),
        "the later writer should update key 2",
        &reports,
    )
}

async fn two_writers_add_one_key(place: Place) -> HarnessResult<()> {
    place.seed_all(&[("t", ONE_ROW)]).await?;
    upsert_race(&place, ONE_ROW).await
}

async fn two_writers_create_one_table(place: Place) -> HarnessResult<()> {
    upsert_race(&place, "id | v").await
}

async fn two_writers_send_one_batch(place: Place) -> HarnessResult<()> {
    place.seed_all(&[("t", "id | v")]).await?;
    let append = || writes([(to("t", Mode::Append).batch_id("b"), ONE_ROW)]);
    let reports = place.expect_some_order(append()?, append()?, [ONE_ROW; 2]).await?;
    ensure(reports[0].tables[0].status != reports[1].tables[0].status, "exactly one should apply", &reports)
}

async fn two_writers_change_one_history(place: Place) -> HarnessResult<()> {
    let header = "id | v | valid_from | valid_to | is_current";
    place.seed_all(&[("t", &format!("{header}; 1 | a | 2024-01-01 | NULL | true"))]).await?;
    let change = || writes([(to("t", Mode::Type2), "id | v; 1 | b")]);
    let after = format!("{header}; 1 | a | 2024-01-01 | * | false; 1 | b | * | NULL | true");
    place.expect_some_order(change()?, change()?, [&after; 2]).await.map(drop)
}

async fn two_writers_count_up(place: Place) -> HarnessResult<()> {
    place.seed_all(&[("t", ONE_ROW)]).await?;
    let [first, second] = ["v; x", "v; y"].map(|rows| writes([(to("t", Mode::Type1Identity).identity("id"), rows)]));
    place
        .expect_some_order(first?, second?, ["id | v; 1 | a; 2 | x; 3 | y", "id | v; 1 | a; 2 | y; 3 | x"])
        .await
        .map(drop)
}

/// Eight writers, none of which finds a table.
async fn many_writers_at_once(place: Place) -> HarnessResult<()> {
    let write = async |writer: usize| -> HarnessResult<Report> {
        let rows = format!("id | v; 0 | shared; {writer} | own");
        Ok(place.sink().await?.write_all(writes([(to("t", Mode::Type1), &rows)])?).await?)
    };
    try_join_all((1..=8).map(write)).await?;
    let own: String = (1..=8).map(|writer| format!("; {writer} | own")).collect();
    place.expect_all(&[("t", &format!("id | v; 0 | shared{own}"))]).await
}

pub(super) use scenarios;
