//! Answers `/v1/models` with the models of all origins that the caller's key may use.

use std::collections::HashSet;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use http::Uri;
use menshen_exchange::headers::names::{
    CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, IF_MODIFIED_SINCE, IF_NONE_MATCH,
};
use menshen_exchange::{Body, Caller, Failure, Request, RequestHead, Response};
use menshen_keys::ActiveKey;
use menshen_llm::{
    ANTHROPIC_VERSION, Api, ErrorShape, ModelEntry, parse_model_list, render_model_list,
};
use proxy_config::UpstreamMember;
use tokio::time::timeout;

use super::{Llm, unknown_model};
use crate::buffered_body::examine;
use crate::route::is_plain;

/// An origin that takes longer is left out of the list.
const LIST_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_LIST_BYTES: usize = 4 << 20;

/// The request that asks an origin for its whole list, in the origin's own API.
fn list_request(
    api: &Api,
    request: &RequestHead,
    origin: &UpstreamMember,
) -> Result<RequestHead, Failure> {
    let is_anthropic =
        (origin.is_anthropic()).unwrap_or(ErrorShape::for_head(request) == ErrorShape::Anthropic);
    // Anthropic's comes in pages, of 20 unless more are asked for.
    let query = if is_anthropic {
        Some("limit=1000")
    } else {
        request.uri.query()
    };
    let path = request.uri.path().trim_end_matches('/');
    let path = match api {
        Api::Model(_) => path
            .rfind("/models/")
            .map_or(path, |at| &path[..at + "/models".len()]),
        _ => path,
    };
    let uri = Uri::try_from(query.map_or(path.to_owned(), |query| format!("{path}?{query}")));
    let uri = uri.map_err(|_| Failure::Malformed("the path is too long"))?;
    let mut head = RequestHead {
        uri,
        ..request.clone()
    };
    if is_anthropic {
        head.headers
            .insert_if_absent(ANTHROPIC_VERSION, "2023-06-01");
    }
    for name in [IF_NONE_MATCH, IF_MODIFIED_SINCE, CONTENT_LENGTH] {
        head.headers.remove(name);
    }
    Ok(head)
}

impl Llm {
    /// The error is what the origin answered in place of a list.
    async fn fetch_list(
        &self,
        origin: usize,
        head: RequestHead,
        caller: &Caller,
    ) -> Result<Vec<ModelEntry>, Result<Response, Failure>> {
        const NO_LIST: Failure = Failure::OriginMalformed("it is not a list of models");
        let request = Request::from_parts(head, Body::empty());
        let response = self
            .failover
            .fetch_from(origin, request, caller)
            .await
            .map_err(Err)?;
        if !response.status().is_success() {
            return Err(Ok(response));
        }
        let json = response.body.collect_up_to(MAX_LIST_BYTES).await;
        let json = json.map_err(|_| Err(NO_LIST))?;
        examine(&json, parse_model_list)
            .await
            .map_err(Err)?
            .ok_or(Err(NO_LIST))
    }

    pub(super) async fn list_models(
        &self,
        api: &Api,
        request: Request,
        key: Option<&ActiveKey>,
        caller: &Caller,
    ) -> Result<Response, Failure> {
        let members = &self.failover.settings().members;
        let lists = members.iter().enumerate().map(async |(origin, member)| {
            if !member.models.is_open_ended() {
                return Ok(Vec::new());
            }
            let head = list_request(api, &request.head, member).map_err(Err)?;
            let list = timeout(LIST_TIMEOUT, self.fetch_list(origin, head, caller)).await;
            let mut list = list.map_err(|_| Err(Failure::ResponseTimeout(LIST_TIMEOUT)))??;
            list.retain(|it| member.models.has(&it.id));
            Ok(list)
        });
        let (mut models, mut refusal) = (Vec::new(), None);
        for list in join_all(lists).await {
            match list {
                Ok(list) => models.extend(list),
                Err(answer) => refusal = refusal.or(Some(answer)),
            }
        }
        let listed = members.iter().flat_map(|it| it.models.listed());
        models.extend(listed.map(ModelEntry::named));
        if let Some(refusal) = refusal.filter(|_| models.is_empty()) {
            return refusal;
        }
        let mut seen = HashSet::new();
        models.retain(|it| {
            key.is_none_or(|key| key.allows_model(&it.id)) && seen.insert(it.id.clone())
        });
        let document = match api {
            Api::Model(id) => match models.into_iter().find(|it| it.id == *id) {
                Some(model) => model.render(),
                // An alias is in no list.
                None => {
                    let is_allowed = key.is_none_or(|key| key.allows_model(id))
                        && is_plain(request.uri().path());
                    let origin = members
                        .iter()
                        .position(|it| is_allowed && it.models.has(id));
                    let origin = origin.ok_or_else(|| unknown_model(id))?;
                    return self.failover.fetch_from(origin, request, caller).await;
                }
            },
            _ => render_model_list(models),
        };
        let mut response = Response::new(Bytes::from(document.to_string()).into());
        response
            .headers_mut()
            .insert(CONTENT_TYPE, "application/json");
        response.headers_mut().insert(CACHE_CONTROL, "no-store");
        Ok(response)
    }
}
