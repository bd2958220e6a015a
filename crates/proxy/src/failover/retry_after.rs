//! How long an origin asks to be left alone, and by whom.

use std::hash::Hasher;
use std::time::{Duration, SystemTime};

use menshen_exchange::Headers;
use menshen_exchange::headers::Name;
use menshen_exchange::headers::names::{COOKIE, RETRY_AFTER};
use proxy_config::{API_KEY_HEADERS, KEY_NAME_HEADER, Upstream};

use crate::upstream::{StableHasher, hash};

const MAX_WAIT: Duration = Duration::from_secs(3600);

/// Reads `Retry-After`, or the finer `Retry-After-Ms` of OpenAI and Azure.
pub fn parse(headers: &Headers) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str();
    let seconds = |name, unit: f64| {
        let number = text(name)?.parse::<f64>().ok()? * unit;
        Duration::try_from_secs_f64(number).ok()
    };
    let until_date = || {
        let date = httpdate::parse_http_date(text(RETRY_AFTER)?).ok()?;
        date.duration_since(SystemTime::now()).ok()
    };
    let wait = seconds(Name::from_static("retry-after-ms"), 1e-3)
        .or_else(|| seconds(RETRY_AFTER, 1.0))
        .or_else(until_date);
    wait.map(|wait| wait.min(MAX_WAIT))
}

/// A wait binds only the account that was told to wait. Otherwise one client that has used up its
/// own allowance would shut an origin for all.
pub struct Scopes {
    /// For each origin, a hash of the credential that the config gives it, if any.
    accounts: Vec<Option<u64>>,
}

impl Scopes {
    pub fn new(settings: &Upstream) -> Self {
        let accounts = settings.members.iter().map(|member| {
            let edits = [&member.request_headers, &settings.request_headers];
            let edits = edits
                .into_iter()
                .find(|it| it.first_credential().is_some())?;
            let values = edits.set.iter().map(|(_, value)| value.as_bytes());
            Some(hash(&Vec::from_iter(values).concat()))
        });
        Self {
            accounts: accounts.collect(),
        }
    }

    /// The scope of the account, and of its use of this model.
    pub fn of(&self, origin: usize, headers: &Headers, model: &str) -> [u64; 2] {
        let mut hasher = StableHasher::default();
        match self.accounts[origin] {
            Some(account) => hasher.write_u64(account),
            None => (API_KEY_HEADERS.iter().chain([&KEY_NAME_HEADER]))
                .find_map(|name| headers.get(name))
                .or_else(|| headers.get(COOKIE))
                .into_iter()
                .for_each(|value| hasher.write(value.as_bytes())),
        }
        let account = hasher.finish();
        hasher.write(model.as_bytes());
        [account, hasher.finish()]
    }
}
