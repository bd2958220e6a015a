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

use super::Way;
use super::uplink_choice::Choice;

const EVERY: Duration = Duration::from_millis(300);
/// A backup may be metered, so while unused it is probed only once in this many ticks.
const BACKUP_TURNS: u32 = 10;
/// A probe times out after four round trips, within this range. Three fit in `FAILOVER_TIME`.
const PATIENCE: [Duration; 2] = [Duration::from_millis(400), Duration::from_millis(900)];
pub const FAILOVER: Duration = Duration::from_secs(2);

pub async fn keep_probing(way: &Way, metrics: &Metrics) {
    let (uplinks, origin) = (&way.key.uplinks, way.key.origin.to_string());
    let chosen = way.heading.borrow().link;
    let choice = &RefCell::new(Choice::new(uplinks.iter().map(|link| link.backup), chosen));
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
        let turns = stream::unfold(0u32, async |turn| {
            sleep(if turn == 0 { Duration::ZERO } else { EVERY }).await;
            Some((turn, turn.checked_add(1).unwrap_or(1)))
        });
        let probes = turns.map(async |turn| {
            let (is_needed, usual) = {
                let choice = choice.borrow();
                let is_needed = choice.chosen == index || choice.links[choice.chosen].is_dead();
                (is_needed, choice.links[index].round_trip)
            };
            match !uplink.backup || is_needed || turn % BACKUP_TURNS == 0 {
                true => probe(way, uplink, usual).await,
                false => None,
            }
        });
        let mut probes = pin!(probes.buffered(4));
        while let Some(outcome) = probes.next().await {
            let mut choice = choice.borrow_mut();
            if let Some(sample) = outcome {
                choice.record(index, sample, Instant::now());
                publish(way, &choice);
            }
            let link = &choice.links[index];
            up.set((!link.is_dead()).into());
            in_use.set((choice.chosen == index).into());
            round_trip.set(link.round_trip.unwrap_or_default().as_micros() as i64);
            loss.set((100.0 * link.loss).round() as i64);
        }
    };
    join_all(uplinks.iter().enumerate().map(&each)).await;
}

fn publish(way: &Way, choice: &Choice) {
    way.heading.send_if_modified(|heading| {
        let (before, origin) = ((heading.link, heading.dead), &way.key.origin);
        for (index, (link, uplink)) in choice.links.iter().zip(&way.key.uplinks).enumerate() {
            let name = &uplink.name;
            match (heading.is_dead(index), link.is_dead()) {
                (false, true) => tracing::warn!("{origin} does not answer over uplink {name}"),
                (true, false) => tracing::info!("{origin} answers over uplink {name} again"),
                _ => continue,
            }
            heading.dead ^= 1 << index;
        }
        if std::mem::replace(&mut heading.link, choice.chosen) != choice.chosen {
            let name = &way.key.uplinks[choice.chosen].name;
            tracing::info!("traffic to {origin} moves to uplink {name}");
        }
        before != (heading.link, heading.dead)
    });
}

/// `Some(None)` for a lost probe, and `None` if nothing could be learnt about the link.
async fn probe(way: &Way, uplink: &Uplink, usual: Option<Duration>) -> Option<Option<Duration>> {
    let mut addresses = way
        .heading
        .borrow()
        .addresses
        .clone()
        .filter(|all| !all.is_empty())?;
    addresses.retain(|address| uplink::reaches(Some(uplink), *address));
    let [least, most] = PATIENCE;
    let raced = if addresses.len() > 1 {
        happy_eyeballs::HEAD_START
    } else {
        Duration::ZERO
    };
    let patience = usual.map_or(most, |usual| ((4 * usual).max(least) + raced).min(most));
    let connect = async |address| {
        let start = Instant::now();
        match uplink::connect_tcp(address, Some(uplink)).await {
            // A reset leaves no port in TIME_WAIT.
            Ok(stream) => drop(SockRef::from(&stream).set_linger(Some(Duration::ZERO))),
            // The origin's machine has answered, so the link works.
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {}
            Err(error) => return Err(Failure::of_dialling(error)),
        }
        Ok(start.elapsed())
    };
    let addresses = (addresses.into_iter()).map(|ip| SocketAddr::new(ip, way.key.origin.port));
    match timeout(
        patience,
        happy_eyeballs::first_to_connect(addresses, connect),
    )
    .await
    {
        Ok(Err(Failure::Exhausted)) => None,
        outcome => Some(outcome.ok().and_then(Result::ok)),
    }
}
