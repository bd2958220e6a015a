//! An effective-dated setting: each value applies from a date.

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

/// Past this many, the oldest value is forgotten.
const MAX_CHANGES: usize = 400;

/// The days to which a change applies.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Period {
    /// `Date::MIN` if it has always applied.
    pub from: Date,
    /// The last day, inclusive. Later days keep their previous values.
    pub until: Option<Date>,
}

impl Period {
    pub fn starting(from: Date) -> Self {
        Self { from, until: None }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Dated<T> {
    /// The value before any change.
    first: T,
    changes: Vec<(Date, T)>,
}

impl<T: Clone + PartialEq> Dated<T> {
    pub fn new(first: T) -> Self {
        Self {
            first,
            changes: Vec::new(),
        }
    }

    pub fn on(&self, date: Date) -> &T {
        let begun = &self.changes[..self.changes.partition_point(|(from, _)| *from <= date)];
        begun.last().map_or(&self.first, |(_, value)| value)
    }

    /// Each value with its start date, which is `None` for the first.
    pub fn versions(&self) -> impl Iterator<Item = (Option<Date>, &T)> {
        let later = self
            .changes
            .iter()
            .map(|(from, value)| (Some(*from), value));
        [(None, &self.first)].into_iter().chain(later)
    }

    /// `None` if it has only ever had one value.
    pub fn if_changed(self) -> Option<Self> {
        (!self.changes.is_empty()).then_some(self)
    }

    pub fn try_map<U, E>(&self, map: impl Fn(&T) -> Result<U, E>) -> Result<Dated<U>, E> {
        let changes = self
            .changes
            .iter()
            .map(|(from, value)| Ok((*from, map(value)?)));
        Ok(Dated {
            first: map(&self.first)?,
            changes: changes.collect::<Result<_, E>>()?,
        })
    }

    /// Sets the value for the period, or with no end date, up to today. Changes planned for later
    /// still happen, but one that would restore the replaced value now restores this one.
    pub fn set(&mut self, period: Period, today: Date, value: T) {
        let Ok(()) = self.edit(period, today, |own, replaced| {
            Ok::<_, std::convert::Infallible>(
                if replaced.is_none_or(|it| it == own) {
                    &value
                } else {
                    own
                }
                .clone(),
            )
        });
    }

    /// Applies `change` to each version in the period. If the period has no end, planned versions
    /// are passed too, with the replaced value as the second argument.
    pub fn edit<E>(
        &mut self,
        Period { from, until }: Period,
        today: Date,
        change: impl Fn(&T, Option<&T>) -> Result<T, E>,
    ) -> Result<(), E> {
        let last = until.unwrap_or(from.max(today));
        let (replaced, mut edited) = (self.on(last).clone(), self.clone());
        edited.split_at(from);
        until
            .and_then(|it| it.tomorrow().ok())
            .into_iter()
            .for_each(|it| edited.split_at(it));
        if from == Date::MIN {
            edited.first = change(&edited.first, None)?;
        }
        for (date, value) in edited.changes.iter_mut().filter(|(date, _)| *date >= from) {
            if *date <= last {
                *value = change(value, None)?;
            } else if until.is_none() {
                *value = change(value, Some(&replaced))?;
            }
        }
        edited
            .changes
            .dedup_by(|later, earlier| later.1 == earlier.1);
        if edited.changes.len() > MAX_CHANGES
            || edited
                .changes
                .first()
                .is_some_and(|it| it.1 == edited.first)
        {
            edited.first = edited.changes.remove(0).1;
        }
        *self = edited;
        Ok(())
    }

    fn split_at(&mut self, date: Date) {
        if let Err(place) = self.changes.binary_search_by_key(&date, |(from, _)| *from)
            && date != Date::MIN
        {
            self.changes.insert(place, (date, self.on(date).clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn day(number: usize) -> Date {
        jiff::civil::date(2026, 1, 1 + number as i8)
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn a_change_holds_for_its_period_and_touches_no_day_before_it(
            changes in prop::collection::vec((0..20usize, prop::option::of(0..8usize), 0..3u8), 0..8),
            today in 0..20usize,
        ) {
            let mut dated = Dated::new(0);
            for (from, length, value) in changes {
                let (before, last) = (dated.clone(), length.map_or(from.max(today), |it| from + it));
                dated.set(Period { from: day(from), until: length.map(|_| day(last)) }, day(today), value);

                for date in (0..30).map(day) {
                    let is_inside = date >= day(from) && (date <= day(last) || length.is_none() && before.on(date) == before.on(day(last)));
                    prop_assert_eq!(*dated.on(date), if is_inside { value } else { *before.on(date) });
                }
            }
        }
    }
}
