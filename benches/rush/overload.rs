//! Overload at three times the engine's capacity. Access requests alone use half its capacity.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use menshen_access::Purpose;

use crate::Args;
use crate::load::{Bench, Outcome, Pace, Run};
use crate::pulse::{People, Pulse};
use crate::scenario::{OURS, Scenario};
use crate::shots::Sends;
use crate::tally::{Targets, ms, percentiles};

pub const KEY: &str = "overload";

/// In multiples of capacity: access, attendance and visitors.
const LOAD: [f64; 3] = [0.5, 1.25, 1.25];
const DEADLINE: Duration = Duration::from_millis(800);
const VISITOR_DEADLINE: Duration = Duration::from_millis(1500);
/// Memory is flat if the second half of the run adds no more than this.
const MAX_GROWTH: f64 = 0.1;
const MAX_DRAIN: Duration = Duration::from_secs(240);

const SCENARIO: Scenario = Scenario {
    sends: Sends::SmallCameraCrop,
    ..OURS
};

pub fn run(bench: &Bench, people: &People, args: &Args, targets: &mut Targets) -> Result<()> {
    let length = Duration::from_secs((args.seconds * 2).div_ceil(5));
    let mut pulse = Pulse {
        seed: bench.seed + 1,
        rate: 20.0,
        length,
        ramps: false,
        mix: [1.0, 0.0, 0.0],
    };
    let trial = bench.run(&SCENARIO, &pulse.approaches(people), Pace::Closed(4))?;
    let capacity = trial.cost().recip();
    let decided = trial.outcomes.iter().filter(|outcome| outcome.is_decided());
    let per_cpu_second = decided.count() as f64 / trial.engine_cpu(Duration::MAX);
    drop(trial);
    (pulse.rate, pulse.mix) = (capacity * LOAD.iter().sum::<f64>(), LOAD);
    let run = bench.run(&SCENARIO, &pulse.approaches(people), Pace::Open)?;

    let (count, rate) = (run.outcomes.len(), pulse.rate);
    println!(
        "\n{count} people in {length:?}: {rate:.0} a second, where the engine can do {capacity:.0}:\n"
    );
    println!("| Purpose | People | Decided | Pending | Fallback | Other | P95 ms | P99 ms |");
    println!("|---|---|---|---|---|---|---|---|");
    for purpose in [Purpose::Access, Purpose::Attendance, Purpose::Visitor] {
        let all = || with(&run, purpose);
        let ended = |decision| {
            all()
                .filter(|outcome| outcome.decision() == decision)
                .count()
        };
        let (people, decided) = (all().count(), ended("allow") + ended("deny"));
        let (pending, fallback) = (ended("pending"), ended("fallback"));
        let other = people - decided - pending - fallback;
        let [p95, p99] = percentiles(all().map(|outcome| ms(outcome.latency)), [0.95, 0.99]);
        println!(
            "| {purpose} | {people} | {decided} | {pending} | {fallback} | {other} | {p95:.0} | {p99:.0} |"
        );
    }
    let memory = run
        .readings
        .iter()
        .map(|reading| format!("{:.0}", reading.resident_mib));
    println!(
        "\nResident MiB, each second: {}",
        memory.collect::<Vec<_>>().join(" ")
    );

    check_doors(&run, targets);
    check_throughput(&run, length, capacity, per_cpu_second, targets);
    let (half, end) = (
        run.readings[run.readings.len() / 2],
        run.readings[run.readings.len() - 1],
    );
    let (half, end) = (half.resident_mib, end.resident_mib);
    let what = format!("memory goes from {half:.0} MiB at half-time to {end:.0} (within a tenth)");
    targets.check(end <= half * (1.0 + MAX_GROWTH), what);
    check_attendance(&run, targets)
}

fn with(run: &Run, purpose: Purpose) -> impl Iterator<Item = &Outcome> {
    (run.outcomes.iter()).filter(move |outcome| outcome.approach.purpose == purpose)
}

fn check_doors(run: &Run, targets: &mut Targets) {
    let access = || with(run, Purpose::Access);
    let in_time = || access().filter(|outcome| outcome.latency <= DEADLINE);
    let percent = |count: usize| count as f64 * 100.0 / access().count() as f64;
    let decided = percent(in_time().filter(|outcome| outcome.is_decided()).count());
    let answered = percent(
        in_time()
            .filter(|outcome| outcome.decision() != "no answer")
            .count(),
    );
    let what = format!("{decided:.1}% of access gets a decision within 800 ms (95%)");
    targets.check(decided >= 95.0, what);
    let what = format!("{answered:.1}% of access gets some answer within 800 ms (99%)");
    targets.check(answered >= 99.0, what);
}

/// Counts the decisions that reached a gate within their deadline, before the arrivals ended.
/// `per_cpu_second` is the same count for an engine that is kept busy and wastes nothing. The target
/// goes by the engine's CPU time, because the simulated gates compete with it for the cores.
fn check_throughput(
    run: &Run,
    length: Duration,
    capacity: f64,
    per_cpu_second: f64,
    targets: &mut Targets,
) {
    let is_useful = |outcome: &&Outcome| {
        let deadline = match outcome.approach.purpose {
            Purpose::Access => DEADLINE,
            Purpose::Visitor => VISITOR_DEADLINE,
            Purpose::Attendance => Duration::MAX,
        };
        outcome.is_decided() && outcome.latency <= deadline.min(length - outcome.approach.at)
    };
    let useful = run.outcomes.iter().filter(is_useful).count() as f64;
    let (cpu, seconds) = (run.engine_cpu(length), length.as_secs_f64());
    let percent = useful / cpu / per_cpu_second * 100.0;
    let by_clock = useful / seconds / capacity * 100.0;
    let busy = run.engine_use(&(Duration::ZERO..length)) * 100.0;
    let running = cpu / seconds * 100.0;
    let what = format!(
        "useful throughput is {percent:.0}% of capacity by the engine's CPU time (90%), and \
         {by_clock:.0}% by the clock, with the engine {busy:.0}% busy and {running:.0}% on a core"
    );
    targets.check(percent >= 90.0, what);
}

/// Waits for the stored captures to be matched, and then reads the whole journal.
fn check_attendance(run: &Run, targets: &mut Targets) -> Result<()> {
    let began = Instant::now();
    while run.node.reading()?.stored_captures > 0.0 {
        ensure!(
            began.elapsed() < MAX_DRAIN,
            "captures are still stored after {MAX_DRAIN:?}"
        );
        thread::sleep(Duration::from_millis(500));
    }
    let drained = began.elapsed().as_secs();
    let mut finals: HashMap<String, usize> = HashMap::new();
    for event in run
        .node
        .events()?
        .filter(|event| event["decision"] != "pending")
    {
        *finals.entry(event["trace_id"].to_string()).or_default() += 1;
    }
    let sent = || with(run, Purpose::Attendance).flat_map(|outcome| &outcome.answers);
    let once = sent().filter(|answer| finals.get(&answer["trace_id"].to_string()) == Some(&1));
    let (once, sent) = (once.count(), sent().count());
    let what = format!(
        "{once} of {sent} attendance attempts have exactly one final event, {drained} s after the last"
    );
    targets.check(once == sent, what);
    Ok(())
}
