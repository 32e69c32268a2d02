//! The readers and the jobs, used from Rust with no command.

#![cfg(feature = "job")]
#![allow(clippy::unwrap_used, reason = "a failed step should fail its test")]

use std::fs;

use mergesink::files::{self, ReadOptions};
use mergesink::job::{Job, JobOptions, TableJob, rejected_lines};
use mergesink::{Connectors, Memory, OnError, Sink, Write};

/// Connectors whose scheme `memory` leads to these tables.
fn connectors(memory: &Memory) -> Connectors {
    let memory = memory.clone();
    Connectors::new().register("memory", move |_, _| std::future::ready(Ok(Sink::new(memory.clone()))))
}

#[tokio::test]
async fn files_are_the_input_of_a_write() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.csv"), "id;city\n1;Oslo\n").unwrap();
    fs::write(folder.path().join("b.csv"), "city;id\nLima;2\n").unwrap();
    let (sink, write) = (Sink::new(Memory::new()), Write::upsert("t").key(["id"]));
    let input = files::open([folder.path()], ReadOptions::default().rename("city", "town"), &sink, &write).await;
    assert_eq!(sink.write(&write, input.unwrap()).await.unwrap().tables[0].inserted, 2);
    assert_eq!(sink.input_columns(&write).await.unwrap(), ["id", "town"]);
}

#[tokio::test]
async fn a_watched_folder_is_taken_once_and_its_rejects_come_back() {
    let (folder, memory) = (tempfile::tempdir().unwrap(), Memory::new());
    let (inbox, rejects) = (folder.path().join("inbox"), folder.path().join("rejects.csv"));
    fs::create_dir(&inbox).unwrap();
    fs::write(inbox.join("a.csv"), "id,city\n1,Oslo\n2,Lima,Peru\n").unwrap();
    let table = TableJob::new(Write::append("t").on_error(OnError::Skip), [inbox], ReadOptions::default());
    let mut job = Job::new("memory:", vec![table.unwrap()]);
    job.options = JobOptions::default().until_idle(true).rejects(rejects.to_str().unwrap());
    for expected in [1, 0] {
        let report = job.run(&connectors(&memory)).await.unwrap().tables.remove(0).report;
        assert_eq!((report.inserted, report.rejected), (expected, expected));
    }
    assert_eq!(rejected_lines(&rejects, None).unwrap(), "id,city\n2,Lima,Peru\n");
}

#[tokio::test]
async fn a_job_file_gives_options_that_can_be_read_and_changed() {
    let (folder, memory) = (tempfile::tempdir().unwrap(), Memory::new());
    let entry = "table = 't'\ninput = 'a.csv'\nmode = 'upsert'\nkey = 'id'";
    fs::write(folder.path().join("job.toml"), format!("to = 'memory:'\n[[tables]]\n{entry}")).unwrap();
    fs::write(folder.path().join("a.csv"), "id\n1\n2\n").unwrap();
    let mut job = Job::from_file(folder.path().join("job.toml"), &connectors(&memory)).unwrap();
    assert_eq!(job.tables[0].write, Write::upsert("t").key(["id"]));
    job.tables[0].read.limit = Some(1);
    job.run(&connectors(&memory)).await.unwrap();
    assert_eq!(memory.rows("t").unwrap().num_rows(), 1);
}
