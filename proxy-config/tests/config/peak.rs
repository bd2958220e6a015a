//! The peak profile's schedule and loads.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use proxy_config::TimeWindow;

use crate::{SITE, parse};

/// The hours of the week, from Monday's midnight, whose first minute is in the window.
fn hours(window: &str) -> Vec<usize> {
    let window: TimeWindow = window.parse().unwrap();
    let within = |hour: &usize| window.contains(hour / 24, (hour % 24 * 60) as u16);
    (0..7 * 24).filter(within).collect()
}

#[test]
fn a_window_covers_its_days_and_runs_on_past_midnight() {
    assert_eq!(hours("mon-wed 07:30-09:00"), [8, 32, 56]);
    assert_eq!(hours("Sun-Mon, thu 7:00 - 7:01"), [7, 79, 151]);
    assert_eq!(hours("sun 23:00-02:00"), [0, 1, 167]);
    assert_eq!(hours("00:00-24:00").len(), 168);
}

#[test]
fn the_profile_is_off_unless_asked_for_and_a_mistake_in_it_is_named() {
    let read = |keys: &str| parse(&format!("{SITE}[recognition.peak]\n{keys}"));
    assert_eq!(parse(SITE).unwrap().recognition.peak, None);
    let peak = read("start_load = 0.8").unwrap().recognition.peak;
    assert_eq!(peak.unwrap().end_load, 0.4);

    for (keys, cause) in [
        ("", "add schedule"),
        ("start_load = 80", "0.8"),
        ("start_load = 0.5\nend_load = 0.5", "under 0.5"),
        ("schedule = [\"7:00-8:00\"]\nend_load = 0.5", "start_load"),
        ("schedule = [\"weekdays 7:00-8:00\"]", "mon, tue"),
        ("schedule = [\"mon 7:60-8:00\"]", "\"7:60\" is not a time"),
        ("schedule = [\"8:00-8:00\"]", "a whole day"),
        ("schedule = [\"mon\"]", "no start and end"),
        ("start_load = 1\ndetector_side = 64", "128 to 320"),
    ] {
        let mistakes = read(keys).unwrap_err();
        assert_eq!(mistakes.len(), 1, "{mistakes:?}");
        assert!(mistakes[0].to_string().contains(cause), "{}", mistakes[0]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn a_window_is_refused_or_covers_some_time(
        text in "(mon|sun|周一|[-, ]){0,3}[0-2٣]?[0-9]:[0-6][0-9][-–][0-2]?[0-9]:[0-6][0-9]",
    ) {
        if let Ok(window) = text.parse::<TimeWindow>() {
            prop_assert!((0..7 * 1440).any(|at| window.contains(at / 1440, (at % 1440) as u16)));
        }
    }
}
