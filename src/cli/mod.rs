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
mod output;
mod print_rows;
mod rejects;
mod resources;
mod settling;
mod signals;
mod spellings;
mod stream;
mod stream_flags;
mod summary;
mod watched;
mod write_flags;

use std::io::{self, Write as _};
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser};
use futures::FutureExt;
use merge_core::{Counts, Error, ErrorKind, Result, Status};
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;

use self::args::{Cli, Command};
use self::output::print;
use self::signals::Signals;
use self::stream::Stop;
use crate::Connectors;

/// Runs the command on the process's arguments. It starts its own runtime, so call it from a plain `main`.
///
/// The exit code is 0 for success, 1 for a failed write or read, 2 for wrong usage, 130 after Ctrl-C and
/// 143 after SIGTERM.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     mergesink::cli::main(mergesink::Connectors::new())
/// }
/// ```
pub fn main(connectors: Connectors) -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // The message quotes the argument.
        Err(wrong) if wrong.use_stderr() => {
            let _ = io::stderr().write_all(output::lines(&wrong.to_string()).as_bytes());
            return ExitCode::from(2);
        }
        Err(help) => {
            return output::printed(help.print()).map_or_else(|error| fail(&error, false), |()| ExitCode::SUCCESS);
        }
    };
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
    if !matches!(finished, Ok(Ok(()))) {
        runtime.block_on(let_cleanup_finish());
    }
    let code = match finished {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(error)) => fail(&error, wants_json),
        Err(code) => {
            let _ = writeln!(io::stderr(), "interrupted: each table is as it was, unless its commit had begun");
            code
        }
    };
    // Lets work under way remove its files, without waiting for ever on a pipe.
    runtime.shutdown_timeout(Duration::from_secs(5));
    code
}

/// The command's result, or the exit code of the signal that interrupted it. A stream ends by itself after the first
/// signal, and only a second one interrupts it.
async fn run_until_interrupted(cli: Cli, connectors: &Connectors) -> Result<Result<()>, ExitCode> {
    let (ask_to_stop, stop) = watch::channel(false);
    let is_stream = Notify::new();
    let interrupted = async {
        let Ok(mut signals) = Signals::catch() else { return std::future::pending().await };
        let code = signals.next().await;
        if is_stream.notified().now_or_never().is_none() {
            return code;
        }
        ask_to_stop.send_replace(true);
        signals.next().await
    };
    // A signal that has ended the producer too goes before the end of its pipe.
    tokio::select! {
        biased;
        code = interrupted => Err(code),
        result = run(cli, connectors, &is_stream, &stop) => Ok(result),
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
    let answer =
        |(outcome, text): (Value, String)| print(if wants_json { output::json(outcome) } else { output::lines(&text) });
    let job = match cli.command {
        Command::Write(arguments) => arguments.into_job()?,
        Command::Run(arguments) => job_file::load(&arguments)?,
        Command::Infer(input) => return print(output::escaped_json(&input.infer(cli.verbose == 0).await?)).await,
        Command::Rejects(arguments) => {
            let lines = spawn_blocking(move || rejects::run(&arguments)).await??;
            return print(output::data(&lines).into_owned()).await;
        }
        Command::Read(arguments) => return print_rows::run(arguments, connectors).await,
        Command::Check(arguments) => return answer(check::run(arguments, connectors).await?).await,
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
            return print(String::from_utf8_lossy(&script).into_owned()).await;
        }
        #[cfg(feature = "delta")]
        Command::Compact(arguments) => return answer(compact::run(arguments).await?).await,
        #[cfg(feature = "kinetica")]
        Command::Kinetica(arguments) => return answer(kinetica::run(*arguments).await?).await,
    };
    job.validate()?;
    let mut outcome = json!({});
    #[cfg(feature = "kinetica")]
    if !job.loads.is_empty() {
        let (server, mut loads) = (kinetica::open(&job.to, &job.options).await?, Vec::new());
        for task in &job.loads {
            let (load, text) = task.run(&server).await?;
            if !wants_json {
                print(output::lines(&text)).await?;
            }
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
    answer((outcome, summary::describe(&tables, job.stream.is_some()))).await.map_err(|error| {
        let applied = tables.iter().map(|table| &table.report).filter(|report| report.status == Status::Applied);
        applied.fold(error, |error, report| {
            error
                .with_remedy("only the report is lost, so do not repeat the write without a batch id")
                .with_committed(&report.table, Counts::new(report.inserted, report.updated, report.deleted))
        })
    })
}

fn fail(error: &Error, wants_json: bool) -> ExitCode {
    let _ = io::stderr().write_all(output::line(&format!("error: {error}")).as_bytes());
    if wants_json {
        let committed: Vec<&str> = error.committed_tables().collect();
        let details = json!({"kind": error.kind(), "message": error.to_string(), "table": error.table(), "column": error.column(), "committed": committed});
        let _ = io::stdout().write_all(output::json(json!({"error": details})).as_bytes());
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
    let lines = tracing_subscriber::fmt::layer().with_writer(|| output::Trace).with_ansi(false).with_target(false);
    let lines = match verbosity {
        0 => lines.without_time().boxed(),
        _ => lines.with_timer(tracing_subscriber::fmt::time::uptime()).with_span_events(FmtSpan::CLOSE).boxed(),
    };
    // A binary that has set up its own tracing keeps it.
    let _ = tracing_subscriber::registry().with(lines).with(targets).try_init();
}
