//! Lists every test of the suite, and decides each one's outcome.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::arrival::{self, Clock};
use super::case::{Case, CaseFile};
use super::grid::DefaultTypes;
use super::harness::{Harness, HarnessResult};
use super::judge::{Need, Place, expect_refusal};
use super::{faults, generated, random, record};
use crate::contract::{Capabilities, Feature, Limits};
use crate::spec::Mode;

macro_rules! case_files {
    ($($group:literal),+) => { &[$(($group, include_str!(concat!("../../cases/", $group, ".toml")))),+] };
}

pub(super) const CASE_FILES: &[(&str, &str)] = case_files!(
    "modes",
    "markers",
    "keys",
    "columns",
    "values",
    "identity",
    "history",
    "once",
    "record",
    "order",
    "event_time",
    "arrival",
    "adoption",
    "repair",
    "logs",
    "shifts",
    "partial",
    "snapshots",
    "drift",
    "bad_rows",
    "guards",
    "spellings"
);
const TYPES: &str = include_str!("../../cases/types.toml");
const NAMES: &str = include_str!("../../cases/names.toml");

/// A deadlock must fail its case, not hang the run.
const TIME_LIMIT: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub(super) enum Outcome {
    Passed,
    Failed(String),
    /// The destination does not declare what the case needs, and was seen to refuse it.
    Unsupported(String),
    NotRun(String),
}

impl Outcome {
    pub(super) fn label(&self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed(_) => "failed",
            Self::Unsupported(_) => "unsupported",
            Self::NotRun(_) => "not run",
        }
    }

    pub(super) fn reason(&self) -> &str {
        match self {
            Self::Passed => "",
            Self::Failed(reason) | Self::Unsupported(reason) | Self::NotRun(reason) => reason,
        }
    }
}

type Body = Box<dyn Fn(Place, Capabilities) -> BoxFuture<'static, HarnessResult<()>> + Send + Sync>;

pub(super) struct Test {
    /// `GROUP::CASE`.
    pub(super) name: String,
    needs: Vec<Need>,
    body: Body,
}

/// The tests of case files, each given as its group and its text.
pub(super) fn of_files(files: &[(&str, &str)]) -> HarnessResult<Vec<Test>> {
    let mut tests = Vec::new();
    for (group, text) in files {
        let file: CaseFile = toml::from_str(text).map_err(|error| format!("cases/{group}.toml: {error}"))?;
        tests.extend(Test::of_cases(group, file.case, &file.types)?);
    }
    Ok(tests)
}

pub(super) fn tests(seed: u64) -> HarnessResult<Vec<Test>> {
    let mut tests = of_files(CASE_FILES)?;
    let type_tests = Test::of_cases("types", generated::type_cases(TYPES, &Limits::default())?, &DefaultTypes::new())?;
    tests.extend(type_tests.into_iter().enumerate().map(|(position, test)| {
        let within_limits = move |place, capabilities: Capabilities| async move {
            generated::type_cases(TYPES, capabilities.limits())?[position].play(&DefaultTypes::new(), place).await
        };
        Test { body: Box::new(move |place, capabilities| within_limits(place, capabilities).boxed()), ..test }
    }));
    tests.extend(Test::of_cases("names", generated::name_cases(NAMES)?, &DefaultTypes::new())?);

    use Mode::{Append, Cdc, InsertMissing, Merge, Overwrite, OverwriteByKey, Type1, Type1Identity, Type2};
    let plain = [Append, Overwrite, OverwriteByKey, InsertMissing, Type1, Type1Identity, Type2, Cdc, Merge]
        .map(|mode| (mode, false));
    tests.extend(plain.into_iter().chain([Type1, Type2, Cdc, Merge].map(|mode| (mode, true))).map(
        |(mode, is_rough)| {
            let needs = [
                (Feature::StoredRows, is_rough || matches!(mode, Type1Identity | Type2)),
                (Feature::Snapshots, is_rough),
            ];
            Test {
                name: format!("random::{}{}", if is_rough { "rough_" } else { "" }, mode.to_string().replace('-', "_")),
                needs: needs.into_iter().filter(|need| need.1).map(|need| Need::Feature(need.0)).collect(),
                body: Box::new(move |place, capabilities| {
                    async move { random::check(&place.harness, &capabilities, mode, is_rough, seed).await }.boxed()
                }),
            }
        },
    ));
    use Clock::{Arrival, Days, Sequence, Snapshots};
    let shuffled = [(Cdc, Sequence), (Type1, Sequence), (Type2, Sequence), (Type2, Days), (Type2, Snapshots)];
    let repaired = [
        (Append, Arrival),
        (Type1, Arrival),
        (Cdc, Arrival),
        (Cdc, Sequence),
        (Type2, Sequence),
        (Type2, Days),
        (Type2, Snapshots),
    ];
    let feeds = shuffled
        .map(|(mode, clock)| (mode, clock, false))
        .into_iter()
        .chain(repaired.map(|(mode, clock)| (mode, clock, true)));
    tests.extend(feeds.map(|feed @ (mode, clock, repairs)| {
        Test {
            name: format!(
                "{}::random_{}_by_{clock:?}",
                if repairs { "repair" } else { "arrival" },
                mode.to_string().replace('-', "_")
            )
            .to_lowercase(),
            needs: vec![Need::Feature(Feature::StoredRows), Need::Feature(Feature::Snapshots), Need::Record],
            body: Box::new(move |place, capabilities| {
                async move { arrival::check(&place.harness, &capabilities, feed, seed).await }.boxed()
            }),
        }
    }));
    tests.extend(faults::SCENARIOS.iter().map(|(name, needs, scenario)| Test {
        name: format!("faults::{name}"),
        needs: needs.iter().copied().map(Need::Feature).collect(),
        body: Box::new(|place, _| scenario(place)),
    }));
    tests.extend(record::SCENARIOS.iter().map(|(name, needs, scenario)| Test {
        name: format!("record::{name}"),
        needs: needs.iter().copied().map(Need::Feature).chain([Need::Record]).collect(),
        body: Box::new(|place, _| scenario(place)),
    }));
    Ok(tests)
}

impl Test {
    pub(super) fn of_cases(group: &str, cases: Vec<Case>, types: &DefaultTypes) -> HarnessResult<Vec<Self>> {
        let tests = cases.into_iter().map(|case| {
            let name = format!("{group}::{}", case.name);
            let mut needs = case.needs(types).map_err(|error| format!("{name}: {error}"))?;
            if ["record", "arrival", "adoption", "repair", "shifts"].contains(&group) {
                needs.push(Need::Record);
            }
            let shared = Arc::new((case, types.clone()));
            let body: Body = Box::new(move |place, _| {
                let shared = Arc::clone(&shared);
                async move { shared.0.play(&shared.1, place).await }.boxed()
            });
            Ok(Self { name, needs, body })
        });
        tests.collect()
    }

    /// The outcome, and the destination's capabilities if it could be opened.
    pub(super) async fn run(&self, harness: Arc<dyn Harness>) -> (Outcome, Option<Capabilities>) {
        if let Some(reason) = harness.unavailable() {
            return (Outcome::NotRun(reason), None);
        }
        let mut declared = None;
        let result = Place::with(&harness, async |place: Place| {
            let capabilities = declared.insert(place.sink().await?.capabilities()).clone();
            if let Some(need) = self.needs.iter().find(|need| !need.is_met_by(&capabilities)) {
                return expect_refusal(need, place)
                    .await
                    .map(|()| Outcome::Unsupported(format!("{need:?} is refused")));
            }
            tokio::time::timeout(TIME_LIMIT, (self.body)(place, capabilities)).await??;
            Ok(Outcome::Passed)
        })
        .await;
        let gap = harness.gaps().into_iter().find(|(case, _)| *case == self.name);
        let outcome = match (result, gap) {
            (Ok(outcome), None) => outcome,
            (Err(error), None) => Outcome::Failed(error.to_string()),
            (Err(_), Some((_, reason))) => Outcome::NotRun(reason.to_owned()),
            (Ok(_), Some((_, reason))) => {
                Outcome::Failed(format!("the case now passes, so take it off the harness's gaps ({reason})"))
            }
        };
        (outcome, declared)
    }
}
