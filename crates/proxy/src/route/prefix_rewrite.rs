//! Replaces a route's prefix in a path, without allowing path traversal.

use http::Uri;
use menshen_exchange::Failure;
use percent_encoding::percent_decode_str;

use super::path;
use super::path::PathMode;

pub(super) const ESCAPES_ROUTE: Failure =
    Failure::Malformed("the path would lead out of its route");

/// Percent-encodes a path from the config.
pub fn escape_path(path: &str) -> String {
    path::escape(path.as_bytes())
}

/// Returns `to`, the path after `prefix`, and the query. `prefix` and `to` are already escaped. No
/// request can escape `to`, or turn a path into another host's URL.
pub fn replace_prefix(target: &Uri, prefix: &str, to: &str) -> Result<String, Failure> {
    let (raw_path, canonical) = (
        target.path(),
        path::escape(&PathMode::CANONICAL.normalize(target.path())?),
    );
    let rest = (raw_path
        .strip_prefix(prefix)
        .filter(|rest| !has_dot_dot(rest)))
    .or_else(|| canonical.strip_prefix(prefix))
    // A restricted route also matches other spellings of its path.
    .or_else(|| {
        let (start, rest) = canonical
            .split_at_checked(prefix.len())
            .unwrap_or((&canonical, ""));
        (start
            .trim_end_matches('/')
            .eq_ignore_ascii_case(prefix.trim_end_matches('/')))
        .then_some(rest)
    })
    .ok_or(ESCAPES_ROUTE)?;
    let mut joined = match to.ends_with('/') {
        true => format!("{to}{}", rest.trim_start_matches('/').replace('\\', "%5C")),
        false => format!("{to}{rest}"),
    };
    if has_dot_dot(&joined) {
        return Err(ESCAPES_ROUTE);
    }
    joined.extend(target.query().into_iter().flat_map(|query| ["?", query]));
    Ok(joined)
}

/// Whether some server would find a `..` segment in it.
pub(super) fn has_dot_dot(path: &str) -> bool {
    let plain = Vec::from_iter(percent_decode_str(path));
    (plain.split(|byte| matches!(byte, b'/' | b'\\')))
        .any(|segment| segment == b".." || segment.starts_with(b"..;"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_rest_is_kept_as_written_wherever_that_is_safe() {
        for (target, prefix, to, expected) in [
            ("/api/a%2Fb?q=/../", "/api/", "/", Some("/a%2Fb?q=/../")),
            ("/api", "/api", "/v2", Some("/v2")),
            ("/api/x", "/api", "/", Some("/x")),
            ("/%61pi/x", "/api/", "/v2/", Some("/v2/x")),
            ("/api/a/../../api/x", "/api/", "/v2/", Some("/v2/x")),
            (
                "/api///elsewhere.test",
                "/api/",
                "/",
                Some("/elsewhere.test"),
            ),
            ("/api../x", "/api", "/v2/", None),
            ("/api/..;/x", "/api/", "/v2/", None),
        ] {
            let found = replace_prefix(&target.parse().unwrap(), prefix, to).ok();
            assert_eq!(found.as_deref(), expected, "{target}");
        }
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn no_server_reads_the_result_as_outside_the_new_prefix(target in "/api(x|/|/|\\.|\\.\\.|%2e|%2f|%5c|;|api){0,9}") {
            if let Ok(result) = replace_prefix(&target.parse().unwrap(), "/api", "/v2/") {
                for mode in PathMode::relevant_to(&result) {
                    prop_assert!(mode.normalize(&result).unwrap().starts_with(b"/v2/"), "{result}");
                }
            }
        }
    }
}
