//! Collects the PIN that follows a card.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use menshen_access::{Credential, MAX_WRONG_PINS, PIN_LOCKOUT};

pub const PIN_TIME: Duration = Duration::from_secs(15);
const MAX_DIGITS: usize = 13;
const MAX_REMEMBERED: usize = 1024;

#[derive(Default)]
pub struct Keypad {
    /// The card, when it was shown, and the digits since.
    entry: Option<(Credential, Instant, String)>,
    /// The cards whose PINs the gate itself has found wrong. A node counts its own.
    wrong: VecDeque<(String, Instant)>,
}

impl Keypad {
    pub fn begin(&mut self, credential: Credential, now: Instant) {
        self.entry = Some((credential, now, String::new()));
    }

    /// `*` starts again. At `#` it returns the card, with its PIN if that has a possible length.
    pub fn press(&mut self, key: char, now: Instant) -> Option<Credential> {
        self.entry.take_if(|(_, at, _)| now >= *at + PIN_TIME);
        let (.., digits) = self.entry.as_mut()?;
        match key {
            '#' => {
                return self.entry.take().map(|(card, _, digits)| Credential {
                    pin: digits.parse().ok(),
                    ..card
                });
            }
            '*' => digits.clear(),
            _ => digits.extend((digits.len() < MAX_DIGITS).then_some(key)),
        }
        None
    }

    pub fn note_wrong(&mut self, credential: &Credential, now: Instant) {
        self.wrong.truncate(MAX_REMEMBERED - 1);
        self.wrong.push_front((credential.text.clone(), now));
    }

    pub fn is_locked_out(&self, credential: &Credential, now: Instant) -> bool {
        let recent = self
            .wrong
            .iter()
            .filter(|(text, at)| *text == credential.text && now < *at + PIN_LOCKOUT);
        recent.count() >= MAX_WRONG_PINS
    }
}

#[cfg(test)]
mod tests {
    use menshen_access::CredentialKind;

    use super::*;

    #[test]
    fn a_pin_goes_only_with_the_card_just_before_it() {
        let (mut keypad, start) = (Keypad::default(), Instant::now());
        let card = Credential {
            kind: CredentialKind::Card,
            text: "7".into(),
            pin: None,
        };
        let mut typed = |keys: &str, delay| {
            keypad.begin(card.clone(), start);
            let entered = keys
                .chars()
                .filter_map(|key| keypad.press(key, start + delay));
            Vec::from_iter(
                entered.map(|it| it.pin.map_or(String::new(), |pin| pin.as_str().to_owned())),
            )
        };

        assert_eq!(typed("99*1234#5678#", Duration::ZERO), ["1234"]);
        assert_eq!(typed("12345678901234#", Duration::ZERO), [""]);
        assert!(typed("1234#", PIN_TIME).is_empty());
    }
}
