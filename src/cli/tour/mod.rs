//! `menshen tour`: starts an origin and a real node on loopback, then shows and checks four things
//! that the node does.

mod client;
mod node;
mod origin;
mod steps;

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use self::node::Node;
use self::origin::Origin;
use self::steps::{Fixture, STEPS};
use super::output::print_line;

/// Applies to startup and to each step, which normally take at most three seconds.
const STEP_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Args {
    /// Print each step as one line of JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .build_local(Default::default())?;
    runtime.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = signal(SignalKind::hangup())?;
        // Dropping the tour is what stops the node and removes its folder.
        tokio::select! {
            outcome = tour(args.json) => return outcome,
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
        Err(anyhow!("the tour was interrupted"))
    })
}

async fn tour(json: bool) -> Result<()> {
    let say = |text: String| if json { Ok(()) } else { print_line(&text) };
    let record = |line: Value| {
        if json {
            print_line(&line.to_string())
        } else {
            Ok(())
        }
    };

    let origin = Origin::start().await.context("cannot start the origin")?;
    let node = with_timeout(Node::start(origin.address)).await;
    let fixture = Fixture {
        node: node.context("cannot start the node")?,
        origin,
    };
    say(format!(
        "A node is serving https://{}, in front of an origin on {}.\nEvery request below goes through it over HTTP/3.",
        fixture.node.address, fixture.origin.address
    ))?;

    for (number, step) in (1..).zip(&STEPS) {
        say(format!("\n{number}. {}", step.title))?;
        match with_timeout((step.run)(&fixture)).await {
            Ok(seen) => {
                seen.iter()
                    .try_for_each(|line| say(format!("   ok  {line}")))?;
                record(json!({ "step": step.name, "passed": true, "seen": seen }))?;
            }
            Err(error) => {
                record(
                    json!({ "step": step.name, "passed": false, "error": format!("{error:#}") }),
                )?;
                return Err(error.context(format!("step {number} ({}) failed", step.name)));
            }
        }
    }
    say(
        "\nEvery check passed. For your own site: menshen serve --origin http://127.0.0.1:3000"
            .into(),
    )
}

async fn with_timeout<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = timeout(STEP_TIMEOUT, work).await;
    outcome.map_err(|_| anyhow!("still waiting after {STEP_TIMEOUT:?}"))?
}
