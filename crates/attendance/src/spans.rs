//! Sets of whole minutes.

use std::ops::Range;

use jiff::Timestamp;

/// In minutes since 1970.
pub type Span = Range<i64>;

/// Truncates seconds: 09:00:59 is not late for 09:00, and 17:59:59 is early for 18:00.
pub fn minute(time: Timestamp) -> i64 {
    time.as_second().div_euclid(60)
}

pub fn minute_to_timestamp(minute: i64) -> Timestamp {
    Timestamp::from_second(60 * minute).unwrap_or(Timestamp::MAX)
}

/// Sorted spans that neither overlap nor touch.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Spans(Vec<Span>);

impl FromIterator<Span> for Spans {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut all = Vec::from_iter(spans.into_iter().filter(|it| !it.is_empty()));
        all.sort_unstable_by_key(|it| it.start);
        all.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            if touches {
                earlier.end = earlier.end.max(later.end);
            }
            touches
        });
        Self(all)
    }
}

impl Spans {
    pub fn iter(&self) -> impl Iterator<Item = Span> {
        self.0.iter().cloned()
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn minutes(&self) -> i64 {
        self.iter().map(|it| it.end - it.start).sum()
    }

    /// From the first minute to the last.
    pub fn hull(&self) -> Option<Span> {
        Some(self.0.first()?.start..self.0.last()?.end)
    }

    pub fn within(&self, bounds: &Span) -> Self {
        self.iter()
            .map(|it| it.start.max(bounds.start)..it.end.min(bounds.end))
            .collect()
    }

    pub fn gaps(&self) -> Self {
        self.0
            .windows(2)
            .map(|pair| pair[0].end..pair[1].start)
            .collect()
    }

    pub fn union(&self, other: &Self) -> Self {
        self.iter().chain(other.iter()).collect()
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut left = Vec::new();
        for mut span in self.iter() {
            for cut in other.iter().filter(|it| it.start < span.end) {
                left.push(span.start..cut.start);
                span.start = span.start.max(cut.end);
            }
            left.push(span);
        }
        left.into_iter().collect()
    }

    /// The minute at which this many of the set's minutes have elapsed.
    pub fn minute_after(&self, mut minutes: i64) -> Option<i64> {
        self.iter().find_map(|span| {
            minutes -= span.end - span.start;
            (minutes <= 0).then_some(span.end + minutes)
        })
    }
}
