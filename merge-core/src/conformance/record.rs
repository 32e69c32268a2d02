//! What a table's record must hold after failures, races and streams.

use futures::FutureExt;
use futures::future::try_join_all;

use super::case::quoted_name;
use super::faults::{ONE_ROW, ensure, grid, scenarios, to, writes};
use super::faulty::Fault;
use super::harness::HarnessResult;
use super::judge::Place;
use crate::contract::{Entries, ErrorKind};
use crate::input::Chunk;
use crate::record::Repair;
use crate::spec::{Mode, OnError, Write};
use crate::write::Report;

scenarios! {
    each_write_is_in_the_history_once needs [],
    a_failed_write_leaves_no_entry needs [BatchIds],
    a_lost_acknowledgement_leaves_one_entry needs [BatchIds],
    racing_writers_lose_no_entry needs [BatchIds],
    two_writers_send_other_rows_under_one_id needs [BatchIds],
    a_table_that_its_owner_makes_again_starts_afresh needs [BatchIds],
    a_stream_must_replay needs [BatchIds],
    each_reject_lands_once needs [BatchIds],
    a_large_record_is_kept_whole needs [],
    many_deletes_are_remembered_until_they_are_forgotten needs [StoredRows],
    rows_and_their_deletes_may_race needs [StoredRows],
    a_failed_repair_changes_nothing needs [BatchIds, StoredRows],
}

/// Each write's mode and counts, the last one first.
async fn history(place: &Place) -> HarnessResult<Vec<(Mode, [u64; 3])>> {
    let writes = place.sink().await?.history(&quoted_name("t"), usize::MAX).await?;
    Ok(writes.iter().filter_map(|write| Some((write.mode?, [write.inserted, write.updated, write.deleted]))).collect())
}

async fn expect_history(place: &Place, expected: &[(Mode, [u64; 3])]) -> HarnessResult<()> {
    let found = history(place).await?;
    ensure(found == expected, &format!("the history should be {expected:?}"), &found)
}

async fn each_write_is_in_the_history_once(place: Place) -> HarnessResult<()> {
    let sink = place.sink().await?;
    sink.write_all(writes([(to("t", Mode::Type1), "id | v; 1 | a; 2 | b")])?).await?;
    sink.write_all(writes([(to("t", Mode::Type1).dry_run(true), ONE_ROW)])?).await?;
    let feed = "op | id | v; u | 1 | x; d | 2 | NULL; i | 3 | c; i | 4 | d";
    let report = sink.write_all(writes([(to("t", Mode::Cdc).op_column("op"), feed)])?).await?;
    expect_history(&place, &[(Mode::Cdc, [2, 1, 1]), (Mode::Type1, [2, 0, 0])]).await?;
    let status = sink.status(&quoted_name("t")).await?;
    let is_last =
        status.last_write.as_ref().is_some_and(|last| (last.received, last.version) == (4, report.tables[0].version));
    ensure(
        is_last && status.kind.key.concat().eq_ignore_ascii_case("id"),
        "the status should have the key and the last write",
        &status,
    )
}

async fn a_failed_write_leaves_no_entry(place: Place) -> HarnessResult<()> {
    place.fail_each_step(&[("t", ONE_ROW)], || writes([(to("t", Mode::Type1).batch_id("b"), "id | v; 2 | b")])).await?;
    expect_history(&place, &[(Mode::Type1, [1, 0, 0])]).await
}

async fn a_lost_acknowledgement_leaves_one_entry(place: Place) -> HarnessResult<()> {
    let append = |rows| writes([(to("t", Mode::Append).batch_id("b"), rows)]);
    let lost = place.faulty_sink(Fault::LostAcknowledgement).await?.0.write_all(append(ONE_ROW)?).await;
    let other = place.sink().await?.write_all(append("id | v; 2 | b")?).await;
    ensure(lost.is_err() && other.is_err(), "other rows should be refused", &other)?;
    place.sink().await?.write_all(append(ONE_ROW)?).await?;
    expect_history(&place, &[(Mode::Append, [1, 0, 0])]).await
}

async fn racing_writers_lose_no_entry(place: Place) -> HarnessResult<()> {
    let write = async |writer: usize, rows: &str| -> HarnessResult<crate::Result<Report>> {
        let own = to("t", Mode::Append).batch_id(writer.to_string());
        Ok(place.sink().await?.write_all(writes([(own, rows)])?).await)
    };
    try_join_all((0..6).map(|writer| write(writer, ONE_ROW)))
        .await?
        .into_iter()
        .try_for_each(|report| report.map(drop))?;
    for writer in 0..6 {
        let other = write(writer, "id | v; 2 | b").await?;
        ensure(other.is_err(), "each writer's rows should be known", &other)?;
    }
    expect_history(&place, &[(Mode::Append, [1, 0, 0]); 6]).await
}

async fn two_writers_send_other_rows_under_one_id(place: Place) -> HarnessResult<()> {
    place.seed_all(&[("t", "id | v")]).await?;
    let write = async |rows: &str| -> HarnessResult<crate::Result<Report>> {
        Ok(place.sink().await?.write_all(writes([(to("t", Mode::Append).batch_id("b"), rows)])?).await)
    };
    let outcomes = try_join_all([ONE_ROW, "id | v; 2 | b"].map(write)).await?;
    let refused =
        outcomes.iter().filter(|outcome| outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Input));
    ensure(refused.count() == 1, "exactly one should be refused", &outcomes)?;
    expect_history(&place, &[(Mode::Append, [1, 0, 0])]).await
}

async fn a_table_that_its_owner_makes_again_starts_afresh(place: Place) -> HarnessResult<()> {
    let upsert = || writes([(to("t", Mode::Type1).batch_id("b"), ONE_ROW)]);
    place.sink().await?.write_all(upsert()?).await?;
    place.harness.drop_table(&place.name, "t").await?;
    place.seed_all(&[("t", "id | v")]).await?;
    place.sink().await?.write_all(upsert()?).await?;
    place.expect_all(&[("t", ONE_ROW)]).await?;
    expect_history(&place, &[(Mode::Type1, [1, 0, 0])]).await
}

/// Streams the rows of a file from its start to its end, in batches of this size.
async fn stream(place: &Place, write: &Write, rows: &str, size: usize) -> HarnessResult<crate::Result<()>> {
    let (mut writer, rows) = (place.sink().await?.stream(vec![write.clone()])?.replaying(), grid(rows)?.to_batch()?);
    for start in (0..rows.num_rows()).step_by(size) {
        let chunk = Chunk::of_file(rows.slice(start, size.min(rows.num_rows() - start)), "feed", start as u64);
        writer.feed(0, chunk, start as u64 + 1..)?;
        if let Err(error) = writer.flush().await {
            return Ok(Err(error));
        }
    }
    writer.end();
    Ok(writer.flush().await.map(drop))
}

async fn a_stream_must_replay(place: Place) -> HarnessResult<()> {
    let write = to("t", Mode::Append).batch_id("s");
    stream(&place, &write, "id; 1; 2; 3", 2).await??;
    for other in ["id; 7; 2; 3; 4", "id; 1; 7; 3; 4", "id; 1; 2"] {
        let outcome = stream(&place, &write, other, 1).await?;
        ensure(outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Input), other, &outcome)?;
    }
    stream(&place, &write, "id; 1; 2; 3; 4", 4).await??;
    place.expect_all(&[("t", "id; 1; 2; 3; 4")]).await?;
    let streams = place.sink().await?.status(&quoted_name("t")).await?.streams;
    ensure(streams.iter().map(|stream| stream.position).eq([4]), "the stream should be at 4", &streams)
}

/// The table is dropped in between, which leaves its rejects as a kill between the two commits does.
async fn each_reject_lands_once(place: Place) -> HarnessResult<()> {
    let write = to("t", Mode::Type1).batch_id("s").on_error(OnError::Skip).rejects_table(quoted_name("bad"));
    let rows = "id | v; 1 | a; NULL | x; NULL | x; 2 | b";
    stream(&place, &write, rows, 2).await??;
    place.harness.drop_table(&place.name, "t").await?;
    stream(&place, &write, &format!("{rows}; NULL | x"), 5).await??;
    let rejects = place.read_back("bad").await?.map(|rows| rows.num_rows());
    ensure(rejects == Some(3), "the three rejects should be there", rejects)
}

async fn a_large_record_is_kept_whole(place: Place) -> HarnessResult<()> {
    let (sink, write) = (place.sink().await?, to("t", Mode::Append));
    sink.write_all(writes([(write.clone(), ONE_ROW)])?).await?;
    let mut all = Entries::new();
    for (keys, length) in [(0..600, 20), (550..560, 9000), (0..3, 1), (590..700, 100)] {
        let value =
            |key: usize| format!("{key} '{length}' \\ ?").chars().cycle().take(length).collect::<String>() + ".";
        let entries: Entries = keys.map(|key| (format!("f{key}"), value(key))).collect();
        all.extend(entries.clone());
        sink.remember(write.table(), entries).await?;
    }
    let mut found = sink.recall(&write, (0..710).map(|key| format!("f{key}")).collect()).await?;
    found.retain(|key, _| key.starts_with('f'));
    ensure(found == all, "700 entries should be as they were last written", found.len())
}

fn sequenced() -> Write {
    to("t", Mode::Cdc).op_column("op").sequence(["s"])
}

/// A feed with one event for each of the keys, whose sequence is its key times ten and then some.
fn events(marker: &str, keys: impl IntoIterator<Item = usize>, later: usize) -> String {
    let rows = keys.into_iter().map(|key| format!("; {marker} | {key} | {}", key * 10 + later));
    "op | id:long | s:long".to_owned() + &rows.collect::<String>()
}

async fn many_deletes_are_remembered_until_they_are_forgotten(place: Place) -> HarnessResult<()> {
    let (sink, name) = (place.sink().await?, quoted_name("t"));
    for keys in [0..1200, 1200..1201, 1201..1203, 1203..1204, 1204..1205, 1205..1209, 1209..1210] {
        sink.write_all(writes([(sequenced(), events("d", keys, 5).as_str())])?).await?;
    }
    let late = sink.write_all(writes([(sequenced(), events("i", [3, 700, 1202, 1209, 1210], 4).as_str())])?).await?;
    ensure((late.tables[0].stale, late.tables[0].inserted) == (4, 1), "only the last key should be new", &late)?;

    let forgotten = [sink.forget_before(&name, "10000", true).await?, sink.forget_before(&name, "10000", false).await?];
    let counts = forgotten.map(|own| (own.forgotten_events, own.remembered_events));
    ensure(
        counts == [(1000, 210); 2] && sink.status(&name).await?.remembered_events == 210,
        "210 deletes should be left",
        counts,
    )?;
    let old = sink.write_all(writes([(sequenced(), events("i", [3], 4).as_str())])?).await;
    ensure(old.as_ref().is_err_and(|error| error.kind() == ErrorKind::BadRow), "an older event should be bad", &old)?;
    let skipping = sequenced().on_error(OnError::Skip);
    let late = sink.write_all(writes([(skipping, events("i", [3, 1000], 4).as_str())])?).await?;
    ensure((late.tables[0].rejected, late.tables[0].stale) == (1, 1), "one should be bad, and one stale", &late)?;
    place.expect_all(&[("t", "id:long | s:long; 1210 | 12104")]).await
}

async fn rows_and_their_deletes_may_race(place: Place) -> HarnessResult<()> {
    place.seed_all(&[("t", "id:long | s:long")]).await?;
    let write = async |rows: String| -> HarnessResult<Report> {
        Ok(place.sink().await?.write_all(writes([(sequenced(), rows.as_str())])?).await?)
    };
    let feeds = (1..4).flat_map(|key| [events("i", [key, key + 10], 1), events("d", [key], 2)]);
    try_join_all(feeds.map(write)).await?;
    place.expect_all(&[("t", "id:long | s:long; 11 | 111; 12 | 121; 13 | 131")]).await
}

async fn a_failed_repair_changes_nothing(place: Place) -> HarnessResult<()> {
    let (sink, write) = (place.sink().await?, to("t", Mode::Type1).batch_id("b").keep_undo("1h"));
    sink.write_all(writes([(write.clone(), ONE_ROW)])?).await?;
    let redo = || writes([(write.clone().redo(true), "id | v; 2 | b")]);
    for step in 0.. {
        match place.faulty_sink(Fault::AtStep(step)).await?.0.write_all(redo()?).await {
            Ok(_) => break,
            Err(error) if step > 100 => return Err(error.into()),
            Err(_) => place.expect_all(&[("t", ONE_ROW)]).await?,
        }
    }
    place.expect_all(&[("t", "id | v; 2 | b")]).await?;
    sink.undo(write.table(), "b", None, false).await?;
    let repairs: Vec<_> = sink.history(write.table(), usize::MAX).await?.iter().map(|write| write.repair).collect();
    ensure(repairs == [Some(Repair::Undo), Some(Repair::Redo), None], "the history should have each once", &repairs)
}
