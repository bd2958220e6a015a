//! What keeps a route shut, a secret with its owner, and a slow answer whole.

use std::net::Ipv4Addr;
use std::time::Duration;

use super::*;

fn refusal(keys: &str) -> String {
    format!("{:?}", parse(keys).expect_err(keys))
}

#[test]
fn public_cannot_stand_beside_a_guard() {
    for guard in [
        "api_keys = {}",
        "allow = [\"10.0.0.1\"]",
        "forward_auth = { url = \"http://a/\" }",
    ] {
        assert!(
            refusal(&format!("{SITE}{guard}\npublic = true")).contains("this route has a guard")
        );
    }
}

#[test]
fn one_secret_does_not_go_to_two_owners() {
    let route = |first: &str, second: &str| {
        let origins = format!("\"https://{first}\", \"https://{second}\"");
        SITE.replace("\"http://127.0.0.1:3000\"", &origins)
            + "request_headers.set.authorization = \"Bearer a\""
    };
    assert!(
        refusal(&route("api.a.com.cn", "api.b.com.cn"))
            .contains("would go to both a.com.cn and b.com.cn")
    );
    for second in ["eu.a.com", "10.0.0.1", "b.internal", "my_app"] {
        assert!(parse(&route("us.a.com", second)).is_ok(), "{second}");
    }
}

#[test]
fn another_proxys_syntax_is_named() {
    assert!(
        refusal(&format!(
            "{SITE}request_headers.set.x-real-ip = \"$remote_addr\""
        ))
        .contains("nginx")
    );
    for path in ["/users/:id", "/users/{id}", "/a/(.*)"] {
        assert!(
            refusal(&SITE.replace("\"/\"", &format!("{path:?}")))
                .contains("another server's pattern")
        );
    }
    assert!(parse(&format!("{SITE}request_headers.set.x-price = \"$5\"")).is_ok());
}

#[test]
fn a_list_of_overlapping_ranges_denies_exactly_its_addresses() {
    let ranges =
        Vec::from_iter((0..300u32).map(|it| (it.wrapping_mul(2_654_435_761) >> 16, it % 7)));
    let address = |low: u32| Ipv4Addr::from(10 << 24 | low);
    let list = ranges
        .iter()
        .map(|(low, bits)| format!("{}/{}", address(low >> bits << bits), 32 - bits));
    let config = parse(&format!("{SITE}deny = {:?}", Vec::from_iter(list))).unwrap();
    let rules = &config.routes().next().unwrap().addresses;

    for low in 0..1 << 16 {
        let is_listed = ranges
            .iter()
            .any(|(start, bits)| start >> bits == low >> bits);
        assert_eq!(
            rules.allows(address(low).into()),
            !is_listed,
            "{}",
            address(low)
        );
    }
}

#[test]
fn no_default_wait_is_shorter_than_nginxs_or_a_language_models_sdks() {
    let config = parse(SITE).unwrap();
    let (upstream, limits) = (first_upstream(&config), &config.limits);
    assert_eq!(
        [
            upstream.response_timeout,
            upstream.read_timeout,
            limits.write_timeout,
            limits.client_outage_timeout()
        ],
        [600, 300, 60, 150].map(Duration::from_secs)
    );
}
