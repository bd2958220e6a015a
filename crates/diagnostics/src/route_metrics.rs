//! Counts requests by route, origin, status and key, in a bounded number of series.

use std::collections::BTreeMap;
use std::ptr;

use foldhash::HashMap;
use jiff::Timestamp;
use menshen_metrics::{Counter, Metrics, ROUTE_REQUESTS, ROUTE_TIME, Record};
use serde::Serialize;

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
    /// Each origin's failures, and the number of the last request that had one.
    failures: BTreeMap<Place, (OriginFailures, u64)>,
}

/// A site, a route and an origin.
type Place = [String; 3];

/// What one origin of a route has done since the node started.
#[derive(Default, Serialize, utoipa::ToSchema)]
pub struct RouteTraffic {
    pub site: String,
    /// Empty for requests that matched no route.
    pub route: String,
    /// Empty for requests that reached no origin, such as cache hits.
    pub origin: String,
    pub requests: u64,
    /// With a status from 400 to 499.
    pub refused: u64,
    /// With a status of 500 or more.
    pub errors: u64,
    /// The sum of their latencies.
    pub total_ms: f64,
    pub failures: Option<OriginFailures>,
}

#[derive(Clone, Serialize, utoipa::ToSchema)]
pub struct OriginFailures {
    /// Includes the requests that another origin then answered.
    count: u64,
    last_at: Timestamp,
    last_cause: String,
    /// It has answered nothing since.
    is_ongoing: bool,
}

struct Series {
    place: Place,
    status: u16,
    /// The number of its latest request.
    latest: u64,
    published: [u64; 2],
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
            failures: BTreeMap::new(),
        }
    }

    #[inline]
    pub fn observe(&mut self, record: &Record, number: u64) {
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
        let Series {
            pending, latest, ..
        } = &mut self.series[index];
        (*pending, *latest) = ([pending[0] + 1, pending[1] + record.latency], number);
        if let Some(details) = &record.details {
            for failure in &details.origin_failures {
                self.note_failure(index, failure, number);
            }
        }
    }

    #[cold]
    fn note_failure(&mut self, series: usize, failure: &str, number: u64) {
        let (origin, cause) = failure.split_once(": ").unwrap_or_default();
        let [site, route, _] = self.series[series].place.clone();
        let place = [site, route, origin.to_owned()];
        let failures = OriginFailures {
            count: self.failures.get(&place).map_or(0, |it| it.0.count) + 1,
            last_at: Timestamp::now(),
            last_cause: cause.to_owned(),
            is_ongoing: true,
        };
        self.failures.insert(place, (failures, number));
    }

    /// As of the last call of [`Self::publish`].
    pub fn traffic(&self) -> Vec<RouteTraffic> {
        let mut rows = BTreeMap::<&Place, RouteTraffic>::new();
        for (place, (failures, _)) in &self.failures {
            rows.entry(place).or_default().failures = Some(failures.clone());
        }
        for Series {
            place,
            status,
            latest,
            published: [requests, micros],
            ..
        } in &self.series
        {
            let row = rows.entry(place).or_default();
            row.requests += requests;
            row.refused += if (400..500).contains(status) {
                *requests
            } else {
                0
            };
            row.errors += if *status >= 500 { *requests } else { 0 };
            row.total_ms += *micros as f64 / 1e3;
            if let Some(failures) = &mut row.failures {
                failures.is_ongoing &=
                    !(100..500).contains(status) || *latest <= self.failures[place].1;
            }
        }
        let named = |(place, row): (&Place, _)| {
            let [site, route, origin] = place.clone();
            RouteTraffic {
                site,
                route,
                origin,
                ..row
            }
        };
        rows.into_iter().map(named).collect()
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
                place: [0, 1, 2].map(|it| labels[it].1.to_owned()),
                status: key.1.unwrap_or(0),
                latest: 0,
                published: [0; 2],
                counters,
                pending: [0; 2],
            });
            self.series.len() - 1
        });
        self.last = Some((exact, index));
        index
    }

    pub fn publish(&mut self) {
        for Series {
            counters,
            pending,
            published,
            ..
        } in self.series.iter_mut().filter(|it| it.pending[0] > 0)
        {
            *published = [published[0] + pending[0], published[1] + pending[1]];
            (counters.iter().zip(std::mem::take(pending)))
                .for_each(|(counter, amount)| counter.add(amount));
        }
    }
}
