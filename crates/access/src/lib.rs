//! People, zones and gates, and the rules that say who may pass. Nothing here does I/O or reads a
//! clock, so a node and an offline gate decide with the same code: see [`authorize`].

pub mod authorize;
mod change;
mod credential;
mod enums;
mod gate;
mod grant;
mod ids;
mod match_result;
mod month;
mod names;
mod person;
mod person_history;
mod pin;
mod region;
pub mod replica;
mod rules;
mod sql;
mod template;
mod timekeeping;
mod zone;

pub use change::{Change, ChangeNumber, Changes};
pub use credential::{CODE_PREFIX, Card, Credential};
pub use enums::{
    CredentialKind, Decision, Direction, ErasureCause, Faces, HeavyPass, InputKind, Liveness,
    Purpose, Reason, RecordKind, RecordState, Right, Role, ScreenName, Search, SecondLook, Status,
    WhenStale,
};
pub use gate::{ANONYMOUS_PHONE_ID, DoorCommands, Gate, PHONE_PREFIX, Phone, PinnedCertificate};
pub use grant::Grant;
pub use ids::{
    CampusId, Digest, Fingerprint, GateId, GateKey, GroupId, InvalidId, NodeId, PersonId,
    PersonKey, RuleId, TokenId, ZoneId, nullable,
};
pub use match_result::{MatchResult, Ran, Score};
pub use month::Month;
pub use names::{Collision, NameError, Names};
pub use person::{Person, Profile, RosterValues, Visit};
pub use person_history::{DatedFields, Employment, History, home_campus};
pub use pin::{MAX_WRONG_PINS, PIN_LOCKOUT, Pin, PinHash};
pub use region::Region;
pub use rules::{
    AMBIGUOUS_HOUR_ERROR, Break, BreakTime, Calendar, Dated, EXIT_GRACE, Holiday, Hours,
    MinuteRange, Moment, Passage, Period, Rota, Schedule, Shift, ShiftHours, ShiftRecord,
    Timetable, Workday, format_ranges,
};
pub use template::{CampusFit, PhotoKey, Template};
pub use timekeeping::{Assignment, Correction, DayRecord, DayRecords, Leave, Punch};
pub use zone::{FalseAcceptTarget, KeepDays, LivenessCut, PassbackMinutes, Retries, Zone};
