//! The state of a gate's door and devices, for its health reports.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use menshen_access::Reason;
use menshen_gate_protocol::wire::{Component, DoorState, OrderResult};

use crate::api::Order;

#[derive(Default)]
pub struct DeviceStatus {
    pub door: Option<DoorState>,
    pub last_order: Option<OrderResult>,
    /// The latest order that was passed on, and when a node gave it.
    pub pending_order: Option<(Order, Timestamp)>,
    pub is_open: Option<bool>,
    pub door_alarm: Option<Reason>,
    /// The names of the readers whose tamper switches are open.
    pub tampered: BTreeSet<String>,
    /// By part, and by its name where there are several.
    faults: BTreeMap<(Component, String), String>,
}

impl DeviceStatus {
    pub fn confirm(&mut self, order: Order, outcome: Result<(), String>) {
        let failure = outcome.err();
        self.door = match (order, &failure) {
            (Order::Open, _) => self.door,
            (_, Some(_)) => None,
            (Order::Hold, _) => Some(DoorState::Held),
            (Order::Lockdown, _) => Some(DoorState::LockedDown),
            (Order::Release, _) => Some(DoorState::Normal),
        };
        if let Some((_, ordered_at)) = self
            .pending_order
            .filter(|(pending_order, _)| *pending_order == order)
        {
            self.last_order = Some(OrderResult {
                ordered_at,
                failure,
            });
        }
    }

    pub fn set_fault(&mut self, part: (Component, String), fault: Option<String>) {
        match fault {
            Some(cause) => self.faults.insert(part, cause),
            None => self.faults.remove(&part),
        };
    }

    pub fn alarms(&self) -> BTreeSet<Reason> {
        let tampered = self.tampered.first().map(|_| Reason::ReaderTampered);
        self.door_alarm.into_iter().chain(tampered).collect()
    }

    pub fn faults(&self) -> BTreeMap<Component, String> {
        let short = |cause: &String| cause[..cause.floor_char_boundary(200)].to_owned();
        self.faults
            .iter()
            .map(|((part, _), cause)| (*part, short(cause)))
            .collect()
    }
}
