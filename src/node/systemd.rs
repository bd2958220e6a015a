//! Reports the node's state to systemd, if it is listening (sd_notify(3)).

use sd_notify::NotifyState;
use sd_notify::NotifyState::{MainPid, Ready, Reloading, Stopping, Watchdog};

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

pub fn ready() {
    notify(&[Ready]);
}

pub fn reloading() {
    let now = NotifyState::monotonic_usec_now();
    notify(&Vec::from_iter([Reloading].into_iter().chain(now)));
}

pub fn replaced_by(process: u32) {
    notify(&[MainPid(process), Ready]);
}

pub fn stopping() {
    notify(&[Stopping]);
}

pub async fn feed_watchdog() {
    while let Some(interval) = sd_notify::watchdog_enabled() {
        notify(&[Watchdog]);
        tokio::time::sleep(interval / 3).await;
    }
}

pub fn is_listening() -> bool {
    std::env::var_os("NOTIFY_SOCKET").is_some()
}
