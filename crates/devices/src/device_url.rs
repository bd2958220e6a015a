//! The URL of a camera or a relay. Its login is kept apart, and neither is ever shown.

use anyhow::{Result, anyhow, ensure};
use percent_encoding::percent_decode_str;

#[derive(Clone)]
pub struct DeviceUrl {
    /// Without the login. Its path or query may still hold a password.
    pub bare: String,
    pub login: Option<(String, String)>,
}

/// Cameras lock an account or an address after about five of these.
#[derive(Debug, thiserror::Error)]
#[error("it answered 401; the user or the password is wrong")]
pub struct WrongLogin;

impl DeviceUrl {
    /// A password may be percent-encoded or as it was typed, with `@`, `#` or `/` in it.
    pub fn parse(text: &str, schemes: &[&str]) -> Result<Self> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        ensure!(
            schemes.contains(&&*scheme),
            "its URL must start with one of {}://",
            schemes.join("://, ")
        );
        // The shortest login that leaves a host.
        let starts = std::iter::once(0).chain(rest.match_indices('@').map(|(at, _)| at + 1));
        let mut splits = starts.map(|at| rest.split_at(at));
        let (login, rest) = splits
            .find(|(_, rest)| starts_with_host(rest))
            .ok_or_else(|| anyhow!("its URL has no host, or a wrong port"))?;
        let decode = |text| {
            percent_decode_str(text)
                .decode_utf8()
                .map_or_else(|_| str::to_owned(text), Into::into)
        };
        let login = login
            .strip_suffix('@')
            .map(|it| it.split_once(':').unwrap_or((it, "")));
        Ok(Self {
            bare: format!("{scheme}://{rest}"),
            login: login.map(|(user, password)| (decode(user), decode(password))),
        })
    }

    /// Takes the URL's path and query out of a library's error.
    pub fn redact(&self, error: &anyhow::Error) -> anyhow::Error {
        if error.is::<WrongLogin>() {
            return WrongLogin.into();
        }
        let target = self
            .bare
            .splitn(4, '/')
            .nth(3)
            .filter(|it| it.contains('='));
        let secrets = target
            .into_iter()
            .flat_map(|it| it.split(['&', '?', '/']))
            .filter(|it| it.contains('='));
        anyhow!(secrets.fold(format!("{error:#}"), |text, secret| {
            text.replace(secret, "…")
        }))
    }
}

fn starts_with_host(text: &str) -> bool {
    let (authority, target) = text.split_at(text.find('/').unwrap_or(text.len()));
    let authority = authority
        .split_once('?')
        .filter(|(_, query)| !query.contains('@'))
        .map_or(authority, |it| it.0);
    let parsed = authority
        .parse::<http::uri::Authority>()
        .ok()
        .filter(|_| !authority.contains('@'));
    // An @ in a query is no login's end. One in a path is more likely that than part of the path.
    let has_more_login = target
        .split('?')
        .next()
        .is_some_and(|path| path.contains('@'));
    !has_more_login && parsed.is_some_and(|it| it.port_u16().is_some() || it.host() == authority)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str) -> Result<DeviceUrl> {
        DeviceUrl::parse(text, &["rtsp"])
    }

    #[test]
    fn a_login_is_found_however_it_is_written_and_errors_hold_no_secret() {
        assert_eq!(
            parse("RTSP://a%40b:p%23@[::1]:8/s").unwrap().login,
            Some(("a@b".into(), "p#".into()))
        );
        let url = parse("rtsp://camera/live?user=a@b&pwd=hunter2").unwrap();
        assert_eq!(
            (&*url.bare, &url.login),
            ("rtsp://camera/live?user=a@b&pwd=hunter2", &None)
        );
        assert_eq!(
            url.redact(&anyhow!("bad {}", url.bare)).to_string(),
            "bad rtsp://camera/live?…&…"
        );
        for text in [
            "rtsp://a:hunter2@camera:port/",
            "rstp://a:hunter2@camera",
            "rtsp://a:hunter2@",
        ] {
            assert!(!format!("{:#}", parse(text).err().unwrap()).contains("hunter2"));
        }
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn a_password_may_be_typed_as_it_is(password in "[a-c1@#/:!$]{1,12}") {
            let url = parse(&format!("rtsp://admin:{password}@10.0.0.2:554/h264?channel=1")).unwrap();
            prop_assert_eq!((&*url.bare, url.login), ("rtsp://10.0.0.2:554/h264?channel=1", Some(("admin".into(), password))));
        }
    }
}
