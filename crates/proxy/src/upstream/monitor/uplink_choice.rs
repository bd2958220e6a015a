//! Chooses among the uplinks to one origin, from their probes. It does no I/O.

use std::time::Duration;

use tokio::time::Instant;

/// Probes lost in a row that make a link dead.
const DEAD_AFTER_MISSES: u32 = 3;
/// How long a link must have been up, and better, before traffic moves to it from a working one.
const HOLD_DOWN: Duration = Duration::from_secs(10);
/// How much better it must be: by this factor, plus this duration.
const MARGIN: (f64, Duration) = (1.2, Duration::from_millis(5));
/// About what a lost packet costs a request.
const LOSS_PENALTY: Duration = Duration::from_millis(300);

#[derive(Debug, Clone, Default)]
pub struct UplinkStats {
    backup: bool,
    pub round_trip: Option<Duration>,
    pub loss: f64,
    misses: u32,
    revived: Option<Instant>,
}

impl UplinkStats {
    pub fn is_dead(&self) -> bool {
        self.misses >= DEAD_AFTER_MISSES
    }

    fn cost(&self) -> Duration {
        let unknown = Duration::from_secs(1);
        self.round_trip.unwrap_or(unknown) + LOSS_PENALTY.mul_f64(self.loss)
    }

    fn is_stable(&self, now: Instant) -> bool {
        !self.is_dead() && self.revived.is_none_or(|since| now - since >= HOLD_DOWN)
    }

    fn is_better_than(&self, other: &Self) -> bool {
        match self.backup == other.backup {
            true => self.cost().mul_f64(MARGIN.0) + MARGIN.1 < other.cost(),
            false => other.backup,
        }
    }
}

pub struct UplinkSelector {
    pub links: Vec<UplinkStats>,
    pub chosen: usize,
    /// Since when another link has been better.
    better_since: Option<Instant>,
}

impl UplinkSelector {
    pub fn new(backups: impl IntoIterator<Item = bool>, chosen: usize) -> Self {
        let link = |backup| UplinkStats {
            backup,
            ..UplinkStats::default()
        };
        Self {
            links: backups.into_iter().map(link).collect(),
            chosen,
            better_since: None,
        }
    }

    /// `None` for a probe that was lost.
    pub fn record(&mut self, index: usize, round_trip: Option<Duration>, now: Instant) {
        let link = &mut self.links[index];
        match round_trip {
            Some(sample) => {
                if link.is_dead() {
                    (link.revived, link.loss) = (Some(now), 0.0);
                }
                link.round_trip =
                    Some(link.round_trip.map_or(sample, |old| (7 * old + sample) / 8));
                link.misses = 0;
            }
            None => link.misses = link.misses.saturating_add(1),
        }
        link.loss += (f64::from(u8::from(round_trip.is_none())) - link.loss) / 32.0;
        self.choose(now);
    }

    fn choose(&mut self, now: Instant) {
        let current = &self.links[self.chosen];
        let alive = self
            .links
            .iter()
            .enumerate()
            .filter(|(_, link)| !link.is_dead());
        let Some((index, best)) =
            alive.min_by_key(|(_, link)| (!link.is_stable(now), link.backup, link.cost()))
        else {
            return;
        };
        let is_better = best.is_stable(now) && best.is_better_than(current);
        self.better_since = is_better.then(|| self.better_since.unwrap_or(now));
        // A metered link is left as soon as another is steady.
        let is_due = |since| best.backup != current.backup || now - since >= HOLD_DOWN;
        if current.is_dead() || self.better_since.is_some_and(is_due) {
            (self.chosen, self.better_since) = (index, None);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TICK: Duration = Duration::from_millis(300);

    /// The choice after each round of probes, whose times are in milliseconds.
    fn run(backups: [bool; 2], rounds: impl IntoIterator<Item = [Option<u64>; 2]>) -> Vec<usize> {
        let (mut selector, mut now) = (UplinkSelector::new(backups, 0), Instant::now());
        let round = |times: [Option<u64>; 2]| {
            now += TICK;
            for (link, time) in times.into_iter().enumerate() {
                selector.record(link, time.map(Duration::from_millis), now);
            }
            selector.chosen
        };
        rounds.into_iter().map(round).collect()
    }

    #[test]
    fn a_dead_link_is_left_at_its_third_miss_and_a_backup_once_another_is_steady() {
        let rounds = [
            [[Some(50), Some(1)]; 100].as_slice(),
            &[[None, Some(1)]; 10],
            &[[Some(50), Some(1)]; 40],
        ];
        let chosen = run([false, true], rounds.concat());
        let on_backup = Vec::from_iter((0..150).filter(|round| chosen[*round] == 1));
        assert_eq!(on_backup, Vec::from_iter(102..144));
    }

    #[test]
    fn a_faster_link_wins_unless_it_loses_packets() {
        assert_eq!(run([false; 2], [[Some(40), Some(10)]; 40])[39], 1);
        let lossy = (0..200).map(|round| [(round % 5 != 0).then_some(10), Some(20)]);
        assert_eq!(run([false; 2], lossy)[199], 1);
    }

    #[test]
    fn a_link_that_keeps_dying_is_not_gone_back_to() {
        let flapping = (0..600).map(|round| [(round % 30 >= 5).then_some(1), Some(80)]);
        assert!(run([false; 2], flapping)[2..].iter().all(|link| *link == 1));
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn traffic_moves_between_working_links_at_most_once_in_a_hold(
            spells in prop::collection::vec((1..200u64, 1..200u64, 1..60usize), 1..20),
        ) {
            let rounds = spells.iter().flat_map(|(a, b, rounds)| vec![[Some(*a), Some(*b)]; *rounds]);
            let chosen = run([false; 2], rounds);
            let moves = Vec::from_iter((1..chosen.len()).filter(|at| chosen[*at] != chosen[at - 1]));
            prop_assert!(moves.windows(2).all(|pair| TICK * (pair[1] - pair[0]) as u32 >= HOLD_DOWN));
        }
    }
}
