//! The `mergesink` command, as a function, so that another binary can offer it with its own connectors.

mod args;
mod check;
#[cfg(feature = "delta")]
mod compact;
mod entry;
mod feed;
mod input_flags;
mod job;
mod job_file;
#[cfg(feature = "kinetica")]
mod kinetica;
mod print_rows;
mod rejects;
mod resources;
mod spellings;
mod stream;
mod stream_flags;
mod summary;
mod watched;
mod write_flags;

use std::io::{self, IsTerminal, Write as _};
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser};
use merge_core::{Error, ErrorKind, Result};
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;

use self::args::{Cli, Command};
use self::stream::Stop;
use crate::Connectors;

/// Runs the command on the process's arguments. It starts its own runtime, so call it from a plain `main`.
///
/// The exit code is 0 for success, 1 for a failed write or read, 2 for wrong usage and 130 after Ctrl-C.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     mergesink::cli::main(mergesink::Connectors::new())
/// }
/// ```
pub fn main(connectors: Connectors) -> ExitCode {
    let cli = Cli::parse();
    trace(cli.verbose);
    if cli.verbose == 0 {
        quieten_caught_panics();
    }
    let wants_json = cli.command.wants_json();
    let runtime = match cli.resources.start_threads() {
        Ok(runtime) => runtime,
        Err(error) => return fail(&error, wants_json),
    };
    let finished = runtime.block_on(run_until_interrupted(cli, &connectors));
    if !matches!(finished, Some(Ok(()))) {
        runtime.block_on(let_cleanup_finish());
    }
    let code = match finished {
        Some(Ok(())) => ExitCode::SUCCESS,
        Some(Err(error)) => fail(&error, wants_json),
        None => {
            let _ = writeln!(io::stderr(), "interrupted: each table is as it was, unless its commit had begun");
            ExitCode::from(130)
        }
    };
    // Lets work under way remove its files, without waiting for ever on a pipe.
    runtime.shutdown_timeout(Duration::from_secs(5));
    code
}

/// A stream ends by itself after the first Ctrl-C or SIGTERM. Only a second one interrupts it.
async fn run_until_interrupted(cli: Cli, connectors: &Connectors) -> Option<Result<()>> {
    let (ask_to_stop, stop) = watch::channel(false);
    let is_stream = Notify::new();
    let interrupted = async {
        tokio::select! {
            () = is_stream.notified() => {}
            Ok(()) = tokio::signal::ctrl_c() => return,
        }
        end_signal().await;
        ask_to_stop.send_replace(true);
        end_signal().await;
    };
    tokio::select! {
        result = run(cli, connectors, &is_stream, &stop) => Some(result),
        () = interrupted => None,
    }
}

async fn end_signal() {
    #[cfg(unix)]
    let terminated =
        async { tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate()).ok()?.recv().await };
    #[cfg(not(unix))]
    let terminated = async { None };
    tokio::select! {
        Ok(()) = tokio::signal::ctrl_c() => {}
        Some(()) = terminated => {}
        else => std::future::pending().await,
    }
}

/// A write that was dropped may still be cancelling its query and closing its session.
async fn let_cleanup_finish() {
    let metrics = tokio::runtime::Handle::current().metrics();
    for _ in (0..300).take_while(|_| metrics.num_alive_tasks() > 0) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

async fn run(cli: Cli, connectors: &Connectors, is_stream: &Notify, stop: &Stop) -> Result<()> {
    let wants_json = cli.command.wants_json();
    let answer = |(outcome, text): (Value, String)| print(&if wants_json { format!("{outcome}\n") } else { text });
    let job = match cli.command {
        Command::Write(arguments) => arguments.into_job()?,
        Command::Run(arguments) => job_file::load(&arguments)?,
        Command::Infer(input) => return input.infer(cli.verbose == 0).await.map(|definition| print(&definition)),
        Command::Rejects { path, file } => {
            return spawn_blocking(move || rejects::recover(&path, file.as_deref())).await?.map(|lines| print(&lines));
        }
        Command::Read(arguments) => return print_rows::run(arguments, connectors).await,
        Command::Check(arguments) => return check::run(arguments, connectors).await.map(answer),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            // The flag itself also takes their other names, and suggests the nearest.
            let with_modes =
                |write: clap::Command| write.mut_arg("mode", |mode| mode.value_parser(write_flags::MODE_NAMES));
            clap_complete::generate(
                shell,
                &mut Cli::command().mut_subcommand("write", with_modes),
                "mergesink",
                &mut script,
            );
            print(&String::from_utf8_lossy(&script));
            return Ok(());
        }
        #[cfg(feature = "delta")]
        Command::Compact(arguments) => return compact::run(arguments).await.map(answer),
        #[cfg(feature = "kinetica")]
        Command::Kinetica(arguments) => return kinetica::run(*arguments).await.map(answer),
    };
    job.validate()?;
    let mut outcome = json!({});
    #[cfg(feature = "kinetica")]
    if !job.loads.is_empty() {
        let (server, mut loads) = (kinetica::open(&job.to, &job.options).await?, Vec::new());
        for task in &job.loads {
            let (load, text) = task.run(&server).await?;
            print(if wants_json { "" } else { &text });
            loads.push(load);
        }
        outcome["loads"] = loads.into();
    }
    if job.stream.is_some() {
        is_stream.notify_one();
    }
    let sink = cli.resources.limit(connectors.open(&job.to, job.options.clone()).await?);
    let tables = job.run(sink, cli.verbose == 0, stop).await.map_err(|error| match error.remedy() {
        Some(remedy)
            if error.kind() == ErrorKind::Unsupported
                && job.options.contains_key("engine")
                && !remedy.contains("`engine`") =>
        {
            let remedy = format!("{remedy}, or try without the option `engine`");
            error.with_remedy(remedy)
        }
        _ => error,
    })?;
    outcome["tables"] = json!(tables);
    answer((outcome, summary::describe(&tables, job.stream.is_some())));
    Ok(())
}

/// The work is done, and a closed pipe must not make it look failed.
fn print(text: &str) {
    let _ = io::stdout().write_all(text.as_bytes());
}

fn fail(error: &Error, wants_json: bool) -> ExitCode {
    let _ = writeln!(io::stderr(), "error: {error}");
    if wants_json {
        let committed: Vec<&str> = error.committed_tables().collect();
        let details = json!({"kind": error.kind(), "message": error.to_string(), "table": error.table(), "column": error.column(), "committed": committed});
        let _ = writeln!(io::stdout(), "{}", json!({"error": details}));
    }
    ExitCode::from(if error.kind() == ErrorKind::Usage { 2 } else { 1 })
}

/// A panic on a worker thread comes back as an error, which says the same without a backtrace.
fn quieten_caught_panics() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if std::thread::current().name() == Some("main") {
            print(panic);
        }
    }));
}

/// Other libraries' events stay out unless asked for: they repeat what our errors say.
fn trace(verbosity: u8) {
    let ours = if verbosity == 0 { LevelFilter::WARN } else { LevelFilter::DEBUG };
    let others = if verbosity > 1 { LevelFilter::INFO } else { LevelFilter::OFF };
    let targets =
        Targets::new().with_default(others).with_targets(["merge", "connector_"].map(|prefix| (prefix, ours)));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false);
    let lines = match verbosity {
        0 => lines.without_time().boxed(),
        _ => lines.with_timer(tracing_subscriber::fmt::time::uptime()).with_span_events(FmtSpan::CLOSE).boxed(),
    };
    // A binary that has set up its own tracing keeps it.
    let _ = tracing_subscriber::registry().with(lines).with(targets).try_init();
}
