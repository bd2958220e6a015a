//! Counts requests by route, origin, status and key, in a bounded number of series.

use std::ptr;

use foldhash::HashMap;
use menshen_metrics::{Counter, Metrics, ROUTE_REQUESTS, ROUTE_TIME, Record};

/// Past this many series, new ones do not name their key. Past twice as many, nor their statuses.
const MAX_SERIES: usize = 10_000;
const OTHER: &str = "(other)";

/// The addresses of the site, route, origin and key, and then both statuses.
type SeriesKey = ([usize; 4], Option<u16>, Option<u8>);

pub(super) struct RouteMetrics {
    metrics: Metrics,
    indices: HashMap<SeriesKey, usize>,
    series: Vec<Series>,
    last: Option<(SeriesKey, usize)>,
}

struct Series {
    counters: [Counter; 2],
    /// Requests and microseconds that are not yet in them.
    pending: [u64; 2],
}

fn address<T>(of: Option<&T>) -> usize {
    of.map_or(0, |it| ptr::from_ref(it).addr())
}

impl RouteMetrics {
    pub fn new(metrics: Metrics) -> Self {
        Self {
            metrics,
            indices: HashMap::default(),
            series: Vec::new(),
            last: None,
        }
    }

    #[inline]
    pub fn observe(&mut self, record: &Record) {
        let names = [
            address(Some(record.site)),
            address(record.route),
            address(record.origin),
            address(record.key),
        ];
        let key = (names, record.status.map(u16::from), record.grpc_status);
        let index = match self.last {
            Some((last, index)) if last == key => index,
            _ => self.find(key, record),
        };
        let pending = &mut self.series[index].pending;
        *pending = [pending[0] + 1, pending[1] + record.latency];
    }

    fn find(&mut self, exact: SeriesKey, record: &Record) -> usize {
        let mut key = exact;
        let hides_key = self.series.len() >= MAX_SERIES
            && !self.indices.contains_key(&key)
            && record.key.is_some();
        if hides_key {
            key.0[3] = usize::MAX;
        }
        let hides_status = self.series.len() >= 2 * MAX_SERIES && !self.indices.contains_key(&key);
        if hides_status {
            (key.1, key.2) = (Some(0), None);
        }
        let index = *self.indices.entry(key).or_insert_with(|| {
            let status = record.status.as_ref().map_or("", |it| it.as_str());
            let grpc_status = key.2.map(|it| it.to_string()).unwrap_or_default();
            let labels = [
                ("site", &*record.site.name),
                ("route", record.route.map_or("", |it| &it.0)),
                ("origin", record.origin.map_or("", |it| &it.0)),
                ("status", if hides_status { OTHER } else { status }),
                ("grpc_status", &grpc_status),
                (
                    "key",
                    record
                        .key
                        .map_or("", |it| if hides_key { OTHER } else { &it.name }),
                ),
            ];
            let counters =
                [ROUTE_REQUESTS, ROUTE_TIME].map(|family| self.metrics.counter(family, &labels));
            self.series.push(Series {
                counters,
                pending: [0; 2],
            });
            self.series.len() - 1
        });
        self.last = Some((exact, index));
        index
    }

    pub fn publish(&mut self) {
        for Series { counters, pending } in self.series.iter_mut().filter(|it| it.pending[0] > 0) {
            (counters.iter().zip(std::mem::take(pending)))
                .for_each(|(counter, amount)| counter.add(amount));
        }
    }
}
