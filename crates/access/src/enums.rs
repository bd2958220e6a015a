//! The enums that the store and the APIs share. Their strings are stored, and must never change.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize, Serializer};

use crate::sql::sql_text;

#[derive(Debug, thiserror::Error)]
#[error("{written:?} is not a {what}; use {}", choices.join(", "))]
pub struct UnknownWord {
    written: String,
    what: &'static str,
    choices: &'static [&'static str],
}

macro_rules! words {
    ($(#[$doc:meta])* $name:ident, $what:literal { $($(#[$note:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
        #[serde(try_from = "String")]
        pub enum $name {
            $($(#[$note])* $variant,)+
        }

        impl utoipa::PartialSchema for $name {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                let text = utoipa::openapi::ObjectBuilder::new().schema_type(utoipa::openapi::Type::String);
                text.enum_values(Some([$($word),+])).into()
            }
        }

        impl utoipa::ToSchema for $name {}

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }
        }

        impl FromStr for $name {
            type Err = UnknownWord;

            fn from_str(written: &str) -> Result<Self, UnknownWord> {
                match written {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(UnknownWord {
                        written: written.chars().take(64).collect(),
                        what: $what,
                        choices: &[$($word),+],
                    }),
                }
            }
        }

        impl TryFrom<String> for $name {
            type Error = UnknownWord;

            fn try_from(written: String) -> Result<Self, UnknownWord> {
                written.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.as_str())
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }

        sql_text!($name);
    };
}

words! {
    /// How strictly a zone checks for a print or a screen.
    Liveness, "liveness tier" {
        Off = "off",
        Balanced = "balanced",
        Strict = "strict",
        /// As `balanced`, and a head movement too.
        Challenge = "challenge",
    }
}

words! {
    /// What a gate may do besides asking for decisions.
    Right, "right" {
        Events = "events",
        Offline = "offline",
        Vectors = "vectors",
        /// An `allow` has the person's card number, for a door controller.
        Cards = "cards",
    }
}

words! {
    /// How much of an admitted person's name a gate's screen shows.
    ScreenName, "way to show a name" {
        Hidden = "hidden",
        /// The first letter of each word.
        Initials = "initials",
        Full = "full",
    }
}

words! {
    /// Whom a zone admits once its edge's replica is too old.
    WhenStale, "rule for stale data" {
        Refuse = "refuse",
        ExitOnly = "exit_only",
        CarryOn = "carry_on",
    }
}

words! {
    /// Where a campus's templates are stored.
    Faces, "place for faces" {
        Everywhere = "everywhere",
        /// Only at the edge that enrolled them.
        Pinned = "pinned",
        /// At the centre, which searches them for the edges.
        Centre = "centre",
    }
}

words! {
    /// The kinds of record that a centre replicates to its edges.
    RecordKind, "kind of record" {
        Person = "person",
        Zone = "zone",
        Gate = "gate",
        Token = "token",
        Schedule = "schedule",
        Calendar = "calendar",
        Shift = "shift",
        /// Only sent as `Erased`, so that a restored centre can relearn a revocation.
        Node = "node",
    }
}

words! {
    RecordState, "state of a record" {
        Live = "live",
        /// Removed from this campus, but it may return.
        Left = "left",
        /// Removed permanently.
        Erased = "erased",
    }
}

words! {
    Purpose, "purpose" {
        Access = "access",
        Attendance = "attendance",
        Visitor = "visitor",
    }
}

words! {
    /// Which way a gate's people pass.
    Direction, "direction" {
        In = "in",
        Out = "out",
    }
}

words! {
    /// What a gate sent.
    InputKind, "kind of input" {
        Frames = "frames",
        Crop = "crop",
        Vector = "vector",
        /// A card or a QR code, and no face.
        Credential = "credential",
    }
}

words! {
    CredentialKind, "credential" {
        Card = "card",
        Qr = "qr",
    }
}

words! {
    Status, "status" {
        Active = "active",
        Suspended = "suspended",
        /// On the block list.
        Blocked = "blocked",
    }
}

words! {
    /// What the holder of a token may do.
    Role, "role" {
        Owner = "owner",
        Operator = "operator",
        Enroller = "enroller",
        Guard = "guard",
        Auditor = "auditor",
        Subscriber = "subscriber",
        Monitor = "monitor",
    }
}

words! {
    ErasureCause, "cause" {
        Request = "request",
        VisitEnded = "visit_ended",
        Retention = "retention",
    }
}

words! {
    /// When a zone runs the second, heavier recognition pass.
    SecondLook, "choice of second look" {
        Never = "never",
        Doubtful = "doubtful",
        /// Doubtful scores, and every attendance attempt.
        Attendance = "attendance",
        Always = "always",
    }
}

words! {
    HeavyPass, "heavy pass" {
        Mirror = "mirror",
        Embedder = "embedder",
    }
}

words! {
    /// The set of people that a face was compared with.
    Search, "search" {
        Campus = "campus",
        HotSet = "hot_set",
        Claim = "claim",
    }
}

words! {
    Decision, "decision" {
        Allow = "allow",
        Deny = "deny",
        Retry = "retry",
        Fallback = "fallback",
        Pending = "pending",
    }
}

words! {
    Reason, "reason" {
        Matched = "matched",
        Unknown = "unknown",
        Spoof = "spoof",
        /// The person, their face, their card or the gate was removed after the match.
        Revoked = "revoked",
        Blocked = "blocked",
        Suspended = "suspended",
        NotYetValid = "not_yet_valid",
        Expired = "expired",
        NotOnCampus = "not_on_campus",
        NotInGroup = "not_in_group",
        NotInvited = "not_invited",
        CardRequired = "card_required",
        FaceRequired = "face_required",
        PinRequired = "pin_required",
        WrongPin = "wrong_pin",
        OutsideSchedule = "outside_schedule",
        Holiday = "holiday",
        Passback = "passback",
        /// The edge has not heard from its centre for longer than the zone allows.
        Stale = "stale",
        Lockdown = "lockdown",
        /// An alarm: the gate has stopped reporting.
        GateQuiet = "gate_quiet",
        /// An alarm, like the next three: the gate reports that this part has failed.
        CameraFailed = "camera_failed",
        ReaderFailed = "reader_failed",
        RelayFailed = "relay_failed",
        ContactFailed = "contact_failed",
        /// An alarm: the door opened while it was locked.
        DoorForced = "door_forced",
        DoorHeldOpen = "door_held_open",
        ReaderTampered = "reader_tampered",
        /// It ends a forced or held-open alarm.
        DoorClosed = "door_closed",
        ExitButton = "exit_button",
        UnknownCard = "unknown_card",
        BadCode = "bad_code",
        CodeExpired = "code_expired",
        /// Found after the response: the face matches someone other than the claimed person.
        ClaimMismatch = "claim_mismatch",
        /// An alarm: repeated spoofs have restricted this person at this gate.
        RepeatedSpoofs = "repeated_spoofs",
        ChallengeFailed = "challenge_failed",
        /// The liveness check is inconclusive.
        MoreFrames = "more_frames",
        TurnLeft = "turn_left",
        TurnRight = "turn_right",
        TurnLeftRight = "turn_left_right",
        TurnRightLeft = "turn_right_left",
        NoFace = "no_face",
        SeveralFaces = "several_faces",
        FaceTooSmall = "face_too_small",
        FrameTooTight = "frame_too_tight",
        NearTie = "near_tie",
        Blurred = "blurred",
        TooDark = "too_dark",
        TooBright = "too_bright",
        Backlit = "backlit",
        FaceTurned = "face_turned",
        OutsideRegion = "outside_region",
        /// A stored capture turned out to be unreadable.
        BadImage = "bad_image",
        TooManyTries = "too_many_tries",
        Overloaded = "overloaded",
        Deadline = "deadline",
        Unavailable = "unavailable",
        Queued = "queued",
    }
}

impl Reason {
    /// Whether it asks for a head movement.
    pub fn is_challenge(self) -> bool {
        matches!(
            self,
            Self::TurnLeft | Self::TurnRight | Self::TurnLeftRight | Self::TurnRightLeft
        )
    }

    /// What a gate's own sensors report.
    pub const DOOR_EVENTS: [Self; 5] = [
        Self::DoorForced,
        Self::DoorHeldOpen,
        Self::ReaderTampered,
        Self::DoorClosed,
        Self::ExitButton,
    ];
    const FAULTS: [Self; 6] = [
        Self::GateQuiet,
        Self::RepeatedSpoofs,
        Self::CameraFailed,
        Self::ReaderFailed,
        Self::RelayFailed,
        Self::ContactFailed,
    ];

    /// `decision` for an attempt, and the reason itself for a report on a gate.
    pub fn event_type(self) -> &'static str {
        match Self::DOOR_EVENTS.contains(&self) || Self::FAULTS.contains(&self) {
            true => self.as_str(),
            false => "decision",
        }
    }

    pub fn event_types() -> impl Iterator<Item = &'static str> {
        let all = [Self::Matched]
            .into_iter()
            .chain(Self::DOOR_EVENTS)
            .chain(Self::FAULTS);
        all.map(Self::event_type)
    }

    pub fn decision(self) -> Decision {
        match self {
            Self::Matched => Decision::Allow,
            Self::Unknown
            | Self::Spoof
            | Self::Revoked
            | Self::Blocked
            | Self::Suspended
            | Self::NotYetValid
            | Self::Expired
            | Self::NotOnCampus
            | Self::NotInGroup
            | Self::NotInvited
            | Self::CardRequired
            | Self::FaceRequired
            | Self::PinRequired
            | Self::WrongPin
            | Self::OutsideSchedule
            | Self::Holiday
            | Self::Passback
            | Self::Stale
            | Self::Lockdown
            | Self::UnknownCard
            | Self::BadCode
            | Self::CodeExpired
            | Self::ClaimMismatch
            | Self::RepeatedSpoofs
            | Self::ChallengeFailed => Decision::Deny,
            Self::MoreFrames
            | Self::TurnLeft
            | Self::TurnRight
            | Self::TurnLeftRight
            | Self::TurnRightLeft
            | Self::NoFace
            | Self::SeveralFaces
            | Self::FaceTooSmall
            | Self::FrameTooTight
            | Self::NearTie
            | Self::Blurred
            | Self::TooDark
            | Self::TooBright
            | Self::Backlit
            | Self::FaceTurned
            | Self::OutsideRegion
            | Self::BadImage => Decision::Retry,
            Self::GateQuiet
            | Self::CameraFailed
            | Self::ReaderFailed
            | Self::RelayFailed
            | Self::ContactFailed
            | Self::DoorForced
            | Self::DoorHeldOpen
            | Self::ReaderTampered
            | Self::DoorClosed
            | Self::ExitButton
            | Self::TooManyTries
            | Self::Overloaded
            | Self::Deadline
            | Self::Unavailable => Decision::Fallback,
            Self::Queued => Decision::Pending,
        }
    }
}
