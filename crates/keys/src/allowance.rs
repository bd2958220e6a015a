//! Holds a key to its tokens a minute and its budget. It uses only atomics, twice per request.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use jiff::Timestamp;

use crate::{Budget, BudgetPeriod, KeyLimits};

const MINUTE_NANOS: i64 = 60_000_000_000;
/// Even a huge answer on a tiny rate locks a key out for no longer than this.
const MAX_DEBT_NANOS: i64 = 24 * 60 * MINUTE_NANOS;
/// Set aside for the output of a request that states no limit.
pub const ASSUMED_OUTPUT: u64 = 4096;

/// One key's tokens in this process. It belongs to the name, and so survives a new secret.
#[derive(Default)]
pub struct Allowance {
    /// Tokens that this process has counted since it started.
    counted: AtomicI64,
    /// For the day and the month: what to add to `counted` to get that period's spending.
    offsets: [AtomicI64; 2],
    /// When each of those periods ends, in seconds. Zero until the first update.
    period_ends: [AtomicI64; 2],
    /// What requests in progress may still spend.
    reserved: AtomicI64,
    /// When the minute's allowance will be whole again, in nanoseconds (GCRA).
    full_at: AtomicI64,
}

#[derive(Debug, PartialEq)]
pub enum Denial {
    BudgetSpent(Budget),
    /// What is left of the budget is set aside for requests in progress.
    BudgetReserved(Budget),
    TooFast {
        limit: u64,
        retry_after: Duration,
    },
}

/// The state of whichever limit has less left.
#[derive(Debug, PartialEq)]
pub struct Remaining {
    pub limit: u64,
    pub tokens: u64,
    pub reset: Duration,
}

/// An admitted request's claim on a key. Dropping it unsettled gives everything back.
pub struct Charge {
    allowance: Arc<Allowance>,
    rate: Option<u64>,
    prepaid: i64,
    reserved: i64,
}

fn nanos(now: Timestamp) -> i64 {
    now.as_nanosecond() as i64
}

/// The time that the rate takes to give these tokens.
fn cost(tokens: i64, per_minute: u64) -> i64 {
    let nanos = i128::from(tokens) * i128::from(MINUTE_NANOS) / i128::from(per_minute);
    nanos.clamp((-MAX_DEBT_NANOS).into(), MAX_DEBT_NANOS.into()) as i64
}

impl Allowance {
    pub fn counted(&self) -> u64 {
        self.counted.load(SeqCst) as u64
    }

    pub fn spent(&self, period: BudgetPeriod) -> u64 {
        (self.counted.load(SeqCst) + self.offsets[period as usize].load(SeqCst)).max(0) as u64
    }

    /// Takes in what the history holds for the day and the month, which includes `counted` tokens
    /// of this process. What other processes have added is charged to the rate too.
    pub(crate) fn update(&self, stored: [u64; 2], counted: u64, rate: Option<u64>, now: Timestamp) {
        for period in [BudgetPeriod::Day, BudgetPeriod::Month] {
            let (index, end) = (period as usize, period.end(now).as_second());
            let offset = stored[index] as i64 - counted as i64;
            let elsewhere = offset - self.offsets[index].swap(offset, SeqCst);
            let is_same_period = self.period_ends[index].swap(end, SeqCst) == end;
            if is_same_period && period == BudgetPeriod::Month {
                self.charge_rate(elsewhere, rate, now);
            }
        }
    }

    fn charge_rate(&self, tokens: i64, rate: Option<u64>, now: Timestamp) {
        let (Some(rate), now) = (rate.filter(|_| tokens != 0), nanos(now)) else {
            return;
        };
        let charged = |at: i64| (at.max(now) + cost(tokens, rate)).min(now + MAX_DEBT_NANOS);
        self.full_at.update(SeqCst, SeqCst, charged);
    }

    /// Forgets a debt that was run up at another rate.
    pub(crate) fn reset_rate(&self) {
        self.full_at.store(0, SeqCst);
    }

    /// A request is admitted while anything is left, since its true cost is known only at its end.
    pub fn admit(
        self: &Arc<Self>,
        limits: &KeyLimits,
        (input, max_output): (u64, Option<u64>),
        now: Timestamp,
    ) -> Result<Charge, Denial> {
        let mut charge = Charge {
            allowance: self.clone(),
            rate: limits.tokens_per_minute,
            prepaid: 0,
            reserved: (input + max_output.unwrap_or(ASSUMED_OUTPUT)) as i64,
        };
        // Read before the spending, which a request that ends raises before it frees its share.
        let reserved = self.reserved.fetch_add(charge.reserved, SeqCst) as u64;
        if let Some(budget) = limits.budget {
            match budget.tokens.saturating_sub(self.spent(budget.per)) {
                0 => return Err(Denial::BudgetSpent(budget)),
                left if reserved >= left => return Err(Denial::BudgetReserved(budget)),
                _ => {}
            }
        }
        if let Some(limit) = limits.tokens_per_minute {
            let now = nanos(now);
            let prepay = |at: i64| {
                (at - now < MINUTE_NANOS).then(|| at.max(now) + cost(input as i64, limit))
            };
            if let Err(at) = self.full_at.try_update(SeqCst, SeqCst, prepay) {
                let retry_after = Duration::from_nanos((at - now - MINUTE_NANOS) as u64);
                return Err(Denial::TooFast { limit, retry_after });
            }
            charge.prepaid = input as i64;
        }
        Ok(charge)
    }

    pub fn remaining(&self, limits: &KeyLimits, now: Timestamp) -> Option<Remaining> {
        let of_rate = limits.tokens_per_minute.map(|limit| {
            let owed = (self.full_at.load(SeqCst) - nanos(now)).max(0);
            let left = (MINUTE_NANOS - owed).max(0) as u128;
            Remaining {
                limit,
                tokens: (left * u128::from(limit) / MINUTE_NANOS as u128) as u64,
                reset: Duration::from_nanos(owed as u64),
            }
        });
        let of_budget = limits.budget.map(|budget| Remaining {
            limit: budget.tokens,
            tokens: budget.tokens.saturating_sub(self.spent(budget.per)),
            reset: budget.per.end(now).duration_since(now).unsigned_abs(),
        });
        (of_budget.into_iter().chain(of_rate)).min_by_key(|it| it.tokens)
    }
}

impl Charge {
    /// Call this after the tokens have been added to the usage counters.
    pub fn settle(mut self, tokens: u64, now: Timestamp) {
        self.allowance.counted.fetch_add(tokens as i64, SeqCst);
        let owed = tokens as i64 - std::mem::take(&mut self.prepaid);
        self.allowance.charge_rate(owed, self.rate, now);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.allowance.reserved.fetch_sub(self.reserved, SeqCst);
        if self.prepaid != 0 {
            (self.allowance).charge_rate(-self.prepaid, self.rate, Timestamp::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::ToSpan;
    use proptest::prelude::*;

    use super::*;

    fn budget(tokens: u64) -> KeyLimits {
        let budget = Some(Budget {
            tokens,
            per: BudgetPeriod::Day,
        });
        KeyLimits {
            budget,
            ..KeyLimits::default()
        }
    }

    #[test]
    fn a_large_answer_is_paid_back_before_the_next_request() {
        let limits = KeyLimits {
            tokens_per_minute: Some(600),
            ..KeyLimits::default()
        };
        let (allowance, now) = (Arc::<Allowance>::default(), Timestamp::now());
        allowance
            .admit(&limits, (10, None), now)
            .unwrap()
            .settle(900, now);

        let denial = allowance.admit(&limits, (10, None), now).err();

        let retry_after = Duration::from_secs(30);
        assert_eq!(
            denial,
            Some(Denial::TooFast {
                limit: 600,
                retry_after
            })
        );
        assert_eq!(
            allowance
                .remaining(&limits, now + 60.seconds())
                .unwrap()
                .tokens,
            300
        );
        assert!(
            allowance
                .admit(&limits, (10, None), now + 31.seconds())
                .is_ok()
        );
    }

    #[test]
    fn a_new_day_has_a_new_budget_and_other_nodes_use_it_too() {
        let (allowance, limits) = (Arc::<Allowance>::default(), budget(100));
        let evening: Timestamp = "2026-03-01T23:59:59Z".parse().unwrap();
        allowance
            .admit(&limits, (1, None), evening)
            .unwrap()
            .settle(60, evening);
        allowance.update([100, 100], 60, None, evening);
        assert!(matches!(
            allowance.admit(&limits, (1, None), evening),
            Err(Denial::BudgetSpent(_))
        ));

        allowance.update([0, 100], 60, None, evening + 2.seconds());

        assert_eq!(
            [BudgetPeriod::Day, BudgetPeriod::Month].map(|it| allowance.spent(it)),
            [0, 100]
        );
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn any_number_of_streams_overshoot_a_budget_by_less_than_one_of_them(
            steps in prop::collection::vec((any::<bool>(), 1..=100u64, 0..=100u64), 0..200),
        ) {
            let (allowance, limits, now) = (Arc::<Allowance>::default(), budget(500), Timestamp::now());
            let mut open = Vec::new();
            for (begins, most, percent) in steps {
                if begins {
                    let charge = allowance.admit(&limits, (0, Some(most)), now);
                    open.extend(charge.ok().map(|it| (it, most * percent / 100)));
                } else if let Some((charge, used)) = open.pop() {
                    charge.settle(used, now);
                }
            }
            open.into_iter().for_each(|(charge, used)| charge.settle(used, now));

            prop_assert!(allowance.spent(BudgetPeriod::Day) < 500 + 100);
            prop_assert_eq!(allowance.reserved.load(SeqCst), 0);
        }
    }
}
