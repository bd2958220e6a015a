//! What a gate's screen shows. The page is in `crates/gate-client/screen`, and is sent only what
//! anyone near the door may see.

mod server;

use std::sync::Arc;

use anyhow::{Result, ensure};
use menshen_access::{Reason, Region, ScreenName};
use menshen_gate_protocol::hint;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::{broadcast, watch};

use crate::Frame;
use crate::api::{Answer, Settings};
use crate::keypad::PIN_TIME;
use crate::settings::Language;

/// The newest frame, and whether anything is happening in it.
pub type Picture = Box<dyn Fn() -> Option<(Frame, bool)> + Send + Sync>;

#[derive(Clone, Default, PartialEq, Serialize)]
pub struct View {
    has_camera: bool,
    pub camera_has_failed: bool,
    pub region: Option<Region>,
    pub face: Option<[f32; 4]>,
    /// Why that face is not usable yet.
    pub flaw: Option<Reason>,
    pub needs_card: bool,
    pub is_locked_down: bool,
    pub alarm: Option<Reason>,
}

#[derive(Clone)]
pub struct Screen {
    view: watch::Sender<View>,
    /// Only the pages that are open get a result, and nothing keeps it.
    results: broadcast::Sender<Value>,
}

struct Page {
    screen: Screen,
    picture: Option<Picture>,
    language: Language,
}

impl Screen {
    /// Without the setting `screen`, it has no viewers.
    pub fn start(settings: &Settings, picture: Option<Picture>) -> Result<Self> {
        let view = View {
            has_camera: picture.is_some(),
            ..View::default()
        };
        let screen = Self {
            view: watch::Sender::new(view),
            results: broadcast::Sender::new(4),
        };
        if let Some(address) = settings.screen {
            ensure!(
                address.ip().is_loopback(),
                "screen shows the camera to whoever connects, so it must be on loopback, as in \"127.0.0.1:8080\""
            );
            server::start(
                address,
                Arc::new(Page {
                    screen: screen.clone(),
                    picture,
                    language: settings.language,
                }),
            )?;
        }
        Ok(screen)
    }

    pub fn has_viewers(&self) -> bool {
        self.results.receiver_count() > 0
    }

    pub fn update(&self, change: impl FnOnce(&mut View)) {
        self.view.send_if_modified(|view| {
            let before = view.clone();
            change(view);
            *view != before
        });
    }

    pub fn ask_for_pin(&self) {
        let _ = self
            .results
            .send(json!({ "decision": "pin", "seconds": PIN_TIME.as_secs() }));
    }

    pub fn show(&self, answer: &Answer, names: ScreenName) {
        let decision = match answer.decision() {
            "allow" if !answer.opens_door() => "fallback",
            other => other,
        };
        let name = answer
            .name()
            .filter(|_| decision == "allow")
            .and_then(|it| shown_name(it, names));
        let reason = answer.known_reason().filter(|it| is_public(*it));
        let _ = self
            .results
            .send(json!({ "decision": decision, "reason": reason, "name": name }));
    }
}

/// That someone is blocked, suspended or in no group is not for bystanders.
fn is_public(reason: Reason) -> bool {
    use Reason::{BadCode, CodeExpired, Holiday, Lockdown, OutsideSchedule, Passback, UnknownCard};
    hint(reason).is_some()
        || matches!(
            reason,
            BadCode | CodeExpired | Holiday | Lockdown | OutsideSchedule | Passback | UnknownCard
        )
}

fn shown_name(name: &str, how: ScreenName) -> Option<String> {
    let initial = |word: &str| match word.chars().next()? {
        letter if letter.is_uppercase() || letter.is_lowercase() => Some(format!("{letter}.")),
        letter => Some(format!("{letter}*")),
    };
    match how {
        ScreenName::Hidden => None,
        ScreenName::Initials => {
            Some(Vec::from_iter(name.split_whitespace().filter_map(initial)).join(" "))
        }
        ScreenName::Full => Some(name.to_owned()),
    }
}
