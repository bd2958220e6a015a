//! The hint shown to a person who is not admitted. Nodes and gates use the same text.

use menshen_access::Reason;

pub fn hint(reason: Reason) -> Option<&'static str> {
    Some(match reason {
        Reason::NoFace => "Face the camera.",
        Reason::SeveralFaces => "Come to the camera one at a time.",
        Reason::FaceTooSmall => "Step closer to the camera.",
        Reason::NearTie => "Look straight at the camera, or use a card or QR code.",
        Reason::Blurred => "Hold still for a moment.",
        Reason::TooDark => "Your face needs more light: step closer.",
        Reason::TooBright => "There is too much light on your face: step back a little.",
        Reason::Backlit => "There is strong light behind you: step closer.",
        Reason::FaceTurned => "Look straight at the camera, with your head upright.",
        Reason::OutsideRegion => "Stand in front of the camera.",
        Reason::CardRequired => "Show your card or QR code, and face the camera.",
        Reason::FaceRequired => "Face the camera as you show your card or QR code.",
        Reason::PinRequired => "Show your card, then type your PIN and #.",
        Reason::WrongPin => "That PIN is wrong. Show your card, and type it again.",
        Reason::TooManyTries => "Use a card or QR code.",
        Reason::FrameTooTight => "Step back, so that your shoulders are in view.",
        Reason::Spoof => {
            "This looks like a print or a screen. Try again, or use a card or QR code."
        }
        Reason::Unknown => {
            "You were not recognised. Look straight at the camera, or use a card or QR code."
        }
        Reason::MoreFrames => "Keep looking at the camera.",
        Reason::TurnLeft => "Turn your head to your left, and back. Or use a card or QR code.",
        Reason::TurnRight => "Turn your head to your right, and back. Or use a card or QR code.",
        Reason::TurnLeftRight => {
            "Turn your head to your left, and then to your right. Or use a card or QR code."
        }
        Reason::TurnRightLeft => {
            "Turn your head to your right, and then to your left. Or use a card or QR code."
        }
        Reason::ChallengeFailed => {
            "That was not the movement. Face the camera again and turn further, or use a card or QR code."
        }
        _ => return None,
    })
}
