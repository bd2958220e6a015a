//! Refuses a request that its managed key does not allow, and tells a client what it has left.

use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use menshen_exchange::headers::Name;
use menshen_exchange::{Caller, Failure, Headers, Refusal, Request};
use menshen_keys::{ActiveKey, Charge, Denial};
use menshen_llm::{Api, Prompt};

use crate::route::is_plain;

/// The official SDKs obey it.
pub const SHOULD_RETRY: Name = Name::from_static("x-should-retry");

fn forbidden(code: &'static str, detail: impl Into<String>) -> Failure {
    Refusal::new(StatusCode::FORBIDDEN, code, detail).into()
}

/// Batches, images, audio and WebSockets would get round a key's limits, and a list of files or
/// stored chats would show it those of other keys. A stored response's id cannot be guessed.
pub fn check_api(
    key: Option<&ActiveKey>,
    api: &Api,
    request: &Request,
    caller: &Caller,
) -> Result<(), Failure> {
    let path = request.uri().path();
    let is_stored_response = path.contains("/responses/resp_")
        && is_plain(path)
        && !caller.websocket
        && (request.method().is_idempotent() || path.ends_with("/cancel"));
    match key {
        Some(key) if *api == Api::Other && !is_stored_response && !key.limits.is_unlimited() => {
            let detail = "a key with limits can call only chat, responses, embeddings and messages";
            Err(forbidden("api_not_allowed", detail))
        }
        _ => Ok(()),
    }
}

pub fn check_prompt(key: Option<&ActiveKey>, prompt: &Prompt) -> Result<(), Failure> {
    let Some(key) = key else { return Ok(()) };
    if prompt.is_background && key.limits.counts_tokens() {
        let detail = "a key with token limits cannot generate in the background";
        return Err(forbidden("api_not_allowed", detail));
    }
    let model = prompt.model.as_deref().unwrap_or_default();
    key.allows_model(model).then_some(()).ok_or_else(|| {
        let allowed = key.limits.models.join(", ");
        let detail = format!("this key may not use the model {model:?}; it may use {allowed}");
        forbidden("model_not_allowed", detail)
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
