//! Tests of the scheduler with a simulated engine and clock.

use proptest::prelude::*;

use super::Class::{Access, Attendance, Overdue, Visitor};
use super::*;

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[derive(Debug, Clone, Copy)]
struct Call {
    at: Duration,
    class: Class,
    gate: u8,
    takes: Duration,
    leaves_after: Option<Duration>,
}

fn call(at: u64, class: Class, gate: u8) -> Call {
    Call {
        at: ms(at),
        class,
        gate,
        takes: INITIAL_COST,
        leaves_after: None,
    }
}

/// Durations are measured from the call's arrival.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Outcome {
    Served(Duration),
    Rejected(Rejection, Duration),
    Left,
}

#[derive(Default)]
struct Run {
    outcomes: Vec<Outcome>,
    batches: Vec<Vec<usize>>,
    max_waiting: usize,
}

enum SimEvent {
    Arrives(usize),
    Leaves(usize, JobId),
    Ends(ThreadIndex, Vec<(GateKey, Duration)>),
}

fn budget(config: &Scheduling, class: Class) -> Duration {
    match class {
        Visitor => config.visitor_deadline,
        _ => config.access_deadline,
    }
}

/// A call of the class `Overdue` is background work.
fn simulate(config: Scheduling, threads: usize, calls: &[Call]) -> Run {
    let (start, mut scheduler) = (Instant::now(), Scheduler::new(config, threads));
    let mut agenda = std::collections::BTreeMap::new();
    agenda.extend((0..calls.len()).map(|n| ((start + calls[n].at, 1, n), SimEvent::Arrives(n))));
    let (mut run, mut outcomes) = (Run::default(), vec![None; calls.len()]);
    let key = |n: usize| GateKey([calls[n].gate; 16]);
    loop {
        let next = agenda.first_key_value().map(|((at, ..), _)| *at);
        let Some(now) = next.into_iter().chain(scheduler.wake_at()).min() else {
            run.outcomes = outcomes
                .into_iter()
                .map(|outcome| outcome.expect("a call was lost"))
                .collect();
            return run;
        };
        match (next == Some(now)).then(|| agenda.pop_first().unwrap().1) {
            Some(SimEvent::Arrives(n)) => {
                let due = now + budget(&config, calls[n].class);
                let id = match calls[n].class {
                    Overdue => scheduler.submit_background(n, due, now),
                    class => scheduler.submit(n, class, key(n), due, now),
                };
                let leaves = calls[n].leaves_after;
                agenda.extend(leaves.map(|after| ((now + after, 2, n), SimEvent::Leaves(n, id))));
            }
            Some(SimEvent::Leaves(n, id)) => {
                scheduler.cancel(id);
                outcomes[n].get_or_insert(Outcome::Left);
            }
            Some(SimEvent::Ends(thread, spent)) => scheduler.finished(thread, &spent, now),
            None => scheduler.forget_idle_gates(now),
        }
        let mut settle =
            |n: usize, outcome| assert_eq!(outcomes[n].replace(outcome), None, "call {n}");
        while let Some(action) = scheduler.poll(now) {
            match action {
                Action::Reject(n, why) => {
                    settle(n, Outcome::Rejected(why, now - start - calls[n].at))
                }
                Action::Run(thread, batch) => {
                    let mut end = now;
                    for &n in &batch {
                        end += calls[n].takes;
                        settle(n, Outcome::Served(end - start - calls[n].at));
                    }
                    let attempts = batch.iter().filter(|&&n| calls[n].class != Overdue);
                    let spent = attempts.map(|&n| (key(n), calls[n].takes)).collect();
                    agenda.insert((end, 0, batch[0]), SimEvent::Ends(thread, spent));
                    run.batches.push(batch);
                }
            }
        }
        run.max_waiting = run.max_waiting.max(scheduler.waiting());
        let idle = scheduler.threads.contains(&None) && !scheduler.waiting.is_empty();
        assert!(!idle || scheduler.wake_at() > Some(now), "the engine idles");
    }
}

/// Twenty seconds of arrivals at random, each stream at its share of one thread's capacity and
/// from its range of gates. An attempt takes 10 to 30 ms.
fn traffic(seed: u64, streams: &[(Class, f64, std::ops::Range<u8>)]) -> Vec<Call> {
    let (mut rng, mut calls) = (fastrand::Rng::with_seed(seed), Vec::new());
    for (class, load, gates) in streams {
        let mut at = Duration::ZERO;
        while at < ms(20_000) {
            at += INITIAL_COST.mul_f64(-(1.0 - rng.f64()).ln() / load);
            let takes = ms(rng.u64(10..=30));
            calls.push(Call {
                at,
                takes,
                ..call(0, *class, rng.u8(gates.clone()))
            });
        }
    }
    calls
}

impl Run {
    /// The share of the chosen calls that were served within 800 ms.
    fn in_time(&self, calls: &[Call], chosen: impl Fn(&Call) -> bool) -> f64 {
        let outcomes = calls
            .iter()
            .zip(&self.outcomes)
            .filter(|(call, _)| chosen(call));
        let good = outcomes
            .clone()
            .filter(|(_, outcome)| matches!(outcome, Outcome::Served(t) if *t <= ms(800)));
        good.count() as f64 / outcomes.count() as f64
    }

    fn order(&self) -> Vec<usize> {
        self.batches.concat()
    }
}

#[test]
fn attendance_goes_first_then_doors_then_visitors_then_the_background() {
    let calls = [Access, Overdue, Visitor, Access, Attendance].map(|class| call(0, class, 0));
    let arrival = Scheduling {
        order: QueueOrder::Arrival,
        ..Scheduling::default()
    };

    assert_eq!(
        simulate(Scheduling::default(), 1, &calls).order(),
        [0, 4, 3, 2, 1]
    );
    assert_eq!(simulate(arrival, 1, &calls).order(), [0, 2, 3, 4, 1]);
}

#[test]
fn what_cannot_be_in_time_is_refused_at_once() {
    let run = simulate(Scheduling::default(), 1, &[call(0, Access, 0); 50]);

    assert_eq!(run.outcomes[39], Outcome::Served(ms(800)));
    assert_eq!(
        run.outcomes[40..],
        [Outcome::Rejected(Rejection::TooLate, ms(0)); 10]
    );
}

#[test]
fn a_slow_gate_is_refused_by_its_measured_time_and_tried_again_later() {
    let slow = |n: u64| Call {
        takes: ms(900),
        ..call(n * 1000, Access, 0)
    };
    let calls: Vec<_> = (0..30).map(slow).collect();

    let outcomes = simulate(Scheduling::default(), 1, &calls).outcomes;

    let refused = Outcome::Rejected(Rejection::TooLate, ms(0));
    let first = outcomes
        .iter()
        .position(|outcome| *outcome == refused)
        .unwrap();
    assert!(outcomes[first..].contains(&Outcome::Served(ms(900))));
}

#[test]
fn visitors_are_shed_at_once_and_only_above_four_fifths_of_capacity() {
    for (load, shed) in [(0.7, false), (0.9, true)] {
        let gap = INITIAL_COST.div_f64(load);
        let door = |n: u32| Call {
            at: gap * n,
            ..call(0, Access, n as u8)
        };
        let calls: Vec<_> = (0..200).map(door).chain([call(4000, Visitor, 0)]).collect();

        let outcome = simulate(Scheduling::default(), 1, &calls).outcomes[200];

        assert_eq!(
            outcome == Outcome::Rejected(Rejection::Shed, ms(0)),
            shed,
            "{outcome:?}"
        );
    }
}

#[test]
fn a_quick_engine_that_wakes_in_a_rush_sheds_nobody() {
    let class = |n| if n % 4 == 3 { Visitor } else { Access };
    let quick = |n: u64| Call {
        takes: ms(4),
        ..call(n / 4 * 25, class(n), (n % 100) as u8)
    };
    let calls: Vec<_> = (0..400).map(quick).collect();
    let run = simulate(Scheduling::default(), 1, &calls);
    assert!(
        run.outcomes
            .iter()
            .all(|outcome| matches!(outcome, Outcome::Served(_))),
        "{:?}",
        run.outcomes
    );
}

#[test]
fn a_visitor_who_is_waiting_when_a_rush_begins_is_shed_then() {
    let mut calls = vec![call(0, Access, 0), call(0, Visitor, 0)];
    calls.extend([call(1, Attendance, 1); 50]);

    let outcomes = simulate(Scheduling::default(), 1, &calls).outcomes;

    assert_eq!(outcomes[1], Outcome::Rejected(Rejection::Shed, ms(1)));
}

#[test]
fn at_three_times_capacity_doors_are_served_and_the_engine_stays_busy() {
    for (seed, gates) in [(1, 0..50), (2, 0..1)] {
        for (attendance, visitors) in [(2.0, 0.5), (2.49, 0.01), (0.01, 2.49)] {
            let loads = [(Access, 0.5), (Attendance, attendance), (Visitor, visitors)];
            let calls = traffic(
                seed,
                &loads.map(|(class, load)| (class, load, gates.clone())),
            );

            let run = simulate(Scheduling::default(), 1, &calls);

            assert!(run.in_time(&calls, |call| call.class == Access) > 0.99);
            let useful: Duration = run.order().into_iter().map(|n| calls[n].takes).sum();
            assert!(useful > ms(20_000).mul_f64(0.9), "{useful:?}");
        }
    }
}

#[test]
fn a_noisy_gate_starves_no_other_and_no_background_work() {
    for noise in [Access, Attendance] {
        // One run has about 130 quiet calls, too few to tell 97% from 96%.
        let shares = [3, 4, 5, 6, 7].map(|seed| {
            let streams = [
                (noise, 5.0, 0..1),
                (Access, 0.2, 1..20),
                (Attendance, 0.2, 1..20),
                (Overdue, 0.02, 0..1),
            ];
            let calls = traffic(seed, &streams);

            let run = simulate(Scheduling::default(), 1, &calls);

            for (call, outcome) in calls.iter().zip(&run.outcomes) {
                assert!(
                    call.class != Overdue || matches!(outcome, Outcome::Served(t) if *t < ms(1100))
                );
            }
            run.in_time(&calls, |call| call.gate != 0)
        });
        assert!(
            shares.iter().sum::<f64>() / 5.0 > 0.97,
            "{noise:?}: {shares:?}"
        );
    }
}

#[test]
fn a_batch_waits_to_fill_but_never_past_a_deadline() {
    let waiting = |wait| Scheduling {
        batch_size: 3,
        batch_wait: ms(wait),
        ..Scheduling::default()
    };
    let calls = [0, 10, 20, 200].map(|at| call(at, Access, 0));

    let run = simulate(waiting(50), 1, &calls);

    assert_eq!(run.batches, [vec![0, 1, 2], vec![3]]);
    assert_eq!(run.outcomes[0], Outcome::Served(ms(40)));
    assert_eq!(run.outcomes[3], Outcome::Served(ms(70)));
    assert_eq!(
        simulate(waiting(1000), 1, &calls[..1]).outcomes,
        [Outcome::Served(ms(410))]
    );
}

fn any_config() -> impl Strategy<Value = Scheduling> {
    let order = prop_oneof![3 => Just(QueueOrder::Priority), 1 => Just(QueueOrder::Arrival)];
    let wait = prop_oneof![Just(0), 1..1000u64];
    (order, 1..60usize, 30..900u64, 1..=64usize, wait).prop_map(
        |(order, queue, deadline, batch_size, wait)| Scheduling {
            order,
            queue,
            access_deadline: ms(deadline),
            visitor_deadline: ms(2 * deadline),
            batch_size,
            batch_wait: ms(wait),
        },
    )
}

fn any_calls(
    classes: &'static [Class],
    takes: std::ops::Range<u64>,
) -> impl Strategy<Value = Vec<Call>> {
    let class = prop::sample::select(classes);
    let one = (
        0..1500u64,
        class,
        0..4u8,
        takes,
        prop::option::weighted(0.1, 0..300u64),
    );
    let one = one.prop_map(|(at, class, gate, takes, leaves)| Call {
        takes: ms(takes),
        leaves_after: leaves.map(ms),
        ..call(at, class, gate)
    });
    prop::collection::vec(one, 0..150)
}

proptest! {
    #![proptest_config(menshen_testing::seeded())]

    /// `simulate` itself checks that each call ends once, and that none runs after it has left.
    #[test]
    fn every_call_ends_once_within_the_bounds(
        config in any_config(),
        threads in 1..4usize,
        calls in any_calls(&[Overdue, Attendance, Access, Visitor], 1..200),
    ) {
        let run = simulate(config, threads, &calls);

        prop_assert!(run.max_waiting <= config.queue);
        prop_assert!(run.batches.iter().all(|batch| batch.len() <= config.batch_size));
        for (call, outcome) in calls.iter().zip(run.outcomes) {
            if let Outcome::Rejected(why, _) = outcome {
                prop_assert!(call.class != Overdue);
                prop_assert!(config.order == QueueOrder::Priority || why == Rejection::QueueFull);
            }
        }
    }

    #[test]
    fn with_true_estimates_nothing_is_served_late(
        config in any_config(),
        threads in 1..4usize,
        calls in any_calls(&[Overdue, Attendance, Access, Visitor], 20..21),
    ) {
        let config = Scheduling { order: QueueOrder::Priority, ..config };
        for (call, outcome) in calls.iter().zip(simulate(config, threads, &calls).outcomes) {
            if let (Outcome::Served(after), false) = (outcome, call.class == Overdue) {
                prop_assert!(after <= budget(&config, call.class), "{call:?} {after:?}");
            }
        }
    }
}
