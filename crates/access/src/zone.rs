//! Zones: the settings that a group of gates share.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{CampusId, GroupId, Liveness, RuleId, ScreenName, SecondLook, WhenStale, ZoneId};

const DEFAULT_MAX_STALE_SECONDS: NonZeroU32 = NonZeroU32::new(72 * 3600).unwrap();

/// The settings that a group of gates share.
// Stored as JSON, so a setting that is added later takes its default.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Zone {
    pub id: ZoneId,
    /// The campus whose people are searched.
    pub campus: CampusId,
    /// The groups that are admitted. Empty admits everyone on the campus.
    pub groups: BTreeSet<GroupId>,
    /// When they are admitted.
    pub schedule: RuleId,
    /// Schedules that replace `schedule` for particular groups.
    pub group_schedules: BTreeMap<GroupId, RuleId>,
    pub anti_passback_minutes: PassbackMinutes,
    /// Requires both a card and a face. A QR code counts as a card.
    pub card_and_face: bool,
    /// To enter, requires a card or QR code and its holder's PIN.
    pub card_and_pin: bool,
    pub screen_name: ScreenName,
    /// Guards and operators see the enrolled face beside each decision of the last day.
    pub show_faces: bool,
    pub liveness: Liveness,
    pub liveness_cut: LivenessCut,
    pub false_accept_target: FalseAcceptTarget,
    pub second_look: SecondLook,
    pub retries: Retries,
    /// The lowest liveness tier that the peak profile may use. Null: it is never lowered.
    pub peak_liveness: Option<Liveness>,
    /// The loosest target that the peak profile may use. Null: it is never loosened.
    pub peak_false_accept_target: Option<FalseAcceptTarget>,
    pub keep_attempts_days: KeepDays,
    /// How long an edge may go without syncing with its centre.
    #[schema(value_type = u32, minimum = 1)]
    pub max_stale_seconds: NonZeroU32,
    pub when_stale: WhenStale,
    /// A gate with an offline copy admits from it at once, and reports to the node afterwards.
    pub pass_first: bool,
    /// The time zone of its campus. Set it on the campus.
    #[schema(read_only)]
    pub time_zone: Option<String>,
}

/// The liveness score that a face must reach.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "f64")]
pub struct LivenessCut(f64);

/// The share of strangers' attempts that may be admitted.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "f64")]
pub struct FalseAcceptTarget(f64);

/// How many `retry` decisions in a row a person gets before `fallback`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "i64")]
pub struct Retries(u8);

/// How long the frames of doubtful and failed attempts are kept. Zero keeps none.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "i64")]
pub struct KeepDays(u8);

/// How long someone who has entered cannot enter again without leaving. Zero turns it off.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "i64")]
pub struct PassbackMinutes(u16);

impl TryFrom<i64> for PassbackMinutes {
    type Error = String;

    fn try_from(value: i64) -> Result<Self, String> {
        at_most("anti_passback_minutes", value, 7 * 24 * 60).map(Self)
    }
}

impl PassbackMinutes {
    pub fn get(self) -> Option<Duration> {
        (self.0 > 0).then(|| Duration::from_secs(u64::from(self.0) * 60))
    }
}

fn at_most<T: TryFrom<i64>>(name: &str, value: i64, most: i64) -> Result<T, String> {
    let fitting = T::try_from(value).ok().filter(|_| value <= most);
    fitting.ok_or_else(|| format!("{name} is a whole number from 0 to {most}, not {value}"))
}

impl TryFrom<i64> for Retries {
    type Error = String;

    fn try_from(value: i64) -> Result<Self, String> {
        at_most("retries", value, 10).map(Self)
    }
}

impl TryFrom<i64> for KeepDays {
    type Error = String;

    fn try_from(value: i64) -> Result<Self, String> {
        at_most("keep_attempts_days", value, 90).map(Self)
    }
}

fn within(name: &str, value: f64, range: RangeInclusive<f64>) -> Result<f64, String> {
    match range.contains(&value) {
        true => Ok(value),
        false => Err(format!(
            "{name} is a fraction from {} to {}, not {value}",
            range.start(),
            range.end()
        )),
    }
}

impl TryFrom<f64> for LivenessCut {
    type Error = String;

    fn try_from(value: f64) -> Result<Self, String> {
        within("liveness_cut", value, 0.05..=0.99).map(Self)
    }
}

impl TryFrom<f64> for FalseAcceptTarget {
    type Error = String;

    /// The upper end refuses 0.2 written for 0.2%.
    fn try_from(value: f64) -> Result<Self, String> {
        within("false_accept_target", value, 0.000_001..=0.05).map(Self)
    }
}

impl LivenessCut {
    pub fn get(self) -> f64 {
        self.0
    }
}

impl FalseAcceptTarget {
    pub fn get(self) -> f64 {
        self.0
    }
}

impl Retries {
    pub fn get(self) -> u8 {
        self.0
    }
}

impl KeepDays {
    pub fn get(self) -> Option<Duration> {
        (self.0 > 0).then(|| Duration::from_secs(u64::from(self.0) * 86_400))
    }
}

impl Zone {
    pub fn new(id: ZoneId) -> Self {
        Self {
            id,
            campus: CampusId::default(),
            groups: BTreeSet::new(),
            schedule: RuleId::always(),
            group_schedules: BTreeMap::new(),
            anti_passback_minutes: PassbackMinutes(0),
            card_and_face: false,
            card_and_pin: false,
            screen_name: ScreenName::Initials,
            show_faces: false,
            liveness: Liveness::Balanced,
            liveness_cut: LivenessCut(0.5),
            false_accept_target: FalseAcceptTarget(0.0001),
            second_look: SecondLook::Doubtful,
            retries: Retries(3),
            peak_liveness: None,
            peak_false_accept_target: None,
            keep_attempts_days: KeepDays(0),
            max_stale_seconds: DEFAULT_MAX_STALE_SECONDS,
            when_stale: WhenStale::ExitOnly,
            pass_first: false,
            time_zone: None,
        }
    }
}

impl Default for Zone {
    fn default() -> Self {
        Self::new(ZoneId::default())
    }
}
