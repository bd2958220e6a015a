//! The doctor's rules: each reads the evidence, and does no I/O.

use std::time::Duration;

use jiff::tz::TimeZone;
use menshen_metrics::Kind;
use menshen_runtime::timings::Stage;

use super::advice::{self, RuleMatch};
use super::evidence::{Evidence, MIN_REQUESTS};
use super::{Finding, models};
use crate::activity::Activity;
use crate::histogram::LatencyHistogram;
use crate::period::start_of;

const ORIGIN_SHARE: f64 = 0.7;
/// Below this latency it does not matter that the origin takes most of the time.
const SITE_P95_MS: f64 = 50.0;
/// At least two consecutive samples.
const SATURATED_FOR: Duration = Duration::from_secs(3);
const IDLE_ENGINE: f64 = 0.4;
/// Half of a gate's deadline.
const GATE_P95_MS: f64 = 400.0;
const JITTER_MS: f64 = 50.0;
const ROUND_TRIP_MS: f64 = 20.0;
/// A connection is sampled once a second at most.
const MIN_LINK_SAMPLES: u64 = 3;
const MAX_LOSS: f64 = 0.01;
const LOSS_SAMPLE_PACKETS: u64 = 200;
const FAILING_SHARE: f64 = 0.05;
const RETRY_SHARE: f64 = 0.3;
/// `Date` has a resolution of one second, and a decision is valid for five.
const SKEW_SECONDS: u64 = 3;
/// A 15 ms burst at 1 Gbit/s overflows a smaller buffer.
const UDP_BUFFER_BYTES: i64 = 2 << 20;
/// An edge gets a heartbeat from its centre every 2 s.
const STALE_SECONDS: i64 = 10;
const CERTIFICATE_DAYS: i64 = 14;

type Rule = fn(&Evidence) -> Vec<RuleMatch>;

/// The most urgent first.
const RULES: [(&str, Rule); 20] = [
    ("fleet_cut_off", fleet_cut_off),
    ("certificate_expiring", certificate_expiring),
    ("site_failing", site_failing),
    ("model_failing", models::failing),
    ("engine_saturated", engine_saturated),
    ("engine_idle_while_slow", engine_idle_while_slow),
    ("clock_skewed", clock_skewed),
    ("gate_limited", gate_limited),
    ("gate_retrying", gate_retrying),
    ("origin_slow", origin_slow),
    ("origin_refusing", models::refusing),
    ("first_token_slow", models::first_token_slow),
    ("tokens_estimated", models::estimated),
    ("resume_memory_short", models::resume_memory_short),
    ("packet_loss", packet_loss),
    ("high_jitter", high_jitter),
    ("high_round_trip", high_round_trip),
    ("origin_not_compressing", origin_not_compressing),
    ("cookies_defeat_cache", cookies_defeat_cache),
    ("small_udp_buffers", small_udp_buffers),
];

pub fn apply(evidence: &Evidence) -> Vec<Finding> {
    let findings = RULES.iter().flat_map(|(rule, apply)| {
        apply(evidence)
            .into_iter()
            .map(|(subject, detail, advice)| Finding {
                rule: (*rule).into(),
                subject,
                detail,
                advice: advice.into(),
            })
    });
    findings.collect()
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

fn clock_time(minute: i64) -> String {
    let time = start_of(minute).to_zoned_datetime(TimeZone::system());
    time.strftime("%Y-%m-%d %H:%M").to_string()
}

fn origin_slow(evidence: &Evidence) -> Vec<RuleMatch> {
    let check = |(subject, activity): (String, &Activity)| {
        let mut shares = activity.stage_shares();
        shares.retain(|(stage, ..)| {
            matches!(
                stage,
                Stage::OriginConnect | Stage::OriginWait | Stage::OriginBody
            )
        });
        let share: f64 = shares.iter().map(|(_, share, _)| share).sum();
        let (most, p95) = (shares.first()?.0, activity.latency.percentile_ms(95));
        let detail = format!(
            "the origin takes {} of the time, most of it in {}; P95 is {p95:.0} ms",
            percent(share),
            most.name()
        );
        (share > ORIGIN_SHARE && p95 >= SITE_P95_MS && activity.latency.count() >= MIN_REQUESTS)
            .then(|| (subject, detail, advice::for_stage(most)))
    };
    evidence
        .subjects_of_kind(Kind::Site)
        // A model is slow by nature, and has rules of its own.
        .filter(|(subject, _)| {
            !evidence
                .model_sites
                .iter()
                .any(|site| *subject == format!("site {site}"))
        })
        .filter_map(check)
        .collect()
}

fn site_failing(evidence: &Evidence) -> Vec<RuleMatch> {
    let check = |(subject, activity): (String, &Activity)| {
        let (failed, all) = (activity.failed, activity.latency.count());
        let detail = format!("{failed} of {all} requests failed");
        (all >= MIN_REQUESTS && failed as f64 / all as f64 > FAILING_SHARE).then_some((
            subject,
            detail,
            advice::FAILING,
        ))
    };
    evidence
        .subjects_of_kind(Kind::Site)
        .filter_map(check)
        .collect()
}

fn cookies_defeat_cache(evidence: &Evidence) -> Vec<RuleMatch> {
    let costly = (evidence.cookie_misses.iter()).filter(|(_, count)| *count >= MIN_REQUESTS as i64);
    let matched = costly.map(|(route, count)| {
        let detail = format!("since the node started, {count} responses were not stored because their requests had cookies");
        (format!("route {route}"), detail, advice::COOKIES)
    });
    matched.collect()
}

/// Picks the advice for a gate or for a site's clients.
fn advice_for(subject: &str, [gate, site]: [&'static str; 2]) -> &'static str {
    if subject.starts_with(Kind::Gate.name()) {
        gate
    } else {
        site
    }
}

fn engine_saturated(evidence: &Evidence) -> Vec<RuleMatch> {
    let minutes = || {
        evidence
            .engine
            .iter()
            .map(|(minute, load)| (load.saturated, *minute))
    };
    let total: Duration = minutes().map(|(saturated, _)| saturated).sum();
    let worst = minutes().max().filter(|_| total >= SATURATED_FOR);
    Vec::from_iter(worst.map(|(_, minute)| {
        let (seconds, when) = (total.as_secs_f64(), clock_time(minute));
        let detail = format!("over 95% busy for {seconds:.0} s in all, longest at {when}");
        ("engine".into(), detail, advice::ENGINE_SATURATED)
    }))
}

fn engine_idle_while_slow(evidence: &Evidence) -> Vec<RuleMatch> {
    let slow_minutes = evidence.gates.iter().filter_map(|(minute, gates)| {
        let load = evidence.engine.get(minute).copied().unwrap_or_default();
        let lasted = evidence.now.duration_since(start_of(*minute)).as_secs_f64();
        let busy = load.busy.as_secs_f64() / lasted.clamp(1.0, 60.0);
        let is_slow = gates.latency.percentile_ms(95) > GATE_P95_MS;
        (is_slow && busy < IDLE_ENGINE && load.saturated.is_zero())
            .then_some((*minute, busy, gates))
    });
    let (mut slow, mut last) = (Activity::default(), None);
    for (minute, busy, gates) in slow_minutes {
        slow.merge(gates);
        last = Some((minute, busy));
    }
    let matched = last.zip(slow.stage_shares().first().copied()).map(
        |((minute, busy), (stage, share, _))| {
            let detail = format!(
                "P95 was {:.0} ms with the engine {} busy, last at {}; {} took {} of the time",
                slow.latency.percentile_ms(95),
                percent(busy),
                clock_time(minute),
                stage.name(),
                percent(share)
            );
            ("gates".into(), detail, advice::for_stage(stage))
        },
    );
    Vec::from_iter(matched.filter(|_| slow.latency.count() >= MIN_REQUESTS))
}

fn gate_limited(evidence: &Evidence) -> Vec<RuleMatch> {
    let check = |(subject, activity): (String, &Activity)| {
        let (.., count) = (activity.verdicts()).find(|(_, reason, _)| *reason == "rate_limited")?;
        let detail = format!("a limit refused {count} of its requests");
        Some((subject, detail, advice::LIMITED))
    };
    evidence
        .subjects_of_kind(Kind::Gate)
        .filter_map(check)
        .collect()
}

/// These retries mean that the frame was usable, but liveness needs more.
fn is_about_liveness(reason: &str) -> bool {
    reason == "more_frames" || reason.starts_with("turn_")
}

fn gate_retrying(evidence: &Evidence) -> Vec<RuleMatch> {
    let check = |(subject, activity): (String, &Activity)| {
        let retries = || {
            activity
                .verdicts()
                .filter(|(decision, reason, _)| *decision == "retry" && !is_about_liveness(reason))
        };
        let (_, reason, _) = retries().max_by_key(|(.., count)| *count)?;
        // The decision after several retries in a row.
        let gave_up = activity
            .verdicts()
            .filter(|(_, reason, _)| *reason == "too_many_tries");
        let bad: u64 = retries().chain(gave_up).map(|(.., count)| count).sum();
        let all: u64 = activity.verdicts().map(|(.., count)| count).sum();
        let detail =
            format!("{bad} of {all} attempts had no usable frame, most often for {reason}");
        (all >= MIN_REQUESTS && bad as f64 / all as f64 > RETRY_SHARE)
            .then(|| (subject, detail, advice::for_retries(reason)))
    };
    evidence
        .subjects_of_kind(Kind::Gate)
        .filter_map(check)
        .collect()
}

fn clock_skewed(evidence: &Evidence) -> Vec<RuleMatch> {
    let gates = evidence.subjects_of_kind(Kind::Gate);
    let clocks: Vec<_> =
        (gates.filter_map(|(gate, activity)| Some((gate, activity.skew_seconds?)))).collect();
    let is_off = |skew: i64| skew.unsigned_abs() > SKEW_SECONDS;
    let way = |ahead| if ahead { "ahead of" } else { "behind" };
    if let [(_, first), _, _, ..] = clocks[..]
        && is_off(first)
        && clocks.iter().all(|(_, skew)| !is_off(skew - first))
    {
        let (seconds, way) = (first.abs(), way(first < 0));
        let detail = format!(
            "its clock is {seconds} s {way} those of all {} gates",
            clocks.len()
        );
        return vec![("node".into(), detail, advice::CLOCK)];
    }
    let skewed = clocks.into_iter().filter(|(_, skew)| is_off(*skew));
    let matched = skewed.map(|(gate, skew)| {
        let detail = format!("its clock is {} s {} the node's", skew.abs(), way(skew > 0));
        (gate, detail, advice::CLOCK)
    });
    matched.collect()
}

fn packet_loss(evidence: &Evidence) -> Vec<RuleMatch> {
    let check = |(subject, activity): (String, &Activity)| {
        let (sent, lost) = (activity.packets_sent, activity.packets_lost);
        let share = lost as f64 / sent as f64;
        let detail = format!(
            "{:.1}% of {sent} packets had to be sent again",
            share * 100.0
        );
        let advice = advice_for(&subject, advice::LOSS);
        (sent >= LOSS_SAMPLE_PACKETS && share > MAX_LOSS).then_some((subject, detail, advice))
    };
    evidence.all_subjects().filter_map(check).collect()
}

fn high_jitter(evidence: &Evidence) -> Vec<RuleMatch> {
    median_over(
        evidence,
        JITTER_MS,
        |of| &of.jitter,
        "jitter",
        advice::JITTER,
    )
}

fn high_round_trip(evidence: &Evidence) -> Vec<RuleMatch> {
    median_over(
        evidence,
        ROUND_TRIP_MS,
        |of| &of.round_trip,
        "round trip",
        [advice::ROUND_TRIP; 2],
    )
}

fn median_over(
    evidence: &Evidence,
    limit_ms: f64,
    times: fn(&Activity) -> &LatencyHistogram,
    what: &str,
    advice: [&'static str; 2],
) -> Vec<RuleMatch> {
    let check = |(subject, activity): (String, &Activity)| {
        let (median, samples) = (times(activity).percentile_ms(50), times(activity).count());
        let detail = format!("the median {what} is {median:.0} ms, over {limit_ms} ms");
        let advice = advice_for(&subject, advice);
        (median > limit_ms && samples >= MIN_LINK_SAMPLES).then_some((subject, detail, advice))
    };
    evidence.all_subjects().filter_map(check).collect()
}

fn origin_not_compressing(evidence: &Evidence) -> Vec<RuleMatch> {
    let matched = evidence.compression.iter().filter_map(|(route, latest, last)| {
        let (plain, all) = (latest.plain, latest.plain + latest.compressed);
        let history = last.map_or("has compressed none in 14 days".into(), |minute| {
            format!("last compressed one at {}", clock_time(minute))
        });
        let detail = format!("the origin sent {plain} of its last {all} compressible responses plain, and {history}");
        (all as u64 >= MIN_REQUESTS).then(|| (format!("route {route}"), detail, advice::COMPRESSION))
    });
    matched.collect()
}

fn fleet_cut_off(evidence: &Evidence) -> Vec<RuleMatch> {
    let (stale, silent) = (evidence.stale_seconds, evidence.silent_edges);
    let detail = match (stale >= STALE_SECONDS, silent > 0) {
        (true, _) => format!("this edge's replica was last confirmed by the centre {stale} s ago"),
        (_, true) => format!("nothing is heard from {silent} of the edges"),
        _ => return Vec::new(),
    };
    vec![("the fleet".to_owned(), detail, advice::FLEET)]
}

fn small_udp_buffers(evidence: &Evidence) -> Vec<RuleMatch> {
    let small = evidence
        .udp_buffers
        .iter()
        .filter(|(_, bytes)| *bytes < UDP_BUFFER_BYTES);
    let matched = small.map(|(listener, bytes)| {
        let detail = format!("its UDP buffers are {} KiB, under 2 MiB", bytes >> 10);
        (format!("listener {listener}"), detail, advice::UDP_BUFFERS)
    });
    matched.collect()
}

fn certificate_expiring(evidence: &Evidence) -> Vec<RuleMatch> {
    let matched = evidence.certificates.iter().filter_map(|(site, end)| {
        let hours = end.duration_since(evidence.now).as_hours();
        let detail = match *end > evidence.now {
            true => format!(
                "its certificate expires in {} d {} h, at {end}",
                hours / 24,
                hours % 24
            ),
            false => format!("its certificate expired at {end}"),
        };
        (hours < CERTIFICATE_DAYS * 24)
            .then(|| (format!("site {site}"), detail, advice::CERTIFICATE))
    });
    matched.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::load::EngineMinute;

    fn findings(evidence: &Evidence) -> Vec<String> {
        let found = apply(evidence).into_iter();
        found
            .map(|each| format!("{} {}", each.rule, each.subject))
            .collect()
    }

    #[test]
    fn when_every_gate_is_off_by_the_same_it_is_the_nodes_clock() {
        let with = |skews: &[i64]| {
            let mut evidence = Evidence::default();
            for (gate, skew) in skews.iter().enumerate() {
                let activity = evidence.subjects.entry((Kind::Gate, gate.to_string()));
                activity.or_default().skew_seconds = Some(*skew);
            }
            findings(&evidence)
        };
        assert_eq!(with(&[60, 61, 59]), ["clock_skewed node"]);
        assert_eq!(with(&[1, -60, -3]), ["clock_skewed gate 1"]);
    }

    #[test]
    fn slow_gates_are_blamed_on_the_engine_only_if_it_was_busy() {
        let with = |busy, saturated| {
            let mut evidence = Evidence {
                now: start_of(10),
                ..Evidence::default()
            };
            let gates = evidence.gates.entry(5).or_default();
            for _ in 0..MIN_REQUESTS {
                gates.latency.observe(Duration::from_secs(1));
                let upload = gates.stages.entry(Stage::Upload as u32).or_default();
                upload.observe(Duration::from_secs(1));
            }
            let [busy, saturated] = [busy, saturated].map(Duration::from_secs);
            evidence.engine.insert(5, EngineMinute { busy, saturated });
            findings(&evidence)
        };
        assert_eq!(with(23, 0), ["engine_idle_while_slow gates"]);
        assert_eq!(with(25, 0), [""; 0]);
        assert_eq!(with(10, 8), ["engine_saturated engine"]);
    }
}
