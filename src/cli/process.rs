//! The life of the process: its arguments, its threads, its signals and its exit code.

use std::ffi::OsString;
use std::io::{self, Write as _};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};
use std::time::Duration;

use clap::{ArgMatches, FromArgMatches};
use futures::FutureExt;
use futures::future::OptionFuture;
use merge_core::{Counts, Error, ErrorKind, Result, Status};
use serde_json::json;
use tokio::sync::Notify;

use super::args::{Cli, Command, completions, definition};
use super::output::{self, print};
use super::progress::Bar;
use super::signals::{INTERRUPTED, Signals};
use super::tasks::{alter, erase, history, status, undo, verify};
use super::trace::{Warnings, quieten_caught_panics, trace};
use super::{check, infer, memory, read, rejects};
use crate::connectors::{Answer, Connectors};
use crate::job::{Job, json_schema};

/// Runs the command on the process's arguments. It starts its own runtime, so call it from a plain `main`.
///
/// The exit code is 0 for success, 1 for a failed write or read, 2 for wrong usage, 3 for a table that is too old or
/// differs from its input, 130 after Ctrl-C and 143 after SIGTERM.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     mergesink::cli::main(mergesink::Connectors::new())
/// }
/// ```
pub fn main(connectors: Connectors) -> ExitCode {
    main_with(std::env::args_os().collect(), connectors)
}

/// The same on other arguments than the process's. The first is the command's name.
#[doc(hidden)]
pub fn main_with(arguments: Vec<OsString>, connectors: Connectors) -> ExitCode {
    let parsed = definition(&connectors)
        .try_get_matches_from(arguments)
        .and_then(|matches| Ok((Cli::from_arg_matches(&matches)?, matches)));
    let (cli, matches) = match parsed {
        Ok(parsed) => parsed,
        // The message quotes the argument.
        Err(wrong) if wrong.use_stderr() => {
            let _ = io::stderr().write_all(output::lines(&wrong.to_string()).as_bytes());
            return ExitCode::from(2);
        }
        Err(help) => {
            return output::printed(help.print()).map_or_else(|error| fail(&error, false), |()| ExitCode::SUCCESS);
        }
    };
    let warnings = trace(cli.verbose);
    if cli.verbose == 0 {
        quieten_caught_panics();
    }
    let wants_json = matches.subcommand().is_some_and(|(_, own)| matches!(own.try_get_one("json"), Ok(Some(true))));
    let runtime = match cli.resources.start_threads() {
        Ok(runtime) => runtime,
        Err(error) => return fail(&error, wants_json),
    };
    let finished = runtime.block_on(
        Invocation {
            cli,
            matches,
            wants_json,
            connectors,
            warnings,
            ends_by_itself: Notify::new(),
            stop: Notify::new(),
        }
        .run_until_interrupted(),
    );
    if !matches!(finished, Ok(Ok(_))) {
        runtime.block_on(let_cleanup_finish());
    }
    let code = match finished {
        Ok(Ok(code)) => code,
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

/// One run of the command.
struct Invocation {
    cli: Cli,
    matches: ArgMatches,
    wants_json: bool,
    connectors: Connectors,
    warnings: Warnings,
    /// Told once a stream or a check of writes has begun, and when that is to end.
    ends_by_itself: Notify,
    stop: Notify,
}

impl Invocation {
    /// The command's result, or the exit code of the signal that interrupted it. A stream and a check of writes end by
    /// themselves after the first signal, and only a second one interrupts them.
    async fn run_until_interrupted(&self) -> Result<Result<ExitCode>, ExitCode> {
        let interrupted = async {
            let Ok(mut signals) = Signals::catch() else { return std::future::pending().await };
            let code = signals.next().await;
            if self.ends_by_itself.notified().now_or_never().is_none() {
                return code;
            }
            self.stop.notify_one();
            signals.next().await
        };
        let wants_json = self.wants_json;
        let watch = |limit| {
            memory::keep_to_limit(limit);
            memory::watch(limit, move |error| {
                fail(&error, wants_json);
                std::process::exit(1)
            })
        };
        let outgrown = OptionFuture::from(self.cli.resources.memory_limit.map(watch));
        // A signal that has ended the producer too goes before the end of its pipe.
        tokio::select! {
            biased;
            code = interrupted => Err(code),
            Some(Ok(error)) = outgrown => Ok(Err(error)),
            result = self.run() => Ok(result),
        }
    }

    async fn run(&self) -> Result<ExitCode> {
        let Self { connectors, matches, .. } = self;
        if let Some((name, own)) = matches.subcommand()
            && let Some(subcommand) = connectors.subcommands.iter().find(|known| known.definition.get_name() == name)
        {
            return self.print((subcommand.run)(own.clone(), connectors).await?).await.map(|()| ExitCode::SUCCESS);
        }
        let done = match Command::from_arg_matches(matches)
            .map_err(|error| Error::new(ErrorKind::Usage, error.to_string()))?
        {
            Command::Write(arguments) => self.run_job(arguments.into_job(connectors)?).await,
            Command::Replicate(arguments) => self.run_job(arguments.into_job()?).await,
            Command::Run(arguments) if arguments.verify => return self.verify(arguments.into_job(connectors)?).await,
            Command::Verify(arguments) => return self.verify(arguments.into_job(connectors)?).await,
            Command::Alter(arguments) => self.print(alter::run(arguments, connectors).await?).await,
            Command::Erase(arguments) => self.print(erase::run(arguments, connectors, !self.wants_json).await?).await,
            Command::JobSchema => print(format!("{:#}\n", json_schema(connectors))).await,
            Command::Run(arguments) => self.run_job(arguments.into_job(connectors)?).await,
            Command::Undo(arguments) => self.print(undo::run(arguments, connectors, &self.warnings).await?).await,
            Command::Infer(arguments) => infer::run(arguments, self.cli.verbose == 0).await,
            Command::Rejects(arguments) => rejects::run(arguments).await,
            Command::Read(arguments) => read::run(arguments, connectors).await,
            Command::Check(arguments) if arguments.write => return self.check_writes(arguments).await,
            Command::Check(arguments) => self.print(check::reach(arguments, connectors).await?).await,
            Command::Completions { shell } => print(completions(shell, connectors)).await,
            Command::History(arguments) => self.print(history::run(arguments, connectors).await?).await,
            Command::Status(arguments) => {
                let (answer, is_too_old) = status::run(arguments, connectors).await?;
                return self.print(answer).await.map(|()| ExitCode::from(if is_too_old { 3 } else { 0 }));
            }
        };
        done.map(|()| ExitCode::SUCCESS)
    }

    async fn check_writes(&self, arguments: check::Arguments) -> Result<ExitCode> {
        self.ends_by_itself.notify_one();
        let was_stopped = AtomicBool::new(false);
        let stop = self.stop.notified().map(|()| was_stopped.store(true, Ordering::Relaxed));
        let (answer, is_well) = check::prove_writes(arguments, &self.connectors, stop).await?;
        self.print(answer).await?;
        Ok(if was_stopped.into_inner() { INTERRUPTED } else { u8::from(!is_well) }.into())
    }

    fn within_memory(&self, job: Job) -> Job {
        let memory_limit = self.cli.resources.memory_limit;
        if job.options.is_stream() {
            memory::return_freed_memory_soon();
        } else if memory_limit.is_none() {
            memory::keep_freed_buffers();
        }
        Job { memory_limit, ..job }
    }

    async fn verify(&self, job: Job) -> Result<ExitCode> {
        let (answer, is_equal) = verify::run(self.within_memory(job), &self.connectors).await?;
        self.print(answer).await.map(|()| ExitCode::from(if is_equal { 0 } else { 3 }))
    }

    async fn run_job(&self, job: Job) -> Result<()> {
        let job = self.within_memory(job);
        if job.options.is_stream() {
            self.ends_by_itself.notify_one();
        }
        let bar = Arc::new(Bar::new(self.cli.verbose == 0 && !job.options.is_stream()));
        let report = job.with_progress(bar.clone()).run_until(&self.connectors, self.stop.notified()).await;
        let steps = bar.finish();
        if !self.wants_json && !steps.is_empty() {
            print(output::lines(&steps)).await?;
        }
        let report = report?;
        let text = report.lines().iter().map(|line| output::line(line)).collect();
        let mut json = json!(report);
        json["warnings"] = json!(self.warnings.all());
        self.print(Answer { json, text }).await.map_err(|error| {
            let applied =
                report.tables.iter().map(|table| &table.report).filter(|report| report.status == Status::Applied);
            applied.fold(error, |error, report| {
                error
                    .with_remedy("only the report is lost, so do not repeat the write without a batch id")
                    .with_committed(&report.table, Counts::new(report.inserted, report.updated, report.deleted))
            })
        })
    }

    async fn print(&self, answer: Answer) -> Result<()> {
        print(if self.wants_json { output::json(answer.json) } else { output::lines(&answer.text) }).await
    }
}

/// Waits a little for the tasks that are left. A write that was dropped may still be cancelling its query and closing its session.
async fn let_cleanup_finish() {
    let metrics = tokio::runtime::Handle::current().metrics();
    for _ in (0..300).take_while(|_| metrics.num_alive_tasks() > 0) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Reports the error, unless another thread has reported one.
fn fail(error: &Error, wants_json: bool) -> ExitCode {
    static REPORT: Once = Once::new();
    REPORT.call_once(|| report(error, wants_json));
    ExitCode::from(if error.kind() == ErrorKind::Usage { 2 } else { 1 })
}

fn report(error: &Error, wants_json: bool) {
    let _ = io::stderr().write_all(output::line(&format!("error: {error}")).as_bytes());
    if wants_json {
        let committed: Vec<&str> = error.committed_tables().collect();
        let details = json!({"kind": error.kind(), "message": error.to_string(), "table": error.table(), "column": error.column(), "committed": committed});
        let _ = io::stdout().write_all(output::json(json!({"error": details})).as_bytes());
    }
}
