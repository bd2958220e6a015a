//! The stage of a route with `llm`: it reads a request's model, holds the request to its key's
//! limits, sends it to an origin that has the model, and counts the answer's tokens.

mod admission;
mod generation;
mod models;
mod stored_contexts;
mod token_meter;

use std::hash::Hasher;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Method, StatusCode};
use menshen_exchange::headers::names::ACCEPT_ENCODING;
use menshen_exchange::sse::is_encoded;
use menshen_exchange::{
    Body, Caller, Failure, Fetch, Fetching, Refusal, Request, RequestHead, Response, Tokens,
};
use menshen_llm::{Api, ErrorShape, Prompt};
use percent_encoding::percent_decode_str;
use proxy_config::{API_KEY_HEADERS, UpstreamMember};

pub use self::admission::SHOULD_RETRY;
use self::generation::GenerationMeter;
pub use self::token_meter::TokenMeter;
use crate::auth::Principal;
use crate::buffered_body::{examine, is_json};
use crate::failover::{Attempts, Failover, Plan};
use crate::matched::TRACE_ID;
use crate::upstream::{StableHasher, hash};

pub struct Llm {
    settings: proxy_config::Llm,
    failover: Failover,
    site: String,
    tokens: Rc<TokenMeter>,
}

/// A request whose JSON has been read.
struct Call<'a> {
    llm: &'a Llm,
    body: Bytes,
    prompt: &'a Prompt,
    asks_usage: bool,
    meter: GenerationMeter,
}

impl Attempts for Call<'_> {
    fn begin(&mut self, origin: usize) -> Body {
        let member = &self.llm.failover.settings().members[origin];
        let renamed = (self.prompt.model.as_ref()).and_then(|it| member.models.own_name(it));
        self.meter.begin_attempt(&self.llm.failover.names[origin]);
        if renamed.is_none() && !self.asks_usage {
            return self.body.clone().into();
        }
        let parts = self.prompt.edit(&self.body, renamed, self.asks_usage);
        let length = parts.iter().map(|it| it.len() as u64).sum();
        Body::from_chunks(stream::iter(parts).map(Ok).boxed_local(), Some(length))
    }

    fn give_up(&mut self, reported: Option<Tokens>) {
        self.meter.give_up_attempt(reported);
    }
}

fn bad_request(detail: impl Into<String>) -> Failure {
    Refusal::new(StatusCode::BAD_REQUEST, "bad_request", detail).into()
}

fn unknown_model(model: &str) -> Failure {
    let detail = format!("no origin has the model {model:?}");
    Refusal::new(StatusCode::NOT_FOUND, "model_not_found", detail).into()
}

/// Stored responses, files and batches exist at one provider, so each caller keeps to one.
fn affinity_of_caller(head: &RequestHead) -> u64 {
    let credential = || {
        API_KEY_HEADERS
            .iter()
            .find_map(|name| head.headers.get(name))
    };
    hash(match head.extensions.get::<Principal>() {
        Some(principal) => principal.name.as_bytes(),
        None => credential().map_or(&[], |it| it.as_bytes()),
    })
}

impl Llm {
    pub fn new(
        settings: proxy_config::Llm,
        failover: Failover,
        site: String,
        tokens: &Rc<TokenMeter>,
    ) -> Self {
        Self {
            settings,
            failover,
            site,
            tokens: tokens.clone(),
        }
    }

    fn origins_where(&self, test: impl Fn(&UpstreamMember) -> bool) -> u64 {
        let members = self.failover.settings().members.iter().enumerate();
        members.fold(0, |bits, (index, it)| bits | u64::from(test(it)) << index)
    }

    async fn run(&self, mut request: Request, caller: &Caller) -> Result<Response, Failure> {
        let path = percent_decode_str(request.uri().path()).decode_utf8_lossy();
        let (api, shape) = (
            Api::of(request.method(), &path),
            ErrorShape::for_head(&request.head),
        );
        let principal = request.extensions().get::<Principal>().cloned();
        let key = principal.as_ref().and_then(|it| it.managed.as_deref());
        admission::check_api(principal.as_ref(), &api, &request, caller)?;
        request.headers_mut().insert(ACCEPT_ENCODING, "identity");

        let is_known = api.is_counted() || api == Api::CountTokens;
        let may_name_model = request.method() == Method::POST
            && is_json(request.headers())
            && !is_encoded(request.headers())
            && self.failover.bodies.accepts(&request, caller);
        let mut response = match api {
            Api::Models | Api::Model(_) => self.list_models(&api, request, key, caller).await,
            _ if is_known || may_name_model => {
                self.call(&api, request, principal.as_ref(), caller).await
            }
            _ => self.pass(request, caller).await,
        }?;
        let (headers, trace_id) = (
            response.headers_mut(),
            caller.context.trace_id().to_string(),
        );
        headers.insert_if_absent(shape.request_id_header(), &trace_id);
        headers.insert(TRACE_ID, trace_id);
        key.into_iter()
            .for_each(|key| admission::add_remaining(headers, key));
        Ok(response)
    }

    /// It goes to the first origin of the client's own API, or to one with the same models.
    fn plan_without_model(&self, head: &RequestHead) -> Plan<'static> {
        let is_anthropic = ErrorShape::for_head(head) == ErrorShape::Anthropic;
        let speaks = |it: &UpstreamMember| it.is_anthropic().is_none_or(|it| it == is_anthropic);
        let first = self
            .failover
            .settings()
            .members
            .iter()
            .find(|it| speaks(it));
        let is_like_first = |first: &UpstreamMember| {
            self.origins_where(|it| speaks(it) && it.models == first.models)
        };
        Plan {
            eligible: first.map_or(self.failover.all_origins(), is_like_first),
            affinity: self.settings.affinity.then(|| affinity_of_caller(head)),
            model: "",
            is_stream: false,
            seeks_object: admission::names_object(head.uri.path()),
        }
    }

    /// For a request that is not JSON, such as an upload or a WebSocket.
    async fn pass(&self, request: Request, caller: &Caller) -> Result<Response, Failure> {
        let plan = self.plan_without_model(&request.head);
        if !self.failover.bodies.accepts(&request, caller) {
            return self.failover.send_once(request, &plan, caller).await;
        }
        let (head, mut body) = self.failover.bodies.read(request, caller).await?;
        self.failover.send(head, &mut body, plan, caller).await
    }

    async fn call(
        &self,
        api: &Api,
        request: Request,
        principal: Option<&Principal>,
        caller: &Caller,
    ) -> Result<Response, Failure> {
        if is_encoded(request.headers()) {
            return Err(bad_request("send the body without Content-Encoding"));
        }
        let (head, body) = self.failover.bodies.read(request, caller).await?;
        let parsed = examine(&body, |body| {
            let mut conversation = StableHasher::default();
            Prompt::parse(body, &mut conversation).map(|it| (it, conversation.finish()))
        });
        let (mut prompt, conversation) = match parsed.await? {
            Ok(parsed) => parsed,
            Err(_) if *api == Api::Other => Default::default(),
            Err(problem) => return Err(bad_request(problem)),
        };
        if let Some(id) = &prompt.continues {
            prompt.estimated_input += stored_contexts::tokens_of(id.as_bytes());
        }
        let key = principal.and_then(|it| it.managed.as_deref());
        {
            let generation = &mut caller.context.stream_state().generation;
            generation.key = principal.map(|it| it.name.to_string());
            generation.model.clone_from(&prompt.model);
        }
        admission::check_prompt(key, api, &prompt)?;

        let mut plan = Plan {
            is_stream: prompt.is_stream,
            ..self.plan_without_model(&head)
        };
        plan.seeks_object = plan.seeks_object && *api == Api::Other || prompt.cites_stored;
        if let Some(model) = &prompt.model {
            (plan.model, plan.eligible) = (model, self.origins_where(|it| it.models.has(model)));
            if plan.eligible == 0 {
                return Err(unknown_model(model));
            }
        }
        if !matches!(api, Api::Responses | Api::Other) {
            let has_conversation = conversation != StableHasher::default().finish();
            plan.affinity = plan.affinity.and(has_conversation.then_some(conversation));
        }
        let has_limit = key.is_some_and(|key| key.limits.counts_tokens());
        let asks_usage = *api == Api::Chat
            && prompt.omits_usage()
            && self.settings.include_usage.unwrap_or(has_limit);
        let charge = key.filter(|_| *api != Api::CountTokens);
        let charge = charge
            .map(|key| admission::charge(key, api, &prompt))
            .transpose()?;
        let labels = self
            .tokens
            .labels(&self.site, principal, prompt.model.as_deref());
        let estimate = api.is_counted().then_some(prompt.estimated_input);
        let mut meter =
            GenerationMeter::new(&self.tokens, labels, estimate, charge, &caller.context);
        meter.is_stream = prompt.is_stream;
        if *api == Api::Responses {
            meter.follow_context(prompt.continues.as_deref());
        }
        if api.is_counted() && *api != Api::Embeddings {
            meter.max_unseen_output = prompt.max_output.unwrap_or(menshen_keys::ASSUMED_OUTPUT);
        }

        let mut call = Call {
            llm: self,
            body,
            prompt: &prompt,
            asks_usage,
            meter,
        };
        let outcome = self.failover.send(head, &mut call, plan, caller).await;
        call.meter.wrap(outcome, asks_usage)
    }
}

impl Fetch for Llm {
    fn fetch<'a>(&'a self, request: Request, caller: &'a Caller) -> Fetching<'a> {
        Fetching::new(self.run(request, caller))
    }
}
