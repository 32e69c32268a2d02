//! Builds a release, installs its peers, and runs a benchmark of `bench/`.

use anyhow::Result;

use crate::process::{cargo, run as check, target_folder};
use crate::python::{Python, link_module};
use crate::{packages, rest_catalog, test};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Which benchmark
    #[arg(value_enum, default_value_t = Benchmark::Delta)]
    benchmark: Benchmark,
    /// How many runs to take the median of
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Of `delta` and `memory`, only the cases whose name holds this text
    #[arg(long, value_name = "PATTERN")]
    case: Option<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Benchmark {
    /// Merges into Delta tables, beside delta-rs, Sail and DuckLake
    Delta,
    /// The same feeds into Iceberg tables, beside our own on Delta, pyiceberg and DuckDB
    Iceberg,
    /// Delta on MinIO behind 30 ms of latency, beside delta-rs
    ObjectStore,
    /// Ten times the table, and a feed larger than memory
    Scale,
    /// Ten times the rows, columns, files, commits and tables
    Growth,
    /// The peak of writes that are four times their memory limit
    Memory,
    /// A thousand small merges into one table
    SmallMerges,
    /// A write and an idle stream, after 200 files and after 20,000
    Record,
    /// A feed that is in order, with and without --in-order
    Order,
    /// Expressions, a look-up beside DuckDB, and the memory of verify
    Shaping,
    /// A merge handed to Sail, beside the same MERGE typed into it
    Cluster,
    /// A large CSV file, beside Polars
    CsvLoad,
    /// PostgreSQL, MariaDB and SQLite, beside their own shells
    Databases,
    /// PostgreSQL as a source, beside ConnectorX and pg_recvlogical
    Sources,
    /// The Python package, beside the command, deltalake and pandas
    Python,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    packages::install()?;
    let python = Python::install()?;
    if arguments.benchmark == Benchmark::Python {
        check(&mut cargo("build --release --all-features --package mergesink --package mergesink-python"))?;
        link_module("release")?;
    } else {
        check(&mut cargo("build --release --all-features"))?;
    }
    python.add("bench/requirements.txt")?;
    let script = match arguments.benchmark {
        Benchmark::Delta => Python::install_duckdb().map(|_| "bench/delta.py")?,
        Benchmark::Iceberg => Python::install_duckdb().map(|_| "bench/iceberg.py")?,
        Benchmark::ObjectStore => "bench/object_store.py",
        Benchmark::Scale => "bench/scale.py",
        Benchmark::Growth => "bench/growth.py",
        Benchmark::Memory => "bench/memory.py",
        Benchmark::SmallMerges => "bench/small_merges.py",
        Benchmark::Record => "bench/record.py",
        Benchmark::Order => "bench/order.py",
        Benchmark::Shaping => "bench/shaping.py",
        Benchmark::Cluster => "bench/cluster.py",
        Benchmark::CsvLoad => "bench/csv_load.py",
        Benchmark::Databases => "bench/databases.py",
        Benchmark::Sources => "bench/sources.py",
        Benchmark::Python => "bench/frames.py",
    };
    let servers = matches!(
        arguments.benchmark,
        Benchmark::Databases
            | Benchmark::Memory
            | Benchmark::ObjectStore
            | Benchmark::Order
            | Benchmark::Sources
            | Benchmark::Python
    )
    .then(|| test::AllServers::start(&python, false))
    .transpose()?;
    let catalog = (arguments.benchmark == Benchmark::Iceberg).then(rest_catalog::start).transpose()?;
    let mut command = python.command();
    command.envs(catalog.iter().flat_map(|catalog| catalog.environment.clone()));
    command
        .env("PYTHONPATH", "python")
        .arg(script)
        .args(["release/mergesink", "bench"].map(|path| target_folder().join(path)));
    command
        .arg(arguments.runs.to_string())
        .args(arguments.case.iter().filter(|_| matches!(arguments.benchmark, Benchmark::Delta | Benchmark::Memory)));
    check(command.envs(servers.iter().flat_map(test::AllServers::environment)))
}
