//! Cards, codes and PINs from the readers, and cards for an existing door controller.

use std::collections::HashMap;
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use menshen_access::{CODE_PREFIX, Card, Credential, CredentialKind, Direction, Reason};
use menshen_devices::osdp::{self, CardOffer, Device, Feedback, ReaderEvent};
use menshen_devices::{is_device, line_reader, lock};
use menshen_gate_protocol::wire::Component;

use super::camera::ATTENTION_TIME;
use super::{DEBOUNCE, QUEUE, Runner};
use crate::Intent;
use crate::api::{Answer, Frames, Request};

/// The maximum age of a frame that is sent with a card.
const MAX_FRAME_AGE: Duration = Duration::from_secs(2);
/// What a reader gave longer ago is dropped, since its holder may have left.
const MAX_READ_AGE: Duration = Duration::from_secs(3);

pub struct ControllerLink {
    pub device: Device,
    pub cards: mpsc::SyncSender<CardOffer>,
}

/// What one reader read last, and when.
type LastRead = Option<(String, Instant)>;

impl Runner {
    pub(super) fn read_lines(&self, path: &Path, kind: Option<CredentialKind>) {
        let (name, mut last) = (format!("the reader {path:?}"), None);
        let mut take = |text: String| {
            let is_code = text.starts_with(CODE_PREFIX);
            if kind == Some(CredentialKind::Card) && is_code {
                let why =
                    anyhow!("{name} gave a QR code; name it under `scanners`, and not `readers`");
                self.set_fault(Component::Reader, &name, Err(why));
            }
            let kind = kind.unwrap_or(if is_code {
                CredentialKind::Qr
            } else {
                CredentialKind::Card
            });
            self.present(
                Credential {
                    kind,
                    text,
                    pin: None,
                },
                None,
                &mut last,
            );
        };
        let can_reopen = path != Path::new("-") && (is_device(path) || !path.exists());
        self.keep_open((Component::Reader, &name), can_reopen, || {
            let input = line_reader::open(path)?;
            self.set_fault(Component::Reader, &name, Ok(()));
            Ok(line_reader::lines(input, &mut take)?)
        });
    }

    /// The readers share a port. Another thread decides, since a reader that is not polled goes offline.
    pub(super) fn poll_readers(&self, readers: &[&Device]) {
        let ((feedback, feedback_queue), (events, event_queue)) = (
            mpsc::sync_channel(QUEUE),
            mpsc::sync_channel::<(Device, _, Instant)>(4 * QUEUE),
        );
        thread::scope(|scope| {
            scope.spawn(move || {
                let mut states = HashMap::<u8, (LastRead, bool)>::new();
                for (reader, event, at) in event_queue {
                    let is_read = matches!(event, ReaderEvent::Card(_) | ReaderEvent::Keys(_));
                    if !is_read || at.elapsed() < MAX_READ_AGE {
                        let reply = self.on_reader_event(
                            &reader,
                            event,
                            states.entry(reader.address).or_default(),
                        );
                        reply.map(|it| feedback.try_send((reader.address, it)));
                    }
                }
            });
            let port = format!("{:?}", readers[0].port);
            self.keep_open((Component::Reader, &port), true, || {
                osdp::poll_readers(readers, &feedback_queue, |reader, event| {
                    self.set_fault(Component::Reader, &port, Ok(()));
                    let _ = events.send((reader.clone(), event, Instant::now()));
                })
            });
        });
    }

    fn on_reader_event(
        &self,
        reader: &Device,
        event: ReaderEvent,
        (last, is_tampered): &mut (LastRead, bool),
    ) -> Option<Feedback> {
        let name = reader.name();
        match event {
            ReaderEvent::Connection(outcome) => self.set_fault(
                Component::Reader,
                &name,
                outcome.with_context(|| format!("the reader at {name}")),
            ),
            ReaderEvent::Tamper(is_now) if is_now != *is_tampered => {
                *is_tampered = is_now;
                if is_now {
                    self.record(Reason::ReaderTampered);
                }
                self.gate.update_status(move |it| {
                    _ = if is_now {
                        it.tampered.insert(name)
                    } else {
                        it.tampered.remove(&name)
                    }
                });
            }
            ReaderEvent::Tamper(_) => {}
            ReaderEvent::Misread(error) => {
                tracing::warn!("the reader at {name}: {error:#}");
                return Some(Feedback::Refused);
            }
            ReaderEvent::Card(text) => {
                return self.present(
                    Credential {
                        kind: CredentialKind::Card,
                        text,
                        pin: None,
                    },
                    reader.direction,
                    last,
                );
            }
            ReaderEvent::Keys(keys) => {
                let keypad = self.keypad.as_ref()?;
                let entered = keys
                    .chars()
                    .find_map(|key| lock(keypad).press(key, Instant::now()))?;
                *last = None;
                return Some(feedback_for(
                    &self.decide_credential(entered, reader.direction),
                ));
            }
        }
        None
    }

    /// In a zone with PINs.
    pub(super) fn asks_for_pin(&self, registered: Option<Direction>) -> bool {
        self.intent.direction.or(registered) != Some(Direction::Out)
    }

    fn present(
        &self,
        credential: Credential,
        direction: Option<Direction>,
        last: &mut LastRead,
    ) -> Option<Feedback> {
        let before = last.replace((credential.text.clone(), Instant::now()));
        if before.is_some_and(|(same, at)| same == credential.text && at.elapsed() < DEBOUNCE) {
            return None;
        }
        self.attention.extend(ATTENTION_TIME);
        let (has_pins, registered) = self
            .gate
            .read_config(|it| (it.zone.card_and_pin, it.gate.direction))
            .unwrap_or_default();
        let needs_pin = has_pins
            && direction.map_or_else(|| self.asks_for_pin(registered), |it| it != Direction::Out);
        if let Some(keypad) = self.keypad.as_ref().filter(|_| needs_pin) {
            lock(keypad).begin(credential, Instant::now());
            self.screen.ask_for_pin();
            return Some(Feedback::AwaitingPin);
        }
        let answer = self.decide_credential(credential, direction);
        // Without a final decision, the card may be shown again at once.
        last.take_if(|_| !matches!(answer.decision(), "allow" | "deny"));
        Some(feedback_for(&answer))
    }

    fn decide_credential(&self, credential: Credential, direction: Option<Direction>) -> Answer {
        let keypad = self.keypad.as_ref().filter(|_| credential.pin.is_some());
        let answer =
            if keypad.is_some_and(|it| lock(it).is_locked_out(&credential, Instant::now())) {
                Answer::fallback(
                    Reason::TooManyTries,
                    "Ask a guard: this card has had too many wrong PINs",
                )
            } else {
                let intent = Intent {
                    purpose: self.intent.purpose,
                    direction: direction.or(self.intent.direction),
                    credential: Some(credential.clone()),
                    ..Intent::default()
                };
                let frame = self.latest.get().filter(|it| {
                    it.received_at.elapsed() < MAX_FRAME_AGE && self.gate.needs_both()
                });
                let request = Request::new(frame.map(|it| Box::new(Frames(vec![it])) as _), intent);
                let began = request.began;
                self.gate
                    .decide(request)
                    .unwrap_or_else(|error| Answer::from_error(&error, began))
            };
        if let Some(keypad) = keypad.filter(|_| answer.known_reason() == Some(Reason::WrongPin)) {
            lock(keypad).note_wrong(&credential, Instant::now());
        }
        let card = (credential.kind == CredentialKind::Card).then(|| credential.text.parse().ok());
        self.handle_answer(&answer, card.flatten());
        answer
    }

    pub(super) fn serve_controller(&self, device: &Device, cards: &mpsc::Receiver<CardOffer>) {
        let name = format!("the controller's line, {}", device.name());
        self.keep_open((Component::Relay, &name), true, || {
            osdp::serve_controller(device, cards, |status| {
                self.set_fault(Component::Relay, &name, status)
            })
        });
    }

    pub(super) fn pass_to_controller(&self, answer: &Answer, shown: Option<Card>) {
        let Some(controller) = self.controller.as_ref().filter(|_| answer.opens_door()) else {
            return;
        };
        let card = shown
            .or(answer.card())
            .context("the person has no card, or this gate lacks the right `cards`");
        let sent = card
            .and_then(|it| osdp::card_bits(&controller.device, &it))
            .and_then(|bits| {
                controller
                    .cards
                    .try_send((bits, Instant::now()))
                    .ok()
                    .context("it takes no cards")
            });
        self.set_fault(
            Component::Relay,
            "cards",
            sent.context("the door controller was sent no card"),
        );
    }
}

fn feedback_for(answer: &Answer) -> Feedback {
    match answer.opens_door() || answer.decision() == "pending" {
        true => Feedback::Admitted,
        false => Feedback::Refused,
    }
}
