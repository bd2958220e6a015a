//! Summary statistics of a run's outcomes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use serde_json::Value;

use crate::load::{Outcome, Run};
use crate::node::Reading;

impl Outcome {
    fn last(&self, field: &str) -> &Value {
        &self.answers[self.answers.len() - 1][field]
    }

    pub fn decision(&self) -> &str {
        self.last("decision").as_str().unwrap_or("no answer")
    }

    /// A `retry`, `fallback` or `pending` is not a decision.
    pub fn is_decided(&self) -> bool {
        ["allow", "deny"].contains(&self.decision())
    }

    /// Shed, deferred or never answered.
    fn is_unserved(&self) -> bool {
        !self.is_decided() && self.decision() != "retry"
    }

    fn admitted(&self) -> Option<&str> {
        self.last("person")["id"]
            .as_str()
            .filter(|_| self.decision() == "allow")
    }

    /// Staff are admitted as themselves, and strangers are not admitted.
    fn is_right(&self) -> bool {
        self.admitted() == self.approach.person.as_deref()
    }
}

impl Run {
    /// Engine seconds per approach.
    pub fn cost(&self) -> f64 {
        let busy = self.readings[self.readings.len() - 1].busy - self.readings[0].busy;
        busy / self.outcomes.len() as f64
    }

    /// Each stage's mean milliseconds per approach.
    pub fn stages(&self) -> BTreeMap<&str, f64> {
        let mut means = BTreeMap::new();
        for (name, spent) in self.outcomes.iter().flat_map(|outcome| &outcome.stages) {
            *means.entry(name.as_str()).or_default() += spent / self.outcomes.len() as f64;
        }
        means
    }

    /// The engine's utilisation over this part of the run.
    pub fn engine_use(&self, part: &Range<Duration>) -> f64 {
        let (first, last) = (self.reading_near(part.start), self.reading_near(part.end));
        (last.busy - first.busy) / (last.at - first.at).as_secs_f64()
    }

    /// The engine's CPU seconds from the start of the run.
    pub fn engine_cpu(&self, until: Duration) -> f64 {
        self.reading_near(until).engine_cpu - self.readings[0].engine_cpu
    }

    fn reading_near(&self, time: Duration) -> Reading {
        let index = time.as_secs_f64().round() as usize;
        self.readings[index.min(self.readings.len() - 1)]
    }
}

/// Uses the nearest-rank method.
pub fn percentiles<const N: usize>(values: impl Iterator<Item = f64>, at: [f64; N]) -> [f64; N] {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    at.map(|share| {
        let rank = (share * values.len() as f64).ceil() as usize;
        values
            .get(rank.saturating_sub(1))
            .copied()
            .unwrap_or(f64::NAN)
    })
}

pub fn ms(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

pub struct Tally {
    pub name: &'static str,
    approaches: usize,
    /// P50, P95 and P99, in milliseconds.
    pub latency: [f64; 3],
    pub accuracy: f64,
    wrongly_admitted: usize,
    retried: usize,
    undecided: usize,
    engine_use: f64,
    gate_work: [f64; 2],
    kilobytes: f64,
    /// The count of each outcome.
    pub endings: BTreeMap<String, usize>,
}

pub const HEADING: &str = "\
| Run | People | P50 ms | P95 ms | P99 ms | Right | Wrongly admitted | Sent twice | Undecided | Engine use | Gate's work P50, P95 ms | kB |
|---|---|---|---|---|---|---|---|---|---|---|---|";

impl Tally {
    /// With `strictly`, unserved approaches count as infinite latency.
    pub fn new(name: &'static str, outcomes: &[&Outcome], engine_use: f64, strictly: bool) -> Self {
        let all = || outcomes.iter().copied();
        let latency = |outcome: &Outcome| match strictly && outcome.is_unserved() {
            true => f64::INFINITY,
            false => ms(outcome.latency),
        };
        let mut endings = BTreeMap::new();
        for outcome in all() {
            let reason = outcome
                .last("reason")
                .as_str()
                .or(outcome.last("code").as_str());
            let ending = format!("{} {}", outcome.decision(), reason.unwrap_or_default());
            *endings.entry(ending).or_default() += 1;
        }
        let wrong = all().filter(|outcome| !outcome.is_right());
        Self {
            name,
            approaches: outcomes.len(),
            latency: percentiles(all().map(latency), [0.5, 0.95, 0.99]),
            accuracy: 1.0 - wrong.clone().count() as f64 / outcomes.len() as f64,
            wrongly_admitted: wrong.filter(|outcome| outcome.admitted().is_some()).count(),
            retried: all().filter(|outcome| outcome.answers.len() > 1).count(),
            undecided: all().filter(|outcome| !outcome.is_decided()).count(),
            engine_use,
            gate_work: percentiles(all().map(|outcome| ms(outcome.gate_work)), [0.5, 0.95]),
            kilobytes: percentiles(all().map(|outcome| outcome.bytes as f64 / 1e3), [0.5])[0],
            endings,
        }
    }

    pub fn row(&self) -> String {
        let ([p50, p95, p99], [work50, work95]) = (self.latency, self.gate_work);
        format!(
            "| {} | {} | {p50:.0} | {p95:.0} | {p99:.0} | {:.1}% | {} | {} | {} | {:.0}% | {work50:.0}, {work95:.0} | {:.0} |",
            self.name,
            self.approaches,
            self.accuracy * 100.0,
            self.wrongly_admitted,
            self.retried,
            self.undecided,
            self.engine_use * 100.0,
            self.kilobytes,
        )
    }
}

/// The targets that were checked, and whether each was met.
#[derive(Default)]
pub struct Targets(pub Vec<(bool, String)>);

impl Targets {
    pub fn check(&mut self, is_met: bool, what: String) {
        self.0.push((is_met, what));
    }
}
