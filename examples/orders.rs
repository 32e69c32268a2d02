//! Merges a change feed into a new Delta table and prints the table: `cargo run --example orders`.

#![allow(clippy::print_stdout)]

use futures::TryStreamExt;
use mergesink::Write;
use mergesink::arrow::util::pretty::pretty_format_batches;
use serde::Serialize;

#[derive(Serialize)]
struct Change {
    op: &'static str,
    id: i64,
    status: Option<&'static str>,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let lake = tempfile::tempdir()?;
    let sink = mergesink::open(&lake.path().to_string_lossy()).await?;

    let feed = [
        Change { op: "i", id: 1, status: Some("new") },
        Change { op: "i", id: 2, status: Some("new") },
        Change { op: "u", id: 1, status: Some("paid") },
        Change { op: "d", id: 2, status: None },
        Change { op: "i", id: 3, status: Some("new") },
    ];
    let orders = Write::cdc("orders").key(["id"]).op_column("op").batch_id("first-feed");
    let report = sink.write_rows(&orders, &feed).await?;
    println!("{} events left {} rows", report.tables[0].received, report.tables[0].inserted);

    let (_schema, rows) = sink.read("orders").await?;
    println!("{}", pretty_format_batches(&rows.try_collect::<Vec<_>>().await?)?);
    Ok(())
}
