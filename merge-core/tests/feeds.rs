//! Properties of feeds that come in any order and are cut anywhere, on the in-memory destination.

#![allow(clippy::unwrap_used, reason = "a failed step should fail its test")]

use std::sync::Arc;

use merge_core::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use merge_core::arrow::util::display::array_value_to_string;
use merge_core::{ErrorKind, Memory, Sink, Write};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

/// A marker, a key, a value and a time.
type Event = (&'static str, i64, String, i64);

fn batch(events: &[Event]) -> RecordBatch {
    let columns: [(&str, ArrayRef); 4] = [
        ("op", Arc::new(StringArray::from_iter_values(events.iter().map(|event| event.0)))),
        ("id", Arc::new(Int64Array::from_iter_values(events.iter().map(|event| event.1)))),
        ("v", Arc::new(StringArray::from_iter_values(events.iter().map(|event| &event.2)))),
        ("s", Arc::new(Int64Array::from_iter_values(events.iter().map(|event| event.3)))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn rows(memory: &Memory) -> Vec<String> {
    let Some(table) = memory.rows("t") else { return Vec::new() };
    let cells =
        |row| table.columns().iter().map(|column| array_value_to_string(column, row).unwrap()).collect::<Vec<_>>();
    let mut rows: Vec<String> = (0..table.num_rows()).map(|row| cells(row).join(",")).collect();
    rows.sort();
    rows
}

async fn in_batches(write: &Write, events: &[Event], mut size: impl FnMut() -> usize) -> Vec<String> {
    let (memory, mut rest) = (Memory::new(), events);
    while !rest.is_empty() {
        let (first, later) = rest.split_at(size().min(rest.len()));
        Sink::new(memory.clone()).write(write, batch(first)).await.unwrap();
        rest = later;
    }
    rows(&memory)
}

/// A key has each value at most twice: of three equal events that meet in one version, the middle one leaves no trace.
#[tokio::test]
async fn a_shuffled_feed_of_changes_gives_one_history() {
    let write = Write::history("t").key(["id"]).op_column("op").sequence(["s"]);
    for seed in 0..200 {
        let random = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
        let (mut events, mut expected) = (Vec::new(), Vec::new());
        for id in 0..3 {
            let mut values = vec!["a", "a", "b", "b", "c", "c", "d", "e"];
            values.shuffle(random);
            values.dedup();
            for (time, value) in (0..).zip(&values) {
                events.push(("u", id, (*value).to_owned(), time));
                let end =
                    if time + 1 == values.len() as i64 { ",true".to_owned() } else { format!("{},false", time + 1) };
                expected.push(format!("{id},{value},{time},{time},{end}"));
            }
        }
        events.shuffle(random);
        expected.sort();
        assert_eq!(in_batches(&write, &events, || random.random_range(1..8)).await, expected, "seed {seed}");
    }
}

fn ordered_feed(random: &mut Xoshiro256PlusPlus, markers: &[&'static str]) -> Vec<Event> {
    let event = |time| {
        let value = (*["a", "b", "same"].choose(random).unwrap()).to_owned();
        (*markers.choose(random).unwrap(), random.random_range(0..3), value, time)
    };
    (0..25).map(event).collect()
}

fn writes() -> [Write; 4] {
    let cdc = Write::cdc("t").markers_upsert(true);
    [
        cdc.clone(),
        cdc.clone().sequence(["s"]),
        cdc.sequence(["s"]).soft_delete("gone"),
        Write::history("t").sequence(["s"]),
    ]
    .map(|write| write.key(["id"]).op_column("op").op_map("t", "truncate").unchanged_value("same"))
}

#[tokio::test]
async fn cutting_an_ordered_feed_changes_nothing() {
    for (seed, write) in (0..160).zip(writes().iter().cycle()) {
        let random = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
        let events = ordered_feed(random, &["i", "u", "u", "u", "u", "d", "d", "t"]);
        let whole = in_batches(write, &events, || usize::MAX).await;
        assert_eq!(in_batches(write, &events, || random.random_range(1..5)).await, whole, "seed {seed}");
    }
}

#[tokio::test]
async fn a_stream_that_restarts_anywhere_applies_each_row_once() {
    let (strict, mut with_placeholders) = (Write::cdc("t").key(["id"]).op_column("op"), 0);
    for (seed, write) in (0..120).zip(writes().iter().chain([&strict, &Write::append("t")]).cycle()) {
        let random = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut events = ordered_feed(random, &["i", "u", "d", "+U"]);
        for position in 1..events.len() {
            if events[position].0 == "+U" && events[position - 1].0 != "+U" && random.random_bool(0.7) {
                events[position - 1].0 = "-U";
            }
        }
        // Rows must bring all their cells if they swap their keys, or if a batch may end while two have one key.
        let mut needs_whole_rows = false;
        for end in 1..=events.len() {
            let written = Sink::new(Memory::new()).write(write, batch(&events[..end])).await;
            needs_whole_rows |= written.is_err_and(|error| error.to_string().contains("the events do not bring"));
        }
        with_placeholders += usize::from(!needs_whole_rows);
        if needs_whole_rows {
            events.iter_mut().filter(|event| event.2 == "same").for_each(|event| event.2 = "c".to_owned());
        }
        let (memory, mut received) = (Memory::new(), 0);
        for end in [random.random_range(0..25), random.random_range(0..25), 25] {
            let mut writer = Sink::new(memory.clone()).stream(vec![write.clone().batch_id("feed")]).unwrap();
            for position in 0..end {
                writer.feed(0, batch(&events[position..=position]), [10 * position as u64]).unwrap();
                if position == 24 {
                    writer.fed_through(240);
                }
                if position == 24 || random.random_bool(0.3) {
                    received += writer.flush_midway().await.unwrap().tables[0].received;
                }
            }
        }
        assert_eq!(received, 25, "seed {seed}");
        assert_eq!(rows(&memory), in_batches(write, &events, || usize::MAX).await, "seed {seed}: {events:?}");
    }
    assert!(with_placeholders > 60, "{with_placeholders}");
}

#[tokio::test]
async fn two_writers_of_one_stream_do_not_double_its_rows() {
    let (memory, events) = (Memory::new(), ordered_feed(&mut Xoshiro256PlusPlus::seed_from_u64(0), &["i"]));
    let writer = || Sink::new(memory.clone()).stream(vec![Write::append("t").batch_id("feed")]).unwrap();
    let mut writers = [writer(), writer()];
    for (writer, rows) in [(0, 0..5), (1, 0..10), (0, 5..25)] {
        writers[writer].feed(0, batch(&events[rows.clone()]), rows.map(|row| row as u64)).unwrap();
        writers[writer].flush().await.unwrap();
    }
    assert_eq!(rows(&memory).len(), 25);
}

#[tokio::test]
async fn a_stream_refuses_what_takes_a_whole_batch_and_offsets_that_fall() {
    let sink = Sink::new(Memory::new());
    for write in [Write::overwrite("t"), Write::upsert("t").key(["id"]).delete_missing(true)] {
        assert_eq!(sink.stream(vec![write]).unwrap_err().kind(), ErrorKind::Usage);
    }
    let events = [("i", 1, String::new(), 1), ("i", 2, String::new(), 2)];
    assert!(sink.stream(vec![Write::append("t")]).unwrap().feed(0, batch(&events), [2, 1]).is_err());
}
