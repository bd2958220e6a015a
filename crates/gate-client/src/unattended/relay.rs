//! The thread that works the relay, so that a slow one holds up no input.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use menshen_devices::lock;
use menshen_devices::relay::Relay;
use menshen_gate_protocol::wire::Component;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::{POLL_INTERVAL, RETRY_DELAY, Runner, print_line};
use crate::api::{Answer, Order};

pub enum RelayCommand {
    Admit(Answer),
    Order(Order),
    /// The exit button, which works in a lockdown too.
    Exit,
    Stop,
}

pub fn stop_at_signal(relay_commands: mpsc::SyncSender<RelayCommand>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    let (mut term, mut interrupt) = {
        let _entered = runtime.enter();
        (
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        )
    };
    thread::spawn(move || {
        runtime.block_on(async {
            tokio::select! { _ = term.recv() => {}, _ = interrupt.recv() => {} }
        });
        relay_commands.send(RelayCommand::Stop)
    });
    Ok(())
}

/// The relay action, and the JSON line that is printed for it.
fn action_and_line(order: Order) -> (String, String) {
    let action = format!("{order:?}").to_lowercase();
    let line = json!({ "order": action }).to_string();
    (action, line)
}

pub fn release(relay: &Relay) {
    relay
        .call("release", r#"{"order":"release"}"#)
        .unwrap_or_else(|error| tracing::error!("{error:#}"));
}

/// Releases a held door on exit, since nothing else would end the hold.
pub fn run(
    runner: &Runner,
    relay: &Relay,
    queue: &mpsc::Receiver<RelayCommand>,
    has_ended: &AtomicBool,
) {
    // `pending_order` is a failed lockdown or release, and when it was last tried.
    let (mut is_held, mut pending_order) = (false, None);
    let is_signalled = loop {
        let is_last = has_ended.load(Ordering::Relaxed);
        match queue.recv_timeout(if is_last {
            Duration::ZERO
        } else {
            POLL_INTERVAL
        }) {
            Ok(RelayCommand::Admit(answer)) => {
                let is_called = answer.opens_door();
                if is_called {
                    lock(&runner.door).unlock(Instant::now());
                }
                let done = answer.admit_through(relay);
                if is_called {
                    runner.set_fault(Component::Relay, "", done);
                }
            }
            Ok(RelayCommand::Order(order)) => {
                print_line(&action_and_line(order).1);
                let is_done = runner.execute_order(relay, order);
                if order != Order::Open {
                    is_held = order == Order::Hold || is_held && !is_done;
                    pending_order =
                        (!is_done && order != Order::Hold).then(|| (order, Instant::now()));
                }
            }
            Ok(RelayCommand::Exit) => {
                let done = relay.call("open", r#"{"order":"open","exit_button":true}"#);
                runner.set_fault(Component::Relay, "", done);
            }
            Ok(RelayCommand::Stop) => break true,
            Err(_) if is_last => break false,
            Err(_) => {}
        }
        if let Some((order, _)) = pending_order.take_if(|(_, at)| at.elapsed() > RETRY_DELAY) {
            match runner.execute_order(relay, order) {
                true => is_held = false,
                false => pending_order = Some((order, Instant::now())),
            }
        }
    };
    if is_held {
        release(relay);
    }
    relay.finish();
    if is_signalled {
        // The input threads are blocked in reads, and every event is already on disk.
        std::process::exit(0);
    }
}

impl Runner {
    /// Returns whether the relay call succeeded.
    fn execute_order(&self, relay: &Relay, order: Order) -> bool {
        let (action, line) = action_and_line(order);
        match order {
            Order::Open => lock(&self.door).unlock(Instant::now()),
            _ => lock(&self.door).hold(order == Order::Hold, Instant::now()),
        }
        let done = relay.call(&action, &line);
        let is_done = done.is_ok();
        let outcome = match &done {
            Err(error) => Err(format!("{error:#}")),
            _ if order != Order::Release
                && order != Order::Lockdown
                && !relay.exists()
                && self.controller.is_some() =>
            {
                Err("the gate has no relay, and its door controller takes only cards".to_owned())
            }
            _ if order == Order::Hold && !relay.supports_actions() && relay.exists() => {
                Err("the door is not held, as its relay has no {action} in it".to_owned())
            }
            _ => Ok(()),
        };
        if order == Order::Open || relay.supports_actions() {
            self.set_fault(Component::Relay, "", done);
        }
        self.gate.confirm(order, outcome);
        is_done
    }
}
