//! Whether a response may be stored, for whom, and for how long (RFC 9111 §3 and §4.2, RFC 5861).

use std::time::{Duration, SystemTime};

use http::StatusCode;
use menshen_exchange::Headers;
use menshen_exchange::headers::names::{
    AGE, COOKIE, DATE, ETAG, EXPIRES, LAST_MODIFIED, SET_COOKIE, VARY,
};
use menshen_exchange::headers::{has_content_type, list_contains, list_items};
use proxy_config::CacheRules;

use super::directives::parse_delta_seconds;
use super::{Credentials, Directives, date_header};

/// With no stated lifetime, a response is fresh for a tenth of the time since it changed, up to
/// this.
const MAX_HEURISTIC_TTL: Duration = Duration::from_secs(3600);
/// The same cap for an error response, which a deployment may be about to fix.
const MAX_ERROR_TTL: Duration = Duration::from_secs(10);
/// How long a stale response is served while the origin is unreachable, unless `stale-if-error` is
/// set.
const DEFAULT_OUTAGE_WINDOW: Duration = Duration::from_secs(60);

/// What a stored response may still be used for.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Freshness {
    Fresh,
    /// Serve it now and refresh it in the background.
    StaleWhileRevalidate,
    Expired,
}

#[derive(Debug, Clone, Copy)]
pub struct Lifetime {
    /// When its age was zero.
    generated_at: SystemTime,
    fresh_for: Duration,
    revalidate_window: Duration,
    error_window: Duration,
    outage_window: Duration,
    may_be_stale: bool,
    shared_with_authorized: bool,
    /// The response is the same for everyone, so a request with cookies may store it or be served
    /// it.
    store_with_cookies: bool,
    serve_with_cookies: bool,
}

/// When the response's age was zero (RFC 9111 §4.2.3).
pub fn generation_time(headers: &Headers, sent: SystemTime, received: SystemTime) -> SystemTime {
    let stated = list_items(headers, AGE)
        .next()
        .and_then(parse_delta_seconds)
        .unwrap_or_default();
    // `Date` has no fractions, so up to a second of the difference is not age.
    let apparent = date_header(headers, DATE).map_or(0, |date| since(date, received).as_secs());
    let age = Duration::from_secs(apparent).max(stated + since(sent, received));
    received
        .checked_sub(age)
        .unwrap_or(SystemTime::UNIX_EPOCH)
        .max(SystemTime::UNIX_EPOCH)
}

/// A stylesheet, a script or a font.
fn is_static_asset(kind: &str) -> bool {
    matches!(
        kind,
        "text/css" | "application/wasm" | "application/vnd.ms-fontobject"
    ) || kind.ends_with("javascript")
        || ["font/", "application/font-", "application/x-font-"]
            .iter()
            .any(|it| kind.starts_with(it))
}

fn is_media(kind: &str) -> bool {
    ["image/", "audio/", "video/"]
        .iter()
        .any(|it| kind.starts_with(it))
}

fn since(earlier: SystemTime, later: SystemTime) -> Duration {
    later.duration_since(earlier).unwrap_or_default()
}

impl Lifetime {
    /// `None` if a shared cache must not store the response, or could never use it.
    pub fn from_response(
        status: StatusCode,
        headers: &Headers,
        generated_at: SystemTime,
        rules: &CacheRules,
    ) -> Option<Self> {
        let directives = Directives::from_response(headers);
        // RFC 9111 allows storing `Set-Cookie`, but every client would then get that cookie.
        let personal = headers.contains_key(SET_COOKIE) || list_contains(headers, VARY, "*");
        // These statuses depend on the request's conditions or range, not only on its URL.
        let partial = matches!(status.as_u16(), ..200 | 206 | 304 | 412 | 416);
        if directives.forbid_storing(status) || personal || partial {
            return None;
        }

        let response_date = date_header(headers, DATE).unwrap_or(generated_at);
        let expires = (!directives.targeted && headers.contains_key(EXPIRES)).then(|| {
            date_header(headers, EXPIRES)
                .map_or(Duration::ZERO, |expires| since(response_date, expires))
        });
        let stated = directives.s_maxage.or(directives.max_age).or(expires);
        // RFC 9110 §15.1.
        let heuristically_cacheable = matches!(
            status.as_u16(),
            200 | 203 | 204 | 300 | 301 | 308 | 404 | 405 | 410 | 414 | 501
        );
        if stated.is_none() && !heuristically_cacheable && !directives.public {
            return None;
        }
        let heuristic = || {
            date_header(headers, LAST_MODIFIED)
                .map(|changed| (since(changed, response_date) / 10).min(MAX_HEURISTIC_TTL))
        };
        let is_error = status.as_u16() >= 400;
        let assumed = rules
            .ttl
            .or_else(heuristic)
            .map(|it| if is_error { it.min(MAX_ERROR_TTL) } else { it });
        let fresh_for = stated
            .or(assumed)
            .filter(|_| !directives.no_cache)
            .unwrap_or_default();

        // `s-maxage` forbids stale use (§5.2.2.10), but an explicit stale window beside it is
        // honoured.
        let strict =
            directives.no_cache || directives.must_revalidate || directives.proxy_revalidate;
        let may_be_stale = !strict && directives.s_maxage.is_none();
        let window = |stated: Option<Duration>, configured: Option<Duration>| {
            stated
                .or(configured.filter(|_| may_be_stale && !is_error && !fresh_for.is_zero()))
                .filter(|_| !strict)
                .unwrap_or_default()
        };
        // Any other response may be personalized, or be the version for visitors without cookies.
        let is_public = directives.public
            || directives.s_maxage.is_some()
            || list_contains(headers, VARY, "cookie")
            || rules.key_headers.iter().any(|it| COOKIE == *it);
        let (is_static_asset, is_media) = (
            has_content_type(headers, is_static_asset),
            has_content_type(headers, is_media),
        );
        let lifetime = Self {
            generated_at,
            fresh_for: fresh_for.min(rules.max_ttl.unwrap_or(Duration::MAX)),
            revalidate_window: window(
                directives.stale_while_revalidate,
                rules.stale_while_revalidate,
            ),
            error_window: window(directives.stale_if_error, rules.stale_if_error),
            outage_window: window(
                directives.stale_if_error,
                rules.stale_if_error.or(Some(DEFAULT_OUTAGE_WINDOW)),
            ),
            may_be_stale,
            // §3.5 also allows `must-revalidate`, but applications send that for strictness, not
            // for sharing.
            shared_with_authorized: directives.public || directives.s_maxage.is_some(),
            // A script that is generated for one user has no date, as a file has.
            store_with_cookies: is_public
                || is_static_asset
                    && headers.contains_key(LAST_MODIFIED)
                    && !is_error
                    && stated.is_some()
                    && !fresh_for.is_zero(),
            serve_with_cookies: is_public || (is_static_asset || is_media) && status.is_success(),
        };
        let can_be_validated = headers.contains_key(ETAG) || headers.contains_key(LAST_MODIFIED);
        (can_be_validated || !(lifetime.always_revalidates() && lifetime.error_window.is_zero()))
            .then_some(lifetime)
    }

    /// Whether it may be stored when it was fetched with these credentials.
    pub fn may_store_for(&self, credentials: Credentials) -> bool {
        (self.shared_with_authorized || !credentials.token)
            && (self.store_with_cookies || !credentials.cookie)
    }

    pub fn may_serve_to(&self, credentials: Credentials) -> bool {
        (self.shared_with_authorized || !credentials.token)
            && (self.serve_with_cookies || !credentials.cookie)
    }

    pub fn always_revalidates(&self) -> bool {
        self.fresh_for.is_zero() && self.revalidate_window.is_zero()
    }

    pub fn age(&self, now: SystemTime) -> Duration {
        since(self.generated_at, now)
    }

    /// Whole seconds until it is stale. Negative once it is.
    pub fn ttl(&self, now: SystemTime) -> i64 {
        (self.fresh_for.as_secs_f64() - self.age(now).as_secs_f64()).floor() as i64
    }

    /// The same response, stale from this moment at the latest.
    pub fn expired_at(self, moment: SystemTime) -> Self {
        Self {
            fresh_for: self.fresh_for.min(self.age(moment)),
            ..self
        }
    }

    /// `directives` are the request's (§5.2.1).
    pub fn at(&self, now: SystemTime, directives: &Directives) -> Freshness {
        let age = self.age(now) + directives.min_fresh.unwrap_or_default();
        let tolerated = directives
            .max_stale
            .filter(|_| self.may_be_stale)
            .unwrap_or_default();
        if directives.no_cache || directives.max_age.is_some_and(|most| self.age(now) >= most) {
            Freshness::Expired
        } else if age < self.fresh_for {
            Freshness::Fresh
        } else if age < self.fresh_for + self.revalidate_window.max(tolerated) {
            Freshness::StaleWhileRevalidate
        } else {
            Freshness::Expired
        }
    }

    /// Whether it may be served instead of a server error or, with `outage`, of no response at all.
    pub fn allows_stale_on_error(&self, now: SystemTime, outage: bool) -> bool {
        self.age(now)
            < self.fresh_for
                + if outage {
                    self.outage_window
                } else {
                    self.error_window
                }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::fields;
    use super::Freshness::*;
    use super::*;

    fn second(count: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000 + count)
    }

    fn under(rules: &CacheRules, lines: &str) -> Option<Lifetime> {
        let headers = fields(lines);
        Lifetime::from_response(
            StatusCode::OK,
            &headers,
            generation_time(&headers, second(0), second(0)),
            rules,
        )
    }

    fn of(lines: &str) -> Lifetime {
        under(&CacheRules::default(), lines).unwrap()
    }

    fn at<const N: usize>(lifetime: Lifetime, seconds: [u64; N]) -> [Freshness; N] {
        seconds.map(|count| lifetime.at(second(count), &Directives::default()))
    }

    #[test]
    fn a_response_ages_from_its_stated_age_through_its_windows() {
        let lifetime =
            of("cache-control: max-age=10, stale-while-revalidate=5, stale-if-error=20\nage: 2");
        assert_eq!(
            at(lifetime, [7, 8, 12, 13]),
            [Fresh, StaleWhileRevalidate, StaleWhileRevalidate, Expired]
        );
        assert!(
            lifetime.allows_stale_on_error(second(27), false)
                && !lifetime.allows_stale_on_error(second(28), true)
        );
        assert_eq!(
            at(lifetime.expired_at(second(1)), [1, 6]),
            [StaleWhileRevalidate, Expired]
        );
    }

    #[test]
    fn a_routes_settings_fill_in_for_the_origin_and_never_overrule_a_refusal() {
        let some = |count| Some(Duration::from_secs(count));
        let rules = CacheRules {
            ttl: some(10),
            max_ttl: some(20),
            stale_while_revalidate: some(5),
            ..Default::default()
        };
        let lifetime = |lines| under(&rules, lines);

        assert_eq!(
            at(lifetime("").unwrap(), [9, 10, 15]),
            [Fresh, StaleWhileRevalidate, Expired]
        );
        assert_eq!(
            at(
                lifetime("cache-control: max-age=99, must-revalidate").unwrap(),
                [19, 20]
            ),
            [Fresh, Expired]
        );
        for refusal in [
            "cache-control: private",
            "cache-control: no-store",
            "cache-control: no-cache",
            "set-cookie: a",
            "vary: a, *",
        ] {
            assert!(lifetime(refusal).is_none(), "{refusal}");
        }
    }

    #[test]
    fn s_maxage_allows_only_the_windows_stated_beside_it() {
        assert!(of("cache-control: max-age=1").allows_stale_on_error(second(2), true));
        assert!(!of("cache-control: s-maxage=1").allows_stale_on_error(second(2), true));
        assert_eq!(
            at(
                of("cache-control: s-maxage=1, stale-while-revalidate=5"),
                [2]
            ),
            [StaleWhileRevalidate]
        );
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn time_never_makes_a_response_fresher_and_strictness_forbids_every_stale_use(
            directives in prop::sample::subsequence(
                vec!["max-age=5", "s-maxage=3", "stale-while-revalidate=4", "stale-if-error=9", "must-revalidate", "no-cache"],
                0..=6,
            ),
            age in 0..20u64,
        ) {
            let lifetime = of(&format!("etag: \"a\"\ncache-control: {}", directives.join(", ")));
            let [now, later] = at(lifetime, [age, age + 1]);
            prop_assert!(now <= later);
            if now != Fresh && (directives.contains(&"must-revalidate") || directives.contains(&"no-cache")) {
                let lenient = Directives::from_request(&fields("cache-control: max-stale"));
                prop_assert_eq!(lifetime.at(second(age), &lenient), Expired);
                prop_assert!(!lifetime.allows_stale_on_error(second(age), true));
            }
        }
    }
}
