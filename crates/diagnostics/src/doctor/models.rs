//! The doctor's rules about models and their origins.

use super::advice::{self, RuleMatch};
use super::evidence::{Evidence, MIN_REQUESTS};
use super::model_health::ModelHealth;

const FAILING_SHARE: f64 = 0.05;
const REFUSING_SHARE: f64 = 0.2;
const ESTIMATED_SHARE: f64 = 0.2;
/// An origin is slow if it takes this many times as long as another with the model, and over a second.
const SLOW_FACTOR: f64 = 3.0;
const SLOW_MS: f64 = 1000.0;

/// `observe` sees each model and origin that has had enough requests.
fn each(
    evidence: &Evidence,
    advice: &'static str,
    observe: impl Fn(&ModelHealth) -> Option<String>,
) -> Vec<RuleMatch> {
    let busy = evidence
        .models
        .iter()
        .filter(|it| it.usage.generations + it.usage.failed_over >= MIN_REQUESTS);
    busy.filter_map(|it| {
        Some((
            format!("model {} at {}", it.model, it.origin),
            observe(it)?,
            advice,
        ))
    })
    .collect()
}

fn share_over(limit: f64, part: u64, whole: u64, what: &str) -> Option<String> {
    (part as f64 > limit * whole as f64).then(|| format!("{part} of {whole} {what}"))
}

pub fn failing(evidence: &Evidence) -> Vec<RuleMatch> {
    each(
        evidence,
        advice::MODEL_FAILING,
        |ModelHealth { usage, .. }| {
            share_over(
                FAILING_SHARE,
                usage.failed,
                usage.generations,
                "requests were refused or broke off",
            )
        },
    )
}

pub fn refusing(evidence: &Evidence) -> Vec<RuleMatch> {
    each(
        evidence,
        advice::ORIGIN_REFUSING,
        |ModelHealth { usage, .. }| {
            let attempts = usage.generations + usage.failed_over;
            share_over(
                REFUSING_SHARE,
                usage.failed_over,
                attempts,
                "requests moved on to another origin",
            )
        },
    )
}

pub fn estimated(evidence: &Evidence) -> Vec<RuleMatch> {
    each(
        evidence,
        advice::TOKENS_ESTIMATED,
        |ModelHealth { usage, .. }| {
            let all = usage.input_tokens + usage.output_tokens;
            share_over(
                ESTIMATED_SHARE,
                usage.estimated_tokens,
                all,
                "tokens are estimates",
            )
        },
    )
}

pub fn first_token_slow(evidence: &Evidence) -> Vec<RuleMatch> {
    each(evidence, advice::FIRST_TOKEN_SLOW, |own| {
        let others = evidence
            .models
            .iter()
            .filter(|it| it.model == own.model && it.usage.generations >= MIN_REQUESTS);
        let times = others.filter_map(|it| Some((it.usage.first_token_ms?, &it.origin)));
        let ((best, origin), wait) = (
            times.min_by(|a, b| a.0.total_cmp(&b.0))?,
            own.usage.first_token_ms?,
        );
        (wait > SLOW_MS.max(SLOW_FACTOR * best))
            .then(|| format!("the first token takes {wait:.0} ms, and {best:.0} ms at {origin}"))
    })
}

pub fn resume_memory_short(evidence: &Evidence) -> Vec<RuleMatch> {
    let count = evidence.resume_evictions;
    let detail =
        format!("{count} answers were dropped or cut short before their time, since it started");
    Vec::from_iter((count > 0).then(|| ("this node".into(), detail, advice::RESUME_MEMORY)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TokenUsage;

    #[test]
    fn each_rule_names_the_origin_at_fault_and_no_other() {
        let healthy = TokenUsage {
            generations: 100,
            input_tokens: 1000,
            first_token_ms: Some(500.0),
            ..TokenUsage::default()
        };
        let models = [
            ("healthy", healthy.clone()),
            (
                "failing",
                TokenUsage {
                    failed: 6,
                    ..healthy.clone()
                },
            ),
            (
                "refusing",
                TokenUsage {
                    failed_over: 26,
                    ..healthy.clone()
                },
            ),
            (
                "estimated",
                TokenUsage {
                    estimated_tokens: 201,
                    ..healthy.clone()
                },
            ),
            (
                "slow",
                TokenUsage {
                    first_token_ms: Some(1501.0),
                    ..healthy
                },
            ),
        ];
        let models = models.map(|(origin, usage)| ModelHealth {
            model: "m".into(),
            origin: origin.into(),
            usage,
        });
        let evidence = Evidence {
            models: models.into(),
            ..Evidence::default()
        };

        let found = [failing, refusing, estimated, first_token_slow]
            .into_iter()
            .flat_map(|rule| rule(&evidence));

        let expected =
            ["failing", "refusing", "estimated", "slow"].map(|it| format!("model m at {it}"));
        assert_eq!(Vec::from_iter(found.map(|it| it.0)), expected);
    }
}
