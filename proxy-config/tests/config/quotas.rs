//! Rate, stream and bandwidth limits.

use proxy_config::{LimitKey, LimitKind, Quota, Rate};

use crate::{SITE, parse};

#[test]
fn a_limit_is_one_table_or_a_list_and_its_burst_is_a_seconds_worth() {
    let route = "rate_limit = [{ per_second = 100, burst = 7 }, { per_second = 0.5, by = 'header:X-Key' }]\n\
                 bandwidth_limit = { per_second = '1MiB', by = 'client' }";
    let config = parse(&format!("stream_limit.max = 9\n{SITE}{route}")).unwrap();

    let rate = |per_second, burst| Rate { per_second, burst };
    let quota = |amount, by| Quota { amount, by };
    assert_eq!(config.quotas, [quota(LimitKind::Streams(9), None)]);
    assert_eq!(
        config.sites[0].routes[0].quotas,
        [
            quota(LimitKind::Requests(rate(100.0, 7)), None),
            quota(
                LimitKind::Requests(rate(0.5, 1)),
                Some(LimitKey::Header("x-key".parse().unwrap()))
            ),
            quota(
                LimitKind::Bytes(rate(1_048_576.0, 1 << 20)),
                Some(LimitKey::Client)
            ),
        ]
    );
}
