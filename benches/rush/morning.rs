//! The morning pulse of arrivals: the baselines, Menshen, and Menshen with each optimisation off.

use std::time::Duration;

use anyhow::Result;

use crate::load::{Bench, Outcome, Pace, Run};
use crate::pulse::{Approach, PEAK, People, Pulse};
use crate::scenario::{BASELINE, NO_PENALTY, OURS, Scenario, ablations};
use crate::shots::Sends;
use crate::tally::{HEADING, Tally, Targets, ms, percentiles};
use crate::{Args, plot};

pub const MIX: [f64; 3] = [0.6, 0.3, 0.1];
const ENGINE_USE: f64 = 0.85;
/// The part of the pulse, all at the peak rate, that is replayed with each optimisation off.
const EXCERPT: [f64; 2] = [0.4, 0.6];

pub fn run(bench: &Bench, people: &People, args: &Args, targets: &mut Targets) -> Result<()> {
    let wanted = |scenarios: &[Scenario]| -> Vec<Scenario> {
        scenarios
            .iter()
            .copied()
            .filter(|s| args.wants(s.key))
            .collect()
    };
    let (whole, switched_off) = (wanted(&[BASELINE, NO_PENALTY, OURS]), wanted(&ablations()));
    if whole.is_empty() && switched_off.is_empty() {
        return Ok(());
    }
    let length = Duration::from_secs(args.seconds);
    let pulse = Pulse {
        seed: bench.seed,
        rate: args
            .rate
            .map_or_else(|| calibrate(bench, people, length), Ok)?,
        length,
        ramps: true,
        mix: MIX,
    };
    let approaches = pulse.approaches(people);
    if args.wants(BASELINE.key) || args.wants(NO_PENALTY.key) {
        bench.shots.prepare(&approaches, Sends::FullFrame)?;
    }
    let peak = length.mul_f64(PEAK.start)..length.mul_f64(PEAK.end);
    let excerpt = length.mul_f64(EXCERPT[0])..length.mul_f64(EXCERPT[1]);

    println!(
        "\nA pulse of {length:?} that peaks at {:.1} people a second:\n\n{HEADING}",
        pulse.rate
    );
    let (mut tallies, mut reference) = (Vec::new(), None);
    for scenario in &whole {
        let run = bench.run(scenario, &approaches, Pace::Open)?;
        let (all, is_ours): (Vec<_>, _) = (run.outcomes.iter().collect(), scenario.key == OURS.key);
        let tally = Tally::new(scenario.name, &all, run.engine_use(&peak), is_ours);
        show(&tally, &run);
        tallies.push((scenario.key, tally));
        if is_ours {
            let within = |outcome: &&Outcome| excerpt.contains(&outcome.approach.at);
            let part: Vec<_> = all.into_iter().filter(within).collect();
            reference = Some(Tally::new(
                scenario.name,
                &part,
                run.engine_use(&excerpt),
                true,
            ));
        }
    }
    if let Some(((_, ours), baselines)) = tallies.split_last().filter(|_| reference.is_some()) {
        baselines
            .iter()
            .for_each(|(_, baseline)| compare(ours, baseline, targets));
    }

    let mut parts = Vec::from_iter(reference);
    if !switched_off.is_empty() {
        println!(
            "\nThe same people from {:?} to {:?}:\n\n{HEADING}",
            excerpt.start, excerpt.end
        );
        parts.iter().for_each(|tally| println!("{}", tally.row()));
    }
    let part = approaches
        .into_iter()
        .filter(|approach| excerpt.contains(&approach.at));
    let early = |approach: Approach| Approach {
        at: approach.at - excerpt.start,
        ..approach
    };
    let part: Vec<_> = part.map(early).collect();
    for scenario in &switched_off {
        let run = bench.run(scenario, &part, Pace::Open)?;
        let engine_use = run.engine_use(&(Duration::ZERO..excerpt.end - excerpt.start));
        let all: Vec<_> = run.outcomes.iter().collect();
        parts.push(Tally::new(scenario.name, &all, engine_use, true));
        show(&parts[parts.len() - 1], &run);
    }
    if let Some(file) = &args.plot {
        let tallies: Vec<_> = tallies.into_iter().map(|(_, tally)| tally).collect();
        let groups = [
            ("The whole pulse", &tallies[..]),
            ("At the peak, with one measure off", &parts),
        ];
        std::fs::write(file, plot::bars(&groups))?;
    }
    Ok(())
}

/// The rate at which the baseline's engine is 85% busy. A second trial runs near that rate, since
/// the engine is slower while the other core is busy too.
fn calibrate(bench: &Bench, people: &People, length: Duration) -> Result<f64> {
    let mut rate = 20.0;
    for length in [length / 20, length / 6] {
        let pulse = Pulse {
            seed: bench.seed,
            rate,
            length: length.max(Duration::from_secs(1)),
            ramps: false,
            mix: MIX,
        };
        rate = ENGINE_USE
            / bench
                .run(&BASELINE, &pulse.approaches(people), Pace::Open)?
                .cost();
    }
    Ok(rate)
}

/// Prints the result row, and on standard error the figures that show whether it is reliable.
fn show(tally: &Tally, run: &Run) {
    println!("{}", tally.row());
    let [late] = percentiles(
        run.outcomes.iter().map(|outcome| ms(outcome.lateness)),
        [0.99],
    );
    let [answered] = percentiles(
        run.outcomes.iter().map(|outcome| ms(outcome.latency)),
        [0.99],
    );
    let packets = run.carried.packets.max(1) as f64;
    let dropped = run.carried.lost as f64 / packets * 100.0;
    let (held, cost) = (ms(run.carried.lateness) / packets, run.cost() * 1e3);
    eprintln!("    endings: {:?}", tally.endings);
    eprintln!("    mean ms: {:.1?}, and {cost:.1} of engine", run.stages());
    eprintln!("    P99: {answered:.0} ms to an answer of any kind, and sent {late:.1} ms late");
    eprintln!("    relay: {dropped:.2}% dropped, and {held:.2} ms late on average");
}

fn compare(ours: &Tally, baseline: &Tally, targets: &mut Targets) {
    for (index, name) in [(1, "P95"), (2, "P99")] {
        let share = ours.latency[index] / baseline.latency[index];
        let what = format!(
            "{name} is {share:.2} of \"{}\" (at most a third)",
            baseline.name
        );
        targets.check(share <= 1.0 / 3.0, what);
    }
    let points = (ours.accuracy - baseline.accuracy) * 100.0;
    let what = format!(
        "accuracy is {points:+.1} points from \"{}\" (within one)",
        baseline.name
    );
    targets.check(points >= -1.0, what);
}
