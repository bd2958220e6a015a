//! Measures the engine time that the peak profile alone saves, compared with the strictest setting.

use std::time::Duration;

use anyhow::Result;

use crate::Args;
use crate::load::{Bench, Pace};
use crate::pulse::{People, Pulse};
use crate::scenario::OURS;
use crate::shots::Sends;
use crate::tally::Targets;

pub const KEY: &str = "saving";

pub fn run(bench: &Bench, people: &People, args: &Args, targets: &mut Targets) -> Result<()> {
    // Arrival times are ignored. This only picks 2.5 people per `--seconds`, all asking for access.
    let pulse = Pulse {
        seed: bench.seed,
        rate: 2.5,
        length: Duration::from_secs(args.seconds),
        ramps: false,
        mix: [1.0, 0.0, 0.0],
    };
    let approaches = pulse.approaches(people);
    println!(
        "\nThe engine's time for each of {} people:\n",
        approaches.len()
    );
    println!("| Sent | Strictest | With the peak profile | Saved |\n|---|---|---|---|");
    for (name, sends) in [("Crops", Sends::Crop), ("1080p frames", Sends::FullFrame)] {
        let cost = |peak| {
            let mut scenario = OURS;
            (scenario.line, scenario.sends) = (None, sends);
            (scenario.tuning.cascade, scenario.tuning.peak) = (false, peak);
            anyhow::Ok(bench.run(&scenario, &approaches, Pace::Closed(2))?.cost() * 1e3)
        };
        // This order cancels out any steady drift in processor speed.
        let [first, second, third, fourth] = [cost(false)?, cost(true)?, cost(true)?, cost(false)?];
        let (strictest, at_peak) = ((first + fourth) / 2.0, (second + third) / 2.0);
        let saved = (1.0 - at_peak / strictest) * 100.0;
        println!("| {name} | {strictest:.1} ms | {at_peak:.1} ms | {saved:.0}% |");
        if sends == OURS.sends {
            let what = format!("the peak profile saves {saved:.0}% of the engine's time (40%)");
            targets.check(saved >= 40.0, what);
        }
    }
    Ok(())
}
