//! The latest requests, for `menshen tail`.

use menshen_metrics::Record;
use serde::{Deserialize, Serialize};

use crate::Trace;

const MAX_REQUESTS: usize = 1000;

#[derive(Default, Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TailQuery {
    /// The last answer's `next`. Without it, the answer has no requests.
    pub after: Option<u64>,
    pub site: Option<String>,
    /// The start of a route's name.
    pub route: Option<String>,
    /// Part of an origin's URL.
    pub origin: Option<String>,
    pub key: Option<String>,
    #[param(value_type = Option<String>)]
    pub client: Option<std::net::IpAddr>,
    /// The start of the path.
    pub path: Option<String>,
    /// Such as `404`, `5xx` or `429,5xx`.
    pub status: Option<String>,
    /// The least latency.
    pub slower_than_ms: Option<u64>,
    /// Only requests that failed.
    #[serde(default)]
    pub failed: bool,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct Tail {
    pub requests: Vec<Trace>,
    pub next: u64,
    /// Requests that came too fast to be examined or listed.
    pub missed: u64,
}

impl TailQuery {
    pub fn has_valid_status(&self) -> bool {
        let is_status = |it: &str| {
            it.len() == 3 && it.bytes().all(|it| matches!(it, b'0'..=b'9' | b'x' | b'X'))
        };
        self.status
            .iter()
            .flat_map(|it| it.split(','))
            .all(|it| is_status(it.trim()))
    }

    fn matches(&self, record: &Record) -> bool {
        let has = |wanted: &Option<String>, test: &dyn Fn(&str) -> bool| {
            wanted.as_deref().is_none_or(test)
        };
        let path = record
            .target
            .iter()
            .position(|it| *it == b'/')
            .map_or(&[][..], |at| &record.target[at..]);
        let has_status = |wanted: &str| {
            let digits = record
                .status
                .as_ref()
                .map_or("---", |it| it.as_str())
                .bytes();
            wanted
                .trim()
                .bytes()
                .zip(digits)
                .all(|(want, has)| want == has || !want.is_ascii_digit())
        };
        has(&self.site, &|it| record.site.name == it)
            && has(&self.route, &|it| {
                record.route.is_some_and(|route| route.0.starts_with(it))
            })
            && has(&self.origin, &|it| {
                record.origin.is_some_and(|origin| origin.0.contains(it))
            })
            && has(&self.key, &|it| {
                record.key.is_some_and(|key| key.name == it)
            })
            && has(&self.path, &|it| path.starts_with(it.as_bytes()))
            && has(&self.status, &|it| it.split(',').any(has_status))
            && self.client.is_none_or(|it| it == record.client)
            && self
                .slower_than_ms
                .is_none_or(|it| record.latency / 1000 >= it)
            && (!self.failed || record.has_failed())
    }

    /// `recent` are numbered up to `last`, in any order.
    pub(super) fn select<'a>(
        &self,
        recent: impl Iterator<Item = &'a (u64, Record)>,
        last: u64,
    ) -> (Vec<Record>, u64) {
        // A number from the future was another process's.
        let after = self.after.map_or(last, |it| if it > last { 0 } else { it });
        let mut new = Vec::from_iter(recent.filter(|(number, _)| *number > after));
        let unseen = last - after - new.len() as u64;
        new.retain(|(_, record)| self.matches(record));
        new.sort_unstable_by_key(|(number, _)| *number);
        let skipped = new.len().saturating_sub(MAX_REQUESTS);
        (
            new[skipped..].iter().map(|(_, it)| it.clone()).collect(),
            unseen + skipped as u64,
        )
    }
}
