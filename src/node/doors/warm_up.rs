//! Before each peak: calls the operator's webhook, connects to origins, and preloads the hot sets.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::{Timestamp, ToSpan, ZonedDateTime};
use menshen_net::tls::system_trust;
use menshen_proxy::ProxyBuilder;
use menshen_store::local_time;
use proxy_config::WarmUp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use super::Doors;

/// Well below the idle timeout of a connection.
const POLL_INTERVAL: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_secs(30);
/// Stores the peak whose start was sent to the webhook, until its end is sent too.
const KV_KEY: &str = "peak";
const MAX_PRELOADED: usize = 50_000;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Peak {
    start: Timestamp,
    end: Timestamp,
}

/// The peak that is in progress or within the lead time, and its previous occurrence.
fn current_peak(settings: &WarmUp, now: &ZonedDateTime) -> Option<[Peak; 2]> {
    let days = settings
        .peaks
        .iter()
        .flat_map(|window| [-1, 0, 1].map(|days| (window, days)));
    let each = days.filter_map(|(window, days)| {
        let on = |days: i64| {
            let day = now.date().checked_add(days.days()).ok()?;
            let at = |minute: u16| {
                now.time_zone()
                    .to_timestamp(day.at(0, 0, 0, 0) + i64::from(minute).minutes())
                    .ok()
            };
            let peak = Peak {
                start: at(window.minutes().start)?,
                end: at(window.minutes().end)?,
            };
            window
                .starts_on(day.weekday().to_monday_zero_offset() as usize)
                .then_some(peak)
        };
        Some([on(days)?, (1..=7).find_map(|back| on(days - back))?])
    });
    let near =
        each.filter(|[peak, _]| (peak.start - settings.lead..peak.end).contains(&now.timestamp()));
    near.min_by_key(|[peak, _]| peak.start)
}

pub async fn run(doors: Doors, mut builder: watch::Receiver<Arc<ProxyBuilder>>, dial: Rc<Notify>) {
    let (mut preloaded, mut call_after) = (None, Instant::now());
    loop {
        let config = builder.borrow_and_update().config.clone();
        if let Some(settings) = &config.warm_up {
            let peaks = current_peak(
                settings,
                &Timestamp::now().to_zoned_datetime(doors.store.time_zone().clone()),
            );
            if let Some([peak, last]) = peaks {
                dial.notify_one();
                if preloaded != Some(peak) && preload_hot_set(&doors, last).await.is_ok() {
                    preloaded = Some(peak);
                }
            }
            if Instant::now() >= call_after
                && let Err(error) =
                    call_webhook(&doors, settings, peaks.map(|[peak, _]| peak)).await
            {
                tracing::error!(
                    "the call of warm_up.webhook failed, and is made again in {RETRY_DELAY:?}: {error:#}"
                );
                call_after = Instant::now() + RETRY_DELAY;
            }
        }
        if let Ok(Err(_)) = timeout(POLL_INTERVAL, builder.changed()).await {
            return;
        }
    }
}

/// Preloads the people who were admitted during the previous peak.
async fn preload_hot_set(doors: &Doors, last: Peak) -> Result<()> {
    let (recognizer, snapshot) = (doors.recognizer.get()?, doors.snapshot.load());
    let admitted = doors
        .store
        .read_bulk(move |db| db.admitted_between(last.start, last.end, MAX_PRELOADED))
        .await?;
    let admitted = admitted
        .into_iter()
        .rev()
        .filter_map(move |(zone, person)| Some((snapshot.zone(&zone)?.campus.clone(), person)));
    Ok(tokio::task::spawn_blocking(move || recognizer.warm_hot_set(admitted)).await?)
}

/// No `peak_over` is sent between back-to-back peaks.
async fn call_webhook(doors: &Doors, settings: &WarmUp, peak: Option<Peak>) -> Result<()> {
    let Some(url) = settings.webhook.clone() else {
        return Ok(());
    };
    let announced = doors
        .store
        .read(|db| db.kv_get::<Option<Peak>>(KV_KEY))
        .await?
        .flatten();
    if announced == peak {
        return Ok(());
    }
    let Peak { start, end } = peak.or(announced).context("there is no peak")?;
    let event = if peak.is_some() {
        "peak_soon"
    } else {
        "peak_over"
    };
    let body =
        json!({ "event": event, "starts_at": local_time(start, 0), "ends_at": local_time(end, 0) });
    let token = settings.webhook_token.clone();
    let call = move || {
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .tls_config(system_trust())
            .max_redirects(0);
        let mut request = config
            .timeout_global(Some(CALL_TIMEOUT))
            .build()
            .new_agent()
            .post(url);
        if let Some(token) = token {
            request = request.header("authorization", format!("Bearer {}", token.0));
        }
        request
            .content_type("application/json")
            .send(body.to_string())
            .map(|it| it.status())
    };
    let status = tokio::task::spawn_blocking(call).await??;
    anyhow::ensure!(status.is_success(), "it answered {status}");
    Ok(doors
        .store
        .write(move |db| db.kv_put(KV_KEY, &peak))
        .await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peak_is_at_hand_from_its_lead_to_its_end() {
        let text = "[fleet]\nrole = \"centre\"\nnats = [\"nats://a\"]\n[warm_up]\npeaks = [\"mon-fri 07:30-09:00\", \"sun 00:10-00:20\", \"sat 22:00-01:00\"]";
        let settings = proxy_config::Config::parse(text, "".as_ref())
            .unwrap()
            .warm_up
            .unwrap();
        let time = |text: &str| {
            format!("2026-12-{text}[Asia/Shanghai]")
                .parse::<ZonedDateTime>()
                .unwrap()
        };
        let starts =
            |now| current_peak(&settings, &time(now)).map(|peaks| peaks.map(|it| it.start));
        let both = |these: [&str; 2]| Some(these.map(|it| time(it).timestamp()));

        assert_eq!(starts("21T06:59"), None);
        assert_eq!(starts("21T07:00"), both(["21T07:30", "18T07:30"]));
        assert_eq!(starts("22T08:59"), both(["22T07:30", "21T07:30"]));
        assert_eq!(starts("22T09:00"), None);
        assert_eq!(starts("26T08:00"), None);
        assert_eq!(starts("27T00:15"), both(["26T22:00", "19T22:00"]));
    }
}
