//! Applies a plan to a response: once for a cached object, otherwise for each client.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use menshen_exchange::{Body, Failure, Renditions, Response};

use super::accept::Coding;
use super::chunker::{LINGER, length_if_small};
use super::codec::{CORRUPT, Decoder, Encoder, EncoderScope};
use super::content::ContentInfo;
use super::filter_body::FilterContext;
use super::plan::{Plan, Policy};
use super::pool::CodecPool;
use super::replace::{Replacer, Rules};
use super::{ClientPreferences, head};

/// How long a cacheable response of unknown length is held to learn whether it is small. Hits will
/// know the length, and the miss should get the same coding as they do.
const CACHED_LENGTH_WAIT: Duration = Duration::from_secs(1);

pub struct Transformer {
    filters: Rc<FilterContext>,
    rules: Option<Arc<Rules>>,
    /// The names of rewritten renditions: `identity`, then each coding.
    rewritten_names: Vec<String>,
}

impl Transformer {
    pub fn new(settings: &proxy_config::Upstream, pool: &CodecPool) -> Self {
        let rules = (!settings.replace.is_empty()).then(|| Arc::new(Rules::new(&settings.replace)));
        let digest = rules
            .as_ref()
            .map(|rules| rules.digest())
            .unwrap_or_default();
        let codings = ["identity"]
            .into_iter()
            .chain(Coding::ALL.map(Coding::name));
        let origins: Vec<_> = settings.origins().map(ToString::to_string).collect();
        Self {
            filters: Rc::new(FilterContext {
                pool: pool.clone(),
                origins: origins.join(", "),
                log: Default::default(),
            }),
            rules,
            rewritten_names: codings.map(|name| format!("{name}-{digest}")).collect(),
        }
    }

    /// For a response whose bytes the policy changes.
    pub(super) async fn transform(
        &self,
        mut response: Response,
        mut content: ContentInfo,
        policy: Policy,
        preferences: &ClientPreferences,
    ) -> Result<Response, Failure> {
        let mut plan = policy.plan(&content, &preferences.accepted);
        if preferences.is_head {
            // A HEAD response has no body, so no rendition may be made from it.
            head::mark_transformed(response.headers_mut(), plan.encode);
            return Ok(response.map(|_| Body::empty()));
        }
        let stored = response.head.renditions.take();
        if plan.encode.is_some() && content.length.is_none() {
            let max_wait = stored.as_ref().map_or(LINGER, |_| CACHED_LENGTH_WAIT);
            content.length = length_if_small(response.body_mut(), max_wait).await?;
            plan = policy.plan(&content, &preferences.accepted);
        }
        let (mut head, body) = response.into_parts();
        let body = match stored.clone().zip(self.rendition_name(plan)) {
            Some((object, name)) => {
                let make = self.body_factory(body, plan, Some(EncoderScope::Cached), stored);
                object.get_or_create(name, Box::new(make)).await
            }
            None => {
                let permit = plan
                    .encode
                    .and_then(|_| self.filters.pool.try_acquire_encoder());
                // If no encoder is available, send the body uncompressed rather than wait.
                plan.encode = plan.encode.filter(|_| permit.is_some());
                self.body_factory(
                    body,
                    plan,
                    permit.map(|_permit| EncoderScope::PerClient { _permit }),
                    stored,
                )()
            }
        };
        if plan.changes_bytes() {
            head::mark_transformed(&mut head.headers, plan.encode);
        }
        Ok(Response::from_parts(head, body))
    }

    /// A body that is only decoded is not cached: decoding is fast, and its output is the largest
    /// form.
    fn rendition_name(&self, plan: Plan) -> Option<&str> {
        match plan.rewrite {
            true => {
                Some(&self.rewritten_names[plan.encode.map_or(0, |coding| coding as usize + 1)])
            }
            false => plan.encode.map(Coding::name),
        }
    }

    fn body_factory(
        &self,
        mut body: Body,
        plan: Plan,
        scope: Option<EncoderScope>,
        stored: Option<Arc<dyn Renditions>>,
    ) -> impl FnOnce() -> Body + use<> {
        let filters = self.filters.clone();
        let rules = self.rules.as_ref().filter(|_| plan.rewrite).cloned();
        move || {
            if let Some(coding) = plan.decode {
                let decoded = filters.filter(body, Decoder::new(coding));
                body = Body::new(decoded.map_err(move |failure| {
                    if let Some(object) = stored.as_ref().filter(|_| failure == CORRUPT) {
                        object.discard();
                    }
                    failure
                }));
            }
            if let Some(rules) = rules {
                body = filters.filter(body, Replacer::new(rules));
            }
            if let Some((coding, scope)) = plan.encode.zip(scope) {
                body = filters.filter(body, Encoder::new(coding, scope));
            }
            body
        }
    }
}
