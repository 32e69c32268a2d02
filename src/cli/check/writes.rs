//! `mergesink check --write`: runs the conformance cases on a user's own account.

use std::io::{self, IsTerminal, Write as _};

use indicatif::{ProgressBar, ProgressStyle};
use merge_core::conformance::{AccountCheck, CaseResult};
use merge_core::{Error, Result};
use serde_json::json;

use super::arguments::Arguments;
use crate::connectors::{Answer, Connectors, scheme};

const OUTCOMES: [&str; 4] = ["passed", "failed", "unsupported", "not run"];

/// The report, and whether all went well. Once told to `stop`, it only removes what it has made.
pub(crate) async fn prove_writes(
    arguments: Arguments,
    connectors: &Connectors,
    stop: impl Future<Output = ()>,
) -> Result<(Answer, bool)> {
    let open = connectors.find(&arguments.url)?.open_scratch;
    let open = open
        .ok_or_else(|| Error::unsupported("this connector has no scratch places", "run its own conformance tests"))?;
    let check = AccountCheck::new(open(arguments.url.clone(), arguments.destination.parse()?).await?);

    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} cases {elapsed}");
    let bar = ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let progress = |done: usize, count: usize| {
        bar.set_length(count as u64);
        bar.set_position(done as u64);
        if !io::stderr().is_terminal() && done.is_multiple_of(50) {
            let _ = writeln!(io::stderr(), "{done} of {count} cases");
        }
    };
    let stopping = async {
        stop.await;
        bar.suspend(|| drop(writeln!(io::stderr(), "removing the scratch tables; Ctrl-C again leaves them")));
        check.stop();
        std::future::pending().await
    };
    let results = tokio::select! {
        results = check.run(arguments.cases.as_deref().unwrap_or_default(), progress) => results,
        never = stopping => never,
    };
    bar.finish_and_clear();
    let (results, left) = (results?, check.left_behind());
    let is_well = left.is_empty() && results.iter().all(|result| result.outcome != "failed");
    Ok((report(scheme(&arguments.url).unwrap_or("file"), &results, &left), is_well))
}

/// It is meant for a bug report, and so has no more of the URL than its scheme.
fn report(scheme: &str, results: &[CaseResult], left: &[String]) -> Answer {
    let (version, platform) =
        (env!("CARGO_PKG_VERSION"), format!("{} {}", std::env::consts::OS, std::env::consts::ARCH));
    let counts = OUTCOMES.map(|outcome| (outcome, results.iter().filter(|result| result.outcome == outcome).count()));
    let mut text = format!("mergesink {version} on {platform}, writing to a `{scheme}:` destination\n");
    for CaseResult { case, reason, .. } in results.iter().filter(|result| result.outcome == "failed") {
        text += &format!("failed: {case}\n  {}\n", reason.replace('\n', "\n  "));
    }
    if !left.is_empty() {
        text += &format!("could not be removed: {}\n", left.join(", "));
    }
    text += &(counts.map(|(outcome, count)| format!("{count} {outcome}")).join(", ") + "\n");
    let counts: serde_json::Map<_, _> =
        counts.into_iter().map(|(outcome, count)| (outcome.replace(' ', "_"), count.into())).collect();
    let json = json!({"version": version, "platform": platform, "scheme": scheme, "counts": counts, "cases": results, "left_behind": left});
    Answer { json, text }
}
