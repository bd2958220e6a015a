//! What to tell a person who is not let in, in the same words from a node and from a gate.

use crate::store::{Reason, ZoneId};

pub fn hint(reason: Reason, zone: &ZoneId) -> Option<String> {
    let or_switch_off = |advice: &str| {
        let zone = shell_word(zone.as_str());
        format!("{advice} To test with saved photos, run: menshen zones set {zone} --liveness off")
    };
    Some(match reason {
        Reason::NoFace => "Face the camera.".to_owned(),
        Reason::SeveralFaces => "Come to the camera one at a time.".to_owned(),
        Reason::FaceTooSmall => "Step closer to the camera.".to_owned(),
        Reason::NearTie => "Look straight at the camera, or use a card or QR code.".to_owned(),
        Reason::Blurred => "Hold still for a moment.".to_owned(),
        Reason::TooDark => "Your face needs more light: step closer.".to_owned(),
        Reason::TooBright => "There is too much light on your face: step back a little.".to_owned(),
        Reason::Backlit => "There is strong light behind you: step closer.".to_owned(),
        Reason::FaceTurned => "Look straight at the camera.".to_owned(),
        Reason::OutsideRegion => "Stand in front of the camera.".to_owned(),
        Reason::CardRequired => "Show your card or QR code, and face the camera.".to_owned(),
        Reason::FaceRequired => "Face the camera as you show your card or QR code.".to_owned(),
        Reason::TooManyTries => "Use a card or QR code.".to_owned(),
        Reason::FrameTooTight => or_switch_off("Step back, so that your shoulders are in view."),
        Reason::Spoof => or_switch_off("This looks like a print or a screen."),
        _ => return None,
    })
}

/// The id as one word of a command that is safe to paste.
fn shell_word(id: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    match id.chars().all(is_plain) {
        true => id.to_owned(),
        false => format!("'{}'", id.replace('\'', r"'\''")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hints_command_keeps_the_zones_id_as_text() {
        let hint = |zone: &str| hint(Reason::Spoof, &zone.parse().unwrap()).unwrap();

        assert!(hint("default").ends_with("menshen zones set default --liveness off"));
        assert!(hint("it's $HOME").contains(r"set 'it'\''s $HOME' --liveness"));
    }
}
