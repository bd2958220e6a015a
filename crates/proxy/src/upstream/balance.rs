//! Picks one of a route's origins for a request. No I/O.

use std::cell::Cell;
use std::hash::Hasher;

use menshen_exchange::headers::cookie;
use menshen_exchange::{Caller, RequestHead};
use proxy_config::{Balance, HashOn, Origin, Upstream};
use smallvec::SmallVec;

use super::endpoint_health::Availability;

/// Added to every latency, in seconds, so that load still matters when all origins are fast.
const LATENCY_FLOOR: f64 = 0.001;

pub struct Candidate<'a> {
    pub index: usize,
    pub weight: f64,
    pub backup: bool,
    pub availability: Availability,
    pub is_full: bool,
    pub in_flight: usize,
    pub latency: f64,
    /// A hash of its URL.
    pub seed: u64,
    /// Its current weight in smooth weighted round-robin.
    pub credit: &'a Cell<f64>,
}

/// `key` is from [`hash_key`]. An unavailable origin is chosen only if all are unavailable.
pub fn choose(balance: &Balance, candidates: &[Candidate<'_>], key: Option<u64>) -> Option<usize> {
    // A fixed draw per key, so that each key moves only once during a slow start.
    let draw = key.map_or_else(fastrand::f64, |key| to_unit_interval(!key));
    let rank = |it: &Candidate| match it.availability {
        Availability::Ready(share) if draw < share => (0, it.backup, it.is_full),
        Availability::Ready(_) => (1, it.backup, it.is_full),
        Availability::BreakerOpen => (2, it.backup, false),
        Availability::Unhealthy => (3, it.backup, false),
    };
    let cost = |it: &Candidate| match (balance, key) {
        (Balance::LeastRequests, _) => it.in_flight as f64 / it.weight,
        (Balance::Latency, _) => {
            (it.latency + LATENCY_FLOOR) * (it.in_flight + 1) as f64 / it.weight
        }
        // Rendezvous hashing: removing an origin moves only its own keys.
        (Balance::Hash(_), Some(key)) => -to_unit_interval(key ^ it.seed).ln() / it.weight,
        (Balance::Hash(_) | Balance::RoundRobin, _) => 0.0,
    };
    let best = candidates.iter().map(rank).min()?;
    let mut tied = SmallVec::<[_; 8]>::from_iter(candidates.iter().filter(|it| rank(it) == best));
    let least = tied.iter().map(|it| cost(it)).min_by(f64::total_cmp)?;
    tied.retain(|it| cost(it) == least);

    tied.iter()
        .for_each(|it| it.credit.update(|credit| credit + it.weight));
    let next = (tied.iter().rev()).max_by(|a, b| a.credit.get().total_cmp(&b.credit.get()))?;
    let total_weight: f64 = tied.iter().map(|it| it.weight).sum();
    next.credit.update(|credit| credit - total_weight);
    Some(next.index)
}

/// `None` unless the route balances by hash and the request has the hashed value.
pub fn hash_key(balance: &Balance, head: &RequestHead, caller: &Caller) -> Option<u64> {
    let Balance::Hash(on) = balance else {
        return None;
    };
    Some(match on {
        HashOn::Client => match caller.client.get() {
            std::net::IpAddr::V4(address) => hash(&address.octets()),
            std::net::IpAddr::V6(address) => hash(&address.octets()),
        },
        HashOn::Path => hash(head.uri.path().as_bytes()),
        HashOn::Header(name) => hash(head.headers.get(name)?.as_bytes()),
        HashOn::Cookie(name) => hash(cookie(&head.headers, name)?),
    })
}

/// A hash of each origin's URL. One that is listed again gets another.
pub fn seeds(settings: &Upstream) -> Vec<u64> {
    let seed = |(index, origin): (usize, &Origin)| {
        let earlier = settings.origins().take(index).filter(|it| *it == origin);
        hash(origin.to_string().as_bytes()) ^ earlier.count() as u64
    };
    settings.origins().enumerate().map(seed).collect()
}

/// FNV-1a. Every node and every release must send a key to the same origin, so it has no secret.
pub struct StableHasher(u64);

impl Default for StableHasher {
    fn default() -> Self {
        Self(0xcbf2_9ce4_8422_2325)
    }
}

impl Hasher for StableHasher {
    fn write(&mut self, bytes: &[u8]) {
        let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
        self.0 = bytes.iter().fold(self.0, step);
    }

    fn finish(&self) -> u64 {
        mix(self.0)
    }
}

pub fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = StableHasher::default();
    hasher.write(bytes);
    hasher.finish()
}

/// SplitMix64's finaliser.
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// Strictly between 0 and 1.
fn to_unit_interval(bits: u64) -> f64 {
    ((mix(bits) >> 12) as f64 + 0.5) / (1u64 << 52) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    const BY_PATH: Balance = Balance::Hash(HashOn::Path);

    /// Where 3,000 requests go among origins of weights 1, 2 and 3.
    fn picks(balance: &Balance, adjust: impl Fn(&mut [Candidate])) -> Vec<usize> {
        fastrand::seed(1);
        let credits: [Cell<f64>; 3] = Default::default();
        let mut candidates = [0, 1, 2].map(|index| Candidate {
            index,
            weight: index as f64 + 1.0,
            backup: false,
            availability: Availability::Ready(1.0),
            is_full: false,
            in_flight: 0,
            latency: 0.0,
            seed: hash(&[index as u8]),
            credit: &credits[index],
        });
        adjust(&mut candidates);
        let key = |number: u32| (*balance == BY_PATH).then(|| hash(&number.to_le_bytes()));
        Vec::from_iter((0..3000).map(|number| choose(balance, &candidates, key(number)).unwrap()))
    }

    fn hundreds(picks: &[usize]) -> [usize; 3] {
        [0, 1, 2].map(|index| (picks.iter().filter(|pick| **pick == index).count() + 50) / 100)
    }

    #[test]
    fn shares_follow_the_weights_and_turns_are_spread_out() {
        for balance in [Balance::RoundRobin, Balance::LeastRequests, BY_PATH] {
            assert_eq!(
                hundreds(&picks(&balance, |_| ())),
                [5, 10, 15],
                "{balance:?}"
            );
        }
        assert_eq!(picks(&Balance::RoundRobin, |_| ())[..6], [2, 1, 0, 2, 1, 2]);
    }

    #[test]
    fn an_origin_that_is_out_gives_up_its_own_keys_and_no_others_move() {
        let before = picks(&BY_PATH, |_| ());
        let after = picks(&BY_PATH, |all| {
            all[1].availability = Availability::Unhealthy
        });
        assert!(
            before
                .iter()
                .zip(&after)
                .all(|(old, new)| (*old == 1) == (old != new))
        );
    }

    #[test]
    fn a_backup_takes_what_a_slow_start_leaves_and_an_origin_that_is_out_comes_last() {
        let with = |first| {
            hundreds(&picks(&Balance::RoundRobin, |all| {
                (all[0].availability, all[1].backup, all[2].availability) =
                    (first, true, Availability::Unhealthy);
            }))
        };
        assert_eq!(with(Availability::Ready(1.0)), [30, 0, 0]);
        assert_eq!(with(Availability::Ready(0.2)), [6, 24, 0]);
        assert_eq!(with(Availability::BreakerOpen), [0, 30, 0]);
    }
}
