//! Aliases of a path, a method or a header that common origins treat as the same.

use http::Method;
use menshen_exchange::headers::Name;
use menshen_exchange::{Headers, Request};
use proxy_config::Route;
use smallvec::SmallVec;

/// A path as Express, ASP.NET or a file server on Windows compares it: in any case, and without
/// the dots and spaces that end a whole segment.
pub fn fold_path(path: &[u8], is_whole: bool) -> SmallVec<[u8; 128]> {
    let (mut folded, mut segments) = (
        SmallVec::new(),
        path.split(|byte| *byte == b'/').skip(1).peekable(),
    );
    while let Some(mut segment) = segments.next() {
        if (is_whole || segments.peek().is_some())
            && let Some(last) = segment.iter().rposition(|byte| !b". ".contains(byte))
        {
            segment = &segment[..=last];
        }
        folded.push(b'/');
        match segment.is_ascii() {
            true => folded.extend(segment.iter().map(u8::to_ascii_lowercase)),
            false => folded.extend(
                String::from_utf8_lossy(segment)
                    .to_uppercase()
                    .to_lowercase()
                    .bytes(),
            ),
        }
    }
    // Those servers treat /admin as /admin/.
    folded.extend(is_whole.then_some(b'/'));
    folded
}

/// The methods, besides its own, that an origin may take the request to have.
pub fn method_overrides(request: &Request) -> impl Iterator<Item = Method> {
    let overrides = request.headers().iter().filter(|(name, _)| {
        name.as_str().starts_with('x')
            && matches!(
                &*name.as_str().replace('_', "-"),
                "x-http-method-override" | "x-http-method" | "x-method-override"
            )
    });
    let in_fields = overrides.flat_map(|(_, value)| value.as_bytes().split(|byte| *byte == b','));
    let pairs = request
        .uri()
        .query()
        .into_iter()
        .flat_map(|it| it.split('&'));
    let in_query = pairs.filter_map(|pair| Some(pair.strip_prefix("_method=")?.as_bytes()));
    (in_fields
        .chain(in_query)
        .chain([request.method().as_str().as_bytes()]))
    .filter_map(|name| Method::from_bytes(&name.trim_ascii().to_ascii_uppercase()).ok())
    .filter(|method| method != request.method())
}

/// Matches a route's headers as loosely as an origin might: with `_` for `-`, in lists, and in any
/// case.
pub fn has_headers_loosely(headers: &Headers, route: &Route) -> bool {
    route.conditions.headers.iter().all(|(name, wanted)| {
        let is_named = |it: Name<'_>| {
            it.as_str()
                .split(['-', '_'])
                .eq(name.as_str().split(['-', '_']))
        };
        let has_value = |value: &[u8], wanted: &[u8]| {
            value
                .split(|byte| *byte == b',')
                .chain([value])
                .any(|it| it.trim_ascii().eq_ignore_ascii_case(wanted))
        };
        headers.iter().any(|(it, value)| {
            is_named(it)
                && wanted
                    .as_ref()
                    .is_none_or(|it| has_value(value.as_bytes(), it.as_bytes()))
        })
    })
}
