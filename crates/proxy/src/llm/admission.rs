//! Refuses a request that its managed key does not allow, and tells a client what it has left.

use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use menshen_exchange::headers::Name;
use menshen_exchange::{Caller, Failure, Headers, Refusal, Request};
use menshen_keys::{ActiveKey, Charge, Denial};
use menshen_llm::{Api, Prompt};

use crate::auth::Principal;
use crate::route::is_plain;

/// The official SDKs obey it.
pub const SHOULD_RETRY: Name = Name::from_static("x-should-retry");
/// The random part of OpenAI's and Anthropic's ids has 22 letters and digits or more.
const MIN_ID_LENGTH: usize = 16;

fn forbidden(code: &'static str, detail: impl Into<String>) -> Failure {
    Refusal::new(StatusCode::FORBIDDEN, code, detail).into()
}

/// Whether the path names one stored object, by an id that is too long to guess.
pub fn names_object(path: &str) -> bool {
    let mut words = path.split(|it: char| !it.is_ascii_alphanumeric());
    is_plain(path) && words.any(|it| it.len() >= MIN_ID_LENGTH)
}

/// Batches, images, audio and WebSockets would get round a key's limits. Callers share the
/// provider's account, so a list of files, batches or stored chats would show one those of others.
pub fn check_api(
    principal: Option<&Principal>,
    api: &Api,
    request: &Request,
    caller: &Caller,
) -> Result<(), Failure> {
    let Some(principal) = principal.filter(|_| *api == Api::Other) else {
        return Ok(());
    };
    let path = request.uri().path();
    let is_stored_response = path.contains("/responses/resp_")
        && is_plain(path)
        && !caller.websocket
        && (request.method().is_idempotent() || path.ends_with("/cancel"));
    if is_stored_response {
        return Ok(());
    }
    let has_limits = (principal.managed.as_ref()).is_some_and(|key| !key.limits.is_unlimited());
    let detail = if has_limits {
        "a key with limits can call only chat, responses, embeddings and messages"
    } else if request.method().is_safe() && !caller.websocket && !names_object(path) {
        "a list would show what other keys have stored; ask for each object by its id"
    } else {
        return Ok(());
    };
    Err(forbidden("api_not_allowed", detail))
}

pub fn check_prompt(key: Option<&ActiveKey>, api: &Api, prompt: &Prompt) -> Result<(), Failure> {
    let Some(key) = key else { return Ok(()) };
    if prompt.is_background && key.limits.counts_tokens() {
        let detail = "a key with token limits cannot generate in the background";
        return Err(forbidden("api_not_allowed", detail));
    }
    // Cancelling a stored response needs no model.
    let own = prompt
        .model
        .as_deref()
        .or((*api != Api::Other).then_some(""));
    let mut models = own
        .into_iter()
        .chain(prompt.other_models.iter().map(String::as_str));
    models
        .find(|it| !key.allows_model(it))
        .map_or(Ok(()), |model| {
            let allowed = key.limits.models.join(", ");
            let detail =
                format!("this key may not use the model {model:.200?}; it may use {allowed}");
            Err(forbidden("model_not_allowed", detail))
        })
}

pub fn charge(key: &ActiveKey, api: &Api, prompt: &Prompt) -> Result<Charge, Failure> {
    let max_output = if *api == Api::Embeddings {
        Some(0)
    } else {
        prompt.max_output
    };
    let (now, wanted) = (Timestamp::now(), (prompt.estimated_input, max_output));
    key.allowance.admit(&key.limits, wanted, now).map_err(|denial| {
        let refuse = |code, detail| Refusal::new(StatusCode::TOO_MANY_REQUESTS, code, detail);
        let mut refusal = match denial {
            Denial::BudgetSpent(budget) => {
                let (tokens, per, end) = (budget.tokens, budget.per.name(), budget.per.end(now));
                let detail = format!("this key has spent its {tokens} tokens for the {per}, until {end}");
                let mut refusal = refuse("insufficient_quota", detail);
                refusal.headers.insert(SHOULD_RETRY, "false");
                refusal.retry_after(end.duration_since(now).unsigned_abs())
            }
            Denial::BudgetReserved(budget) => {
                let detail = format!(
                    "requests in progress may use what is left of this key's {} tokens for the {}; \
                     wait for them, or lower max_tokens",
                    budget.tokens,
                    budget.per.name()
                );
                refuse("rate_limit_exceeded", detail).retry_after(Duration::from_secs(1))
            }
            Denial::TooFast { limit, retry_after } => {
                let detail = format!("this key is over its {limit} tokens a minute");
                refuse("rate_limit_exceeded", detail).retry_after(retry_after)
            }
        };
        add_remaining(&mut refusal.headers, key);
        refusal.into()
    })
}

/// They replace the provider's, which describe the operator's account.
pub fn add_remaining(headers: &mut Headers, key: &ActiveKey) {
    let now = Timestamp::now();
    let Some(left) = key.allowance.remaining(&key.limits, now) else {
        return;
    };
    for (name, value) in [
        ("x-ratelimit-limit-tokens", left.limit.to_string()),
        ("x-ratelimit-remaining-tokens", left.tokens.to_string()),
        (
            "x-ratelimit-reset-tokens",
            format!("{}s", left.reset.as_millis().div_ceil(1000)),
        ),
    ] {
        headers.insert(Name::from_static(name), value);
    }
}
