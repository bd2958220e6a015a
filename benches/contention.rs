//! The cost per request of one contended counter or bucket, compared with a mutex.
//!
//! usage: cargo bench -p benches --bench contention

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use benches as _;
use menshen_metrics::{Count, Kind, Metrics, UsageCounters};
use menshen_proxy::limit::{
    ConcurrencyLimit, Key, Leases, LimitPlan, Limiters, RequestSource, TokenBuckets,
};
use proxy_config::{Config, Rate};

const THREADS: [usize; 3] = [1, 2, 8];
const RUNS: usize = 7;
const RUN: Duration = Duration::from_millis(100);
/// How many operations share one clock reading. In a node, a limit reuses the reading taken for the
/// request's trace.
const BATCH: u64 = 512;

const EMPTY: Rate = Rate {
    per_second: 0.001,
    burst: 1,
};
const ENDLESS: Rate = Rate {
    per_second: 1e10,
    burst: 10_000_000_000,
};

/// The time since the run began.
struct Clock {
    started: Instant,
    now: Instant,
    micros: u64,
}

impl Clock {
    fn read(started: Instant) -> Self {
        let now = Instant::now();
        let micros = (now - started).as_micros() as u64;
        Self {
            started,
            now,
            micros,
        }
    }
}

/// Returns millions of operations a second, over all threads. `worker` runs once per thread and
/// returns the operation, which takes the time and returns whether its result was as expected.
fn measure<F: FnMut(&Clock) -> bool>(threads: usize, worker: impl Fn(usize) -> F + Sync) -> f64 {
    let (start, stop) = (Barrier::new(threads + 1), AtomicBool::new(false));
    let started = Instant::now();
    let work = |index| {
        let (mut operation, mut count) = (worker(index), 0);
        start.wait();
        let began = Instant::now();
        while !stop.load(Ordering::Relaxed) {
            let clock = Clock::read(started);
            assert!((0..BATCH).all(|_| operation(black_box(&clock))));
            count += BATCH;
        }
        (count, began, Instant::now())
    };
    thread::scope(|scope| {
        let running: Vec<_> = (0..threads)
            .map(|index| scope.spawn(move || work(index)))
            .collect();
        start.wait();
        thread::sleep(RUN);
        stop.store(true, Ordering::Relaxed);
        let done = running.into_iter().map(|thread| thread.join().unwrap());
        let (count, began, ended) = done
            .reduce(|a, b| (a.0 + b.0, a.1.min(b.1), a.2.max(b.2)))
            .unwrap();
        count as f64 / (ended - began).as_secs_f64() / 1e6
    })
}

/// Alternates the two, so that changes in machine speed affect both equally.
fn compare(name: &str, ours: impl Fn(usize) -> f64, mutex: impl Fn(usize) -> f64) {
    let runs: Vec<_> = (0..RUNS)
        .map(|_| THREADS.map(|threads| [ours(threads), mutex(threads)]))
        .collect();
    let median = |column: usize, side: usize| {
        let mut rates: Vec<f64> = runs.iter().map(|run| run[column][side]).collect();
        rates.sort_by(f64::total_cmp);
        rates[RUNS / 2]
    };
    let cells =
        [0, 1, 2].map(|column| format!("{:8.1} /{:6.1}", median(column, 0), median(column, 1)));
    let (gain, scaling) = (median(2, 0) / median(2, 1), median(1, 0) / median(0, 0));
    println!("{name:<34}{}{gain:11.1}{scaling:9.2}", cells.concat());
}

/// A minimal bucket under a mutex: no key lookup, and the time is read outside the lock.
struct Locked {
    full_at: Mutex<u64>,
    cost: u64,
    window: u64,
}

impl Locked {
    fn new(rate: Rate) -> Self {
        let cost = (1e12 / rate.per_second) as u64;
        Self {
            full_at: Mutex::new(0),
            cost,
            window: cost * rate.burst as u64,
        }
    }

    fn take(&self, micros: u64) -> bool {
        let now = micros * 1_000_000;
        let mut full_at = self.full_at.lock().unwrap();
        let next = now.max(*full_at) + self.cost;
        let fits = next <= now + self.window;
        if fits {
            *full_at = next;
        }
        fits
    }
}

fn bucket(name: &str, rate: Rate, read: impl Fn(&Clock) -> u64 + Copy + Sync) {
    let admits = rate == ENDLESS;
    let ours = |threads| {
        let buckets = Arc::new(TokenBuckets::new(rate, 1, threads));
        Leases::new(buckets.clone()).take(Key(0), 1, 0).unwrap();
        measure(threads, |_| {
            let leases = Leases::new(buckets.clone());
            move |clock: &Clock| {
                let (key, now) = (black_box(Key(0)), read(clock));
                (leases.wait_time(key, now) == 0 && leases.take(key, 1, now).is_ok()) == admits
            }
        })
    };
    let mutex = |threads| {
        let locked = &Locked::new(rate);
        locked.take(0);
        measure(threads, |_| {
            move |clock: &Clock| locked.take(read(clock)) == admits
        })
    };
    compare(name, ours, mutex);
}

/// What a cache hit adds to its site's counts.
const HIT: [(Count, u64); 4] = [
    (Count::Requests, 1),
    (Count::Status2xx, 1),
    (Count::CacheHits, 1),
    (Count::BytesOut, 1024),
];

fn metering() {
    let ours = |threads| {
        let ledger = UsageCounters::default();
        measure(threads, |_| {
            let tally = ledger.shard(Kind::Site, "hot");
            move |_: &Clock| {
                HIT.into_iter()
                    .for_each(|(count, amount)| tally.add(count, amount));
                true
            }
        })
    };
    // No site lookup is needed, and all four counts are added under one lock.
    let mutex = |threads| {
        let counts = &Mutex::new([0u64; 32]);
        measure(threads, |_| {
            move |_: &Clock| {
                let mut counts = counts.lock().unwrap();
                HIT.into_iter()
                    .for_each(|(count, amount)| counts[count as usize] += amount);
                true
            }
        })
    };
    compare("Metering one hot site", ours, mutex);
}

fn concurrency() {
    let ours = |threads| {
        let limit = &ConcurrencyLimit::shared(1000, threads);
        measure(threads, |worker| {
            move |_: &Clock| {
                limit
                    .acquire(Key(0), worker)
                    .map(|slot| limit.release(slot))
                    .is_some()
            }
        })
    };
    let mutex = |threads| {
        let free = &Mutex::new(1000);
        let change = move |by: i32| {
            let mut free = free.lock().unwrap();
            *free += by;
            *free >= 0
        };
        measure(threads, |_| move |_: &Clock| change(-1) && change(1))
    };
    compare("Taking and leaving a stream's seat", ours, mutex);
}

/// The full cost of one per-client limit: the key, the bucket and the rejection counter.
fn limiter(name: &str, rate: &str, admits: bool) {
    let text = format!(
        "rate_limit = {{ {rate}, by = 'client' }}\n[[site]]\nhosts = ['*']\nroute = [{{ path = '/', service = 'gates' }}]"
    );
    let config = &Config::parse(&text, "".as_ref()).unwrap();
    let rates = THREADS.map(|threads| {
        let (plan, metrics) = (LimitPlan::new(config, threads), Metrics::default());
        let headers = &Default::default();
        let mut rates = [(); RUNS].map(|()| {
            measure(threads, |worker| {
                let limiter = Limiters::new(worker, &metrics)
                    .build(&plan, &plan.node, "")
                    .unwrap();
                let sender = RequestSource {
                    peer: [192, 0, 2, 1].into(),
                    headers,
                    gate: None,
                    key: None,
                    config,
                };
                drop(limiter.admit(sender, Instant::now().into()));
                move |clock: &Clock| limiter.admit(sender, clock.now.into()).is_ok() == admits
            })
        });
        rates.sort_by(f64::total_cmp);
        rates[RUNS / 2]
    });
    let cells = rates.map(|rate| format!("{rate:8.1}{:8}", ""));
    println!("{name:<34}{}{:20.2}", cells.concat(), rates[1] / rates[0]);
}

fn main() {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    println!("Millions a second, ours / a mutex, on {cores} cores; the median of {RUNS} runs");
    let columns = THREADS.map(|threads| format!("{:>16}", format!("{threads} threads")));
    println!(
        "{:34}{}{:>11}{:>9}",
        "",
        columns.concat(),
        "gain at 8",
        "1 to 2"
    );
    metering();
    bucket("Refusing on one bucket", EMPTY, |clock| clock.micros);
    bucket("Admitting on one bucket", ENDLESS, |clock| clock.micros);
    bucket("Refusing, and reading the clock", EMPTY, |clock| {
        Clock::read(clock.started).micros
    });
    bucket("Admitting, and reading the clock", ENDLESS, |clock| {
        Clock::read(clock.started).micros
    });
    concurrency();
    limiter("A whole refusal, by client", "per_second = 0.001", false);
    limiter("A whole admission, by client", "per_second = 1e9", true);
}
