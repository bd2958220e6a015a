//! Reports the node's state to systemd, if it is listening (sd_notify(3)).

use sd_notify::NotifyState;
use sd_notify::NotifyState::{MainPid, Ready, Reloading, Stopping, Watchdog};

fn tell(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

pub fn ready() {
    tell(&[Ready]);
}

pub fn reloading() {
    let now = NotifyState::monotonic_usec_now();
    tell(&Vec::from_iter([Reloading].into_iter().chain(now)));
}

pub fn replaced_by(process: u32) {
    tell(&[MainPid(process), Ready]);
}

pub fn stopping() {
    tell(&[Stopping]);
}

pub async fn feed_watchdog() {
    while let Some(patience) = sd_notify::watchdog_enabled() {
        tell(&[Watchdog]);
        tokio::time::sleep(patience / 3).await;
    }
}
