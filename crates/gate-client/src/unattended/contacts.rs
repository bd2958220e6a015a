//! The door contact and the exit button, and the events that they raise.

use std::time::{Duration, Instant};

use menshen_access::Reason;
use menshen_devices::contact::{Contact, Role};
use menshen_devices::lock;
use menshen_gate_protocol::wire::Component;
use serde_json::json;

use super::relay::RelayCommand;
use super::{Runner, print_line};
use crate::door_monitor::DoorMonitor;

/// A button that chatters must not fill the outbox.
const MIN_PRESS_INTERVAL: Duration = Duration::from_secs(1);

impl Runner {
    pub(super) fn watch_contact(&self, contact: &Contact, role: Role) {
        let name = if role == Role::Door {
            "the door contact"
        } else {
            "the exit button"
        };
        // A GPIO line that is pressed from the start is more likely wired the wrong way round.
        let (mut was_active, mut pressed_at) =
            (matches!(contact, Contact::Line(_)), None::<Instant>);
        self.keep_open((Component::Contact, name), true, || {
            contact.watch(role, |is_active| {
                self.set_fault(Component::Contact, name, Ok(()));
                let is_press = !std::mem::replace(&mut was_active, is_active) && is_active;
                if role == Role::Door {
                    self.update_door(|door, now| door.set_contact(is_active, now));
                } else if is_press && pressed_at.is_none_or(|at| at.elapsed() >= MIN_PRESS_INTERVAL)
                {
                    pressed_at = Some(Instant::now());
                    lock(&self.door).unlock(Instant::now());
                    self.open_door(RelayCommand::Exit);
                    self.record(Reason::ExitButton);
                }
                true
            })
        });
    }

    pub(super) fn update_door(
        &self,
        change: impl FnOnce(&mut DoorMonitor, Instant) -> Option<Reason>,
    ) {
        // Held throughout, so that events are recorded in their order.
        let _order = lock(&self.door_events);
        let mut door = lock(&self.door);
        let (before, event) = (
            (door.is_open, door.alarm),
            change(&mut door, Instant::now()),
        );
        let after = (door.is_open, door.alarm);
        drop(door);
        event.into_iter().for_each(|it| self.record(it));
        if before != after {
            self.screen.update(|it| it.alarm = after.1);
            self.gate
                .update_status(move |it| (it.is_open, it.door_alarm) = after);
        }
    }

    pub(super) fn record(&self, reason: Reason) {
        if let Err(error) = self.gate.record_door_event(reason) {
            tracing::error!("the event {reason} is lost: {error}");
        }
        print_line(&json!({ "event": reason }).to_string());
    }
}
