//! Tests of the history over days of simulated time.

use menshen_exchange::{Caller, Request, TraceContext};
use menshen_metrics::{Count, Counter, Kind, Record, RetentionReason, UsageShard};
use proptest::prelude::*;
use tempfile::TempDir;

use super::*;
use crate::Period;
use crate::period::start_of;
use crate::recorder::Recorder;

/// The start of a five-minute sample, a few minutes ago.
fn base() -> i64 {
    minute_of(Timestamp::now()) / 5 * 5
}

struct Fixture {
    folder: TempDir,
    history: History,
    site: UsageShard,
}

impl Fixture {
    fn new(folder: TempDir, minute: i64) -> Self {
        let (file, counters) = (folder.path().join(FILE), UsageCounters::default());
        let sources = (counters.clone(), Metrics::default());
        let month = Duration::from_secs(30 * 86_400);
        let history = History::open(&file, sources, month, start_of(minute)).unwrap();
        history
            .sql
            .execute_batch("PRAGMA synchronous = OFF")
            .unwrap();
        Self {
            folder,
            history,
            site: counters.shard(Kind::Site, "a.test"),
        }
    }

    /// Saves what has been counted, and moves the clock to this minute.
    fn advance_to(&mut self, minute: i64) -> Result<()> {
        self.history
            .save(Unsaved::default(), start_of(minute), true)
    }

    fn total(&self, first: i64, end: i64) -> usage_report::UsageRow {
        let report = usage_report::report(
            &self.history.sql,
            Period { first, end },
            crate::Grouping::Site,
            None,
        );
        report.unwrap().total
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..menshen_testing::seeded() })]

    #[test]
    fn the_percentile_is_the_largest_sample_after_the_top_twentieth(
        minutes in prop::collection::vec(prop_oneof![3 => Just(0), 1 => 1..1u64 << 32], 1..260),
    ) {
        let first = base();
        let mut fixture = Fixture::new(TempDir::new().unwrap(), first);
        fixture.site.add(Count::Requests, 1);
        for (minute, bytes) in (first + 1..).zip(&minutes) {
            fixture.site.add(Count::BytesOut, *bytes);
            fixture.advance_to(minute).unwrap();
        }
        let mut samples: Vec<u64> = minutes.chunks(5).map(|five| five.iter().sum()).collect();
        samples.sort_by(|a, b| b.cmp(a));

        // The period starts long before the node did.
        let total = fixture.total(first - 10_000, first + minutes.len() as i64);
        prop_assert_eq!(total.bytes_out, minutes.iter().sum::<u64>());
        prop_assert_eq!(total.p95_out_bits_per_second, (samples[samples.len() / 20] * 8).div_ceil(300));
    }
}

#[test]
fn usage_that_could_not_be_saved_is_saved_later_and_once() {
    let mut fixture = Fixture::new(TempDir::new().unwrap(), 100);
    fixture.site.add(Count::Requests, 3);
    fixture
        .history
        .sql
        .pragma_update(None, "query_only", true)
        .unwrap();
    assert!(fixture.advance_to(101).is_err());

    fixture
        .history
        .sql
        .pragma_update(None, "query_only", false)
        .unwrap();
    fixture.site.add(Count::Requests, 4);
    fixture.advance_to(102).unwrap();
    fixture.advance_to(103).unwrap();
    assert_eq!(fixture.total(0, 200).requests, 7);
}

#[test]
fn two_runs_in_one_minute_add_up() {
    let mut folder = TempDir::new().unwrap();
    for total in [5, 10] {
        let mut fixture = Fixture::new(folder, 100);
        fixture.site.add(Count::Requests, 5);
        fixture.advance_to(100).unwrap();
        assert_eq!(fixture.total(100, 101).requests, total);
        folder = fixture.folder;
    }
}

fn record(site: &UsageShard, status: u16, millis: u64) -> Record {
    let caller = Caller::new(([127, 0, 0, 1], 1).into(), true);
    Record {
        trace: TraceContext::from_headers(&Default::default(), 0.0),
        gate: Some(site.subject),
        status: status.try_into().ok(),
        latency: millis * 1000,
        ..Record::new(&Request::default(), &caller, site.subject)
    }
}

#[test]
fn slow_and_failed_traces_outlive_quick_ones_and_usage_outlives_both() {
    const DAY: i64 = 24 * 60;
    let first = minute_of(Timestamp::now());
    let mut fixture = Fixture::new(TempDir::new().unwrap(), first);
    let mut recorder = Recorder::new(Duration::from_millis(800), Metrics::default());
    let mut queue = recorder.record_queue(std::thread::current(), Counter::default());
    for (status, millis) in [(200, 20), (200, 900), (502, 1)] {
        queue.send(record(&fixture.site, status, millis));
        fixture.site.add(Count::Requests, 1);
    }
    fixture
        .history
        .save(recorder.take_unsaved(), start_of(first), true)
        .unwrap();

    let mut kept_after = |minutes: i64| {
        fixture.advance_to(first + minutes).unwrap();
        fixture.advance_to(first + minutes).unwrap();
        let sql = &fixture.history.sql;
        let period = Period {
            first: first - 1,
            end: first + 2,
        };
        let traces = traces::list(sql, period, &RetentionReason::ALL, None, 10).unwrap();
        let minutes = serde_json::to_value(activity::minutes(sql, period, None).unwrap()).unwrap();
        let timed = minutes["minutes"][0]["latency"]["count"].as_u64();
        (
            traces.len(),
            timed,
            fixture.total(first, first + 1).requests,
        )
    };
    assert_eq!(kept_after(DAY - 2), (3, Some(3), 3));
    assert_eq!(kept_after(14 * DAY - 2), (2, Some(3), 3));
    assert_eq!(kept_after(14 * DAY + 2), (0, None, 3));
    assert_eq!(kept_after(30 * DAY + 2), (0, None, 0));
}

#[test]
fn a_file_of_a_newer_release_or_another_program_is_refused_and_left_alone() {
    for (change, complaint) in [
        ("PRAGMA user_version = 99", "newer release"),
        ("PRAGMA application_id = 7", "another program"),
    ] {
        let Fixture {
            folder, history, ..
        } = Fixture::new(TempDir::new().unwrap(), 0);
        history.sql.execute_batch(change).unwrap();
        drop(history);
        let path = folder.path().join(FILE);
        let before = std::fs::read(&path).unwrap();

        let error = file::open_writer(&path).unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
        assert_eq!(std::fs::read(&path).unwrap(), before);
    }
}

#[test]
fn a_file_of_format_1_opens_whole() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join(FILE);
    let old = Connection::open(&path).unwrap();
    old.execute_batch(include_str!("format-1.sql")).unwrap();
    drop(old);
    let sql = file::open_writer(&path).unwrap();
    let period = Period {
        first: 29_969_300,
        end: 29_969_301,
    };

    let used = usage_report::report(&sql, period, crate::Grouping::Gate, Some("东门"))
        .unwrap()
        .total;
    assert_eq!(used.bytes_out, 3);
    assert_eq!(used.cache_bypasses, 8);
    assert_eq!(used.stream_seconds, 9.0);
    let minutes = serde_json::to_value(activity::minutes(&sql, period, None).unwrap()).unwrap();
    assert_eq!(minutes["minutes"][0]["latency"]["p50_ms"], 25.4);
    assert_eq!(minutes["minutes"][0]["stages"]["embed"]["count"], 2);
    assert_eq!(
        load::engine(&sql, period).unwrap()[&period.first]
            .saturated
            .as_secs(),
        4
    );
    assert_eq!(
        load::latest_compression(&sql, period, 10).unwrap()["a.test/"].plain,
        30
    );
    let traces = traces::list(&sql, period, &RetentionReason::ALL, None, 9).unwrap();
    assert_eq!(traces[0].stages[0].duration_ms, 899.0);
}
