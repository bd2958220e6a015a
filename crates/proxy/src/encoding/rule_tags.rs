//! On a route with `replace`, an entity tag names the rules as well as the origin's version. So a
//! client's copy from before a change of rules does not pass for current.

use std::rc::Rc;

use http::Method;
use menshen_exchange::headers::names::{
    ETAG, IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE,
};
use menshen_exchange::headers::{is_signed, list_items};
use menshen_exchange::{Caller, Fetch, Fetching, Headers, Request};
use proxy_config::Replacement;

use crate::upstream::hash;

pub struct RuleTags {
    inner: Rc<dyn Fetch>,
    /// It takes the place of a tag's closing quote.
    ending: String,
}

impl RuleTags {
    pub fn new(rules: &[Replacement], inner: Rc<dyn Fetch>) -> Self {
        let rules = String::from_iter(rules.iter().map(|it| format!("{}\n{}\0", it.from, it.to)));
        let ending = format!("~{:08x}\"", hash(rules.as_bytes()) as u32);
        Self { inner, ending }
    }

    /// Drops the conditions that could confirm a copy made under other rules.
    fn drop_unmarked(&self, request: &mut Headers) {
        let is_current = |tag: &&[u8]| *tag == b"*" || tag.ends_with(self.ending.as_bytes());
        let tags = Vec::from_iter(list_items(request, IF_NONE_MATCH).filter(is_current));
        let tags = tags.join(&b", "[..]);
        request.remove(IF_MODIFIED_SINCE);
        request.remove(IF_NONE_MATCH);
        if !tags.is_empty() {
            request.insert(IF_NONE_MATCH, &tags[..]);
        }
    }

    fn unmark(&self, request: &mut Headers) {
        for name in [IF_MATCH, IF_NONE_MATCH, IF_RANGE] {
            let lines = Vec::from_iter(request.get_all(name).filter_map(|it| it.to_str()));
            let tags = lines.join(", ");
            if tags.contains(&self.ending) {
                request.insert(name, tags.replace(&self.ending, "\""));
            }
        }
    }

    fn mark(&self, response: &mut Headers) {
        let tag = response.get(ETAG).and_then(|it| it.to_str());
        if let Some(start) = tag.and_then(|it| it.strip_suffix('"')) {
            response.insert(ETAG, format!("{start}{}", self.ending));
        }
    }
}

impl Fetch for RuleTags {
    fn fetch<'a>(&'a self, mut request: Request, caller: &'a Caller) -> Fetching<'a> {
        if is_signed(&request) {
            return self.inner.fetch(request, caller);
        }
        if matches!(*request.method(), Method::GET | Method::HEAD) {
            self.drop_unmarked(request.headers_mut());
        }
        self.unmark(request.headers_mut());
        Fetching::new(async move {
            let mut response = self.inner.fetch(request, caller).await?;
            self.mark(response.headers_mut());
            Ok(response)
        })
    }
}
