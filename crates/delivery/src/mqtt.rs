//! Publishes events, and each gate's state, with MQTT 5 at QoS 1. An event counts as delivered
//! when the broker accepts it, so nothing depends on a session surviving. With MQTT 3.1.1, a broker
//! acknowledges even what its access rules drop.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use menshen_access::{Gate, Reason};
use menshen_gate_server::Health;
use menshen_net::tls;
use menshen_store::Event;
use proxy_config::Mqtt;
use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{LastWill, PubAckReason};
use rumqttc::v5::{self, AsyncClient, EventLoop, Incoming, MqttOptions};
use rumqttc::{NetworkOptions, TlsConfiguration, Transport};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval, timeout};

use crate::destination::Destination;
use crate::message::{data, message_id};
use crate::topics::Topics;
use crate::{Deliveries, home_assistant};

const KEEP_ALIVE: Duration = Duration::from_secs(15);
const ACK_TIMEOUT: Duration = Duration::from_secs(15);
const STATE_INTERVAL: Duration = Duration::from_millis(500);
const MAX_PACKET: u32 = 64 << 10;
const QUEUE: usize = 64;
/// The retained topics that the broker has from this node, so that a removed gate's are cleared.
const RETAINED_KEY: &str = "mqtt retained";

struct Session<'a> {
    client: AsyncClient,
    published: Cell<u64>,
    acknowledged: &'a watch::Sender<u64>,
}

impl Session<'_> {
    /// Returns once the broker has them all.
    async fn publish(&self, messages: Vec<(String, String)>, retain: bool) -> Result<()> {
        for chunk in messages.chunks(QUEUE) {
            for (topic, payload) in chunk {
                self.client
                    .publish(topic, QoS::AtLeastOnce, retain, payload.clone())
                    .await?;
                self.published.update(|count| count + 1);
            }
            let mut acknowledged = self.acknowledged.subscribe();
            let all = acknowledged.wait_for(|count| *count >= self.published.get());
            timeout(ACK_TIMEOUT, all)
                .await
                .context("the broker does not acknowledge messages")??;
        }
        Ok(())
    }
}

/// Returns only with a failure.
pub async fn deliver(settings: &Mqtt, to: &Destination, node: &Deliveries) -> Result<()> {
    // The same after a restart or an upgrade, so that the broker drops the old connection at once.
    let id = node
        .store
        .read_bulk(|db| anyhow::Ok(hex::encode(&db.secret_for("mqtt client")[..6])))
        .await?;
    let mut options = MqttOptions::new(format!("menshen{id}"), &settings.host, settings.port);
    let mut network = NetworkOptions::new();
    network.set_tcp_nodelay(true);
    options
        .set_keep_alive(KEEP_ALIVE)
        .set_network_options(network)
        .set_max_packet_size(Some(MAX_PACKET))
        .set_last_will(LastWill::new(
            Topics(&settings.topic).status(),
            "offline",
            QoS::AtLeastOnce,
            true,
            None,
        ));
    if let Some((user, password)) = &settings.login {
        options.set_credentials(user, &password.0);
    }
    if settings.tls {
        let ca = settings.ca.clone();
        let roots = tokio::task::spawn_blocking(move || tls::roots(ca.as_deref())).await??;
        options.set_transport(Transport::Tls(TlsConfiguration::Rustls(tls::client(
            roots,
            &[],
        ))));
    }
    let ((client, mut connection), acknowledged) =
        (AsyncClient::new(options, QUEUE), watch::Sender::new(0));
    let session = Session {
        client,
        published: Cell::new(0),
        acknowledged: &acknowledged,
    };
    tokio::select! {
        error = count_acknowledgements(&mut connection, &acknowledged) => Err(error),
        outcome = publish_all(&session, (settings, &id), to, node) => outcome,
    }
}

async fn count_acknowledgements(
    connection: &mut EventLoop,
    acknowledged: &watch::Sender<u64>,
) -> anyhow::Error {
    loop {
        match connection.poll().await {
            Ok(v5::Event::Incoming(Incoming::PubAck(it))) => match it.reason {
                PubAckReason::Success | PubAckReason::NoMatchingSubscribers => {
                    acknowledged.send_modify(|count| *count += 1)
                }
                reason => {
                    return anyhow!(
                        "the broker refuses a message ({reason:?}); let the user write under \
                         mqtt.topic and mqtt.discovery, or set discovery = \"\""
                    );
                }
            },
            Ok(_) => {}
            Err(error) => return anyhow!("{error}"),
        }
    }
}

async fn publish_all(
    session: &Session<'_>,
    (settings, id): (&Mqtt, &str),
    to: &Destination,
    node: &Deliveries,
) -> Result<()> {
    let topics = Topics(&settings.topic);
    session
        .publish(vec![(topics.status(), "online".into())], true)
        .await?;
    let stored: Option<BTreeSet<String>> = node.store.read(|db| db.kv_get(RETAINED_KEY)).await?;
    let mut retained = BTreeMap::from_iter(
        stored
            .into_iter()
            .flatten()
            .map(|topic| (topic, String::new())),
    );
    let (mut ticks, mut announced) = (interval(STATE_INTERVAL), (None, BTreeMap::new()));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        // States first, so that Home Assistant knows a gate before its events.
        tokio::select! {
            biased;
            _ = ticks.tick() => {}
            page = to.next_page() => {
                let mut page = page?;
                let messages = page.events.iter().map(|it| (topics.of_gate(&it.gate, "event"), event_payload(it)));
                let (count, messages) = (page.events.len(), messages.collect());
                session.publish(messages, false).await?;
                to.confirm(&mut page, count);
                continue;
            }
        }
        // By now the broker has accepted the states, and any event that waited.
        if announced.0.is_some() {
            to.clear_failure();
        }
        let snapshot = node.snapshot.load();
        let gates = snapshot
            .gates()
            .filter(|it| it.phone.is_none() && to.covers(it.id.as_str(), it.zone.as_str()));
        let gates = Vec::from_iter(gates.map(|it| (it, node.monitor.health(it.key))));
        // A contact that has been announced stays, while its gate has yet to report again.
        let has_contact = |(gate, health): &(&Gate, Option<Health>)| match health {
            Some(health) if health.report.is_open.is_some() => true,
            _ => retained.contains_key(&home_assistant::topic(
                &settings.discovery,
                id,
                &gate.id,
                home_assistant::DOOR,
            )),
        };
        let described = Vec::from_iter(gates.iter().map(|it| (it.0.id.clone(), has_contact(it))));
        if announced.0.as_ref() != Some(&described) {
            let entities = described.iter().flat_map(|(gate, has_contact)| {
                home_assistant::entities(settings, id, gate, *has_contact)
            });
            announced = (Some(described.clone()), entities.collect());
        }
        let states = gates.iter().map(|(gate, health)| {
            (
                topics.of_gate(&gate.id, "state"),
                state(gate, health.as_ref()).to_string(),
            )
        });
        let states = BTreeMap::from_iter(states);
        let is_wanted =
            |topic: &String| announced.1.contains_key(topic) || states.contains_key(topic);
        let gone = retained
            .keys()
            .filter(|it| !is_wanted(it))
            .map(|it| (it.clone(), String::new()));
        let changed = (announced.1.iter().chain(&states))
            .filter(|(topic, payload)| retained.get(*topic) != Some(payload));
        let messages = Vec::from_iter(
            gone.chain(changed.map(|(topic, payload)| (topic.clone(), payload.clone()))),
        );
        let has_other_topics = messages
            .iter()
            .any(|(topic, payload)| payload.is_empty() || !retained.contains_key(topic));
        drop(gates);
        drop(snapshot);
        if !messages.is_empty() {
            session.publish(messages.clone(), true).await?;
            retained.extend(messages);
            retained.retain(|_, payload| !payload.is_empty());
        }
        if has_other_topics {
            let all = BTreeSet::from_iter(retained.keys().cloned());
            node.store
                .write(move |db| db.kv_put(RETAINED_KEY, &all))
                .await?;
        }
    }
}

/// Home Assistant takes `event_type` as the event's name, and the rest as its attributes.
fn event_payload(event: &Event) -> String {
    let (mut payload, kind) = (data(event), event.reason.event_type());
    payload["type"] = kind.into();
    payload["event_type"] = if kind == "decision" {
        event.reason.decision().as_str()
    } else {
        kind
    }
    .into();
    payload["message_id"] = message_id(event).into();
    payload.to_string()
}

/// It names nobody, since the broker keeps it.
fn state(gate: &Gate, health: Option<&Health>) -> Value {
    let report = health.filter(|it| !it.quiet).map(|it| &it.report);
    json!({
        "online": report.is_some(),
        "zone": gate.zone,
        "lockdown": gate.door.lockdown,
        "mode": report.and_then(|it| it.door),
        "is_open": report.and_then(|it| it.is_open),
        "alarms": Vec::<&Reason>::from_iter(report.iter().flat_map(|it| &it.alarms)),
        "failed": Vec::from_iter(report.iter().flat_map(|it| it.faults.keys())),
    })
}
