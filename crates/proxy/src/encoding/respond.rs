//! Applies a plan to a response: once for a cached object, otherwise for each client.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use menshen_exchange::{Body, Failure, Response, Stored};

use super::accept::Coding;
use super::chunker::{LINGER, length_if_small};
use super::codec::{Audience, CORRUPT, Decoder, Encoder};
use super::content::Content;
use super::filter_body::Pumps;
use super::plan::{Plan, Policy};
use super::pool::Pool;
use super::replace::{Replacer, Rules};
use super::{Wish, head};

/// How long a cacheable response of unknown length is held to learn whether it is small. Hits will
/// know the length, and the miss should get the same coding as they do.
const PATIENCE_WHEN_STORED: Duration = Duration::from_secs(1);

pub struct Delivery {
    pumps: Rc<Pumps>,
    rules: Option<Arc<Rules>>,
    /// The names of rewritten renditions: `identity`, then each coding.
    rewritten: Vec<String>,
}

impl Delivery {
    pub fn new(settings: &proxy_config::Upstream, pool: &Pool) -> Self {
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
            pumps: Rc::new(Pumps {
                pool: pool.clone(),
                origins: origins.join(", "),
                log: Default::default(),
            }),
            rules,
            rewritten: codings.map(|name| format!("{name}-{digest}")).collect(),
        }
    }

    /// For a response whose bytes the policy changes.
    pub(super) async fn fit(
        &self,
        mut response: Response,
        mut content: Content,
        policy: Policy,
        wish: &Wish,
    ) -> Result<Response, Failure> {
        let mut plan = policy.plan(&content, &wish.accepted);
        if wish.is_head {
            // A HEAD response has no body, so no rendition may be made from it.
            head::changed(response.headers_mut(), plan.encode);
            return Ok(response.map(|_| Body::empty()));
        }
        let stored = response.extensions_mut().remove::<Stored>();
        if plan.encode.is_some() && content.length.is_none() {
            let patience = stored.as_ref().map_or(LINGER, |_| PATIENCE_WHEN_STORED);
            content.length = length_if_small(response.body_mut(), patience).await?;
            plan = policy.plan(&content, &wish.accepted);
        }
        let (mut head, body) = response.into_parts();
        let body = match stored.clone().zip(self.rendition(plan)) {
            Some((Stored(object), name)) => {
                let make = self.maker(body, plan, Some(Audience::Everyone), stored);
                object.get_or_make(name, Box::new(make)).await
            }
            None => {
                let place = plan.encode.and_then(|_| self.pumps.pool.place());
                // If no encoder is available, send the body uncompressed rather than wait.
                plan.encode = plan.encode.filter(|_| place.is_some());
                self.maker(
                    body,
                    plan,
                    place.map(|_place| Audience::OneClient { _place }),
                    stored,
                )()
            }
        };
        if plan.changes_bytes() {
            head::changed(&mut head.headers, plan.encode);
        }
        Ok(Response::from_parts(head, body))
    }

    /// A body that is only decoded is not cached: decoding is fast, and its output is the largest
    /// form.
    fn rendition(&self, plan: Plan) -> Option<&str> {
        match plan.rewrite {
            true => Some(&self.rewritten[plan.encode.map_or(0, |coding| coding as usize + 1)]),
            false => plan.encode.map(Coding::name),
        }
    }

    fn maker(
        &self,
        mut body: Body,
        plan: Plan,
        audience: Option<Audience>,
        stored: Option<Stored>,
    ) -> impl FnOnce() -> Body + use<> {
        let pumps = self.pumps.clone();
        let rules = self.rules.as_ref().filter(|_| plan.rewrite).cloned();
        move || {
            if let Some(coding) = plan.decode {
                let decoded = pumps.filter(body, Decoder::new(coding));
                body = Body::new(decoded.map_err(move |failure| {
                    if let Some(Stored(object)) = stored.as_ref().filter(|_| failure == CORRUPT) {
                        object.discard();
                    }
                    failure
                }));
            }
            if let Some(rules) = rules {
                body = pumps.filter(body, Replacer::new(rules));
            }
            if let Some((coding, audience)) = plan.encode.zip(audience) {
                body = pumps.filter(body, Encoder::new(coding, audience));
            }
            body
        }
    }
}
