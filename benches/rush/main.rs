//! Benchmarks rush hour end to end: a hundred gates, a simulated network and the real binary.
//! `docs/rush-hour.md` has the method. It needs Linux, root and iproute2.

mod camera;
mod load;
mod morning;
mod network;
mod node;
mod overload;
mod plot;
mod pulse;
mod relay;
mod saving;
mod scenario;
mod shots;
mod tally;
mod wire;

use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use load::Bench;
use scenario::{BASELINE, NO_PENALTY, OURS};

/// Replay a morning at the gates, and fail if a target is missed
#[derive(Parser)]
struct Args {
    /// Run only these [default: all]
    #[arg(long, value_name = "RUN,…", value_delimiter = ',', value_parser = PossibleValuesParser::new(keys()))]
    only: Vec<String>,
    /// The pulse's length; the other runs scale with it
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(5..=600))]
    seconds: u64,
    /// People a second at the peak [default: what makes the baseline's engine 85% busy]
    #[arg(long, value_parser = rate)]
    rate: Option<f64>,
    #[arg(long, default_value_t = 1)]
    seed: u32,
    /// Write the plot here, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// The binary to test [default: a release build of this checkout]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Ignored; `cargo bench` passes it.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Args {
    fn wants(&self, key: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|wanted| wanted == key)
    }
}

fn keys() -> impl Iterator<Item = &'static str> {
    let pulses = [BASELINE, NO_PENALTY, OURS]
        .into_iter()
        .chain(scenario::ablations());
    (pulses.map(|scenario| scenario.key)).chain([saving::KEY, overload::KEY])
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text
        .parse()
        .ok()
        .filter(|rate| (5.0..=1000.0).contains(rate));
    rate.ok_or("write a number from 5 to 1000")
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    let binary = args.binary.clone().map_or_else(build, Ok)?;
    let people = pulse::People::find()?;
    let bench = Bench {
        network: network::Network::new()?,
        site: node::Site::new(binary, &people, OURS.tuning)?,
        shots: Arc::new(shots::Shots::new()?),
        seed: args.seed.into(),
    };
    let congestion = fs::read_to_string("/proc/sys/net/ipv4/tcp_congestion_control")?;
    println!("TCP's congestion control is {}.", congestion.trim());

    let mut targets = tally::Targets::default();
    morning::run(&bench, &people, &args, &mut targets)?;
    if args.wants(saving::KEY) {
        saving::run(&bench, &people, &args, &mut targets)?;
    }
    if args.wants(overload::KEY) {
        overload::run(&bench, &people, &args, &mut targets)?;
    }
    println!();
    for (is_met, what) in &targets.0 {
        println!("{}: {what}", if *is_met { "met" } else { "MISSED" });
    }
    Ok(u8::from(targets.0.iter().any(|(is_met, _)| !is_met)).into())
}

fn build() -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args("build --profile dist -p menshen -p benches --bin menshen".split(' '));
    let status = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).status()?;
    ensure!(status.success(), "the build failed");
    // This program is in `PROFILE/deps`.
    let here = env::current_exe()?;
    let target = here
        .ancestors()
        .nth(3)
        .context("cannot find the target folder")?;
    Ok(target.join("dist/menshen"))
}
