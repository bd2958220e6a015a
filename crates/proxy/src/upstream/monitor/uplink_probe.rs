//! Probes one origin over each uplink, and publishes the one to use. A probe is a TCP handshake.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use menshen_exchange::Failure;
use menshen_metrics::{Metrics, UPLINK_IN_USE, UPLINK_LOSS, UPLINK_ROUND_TRIP, UPLINK_UP};
use menshen_net::{happy_eyeballs, uplink};
use proxy_config::Uplink;
use socket2::SockRef;
use tokio::time::{Instant, sleep, timeout};

use super::NetworkPath;
use super::uplink_choice::UplinkSelector;

const PROBE_INTERVAL: Duration = Duration::from_millis(300);
/// A backup may be metered, so while unused it is probed only once in this many ticks.
const BACKUP_PROBE_EVERY: u32 = 10;
/// A probe times out after four round trips, within this range. Three fit in `FAILOVER_TIME`.
const PROBE_TIMEOUT_RANGE: [Duration; 2] = [Duration::from_millis(400), Duration::from_millis(900)];
pub const FAILOVER_TIME: Duration = Duration::from_secs(2);

pub async fn run_probes(network_path: &NetworkPath, metrics: &Metrics) {
    let (uplinks, origin) = (
        &network_path.key.uplinks,
        network_path.key.origin.to_string(),
    );
    let chosen = network_path.path_state.borrow().active_uplink;
    let selector = &RefCell::new(UplinkSelector::new(
        uplinks.iter().map(|link| link.backup),
        chosen,
    ));
    let names = Vec::from_iter(uplinks.iter().map(|link| link.name.as_str())).join(",");
    let each = async |(index, uplink): (usize, &Uplink)| {
        let labels = [
            ("origin", &*origin),
            ("uplink", &uplink.name),
            ("among", &names),
        ];
        let [up, in_use, round_trip, loss] =
            [UPLINK_UP, UPLINK_IN_USE, UPLINK_ROUND_TRIP, UPLINK_LOSS]
                .map(|family| metrics.gauge(family, &labels));
        let ticks = stream::unfold(0u32, async |tick| {
            sleep(if tick == 0 {
                Duration::ZERO
            } else {
                PROBE_INTERVAL
            })
            .await;
            Some((tick, tick.checked_add(1).unwrap_or(1)))
        });
        let probes = ticks.map(async |tick| {
            let (is_needed, smoothed_rtt) = {
                let selector = selector.borrow();
                let is_needed =
                    selector.chosen == index || selector.links[selector.chosen].is_dead();
                (is_needed, selector.links[index].round_trip)
            };
            match !uplink.backup || is_needed || tick % BACKUP_PROBE_EVERY == 0 {
                true => probe(network_path, uplink, smoothed_rtt).await,
                false => None,
            }
        });
        let mut probes = pin!(probes.buffered(4));
        while let Some(outcome) = probes.next().await {
            let mut selector = selector.borrow_mut();
            if let Some(sample) = outcome {
                selector.record(index, sample, Instant::now());
                publish(network_path, &selector);
            }
            let link = &selector.links[index];
            up.set((!link.is_dead()).into());
            in_use.set((selector.chosen == index).into());
            round_trip.set(link.round_trip.unwrap_or_default().as_micros() as i64);
            loss.set((100.0 * link.loss).round() as i64);
        }
    };
    join_all(uplinks.iter().enumerate().map(&each)).await;
}

fn publish(network_path: &NetworkPath, selector: &UplinkSelector) {
    network_path.path_state.send_if_modified(|path_state| {
        let (before, origin) = (
            (path_state.active_uplink, path_state.dead_uplinks),
            &network_path.key.origin,
        );
        for (index, (link, uplink)) in selector
            .links
            .iter()
            .zip(&network_path.key.uplinks)
            .enumerate()
        {
            let name = &uplink.name;
            match (path_state.is_dead(index), link.is_dead()) {
                (false, true) => tracing::warn!("{origin} does not answer over uplink {name}"),
                (true, false) => tracing::info!("{origin} answers over uplink {name} again"),
                _ => continue,
            }
            path_state.dead_uplinks ^= 1 << index;
        }
        if std::mem::replace(&mut path_state.active_uplink, selector.chosen) != selector.chosen {
            let name = &network_path.key.uplinks[selector.chosen].name;
            tracing::info!("traffic to {origin} moves to uplink {name}");
        }
        before != (path_state.active_uplink, path_state.dead_uplinks)
    });
}

/// `Some(None)` for a lost probe, and `None` if nothing could be learnt about the link.
async fn probe(
    network_path: &NetworkPath,
    uplink: &Uplink,
    smoothed_rtt: Option<Duration>,
) -> Option<Option<Duration>> {
    let mut addresses = network_path
        .path_state
        .borrow()
        .addresses
        .clone()
        .filter(|all| !all.is_empty())?;
    addresses.retain(|address| uplink::can_reach(Some(uplink), *address));
    let [min_timeout, max_timeout] = PROBE_TIMEOUT_RANGE;
    let raced = if addresses.len() > 1 {
        happy_eyeballs::ATTEMPT_DELAY
    } else {
        Duration::ZERO
    };
    let probe_timeout = smoothed_rtt.map_or(max_timeout, |smoothed_rtt| {
        ((4 * smoothed_rtt).max(min_timeout) + raced).min(max_timeout)
    });
    let connect = async |address| {
        let start = Instant::now();
        match uplink::connect_tcp(address, Some(uplink)).await {
            // A reset leaves no port in TIME_WAIT.
            Ok(stream) => drop(SockRef::from(&stream).set_linger(Some(Duration::ZERO))),
            // The origin's machine has answered, so the link works.
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {}
            Err(error) => return Err(Failure::from_connect_error(error)),
        }
        Ok(start.elapsed())
    };
    let addresses =
        (addresses.into_iter()).map(|ip| SocketAddr::new(ip, network_path.key.origin.port));
    match timeout(
        probe_timeout,
        happy_eyeballs::first_to_connect(addresses, connect),
    )
    .await
    {
        Ok(Err(Failure::OutOfDescriptors)) => None,
        outcome => Some(outcome.ok().and_then(Result::ok)),
    }
}
