//! Rejects other proxies' variables and patterns, which would otherwise be taken as literal text.

use crate::InvalidValue;

const NGINX_VARIABLE_PREFIXES: [&str; 18] = [
    "arg",
    "connection_",
    "cookie_",
    "document_",
    "host",
    "http",
    "is_args",
    "msec",
    "proxy_",
    "query_",
    "realip_",
    "remote_",
    "request",
    "scheme",
    "server_",
    "ssl_",
    "upstream_",
    "uri",
];
const OTHER_VARIABLE_PREFIXES: [(&str, &str); 6] = [
    ("{http.", "Caddy"),
    ("{remote", "Caddy"),
    ("{host}", "Caddy"),
    ("{uri}", "Caddy"),
    ("%[", "HAProxy"),
    ("%{", "Apache"),
];

pub(crate) fn reject_variables(text: &str, suggestion: &str) -> Result<(), InvalidValue> {
    let is_nginx = text.split('$').skip(1).any(|name| {
        let name = name.trim_start_matches('{');
        NGINX_VARIABLE_PREFIXES
            .iter()
            .any(|start| name.starts_with(start))
    });
    let other = OTHER_VARIABLE_PREFIXES
        .iter()
        .find(|(start, _)| text.contains(start));
    match other
        .map(|(_, proxy)| *proxy)
        .or(is_nginx.then_some("nginx"))
    {
        None => Ok(()),
        Some(proxy) => Err(InvalidValue::new(
            format!("this has a variable of {proxy}'s, which would be sent as it is written"),
            suggestion,
        )),
    }
}

pub(crate) fn reject_patterns(path: &str) -> Result<(), InvalidValue> {
    let suggestion = "a path is a plain prefix: end it before that part, or use regex or exact";
    reject_variables(path, suggestion)?;
    let has_group = (path.split('$').skip(1)).any(|rest| rest.starts_with(['1', '2', '3']));
    let is_pattern = path.contains("${")
        || path.starts_with(['^', '~', '='])
        || path.ends_with('$')
        || ["/:", "/{", "/<", "/[", "(.", "(?"]
            .iter()
            .any(|it| path.contains(it));
    match has_group || is_pattern {
        true => Err(InvalidValue::new(
            format!("{path:?} is another server's pattern"),
            suggestion,
        )),
        false => Ok(()),
    }
}

/// With a letter in place of each `${name}`.
pub(crate) fn without_our_variables(text: &str) -> String {
    let Ok(template) = crate::Template::parse(text, |_| Ok(())) else {
        return text.to_owned();
    };
    String::from_utf8_lossy(&template.render(|(), out| out.push(b'x'))).replace("${", "x")
}
