//! Tests of the rate, concurrency and bandwidth limits.

use menshen_exchange::Headers;
use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use bytes::Bytes;
use http_body_util::BodyExt;
use menshen_exchange::{Body, BodyTimeout, Request, Response};
use proptest::prelude::*;
use proxy_config::{Config, Limits, Rate};

use super::*;

const SECOND: Micros = 1_000_000;

fn key(number: u64) -> Key {
    Key(fastrand::Rng::with_seed(number).u64(..))
}

fn workers(rate: Rate, keys: usize, count: usize) -> (Arc<TokenBuckets>, Vec<Leases>) {
    let buckets = Arc::new(TokenBuckets::new(rate, keys, count));
    let leases = (0..count).map(|_| Leases::new(buckets.clone())).collect();
    (buckets, leases)
}

/// How many of `most` simultaneous requests are admitted.
fn admit_burst(worker: &Leases, key: Key, most: usize, now: Micros) -> usize {
    (0..most)
        .take_while(|_| worker.wait_time(key, now) == 0 && worker.take(key, 1, now).is_ok())
        .count()
}

/// What docs/limits.md allows all leases together to hold.
fn leased_at_most(rate: Rate, workers: usize) -> f64 {
    match rate.per_second < 2000.0 {
        true => 0.0,
        false => (rate.burst as f64 / 8.0).min(workers as f64 * rate.per_second / 1000.0),
    }
}

fn rates() -> impl Strategy<Value = Rate> {
    (-1.0..6.0f64, 1..2000usize).prop_map(|(power, burst)| Rate {
        per_second: 10f64.powf(power),
        burst,
    })
}

/// A worker, a key, how many requests, and the pause before them in tokens' worth of time.
fn traffic(keys: u64) -> impl Strategy<Value = Vec<(usize, u64, usize, f64)>> {
    let size = prop_oneof![1..3usize, 1..1500usize];
    let pause = prop_oneof![0.0..2.0, 0.0..3000.0];
    prop::collection::vec((0..8usize, 0..keys, size, pause), 1..40)
}

fn time_for(tokens: f64, rate: Rate) -> Micros {
    (tokens / rate.per_second * 1e6).ceil() as Micros
}

proptest! {
    #![proptest_config(menshen_testing::seeded())]

    /// Twelve keys in a table of eight, so that keys lose their slots too.
    #[test]
    fn no_key_exceeds_the_bound_in_any_interval(rate in rates(), count in 1..=8usize, steps in prop_oneof![traffic(1), traffic(12)]) {
        let (_, workers) = workers(rate, 8, count);
        let (mut now, mut admitted) = (0, Vec::new());
        for (worker, number, size, pause) in steps {
            now += time_for(pause, rate);
            admitted.push((now, number, admit_burst(&workers[worker % count], key(number), size, now)));
        }

        for (first, (from, number, _)) in admitted.iter().enumerate() {
            let mut total = 0;
            for (until, _, size) in admitted[first..].iter().filter(|step| step.1 == *number) {
                total += size;
                // The 2 allows for the clock's resolution of one microsecond.
                let earned = rate.per_second * (until - from + 2) as f64 / 1e6;
                prop_assert!(total as f64 <= rate.burst as f64 + earned + leased_at_most(rate, count));
            }
        }
    }

    #[test]
    fn one_worker_can_use_the_whole_limit_after_others_leased_and_went_idle(rate in rates(), steps in traffic(1)) {
        let (_, workers) = workers(rate, 8, 8);
        let mut now = 0;
        for (worker, _, size, pause) in steps {
            now += time_for(pause, rate);
            admit_burst(&workers[worker], key(0), size, now);
        }

        now += time_for(rate.burst as f64, rate) + 1;
        let burst = admit_burst(&workers[0], key(0), usize::MAX, now);
        let (began, mut steady) = (now, 0);
        for _ in 0..20 {
            now += (time_for(rate.burst as f64, rate) / 3).max(1);
            steady += admit_burst(&workers[0], key(0), usize::MAX, now);
        }

        prop_assert!(burst >= rate.burst);
        prop_assert!(steady as f64 > rate.per_second * (now - began) as f64 / 1e6 - 1.001);
    }

    #[test]
    fn idle_workers_keep_no_more_of_a_burst_than_the_bound(rate in rates()) {
        let (_, workers) = workers(rate, 8, 8);

        let others: usize = workers[1..].iter().map(|worker| admit_burst(worker, key(0), 1, 0)).sum();
        let own = admit_burst(&workers[0], key(0), usize::MAX, 8);

        prop_assert!((others + own) as f64 >= rate.burst as f64 - leased_at_most(rate, 8));
    }

    #[test]
    fn a_refusal_changes_nothing_and_its_wait_is_exact(rate in rates(), steps in traffic(1)) {
        let (buckets, workers) = workers(rate, 8, 8);
        let slots = || buckets.table().set(0).each_ref().map(|slot| slot.load(Ordering::SeqCst));
        let mut now = 0;
        for (worker, _, _, pause) in steps.into_iter().take(4) {
            now += time_for(pause, rate);
            admit_burst(&workers[worker], key(0), usize::MAX, now);
            let before = slots();

            let wait = workers[worker].take(key(0), 1, now).unwrap_err();

            prop_assert_eq!((slots(), workers[worker].wait_time(key(0), now)), (before, wait));
            prop_assert_eq!(workers[worker].wait_time(key(0), now + wait - 1), 1);
            prop_assert!(workers[worker].take(key(0), 1, now + wait - 1).is_err());
            now += wait;
            prop_assert_eq!(workers[worker].wait_time(key(0), now), 0);
            prop_assert!(workers[worker].take(key(0), 1, now).is_ok());
        }
    }

    #[test]
    fn seats_are_counted_exactly_from_any_worker(
        max in 1..12usize,
        by_key in any::<bool>(),
        steps in prop::collection::vec((0..5usize, 0..3u64, prop::option::weighted(0.3, any::<prop::sample::Index>())), 0..100),
    ) {
        let concurrency = if by_key { ConcurrencyLimit::by_key(max, 16) } else { ConcurrencyLimit::shared(max, 5) };
        let mut acquired = Vec::new();
        for (worker, number, leaves) in steps {
            if let Some(index) = leaves.filter(|_| !acquired.is_empty()) {
                let (_, slot) = acquired.swap_remove(index.index(acquired.len()));
                concurrency.release(slot);
                continue;
            }
            let fits = acquired.iter().filter(|(other, _)| !by_key || *other == number).count() < max;
            prop_assert_eq!(concurrency.has_capacity(key(number), worker), fits);
            let slot = concurrency.acquire(key(number), worker);
            prop_assert_eq!(slot.is_some(), fits);
            acquired.extend(slot.map(|slot| (number, slot)));
        }
    }
}

#[test]
fn threads_that_race_for_new_keys_are_let_in_exactly_to_the_limit() {
    let rate = Rate {
        per_second: 1.0,
        burst: 3,
    };
    let (buckets, concurrency) = (
        Arc::new(TokenBuckets::new(rate, 100_000, 4)),
        ConcurrencyLimit::by_key(3, 100_000),
    );
    let (tokens, acquired, start) = (AtomicU64::new(0), AtomicU64::new(0), Barrier::new(4));
    let race = |worker| {
        let leases = Leases::new(buckets.clone());
        start.wait();
        for number in 0..5000 {
            tokens.fetch_add(
                admit_burst(&leases, key(number), 2, 0) as u64,
                Ordering::Relaxed,
            );
            let count = (0..2)
                .filter_map(|_| concurrency.acquire(key(number), worker))
                .count();
            acquired.fetch_add(count as u64, Ordering::Relaxed);
        }
    };

    thread::scope(|scope| (0..4).for_each(|worker| drop(scope.spawn(move || race(worker)))));

    assert_eq!(
        (tokens.into_inner(), acquired.into_inner()),
        (15_000, 15_000)
    );
}

#[test]
fn a_million_keys_neither_grow_the_table_nor_reset_or_lock_out_a_key() {
    let rate = Rate {
        per_second: 1.0,
        burst: 20,
    };
    let (buckets, workers) = workers(rate, Limits::default().tracked_keys, 1);
    let (worker, greedy, modest) = (&workers[0], key(1 << 40), key(1 << 41));
    assert_eq!(admit_burst(worker, greedy, 100, 0), 20);

    // 50,000 new keys a second, which is half of what the table can tell apart.
    let mut refused = 0;
    for number in 1..=1_000_000 {
        let now = number * 20;
        refused += 1 - admit_burst(worker, key(number), 1, now);
        if now % (2 * SECOND) == 0 {
            assert_eq!(
                (
                    admit_burst(worker, greedy, 100, now),
                    admit_burst(worker, modest, 1, now)
                ),
                (2, 1)
            );
        }
    }

    // A newcomer whose tag is the greedy key's would be refused, one in 800 million.
    assert_eq!((refused, buckets.table().bytes()), (0, 800_000));
}

#[test]
fn a_full_table_of_seats_refuses_only_new_keys() {
    let concurrency = ConcurrencyLimit::by_key(2, 10_000);

    let first_refused = (0..)
        .find(|number| concurrency.acquire(key(*number), 0).is_none())
        .unwrap();
    let more = (10_000..100_000)
        .filter_map(|number| concurrency.acquire(key(number), 0))
        .count();

    assert!(
        first_refused > 7000 && first_refused as usize + more == 10_000,
        "{first_refused}"
    );
    let mut acquired = (0..100).map(key);
    assert!(
        acquired
            .all(|key| concurrency.acquire(key, 0).is_some()
                && concurrency.acquire(key, 0).is_none())
    );
}

/// One worker of a node whose config is `top`, then two sites, each with `/a` and `/b`.
struct Node {
    config: Config,
    routes: Vec<Limiter>,
}

impl Node {
    fn new(top: &str) -> Self {
        let route = |path| format!("[[site.route]]\npath = '{path}'\nservice = 'gates'\n");
        let site = |host| {
            format!(
                "[[site]]\nhosts = ['{host}']\n{}{}",
                route("/a"),
                route("/b")
            )
        };
        let config =
            Config::parse(&format!("{top}\n{}{}", site("x"), site("y")), "".as_ref()).unwrap();
        let (plan, metrics) = (LimitPlan::new(&config, 2), Metrics::default());
        let mut limiters = Limiters::new(0, &metrics);
        let rules = plan.sites.iter().flat_map(|site| &site.routes);
        let routes = rules
            .filter_map(|rules| limiters.build(&plan, rules, ""))
            .collect();
        Self { config, routes }
    }

    fn admit(&self, route: usize, client: u8) -> Result<Permit, Failure> {
        let sender = RequestSource {
            peer: [192, 0, 2, client].into(),
            headers: &Headers::new(),
            gate: None,
            key: None,
            config: &self.config,
        };
        self.routes[route].admit(sender, Instant::now())
    }
}

#[tokio::test(start_paused = true)]
async fn a_wider_limit_is_split_only_as_its_by_says() {
    for (by, admitted) in [
        ("", [true, false, false, false]),
        (", by = 'site'", [true, false, true, false]),
        (", by = 'route'", [true; 4]),
    ] {
        let node = Node::new(&format!("rate_limit = {{ per_second = 1{by} }}"));
        assert_eq!(
            [0, 1, 2, 3].map(|route| node.admit(route, 1).is_ok()),
            admitted,
            "{by}"
        );
    }
    assert!(Node::new("").routes.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_client_over_its_own_limit_uses_up_nobody_elses() {
    let node = Node::new("rate_limit = [{ per_second = 2 }, { per_second = 0.1, by = 'client' }]");
    assert!(node.admit(0, 1).is_ok());

    for _ in 0..10 {
        let (setting, retry_after) = ("rate_limit", Duration::from_secs(10));
        assert_eq!(
            node.admit(0, 1).err(),
            Some(Failure::RateLimited {
                setting,
                retry_after
            })
        );
    }

    assert!(node.admit(0, 2).is_ok() && node.admit(0, 3).is_err());
}

const SLOW: &str = "bandwidth_limit = { per_second = '100kB', burst = '1kB' }";

#[tokio::test(start_paused = true)]
async fn streams_share_a_bandwidth_evenly_and_their_bytes_are_not_copied() {
    let (node, began, whole) = (
        Node::new(SLOW),
        Instant::now(),
        Bytes::from(vec![7; 100_000]),
    );
    let download = async || {
        let response = Response::new(whole.clone().into());
        let mut body = node
            .admit(0, 1)
            .unwrap()
            .wrap_response(response)
            .into_body();
        let mut next = whole.as_ptr();
        while let Some(frame) = body.frame().await {
            let data = frame.unwrap().into_data().unwrap();
            assert_eq!(data.as_ptr(), next);
            next = data.as_ptr_range().end;
        }
        assert_eq!(next, whole.as_ptr_range().end);
        began.elapsed().as_millis()
    };

    let ended = futures_util::future::join_all([download(), download(), download()]).await;

    assert!(
        ended.iter().all(|ms| (2940..3010).contains(ms)),
        "{ended:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_throttled_upload_is_never_the_clients_fault_but_its_silence_is() {
    let node = Node::new(SLOW);
    let limits = Limits {
        body_timeout: Duration::from_millis(2),
        min_read_rate: 1 << 20,
        ..Limits::default()
    };
    let upload = |body: Body| {
        let mut request = Request::new(body);
        node.admit(0, 1).unwrap().wrap_request(&mut request);
        let caller = menshen_exchange::Caller::new(([192, 0, 2, 1], 1).into(), true);
        let request = caller.accept_body(request, |body| BodyTimeout::for_request(body, &limits));
        request.into_body().collect_up_to(usize::MAX)
    };

    let whole = upload(Bytes::from(vec![7; 50_000]).into()).await;
    let silent = upload(Body::stream(futures_util::stream::pending())).await;

    assert_eq!(whole.unwrap().len(), 50_000);
    assert_eq!(
        silent.unwrap_err().to_string(),
        Failure::BodyTimeout.to_string()
    );
}

#[tokio::test(start_paused = true)]
async fn the_queue_for_a_bandwidth_is_bounded() {
    let node = Node::new(SLOW);
    let queue = |_| {
        let permit = node.admit(0, 1).ok()?;
        let mut body = permit
            .wrap_response(Response::new(Bytes::from(vec![7; 5000]).into()))
            .into_body();
        futures_util::FutureExt::now_or_never(body.frame());
        Some(body)
    };

    assert_eq!((0..2000).map_while(queue).count(), 1002);
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(node.admit(0, 1).is_ok());
}
