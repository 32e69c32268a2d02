//! The outcomes of a conformance run, and their matrix of case groups by backend.

use std::fmt;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Outcome {
    Passed,
    Failed,
    Unsupported,
    #[serde(rename = "not run")]
    NotRun,
}

const OUTCOMES: [(Outcome, &str); 4] = [
    (Outcome::Passed, "passed"),
    (Outcome::Failed, "failed"),
    (Outcome::Unsupported, "unsupported"),
    (Outcome::NotRun, "not run"),
];

#[derive(Serialize, Deserialize)]
pub(crate) struct Backend {
    pub(crate) name: String,
    pub(crate) kind: String,
    #[serde(default, skip_serializing)]
    pub(crate) capabilities: Value,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CaseResult {
    pub(crate) backend: Backend,
    case: String,
    pub(crate) outcome: Outcome,
    reason: String,
}

pub(crate) struct Results {
    pub(crate) cases: Vec<CaseResult>,
}

impl Results {
    pub(crate) fn read(report: &Path) -> Result<Self> {
        let mut cases: Vec<CaseResult> =
            std::fs::read_to_string(report)?.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
        cases.sort_by(|left, right| (&left.backend.name, &left.case).cmp(&(&right.backend.name, &right.case)));
        Ok(Self { cases })
    }

    /// Each backend's cases.
    pub(crate) fn by_backend(&self) -> impl Iterator<Item = &[CaseResult]> {
        self.cases.chunk_by(|left, right| left.backend.name == right.backend.name)
    }

    pub(crate) fn to_json(&self) -> Value {
        let totals = OUTCOMES.map(|(outcome, label)| (label.replace(' ', "_"), json!(count(&self.cases, outcome))));
        Value::Object(totals.into_iter().chain([("cases".to_owned(), json!(self.cases))]).collect())
    }
}

fn count<'a>(cases: impl IntoIterator<Item = &'a CaseResult>, outcome: Outcome) -> usize {
    cases.into_iter().filter(|case| case.outcome == outcome).count()
}

fn group(case: &CaseResult) -> &str {
    case.case.split("::").next().unwrap_or_default()
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups: std::collections::BTreeSet<&str> = self.cases.iter().map(group).collect();
        let mut columns =
            vec![["", ""].into_iter().chain(groups.iter().copied()).map(str::to_owned).collect::<Vec<_>>()];
        for cases in self.by_backend() {
            let cell = |name: &&str| {
                OUTCOMES
                    .map(|(outcome, _)| count(cases.iter().filter(|case| group(case) == *name), outcome).to_string())
                    .join("/")
            };
            let heading = [cases[0].backend.name.clone(), format!("({})", cases[0].backend.kind)];
            columns.push(heading.into_iter().chain(groups.iter().map(cell)).collect());
        }
        writeln!(f, "Each cell is passed/failed/unsupported/not run.\n")?;
        for row in 0..groups.len() + 2 {
            let cells = columns
                .iter()
                .map(|column| format!("{:1$}", column[row], column.iter().map(String::len).max().unwrap_or(0)));
            writeln!(f, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        writeln!(f)?;
        for case in self.cases.iter().filter(|case| case.outcome == Outcome::Failed) {
            writeln!(f, "failed: {}::{}", case.backend.name, case.case)?;
        }
        f.write_str(&OUTCOMES.map(|(outcome, label)| format!("{} {label}", count(&self.cases, outcome))).join(", "))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn results(outcomes: &[(&str, &str)]) -> Results {
        let case = |(backend, outcome): &(&str, &str)| {
            let case = json!({"backend": {"name": backend, "kind": "real"}, "case": "keys::a", "outcome": outcome, "reason": ""});
            serde_json::from_value(case).unwrap()
        };
        Results { cases: outcomes.iter().map(case).collect() }
    }

    #[test]
    fn the_four_outcomes_are_kept_apart() {
        let text =
            results(&[("a", "passed"), ("a", "unsupported"), ("a", "unsupported"), ("b", "failed"), ("b", "not run")])
                .to_string();
        assert!(text.contains("keys  1/0/2/0  0/1/0/1"), "{text}");
        assert!(text.ends_with("failed: b::keys::a\n1 passed, 1 failed, 2 unsupported, 1 not run"), "{text}");
    }
}
