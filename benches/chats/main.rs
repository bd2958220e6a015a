//! The clients and the two providers of `proxies/llm.py`. They share a process, and so a clock and a
//! ledger. It reads one API key a line from its input, prints `full` when every client has begun, and
//! then its results as JSON.

mod client;
mod provider;
#[path = "../tls.rs"]
mod tls;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::client::Client;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PROVIDER_PORTS: [u16; 2] = [24010, 24011];
const THINKING: Duration = Duration::from_millis(200);
const MAX_ABSENCE: Duration = Duration::from_secs(20);

#[derive(Parser)]
struct Args {
    /// The proxy's port on loopback, or a provider's
    port: u16,
    #[arg(long)]
    streams: usize,
    /// How many questions each client asks, one after another
    #[arg(long)]
    rounds: usize,
    /// In each answer
    #[arg(long)]
    tokens: usize,
    #[arg(long)]
    tokens_per_second: u32,
    #[arg(long, hide = true)]
    bench: bool,
}

/// What is to happen to one question, and what did.
#[derive(Default)]
struct Question {
    /// The first provider that is asked refuses it, however often it is asked.
    is_refused: bool,
    outage: Option<Outage>,
    refused_by: Option<u16>,
    generations: u32,
    /// The first generation's, as measured.
    thinking: Duration,
    first_token: Option<Duration>,
    is_answered: bool,
    has_repeat_or_gap: bool,
}

#[derive(Clone, Copy)]
struct Outage {
    after_tokens: usize,
    length: Duration,
    /// Whether the proxy hears nothing of it, as when a phone loses its signal.
    is_silent: bool,
}

#[derive(Default)]
struct Ledger {
    questions: Vec<Question>,
    input_tokens: u64,
    cached_tokens: u64,
    output_tokens: u64,
    events: u64,
    errors: Vec<String>,
}

struct Run {
    args: Args,
    ledger: RefCell<Ledger>,
}

impl Run {
    fn new(args: Args) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let mut questions =
            Vec::from_iter((0..args.streams * args.rounds).map(|_| Question::default()));
        for question in questions.iter_mut().step_by(10) {
            question.outage = Some(Outage {
                after_tokens: random.usize(1..args.tokens),
                length: MAX_ABSENCE.mul_f64(random.f64()),
                is_silent: random.bool(),
            });
        }
        random.shuffle(&mut questions);
        (questions.iter_mut().step_by(20)).for_each(|it| it.is_refused = true);
        let ledger = Ledger {
            questions,
            ..Ledger::default()
        }
        .into();
        Self { args, ledger }
    }

    fn token_gap(&self) -> Duration {
        Duration::from_secs(1) / self.args.tokens_per_second
    }

    fn results(&self) -> Value {
        let ledger = self.ledger.borrow();
        let count =
            |test: fn(&Question) -> bool| ledger.questions.iter().filter(|it| test(it)).count();
        let waits = ledger
            .questions
            .iter()
            .filter_map(|it| Some(it.first_token?.saturating_sub(it.thinking)));
        json!({
            "questions": ledger.questions.len(),
            "answered": count(|it| it.is_answered),
            "whole": count(|it| it.is_answered && !it.has_repeat_or_gap),
            "generations": ledger.questions.iter().map(|it| it.generations).sum::<u32>(),
            "generated_twice": count(|it| it.generations > 1),
            "first_token_ms": Vec::from_iter(waits.map(|it| it.as_secs_f64() * 1e3)),
            "events": ledger.events,
            "input_tokens": ledger.input_tokens,
            "cached_tokens": ledger.cached_tokens,
            "output_tokens": ledger.output_tokens,
            "errors": ledger.errors,
        })
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    let keys = std::io::stdin().lines().collect::<Result<Vec<_>, _>>()?;
    ensure!(!keys.is_empty(), "give at least one API key as input");
    ensure!(
        args.tokens > 1 && args.tokens_per_second > 0,
        "an answer needs two tokens, and a speed"
    );
    LocalSet::new()
        .run_until(load(Run::new(args).into(), keys))
        .await
}

async fn load(run: Rc<Run>, keys: Vec<String>) -> Result<()> {
    for port in PROVIDER_PORTS {
        provider::start(port, run.clone())?;
    }
    let Args {
        streams,
        rounds,
        tokens,
        ..
    } = run.args;
    let (began, answer) = (Instant::now(), THINKING + run.token_gap() * tokens as u32);
    let tls = tls::client_config("http/1.1")?.into();
    // They begin one by one over the length of an answer, so that questions arrive at an even rate.
    let clients = Vec::from_iter((0..streams).map(|number| {
        let mut client = Client::new(&run, &tls, &keys[number % keys.len()]);
        spawn_local(async move {
            sleep_until(began + answer.mul_f64(number as f64 / streams as f64)).await;
            for round in 0..rounds {
                client.ask(round * streams + number).await;
            }
        })
    }));
    sleep(answer).await;
    println!("full");
    // Enough for every answer of one client to be lost and begun again.
    let _ = timeout(
        (answer * 2 + MAX_ABSENCE) * rounds as u32,
        join_all(clients),
    )
    .await;
    println!("{}", run.results());
    std::process::exit(0)
}
