//! Aliases of a path or a method that common origins treat as the same.

use http::Method;
use menshen_exchange::Request;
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
